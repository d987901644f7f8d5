package sqldb

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// LineEncoder spells rows as lines of values with tabs between them. It first converts each column to the type of the
// table's, because the database would round or coerce without a word. A null is \N, bytes are in hexadecimal, and a
// backslash escapes as in MySQL's strings. Under a mode with keys, each line starts with the row's number.
type LineEncoder struct {
	// Types are those of the values after their conversion.
	Types []arrow.DataType

	to        *Destination
	columns   []Column
	converter *ipc.Converter
}

// NewLineEncoder takes the table's column for each of the destination's.
func NewLineEncoder(to *Destination, columns []Column) (*LineEncoder, error) {
	e := &LineEncoder{to: to, columns: columns}
	var fields []arrow.Field
	for i, field := range to.Fields {
		c, t := &columns[i], field.Type
		c.Required = c.Required || to.Keyed() && slices.Contains(to.Keys, i)
		isInstant := t.ID() == arrow.TIMESTAMP && !schema.IsNTZ(t)
		// For a column of times, each text shows whether it has a zone.
		keeps := c.Type == nil || c.Type.ID() == arrow.TIMESTAMP && (isInstant || c.isLocal() && t.ID() == arrow.STRING)
		if !keeps {
			t = c.Type
		}
		fields, e.Types = append(fields, schema.Column(field.Name, t)), append(e.Types, t)
	}
	target := codec.Target{Schema: schema.Of(fields...), Zone: to.Zone, ExactFloats: true}
	converter, err := ipc.NewConverter(schema.Of(to.Fields...), target)
	if err != nil {
		return nil, fmt.Errorf("in the table, %w; cast it in a map", err)
	}
	e.converter = converter
	return e, nil
}

// Encode implements [Target].
func (e *LineEncoder) Encode(record arrow.Record) (encoded codec.Messages, failed []schema.RowError) {
	converted := e.converter.Convert(record)
	columns, count := converted.Record.Columns(), int(converted.Record.NumRows())
	values, hasNulls, numbered := make([]appender, len(columns)), make([]bool, len(columns)), e.to.Keyed()
	for i, column := range columns {
		values[i], hasNulls[i] = e.value(&e.columns[i], column), column.NullN() > 0
	}
	encoded.Data = make([]byte, 0, 16*count*len(columns))
	encoded.Ends, encoded.Rows = make([]int, 0, count), make([]int32, 0, count)
	failed = codec.EncodeRows(count, &encoded, func(dst []byte, row int) (_ []byte, err error) {
		if numbered {
			dst = append(schema.AppendLong(dst, int64(row)), '\t')
		}
		for i, column := range columns {
			c, start := &e.columns[i], len(dst)
			switch {
			case !hasNulls[i] || column.IsValid(row):
				dst, err = values[i](dst, row)
				if err == nil && c.Check != nil {
					err = c.Check(dst[start:])
				}
			case !c.Required:
				dst = append(dst, "\\N\t"...)
				continue
			case e.to.Keyed() && slices.Contains(e.to.Keys, i):
				return nil, fmt.Errorf("column %q is null, but is one of the keys", record.ColumnName(i))
			default:
				return nil, fmt.Errorf("column %q is null, but the table's is NOT NULL", record.ColumnName(i))
			}
			if err != nil {
				return nil, fmt.Errorf("column %q: %w", record.ColumnName(i), err)
			}
			dst = append(Escape(dst, start, &lineEscapes), '\t')
		}
		dst[len(dst)-1] = '\n' // in place of the last tab
		return dst, nil
	})
	return encoded, converted.MapBack(&encoded, failed)
}

// AppendRenumbered implements [Target].
func (e *LineEncoder) AppendRenumbered(dst, encoded []byte, row int) []byte {
	if e.to.Keyed() {
		dst, encoded = schema.AppendLong(dst, int64(row)), encoded[bytes.IndexByte(encoded, '\t'):]
	}
	return append(dst, encoded...)
}

// appender adds one value that is not null.
type appender func(dst []byte, row int) ([]byte, error)

