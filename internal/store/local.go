package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

// Local is the machine's own file system.
var Local Store = local{}

type local struct{}

func (local) List(folder, pattern string) (files []Entry, err error) {
	names, err := doublestar.Glob(anyNameFS(folder), pattern, doublestar.WithFailOnIOErrors(), doublestar.WithNoHidden())
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	files = make([]Entry, 0, len(names))
	for _, name := range names {
		info, err := Local.Stat(folder + "/" + name)
		if UnlessMissing(err) != nil {
			return nil, err
		} else if err == nil && info.Mode.IsRegular() {
			files = append(files, Entry{name, info})
		}
	}
	if !strings.Contains(pattern, "/") && !strings.Contains(pattern, "**") {
		return files, nil
	}
	return WithoutRepeats(files, func(name string) string { return RealPath(filepath.Join(folder, name)) }), nil
}

// anyNameFS is os.DirFS without its refusal of names that are not UTF-8.
type anyNameFS string

func (dir anyNameFS) Open(name string) (fs.File, error) {
	return os.Open(filepath.Join(string(dir), name))
}

func (dir anyNameFS) Stat(name string) (fs.FileInfo, error) {
	return os.Stat(filepath.Join(string(dir), name))
}

func (local) Stat(path string) (Info, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return Info{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return infoOf(&stat), nil
}

func infoOf(stat *unix.Stat_t) Info {
	info := Info{Stamp{stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}, fs.FileMode(stat.Mode).Perm(), stat.Ino}
	if kind := stat.Mode & unix.S_IFMT; kind == unix.S_IFDIR {
		info.Mode |= fs.ModeDir
	} else if kind != unix.S_IFREG {
		info.Mode |= fs.ModeIrregular
	}
	return info
}

func (local) Open(path string) (File, error) {
	f, err := openToRead(path)
	if err != nil {
		return nil, err
	}
	return localFile{f}, nil
}

// openToRead is os.Open without its attempt to register the file for polling, which costs more than reading a small one.
func openToRead(path string) (*os.File, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

type localFile struct{ *os.File }

func (f localFile) Stat() (Info, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &stat)
	return infoOf(&stat), err
}

func (f localFile) HasWriter() bool { return hasWriter(f.File) }
