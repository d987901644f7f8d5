package transform

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

type widestEntry struct{}

// spanBytes returns about the size of some rows of a column.
func spanBytes(column arrow.Array, from, to int) int {
	size := 8 * (to - from)
	switch column := column.(type) {
	case *schema.Coded:
		// Where all entries are short, the rows of a batch need not be measured.
		const manyRows, short = 256, 256
		entries := column.Dictionary.Values
		if to-from >= manyRows && widestRow(column) <= short {
			return (to - from) * spanBytes(entries, 0, entries.Len()) / entries.Len()
		}
		offsets := schema.Offsets(entries)
		for _, code := range column.Codes[from:to] {
			size += int(offsets[code+1] - offsets[code])
		}
	case *array.String, *array.Binary:
		offsets := schema.Offsets(column)
		size += int(offsets[to] - offsets[from])
	case *array.Decimal128:
		size *= 2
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

// rowBytes returns about the size of one row of some columns.
func rowBytes(columns []arrow.Array, row int) int {
	size := 0
	for _, column := range columns {
		size += spanBytes(column, row, row+1)
	}
	return size
}

// usedColumns returns the columns that a copy of a row has to hold.
func usedColumns(record arrow.Record, used *schema.Used) []arrow.Array {
	return usedOnly(record.Columns(), record.Schema().Fields(), used)
}

func variesInSize(t arrow.DataType) bool {
	if nested, ok := t.(*arrow.StructType); ok {
		return slices.ContainsFunc(nested.Fields(), func(field arrow.Field) bool { return variesInSize(field.Type) })
	}
	_, fixed := t.(arrow.FixedWidthDataType)
	return !fixed
}

// widestRow returns the greatest spanBytes of one row of a column.
func widestRow(column arrow.Array) (widest int) {
	switch column := column.(type) {
	case *schema.Coded:
		return schema.Derive(column.Dictionary, widestEntry{}, func() int { return widestRow(column.Dictionary.Values) })
	case *array.String, *array.Binary:
		offsets := schema.Offsets(column)
		for row, end := range offsets[1:] {
			widest = max(widest, int(end-offsets[row]))
		}
		return 8 + widest
	case *array.Decimal128:
		return 16
	case *array.List, *array.Struct:
		for row := range column.Len() {
			widest = max(widest, spanBytes(column, row, row+1))
		}
		return widest
	}
	return 8
}
