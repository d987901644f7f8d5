package xlsx

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// column is one of a batch that is being written.
type column struct {
	schema.Printer
	values arrow.Array
	// days or times is set for a date or a timestamp.
	days  []int32
	times []int64
}

func columnsOf(record arrow.Record) []column {
	columns := make([]column, record.NumCols())
	for i, values := range record.Columns() {
		c := column{Printer: schema.NewPrinter(values, new(schema.TimeFormat)), values: values}
		if id := values.DataType().ID(); id == arrow.DATE32 {
			c.days = schema.Values[int32](values)
		} else if id == arrow.TIMESTAMP {
			c.times = schema.Values[int64](values)
		}
		columns[i] = c
	}
	return columns
}

// appendCell writes a value with its own type if Excel holds it exactly so, and otherwise as text.
func (w *Writer) appendCell(i int, c *column, row int) {
	if serial, style, ok := w.serial(c, row); ok {
		w.text = strconv.AppendFloat(w.text[:0], serial, 'f', -1, 64)
		w.appendValue(i, "", w.text, style)
		return
	}
	w.text = c.Append(w.text[:0], row)
	style, exact := generalStyle, false
	switch t := c.values.DataType().(type) {
	case *arrow.BooleanType:
		w.appendValue(i, ` t="b"`, []byte{"01"[bytes.IndexByte(w.text, 't')+1]}, generalStyle)
		return
	case *arrow.Int32Type, *arrow.Int64Type:
		style, exact = decimalStyle, len(bytes.TrimPrefix(w.text, []byte{'-'})) <= mostDigits
	case *arrow.Decimal128Type:
		style, exact = decimalStyle+min(int(t.Scale), mostDecimals), significantDigits(w.text) <= mostDigits
	case *arrow.Float32Type, *arrow.Float64Type:
		exact = isNormal(w.text)
	}
	if exact {
		w.appendValue(i, "", w.text, style)
	} else {
		w.appendText(i, w.text, textStyle)
	}
}

// significantDigits counts all digits before the point, and no zeros at the end after it.
func significantDigits(number []byte) int {
	whole, fraction, _ := bytes.Cut(bytes.TrimLeft(number, "-0"), []byte{'.'})
	fraction = bytes.TrimRight(fraction, "0")
	if len(whole) == 0 {
		fraction = bytes.TrimLeft(fraction, "0")
	}
	return len(whole) + len(fraction)
}

// isNormal is false for NaN, the infinities, and the numbers near zero that Excel makes 0.
func isNormal(text []byte) bool {
	const smallest = 0x1p-1022
	if bytes.IndexByte(text, '-') < 0 {
		return text[len(text)-1] <= '9'
	}
	number, _ := schema.ParseDouble(text)
	return schema.IsFinite(number) && (number == 0 || number >= smallest || number <= -smallest)
}

// serial returns a date or timestamp as Excel counts it. That is not possible before March 1900, on which programs
// disagree, below a millisecond, or for the second time that a zone's clocks show the same hour.
func (w *Writer) serial(c *column, row int) (days float64, style int, ok bool) {
	var ms int64
	switch t := c.values.DataType(); {
	case c.days != nil:
		ms, style = int64(c.days[row])*millisPerDay, dateStyle
	case c.times != nil:
		at := schema.ToTime(t, c.times[row])
		ms, style = at.UnixMilli(), secondsStyle
		if at.Nanosecond()%int(time.Millisecond) != 0 {
			return 0, 0, false
		} else if at.Nanosecond() != 0 {
			style = millisStyle
		}
		if !schema.IsNTZ(t) {
			_, offset := at.In(cmp.Or(w.Zone, time.UTC)).Zone()
			ms += int64(offset) * 1000
			if schema.FromLocal(ms*1000, w.Zone) != at.UnixMicro() {
				return 0, 0, false
			}
		}
	default:
		return 0, 0, false
	}
	ms += unixFrom1900 * millisPerDay
	return float64(ms) / millisPerDay, style, (leapDay1900+1)*millisPerDay <= ms && ms < (lastDay+unixFrom1900+1)*millisPerDay
}

func (w *Writer) startCell(i int, cellType string, style int) {
	w.data = append(append(append(w.data, `<c r="`...), w.letters[i]...), w.number...)
	w.data = strconv.AppendInt(append(w.data, `" s="`...), int64(style), 10)
	w.data = append(append(w.data, '"'), cellType...)
}

func (w *Writer) appendValue(i int, cellType string, value []byte, style int) {
	w.startCell(i, cellType, style)
	w.data = append(append(append(w.data, "><v>"...), value...), "</v></c>"...)
}

// appendText writes an inline string, which is never taken for a formula and keeps no table in memory.
func (w *Writer) appendText(i int, text []byte, style int) {
	w.startCell(i, ` t="inlineStr"`, style)
	w.data = append(w.data, "><is><t"...)
	if bytes.ContainsAny(text, "\n\t") || len(text) > 0 && (text[0] == ' ' || text[len(text)-1] == ' ') {
		w.data = append(w.data, ` xml:space="preserve"`...)
	}
	w.data = append(appendEscaped(append(w.data, '>'), text), "</t></is></c>"...)
}

// appendEscaped spells what XML cannot hold as _x0001_, and keeps text of that form from being taken for an escape.
func appendEscaped(dst, text []byte) []byte {
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '<':
			dst = append(dst, "&lt;"...)
		case c == '>':
			dst = append(dst, "&gt;"...)
		case c == '&':
			dst = append(dst, "&amp;"...)
		case c == '"':
			dst = append(dst, "&quot;"...)
		case c == '\r':
			dst = append(dst, "&#13;"...)
		case c < ' ' && c != '\n' && c != '\t', c == '_' && startsLikeEscape(text[i:]):
			dst = fmt.Appendf(dst, "_x%04X_", c)
		case c == 0xEF && (bytes.HasPrefix(text[i:], []byte("\uFFFE")) || bytes.HasPrefix(text[i:], []byte("\uFFFF"))):
			character, size := utf8.DecodeRune(text[i:])
			dst, i = fmt.Appendf(dst, "_x%04X_", character), i+size-1
		default:
			dst = append(dst, c)
		}
	}
	return dst
}

// startsLikeEscape leaves the last character aside, since an escape for it would supply the closing underscore.
func startsLikeEscape(text []byte) bool {
	if len(text) < escapeSize || text[1] != 'x' {
		return false
	}
	closed := [escapeSize]byte(text)
	last := closed[escapeSize-1]
	closed[escapeSize-1] = '_'
	_, ok := escapeAt(closed[:])
	return ok && (last == '_' || last < ' ' || last == 0xEF)
}

func lengthInUTF16(text []byte) (length int) {
	for _, character := range string(text) {
		length += utf16.RuneLen(character)
	}
	return length
}
