package json

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// kind selects the quickest way to read a node's usual values.
type kind uint8

const (
	kindString kind = iota + 1
	kindLong
	kindInt
	kindDouble
	kindFloat
	kindDecimal
	kindBoolean
	kindDate
	kindTimestamp
	kindOtherTime // timestamp_ntz and timestamp(9)
	kindBytes
	kindScanned // by a dialect's scanner
	kindStruct
	kindList

	// These have no column of their own, but lead to those in their children.
	routeByName
	routeByIndex
	routeToAll
)

var kinds = map[arrow.Type]kind{
	arrow.STRING: kindString, arrow.INT64: kindLong, arrow.INT32: kindInt, arrow.FLOAT64: kindDouble,
	arrow.FLOAT32: kindFloat, arrow.DECIMAL128: kindDecimal, arrow.BOOL: kindBoolean, arrow.DATE32: kindDate,
	arrow.TIMESTAMP: kindTimestamp, arrow.STRUCT: kindStruct, arrow.LIST: kindList, arrow.BINARY: kindBytes,
}

// node is a place in the JSON from which a column, field or list element is read.
type node struct {
	kind     kind
	used     bool
	required bool
	element  bool // of a list, which is nulled whole if this is of the wrong type
	// builder takes the values if used. Otherwise it is a scratch one that only checks them.
	builder  *schema.Builder
	children []*node

	// An object counts its visits, and marks each child with the last visit that had it.
	visit      uint64
	missing    int // children that this visit has not had
	seen       uint64
	nearlySeen uint64 // under a key in another letter case
	nearlyAt   int

	calendar lex.Calendar
	keys     keyTable
	scan     Scanner

	places       map[step]int // of a route's children
	step         step         // from the parent
	path         string       // for messages
	dataType     arrow.DataType
	built        arrow.DataType // dataType without the unused fields
	partial      bool           // the two differ
	perRow       int            // bytes of text, in the last batch
	elementBytes int            // the room that an element of a list takes
	nulls        arrow.Array    // the last batch's stand-in for an unused column
}

func newNode(field arrow.Field, path string, used bool, usedFields *schema.Used, dialect *Dialect) *node {
	n := &node{
		kind: kinds[field.Type.ID()], used: used, required: !field.Nullable,
		step: step{name: field.Name}, path: path, dataType: field.Type, built: field.Type,
	}
	switch t := field.Type.(type) {
	case *arrow.ListType:
		n.children = []*node{newNode(schema.Column("", t.Elem()), path, used, nil, dialect)}
		n.children[0].element = true
		n.elementBytes = codec.ValueBytes(t.Elem())
	case *arrow.StructType:
		var built []arrow.Field
		for _, inner := range t.Fields() {
			child := newNode(inner, path+"."+inner.Name, used && usedFields.Has(inner.Name), usedFields.Field(inner.Name), dialect)
			n.children = append(n.children, child)
			n.partial = n.partial || !child.used || child.partial
			if child.used {
				built = append(built, schema.Column(inner.Name, child.built))
			}
		}
		if n.partial {
			n.built = arrow.StructOf(built...)
		}
	default:
		if !used {
			n.builder = schema.NewBuilder(t, 1)
		}
		if n.kind == kindTimestamp && !schema.IsTimestamp(t) {
			n.kind = kindOtherTime
		}
		if dialect != nil && dialect.Scanner(t) != nil {
			n.kind, n.scan = kindScanned, dialect.Scanner(t)
		}
	}
	return n
}

// target returns the builder for the next value. That of an unused node keeps none.
func (n *node) target() *schema.Builder {
	if !n.used {
		n.builder.Truncate(0)
	}
	return n.builder
}

// attach adds a column at the end of a path from n, which may be nil, and returns what replaces n.
func attach(n *node, path []step, column *node) *node {
	wanted := routeByName
	if len(path) > 0 && path[0].indexed {
		wanted = routeByIndex
	}
	switch {
	case n == nil && len(path) == 0:
		return column
	case n == nil:
		n = &node{kind: wanted, path: column.path, places: map[step]int{}}
	case len(path) == 0 || n.kind != wanted:
		if n.kind != routeToAll {
			n = &node{kind: routeToAll, children: []*node{n}}
		}
		at := slices.IndexFunc(n.children, func(c *node) bool { return len(path) > 0 && c.kind == wanted })
		if at < 0 {
			at, n.children = len(n.children), append(n.children, nil)
		}
		n.children[at] = attach(n.children[at], path, column)
		return n
	}
	at, known := n.places[path[0]]
	if !known {
		at, n.children = len(n.children), append(n.children, nil)
		n.places[path[0]] = at
	}
	n.children[at] = attach(n.children[at], path[1:], column)
	n.children[at].step = path[0]
	return n
}

// bind gives a used node and its children their builders.
func (n *node) bind(b *schema.Builder) {
	n.builder = b
	builders := b.Children
	for _, child := range n.children {
		if child.used {
			child.bind(builders[0])
			builders = builders[1:]
		}
	}
}

// measure notes how much text a row had in the batch that has just ended.
func (n *node) measure(rows int) {
	n.perRow = len(n.builder.Data)/max(rows, 1) + 1
	for _, child := range n.children {
		if child.used {
			child.measure(rows)
		}
	}
}

// reserve makes room for as much text as the last batch had.
func (n *node) reserve(rows int) {
	const mostRoom = 4 << 20
	if room := min(rows*n.perRow, mostRoom); n.kind == kindString {
		n.builder.Data = make([]byte, 0, room+room/16+lex.ShortCopy)
	}
	for _, child := range n.children {
		if child.used {
			child.reserve(rows)
		}
	}
}

func (n *node) finish(rows int) arrow.Array {
	switch {
	case !n.used:
		if n.nulls == nil || n.nulls.Len() != rows {
			n.nulls = schema.Nulls(n.dataType, rows)
		}
		return n.nulls
	case n.partial:
		fields := make([]arrow.Array, len(n.children))
		for i, child := range n.children {
			fields[i] = child.finish(rows)
		}
		return schema.WrapStruct(n.dataType, rows, fields, n.builder.Validity())
	}
	return n.builder.Finish()
}

// absent gives null to the columns at or under the node.
func (n *node) absent() error {
	switch {
	case n.kind >= routeByName:
		n.visit++ // which has none of the children
		for _, child := range n.children {
			if err := child.absent(); err != nil {
				return err
			}
		}
	case n.required:
		return &lex.ColumnError{Column: n.path, Err: lex.ErrNull}
	case n.used:
		n.builder.AppendNull()
	}
	return nil
}

// undo takes back the node's last value.
func (n *node) undo() {
	if n.kind >= routeByName {
		for _, child := range n.children {
			child.undo()
		}
	} else if n.used {
		n.builder.Truncate(n.builder.Len() - 1)
	}
}
