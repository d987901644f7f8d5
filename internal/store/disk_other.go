//go:build !linux

package store

import "os"

// These are F_OFD_GETLK and F_OFD_SETLK in the sys/fcntl.h of macOS.
const getLock, setLock = 92, 90

// StartWriteBack does nothing here.
func StartWriteBack(*os.File, int64, int64) {}

// Reserve does nothing here.
func Reserve(*os.File, int64, int64) error { return nil }

// RenameIfFree never succeeds here.
func RenameIfFree(string, string) bool { return false }

func hasWriter(*os.File) bool { return false }
