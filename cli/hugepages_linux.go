package cli

import (
	"math"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// adviseHugePages asks for huge pages for the start of the heap, which saves a short job a tenth of its time in page
// faults. Go gives no such advice itself. So this takes memory from the heap without touching it, and the advice
// stays with the addresses when the collector has taken them back.
func adviseHugePages() {
	const size = 192 << 20
	// A collection that the allocation set off would find it in use.
	percent, limit := debug.SetGCPercent(-1), debug.SetMemoryLimit(math.MaxInt64)
	_ = unix.Madvise(make([]byte, size), unix.MADV_HUGEPAGE) // a kernel without them refuses
	runtime.GC()
	debug.SetGCPercent(percent)
	debug.SetMemoryLimit(limit)
}
