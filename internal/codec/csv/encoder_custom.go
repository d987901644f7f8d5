package csv

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// This file writes with a syntax other than that of RFC 4180, or with every cell in quotes.

var errEmptyRow = errors.New("with quote: none, a row without any value would be an empty line, " +
	"which readers skip; set null_text")

func (e *Encoder) appendCustomRows(dst []byte, outputs []output, rows int) (_ []byte, failed []schema.RowError) {
	var scratch []byte
	start := len(dst)
	for row := range rows {
		dst = lex.Reserve(dst, start, row, rows)
		if longer, err := e.appendCustomRow(dst, outputs, row, &scratch); err == nil {
			dst = append(longer, '\n')
		} else {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		}
	}
	return dst, failed
}

func (e *Encoder) appendCustomRow(dst []byte, outputs []output, row int, scratch *[]byte) (_ []byte, err error) {
	start := len(dst)
	for i := range outputs {
		if i > 0 {
			dst = append(append(dst, e.delimiter), e.dialect.syntax.tail...)
		}
		o := &outputs[i]
		switch {
		case o.IsNull(row):
			dst = append(dst, e.nullText...)
		case o.isText:
			dst, err = e.appendCustom(dst, o.texts.At(row), e.guard)
		default:
			dst, err = e.appendCustom(dst, o.print(row, scratch), false)
		}
		if err != nil {
			return nil, &lex.ColumnError{Column: o.name, Err: err}
		}
	}
	switch {
	case !e.dialect.isBlank(dst[start:]):
		return dst, nil
	case e.dialect.quote() == 0:
		return nil, errEmptyRow
	}
	return e.appendNullRow(dst[:start]), nil
}

// appendCustom is appendCell for any syntax. It fails only without quotes.
func (e *Encoder) appendCustom(dst, text []byte, guard bool) ([]byte, error) {
	s := e.dialect.syntax
	var lead []byte
	if guard && len(text) > 0 && strings.IndexByte(formulaLeads, text[0]) >= 0 {
		lead = []byte{'\''}
	}
	if s.quote == 0 {
		return e.appendUnquoted(dst, lead, text)
	}
	quote := e.quoteAll || lead != nil || len(text) == 0 || text[0] == ' ' || text[0] == '\t' || string(text) == e.nullText
	for i := 0; i < len(text) && !quote; i++ {
		quote = e.needsQuotes[text[i]] || text[i] == s.escape
	}
	if !quote {
		return append(dst, text...), nil
	}
	dst = append(dst, s.quote)
	for _, part := range [...][]byte{lead, text} {
		for _, c := range part {
			if s.escape != 0 && (c == s.quote || c == s.escape) {
				dst = append(dst, s.escape)
			} else if c == s.quote {
				dst = append(dst, c)
			}
			dst = append(dst, c)
		}
	}
	return append(dst, s.quote), nil
}

func (e *Encoder) appendUnquoted(dst, lead, text []byte) ([]byte, error) {
	s, start := e.dialect.syntax, len(dst)
	for _, part := range [...][]byte{lead, text} {
		for _, c := range part {
			switch control := strings.IndexByte("\n\r\t", c); {
			case s.escape == 0:
				dst = append(dst, c)
			case control >= 0:
				dst = append(dst, s.escape, "nrt"[control])
			case c == s.escape || c == e.delimiter:
				dst = append(dst, s.escape, c)
			default:
				dst = append(dst, c)
			}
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
