package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// tuneCollector lets the heap grow by a fixed amount, or by a tenth once that is more,
// between collections. Go's default of doubling collects a small heap hundreds of times a
// second, and lets a large one take twice the job's `memory`. Columns hold no pointers, so
// collecting a large heap more often costs little.
func tuneCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	const headroom, smallestHeap = 24 << 20, 4 << 20
	const burst = 128 << 20
	setsLimit := os.Getenv("GOMEMLIMIT") == ""
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var adjust func(struct{})
	adjust = func(struct{}) {
		metrics.Read(live)
		debug.SetGCPercent(max(10, int(100*headroom/max(live[0].Value.Uint64(), smallestHeap))))
		// On busy cores this can run late, and a small heap's percentage would then apply to one that has grown.
		if setsLimit {
			debug.SetMemoryLimit(2*int64(live[0].Value.Uint64()) + burst)
		}
		runtime.AddCleanup(new([64]byte), adjust, struct{}{}) // runs after the next collection
	}
	adjust(struct{}{})
}
