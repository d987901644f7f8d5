package postgres

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/components/internal/sqldb"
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
	// keys are the columns of an upsert, which may not be null.
	keys []int
	// numbered says that each row starts with its number, as a staging table needs.
	numbered bool
	// binary takes the server half the time of text, but each type needs its own code.
	binary bool
}

func newEncoder(input *arrow.Schema, columns []column, keys []int, numbered bool, zone *time.Location) (*encoder, error) {
	e := &encoder{columns: columns, zone: zone, keys: keys, numbered: numbered, binary: true}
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
		e.binary = e.binary && !c.isArray && c.exactness(field.Type).check == "" && e.binaryValue(c, schema.Nulls(t, 0)) != nil
	}
	var err error
	e.converter, err = ipc.NewConverter(input, codec.Target{Schema: schema.Of(fields...), Zone: zone, ExactFloats: true})
	if err != nil {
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
	case pgtype.TimestamptzOID:
		return schema.Timestamp
	case pgtype.TimestampOID:
		switch {
		case input.ID() == arrow.STRING: // each value shows whether it has a zone
			return input
		case input.ID() == arrow.TIMESTAMP && !schema.IsNTZ(input):
			return schema.Timestamp
		}
		return schema.TimestampNTZ
	case pgtype.NumericOID:
		if decimal := c.decimal(); decimal != nil {
			return decimal
		}
	}
	return input
}

// decimal returns the type that holds the values of a numeric with a precision, or nil.
func (c *column) decimal() arrow.DataType {
	if c.modifier < 4 {
		return nil
	}
	// The modifier is 4 more than the precision in the high half and the scale, with its sign, in the low 11 bits.
	precision, scale := (c.modifier-4)>>16, ((c.modifier-4)&0x7ff^0x400)-0x400
	precision, scale = max(precision, precision-scale, scale), max(scale, 0)
	if scale > schema.MaxPrecision {
		return nil
	}
	return schema.Decimal(min(precision, schema.MaxPrecision), scale)
}

// appender adds one value that is not null.
type appender func(dst []byte, row int) ([]byte, error)

// encode returns a message for each row that the table's types can hold.
func (e *encoder) encode(record arrow.Record) (encoded codec.Messages, failed []schema.RowError) {
	converted := e.converter.Convert(record)
	columns, count := converted.Record.Columns(), int(converted.Record.NumRows())
	values, hasNulls := make([]appender, len(columns)), make([]bool, len(columns))
	for i, column := range columns {
		hasNulls[i] = column.NullN() > 0
		if e.binary {
			values[i] = e.binaryValue(&e.columns[i], column)
		} else {
			values[i] = e.textValue(&e.columns[i], column)
		}
	}
	encoded.Data = make([]byte, 0, 16*count*len(columns))
	encoded.Ends, encoded.Rows = make([]int, 0, count), make([]int32, 0, count)
	failed = codec.EncodeRows(count, &encoded, func(dst []byte, row int) (_ []byte, err error) {
		dst = e.startRow(dst, row)
		for i, column := range columns {
			switch {
			case !hasNulls[i] || column.IsValid(row):
				dst, err = e.appendCell(dst, values[i], row)
			case slices.Contains(e.keys, i):
				return nil, fmt.Errorf("column %q is null, but is one of the keys", record.ColumnName(i))
			default:
				dst = e.appendNull(dst)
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
	failed = converted.MapBack(&encoded, failed)
	for i, reject := range failed {
		// The remedy for an input's column is none here.
		if value, found := strings.CutSuffix(reject.Err.Error(), schema.ErrNanoseconds.Error()); found {
			failed[i].Err = fmt.Errorf("%sis finer than the microseconds that PostgreSQL holds; drop the last digits in a map", value)
		}
	}
	return encoded, failed
}

func (e *encoder) startRow(dst []byte, row int) []byte {
	switch {
	case e.binary && !e.numbered:
		return binary.BigEndian.AppendUint16(dst, uint16(len(e.columns)))
	case e.binary:
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16(dst, uint16(len(e.columns)+1)), 4<<32|uint64(row))
	case e.numbered:
		return append(schema.AppendLong(dst, int64(row)), '\t')
	}
	return dst
}

// appendRenumbered copies an encoded row with another number, for joining the rows of several batches.
func (e *encoder) appendRenumbered(dst, encoded []byte, row int) []byte {
	switch {
	case e.numbered && e.binary:
		encoded = encoded[2+4+4:]
	case e.numbered:
		_, encoded, _ = bytes.Cut(encoded, []byte{'\t'})
	default:
		return append(dst, encoded...)
	}
	return append(e.startRow(dst, row), encoded...)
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
		dst, err = value(dst, row)
		if err != nil {
			return nil, err
		}
		return append(sqldb.Escape(dst, start, &copyEscapes), '\t'), nil
	}
	dst, err = value(append(dst, 0, 0, 0, 0), row)
	if err == nil {
		binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	}
	return dst, err
}

// The bytes that follow a backslash in place of others, in COPY's text and in an array's quoted element.
var (
	copyEscapes  = [256]byte{'\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}
	arrayEscapes = [256]byte{'\\': '\\', '"': '"'}
)

func (e *encoder) textValue(c *column, values arrow.Array) appender {
	if lists, isList := values.(*array.List); isList && c.isArray {
		return e.arrayValue(c, lists)
	}
	if !c.isArray && (c.typeOID == pgtype.TimestampOID || c.typeOID == pgtype.TimestamptzOID) {
		stored := e.timeValue(c, values)
		return func(dst []byte, row int) ([]byte, error) {
			micros, err := stored(row)
			return schema.AppendTimestamp(dst, micros), err // a column without zone ignores the Z
		}
	}
	switch values := values.(type) {
	case *array.String:
		texts := schema.TextsOf(values) // which for a JSON column is taken for JSON text
		if check := c.textCheck(); check != nil {
			return func(dst []byte, row int) ([]byte, error) { return append(dst, texts.At(row)...), check(texts.At(row)) }
		}
		return func(dst []byte, row int) ([]byte, error) { return append(dst, texts.At(row)...), nil }
	case *array.Binary:
		if c.typeOID == pgtype.ByteaOID {
			return func(dst []byte, row int) ([]byte, error) {
				return hex.AppendEncode(append(dst, `\x`...), values.Value(row)), nil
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
			dst, err = value(append(dst, '"'), i)
			if err != nil {
				return nil, err
			}
			dst = append(sqldb.Escape(dst, start, &arrayEscapes), '"')
		}
		return append(dst, '}'), nil
	}
}
