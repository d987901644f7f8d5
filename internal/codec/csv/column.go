package csv

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/bitutil"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// column converts one column of a batch. A tight loop reads the usual spelling
// of its type, and lists the rows that it leaves to the general rules.
type column struct {
	*batch
	number   int
	field    *arrow.Field
	style    *style
	used     bool
	validity []byte          // nil until a row is null
	parsed   *schema.Builder // holds the last value that the general rules read
}

func (b *batch) column(i int) arrow.Array {
	field, rows := &b.fields[i], len(b.records)
	c := column{batch: b, number: i, field: field, style: &b.styles[i], used: b.target.Used.Has(field.Name)}
	if c.used || field.Type.ID() != arrow.STRING || !field.Nullable || !b.valid {
		c.gather()
		if values := c.read(); c.used {
			return values
		}
	}
	return schema.Nulls(field.Type, rows)
}

// gather finds the column's cells.
func (c *column) gather() {
	c.cells, c.left = resize(c.cells, len(c.records)), resize(c.left, len(c.records))
	first := 0
	for _, run := range c.runs {
		position := run.layout.positions[c.number]
		cells := c.cells[first:run.end]
		gather(cells, c.bases[first:run.end], c.ends[position:])
		if position >= run.layout.least-1 {
			dropReturns(cells, c.in)
		}
		first = run.end
	}
	if c.spaced {
		dropSpaces(c.cells, c.in)
	}
	// Some programs quote every cell. An occasional quoted one is left to the slower steps.
	if n := len(c.cells); n > 0 && (c.in.At(int(c.cells[0].start)) == '"' || c.in.At(int(c.cells[n/2].start)) == '"') {
		dropQuotes(c.cells, c.in, len(c.nullText))
	}
}

func resize[T any](values []T, n int) []T { return slices.Grow(values[:0], n)[:n] }

func (c *column) read() arrow.Array {
	point := c.style.mark
	if point == 0 {
		point = c.style.usualPoint
		if point == 0 {
			point = noPoint
		}
	}
	in, cells, left, iso := c.in, c.cells, c.left, c.times.Pattern == nil
	switch t := c.field.Type; t.ID() {
	case arrow.STRING:
		return c.texts()
	case arrow.INT64:
		return fixed(c, &c.scratch64, int64sOf,
			func(values []int64) []int32 { return shortWholes(values, in, cells, left) },
			numbers(in, noPoint, func(n lex.Number) (int64, bool) { return n.Digits, true }))
	case arrow.INT32:
		return fixed(c, &c.scratch32, int32sOf,
			func(values []int32) []int32 { return shortWholes(values, in, cells, left) },
			numbers(in, noPoint, func(n lex.Number) (int32, bool) { return int32(n.Digits), n.Digits == int64(int32(n.Digits)) }))
	case arrow.FLOAT64:
		return fixed(c, nil, func(b *schema.Builder) []float64 { return b.Float64s },
			func(values []float64) []int32 { return shortDoubles(values, in, cells, left, point) },
			numbers(in, point, lex.Number.Double))
	case arrow.FLOAT32:
		return fixed(c, nil, func(b *schema.Builder) []float32 { return b.Float32s }, nil, numbers(in, point, lex.Number.Float))
	case arrow.DECIMAL128:
		return fixed(c, nil, func(b *schema.Builder) []decimal128.Num { return b.Decimals }, nil,
			numbers(in, point, func(n lex.Number) (decimal128.Num, bool) { return n.Decimal(t.(*arrow.Decimal128Type)) }))
	case arrow.TIMESTAMP:
		var loop func([]int64) []int32
		// The loop reads a time without a zone as UTC, which is how a timestamp_ntz is stored.
		if iso && (schema.IsTimestamp(t) && c.times.IsUTC() || schema.IsNTZ(t) && !anyEndsWith(cells, in, 'Z')) {
			loop = func(values []int64) []int32 { return sameDayTimestamps(values, in, cells, left) }
		}
		if !schema.IsTimestamp(t) {
			return fixed(c, &c.scratch64, int64sOf, loop, func(start, end int) (int64, bool) {
				value, err := c.style.times.ParseTime(t, c.data[start:end])
				return value, err == nil
			})
		}
		var calendar lex.Calendar
		return fixed(c, &c.scratch64, int64sOf, loop, func(start, end int) (int64, bool) {
			if iso {
				if micros, stop := calendar.Timestamp(in, start, c.times.Zone); stop == end {
					return micros, true
				}
			}
			micros, err := c.style.times.Timestamp(c.data[start:end])
			return micros, err == nil
		})
	case arrow.DATE32:
		return fixed(c, &c.scratch32, int32sOf, nil, func(start, end int) (int32, bool) {
			if days, ok := schema.ISODate(c.data[start:end]); ok && iso && end-start == 10 {
				return days, true
			}
			days, err := c.style.times.Date(c.data[start:end])
			return days, err == nil
		})
	case arrow.BOOL:
		return c.booleans()
	case arrow.BINARY:
		b := schema.NewBuilder(t, len(cells))
		for row := range cells {
			if c.convert(row) {
				b.AppendBytes(c.parsed.Data)
			} else {
				b.AppendNull()
			}
		}
		return b.Finish()
	}
	return c.nestedValues()
}

