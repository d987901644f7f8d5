package arrow

import (
	"errors"
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// maxText bounds one column of one batch, which a small dictionary could otherwise blow up.
const maxText = 4 * schema.MaxRecordBytes

var errTooMuchText = fmt.Errorf("its batch holds more than the limit of %d MiB of text", maxText>>20)

// scalarCopier converts values that are not null. It leaves the builder unchanged after an error.
func scalarCopier(from arrow.Array, to arrow.DataType, times *schema.TimeFormat) copier {
	if dictionary, ok := from.(*array.Dictionary); ok {
		copyValue := scalarCopier(dictionary.Dictionary(), to, times)
		return func(to *schema.Builder, row int) error { return copyValue(to, dictionary.GetValueIndex(row)) }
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
		t := from.DataType().(*arrow.TimestampType)
		return func(to *schema.Builder, row int) error {
			micros, nanos, err := toMicros(int64(from.Value(row)), t.Unit)
			if err != nil {
				return err
			}
			if t.TimeZone == "" { // a reading of the clocks, not an instant
				micros = schema.FromLocal(micros, times.Zone)
			}
			switch {
			case to.Type.ID() == arrow.TIMESTAMP && (nanos == 0 || times.DropNanos):
				to.Int64s = append(to.Int64s, micros)
				return nil
			case nanos != 0:
				return parse(to, time.UnixMicro(micros).Add(nanos).UTC().AppendFormat(scratch, time.RFC3339Nano))
			}
			return parse(to, schema.AppendTimestamp(scratch, micros))
		}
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

// toMicros also returns how far the time lies after its last whole microsecond.
func toMicros(n int64, unit arrow.TimeUnit) (micros int64, rest time.Duration, err error) {
	if unit == arrow.Nanosecond {
		t := time.Unix(0, n)
		return t.UnixMicro(), time.Duration(t.Nanosecond()) % time.Microsecond, nil
	}
	factor := int64(unit.Multiplier() / time.Microsecond)
	if n > math.MaxInt64/factor || n < math.MinInt64/factor {
		return 0, 0, errors.New("the time is out of range")
	}
	return n * factor, 0, nil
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
