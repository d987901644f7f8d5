package infer

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/schema"
)

// kinds is a set of the types that a value could have.
type kinds uint8

const (
	isBoolean kinds = 1 << iota
	isLong
	isNumber
	isDate
	isTimestamp

	anyKind = ^kinds(0)
)

// traits is a set of things that some value of a column has shown.
type traits uint16

const (
	hasFraction  traits = 1 << iota
	hasMinus            // so a plus sign is no part of a code
	likeCode            // +4930123 or 12E3, which are numbers only among others that clearly are
	needsDouble         // an exponent, NaN or infinity
	needsDecimal        // more digits than a double gives back
	dayFirst            // 31/01/2024
	monthFirst          // 01/31/2024
	eitherOrder         // 01/02/2024
	dottedOrder         // 01.02.2024, which has its day first unless the column shows otherwise
	shortYear           // 31/01/24
	zoned               // a time with a zone
	unzoned             // a time without one, or a date
	nanoseconds         // digits that only timestamp(9) holds
	outsideNanos        // a year that timestamp(9) does not hold
)

// A double keeps this many decimal digits whatever they are.
const doubleDigits = 15

// values chooses the type of a column from its texts. Where no type holds them all exactly, it is a string.
type values struct {
	seen bool
	// possible has the types that all values so far fit.
	possible        kinds
	traits          traits
	whole, fraction int // the most digits before and after the point
}

func (s *values) has(t traits) bool { return s.traits&t != 0 }

func (s *values) note(t traits, shown bool) {
	if shown {
		s.traits |= t
	}
}

func (s *values) allow(possible kinds) {
	if s.seen {
		possible &= s.possible
	}
	s.seen, s.possible = true, possible
}

// isText reports whether no further value can make the column anything but a string.
func (s *values) isText() bool { return s.seen && s.possible == 0 }

// add takes a value that may be of any of the allowed kinds.
func (s *values) add(text []byte, allowed kinds) {
	if s.isText() {
		return
	}
	var possible kinds
	switch n, numeric := cutNumber(text); {
	case numeric:
		possible = s.addNumber(text, n, allowed == anyKind)
	case string(text) == "NaN" || string(text) == "Infinity" || string(text) == "-Infinity":
		s.traits |= needsDouble
		possible = isNumber
	case isBool(text):
		possible = isBoolean
	default:
		possible = s.addTime(text)
	}
	s.allow(possible & allowed)
}

func isBool(text []byte) bool {
	return bytes.EqualFold(text, []byte("true")) || bytes.EqualFold(text, []byte("false"))
}

// number is the parts of -12.50e3.
type number struct{ sign, whole, fraction, exponent []byte }

