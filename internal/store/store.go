// Package store is where files are kept. A [Store] reads them from a local disk, an object store or a
// file server. Writing, locks and syncing are for the local disk, and are plain functions.
package store

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
)

// Store is safe for concurrent use. The error for a missing file wraps [fs.ErrNotExist].
type Store interface {
	// List returns in order of name the regular files below a folder that match a doublestar pattern, by their names
	// relative to the folder. As in a shell, wildcards pass over hidden names, which tools give to unfinished files.
	List(folder, pattern string) ([]Entry, error)
	Stat(path string) (Info, error)
	// Open leaves it to the caller to name the file in an error.
	Open(path string) (File, error)
}

// Server is a store on another machine. It connects when it is first used, and Close ends the requests that are under way.
// It retries passing faults by itself, since a reader cannot go back in a file. None of its errors is marked as passing.
type Server interface {
	Store
	io.Closer
	// Move gives a file a name that is free.
	Move(from, to string) error
	// Remove deletes a file, if it is there.
	Remove(path string) error
	// CheckMove finds out whether files can be moved from one folder to another.
	CheckMove(from, to string) error

	// Begin starts an upload that nobody sees.
	Begin(path string) (Upload, error)
	// Send adds to an upload what it lacks of the content. Unless the content is whole, it may leave the end for later.
	Send(upload *Upload, content *io.SectionReader, whole bool) error
	// Publish puts the file at its path in one step, in place of any other.
	// Its error wraps [fs.ErrNotExist] if there is no such upload, as when it has been published before.
	Publish(upload Upload) error
	// Discard removes what an upload has left, if anything.
	Discard(upload Upload) error
}

// Upload is all that any process needs to go on with one.
type Upload struct {
	Path string `json:"-"`
	ID   string `json:"id"`
	// Sent counts the bytes that the server has. Parts has its receipts for them, if it gives any.
	Sent  int64    `json:"sent,omitempty"`
	Parts []string `json:"parts,omitempty"`
}

// ErrChanged says that a file is no longer as it was when it was opened.
var ErrChanged = errors.New("it changed while it was being read")

// File is open for reading.
type File interface {
	io.ReaderAt
	io.Closer
	// Stat describes the file as it is now, so that a reader can tell whether it has changed.
	Stat() (Info, error)
	// HasWriter reports whether some program has the file open for writing, where the store can tell.
	HasWriter() bool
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

// WithoutRepeats leaves out of a listing the files that it has once more through a link to their folder, such as latest
// beside 2026. Resolve returns a listed name's path without links, and the empty name stands for the listed folder.
func WithoutRepeats(files []Entry, resolve func(name string) string) []Entry {
	// Only files that look alike can be the same, so that most listings need no further calls.
	alike := func(file Entry) Entry { return Entry{path.Base(file.Name), file.Info} }
	count := make(map[Entry]int, len(files))
	for _, file := range files {
		count[alike(file)]++
	}
	if len(count) == len(files) {
		return files
	}
	root, chosen, repeats := resolve(""), map[string]string{}, map[string]bool{}
	for _, file := range files {
		if count[alike(file)] == 1 {
			continue
		}
		resolved := resolve(file.Name)
		earlier, known := chosen[resolved]
		switch {
		case !known:
			chosen[resolved] = file.Name
		case resolved == path.Join(root, file.Name):
			chosen[resolved], repeats[earlier] = file.Name, true
		default:
			repeats[file.Name] = true
		}
	}
	return slices.DeleteFunc(files, func(file Entry) bool { return repeats[file.Name] })
}