func int64sOf(b *schema.Builder) []int64 { return b.Int64s }
func int32sOf(b *schema.Builder) []int32 { return b.Int32s }

func numbers[T any](in lex.Text, point byte, of func(lex.Number) (T, bool)) func(start, end int) (T, bool) {
	return func(start, end int) (value T, ok bool) {
		if n, stop := in.Number(start, point); stop == end {
			return of(n)
		}
		return value, false
	}
}

// fixed reads a fixed-width column in three steps, each for the rows that the last one
// declined: the loop, if there is one, then a scanner, and then the general rules.
func fixed[T schema.Fixed](c *column, scratch *[]T, of func(*schema.Builder) []T, loop func([]T) []int32, scan func(start, end int) (T, bool)) arrow.Array {
	var values []T
	if c.used || scratch == nil {
		values = make([]T, len(c.cells))
	} else {
		*scratch = resize(*scratch, len(c.cells))
		values = *scratch
	}
	left := c.left
	// The first two would take a null text such as 0 or 1900-01-01 for a value.
	quick := !strings.ContainsAny(c.nullText, "0123456789")
	if loop != nil && quick {
		left = loop(values)
	} else {
		for row := range left {
			left[row] = int32(row)
		}
	}
	var zero T
	for _, row := range left {
		start, end := c.cells[row].bounds()
		if start == end {
			values[row] = zero
			c.null(int(row))
			continue
		}
		if c.in.At(start) == '"' {
			start, end = start+1, end-1
		}
		value, ok := scan(start, end)
		if !ok || !quick {
			value = zero
			if c.convert(int(row)) {
				value = of(c.parsed)[0]
			}
		}
		values[row] = value
	}
	return schema.WrapValues(c.field.Type, values, c.validity)
}

func (c *column) booleans() arrow.Array {
	values := make([]bool, len(c.cells))
	for row, cell := range c.cells {
		start, end := cell.bounds()
		word := c.in.Word(start) | lex.Ones*0x20
		isTrue, isFalse := is(end-start == 4)&is(uint32(word) == lex.True), is(end-start == 5)&is(word<<24>>24 == lex.False)
		values[row] = isTrue != 0
		if isTrue|isFalse == 0 || end-start == len(c.nullText) {
			values[row] = c.convert(row) && c.parsed.Bools[0]
		}
	}
	return schema.WrapBools(values, c.validity)
}

func (c *column) texts() arrow.Array {
	in, cells := c.in, c.cells
	size := lex.ShortCopy
	for _, cell := range cells {
		size += int(cell.end - cell.start)
	}
	data, offsets := make([]byte, size), make([]int32, len(cells)+1)
	for row := 0; row < len(cells); row++ {
		if c.valid {
			row += shortTexts(data, offsets[row:], in, cells[row:], len(c.nullText))
			if row == len(cells) {
				break
			}
		}
		var text []byte
		if start, end := cells[row].bounds(); start == end {
			if !c.emptyIsText {
				c.null(row)
			}
		} else if c.valid && (in.At(start) == '"' || end-start != len(c.nullText)) {
			text, _ = unquote(c.data[start:end], &c.content)
		} else if c.convert(row) {
			text = c.parsed.Data
		}
		offsets[row+1] = offsets[row] + int32(copy(data[offsets[row]:], text))
	}
	return schema.WrapTexts(c.field.Type, schema.Texts{Offsets: offsets, Data: data[:offsets[len(cells)]]}, c.validity)
}

