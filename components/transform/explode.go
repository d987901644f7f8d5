package transform

import (
	"cmp"
	"context"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Explode makes a row for each element of a list.
type Explode struct {
	Column    string `yaml:"column" required:"true" doc:"The list. Each element takes its place in a copy of the row."`
	As        string `yaml:"as" doc:"The name of the element's column, if it is not to keep the list's."`
	Position  string `yaml:"position" doc:"The name of a further column, with the element's index from 0."`
	KeepEmpty bool   `yaml:"keep_empty" doc:"A row whose list is empty or null gives one row with a null element, in place of none."`

	list   int
	output *arrow.Schema
	copied *schema.Used // the other columns that are read later
}

// Plan implements [components.Component].
func (e *Explode) Plan(p *components.Plan) {
	fields := p.Input.Fields()
	var err error
	e.list, err = schema.Find(fields, e.Column)
	if err != nil {
		p.Fault("column", "%w", err)
		return
	}
	list, ok := fields[e.list].Type.(*arrow.ListType)
	if !ok {
		p.Fault("column", "%s is of type %s, and explode takes a list; to make one of text, use split in a map", e.Column, schema.TypeName(fields[e.list].Type))
		return
	}
	e.Column = fields[e.list].Name
	fields[e.list] = schema.Column(cmp.Or(e.As, e.Column), list.Elem())
	if e.Position != "" {
		fields = append(fields, schema.Column(e.Position, schema.Int))
	}
	e.output = schema.Of(fields...)
	for key, name := range map[string]string{"as": e.As, "position": e.Position} {
		if len(e.output.FieldIndices(name)) > 1 {
			p.Fault(key, "there is already a column %q", name)
		}
	}
	p.Output(e.output)
}

// Prune implements [components.Pruner].
func (e *Explode) Prune(used func(port string) *schema.Used) *schema.Used {
	wanted := used(components.MainPort)
	var copied []*schema.Used
	for i, field := range e.output.Fields() {
		if i != e.list && field.Name != e.Position {
			copied = append(copied, usedBelow([]string{field.Name}, field, wanted))
		}
	}
	e.copied = new(schema.Used).Union(copied...)
	return e.copied.Union(schema.UsePath(e.Column))
}

// Apply implements [components.Transform].
func (e *Explode) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	e.emit(batch, 0, 0, out)
	return nil
}

// emit gives the rows from one position of one row's list on, as many as one call should.
func (e *Explode) emit(batch components.Batch, row int, position int32, out *components.Output) {
	lists := batch.Record.Column(e.list).(*array.List)
	offsets, count := schema.Offsets(lists), lists.Len()
	copied := usedColumns(batch.Record, e.copied)
	const listed = 16 // what an element takes in the three lists below
	expected := min(int(offsets[count]-offsets[row]), components.MaxEmitBytes/listed)
	rows, elements, positions := make([]int32, 0, expected), make([]int32, 0, expected), schema.NewBuilder(schema.Int, expected)
	for room := components.MaxEmitBytes; row < count && room > 0; {
		first, length := offsets[row], offsets[row+1]-offsets[row]
		if lists.IsNull(row) {
			length = 0
		}
		end := length
		if length > 1 { // only further copies of a row add to its size
			each := listed + rowBytes(copied, row)
			end = min(length, position+int32(room/each)+1)
			room -= int(min(end, length-1)-position) * each
		}
		for ; position < end; position++ {
			rows, elements = append(rows, int32(row)), append(elements, first+position)
			positions.Int32s = append(positions.Int32s, position)
		}
		if length == 0 && e.KeepEmpty {
			rows, elements = append(rows, int32(row)), append(elements, -1)
			positions.AppendNull()
		}
		if end == length {
			row, position = row+1, 0
		}
	}
	if row < count {
		out.Rest = &components.Rest{Batch: batch, Row: row, Emit: func(out *components.Output) error {
			e.emit(batch, row, position, out)
			return nil
		}}
	}
	if len(rows) == 0 {
		return
	}
	columns := append([]arrow.Array(nil), schema.TakeRecord(batch.Record, rows, e.copied).Columns()...)
	columns[e.list] = schema.Take(lists.ListValues(), elements)
	if e.Position != "" {
		columns = append(columns, positions.Finish())
	}
	out.Emit(batch.Derive(array.NewRecord(e.output, columns, int64(len(rows))), rows))
}
