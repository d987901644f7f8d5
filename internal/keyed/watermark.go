package keyed

import (
	"slices"
	"time"
)

// Times are microseconds since 1970. Those of rows lie within MaxTime of it, which leaves room for sums.
const (
	MaxTime = 1 << 60
	never   = -2 * MaxTime
	always  = 2 * MaxTime
)

// Timing says how event time moves for one step.
type Timing struct {
	Sources []string
	// Behind gives the sources of the rows that bear the name of a step which held them.
	Behind map[string][]string
	// Span is the step's own measure of time, such as the size of its windows.
	Span     time.Duration
	Lateness time.Duration
	// Idle is how long a source may be silent before it is no longer waited for. Negative means for ever.
	Idle time.Duration
}

// Tick tells the wall clock and the state of the sources. It has the fields of the contract's Tick.
type Tick struct {
	Now   time.Time
	Idle  map[string]time.Duration
	Ended map[string]bool
}

// watermark is the time before which no more rows are expected. It depends only on the
// sequence of rows and ticks, and never moves back.
type watermark struct {
	Timing
	// stride is the longest step ahead that a row is believed on its own.
	stride int64
	clocks []clock // one for each source
	progress
}

type progress struct {
	time     int64 // how far all sources have come
	mark     int64 // time, less the lateness
	lastTick int64
}

// clock follows one source.
type clock struct {
	time        int64 // the latest that is believed
	last        int64 // of the last row
	quietSince  int64 // by the wall clock
	lastWaiting int64 // likewise
	heard       bool  // a row came since the last tick
	resting     bool  // idle or ended, so not waited for
}

func newWatermark(timing Timing) *watermark {
	w := &watermark{
		Timing:   timing,
		stride:   min(timing.Span, time.Hour).Microseconds() + timing.Lateness.Microseconds(),
		clocks:   make([]clock, len(timing.Sources)),
		progress: progress{time: never, mark: never},
	}
	for i := range w.clocks {
		w.clocks[i] = clock{time: never, last: never}
	}
	return w
}

// hear returns the clocks that a batch moves.
func (w *watermark) hear(name string) (moved []*clock) {
	for i, source := range w.Sources {
		if c := &w.clocks[i]; len(w.clocks) == 1 || source == name || slices.Contains(w.Behind[name], source) {
			c.heard, c.resting, moved = true, false, append(moved, c)
		}
	}
	return moved
}

// observe takes the time of the batch's next row.
func (w *watermark) observe(moved []*clock, t int64) {
	for _, c := range moved {
		if t > c.time {
			w.step(c, t)
		}
		c.last = t
	}
}

// step believes a time that is near, or as much of it as two rows in a row agree on.
func (w *watermark) step(c *clock, t int64) {
	c.time = max(c.time, min(c.last, t))
	if t <= max(c.time, w.time)+w.stride {
		c.time = t
	}
	w.follow()
}

// follow moves up to the slowest source that is waited for. It reports whether there is one.
func (w *watermark) follow() bool {
	slowest := int64(always)
	for i := range w.clocks {
		if c := &w.clocks[i]; !c.resting {
			slowest = min(slowest, c.time)
		}
	}
	if slowest != always {
		w.raise(slowest)
	}
	return slowest != always
}

func (w *watermark) raise(t int64) {
	if t > w.time {
		w.time, w.mark = t, max(w.mark, t-w.Lateness.Microseconds())
	}
}

// keepingUp is how often a source must be found waiting. One that is not is disconnected, or busy with a backlog.
const keepingUp = 2 * time.Second

// tick finds the sources that rest, and reports whether all do. If all are idle, time goes on
// from the last row at the pace of the wall clock, which leaves a row the idle time to arrive in.
func (w *watermark) tick(tick Tick) (resting bool) {
	now := tick.Now.UnixMicro()
	latest, overdue := int64(never), int64(always)
	for i, source := range w.Sources {
		c := &w.clocks[i]
		waiting := tick.Idle[source].Microseconds()
		// While its rows are filtered out, a source that keeps up with its broker stays quiet for this step.
		if c.heard {
			c.quietSince = max(now-waiting, w.lastTick)
		} else if now-c.lastWaiting > keepingUp.Microseconds() {
			c.quietSince = now - waiting
		}
		if waiting > 0 {
			c.lastWaiting = now
		}
		beyond := now - c.quietSince - w.Idle.Microseconds()
		idle := w.Idle >= 0 && waiting > 0 && beyond >= 0 && !tick.Ended[source]
		c.heard, c.resting = false, idle || tick.Ended[source]
		if idle {
			overdue = min(overdue, beyond)
			// No second row will confirm the last one, but the wall clock can.
			if c.last <= c.quietSince+w.stride && (c.time == never || c.last >= c.quietSince-w.stride) {
				c.time = max(c.time, c.last)
			}
		}
		latest = max(latest, c.time)
	}
	w.lastTick = now
	if w.follow() {
		return false
	}
	if overdue != always && latest != never {
		w.raise(latest + overdue)
	}
	return true
}

func (w *watermark) sync(a *Archive) {
	syncValue(a, &w.progress)
	for i := range w.clocks {
		syncValue(a, &w.clocks[i])
	}
}

// floorTo rounds down to a multiple of step, also before 1970.
func floorTo(t, step int64) int64 {
	rest := t % step
	return t - rest - rest>>63&step
}
