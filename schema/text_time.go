package schema

import (
	"errors"
	"fmt"
	"time"
)

const (
	secondsPerDay   = 86400
	microsPerSecond = 1_000_000
	microsPerDay    = secondsPerDay * microsPerSecond
)

// ErrAmbiguousDate is wrapped by the error for a date such as 01/02/2024 or 31/01/24.
var ErrAmbiguousDate = errors.New("can be read as more than one date; say which with date_format, such as dd/MM/yyyy")

// SpellingError is the fault of text that is no date or time in any known spelling.
type SpellingError struct {
	Value string // as Quote gives it
	Kind  string // "date" or "timestamp"
}

func (e *SpellingError) Error() string {
	return e.Value + " is not a " + e.Kind + " in a known spelling; describe it with date_format"
}

// DateOrder says which of day and month comes first in a date that ends with its year.
type DateOrder uint8

// The orders. With UnknownOrder, a date with dots has its day first, and any other must show its order.
const (
	UnknownOrder DateOrder = iota
	DayFirst
	MonthFirst
)

// TimeFormat says how dates and times are written. Its zero value reads every
// spelling that has one meaning.
type TimeFormat struct {
	// Zone applies to times written without one. Nil is UTC.
	Zone *time.Location
	// Pattern, if set, is the spelling to expect. ISO 8601 is still read where the pattern does not fit.
	Pattern *DatePattern
	Order   DateOrder
	// DropNanos drops the digits of a time beyond those that its type holds, which must otherwise be zeros.
	DropNanos bool
}

// NewTimeFormat returns the format with the given pattern, which may be empty.
func NewTimeFormat(pattern string, zone *time.Location) (format TimeFormat, err error) {
	format.Zone = zone
	if pattern != "" {
		format.Pattern, err = CompileDatePattern(pattern)
	}
	return format, err
}

// IsUTC reports whether a time without a zone is in UTC.
func (f *TimeFormat) IsUTC() bool { return f.Zone == nil || f.Zone == time.UTC }

// ParseDate reads a date as days since 1970. A time of day is allowed only if it is midnight.
func ParseDate(text []byte) (int32, error) { return (&TimeFormat{}).Date(text) }

// ParseTimestamp reads an instant as microseconds since 1970. The zone applies
// to text without one; nil is UTC. Digits finer than a microsecond must be zeros.
func ParseTimestamp(text []byte, zone *time.Location) (int64, error) {
	return (&TimeFormat{Zone: zone}).Timestamp(text)
}

// Date is ParseDate in this format.
func (f *TimeFormat) Date(text []byte) (int32, error) {
	m, err := f.read(text, "date")
	if err == nil && (m.micros != 0 || m.nanos != 0 || m.tooFine) {
		return 0, badValue(text, "has a time of day, which a date cannot hold; declare a timestamp")
	}
	return m.days, err
}

// Timestamp is ParseTimestamp in this format.
func (f *TimeFormat) Timestamp(text []byte) (int64, error) {
	m, err := f.read(text, "timestamp")
	if err != nil {
		return 0, err
	}
	// A pattern that spells out more than six digits asks for them to be dropped.
	if (m.nanos != 0 || m.tooFine) && !f.DropNanos && !m.patterned {
		return 0, fmt.Errorf("%s %w", Quote(text), ErrNanoseconds)
	}
	return m.instant(f.Zone), nil
}

func (f *TimeFormat) read(text []byte, kind string) (moment, error) {
	if f.Pattern != nil {
		if m, ok := f.Pattern.read(text); ok {
			return m, nil
		}
	}
	if m, ok := readISO(text); ok {
		return m, nil
	}
	order := f.Order
	if f.Pattern != nil {
		// One pattern serves all columns, so for those of the other type it only tells the order.
		order = f.Pattern.order
		if f.Pattern.timed == (kind == "timestamp") {
			return moment{}, f.Pattern.mismatch(text)
		}
	}
	var s spelling
	if !s.scan(text) {
		if _, _, number := shortNumber(text); number {
			return moment{}, badValue(text, "is a number, not a "+kind+"; declare a number and convert it, "+
				"format a spreadsheet's cells as dates, or give a date_format such as ddMMyyyy")
		}
		return moment{}, &SpellingError{Quote(text), kind}
	}
	if s.shortYear || !s.resolveOrder(order) {
		return moment{}, fmt.Errorf("%s %w", Quote(text), ErrAmbiguousDate)
	}
	m, ok := s.moment()
	if !ok {
		return moment{}, badValue(text, "is not a valid "+kind)
	}
	return m, nil
}

// moment is a date and a time of day as they were written.
type moment struct {
	micros int64 // since midnight
	days   int32
	offset int32 // seconds east of UTC
	nanos  int16 // after micros
	zoned  bool
	// tooFine says that digits other than zeros followed the nanoseconds.
	tooFine   bool
	patterned bool
}

func (m *moment) local() int64 { return int64(m.days)*microsPerDay + m.micros }

func (m *moment) instant(zone *time.Location) int64 {
	local := m.local()
	if m.zoned {
		return local - int64(m.offset)*microsPerSecond
	}
	return FromLocal(local, zone)
}

// FromLocal returns the instant at which a zone's clocks show a time, both in
// microseconds since 1970. As in Java, a time that occurs twice is the earlier
// one, and a time that the clocks skip moves forward by the gap.
func FromLocal(local int64, zone *time.Location) int64 {
	if zone == nil || zone == time.UTC {
		return local
	}
	offsetAt := func(instant int64) int64 {
		_, seconds := time.UnixMicro(instant).In(zone).Zone()
		return int64(seconds) * microsPerSecond
	}
	before := offsetAt(local - microsPerDay)
	if after := offsetAt(local - before); after != before && offsetAt(local-after) == after {
		return local - after
	}
	return local - before
}