func cutNumber(text []byte) (n number, ok bool) {
	n.sign, text = cutAny(text, "+-")
	n.whole, text = cutDigits(text)
	if len(text) > 1 && text[0] == '.' && isDigit(text[1]) {
		n.fraction, text = cutDigits(text[1:])
	}
	if e, rest := cutAny(text, "eE"); len(e) > 0 {
		_, unsigned := cutAny(rest, "+-")
		if digits, after := cutDigits(unsigned); len(digits) > 0 {
			n.exponent, text = rest, after
		}
	}
	return n, len(text) == 0 && len(n.whole)+len(n.fraction) > 0
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func cutAny(text []byte, pair string) (first, rest []byte) {
	if len(text) > 0 && (text[0] == pair[0] || text[0] == pair[1]) {
		return text[:1], text[1:]
	}
	return nil, text
}

func cutDigits(text []byte) (digits, rest []byte) {
	n := 0
	for n < len(text) && isDigit(text[n]) {
		n++
	}
	return text[:n], text[n:]
}

// addNumber takes whether the format leaves open that the text is a number at all.
func (s *values) addNumber(text []byte, n number, untyped bool) kinds {
	if len(n.whole) > 1 && n.whole[0] == '0' { // a leading zero marks a code
		return 0
	}
	negative := string(n.sign) == "-"
	negativeZero := negative && string(n.whole) == "0" && len(bytes.Trim(n.fraction, "0")) == 0
	s.whole, s.fraction = max(s.whole, len(n.whole)), max(s.fraction, len(n.fraction))
	s.note(hasFraction, len(n.fraction) > 0)
	s.note(hasMinus, negative)
	s.note(likeCode, untyped && (string(n.sign) == "+" || len(n.exponent) > 0 && isDigit(n.exponent[0])))
	s.note(needsDouble, len(n.exponent) > 0)
	if !s.has(needsDecimal) && (len(n.exponent) > 0 || len(n.whole)+len(n.fraction) > doubleDigits) {
		s.note(needsDecimal, !doubleGivesBack(text, n))
	}
	if len(n.fraction)+len(n.exponent) > 0 || negativeZero {
		return isNumber
	}
	if _, err := schema.ParseLong(text); err != nil {
		s.traits |= needsDecimal
		return isNumber
	}
	return isLong | isNumber
}

// doubleGivesBack reports whether the nearest double is written with the same significant digits.
func doubleGivesBack(text []byte, n number) bool {
	value, err := schema.ParseDouble(text)
	back, _ := cutNumber(strconv.AppendFloat(nil, value, 'e', -1, 64))
	significant := func(n number) []byte { return bytes.Trim(append(bytes.Clone(n.whole), n.fraction...), "0") }
	return err == nil && bytes.Equal(significant(n), significant(back))
}

func (s *values) addTime(text []byte) kinds {
	var times schema.TimeFormat
	order, open := schema.OrderOf(text)
	s.note(dayFirst, order == schema.DayFirst)
	s.note(monthFirst, order == schema.MonthFirst)
	_, err := times.Timestamp(text)
	if errors.Is(err, schema.ErrAmbiguousDate) {
		if !open {
			s.traits |= shortYear
			return isTimestamp
		}
		s.traits |= eitherOrder
		times.Order = schema.DayFirst // either will do to see what else the text holds
		_, err = times.Timestamp(text)
	}
	s.note(dottedOrder, open && bytes.IndexByte(text[:min(3, len(text))], '.') >= 0)
	fine := errors.Is(err, schema.ErrNanoseconds)
	if err != nil && !fine {
		return 0
	}
	s.note(nanoseconds, fine)
	if !s.has(outsideNanos) {
		_, err = times.ParseTime(schema.TimestampNano, text)
		s.note(outsideNanos, err != nil)
	}
	if _, err := times.ParseTime(schema.TimestampNTZ, text); errors.Is(err, schema.ErrHasZone) {
		s.traits |= zoned
		return isTimestamp
	}
	s.traits |= unzoned
	if bytes.IndexByte(text, ':') < 0 {
		if _, err := times.Date(text); err == nil {
			return isDate | isTimestamp
		}
	}
	return isTimestamp
}

// choose returns the type, and what a person should know about it. Settles says
// that the reader takes the order of a date from the others in its column.
func (s *values) choose(settles bool) (name, remark string) {
	switch {
	case !s.seen:
		return "string", "no value seen"
	case s.possible&isBoolean != 0:
		return "boolean", ""
	case s.possible&isNumber != 0:
		return s.chooseNumber()
	case s.possible&isTimestamp != 0:
		return s.chooseTime(settles)
	}
	return "string", ""
}

func (s *values) chooseNumber() (name, remark string) {
	switch {
	case s.has(likeCode) && !s.has(hasFraction|hasMinus):
		return "string", ""
	case s.possible&isLong != 0:
		return "long", ""
	case !s.has(needsDecimal):
		return "double", ""
	case !s.has(needsDouble) && s.whole+s.fraction <= schema.MaxPrecision:
		return fmt.Sprintf("decimal(%d,%d)", schema.MaxPrecision, s.fraction), ""
	}
	return "string", "no type of number holds every digit; a double would round"
}

func (s *values) chooseTime(settles bool) (name, remark string) {
	settled := settles && s.has(dayFirst|monthFirst)
	switch {
	case s.has(shortYear):
		return "string", "the year has two digits; to read dates, declare one and set date_format, as in dd/MM/yy"
	case s.has(dayFirst) && s.has(monthFirst):
		return "string", "some dates have the day first and others the month"
	case !settled && (s.has(eitherOrder) || s.has(dottedOrder) && s.has(monthFirst)):
		return "string", "day or month first? To read dates, declare one and set date_format, as in dd/MM/yyyy"
	case s.possible&isDate != 0:
		return "date", ""
	case s.has(zoned) && s.has(unzoned):
		return "string", "only some times have a zone; a timestamp would give the others the job's timezone"
	case s.has(nanoseconds) && s.has(outsideNanos):
		return "string", "no type of timestamp holds both these years and these digits"
	case s.has(nanoseconds) && s.has(unzoned):
		return "timestamp(9)", "the times have no zone, so the job's timezone applies"
	case s.has(nanoseconds):
		return "timestamp(9)", ""
	case s.has(unzoned):
		return "timestamp_ntz", ""
	}
	return "timestamp", ""
}

// typeNode writes the type for a job file.
func (s *values) typeNode(settles bool) *yaml.Node { return remarked(s.choose(settles)) }

func remarked(text, remark string) *yaml.Node {
	node := scalar(text)
	node.LineComment = remark
	return node
}
