package csv

import (
	"bytes"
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
	guard   bool
	heading []byte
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
	e := &Encoder{settings: checked, guard: options.GuardFormulas, columns: s.NumFields()}
	e.quotedNull = max(0, slices.IndexFunc(s.Fields(), func(f arrow.Field) bool { return !isText(f.Type) }))
	e.delimiter = e.delimiterOrComma()
	for _, c := range []byte{e.delimiter, '"', '\r', '\n'} {
		e.needsQuotes[c] = true
	}
	for _, c := range []byte(" " + formulaLeads) {
		e.isLead[c] = e.guard || c <= ' '
	}
	if e.header {
		for i, field := range s.Fields() {
			if i > 0 {
				e.heading = append(e.heading, e.delimiter)
			}
			e.heading = e.appendCell(e.heading, []byte(field.Name), e.guard)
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
	for n := bytes.IndexByte(text, '"'); n >= 0; n = bytes.IndexByte(text, '"') {
		dst, text = append(append(dst, text[:n+1]...), '"'), text[n+1:]
	}
	return append(append(dst, text...), '"')
}

// output is one column of a batch.
type output struct {
	schema.Printer
	texts    schema.Texts
	isText   bool
	plain    bool // no value has a byte that needs quotes
	fraction bool // its point becomes the decimal mark
}

func (e *Encoder) outputs(record arrow.Record) []output {
	outputs := make([]output, record.NumCols())
	for i, column := range record.Columns() {
		o, t := &outputs[i], column.DataType()
		o.Printer = schema.NewPrinter(column, &e.times)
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
			*scratch = o.Append((*scratch)[:0], row)
			if point := bytes.IndexByte(*scratch, '.'); o.fraction && point >= 0 {
				(*scratch)[point] = ','
			}
			dst = e.appendCell(dst, *scratch, false)
		}
	}
	return dst
}

// appendNullRow writes a row of nulls so that it is not taken for an empty row: one of its cells gets quotes.
func (e *Encoder) appendNullRow(dst []byte) []byte {
	for i := range e.columns {
		if i > 0 {
			dst = append(dst, e.delimiter)
		}
		if i == e.quotedNull {
			dst = append(dst, `""`...)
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
	var scratch []byte
	for row := range rows {
		before := len(dst)
		dst = e.appendRow(lex.Reserve(dst, start, row, rows), outputs, row, &scratch)
		if (dialect{delimiter: e.delimiter}).isBlank(dst[before:]) {
			dst = e.appendNullRow(dst[:before])
		}
		dst = append(dst, '\n')
	}
	return dst, nil
}