// ISODate reads a date such as 2024-01-31 from the start of text, as days since 1970.
func ISODate(text []byte) (days int32, ok bool) {
	if len(text) < 10 || text[4] != '-' || text[7] != '-' {
		return 0, false
	}
	century, year := twoDigits(text, 0), twoDigits(text, 2)
	days, ok = daysOf(century*100+year, twoDigits(text, 5), twoDigits(text, 8))
	return days, ok && year >= 0
}

// readISO reads 2024-01-31, with or without a time such as T10:15:00.123 and a zone such as Z or +01:00.
func readISO(text []byte) (m moment, ok bool) {
	m.days, ok = ISODate(text)
	if !ok || len(text) == 10 {
		return m, ok
	}
	if len(text) < 19 || text[10] != 'T' && text[10] != ' ' || text[13] != ':' || text[16] != ':' {
		return m, false
	}
	hour, minute, second := twoDigits(text, 11), twoDigits(text, 14), twoDigits(text, 17)
	if uint(hour) > 23 || uint(minute) > 59 || uint(second) > 59 {
		return m, false
	}
	m.micros = int64(hour*3600+minute*60+second) * microsPerSecond
	rest := text[19:]
	if len(rest) > 1 && rest[0] == '.' && isDigit(rest[1]) {
		var digits []byte
		digits, rest = cutDigits(rest[1:])
		nanos, exact := fractionNanos(digits)
		m.micros, m.nanos, m.tooFine = m.micros+int64(nanos/1000), int16(nanos%1000), !exact
	}
	if len(rest) == 0 || len(rest) == 1 && rest[0] == 'Z' {
		m.zoned = len(rest) == 1
		return m, true
	}
	offset, rest, ok := cutOffset(rest)
	m.offset, m.zoned = int32(offset), true
	return m, ok && len(rest) == 0
}

// twoDigits returns -1 unless there are two digits at i.
func twoDigits(text []byte, i int) int {
	if i+1 >= len(text) || !isDigit(text[i]) || !isDigit(text[i+1]) {
		return -1
	}
	return int(text[i]-'0')*10 + int(text[i+1]-'0')
}

func fractionNanos(digits []byte) (nanos int, exact bool) {
	kept := min(len(digits), 9)
	exact = true
	for _, c := range digits[kept:] {
		exact = exact && c == '0'
	}
	return valueOf(digits[:kept]) * int(powersOfTen[9-kept]), exact
}

func valueOf(digits []byte) (n int) {
	for _, c := range digits {
		n = n*10 + int(c-'0')
	}
	return n
}

// cutOffset reads +1, +01, +0100 or +01:00 as seconds.
func cutOffset(text []byte) (offset int, rest []byte, ok bool) {
	negative, unsigned := cutSign(text)
	digits, rest := cutDigits(unsigned)
	hours, minutes := valueOf(digits), 0
	switch {
	case len(unsigned) == len(text) || len(digits) == 0 || len(digits) == 3 || len(digits) > 4:
		return 0, nil, false
	case len(digits) == 4:
		hours, minutes = hours/100, hours%100
	case len(rest) >= 3 && rest[0] == ':':
		minutes, rest = twoDigits(rest, 1), rest[3:]
	}
	offset = hours*3600 + minutes*60
	if negative {
		offset = -offset
	}
	return offset, rest, hours <= 23 && uint(minutes) <= 59
}

var daysBefore = [...]uint16{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365}

// daysOf returns the days since 1970 of a date in the years 0 to 9999, if it exists.
func daysOf(year, month, day int) (int32, bool) {
	if uint(year) > 9999 || uint(month-1) > 11 || day < 1 {
		return 0, false
	}
	if day > int(daysBefore[month]-daysBefore[month-1]) && (month != 2 || day != 29 || year%4 != 0 || year%100 == 0 && year%400 != 0) {
		return 0, false
	}
	y := uint32(year + 400) // the last year whose leap day has passed, kept positive
	if month <= 2 {
		y--
	}
	const daysTo1970 = 719625
	return int32(year*365 + int(y/4-y/100+y/400) + int(daysBefore[month-1]) + day - daysTo1970), true
}

// The days since 1970 that have a year of four digits.
const firstPlainDay, lastPlainDay = -719528, 2932896

// AppendDate appends days since 1970 as 2024-01-31.
func AppendDate(dst []byte, days int32) []byte {
	t := time.Unix(int64(days)*secondsPerDay, 0).UTC()
	if days < firstPlainDay || days > lastPlainDay {
		return t.AppendFormat(dst, time.DateOnly)
	}
	year, month, day := t.Date()
	const dashes = ('0'-'-')<<32 | ('0'-'-')<<56
	dst = appendWord(dst, eightDigits(uint64(year*10000+int(month)*10))|zeroDigits-dashes, 8)
	return append(dst, byte('0'+uint(day)/10), byte('0'+uint(day)%10))
}

// AppendTimestamp appends microseconds since 1970 in RFC 3339, in UTC, with as
// many digits of fraction as are needed.
func AppendTimestamp(dst []byte, micros int64) []byte {
	days, rest := splitDays(micros)
	return appendClock(append(AppendDate(dst, days), 'T'), rest)
}

func splitDays(micros int64) (days int32, sinceMidnight uint64) {
	whole, rest := micros/microsPerDay, micros%microsPerDay
	if rest < 0 {
		whole, rest = whole-1, rest+microsPerDay
	}
	return int32(whole), uint64(rest)
}
