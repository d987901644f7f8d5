package keyed

import (
	"fmt"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// Call is one use of an aggregate function.
type Call struct {
	Name     string           // one of those that expr.Call has
	Args     []arrow.DataType `json:"-"` // none for count(*)
	Distinct bool             `json:",omitempty"`
	// Added says that the step had groups before it had this call.
	Added bool `json:",omitempty"`
	expr.Options
}

// KeepsValues reports whether the state of one group grows with its rows.
func (c Call) KeepsValues() bool {
	t := new(totals)
	total, _ := newAccumulator(c, t)
	_, isSketch := total.(*sketch)
	return len(t.distinct)+len(t.bags) > 0 && !isSketch
}

// Arguments are the values of one call for a batch.
type Arguments struct {
	Columns []arrow.Array
	// Filter, if set, is true for the rows that count.
	Filter arrow.Array
	// Missed takes the place of the others for an added call, if the rows were read before it was added.
	Missed bool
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
	if call.Added {
		return newAddedCall(call, t)
	}
	name, args := call.Name, call.Args
	if call.Distinct && name != "min" && name != "max" && name != "approx_count_distinct" {
		return newDistinct(call, t)
	}
	switch name {
	case "count":
		return newCounter(t), nil
	case "min", "max":
		if isNarrow(args[0]) {
			return newExtreme(t, args[0], name == "max"), nil
		}
		return newPicker(t, name == "max", nil, newLane(t, args[0])), nil
	case "min_by", "max_by":
		return newPicker(t, name == "max_by", newLane(t, args[0]), newLane(t, args[1])), nil
	case "first", "last":
		return newPicker(t, name == "last", newLane(t, args[0]), nil), nil
	case "collect_list", "string_agg":
		return newCollector(t, call), nil
	case "approx_count_distinct":
		return newSketch(t, call.RelativeError), nil
	}
	for _, arg := range args {
		if kind := arg.ID(); !arrow.IsInteger(kind) && !arrow.IsFloating(kind) && kind != arrow.DECIMAL128 {
			return nil, fmt.Errorf("%s needs a number, but this is %s; use cast", name, schema.TypeName(arg))
		}
	}
	switch name {
	case "stddev", "stddev_pop", "variance", "var_pop":
		return newDeviation(t, name), nil
	case "covar_samp", "covar_pop", "corr":
		return &covariance{newField[comoments](t, "wwwwwww"), name}, nil
	case "percentile":
		return &percentile{wordBags{newBags[int64](t)}, call.Fractions, call.Several}, nil
	}
	switch kind := args[0].ID(); {
	case arrow.IsInteger(kind) && name == "avg":
		return &wholeMean{newField[countedTotal](t, "nnn")}, nil
	case arrow.IsInteger(kind):
		return &wholeSum{newField[wholeTotal](t, "")}, nil
	case arrow.IsFloating(kind):
		return &floatSum{newField[floatTotal](t, "wn"), name == "avg"}, nil
	}
	return newDecimalSum(t, args[0].(*arrow.Decimal128Type), name == "avg"), nil
}

func stageCall(total accumulator, args Arguments) staged {
	if args.Missed {
		return total.(*addedCall).miss()
	}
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
			*counts.at(group)++
		}
	}}
}

func (c *counter) merge(to, from int32) { *c.at(to) += *c.at(from) }

func (c *counter) result(groups []int32) (arrow.Array, []schema.RowError) {
	counts, records := make([]int64, len(groups)), c.view()
	for i, group := range groups {
		counts[i] = *records.at(group)
	}
	return schema.WrapValues(schema.Long, counts, nil), nil
}
