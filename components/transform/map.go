package transform

import (
	"context"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Map computes, renames and drops columns.
type Map struct {
	Columns components.Map[components.Expr] `yaml:"columns" list:"true" doc:"The columns of the result, exactly these and in this order: a list of input columns, or a mapping that gives each its expression. A name that is not in the input may be that of an earlier entry."`
	Add     components.Map[components.Expr] `yaml:"add" doc:"In place of columns: expressions for further columns, which follow the input's. One with the name of an input column replaces it where it stands."`
	Drop    []string                        `yaml:"drop" doc:"In place of columns: the input columns to leave out. Expressions under add can still read them."`

	rows projection
}

// Plan implements [components.Component].
func (m *Map) Plan(p *components.Plan) { m.plan(p, p.Input) }

// plan lets the expressions read these columns, which start with the input's.
func (m *Map) plan(p *components.Plan, columns *arrow.Schema) {
	m.rows.input = columns
	switch edits := len(m.Add)+len(m.Drop) > 0; {
	case edits && len(m.Columns) > 0:
		p.Fault("columns", "columns names the whole result, so it cannot go with add or drop")
	case edits:
		m.rows.declare(p, m.edit(p))
	case len(m.Columns) == 0:
		p.Fault("", "a map needs columns, or add or drop")
	default:
		m.rows.declare(p, m.rows.compute(p, m.Columns))
	}
}

// edit returns the layout that add and drop describe.
func (m *Map) edit(p *components.Plan) []int {
	const unchanged, dropped = -1, -2
	fields := p.Input.Fields()
	layout := slices.Repeat([]int{unchanged}, len(fields))
	for _, name := range m.Drop {
		if i, err := schema.Find(fields, name); err != nil {
			p.Fault("drop", "%w", err)
		} else {
			layout[i] = dropped
		}
	}
	for entry, index := range m.rows.compute(p, m.Add) {
		if i := schema.IndexOf(p.Input, m.Add[entry].Key); i >= 0 && layout[i] == unchanged {
			layout[i] = index
		} else {
			layout = append(layout, index)
		}
	}
	for i, field := range fields {
		if layout[i] == unchanged {
			layout[i] = m.rows.keep(p, field.Name, field.Name)
		}
	}
	layout = slices.DeleteFunc(layout, func(index int) bool { return index == dropped })
	if len(layout) == 0 && !p.Failed() {
		p.Fault("drop", "no column would be left")
	}
	return layout
}

// Prune implements [components.Pruner].
func (m *Map) Prune(used func(port string) *schema.Used) *schema.Used { return m.rows.prune(used) }

// Apply implements [components.Transform].
func (m *Map) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	return m.emit(batch, 0, out)
}

// emit gives the rows from start on, as many as one call should.
func (m *Map) emit(batch components.Batch, start int, out *components.Output) error {
	fitting := m.rows.fittingRows(func() components.Batch { return batch.Slice(0, min(batch.Len(), sampleRows)) })
	end := min(batch.Len(), start+fitting)
	if end < batch.Len() {
		out.Rest = &components.Rest{Batch: batch, Row: end, Emit: func(out *components.Output) error { return m.emit(batch, end, out) }}
	}
	part := batch
	if end-start < batch.Len() {
		part = batch.Slice(start, end)
	}
	m.rows.project(part, nil, out)
	return nil
}
