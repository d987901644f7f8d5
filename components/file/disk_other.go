//go:build !linux

package file

import "os"

// These are F_OFD_GETLK and F_OFD_SETLK in the sys/fcntl.h of macOS.
const getLock, setLock = 92, 90

// Only Linux has these calls.

func startWriteBack(*os.File, int64, int64) {}

func reserve(*os.File, int64, int64) error { return nil }

func renameIfFree(string, string) bool { return false }

func hasWriter(*os.File) bool { return false }
