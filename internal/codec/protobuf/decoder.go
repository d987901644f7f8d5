package protobuf

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"
	"google.golang.org/protobuf/encoding/protowire"
	pr "google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

type decoder struct {
	message   *message
	wire      codec.Target
	converter *ipc.Converter
}

// NewDecoder returns a decoder of messages that each give one row.
func NewDecoder(descriptor pr.MessageDescriptor, target codec.Target) (codec.Decoder, error) {
	planned, err := (&planner{dropNanos: target.DropNanos}).message(descriptor, target.Schema.Fields(), "")
	if err != nil {
		return nil, err
	}
	d := &decoder{message: planned, wire: codec.Target{Schema: schema.Of(planned.columns...)}}
	d.converter, err = ipc.NewConverter(d.wire.Schema, target)
	return d, err
}

// NewSplitter reads a file in which each message follows its length as a varint.
func NewSplitter(r io.Reader, descriptor pr.MessageDescriptor, target codec.Target) (codec.Splitter, error) {
	messages, err := NewDecoder(descriptor, target)
	return &codec.RecordSplitter{Reader: r, Cut: cutDelimited, Decoder: messages, Binary: true}, err
}

func cutDelimited(data []byte, atEOF bool) (int, []byte, error) {
	message, used := protowire.ConsumeBytes(data)
	if used >= 0 {
		return used, message, nil
	}
	if size, _ := protowire.ConsumeVarint(data); atEOF && len(data) > 0 || size > schema.MaxRecordBytes {
		return 0, nil, errors.New("the file is cut short, or its messages do not each follow their length")
	}
	return 0, nil, nil
}

func (d *decoder) Decode(messages [][]byte) codec.Decoded {
	rows, r := codec.NewRowSet(d.wire, len(messages), nil), newReader(d.message)
	read := rows.Decode(len(messages), func(unit int) (int, error) { return 1, r.read(messages[unit], rows.Columns) })
	decoded := d.converter.Convert(read.Record)
	for _, reject := range decoded.Rejects {
		read.Rejects = append(read.Rejects, schema.RowError{Row: int(read.Units[reject.Row]), Err: reject.Err})
	}
	decoded.Rejects = codec.SortRows(read.Rejects)
	if len(decoded.Rejects) > 0 {
		decoded.Units = schema.Without(len(messages), decoded.Rejects)
	}
	return decoded
}

// value is a field's value as the wire has it.
type value struct {
	number uint64
	bytes  []byte
	found  bool
}

// reader is the state of one Decode call for one message type.
type reader struct {
	*message
	byNumber []int32 // 1 + the index of a field with a small number
	values   []value
	nested   []*reader
	// chosen has the number of the field that each oneof had last. It is nil if no column is in one.
	chosen   []protowire.Number
	required pr.FieldNumbers
}

func newReader(m *message) *reader {
	r := &reader{message: m, byNumber: make([]int32, 64+4*len(m.fields)), values: make([]value, len(m.fields)), nested: make([]*reader, len(m.fields))}
	for i, f := range m.fields {
		if int(f.number) < len(r.byNumber) {
			r.byNumber[f.number] = int32(i + 1)
		}
		if f.message != nil {
			r.nested[i] = newReader(f.message)
		}
		if f.oneof >= 0 {
			r.chosen = make([]protowire.Number, m.descriptor.Oneofs().Len())
		}
	}
	if required := m.descriptor.RequiredNumbers(); required.Len() > 0 {
		r.required = required
	}
	return r
}

func consume(data []byte, number protowire.Number, wire protowire.Type) (v value, size int) {
	switch wire {
	case protowire.VarintType:
		v.number, size = protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		v.number, size = protowire.ConsumeFixed64(data)
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(data)
		v.number = uint64(bits)
	case protowire.BytesType:
		v.bytes, size = protowire.ConsumeBytes(data)
	default:
		size = protowire.ConsumeFieldValue(number, wire, data)
	}
	v.found = true
	return v, size
}

func (r *reader) malformed(code int) error {
	return fmt.Errorf("the data is not a %s message: %w", r.descriptor.FullName(), protowire.ParseError(code))
}

