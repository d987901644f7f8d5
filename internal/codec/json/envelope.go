package json

import (
	"errors"
	"fmt"
)

// openEnvelope reads the rows under the envelope's key, if the object at i has it.
func (p *parser) openEnvelope(i, depth int) (end int, found bool) {
	i, more := p.open(i, '}')
	for more {
		var key []byte
		if key, i = p.key(i); i < 0 {
			return i, false
		}
		if c := p.in.At(i); !found && (c == '{' || c == '[') && string(p.name(key)) == p.envelope {
			i, found = p.records(i, depth, false), true
		} else {
			i = p.skip(i, depth)
		}
		if i < 0 {
			return i, false
		}
		i, more = p.next(i, '}')
	}
	return i, found
}

var (
	errHasColumn = errors.New("the object has a column")
	errEnveloped = errors.New("the object has none of the columns")
)

// unlessEnvelope returns the end of the row just read, or fails it if it has none of
// the columns but wraps rows that have, since those would be lost for one row of nulls.
func (p *parser) unlessEnvelope(start, end int) int {
	if p.root.missing < len(p.root.children) {
		return end
	}
	return p.lookForEnvelope(start, end)
}

// lookForEnvelope takes for rows an array, or the object's only member.
func (p *parser) lookForEnvelope(start, end int) int {
	if end < 0 || p.root.kind != routeByName || p.eftl {
		return end
	}
	isColumn := func(key, _ []byte) error {
		if exact, near := p.root.child(key); exact != nil || near != nil {
			return errHasColumn
		}
		return nil
	}
	var envelope []byte
	members, inArray := 0, false
	err := Members(p.in.Slice(start, end), func(key, value []byte) error {
		members++
		row := value
		if first := skipSpace(value, 1); value[0] == '[' {
			row = value[first:endOfValue(value, first, false)]
		}
		if !inArray && errors.Is(Members(row, isColumn), errHasColumn) {
			envelope, inArray = key, value[0] == '['
		}
		return isColumn(key, nil)
	})
	if err != nil || envelope == nil || !inArray && members > 1 {
		return end
	}
	return p.fail(fmt.Errorf("%w, but its member %q has; to read the rows in there, set format: {envelope: %[2]q}", errEnveloped, envelope))
}
