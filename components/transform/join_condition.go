package transform

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// otherSide is the struct through which a pair's condition can read any column of the other side.
const otherSide = "with"

// pairCondition is a compiled `on`. It reads a record of the columns that it needs, one row for each pair.
type pairCondition struct {
	*components.Expr
	// columns has, for each side, the indexes of those that are read, and fields describes them.
	columns [2][]int
	fields  [2][]arrow.Field
	scope   pairScope
}

// pairScope has the left columns, then the right ones whose names are free, and last all right ones as a struct.
type pairScope struct {
	*arrow.Schema
	// bare has the indexes of the right columns that stand under their own names.
	bare []int
}

func newPairScope(left, right []arrow.Field, taken *arrow.Schema) pairScope {
	var scope pairScope
	fields, nested := slices.Clone(left), make([]arrow.Field, len(right))
	for i, field := range right {
		nested[i] = schema.Column(field.Name, field.Type)
		if schema.IndexOf(taken, field.Name) < 0 {
			scope.bare, fields = append(scope.bare, i), append(fields, nested[i])
		}
	}
	scope.Schema = schema.Of(append(fields, schema.Column(otherSide, arrow.StructOf(nested...)))...)
	return scope
}

// compileCondition returns nil after a fault.
func compileCondition(p *components.Plan, on *components.Expr, other *arrow.Schema) *pairCondition {
	if !on.CompilePredicate(p, newPairScope(p.Input.Fields(), other.Fields(), p.Input).Schema) {
		return nil
	}
	c, used := &pairCondition{Expr: on}, on.Uses()
	read := func(side, i int, field arrow.Field) {
		c.columns[side], c.fields[side] = append(c.columns[side], i), append(c.fields[side], field)
	}
	for i, field := range p.Input.Fields() {
		if used.Has(field.Name) {
			read(keyed.Left, i, field)
		}
	}
	for i, field := range other.Fields() {
		if used.Field(otherSide).Has(field.Name) || used.Has(field.Name) && schema.IndexOf(p.Input, field.Name) < 0 {
			read(keyed.Right, i, field)
		}
	}
	c.scope = newPairScope(c.fields[keyed.Left], c.fields[keyed.Right], p.Input)
	if !on.Compile(p, c.scope.Schema) {
		return nil
	}
	return c
}

// reads returns the columns of a side that the condition needs. The condition may be nil.
func (c *pairCondition) reads(side int) (columns evaluators, fields []arrow.Field) {
	if c == nil {
		return nil, nil
	}
	for i, field := range c.fields[side] {
		columns = append(columns, plainColumn{c.columns[side][i], field.Name})
	}
	return columns, c.fields[side]
}

// pairs returns the record that the condition is evaluated over.
func (c *pairCondition) pairs(left, right []arrow.Array, count int) arrow.Record {
	nested := schema.WrapStruct(c.scope.Field(c.scope.NumFields()-1).Type, count, right, nil)
	return array.NewRecord(c.scope.Schema, slices.Concat(left, pick(right, c.scope.bare), []arrow.Array{nested}), int64(count))
}

// plainColumn is an evaluator that only picks a column.
type plainColumn struct {
	index int
	name  string
}

func (c plainColumn) Eval(record arrow.Record) (arrow.Array, []schema.RowError) {
	return record.Column(c.index), nil
}

func (c plainColumn) Uses() *schema.Used { return schema.UsePath(c.name) }
