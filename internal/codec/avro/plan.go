package avro

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// op says how a value gets from the wire into its column.
type op uint8

const (
	skipOp op = iota
	nullOp
	booleanOp
	intOp
	longOp
	floatOp
	widenOp // a float into a column of doubles
	doubleOp
	bytesOp
	fixedOp
	enumOp
	millisOp
	decimalOp
	logicalTextOp
	recordOp
	listOp
	unionOp  // each branch has a step into the same column
	memberOp // one field of a struct gets the value, and the others null
	spellOp  // a value of any type into a column of text
)

// step reads one value of the writer's type into a column of the type wire.
type step struct {
	op   op
	node *node
	wire arrow.DataType
	path string
	// column is the place among its siblings of the column that a record's field or a union's member fills.
	column int
	// inner has a step for each of a record's fields or a union's branches, or for the one value within any other.
	inner []step
	// defaults fill the columns of a record that the writer lacks.
	defaults []fallback
	// weight is the room that a null of this type takes.
	weight int
}

// fallback is the default of the reader's field, as it would be on the wire.
type fallback struct {
	step
	encoded []byte
}

// planner follows the declared columns, so that it comes to an end in a type that holds itself.
type planner struct{ steps int }

// plan takes the reader's type, which may be nil, only for its aliases, defaults and logical types.
func (p *planner) plan(writer, reader *node, declared arrow.DataType, path string) (s step, err error) {
	p.steps++
	if p.steps > 4*maxColumns {
		return s, errTooManyColumns
	}
	isWide := reader != nil && reader.sole() == nil && declared.ID() == arrow.STRUCT
	switch {
	case writer.kind == nullKind:
		s = step{op: nullOp, wire: declared}
	case isWide && writer.kind != unionKind: // the type has become a union since
		s, err = p.members(&node{kind: unionKind, branches: []*node{writer}}, reader, declared.(*arrow.StructType), path)
		if err == nil {
			s = s.inner[0]
		}
	case isWide || writer.sole() == nil && declared.ID() == arrow.STRUCT:
		s, err = p.members(writer, reader, declared.(*arrow.StructType), path)
	case writer.kind == unionKind:
		s, err = p.union(writer, reader, declared, path)
	case writer.kind == recordKind && declared.ID() == arrow.STRUCT:
		s, err = p.record(writer, soleOf(reader), declared.(*arrow.StructType).Fields(), path+".")
	case writer.item != nil && declared.ID() == arrow.LIST:
		var item *node
		if reader := soleOf(reader); reader != nil {
			item = reader.item
		}
		element, err := p.plan(writer.item, item, declared.(*arrow.ListType).Elem(), path)
		if err != nil {
			return s, err
		}
		s = step{op: listOp, wire: arrow.ListOf(element.wire), inner: []step{element}}
	case writer.isNested():
		err = fmt.Errorf("column %q is declared %s, but the data has an Avro %s", path, schema.TypeName(declared), kindNames[writer.kind])
	default:
		writer = annotated(writer, soleOf(reader), declared)
		s = step{op: scalarOp(writer), wire: writer.scalarType()}
	}
	if err != nil {
		return s, err
	}
	s.node, s.path, s.weight = writer, path, codec.ValueBytes(s.wire)
	return s, nil
}

func soleOf(n *node) *node {
	if n == nil {
		return nil
	}
	return n.sole()
}

// annotated returns the reader's type if that only adds a logical type to the writer's, which a registry
// takes for a compatible change. A column that is declared with the plain type gets the plain value.
func annotated(writer, reader *node, declared arrow.DataType) *node {
	if reader == nil || writer.logical != "" || reader.logical == "" || arrow.TypeEqual(declared, writer.scalarType()) {
		return writer
	}
	if reader.kind != writer.kind || reader.size != writer.size {
		return writer
	}
	return reader
}

func scalarOp(n *node) op {
	switch {
	case n.logical != "" && n.scalarType() == schema.String:
		return logicalTextOp
	case n.logical == "decimal":
		return decimalOp
	case strings.HasSuffix(n.logical, "timestamp-millis"):
		return millisOp
	}
	return [...]op{
		booleanKind: booleanOp, intKind: intOp, longKind: longOp, floatKind: floatOp, doubleKind: doubleOp,
		bytesKind: bytesOp, stringKind: bytesOp, enumKind: enumOp, fixedKind: fixedOp,
	}[n.kind]
}

