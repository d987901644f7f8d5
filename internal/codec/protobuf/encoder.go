package protobuf

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"google.golang.org/protobuf/encoding/protowire"
	pr "google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

type encoder struct {
	message   *message
	converter *ipc.Converter
}

// NewEncoder returns an encoder that makes a message of each row. Every column must have a field.
func NewEncoder(descriptor pr.MessageDescriptor, columns *arrow.Schema, zone *time.Location) (codec.Encoder, error) {
	planned, err := new(planner).message(descriptor, columns.Fields(), "")
	if err != nil {
		return nil, err
	}
	if err := planned.checkRequired(); err != nil {
		return nil, err
	}
	converter, err := ipc.NewConverter(columns, codec.Target{Schema: schema.Of(planned.columns...), Zone: zone})
	if err != nil {
		return nil, fmt.Errorf("in message %s, %w", descriptor.FullName(), err)
	}
	return &encoder{planned, converter}, nil
}

// NewFileEncoder writes each message after its length as a varint.
func NewFileEncoder(descriptor pr.MessageDescriptor, columns *arrow.Schema, zone *time.Location) (codec.TextEncoder, error) {
	messages, err := NewEncoder(descriptor, columns, zone)
	return &codec.RecordWriter{
		Encoder: messages,
		Append:  func(dst, message []byte) ([]byte, error) { return protowire.AppendBytes(dst, message), nil },
	}, err
}

func (m *message) checkRequired() error {
	required := m.descriptor.RequiredNumbers()
	for i := range required.Len() {
		if m.index(required.Get(i)) < 0 {
			return fmt.Errorf("the required field %s has no column", m.descriptor.Fields().ByNumber(required.Get(i)).FullName())
		}
	}
	for _, f := range m.fields {
		if f.message != nil {
			if err := f.message.checkRequired(); err != nil {
				return err
			}
		}
	}
	return nil
}

// appender writes one row of the columns that it was made for.
type appender = func(dst []byte, row int) ([]byte, error)

func (e *encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	converted := e.converter.Convert(record)
	failed := codec.EncodeRows(int(converted.Record.NumRows()), out, e.message.appender(converted.Record.Columns()))
	return converted.MapBack(out, failed)
}

// appender writes the fields in the order of their numbers.
func (m *message) appender(columns []arrow.Array) appender {
	var fields []appender
	for _, f := range slices.SortedFunc(slices.Values(m.fields), func(a, b *field) int { return int(a.number - b.number) }) {
		column := columns[m.index(f.number)]
		if f.repeated {
			fields = append(fields, f.listAppender(column.(*array.List)))
			continue
		}
		fields = append(fields, f.singleAppender(column))
		for i, rival := range m.fields {
			if f.oneof >= 0 && rival.oneof == f.oneof && rival.number > f.number {
				fields = append(fields, func(dst []byte, row int) ([]byte, error) {
					if column.IsValid(row) && columns[i].IsValid(row) {
						return nil, fmt.Errorf("columns %q and %q are both set, but are one oneof", f.path, rival.path)
					}
					return dst, nil
				})
			}
		}
	}
	return func(dst []byte, row int) (_ []byte, err error) {
		for _, appendField := range fields {
			dst, err = appendField(dst, row)
			if err != nil {
				break
			}
		}
		return dst, err
	}
}

func (f *field) singleAppender(column arrow.Array) appender {
	appendValue, tag := f.valueAppender(column), protowire.EncodeTag(f.number, f.wire)
	hasNulls, omitZero := column.NullN() > 0, !f.presence && !f.descriptor.ContainingMessage().IsMapEntry()
	return func(dst []byte, row int) ([]byte, error) {
		if hasNulls && column.IsNull(row) {
			if !f.presence || f.descriptor.Cardinality() == pr.Required {
				return nil, fmt.Errorf("column %q is null, which its field cannot hold; make the field optional, or use coalesce()", f.path)
			}
			return dst, nil
		}
		tagged := protowire.AppendVarint(dst, tag)
		whole, err := appendValue(tagged, row)
		// Every type's default value is written as zero bytes only, and no other value is.
		if err == nil && omitZero && !slices.ContainsFunc(whole[len(tagged):], func(b byte) bool { return b != 0 }) {
			return whole[:len(dst)], nil
		}
		return whole, err
	}
}

// listAppender writes a null list as an empty one, since a repeated field has no other way to be absent.
func (f *field) listAppender(list *array.List) appender {
	elements, offsets := list.ListValues(), schema.Offsets(list)
	appendValue, isPacked, isMap := f.valueAppender(elements), f.descriptor.IsPacked(), f.descriptor.IsMap()
	appendAll := func(dst []byte, row int) (_ []byte, err error) {
		for i := int(offsets[row]); i < int(offsets[row+1]) && err == nil; i++ {
			if elements.IsNull(i) {
				return nil, fmt.Errorf("column %q has a null element, which a repeated field cannot hold", f.path)
			}
			if !isPacked {
				dst = protowire.AppendTag(dst, f.number, f.wire)
			}
			dst, err = appendValue(dst, i)
		}
		return dst, err
	}
	return func(dst []byte, row int) ([]byte, error) {
		switch from, to := int(offsets[row]), int(offsets[row+1]); {
		case from == to || list.IsNull(row):
			return dst, nil
		case isPacked:
			return appendSized(protowire.AppendTag(dst, f.number, protowire.BytesType), row, appendAll)
		case isMap && to-from > 1:
			if err := f.checkKeys(elements.(*array.Struct), from, to); err != nil {
				return nil, err
			}
		}
		return appendAll(dst, row)
	}
}

