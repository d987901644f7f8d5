package csv

import (
	"bytes"
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/jobrun/jobrun/schema"
)

var errAmbiguousNumber = errors.New(`may have a decimal mark or a thousands mark; say which is the decimal mark with decimal: "." or ","`)

func isDigit(c byte) bool { return c-'0' <= 9 }

func otherMark(mark byte) byte { return '.' + ',' - mark }

// MarkOf returns the decimal mark that a number has or implies, or 0 if it has
// neither point nor comma. For 1.234 and 1,234 it is not sure.
func MarkOf(text []byte) (mark byte, sure bool) {
	last := len(text) - 1
	for last >= 0 && text[last] != '.' && text[last] != ',' {
		last--
	}
	if last < 0 {
		return 0, true
	}
	mark = text[last]
	whole, fraction := bytes.TrimLeft(text[:last], " +-−"), bytes.TrimSpace(text[last+1:])
	if bytes.IndexByte(whole, mark) >= 0 {
		return otherMark(mark), true
	}
	return mark, len(fraction) != 3 || !allDigits(fraction) || len(whole) == 0 || len(whole) > 3 || whole[0] == '0' || !allDigits(whole)
}

func allDigits(text []byte) bool {
	for _, c := range text {
		if !isDigit(c) {
			return false
		}
	}
	return true
}

// groupMark returns the length of the thousands mark at the start of text, or 0.
func groupMark(text []byte, decimal byte) int {
	if len(text) > 0 && (text[0] == otherMark(decimal) || text[0] == ' ' || text[0] == '\'') {
		return 1
	}
	for _, mark := range [...]string{"\u00a0", "\u202f", "\u2009", "’"} {
		if len(text) >= len(mark) && string(text[:len(mark)]) == mark {
			return len(mark)
		}
	}
	return 0
}

// AppendPlainNumber appends a number with a point as its decimal mark, and without thousands marks.
// It fails if these stand anywhere but between groups of three, or of two as in India.
func AppendPlainNumber(dst, text []byte, decimal byte) ([]byte, bool) {
	text = bytes.TrimSpace(text)
	if rest, ok := bytes.CutPrefix(text, []byte("−")); ok {
		dst, text = append(dst, '-'), rest
	} else if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		dst, text = append(dst, text[0]), text[1:]
	}
	for groups := 0; ; groups++ {
		n := 0
		for n < len(text) && isDigit(text[n]) {
			n++
		}
		dst = append(dst, text[:n]...)
		mark := groupMark(text[n:], decimal)
		if mark == 0 {
			text = text[n:]
			if groups > 0 && n != 3 {
				return dst, false
			}
			break
		}
		if n == 0 || n > 3 || groups == 0 && text[0] == '0' || groups > 0 && n == 1 {
			return dst, false
		}
		text = text[n+mark:]
	}
	if len(text) > 0 && text[0] == decimal {
		dst, text = append(dst, '.'), text[1:]
	}
	return append(dst, text...), true
}

// Amount is a number as accounts write it, taken apart.
type Amount struct {
	Digits   []byte // with their decimal and thousands marks
	Currency []byte
	Negative bool
	// Adorned says that it has more than a sign in front: a currency, parentheses, or a sign elsewhere.
	Adorned bool
}

// CutAmount reads what surrounds the digits of (3.10), 3.10-, -$1,234.50 or 12,50 €. It allows one sign and one currency.
func CutAmount(text []byte) (a Amount, ok bool) {
	start := bytes.IndexAny(text, "0123456789.,")
	end := bytes.LastIndexAny(text, "0123456789") + 1
	if start < 0 || end <= start {
		return a, false
	}
	var signs, open int
	for i := 0; i < len(text); {
		if i == start {
			i = end
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		letters := len(text[i:]) - len(bytes.TrimLeftFunc(text[i:], isCapital))
		if letters <= 2 && bytes.HasPrefix(text[i+letters:], []byte{'$'}) {
			r, size = '$', letters+1 // R$, US$
		}
		switch {
		case unicode.IsSpace(r):
		case r == '+' || r == '-' || r == '−':
			signs, a.Negative = signs+1, r != '+'
		case r == '(' && i < start:
			signs, open, a.Negative = signs+1, open+1, true
		case r == ')' && i >= end:
			open--
		case unicode.Is(unicode.Sc, r) && r != '¢' && a.Currency == nil: // cents are on another scale
			a.Currency = text[i : i+size]
		default:
			return a, false
		}
		a.Adorned = a.Adorned || i > 0 || a.Currency != nil
		i += size
	}
	a.Digits = text[start:end]
	return a, signs <= 1 && open == 0
}

func isCapital(r rune) bool { return 'A' <= r && r <= 'Z' }

// isAmount reports whether text is a number that only number_format: accounting reads.
func isAmount(text []byte) bool {
	amount, ok := CutAmount(text)
	return ok && amount.Adorned && !bytes.ContainsFunc(amount.Digits, func(r rune) bool { return r == '-' || unicode.IsLetter(r) })
}

// style is how one column of a file writes its values.
type style struct {
	times schema.TimeFormat
	// mark is the decimal mark, or 0 if each value must show its own.
	mark byte
	// These are the marks to assume for 1.234 and for 1,234 when mark is 0. They are 0 where that would be a guess.
	usualPoint, usualComma byte
	// delimiter decides the mark of a column that has as many points as commas.
	delimiter  byte
	accounting bool
}

// newStyle returns what is known of a column before any value is seen.
func newStyle(s *settings, delimiter byte, whole bool) style {
	st := style{times: s.times, mark: s.mark, delimiter: delimiter, accounting: s.accounting}
	// Semicolons go with decimal commas, and commas with decimal points. Other delimiters say little.
	if delimiter == ',' || delimiter != ';' && !whole {
		st.usualPoint = '.'
	}
	if delimiter == ',' && whole {
		st.usualComma = '.'
	}
	return st
}

func (st *style) assumed(unsure byte) byte {
	if unsure == '.' {
		return st.usualPoint
	}
	return st.usualComma
}

// plainNumber rewrites a number as package schema reads it.
func (st *style) plainNumber(dst, text []byte) ([]byte, error) {
	mark, digits := st.mark, text
	if st.accounting {
		if amount, ok := CutAmount(text); ok {
			digits = amount.Digits
			dst = append(dst, "-"[:is(amount.Negative)]...)
		}
	}
	if mark == 0 {
		var sure bool
		mark, sure = MarkOf(digits)
		if mark == 0 {
			mark = '.'
		} else if !sure {
			mark = st.assumed(mark)
			if mark == 0 {
				return dst, fmt.Errorf("%s %w", schema.Quote(text), errAmbiguousNumber)
			}
		}
	}
	dst, ok := AppendPlainNumber(dst, digits, mark)
	if !ok {
		return dst, fmt.Errorf("%s is not a number with the decimal mark %q (see the setting decimal)", schema.Quote(text), string(rune(mark)))
	}
	return dst, nil
}
