// Package store is where files are kept. A [Store] offers what a local disk, an object store and a
// file server can all do. Appending, locks and syncing exist only on a local disk, and are plain functions.
package store

import (
	"io"
	"io/fs"
)

// Store is safe for concurrent use. Its paths are absolute, and the error for a missing file wraps [fs.ErrNotExist].
type Store interface {
	// List returns in order of name the regular files below a folder that match a doublestar pattern, by their names
	// relative to the folder. As in a shell, wildcards pass over hidden names, which tools give to unfinished files.
	List(folder, pattern string) ([]Entry, error)
	Stat(path string) (Info, error)
	// Open leaves it to the caller to name the file in an error.
	Open(path string) (File, error)
	// Create starts a file that gets the Mode of like, and its time of modification unless that is zero.
	Create(path string, like Info) (Pending, error)
	Remove(path string) error
}

// File is open for reading.
type File interface {
	io.ReaderAt
	io.Closer
	// Stat describes the file as it is now, so that a reader can tell whether it has changed.
	Stat() (Info, error)
	// HasWriter reports whether some program has the file open for writing, where the store can tell.
	HasWriter() bool
}

// Pending is a file that nobody sees until it is committed.
type Pending interface {
	io.Writer
	// Commit puts the whole file at its path, in place of any other, and returns once that is durable.
	Commit() error
	// Abort discards the file. It does nothing after Commit.
	Abort()
}

// Entry is a file in a listing.
type Entry struct {
	Name string
	Info
}

// Info describes a file or folder.
type Info struct {
	Stamp
	Mode fs.FileMode
	// Inode tells a file from another that has taken its path. It is zero where there is no such thing.
	Inode uint64
}

// Stamp changes whenever a file is written. Its times are Unix nanoseconds.
// Unlike Modified, Changed cannot be set back by a copying tool.
type Stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
	Changed  int64 `json:"changed"`
}

// SameWrite reports whether two stamps differ by no more than a new name, owner or mode would make them.
func (s Stamp) SameWrite(other Stamp) bool {
	return s.Size == other.Size && s.Modified == other.Modified
}

// Put creates a file with the given content. It appears whole or not at all.
func Put(s Store, path string, like Info, content io.Reader) error {
	pending, err := s.Create(path, like)
	if err != nil {
		return err
	}
	defer pending.Abort()
	if _, err := io.Copy(pending, content); err != nil {
		return err
	}
	return pending.Commit()
}

// Transfer moves a file by copying it, as it must between two stores or file systems.
func Transfer(source Store, from string, target Store, to string) error {
	file, err := source.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := Put(target, to, info, io.NewSectionReader(file, 0, info.Size)); err != nil {
		return err
	}
	return source.Remove(from)
}
