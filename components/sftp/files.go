package sftp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/pkg/sftp"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
)

// files is a [remote.Store].
type files struct {
	connection *Connection
	shared     *sharedSession
	// run has the pool. Without one, the store keeps a session of its own until it is closed.
	run *components.Run
	own *session
	// open ends with Close.
	open  context.Context
	close context.CancelFunc
}

const (
	// clockSkew is how far the server's clock may be behind, without a fresh file passing for one that has settled.
	clockSkew = 15 * time.Minute
	// deepest ends a walk through links that lead in a circle.
	deepest = 32
)

// hold runs under the lock of the shared session.
func (s *files) hold() (components.Conn, func(error), error) {
	if s.run != nil {
		return s.run.Hold(s.open, false)
	}
	if s.own == nil || !s.own.Alive() {
		conn, err := s.connection.Dial(s.open, "")
		if err != nil {
			return nil, nil, err
		}
		s.own = conn.(*session)
	}
	return s.own, func(error) {}, nil
}

func (s *files) Close() error {
	s.close()
	if s.own != nil {
		s.own.Close()
	}
	return nil
}

// do makes a request, and again on a new connection if that was lost.
func (s *files) do(request func(client *sftp.Client) error) error {
	s.shared.join()
	defer s.shared.leave()
	return s.connection.Retry(s.open, func() error {
		session, err := s.shared.get(s.hold)
		if err != nil {
			return err
		}
		defer context.AfterFunc(s.open, func() { session.Close() })()
		err = classify(request(session.client))
		if components.IsPassing(err) {
			session.Close()
		}
		return err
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

// CheckMove tries the first folder only on OpenSSH, where adding a file and taking one away need the same right.
func (s *files) CheckMove(from, to string) error {
	return s.do(func(client *sftp.Client) error {
		if err := client.MkdirAll(onServer(to)); err != nil {
			return err
		}
		folders := []string{to}
		if _, isOpenSSH := client.HasExtension("limits@openssh.com"); isOpenSSH {
			folders = append(folders, from)
		}
		for _, folder := range folders {
			probe := path.Join(onServer(folder), remote.ProbeName)
			file, err := client.OpenFile(probe, os.O_WRONLY|os.O_CREATE)
			if err != nil {
				return fmt.Errorf("writing in %s: %w", remote.Address(folder), err)
			}
			file.Close()
			_ = client.Remove(probe) // another job may have, and an archive may allow no removing
		}
		return nil
	})
}

func (s *files) Remove(address string) error {
	return store.UnlessMissing(s.do(func(client *sftp.Client) error { return client.Remove(onServer(address)) }))
}
