package schema

import (
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
)

// TakeRecord copies the given rows, in that order. Columns outside used come out null.
func TakeRecord(record arrow.Record, rows []int32, used *Used) arrow.Record {
	columns := make([]arrow.Array, record.NumCols())
	for i, column := range record.Columns() {
		columns[i] = takeField(column, record.ColumnName(i), rows, used)
	}
	return array.NewRecord(record.Schema(), columns, int64(len(rows)))
}

// Take copies the given rows of a column, in that order. Row -1 gives a null.
func Take(column arrow.Array, rows []int32) arrow.Array { return take(column, rows, nil) }

func takeField(column arrow.Array, name string, rows []int32, used *Used) arrow.Array {
	if !used.Has(name) {
		return Nulls(column.DataType(), len(rows))
	}
	return take(column, rows, used.Field(name))
}

func take(column arrow.Array, rows []int32, used *Used) arrow.Array {
	t := column.DataType()
	if column.NullN() == column.Len() {
		return Nulls(t, len(rows))
	}
	validity := takeValidity(column, rows)
	switch column := column.(type) {
	case *Coded:
		return column.take(rows, validity)
	case *array.Boolean:
		return wrap(t, len(rows), validity, nil, takeBits(column.Data().Buffers()[1].Bytes(), column.Data().Offset(), rows))
	case *array.Int32, *array.Date32, *array.Float32:
		return WrapValues(t, takeValues(Values[int32](column), rows), validity)
	case *array.Int64, *array.Timestamp, *array.Float64:
		return WrapValues(t, takeValues(Values[int64](column), rows), validity)
	case *array.Decimal128:
		return WrapValues(t, takeValues(Values[decimal128.Num](column), rows), validity)
	case *array.List:
		offsets, elements := takeElements(Offsets(column), rows)
		return WrapList(t, offsets, Take(column.ListValues(), elements), validity)
	case *array.Struct:
		fields := make([]arrow.Array, column.NumField())
		for i := range fields {
			fields[i] = takeField(column.Field(i), t.(*arrow.StructType).Field(i).Name, rows, used)
		}
		return WrapStruct(t, len(rows), fields, validity)
	}
	return WrapTexts(t, takeTexts(TextsOf(column), rows), validity)
}

func takeValidity(column arrow.Array, rows []int32) []byte {
	if column.NullN() > 0 {
		bitmap, offset := Validity(column)
		return takeBits(bitmap, offset, rows)
	}
	var signs int32
	for _, row := range rows {
		signs |= row
	}
	if signs >= 0 {
		return nil
	}
	valid := make([]bool, len(rows))
	for i, row := range rows {
		valid[i] = row >= 0
	}
	return PackBools(valid)
}

// takeBits gives 0 for row -1.
func takeBits(bitmap []byte, offset int, rows []int32) []byte {
	flags := make([]bool, len(rows))
	for i, row := range rows {
		if row >= 0 {
			at := uint(offset + int(row))
			flags[i] = bitmap[at>>3]>>(at&7)&1 != 0
		}
	}
	return PackBools(flags)
}

func takeValues[T Fixed](values []T, rows []int32) []T {
	taken := make([]T, len(rows))
	for i, row := range rows {
		if row >= 0 {
			taken[i] = values[row]
		}
	}
	return taken
}

// takeOffsets returns the bounds that the given rows have once they stand together.
func takeOffsets(offsets, rows []int32) []int32 {
	taken := make([]int32, len(rows)+1)
	var end int32
	for i, row := range rows {
		if row >= 0 {
			end += offsets[row+1] - offsets[row]
		}
		taken[i+1] = end
	}
	return taken
}

func takeElements(offsets, rows []int32) (taken, elements []int32) {
	taken = takeOffsets(offsets, rows)
	elements = make([]int32, 0, taken[len(rows)])
	for i, row := range rows {
		for n := range taken[i+1] - taken[i] {
			elements = append(elements, offsets[row]+n)
		}
	}
	return taken, elements
}

func takeTexts(texts Texts, rows []int32) Texts {
	// A short value is moved as one fixed block, which is faster than a call to
	// copy. The surplus bytes are overwritten by the next value.
	const block = 32
	offsets := takeOffsets(texts.Offsets, rows)
	size := int(offsets[len(rows)])
	data := make([]byte, size+block)
	for i, row := range rows {
		if i%warmRows == 0 && len(texts.Data) > cachedBytes {
			warmTexts(texts, rows[i:min(i+warmRows, len(rows))])
		}
		if row < 0 {
			continue
		}
		from, to := texts.Data[texts.Offsets[row]:], data[offsets[i]:]
		if n := offsets[i+1] - offsets[i]; n <= block && len(from) >= block {
			// The compiler calls memmove for an assignment that may overlap, so the halves pass through variables.
			front, back := [block / 2]byte(from), [block / 2]byte(from[block/2:])
			*(*[block / 2]byte)(to), *(*[block / 2]byte)(to[block/2:]) = front, back
		} else {
			copy(to, from[:n])
		}
	}
	return Texts{offsets, data[:size]}
}

// From texts of more than cachedBytes, so many rows are fetched at once.
const warmRows, cachedBytes = 128, 2 << 20

// warmTexts stands in for the prefetch that Go lacks. Its result only keeps the reads from being optimised away.
//
//go:noinline
func warmTexts(texts Texts, rows []int32) (sum byte) {
	last := len(texts.Data) - 1
	for _, row := range rows {
		start := int(texts.Offsets[max(row, 0)])
		sum += texts.Data[min(start, last)] + texts.Data[min(start+31, last)]
	}
	return sum
}

// Concat copies records of equal column types into one, which has the first one's schema.
func Concat(records []arrow.Record) arrow.Record {
	rows := 0
	for _, record := range records {
		rows += int(record.NumRows())
	}
	joined := NewRecordBuilder(records[0].Schema(), rows)
	for _, record := range records {
		for i, column := range record.Columns() {
			for row := range column.Len() {
				joined.Columns[i].AppendFrom(column, row)
			}
		}
	}
	return joined.Finish()
}

// Without returns the rows from 0 to count that are not among the failed ones.
func Without(count int, failed []RowError) []int32 {
	bad := make([]bool, count)
	for _, failure := range failed {
		bad[failure.Row] = true
	}
	rows := make([]int32, 0, count)
	for row := range count {
		if !bad[row] {
			rows = append(rows, int32(row))
		}
	}
	return rows
}
