package xlsx

import (
	"bytes"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jobrun/jobrun/internal/codec/xml"
	"github.com/jobrun/jobrun/schema"
)

// Kind says what a cell holds.
type Kind uint8

// The kinds of cell.
const (
	Number Kind = iota
	Text
	Boolean
	// Date is a number that is shown as a date, with or without a time of day.
	Date
	// Clock is a number that is shown as a time of day or as a duration.
	Clock
	// Error is a value such as #DIV/0!.
	Error
	// isoDate is a date that is stored as text.
	isoDate
	// uncalculated is a formula whose result was never stored.
	uncalculated
)

// cell is one that is not empty.
type cell struct {
	column int
	kind   Kind
	format numberFormat
	// value is as it is stored, but for the escapes. It is valid until the next row is read.
	value []byte
}

func (c *cell) isBlank() bool { return c.kind == Text && len(bytes.TrimSpace(c.value)) == 0 }

// rows reads the rows of one run.
type rows struct {
	*book
	scanner *xml.Scanner
	run     []byte
	area    area
	// These describe the last row that was read. Start is its offset in the run.
	number, start int
	cells         []cell
	values        []byte
}

// rowsOf takes the number of the row before the run, since a row need not give its own.
func (b *book) rowsOf(run []byte, before int, within area) *rows {
	return &rows{book: b, scanner: xml.NewScanner(run), run: run, area: within, number: before}
}

func (r *rows) err() error { return runFault(r.scanner, r.run) }

// next reads the next row that has a value in the area.
func (r *rows) next() bool {
	s := r.scanner
	var row, child xml.Element
	for r.start = s.Offset(); s.Next(&row); r.start = s.Offset() {
		if string(row.Name()) != "row" {
			s.Fail(fmt.Errorf("%s stands among the rows", schema.Quote(row.Name())))
			break
		}
		r.number = rowNumber(s, &row, r.number+1)
		r.cells, r.values = r.cells[:0], r.values[:0]
		for column := -1; s.Child(&row, &child); {
			if string(child.Name()) == "c" {
				column = r.readCell(&child, column+1)
			} else {
				s.Skip(&child)
			}
		}
		for i := range r.cells {
			if !r.cells[i].isBlank() {
				return s.Err() == nil
			}
		}
	}
	return false
}

func rowNumber(s *xml.Scanner, row *xml.Element, unlessGiven int) int {
	number := unlessGiven
	for name, value, ok := s.Attribute(row); ok; name, value, ok = s.Attribute(row) {
		if string(name) == "r" {
			number = wholeNumber(value)
			break
		}
	}
	if number < 1 || number > mostRows {
		s.Fail(fmt.Errorf("a row's number is not between 1 and %d", mostRows))
	}
	return number
}

// readCell returns the cell's column, which is the given one unless the cell names another.
func (r *rows) readCell(e *xml.Element, column int) int {
	s, least := r.scanner, column
	var cellType []byte
	var format numberFormat
	for name, value, ok := s.Attribute(e); ok; name, value, ok = s.Attribute(e) {
		switch string(name) {
		case "r":
			column, _ = cutColumn(value)
		case "t":
			cellType = value
		case "s":
			if style := wholeNumber(value); 0 <= style && style < len(r.formats) {
				format = r.formats[style]
			}
		}
	}
	if column < least || column >= mostColumns {
		s.Fail(fmt.Errorf("the cells of row %d are out of order", r.number))
	}
	if !r.area.has(r.number, column) {
		s.Skip(e)
		return column
	}

	start := len(r.values)
	var child xml.Element
	var formula, stored bool
	for s.Child(e, &child) {
		switch string(child.Name()) {
		case "v":
			r.values, stored = s.AppendText(r.values[:start], &child), true
		case "is":
			r.values, stored, cellType = appendRichText(r.values[:start], s, &child), true, inlineType
		case "f":
			formula = true
			fallthrough
		default:
			s.Skip(&child)
		}
	}
	c := cell{column: column, format: format, value: r.values[start:]}
	switch {
	case formula && (!stored || len(c.value) == 0 && string(cellType) != "str" && string(cellType) != "inlineStr"):
		c.kind = uncalculated
	case len(c.value) == 0 && (formula || !stored || string(cellType) != "inlineStr"):
		return column
	default:
		r.classify(&c, cellType)
	}
	r.cells = append(r.cells, c)
	return column
}

var inlineType = []byte("inlineStr")

func (r *rows) classify(c *cell, cellType []byte) {
	switch string(cellType) {
	case "", "n":
		c.kind, c.value = c.format.kind, bytes.TrimSpace(c.value)
	case "s":
		i := wholeNumber(bytes.TrimSpace(c.value))
		if i < 0 || i >= len(r.shared.Offsets)-1 {
			r.scanner.Fail(fmt.Errorf("%s refers to a shared string that is not there", CellName(r.number, c.column)))
			return
		}
		c.kind, c.value = Text, r.shared.At(i)
	case "str":
		c.kind, c.value = Text, unescape(c.value, 0)
	case "inlineStr":
		c.kind = Text
	case "b":
		c.kind = Boolean
	case "e":
		c.kind = Error
	case "d":
		c.kind = isoDate
	default:
		r.scanner.Fail(fmt.Errorf("%s has the unknown type %s", CellName(r.number, c.column), schema.Quote(cellType)))
	}
}

// appendRichText appends the runs of a string, without its phonetic reading.
func appendRichText(dst []byte, s *xml.Scanner, text *xml.Element) []byte {
	var child, inner xml.Element
	for s.Child(text, &child) {
		switch string(child.Name()) {
		case "t":
			dst = unescape(s.AppendText(dst, &child), len(dst))
		case "r":
			for s.Child(&child, &inner) {
				if string(inner.Name()) == "t" {
					dst = unescape(s.AppendText(dst, &inner), len(dst))
				} else {
					s.Skip(&inner)
				}
			}
		default:
			s.Skip(&child)
		}
	}
	return dst
}

const escapeSize = len("_x000D_")

// escapeAt reads the UTF-16 unit of an escape such as _x000D_ at the start of text.
func escapeAt(text []byte) (unit rune, ok bool) {
	if len(text) < escapeSize || text[0] != '_' || text[1] != 'x' || text[escapeSize-1] != '_' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(text[2:escapeSize-1]), 16, 16)
	return rune(n), err == nil
}

// unescape replaces the escapes in place, from an offset on.
func unescape(text []byte, from int) []byte {
	if bytes.IndexByte(text[from:], '_') < 0 {
		return text
	}
	out := text[:from]
	for i := from; i < len(text); {
		character, ok := escapeAt(text[i:])
		if !ok {
			out, i = append(out, text[i]), i+1
			continue
		}
		i += escapeSize
		if low, ok := escapeAt(text[i:]); ok && utf16.IsSurrogate(character) {
			character, i = utf16.DecodeRune(character, low), i+escapeSize
		}
		out = utf8.AppendRune(out, character)
	}
	return out
}
