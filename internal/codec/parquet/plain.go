package parquet

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// The functions of this file take columns of one type that have no nulls.

// narrowed returns decimals as the integers that hold them in the file, if they do.
func narrowed(values arrow.Array, physical parquet.Type) arrow.Array {
	switch {
	case values.DataType().ID() != arrow.DECIMAL128:
	case physical == parquet.Types.Int32:
		return lowBits[int32](values, schema.Int)
	case physical == parquet.Types.Int64:
		return lowBits[int64](values, schema.Long)
	}
	return values
}

func lowBits[T int32 | int64](decimals arrow.Array, t arrow.DataType) arrow.Array {
	low := make([]T, decimals.Len())
	for i, n := range schema.Values[decimal128.Num](decimals) {
		low[i] = T(n.LowBits())
	}
	return schema.WrapValues(t, low, nil)
}

func appendPlain(dst []byte, columns []arrow.Array) []byte {
	start, bits := len(dst), 0
	for _, column := range columns {
		switch column := column.(type) {
		case *array.Int32, *array.Date32, *array.Float32:
			dst = append(dst, arrow.Int32Traits.CastToBytes(schema.Values[int32](column))...)
		case *array.Int64, *array.Timestamp, *array.Float64:
			dst = append(dst, arrow.Int64Traits.CastToBytes(schema.Values[int64](column))...)
		case *array.Decimal128:
			for _, n := range column.Values() {
				dst = appendDecimal(dst, n)
			}
		case *array.Boolean:
			dst = append(dst, make([]byte, (bits+column.Len()+7)/8-(bits+7)/8)...)
			if column.Len() > 0 {
				bitutil.CopyBitmap(column.Data().Buffers()[1].Bytes(), column.Data().Offset(), column.Len(), dst[start:], bits)
			}
			bits += column.Len()
		default:
			dst = appendPlainTexts(dst, schema.TextsOf(column))
		}
	}
	return dst
}

func appendPlainTexts(dst []byte, texts schema.Texts) []byte {
	at, rows := len(dst), len(texts.Offsets)-1
	end := at + 4*rows + int(texts.Offsets[rows]-texts.Offsets[0])
	dst = slices.Grow(dst, end-at+slack)[:end+slack]
	for row := range rows {
		text, length := texts.Data[texts.Offsets[row]:], int(texts.Offsets[row+1]-texts.Offsets[row])
		binary.LittleEndian.PutUint32(dst[at:], uint32(length))
		copyText(dst[at+4:], text, length)
		at += 4 + length
	}
	return dst[:end]
}

// copyText moves a short text as a fixed block, which is faster. The destination has slack for the surplus.
func copyText(dst, src []byte, length int) {
	if length <= slack && len(src) >= slack {
		block := [slack]byte(src)
		*(*[slack]byte)(dst) = block
	} else {
		copy(dst, src[:length])
	}
}

func appendDecimal(dst []byte, n decimal128.Num) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, uint64(n.HighBits())), n.LowBits())
}

// bounds returns the least and the greatest value as statistics hold them, or nil if there are none to give.
// Readers skip row groups by them.
func bounds(columns []arrow.Array) (least, most []byte) {
	columns = slices.DeleteFunc(slices.Clone(columns), func(column arrow.Array) bool { return column.Len() == 0 })
	if len(columns) == 0 {
		return nil, nil
	}
	switch columns[0].DataType().ID() {
	case arrow.INT32, arrow.DATE32:
		return numberBounds[int32](columns)
	case arrow.INT64, arrow.TIMESTAMP:
		return numberBounds[int64](columns)
	case arrow.FLOAT32:
		return numberBounds[float32](columns)
	case arrow.FLOAT64:
		return numberBounds[float64](columns)
	case arrow.DECIMAL128:
		var ends []decimal128.Num
		for _, column := range columns {
			values := schema.Values[decimal128.Num](column)
			ends = append(ends, slices.MinFunc(values, decimal128.Num.Cmp), slices.MaxFunc(values, decimal128.Num.Cmp))
		}
		return appendDecimal(nil, slices.MinFunc(ends, decimal128.Num.Cmp)), appendDecimal(nil, slices.MaxFunc(ends, decimal128.Num.Cmp))
	case arrow.STRING, arrow.BINARY:
		return textBounds(columns)
	}
	return nil, nil
}

func numberBounds[T int32 | int64 | float32 | float64](columns []arrow.Array) (least, most []byte) {
	low := schema.Values[T](columns[0])[0]
	high := low
	for _, column := range columns {
		for _, value := range schema.Values[T](column) {
			switch {
			case value >= low && value <= high:
			case value > high:
				high = value
			case value < low:
				low = value
			default: // NaN, on whose place readers differ
				return nil, nil
			}
		}
	}
	// The format wants a zero to bound both zeros.
	if low == 0 {
		low = T(math.Copysign(0, -1))
	}
	if high == 0 {
		high = 0
	}
	// Numbers of a fixed size always encode.
	least, _ = binary.Append(nil, binary.LittleEndian, low)
	most, _ = binary.Append(nil, binary.LittleEndian, high)
	return least, most
}

func textBounds(columns []arrow.Array) (least, most []byte) {
	const longest = 256
	least = schema.TextsOf(columns[0]).At(0)
	most = least
	for _, column := range columns {
		texts := schema.TextsOf(column)
		for row := range column.Len() {
			if text := texts.At(row); bytes.Compare(text, least) < 0 {
				least = text
			} else if bytes.Compare(text, most) > 0 {
				most = text
			}
		}
	}
	if len(least) > longest || len(most) > longest || len(most) == 0 {
		return nil, nil
	}
	return least, most
}
