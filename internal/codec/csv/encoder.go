package csv

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Encoder writes rows, quoting only where needed. A null is an empty cell, and the empty string is "".
// It is a codec.Encoder that puts one row in each message, and a codec.TextEncoder.
type Encoder struct {
	settings
	dialect dialect
	guard   bool
	// custom says that cells are written by appendCustom. With quoteAll, that quotes each of them.
	custom, quoteAll bool
	heading          []byte
	// quotedNull is the cell that gets quotes in a row of nulls: if possible, one that cannot hold an empty string.
	columns, quotedNull int
	// needsQuotes marks the bytes that need quotes anywhere in a cell; isLead, those that need thought at its start.
	needsQuotes, isLead [256]bool
}

// NewEncoder returns an encoder for messages, which have no header unless the options ask for it.
func NewEncoder(s *arrow.Schema, options Options) (*Encoder, error) {
	return newEncoder(s, options, false)
}

// NewFileEncoder returns an encoder for files, which have a header unless the options say not.
func NewFileEncoder(s *arrow.Schema, options Options) (*Encoder, error) {
	return newEncoder(s, options, true)
}

const formulaLeads = "=+-@\t\r"

func newEncoder(s *arrow.Schema, options Options, inFile bool) (*Encoder, error) {
	checked, err := options.check(options.Zone, inFile)
	if err != nil {
		return nil, err
	}
	if checked.header == SkipHeader {
		return nil, errors.New("header: skip is for reading; to write no header, set header: false")
	}
	e := &Encoder{settings: checked, dialect: checked.dialect(), guard: options.GuardFormulas, columns: s.NumFields()}
	e.quoteAll = options.Quote == QuoteAll
	e.custom = e.quoteAll || e.syntax != nil
	if e.custom && e.syntax == nil {
		e.dialect.syntax = &syntax{quote: '"'}
	}
	e.quotedNull = max(0, slices.IndexFunc(s.Fields(), func(f arrow.Field) bool { return !isText(f.Type) }))
	e.delimiter = e.dialect.delimiter
	for _, c := range []byte{e.delimiter, e.dialect.quote(), '\r', '\n'} {
		e.needsQuotes[c] = true
	}
	for _, c := range []byte(" " + formulaLeads) {
		e.isLead[c] = e.guard || c <= ' '
	}
	if e.header == NamedHeader {
		for i, field := range s.Fields() {
			if i > 0 {
				e.heading = append(e.heading, e.dialect.separator()...)
			}
			if !e.custom {
				e.heading = e.appendCell(e.heading, []byte(field.Name), e.guard)
				continue
			}
			if e.heading, err = e.appendCustom(e.heading, []byte(field.Name), e.guard); err != nil {
				return nil, fmt.Errorf("the column name %w", err)
			}
		}
		e.heading = append(e.heading, '\n')
	}
	return e, nil
}

func (e *Encoder) appendCell(dst, text []byte, guard bool) []byte {
	guard = guard && len(text) > 0 && strings.IndexByte(formulaLeads, text[0]) >= 0
	quote := len(text) == 0 || text[0] == ' ' || text[0] == '\t' || string(text) == e.nullText || guard && e.delimiter == '\''
	for i := 0; i < len(text) && !quote; i++ {
		quote = e.needsQuotes[text[i]]
	}
	if quote {
		dst = append(dst, '"')
	}
	if guard {
		dst = append(dst, '\'')
	}
	if !quote {
		return append(dst, text...)
	}
	return appendEnclosed(dst, text)
}

// appendEnclosed appends text with its quotes doubled, and the closing quote.
func appendEnclosed(dst, text []byte) []byte {
	for n := bytes.IndexByte(text, '"'); n >= 0; n = bytes.IndexByte(text, '"') {
		dst, text = append(append(dst, text[:n+1]...), '"'), text[n+1:]
	}
	return append(append(dst, text...), '"')
}

// output is one column of a batch.
type output struct {
	schema.Printer
	name     string
	texts    schema.Texts
	isText   bool
	plain    bool // no value has a byte that needs quotes
	fraction bool // its point becomes the decimal mark
}