func (e *LineEncoder) value(c *Column, values arrow.Array) appender {
	if c.Type != nil && c.Type.ID() == arrow.TIMESTAMP {
		return e.timeValue(c, values)
	}
	switch values := values.(type) {
	case *array.Boolean:
		if c.Type != nil {
			return func(dst []byte, row int) ([]byte, error) {
				if values.Value(row) {
					return append(dst, '1'), nil
				}
				return append(dst, '0'), nil
			}
		}
	case *array.Binary:
		if c.Type != nil {
			return func(dst []byte, row int) ([]byte, error) { return hex.AppendEncode(dst, values.Value(row)), nil }
		}
	}
	return func(dst []byte, row int) ([]byte, error) { return schema.AppendText(dst, values, row), nil }
}

// timeValue gives a column without a zone the value's own clock reading or, for an instant, what the job's clocks show.
func (e *LineEncoder) timeValue(c *Column, values arrow.Array) appender {
	step, isLocal := int64(math.Pow10(9-c.Digits)), c.isLocal()
	spell := func(dst []byte, at time.Time, isInstant bool) ([]byte, error) {
		seconds, nanos := at.Unix(), int64(at.Nanosecond())
		if nanos%step != 0 {
			return nil, fmt.Errorf("%s is finer than the %d digits of a second that the table's column holds; drop the rest in a map",
				at.UTC().Format("2006-01-02 15:04:05.999999999"), c.Digits)
		}
		if isInstant && isLocal {
			_, offset := at.In(e.to.Zone).Zone()
			seconds += int64(offset)
		}
		return c.appendTime(dst, seconds, nanos), nil
	}
	if t := values.DataType(); t.ID() == arrow.TIMESTAMP {
		times, areInstants := schema.Values[int64](values), !schema.IsNTZ(t)
		return func(dst []byte, row int) ([]byte, error) {
			return spell(dst, schema.ToTime(t, times[row]), areInstants)
		}
	}
	texts := schema.TextsOf(values)
	return func(dst []byte, row int) ([]byte, error) {
		micros, isInstant, err := ParseTime(texts.At(row))
		if err != nil {
			return nil, err
		}
		return spell(dst, time.UnixMicro(micros), isInstant)
	}
}

var eastOfUTC = time.FixedZone("", 3600)

// ParseTime reads a time as if in UTC. It is an instant if it means the same in another zone.
func ParseTime(text []byte) (micros int64, isInstant bool, err error) {
	utc, east := schema.TimeFormat{Zone: time.UTC}, schema.TimeFormat{Zone: eastOfUTC}
	micros, err = utc.Timestamp(text)
	other, _ := east.Timestamp(text) // it fails only if that did
	return micros, other == micros, err
}

// The bytes that follow a backslash in place of others, and the other way round.
var (
	lineEscapes   = [256]byte{'\\': '\\', '\n': 'n', '\t': 't', '\'': '\'', 0: '0'}
	lineUnescapes = [256]byte{'\\': '\\', 'n': '\n', 't': '\t', '\'': '\'', '0': 0}
)

// Escape changes the end of dst, from start on: a byte that has an entry in escapes becomes a backslash and that entry.
func Escape(dst []byte, start int, escapes *[256]byte) []byte {
	added := 0
	for _, c := range dst[start:] {
		if escapes[c] != 0 {
			added++
		}
	}
	from := len(dst) - 1
	dst = slices.Grow(dst, added)[:len(dst)+added]
	for ; added > 0; from-- {
		c := dst[from]
		dst[from+added] = cmp.Or(escapes[c], c)
		if escapes[c] != 0 {
			added--
			dst[from+added] = '\\'
		}
	}
	return dst
}

// AppendUnescaped adds the text of a value in a line.
func AppendUnescaped(dst, value []byte) []byte {
	for {
		before, after, found := bytes.Cut(value, []byte{'\\'})
		dst = append(dst, before...)
		if !found {
			return dst
		}
		dst, value = append(dst, lineUnescapes[after[0]]), after[1:]
	}
}

// Values yields those of a line as they are spelled, with nil for a null.
func Values(line []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		i := 0
		for value := range bytes.SplitSeq(line[:len(line)-1], []byte{'\t'}) {
			if string(value) == `\N` {
				value = nil
			}
			if !yield(i, value) {
				return
			}
			i++
		}
	}
}
