package arrow

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// maxText bounds one column of one batch, which a small dictionary could otherwise blow up.
const maxText = 4 * schema.MaxRecordBytes

var errTooMuchText = fmt.Errorf("its batch holds more than the limit of %d MiB of text", maxText>>20)

// maxElements does the same for list views, which may all show the same elements.
const maxElements = maxText / 8

var errTooManyElements = fmt.Errorf("its batch holds more than the limit of %d elements of lists", maxElements)

// scalarCopier converts values that are not null. It leaves the builder unchanged after an error.
func scalarCopier(from arrow.Array, meaning, to arrow.DataType, times *schema.TimeFormat) copier {
	if dictionary, ok := from.(*array.Dictionary); ok {
		copyValue := scalarCopier(dictionary.Dictionary(), meaning, to, times)
		return func(to *schema.Builder, row int) error { return copyValue(to, dictionary.GetValueIndex(row)) }
	}
	if bytes, ok := from.(*array.FixedSizeBinary); ok {
		if copyValue := meaningCopier(bytes, meaning, to); copyValue != nil {
			return copyValue
		}
	}
	if whole := integers(from); whole != nil {
		return integerCopier(whole, to)
	}
	if text := texts(from); text != nil {
		return textCopier(text, to, times)
	}
	var scratch []byte
	parse := func(to *schema.Builder, text []byte) error {
		scratch = text[:0]
		return to.AppendFormatted(text, times)
	}
	switch from := from.(type) {
	case *array.Uint64:
		return func(to *schema.Builder, row int) error {
			return parse(to, schema.AppendDecimal(scratch, decimal128.FromU64(from.Value(row)), 0))
		}
	case *array.Date64:
		return func(to *schema.Builder, row int) error {
			days, rest := int64(from.Value(row))/86_400_000, from.Value(row)%86_400_000
			if rest != 0 || days != int64(int32(days)) {
				return fmt.Errorf("%d milliseconds since 1970 is not a date", from.Value(row))
			}
			return parse(to, schema.AppendDate(scratch, int32(days)))
		}
	case *array.Timestamp:
		if to.ID() == arrow.TIMESTAMP {
			return func(to *schema.Builder, row int) error {
				value, err := times.ConvertTime(int64(from.Value(row)), from.DataType(), to.Type)
				if err == nil {
					to.Int64s = append(to.Int64s, value)
				}
				return err
			}
		}
	case *array.Float16:
		floats := make([]float32, from.Len())
		for row := range floats {
			floats[row] = HalfFloat(from.Value(row).Uint16())
		}
		return scalarCopier(schema.WrapValues(schema.Float, floats, nil), schema.Float, to, times)
	case *array.Float32:
		if to.ID() == arrow.FLOAT64 {
			return func(to *schema.Builder, row int) error {
				to.Float64s = append(to.Float64s, float64(from.Value(row)))
				return nil
			}
		}
	}
	if arrow.TypeEqual(from.DataType(), to) && to.ID() != arrow.DECIMAL128 {
		return func(to *schema.Builder, row int) error { to.AppendFrom(from, row); return nil }
	}
	// The rare pairs go through text, and so follow the rules of the text formats.
	return func(to *schema.Builder, row int) error { return parse(to, schema.AppendText(scratch, from, row)) }
}

// unrounded takes a value that a float holds, or that it gives back with the same digits, as it does 0.1.
func unrounded(from arrow.Array, copyValue copier) copier {
	var text, again []byte
	return func(to *schema.Builder, row int) error {
		if err := copyValue(to, row); err != nil {
			return err
		}
		stored := float64(to.Float32s[len(to.Float32s)-1])
		text, again = schema.AppendText(text[:0], from, row), strconv.AppendFloat(again[:0], stored, 'e', -1, 32)
		given, err := strconv.ParseFloat(string(bytes.TrimSpace(text)), 64)
		spelled, _ := strconv.ParseFloat(string(again), 64)
		if err != nil || given == stored || given == spelled || math.IsNaN(given) {
			return nil
		}
		to.Truncate(to.Len() - 1)
		return fmt.Errorf("a float would round %s to %g; use cast(... AS float) if that is meant", text, spelled)
	}
}

// HalfFloat widens a float of 16 bits. The library gets those below 2^-14 wrong.
func HalfFloat(bits uint16) float32 {
	sign, magnitude := uint32(bits>>15)<<31, uint32(bits&0x7fff)<<13
	if bits&0x7c00 == 0x7c00 { // an infinity or NaN
		return math.Float32frombits(sign | 0xff<<23 | magnitude)
	}
	return math.Float32frombits(sign|magnitude) * 0x1p112 // the difference between the exponents' biases
}

func widened[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32](values []T) func(int) int64 {
	return func(row int) int64 { return int64(values[row]) }
}

// integers returns nil unless every value of the column's type is a long.
func integers(column arrow.Array) func(row int) int64 {
	switch column := column.(type) {
	case *array.Int8:
		return widened(column.Int8Values())
	case *array.Int16:
		return widened(column.Int16Values())
	case *array.Int32:
		return widened(column.Int32Values())
	case *array.Int64:
		return widened(column.Int64Values())
	case *array.Uint8:
		return widened(column.Uint8Values())
	case *array.Uint16:
		return widened(column.Uint16Values())
	case *array.Uint32:
		return widened(column.Uint32Values())
	}
	return nil
}

func integerCopier(value func(row int) int64, t arrow.DataType) copier {
	id := t.ID()
	var scratch []byte
	return func(to *schema.Builder, row int) error {
		switch n := value(row); {
		case id == arrow.INT64:
			to.Int64s = append(to.Int64s, n)
		case id == arrow.INT32 && n == int64(int32(n)):
			to.Int32s = append(to.Int32s, int32(n))
		case id == arrow.FLOAT64 && isExactly(float64(n), n):
			to.Float64s = append(to.Float64s, float64(n))
		case id == arrow.FLOAT32 && isExactly(float64(float32(n)), n):
			to.Float32s = append(to.Float32s, float32(n))
		case id == arrow.FLOAT64 || id == arrow.FLOAT32:
			return fmt.Errorf("%d does not fit a %s exactly", n, schema.TypeName(t))
		default:
			scratch = schema.AppendLong(scratch[:0], n)
			return to.AppendParsed(scratch, nil)
		}
		return nil
	}
}

func isExactly(f float64, n int64) bool { return f < 1<<63 && int64(f) == n }

// texts returns nil unless the column holds text, bytes or times of day.
func texts(column arrow.Array) func(row int) []byte {
	switch column := column.(type) {
	case interface{ Value(int) []byte }:
		return column.Value
	case interface{ Value(int) string }:
		return func(row int) []byte {
			text := column.Value(row)
			return unsafe.Slice(unsafe.StringData(text), len(text))
		}
	case *array.Time32, *array.Time64:
		return func(row int) []byte { return []byte(column.ValueStr(row)) }
	}
	return nil
}

func textCopier(value func(row int) []byte, t arrow.DataType, times *schema.TimeFormat) copier {
	return func(to *schema.Builder, row int) error {
		text := value(row)
		switch {
		case len(to.Data)+len(text) > maxText:
			return errTooMuchText
		case t.ID() == arrow.BINARY:
			to.AppendBytes(text)
			return nil
		}
		return to.AppendFormatted(text, times)
	}
}
