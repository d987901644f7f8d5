package keyed

import (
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
	// The rows are listed by key, tagged with the stretch of time that holds them. That is twice within, so a row's partners
	// lie in two lists. In each the left rows come before the right ones, and the newest of both are where they meet.
	lists lists
	rows  cells
	held  paged[heldRow]
	marks paged[heldMarks]
	// found has the partners of the current row that have yet to be given, the latest first.
	found []int32
	// With ordered, all results pass through waiting.
	ordered bool
	waiting reorderer
	// sieve is set if pairs must meet a condition. Arrived is then the item of the current row, if that is held.
	sieve   *sieve
	arrived int32
}

type joinSide struct {
	time     *watermark
	expiries expiries
	count    int64 // of the rows that have come
}

type heldRow struct{ time, number int64 }

// heldMarks stand apart from a heldRow, which they would pad.
type heldMarks struct{ right, matched bool }

// JoinBatch is a batch of one side.
type JoinBatch struct {
	Side       int
	From       Arrival
	Keys, Rows *Rows
	// Keyless marks the rows that match nothing. It may be nil.
	Keyless []bool
	Times   []int64
	// Done counts the rows that have given all their pairs.
	Done int
}

// JoinRow is an encoded row, and its place among those of its side, counted from 1.
type JoinRow struct {
	Data   []byte
	Number int64
	time   int64
	item   int32 // where a Join holds it
}

// JoinOutput receives rows, which are valid only during the call.
type JoinOutput interface {
	Pair(left, right JoinRow)
	// Unmatched gets a left row for which no partner can come any more.
	Unmatched(left JoinRow)
	// Full reports that this call has given enough.
	Full() bool
}

// NewJoin pairs rows whose times differ by no more than within.
func NewJoin(within time.Duration, left, right Timing) *Join {
	j := &Join{within: left.count(within)}
	for side, timing := range [...]Timing{left, right} {
		j.sides[side] = joinSide{time: newWatermark(timing), expiries: expiries{held: &j.held}}
	}
	return j
}

// KeepOrder makes results wait until they can come in the order of the left rows' times.
func (j *Join) KeepOrder() { j.ordered = true }

// divert returns where results go first.
func (j *Join) divert(out JoinOutput) JoinOutput {
	if j.ordered {
		return &j.waiting
	}
	return out
}

// release gives the waiting results that no other can come before.
func (j *Join) release(out JoinOutput) {
	j.waiting.release(min(j.sides[Left].time.mark, j.sides[Right].time.mark-j.within)-1, out)
}

// Add pairs and holds the rows of a batch, and returns those whose time keeps them out. It stops when
// out is full, and must then get the same batch again, before any other call, until all its rows are done.
func (j *Join) Add(batch *JoinBatch, out JoinOutput) (untimely Untimely) {
	defer j.release(out)
	out = j.divert(out)
	if j.sieve != nil {
		defer j.sift(out)
		out = j.sieve
	}
	side := &j.sides[batch.Side]
	clocks := side.time.hear(batch.From)
	for ; batch.Done < len(batch.Times); batch.Done++ {
		row, resumed := batch.Done, len(j.found) > 0
		if row%warmRows == 0 {
			j.warm(batch, row)
		}
		side.count += bit(!resumed)
		arrived := JoinRow{Data: batch.Rows.At(row), Number: side.count, time: batch.Times[row]}
		keyless := batch.Keyless != nil && batch.Keyless[row]
		switch {
		case resumed:
		case side.time.refuses(row, arrived.time):
			continue
		case keyless && batch.Side == Right:
		// Without a key, a row can only be too late for its place in the order.
		case arrived.time < side.time.mark && (!keyless || j.ordered):
			untimely.Late = append(untimely.Late, int32(row))
		case keyless:
			out.Unmatched(arrived)
		default:
			j.pair(batch.Side, batch.Keys.At(row), arrived, out)
		}
		j.give(batch.Side, arrived, out)
		if len(j.found) > 0 {
			break
		}
		side.time.observe(clocks, row, arrived.time)
		j.expire(out)
	}
	untimely.Ahead = side.time.ahead
	return untimely
}

// give pairs a row with those found for it, until out is full.
func (j *Join) give(from int, row JoinRow, out JoinOutput) {
	row.item = j.arrived
	for n := len(j.found); n > 0 && !out.Full(); n-- {
		if partner := j.row(j.found[n-1]); from == Left {
			out.Pair(row, partner)
		} else {
			out.Pair(partner, row)
		}
		j.found = j.found[:n-1]
	}
}

