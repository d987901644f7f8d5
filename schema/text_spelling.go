package schema

import (
	"bytes"
	"time"
)

// clock holds the fields of a date and time, not yet checked.
type clock struct {
	year, month, day     int
	hour, minute, second int
	nanos                int
	half                 byte // 'a' or 'p' on a 12-hour clock
	offset               int
	zoned, tooFine       bool
}

func (c *clock) moment() (moment, bool) {
	days, ok := daysOf(c.year, c.month, c.day)
	hour := c.hour
	if c.half != 0 {
		ok = ok && hour <= 12
		hour %= 12
		if c.half == 'p' {
			hour += 12
		}
	}
	micros := int64(hour*3600+c.minute*60+c.second)*microsPerSecond + int64(c.nanos/1000)
	m := moment{micros: micros, days: days, offset: int32(c.offset), nanos: int16(c.nanos % 1000), zoned: c.zoned, tooFine: c.tooFine}
	return m, ok && hour <= 23 && c.minute <= 59 && c.second <= 59
}

// spelling reads dates and times as people and programs write them, without a pattern.
type spelling struct {
	clock
	numbers   [3]struct{ value, width int } // of the date, in the order written
	count     int
	timed     bool
	dotted    bool
	eitherWay bool // month and day hold the first and second number, and may have to be swapped
	shortYear bool
}

// OrderOf returns the order that a date proves: 31/01/2024 has its day first.
// It reports as open a date that is valid in both orders.
func OrderOf(text []byte) (order DateOrder, open bool) {
	var s spelling
	if _, iso := readISO(text); iso || !s.scan(text) || !s.eitherWay || s.shortYear {
		return UnknownOrder, false
	}
	_, monthFirst := daysOf(s.year, s.month, s.day)
	_, dayFirst := daysOf(s.year, s.day, s.month)
	switch {
	case dayFirst == monthFirst:
		return UnknownOrder, dayFirst
	case dayFirst:
		return DayFirst, false
	}
	return MonthFirst, false
}

// resolveOrder puts day and month in their places, or reports that it cannot know them.
func (s *spelling) resolveOrder(order DateOrder) bool {
	if !s.eitherWay {
		return true
	}
	if order == UnknownOrder && s.day <= 12 {
		if s.month <= 12 && s.month != s.day && !s.dotted && s.month*s.day != 0 {
			return false
		}
		order = DayFirst
	}
	if order == DayFirst {
		s.day, s.month = s.month, s.day
	}
	return true
}

func (s *spelling) scan(text []byte) bool {
	const longest = 80
	if len(text) > longest {
		return false
	}
	for len(text) > 0 {
		var ok bool
		switch c := text[0]; {
		case isDigit(c):
			text, ok = s.number(text)
		case isLetter(c):
			text, ok = s.word(text)
		case s.timed && (c == '+' || c == '-'):
			if s.offset != 0 {
				return false
			}
			s.offset, text, ok = cutOffset(text)
			s.zoned = true
		default:
			s.dotted = s.dotted || c == '.' && s.count == 1
			text, ok = cutSeparator(text)
		}
		if !ok {
			return false
		}
	}
	return s.arrange()
}

func cutSeparator(text []byte) ([]byte, bool) {
	switch text[0] {
	case ' ', '/', '-', '.', ',', '\t':
		return text[1:], true
	}
	for _, separator := range [...]string{"\u00a0", "\u202f", "年", "月", "日"} {
		if len(text) >= len(separator) && string(text[:len(separator)]) == separator {
			return text[len(separator):], true
		}
	}
	return nil, false
}

func isLetter(c byte) bool { return toLower(c)-'a' < 26 }

func cutLetters(text []byte) (letters, rest []byte) {
	n := 0
	for n < len(text) && isLetter(text[n]) {
		n++
	}
	return text[:n], text[n:]
}

