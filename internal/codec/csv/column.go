package csv

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// column converts one column of a batch. Each type has a loop for its usual
// spelling, which leaves anything else to convert.
type column struct {
	*batch
	field    *arrow.Field
	style    *style
	used     bool
	builder  *schema.Builder // if not used, a scratch one that only checks values
	position int
}

func (b *batch) column(i int) arrow.Array {
	field, rows := &b.fields[i], len(b.records)
	c := column{batch: b, field: field, style: &b.styles[i], used: b.target.Used.Has(field.Name)}
	switch {
	case b.nested[i] != nil:
		return c.nestedValues(i)
	case c.used:
		c.builder = schema.NewBuilder(field.Type, rows)
	case field.Type.ID() == arrow.STRING && field.Nullable && b.valid:
		return schema.Nulls(field.Type, rows)
	default:
		c.builder = schema.NewBuilder(field.Type, 1)
	}
	first := 0
	for _, run := range b.runs {
		c.position = run.layout.positions[i]
		c.read(first, run.end)
		first = run.end
	}
	if !c.used {
		return schema.Nulls(field.Type, rows)
	}
	return c.builder.Finish()
}

func (c *column) read(first, end int) {
	point := c.style.mark
	if point == 0 {
		if point = c.style.usualPoint; point == 0 {
			point = '0' // which cannot follow a number's digits
		}
	}
	id, b := c.field.Type.ID(), c.builder
	// The loops would take a null text such as 0 or 1900-01-01 for a value.
	if id != arrow.STRING && strings.ContainsAny(c.nullText, "0123456789") {
		id = arrow.NULL
	}
	switch {
	case id == arrow.STRING && c.valid && !c.index.spaced:
		c.texts(first, end)
	case id == arrow.INT64:
		wholeNumbers(c, first, end, &b.Int64s)
	case id == arrow.INT32:
		wholeNumbers(c, first, end, &b.Int32s)
	case id == arrow.FLOAT64:
		c.doubles(first, end, point)
	case id == arrow.FLOAT32:
		fractions(c, first, end, point, &b.Float32s, lex.Number.Float)
	case id == arrow.DECIMAL128:
		t := c.field.Type.(*arrow.Decimal128Type)
		fractions(c, first, end, point, &b.Decimals, func(n lex.Number) (decimal128.Num, bool) { return n.Decimal(t) })
	case id == arrow.TIMESTAMP && c.times.Pattern == nil:
		c.timestamps(first, end)
	case id == arrow.DATE32 && c.times.Pattern == nil:
		c.dates(first, end)
	default:
		for row := first; row < end; row++ {
			c.convert(row)
		}
	}
}

// bounds returns where the cell after ends[0] starts and ends, without its
// quotes or the carriage return of CR LF.
func bounds(in lex.Text, ends []int32) (start, end int) {
	start, end = int(ends[0])+1, int(ends[1])
	if end > start && uint16(in.Word(end-1)) == '\r'|'\n'<<8 {
		end--
	}
	if in.At(start) == '"' {
		return start + 1, end - 1
	}
	return start, end
}

func wholeNumbers[T int32 | int64](c *column, first, last int, values *[]T) {
	in, ends := c.in, c.index.ends[c.position:]
	for i, base := range c.bases[first:last] {
		start, end := bounds(in, ends[base:])
		var value int64
		if word, size := in.Word(start), end-start; lex.CountDigits(word) == size && size > 0 {
			value = lex.DigitsValue(word, size)
		} else if n, stop := in.Number(start, '0'); stop == end && int64(T(n.Digits)) == n.Digits {
			value = n.Digits
		} else {
			c.convert(first + i)
			continue
		}
		if c.used {
			*values = append(*values, T(value))
		}
	}
}

func (c *column) doubles(first, last int, point byte) {
	in, ends, b := c.in, c.index.ends[c.position:], c.builder
	for i, base := range c.bases[first:last] {
		start, end := bounds(in, ends[base:])
		n, stop := in.Number(start, point)
		if value, exact := n.Double(); stop != end || !exact {
			c.convert(first + i)
		} else if c.used {
			b.Float64s = append(b.Float64s, value)
		}
	}
}

func fractions[T any](c *column, first, last int, point byte, values *[]T, of func(lex.Number) (T, bool)) {
	in, ends := c.in, c.index.ends[c.position:]
	for i, base := range c.bases[first:last] {
		start, end := bounds(in, ends[base:])
		if n, stop := in.Number(start, point); stop == end {
			if value, exact := of(n); exact {
				if c.used {
					*values = append(*values, value)
				}
				continue
			}
		}
		c.convert(first + i)
	}
}

