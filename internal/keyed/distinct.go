package keyed

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func newDistinct(call Call, t *totals) (accumulator, error) {
	call.Distinct = false
	counted := &distinctCounter{counter: newCounter(t), newest: newField[int32](t, "")}
	t.distinct = append(t.distinct, counted)
	switch call.Name {
	case "count":
		t.counted, counted.chained = append(t.counted, counted), distinctTotal{distinctCounter: counted}
		return counted, nil
	case "first", "last", "min_by", "max_by":
		return nil, fmt.Errorf("DISTINCT does not go with %s", call.Name)
	}
	_, err := ResultType(call)
	return &distinctTotal{counted, call}, err
}

// distinctTotal keeps each group's distinct values, and applies a call to them when the result is due.
type distinctTotal struct {
	*distinctCounter
	call Call
}

func (d *distinctTotal) result(groups []int32) (arrow.Array, []schema.RowError) {
	results := newTotals([]Call{d.call})
	total := results.calls[0]
	results.grow(int32(len(groups)))
	fields := make([]arrow.Field, len(d.call.Args))
	for i, arg := range d.call.Args {
		fields[i].Type = arg
	}
	var values [][]byte
	var owners []int32
	added := int64(1)
	add := func() {
		total.stage(Decode(fields, values)).add(owners, 0, added)
		added += int64(len(values))
		values, owners = values[:0], owners[:0]
	}
	const valuesAtOnce = 4096
	_, collects := total.(*collector)
	places := make([]int32, len(groups))
	for i, group := range groups {
		places[i] = int32(i)
		first := len(values)
		for value := *d.newest.at(group) - 1; value != none; value = *d.older.at(value) - 1 {
			values, owners = append(values, d.values.key(value)), append(owners, int32(i))
			if len(values) >= valuesAtOnce && !collects {
				add()
			}
		}
		if collects { // the chain's order depends on how panes and sessions were merged
			slices.SortFunc(values[first:], bytes.Compare)
		}
	}
	add()
	return total.result(places)
}

// distinctCounter is count(DISTINCT ...). Values are tagged with their group, and chained for each group.
type distinctCounter struct {
	*counter
	values table
	// newest, by group, and older, by value, hold a value's number plus one.
	newest field[int32]
	older  paged[int32]
	// listed has the groups of the snapshot that is being written or read, in its order.
	listed []int32
	// chained saves and loads a group together with its values.
	chained distinctTotal
}

func (d *distinctCounter) stage(columns []arrow.Array) staged {
	values := EncodeKeys(columns, columns[0].Len(), nil)
	return staged{skip: AnyNull(columns), encoded: []*Rows{values}, add: func(groups []int32, start int, _ int64) {
		tags := make([]int64, len(groups))
		for row, group := range groups {
			tags[row] = int64(group)
		}
		stretch := &Rows{values.data, values.starts[start:], values.ends[start:]}
		d.values.resolve(stretch, tags, slices.Clone(groups), func(row int, value int32) { d.chain(groups[row], value) })
	}}
}

func (d *distinctCounter) chain(group, value int32) {
	d.older.set(value, *d.newest.at(group))
	*d.newest.at(group) = value + 1
	*d.at(group)++
}

func (d *distinctCounter) merge(to, from int32) {
	for value := *d.newest.at(from) - 1; value != none; value = *d.older.at(value) - 1 {
		if copied, added := d.values.intern(d.values.key(value), int64(to)); added {
			d.chain(to, copied)
		}
	}
}

func (d *distinctCounter) forget(group int32) {
	for value := *d.newest.at(group) - 1; value != none; value = *d.older.at(value) - 1 {
		d.values.remove(value)
	}
}
