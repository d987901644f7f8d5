package expr

import (
	"slices"
	"strconv"
	"strings"
)

// Meaning returns a text that is equal for expressions that differ only in spelling: in spaces, brackets, quotes, letter case,
// or the alias of an aggregate function. Parameters count by their values. It holds within one process, and is not to be stored.
// A text that is no expression counts as it is written.
func Meaning(text string, params map[string]string) string {
	tree, err := respell(text, params)
	if err == nil {
		return tree.fingerprint()
	}
	for _, name := range sortedKeys(params) {
		text = strings.ReplaceAll(text, ":"+name, strconv.Quote(params[name]))
	}
	return text
}

func respell(text string, params map[string]string) (tree *syntax, err error) {
	defer catch(&err)
	c := newChecker(Scope{})
	tree = parse(text)
	tree.walk(func(s *syntax) {
		name, isAggregate := aggregateNames()[s.text]
		switch {
		case s.kind == columnSyntax || s.kind == fieldSyntax:
			s.text = strings.ToLower(s.text)
		case s.kind == paramSyntax:
			s.alias = params[s.text]
		case s.kind == operatorSyntax && s.text == "==":
			s.text = "="
		case s.kind == operatorSyntax && s.text == "!=":
			s.text = "<>"
		case s.kind == callSyntax && isAggregate:
			c.here = s
			*s = *plainCall(c, name, s)
		}
	})
	return tree, nil
}

// walk visits a node before what it contains, from left to right.
func (s *syntax) walk(visit func(*syntax)) {
	visit(s)
	for _, arg := range s.args {
		arg.walk(visit)
	}
	if s.filter != nil {
		s.filter.walk(visit)
	}
}

// ListAggregates finds the calls that [CompileAggregates] would, without knowing the columns. They have no Args and no Filter.
func ListAggregates(texts []string) (calls []Call, err error) {
	defer catch(&err)
	c := newChecker(Scope{})
	var seen []string
	for column, text := range texts {
		parse(text).walk(func(s *syntax) {
			name, isAggregate := aggregateNames()[s.text]
			if s.kind != callSyntax || !isAggregate {
				return
			}
			c.here = s
			plain := plainCall(c, name, s)
			if key := plain.fingerprint(); !slices.Contains(seen, key) {
				seen = append(seen, key)
				calls = append(calls, Call{Name: name, Distinct: plain.distinct, Text: s.written, Column: column})
			}
		})
	}
	return calls, nil
}
