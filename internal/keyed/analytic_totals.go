package keyed

import "github.com/apache/arrow/go/v15/arrow"

// framedTotal is an aggregate function over frames. It needs no way to take a row back out of a
// total, which min lacks and which would spoil a sum of floats, and still takes constant time for each row.
//
// A frame is split at a pivot. The rows from the pivot on are added to one total, back, as they
// enter. For each row before it there is the total from that row to the pivot. When the frame's start passes
// the pivot, that moves to the frame's end. Those totals are kept for one sheet, and for the first row of each later one.
type framedTotal struct {
	framer framer
	whole  bool
	totals *totals
	total  accumulator
	// slots numbers the totals. The first batchRows are those of the front sheet's rows.
	slots      numbers
	back       int32
	head, tail deriving[*staged]

	start, pivot, end int64
	frontFirst        int64
	frontEnd          int64
	later             []laterTotal // the nearest last

	results []int32
	last    outcome
	ids     []int32 // scratch
}

type laterTotal struct {
	row  int64
	slot int32
}

func newFramedTotal(call WindowCall, framer framer, t *tape) *framedTotal {
	f := &framedTotal{framer: framer, whole: call.Frame.Whole(), totals: newTotals([]Call{call.Call}), start: -1}
	f.total, f.slots.next = f.totals.calls[0], batchRows
	f.back = f.take()
	f.head = deriving[*staged]{cursor: cursor{tape: t}, derive: func(columns []arrow.Array, _ int) *staged {
		return new(stageCall(f.total, call.arguments(columns)))
	}}
	f.tail = f.head
	return f
}

func (f *framedTotal) take() int32 {
	slot := f.slots.take()
	if slot == f.slots.next-1 {
		f.totals.grow(f.slots.next)
	}
	return slot
}

func (f *framedTotal) give(slot int32) {
	f.totals.clear(slot)
	f.slots.give(slot)
}

// grown returns the bytes that the function holds beyond those of a batch, such as the values of a median.
func (f *framedTotal) grown() int64 { return max(0, f.totals.size()-4*batchBytes) }

func (f *framedTotal) evaluate(s *stretch) outcome {
	starts, ends := f.framer.frames(s)
	f.last.index = resize(f.last.index, len(starts))
	// The last result stays, since the next rows may have the same frame.
	if n := len(f.results) - 1; n > 0 {
		f.totals.clear(f.results[:n]...)
		f.slots.free = append(f.slots.free, f.results[:n]...)
		f.results, f.last.values = append(f.results[:0], f.results[n]), nil
	}
	for i, start := range starts {
		if start != f.start || ends[i] != f.end {
			f.results, f.last.values = append(f.results, f.slide(start, ends[i])), nil
		}
		f.last.index[i] = int32(len(f.results) - 1)
	}
	if f.last.values == nil {
		f.last.values, f.last.failed = f.total.result(f.results)
	}
	return f.last
}

// slide moves on to a frame, and returns a new slot with its total.
func (f *framedTotal) slide(start, end int64) int32 {
	result := f.take()
	if f.whole {
		f.start, f.end = start, end
		f.add(result, start, end)
		return result
	}
	if start >= f.end || start < f.start || end < f.end {
		f.movePivot(start)
	}
	if start > f.pivot {
		f.movePivot(end)
		f.totalBackwards(start)
	}
	f.add(f.back, f.end, end)
	f.start, f.end = start, end
	if start < f.pivot {
		if start >= f.frontEnd {
			f.dropLater(start)
			f.fillFront(start, start)
		}
		f.total.merge(result, int32(start-f.frontFirst))
	}
	f.total.merge(result, f.back)
	return result
}

func (f *framedTotal) movePivot(row int64) {
	f.totals.clear(f.back)
	f.pivot, f.end = row, row
	f.dropLater(Unbounded)
}

func (f *framedTotal) dropLater(by int64) {
	for n := len(f.later) - 1; n >= 0 && f.later[n].row <= by; n-- {
		f.give(f.later[n].slot)
		f.later = f.later[:n]
	}
}

// add takes the rows from start up to end into a total.
func (f *framedTotal) add(slot int32, start, end int64) {
	for start < end {
		call, place := f.head.at(start)
		f.ids = resize(f.ids, int(min(end, f.head.end)-start))
		for i := range f.ids {
			f.ids[i] = slot
		}
		f.addRows(call, place, start)
		start += int64(len(f.ids))
	}
}

func (f *framedTotal) addRows(call *staged, place int, row int64) {
	if call.skip != nil {
		without(f.ids, call.skip[place:], &f.ids)
	}
	call.add(f.ids, place, row+1)
}

// totalBackwards works from the pivot back to start, and leaves the sheet of start in front.
func (f *framedTotal) totalBackwards(start int64) {
	f.fillFront(f.pivot-1, start)
	for f.frontFirst > start {
		slot := f.take()
		f.total.merge(slot, 0)
		f.later = append(f.later, laterTotal{f.frontFirst, slot})
		f.fillFront(f.frontFirst-1, start)
	}
}

// fillFront computes the totals up to the pivot for the sheet that has a row, but for no row before start.
func (f *framedTotal) fillFront(row, start int64) {
	call, _ := f.tail.at(row)
	f.frontFirst, f.frontEnd = f.tail.first, min(f.tail.end, f.pivot)
	from, to := int32(max(start-f.frontFirst, 0)), int32(f.frontEnd-f.frontFirst)
	f.ids = f.ids[:0]
	for slot := from; slot < to; slot++ {
		f.ids = append(f.ids, slot)
	}
	f.totals.clear(f.ids...)
	f.addRows(call, int(from), f.frontFirst+int64(from))
	if f.frontEnd < f.pivot {
		f.total.merge(to-1, f.later[len(f.later)-1].slot)
	}
	for slot := to - 2; slot >= from; slot-- {
		f.total.merge(slot, slot+1)
	}
}
