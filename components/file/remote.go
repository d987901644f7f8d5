package file

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
)

const (
	// Files on a server up to remoteSmallSize are fetched whole, up to remotePrefetches at once, to hide the time of each request.
	remoteSmallSize  = prefetchMemory
	remotePrefetches = 32
)

// planAddress checks a path for its connection, which may be nil, and returns it as a store takes it.
func planAddress(p *components.Plan, connection remote.Connection, key, path string) string {
	if connection == nil {
		checkLocal(p, key, path)
		return path
	}
	if err := connection.CheckAddress(path); err != nil {
		p.Fault(key, "%w", err)
	}
	return filepath.Clean(path)
}

// shown returns a path as users write it.
func shown(path string) string {
	if filepath.IsAbs(path) || strings.Contains(path, "://") {
		return path
	}
	return remote.Address(path)
}

// unasked stands for a server while a job is planned. It has no files.
type unasked struct{}

func (unasked) List(string, string) ([]store.Entry, error) { return nil, nil }
func (unasked) Stat(string) (store.Info, error)            { return store.Info{}, fs.ErrNotExist }
func (unasked) Open(string) (store.File, error)            { return nil, fs.ErrNotExist }

// server is an input's remote store. It notes when a read fails, since a decoder may report that as damage to the file.
type server struct {
	remote.Store
	failed atomic.Bool
}

// connect lets the input reach its server, if it has one. The run is nil while the job is planned.
func (in *Input) connect(run *components.Run) {
	if in.server != nil {
		in.store, in.server.Store = in.server, in.Connection.Store(run)
	}
}

func (in *Input) disconnect() {
	if in.server != nil {
		in.store = unasked{}
		in.server.Close()
	}
}

func (s *server) Open(path string) (store.File, error) {
	file, err := s.Store.Open(path)
	if err != nil {
		return nil, s.note(err)
	}
	return serverFile{file, s}, nil
}

func (s *server) note(err error) error {
	switch {
	case err == nil, errors.Is(err, io.EOF):
	case errors.Is(err, store.ErrChanged), errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
	default:
		s.failed.Store(true)
	}
	return err
}

type serverFile struct {
	store.File
	server *server
}

func (f serverFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	return n, f.server.note(err)
}

func (f serverFile) Stat() (store.Info, error) {
	info, err := f.File.Stat()
	return info, f.server.note(err)
}

// moveToFreeName overwrites nothing, unless another job takes the same name at the same moment.
func (s *server) moveToFreeName(from, to string) error {
	for n := 0; ; n++ {
		_, err := s.Stat(numberedPath(to, n))
		if errors.Is(err, fs.ErrNotExist) {
			return s.Move(from, numberedPath(to, n))
		} else if err != nil {
			return err
		}
	}
}
