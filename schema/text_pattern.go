package schema

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
)

// DatePattern reads and writes dates and times in one of Java's patterns, such
// as dd/MM/yyyy HH:mm. Names are English. It is safe for concurrent use.
type DatePattern struct {
	source string
	parts  []patternPart
	timed  bool      // it has a time of day
	zoned  bool      // it has a zone or an offset
	order  DateOrder // of its day and month, if they come before the year
}

// patternPart is a run of one letter, or literal text.
type patternPart struct {
	letter  byte
	count   int
	literal string
	// A number has from least to most digits, and is the field with that place in numberLetters.
	least, most, field int
}

const numberLetters = "yMdDHmsS"

func newPart(letter byte, count int) patternPart {
	part := patternPart{letter: letter, count: count, least: 1, most: 2}
	switch letter {
	case 'y', 'u':
		letter, part.least = 'y', 2
		if count != 2 {
			part.least, part.most = 4, 4
		}
	case 'h':
		letter = 'H'
	case 'D':
		part.most = 3
	case 'S':
		part.most = count
	}
	part.field = strings.IndexByte(numberLetters, letter)
	if part.field < 0 || letter == 'M' && count > 2 {
		part.most = 0
	}
	return part
}

// longestRun gives the pattern letters, and how often each may be repeated.
func longestRun(letter byte) int {
	switch letter {
	case 'a':
		return 1
	case 'd', 'H', 'h', 'm', 's':
		return 2
	case 'D', 'X', 'x', 'Z', 'z':
		return 3
	case 'y', 'u', 'M', 'E':
		return 4
	case 'S':
		return 9
	}
	return 0
}

// CompileDatePattern checks a pattern. Text in single quotes is literal.
func CompileDatePattern(pattern string) (*DatePattern, error) {
	p := &DatePattern{source: pattern}
	var letters []byte
	quoted := false
	for rest := pattern; rest != ""; {
		c, n := rest[0], 1
		switch {
		case strings.HasPrefix(rest, "''"):
			p.addLiteral("'")
			n = 2
		case c == '\'':
			quoted = !quoted
		case quoted || !isLetter(c) && c != '[' && c != ']':
			p.addLiteral(rest[:1])
		default:
			n = len(rest) - len(strings.TrimLeft(rest, rest[:1]))
			if n > longestRun(c) {
				return nil, fmt.Errorf("date pattern %q: %q is not supported; use yyyy, MM, dd, HH, hh, mm, ss, SSS, a, "+
					"MMM, EEE, DDD or XXX, and put other letters in single quotes", pattern, rest[:n])
			}
			part := newPart(c, n)
			if last := len(p.parts) - 1; last >= 0 && part.most > 0 && p.parts[last].count > 1 {
				p.parts[last].least = p.parts[last].most // nothing but its length ends it
			}
			p.parts, letters = append(p.parts, part), append(letters, c)
		}
		rest = rest[n:]
	}
	has := func(letter byte) bool { return bytes.IndexByte(letters, letter) >= 0 }
	p.timed = has('H') || has('h')
	p.zoned = bytes.ContainsAny(letters, "XxZz")
	if date := string(bytes.TrimLeft(letters, "E")); strings.HasPrefix(date, "dM") {
		p.order = DayFirst
	} else if strings.HasPrefix(date, "Md") {
		p.order = MonthFirst
	}
	switch {
	case quoted:
		return nil, fmt.Errorf("date pattern %q has a quote that is not closed", pattern)
	case len(letters) == 0:
		return nil, fmt.Errorf("date pattern %q names no part of a date; write one such as dd/MM/yyyy", pattern)
	case has('D') && has('M'):
		return nil, fmt.Errorf("date pattern %q: D is the day of the year; the day of the month is d", pattern)
	case has('m') && has('d') && !has('M') && !p.timed:
		return nil, fmt.Errorf("date pattern %q: m is the minute; the month is M", pattern)
	}
	return p, nil
}

func (p *DatePattern) addLiteral(text string) {
	if last := len(p.parts) - 1; last >= 0 && p.parts[last].letter == 0 {
		p.parts[last].literal += text
		return
	}
	p.parts = append(p.parts, patternPart{literal: text})
}

// Parse reads an instant as microseconds since 1970. The zone applies unless
// the text has one; nil is UTC. A year of two digits lies from 2000 to 2099, and
// digits that the pattern has beyond the microsecond are dropped.
func (p *DatePattern) Parse(text []byte, zone *time.Location) (int64, error) {
	m, ok := p.read(text)
	if !ok {
		return 0, p.mismatch(text)
	}
	return m.instant(zone), nil
}

func (p *DatePattern) mismatch(text []byte) error {
	return badValue(text, "is not a valid date in the pattern "+p.source)
}

