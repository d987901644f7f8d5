package protobuf

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"google.golang.org/protobuf/encoding/protowire"
	pr "google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jobrun/jobrun/schema"
)

// shape says what a field's value becomes, where its kind does not.
type shape uint8

const (
	scalar   shape = iota
	enumName       // a string
	record         // a struct
	wrapper        // the message's only field, which can thus be null
	instant        // a timestamp, or a string that keeps the nanoseconds
)

// message is the fields of a message type that a job has columns for, in the columns' order.
type message struct {
	descriptor pr.MessageDescriptor
	fields     []*field
	columns    []arrow.Field
}

type field struct {
	descriptor pr.FieldDescriptor
	path       string
	number     protowire.Number
	kind       pr.Kind
	wire       protowire.Type
	shape      shape
	repeated   bool
	presence   bool
	dropNanos  bool
	oneof      int            // its index in the message, or -1
	value      arrow.DataType // of one value, also if the field is repeated
	message    *message
}

// maxFields bounds a schema made from message types, which can multiply at each level.
const maxFields = 100_000

type planner struct {
	// open has the types being planned in full, by which recursion is found.
	open      []pr.FullName
	fields    int
	dropNanos bool
}

// Schema returns a column for each field of the message type.
func Schema(descriptor pr.MessageDescriptor) (*arrow.Schema, error) {
	planned, err := new(planner).message(descriptor, nil, "")
	if err != nil {
		return nil, err
	}
	return schema.Of(planned.columns...), nil
}

// message plans the declared columns, or every field if they are nil.
func (p *planner) message(descriptor pr.MessageDescriptor, declared []arrow.Field, prefix string) (*message, error) {
	all := descriptor.Fields()
	if declared == nil {
		if slices.Contains(p.open, descriptor.FullName()) || p.fields > maxFields {
			return nil, fmt.Errorf("message %s holds itself, or has too many fields; declare a schema with the columns that are needed", descriptor.FullName())
		}
		p.open = append(p.open, descriptor.FullName())
		defer func() { p.open = p.open[:len(p.open)-1] }()
		for i := range all.Len() {
			declared = append(declared, arrow.Field{Name: string(all.Get(i).Name())})
		}
	}
	m := &message{descriptor: descriptor}
	for _, column := range declared {
		found, err := findField(all, column.Name)
		if err != nil {
			return nil, fmt.Errorf("message %s: %w", descriptor.FullName(), err)
		}
		if i := m.index(found.Number()); i >= 0 {
			return nil, fmt.Errorf("columns %q and %q are the same field", m.fields[i].path, prefix+column.Name)
		}
		f, err := p.field(found, column.Type, prefix+column.Name)
		if err != nil {
			return nil, err
		}
		t := f.value
		if f.repeated {
			t = arrow.ListOf(t)
		}
		m.fields, m.columns = append(m.fields, f), append(m.columns, schema.Column(column.Name, t))
	}
	return m, nil
}

func (m *message) index(number protowire.Number) int {
	return slices.IndexFunc(m.fields, func(f *field) bool { return f.number == number })
}

func findField(all pr.FieldDescriptors, name string) (pr.FieldDescriptor, error) {
	if exact := all.ByName(pr.Name(name)); exact != nil {
		return exact, nil
	}
	var names []string
	for i := range all.Len() {
		f := all.Get(i)
		if strings.EqualFold(string(f.Name()), name) || strings.EqualFold(f.JSONName(), name) {
			return f, nil
		}
		names = append(names, string(f.Name()))
	}
	return nil, schema.Unknown("field", name, names)
}

// field plans one field. The declared type, which may be nil, chooses among its shapes.
func (p *planner) field(descriptor pr.FieldDescriptor, declared arrow.DataType, path string) (*field, error) {
	p.fields++
	f := &field{
		descriptor: descriptor, path: path, number: descriptor.Number(), kind: descriptor.Kind(),
		repeated: descriptor.Cardinality() == pr.Repeated, oneof: -1, dropNanos: p.dropNanos,
		// The key and the value of a map are always there, unless the value is a message.
		presence: descriptor.HasPresence() && (descriptor.Message() != nil || !descriptor.ContainingMessage().IsMapEntry()),
	}
	if oneof := descriptor.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		f.oneof = oneof.Index()
	}
	if list, ok := declared.(*arrow.ListType); ok {
		declared = list.Elem()
	}
	f.wire, f.value = wireAndType(f.kind)
	switch f.kind {
	case pr.GroupKind:
		return nil, fmt.Errorf("field %q is a group, which is not supported; declare a schema that leaves it out", path)
	case pr.EnumKind:
		if declared == nil || declared.ID() == arrow.STRING {
			f.shape, f.value = enumName, schema.String
		}
	case pr.MessageKind:
		return f, p.nested(f, declared)
	}
	return f, nil
}

func (p *planner) nested(f *field, declared arrow.DataType) (err error) {
	descriptor := f.descriptor.Message()
	var members []arrow.Field
	if t, ok := declared.(*arrow.StructType); ok {
		members = t.Fields()
	}
	f.message, err = p.message(descriptor, members, f.path+".")
	if err != nil {
		return err
	}
	switch file := descriptor.ParentFile().Path(); {
	case members == nil && descriptor.FullName() == "google.protobuf.Timestamp":
		if schema.IsNTZ(declared) {
			return fmt.Errorf("field %q is a Timestamp, which is an instant, but its column is a timestamp_ntz; "+
				"make the column a timestamp, or the field a string", f.path)
		}
		f.shape, f.value = instant, schema.Timestamp
		if declared != nil && declared.ID() == arrow.STRING || schema.IsNano(declared) {
			f.value = declared
		}
	case members == nil && file == "google/protobuf/wrappers.proto":
		f.shape, f.value = wrapper, f.message.columns[0].Type
	default:
		f.shape, f.value = record, arrow.StructOf(f.message.columns...)
	}
	return nil
}

func wireAndType(kind pr.Kind) (protowire.Type, arrow.DataType) {
	switch kind {
	case pr.BoolKind:
		return protowire.VarintType, schema.Boolean
	case pr.Int32Kind, pr.Sint32Kind, pr.EnumKind:
		return protowire.VarintType, schema.Int
	case pr.Int64Kind, pr.Sint64Kind, pr.Uint32Kind:
		return protowire.VarintType, schema.Long
	case pr.Uint64Kind:
		return protowire.VarintType, schema.Decimal(20, 0)
	case pr.Sfixed32Kind:
		return protowire.Fixed32Type, schema.Int
	case pr.Fixed32Kind:
		return protowire.Fixed32Type, schema.Long
	case pr.FloatKind:
		return protowire.Fixed32Type, schema.Float
	case pr.Sfixed64Kind:
		return protowire.Fixed64Type, schema.Long
	case pr.Fixed64Kind:
		return protowire.Fixed64Type, schema.Decimal(20, 0)
	case pr.DoubleKind:
		return protowire.Fixed64Type, schema.Double
	case pr.StringKind:
		return protowire.BytesType, schema.String
	}
	return protowire.BytesType, schema.Bytes
}

// The years 1 to 9999, which is all that a google.protobuf.Timestamp may hold.
const firstSecond, lastSecond = -62135596800, 253402300799
