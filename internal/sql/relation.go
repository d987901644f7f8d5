package sql

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
)

// column is one value of each row. Expressions refer to it by its address, so no rewrite can confuse two of one name.
type column struct {
	// name is what a step calls it, if that is free.
	name string
	typ  arrow.DataType
	// void says that it is a plain NULL, which suits any type in a UNION.
	void bool
	// distinct is an upper estimate of the number of its values, or 0 if there is none.
	distinct float64
	// closes says that it is a bound of event-time windows which come in the order of this column.
	closes bool
}

// definition gives a column its value.
type definition struct {
	*column
	value *tree
}

// relation is a node of the plan. Most pass on all the columns of their input: a query's SELECT only
// decides which can be named, and the others are left out when the steps are made.
type relation interface {
	columns() []*column
	inputs() []relation
}

// unary is embedded by the relations that have one input.
type unary struct {
	at    int
	input relation
}

func (u *unary) columns() []*column { return u.input.columns() }
func (u *unary) inputs() []relation { return []relation{u.input} }

// table is a port of the job, or a part of the query that is computed once and read several times.
type table struct {
	Input
	// plan is nil for a port. It is rewritten on its own, when it is first needed.
	plan      relation
	rewritten bool
	fields    []entry
	// flow is set once the table has its steps.
	flow *flow
}

// scan is one reading of a table. Its columns stand for the table's fields.
type scan struct {
	table *table
	own   []*column
}

func (s *scan) columns() []*column { return s.own }
func (*scan) inputs() []relation   { return nil }

// constants are rows that the query spells out. Each value is a list with an element for each row.
type constants struct {
	at, rows int
	values   []definition
	// number, if set, counts the rows from 0 and takes the place of the values.
	number *column
}

func (c *constants) columns() []*column {
	if c.number != nil {
		return []*column{c.number}
	}
	return defined(c.values)
}

func (*constants) inputs() []relation { return nil }

// extension adds computed columns.
type extension struct {
	unary
	values []definition
}

func (e *extension) columns() []*column {
	return append(slices.Clip(e.input.columns()), defined(e.values)...)
}

type filter struct {
	unary
	conditions []*tree
}

type join struct {
	at          int
	kind        joinKind
	left, right relation
	conditions  []*tree
	// asOf, if set, compares a time of the left side with one of the right, whose nearest row alone is a match.
	asOf *tree
}

// filters reports whether the join only chooses among the rows of its left side.
func (j *join) filters() bool { return j.kind == semi || j.kind == anti || j.kind == notIn }

func (j *join) isInner() bool { return j.kind == inner && j.asOf == nil }

func (j *join) columns() []*column {
	if j.filters() {
		return j.left.columns()
	}
	return slices.Concat(j.left.columns(), j.right.columns())
}

func (j *join) inputs() []relation { return []relation{j.left, j.right} }

// aggregate gives a row for each group. A key that is a column of the input stays that column.
type aggregate struct {
	unary
	keys, calls []definition
	window      *timeWindow
}

// global reports whether it gives exactly one row.
func (a *aggregate) global() bool { return len(a.keys) == 0 && a.window == nil }

func (a *aggregate) columns() []*column {
	columns := slices.Concat(defined(a.keys), defined(a.calls))
	if a.window != nil {
		return append(columns, a.window.start, a.window.end)
	}
	return columns
}

// analytic adds the results of window functions that share a partitioning and an order.
type analytic struct {
	unary
	partition []*tree
	order     []ordering
	calls     []windowCall
}

type windowCall struct {
	definition
	frame string
}

func (a *analytic) columns() []*column {
	columns := slices.Clip(a.input.columns())
	for _, call := range a.calls {
		columns = append(columns, call.column)
	}
	return columns
}

// sorted orders rows, or takes the first of them, or both.
type sorted struct {
	unary
	order []ordering
	// limit counts from the first row, and is 0 if there is none.
	limit int
}

// distinct keeps the first row of each key.
type distinct struct {
	unary
	keys []*column
}

// union gives the rows of all its branches.
type union struct {
	at       int
	own      []*column
	branches []branch
}

// branch has a value of the right type for each column of its union.
type branch struct {
	relation
	values []definition
}

func (u *union) columns() []*column { return u.own }

func (u *union) inputs() (inputs []relation) {
	for _, b := range u.branches {
		inputs = append(inputs, b.relation)
	}
	return inputs
}

// explosion gives a row for each element of a list.
type explosion struct {
	unary
	list              *tree
	element, position *column
	keepEmpty         bool
}

func (e *explosion) columns() []*column {
	return append(slices.Clip(e.input.columns()), e.element, e.position)
}

func defined(definitions []definition) []*column {
	return each(definitions, func(d definition) *column { return d.column })
}

func valuesOf(definitions []definition) []*tree {
	return each(definitions, func(d definition) *tree { return d.value })
}

func keysOf(order []ordering) []*tree { return each(order, func(o ordering) *tree { return o.value }) }

func filtered(at int, input relation, conditions ...*tree) relation {
	if len(conditions) == 0 {
		return input
	}
	return &filter{unary{at, input}, conditions}
}

func extended(at int, input relation, values ...definition) relation {
	if len(values) == 0 {
		return input
	}
	return &extension{unary{at, input}, values}
}

// reads reports whether any port behind a relation passes the test.
func reads(r relation, test func(Input) bool) bool {
	if s, ok := r.(*scan); ok {
		return test(s.table.Input)
	}
	return slices.ContainsFunc(r.inputs(), func(input relation) bool { return reads(input, test) })
}

func streams(r relation) bool { return reads(r, func(in Input) bool { return in.Stream }) }

func endless(r relation) bool { return reads(r, func(in Input) bool { return in.Endless }) }

func consumes(r relation) bool { return reads(r, func(in Input) bool { return in.Consumes }) }

// arrives reports whether a run gets only some of the rows, so that they cannot serve as a table.
func arrives(r relation) bool { return streams(r) || consumes(r) }

// share makes a table of a part of the query.
func share(plan relation, fields []entry) *table {
	return &table{Input: Input{Stream: streams(plan), Endless: endless(plan), Consumes: consumes(plan)}, plan: plan, fields: fields}
}

// read returns a further reading of the table, with columns of its own.
func (t *table) read() result {
	s := &scan{table: t}
	r := result{relation: s}
	for _, field := range t.fields {
		own := *field.column
		s.own, r.entries = append(s.own, &own), append(r.entries, entry{at: field.at, name: field.name, column: &own})
	}
	return r
}
