package schema

import (
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
)

// Builder collects one column. Append a value to the slice that suits the
// type, or call a method. Unlike Arrow's builders it does no bookkeeping for a
// value that is not null, and it can take back a half-written row.
type Builder struct {
	Type     arrow.DataType
	Bools    []bool
	Int32s   []int32 // int, date
	Int64s   []int64 // long, timestamp
	Float32s []float32
	Float64s []float64
	Decimals []decimal128.Num
	Data     []byte     // string, bytes: append here, then call EndText
	Offsets  []int32    // string, bytes, list
	Children []*Builder // a struct's fields, or a list's elements

	kind    arrow.Type
	structs int
	nulls   []int32 // ascending
}

// NewBuilder returns an empty builder with room for the given number of rows.
func NewBuilder(t arrow.DataType, rows int) *Builder {
	b := &Builder{Type: t, kind: t.ID()}
	b.allocate(rows)
	if nested, ok := t.(arrow.NestedType); ok {
		for _, field := range nested.Fields() {
			b.Children = append(b.Children, NewBuilder(field.Type, rows))
		}
	}
	return b
}

// Renew empties a builder and gives it new memory, with room for the given
// number of rows. What Finish returned stays valid. For a batch of a few rows
// this is much cheaper than a new builder.
func (b *Builder) Renew(rows int) {
	b.allocate(rows)
	b.structs, b.nulls = 0, b.nulls[:0]
	for _, child := range b.Children {
		child.Renew(rows)
	}
}

func (b *Builder) allocate(rows int) {
	switch b.kind {
	case arrow.BOOL:
		b.Bools = make([]bool, 0, rows)
	case arrow.INT32, arrow.DATE32:
		b.Int32s = make([]int32, 0, rows)
	case arrow.INT64, arrow.TIMESTAMP:
		b.Int64s = make([]int64, 0, rows)
	case arrow.FLOAT32:
		b.Float32s = make([]float32, 0, rows)
	case arrow.FLOAT64:
		b.Float64s = make([]float64, 0, rows)
	case arrow.DECIMAL128:
		b.Decimals = make([]decimal128.Num, 0, rows)
	case arrow.STRING, arrow.BINARY, arrow.LIST:
		b.Data, b.Offsets = nil, make([]int32, 1, rows+1)
	}
}

// Len returns the number of rows appended.
func (b *Builder) Len() int {
	if b.Offsets != nil {
		return len(b.Offsets) - 1
	}
	return len(b.Bools) + len(b.Int32s) + len(b.Int64s) + len(b.Float32s) + len(b.Float64s) + len(b.Decimals) + b.structs
}

// AppendBytes adds a row to a string or bytes column. A string must be valid UTF-8.
func (b *Builder) AppendBytes(value []byte) {
	b.Data = append(b.Data, value...)
	b.EndText()
}

// AppendString is AppendBytes for a string.
func (b *Builder) AppendString(value string) {
	b.Data = append(b.Data, value...)
	b.EndText()
}

// EndText makes a row of what was appended to Data since the last one.
func (b *Builder) EndText() { b.Offsets = append(b.Offsets, int32(len(b.Data))) }

// EndList makes a row of the elements appended since the last one.
func (b *Builder) EndList() { b.Offsets = append(b.Offsets, int32(b.Children[0].Len())) }

// EndStruct makes a row once each field has had one value appended.
func (b *Builder) EndStruct() { b.structs++ }

// AppendNull adds a null row.
func (b *Builder) AppendNull() {
	b.nulls = append(b.nulls, int32(b.Len()))
	switch b.kind {
	case arrow.BOOL:
		b.Bools = append(b.Bools, false)
	case arrow.INT32, arrow.DATE32:
		b.Int32s = append(b.Int32s, 0)
	case arrow.INT64, arrow.TIMESTAMP:
		b.Int64s = append(b.Int64s, 0)
	case arrow.FLOAT32:
		b.Float32s = append(b.Float32s, 0)
	case arrow.FLOAT64:
		b.Float64s = append(b.Float64s, 0)
	case arrow.DECIMAL128:
		b.Decimals = append(b.Decimals, decimal128.Num{})
	case arrow.STRUCT:
		for _, field := range b.Children {
			field.AppendNull()
		}
		b.EndStruct()
	default:
		b.Offsets = append(b.Offsets, b.Offsets[len(b.Offsets)-1])
	}
}

