package csv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/internal/codec/lex"
)

// dialect is how cells are told apart.
type dialect struct {
	delimiter byte
	spaced    bool // spaces follow each delimiter, and belong to no cell
	syntax    *syntax
}

// index holds the places of the cells in some text.
type index struct {
	dialect
	// ends holds the position of the delimiter or line feed after each cell. The first is just before the text.
	ends []int32
	// records holds, for each record and one more, the entry of ends that comes before its first cell.
	records []int32
	// broken lists the records with a quote that is not closed properly, ascending.
	broken []int32
}

var indexes = sync.Pool{New: func() any { return new(index) }}

var errBrokenQuote = errors.New(`a cell opens with a quote but does not end with one; ` +
	`a quote inside quotes is written twice (""), so set escape: '\' if the file has \" for it, ` +
	`or quote: none if its quotes are plain text`)

func (x *index) reset(d dialect) {
	x.dialect, x.ends, x.records, x.broken = d, append(x.ends[:0], -1), append(x.records[:0], 0), x.broken[:0]
}

func (x *index) count() int { return len(x.records) - 1 }

func (x *index) width(record int) int { return int(x.records[record+1] - x.records[record]) }

// start returns the position of a record, or of the next one to be found.
func (x *index) start(record int) int { return int(x.ends[x.records[record]]) + 1 }

func (x *index) isBroken(record int) bool {
	_, found := slices.BinarySearch(x.broken, int32(record))
	return found
}

// quoteFault returns why a record's quotes make it a reject, if they do.
func (x *index) quoteFault(data []byte, record int, doubtsQuotes bool) error {
	if x.isBroken(record) {
		return errBrokenQuote
	}
	if !doubtsQuotes || !x.mayLackQuotes() {
		return nil
	}
	text := x.text(data, record)
	firstEnd := bytes.IndexByte(text, '\n')
	if firstEnd < 0 || x.width(record) == 1 || bytes.IndexByte(text, '"') < 0 {
		return nil
	}
	isWhole := func(line []byte) bool { return bytes.Count(line, []byte(x.separator())) == x.width(record)-1 }
	if !isWhole(text[:firstEnd]) || !isWhole(text[bytes.LastIndexByte(text, '\n'):]) {
		return nil
	}
	return fmt.Errorf(`quotes join %d lines that look like rows of their own; set quote: none if the file's quotes are plain text, `+
		`or quote: '"' if this is one row`, 1+bytes.Count(text, []byte{'\n'}))
}

// mayLackQuotes reports whether the delimiter is rare enough in text that programs write it without any quoting.
func (d dialect) mayLackQuotes() bool {
	return d.delimiter != ',' && d.delimiter != ';' && d.delimiter != ' '
}

// text returns a record without its line break.
func (x *index) text(data []byte, record int) []byte {
	return bytes.Trim(data[x.start(record):x.start(record+1)-1], "\r")
}

// scan adds the whole records of data that it does not have yet. With ended, nothing follows data.
func (x *index) scan(data []byte, ended bool) {
	if x.isCustom() {
		for x.scanRecord(data, ended) {
		}
		return
	}
	for {
		reached := x.scanRegular(data, x.start(x.count()))
		for at := x.start(x.count()); at <= reached+stride; at = x.start(x.count()) {
			if !x.scanRecord(data, ended) {
				return
			}
		}
	}
}

// stride is how many bytes scanRegular takes at a time.
const stride = 64

// scanRecord adds one record, if it is whole. It alone defines the syntax: scanRegular is a shortcut.
func (x *index) scanRecord(data []byte, ended bool) bool {
	i, ends, broken := x.start(x.count()), x.ends, false
	if i >= len(data) {
		return false
	}
	quote, padded, custom := x.syntax.quote, x.spaced || x.syntax.trim, x.isCustom()
	for i = skipReturns(data, i); ; i++ {
		if padded {
			i = x.skipPadding(data, i)
		}
		if i < len(data) && data[i] == quote && quote != 0 {
			end, closed := x.closeQuote(data, i)
			// What follows the quote may be the start of a delimiter that has not come in whole.
			if !closed && !ended && bytes.IndexByte(data[end:], '\n') < 0 {
				return false
			}
			broken = !closed
			if closed {
				i = end
			}
		}
		switch {
		case broken: // it ends with the line on which the bad cell opens, so it cannot swallow the next ones
			i = findEither(data, i, '\n')
		case custom:
			var size int
			i, size = x.findCellEnd(data, i, ended)
			i += max(size-1, 0) // a cell ends at the last byte of its delimiter
		default:
			i = findEither(data, i, x.delimiter)
		}
		if i == len(data) && !ended {
			return false
		}
		ends = append(ends, int32(i))
		if i == len(data) || data[i] == '\n' {
			break
		}
	}
	if broken {
		x.broken = append(x.broken, int32(x.count()))
	}
	x.ends, x.records = ends, append(x.records, int32(len(ends)-1))
	return true
}

