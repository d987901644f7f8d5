package fixed

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Encoder writes a line for each row. It is a codec.Encoder and a codec.TextEncoder.
type Encoder struct {
	*layout
	times    schema.TimeFormat
	comma    bool
	nullText []byte
	heading  []byte
}

// NewEncoder returns the fault in the options, if any.
func NewEncoder(s *arrow.Schema, options Options) (*Encoder, error) {
	l, err := newLayout(s.Fields(), options)
	if err != nil {
		return nil, err
	}
	if _, err := csv.NewEncoder(s, options.CSV()); err != nil { // it checks the shared settings
		return nil, err
	}
	e := &Encoder{layout: l, comma: options.Decimal == ",", nullText: []byte(options.NullText)}
	for _, c := range l.columns {
		if l.length(e.nullText) > c.width {
			return nil, fmt.Errorf("null_text %q does not fit the width %d of the column %s", e.nullText, c.width, c.name)
		}
		if options.Header != csv.NamedHeader {
			continue
		}
		e.heading, err = e.appendPadded(e.heading, []byte(c.name), &c, ' ')
		if err != nil {
			return nil, fmt.Errorf("in the header, %w; rename the column, or widen it", err)
		}
	}
	if e.heading != nil {
		e.heading = append(e.heading, '\n')
	}
	e.times, err = schema.NewTimeFormat(options.DateFormat, options.Zone)
	return e, err
}

func (e *Encoder) appendPadded(dst, text []byte, c *column, pad byte) ([]byte, error) {
	length := e.length(text)
	switch {
	case length > c.width:
		return nil, fmt.Errorf("%s has %d %s, but the width is %d", schema.Quote(text), length, e.unit(), c.width)
	case bytes.IndexByte(text, '\n') >= 0 || bytes.IndexByte(text, '\r') >= 0:
		return nil, fmt.Errorf("%s has a line break", schema.Quote(text))
	case !c.right:
		dst, text = append(dst, text...), nil
	case pad == '0' && c.number && text[0] == '-':
		dst, text = append(dst, '-'), text[1:]
	}
	for range c.width - length {
		dst = append(dst, pad)
	}
	return append(dst, text...), nil
}

func (e *Encoder) appendValue(dst, text []byte, c *column) ([]byte, error) {
	if point := bytes.IndexByte(text, '.'); e.comma && c.number && point >= 0 {
		text[point] = ','
	}
	pad := c.pad
	switch {
	case len(text) == 0 || c.zeroFilled() && text[len(text)-1] > '9': // NaN and Infinity take no zeros
		pad = ' '
	case bytes.Equal(text, e.nullText):
		return nil, fmt.Errorf("%s is the null_text; set another", schema.Quote(text))
	case pad != ' ' && !c.zeroFilled() && string(text) != "0" &&
		(c.right && text[0] == pad || !c.right && text[len(text)-1] == pad):
		return nil, fmt.Errorf("%s could not be told from its padding of %q", schema.Quote(text), string(rune(pad)))
	}
	return e.appendPadded(dst, text, c, pad)
}

var errBlankRow = errors.New("a row without any value would be a blank line, which readers skip; set null_text")

// rowWriter returns what appends a row of the record, without a line end.
func (e *Encoder) rowWriter(record arrow.Record) func(dst []byte, row int) ([]byte, error) {
	printers := make([]schema.Printer, record.NumCols())
	for i, values := range record.Columns() {
		printers[i] = schema.NewPrinter(values, &e.times)
	}
	var text []byte
	return func(dst []byte, row int) (_ []byte, err error) {
		start := len(dst)
		for i := range printers {
			c := &e.columns[i]
			if printers[i].IsNull(row) {
				dst, err = e.appendPadded(dst, e.nullText, c, ' ')
			} else {
				text = printers[i].Append(text[:0], row)
				dst, err = e.appendValue(dst, text, c)
			}
			if err != nil {
				return nil, &lex.ColumnError{Column: c.name, Err: err}
			}
		}
		if len(bytes.TrimLeft(dst[start:], " ")) == 0 {
			return nil, errBlankRow
		}
		return dst, nil
	}
}

// Encode implements codec.Encoder.
func (e *Encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	return codec.EncodeRows(int(record.NumRows()), out, e.rowWriter(record))
}

// Frame implements codec.TextEncoder.
func (e *Encoder) Frame() (header, separator, footer []byte) { return bytes.Clone(e.heading), nil, nil }

// AppendRows implements codec.TextEncoder.
func (e *Encoder) AppendRows(dst []byte, record arrow.Record) (_ []byte, failed []schema.RowError) {
	appendRow, start, rows := e.rowWriter(record), len(dst), int(record.NumRows())
	for row := range rows {
		dst = lex.Reserve(dst, start, row, rows)
		if longer, err := appendRow(dst, row); err == nil {
			dst = append(longer, '\n')
		} else {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		}
	}
	return dst, failed
}
