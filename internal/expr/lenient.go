package expr

import (
	"fmt"
	"strings"
	"time"

	"github.com/jobrun/jobrun/schema"
)

// lenientField is a run of one letter in a pattern of Java's SimpleDateFormat, or with the letter 0 a character to expect.
type lenientField struct {
	letter byte
	count  int
	text   byte
}

func (f lenientField) isNumber() bool {
	return f.letter != 0 && strings.IndexByte("EaZzX", f.letter) < 0 && (f.letter != 'M' || f.count < 3)
}

func compileLenient(pattern string) (fields []lenientField, err error) {
	quoted := false
	for i := 0; i < len(pattern); i++ {
		switch b := pattern[i]; {
		case strings.HasPrefix(pattern[i:], "''"):
			fields = append(fields, lenientField{text: b})
			i++
		case b == '\'':
			quoted = !quoted
		case quoted || b|0x20 < 'a' || b|0x20 > 'z':
			fields = append(fields, lenientField{text: b})
		case strings.IndexByte("yMdDEaHkKhmsSzZX", b) < 0:
			return nil, fmt.Errorf("date pattern %q has the letter %c, which is not read; put text in single quotes", pattern, b)
		case i > 0 && pattern[i-1] == b:
			fields[len(fields)-1].count++
		default:
			fields = append(fields, lenientField{letter: b, count: 1})
		}
	}
	return fields, nil
}

func (c *checker) lenientTimestamp(args []*node) *node {
	zone, centuryStart := c.Zone, c.RunTime.AddDate(-80, 0, 0)
	return withPattern(schema.Timestamp, compileLenient, func(text string, fields []lenientField) (int64, error) {
		r := lenientReading{rest: text, year: 1970, month: 1, day: 1}
		for i, field := range fields {
			if !r.read(field, i+1 < len(fields) && fields[i+1].isNumber()) {
				return 0, fmt.Errorf("%.60q does not fit the date pattern", text)
			}
		}
		if r.shortYear {
			r.year += centuryStart.Year() / 100 * 100
			if r.instant(zone) < centuryStart.UnixMicro() {
				r.year += 100
			}
		}
		if year := r.local().Year(); year < 1 || year > 9999 {
			return 0, fmt.Errorf("%.60q lies outside the years 1 to 9999", text)
		}
		return r.instant(zone), nil
	})(c, args)
}

// lenientReading is what has been read of a text. Its numbers may lie outside their ranges, and then carry over.
type lenientReading struct {
	rest                                           string
	year, month, day, hour, minute, second, millis int
	afternoon, offset                              int
	shortYear, fullClock, zoned                    bool
}

func (r *lenientReading) local() time.Time {
	hour := r.hour
	if !r.fullClock {
		hour += 12 * r.afternoon
	}
	return time.Date(r.year, time.Month(r.month), r.day, hour, r.minute, r.second, r.millis*int(time.Millisecond), time.UTC)
}

func (r *lenientReading) instant(zone *time.Location) int64 {
	if r.zoned {
		return r.local().UnixMicro() - int64(r.offset)*microsPerSecond
	}
	return schema.FromLocal(r.local().UnixMicro(), zone)
}

// read takes one field. A number has only as many digits as its letters if another follows at once.
func (r *lenientReading) read(field lenientField, abuts bool) (ok bool) {
	if field.letter == 0 {
		return r.skip(field.text)
	}
	before := len(r.rest)
	r.rest = strings.TrimLeft(r.rest, " \t")
	switch field.letter {
	case 'E':
		_, ok = r.name(7, func(i int) string { return time.Weekday(i).String() })
		return ok
	case 'a':
		r.afternoon, ok = r.name(2, func(i int) string { return [...]string{"AM", "PM"}[i] })
		return ok
	case 'Z', 'z', 'X':
		return r.readZone()
	}
	if !field.isNumber() {
		r.month, ok = r.name(12, func(i int) string { return time.Month(i + 1).String() })
		r.month++
		return ok
	}
	width := 9
	if abuts {
		width = field.count - (before - len(r.rest))
	}
	sign := 1
	if r.skip('-') {
		sign, width = -1, width-1
	}
	value, digits := r.number(width)
	r.set(field, sign*value, sign*digits == 2)
	return digits > 0
}

func (r *lenientReading) set(field lenientField, value int, twoDigits bool) {
	switch field.letter {
	case 'y':
		r.year, r.shortYear = value, field.count <= 2 && twoDigits
	case 'M':
		r.month = value
	case 'd':
		r.day = value
	case 'D':
		r.month, r.day = 1, value
	case 'm':
		r.minute = value
	case 's':
		r.second = value
	case 'S':
		r.millis = value
	default:
		r.hour, r.fullClock = value, field.letter == 'H' || field.letter == 'k'
		if field.letter == 'h' && value == 12 || field.letter == 'k' && value == 24 {
			r.hour = 0
		}
	}
}

func (r *lenientReading) skip(b byte) bool {
	found := r.rest != "" && r.rest[0] == b
	if found {
		r.rest = r.rest[1:]
	}
	return found
}

func (r *lenientReading) number(width int) (value, digits int) {
	for digits < width && r.rest != "" && isDigit(r.rest[0]) {
		value, digits, r.rest = value*10+int(r.rest[0]-'0'), digits+1, r.rest[1:]
	}
	return value, digits
}

// name reads one of some names, in full or by its first three letters.
func (r *lenientReading) name(count int, nameOf func(int) string) (index int, ok bool) {
	for i := range count {
		name := nameOf(i)
		for _, length := range [...]int{len(name), min(3, len(name))} {
			if len(r.rest) >= length && strings.EqualFold(r.rest[:length], name[:length]) {
				r.rest = r.rest[length:]
				return i, true
			}
		}
	}
	return 0, false
}

// readZone reads an offset. Of the names it takes only those that mean the same everywhere.
func (r *lenientReading) readZone() bool {
	_, named := r.name(3, func(i int) string { return [...]string{"Z", "GMT", "UTC"}[i] })
	r.zoned = true
	sign := 1
	if r.skip('-') {
		sign = -1
	} else if !r.skip('+') {
		return named
	}
	hours, digits := r.number(2)
	r.skip(':')
	minutes, _ := r.number(2)
	r.offset = sign * (hours*60 + minutes) * 60
	return digits > 0
}
