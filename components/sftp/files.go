package sftp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
)

// files is a [remote.Store]. All transfers share one connection, since servers allow a user only a few.
type files struct {
	connection *Connection

	mu     sync.Mutex
	client *sftp.Client
	wire   net.Conn
}

const (
	// clockSkew is how far the server's clock may be behind, without a fresh file passing for one that has settled.
	clockSkew = 15 * time.Minute
	// deepest ends a walk through links that lead in a circle.
	deepest = 32
)

func (s *files) connect() (*sftp.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		return s.client, nil
	}
	c := s.connection
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	s.wire, err = remote.Dial(context.Background(), &c.Endpoint, c.address())
	if err != nil {
		return nil, err
	}
	session, channels, requests, err := ssh.NewClientConn(s.wire, c.address(), config)
	if err == nil {
		s.client, err = sftp.NewClient(ssh.NewClient(session, channels, requests))
	}
	if err != nil {
		s.wire.Close()
		return nil, fmt.Errorf("logging in to %s as %s: %w", c.address(), c.Username, err)
	}
	return s.client, nil
}

// disconnect ends the connection of a client, or with nil any that there is.
func (s *files) disconnect(client *sftp.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil && (client == nil || client == s.client) {
		s.wire.Close()
		s.client = nil
	}
}

func (s *files) Close() error {
	s.disconnect(nil)
	return nil
}

// do makes a request, and again on a new connection if that was lost.
func (s *files) do(request func(client *sftp.Client) error) error {
	return remote.Retry(&s.connection.Endpoint, func() error {
		client, err := s.connect()
		if err == nil {
			err = request(client)
		}
		_, lost := errors.AsType[*net.OpError](err)
		if !lost && !errors.Is(err, sftp.ErrSSHFxConnectionLost) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if client != nil {
			s.disconnect(client)
		}
		return components.Passing(err)
	})
}

// onServer returns a path as the server takes it. A relative one starts in the user's folder.
func onServer(address string) string {
	_, rest := remote.Split(address)
	if rest == "~" || strings.HasPrefix(rest, "~/") {
		return "." + rest[1:]
	}
	return "/" + rest
}

func infoOf(file fs.FileInfo) store.Info {
	stamp := store.Stamp{Size: file.Size(), Modified: file.ModTime().UnixNano(), Changed: file.ModTime().Add(clockSkew).UnixNano()}
	return store.Info{Stamp: stamp, Mode: file.Mode()}
}

func (s *files) Stat(address string) (info store.Info, err error) {
	err = s.do(func(client *sftp.Client) error {
		file, err := client.Stat(onServer(address))
		if err == nil {
			info = infoOf(file)
		}
		return err
	})
	if err != nil {
		return info, &fs.PathError{Op: "open", Path: remote.Address(address), Err: err}
	}
	return info, nil
}

func (s *files) List(folder, pattern string) (found []store.Entry, err error) {
	root := onServer(folder)
	err = s.do(func(client *sftp.Client) error {
		found, err = walk(client, root, "", pattern)
		if err != nil {
			return err
		}
		slices.SortFunc(found, func(a, b store.Entry) int { return strings.Compare(a.Name, b.Name) })
		found = store.WithoutRepeats(found, func(name string) string {
			resolved, fault := client.RealPath(path.Join(root, name))
			err = cmp.Or(err, store.UnlessMissing(fault))
			return cmp.Or(resolved, name)
		})
		return err
	})
	return found, err
}