// print returns the text of a value, which lies in scratch.
func (o *output) print(row int, scratch *[]byte) []byte {
	*scratch = o.Append((*scratch)[:0], row)
	if point := bytes.IndexByte(*scratch, '.'); o.fraction && point >= 0 {
		(*scratch)[point] = ','
	}
	return *scratch
}

func (e *Encoder) outputs(record arrow.Record) []output {
	outputs := make([]output, record.NumCols())
	for i, column := range record.Columns() {
		o, t := &outputs[i], column.DataType()
		o.Printer, o.name = schema.NewPrinter(column, &e.times), record.ColumnName(i)
		if o.isText = t.ID() == arrow.STRING; o.isText {
			o.texts = schema.TextsOf(column)
			data := o.texts.Data[o.texts.Offsets[0]:o.texts.Offsets[column.Len()]]
			o.plain = !slices.ContainsFunc([]byte{e.delimiter, '"', '\r', '\n'}, func(c byte) bool { return bytes.IndexByte(data, c) >= 0 })
			continue
		}
		o.fraction = e.mark == ',' && isNumber(t)
		o.plain = !o.fraction && !o.Patterned() && !arrow.IsNested(t.ID()) && t.ID() != arrow.BINARY &&
			e.nullText == "" && strings.IndexByte(".:+-", e.delimiter) < 0
	}
	return outputs
}

func (e *Encoder) appendRow(dst []byte, outputs []output, row int, scratch *[]byte) []byte {
	for i := range outputs {
		if i > 0 {
			dst = append(dst, e.delimiter)
		}
		switch o := &outputs[i]; {
		case o.IsNull(row):
			dst = append(dst, e.nullText...)
		case o.isText:
			if text := o.texts.At(row); o.plain && len(text) > 0 && len(text) != len(e.nullText) && !e.isLead[text[0]] {
				dst = lex.AppendShort(dst, &o.texts, row)
			} else {
				dst = e.appendCell(dst, text, e.guard)
			}
		case o.plain:
			dst = o.Append(dst, row)
		default:
			dst = e.appendCell(dst, o.print(row, scratch), false)
		}
	}
	return dst
}

// appendNullRow writes a row of nulls so that it is not taken for an empty row: one of its cells gets quotes.
func (e *Encoder) appendNullRow(dst []byte) []byte {
	for i := range e.columns {
		if i > 0 {
			dst = append(dst, e.dialect.separator()...)
		}
		if i == e.quotedNull {
			dst = append(dst, e.dialect.quote(), e.dialect.quote())
		}
	}
	return dst
}

// Encode implements codec.Encoder.
func (e *Encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	outputs, rows := e.outputs(record), int(record.NumRows())
	var scratch []byte
	return codec.EncodeRows(rows, out, func(dst []byte, row int) ([]byte, error) {
		dst = append(lex.Reserve(dst, 0, row, rows), e.heading...)
		if e.custom {
			return e.appendCustomRow(dst, outputs, row, &scratch)
		}
		if whole := e.appendRow(dst, outputs, row, &scratch); len(whole) > len(dst) {
			return whole, nil
		}
		return e.appendNullRow(dst), nil
	})
}

// Frame implements codec.TextEncoder.
func (e *Encoder) Frame() (header, separator, footer []byte) { return slices.Clip(e.heading), nil, nil }

// AppendRows implements codec.TextEncoder.
func (e *Encoder) AppendRows(dst []byte, record arrow.Record) ([]byte, []schema.RowError) {
	outputs, start, rows := e.outputs(record), len(dst), int(record.NumRows())
	if e.custom {
		return e.appendCustomRows(dst, outputs, rows)
	}
	var scratch []byte
	for row := range rows {
		before := len(dst)
		dst = e.appendRow(lex.Reserve(dst, start, row, rows), outputs, row, &scratch)
		if e.dialect.isBlank(dst[before:]) {
			dst = e.appendNullRow(dst[:before])
		}
		dst = append(dst, '\n')
	}
	return dst, nil
}
