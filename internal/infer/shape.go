package infer

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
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
)

// A double keeps this many decimal digits whatever they are.
const doubleDigits = 15

// shape is what the values of one column or field have in common.
type shape struct {
	name string
	seen bool
	// mixed says that JSON has more than one of object, array and plain value here, which only a string can hold.
	mixed bool
	// possible has the types that all values so far fit. With none, the column is a string.
	possible        kinds
	whole, fraction int // the most digits before and after the point, in plain numbers
	// inexact says that some number is written as doubles are, so that a decimal would gain nothing.
	inexact bool
	// Dates such as 01/02/2024 can be read only if another shows which part is the day.
	ambiguousDate, clearDate bool
	nanoseconds              bool

	fields  []*shape
	byName  map[string]*shape
	element *shape
}

func (s *shape) field(name string) *shape {
	if s.byName == nil {
		s.byName = map[string]*shape{}
	}
	field := s.byName[name]
	if field == nil {
		field = &shape{name: name}
		s.fields, s.byName[name] = append(s.fields, field), field
	}
	return field
}

func (s *shape) elements() *shape {
	if s.element == nil {
		s.element = new(shape)
	}
	return s.element
}

func (s *shape) allow(possible kinds) {
	if s.seen {
		possible &= s.possible
	}
	s.seen, s.possible = true, possible
}

// A leading zero marks a code, not a number.
var numberPattern = regexp.MustCompile(`^[-+]?(0|[1-9]\d*)(?:\.(\d+))?([eE][-+]?\d+)?$`)

// addText takes a value that may be of any of the allowed kinds.
func (s *shape) addText(text string, allowed kinds) {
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

func (s *shape) typeName() string {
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

// hasNanoseconds reports whether any timestamp at or below the shape is finer than a microsecond.
func (s *shape) hasNanoseconds() bool {
	return s.nanoseconds && s.typeName() == "timestamp" || s.element != nil && s.element.hasNanoseconds() ||
		slices.ContainsFunc(s.fields, (*shape).hasNanoseconds)
}

// node writes the shape as a type in a job file. Settles says that the reader takes the order of a date from others.
func (s *shape) node(settles bool) *yaml.Node {
	switch {
	case s.mixed:
		return scalar("string")
	case s.element != nil:
		return listOf(s.element.node(settles))
	case len(s.fields) > 0:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for _, field := range s.fields {
			mapping.Content = append(mapping.Content, scalar(field.name), field.node(settles))
		}
		return mapping
	}
	node := scalar(s.typeName())
	if !s.seen {
		node.LineComment = "no value seen"
	} else if s.possible&isTimestamp != 0 && s.ambiguousDate && (!settles || !s.clearDate) {
		node.LineComment = "day or month first? Say which, as in format: {date_format: dd/MM/yyyy}"
	}
	return node
}

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func listOf(element *yaml.Node) *yaml.Node {
	if element.Kind == yaml.ScalarNode {
		element.Value = "list<" + element.Value + ">"
		return element
	}
	return &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{element}}
}
