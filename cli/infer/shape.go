package infer

import (
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

// forms is a set of the things that JSON can have in one place.
type forms uint8

const (
	plainForm forms = 1 << iota
	objectForm
	arrayForm
)

// mostFields is where the keys of an object are taken for data, such as ids, and no longer for names.
const mostFields = 5000

// shape is what the values of one column or field have in common.
type shape struct {
	name string
	values
	forms forms
	// separator is the one that all dates such as 31/01/2024 have, or anySeparator if their spellings differ.
	separator string

	fields  []*shape
	byName  map[string]*shape
	element *shape
}

const anySeparator = "any"

func (s *shape) field(name []byte) *shape {
	field := s.byName[string(name)]
	if field == nil {
		if s.byName == nil {
			s.byName = map[string]*shape{}
		}
		field = &shape{name: string(name)}
		s.fields, s.byName[field.name] = append(s.fields, field), field
	}
	return field
}

func (s *shape) elements() *shape {
	if s.element == nil {
		s.element = new(shape)
	}
	return s.element
}

var yearLast = regexp.MustCompile(`^\d\d?([-/. ])\d\d?([-/. ])\d{4}\b`)

// addValue takes a plain value that may be of any of the allowed kinds.
func (s *shape) addValue(text []byte, allowed kinds) {
	s.add(text, allowed)
	if isISO := len(text) >= 10 && text[4] == '-' && text[7] == '-'; isISO || s.possible&isTimestamp == 0 {
		return
	}
	match := yearLast.FindSubmatch(text)
	if match != nil && match[1][0] == match[2][0] && (s.separator == "" || s.separator == string(match[1])) {
		s.separator = string(match[1])
	} else {
		s.separator = anySeparator
	}
}

// isMixed reports that only the JSON text can hold the values. A list of such is mixed
// too, since as a list of strings it would not tell the number 1 from the list [1].
func (s *shape) isMixed() bool {
	return s.forms&(s.forms-1) != 0 || len(s.fields) > mostFields || s.element != nil && s.element.isMixed()
}

// leaves returns the shapes at or below this one that are plain columns or fields.
func (s *shape) leaves() (leaves []*shape) {
	switch {
	case s.isMixed():
		return nil
	case s.element != nil:
		return s.element.leaves()
	case len(s.fields) == 0:
		return []*shape{s}
	}
	for _, field := range s.fields {
		leaves = append(leaves, field.leaves()...)
	}
	return leaves
}

// dateFormat returns the pattern that some column needs and has proved, unless that would misread another column.
func (s *shape) dateFormat() string {
	var times []*shape
	var needy *shape
	for _, leaf := range s.leaves() {
		settled, _ := leaf.choose(true)
		if settled == "date" || strings.HasPrefix(settled, "timestamp") {
			times = append(times, leaf)
		}
		if unsettled, _ := leaf.choose(false); unsettled != settled && (needy == nil || settled == "date") {
			needy = leaf
		}
	}
	if needy == nil {
		return ""
	}
	separator, order, opposite := needy.separator, []string{"dd", "MM", "yyyy"}, monthFirst
	if needy.has(monthFirst) {
		order, opposite = []string{"MM", "dd", "yyyy"}, dayFirst
	}
	if separator == anySeparator {
		separator = "/"
	}
	for _, leaf := range times {
		// A date must fit the pattern, which tells a timestamp only the order.
		misfits := leaf.possible&isDate != 0 && leaf.separator != "" && leaf.separator != separator
		impliesDayFirst := leaf.has(dottedOrder) && !leaf.has(monthFirst)
		if misfits || leaf.has(opposite) || impliesDayFirst && opposite == dayFirst {
			return ""
		}
	}
	return strings.Join(order, separator)
}

// node writes the shape as a type in a job file. Settles says that a date_format gives the order of dates.
func (s *shape) node(settles bool) *yaml.Node {
	switch {
	case len(s.fields) > mostFields:
		return remarked("string", "as JSON text, since its keys seem to be data")
	case s.isMixed():
		return remarked("string", "as JSON text, since its values differ in shape")
	case s.element != nil:
		return listOf(s.element.node(settles))
	case len(s.fields) > 0:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for _, field := range s.fields {
			mapping.Content = append(mapping.Content, scalar(field.name), field.node(settles))
		}
		return mapping
	}
	return s.typeNode(settles)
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
