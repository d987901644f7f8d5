package fixed

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// CSV returns the options by which the lines are read once they are spelled as CSV.
// The delimiter is one that says nothing about the decimal mark.
func (o Options) CSV() csv.Options {
	options := o.Dated(o.DateFormat, o.Zone)
	options.Delimiter, options.Quote, options.Header = "\t", `"`, cmp.Or(o.Header, csv.NoHeader)
	return options
}

// cutLine takes a line feed, a carriage return or both for the end of a line.
func cutLine(text []byte) (line, rest []byte) {
	for i, c := range text {
		if c == '\r' && i+1 < len(text) && text[i+1] == '\n' {
			return text[:i], text[i+2:]
		} else if c == '\n' || c == '\r' {
			return text[:i], text[i+1:]
		}
	}
	return text, nil
}

// appendCSV spells a line as CSV. It does so even if the line has a fault, which is none in a title or a header.
func (l *layout) appendCSV(dst, line []byte) (_ []byte, fault error) {
	if len(bytes.TrimLeft(line, " ")) == 0 {
		return append(dst, '\n'), nil
	}
	length := l.length(line)
	fault = l.checkLength(line, length)
	rest, byByte := line, length == len(line)
	for i := range l.columns {
		c := &l.columns[i]
		size := min(c.width, len(rest))
		if !byByte {
			size = 0
			for n := 0; n < c.width && size < len(rest); n++ {
				_, bytes := utf8.DecodeRune(rest[size:])
				size += bytes
			}
		}
		if i > 0 {
			dst = append(dst, '\t')
		}
		cell := c.strip(rest[:size])
		// Quotes keep a line with a fault, but without a value, from passing for an empty one.
		dst, rest = appendCell(dst, cell, fault != nil && i == 0), rest[size:]
	}
	if fault == nil && len(bytes.TrimLeft(rest, " ")) > 0 {
		fault = fmt.Errorf("the widths add up to %d %s, but the line goes on with %s", l.total, l.unit(), schema.Quote(rest))
	}
	return append(dst, '\n'), fault
}

// checkLength refuses a line whose values may not be whole, or not where they seem to be.
func (l *layout) checkLength(line []byte, length int) error {
	last := &l.columns[len(l.columns)-1]
	switch {
	case length == l.total:
		return nil
	case length > l.total && len(bytes.TrimLeft(line, " ")) <= len(line)-l.total:
		return fmt.Errorf("the widths add up to %d %s, but the line's text starts after them", l.total, l.unit())
	case length > l.total:
		return nil
	case len(line) == l.total:
		return fmt.Errorf("the widths add up to %d, and the line has as many bytes but only %d characters; "+
			"set width_unit: bytes, or encoding if the file is not UTF-8", l.total, length)
	case l.padsRows || length > l.total-last.width && !last.right && last.pad == ' ':
		return nil // spaces were dropped from its end
	}
	return fmt.Errorf("the widths add up to %d %s, but the line has %d; skip_footer drops the last lines of a file, "+
		"and short_rows: pad reads what a line lacks as blank", l.total, l.unit(), length)
}

// strip removes the padding.
func (c *column) strip(cell []byte) []byte {
	if c.pad != ' ' && !c.zeroFilled() {
		keep := 0
		if c.pad == '0' { // a cell of zeros is 0
			keep = 1
		}
		for c.right && len(cell) > keep && cell[0] == c.pad {
			cell = cell[1:]
		}
		for !c.right && len(cell) > keep && cell[len(cell)-1] == c.pad {
			cell = cell[:len(cell)-1]
		}
	}
	for (c.right || !c.keepsSpaces) && len(cell) > 0 && cell[0] == ' ' {
		cell = cell[1:]
	}
	for (!c.right || !c.keepsSpaces) && len(cell) > 0 && cell[len(cell)-1] == ' ' {
		cell = cell[:len(cell)-1]
	}
	return cell
}

func appendCell(dst, cell []byte, quote bool) []byte {
	quote = quote || len(cell) > 0 && cell[0] == ' '
	for _, c := range cell {
		quote = quote || c == '"' || c == '\t'
	}
	if !quote {
		return append(dst, cell...)
	}
	dst = append(dst, '"')
	for _, c := range cell {
		if c == '"' {
			dst = append(dst, c)
		}
		dst = append(dst, c)
	}
	return append(dst, '"')
}

// stretch is some lines as the file has them.
type stretch struct {
	first  int64 // the number of its first line
	lines  [][]byte
	faults map[int64]error // by line
}

// converter reads a file as CSV.
type converter struct {
	*layout
	reader *lex.Reader
	lines  int64
	// converted is the CSV that has not been read yet, in buffer.
	converted, buffer []byte
	keep              func(*stretch)
}

func (c *converter) Read(p []byte) (int, error) {
	for len(c.converted) == 0 {
		if c.reader.Ended {
			return 0, io.EOF
		}
		if err := c.reader.More(); err != nil {
			return 0, err
		}
		text := c.reader.Pending
		if !c.reader.Ended { // a line feed may yet follow a carriage return
			text = text[:bytes.LastIndexAny(bytes.TrimSuffix(text, []byte{'\r'}), "\r\n")+1]
		}
		c.convert(bytes.Clone(text))
		c.reader.Skip(len(text))
	}
	n := copy(p, c.converted)
	c.converted = c.converted[n:]
	if len(c.converted) == 0 && c.reader.Ended {
		return n, c.reader.Close()
	}
	return n, nil
}

func (c *converter) convert(text []byte) {
	s := &stretch{first: c.lines + 1, lines: make([][]byte, 0, len(text)/c.total+1), faults: map[int64]error{}}
	c.buffer = c.buffer[:0]
	for len(text) > 0 {
		var line []byte
		var fault error
		line, text = cutLine(text)
		c.buffer, fault = c.appendCSV(c.buffer, line)
		s.lines = append(s.lines, line)
		c.lines++
		if fault != nil {
			s.faults[c.lines] = fault
		}
	}
	c.converted = c.buffer
	c.keep(s)
}

// AsCSV returns lines as CSV, for [Options.CSV]. It does not check their lengths.
func AsCSV(text []byte, options Options) ([]byte, error) {
	l, err := newLayout(nil, options)
	if err != nil {
		return nil, err
	}
	c := converter{layout: l, keep: func(*stretch) {}}
	c.convert(text)
	return c.converted, nil
}
