package parquet

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

const (
	noFieldID    = -1
	decimalBytes = 16
)

func groupNode(name string, repetition parquet.Repetition, fields []arrow.Field) (*pqschema.GroupNode, error) {
	nodes := make(pqschema.FieldList, len(fields))
	for i, field := range fields {
		var err error
		nodes[i], err = nodeOf(field.Name, field.Type)
		if err != nil {
			return nil, err
		}
	}
	return pqschema.NewGroupNode(name, repetition, nodes, noFieldID)
}

// nodeOf makes every column and field optional, and every list of the standard three levels.
func nodeOf(name string, t arrow.DataType) (pqschema.Node, error) {
	optional := parquet.Repetitions.Optional
	physical, length := parquet.Types.ByteArray, -1
	var logical pqschema.LogicalType = pqschema.NoLogicalType{}
	switch t := t.(type) {
	case *arrow.StructType:
		return groupNode(name, optional, t.Fields())
	case *arrow.ListType:
		list, err := groupNode("list", parquet.Repetitions.Repeated, []arrow.Field{schema.Column("element", t.Elem())})
		if err != nil {
			return nil, err
		}
		return pqschema.NewGroupNodeLogical(name, optional, pqschema.FieldList{list}, pqschema.NewListLogicalType(), noFieldID)
	case *arrow.BooleanType:
		physical = parquet.Types.Boolean
	case *arrow.Int32Type:
		physical = parquet.Types.Int32
	case *arrow.Int64Type:
		physical = parquet.Types.Int64
	case *arrow.Float32Type:
		physical = parquet.Types.Float
	case *arrow.Float64Type:
		physical = parquet.Types.Double
	case *arrow.Date32Type:
		physical, logical = parquet.Types.Int32, pqschema.DateLogicalType{}
	case *arrow.TimestampType:
		unit := pqschema.TimeUnitMicros
		if schema.IsNano(t) {
			unit = pqschema.TimeUnitNanos
		}
		physical, logical = parquet.Types.Int64, pqschema.NewTimestampLogicalType(!schema.IsNTZ(t), unit)
	case *arrow.StringType:
		logical = pqschema.StringLogicalType{}
	case *arrow.BinaryType:
	case *arrow.Decimal128Type:
		logical = pqschema.NewDecimalLogicalType(t.Precision, t.Scale)
		switch {
		case t.Precision <= 9:
			physical = parquet.Types.Int32
		case t.Precision <= 18:
			physical = parquet.Types.Int64
		default:
			physical, length = parquet.Types.FixedLenByteArray, decimalBytes
		}
	default:
		return nil, fmt.Errorf("column %q: Parquet cannot hold %s", name, schema.TypeName(t))
	}
	return pqschema.NewPrimitiveNodeLogical(name, optional, logical, physical, length, noFieldID)
}

// leafRun is one record's share of a column that holds no others, with Parquet's definition and repetition levels.
type leafRun struct {
	column arrow.Array
	levels
}

// levels has an entry for each value, and for each null or empty list on the way to it.
type levels struct {
	// rows gives each entry's row in the column at hand, or -1 if it has ended above.
	// Nil means that entry i is row i.
	rows     []int32
	def, rep []int16
}

// shredRecord gives a column that is not nested no levels, since its validity says the same.
func shredRecord(leaves []leafRun, record arrow.Record) []leafRun {
	for _, column := range record.Columns() {
		if arrow.IsNested(column.DataType().ID()) {
			leaves = shred(leaves, column, levels{def: make([]int16, column.Len())}.enter(column), 0)
		} else {
			leaves = append(leaves, leafRun{column: column})
		}
	}
	return leaves
}

func (r leafRun) entries() int {
	if r.def == nil {
		return r.column.Len()
	}
	return len(r.def)
}

