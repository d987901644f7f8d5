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
	// custom says that every cell goes through appendCell. With quoteAll, that quotes each of them.
	custom, quoteAll bool
	// blankPasses says that a reader takes nothing but delimiters for a row of nulls.
	blankPasses bool
	heading     []byte
	// nullRow has quotes in one cell, so that it is not taken for an empty row:
	// if possible, in one that cannot hold an empty string.
	nullRow string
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
	checked, err := options.check(options.zone, inFile)
	if err != nil {
		return nil, err
	}
	if checked.header == SkipHeader {
		return nil, errors.New("header: skip is for reading; to write no header, set header: false")
	}
	e := &Encoder{settings: checked, dialect: checked.dialect(), guard: options.GuardFormulas}
	e.quoteAll = options.Quote == QuoteAll
	e.custom = e.quoteAll || e.dialect.isCustom()
	e.blankPasses = !inFile && !e.custom
	if cells := make([]string, s.NumFields()); len(cells) > 0 {
		quoted := max(0, slices.IndexFunc(s.Fields(), func(f arrow.Field) bool { return !isText(f.Type) }))
		cells[quoted] = string([]byte{e.syntax.quote, e.syntax.quote})
		e.nullRow = strings.Join(cells, e.dialect.separator())
	}
	e.delimiter = e.dialect.delimiter
	for _, c := range []byte{e.delimiter, e.syntax.quote, e.syntax.escape, '\r', '\n'} {
		e.needsQuotes[c] = c != 0
	}
	for _, c := range []byte(" " + formulaLeads) {
		e.isLead[c] = e.guard || c <= ' '
	}
	if e.header == NamedHeader {
		for i, field := range s.Fields() {
			if i > 0 {
				e.heading = append(e.heading, e.dialect.separator()...)
			}
			e.heading, err = e.appendCell(e.heading, []byte(field.Name), e.guard, new([]byte))
			if err != nil {
				return nil, fmt.Errorf("the column name %w", err)
			}
		}
		e.heading = append(e.heading, '\n')
	}
	return e, nil
}

// appendCell fails only without quotes.
func (e *Encoder) appendCell(dst, text []byte, guard bool, scratch *[]byte) ([]byte, error) {
	guard = guard && len(text) > 0 && strings.IndexByte(formulaLeads, text[0]) >= 0
	if guard {
		*scratch = append(append((*scratch)[:0], '\''), text...)
		text = *scratch
	}
	s := e.syntax
	if s.quote == 0 {
		return e.appendUnquoted(dst, text)
	}
	value := text[is(guard):]
	quote := e.quoteAll || len(value) == 0 || value[0] == ' ' || value[0] == '\t' || string(value) == e.nullText || guard && e.custom
	for i := 0; i < len(text) && !quote; i++ {
		quote = e.needsQuotes[text[i]]
	}
	switch {
	case !quote:
		return append(dst, text...), nil
	case s.escape == 0:
		return appendEnclosed(dst, text, s.quote), nil
	}
	dst = append(dst, s.quote)
	for _, c := range text {
		if c == s.quote || c == s.escape {
			dst = append(dst, s.escape)
		}
		dst = append(dst, c)
	}
	return append(dst, s.quote), nil
}

// appendEnclosed appends text in quotes, with its own doubled.
func appendEnclosed(dst, text []byte, quote byte) []byte {
	dst = append(dst, quote)
	for n := bytes.IndexByte(text, quote); n >= 0; n = bytes.IndexByte(text, quote) {
		dst, text = append(append(dst, text[:n+1]...), quote), text[n+1:]
	}
	return append(append(dst, text...), quote)
}

func (e *Encoder) appendUnquoted(dst, text []byte) ([]byte, error) {
	s, start := e.syntax, len(dst)
	for _, c := range text {
		switch control := strings.IndexByte("\n\r\t", c); {
		case s.escape != 0 && control >= 0:
			dst = append(dst, s.escape, "nrt"[control])
		case s.escape != 0 && (c == s.escape || c == e.delimiter):
			dst = append(dst, s.escape, c)
		default:
			dst = append(dst, c)
		}
	}
	end := len(dst)
	if e.nullText != "" && string(dst[start:]) == e.nullText {
		return nil, fmt.Errorf("%s is the null_text, and quote: none cannot tell the two apart; set another null_text",
			schema.Quote(text))
	}
	// With the delimiter after it, a reader must find the end of the cell where it is.
	dst = append(append(dst, e.delimiter), s.tail...)
	if at, _ := e.dialect.findCellEnd(dst, start, false); at != end || bytes.IndexByte(dst[start:end], '\r') >= 0 {
		return nil, fmt.Errorf(`%s holds the delimiter or a line break, which quote: none can write only with an escape, `+
			`as in escape: '\'`,
			schema.Quote(text))
	}
	return dst[:end], nil
}

