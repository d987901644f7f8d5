package executor

import (
	"sync"
	"time"
)

// stopwatch sums up spans of time, which may overlap. Those that are still open count too, or a hang would look like idleness.
type stopwatch struct {
	mu sync.Mutex
	// total is the sum as of changed, which is when the number of open spans last did.
	total   time.Duration
	changed time.Time
	open    int
}

// add opens a span with 1, and closes one with -1.
func (s *stopwatch) add(spans int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.total += time.Duration(s.open) * now.Sub(s.changed)
	s.open, s.changed = s.open+spans, now
}

func (s *stopwatch) start() *stopwatch {
	s.add(1)
	return s
}

func (s *stopwatch) stop() { s.add(-1) }

func (s *stopwatch) addSeconds(seconds float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total += time.Duration(seconds * float64(time.Second))
}

// seconds returns the sum, and how long the open spans have gone without any of them ending.
func (s *stopwatch) seconds() (sum, waiting float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open > 0 {
		waiting = time.Since(s.changed).Seconds()
	}
	return s.total.Seconds() + float64(s.open)*waiting, waiting
}
