package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// Jobs agree on files by advisory locks on single bytes. These locks belong to an open file, so they
// also hold between two jobs of one process, and the kernel frees them when a job dies.

// writerByte is locked by whoever appends to a file or cuts it. It lies beyond any
// content, since some network file systems keep readers out of a locked range.
const writerByte = 1 << 62

// ErrLocked says that a lock is taken.
var ErrLocked = errors.New("another job holds the lock")

// lockByte takes or frees a lock without waiting.
func lockByte(f *os.File, kind int16, offset int64) error {
	err := unix.FcntlFlock(f.Fd(), setLock, &unix.Flock_t{Type: kind, Start: offset, Len: 1})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return ErrLocked
	}
	return err
}

// TryLock keeps other jobs from locking a file that is open for writing, until it is closed.
// An error other than [ErrLocked] means that the file system has no locks.
func TryLock(f *os.File) error { return lockByte(f, unix.F_WRLCK, writerByte) }

// LockedFile is a file to which no other job appends until it is unlocked or closed.
type LockedFile struct {
	*os.File
	// Info is as of locking, and End is the size after the writes since.
	Info
	End int64
}

func (f *LockedFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.End += int64(n)
	return n, err
}

// TakeBack removes what was written, unless a program that takes no lock has added to it.
// If it fails, recovery deals with the bytes.
func (f *LockedFile) TakeBack() {
	if now, err := f.Stat(); err == nil && now.Size() == f.End {
		_ = f.Truncate(f.Size)
	}
}

// OpenLocked waits for its turn at the file that the path names. The flags are added to those for appending.
func OpenLocked(path string, flags int) (*LockedFile, error) {
	const longestWait, longestPause = 10 * time.Minute, 20 * time.Millisecond
	deadline := time.Now().Add(longestWait)
	for pause := 50 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, longestPause) {
		f, err := tryLocked(path, flags)
		if !errors.Is(err, ErrLocked) {
			return f, err
		}
		time.Sleep(pause)
	}
	return nil, fmt.Errorf("another process has kept %s locked for %s; end it, and run the job again", path, longestWait)
}

func tryLocked(path string, flags int) (*LockedFile, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|flags, 0o666)
	if err != nil {
		return nil, err
	}
	lockErr := TryLock(f)
	var stat unix.Stat_t
	err = unix.Fstat(int(f.Fd()), &stat)
	// The last holder may have removed the file.
	if errors.Is(lockErr, ErrLocked) || err == nil && stat.Nlink == 0 && !HasInode(path, stat.Ino) {
		err = ErrLocked
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return &LockedFile{f, infoOf(&stat), stat.Size}, nil
}

// CreateLocked is OpenLocked for a file that may be missing, as may its folder.
func CreateLocked(path string) (*LockedFile, error) {
	f, err := OpenLocked(path, os.O_CREATE)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err := MakeFolder(filepath.Dir(path)); err != nil {
		return f, err
	}
	return OpenLocked(path, os.O_CREATE)
}

// SyncUnlocked lets the next job append while this one waits for the disk.
func (f *LockedFile) SyncUnlocked() error {
	_ = lockByte(f.File, unix.F_UNLCK, writerByte) // closing frees it in any case
	return f.Sync()
}

// Marks shows other jobs the files to which a stream appends. Each mark is a shared lock on a byte of
// the output's folder, chosen by the file's name. So it outlasts log rotation, and takes no open file of its own.
type Marks struct{ folder *os.File }

func markByte(folder, target string) int64 {
	name, _ := filepath.Rel(folder, target) // both are absolute
	return int64(xxh3.HashString(name) >> 2)
}

// OpenMarks takes a folder without symbolic links. One that cannot be read shows no marks.
func OpenMarks(folder string) Marks {
	f, _ := openToRead(folder)
	return Marks{f}
}

// Set adds or removes the mark of a path without symbolic links.
func (m Marks) Set(target string, marked bool) {
	var kind int16 = unix.F_UNLCK
	if marked {
		kind = unix.F_RDLCK
	}
	if m.folder != nil {
		_ = lockByte(m.folder, kind, markByte(m.folder.Name(), target)) // a file system without locks shows no marks
	}
}

// Close removes all marks.
func (m Marks) Close() { m.folder.Close() }

// MarkSurvey looks for marks on several files at one moment. It has the folders that bear none.
type MarkSurvey map[string]bool

// CheckNoStream refuses to replace a file that bears a running stream's mark.
func (unmarked MarkSurvey) CheckNoStream(target string) error {
	resolved := RealPath(target)
	for folder := range FoldersAbove(resolved) {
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