// scan notes the value of each single field, and appends those of repeated ones.
// A field may come twice: https://protobuf.dev/programming-guides/encoding/#last-one-wins.
func (r *reader) scan(data []byte, columns []*schema.Builder) error {
	clear(r.values)
	clear(r.chosen)
	for len(data) > 0 {
		number, wire, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 {
			return r.malformed(tagSize)
		}
		v, size := consume(data[tagSize:], number, wire)
		if size < 0 {
			return r.malformed(size)
		}
		data = data[tagSize+size:]
		if r.chosen != nil {
			r.choose(number)
		}
		var i int
		if int(number) < len(r.byNumber) {
			i = int(r.byNumber[number]) - 1
		} else {
			i = r.index(number)
		}
		if i < 0 {
			continue
		}
		var err error
		switch f := r.fields[i]; {
		case f.repeated && wire == f.wire:
			err = r.append(i, v, columns[i].Children[0])
		case f.repeated && wire == protowire.BytesType:
			err = r.appendPacked(i, v.bytes, columns[i].Children[0])
		case wire != f.wire:
			err = fmt.Errorf("field %q is not a %s on the wire; the sender has another message type", f.path, f.kind)
		case f.message != nil && r.values[i].found:
			r.values[i].bytes = append(r.values[i].bytes, v.bytes...) // to join two messages is to merge them
		default:
			v.bytes = v.bytes[:len(v.bytes):len(v.bytes)]
			r.values[i] = v
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// choose clears the other fields of a oneof, also when the chosen one has no column.
func (r *reader) choose(number protowire.Number) {
	f := r.descriptor.Fields().ByNumber(number)
	if f == nil || f.ContainingOneof() == nil {
		return
	}
	last := &r.chosen[f.ContainingOneof().Index()]
	if *last != 0 && *last != number {
		if i := r.index(*last); i >= 0 {
			r.values[i] = value{}
		}
	}
	*last = number
}

func (r *reader) appendPacked(i int, data []byte, to *schema.Builder) error {
	for len(data) > 0 {
		v, size := consume(data, 0, r.fields[i].wire)
		if size < 0 {
			return r.malformed(size)
		}
		appendScalar(r.fields[i], v, to)
		data = data[size:]
	}
	return nil
}

func (r *reader) read(data []byte, columns []*schema.Builder) error {
	if err := r.scan(data, columns); err != nil {
		return err
	}
	for i, f := range r.fields {
		switch v := r.values[i]; {
		case f.repeated:
			columns[i].EndList()
		case v.found || !f.presence:
			if err := r.append(i, v, columns[i]); err != nil {
				return err
			}
		case r.required != nil && r.required.Has(f.number):
			return fmt.Errorf("the required field %q is missing", f.path)
		default:
			columns[i].AppendNull()
		}
	}
	return nil
}

func (r *reader) append(i int, v value, to *schema.Builder) error {
	f, nested := r.fields[i], r.nested[i]
	switch f.shape {
	case record:
		err := nested.read(v.bytes, to.Children)
		to.EndStruct()
		return err
	case wrapper:
		return nested.read(v.bytes, []*schema.Builder{to})
	case instant:
		if err := nested.scan(v.bytes, nil); err != nil {
			return err
		}
		return appendInstant(f, int64(nested.values[0].number), int64(int32(nested.values[1].number)), to)
	}
	appendScalar(f, v, to)
	return nil
}

func appendInstant(f *field, seconds, nanos int64, to *schema.Builder) error {
	switch {
	case seconds < firstSecond || seconds > lastSecond || nanos < 0 || nanos >= 1e9:
		return fmt.Errorf("field %q: %d seconds and %d nanoseconds is not a valid Timestamp", f.path, seconds, nanos)
	case f.value.ID() == arrow.STRING:
		to.Data = time.Unix(seconds, nanos).UTC().AppendFormat(to.Data, time.RFC3339Nano)
		to.EndText()
	case schema.IsNano(f.value):
		value, ok := schema.JoinNanos(seconds*1e6+nanos/1000, nanos%1000)
		if !ok {
			return fmt.Errorf("field %q %w", f.path, schema.ErrNanoRange)
		}
		to.Int64s = append(to.Int64s, value)
	case nanos%1000 != 0 && !f.dropNanos:
		return fmt.Errorf("field %q %w", f.path, schema.ErrNanoseconds)
	default:
		to.Int64s = append(to.Int64s, seconds*1e6+nanos/1000)
	}
	return nil
}

// appendScalar leaves it to the converter to check that a string is UTF-8.
func appendScalar(f *field, v value, to *schema.Builder) {
	n := v.number
	switch f.kind {
	case pr.StringKind, pr.BytesKind:
		to.AppendBytes(v.bytes)
	case pr.BoolKind:
		to.Bools = append(to.Bools, n != 0)
	case pr.Int32Kind, pr.Sfixed32Kind:
		to.Int32s = append(to.Int32s, int32(n))
	case pr.Sint32Kind:
		to.Int32s = append(to.Int32s, int32(protowire.DecodeZigZag(n&math.MaxUint32)))
	case pr.Int64Kind, pr.Sfixed64Kind:
		to.Int64s = append(to.Int64s, int64(n))
	case pr.Sint64Kind:
		to.Int64s = append(to.Int64s, protowire.DecodeZigZag(n))
	case pr.Uint32Kind, pr.Fixed32Kind:
		to.Int64s = append(to.Int64s, int64(uint32(n)))
	case pr.Uint64Kind, pr.Fixed64Kind:
		to.Decimals = append(to.Decimals, decimal128.FromU64(n))
	case pr.FloatKind:
		to.Float32s = append(to.Float32s, math.Float32frombits(uint32(n)))
	case pr.DoubleKind:
		to.Float64s = append(to.Float64s, math.Float64frombits(n))
	case pr.EnumKind:
		if f.shape != enumName {
			to.Int32s = append(to.Int32s, int32(n))
		} else if known := f.descriptor.Enum().Values().ByNumber(pr.EnumNumber(n)); known != nil {
			to.AppendString(string(known.Name()))
		} else {
			to.AppendString(strconv.Itoa(int(int32(n))))
		}
	}
}
