package store

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const getLock, setLock = unix.F_OFD_GETLK, unix.F_OFD_SETLK

// StartWriteBack sends a range to the disk without waiting, so that the last sync has little left to do.
func StartWriteBack(f *os.File, offset, length int64) {
	// It is only a hint. A fault of the disk shows in that sync.
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

// Reserve sets room aside for a later append, where the file system can.
func Reserve(f *os.File, offset, length int64) error {
	err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return &os.PathError{Op: "append to", Path: f.Name(), Err: err}
	}
	return nil
}

// RenameIfFree moves a file in one step, unless the name is taken or the file system cannot do that.
func RenameIfFree(from, to string) bool {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE) == nil
}

// hasWriter asks for a read lease, which is refused while the file is open for writing. Only
// the file's owner and root get an answer, and network file systems refuse for other reasons too.
func hasWriter(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file ends it too
	}
	var system unix.Statfs_t
	if !errors.Is(err, unix.EAGAIN) || unix.Fstatfs(int(f.Fd()), &system) != nil {
		return false
	}
	return system.Type != unix.NFS_SUPER_MAGIC && system.Type != unix.CIFS_SUPER_MAGIC && system.Type != unix.SMB2_SUPER_MAGIC
}
