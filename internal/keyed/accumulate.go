package keyed

import (
	"fmt"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

// Call is one use of an aggregate function.
type Call struct {
	Name     string           // count, sum, avg, min, max, min_by, max_by, first, last or stddev
	Args     []arrow.DataType // none for count(*)
	Distinct bool
}

// Arguments are the values of one call for a batch.
type Arguments struct {
	Columns []arrow.Array
	// Filter, if set, is true for the rows that count.
	Filter arrow.Array
}

// accumulator keeps the running result of one call for each group.
type accumulator interface {
	// stage needs no state and is safe for concurrent use.
	stage(columns []arrow.Array) staged
	// merge adds one group's state to another's.
	merge(to, from int32)
	// result lists the groups whose value does not fit its type.
	result(groups []int32) (arrow.Array, []schema.RowError)
	save(e *encoder, group int32)
	load(d *decoder, group int32)
}

// staged is one call's share of a batch.
type staged struct {
	// skip marks the rows that do not count. It may be nil.
	skip []bool
	// add takes each row from start on into its group, unless that is none. Over the whole input, counted from 1, start is firstRow.
	add func(groups []int32, start int, firstRow int64)
	// encoded is released after the last add.
	encoded []*Rows
}

// ResultType checks the types of a call's arguments and returns the type of its result, which is Spark's.
func ResultType(call Call) (arrow.DataType, error) {
	total, err := newAccumulator(call, new(totals))
	if err != nil {
		return nil, err
	}
	column, _ := total.result(nil)
	return column.DataType(), nil
}

// newAccumulator makes room for a call in the records of t.
func newAccumulator(call Call, t *totals) (accumulator, error) {
	name, args := call.Name, call.Args
	if call.Distinct && name != "min" && name != "max" {
		return newDistinct(call, t)
	}
	switch name {
	case "count":
		return newCounter(t), nil
	case "min", "max":
		return newPicker(t, name == "max", nil, newLane(t, args[0])), nil
	case "min_by", "max_by":
		return newPicker(t, name == "max_by", newLane(t, args[0]), newLane(t, args[1])), nil
	case "first", "last":
		return newPicker(t, name == "last", newLane(t, args[0]), nil), nil
	}
	switch kind := args[0].ID(); {
	case !arrow.IsInteger(kind) && !arrow.IsFloating(kind) && kind != arrow.DECIMAL128:
		return nil, fmt.Errorf("%s needs a number, but this is %s; use cast", name, schema.TypeName(args[0]))
	case name == "stddev":
		return &deviation{newField[moments](t, "www")}, nil
	case arrow.IsInteger(kind):
		return &wholeSum{newField[wholeTotal](t, "nnn"), name == "avg"}, nil
	case arrow.IsFloating(kind):
		return &floatSum{newField[floatTotal](t, "wn"), name == "avg"}, nil
	}
	return newDecimalSum(t, args[0].(*arrow.Decimal128Type), name == "avg"), nil
}

func stageCall(total accumulator, args Arguments) staged {
	call := total.stage(args.Columns)
	if args.Filter != nil {
		filter := args.Filter.(*array.Boolean)
		if call.skip == nil {
			call.skip = make([]bool, filter.Len())
		}
		for row := range call.skip {
			call.skip[row] = call.skip[row] || filter.IsNull(row) || !filter.Value(row)
		}
	}
	return call
}

// counter is count(*), and count of the rows in which no argument is null.
type counter struct{ field[int64] }

func newCounter(t *totals) *counter { return &counter{newField[int64](t, "n")} }

func (c *counter) stage(columns []arrow.Array) staged {
	return staged{skip: AnyNull(columns), add: func(groups []int32, _ int, _ int64) {
		counts := c.view()
		for _, group := range groups {
			if group != none {
				*counts.at(group)++
			}
		}
	}}
}

func (c *counter) merge(to, from int32) { *c.at(to) += *c.at(from) }

func (c *counter) result(groups []int32) (arrow.Array, []schema.RowError) {
	counts := make([]int64, len(groups))
	for i, group := range groups {
		counts[i] = *c.at(group)
	}
	return schema.WrapValues(schema.Long, counts, nil), nil
}
