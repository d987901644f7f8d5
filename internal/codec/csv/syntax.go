package csv

import (
	"bytes"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/lex"
)

// syntax is a way to spell cells. For any but rfc4180, a batch
// rewrites its cells before it converts them, so the usual text pays nothing for it.
type syntax struct {
	tail   string // the delimiter after its first byte
	quote  byte   // 0 if there is none
	escape byte   // 0 if there is none
	trim   bool
}

var rfc4180 = &syntax{quote: '"'}

func (d dialect) isCustom() bool { return d.syntax != rfc4180 }

// separator returns the whole delimiter.
func (d dialect) separator() string { return string([]byte{d.delimiter}) + d.syntax.tail }

// delimiterAt returns the length of the delimiter at the start of text, or 0.
func (d dialect) delimiterAt(text []byte) int {
	if len(text) == 0 || text[0] != d.delimiter {
		return 0
	}
	if tail := d.syntax.tail; tail == "" || len(text) > len(tail) && string(text[1:1+len(tail)]) == tail {
		return 1 + len(tail)
	}
	return 0
}

// isBare reports whether text is read back as it is when it is written without quotes or escapes.
func (d dialect) isBare(text []byte) bool {
	var scratch []byte
	x := index{}
	x.reset(d)
	line := append(append(slices.Clone(text), d.separator()...), '\n')
	x.scanRecord(line, true)
	if x.width(0) != 2 || bytes.ContainsAny(text, string([]byte{'\r', '\n', d.syntax.quote})) {
		return false
	}
	content, _ := x.cell(line, 0, 0, &scratch)
	return bytes.Equal(content, text)
}

// endsInQuotes reports whether text has an odd number of quotes that are not escaped.
func (d dialect) endsInQuotes(text []byte) (inside bool) {
	for i := 0; i < len(text); i++ {
		if d.escapeAt(text[i:]) > 0 {
			i++
		} else if text[i] == d.syntax.quote {
			inside = !inside
		}
	}
	return inside
}

// unescape returns the byte for which the escape character and c stand. Before any
// other byte the escape character is text, so that C:\data loses nothing.
func (d dialect) unescape(c byte) (byte, bool) {
	s := d.syntax
	if i := strings.IndexByte("nrt", c); i >= 0 && s.quote == 0 {
		return "\n\r\t"[i], true
	}
	return c, c != 0 && (c == s.escape || c == s.quote || c == d.delimiter || c == '\n' || c == '\r')
}

// escapeAt returns the length of the escape sequence at the start of text, or 0.
func (d dialect) escapeAt(text []byte) int {
	if len(text) < 2 || text[0] != d.syntax.escape || text[0] == 0 {
		return 0
	}
	if _, escapes := d.unescape(text[1]); !escapes {
		return 0
	}
	if bytes.HasPrefix(text[1:], []byte("\r\n")) {
		return 3
	}
	return 2
}

// skipPadding returns the position after the spaces at i, and with trim also after tabs.
func (d dialect) skipPadding(data []byte, i int) int {
	for i < len(data) && (data[i] == ' ' || data[i] == '\t' && d.syntax.trim) && d.delimiterAt(data[i:]) == 0 {
		i++
	}
	return i
}

// findCellEnd returns the position and length of the next delimiter. If the line ends first, the length is 0.
func (d dialect) findCellEnd(data []byte, i int, ended bool) (at, size int) {
	escape := d.syntax.escape
	for ; i < len(data); i++ {
		switch c := data[i]; c {
		case '\n':
			return i, 0
		case d.delimiter:
			if size := d.delimiterAt(data[i:]); size > 0 {
				return i, size
			}
		case escape:
			size := d.escapeAt(data[i:])
			lastLineEnd := ended && i+size == len(data) && data[len(data)-1] == '\n'
			if size > 0 && !lastLineEnd {
				i += size - 1
			}
		}
	}
	return len(data), 0
}

// unquoteCustom is unquote for a dialect with a syntax. A cell with an escape counts as quoted, so it is never the null text.
func (d dialect) unquoteCustom(text []byte, scratch *[]byte) (content []byte, quoted bool) {
	s := d.syntax
	if s.trim {
		text = bytes.Trim(text, " \t")
	}
	enclosed := s.quote != 0 && len(text) > 0 && text[0] == s.quote
	if enclosed {
		text = text[1:max(1, bytes.LastIndexByte(text, s.quote))]
	}
	hasQuote := enclosed && bytes.IndexByte(text, s.quote) >= 0
	if !hasQuote && (s.escape == 0 || bytes.IndexByte(text, s.escape) < 0) {
		return text, enclosed
	}
	content, quoted = (*scratch)[:0], enclosed
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == s.escape && d.escapeAt(text[i:]) > 0 {
			i++
			c, _ = d.unescape(text[i])
			quoted = true
		} else if enclosed && c == s.quote {
			i++
		}
		content = append(content, c)
	}
	*scratch = content
	return content, quoted
}

// rewrite spells the cells of the batch's rows as RFC 4180 does, and gives short rows empty ones.
// Only the quotes matter, since the ends of the cells are known.
func (b *batch) rewrite() {
	data, ends, row := b.rewritten[:0], append(b.rewrittenEnds[:0], -1), 0
	for _, run := range b.runs {
		for ; row < run.end; row++ {
			record := int(b.records[row])
			b.bases[row] = int32(len(ends) - 1)
			for position := range run.layout.least {
				if position < b.index.width(record) {
					text, quoted := b.index.cell(b.data, record, position, &b.content)
					if quoted || len(text) > 0 && text[0] == '"' {
						data = appendEnclosed(data, text, '"')
					} else {
						data = append(data, text...)
					}
				}
				ends, data = append(ends, int32(len(data))), append(data, ',')
			}
		}
	}
	b.rewritten, b.rewrittenEnds = slices.Grow(data, lex.Padding), ends
	b.data, b.ends, b.spaced = b.rewritten, ends, false
	b.in = lex.Terminate(b.data, '\n')
}
