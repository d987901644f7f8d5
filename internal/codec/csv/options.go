// Package csv turns separated values into rows and back. It follows RFC 4180,
// and also reads files as people and spreadsheets save them.
//
// Reading has two stages. The index finds every cell, and must run serially
// because a line break may be quoted. Then a batch converts a column at a time.
package csv

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/jobrun/jobrun/schema"
)

// Options are the settings of the format.
type Options struct {
	// Delimiter is one character, or "tab". If empty, it is detected in a file that is read, and otherwise a comma.
	Delimiter string
	// Header says whether the names of the columns come first. If nil, they do in a file and do not in a message.
	Header *bool
	// Decimal is the decimal mark, "." or ",". If empty, the values of a file show it.
	Decimal string
	// DateFormat is a Java pattern for dates and timestamps.
	DateFormat string
	// Zone is the zone in which DateFormat writes timestamps. Nil is UTC.
	Zone *time.Location
	// NullText, without quotes, is null, as is an empty cell.
	NullText string
	// GuardFormulas puts an apostrophe before text that a spreadsheet would run.
	GuardFormulas bool
}

// settings are checked options.
type settings struct {
	delimiter byte // 0 if not given
	mark      byte // 0 if not given
	header    bool
	nullText  string
	times     schema.TimeFormat
}

func (o Options) check(zone *time.Location, inFile bool) (s settings, err error) {
	s = settings{header: inFile, nullText: o.NullText}
	if o.Header != nil {
		s.header = *o.Header
	}
	switch d := o.Delimiter; {
	case d == `\t` || strings.EqualFold(d, "tab"):
		s.delimiter = '\t'
	case len(d) == 1 && canDelimit(d[0]):
		s.delimiter = d[0]
	case d != "":
		return s, fmt.Errorf(`delimiter %q must be one ASCII character other than a letter, digit, quote or line break, as in ";" or tab`, d)
	}
	switch o.Decimal {
	case "":
	case ".", ",":
		s.mark = o.Decimal[0]
	default:
		return s, fmt.Errorf(`decimal %q must be "." or ","`, o.Decimal)
	}
	if strings.ContainsAny(o.NullText, "\"\r\n"+string(rune(s.delimiterOrComma()))) {
		return s, fmt.Errorf("null_text %q cannot hold a quote, a line break or the delimiter", o.NullText)
	}
	s.times, err = schema.NewTimeFormat(o.DateFormat, zone)
	return s, err
}

func canDelimit(c byte) bool {
	return c != 0 && c != '"' && c != '\r' && c != '\n' && c <= unicode.MaxASCII && !unicode.IsLetter(rune(c)) && !unicode.IsDigit(rune(c))
}

func (s *settings) delimiterOrComma() byte {
	if s.delimiter == 0 {
		return ','
	}
	return s.delimiter
}
