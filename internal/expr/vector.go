package expr

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

type decimal = decimal128.Num

// vector is a column, or a constant, on its way through an expression. It is
// cheaper to make than an Arrow array, and is not changed once returned.
type vector struct {
	// mask is all ones for a column and 0 for a constant, which has one row:
	// row&mask indexes either.
	mask  int
	nulls []bool // nil if there is none

	// values is a slice of bool, string or a schema.Fixed type. It is nil for
	// lists and structs, and for strings that are held in texts or in a schema.Coded array.
	values any
	texts  schema.Texts
	array  arrow.Array // the same rows, where they exist in this form; always for lists and structs

	owners []int32 // only from inPlace: the row of array that each row has
}

const everyRow = -1

func (v *vector) isNull(row int) bool { return v.nulls != nil && v.nulls[row&v.mask] }

// reader gives typed access to a vector. The value at a null row is unspecified.
type reader[T any] struct {
	values []T
	mask   int
}

func (r reader[T]) at(row int) T { return r.values[row&r.mask] }

// read views a vector as T, which is string for both strings and bytes.
func read[T any](v *vector) reader[T] {
	if v.values != nil {
		return reader[T]{v.values.([]T), v.mask}
	}
	if coded, ok := v.array.(*schema.Coded); ok {
		entries, views := schema.TextsOf(coded.Dictionary.Values), make([]string, len(coded.Codes))
		for row, code := range coded.Codes {
			views[row] = asString(entries.At(int(code)))
		}
		return reader[T]{any(views).([]T), v.mask}
	}
	views := make([]string, len(v.texts.Offsets)-1)
	for row := range views {
		views[row] = asString(v.texts.At(row))
	}
	return reader[T]{any(views).([]T), v.mask}
}

// asString shares bytes that nobody will change.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// asBytes shares a string with code that only reads it.
func asBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

func vectorOf(column arrow.Array) *vector {
	v := &vector{mask: everyRow, array: column}
	if column.NullN() > 0 {
		bitmap, offset := schema.Validity(column)
		v.nulls = unpack(bitmap, offset, column.Len(), false)
	}
	if _, ok := column.(*schema.Coded); ok {
		return v
	}
	switch column.DataType().ID() {
	case arrow.BOOL:
		v.values = []bool(nil)
		if column.Len() > 0 {
			v.values = unpack(column.Data().Buffers()[1].Bytes(), column.Data().Offset(), column.Len(), true)
		}
	case arrow.INT32, arrow.DATE32, arrow.INTERVAL_MONTHS:
		v.values = schema.Values[int32](column)
	case arrow.INT64, arrow.TIMESTAMP, arrow.DURATION:
		v.values = schema.Values[int64](column)
	case arrow.FLOAT32:
		v.values = schema.Values[float32](column)
	case arrow.FLOAT64:
		v.values = schema.Values[float64](column)
	case arrow.DECIMAL128:
		v.values = schema.Values[decimal](column)
	case arrow.STRING, arrow.BINARY:
		v.texts = schema.TextsOf(column)
	}
	return v
}

// unpack reports which bits have the wanted value.
func unpack(bitmap []byte, offset, rows int, want bool) []bool {
	flags, row := make([]bool, rows), 0
	if offset%8 == 0 {
		// The product has a copy of the byte for each flag, of which the mask keeps one bit.
		const ones, diagonal = 0x0101010101010101, 0x8040201008040201
		bytes, flip := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(flags))), rows), byte(bit(want)-1)
		for ; row+8 <= rows; row += 8 {
			bits := uint64(bitmap[(offset+row)/8]^flip) * ones & diagonal
			binary.LittleEndian.PutUint64(bytes[row:], (bits+0x7f*ones)>>7&ones)
		}
	}
	for ; row < rows; row++ {
		flags[row] = bitutil.BitIsSet(bitmap, offset+row) == want
	}
	return flags
}

func bit(flag bool) int32 {
	if flag {
		return 1
	}
	return 0
}

func validityOf(nulls []bool) []byte {
	if nulls == nil {
		return nil
	}
	validity := schema.PackBools(nulls)
	for i := range validity {
		validity[i] ^= 0xff
	}
	return validity
}

// sequence returns the numbers from 0 up to count.
func sequence(count int) []int32 {
	rows := make([]int32, count)
	for i := range rows {
		rows[i] = int32(i)
	}
	return rows
}

// column gives a vector as an Arrow array with one value for each row.
func (f *frame) column(t arrow.DataType, v *vector) arrow.Array {
	switch {
	case v.mask == 0 && v.isNull(0):
		return schema.Nulls(t, f.rows)
	case v.mask == 0:
		return f.column(t, take(t, v, make([]int32, f.rows)))
	case v.array != nil:
		return v.array
	}
	validity := validityOf(v.nulls)
	switch values := v.values.(type) {
	case []bool:
		return schema.WrapBools(values, validity)
	case []int32:
		return schema.WrapValues(t, values, validity)
	case []int64:
		return schema.WrapValues(t, values, validity)
	case []float32:
		return schema.WrapValues(t, values, validity)
	case []float64:
		return schema.WrapValues(t, values, validity)
	case []decimal:
		return schema.WrapValues(t, values, validity)
	case []string:
		return schema.WrapTexts(t, f.pack(values), validity)
	}
	return schema.WrapTexts(t, v.texts, validity)
}

