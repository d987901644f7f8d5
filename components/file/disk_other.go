//go:build !linux

package file

import "os"

// Only Linux has these calls, and files come out the same without them.

func startWriteBack(*os.File, int64, int64) {}

func reserve(*os.File, int64, int64) error { return nil }

func renameIfFree(string, string) bool { return false }
