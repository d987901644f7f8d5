package subjob

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/store"
)

// fileServer is an s3 or sftp connection.
type fileServer interface {
	CheckAddress(address string) error
	Store(run *components.Run) store.Server
}

// files lists, copies, moves or deletes whole files, on the disk or on one server.
type files struct {
	action
	Action     string                `yaml:"action"`
	Path       components.Path       `yaml:"path" required:"true"`
	To         components.Path       `yaml:"to"`
	Into       components.Path       `yaml:"into"`
	Connection components.Connection `yaml:"connection"`

	server store.Server
	found  []string
}

func isRemote[T ~string](path T) bool { return !filepath.IsAbs(string(path)) }

func (f *files) Plan(p *components.Plan) {
	server, isServer := f.Connection.(fileServer)
	remotes := 0
	for _, path := range []components.Path{f.Path, f.To, f.Into} {
		if path == "" || !isRemote(path) {
			continue
		}
		remotes++
		if !isServer {
			p.Fault("path", "%s needs a connection of type s3 or sftp", path)
		} else if err := server.CheckAddress(string(path)); err != nil {
			p.Fault("path", "%w", err)
		}
	}
	switch hasTarget := f.Action == jobfile.KindCopy || f.Action == jobfile.KindMove; {
	case f.Connection != nil && remotes == 0:
		p.Fault("connection", "with a connection, one of the paths starts with s3:// or sftp://")
	case hasTarget && (f.To == "") == (f.Into == ""):
		p.Fault("path", "%s needs either to, with the new path of one file, or into, with a folder", f.Action)
	case !hasTarget && f.To+f.Into != "":
		p.Fault("path", "to and into are for copy and move")
	case isServer:
		f.server = server.Store(nil)
	}
}

func (f *files) Close(context.Context) error {
	if f.server == nil {
		return nil
	}
	return f.server.Close()
}

func (f *files) storeOf(path string) store.Store {
	if isRemote(path) {
		return f.server
	}
	return store.Local
}

func (f *files) Read(ctx context.Context, _ components.Limit) (components.Chunk, error) {
	path := filepath.Clean(string(f.Path))
	folder, names, err := f.list(path)
	if err != nil {
		return endOr(fmt.Errorf("%s: %w", f.Path, err))
	}
	if f.To != "" && len(names) > 1 {
		return endOr(fmt.Errorf("%d files match %s, but to names one; use into, with a folder", len(names), f.Path))
	}
	if len(names) == 0 && f.To+f.Into != "" && !hasWildcards(path) && !f.hasArrived(filepath.Base(path)) {
		return endOr(fmt.Errorf("%s: %w", f.Path, fs.ErrNotExist))
	}
	for _, name := range names {
		from := filepath.Join(folder, name)
		f.found = append(f.found, address(from))
		if err := errors.Join(ctx.Err(), f.handle(from, f.target(name))); err != nil {
			return endOr(fmt.Errorf("%s: %w", address(from), err))
		}
	}
	return endOr(nil)
}

// address returns a path as users write it.
func address(path string) string {
	if isRemote(path) {
		return strings.Replace(path, ":/", "://", 1)
	}
	return path
}

func hasWildcards(path string) bool { return strings.ContainsAny(path, "*?[{") }

// list takes a file that exists by its name, even if that has a wildcard's characters.
func (f *files) list(path string) (folder string, names []string, err error) {
	info, err := f.storeOf(path).Stat(path)
	switch {
	case err == nil && info.Mode.IsDir():
		return "", nil, errors.New("this is a folder; add /* or /** for the files in it")
	case err == nil:
		return filepath.Dir(path), []string{filepath.Base(path)}, nil
	case !hasWildcards(path):
		return "", nil, store.UnlessMissing(err)
	}
	folder, pattern := doublestar.SplitPattern(path)
	entries, err := f.storeOf(path).List(folder, pattern)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return folder, names, store.UnlessMissing(err)
}

func (f *files) target(name string) string {
	if f.To != "" {
		return filepath.Clean(string(f.To))
	}
	return filepath.Join(string(f.Into), name)
}

// hasArrived reports whether a move may be the repeat of one that was done just before a kill.
func (f *files) hasArrived(name string) bool {
	if f.Action != jobfile.KindMove {
		return false
	}
	_, err := f.storeOf(f.target(name)).Stat(f.target(name))
	return err == nil
}

func (f *files) handle(from, to string) error {
	switch {
	case f.Action == jobfile.KindList:
		return nil
	case f.Action == jobfile.KindDelete:
		return f.remove(from)
	case from == to || !isRemote(from) && !isRemote(to) && store.RealPath(from) == store.RealPath(to):
		return errors.New("its new path is the one that it has")
	}
	if !isRemote(to) {
		if err := store.MakeFolder(filepath.Dir(to)); err != nil {
			return err
		}
	}
	if f.Action == jobfile.KindMove && !isRemote(from) && !isRemote(to) {
		return store.Move(from, to)
	}
	if err := f.copy(from, to); err != nil || f.Action == jobfile.KindCopy {
		return err
	}
	return f.remove(from)
}

func (f *files) remove(path string) error {
	if isRemote(path) {
		return f.server.Remove(path)
	}
	return store.UnlessMissing(os.Remove(path))
}

// copy fails if the file changes meanwhile, so that a move does not delete what the copy lacks.
func (f *files) copy(from, to string) error {
	file, err := f.storeOf(from).Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	if err := f.put(to, io.NewSectionReader(file, 0, before.Size), before, isRemote(from)); err != nil {
		return err
	}
	after, err := f.storeOf(from).Stat(from)
	if err == nil && after.Size != before.Size {
		return store.ErrChanged
	}
	return err
}

func (f *files) put(to string, content *io.SectionReader, source store.Info, fromServer bool) error {
	if !isRemote(to) {
		return putLocal(to, content, source, fromServer)
	}
	upload, err := f.server.Begin(to)
	if err != nil {
		return err
	}
	err = f.server.Send(&upload, content, true)
	if err == nil {
		err = f.server.Publish(upload)
	}
	if err != nil {
		return errors.Join(err, f.server.Discard(upload))
	}
	return nil
}

func putLocal(to string, content io.Reader, source store.Info, fromServer bool) error {
	const usualMode, requestSize = 0o644, 4 << 20
	if fromServer {
		source.Mode = usualMode
	}
	return store.Put(to, source.Mode, time.Time{}, struct{ io.Reader }{bufio.NewReaderSize(content, requestSize)})
}