func (s *spelling) number(text []byte) ([]byte, bool) {
	digits, rest := cutDigits(text)
	switch {
	case len(rest) > 0 && rest[0] == ':':
		return s.timeOfDay(digits, rest)
	case s.count == 0 && s.month == 0 && (len(digits) == 8 || len(digits) == 14): // 20240131, 20240131101500
		s.add(digits[:4])
		s.add(digits[4:6])
		s.add(digits[6:8])
		return text[8:], s.numbers[0].value >= 1400 // a smaller one may be 01021024 with its day first
	case s.count == 3 && len(digits) == 6 && !s.timed:
		s.hour, s.minute, s.second, s.timed = twoDigits(digits, 0), twoDigits(digits, 2), twoDigits(digits, 4), true
		return s.fraction(rest), true
	case s.count == 3 || len(digits) > 4:
		return nil, false
	}
	s.add(digits)
	return rest, true
}

func (s *spelling) add(digits []byte) {
	s.numbers[s.count].value, s.numbers[s.count].width = valueOf(digits), len(digits)
	s.count++
}

func (s *spelling) timeOfDay(hour, rest []byte) ([]byte, bool) {
	minute, rest := cutDigits(rest[1:])
	if s.timed || len(hour) > 2 || len(minute) != 2 {
		return nil, false
	}
	s.hour, s.minute, s.timed = valueOf(hour), valueOf(minute), true
	if len(rest) == 0 || rest[0] != ':' {
		return rest, true
	}
	second, rest := cutDigits(rest[1:])
	s.second = valueOf(second)
	return s.fraction(rest), len(second) == 2
}

func (s *spelling) fraction(text []byte) []byte {
	if len(text) < 2 || text[0] != '.' && text[0] != ',' || !isDigit(text[1]) {
		return text
	}
	digits, rest := cutDigits(text[1:])
	nanos, exact := fractionNanos(digits)
	s.nanos, s.tooFine = nanos, !exact
	return rest
}

func (s *spelling) word(text []byte) ([]byte, bool) {
	word, rest := cutLetters(text)
	is := func(name string) bool { return bytes.EqualFold(word, bytesOf(name)) }
	switch {
	case is("t") || is("at") || is("of") || is("st") || is("nd") || is("rd") || is("th"):
		return rest, s.count > 0 && !s.timed
	case is("z") || is("utc") || is("gmt") || is("ut"):
		s.zoned = true
		return rest, s.timed
	case is("am") || is("pm"):
		s.half = toLower(word[0])
		return rest, s.timed
	case (is("a") || is("p")) && len(rest) >= 2 && rest[0] == '.' && toLower(rest[1]) == 'm':
		s.half = toLower(word[0])
		return rest[2:], s.timed
	case monthNamed(word) > 0 && s.month == 0:
		s.month = monthNamed(word)
		return rest, true
	}
	return rest, isWeekday(word)
}

// abbreviates reports whether word is the name, or at least three letters of its start.
func abbreviates(word []byte, name string) bool {
	return len(word) >= 3 && len(word) <= len(name) && toLower(word[0]) == toLower(name[0]) &&
		bytes.EqualFold(word, bytesOf(name[:len(word)]))
}

func monthNamed(word []byte) int {
	for month := time.January; month <= time.December; month++ {
		if abbreviates(word, month.String()) {
			return int(month)
		}
	}
	return 0
}

func isWeekday(word []byte) bool {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if abbreviates(word, day.String()) {
			return true
		}
	}
	return false
}

// arrange tells the year from the other numbers by its four digits.
func (s *spelling) arrange() bool {
	a, b, c := s.numbers[0], s.numbers[1], s.numbers[2]
	if s.month != 0 {
		if a.width == 4 {
			a, b = b, a
		}
		s.day, s.year, s.shortYear = a.value, b.value, b.width == 2
		return s.count == 2 && a.width <= 2 && (b.width == 4 || s.shortYear)
	}
	if a.width == 4 {
		s.year, s.month, s.day = a.value, b.value, c.value
		return s.count == 3 && b.width <= 2 && c.width <= 2
	}
	s.month, s.day, s.year, s.eitherWay, s.shortYear = a.value, b.value, c.value, true, c.width == 2
	return s.count == 3 && a.width <= 2 && b.width <= 2 && (c.width == 4 || s.shortYear)
}
