package postgres

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// encoder spells rows for COPY: https://www.postgresql.org/docs/current/sql-copy.html.
// It first converts each column to the type of the table's, because the server would round without a word.
type encoder struct {
	columns   []column
	converter *ipc.Converter
	zone      *time.Location
	// keys are the columns of an upsert, whose rows start with their number.
	keys []int
	// binary takes the server half the time of text, but each type needs its own code.
	binary bool
}

func newEncoder(input *arrow.Schema, columns []column, keys []int, zone *time.Location) (*encoder, error) {
	e := &encoder{columns: columns, zone: zone, keys: keys, binary: true}
	fields := input.Fields()
	for i, field := range fields {
		c := &columns[i]
		t := c.exactType(field.Type)
		if list, isList := field.Type.(*arrow.ListType); c.isArray && isList {
			t = arrow.ListOf(c.exactType(list.Elem()))
		} else if c.isArray {
			t = schema.String
		}
		fields[i] = schema.Column(field.Name, t)
		e.binary = e.binary && !c.isArray && e.binaryValue(c, schema.Nulls(t, 0)) != nil
	}
	var err error
	if e.converter, err = ipc.NewConverter(input, codec.Target{Schema: schema.Of(fields...), Zone: zone}); err != nil {
		return nil, fmt.Errorf("in the table, %w; cast it in a map", err)
	}
	return e, nil
}

func (e *encoder) format() string {
	if e.binary {
		return "binary"
	}
	return "text"
}

// frame returns what stands before and after the rows.
func (e *encoder) frame() (header, trailer string) {
	if e.binary {
		return "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00", "\xff\xff"
	}
	return "", ""
}

// exactType returns the type that holds just what the column does, or else the input's.
func (c *column) exactType(input arrow.DataType) arrow.DataType {
	switch c.typeOID {
	case pgtype.BoolOID:
		return schema.Boolean
	case pgtype.Int2OID, pgtype.Int4OID:
		return schema.Int
	case pgtype.Int8OID:
		return schema.Long
	case pgtype.Float4OID:
		return schema.Float
	case pgtype.Float8OID:
		return schema.Double
	case pgtype.ByteaOID:
		return schema.Bytes
	case pgtype.DateOID:
		return schema.Date
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		return schema.Timestamp
	case pgtype.NumericOID:
		// The modifier is 4 more than the precision in the high half and the scale in the low one.
		if precision, scale := (c.modifier-4)>>16, (c.modifier-4)&0xffff; c.modifier >= 4 && scale <= min(precision, schema.MaxPrecision) {
			return schema.Decimal(min(precision, schema.MaxPrecision), scale)
		}
	}
	return input
}

// appender adds one value that is not null.
type appender func(dst []byte, row int) ([]byte, error)

// encode returns a message for each row that the table's types can hold.
func (e *encoder) encode(record arrow.Record) (encoded codec.Messages, failed []schema.RowError) {
	converted := e.converter.Convert(record)
	columns, count := converted.Record.Columns(), int(converted.Record.NumRows())
	values, hasNulls := make([]appender, len(columns)), make([]bool, len(columns))
	for i, column := range columns {
		if hasNulls[i] = column.NullN() > 0; e.binary {
			values[i] = e.binaryValue(&e.columns[i], column)
		} else {
			values[i] = e.textValue(&e.columns[i], column)
		}
	}
	encoded = codec.Messages{Data: make([]byte, 0, 16*count*len(columns)), Ends: make([]int, 0, count), Rows: make([]int32, 0, count)}
	failed = codec.EncodeRows(count, &encoded, func(dst []byte, row int) (_ []byte, err error) {
		dst = e.startRow(dst, row)
		for i, column := range columns {
			if !hasNulls[i] || column.IsValid(row) {
				dst, err = e.appendCell(dst, values[i], row)
			} else if dst = e.appendNull(dst); slices.Contains(e.keys, i) {
				return nil, fmt.Errorf("column %q is null, but is one of the keys", record.ColumnName(i))
			}
			if err != nil {
				return nil, fmt.Errorf("column %q: %w", record.ColumnName(i), err)
			}
		}
		if !e.binary {
			dst[len(dst)-1] = '\n' // in place of the last tab
		}
		return dst, nil
	})
	return encoded, converted.MapBack(&encoded, failed)
}

