package store

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

// Sync makes a file's content, or a folder's names, last through a power cut.
func Sync(path string) error {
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

// MakeFolder is os.MkdirAll that lasts through a power cut.
func MakeFolder(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := MakeFolder(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	return Sync(parent)
}

// FollowLinks returns the file that a write to path would reach, which need not exist.
func FollowLinks(path string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(RealPath(filepath.Dir(path)), target)
		}
		path = target
	}
	return path
}

// RealPath resolves the symbolic links in as much of the path as exists.
func RealPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(RealPath(parent), filepath.Base(path))
	}
	return path
}

// Move is os.Rename that also crosses file systems. The target appears whole or not at all.
func Move(from, to string) error {
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := Put(to, info.Mode(), info.ModTime(), file); err != nil {
		return err
	}
	return os.Remove(from)
}

// Put writes a file that appears whole or not at all, and lasts through a power cut. A zero time stands for now.
func Put(path string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode.Perm()))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if err := os.Chtimes(file.Name(), time.Time{}, modified); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// SizeOf returns a file's size, which is zero if there is no such file.
func SizeOf(path string) (int64, error) {
	info, err := Local.Stat(path)
	return info.Size, UnlessMissing(err)
}

// CutBack shortens a file that is longer than length.
func CutBack(path string, length int64) error {
	if size, err := SizeOf(path); err != nil || size <= length {
		return err
	}
	if err := os.Truncate(path, length); err != nil {
		return err
	}
	return Sync(path)
}

// UnlessMissing returns nil in place of the error for a missing file.
func UnlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Exists reports whether anything may be at the path, even a broken link.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// HasInode reports whether the path leads to a certain file.
func HasInode(path string, inode uint64) bool {
	info, err := Local.Stat(path)
	return err == nil && info.Inode == inode
}

// HasRoom reports whether the file's disk has so many bytes free.
func HasRoom(f *os.File, bytes uint64) bool {
	var stat syscall.Statfs_t
	return syscall.Fstatfs(int(f.Fd()), &stat) == nil && stat.Bavail*uint64(stat.Bsize) >= bytes
}

// FoldersAbove yields the folders in which a path lies, the innermost first.
func FoldersAbove(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for folder := filepath.Dir(path); folder != path && yield(folder); {
			path, folder = folder, filepath.Dir(folder)
		}
	}
}
