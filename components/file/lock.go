package file

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// Jobs agree on files by advisory locks on single bytes. These locks belong to an open file, so they
// also hold between two jobs of one process, and the kernel frees them when a job dies.

// writerByte is locked by whoever appends to a file or cuts it. It lies beyond any
// content, since some network file systems keep readers out of a locked range.
const writerByte = 1 << 62

var errLocked = errors.New("another job holds the lock")

// lockByte takes or frees a lock without waiting. An error other than errLocked means that the file system has no locks.
func lockByte(f *os.File, kind int16, offset int64) error {
	err := unix.FcntlFlock(f.Fd(), setLock, &unix.Flock_t{Type: kind, Start: offset, Len: 1})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return errLocked
	}
	return err
}

// lockedFile is a file to which no other job appends until it is unlocked or closed.
type lockedFile struct {
	*os.File
	// info and size are as of locking, and end is the size after the writes since.
	info      fs.FileInfo
	size, end int64
}

func (f *lockedFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.end += int64(n)
	return n, err
}

// takeBack removes what was written, unless a program that takes no lock has added to it. If it fails, recovery deals with the bytes.
func (f *lockedFile) takeBack() {
	if now, err := f.Stat(); err == nil && now.Size() == f.end {
		_ = f.Truncate(f.size)
	}
}

// openLocked waits for its turn at the file that the path names. The flags are added to those for appending.
func openLocked(path string, flags int) (*lockedFile, error) {
	const longestWait, longestPause = 10 * time.Minute, 20 * time.Millisecond
	deadline := time.Now().Add(longestWait)
	for pause := 50 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, longestPause) {
		f, err := tryLocked(path, flags)
		if !errors.Is(err, errLocked) {
			return f, err
		}
		time.Sleep(pause)
	}
	return nil, fmt.Errorf("another process has kept %s locked for %s; end it, and run the job again", path, longestWait)
}

func tryLocked(path string, flags int) (*lockedFile, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|flags, fileMode)
	if err != nil {
		return nil, err
	}
	lockErr := lockByte(f, unix.F_WRLCK, writerByte)
	info, err := f.Stat()
	// The last holder may have removed the file.
	if errors.Is(lockErr, errLocked) || err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0 && !hasInode(path, inodeOf(info)) {
		err = errLocked
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return &lockedFile{f, info, info.Size(), info.Size()}, nil
}

// createLocked is openLocked for a file that may be missing, as may its folder.
func createLocked(path string) (*lockedFile, error) {
	f, err := openLocked(path, os.O_CREATE)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return f, err
	}
	return openLocked(path, os.O_CREATE)
}

// syncUnlocked lets the next job append while this one waits for the disk.
func (f *lockedFile) syncUnlocked() error {
	_ = lockByte(f.File, unix.F_UNLCK, writerByte) // closing frees it in any case
	return f.Sync()
}

// streamMarks shows other jobs the files to which a stream appends. Each mark is a shared lock on a byte of
// the output's folder, chosen by the file's name. So it outlasts log rotation, and takes no open file of its own.
type streamMarks struct{ folder *os.File }

func markByte(folder, target string) int64 {
	name, _ := filepath.Rel(folder, target) // both are absolute
	return int64(xxh3.HashString(name) >> 2)
}

// set takes a path without symbolic links, and F_RDLCK or F_UNLCK.
func (m streamMarks) set(target string, kind int16) {
	if m.folder != nil {
		_ = lockByte(m.folder, kind, markByte(m.folder.Name(), target)) // a file system without locks shows no marks
	}
}

// markSurvey looks for marks on several files at one moment. It has the folders that bear none.
type markSurvey map[string]bool

// checkNoStream refuses to replace a file that bears a running stream's mark.
func (unmarked markSurvey) checkNoStream(target string) error {
	resolved := realFolder(target)
	for folder := range foldersAbove(resolved) {
		unmarked[folder] = unmarked[folder] || !isLocked(folder, 0, 0)
		if !unmarked[folder] && isLocked(folder, markByte(folder, resolved), 1) {
			return fmt.Errorf("a running job appends to %s, and replacing it would lose that job's rows; "+
				"use another path, or if_exists: append", target)
		}
	}
	return nil
}

// isLocked takes a length of zero for all bytes.
func isLocked(path string, start, length int64) bool {
	f, err := openToRead(path)
	if err != nil {
		return false
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: length}
	return unix.FcntlFlock(f.Fd(), getLock, &lock) == nil && lock.Type != unix.F_UNLCK
}

// foldersAbove yields the folders in which a path lies, the innermost first.
func foldersAbove(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for folder := filepath.Dir(path); folder != path && yield(folder); {
			path, folder = folder, filepath.Dir(folder)
		}
	}
}
