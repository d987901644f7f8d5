package infer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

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

// A double keeps this many decimal digits whatever they are.
const doubleDigits = 15

// values chooses the type of a column from its texts.
type values struct {
	seen bool
	// possible has the types that all values so far fit. With none, the column is a string.
	possible        kinds
	whole, fraction int // the most digits before and after the point, in plain numbers
	// inexact says that some number is written as doubles are, so that a decimal would gain nothing.
	inexact bool
	// Dates such as 01/02/2024 can be read only if another shows which part is the day.
	ambiguousDate, clearDate bool
	nanoseconds              bool
}

func (s *values) allow(possible kinds) {
	if s.seen {
		possible &= s.possible
	}
	s.seen, s.possible = true, possible
}

// A leading zero marks a code, not a number.
var numberPattern = regexp.MustCompile(`^[-+]?(0|[1-9]\d*)(?:\.(\d+))?([eE][-+]?\d+)?$`)

// addText takes a value that may be of any of the allowed kinds.
func (s *values) addText(text string, allowed kinds) {
	var possible kinds
	if match := numberPattern.FindStringSubmatch(text); match != nil {
		s.whole, s.fraction = max(s.whole, len(match[1])), max(s.fraction, len(match[2]))
		s.inexact = s.inexact || match[3] != "" || len(match[2]) > 9
		if _, err := schema.ParseLong([]byte(text)); err == nil && match[2]+match[3] == "" {
			possible = isLong
		}
		possible |= isNumber
	} else if strings.EqualFold(text, "true") || strings.EqualFold(text, "false") {
		possible = isBoolean
	} else if _, err := schema.ParseTimestamp([]byte(text), time.UTC); errors.Is(err, schema.ErrNanoseconds) {
		possible, s.nanoseconds = isTimestamp, true
	} else if err == nil || errors.Is(err, schema.ErrAmbiguousDate) {
		order, _ := schema.OrderOf([]byte(text))
		s.ambiguousDate, s.clearDate = s.ambiguousDate || err != nil, s.clearDate || order != schema.UnknownOrder
		if possible = isTimestamp; !strings.Contains(text, ":") {
			possible |= isDate
		}
	}
	s.allow(possible & allowed)
}

func (s *values) typeName() string {
	switch {
	case s.possible&isBoolean != 0:
		return "boolean"
	case s.possible&isLong != 0:
		return "long"
	case s.possible&isNumber != 0 && s.whole+s.fraction > doubleDigits && s.whole+s.fraction <= schema.MaxPrecision && !s.inexact:
		return fmt.Sprintf("decimal(%d,%d)", schema.MaxPrecision, s.fraction)
	case s.possible&isNumber != 0:
		return "double"
	case s.possible&isDate != 0:
		return "date"
	case s.possible&isTimestamp != 0:
		return "timestamp"
	}
	return "string"
}

// typeNode writes the type for a job file. Settles says that the reader takes the order of a date from others.
func (s *values) typeNode(settles bool) *yaml.Node {
	node := scalar(s.typeName())
	if !s.seen {
		node.LineComment = "no value seen"
	} else if s.possible&isTimestamp != 0 && s.ambiguousDate && (!settles || !s.clearDate) {
		node.LineComment = "day or month first? Say which, as in format: {date_format: dd/MM/yyyy}"
	}
	return node
}
