package file

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// The umask narrows these, as it does for any program.
const (
	fileMode   = 0o666
	folderMode = 0o777
	stateMode  = 0o600
)

// syncPath makes a file's content, or a folder's names, last through a power cut.
func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some network file systems cannot sync a folder.
	if err := f.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// makeFolder is os.MkdirAll that lasts through a power cut.
func makeFolder(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := makeFolder(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, folderMode); err != nil {
		return err
	}
	return syncPath(parent)
}

// followLinks returns the file that a write to path would reach, which need not exist.
func followLinks(path string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(realFolder(filepath.Dir(path)), target)
		}
		path = target
	}
	return path
}

// realFolder resolves the symbolic links in as much of the path as exists.
func realFolder(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realFolder(parent), filepath.Base(path))
	}
	return path
}

// move is os.Rename that also crosses file systems. The target appears whole or not at all.
func move(from, to string) error {
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithStaticPermissions(info.Mode().Perm()))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if _, err := io.Copy(pending.File, source); err != nil {
		return err
	}
	if err := os.Chtimes(pending.Name(), info.ModTime(), info.ModTime()); err != nil {
		return err
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return err
	}
	if err := syncPath(filepath.Dir(to)); err != nil {
		return err
	}
	return os.Remove(from)
}

// sizeOf returns a file's size, which is zero if there is no such file.
func sizeOf(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, unlessMissing(err)
	}
	return info.Size(), nil
}

// cutBack shortens a file that is longer than length.
func cutBack(path string, length int64) error {
	if size, err := sizeOf(path); err != nil || size <= length {
		return err
	}
	if err := os.Truncate(path, length); err != nil {
		return err
	}
	return syncPath(path)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func hasInode(path string, inode uint64) bool {
	info, err := os.Stat(path)
	return err == nil && inodeOf(info) == inode
}

// appendState adds to a private file. With sync it returns once the data is on disk.
func appendState(path string, data []byte, sync bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, stateMode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// replaceState replaces a private file in one step, and returns once that is on disk.
func replaceState(path string, data []byte) error {
	if err := renameio.WriteFile(path, data, stateMode, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}

// createNameless returns a private file that no crash can leave behind.
func createNameless(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "jobrun-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// hasRoom reports whether the file's disk has so many bytes free.
func hasRoom(f *os.File, bytes uint64) bool {
	var stat syscall.Statfs_t
	return syscall.Fstatfs(int(f.Fd()), &stat) == nil && stat.Bavail*uint64(stat.Bsize) >= bytes
}

// openToRead is os.Open without its attempt to register the file for polling, which costs more than
// reading a small one. Its error does not name the file.
func openToRead(path string) (*os.File, error) {
	for {
		fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, syscall.EINTR) {
			return nil, err
		}
	}
}
