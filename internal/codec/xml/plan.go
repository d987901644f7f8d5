// Package xml reads and writes rows as XML elements. It expands only the
// predefined entities and character references, and never reads a DTD.
package xml

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Siddhi's names for the elements.
const (
	defaultRoot   = "events"
	defaultRecord = "event"
)

// The names of the fields that take something else than a child or attribute.
const (
	// TextField takes the text of the element itself.
	TextField = "#text"
	// MarkupField takes all that stands between the element's tags, as it is written.
	MarkupField = "#xml"
)

// Options are the settings of the format. All may be left out.
type Options struct {
	// For reading, Record may be a path, such as channel/item, or /order for the root.
	Root, Record string
	// Paths says where a column lies in the record, as in a/b or a/@b.
	Paths map[string]string
	// Attributes names the columns to write as attributes.
	Attributes []string
	Dates      *schema.DatePattern
	// Encoding is what the caller has converted a file from, if anything.
	Encoding string
}

func (o *Options) recordName() string { return cmp.Or(o.Record, defaultRecord) }

// field is a column, a field of a struct or the element of a list. Its Name is the whole path.
type field struct {
	arrow.Field
	kind    arrow.Type
	members *group // of a struct
	item    *field // of a list
	content string // TextField or MarkupField, if it is one
	bytes   int    // the room that a value takes
}

// group is the fields of a record or struct, and the places where they lie.
type group struct {
	fields []field
	root   node
	lists  []int // the fields that are lists
	// first is the position of its fields among those of all groups.
	first int
	nodes map[nodeKey]*node
}

func (g *group) isMarkup(field int) bool { return g.fields[field].content == MarkupField }

type nodeKey struct {
	among *[]*node
	name  string
}

// node is an element or attribute that fills fields, or leads to others that do.
type node struct {
	name       string
	opening    []byte // its start tag, without attributes
	fills      []int
	elements   []*node
	attributes []*node
}

func (n *node) element(name []byte) int { return findNode(n.elements, name) }

// findNode looks for the name as it is, then without its prefix, and then in any letter case.
func findNode(nodes []*node, name []byte) int {
	for i, n := range nodes {
		if n.name == string(name) {
			return i
		}
	}
	name = localName(name)
	found := -1
	for i, n := range slices.Backward(nodes) {
		if n.name == string(name) {
			return i
		} else if len(n.name) == len(name) && strings.EqualFold(n.name, string(name)) {
			found = i
		}
	}
	return found
}

// attribute finds an attribute that belongs to XML itself, such as xsi:type, only by its whole name.
func (n *node) attribute(name []byte) int {
	if text := string(name[:min(len(name), 5)]); text == "xmlns" || strings.HasPrefix(text, "xsi:") {
		return slices.IndexFunc(n.attributes, func(a *node) bool { return a.name == string(name) })
	}
	return findNode(n.attributes, name)
}

func (n *node) hasAttributeOf(s *scanner, element *tag) bool {
	for list := element.attributes; ; {
		name, _, ok := s.attribute(&list)
		if !ok || n.attribute(name) >= 0 {
			return ok
		}
	}
}

// add returns the node of that name among some of the group's, and makes it if need be.
func (g *group) add(nodes *[]*node, name string) *node {
	key := nodeKey{nodes, name}
	if g.nodes[key] == nil {
		g.nodes[key] = &node{name: name, opening: []byte("<" + name + ">")}
		*nodes = append(*nodes, g.nodes[key])
	}
	return g.nodes[key]
}

// planGroup counts the fields of all groups in total.
func planGroup(declared []arrow.Field, prefix string, paths map[string]string, total *int) (*group, error) {
	g := &group{first: *total, nodes: map[nodeKey]*node{}}
	*total += len(declared)
	names := make(map[string]bool, len(declared))
	for _, column := range declared {
		names[column.Name] = true
	}
	for i, column := range declared {
		g.fields = append(g.fields, planField(column, prefix+column.Name, total))
		if g.fields[i].item != nil {
			g.lists = append(g.lists, i)
		}
		_, isNested := column.Type.(arrow.NestedType)
		var places []*node
		if path, given := paths[column.Name]; given {
			end, err := g.follow(column.Name, path, isNested)
			if err != nil {
				return nil, err
			}
			places = []*node{end}
		} else {
			places = g.places(&g.fields[i], column.Name, isNested, names["@"+column.Name])
		}
		for _, place := range places {
			place.fills = append(place.fills, i)
		}
	}
	return g, nil
}

func planField(declared arrow.Field, path string, total *int) field {
	f := field{Field: declared, kind: declared.Type.ID(), bytes: codec.ValueBytes(declared.Type)}
	f.Name = path
	switch t := declared.Type.(type) {
	case *arrow.StructType:
		f.members, _ = planGroup(t.Fields(), path+".", nil, total) // only a path can be at fault
	case *arrow.ListType:
		f.item = new(planField(t.ElemField(), path, total))
	}
	return f
}

// places returns the element and the attribute of a field's name, unless another field has that attribute.
func (g *group) places(f *field, name string, isNested, attributeIsTaken bool) []*node {
	switch {
	case isNested:
	case name == TextField || name == MarkupField:
		f.content = name
		return []*node{&g.root}
	case strings.HasPrefix(name, "@"):
		return []*node{g.add(&g.root.attributes, name[1:])}
	case !attributeIsTaken:
		return []*node{g.add(&g.root.elements, name), g.add(&g.root.attributes, name)}
	}
	return []*node{g.add(&g.root.elements, name)}
}

// follow returns the end of a column's path.
func (g *group) follow(column, path string, isNested bool) (*node, error) {
	at := &g.root
	steps := strings.Split(path, "/")
	for i, step := range steps {
		name, isAttribute := strings.CutPrefix(step, "@")
		switch {
		case step == ".":
		case !isName(string(localName([]byte(name)))) || isAttribute && i < len(steps)-1:
			return nil, fmt.Errorf("the path %q of column %q must lead down from the record element, as a/b or a/@b does", path, column)
		case isAttribute && isNested:
			return nil, fmt.Errorf("column %q is nested, so it cannot be the attribute %q", column, path)
		case isAttribute:
			at = g.add(&at.attributes, name)
		default:
			at = g.add(&at.elements, name)
		}
	}
	return at, nil
}
