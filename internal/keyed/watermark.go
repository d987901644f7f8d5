package keyed

import (
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Event times count from 1970, in the unit of their column. Those of rows lie within
// MaxMicros or MaxNanos of it, and no setting is longer than MaxSpan of them, which leaves room for sums.
const (
	MaxMicros = 1 << 60
	MaxNanos  = 5 << 60
	MaxSpan   = 1 << 58
	never     = -6 << 60
	always    = 6 << 60
)

// Timing says how event time moves for one step.
type Timing struct {
	// Type is that of the times. If it has no zone, they are read off the clocks of Local.
	Type    arrow.DataType
	Local   *time.Location
	Sources []string
	// Behind gives the sources of the rows that bear the name of a step which held them.
	Behind map[string][]string
	// Span is the step's own measure of time, such as the size of its windows.
	Span time.Duration
	Rules
	// Journaled says that a journal is repeated after Load, for which the stored Rules hold until the next Save.
	Journaled bool
}

// Rules are the settings that may change from one run to the next.
type Rules struct {
	Lateness time.Duration
	// Idle, if positive, is how long a source may be silent before it is no longer waited for.
	Idle time.Duration
	// MaxAhead, if positive, is how far a row may be ahead of both its arrival and the rows before it.
	MaxAhead time.Duration
}

func (t *Timing) unit() time.Duration {
	if schema.IsNano(t.Type) {
		return time.Nanosecond
	}
	return time.Microsecond
}

// count returns a duration in the unit of the times.
func (t *Timing) count(d time.Duration) int64 { return int64(d / t.unit()) }

// eventTime returns the time of a row that happened at a moment of the wall clock, given in microseconds.
func (t *Timing) eventTime(micros int64) int64 {
	if schema.IsNTZ(t.Type) {
		return calendar{zone: t.Local, unit: time.Microsecond}.wall(micros)
	}
	return micros * t.count(time.Microsecond)
}

// Arrival says where a batch came from, and when.
type Arrival struct {
	Source string
	At     time.Time
	// Partitions is nil unless the source has them. Its runs count rows.
	Partitions *Partitions
}

// Untimely lists the rows of a batch that their times keep out of a step: those behind
// the watermark, and those beyond [Rules.MaxAhead]. It is valid until the next batch.
type Untimely struct{ Late, Ahead []int32 }

// Tick tells the wall clock and the state of the sources. It has the fields of the contract's Tick.
type Tick struct {
	Now     time.Time
	Idle    map[string]time.Duration
	Ended   map[string]bool
	Drained map[string]bool
}

// watermark is the time before which no more rows are expected. It depends only on the
// sequence of rows and ticks, and never moves back.
type watermark struct {
	Timing
	inForce Rules
	// stride is the longest step ahead that a row is believed on its own.
	stride, lateness int64
	clocks           []clock // one for each source

	time     int64 // how far all sources have come
	mark     int64 // time, less the lateness
	lastTick int64

	// Rows of the current batch beyond horizon may be refused, and are then listed in ahead.
	horizon int64
	ahead   []int32
	walk    partitionWalk
}

// clock follows one source.
type clock struct {
	time        int64 // the latest that is believed
	last        int64 // of the last row
	quietSince  int64 // by the wall clock
	lastWaiting int64 // likewise
	heard       bool  // a row came since the last tick
	resting     bool  // idle or ended, so not waited for
	silent      bool  // waited for in vain for longSilence
	// partitions, if the source has them, set its time by the slowest.
	partitions []partitionClock
}

func newWatermark(timing Timing) *watermark {
	w := &watermark{Timing: timing, clocks: make([]clock, len(timing.Sources)), time: never, mark: never}
	w.enforce(timing.Rules)
	for i := range w.clocks {
		w.clocks[i] = clock{time: never, last: never}
	}
	return w
}

func (w *watermark) enforce(rules Rules) {
	w.inForce, w.lateness = rules, w.count(rules.Lateness)
	w.stride = w.count(min(w.Span, time.Hour)) + w.lateness
}

// hear starts a batch, and returns the clocks that it moves.
func (w *watermark) hear(from Arrival) (moved []*clock) {
	name := from.Source
	w.horizon, w.ahead = always, w.ahead[:0]
	w.walk = partitionWalk{}
	// The rows of an earlier step may well lie ahead, as the end of a long window does.
	if w.inForce.MaxAhead > 0 && slices.Contains(w.Sources, name) {
		w.horizon = w.eventTime(from.At.UnixMicro()) + w.count(w.inForce.MaxAhead)
	}
	for i, source := range w.Sources {
		c := &w.clocks[i]
		if source == name && c.partitions != nil && from.Partitions == nil {
			continue // rows of no known partition, such as replayed rejects, say nothing about the slowest
		}
		if len(w.clocks) == 1 || source == name || slices.Contains(w.Behind[name], source) {
			c.heard, c.resting, moved = true, false, append(moved, c)
		}
	}
	if from.Partitions != nil && len(moved) == 1 {
		moved[0].hearPartitions(from.Partitions, from.At, w.inForce.Idle)
		w.walk = partitionWalk{source: moved[0], runs: from.Partitions.Runs}
	}
	return moved
}

// refuses reports whether the time of the batch's next row is too far ahead to be believed.
func (w *watermark) refuses(row int, t int64) bool { return t > w.horizon && w.refusesLeap(row, t) }

// refusesLeap lets a source that has gradually got ahead of the wall clock, such as a simulation, go on.
func (w *watermark) refusesLeap(row int, t int64) bool {
	for _, c := range w.clocks {
		if t <= max(c.time, c.last)+w.count(w.inForce.MaxAhead) {
			return false
		}
	}
	w.ahead = append(w.ahead, int32(row))
	return true
}

// observe takes the time of the batch's next row.
func (w *watermark) observe(moved []*clock, row int, t int64) {
	if w.walk.source != nil {
		w.observePartition(row, t)
		return
	}
	for _, c := range moved {
		if t > c.time {
			c.time = w.believed(c.time, c.last, t)
			w.follow()
		}
		c.last = t
	}
}

// believed returns a clock's new time: t if that is near, or else as much of it as two rows in a row agree on.
func (w *watermark) believed(before, last, t int64) int64 {
	agreed := max(before, min(last, t))
	if t <= max(agreed, w.time)+w.stride {
		return t
	}
	return agreed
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
		w.time, w.mark = t, max(w.mark, t-w.lateness)
	}
}

