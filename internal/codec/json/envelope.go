package json

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/schema"
)

// openEnvelope reads the rows under the envelope's key, if the object at i has it.
func (p *parser) openEnvelope(i, depth int) (end int, found bool) {
	i, more := p.open(i, '}')
	for more {
		var key []byte
		key, i = p.key(i)
		if i < 0 {
			return i, false
		}
		if c := p.in.At(i); (c == '{' || c == '[') && string(p.name(key)) == p.envelope {
			p.setSole(false)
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
	errNoColumns = errors.New("the object has none of the columns")
	errFound     = errors.New("found") // ends a visit of Members
)

func (p *parser) setSole(isSole bool) {
	p.isSole, p.suspectFrom = isSole, len(p.root.children)
	if isSole || p.hasRoutes {
		p.suspectFrom = 0
	}
}

// unlessForeign returns the end of the row just read, or fails it if it is of another shape
// than the schema's, so that its data would be lost for a row of nulls.
func (p *parser) unlessForeign(start, end int) int {
	if p.root.missing < p.suspectFrom {
		return end
	}
	return p.checkShape(start, end)
}

func (p *parser) checkShape(start, end int) int {
	root := p.root
	if end < 0 || root.kind != routeByName || len(root.children) == 0 || p.in.At(p.space(start+1)) == '}' {
		return end
	}
	hasColumns := slices.ContainsFunc(root.children, root.reached)
	if hasColumns && !p.isSole {
		return end
	}
	object := p.in.Slice(start, end)
	switch envelope := p.envelopeIn(object); {
	case envelope != nil && hasColumns:
		return p.fail(fmt.Errorf("the file's only object lacks columns that the rows in its member %q have; "+
			"to read those rows, set format: {envelope: %[1]q}, or else declare the member as a column", envelope))
	case envelope != nil:
		return p.fail(fmt.Errorf("%w, but its member %q has; to read the rows in there, set format: {envelope: %[2]q}",
			errNoColumns, envelope))
	case hasColumns:
		return end
	case p.setNull:
		p.result.Nulled++
		return end
	}
	return p.fail(fmt.Errorf("%w: it has %s; check the schema, or set on_mismatch: set_null to take it for a row of nulls",
		errNoColumns, someKeys(object)))
}

// had reports whether the object that n has read last had the child, in any letter case.
func (n *node) had(child *node) bool { return child.seen == n.visit || child.nearlySeen == n.visit }

// reached reports whether the value that n has read last had a column at or under the child.
func (n *node) reached(child *node) bool {
	if n.kind != routeToAll && !n.had(child) {
		return false
	}
	return child.kind < routeByName || slices.ContainsFunc(child.children, child.reached)
}

// envelopeIn returns the key of an undeclared array, or of the only member, that holds a column which the object lacks.
func (p *parser) envelopeIn(object []byte) (envelope []byte) {
	column := func(key []byte) *node {
		exact, near := p.root.child(key)
		if exact != nil {
			return exact
		}
		return near
	}
	isLacking := func(key, _ []byte) error {
		if child := column(key); child != nil && !p.root.had(child) {
			return errFound
		}
		return nil
	}
	members, inArray := 0, false
	_ = Members(object, func(key, value []byte) error { // the parser has checked the object
		members++
		row := value
		if first := skipSpace(value, 1); value[0] == '[' {
			row = value[first:endOfValue(value, first)]
		}
		if !inArray && column(key) == nil && errors.Is(Members(row, isLacking), errFound) {
			envelope, inArray = key, value[0] == '['
		}
		return nil
	})
	if p.dialect != nil || !inArray && members > 1 {
		return nil
	}
	return envelope
}

func someKeys(object []byte) string {
	const most = 4
	var keys []string
	err := Members(object, func(key, _ []byte) error {
		if len(keys) == most {
			return errFound
		}
		keys = append(keys, schema.Quote(key))
		return nil
	})
	if err != nil {
		keys = append(keys, "and more")
	}
	return strings.Join(keys, ", ")
}