// AppendFrom copies one row of a column of the same type.
func (b *Builder) AppendFrom(column arrow.Array, row int) {
	if column.IsNull(row) {
		b.AppendNull()
		return
	}
	switch column := column.(type) {
	case *array.Boolean:
		b.Bools = append(b.Bools, column.Value(row))
	case *array.Int32:
		b.Int32s = append(b.Int32s, column.Value(row))
	case *array.Date32:
		b.Int32s = append(b.Int32s, int32(column.Value(row)))
	case *array.Int64:
		b.Int64s = append(b.Int64s, column.Value(row))
	case *array.Timestamp:
		b.Int64s = append(b.Int64s, int64(column.Value(row)))
	case *array.Float32:
		b.Float32s = append(b.Float32s, column.Value(row))
	case *array.Float64:
		b.Float64s = append(b.Float64s, column.Value(row))
	case *array.Decimal128:
		b.Decimals = append(b.Decimals, column.Value(row))
	case *Coded:
		b.AppendFrom(column.Dictionary.Values, int(column.Codes[row]))
	case *array.String:
		b.AppendString(column.Value(row))
	case *array.Binary:
		b.AppendBytes(column.Value(row))
	case *array.List:
		offsets := Offsets(column)
		for i := offsets[row]; i < offsets[row+1]; i++ {
			b.Children[0].AppendFrom(column.ListValues(), int(i))
		}
		b.EndList()
	case *array.Struct:
		for i, field := range b.Children {
			field.AppendFrom(column.Field(i), row)
		}
		b.EndStruct()
	}
}

// Truncate keeps the first rows and drops the rest, with any half-written row.
func (b *Builder) Truncate(rows int) {
	rows = min(rows, b.Len())
	for len(b.nulls) > 0 && int(b.nulls[len(b.nulls)-1]) >= rows {
		b.nulls = b.nulls[:len(b.nulls)-1]
	}
	switch b.kind {
	case arrow.STRING, arrow.BINARY:
		b.Offsets, b.Data = b.Offsets[:rows+1], b.Data[:b.Offsets[rows]]
	case arrow.LIST:
		b.Offsets = b.Offsets[:rows+1]
		b.Children[0].Truncate(int(b.Offsets[rows]))
	case arrow.STRUCT:
		b.structs = rows
		for _, field := range b.Children {
			field.Truncate(rows)
		}
	default:
		b.Bools, b.Decimals = head(b.Bools, rows), head(b.Decimals, rows)
		b.Int32s, b.Int64s = head(b.Int32s, rows), head(b.Int64s, rows)
		b.Float32s, b.Float64s = head(b.Float32s, rows), head(b.Float64s, rows)
	}
}

func head[T any](values []T, n int) []T { return values[:min(n, len(values))] }

// Validity returns the bitmap of rows that are not null, or nil if none is null.
func (b *Builder) Validity() []byte {
	if len(b.nulls) == 0 {
		return nil
	}
	validity := AllValid(b.Len())
	for _, row := range b.nulls {
		bitutil.ClearBit(validity, int(row))
	}
	return validity
}

// Finish returns the column, which shares the builder's memory: rows may still
// be appended afterwards, but none truncated.
func (b *Builder) Finish() arrow.Array {
	validity := b.Validity()
	switch b.kind {
	case arrow.BOOL:
		return WrapBools(b.Bools, validity)
	case arrow.INT32, arrow.DATE32:
		return WrapValues(b.Type, b.Int32s, validity)
	case arrow.INT64, arrow.TIMESTAMP:
		return WrapValues(b.Type, b.Int64s, validity)
	case arrow.FLOAT32:
		return WrapValues(b.Type, b.Float32s, validity)
	case arrow.FLOAT64:
		return WrapValues(b.Type, b.Float64s, validity)
	case arrow.DECIMAL128:
		return WrapValues(b.Type, b.Decimals, validity)
	case arrow.LIST:
		return WrapList(b.Type, b.Offsets, b.Children[0].Finish(), validity)
	case arrow.STRUCT:
		return WrapStruct(b.Type, b.structs, finishAll(b.Children), validity)
	}
	return WrapTexts(b.Type, Texts{b.Offsets, b.Data}, validity)
}

func finishAll(builders []*Builder) []arrow.Array {
	columns := make([]arrow.Array, len(builders))
	for i, builder := range builders {
		columns[i] = builder.Finish()
	}
	return columns
}

// RecordBuilder collects whole rows, with one Builder for each column.
type RecordBuilder struct {
	Schema  *arrow.Schema
	Columns []*Builder
}

// NewRecordBuilder returns an empty builder with room for the given number of rows.
func NewRecordBuilder(s *arrow.Schema, rows int) *RecordBuilder {
	b := &RecordBuilder{Schema: s, Columns: make([]*Builder, s.NumFields())}
	for i := range b.Columns {
		b.Columns[i] = NewBuilder(s.Field(i).Type, rows)
	}
	return b
}

// Truncate keeps the first rows of every column.
func (b *RecordBuilder) Truncate(rows int) {
	for _, column := range b.Columns {
		column.Truncate(rows)
	}
}

// Finish returns the record. Every column must have the same number of rows.
func (b *RecordBuilder) Finish() arrow.Record {
	return array.NewRecord(b.Schema, finishAll(b.Columns), -1)
}