func walk(client *sftp.Client, root, below, pattern string) (found []store.Entry, err error) {
	if strings.Count(below, "/") >= deepest {
		return nil, fmt.Errorf("%s is more than %d folders deep; if a link leads in a circle, remove it or narrow the path", below, deepest)
	}
	entries, err := client.ReadDir(path.Join(root, below))
	if err != nil {
		return nil, store.UnlessMissing(&fs.PathError{Op: "open", Path: path.Join(root, below), Err: err})
	}
	for _, file := range entries {
		name := path.Join(below, file.Name())
		if remote.IsHidden(pattern, name) || !remote.Matches(pattern, name) && !mayHold(pattern, name) {
			continue
		}
		if file.Mode()&fs.ModeSymlink != 0 {
			file, err = client.Stat(path.Join(root, name))
		}
		var more []store.Entry
		switch {
		case err != nil:
		case file.Mode().IsRegular() && remote.Matches(pattern, name):
			more = []store.Entry{{Name: name, Info: infoOf(file)}}
		case file.IsDir() && mayHold(pattern, name):
			more, err = walk(client, root, name, pattern)
		}
		if store.UnlessMissing(err) != nil {
			return nil, err
		}
		found, err = append(found, more...), nil
	}
	return found, nil
}

// mayHold reports whether a name below the folder can match. Other folders are left alone, since the user may not be let in.
func mayHold(pattern, folder string) bool {
	parts := strings.Split(pattern, "/")
	for i, name := range strings.Split(folder, "/") {
		switch {
		case strings.Contains(parts[i], "**"):
			return true
		case !doublestar.ValidatePattern(parts[i]): // braces with a slash in them
			return strings.Contains(pattern, "**") || strings.Count(folder, "/") < len(parts)-1
		case i == len(parts)-1, !doublestar.MatchUnvalidated(parts[i], name):
			return false
		}
	}
	return true
}

func (s *files) Move(from, to string) error {
	return s.do(func(client *sftp.Client) error {
		if err := client.MkdirAll(path.Dir(onServer(to))); err != nil {
			return err
		}
		err := client.Rename(onServer(from), onServer(to))
		if err != nil && isGone(client, onServer(from)) { // as after an attempt whose answer was lost
			return nil
		}
		return err
	})
}

func isGone(client *sftp.Client, path string) bool {
	_, err := client.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// hiddenPath is where a file lies while it is uploaded.
func hiddenPath(address, id string) string {
	return path.Join(path.Dir(onServer(address)), ".jobrun-"+id)
}

func (*files) Begin(string) (string, error) { return rand.Text(), nil }

func (s *files) Upload(address, id string, content *io.SectionReader) (func() error, error) {
	hidden, target := hiddenPath(address, id), onServer(address)
	asked := false
	publish := func(client *sftp.Client) error {
		_, err := client.Stat(hidden)
		if asked && errors.Is(err, fs.ErrNotExist) {
			return nil // the rename was done, and its answer lost
		} else if err != nil {
			return err
		}
		asked = true
		if _, atomic := client.HasExtension("posix-rename@openssh.com"); atomic {
			return client.PosixRename(hidden, target)
		}
		if err := store.UnlessMissing(client.Remove(target)); err != nil {
			return err
		}
		return client.Rename(hidden, target)
	}
	err := s.do(func(client *sftp.Client) error {
		return write(client, hidden, target, io.NewSectionReader(content, 0, content.Size()))
	})
	return func() error { return s.do(publish) }, err
}

// write starts from the beginning, since concurrent writes that fail leave holes. The file gets the mode of the one that it will replace.
func write(client *sftp.Client, hidden, target string, content io.Reader) error {
	if err := client.MkdirAll(path.Dir(hidden)); err != nil {
		return err
	}
	replaced, err := client.Stat(target)
	if err == nil && replaced.IsDir() {
		return errors.New("it is a folder; path needs the name of a file")
	}
	file, err := client.OpenFile(hidden, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if replaced != nil {
		_ = file.Chmod(replaced.Mode().Perm()) // some servers have no modes
	}
	_, err = file.ReadFromWithConcurrency(content, 0)
	if _, syncs := client.HasExtension("fsync@openssh.com"); syncs && err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

func (s *files) Remove(address string) error {
	return store.UnlessMissing(s.do(func(client *sftp.Client) error { return client.Remove(onServer(address)) }))
}

func (s *files) Discard(address, id string) error {
	return store.UnlessMissing(s.do(func(client *sftp.Client) error { return client.Remove(hiddenPath(address, id)) }))
}
