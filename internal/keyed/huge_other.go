//go:build !linux

package keyed

import "unsafe"

func adviseHuge(unsafe.Pointer, uintptr) {}
