package keyed

import (
	"bytes"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Running computes window functions for each row as it comes. No call may look ahead.
// The results are those of an [Analyzer] for the rows that are not late. Only Stage is safe for concurrent use.
type Running struct {
	Analysis
	keys   table
	states paged[runningState]
	// lastKeys has the key of the order of each partition's last row.
	lastKeys  cells
	functions []runningFunction // nil for a ranking
	rows      int64

	// A partition is forgotten when clock has passed its last row by idle, unless that is zero.
	idle, clock, lastTick int64
	timers                timers
	// fresh has the partitions that wait for the next tick to tell them the time.
	fresh []int32
}

type runningState struct {
	rows, rank, dense int64
	// active is the time of the last row, or never until a tick has stamped it.
	active   int64
	hasTimer bool
}

// runningFunction keeps what one call needs of each partition.
type runningFunction interface {
	// evaluate gets each row's partition. Over the whole input, the first row is firstRow.
	evaluate(ids []int32, columns []arrow.Array, firstRow int64) (arrow.Array, []schema.RowError)
	forget(id int32)
	size() int64
	save(e *encoder, id int32)
	load(d *decoder, id int32)
}

// NewRunning forgets a partition that has had no row for the time idle, unless that is zero.
func NewRunning(analysis Analysis, idle time.Duration) *Running {
	r := &Running{Analysis: analysis, idle: idle.Microseconds(), functions: make([]runningFunction, len(analysis.Calls))}
	for i, call := range r.Calls {
		if call.Name == "lag" {
			r.functions[i] = &runningLag{call: call}
		} else if !call.Ranks() {
			r.functions[i] = newRunningTotal(call)
		}
	}
	return r
}

// Stage is like that of [Analyzer]. The function gives the results of the rows that are not late, without their Columns.
func (r *Running) Stage(rows int, keys, columns []arrow.Array) (add func() (results Analyzed, late []int32)) {
	partitions := EncodeKeys(keys[:len(r.Partition)], rows, nil)
	orders := EncodeKeys(keys[len(r.Partition):], rows, r.Order)
	return func() (Analyzed, []int32) {
		defer partitions.Release()
		defer orders.Release()
		return r.add(partitions, orders, columns)
	}
}

func (r *Running) add(partitions, orders *Rows, columns []arrow.Array) (results Analyzed, late []int32) {
	all := make([]int32, orders.Len())
	r.keys.resolve(partitions, nil, all, func(_ int, id int32) { r.start(id) })
	ids := all[:0]
	numbers, ranks, dense := make([]int64, 0, len(all)), make([]int64, 0, len(all)), make([]int64, 0, len(all))
	for row, id := range all {
		state, order := r.states.at(id), bytes.Compare(orders.At(row), r.lastKeys.get(id))
		if order < 0 {
			late = append(late, int32(row))
			continue
		}
		state.rows++
		if order > 0 || state.rows == 1 {
			state.rank, state.dense = state.rows, state.dense+1
			r.lastKeys.set(id, orders.At(row))
		}
		if r.idle > 0 && state.active != never {
			r.fresh = append(r.fresh, id)
		}
		state.active = never
		ids, numbers, ranks, dense = append(ids, id), append(numbers, state.rows), append(ranks, state.rank), append(dense, state.dense)
	}
	if late != nil {
		columns = takeRows(columns, OtherRows(len(all), late))
	}
	results.Rows = len(ids)
	for i, f := range r.functions {
		var column arrow.Array
		var failed []schema.RowError
		switch r.Calls[i].Name {
		case "row_number":
			column = schema.WrapValues(schema.Long, numbers, nil)
		case "rank":
			column = schema.WrapValues(schema.Long, ranks, nil)
		case "dense_rank":
			column = schema.WrapValues(schema.Long, dense, nil)
		default:
			column, failed = f.evaluate(ids, columns, r.rows+1)
		}
		results.Results, results.Failed = append(results.Results, column), append(results.Failed, failed...)
	}
	r.rows += int64(len(ids))
	return results, late
}

// OtherRows returns the rows below count that are not in an ascending list.
func OtherRows(count int, rows []int32) []int32 {
	others := make([]int32, 0, count-len(rows))
	for row := range int32(count) {
		if len(rows) > 0 && rows[0] == row {
			rows = rows[1:]
		} else {
			others = append(others, row)
		}
	}
	return others
}

func (r *Running) start(id int32) {
	r.states.set(id, runningState{})
	r.lastKeys.set(id, nil)
}

// Tick lets idle partitions go. A long gap between two ticks counts as a short one, since
// the job was then stopped or held up, and the rows of that time may have yet to come.
func (r *Running) Tick(now time.Time) {
	const longestGap = int64(2 * time.Second / time.Microsecond)
	r.clock += min(max(now.UnixMicro()-r.lastTick, 0), longestGap)
	r.lastTick = now.UnixMicro()
	for _, id := range r.fresh {
		r.stamp(id, r.clock)
	}
	r.fresh = r.fresh[:0]
	for due, ok := r.timers.pop(r.clock); ok; due, ok = r.timers.pop(r.clock) {
		state := r.states.at(due.id)
		state.hasTimer = false
		if state.active+r.idle > r.clock {
			r.stamp(due.id, state.active)
		} else {
			r.forget(due.id)
		}
	}
}

func (r *Running) stamp(id int32, active int64) {
	state := r.states.at(id)
	if !state.hasTimer {
		r.timers.push(timer{at: active + r.idle, id: id})
	}
	state.active, state.hasTimer = active, true
}

func (r *Running) forget(id int32) {
	r.each(func(f runningFunction) { f.forget(id) })
	r.keys.remove(id)
	r.start(id)
}

func (r *Running) each(use func(f runningFunction)) {
	for _, f := range r.functions {
		if f != nil {
			use(f)
		}
	}
}

// Size returns the bytes of state.
func (r *Running) Size() int64 {
	size := r.keys.size() + r.states.size() + r.lastKeys.size() + r.timers.size()
	r.each(func(f runningFunction) { size += f.size() })
	return size
}

func (r *Running) save(e *encoder) {
	e.number(r.rows)
	e.number(r.clock)
	e.word(r.lastTick)
	for id := range r.keys.ids.next {
		state := r.states.at(id)
		if state.rows == 0 { // the number is free
			continue
		}
		e.entry()
		e.bytes(r.keys.key(id))
		e.bytes(r.lastKeys.get(id))
		for _, n := range []int64{state.rows, state.rank, state.dense, state.active} {
			e.number(n)
		}
		r.each(func(f runningFunction) { f.save(e, id) })
	}
	e.endList()
}

func (r *Running) load(d *decoder) {
	r.rows, r.clock, r.lastTick = d.number(), d.number(), d.word()
	for d.entry() {
		id, _ := r.keys.intern(d.bytes(), 0)
		r.lastKeys.set(id, d.bytes())
		state := runningState{rows: d.number(), rank: d.number(), dense: d.number(), active: d.number()}
		r.states.set(id, state)
		r.each(func(f runningFunction) { f.load(d, id) })
		switch {
		case r.idle == 0: // should a later run forget partitions, their time starts then
			r.states.at(id).active = never
		case state.active == never:
			r.fresh = append(r.fresh, id)
		default:
			r.stamp(id, state.active)
		}
	}
}

func (*Running) upgrade(_ version1, _ *Meaning, e *encoder) { e.err = ErrForeign }
