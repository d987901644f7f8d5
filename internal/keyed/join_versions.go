package keyed

import (
	"slices"
	"sort"
	"time"
)

// Versions answers each left row with the version of its key that was the latest at the row's time. The right
// rows are those versions. A left row waits until the right side has passed its time or has nothing more to give.
//
// Versions that a later one had replaced by the horizon are dropped, but not at once. So that
// no result depends on when, those before the horizon count as gone whether they are or not.
type Versions struct {
	left, right *watermark
	strict      bool
	// forget, if positive, is for how long a version holds.
	forget int64
	// inStep says that the left rows come from all the sources of the right ones, and so tell how far these are.
	inStep bool

	keys      table
	histories []history // by the number of the key
	values    cells
	valueIDs  numbers
	swept     int32 // the key that was last trimmed in passing
	capacity  int64 // of all histories
	horizon   int64
	// rightEnded says that no version will come any more in this run.
	rightEnded bool

	count             int64 // of the left rows
	waiting           timers
	waitingIDs        numbers
	waitingKeys, rows cells
	arrivals          paged[int64] // by the wall clock, in microseconds
}

// history has the versions of a key, the earliest first. It is empty for a number that is not in use.
type history struct {
	versions []timedRow
	// trimmed says that there were earlier ones.
	trimmed bool
}

// NewVersions keeps versions for the lateness of the left side. With strict, one does not hold at its own time yet.
func NewVersions(left, right Timing, strict bool, forget time.Duration) *Versions {
	v := &Versions{left: newWatermark(left), right: newWatermark(right), horizon: never}
	v.strict, v.forget = strict, left.count(forget)
	v.inStep = !slices.ContainsFunc(right.Sources, func(source string) bool { return !slices.Contains(left.Sources, source) })
	return v
}

// Add takes the rows of a batch, and returns those whose time keeps them out. It stops when out is full,
// and must then get the same batch again, before any other call, until it reports that there is no more.
func (v *Versions) Add(batch *JoinBatch, out JoinOutput) (untimely Untimely, more bool) {
	side := [...]*watermark{v.left, v.right}[batch.Side]
	clocks := side.hear(batch.From)
	for ; batch.Done < len(batch.Times) && !out.Full(); batch.Done++ {
		row, t := batch.Done, batch.Times[batch.Done]
		if side.refuses(row, t) {
			continue
		}
		keyless := batch.Keyless != nil && batch.Keyless[row]
		if batch.Side == Right && !keyless {
			v.addVersion(batch.Keys.At(row), t, batch.Rows.At(row))
		} else if batch.Side == Left && !v.ask(batch, keyless, out) {
			untimely.Late = append(untimely.Late, int32(row))
		}
		side.observe(clocks, row, t)
	}
	untimely.Ahead = side.ahead
	return untimely, v.release(never, out) || batch.Done < len(batch.Times)
}

// ask answers the next row of a batch or lets it wait. It reports false if the answer is no longer known.
func (v *Versions) ask(batch *JoinBatch, keyless bool, out JoinOutput) bool {
	v.count++
	key, row := batch.Keys.At(batch.Done), JoinRow{Data: batch.Rows.At(batch.Done), Number: v.count}
	at := batch.Times[batch.Done] - bit(v.strict)
	switch {
	case keyless && at < v.right.mark:
		out.Unmatched(row)
	case at >= v.horizon:
		v.wait(key, at, row, batch.From.At.UnixMicro())
	case v.isForgotten(key, at):
		return false
	default:
		v.answer(key, at, row, out)
	}
	return true
}

func (v *Versions) wait(key []byte, at int64, row JoinRow, arrived int64) {
	id := v.waitingIDs.take()
	v.waitingKeys.set(id, key)
	v.rows.set(id, row.Data)
	v.arrivals.set(id, arrived)
	v.waiting.push(timer{at: at, row: row.Number, id: id})
}

// latest returns the place of the version that was the latest at a time, or -1.
func (h *history) latest(at int64) int {
	if last := len(h.versions) - 1; last < 0 || h.versions[last].time <= at {
		return last
	}
	return sort.Search(len(h.versions), func(i int) bool { return h.versions[i].time > at }) - 1
}

// isForgotten reports whether the version of a time before the horizon may have been dropped.
func (v *Versions) isForgotten(key []byte, at int64) bool {
	var h history
	if id := v.keys.find(key, 0); id != none {
		h = v.histories[id]
	}
	oldest := h.latest(v.horizon)
	switch {
	case v.forget > 0:
		return oldest < 0 || h.versions[oldest].time > at || h.versions[oldest].time < v.horizon-v.forget
	case oldest < 0:
		return false
	}
	return h.versions[oldest].time > at && (oldest > 0 || h.trimmed)
}

func (v *Versions) answer(key []byte, at int64, row JoinRow, out JoinOutput) {
	if id := v.keys.find(key, 0); id != none {
		h := &v.histories[id]
		if i := h.latest(at); i >= 0 && (v.forget == 0 || at-h.versions[i].time <= v.forget) {
			out.Pair(row, JoinRow{Data: v.values.get(h.versions[i].row)})
			return
		}
	}
	out.Unmatched(row)
}

func (v *Versions) historyOf(key []byte) (int32, *history) {
	id, _ := v.keys.intern(key, 0)
	if int(id) == len(v.histories) {
		v.histories = append(v.histories, history{})
	}
	return id, &v.histories[id]
}

func (v *Versions) addVersion(key []byte, t int64, value []byte) {
	id, h := v.historyOf(key)
	v.insert(h, t, value)
	v.trim(id)
	// Keys that get no further versions are trimmed in turn, faster than new ones can come.
	for range 2 {
		v.swept = (v.swept + 1) % int32(len(v.histories))
		v.trim(v.swept)
	}
}