var errColumnTooLarge = errors.New("the results for one batch exceed the limit of 2 GiB")

func (f *frame) pack(values []string) schema.Texts {
	size := 0
	for _, value := range values {
		size += len(value)
	}
	if size > math.MaxInt32 {
		f.failAll(errColumnTooLarge)
		return schema.Texts{Offsets: make([]int32, len(values)+1)}
	}
	texts := schema.Texts{Offsets: make([]int32, len(values)+1), Data: make([]byte, 0, size)}
	for row, value := range values {
		texts.Data = append(texts.Data, value...)
		texts.Offsets[row+1] = int32(len(texts.Data))
	}
	return texts
}

// take gives the chosen rows of a vector. Row -1 gives a null.
func take(t arrow.DataType, v *vector, rows []int32) *vector {
	return gather(t, []*vector{v}, nil, rows)
}

// gather makes a vector whose row i is row rows[i] of sources[which[i]]. A nil
// which means the first source, and nil rows means row i; -1 in either gives a null.
func gather(t arrow.DataType, sources []*vector, which, rows []int32) *vector {
	g := gathering{sources, which, rows}
	switch t.ID() {
	case arrow.BOOL:
		return gatherValues[bool](g)
	case arrow.INT32, arrow.DATE32, arrow.INTERVAL_MONTHS:
		return gatherValues[int32](g)
	case arrow.INT64, arrow.TIMESTAMP, arrow.DURATION:
		return gatherValues[int64](g)
	case arrow.FLOAT32:
		return gatherValues[float32](g)
	case arrow.FLOAT64:
		return gatherValues[float64](g)
	case arrow.DECIMAL128:
		return gatherValues[decimal](g)
	case arrow.STRING, arrow.BINARY, arrow.NULL:
		return gatherValues[string](g)
	}
	built := schema.NewBuilder(t, g.len())
	for i := range g.len() {
		if source, row, ok := g.at(i); ok {
			built.AppendFrom(sources[source].array, row&sources[source].mask)
		} else {
			built.AppendNull()
		}
	}
	return vectorOf(built.Finish())
}

type gathering struct {
	sources     []*vector
	which, rows []int32
}

func (g *gathering) len() int { return max(len(g.which), len(g.rows)) }

// at says where row i comes from, unless it is null.
func (g *gathering) at(i int) (source, row int, ok bool) {
	if g.which != nil {
		source = int(g.which[i])
	}
	if g.rows != nil {
		i = int(g.rows[i])
	}
	return source, i, source|i >= 0 && !g.sources[source].isNull(i)
}

// takeValues is gatherValues for one column, of which every row exists.
func takeValues[T any](values []T, rows []int32) []T {
	taken := make([]T, len(rows))
	for i, row := range rows {
		taken[i] = values[row]
	}
	return taken
}

func gatherValues[T any](g gathering) *vector {
	if g.which == nil && len(g.rows) > 0 && slices.Min(g.rows) >= 0 && g.sources[0].mask == everyRow {
		out := &vector{mask: everyRow, values: takeValues(read[T](g.sources[0]).values, g.rows)}
		if nulls := g.sources[0].nulls; nulls != nil {
			out.nulls = takeValues(nulls, g.rows)
		}
		if !slices.Contains(out.nulls, true) {
			out.nulls = nil
		}
		return out
	}
	readers := make([]reader[T], len(g.sources))
	for i, source := range g.sources {
		readers[i] = read[T](source)
	}
	values := make([]T, g.len())
	out := &vector{mask: everyRow, values: values}
	if g.which == nil && len(g.rows) > 0 && slices.Min(g.rows) >= 0 {
		for i, row := range g.rows {
			values[i] = readers[0].at(int(row))
		}
		if nulls := g.sources[0].nulls; nulls != nil {
			out.nulls = gatherValues[bool](gathering{sources: []*vector{{mask: readers[0].mask, values: nulls}}, rows: g.rows}).values.([]bool)
		}
		return out
	}
	for i := range values {
		if source, row, ok := g.at(i); ok {
			values[i] = readers[source].at(row)
		} else {
			out.setNull(i, len(values))
		}
	}
	return out
}

// setNull is for the maker of a vector.
func (v *vector) setNull(row, rows int) {
	if v.nulls == nil {
		v.nulls = make([]bool, rows)
	}
	v.nulls[row] = true
}

// listParts gives the bounds and the elements of a vector of lists, with one
// list for each row. The bounds start at 0.
func (f *frame) listParts(t arrow.DataType, lists *vector) (offsets []int32, elements *vector) {
	column := f.column(t, lists).(*array.List)
	offsets = schema.Offsets(column)
	values := column.ListValues()
	if first, last := offsets[0], offsets[f.rows]; first != 0 || int(last) != values.Len() {
		values = array.NewSlice(values, int64(first), int64(last))
		shifted := make([]int32, len(offsets))
		for i, offset := range offsets {
			shifted[i] = offset - first
		}
		offsets = shifted
	}
	return offsets, vectorOf(values)
}

// listOf is the inverse of listParts.
func (f *frame) listOf(t arrow.DataType, offsets []int32, elements *vector, nulls []bool) *vector {
	inner := frame{rows: int(offsets[f.rows])}
	values := inner.column(elementType(t), elements)
	if inner.errs != nil {
		f.failAll(errColumnTooLarge)
	}
	return vectorOf(schema.WrapList(t, offsets, values, validityOf(nulls)))
}
