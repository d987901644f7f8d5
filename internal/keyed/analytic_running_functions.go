package keyed

import (
	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// runningLag keeps the last values of each partition.
type runningLag struct {
	call  WindowCall
	lists paged[fifo]
	fifos
	values cells
	// These are scratch.
	picked []byte
	ends   []int
	rows   [][]byte
}

func (f *runningLag) evaluate(ids []int32, columns []arrow.Array, _ int64) (arrow.Array, []schema.RowError) {
	args := f.call.arguments(columns).Columns
	if f.call.N == 0 {
		return args[0], nil
	}
	if len(args) == 1 {
		args = append(args, schema.Nulls(f.call.Args[0], len(ids)))
	}
	values, defaults := EncodeRows(args[:1], len(ids)), EncodeRows(args[1:], len(ids))
	defer values.Release()
	defer defaults.Release()
	f.picked, f.ends = f.picked[:0], f.ends[:0]
	for row, id := range ids {
		f.lists.grow(id + 1)
		list, value := f.lists.at(id), values.At(row)
		full := int64(list.len) == f.call.N
		if full {
			f.picked = append(f.picked, f.values.get(list.first)...)
		} else {
			f.picked = append(f.picked, defaults.At(row)...)
		}
		f.ends = append(f.ends, len(f.picked))
		if f.call.IgnoreNulls && value[0] == markNull {
			continue
		}
		if full {
			f.items.give(f.pop(list))
		}
		f.keep(list, value)
	}
	f.rows = resize(f.rows, len(ids))
	start := 0
	for row, end := range f.ends {
		f.rows[row], start = f.picked[start:end], end
	}
	return Decode([]arrow.Field{{Type: f.call.Args[0]}}, f.rows)[0], nil
}

func (f *runningLag) keep(list *fifo, value []byte) {
	item := f.items.take()
	f.values.set(item, value)
	f.push(list, item)
}

func (f *runningLag) forget(id int32) {
	f.lists.grow(id + 1)
	for list := f.lists.at(id); list.len > 0; {
		item := f.pop(list)
		f.values.set(item, nil)
		f.items.give(item)
	}
}

func (f *runningLag) size() int64 { return f.lists.size() + f.fifos.size() + f.values.size() }

func (f *runningLag) save(e *encoder, id int32) {
	f.lists.grow(id + 1)
	for list := *f.lists.at(id); list.len > 0; {
		e.entry()
		e.bytes(f.values.get(f.pop(&list)))
	}
	e.endList()
}

func (f *runningLag) load(d *decoder, id int32) {
	f.lists.grow(id + 1)
	for d.entry() {
		f.keep(f.lists.at(id), d.bytes())
	}
}

// runningTotal is a [framedTotal] for rows that are seen once. It adds them up in the same order, so that floats round alike.
// It is also nth_value in a frame without a start, as first of the one row that counts.
type runningTotal struct {
	call   WindowCall
	totals *totals
	total  accumulator
	frames paged[runningFrame]
	// The items are the slots of totals.
	fifos
	// These are scratch.
	leaves, masked, results, flipped []int32
}

// runningFrame is the frame of a partition's last row. Each row in a list has a slot.
type runningFrame struct {
	// front has the rows before the pivot, each with the total from itself to there. The rows from
	// the pivot on are in middle, if the frame has a start, and their total in back. Those in waiting have yet to enter.
	front, middle, waiting fifo
	back                   int32 // plus one
	// counted is the number of rows that nth_value has seen.
	counted int64
}

func newRunningTotal(call WindowCall) *runningTotal {
	of := call.Call
	if of.Name == "nth_value" {
		of.Name = "first"
	}
	f := &runningTotal{call: call, totals: newTotals([]Call{of})}
	f.total = f.totals.calls[0]
	return f
}

func (f *runningTotal) take() int32 {
	slot := f.items.take()
	f.totals.grow(f.items.next)
	return slot
}

func (f *runningTotal) give(slot int32) {
	f.totals.clear(slot)
	f.items.give(slot)
}

func (f *runningTotal) frame(id int32) *runningFrame {
	f.frames.grow(id + 1)
	frame := f.frames.at(id)
	if frame.back == 0 {
		frame.back = f.take() + 1
	}
	return frame
}

func (f *runningTotal) evaluate(ids []int32, columns []arrow.Array, firstRow int64) (arrow.Array, []schema.RowError) {
	f.leaves, f.results = resize(f.leaves, len(ids)), resize(f.results, len(ids))
	for row := range ids {
		f.leaves[row] = f.take()
	}
	args := f.call.arguments(columns)
	call := stageCall(f.total, args)
	if f.call.Name == "nth_value" {
		call.skip = f.allButNth(ids, args.Columns[0])
	}
	call.add(without(f.leaves, call.skip, &f.masked), 0, firstRow)
	for _, rows := range call.encoded {
		rows.Release()
	}
	for row, id := range ids {
		f.results[row] = f.slide(f.frame(id), f.leaves[row])
	}
	column, failed := f.total.result(f.results)
	for _, slot := range f.results {
		f.give(slot)
	}
	return column, failed
}

func (f *runningTotal) allButNth(ids []int32, values arrow.Array) []bool {
	skip := make([]bool, len(ids))
	for row, id := range ids {
		frame, counts := f.frame(id), !f.call.IgnoreNulls || values.IsValid(row)
		frame.counted += bit(counts)
		skip[row] = !counts || frame.counted != f.call.N
	}
	return skip
}

// slide moves a frame on by one row, and returns a new slot with its total.
func (f *runningTotal) slide(frame *runningFrame, leaf int32) int32 {
	start, end, back := f.call.Frame.Start.Offset, f.call.Frame.End.Offset, frame.back-1
	f.push(&frame.waiting, leaf)
	if int64(frame.waiting.len) > -end {
		entering := f.pop(&frame.waiting)
		f.total.merge(back, entering)
		if start == -Unbounded {
			f.give(entering)
		} else {
			f.push(&frame.middle, entering)
		}
	}
	if int64(frame.front.len+frame.middle.len) > end-start+1 {
		if frame.front.len == 0 {
			f.movePivot(frame)
		}
		f.give(f.pop(&frame.front))
	}
	result := f.take()
	if frame.front.len > 0 {
		f.total.merge(result, frame.front.first)
	}
	f.total.merge(result, back)
	return result
}

func (f *runningTotal) movePivot(frame *runningFrame) {
	f.flipped = f.appendFirst(f.flipped[:0], frame.middle, frame.middle.len)
	for i := len(f.flipped) - 2; i > 0; i-- { // the first is about to leave
		f.total.merge(f.flipped[i], f.flipped[i+1])
	}
	frame.front, frame.middle = frame.middle, fifo{}
	f.totals.clear(frame.back - 1)
}

func (frame *runningFrame) lists() [3]*fifo {
	return [3]*fifo{&frame.front, &frame.middle, &frame.waiting}
}

func (f *runningTotal) forget(id int32) {
	frame := f.frame(id)
	for _, list := range frame.lists() {
		for list.len > 0 {
			f.give(f.pop(list))
		}
	}
	f.give(frame.back - 1)
	*frame = runningFrame{}
}

func (f *runningTotal) size() int64 { return f.totals.size() + f.frames.size() + f.fifos.size() }

func (f *runningTotal) save(e *encoder, id int32) {
	frame := *f.frame(id)
	e.number(frame.counted)
	f.totals.save(e, frame.back-1)
	for _, list := range frame.lists() {
		for list.len > 0 {
			e.entry()
			f.totals.save(e, f.pop(list))
		}
		e.endList()
	}
}

func (f *runningTotal) load(d *decoder, id int32) {
	frame := f.frame(id)
	frame.counted = d.number()
	f.totals.load(d, frame.back-1)
	for _, list := range frame.lists() {
		for d.entry() {
			slot := f.take()
			f.totals.load(d, slot)
			f.push(list, slot)
		}
	}
}
