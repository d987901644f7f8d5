package csv

import (
	"math/bits"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// These loops run for every cell, so they make no calls and avoid branches that
// depend on the data. Those that take left return in it the rows they declined.

// span is where a cell lies, with its quotes.
type span struct{ start, end int32 }

func (s span) bounds() (start, end int) { return int(s.start), int(s.end) }

// noPoint stands for the decimal mark where none is allowed: a digit cannot follow a number's digits.
const noPoint = '0'

// is compiles without a branch.
func is(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

//go:noinline
func gather(cells []span, bases, ends []int32) {
	for row, base := range bases[:len(cells)] {
		pair := ends[base:][:2:2]
		cells[row] = span{pair[0] + 1, pair[1]}
	}
}

// dropReturns takes the carriage returns before a line feed from the cells.
func dropReturns(cells []span, in lex.Text) {
	for row, cell := range cells {
		if cell.end > cell.start && uint16(in.Word(int(cell.end)-1)) == '\r'|'\n'<<8 {
			end := cell.end - 1
			for end > cell.start && in.At(int(end)-1) == '\r' {
				end--
			}
			cells[row].end = end
		}
	}
}

func dropSpaces(cells []span, in lex.Text) {
	for row := range cells {
		for in.At(int(cells[row].start)) == ' ' {
			cells[row].start++
		}
	}
}

func anyEndsWith(cells []span, in lex.Text, c byte) bool {
	found := 0
	for _, cell := range cells {
		found |= is(in.At(int(max(cell.end-1, cell.start))) == c)
	}
	return found != 0
}

// dropQuotes unquotes the cells that mean the same without.
func dropQuotes(cells []span, in lex.Text, nullSize int) {
	for row, cell := range cells {
		start, end := cell.bounds()
		if end-start <= 2 || in.At(start) != '"' || end-start-2 == nullSize {
			continue
		}
		at, marks := start-7, uint64(0)
		for marks == 0 {
			at += 8
			word := in.Word(at) ^ lex.Ones*'"'
			marks = (word - lex.Ones) &^ word & lex.Highs
		}
		if at+bits.TrailingZeros64(marks)>>3 == end-1 {
			cells[row] = span{cell.start + 1, cell.end - 1}
		}
	}
}

// shortCell returns a cell of 1 to 8 bytes at the end of a word, with zeros before it and each digit as its value.
func shortCell(in lex.Text, cell span) (word uint64, misfit uint64) {
	spare := uint(8 - cell.end + cell.start)
	return (in.Word(int(cell.start)) ^ lex.Ones*'0') << (spare * 8 & 63), uint64(spare >> 3)
}

//go:noinline
func shortWholes[T int32 | int64](values []T, in lex.Text, cells []span, left []int32) []int32 {
	n := 0
	for row, cell := range cells[:len(values)] {
		word, misfit := shortCell(in, cell)
		values[row] = T(lex.EightDigits(word))
		left[n] = int32(row)
		n += is(lex.AboveNine(word)|misfit != 0)
	}
	return left[:n]
}

// divisors gives the power of ten for a point in each byte of a word, and then for no point.
var divisors = [16]float64{1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1, 1}

//go:noinline
func shortDoubles(values []float64, in lex.Text, cells []span, left []int32, point byte) []int32 {
	n, points := 0, lex.Ones*uint64(point^'0')
	for row, cell := range cells[:len(values)] {
		word, misfit := shortCell(in, cell)
		marks := lex.AboveNine(word)
		mark := marks >> 7
		// The mark must be single, be the point, and have a digit after it.
		misfit |= marks&(marks-1) | (word^points)&(mark*0xff) | marks>>63
		before := (mark - 1) & -uint64(is(marks != 0))
		word = word&before<<8 | word&^(before|mark*0xff)
		values[row] = float64(lex.EightDigits(word)) / divisors[bits.TrailingZeros64(marks)>>3&15]
		left[n] = int32(row)
		n += is(misfit != 0)
	}
	return left[:n]
}

// sameDayTimestamps reads UTC times in ISO 8601. It is quickest where a row has the date of the last.
//
//go:noinline
func sameDayTimestamps(values []int64, in lex.Text, cells []span, left []int32) []int32 {
	n := 0
	var head, tail uint64 // the first eight bytes, and those up to the time
	var midnight int64
	unknown := uint64(1)
	for row, cell := range cells[:len(values)] {
		start, end := cell.bounds()
		if in.Word(start) != head || in.Word(start+3) != tail {
			head, tail = in.Word(start), in.Word(start+3)
			days, ok := schema.ISODate(in.Slice(start, start+10))
			midnight, unknown = int64(days)*86400e6, uint64(is(!ok || tail>>56 != 'T' && tail>>56 != ' '))
		}
		seconds, misfit := lex.Clock(in.Word(start + 11))
		// What follows the seconds is nothing, or a point and up to six digits, and then perhaps Z.
		size := uint(end - start - 19 - is(in.At(start+max(end-start-1, 0)) == 'Z'))
		fraction := (in.Word(start+19) ^ (lex.Ones*'0' ^ '0' ^ '.')) & (1<<(size*8&63) - 1)
		values[row] = midnight + seconds*1e6 + lex.EightDigits(fraction<<8)
		left[n] = int32(row)
		n += is(unknown|misfit|lex.AboveNine(fraction)|fraction&0xff|uint64(size>>3)|uint64(is(size == 1)) != 0)
	}
	return left[:n]
}

// shortTexts copies cells to data, from offsets[0] on, and returns how many. It stops at one that is
// long, empty, quoted or as long as the null text.
//
//go:noinline
func shortTexts(data []byte, offsets []int32, in lex.Text, cells []span, nullSize int) int {
	at, ends := offsets[0], offsets[1:][:len(cells)]
	for row, cell := range cells {
		size := cell.end - cell.start
		if uint32(size-1) >= lex.ShortCopy || int(size) == nullSize || in.At(int(cell.start)) == '"' {
			return row
		}
		in.CopyShort((*[lex.ShortCopy]byte)(data[at:at+lex.ShortCopy]), int(cell.start))
		at += size
		ends[row] = at
	}
	return len(cells)
}
