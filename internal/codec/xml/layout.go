package xml

import (
	"fmt"
	"strings"

	"github.com/jobrun/jobrun/schema"
)

// This file tells an element that is a record from one that holds the records. Its functions
// look ahead on a copy of the scanner, and fail the scanner if they need more text.

// startsWithColumn tells a root that is itself the record, as in <order><id>1</id></order>, by its start.
func (d *decoder) startsWithColumn(s *scanner, root *tag) bool {
	ahead := *s
	var first tag
	columns := &d.columns.root
	hasChild := ahead.child(root, &first, nil)
	isRecord := hasChild && columns.element(first.name) >= 0
	if !isRecord && columns.hasAttributeOf(&ahead, root) {
		isRecord = !hasChild || len(d.survey(&ahead, &first, 1, nil)) == 0
	}
	s.fail(ahead.err)
	return isRecord
}

// wrapsNamesakes reports whether a root with the name of the records holds one of them before any column.
func (d *decoder) wrapsNamesakes(s *scanner, root *tag) (wraps bool) {
	if d.recordPath[0] == "" {
		return false
	}
	ahead := *s
	columns := &d.columns.root
	// A file without records is likelier than one of a single row of nulls.
	wraps = d.bare && len(columns.fills) == 0 && !columns.hasAttributeOf(&ahead, root)
	var child tag
	for ahead.child(root, &child, nil) {
		isNamesake := isNamed(child.name, d.recordPath[0])
		if at := columns.element(child.name); at >= 0 {
			// A plain column of that name, as in <id><id>1</id></id>, has no children.
			wraps = isNamesake && d.columns.isPlain(columns.elements[at]) && ahead.skip(&child, 1)
			break
		}
		wraps = isNamesake
		if wraps {
			break
		}
		ahead.skip(&child, 1)
	}
	s.fail(ahead.err)
	return wraps
}

// isPlain reports whether a node takes nothing but text.
func (g *group) isPlain(n *node) bool {
	for _, i := range n.fills {
		if g.fields[i].members != nil || g.fields[i].item != nil {
			return false
		}
	}
	return len(n.elements) == 0
}

// columnSet has the names of the columns that an element holds as children or attributes.
type columnSet map[string]bool

// survey passes an element and returns its columns. If visit is not nil, it also gets those of each undeclared element inside.
func (d *decoder) survey(s *scanner, element *tag, depth int, visit func(name []byte, held columnSet)) (held columnSet) {
	columns := &d.columns.root
	add := func(n *node) {
		if held == nil {
			held = columnSet{}
		}
		held[n.name] = true
	}
	if depth > schema.MaxDepth {
		s.fail(errTooDeep)
	}
	for list := element.attributes; len(list) > 0; {
		name, _, ok := s.attribute(&list)
		if !ok {
			break
		}
		if at := columns.attribute(name); at >= 0 {
			add(columns.attributes[at])
		}
	}
	var child tag
	for s.child(element, &child, nil) {
		if at := columns.element(child.name); at >= 0 {
			add(columns.elements[at])
			s.skip(&child, depth+1)
		} else if inner := d.survey(s, &child, depth+1, visit); inner != nil && visit != nil {
			visit(child.name, inner)
		}
	}
	return held
}

// hiddenRecords returns an error if the elements that a document's only record passes over look like the real records.
func (d *decoder) hiddenRecords(record []byte, isRoot bool) error {
	s := scanner{data: record}
	var element tag
	s.next(&element, nil)
	// A name settles it, unless the root shares that name with elements inside.
	isNamedRoot := isRoot && len(d.recordPath) == 1
	if d.recordPath != nil && !isNamedRoot || d.recordPath == nil && string(element.name) == defaultRecord {
		return nil
	}
	var candidates []*candidate
	byName := map[string]*candidate{}
	own := d.survey(&s, &element, 1, func(name []byte, held columnSet) {
		if isNamedRoot && !isNamed(name, d.recordPath[0]) {
			return
		}
		c := byName[string(name)]
		if c == nil {
			c = &candidate{name: string(name), held: held}
			candidates, byName[c.name] = append(candidates, c), c
		}
		c.count++
		for column := range held {
			c.held[column] = true
		}
	})
	for _, c := range candidates {
		if s.err != nil || own == nil || !c.rivals(own) {
			continue // the decoder rejects a record that is damaged or has no columns
		}
		outer, inner := string(element.name), c.name
		if strings.EqualFold(outer, inner) {
			outer, inner = "/"+outer, outer+"/"+inner
		}
		return fmt.Errorf("both the element %s and the %q inside it hold columns; say which is a row, with record: %s or record: %s",
			schema.Quote(element.name), c.name, inner, outer)
	}
	return nil
}

// candidate is the undeclared elements of one name that hold columns.
type candidate struct {
	name  string
	count int
	held  columnSet
}

// rivals reports whether the elements have a column that the record lacks, or all of its columns.
// One element that shares one column, as an order's customer has an id too, is no rival.
func (c *candidate) rivals(own columnSet) bool {
	return !own.hasAll(c.held) || len(c.held) == len(own) && (c.count > 1 || len(own) > 1)
}

// kind is the children of the root that have one name.
type kind struct {
	name, first []byte
	repeats     bool
}

// strayRecord returns an error if a child of the root looks like a header or footer that would pass for
// a row: no other has its name, and it is empty or has only some of the columns that another has.
func (d *decoder) strayRecord(kinds []kind) error {
	if len(kinds) < 2 {
		return nil
	}
	held := make([]columnSet, len(kinds))
	isRow := make([]bool, len(kinds)) // or else the decoder rejects it
	for i, k := range kinds {
		s := scanner{data: k.first}
		var element tag
		s.next(&element, nil)
		isBlank := len(trimSpace(element.attributes)) == 0 && (&reading{scanner: s}).isBlank(&element, s.pos)
		held[i] = d.survey(&s, &element, 1, nil)
		isRow[i] = isBlank || held[i] != nil
	}
	for i, stray := range kinds {
		for j, other := range kinds {
			if isRow[i] && !stray.repeats && len(held[i]) < len(held[j]) && held[j].hasAll(held[i]) {
				return fmt.Errorf("the element %s is unlike the %s beside it, and may be a header; "+
					`say which are rows, with record: %s, or with record: "/*/*" for all`,
					schema.Quote(stray.name), schema.Quote(other.name), other.name)
			}
		}
	}
	return nil
}

func (s columnSet) hasAll(others columnSet) bool {
	for column := range others {
		if !s[column] {
			return false
		}
	}
	return true
}