func (c *column) timestamps(first, last int) {
	in, ends, b := c.in, c.index.ends[c.position:], c.builder
	var calendar lex.Calendar
	for i, base := range c.bases[first:last] {
		start, end := bounds(in, ends[base:])
		if micros, stop := calendar.Timestamp(in, start, c.times.Zone); stop != end {
			c.convert(first + i)
		} else if c.used {
			b.Int64s = append(b.Int64s, micros)
		}
	}
}

func (c *column) dates(first, last int) {
	in, ends, b := c.in, c.index.ends[c.position:], c.builder
	var calendar lex.Calendar
	for i, base := range c.bases[first:last] {
		start, end := bounds(in, ends[base:])
		if days, ok := calendar.Date(in, start); !ok || end-start != 10 {
			c.convert(first + i)
		} else if c.used {
			b.Int32s = append(b.Int32s, days)
		}
	}
}

func (c *column) texts(first, last int) {
	in, ends, b, bases := c.in, c.index.ends[c.position:], c.builder, c.bases[first:last]
	if c.used && b.Data == nil {
		size := 0
		for _, base := range bases {
			size += int(ends[base+1]-ends[base]) - 1
		}
		b.Data = make([]byte, 0, size+lex.ShortCopy)
	}
	for i, base := range bases {
		start, end := bounds(in, ends[base:])
		quoted := start != int(ends[base])+1
		if end == start || end-start == len(c.nullText) || quoted && bytes.IndexByte(c.data[start:], '"') != end-start {
			c.convert(first + i)
		} else if c.used {
			in.AppendTo(b, start, end)
		}
	}
}

// text returns a cell's content, or false if it is null.
func (c *column) text(row int) ([]byte, bool) {
	text, quoted := c.index.cell(c.data, int(c.records[row]), c.position, &c.content)
	if !quoted && (len(text) == 0 || string(text) == c.nullText) {
		return nil, false
	}
	if id := c.field.Type.ID(); id == arrow.STRING || id == arrow.BINARY {
		return text, true
	}
	text = bytes.TrimSpace(text)
	return text, len(text) > 0
}

// convert reads a cell in any spelling, or records its fault.
func (c *column) convert(row int) {
	if !c.used {
		c.builder.Truncate(0)
	}
	record := c.records[row]
	text, present := c.text(row)
	var err error
	if present {
		if err = c.parse(text); err == nil {
			return
		}
	}
	c.builder.AppendNull()
	switch {
	case !present && !c.field.Nullable:
		c.refuse(int(record), &lex.ColumnError{Column: c.field.Name, Err: lex.ErrNull})
	case !present:
	case c.target.SetNull && c.field.Nullable:
		c.nulled = append(c.nulled, record)
	default:
		c.refuse(int(record), &lex.ColumnError{Column: c.field.Name, Err: err})
	}
}

func (c *column) parse(text []byte) (err error) {
	if isNumber(c.field.Type) {
		if c.number, err = c.style.plainNumber(c.number[:0], text); err != nil {
			return err
		}
		if err = c.builder.AppendFormatted(c.number, &c.style.times); err != nil && !bytes.Equal(text, c.number) {
			return fmt.Errorf("%s: %w", schema.Quote(text), err)
		}
		return err
	}
	if err = c.builder.AppendFormatted(text, &c.style.times); err != nil && c.field.Type.ID() == arrow.STRING {
		return fmt.Errorf("%w; set encoding, for instance to windows-1252", err)
	}
	return err
}

// nestedValues reads the cells of a list or struct column as JSON.
func (c *column) nestedValues(i int) arrow.Array {
	values := make([][]byte, 0, len(c.records))
	null := []byte("null")
	for _, run := range c.runs {
		for c.position = run.layout.positions[i]; len(values) < run.end; {
			text, present := c.text(len(values))
			if !present {
				text = null
			}
			values = append(values, text)
			c.content = c.content[len(c.content):] // the text may lie in it
		}
	}
	column, rejects, nulled := c.nested[i].DecodeValues(values)
	for _, reject := range rejects {
		c.refuse(int(c.records[reject.Row]), reject.Err)
	}
	for _, row := range nulled {
		c.nulled = append(c.nulled, c.records[row])
	}
	return column
}