// union reads all branches into one column. Where they have no type in common, that is text.
func (p *planner) union(writer, reader *node, declared arrow.DataType, path string) (step, error) {
	s, sole := step{op: unionOp, wire: schema.String, inner: make([]step, len(writer.branches))}, writer.sole()
	if sole != nil && sole.kind == nullKind {
		s.wire = declared
	}
	for i, branch := range writer.branches {
		if branch.kind == intKind && sole != nil { // beside a long, which is spelled alike
			branch = sole
		}
		read, err := p.plan(branch, reader, declared, path)
		switch {
		case err != nil:
			return s, err
		case branch == sole:
			s.wire = read.wire
		case branch.kind == nullKind:
		case sole == nil:
			read = step{op: spellOp, wire: schema.String, path: path, inner: []step{read}}
		default:
			read.op = widenOp
		}
		s.inner[i] = read
	}
	if null := writer.nullBranch(); null >= 0 {
		s.inner[null].weight = codec.ValueBytes(s.wire)
	}
	return s, nil
}

// members reads a union into a struct with a field for each branch.
func (p *planner) members(writer, reader *node, declared *arrow.StructType, path string) (step, error) {
	s, known := step{op: unionOp}, []field(nil)
	if reader != nil {
		known = reader.members()
	}
	var columns []arrow.Field
	for _, member := range writer.members() {
		read := step{op: memberOp, column: -1, inner: []step{{op: skipOp, node: member.typ}}}
		if at := indexOf(declared.Fields(), member.name); at >= 0 && indexOf(columns, member.name) < 0 {
			column := declared.Field(at)
			var err error
			read.inner[0], err = p.plan(member.typ, findField(known, member.name).typ, column.Type, path+"."+column.Name)
			if err != nil {
				return s, err
			}
			read.column, columns = len(columns), append(columns, schema.Column(column.Name, read.inner[0].wire))
		} else if member.typ.kind == nullKind {
			read = step{op: nullOp}
		}
		s.inner = append(s.inner, read)
	}
	if columns == nil && writer.sole() == nil {
		return s, fmt.Errorf("column %q is a union, so its fields must be named after the branches, as `jobrun infer` shows", path)
	}
	s.wire = arrow.StructOf(columns...)
	for i := range s.inner {
		s.inner[i].wire, s.inner[i].weight = s.wire, codec.ValueBytes(s.wire)
	}
	return s, nil
}

// record gives a column to each declared one that the writer has, or for which the reader has a default.
func (p *planner) record(writer, reader *node, declared []arrow.Field, prefix string) (step, error) {
	s := step{op: recordOp, inner: make([]step, len(writer.fields))}
	var known []field
	if reader != nil {
		known = reader.fields
	}
	for i, f := range writer.fields {
		s.inner[i] = step{op: skipOp, node: f.typ}
	}
	p.steps += len(writer.fields)
	var columns []arrow.Field
	for _, column := range declared {
		own, path := findField(known, column.Name), strings.TrimPrefix(prefix, ".")+column.Name
		at := fieldIndex(writer.fields, column.Name)
		for i := 0; at < 0 && i < len(own.aliases); i++ {
			at = fieldIndex(writer.fields, own.aliases[i])
		}
		var read step
		var err error
		switch {
		case at >= 0 && s.inner[at].op != skipOp:
			return s, fmt.Errorf("columns %q and %q are the same field", s.inner[at].path, path)
		case at >= 0:
			read, err = p.plan(writer.fields[at].typ, own.typ, column.Type, path)
			read.column = len(columns)
			s.inner[at] = read
		case own.hasDefault && own.fallback != nil:
			var encoded []byte
			encoded, err = own.encodedDefault()
			if err == nil {
				read, err = p.plan(own.typ, own.typ, column.Type, path)
			}
			read.column = len(columns)
			s.defaults = append(s.defaults, fallback{read, encoded})
		default:
			continue
		}
		if err != nil {
			return s, err
		}
		columns = append(columns, schema.Column(column.Name, read.wire))
	}
	s.wire = arrow.StructOf(columns...)
	return s, nil
}

// fieldIndex goes by the name as it is, and then in any letter case.
func fieldIndex(fields []field, name string) int {
	if at := slices.IndexFunc(fields, func(f field) bool { return f.name == name }); at >= 0 {
		return at
	}
	return slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, name) })
}

// findField returns an empty field if there is none of that name.
func findField(fields []field, name string) field {
	if at := fieldIndex(fields, name); at >= 0 {
		return fields[at]
	}
	return field{}
}

func indexOf(columns []arrow.Field, name string) int {
	return slices.IndexFunc(columns, func(column arrow.Field) bool { return strings.EqualFold(column.Name, name) })
}
