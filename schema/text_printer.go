package schema

import (
	"encoding/binary"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
)

// Printer is AppendText for many rows of one column: it looks at the type once.
type Printer struct {
	column   arrow.Array
	kind     arrow.Type
	validity []byte // nil if no row is null
	offset   int
	int32s   []int32
	int64s   []int64
	float64s []float64
	pattern  *DatePattern
	zone     *time.Location
	plain    bool // the type is Timestamp
	day      int32
	date     [2]uint64 // the text of day, and a T
}

// NewPrinter returns a printer for a column. If times has a pattern, dates are
// written in it, and so are timestamps unless it lacks the time of day. A timestamp_ntz
// does not follow a pattern that has a zone.
func NewPrinter(column arrow.Array, times *TimeFormat) Printer {
	p := Printer{column: column, kind: column.DataType().ID()}
	if column.NullN() > 0 {
		p.validity, p.offset = Validity(column)
	}
	switch p.kind {
	case arrow.INT32:
		p.int32s = Values[int32](column)
	case arrow.INT64:
		p.int64s = Values[int64](column)
	case arrow.FLOAT64:
		p.float64s = Values[float64](column)
	case arrow.DATE32:
		p.int32s, p.pattern = Values[int32](column), times.Pattern
	case arrow.TIMESTAMP:
		p.int64s, p.plain = Values[int64](column), IsTimestamp(column.DataType())
		if times.Pattern != nil && times.Pattern.timed && (!times.Pattern.zoned || !IsNTZ(column.DataType())) {
			p.pattern, p.zone = times.Pattern, times.Zone
		}
	}
	return p
}

// Patterned reports whether the text follows a date pattern, and so may hold any character.
func (p *Printer) Patterned() bool { return p.pattern != nil }

// IsNull reports whether a row is null.
func (p *Printer) IsNull(row int) bool {
	bit := uint(row + p.offset)
	return p.validity != nil && p.validity[bit/8]>>(bit%8)&1 == 0
}

// Append appends a row that is not null.
func (p *Printer) Append(dst []byte, row int) []byte {
	switch p.kind {
	case arrow.INT32:
		return AppendLong(dst, int64(p.int32s[row]))
	case arrow.INT64:
		return AppendLong(dst, p.int64s[row])
	case arrow.FLOAT64:
		return AppendDouble(dst, p.float64s[row], 64)
	case arrow.DATE32:
		if p.pattern != nil {
			return p.pattern.Append(dst, int64(p.int32s[row])*microsPerDay, nil)
		}
		return AppendDate(dst, p.int32s[row])
	case arrow.TIMESTAMP:
		if p.pattern != nil {
			return p.pattern.AppendTime(dst, p.column.DataType(), p.int64s[row], p.zone)
		}
		if !p.plain {
			return AppendTime(dst, p.column.DataType(), p.int64s[row])
		}
		return p.appendTimestamp(dst, p.int64s[row])
	}
	return AppendText(dst, p.column, row)
}

// appendTimestamp spells the date only when it differs from the last row's.
func (p *Printer) appendTimestamp(dst []byte, micros int64) []byte {
	days, rest := splitDays(micros)
	if days != p.day || p.date[0] == 0 {
		if days < firstPlainDay || days > lastPlainDay {
			return AppendTimestamp(dst, micros)
		}
		var text [16]byte
		date := append(AppendDate(text[:0], days), 'T')
		p.day, p.date = days, [2]uint64{binary.LittleEndian.Uint64(date), binary.LittleEndian.Uint64(date[3:]) >> 40}
	}
	return appendClock(appendWord(appendWord(dst, p.date[0], 8), p.date[1], 3), rest)
}
