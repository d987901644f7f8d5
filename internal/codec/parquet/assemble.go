package parquet

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/bitutil"

	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// node is a column, field or list element of a file, with the type that it has there.
type node struct {
	arrow.Field
	depth
	children []*node
	// column, newValues and physical are set for a leaf.
	column    int
	newValues newValues
	physical  parquet.Type
}

// depth says which of the entries of the leaves below a node are its rows.
type depth struct {
	// An entry is a row if it repeats at no more than rep, and is defined to exists at least.
	rep, exists int16
	// The row is null unless it is defined to def.
	def int16
}

func (d depth) isRow(l levels, entry int) bool {
	return d.rep == 0 && l.rep == nil || l.rep[entry] <= d.rep && l.def[entry] >= d.exists
}

// inList returns the depth of the elements of a list that lies at d.
func (d depth) inList() depth { return depth{rep: d.rep + 1, exists: d.def + 1, def: d.def + 1} }

// tree reads a file's schema, by the format's LogicalTypes.md.
type tree struct {
	leaves    int
	dropNanos bool
}

func (t *tree) fields(group *pqschema.GroupNode, d depth, nesting int) ([]*node, error) {
	if nesting > 3*schema.MaxDepth {
		return nil, fmt.Errorf("its columns are %w", schema.ErrTooDeep)
	}
	if group.NumFields() == 0 {
		return nil, fmt.Errorf("%q has no columns", group.Name())
	}
	nodes := make([]*node, group.NumFields())
	for i := range nodes {
		var err error
		nodes[i], err = t.field(group.Field(i), d, nesting+1)
		if err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func (t *tree) field(n pqschema.Node, d depth, nesting int) (*node, error) {
	switch n.RepetitionType() {
	case parquet.Repetitions.Optional:
		d.def++
	case parquet.Repetitions.Repeated: // outside a LIST it is a list by itself
		element, err := t.value(n, d.inList(), nesting)
		return listNode(n.Name(), d, element, err)
	}
	return t.value(n, d, nesting)
}

// value is field once the repetition of n has been accounted for.
func (t *tree) value(n pqschema.Node, d depth, nesting int) (*node, error) {
	group, ok := n.(*pqschema.GroupNode)
	if !ok {
		leaf := &node{Field: arrow.Field{Name: n.Name(), Nullable: true}, depth: d, column: t.leaves}
		leaf.Type, leaf.newValues = t.leafType(n.(*pqschema.PrimitiveNode))
		leaf.physical = n.(*pqschema.PrimitiveNode).PhysicalType()
		t.leaves++
		return leaf, nil
	}
	_, isList := group.LogicalType().(pqschema.ListLogicalType)
	_, isMap := group.LogicalType().(pqschema.MapLogicalType)
	if !isList && !isMap || group.NumFields() != 1 || group.Field(0).RepetitionType() != parquet.Repetitions.Repeated {
		children, err := t.fields(group, d, nesting)
		return structNode(n.Name(), d, children), err
	}
	// Older writers leave out the middle level, and make the element itself repeated.
	repeated := group.Field(0)
	middle, ok := repeated.(*pqschema.GroupNode)
	// A map without values is a list of its keys.
	if ok && middle.NumFields() == 1 && middle.Field(0).RepetitionType() != parquet.Repetitions.Repeated &&
		(isMap || middle.Name() != "array" && middle.Name() != group.Name()+"_tuple") {
		elements, err := t.fields(middle, d.inList(), nesting+1)
		if err != nil {
			return nil, err
		}
		return listNode(n.Name(), d, elements[0], nil)
	}
	element, err := t.value(repeated, d.inList(), nesting+1)
	return listNode(n.Name(), d, element, err)
}

func listNode(name string, d depth, element *node, err error) (*node, error) {
	if err != nil {
		return nil, err
	}
	return &node{Field: schema.Column(name, arrow.ListOf(element.Type)), depth: d, children: []*node{element}}, nil
}

func structNode(name string, d depth, children []*node) *node {
	return &node{Field: schema.Column(name, arrow.StructOf(fieldsOf(children)...)), depth: d, children: children}
}

func fieldsOf(nodes []*node) []arrow.Field {
	fields := make([]arrow.Field, len(nodes))
	for i, n := range nodes {
		fields[i] = n.Field
	}
	return fields
}

// needed returns the nodes that the declared fields are filled from. One that is
// not used is left out, unless it has to be converted or checked for nulls.
func needed(nodes []*node, declared []arrow.Field, used *schema.Used) (kept []*node, matches int) {
	fields, index := fieldsOf(nodes), map[string]int{}
	for i, field := range slices.Backward(fields) {
		index[field.Name] = i
	}
	for _, field := range declared {
		i, ok := index[field.Name]
		if !ok {
			i, _ = schema.Find(fields, field.Name)
			if i < 0 {
				continue
			}
		}
		matches++
		if used.Has(field.Name) || !nodes[i].isExactly(field) {
			n := *nodes[i].pruned(field.Type, used.Field(field.Name))
			n.Name = field.Name
			kept = append(kept, &n)
		}
	}
	return kept, matches
}

func (n *node) isExactly(declared arrow.Field) bool {
	own, err := arrowcodec.Columns(schema.Of(n.Field))
	return err == nil && declared.Nullable && holds(declared.Type, own.Field(0).Type)
}

// holds reports whether a declared type is a column's own, or differs only in having timestamp for another timestamp type.
func holds(declared, own arrow.DataType) bool {
	nested, ok := declared.(arrow.NestedType)
	if !ok || declared.ID() != own.ID() {
		return arrow.TypeEqual(declared, own) || schema.IsTimestamp(declared) && own.ID() == arrow.TIMESTAMP
	}
	return slices.EqualFunc(nested.Fields(), own.(arrow.NestedType).Fields(), func(a, b arrow.Field) bool {
		return a.Name == b.Name && a.Nullable && holds(a.Type, b.Type)
	})
}

func (n *node) pruned(declared arrow.DataType, used *schema.Used) *node {
	if n.physical == parquet.Types.Int96 {
		return n.int96As(declared)
	}
	if n.Type.ID() != declared.ID() {
		return n
	}
	switch declared := declared.(type) {
	case *arrow.ListType:
		list, _ := listNode(n.Name, n.depth, n.children[0].pruned(declared.Elem(), nil), nil)
		return list
	case *arrow.StructType:
		children, _ := needed(n.children, declared.Fields(), used)
		if len(children) == 0 {
			children = n.children[:1] // any field tells where the struct is null
		}
		return structNode(n.Name, n.depth, children)
	}
	return n
}

func appendLeaves(leaves []*node, nodes []*node) []*node {
	for _, n := range nodes {
		if n.children == nil {
			leaves = append(leaves, n)
		}
		leaves = appendLeaves(leaves, n.children)
	}
	return leaves
}

// validity counts a node's rows, and returns the bitmap of those that are not null, or nil if all are.
func (d depth) validity(l levels) (rows int, bitmap []byte) {
	bitmap = make([]byte, bitutil.BytesForBits(int64(len(l.def))))
	valid := 0
	for entry, def := range l.def {
		if d.isRow(l, entry) {
			if def >= d.def {
				bitutil.SetBit(bitmap, rows)
				valid++
			}
			rows++
		}
	}
	if valid == rows {
		return rows, nil
	}
	return rows, bitmap
}

var errLevels = errors.New("its nested columns do not fit together")

// assemble builds a node from the first of the leaves, and returns the others.
func (n *node) assemble(leaves []leafRun) (arrow.Array, []leafRun, error) {
	first := leaves[0]
	if n.children == nil {
		return first.column, leaves[1:], nil
	}
	children := make([]arrow.Array, len(n.children))
	for i, child := range n.children {
		var err error
		children[i], leaves, err = child.assemble(leaves)
		if err != nil {
			return nil, nil, err
		}
	}
	rows, validity := n.validity(first.levels)
	if n.Type.ID() == arrow.STRUCT {
		if slices.ContainsFunc(children, func(child arrow.Array) bool { return child.Len() != rows }) {
			return nil, nil, errLevels
		}
		return schema.WrapStruct(n.Type, rows, children, validity), leaves, nil
	}
	offsets, elements, inner := make([]int32, 0, rows+1), int32(0), n.inList()
	for entry := range first.def {
		if n.isRow(first.levels, entry) {
			offsets = append(offsets, elements)
		}
		if inner.isRow(first.levels, entry) {
			elements++
		}
	}
	if int(elements) != children[0].Len() {
		return nil, nil, errLevels
	}
	return schema.WrapList(n.Type, append(offsets, elements), children[0], validity), leaves, nil
}