// shred adds the leaves of a column, which the levels have entered, and which lies within so many lists.
func shred(leaves []leafRun, column arrow.Array, l levels, lists int16) []leafRun {
	switch column := column.(type) {
	case *array.Struct:
		for i := range column.NumField() {
			leaves = shred(leaves, column.Field(i), l.enter(column.Field(i)), lists)
		}
		return leaves
	case *array.List:
		elements := column.ListValues()
		return shred(leaves, elements, l.expand(schema.Offsets(column), lists+1).enter(elements), lists+1)
	}
	return append(leaves, leafRun{column, l})
}

func (l levels) row(entry int) int32 {
	if l.rows == nil {
		return int32(entry)
	}
	return l.rows[entry]
}

// enter ends the entries at which the column is null, and raises the others by a level.
func (l levels) enter(column arrow.Array) levels {
	entered := levels{rows: l.rows, def: slices.Clone(l.def), rep: l.rep}
	hasNulls := column.NullN() > 0
	if hasNulls {
		entered.rows = make([]int32, len(l.def))
	}
	for i := range entered.def {
		row := l.row(i)
		if hasNulls {
			if row >= 0 && column.IsNull(int(row)) {
				row = -1
			}
			entered.rows[i] = row
		}
		if row >= 0 {
			entered.def[i]++
		}
	}
	return entered
}

// expand gives each element of a list an entry.
func (l levels) expand(offsets []int32, depth int16) levels {
	most := len(l.def) + int(offsets[len(offsets)-1]-offsets[0])
	out := levels{rows: make([]int32, 0, most), def: make([]int16, 0, most), rep: make([]int16, 0, most)}
	for i, def := range l.def {
		var rep int16
		if l.rep != nil {
			rep = l.rep[i]
		}
		row := l.row(i)
		if row < 0 || offsets[row] == offsets[row+1] {
			out.rows, out.def, out.rep = append(out.rows, -1), append(out.def, def), append(out.rep, rep)
			continue
		}
		for element := offsets[row]; element < offsets[row+1]; element++ {
			out.rows, out.def, out.rep = append(out.rows, element), append(out.def, def+1), append(out.rep, rep)
			rep = depth
		}
	}
	return out
}

// dense returns the run's values without its nulls.
func (r leafRun) dense() arrow.Array {
	if r.def == nil {
		return withoutNulls(r.column)
	}
	if r.rows == nil {
		return r.column
	}
	rows := slices.DeleteFunc(slices.Clone(r.rows), func(row int32) bool { return row < 0 })
	if len(rows) == r.column.Len() {
		return r.column
	}
	return schema.Take(r.column, rows)
}

func withoutNulls(column arrow.Array) arrow.Array {
	if column.NullN() == 0 {
		return column
	}
	switch column := column.(type) {
	case *schema.Coded:
		return schema.WrapCoded(column.Dictionary, compact(column, column.Codes), nil)
	case *array.Int32, *array.Date32, *array.Float32:
		return schema.WrapValues(column.DataType(), compact(column, schema.Values[int32](column)), nil)
	case *array.Int64, *array.Timestamp, *array.Float64:
		return schema.WrapValues(column.DataType(), compact(column, schema.Values[int64](column)), nil)
	case *array.String, *array.Binary:
		texts := schema.TextsOf(column)
		starts, ends := compact(column, texts.Offsets[:column.Len()]), compact(column, texts.Offsets[1:])
		if len(starts) > 0 && slices.Equal(starts[1:], ends[:len(ends)-1]) { // no null has any bytes
			texts.Offsets = append(starts, ends[len(ends)-1])
			return schema.WrapTexts(column.DataType(), texts, nil)
		}
	}
	rows := make([]int32, column.Len())
	for row := range rows {
		rows[row] = int32(row)
	}
	return schema.Take(column, compact(column, rows))
}

// compact returns those of the values, one for each row of a column with nulls, whose rows are not null.
func compact[T int32 | int64](column arrow.Array, values []T) []T {
	bitmap, offset := schema.Validity(column)
	kept, count := make([]T, len(values)-column.NullN()+1), 0
	for row, value := range values {
		at := uint(offset + row)
		kept[count] = value
		count += int(bitmap[at>>3] >> (at & 7) & 1)
	}
	return kept[:count]
}
