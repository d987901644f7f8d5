package file

import (
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/internal/store"
)

// glob is a path that may hold wildcards.
type glob struct {
	// base is the folder in which the search starts. It is never read as a pattern.
	base string
	// pattern is relative to base. If literal is set, it is one file's name.
	pattern string
	literal bool
}

const (
	wildcards   = "*?[{"
	wholeFolder = "[!._]*"
)

// parseGlob takes whatever exists by its name, so that a folder called "in [old]" needs no escaping.
// A folder stands for the files in it, except markers such as Spark's _SUCCESS.
func (in *Input) parseGlob(path string) glob {
	if info, err := in.store.Stat(path); err == nil && info.Mode.IsDir() {
		return glob{base: path, pattern: wholeFolder}
	}
	g := glob{base: filepath.Dir(path), pattern: filepath.Base(path)}
	g.literal = in.isLiteral(path)
	if g.literal {
		return g
	}
	for !in.isLiteral(g.base) {
		g.base, g.pattern = filepath.Dir(g.base), filepath.Base(g.base)+"/"+g.pattern
	}
	return g
}

// isLiteral reports whether the part of the path that does not exist is free of wildcards.
func (in *Input) isLiteral(path string) bool {
	if !strings.ContainsAny(path, wildcards) {
		return true
	}
	if _, err := in.store.Stat(path); err == nil {
		return true
	}
	return !strings.ContainsAny(filepath.Base(path), wildcards) && in.isLiteral(filepath.Dir(path))
}

func (g glob) String() string { return filepath.Join(g.base, g.pattern) }

func (g glob) errNoMatch() error {
	if g.pattern == wholeFolder {
		return fmt.Errorf("the folder %s has no files (those in its subfolders need a path such as %s)",
			shown(g.base), filepath.Join(filepath.Base(g.base), "**/*.parquet"))
	}
	return fmt.Errorf("no file matches %s", shown(g.String()))
}

// list returns the matching files in order of name. A path without wildcards may also name a pipe or a device.
func (g glob) list(s store.Store) ([]candidate, error) {
	if g.literal {
		file, err := examine(s, g.String())
		if err != nil {
			return nil, store.UnlessMissing(err)
		}
		file.Relative = storedPath(g.pattern)
		return []candidate{file}, nil
	}
	entries, err := s.List(g.base, g.pattern)
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", shown(g.String()), err)
	}
	files := make([]candidate, len(entries))
	for i, entry := range entries {
		files[i] = newCandidate(filepath.Join(g.base, entry.Name), entry.Info)
		files[i].Relative = storedPath(entry.Name)
	}
	return files, nil
}

// candidate is a file as it was when it was listed.
type candidate struct {
	Path storedPath `json:"path"`
	// Relative is the path below the base of its glob.
	Relative storedPath `json:"relative,omitempty"`
	store.Stamp
	// Hash is that of the content, once it is needed.
	Hash string `json:"hash,omitempty"`
	// RefusedUnder is set for a file that was set aside. It is read again once the input's settings have another hash.
	RefusedUnder string `json:"refused_under,omitempty"`

	regular bool
	inode   uint64
}

func (c candidate) path() string { return string(c.Path) }

func newCandidate(path string, info store.Info) candidate {
	return candidate{Path: storedPath(path), Stamp: info.Stamp, inode: info.Inode, regular: info.Mode.IsRegular()}
}

func examine(s store.Store, path string) (candidate, error) {
	info, err := s.Stat(path)
	return newCandidate(path, info), err
}

// unchanged reports whether the file is still there as it was listed.
func (c candidate) unchanged(s store.Store) bool {
	now, err := s.Stat(c.path())
	return err == nil && now.Stamp == c.Stamp
}

// hasSameContent is unchanged for a file that has been read: a new owner or mode does not count.
func (c candidate) hasSameContent(s store.Store) (bool, error) {
	now, err := s.Stat(c.path())
	if err != nil || now.Size != c.Size {
		return false, err
	}
	if now.Stamp == c.Stamp {
		return true, nil
	}
	hash, err := c.hashContent(s)
	return err == nil && hash == c.Hash, err
}

func (c candidate) hashContent(s store.Store) (string, error) {
	f, err := s.Open(c.path())
	if err != nil {
		return "", fmt.Errorf("%s: %w", shown(c.path()), err)
	}
	defer f.Close()
	hash := xxh3.New()
	_, err = io.CopyBuffer(hash, io.NewSectionReader(f, 0, math.MaxInt64), make([]byte, min(c.Size+1, 64<<10)))
	return fmt.Sprintf("%x", hash.Sum128().Bytes()), err
}

func (c candidate) isBeingWritten(s store.Store) bool {
	if s != store.Local { // a server does not tell
		return false
	}
	f, err := s.Open(c.path())
	if err != nil {
		return false // reading it will say why
	}
	defer f.Close()
	return f.HasWriter()
}
