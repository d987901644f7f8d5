package postgres

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/schema"
)

// The server counts time from the year 2000.
const (
	epochDays   = 10957
	epochMicros = epochDays * 86400 * 1_000_000
)

var errTimeRange = errors.New("the time is outside the server's range")

// binaryValue returns nil for a type that is left to the text format. The values have the column's exactType.
func (e *encoder) binaryValue(c *column, values arrow.Array) appender {
	be := binary.BigEndian
	switch {
	case c.takesText || c.typeOID == pgtype.JSONOID:
		return e.textValue(c, values)
	case c.typeOID == pgtype.JSONBOID:
		const version = 1
		text := e.textValue(c, values)
		return func(dst []byte, row int) ([]byte, error) { return text(append(dst, version), row) }
	}
	switch c.typeOID {
	case pgtype.BoolOID:
		flags := values.(*array.Boolean)
		return func(dst []byte, row int) ([]byte, error) {
			if flags.Value(row) {
				return append(dst, 1), nil
			}
			return append(dst, 0), nil
		}
	case pgtype.Int2OID:
		numbers := schema.Values[int32](values)
		return func(dst []byte, row int) ([]byte, error) {
			if n := numbers[row]; n != int32(int16(n)) {
				return nil, fmt.Errorf("%d is out of range for smallint", n)
			}
			return be.AppendUint16(dst, uint16(numbers[row])), nil
		}
	case pgtype.Int4OID, pgtype.Float4OID:
		words := schema.Values[int32](values)
		return func(dst []byte, row int) ([]byte, error) { return be.AppendUint32(dst, uint32(words[row])), nil }
	case pgtype.Int8OID, pgtype.Float8OID:
		words := schema.Values[int64](values)
		return func(dst []byte, row int) ([]byte, error) { return be.AppendUint64(dst, uint64(words[row])), nil }
	case pgtype.ByteaOID:
		texts := schema.TextsOf(values)
		return func(dst []byte, row int) ([]byte, error) { return append(dst, texts.At(row)...), nil }
	case pgtype.DateOID:
		days := schema.Values[int32](values)
		return func(dst []byte, row int) ([]byte, error) {
			if days[row] <= math.MinInt32+epochDays {
				return nil, errTimeRange
			}
			return be.AppendUint32(dst, uint32(days[row]-epochDays)), nil
		}
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		stored := e.timeValue(c, values)
		return func(dst []byte, row int) ([]byte, error) {
			micros, err := stored(row)
			if micros <= math.MinInt64+epochMicros {
				return nil, errTimeRange
			}
			return be.AppendUint64(dst, uint64(micros-epochMicros)), err
		}
	case pgtype.NumericOID:
		if t, ok := values.DataType().(*arrow.Decimal128Type); ok {
			numbers := schema.Values[decimal128.Num](values)
			return func(dst []byte, row int) ([]byte, error) { return appendNumeric(dst, numbers[row], int(t.Scale)), nil }
		}
	}
	return nil
}

// appendNumeric writes digits of base 10,000 that are aligned at the decimal point, as numeric_recv
// in the server's numeric.c reads them. The server strips leading and trailing zeros.
func appendNumeric(dst []byte, n decimal128.Num, scale int) []byte {
	var sign uint16
	if n.Sign() < 0 {
		sign, n = 0x4000, n.Negate()
	}
	var digits [12]uint16 // the lowest first
	count, high, low := 0, uint64(n.HighBits()), n.LowBits()
	// The lowest digit has only the decimals that are left over from whole groups of four.
	for divisor := [4]uint64{10000, 10, 100, 1000}[scale%4]; high|low != 0; count, divisor = count+1, 10000 {
		var rest uint64
		high, rest = high/divisor, high%divisor
		low, rest = bits.Div64(rest, low, divisor)
		digits[count] = uint16(rest * (10000 / divisor))
	}
	for _, word := range [...]uint16{uint16(count), uint16(count - (scale+3)/4 - 1), sign, uint16(scale)} {
		dst = binary.BigEndian.AppendUint16(dst, word)
	}
	for i := count - 1; i >= 0; i-- {
		dst = binary.BigEndian.AppendUint16(dst, digits[i])
	}
	return dst
}