// text returns a cell's content, or false if it is null.
func (c *column) text(row int) ([]byte, bool) {
	start, end := c.cells[row].bounds()
	text, quoted := unquote(c.data[start:end], &c.content)
	if !quoted && (len(text) == 0 || string(text) == c.nullText) {
		return nil, false
	}
	if isText(c.field.Type) {
		return text, true
	}
	text = bytes.TrimSpace(text)
	return text, len(text) > 0
}

func isText(t arrow.DataType) bool { return t.ID() == arrow.STRING || t.ID() == arrow.BINARY }

func (c *column) null(row int) {
	if !c.field.Nullable {
		c.refuse(int(c.records[row]), &lex.ColumnError{Column: c.field.Name, Err: lex.ErrNull})
		return
	}
	if c.validity == nil {
		c.validity = schema.AllValid(len(c.cells))
	}
	bitutil.ClearBit(c.validity, row)
}

// convert reads a cell in any spelling into c.parsed. Otherwise it records a null or a fault.
func (c *column) convert(row int) bool {
	text, present := c.text(row)
	if !present {
		c.null(row)
		return false
	}
	if c.parsed == nil {
		c.parsed = schema.NewBuilder(c.field.Type, 1)
	}
	c.parsed.Truncate(0)
	err := c.parse(text)
	switch {
	case err == nil:
	case c.target.SetNull && c.field.Nullable:
		c.null(row)
		c.nulled = append(c.nulled, c.records[row])
	default:
		c.refuse(int(c.records[row]), &lex.ColumnError{Column: c.field.Name, Err: c.withRemedy(err, text)})
	}
	return err == nil
}

// withRemedy names the setting that would read a value, if there is one.
func (c *column) withRemedy(err error, text []byte) error {
	switch {
	case IsNullWord(text):
		return fmt.Errorf("%w; if it stands for no value, set null_text", err)
	case isNumber(c.field.Type) && !c.accounting && isAmount(text):
		return fmt.Errorf("%s is written as in accounts; to read it, set number_format: accounting", schema.Quote(text))
	case len(text) >= 5 && bytes.EqualFold(text[:5], []byte("total")):
		return fmt.Errorf("%w; if the file ends with totals, set skip_footer", err)
	}
	return err
}

// IsNullWord reports whether text is one of the usual spellings of a missing value.
func IsNullWord(text []byte) bool {
	return string(text) == `\N` || slices.ContainsFunc([]string{"null", "n/a", "na", "#n/a", "none", "-"}, func(word string) bool {
		return len(word) == len(text) && strings.EqualFold(word, string(text))
	})
}

func (c *column) parse(text []byte) (err error) {
	if isNumber(c.field.Type) {
		c.plain, err = c.style.plainNumber(c.plain[:0], text)
		if err != nil {
			return err
		}
		err = c.parsed.AppendFormatted(c.plain, &c.style.times)
		if err != nil && !bytes.Equal(text, c.plain) {
			return fmt.Errorf("%s: %w", schema.Quote(text), err)
		}
		return err
	}
	err = c.parsed.AppendFormatted(text, &c.style.times)
	if err != nil && c.field.Type.ID() == arrow.STRING {
		return fmt.Errorf("%w; set encoding, for instance to windows-1252", err)
	}
	return err
}

// nestedValues reads the cells of a list or struct column as JSON.
func (c *column) nestedValues() arrow.Array {
	values, null := make([][]byte, len(c.cells)), []byte("null")
	for row := range values {
		var present bool
		values[row], present = c.text(row)
		if !present {
			values[row] = null
		}
		c.content = nil // the text may lie in it
	}
	column, rejects, nulled := c.nested[c.number].DecodeValues(values)
	for _, reject := range rejects {
		c.refuse(int(c.records[reject.Row]), reject.Err)
	}
	for _, row := range nulled {
		c.nulled = append(c.nulled, c.records[row])
	}
	return column
}
