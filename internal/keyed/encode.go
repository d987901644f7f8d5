// Package keyed holds the state of the steps that remember rows: groups and
// their totals, windows, seen keys, lookup tables, joins and sorted runs.
//
// All of them keep keys and rows in one byte encoding (encode.go), in pages
// without pointers (paged.go). That makes state cheap for the garbage
// collector and exact to account for. Snapshots (snapshot*.go) have an encoding
// of their own, which does not depend on those pages.
package keyed

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// An encoded row is its values back to back, and compares as bytes the way its
// values compare in SQL. Each value starts with a marker:
//
//	null            markNull
//	whole number    markZero+n, or markZero-1-n if negative, then its last n bytes
//	wide decimal    markWideNegative or markWidePositive, then 16 bytes
//	float, double   markValue, then the 8 bytes of floatRank
//	string, bytes   markValue, the bytes with 0 and 1 escaped, then 0
//	list            markValue, 1 before each element, then 0
//	struct          markValue, the fields, then 0
//
// Booleans, dates, timestamps and decimals within 64 bits are whole numbers.
const (
	markNull         = 0x00
	markValue        = 0x01
	markWideNegative = 0x70
	markZero         = 0x80
	markWidePositive = 0x90
	markNullLast     = 0xff

	escape = 0x01 // stands before 0 and 1 in a text, which are raised by one

	// slack follows each row, so that short values can be moved as whole words.
	slack = 16
)

// Order says how one column sorts. The zero value is ascending with nulls first.
type Order struct{ Descending, NullsLast bool }

// Rows are encoded rows.
type Rows struct {
	data         []byte
	starts, ends []int
}

var rowsPool = sync.Pool{New: func() any { return new(Rows) }}

// Len returns the number of rows.
func (r *Rows) Len() int { return len(r.ends) }

// At returns one row.
func (r *Rows) At(row int) []byte { return r.data[r.starts[row]:r.ends[row]] }

// Release lets the memory be used again. Nothing from At may be kept.
func (r *Rows) Release() { rowsPool.Put(r) }

// EncodeRows encodes values so that [Decode] gives them back.
func EncodeRows(columns []arrow.Array, rows int) *Rows { return encode(columns, rows, nil, false) }

// EncodeKeys encodes values so that those equal in SQL have equal bytes: -0.0 becomes 0.0.
// Orders may be nil. Keys with another than the zero Order cannot be decoded.
func EncodeKeys(columns []arrow.Array, rows int, orders []Order) *Rows {
	return encode(columns, rows, orders, true)
}

func encode(columns []arrow.Array, rows int, orders []Order, asKeys bool) *Rows {
	r := rowsPool.Get().(*Rows)
	r.starts, r.ends = resize(r.starts, rows+1), resize(r.ends, rows)

	// Each row gets room for the most that it can need, so that columns can be written one at a time.
	width := slack
	bodies := make([]schema.Texts, len(columns))
	for i, column := range columns {
		switch column.DataType().ID() {
		case arrow.STRING, arrow.BINARY, arrow.LIST, arrow.STRUCT:
			bodies[i] = bodiesOf(column, asKeys)
			width += 2
		case arrow.DECIMAL128:
			width += 17
		default:
			width += 9
		}
	}
	starts := r.starts
	for row := range starts {
		starts[row] = row * width
	}
	for _, body := range bodies {
		for row, offset := range body.Offsets {
			starts[row] += int(offset - body.Offsets[0])
		}
	}
	r.data = resize(r.data, starts[rows])
	copy(r.ends, starts)

	var before []int
	for i, column := range columns {
		reorder := orders != nil && orders[i] != Order{}
		if reorder || column.NullN() > 0 {
			before = append(before[:0], r.ends...)
		}
		r.put(column, bodies[i], asKeys)
		null := byte(markNull)
		if reorder && orders[i].NullsLast {
			null = markNullLast
		}
		if reorder && orders[i].Descending {
			r.invert(before)
		}
		if column.NullN() > 0 {
			r.putNulls(column, before, null)
		}
	}
	return r
}

func resize[T any](values []T, n int) []T { return slices.Grow(values[:0], n)[:n] }

// put appends a column's value to each row, whether or not it is null.
func (r *Rows) put(column arrow.Array, bodies schema.Texts, asKeys bool) {
	switch column := column.(type) {
	case *array.Boolean:
		for row, end := range r.ends {
			r.ends[row] += putWhole(r.data[end:], bit(column.Value(row)))
		}
	case *array.Int32, *array.Date32:
		putWholes(r, schema.Values[int32](column))
	case *array.Int64, *array.Timestamp:
		putWholes(r, schema.Values[int64](column))
	case *array.Float32:
		putFloats(r, schema.Values[float32](column), asKeys)
	case *array.Float64:
		putFloats(r, schema.Values[float64](column), asKeys)
	case *array.Decimal128:
		for row, value := range schema.Values[decimal128.Num](column) {
			r.ends[row] += putDecimal(r.data[r.ends[row]:], value)
		}
	default:
		r.putBodies(bodies)
	}
}

func (r *Rows) invert(from []int) {
	for row, start := range from {
		for at := start; at < r.ends[row]; at += 8 {
			binary.LittleEndian.PutUint64(r.data[at:], ^binary.LittleEndian.Uint64(r.data[at:]))
		}
	}
}

func (r *Rows) putNulls(column arrow.Array, from []int, marker byte) {
	for row, start := range from {
		if column.IsNull(row) {
			r.data[start], r.ends[row] = marker, start+1
		}
	}
}

func putWhole(dst []byte, n int64) int {
	sign := n >> 63
	size := (bits.Len64(uint64(n^sign)) + 7) / 8
	binary.BigEndian.PutUint64(dst[1:], uint64(n)<<uint(64-8*size))
	dst[0] = byte(markZero + (size ^ int(sign)))
	return 1 + size
}