// output is one column of a batch.
type output struct {
	schema.Printer
	name string
	// texts has a text for each row, or else for each code.
	texts    schema.Texts
	codes    []int32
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
		o.isText = t.ID() == arrow.STRING
		if o.isText {
			e.loadTexts(o, column)
			continue
		}
		o.fraction = e.mark == ',' && isNumber(t)
		o.plain = !e.custom && !o.fraction && !o.Patterned() && !arrow.IsNested(t.ID()) && t.ID() != arrow.BINARY &&
			e.nullText == "" && strings.IndexByte(".:+-", e.delimiter) < 0
	}
	return outputs
}

func (e *Encoder) loadTexts(o *output, column arrow.Array) {
	isPlain := func() bool {
		data := o.texts.Data[o.texts.Offsets[0]:o.texts.Offsets[len(o.texts.Offsets)-1]]
		return !slices.ContainsFunc([]byte{e.delimiter, '"', '\r', '\n'}, func(c byte) bool { return bytes.IndexByte(data, c) >= 0 })
	}
	if coded, ok := column.(*schema.Coded); ok {
		type plainWith byte
		o.texts, o.codes = schema.TextsOf(coded.Dictionary.Values), coded.Codes
		o.plain = !e.custom && schema.Derive(coded.Dictionary, plainWith(e.delimiter), isPlain)
		return
	}
	o.texts = schema.TextsOf(column)
	o.plain = !e.custom && isPlain()
}

// entry returns the index in texts of a row's text.
func (o *output) entry(row int) int {
	if o.codes == nil {
		return row
	}
	return int(o.codes[row])
}

var errEmptyRow = errors.New("with quote: none, a row without any value would be an empty line, " +
	"which readers skip; set null_text")

func (e *Encoder) appendRow(dst []byte, outputs []output, row int, scratch *[]byte) ([]byte, error) {
	start := len(dst)
	for i := range outputs {
		if i > 0 {
			dst = append(dst, e.delimiter)
			if e.custom {
				dst = append(dst, e.syntax.tail...)
			}
		}
		var err error
		switch o := &outputs[i]; {
		case o.IsNull(row):
			dst = append(dst, e.nullText...)
		case o.isText:
			entry := o.entry(row)
			text := o.texts.At(entry)
			if o.plain && len(text) > 0 && len(text) != len(e.nullText) && !e.isLead[text[0]] {
				dst = lex.AppendShort(dst, &o.texts, entry)
			} else {
				dst, err = e.appendCell(dst, text, e.guard, scratch)
			}
		case o.plain:
			dst = o.Append(dst, row)
		default:
			dst, err = e.appendCell(dst, o.print(row, scratch), false, nil)
		}
		if err != nil {
			return nil, &lex.ColumnError{Column: outputs[i].name, Err: err}
		}
	}
	line := dst[start:]
	if len(line) > 0 && (line[0] > ' ' && line[0] != e.delimiter || e.blankPasses || !e.dialect.isBlank(line)) {
		return dst, nil
	}
	if e.syntax.quote == 0 {
		return nil, errEmptyRow
	}
	return append(dst[:start], e.nullRow...), nil
}

// Encode implements codec.Encoder.
func (e *Encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	outputs, rows := e.outputs(record), int(record.NumRows())
	var scratch []byte
	return codec.EncodeRows(rows, out, func(dst []byte, row int) ([]byte, error) {
		return e.appendRow(append(lex.Reserve(dst, 0, row, rows), e.heading...), outputs, row, &scratch)
	})
}

// Frame implements codec.TextEncoder.
func (e *Encoder) Frame() (header, separator, footer []byte) { return slices.Clip(e.heading), nil, nil }

// AppendRows implements codec.TextEncoder.
func (e *Encoder) AppendRows(dst []byte, record arrow.Record) (_ []byte, failed []schema.RowError) {
	outputs, start, rows := e.outputs(record), len(dst), int(record.NumRows())
	var scratch []byte
	for row := range rows {
		dst = lex.Reserve(dst, start, row, rows)
		if longer, err := e.appendRow(dst, outputs, row, &scratch); err == nil {
			dst = append(longer, '\n')
		} else {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		}
	}
	return dst, failed
}
