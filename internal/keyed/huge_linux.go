package keyed

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// adviseHuge asks for huge pages, with which a large table costs far fewer page faults and TLB misses.
// The range is widened to whole ones, which is harmless: the heap is reserved in larger steps, and a refusal changes nothing.
func adviseHuge(start unsafe.Pointer, size uintptr) {
	first, end := uintptr(start)&^(hugePage-1), (uintptr(start)+size+hugePage-1)&^(hugePage-1)
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, first, end-first, unix.MADV_HUGEPAGE)
}
