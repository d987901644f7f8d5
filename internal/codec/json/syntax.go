package json

import (
	"errors"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// The parser's methods take the position of what they read and return the
// position after it, or one of these with the reason in p.fault.
const (
	failed = -1
	// wrongElement is a list element of the wrong type, for which SetNull nulls the list.
	wrongElement = -2
)

// ErrNotUTF8 is the fault of a record in another encoding.
var ErrNotUTF8 = errors.New("invalid JSON: a string is not valid UTF-8; check the encoding")

var errNotFinite = errors.New(`invalid JSON: it has no bare NaN or Infinity; write null, or a string such as "NaN"`)

func (p *parser) fail(fault error) int {
	p.fault = fault
	return failed
}

func (p *parser) unexpected(i int, wanted string) int {
	end := i
	for end < min(p.end, i+24) && p.in.At(end) != '\n' {
		end++
	}
	found := "the end"
	if i < p.end {
		found = schema.Quote(p.in.Slice(i, max(end, i+1)))
	}
	return p.fail(errors.New("invalid JSON: expected " + wanted + ", found " + found))
}

func (p *parser) space(i int) int {
	for {
		if c := p.in.At(i); c > ' ' || c != ' ' && c != '\t' && c != '\r' && c != '\n' {
			return i
		}
		i++
	}
}

// open steps into an object or array, and over its end if it is empty.
func (p *parser) open(i int, closer byte) (next int, more bool) {
	i = p.space(i + 1)
	if p.in.At(i) == closer {
		return i + 1, false
	}
	return i, true
}

// next steps from the end of a value to the next member or element, or over the closer.
func (p *parser) next(i int, closer byte) (next int, more bool) {
	i = p.space(i)
	switch p.in.At(i) {
	case ',':
		return p.space(i + 1), true
	case closer:
		return i + 1, false
	}
	return p.unexpected(i, "a comma or "+string(closer)), false
}

// key returns a key as written, without its quotes, and where its value starts.
func (p *parser) key(i int) (key []byte, value int) {
	if p.in.At(i) != '"' {
		return nil, p.unexpected(i, "a key in double quotes")
	}
	end := plainEnd(p.in, i+1) + 1
	p.escaped = false
	if p.in.At(end-1) != '"' {
		end = p.text(i)
		if end < 0 {
			return nil, end
		}
	}
	colon := p.space(end)
	if p.in.At(colon) != ':' {
		return nil, p.unexpected(colon, "a colon")
	}
	return p.in.Slice(i+1, end-1), p.space(colon + 1)
}

// name returns the key that was read last, without its escapes.
func (p *parser) name(key []byte) []byte {
	if !p.escaped {
		return key
	}
	p.scratch, _ = unescape(p.scratch[:0], key)
	return p.scratch
}

// skip checks the syntax of any value. Depth counts the objects and arrays around it.
func (p *parser) skip(i, depth int) int {
	in := p.in
	switch c := in.At(i); c {
	case '"':
		if end := plainEnd(in, i+1); in.At(end) == '"' {
			p.escaped = false
			return end + 1
		}
		return p.text(i)
	case '{', '[':
		return p.skipNested(i, depth+1)
	case 't', 'f', 'n':
		word := p.in.Word(i)
		if uint32(word) == lex.True || uint32(word) == lex.Null {
			return i + 4
		} else if word<<24>>24 == lex.False {
			return i + 5
		}
		return p.unexpected(i, "a value")
	}
	return p.number(i)
}

func (p *parser) skipNested(i, depth int) int {
	if depth > schema.MaxDepth {
		return p.fail(schema.ErrTooDeep)
	}
	in := p.in
	closer := in.At(i) + 2
	i, more := p.open(i, closer)
	for more {
		if closer == '}' {
			_, i = p.key(i)
			if i < 0 {
				return i
			}
		}
		i = p.skip(i, depth)
		switch {
		case i < 0:
			return i
		case in.At(i) == closer:
			return i + 1
		case in.At(i) == ',':
			i = p.space(i + 1)
		default:
			i, more = p.next(i, closer)
		}
	}
	return i
}

func (p *parser) number(start int) int {
	i := start
	if p.in.At(i) == '-' {
		i++
	}
	end := p.digits(i)
	ok := end == i+1 || end > i && p.in.At(i) != '0'
	if p.in.At(end) == '.' {
		i = end + 1
		end = p.digits(i)
		ok = ok && end > i
	}
	if p.in.At(end)|0x20 == 'e' {
		i = end + 1
		if p.in.At(i) == '+' || p.in.At(i) == '-' {
			i++
		}
		end = p.digits(i)
		ok = ok && end > i
	}
	switch {
	case ok:
		return end
	case string(p.in.Slice(i, i+3)) == "NaN" || string(p.in.Slice(i, i+8)) == "Infinity":
		return p.fail(errNotFinite)
	}
	return p.unexpected(start, "a value")
}

func (p *parser) digits(i int) int {
	for {
		count := lex.CountDigits(p.in.Word(i))
		i += count
		if count < 8 {
			return i
		}
	}
}

// stops marks a word's quotes, backslashes and control characters. Only the first mark is sure.
func stops(word uint64) uint64 {
	return ((word ^ lex.Ones*2 - lex.Ones*0x21) | (word ^ lex.Ones*'\\' - lex.Ones)) &^ word & lex.Highs
}

// plainEnd returns the position of the first quote, backslash, control character or byte beyond ASCII.
func plainEnd(in lex.Text, i int) int {
	for ; ; i += 8 {
		word := in.Word(i)
		if marks := ((word ^ lex.Ones*2 - lex.Ones*0x21) | (word ^ lex.Ones*'\\' - lex.Ones) | word) & lex.Highs; marks != 0 {
			return i + bits.TrailingZeros64(marks)>>3
		}
	}
}

// text checks the string at start, and sets p.escaped.
func (p *parser) text(start int) int {
	in := p.in
	p.escaped = false
	i := plainEnd(in, start+1)
	if in.At(i) == '"' {
		return i + 1
	}
	first := i
	var seen uint64 // every byte of the string, ORed
	for {
		word := in.Word(i)
		marks := stops(word)
		if marks == 0 {
			seen |= word
			i += 8
			continue
		}
		seen |= word & (marks&-marks - 1)
		i += bits.TrailingZeros64(marks) >> 3
		switch c := in.At(i); {
		case c == '"':
			if seen&lex.Highs != 0 && !utf8.Valid(in.Slice(first, i)) {
				return p.fail(ErrNotUTF8)
			}
			return i + 1
		case c != '\\':
			return p.unexpected(i, "a closing quote")
		case escapes[in.At(i+1)] != 0:
			i += 2
		case in.At(i+1) == 'u' && hexValue(in.Slice(i+2, i+6)) >= 0:
			i += 6
		default:
			return p.unexpected(i, `an escape such as \n, \\ or \u00e9`)
		}
		p.escaped = true
	}
}

var escapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// hexDigits holds each digit's value plus one.
var hexDigits = [256]int8{
	'0': 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
	'A': 11, 12, 13, 14, 15, 16,
	'a': 11, 12, 13, 14, 15, 16,
}

// hexValue reads four hexadecimal digits, or returns a negative number.
func hexValue(d []byte) rune {
	return rune(hexDigits[d[3]]-1) | rune(hexDigits[d[2]]-1)<<4 | rune(hexDigits[d[1]]-1)<<8 | rune(hexDigits[d[0]]-1)<<12
}

// unescape appends the content of a string whose syntax was checked. It reports
// half of a surrogate pair, which is no character.
func unescape(dst, text []byte) (result []byte, whole bool) {
	whole = true
	for i := 0; i < len(text); {
		switch {
		case text[i] != '\\':
			dst = append(dst, text[i])
			i++
		case text[i+1] != 'u':
			dst = append(dst, escapes[text[i+1]])
			i += 2
		default:
			r := hexValue(text[i+2:])
			i += 6
			if utf16.IsSurrogate(r) {
				var low rune
				if i < len(text) && text[i] == '\\' && text[i+1] == 'u' {
					low = hexValue(text[i+2:])
				}
				r = utf16.DecodeRune(r, low)
				if r == utf8.RuneError {
					whole = false
				} else {
					i += 6
				}
			}
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst, whole
}