// insert replaces a version of the same time.
func (v *Versions) insert(h *history, t int64, value []byte) {
	i := h.latest(t)
	if i < 0 || h.versions[i].time != t {
		i++
		v.capacity -= int64(cap(h.versions))
		h.versions = slices.Insert(h.versions, i, timedRow{t, v.valueIDs.take()})
		v.capacity += int64(cap(h.versions))
	}
	v.values.set(h.versions[i].row, value)
}

// trim drops versions once they are half of a history, so that moving the others pays.
func (v *Versions) trim(id int32) {
	h := &v.histories[id]
	count := len(h.versions)
	var dropped int
	switch {
	case count == 0:
		return
	case v.forget > 0 && h.versions[count-1].time < v.horizon-v.forget:
		dropped = count
		v.keys.remove(id)
	case count > 1 && h.versions[count/2].time <= v.horizon:
		dropped = h.latest(v.horizon)
	default:
		return
	}
	for _, version := range h.versions[:dropped] {
		v.values.set(version.row, nil)
		v.valueIDs.give(version.row)
	}
	v.capacity -= int64(cap(h.versions))
	h.versions, h.trimmed = slices.Delete(h.versions, 0, dropped), dropped < count
	if cap(h.versions) > 8*len(h.versions) {
		h.versions = append([]timedRow(nil), h.versions...)
	}
	v.capacity += int64(cap(h.versions))
}

// release answers the rows that the right side has passed, and those that had arrived by a moment, in the order of their times.
func (v *Versions) release(arrivedBy int64, out JoinOutput) (more bool) {
	oldest := int64(always)
	for v.waiting.len() > 0 {
		due := *v.waiting.first()
		isDue := due.at < v.right.mark || v.rightEnded || *v.arrivals.at(due.id) <= arrivedBy
		if !isDue || out.Full() {
			oldest, more = due.at, isDue
			break
		}
		v.waiting.pop(always)
		v.answer(v.waitingKeys.get(due.id), due.at, JoinRow{Data: v.rows.get(due.id), Number: due.row}, out)
		v.waitingKeys.set(due.id, nil)
		v.rows.set(due.id, nil)
		v.waitingIDs.give(due.id)
	}
	v.horizon = max(v.horizon, min(v.left.mark-bit(v.strict), v.right.mark, oldest))
	return more
}

// Tick answers the rows that have waited for a right side which has nothing to give.
func (v *Versions) Tick(tick Tick, out JoinOutput) {
	leftRests, ended := v.left.tick(tick), map[string]bool{}
	for _, source := range v.right.Sources {
		ended[source] = tick.Ended[source] || tick.Drained[source]
	}
	tick.Ended = ended
	rightRests := v.right.tick(tick)
	if leftRests {
		v.left.raise(v.right.time)
	}
	if v.inStep {
		v.right.raise(v.left.time)
	}
	v.rightEnded = !slices.ContainsFunc(v.right.Sources, func(source string) bool { return !tick.Ended[source] })
	arrivedBy := int64(never)
	if rightRests {
		// A version that was sent just before a row gets the idle time to arrive in.
		arrivedBy = tick.Now.Add(-v.right.inForce.Idle).UnixMicro()
	}
	v.release(arrivedBy, out)
}

// Awaited names the silent sources that rows wait for.
func (v *Versions) Awaited() []string {
	if v.waiting.len() == 0 {
		return nil
	}
	return v.right.awaited()
}

// Drain answers the rows that still wait, once the input has ended. It reports whether more are left.
func (v *Versions) Drain(out JoinOutput) bool { return v.release(always, out) }

// Size returns the bytes of state.
func (v *Versions) Size() int64 {
	const historyBytes, versionBytes = 32, 16
	return v.keys.size() + historyBytes*int64(cap(v.histories)) + versionBytes*v.capacity + v.values.size() + v.valueIDs.size() +
		v.waiting.size() + v.waitingIDs.size() + v.waitingKeys.size() + v.rows.size() + v.arrivals.size()
}

func (v *Versions) save(e *encoder) {
	e.number(v.count)
	e.word(v.horizon)
	e.flag(v.rightEnded)
	v.left.save(e)
	v.right.save(e)
	for id, h := range v.histories {
		if len(h.versions) == 0 {
			continue
		}
		e.entry()
		e.bytes(v.keys.key(int32(id)))
		e.flag(h.trimmed)
		for _, version := range h.versions {
			e.entry()
			e.word(version.time)
			e.bytes(v.values.get(version.row))
		}
		e.endList()
	}
	e.endList()
	for _, due := range v.waiting.all(v.waitingIDs.next) {
		e.entry()
		e.bytes(v.waitingKeys.get(due.id))
		e.word(due.at)
		e.number(due.row)
		e.word(*v.arrivals.at(due.id))
		e.bytes(v.rows.get(due.id))
	}
	e.endList()
}

func (v *Versions) load(d *decoder) {
	v.count, v.horizon, v.rightEnded = d.number(), d.word(), d.flag()
	v.left.load(d)
	v.right.load(d)
	for d.entry() {
		_, h := v.historyOf(d.key())
		h.trimmed = d.flag()
		for d.entry() {
			v.insert(h, d.word(), d.row(Right))
		}
	}
	for d.entry() {
		key, at, number, arrived := d.key(), d.word(), d.number(), d.word()
		v.wait(key, at, JoinRow{Data: d.row(Left), Number: number}, arrived)
	}
}

func (*Versions) upgrade(_ version1, _ *Meaning, e *encoder) { e.err = ErrForeign }
