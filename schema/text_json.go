package schema

import (
	"encoding/binary"
	"math"
	"math/bits"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
)

// AppendJSON appends one value as JSON. NaN and the infinities, for which JSON
// has no number, become strings.
func AppendJSON(dst []byte, column arrow.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, "null"...)
	}
	quoted := false
	switch column := column.(type) {
	case *Coded:
		return AppendJSON(dst, column.Dictionary.Values, int(column.Codes[row]))
	case *array.String:
		return AppendJSONString(dst, bytesOf(column.Value(row)))
	case *array.List:
		dst = append(dst, '[')
		offsets := Offsets(column)
		for i := offsets[row]; i < offsets[row+1]; i++ {
			if i > offsets[row] {
				dst = append(dst, ',')
			}
			dst = AppendJSON(dst, column.ListValues(), int(i))
		}
		return append(dst, ']')
	case *array.Struct:
		dst = append(dst, '{')
		t := column.DataType().(*arrow.StructType)
		for i := range column.NumField() {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = append(AppendJSONString(dst, bytesOf(t.Field(i).Name)), ':')
			dst = AppendJSON(dst, column.Field(i), row)
		}
		return append(dst, '}')
	case *array.Float64:
		quoted = !IsFinite(column.Value(row))
	case *array.Float32:
		quoted = !IsFinite(float64(column.Value(row)))
	case *array.Binary, *array.Date32, *array.Timestamp:
		quoted = true
	}
	if quoted {
		return append(AppendText(append(dst, '"'), column, row), '"')
	}
	return AppendText(dst, column, row)
}

// IsFinite reports whether f is neither NaN nor an infinity.
func IsFinite(f float64) bool { return math.Abs(f) <= math.MaxFloat64 }

// AppendJSONString appends text, which must be valid UTF-8, as a JSON string.
func AppendJSONString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for {
		n := JSONPlainLength(text)
		dst = append(dst, text[:n]...)
		if n == len(text) {
			return append(dst, '"')
		}
		c := text[n]
		text = text[n+1:]
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, '\\', 'n')
		case '\r':
			dst = append(dst, '\\', 'r')
		case '\t':
			dst = append(dst, '\\', 't')
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
}

// JSONPlainLength returns how much of text comes before the first quote, backslash or control character.
func JSONPlainLength(text []byte) int {
	const ones = 0x0101010101010101
	i := 0
	for ; i+8 <= len(text); i += 8 {
		// Flipping bit 1 turns the quote into a space, just above the control characters.
		word := binary.LittleEndian.Uint64(text[i:])
		if marks := ((word ^ ones*2 - ones*0x21) | (word ^ ones*'\\' - ones)) &^ word & (ones * 0x80); marks != 0 {
			return i + bits.TrailingZeros64(marks)/8
		}
	}
	for i < len(text) && text[i] >= ' ' && text[i] != '"' && text[i] != '\\' {
		i++
	}
	return i
}

func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }
