package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// Encoder makes a message of each row.
type Encoder struct {
	row       *writing
	converter *ipc.Converter
}

// writing says how a column of the type wire becomes a value of an Avro type.
type writing struct {
	node *node
	wire arrow.DataType
	path string
	// column is its place among its siblings, or -1 for a field that gets the bytes in fallback.
	column   int
	fallback []byte
	// prefix selects the value's branch of a union, and null is that of a null, if the type takes one.
	prefix, null []byte
	// inner has a record's fields, the members of a union that is given as a struct, or a list's element.
	inner []*writing
}

// NewEncoder needs a field for each column. A field without a column gets its default, or else null.
func NewEncoder(to *Schema, columns *arrow.Schema, zone *time.Location) (*Encoder, error) {
	row, err := planWriting(to.row, arrow.StructOf(columns.Fields()...), "")
	if err != nil {
		return nil, err
	}
	target := codec.Target{Schema: schema.Of(row.wire.(*arrow.StructType).Fields()...), Zone: zone, ExactFloats: true}
	converter, err := ipc.NewConverter(columns, target)
	if err != nil {
		return nil, fmt.Errorf("in the Avro schema, %w; cast it in a map", err)
	}
	return &Encoder{row, converter}, nil
}

func planWriting(n *node, given arrow.DataType, path string) (w *writing, err error) {
	w = &writing{node: n, path: path}
	fields, isStruct := given.(*arrow.StructType)
	switch list, isList := given.(*arrow.ListType); {
	case n.kind == unionKind:
		return planUnion(n, given, path)
	case n.kind == recordKind && isStruct:
		err = w.planFields(n.fields, fields.Fields())
	case n.item != nil && isList:
		element, err := planWriting(n.item, list.Elem(), path)
		if err != nil {
			return nil, err
		}
		w.wire, w.inner = arrow.ListOf(element.wire), []*writing{element}
	case n.isNested():
		err = fmt.Errorf("column %q is of type %s, but its field is an Avro %s", path, schema.TypeName(given), kindNames[n.kind])
	case n.kind == nullKind:
		w.wire, w.null = given, []byte{}
	case n.logical == "local-timestamp-nanos":
		w.wire = schema.TimestampNTZ
	default:
		w.wire = n.scalarType()
	}
	return w, err
}

// planUnion takes the one branch that there is or that has the column's type, or else a struct with a field for each.
func planUnion(n *node, given arrow.DataType, path string) (w *writing, err error) {
	branch := slices.Index(n.branches, n.sole())
	if branch < 0 {
		branch = slices.IndexFunc(n.branches, func(b *node) bool {
			if b.isNested() {
				return b.item != nil && given.ID() == arrow.LIST
			}
			return b.kind != nullKind && arrow.TypeEqual(b.scalarType(), given)
		})
	}
	switch fields, isStruct := given.(*arrow.StructType); {
	case branch >= 0:
		w, err = planWriting(n.branches[branch], given, path)
		if err == nil {
			w.prefix = binary.AppendVarint(nil, int64(branch))
		}
	case n.sole() != nil:
		w, err = planWriting(n.sole(), given, path)
	case isStruct:
		w = &writing{node: n, path: path}
		err = w.planFields(n.members(), fields.Fields())
	default:
		err = fmt.Errorf("column %q is of type %s, which no branch of its union has; cast it in a map", path, schema.TypeName(given))
	}
	if err != nil {
		return nil, err
	}
	w.null = nil
	if null := n.nullBranch(); null >= 0 {
		w.null = binary.AppendVarint(nil, int64(null))
	}
	return w, nil
}

func (w *writing) planFields(fields []field, given []arrow.Field) (err error) {
	w.inner = make([]*writing, len(fields))
	prefix := w.path
	if prefix != "" {
		prefix += "."
	}
	var columns []arrow.Field
	for i, column := range given {
		at := fieldIndex(fields, column.Name)
		if at < 0 || w.inner[at] != nil {
			var names []string
			for _, f := range fields {
				names = append(names, f.name)
			}
			return fmt.Errorf("the Avro schema has no field for column %q, so drop it with a map: %w",
				prefix+column.Name, schema.Unknown("field", column.Name, names))
		}
		w.inner[at], err = planWriting(fields[at].typ, column.Type, prefix+column.Name)
		if err != nil {
			return err
		}
		w.inner[at].column, columns = i, append(columns, schema.Column(column.Name, w.inner[at].wire))
	}
	w.wire = arrow.StructOf(columns...)
	for i, f := range fields {
		if w.inner[i] != nil {
			continue
		}
		w.inner[i] = &writing{column: -1}
		if w.node.kind == unionKind {
			continue
		}
		w.inner[i].fallback, err = f.encodedDefault() // without one, it tries null
		if err != nil && !f.hasDefault {
			err = fmt.Errorf("the Avro field %s has no column and no default; add the column with a map", prefix+f.name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// appender writes one row of the column that it was made for.
type appender = func(dst []byte, row int) ([]byte, error)

// Encode implements [codec.Encoder].
func (e *Encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	converted := e.converter.Convert(record)
	count := int(converted.Record.NumRows())
	out.Data = slices.Grow(out.Data, 8*count*int(record.NumCols()))
	out.Ends, out.Rows = slices.Grow(out.Ends, count), slices.Grow(out.Rows, count)
	return converted.MapBack(out, codec.EncodeRows(count, out, e.row.record(converted.Record.Columns())))
}

func (w *writing) record(columns []arrow.Array) appender {
	fields := make([]appender, len(w.inner))
	for i, f := range w.inner {
		if f.column >= 0 {
			fields[i] = f.appender(columns[f.column])
		} else {
			fields[i] = func(dst []byte, _ int) ([]byte, error) { return append(dst, f.fallback...), nil }
		}
	}
	return func(dst []byte, row int) (_ []byte, err error) {
		for _, appendField := range fields {
			dst, err = appendField(dst, row)
			if err != nil {
				return nil, err
			}
		}
		return dst, nil
	}
}

func (w *writing) refuse(reason error) error { return fmt.Errorf("column %q: %w", w.path, reason) }

var errNull = errors.New("it is null, which its Avro field does not take")

func (w *writing) appender(column arrow.Array) appender {
	value, hasNulls := w.value(column), column.NullN() > 0
	if !hasNulls && len(w.prefix) == 1 {
		prefix := w.prefix[0]
		return func(dst []byte, row int) ([]byte, error) { return value(append(dst, prefix), row) }
	}
	if !hasNulls && w.prefix == nil {
		return value
	}
	return func(dst []byte, row int) ([]byte, error) {
		switch {
		case column.IsValid(row):
			return value(append(dst, w.prefix...), row)
		case w.null == nil:
			return nil, w.refuse(errNull)
		}
		return append(dst, w.null...), nil
	}
}

func fieldsOf(column arrow.Array) []arrow.Array {
	fields := make([]arrow.Array, column.(*array.Struct).NumField())
	for i := range fields {
		fields[i] = column.(*array.Struct).Field(i)
	}
	return fields
}

func (w *writing) value(column arrow.Array) appender {
	switch w.node.kind {
	case nullKind:
		return func([]byte, int) ([]byte, error) { return nil, w.refuse(errors.New("its Avro field takes only null")) }
	case recordKind:
		return w.record(fieldsOf(column))
	case unionKind:
		return w.member(fieldsOf(column))
	case arrayKind, mapKind:
		offsets, element := schema.Offsets(column), w.inner[0].appender(column.(*array.List).ListValues())
		return func(dst []byte, row int) (_ []byte, err error) {
			if count := offsets[row+1] - offsets[row]; count > 0 {
				dst = binary.AppendVarint(dst, int64(count))
			}
			for i := offsets[row]; i < offsets[row+1] && err == nil; i++ {
				dst, err = element(dst, int(i))
			}
			return append(dst, 0), err
		}
	}
	if column.DataType().ID() == arrow.STRING || column.DataType().ID() == arrow.BINARY {
		return w.text(schema.TextsOf(column))
	}
	return w.number(column)
}

var errMembers = errors.New("it stands for a union, so just one of its fields must have a value")

func (w *writing) member(columns []arrow.Array) appender {
	values := make([]appender, len(w.inner))
	for i, member := range w.inner {
		if member.column >= 0 {
			values[i] = member.value(columns[member.column])
		}
	}
	return func(dst []byte, row int) ([]byte, error) {
		chosen, count := 0, 0
		for i, member := range w.inner {
			if member.column >= 0 && columns[member.column].IsValid(row) {
				chosen, count = i, count+1
			}
		}
		if count == 0 && w.null != nil {
			return append(dst, w.null...), nil
		}
		if count != 1 {
			return nil, w.refuse(errMembers)
		}
		return values[chosen](binary.AppendVarint(dst, int64(chosen)), row)
	}
}

func (w *writing) text(texts schema.Texts) appender {
	n := w.node
	if n.logical == "" && (n.kind == stringKind || n.kind == bytesKind) {
		return func(dst []byte, row int) ([]byte, error) { return appendBytes(dst, texts.At(row)), nil }
	}
	return func(dst []byte, row int) (_ []byte, err error) {
		switch text := texts.At(row); {
		case n.logical != "":
			dst, err = appendFromText(dst, n, text)
		case n.kind == enumKind:
			at := slices.IndexFunc(n.symbols, func(symbol string) bool { return symbol == string(text) })
			dst = binary.AppendVarint(dst, int64(at))
			if at < 0 {
				err = schema.Unknown("symbol", string(text), n.symbols)
			}
		case len(text) == n.size:
			dst = append(dst, text...)
		default:
			err = fmt.Errorf("it has %d bytes, and its Avro field takes just %d", len(text), n.size)
		}
		if err != nil {
			return nil, w.refuse(err)
		}
		return dst, nil
	}
}

func (w *writing) number(column arrow.Array) appender {
	switch column.DataType().ID() {
	case arrow.BOOL:
		return func(dst []byte, row int) ([]byte, error) {
			if column.(*array.Boolean).Value(row) {
				return append(dst, 1), nil
			}
			return append(dst, 0), nil
		}
	case arrow.INT32, arrow.DATE32:
		values := schema.Values[int32](column)
		return func(dst []byte, row int) ([]byte, error) { return binary.AppendVarint(dst, int64(values[row])), nil }
	case arrow.FLOAT32:
		values := schema.Values[float32](column)
		return func(dst []byte, row int) ([]byte, error) {
			return binary.LittleEndian.AppendUint32(dst, math.Float32bits(values[row])), nil
		}
	case arrow.FLOAT64:
		values := schema.Values[float64](column)
		return func(dst []byte, row int) ([]byte, error) {
			return binary.LittleEndian.AppendUint64(dst, math.Float64bits(values[row])), nil
		}
	case arrow.DECIMAL128:
		values := schema.Values[decimal128.Num](column)
		return func(dst []byte, row int) (_ []byte, err error) {
			var stored [16]byte
			binary.BigEndian.PutUint64(stored[:], uint64(values[row].HighBits()))
			binary.BigEndian.PutUint64(stored[8:], values[row].LowBits())
			dst, err = appendUnscaled(dst, w.node, stored[:])
			if err != nil {
				return nil, w.refuse(err)
			}
			return dst, nil
		}
	}
	return w.long(schema.Values[int64](column))
}

var errFiner = errors.New("the time is finer than the milliseconds that its Avro field holds; " +
	"use date_trunc('millisecond', ...) if that is meant")

func (w *writing) long(values []int64) appender {
	switch w.node.logical {
	case "timestamp-millis", "local-timestamp-millis":
		return func(dst []byte, row int) ([]byte, error) {
			if values[row]%1000 != 0 {
				return nil, w.refuse(errFiner)
			}
			return binary.AppendVarint(dst, values[row]/1000), nil
		}
	case "local-timestamp-nanos":
		return func(dst []byte, row int) ([]byte, error) {
			nanos, ok := schema.JoinNanos(values[row], 0)
			if !ok {
				return nil, w.refuse(schema.ErrNanoRange)
			}
			return binary.AppendVarint(dst, nanos), nil
		}
	}
	return func(dst []byte, row int) ([]byte, error) { return binary.AppendVarint(dst, values[row]), nil }
}
