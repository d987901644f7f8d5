package keyed

import (
	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// While groups are few, each executor finds the groups of its batch and totals it in a combiner, and the serial part only adds
// those totals up. Calls whose result depends on the order of the rows, as a sum of floats does, are left to the serial part.

// rowsPerGroup is how many rows a batch needs for each group for that to pay.
const rowsPerGroup = 16

// combiner serves one batch at a time. It keeps its keys for the next.
type combiner struct {
	keys   numbering
	totals *totals
	// groups has the aggregator's number for each of the keys that it has been told of.
	groups []int32
	// These have each row's key, and the rows whose key is new.
	ids, firsts, masked []int32
}

// commutes reports whether a call gives exactly the same for its rows in any order, and keeps all its state in the record.
func commutes(call accumulator) bool {
	switch call.(type) {
	case *counter, *wholeSum, *wholeMean, *decimalSum, *extreme:
		return true
	}
	return false
}

func (a *Aggregator) combine(batch *GroupBatch, args []Arguments) {
	c, ok := a.combiners.Get().(*combiner)
	if !ok {
		c = &combiner{totals: newTotals(a.calls)}
	}
	c.ids = resize(c.ids, batch.keys.count)
	c.firsts = c.keys.add(batch.keys, c.ids, c.firsts[:0])
	c.totals.grow(c.keys.ids.next)
	for i, total := range c.totals.calls {
		if commutes(total) {
			call := stageCall(total, args[i])
			call.add(without(c.ids, call.skip, &c.masked), 0, 1)
		} else {
			batch.calls = append(batch.calls, stageCall(a.totals.calls[i], args[i]))
		}
	}
	batch.combiner = c
}

// addCombined is the serial part.
func (a *Aggregator) addCombined(batch *GroupBatch) {
	c := batch.combiner
	if len(c.firsts) > 0 {
		ids := make([]int32, len(c.firsts))
		firsts := &GroupBatch{keys: NewKeys(takeRows(batch.keys.columns, c.firsts), len(ids))}
		a.groups.assign(firsts, 0, ids, func() {})
		firsts.keys.release()
		c.groups = append(c.groups, ids...)
	}
	spare := a.groups.numbers().next
	a.totals.grow(spare + 1)
	for id, group := range c.groups {
		copy(a.totals.record(spare), c.totals.record(int32(id)))
		clear(c.totals.record(int32(id)))
		for _, total := range a.totals.calls {
			if commutes(total) {
				total.merge(group, spare)
			}
		}
	}
	clear(a.totals.record(spare))
	ids, groups := a.ids, c.groups
	for row, id := range c.ids {
		ids[row] = groups[id]
	}
	a.accumulate(batch.calls)
	if len(c.groups)*rowsPerGroup <= len(c.ids) {
		a.combiners.Put(c)
	}
}

func takeRows(columns []arrow.Array, rows []int32) []arrow.Array {
	taken := make([]arrow.Array, len(columns))
	for i, column := range columns {
		taken[i] = schema.Take(column, rows)
	}
	return taken
}