// skipReturns passes over carriage returns. Line ends that were converted twice have them on either side of the line feed.
func skipReturns(data []byte, i int) int {
	for i < len(data) && data[i] == '\r' {
		i++
	}
	return i
}

// closeQuote looks for the end of the quoted cell at i, and returns where it stopped.
func (d dialect) closeQuote(data []byte, i int) (end int, closed bool) {
	quote, escape := d.syntax.quote, d.syntax.escape
	for i++; ; i++ {
		if escape == 0 && i < len(data) {
			n := bytes.IndexByte(data[i:], quote)
			if n < 0 {
				return len(data), false
			}
			i += n
		}
		if i >= len(data) {
			return len(data), false
		}
		if data[i] == quote {
			i++
			if i == len(data) || data[i] != quote {
				break
			}
		} else if data[i] == escape {
			i += max(d.escapeAt(data[i:])-1, 0)
		}
	}
	i = d.skipPadding(data, i)
	if d.delimiterAt(data[i:]) > 0 {
		return i, true
	}
	i = skipReturns(data, i)
	return i, i == len(data) || data[i] == '\n'
}

// cell returns the content of a cell, which may lie in scratch.
func (x *index) cell(data []byte, record, position int, scratch *[]byte) (text []byte, quoted bool) {
	at := int(x.records[record]) + position
	text = data[x.ends[at]+1 : x.ends[at+1]]
	if position == 0 {
		text = text[skipReturns(text, 0):]
	}
	if at+1 == int(x.records[record+1]) {
		text = bytes.TrimRight(text, "\r")
	} else {
		text = text[:len(text)-len(x.syntax.tail)]
	}
	if x.spaced {
		text = bytes.TrimLeft(text, " ")
	}
	if x.isCustom() {
		return x.unquoteCustom(text, scratch)
	}
	return unquote(text, scratch)
}

// unquote returns the content of a well-formed cell, which may lie in scratch.
func unquote(text []byte, scratch *[]byte) (content []byte, quoted bool) {
	if len(text) == 0 || text[0] != '"' {
		return text, false
	}
	text = text[1:max(1, bytes.LastIndexByte(text, '"'))]
	if bytes.IndexByte(text, '"') < 0 {
		return text, true
	}
	content = resize(*scratch, len(text))
	n, odd := 0, 0
	for _, c := range text {
		content[n] = c
		odd = is(c == '"') &^ odd
		n += 1 - odd
	}
	*scratch = content
	return content[:n], true
}

// cells returns the contents of a record's cells.
func (x *index) cells(data []byte, record int) []string {
	var scratch []byte
	cells := make([]string, x.width(record))
	for i := range cells {
		text, _ := x.cell(data, record, i, &scratch)
		cells[i] = string(text)
	}
	return cells
}

// isBlank reports whether text has nothing but delimiters and white space.
func (d dialect) isBlank(text []byte) bool {
	for len(text) > 0 {
		size := d.delimiterAt(text)
		if c := text[0]; size == 0 && c != ' ' && c != '\t' && c != '\r' {
			return false
		}
		text = text[max(size, 1):]
	}
	return true
}

// findEither returns the position of the next c or line feed, or len(data).
func findEither(data []byte, i int, c byte) int {
	for ; i+8 <= len(data); i += 8 {
		word := binary.LittleEndian.Uint64(data[i:])
		if marks := ((word ^ lex.Ones*uint64(c) - lex.Ones) | (word ^ lex.Ones*'\n' - lex.Ones)) &^ word & lex.Highs; marks != 0 {
			return i + bits.TrailingZeros64(marks)/8
		}
	}
	for i < len(data) && data[i] != c && data[i] != '\n' {
		i++
	}
	return i
}
