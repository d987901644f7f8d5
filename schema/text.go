package schema

import (
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
)

// Quote returns a value as a message shows it: in quotes, and shortened if long.
func Quote(text []byte) string {
	const longest = 48
	if len(text) <= longest {
		return strconv.Quote(string(text))
	}
	end := longest
	for end > longest-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return strconv.Quote(string(text[:end]) + "...")
}

// valueError says what is wrong with a value, which it quotes first.
type valueError struct {
	value   string
	problem string
}

func (e *valueError) Error() string { return e.value + " " + e.problem }

func badValue(text []byte, problem string) error { return &valueError{Quote(text), problem} }

// AppendParsed adds the value that text spells, as AppendText would write it or
// in any other spelling with one meaning. The zone applies to times without
// one; nil is UTC. After an error the builder is unchanged.
func (b *Builder) AppendParsed(text []byte, zone *time.Location) error {
	return b.AppendFormatted(text, &TimeFormat{Zone: zone})
}

// AppendFormatted is AppendParsed with more said about dates and times.
func (b *Builder) AppendFormatted(text []byte, times *TimeFormat) error {
	switch b.kind {
	case arrow.STRING:
		if err := CheckUTF8(text); err != nil {
			return err
		}
		b.AppendBytes(text)
		return nil
	case arrow.INT64:
		value, err := ParseLong(text)
		return appendUnless(err, &b.Int64s, value)
	case arrow.INT32:
		value, err := ParseInt(text)
		return appendUnless(err, &b.Int32s, value)
	case arrow.FLOAT64:
		value, err := ParseDouble(text)
		return appendUnless(err, &b.Float64s, value)
	case arrow.FLOAT32:
		value, err := ParseFloat(text)
		return appendUnless(err, &b.Float32s, value)
	case arrow.BOOL:
		value, err := ParseBoolean(text)
		return appendUnless(err, &b.Bools, value)
	case arrow.TIMESTAMP:
		value, err := times.ParseTime(b.Type, text)
		return appendUnless(err, &b.Int64s, value)
	case arrow.DATE32:
		value, err := times.Date(text)
		return appendUnless(err, &b.Int32s, value)
	case arrow.DECIMAL128:
		t := b.Type.(*arrow.Decimal128Type)
		value, err := ParseDecimal(text, int(t.Precision), int(t.Scale))
		return appendUnless(err, &b.Decimals, value)
	case arrow.BINARY:
		data, err := base64.StdEncoding.AppendDecode(b.Data, text)
		if err != nil {
			return badValue(text, "is not base64")
		}
		b.Data = data
		b.EndText()
		return nil
	}
	return fmt.Errorf("%s is plain text, not a %s", Quote(text), TypeName(b.Type))
}

func appendUnless[T any](err error, values *[]T, value T) error {
	if err == nil {
		*values = append(*values, value)
	}
	return err
}

// CheckUTF8 returns an error unless text may go into a string column.
func CheckUTF8(text []byte) error {
	if !utf8.Valid(text) {
		return badValue(text, "is not valid UTF-8")
	}
	return nil
}

// AppendText appends one value as plain text: bytes as base64, lists and
// structs as JSON, and nothing for a null.
func AppendText(dst []byte, column arrow.Array, row int) []byte {
	if column.IsNull(row) {
		return dst
	}
	switch column := column.(type) {
	case *Coded:
		return AppendText(dst, column.Dictionary.Values, int(column.Codes[row]))
	case *array.String:
		return append(dst, column.Value(row)...)
	case *array.Int64:
		return AppendLong(dst, column.Value(row))
	case *array.Int32:
		return AppendLong(dst, int64(column.Value(row)))
	case *array.Float64:
		return AppendDouble(dst, column.Value(row), 64)
	case *array.Float32:
		return AppendDouble(dst, float64(column.Value(row)), 32)
	case *array.Boolean:
		return strconv.AppendBool(dst, column.Value(row))
	case *array.Timestamp:
		return AppendTime(dst, column.DataType(), int64(column.Value(row)))
	case *array.Date32:
		return AppendDate(dst, int32(column.Value(row)))
	case *array.Decimal128:
		return AppendDecimal(dst, column.Value(row), int(column.DataType().(*arrow.Decimal128Type).Scale))
	case *array.Binary:
		return base64.StdEncoding.AppendEncode(dst, column.Value(row))
	}
	return AppendJSON(dst, column, row)
}

// AppendChecksum adds a few letters and digits that depend on every value of a row.
func AppendChecksum(dst []byte, record arrow.Record, row int) []byte {
	start := len(dst)
	for _, column := range record.Columns() {
		dst = append(AppendText(dst, column, row), 0)
	}
	return strconv.AppendUint(dst[:start], uint64(crc32.ChecksumIEEE(dst[start:])), 36)
}