// keepingUp is how often a source must be found waiting. One that is not is disconnected, or busy with a backlog.
const keepingUp = 2 * time.Second

// longSilence is how long a source is waited for before that is worth telling.
const longSilence = 30 * time.Second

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
		beyond := now - c.quietSince - w.inForce.Idle.Microseconds()
		idle := w.inForce.Idle > 0 && waiting > 0 && beyond >= 0 && !tick.Ended[source]
		c.heard, c.resting = false, idle || tick.Ended[source]
		c.silent = !c.resting && waiting > 0 && now-c.quietSince >= longSilence.Microseconds()
		if idle {
			overdue = min(overdue, beyond*w.count(time.Microsecond))
			c.time = max(c.time, c.furthestPartition())
			// No second row will confirm the last one, but the wall clock can.
			quiet := w.eventTime(c.quietSince)
			if c.last <= quiet+w.stride && (c.time == never || c.last >= quiet-w.stride) {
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

// awaited names the sources that hold the watermark back, and were silent at the last tick.
func (w *watermark) awaited() (sources []string) {
	for i, c := range w.clocks {
		switch partition := c.silentPartition(w.lastTick); {
		case c.time > w.time || c.resting:
		case partition != "":
			sources = append(sources, w.Sources[i]+" ("+partition+")")
		case c.silent:
			sources = append(sources, w.Sources[i])
		}
	}
	return sources
}

// floorTo rounds down to a multiple of step, also before 1970.
func floorTo(t, step int64) int64 {
	rest := t % step
	return t - rest - rest>>63&step
}
