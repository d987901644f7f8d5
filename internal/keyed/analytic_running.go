package keyed

import (
	"bytes"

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
	idleness  idleness
}

type runningState struct{ rows, rank, dense int64 }

// runningFunction keeps what one call needs of each partition.
type runningFunction interface {
	// evaluate gets each row's partition. Over the whole input, the first row is firstRow.
	evaluate(ids []int32, columns []arrow.Array, firstRow int64) (arrow.Array, []schema.RowError)
	forget(id int32)
	size() int64
	save(e *encoder, id int32)
	load(d *decoder, id int32)
}

// NewRunning gives no rounds, so it has no use for the time between them.
func NewRunning(analysis Analysis, updating Updating) *Running {
	r := &Running{Analysis: analysis, functions: make([]runningFunction, len(analysis.Calls))}
	r.idleness = newIdleness(updating.ForgetAfter, updating.Sources)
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
	r.idleness.touch(all...)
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

// Tick lets idle partitions go.
func (r *Running) Tick(tick Tick) {
	r.idleness.tick(tick)
	r.idleness.expire(r.forget)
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
	size := r.keys.size() + r.states.size() + r.lastKeys.size() + r.idleness.size()
	r.each(func(f runningFunction) { size += f.size() })
	return size
}

func (r *Running) save(e *encoder) {
	e.number(r.rows)
	r.idleness.save(e)
	for id := range r.keys.ids.next {
		state := r.states.at(id)
		if state.rows == 0 { // the number is free
			continue
		}
		e.entry()
		e.bytes(r.keys.key(id))
		e.bytes(r.lastKeys.get(id))
		for _, n := range []int64{state.rows, state.rank, state.dense} {
			e.number(n)
		}
		r.idleness.savePartition(e, id)
		r.each(func(f runningFunction) { f.save(e, id) })
	}
	e.endList()
}

func (r *Running) load(d *decoder) {
	r.rows = d.number()
	r.idleness.load(d)
	for d.entry() {
		id, _ := r.keys.intern(d.bytes(), 0)
		r.lastKeys.set(id, d.bytes())
		r.states.set(id, runningState{rows: d.number(), rank: d.number(), dense: d.number()})
		r.idleness.loadPartition(d, id)
		r.each(func(f runningFunction) { f.load(d, id) })
	}
}

func (*Running) upgrade(_ version1, _ *Meaning, e *encoder) { e.err = ErrForeign }
