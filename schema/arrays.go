package schema

import (
	"encoding/binary"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
	"github.com/apache/arrow/go/v15/arrow/memory"
)

// Fixed is the Go type of a fixed-width value: int32 for int and date (days),
// int64 for long and the timestamp types, and the obvious ones for the rest.
type Fixed interface {
	int32 | int64 | float32 | float64 | decimal128.Num
}

// Values returns the values of a fixed-width column without copying them.
// The value at a null row is unspecified.
func Values[T Fixed](column arrow.Array) []T {
	data := column.Data()
	if data.Len() == 0 {
		return nil
	}
	return fromBytes[T](data.Buffers()[1].Bytes())[data.Offset():][:data.Len()]
}

// Offsets returns the bounds of each row of a string, bytes or list column:
// row i spans offsets[i] to offsets[i+1] of the bytes or elements.
func Offsets(column arrow.Array) []int32 {
	data := column.Data()
	if data.Len() == 0 {
		return []int32{0}
	}
	return fromBytes[int32](data.Buffers()[1].Bytes())[data.Offset():][:data.Len()+1]
}

// Texts is a view of a string or bytes column.
type Texts struct {
	Offsets []int32
	Data    []byte
}

// TextsOf returns the rows of a string or bytes column without copying them.
func TextsOf(column arrow.Array) Texts {
	texts := Texts{Offsets: Offsets(column)}
	if buffer := column.Data().Buffers()[2]; buffer != nil {
		texts.Data = buffer.Bytes()
	}
	return texts
}

// At returns one row, which must not be changed.
func (t Texts) At(row int) []byte { return t.Data[t.Offsets[row]:t.Offsets[row+1]] }

// WrapValues makes a column that shares values. A nil validity bitmap means no nulls.
func WrapValues[T Fixed](t arrow.DataType, values []T, validity []byte) arrow.Array {
	return wrap(t, len(values), validity, nil, toBytes(values))
}

// WrapTexts makes a string or bytes column that shares texts.
func WrapTexts(t arrow.DataType, texts Texts, validity []byte) arrow.Array {
	return wrap(t, len(texts.Offsets)-1, validity, nil, toBytes(texts.Offsets), texts.Data)
}

// WrapBools makes a boolean column.
func WrapBools(values []bool, validity []byte) arrow.Array {
	return wrap(Boolean, len(values), validity, nil, PackBools(values))
}

// PackBools makes a bitmap.
func PackBools(values []bool) []byte {
	const gather = 0x0102040810204080 // moves the low bit of each byte of a word to its top byte
	bits, whole := make([]byte, bitmapLen(len(values))), len(values)/8
	flags := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values))
	for i := range whole {
		bits[i] = byte(binary.LittleEndian.Uint64(flags[8*i:]) * gather >> 56)
	}
	for i, flag := range flags[8*whole:] {
		bits[whole] |= flag << i
	}
	return bits
}

// WrapList makes a list column that shares its offsets and elements.
func WrapList(t arrow.DataType, offsets []int32, elements arrow.Array, validity []byte) arrow.Array {
	return wrap(t, len(offsets)-1, validity, []arrow.Array{elements}, toBytes(offsets))
}

// WrapStruct makes a struct column that shares its fields.
func WrapStruct(t arrow.DataType, rows int, fields []arrow.Array, validity []byte) arrow.Array {
	return wrap(t, rows, validity, fields)
}

func wrap(t arrow.DataType, rows int, validity []byte, children []arrow.Array, contents ...[]byte) arrow.Array {
	buffers := make([]*memory.Buffer, 1+len(contents))
	nulls := 0
	if validity != nil {
		buffers[0] = memory.NewBufferBytes(validity)
		nulls = rows - bitutil.CountSetBits(validity, 0, rows)
	}
	for i, content := range contents {
		buffers[i+1] = memory.NewBufferBytes(content)
	}
	var childData []arrow.ArrayData
	for _, child := range children {
		childData = append(childData, child.Data())
	}
	return array.MakeFromData(array.NewData(t, rows, buffers, childData, nulls, 0))
}

// zeros backs every all-null column of ordinary length. It is never written.
var zeros [1 << 20]byte

func zeroBytes(n int) []byte {
	if n <= len(zeros) {
		return zeros[:n:n]
	}
	return make([]byte, n)
}

// Nulls returns a column in which every row is null.
func Nulls(t arrow.DataType, rows int) arrow.Array {
	validity := zeroBytes(bitmapLen(rows))
	switch t := t.(type) {
	case *arrow.StructType:
		fields := make([]arrow.Array, t.NumFields())
		for i := range fields {
			fields[i] = Nulls(t.Field(i).Type, rows)
		}
		return wrap(t, rows, validity, fields)
	case *arrow.ListType:
		return wrap(t, rows, validity, []arrow.Array{Nulls(t.Elem(), 0)}, zeroBytes(4*(rows+1)))
	case arrow.FixedWidthDataType:
		return wrap(t, rows, validity, nil, zeroBytes(bitmapLen(rows*t.BitWidth())))
	}
	return wrap(t, rows, validity, nil, zeroBytes(4*(rows+1)), nil)
}

// AllValid returns a validity bitmap with no null in it.
func AllValid(rows int) []byte {
	bits := make([]byte, bitmapLen(rows))
	memory.Set(bits, 0xff)
	return bits
}

func bitmapLen(bits int) int { return (bits + 7) / 8 }

func toBytes[T Fixed](values []T) []byte {
	var one T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one)))
}

func fromBytes[T Fixed](bytes []byte) []T {
	var one T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/int(unsafe.Sizeof(one)))
}
