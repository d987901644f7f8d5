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

// The words that Quote, ShortRows and NumberFormat take.
const (
	QuoteNone  = "none"
	QuoteAll   = "all"
	Pad        = "pad"
	Accounting = "accounting"
)

// Options are the settings of the format, as a job file has them.
type Options struct {
	Delimiter     string `yaml:"delimiter" beside:"true" doc:"csv: the character or characters between cells. Reading finds a comma, semicolon, tab or bar unless it is given."`
	Quote         string `yaml:"quote" beside:"true" doc:"csv: the character around a cell, if it is not the double quote; none if quotes are plain text; or, for writing, all to quote every value."`
	Escape        string `yaml:"escape" beside:"true" doc:"csv: the character, usually a backslash, that makes a quote, delimiter or line break part of a value."`
	Header        Header `yaml:"header" beside:"true" doc:"csv: true if the first row names the columns, false if it is data, or skip to ignore it and read the cells in the schema's order. Files have a header and messages do not, unless it is given."`
	SkipRows      int    `yaml:"skip_rows" beside:"true" min:"0" use:"reading" doc:"Reading csv: how many lines to drop from the top, before the header."`
	SkipFooter    int    `yaml:"skip_footer" beside:"true" min:"0" max:"10000" use:"reading" doc:"Reading csv: how many lines to drop from the end. Empty lines do not count."`
	Trim          bool   `yaml:"trim" beside:"true" use:"reading" doc:"Reading csv: drop the spaces and tabs around each cell, but not those inside quotes."`
	ShortRows     string `yaml:"short_rows" beside:"true" enum:"reject,pad" use:"reading" doc:"Reading csv: with pad, the cells that a row lacks at its end are null. Unless it is given, such a row is a reject."`
	LongRows      string `yaml:"long_rows" beside:"true" enum:"reject,cut" use:"reading" doc:"Reading csv: with cut, the cells that a row has beyond the last column are ignored. Unless it is given, such a row is a reject."`
	EmptyCells    string `yaml:"empty_cells" beside:"true" enum:"null,text" use:"reading" doc:"Reading csv: with text, an empty cell of a string column is the empty string, and not null."`
	NumberFormat  string `yaml:"number_format" beside:"true" enum:"plain,accounting" use:"reading" doc:"Reading csv: accounting also reads numbers such as (3.10), 3.10- and $1,234.50."`
	Decimal       string `yaml:"decimal" beside:"true" doc:"csv: the decimal mark, a point or a comma."`
	NullText      string `yaml:"null_text" beside:"true" doc:"csv: the text that stands for null."`
	GuardFormulas bool   `yaml:"guard_formulas" use:"writing" doc:"Writing csv: keep spreadsheets from running a cell as a formula."`

	dateFormat string
	zone       *time.Location
}

// Dated returns the options with a Java pattern for dates and timestamps, and the zone in which that writes. Nil is UTC.
func (o Options) Dated(dateFormat string, zone *time.Location) Options {
	o.dateFormat, o.zone = dateFormat, zone
	return o
}

// FirstWords returns what stands between the usual delimiters and quotes in the first line.
func FirstWords(text *bufio.Reader) []string {
	line, _ := text.ReadString('\n') // a fault shows when the file is read
	return strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(usualDelimiters+"\"\r\n", c) })
}

// Quoting returns the characters that keep a line break in a cell from ending its row. Either may be zero.
func (o Options) Quoting() (quote, escape byte) {
	_, s, _ := o.checkSyntax()
	s = cmp.Or(s, rfc4180) // a fault shows when the options are used
	return s.quote, s.escape
}

// settings are checked options.
type settings struct {
	delimiter byte // its first byte, or 0 if not given
	syntax    *syntax
	// doubtsQuotes says that no setting tells whether the text uses quotes at all.
	doubtsQuotes         bool
	header               Header
	skipRows, skipFooter int
	padRows, cutRows     bool
	emptyIsText          bool
	mark                 byte // 0 if not given
	accounting           bool
	nullText             string
	times                schema.TimeFormat
}

func (o Options) check(zone *time.Location, inFile bool) (s settings, err error) {
	s = settings{
		doubtsQuotes: o.Quote == "", header: NoHeader, skipRows: o.SkipRows, skipFooter: o.SkipFooter,
		padRows: o.ShortRows == Pad, accounting: o.NumberFormat == Accounting, nullText: o.NullText,
		cutRows: o.LongRows == "cut", emptyIsText: o.EmptyCells == "text",
	}
	if inFile {
		s.header = NamedHeader
	}
	if err := s.header.UnmarshalText([]byte(o.Header)); err != nil {
		return s, fmt.Errorf("header: %w", err)
	}
	s.delimiter, s.syntax, err = o.checkSyntax()
	if err != nil {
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
	s.times, err = schema.NewTimeFormat(o.dateFormat, zone)
	return s, err
}

// checkSyntax returns the first byte of the delimiter, and the syntax.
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
	if s == *rfc4180 && first <= unicode.MaxASCII {
		return first, rfc4180, nil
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
