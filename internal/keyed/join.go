package keyed

import (
	"slices"
	"time"
)

// The sides of a [Join].
const (
	Left = iota
	Right
)

// Join pairs the rows of two inputs that have equal keys and lie close in time.
//
// Each side has its own watermark, so which rows are late, and which pairs come out, does
// not depend on how the sides interleave. A row is held until the other side has passed it.
type Join struct {
	within int64
	sides  [2]joinSide
	count  int64
	found  []int32 // scratch
	// With ordered, all results pass through waiting.
	ordered bool
	waiting reorderer
}

// joinSide lists its rows by key, tagged with the stretch of time that holds them. That is twice within, so a row's partners lie in two.
type joinSide struct {
	time   *watermark
	lists  lists
	rows   cells
	held   paged[heldRow]
	timers timers
	count  int64 // of the rows that have come
}

type heldRow struct {
	time, number int64
	matched      bool
}

// JoinBatch is a batch of one side.
type JoinBatch struct {
	Side       int
	Source     string
	Keys, Rows *Rows
	// Keyless marks the rows that match nothing. It may be nil.
	Keyless []bool
	Times   []int64
}

// JoinRow is an encoded row, and its place among those of its side, counted from 1.
type JoinRow struct {
	Data   []byte
	Number int64
	time   int64
}

// JoinOutput receives rows, which are valid only during the call.
type JoinOutput interface {
	Pair(left, right JoinRow)
	// Unmatched gets a left row for which no partner can come any more.
	Unmatched(left JoinRow)
	// Full reports that no more should be added.
	Full() bool
}

// NewJoin pairs rows whose times differ by no more than within.
func NewJoin(within time.Duration, left, right Timing) *Join {
	return &Join{within: within.Microseconds(), sides: [2]joinSide{{time: newWatermark(left)}, {time: newWatermark(right)}}}
}

// KeepOrder makes results wait until they can come in the order of the left rows' times.
// Add gives up once those that wait take more than memory.
func (j *Join) KeepOrder(memory int64) { j.ordered, j.waiting.memory = true, memory }

// divert returns where results go first.
func (j *Join) divert(out JoinOutput) JoinOutput {
	if j.ordered {
		return &j.waiting
	}
	return out
}

// release gives the waiting results that no other can come before.
func (j *Join) release(out JoinOutput) {
	j.waiting.release(min(j.sides[Left].time.mark, j.sides[Right].time.mark-j.within), out)
}

// Add pairs and holds the rows of a batch, and returns those that are late. It gives up if out is full.
func (j *Join) Add(batch JoinBatch, out JoinOutput) (late []int32) {
	defer j.release(out)
	out = j.divert(out)
	side := &j.sides[batch.Side]
	clocks := side.time.hear(batch.Source)
	for row := 0; row < len(batch.Times) && !out.Full(); row++ {
		if row%warmRows == 0 {
			j.warm(batch, row)
		}
		side.count++
		arrived := JoinRow{batch.Rows.At(row), side.count, batch.Times[row]}
		switch {
		case batch.Keyless != nil && batch.Keyless[row]:
			if batch.Side == Left {
				out.Unmatched(arrived)
			}
		case arrived.time < side.time.mark:
			late = append(late, int32(row))
		default:
			j.pair(batch.Side, batch.Keys.At(row), arrived, out)
		}
		side.time.observe(clocks, arrived.time)
		j.expire(out)
	}
	return late
}

func (j *Join) stretch(t int64) int64 { return floorTo(t, 2*j.within) }

// warm fetches what the next rows will look for in either side's table.
func (j *Join) warm(batch JoinBatch, first int) {
	var probes [warmRows]probe
	var tags [warmRows]int64
	times := batch.Times[first:min(first+warmRows, len(batch.Times))]
	fetch := func(side int, shift int64) {
		if keys := &j.sides[side].lists.keys; len(keys.slots) > smallTable {
			for i, t := range times {
				tags[i] = j.stretch(t + shift)
			}
			keys.prepareAll(probes[:len(times)], batch.Keys, first, tags[:])
			keys.warm(probes[:len(times)])
		}
	}
	fetch(batch.Side, 0)
	fetch(1-batch.Side, -j.within)
	fetch(1-batch.Side, j.within)
}

func (s *joinSide) row(item int32) JoinRow {
	held := s.held.at(item)
	return JoinRow{s.rows.get(item), held.number, held.time}
}

func (j *Join) pair(from int, key []byte, row JoinRow, out JoinOutput) {
	side, other, t := &j.sides[from], &j.sides[1-from], row.time
	j.found = j.found[:0]
	later := j.stretch(t + j.within)
	for _, tag := range [...]int64{later, later - 2*j.within} {
		for item := other.lists.find(key, tag); item != none; item = other.lists.links.at(item).prev {
			if held := other.held.at(item); max(held.time-t, t-held.time) <= j.within {
				held.matched = true
				j.found = append(j.found, item)
			}
		}
	}
	for _, item := range slices.Backward(j.found) {
		if from == Left {
			out.Pair(row, other.row(item))
		} else {
			out.Pair(other.row(item), row)
		}
	}
	matched, expires := len(j.found) > 0, t+j.within+1
	if expires <= other.time.mark {
		if from == Left && !matched {
			out.Unmatched(row)
		}
		return
	}
	item := side.lists.push(key, j.stretch(t))
	side.rows.set(item, row.Data)
	side.held.set(item, heldRow{t, row.Number, matched})
	j.count++
	side.timers.push(timer{expires, j.count, item})
}

func (j *Join) expire(out JoinOutput) {
	for from := range j.sides {
		for j.drop(from, j.sides[1-from].time.mark, out) {
		}
	}
}

// drop forgets a side's oldest row if it expires by the given time.
func (j *Join) drop(from int, by int64, out JoinOutput) bool {
	side := &j.sides[from]
	due, ok := side.timers.pop(by)
	if !ok {
		return false
	}
	if from == Left && !side.held.at(due.id).matched {
		out.Unmatched(side.row(due.id))
	}
	side.rows.set(due.id, nil)
	side.lists.unlink(due.id)
	side.lists.items.give(due.id)
	return true
}

// Tick lets a side that is idle or has ended follow the other.
func (j *Join) Tick(tick Tick, out JoinOutput) {
	left, right := j.sides[Left].time, j.sides[Right].time
	leftRests, rightRests := left.tick(tick), right.tick(tick)
	if leftRests {
		left.raise(right.time)
	}
	if rightRests {
		right.raise(left.time)
	}
	j.expire(j.divert(out))
	j.release(out)
}

// Drain gives up on a batch of the held left rows, once the input has ended. It reports whether more may be left.
func (j *Join) Drain(out JoinOutput) bool {
	for range batchRows {
		if !j.drop(Left, always, j.divert(out)) {
			return j.waiting.release(always, out)
		}
	}
	return true
}

// Size returns the bytes of state.
func (j *Join) Size() (size int64) {
	for i := range j.sides {
		side := &j.sides[i]
		size += side.lists.size() + side.rows.size() + side.held.size() + side.timers.size()
	}
	return size + j.waiting.size()
}

// Sync implements [State].
func (j *Join) Sync(a *Archive) {
	syncValue(a, &j.count)
	j.waiting.sync(a)
	for i := range j.sides {
		side := &j.sides[i]
		syncValue(a, &side.count)
		side.time.sync(a)
		side.lists.sync(a)
		side.rows.sync(a)
		side.held.sync(a)
		side.timers.sync(a)
	}
}
