// Package state keeps what a job remembers between runs: its lock, checkpoint,
// journals, rejects and history. docs/state.md describes the files.
package state

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"path/filepath"

	"github.com/gofrs/flock"
)

// ErrLocked means that another run of the job is under way.
var ErrLocked = errors.New("another run of this job holds the lock")

// Folder is one job's share of a state folder.
type Folder struct {
	Dir string
	job string // as it stands in file names
	// remote is nil unless the folder is a partition's.
	remote *remote
}

// Locate returns a job's state in dir, or in its default folder if dir is empty. It creates nothing.
func Locate(dir, job string) (Folder, error) {
	f := Folder{Dir: dir, job: fileName(job)}
	if dir == "" {
		root, err := defaultRoot()
		if err != nil {
			return f, fmt.Errorf("no place for the state folder: %w; name one with --state", err)
		}
		f.Dir = filepath.Join(root, "jobrun", f.job)
	}
	var err error
	f.Dir, err = filepath.Abs(f.Dir)
	return f, err
}

func defaultRoot() (string, error) {
	if root := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(root) {
		return root, nil
	}
	home := os.Getenv("HOME")
	if home == "" { // as under systemd
		account, err := user.Current()
		if err != nil {
			return "", err
		}
		home = account.HomeDir
	}
	return filepath.Join(home, ".local", "state"), nil
}

// fileName makes any name one path segment, and different names different segments.
func fileName(name string) string {
	escaped := url.PathEscape(name)
	if escaped != "" && escaped[0] == '.' {
		return "%2E" + escaped[1:]
	}
	return escaped
}

func (f Folder) path(suffix string) string { return filepath.Join(f.Dir, f.job+suffix) }

// Lock creates the folder and takes the job's lock, which the kernel frees if the process dies.
func (f Folder) Lock() (unlock func() error, err error) {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the state folder: %w; name another with --state", err)
	}
	lock := flock.New(f.path(".lock"))
	locked, err := lock.TryLock()
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot lock the state folder: %w; name another with --state", err)
	case !locked:
		return nil, fmt.Errorf("%w on %s", ErrLocked, lock.Path())
	}
	return lock.Unlock, nil
}

// ComponentDir creates and returns a component's own folder.
func (f Folder) ComponentDir(component string) (string, error) {
	return makeDir(f.componentPath(component))
}

func (f Folder) componentPath(component string) string {
	return filepath.Join(f.path(".components"), fileName(component))
}

// SharedDir creates and returns a folder for something that outlives any one job, such as an embedded server.
func (f Folder) SharedDir(key string) (string, error) {
	return makeDir(filepath.Join(f.Dir, "servers", fileName(key)))
}

func makeDir(dir string) (string, error) { return dir, os.MkdirAll(dir, 0o700) }

// syncDir makes new and renamed entries of a folder survive a power cut.
func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
