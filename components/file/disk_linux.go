package file

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// startWriteBack sends a range to the disk without waiting, so that the last sync has little left to do.
func startWriteBack(f *os.File, offset, length int64) {
	// It is only a hint. A fault of the disk shows in that sync.
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

// reserve sets room aside for a later append, where the file system can.
func reserve(f *os.File, offset, length int64) error {
	err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return &os.PathError{Op: "append to", Path: f.Name(), Err: err}
	}
	return nil
}

// renameIfFree moves a file in one step, unless the name is taken or the file system cannot do that.
func renameIfFree(from, to string) bool {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE) == nil
}