func putWholes[T int32 | int64](r *Rows, values []T) {
	data, ends := r.data, r.ends[:len(values)]
	for row, value := range values {
		ends[row] += putWhole(data[ends[row]:], int64(value))
	}
}

func putDecimal(dst []byte, n decimal128.Num) int {
	if low := int64(n.LowBits()); n.HighBits() == low>>63 {
		return putWhole(dst, low)
	}
	dst[0] = markWidePositive
	if n.HighBits() < 0 {
		dst[0] = markWideNegative
	}
	binary.BigEndian.PutUint64(dst[1:], uint64(n.HighBits()))
	binary.BigEndian.PutUint64(dst[9:], n.LowBits())
	return 17
}

// floatRank maps doubles to integers in the same order, with NaN above all others as in Spark.
func floatRank(f float64) int64 {
	n := int64(math.Float64bits(f))
	if math.IsNaN(f) {
		n = math.MaxInt64
	}
	return n ^ n>>63&math.MaxInt64
}

func floatOfRank(n int64) float64 { return math.Float64frombits(uint64(n ^ n>>63&math.MaxInt64)) }

func putFloats[T float32 | float64](r *Rows, values []T, asKeys bool) {
	data, ends := r.data, r.ends[:len(values)]
	for row, value := range values {
		if asKeys && value == 0 {
			value = 0
		}
		dst := data[ends[row]:]
		binary.BigEndian.PutUint64(dst[1:], uint64(floatRank(float64(value)))^1<<63)
		dst[0] = markValue
		ends[row] += 9
	}
}

func (r *Rows) putBodies(bodies schema.Texts) {
	data, offsets := r.data, bodies.Offsets[:len(r.ends)+1]
	for row, end := range r.ends {
		dst, src, size := data[end:], bodies.Data[offsets[row]:], int(offsets[row+1]-offsets[row])
		if size <= slack && len(src) >= slack {
			block := [slack]byte(src)
			*(*[slack]byte)(dst[1:]) = block
		} else {
			copy(dst[1:], src[:size])
		}
		dst[0], dst[size+1] = markValue, 0
		r.ends[row] = end + size + 2
	}
}

// bodiesOf returns what stands between the marker and the closing 0 of each value.
func bodiesOf(column arrow.Array, asKeys bool) schema.Texts {
	switch column := column.(type) {
	case *array.List:
		offsets := schema.Offsets(column)
		first, end := offsets[0], offsets[len(offsets)-1]
		values := array.NewSlice(column.ListValues(), int64(first), int64(end))
		defer values.Release()
		elements := encode([]arrow.Array{values}, values.Len(), nil, asKeys)
		defer elements.Release()
		return buildTexts(column.Len(), func(dst []byte, row int) []byte {
			for i := offsets[row]; i < offsets[row+1]; i++ {
				dst = append(append(dst, markValue), elements.At(int(i-first))...)
			}
			return dst
		})
	case *array.Struct:
		columns := make([]arrow.Array, column.NumField())
		for i := range columns {
			columns[i] = column.Field(i)
		}
		fields := encode(columns, column.Len(), nil, asKeys)
		defer fields.Release()
		return buildTexts(column.Len(), func(dst []byte, row int) []byte { return append(dst, fields.At(row)...) })
	}
	texts := schema.TextsOf(column)
	all := texts.Data[texts.Offsets[0]:texts.Offsets[column.Len()]]
	if bytes.IndexByte(all, 0) < 0 && bytes.IndexByte(all, escape) < 0 {
		return texts
	}
	return buildTexts(column.Len(), func(dst []byte, row int) []byte {
		for _, b := range texts.At(row) {
			if b <= escape {
				dst = append(dst, escape)
				b++
			}
			dst = append(dst, b)
		}
		return dst
	})
}

func buildTexts(rows int, appendRow func(dst []byte, row int) []byte) schema.Texts {
	texts := schema.Texts{Offsets: make([]int32, rows+1), Data: make([]byte, 0, 16*rows)}
	for row := range rows {
		texts.Data = appendRow(texts.Data, row)
		texts.Offsets[row+1] = int32(len(texts.Data))
	}
	return texts
}

// NullRow returns the encoding of a row whose columns are all null.
func NullRow(columns int) []byte { return bytes.Repeat([]byte{markNull}, columns) }

// AnyNull marks the rows in which one of the columns is null. It returns nil if there is none.
func AnyNull(columns []arrow.Array) []bool {
	var nulls []bool
	for _, column := range columns {
		if column.NullN() == 0 {
			continue
		}
		if nulls == nil {
			nulls = make([]bool, column.Len(), column.Len()+7)
		}
		bitmap, offset := schema.Validity(column)
		if offset%8 != 0 {
			aligned := make([]byte, (len(nulls)+7)/8)
			bitutil.CopyBitmap(bitmap, offset, len(nulls), aligned, 0)
			bitmap, offset = aligned, 0
		}
		flags := unsafe.Slice((*byte)(unsafe.Pointer(&nulls[0])), cap(nulls))
		for i, valid := range bitmap[offset/8:][:(len(nulls)+7)/8] {
			eight := flags[8*i:][:8]
			binary.LittleEndian.PutUint64(eight, binary.LittleEndian.Uint64(eight)|spreadBits(^valid))
		}
	}
	return nulls
}

// spreadBits gives each bit a byte of its own, the lowest first.
func spreadBits(b byte) uint64 {
	const ones = 0x0101010101010101
	return (uint64(b)*ones&0x8040201008040201 + 0x7f*ones) >> 7 & ones
}