func (e *encoder) startRow(dst []byte, row int) []byte {
	switch {
	case e.binary && e.keys == nil:
		return binary.BigEndian.AppendUint16(dst, uint16(len(e.columns)))
	case e.binary:
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16(dst, uint16(len(e.columns)+1)), 4<<32|uint64(row))
	case e.keys != nil:
		return append(schema.AppendLong(dst, int64(row)), '\t')
	}
	return dst
}

func (e *encoder) appendNull(dst []byte) []byte {
	if e.binary {
		return append(dst, 0xff, 0xff, 0xff, 0xff)
	}
	return append(dst, '\\', 'N', '\t')
}

func (e *encoder) appendCell(dst []byte, value appender, row int) (_ []byte, err error) {
	start := len(dst)
	if !e.binary {
		if dst, err = value(dst, row); err != nil {
			return nil, err
		}
		return append(escape(dst, start, &copyEscapes), '\t'), nil
	}
	if dst, err = value(append(dst, 0, 0, 0, 0), row); err == nil {
		binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	}
	return dst, err
}

// The bytes that follow a backslash in place of others, in COPY's text and in an array's quoted element.
var (
	copyEscapes  = [256]byte{'\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}
	arrayEscapes = [256]byte{'\\': '\\', '"': '"'}
)

// escape changes the end of dst, from start on.
func escape(dst []byte, start int, escapes *[256]byte) []byte {
	first := slices.IndexFunc(dst[start:], func(c byte) bool { return escapes[c] != 0 })
	if first < 0 {
		return dst
	}
	rest := slices.Clone(dst[start+first:])
	dst = dst[:start+first]
	for _, c := range rest {
		if escapes[c] != 0 {
			dst, c = append(dst, '\\'), escapes[c]
		}
		dst = append(dst, c)
	}
	return dst
}

func (e *encoder) textValue(c *column, values arrow.Array) appender {
	switch values := values.(type) {
	case *array.List:
		if c.isArray {
			return e.arrayValue(c, values)
		}
	case *array.String:
		texts := schema.TextsOf(values) // which for a JSON column is taken for JSON text
		return func(dst []byte, row int) ([]byte, error) { return append(dst, texts.At(row)...), nil }
	case *array.Binary:
		if c.typeOID == pgtype.ByteaOID {
			return func(dst []byte, row int) ([]byte, error) {
				return hex.AppendEncode(append(dst, `\x`...), values.Value(row)), nil
			}
		}
	case *array.Timestamp:
		if c.typeOID == pgtype.TimestampOID || c.typeOID == pgtype.TimestamptzOID {
			return func(dst []byte, row int) ([]byte, error) {
				micros, err := e.clock(c, int64(values.Value(row)))
				return schema.AppendTimestamp(dst, micros), err // a column without zone ignores the Z
			}
		}
	}
	spell := schema.AppendText
	if c.typeOID == pgtype.JSONOID || c.typeOID == pgtype.JSONBOID {
		spell = schema.AppendJSON
	}
	return func(dst []byte, row int) ([]byte, error) { return spell(dst, values, row), nil }
}

func (e *encoder) arrayValue(c *column, lists *array.List) appender {
	element := *c
	element.isArray = false
	elements, value := lists.ListValues(), e.textValue(&element, lists.ListValues())
	return func(dst []byte, row int) (_ []byte, err error) {
		dst = append(dst, '{')
		from, to := lists.ValueOffsets(row)
		for i := int(from); i < int(to); i++ {
			if i > int(from) {
				dst = append(dst, ',')
			}
			if elements.IsNull(i) {
				dst = append(dst, "NULL"...)
				continue
			}
			start := len(dst) + 1
			if dst, err = value(append(dst, '"'), i); err != nil {
				return nil, err
			}
			dst = append(escape(dst, start, &arrayEscapes), '"')
		}
		return append(dst, '}'), nil
	}
}

// clock returns an instant as the column stores it: as the job's clocks show it, if the column has no zone.
func (e *encoder) clock(c *column, micros int64) (int64, error) {
	if c.modifier >= 0 && micros%int64(math.Pow10(6-c.modifier)) != 0 {
		return 0, fmt.Errorf("%s is finer than %s can hold", schema.AppendTimestamp(nil, micros), c.declaration)
	}
	if c.typeOID == pgtype.TimestampOID {
		_, offset := time.UnixMicro(micros).In(e.zone).Zone()
		micros += int64(offset) * 1e6
	}
	return micros, nil
}