// checkKeys refuses a key that comes twice, of which a reader would keep only the last.
func (f *field) checkKeys(entries *array.Struct, from, to int) error {
	key := f.message.index(1)
	seen := map[string]bool{}
	for i := from; i < to; i++ {
		var text string
		if key >= 0 {
			text = entries.Field(key).ValueStr(i)
		}
		if seen[text] {
			return fmt.Errorf("column %q has the key %q twice, which a map cannot hold", f.path, text)
		}
		seen[text] = true
	}
	return nil
}

// appendSized puts the length before some content, which it moves only if that needs several bytes.
func appendSized(dst []byte, row int, appendContent appender) ([]byte, error) {
	start := len(dst)
	dst, err := appendContent(append(dst, 0), row)
	if err != nil {
		return nil, err
	}
	size := uint64(len(dst) - start - 1)
	if extra := protowire.SizeVarint(size) - 1; extra > 0 {
		dst = append(dst, make([]byte, extra)...)
		copy(dst[start+1+extra:], dst[start+1:])
	}
	protowire.AppendVarint(dst[:start], size)
	return dst, nil
}

// valueAppender writes a value that is not null, without its tag.
func (f *field) valueAppender(column arrow.Array) appender {
	var content appender
	switch f.shape {
	case record:
		members := make([]arrow.Array, len(f.message.fields))
		for i := range members {
			members[i] = column.(*array.Struct).Field(i)
		}
		content = f.message.appender(members)
	case wrapper:
		content = f.message.appender([]arrow.Array{column})
	case instant:
		content = func(dst []byte, row int) ([]byte, error) { return f.appendInstant(dst, column, row) }
	default:
		return f.scalarAppender(column)
	}
	return func(dst []byte, row int) ([]byte, error) { return appendSized(dst, row, content) }
}

func (f *field) appendInstant(dst []byte, column arrow.Array, row int) (_ []byte, err error) {
	var at time.Time
	if times, ok := column.(*array.Timestamp); ok {
		at = schema.ToTime(f.value, int64(times.Value(row)))
	} else {
		at, err = time.Parse(time.RFC3339Nano, column.ValueStr(row))
	}
	if err != nil {
		return nil, fmt.Errorf("column %q: %q is not an RFC 3339 time", f.path, column.ValueStr(row))
	}
	if at.Unix() < firstSecond || at.Unix() > lastSecond {
		return nil, fmt.Errorf("column %q lies outside the years 1 to 9999, which a Timestamp cannot hold", f.path)
	}
	for i, part := range [2]int64{at.Unix(), int64(at.Nanosecond())} {
		if part != 0 {
			dst = protowire.AppendVarint(protowire.AppendTag(dst, protowire.Number(i+1), protowire.VarintType), uint64(part))
		}
	}
	return dst, nil
}

func (f *field) scalarAppender(column arrow.Array) appender {
	if f.wire == protowire.BytesType {
		texts := schema.TextsOf(column)
		return func(dst []byte, row int) ([]byte, error) { return protowire.AppendBytes(dst, texts.At(row)), nil }
	}
	bits := f.bits(column)
	return func(dst []byte, row int) ([]byte, error) {
		switch n, fits := bits(row); {
		case !fits:
			name := f.kind.String()
			if enum := f.descriptor.Enum(); enum != nil {
				name = string(enum.FullName())
			}
			return nil, fmt.Errorf("column %q: %s is not a value of %s", f.path, schema.AppendJSON(nil, column, row), name)
		case f.wire == protowire.VarintType:
			return protowire.AppendVarint(dst, n), nil
		case f.wire == protowire.Fixed32Type:
			return protowire.AppendFixed32(dst, uint32(n)), nil
		default:
			return protowire.AppendFixed64(dst, n), nil
		}
	}
}

// bits returns a number as the wire has it, and whether the field can hold it.
func (f *field) bits(column arrow.Array) func(row int) (uint64, bool) {
	switch column := column.(type) {
	case *array.Boolean:
		return func(row int) (uint64, bool) { return protowire.EncodeBool(column.Value(row)), true }
	case *array.Float32:
		return func(row int) (uint64, bool) { return uint64(math.Float32bits(column.Value(row))), true }
	case *array.Float64:
		return func(row int) (uint64, bool) { return math.Float64bits(column.Value(row)), true }
	case *array.Decimal128:
		return func(row int) (uint64, bool) { return column.Value(row).LowBits(), column.Value(row).HighBits() == 0 }
	case *array.Int32:
		return func(row int) (uint64, bool) { return f.integer(int64(column.Value(row))) }
	case *array.Int64:
		return func(row int) (uint64, bool) { return f.integer(column.Value(row)) }
	}
	names, values := column.(*array.String), f.descriptor.Enum().Values()
	return func(row int) (uint64, bool) {
		if known := values.ByName(pr.Name(names.Value(row))); known != nil {
			return uint64(known.Number()), true
		}
		n, err := strconv.ParseInt(names.Value(row), 10, 32)
		number, fits := f.integer(n)
		return number, fits && err == nil
	}
}

func (f *field) integer(n int64) (uint64, bool) {
	switch f.kind {
	case pr.Sint32Kind, pr.Sint64Kind:
		return protowire.EncodeZigZag(n), true
	case pr.Uint32Kind, pr.Fixed32Kind:
		return uint64(n), n >= 0 && n <= math.MaxUint32
	case pr.EnumKind:
		enum := f.descriptor.Enum()
		return uint64(n), !enum.IsClosed() || enum.Values().ByNumber(pr.EnumNumber(n)) != nil
	}
	return uint64(n), true
}
