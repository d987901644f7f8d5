// Package csv turns separated values into rows and back. It follows RFC 4180,
// and also reads files as people and spreadsheets save them.
//
// Reading has two stages. The index finds every cell, and must run serially
// because a line break may be quoted. Then a batch converts a column at a time.
package csv

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/jobrun/jobrun/schema"
)

// Header says what the first record holds. If it is empty, a file has a NamedHeader and a message has NoHeader.
type Header string

// The kinds of header.
const (
	NamedHeader Header = "true"  // its names say which cell holds which column
	NoHeader    Header = "false" // the first record is a row
	SkipHeader  Header = "skip"  // its names are ignored, and the cells are in the schema's order
)

// UnmarshalText takes skip, and the spellings of a boolean that job files have.
func (h *Header) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "":
	case "true", "yes", "on":
		*h = NamedHeader
	case "false", "no", "off":
		*h = NoHeader
	case "skip":
		*h = SkipHeader
	default:
		return errors.New("expected true, false or skip")
	}
	return nil
}

// MarshalText is the inverse of UnmarshalText.
func (h Header) MarshalText() ([]byte, error) { return []byte(h), nil }

// Positional reports whether a file's cells are read in the schema's order, and not by their names.
func (h Header) Positional() bool { return h == NoHeader || h == SkipHeader }

// The values of Options.Quote that are not characters.
const (
	QuoteNone = "none"
	QuoteAll  = "all"
)

// Options are the settings of the format.
type Options struct {
	// Delimiter is one or more characters, or "tab". If empty, it is detected in a file that is read, and otherwise a comma.
	Delimiter string
	// Quote is a character, QuoteNone, or for writing QuoteAll. If empty, it is the double quote.
	Quote string
	// Escape is the character that makes a quote, delimiter or line break part of a value.
	Escape string
	Header Header
	// SkipRows lines are dropped from the top, and SkipFooter lines that are not empty from the bottom.
	SkipRows, SkipFooter int
	// Trim drops the spaces and tabs around each cell.
	Trim bool
	// PadRows reads the cells that a short row lacks as nulls.
	PadRows bool
	// Decimal is the decimal mark, "." or ",". If empty, the values of a file show it.
	Decimal string
	// Accounting reads numbers such as (3.10), 3.10- and $1,234.50.
	Accounting bool
	// DateFormat is a Java pattern for dates and timestamps.
	DateFormat string
	// Zone is the zone in which DateFormat writes timestamps. Nil is UTC.
	Zone *time.Location
	// NullText, without quotes, is null, as is an empty cell.
	NullText string
	// GuardFormulas puts an apostrophe before text that a spreadsheet would run.
	GuardFormulas bool
}

// FirstWords returns what stands between the usual delimiters and quotes in the first line.
func FirstWords(text *bufio.Reader) []string {
	line, _ := text.ReadString('\n') // a fault shows when the file is read
	return strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(usualDelimiters+"\"\r\n", c) })
}

// Quoting returns the characters that keep a line break in a cell from ending its row. Either may be zero.
func (o Options) Quoting() (quote, escape byte) {
	_, s, _ := o.checkSyntax() // a fault shows when the options are used
	if s == nil {
		return '"', 0
	}
	return s.quote, s.escape
}

// settings are checked options.
type settings struct {
	delimiter byte    // its first byte, or 0 if not given
	syntax    *syntax // nil for RFC 4180
	// doubtsQuotes says that no setting tells whether the text uses quotes at all.
	doubtsQuotes         bool
	header               Header
	skipRows, skipFooter int
	padRows              bool
	mark                 byte // 0 if not given
	accounting           bool
	nullText             string
	times                schema.TimeFormat
}

func (o Options) check(zone *time.Location, inFile bool) (s settings, err error) {
	s = settings{
		doubtsQuotes: o.Quote == "", header: NoHeader, skipRows: o.SkipRows, skipFooter: o.SkipFooter,
		padRows: o.PadRows, accounting: o.Accounting, nullText: o.NullText,
	}
	if inFile {
		s.header = NamedHeader
	}
	if err := s.header.UnmarshalText([]byte(o.Header)); err != nil {
		return s, fmt.Errorf("header: %w", err)
	}
	if s.delimiter, s.syntax, err = o.checkSyntax(); err != nil {
		return s, err
	}
	switch o.Decimal {
	case "":
	case ".", ",":
		s.mark = o.Decimal[0]
	default:
		return s, fmt.Errorf(`decimal %q must be "." or ","`, o.Decimal)
	}
	if d := s.dialect(); !d.isBare([]byte(o.NullText)) {
		return s, fmt.Errorf("null_text %q cannot hold a quote, a line break or the delimiter", o.NullText)
	}
	s.times, err = schema.NewTimeFormat(o.DateFormat, zone)
	return s, err
}

// checkSyntax returns the first byte of the delimiter, and the syntax unless it is that of RFC 4180.
func (o Options) checkSyntax() (byte, *syntax, error) {
	s := syntax{quote: '"', trim: o.Trim}
	switch q := o.Quote; {
	case q == QuoteNone:
		s.quote = 0
	case isPunctuation(q):
		s.quote = q[0]
	case q != "" && q != QuoteAll:
		return 0, nil, fmt.Errorf(`quote %q must be one ASCII punctuation character, as in "'", or none, or for writing all`, q)
	}
	switch e := o.Escape; {
	case e == "":
	case !isPunctuation(e):
		return 0, nil, fmt.Errorf(`escape %q must be one ASCII punctuation character, as in '\'`, e)
	case e[0] != s.quote: // a quote that escapes itself is the default
		s.escape = e[0]
	}

	delimiter := strings.ReplaceAll(o.Delimiter, `\t`, "\t")
	if strings.EqualFold(delimiter, "tab") {
		delimiter = "\t"
	}
	reserved := string([]byte{0, '\r', '\n', s.quote, s.escape})
	if strings.ContainsAny(delimiter, reserved) {
		return 0, nil, fmt.Errorf("delimiter %q cannot hold the quote, the escape or a line break", delimiter)
	}
	if delimiter == "" && strings.ContainsAny(usualDelimiters, reserved) {
		return 0, nil, errors.New("the quote or escape is also a usual delimiter; set delimiter")
	}
	var first byte
	if delimiter != "" {
		standsOut := func(r rune) bool { return r > unicode.MaxASCII || canDelimit(byte(r)) || r == '"' }
		if !strings.ContainsFunc(delimiter, standsOut) {
			return 0, nil, fmt.Errorf(`delimiter %q needs a character other than a letter or digit, as in ";", "||" or tab`, delimiter)
		}
		first, s.tail = delimiter[0], delimiter[1:]
	}
	if s == (syntax{quote: '"'}) && first <= unicode.MaxASCII {
		return first, nil, nil
	}
	return first, &s, nil
}

func isPunctuation(s string) bool {
	return len(s) == 1 && s[0] > ' ' && (canDelimit(s[0]) || s == `"`)
}

func canDelimit(c byte) bool {
	return c != 0 && c != '"' && c != '\r' && c != '\n' && c <= unicode.MaxASCII && !unicode.IsLetter(rune(c)) && !unicode.IsDigit(rune(c))
}

// dialect returns that of text in which no delimiter is detected.
func (s *settings) dialect() dialect {
	return dialect{delimiter: cmp.Or(s.delimiter, ','), syntax: s.syntax}
}
