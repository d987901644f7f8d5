package transform

import (
	"cmp"
	"context"
	"fmt"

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
	if e.list, err = schema.Find(fields, e.Column); err != nil {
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

// maxExploded bounds the copies made for one batch, which can be far larger than its input.
const maxExploded = 1 << 30

var errExplodedSize = fmt.Errorf("a copy of the row for each element would take its batch over the limit of %d GiB; drop the large columns first", maxExploded>>30)

// Apply implements [components.Transform].
func (e *Explode) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	lists := batch.Record.Column(e.list).(*array.List)
	offsets, count := schema.Offsets(lists), lists.Len()
	size := int(offsets[count] - offsets[0])
	rows, elements, positions := make([]int32, 0, size), make([]int32, 0, size), schema.NewBuilder(schema.Int, size)
	var longest int32
	for row := range count {
		longest = max(longest, offsets[row+1]-offsets[row])
	}
	room, mayOverflow := maxExploded, int(longest)*e.copiedBytes(batch.Record, 0, count) > maxExploded
	var rejects []schema.RowError
	for row := range count {
		from, to := offsets[row], offsets[row+1]
		if lists.IsNull(row) {
			to = from
		}
		if mayOverflow {
			need := int(to-from) * e.copiedBytes(batch.Record, row, row+1)
			if need > room {
				rejects = append(rejects, schema.RowError{Row: row, Err: errExplodedSize})
				continue
			}
			room -= need
		}
		for i := from; i < to; i++ {
			rows, elements, positions.Int32s = append(rows, int32(row)), append(elements, i), append(positions.Int32s, i-from)
		}
		if from == to && e.KeepEmpty {
			rows, elements = append(rows, int32(row)), append(elements, -1)
			positions.AppendNull()
		}
	}
	out.Reject(batch, rejects...)
	if len(rows) == 0 {
		return nil
	}
	columns := append([]arrow.Array(nil), schema.TakeRecord(batch.Record, rows, e.copied).Columns()...)
	columns[e.list] = schema.Take(lists.ListValues(), elements)
	if e.Position != "" {
		columns = append(columns, positions.Finish())
	}
	out.Emit(batch.Derive(array.NewRecord(e.output, columns, int64(len(rows))), rows))
	return nil
}

// copiedBytes returns about the size of one copy of some rows.
func (e *Explode) copiedBytes(record arrow.Record, from, to int) (size int) {
	for i, column := range record.Columns() {
		if e.copied.Has(record.ColumnName(i)) {
			size += spanBytes(column, from, to)
		}
	}
	return size
}

func spanBytes(column arrow.Array, from, to int) int {
	size := 8 * (to - from)
	switch column := column.(type) {
	case *array.String, *array.Binary:
		offsets := schema.Offsets(column)
		size += int(offsets[to] - offsets[from])
	case *array.List:
		offsets := schema.Offsets(column)
		size += spanBytes(column.ListValues(), int(offsets[from]), int(offsets[to]))
	case *array.Struct:
		for i := range column.NumField() {
			size += spanBytes(column.Field(i), from, to)
		}
	}
	return size
}
