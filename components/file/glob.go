package file

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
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
func parseGlob(path string) glob {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return glob{base: path, pattern: wholeFolder}
	}
	g := glob{base: filepath.Dir(path), pattern: filepath.Base(path)}
	if g.literal = isLiteral(path); g.literal {
		return g
	}
	for !isLiteral(g.base) {
		g.base, g.pattern = filepath.Dir(g.base), filepath.Base(g.base)+"/"+g.pattern
	}
	return g
}

// isLiteral reports whether the part of the path that does not exist is free of wildcards.
func isLiteral(path string) bool {
	if !strings.ContainsAny(path, wildcards) {
		return true
	}
	if _, err := os.Lstat(path); err == nil {
		return true
	}
	return !strings.ContainsAny(filepath.Base(path), wildcards) && isLiteral(filepath.Dir(path))
}

func (g glob) String() string { return filepath.Join(g.base, g.pattern) }

func (g glob) errNoMatch() error {
	if g.pattern == wholeFolder {
		return fmt.Errorf("the folder %s has no files (those in its subfolders need a path such as %s)", g.base, filepath.Join(filepath.Base(g.base), "**/*.parquet"))
	}
	return fmt.Errorf("no file matches %s", g)
}

// list returns the matching files in order of name. As in a shell, wildcards pass over
// hidden names, which is what tools give the files that they are still writing.
func (g glob) list() ([]candidate, error) {
	names := []string{g.pattern}
	if !g.literal {
		var err error
		names, err = doublestar.Glob(anyNameFS(g.base), g.pattern, doublestar.WithFailOnIOErrors(), doublestar.WithNoHidden())
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", g, err)
		}
		slices.Sort(names)
	}
	var files []candidate
	for _, name := range names {
		file, err := examine(filepath.Join(g.base, name))
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case file.regular || g.literal:
			file.Relative = storedPath(name)
			files = append(files, file)
		}
	}
	return files, nil
}

// anyNameFS is os.DirFS without its refusal of names that are not UTF-8.
type anyNameFS string

func (dir anyNameFS) Open(name string) (fs.File, error) {
	return os.Open(filepath.Join(string(dir), name))
}

func (dir anyNameFS) Stat(name string) (fs.FileInfo, error) {
	return os.Stat(filepath.Join(string(dir), name))
}

// stamp changes whenever a file is written. Unlike Modified, Changed cannot be set back by a copying tool.
type stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
	Changed  int64 `json:"changed"`
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{Size: stat.Size, Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano()}
}

// sameWrite reports whether two stamps differ by no more than a new name, owner or mode would make them.
func (s stamp) sameWrite(other stamp) bool {
	return s.Size == other.Size && s.Modified == other.Modified
}

// candidate is a file as it was when it was listed.
type candidate struct {
	Path storedPath `json:"path"`
	// Relative is the path below the base of its glob.
	Relative storedPath `json:"relative,omitempty"`
	stamp
	// Hash is that of the content, once it is needed.
	Hash string `json:"hash,omitempty"`
	// RefusedUnder is set for a file that was set aside. It is read again once the input's settings have another hash.
	RefusedUnder string `json:"refused_under,omitempty"`

	regular bool
	inode   uint64
}

func (c candidate) path() string { return string(c.Path) }

func examine(path string) (candidate, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return candidate{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return candidate{
		Path:    storedPath(path),
		stamp:   stampOf(&stat),
		inode:   stat.Ino,
		regular: stat.Mode&unix.S_IFMT == unix.S_IFREG,
	}, nil
}

// unchanged reports whether the file is still there as it was listed.
func (c candidate) unchanged() bool {
	now, err := examine(c.path())
	return err == nil && now.stamp == c.stamp
}

// sameContent is unchanged for a file that has been read: a new owner or mode does not count.
func (c candidate) sameContent() bool {
	now, err := examine(c.path())
	if err != nil || now.Size != c.Size {
		return false
	}
	if now.stamp == c.stamp {
		return true
	}
	hash, err := hashFile(c.path())
	return err == nil && hash == c.Hash
}