func (j *Join) stretch(t int64) int64 { return floorTo(t, 2*j.within) }

// warm fetches what the next rows will look for.
func (j *Join) warm(batch *JoinBatch, first int) {
	keys := &j.lists.keys
	if len(keys.slots) <= smallTable {
		return
	}
	var probes [warmRows]probe
	var tags [warmRows]int64
	times := batch.Times[first:min(first+warmRows, len(batch.Times))]
	for _, shift := range [...]int64{-j.within, j.within} {
		for i, t := range times {
			tags[i] = j.stretch(t + shift)
		}
		keys.prepareAll(probes[:len(times)], batch.Keys, first, tags[:])
		keys.warm(probes[:len(times)])
	}
}

func (j *Join) row(item int32) JoinRow {
	held := j.held.at(item)
	return JoinRow{j.rows.get(item), held.number, held.time, item}
}

// meeting returns each side's newest row in a list, or none, given the way into that list.
func (j *Join) meeting(item int32) [2]int32 {
	switch {
	case item == none:
		return [2]int32{none, none}
	case j.marks.at(item).right:
		return [2]int32{j.lists.links.at(item).prev, item}
	default:
		return [2]int32{item, j.lists.links.at(item).next}
	}
}

// older returns the row before an item on its side of its list, or none.
func (j *Join) older(item int32, side int) int32 {
	if side == Left {
		return j.lists.links.at(item).prev
	}
	return j.lists.links.at(item).next
}

// pair finds the partners of a row, and holds it if more may come.
func (j *Join) pair(from int, key []byte, row JoinRow, out JoinOutput) {
	other, t := 1-from, row.time
	own, later := j.stretch(t), j.stretch(t+j.within)
	var neighbours [2]int32
	for _, stretch := range [...]int64{later, later - 2*j.within} {
		newest := j.meeting(j.lists.find(key, stretch))
		if stretch == own {
			neighbours = newest
		}
		for item := newest[other]; item != none; item = j.older(item, other) {
			if theirs := j.held.at(item).time; max(theirs-t, t-theirs) <= j.within {
				marks := j.marks.at(item)
				marks.matched = marks.matched || j.sieve == nil
				j.found = append(j.found, item)
			}
		}
	}
	// A row whose pairs have yet to be judged is held for that, however briefly.
	matched, untested := len(j.found) > 0 && j.sieve == nil, len(j.found) > 0 && j.sieve != nil
	if j.expiry(t) <= j.sides[other].time.mark && !untested {
		if from == Left && !matched {
			out.Unmatched(row)
		}
		return
	}
	j.arrived = j.lists.insert(key, own, neighbours[Left], neighbours[Right])
	j.hold(j.arrived, from, row, matched)
}

// expiry returns the first time that is too late for a partner of a row.
func (j *Join) expiry(t int64) int64 { return t + j.within + 1 }

func (j *Join) hold(item int32, from int, row JoinRow, matched bool) {
	j.rows.set(item, row.Data)
	j.held.set(item, heldRow{row.time, row.Number})
	j.marks.set(item, heldMarks{from == Right, matched})
	j.sides[from].expiries.push(item)
}

func (j *Join) expire(out JoinOutput) {
	for from := range j.sides {
		for j.drop(from, j.sides[1-from].time.mark, out) {
		}
	}
}

// drop forgets a side's oldest row if it expires by the given time.
func (j *Join) drop(from int, by int64, out JoinOutput) bool {
	item := j.sides[from].expiries.pop(by - j.expiry(0))
	if item == none {
		return false
	}
	if from == Left && !j.marks.at(item).matched {
		out.Unmatched(j.row(item))
	}
	j.rows.set(item, nil)
	j.lists.unlink(item)
	j.lists.items.give(item)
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

// Awaited names the silent sources that results wait for.
func (j *Join) Awaited() []string {
	if j.sides[Left].expiries.len()+j.waiting.timers.len() == 0 {
		return nil
	}
	if !j.ordered {
		return j.sides[Right].time.awaited()
	}
	return append(j.sides[Left].time.awaited(), j.sides[Right].time.awaited()...)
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
func (j *Join) Size() int64 {
	return j.lists.size() + j.rows.size() + j.held.size() + j.marks.size() + j.waiting.size() +
		j.sides[Left].expiries.size() + j.sides[Right].expiries.size()
}