func (p *DatePattern) read(text []byte) (moment, bool) {
	var c clock
	numbers := [len(numberLetters)]int{1970, 1, 1, -1}
	text = bytes.TrimSpace(text)
	for i := range p.parts {
		var ok bool
		switch part := &p.parts[i]; {
		case part.most > 0:
			n, size := 0, 0
			for ; size < part.most && size < len(text) && isDigit(text[size]); size++ {
				n = n*10 + int(text[size]-'0')
			}
			if part.letter == 'S' {
				n *= int(powersOfTen[9-size])
			} else if part.field == 0 && size == 2 {
				n += 2000
			}
			numbers[part.field], text, ok = n, text[size:], size >= part.least
		case len(part.literal) == 1 && len(text) > 0:
			text, ok = text[1:], text[0] == part.literal[0]
		case part.letter == 0:
			text, ok = bytes.CutPrefix(text, bytesOf(part.literal))
		default:
			text, ok = part.readName(text, &c)
		}
		if !ok {
			return moment{}, false
		}
	}
	if c.month == 0 {
		c.month = numbers[1]
	}
	dayOfYear := numbers[3]
	c.year, c.day, c.hour, c.minute, c.second, c.nanos = numbers[0], numbers[2], numbers[4], numbers[5], numbers[6], numbers[7]
	if dayOfYear >= 0 {
		year, month, day := time.Date(c.year, 1, dayOfYear, 0, 0, 0, 0, time.UTC).Date()
		c.month, c.day = int(month), day
		if year != c.year {
			return moment{}, false
		}
	}
	m, ok := c.moment()
	m.patterned = true
	return m, ok && len(text) == 0
}

func (part *patternPart) readName(text []byte, c *clock) (rest []byte, ok bool) {
	word, rest := cutLetters(text)
	switch part.letter {
	case 'M':
		c.month = monthNamed(word)
		return rest, c.month > 0
	case 'E':
		return rest, isWeekday(word)
	case 'a':
		if len(word) != 2 || toLower(word[1]) != 'm' {
			return nil, false
		}
		c.half = toLower(word[0])
		return rest, c.half == 'a' || c.half == 'p'
	}
	c.zoned = true
	if len(word) > 0 {
		return rest, string(word) == "Z" || string(word) == "UTC" || string(word) == "GMT"
	}
	c.offset, rest, ok = cutOffset(text)
	return rest, ok
}

// ParseTime is Parse for any of the three timestamp types. It drops no digit.
func (p *DatePattern) ParseTime(t arrow.DataType, text []byte, zone *time.Location) (int64, error) {
	m, ok := p.read(text)
	if !ok {
		return 0, p.mismatch(text)
	}
	return (&TimeFormat{Zone: zone}).fitMoment(t, m, text)
}

// HasZone reports whether the pattern has a zone or an offset, which a timestamp_ntz cannot fill.
func (p *DatePattern) HasZone() bool { return p.zoned }

// Append writes an instant as the zone's clocks show it; nil is UTC.
func (p *DatePattern) Append(dst []byte, micros int64, zone *time.Location) []byte {
	return p.AppendTime(dst, Timestamp, micros, zone)
}

// OnlyDate reports whether all the times of one day are written alike.
func (p *DatePattern) OnlyDate() bool {
	return !slices.ContainsFunc(p.parts, func(part patternPart) bool { return !strings.ContainsRune("\x00yuMdDE", rune(part.letter)) })
}

// AppendTime is Append for any of the three timestamp types. The zone does not apply to a timestamp_ntz.
func (p *DatePattern) AppendTime(dst []byte, of arrow.DataType, value int64, zone *time.Location) []byte {
	t := ToTime(of, value)
	if zone != nil && !IsNTZ(of) {
		t = t.In(zone)
	}
	for i := range p.parts {
		dst = p.parts[i].append(dst, t)
	}
	return dst
}

func (part *patternPart) append(dst []byte, t time.Time) []byte {
	var n int
	switch part.letter {
	case 0:
		return append(dst, part.literal...)
	case 'y', 'u':
		n = t.Year()
		if part.count == 2 {
			n %= 100
		}
	case 'M':
		n = int(t.Month())
		if part.count > 2 {
			return part.appendName(dst, t.Month().String())
		}
	case 'E':
		return part.appendName(dst, t.Weekday().String())
	case 'd':
		n = t.Day()
	case 'D':
		n = t.YearDay()
	case 'H':
		n = t.Hour()
	case 'h':
		n = (t.Hour()+11)%12 + 1
	case 'm':
		n = t.Minute()
	case 's':
		n = t.Second()
	case 'S':
		n = t.Nanosecond() / int(powersOfTen[9-part.count])
	default:
		return t.AppendFormat(dst, part.layout(t))
	}
	if n < 0 || n >= int(powersOfTen[part.count]) {
		return strconv.AppendInt(dst, int64(n), 10)
	}
	return appendPadded(dst, uint64(n), part.count)
}

func (part *patternPart) appendName(dst []byte, name string) []byte {
	if part.count < 4 {
		name = name[:3]
	}
	return append(dst, name...)
}

// layout returns Go's layout for the half of the day or the zone.
func (part *patternPart) layout(t time.Time) string {
	count := part.count
	if _, offset := t.Zone(); count == 1 && offset%3600 != 0 {
		count = 2
	}
	switch part.letter {
	case 'a':
		return "PM"
	case 'z':
		return "MST"
	case 'X':
		return [...]string{"Z07", "Z0700", "Z07:00"}[count-1]
	case 'x':
		return [...]string{"-07", "-0700", "-07:00"}[count-1]
	}
	return "-0700"
}
