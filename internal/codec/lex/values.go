package lex

import (
	"math/bits"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

const zeros = Ones * '0'

var powersOfTen = [32]int64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18}

// PowerOfTen returns 10^n, for n up to 18.
func PowerOfTen(n int) int64 { return powersOfTen[n&31] }

// The words of JSON, as Text.Word gives their first bytes.
const (
	True  = 't' | 'r'<<8 | 'u'<<16 | 'e'<<24
	False = 'f' | 'a'<<8 | 'l'<<16 | 's'<<24 | 'e'<<32
	Null  = 'n' | 'u'<<8 | 'l'<<16 | 'l'<<24
)

// AboveNine marks the top bit of each byte above 9. A byte above 127 may also mark the next.
func AboveNine(word uint64) uint64 { return (word + Ones*0x76 | word) & Highs }

// EightDigits returns the number whose digits are the bytes of a word, each from 0 to 9.
func EightDigits(word uint64) int64 {
	word = word * (10<<8 + 1) >> 8 & 0x00ff00ff00ff00ff
	word = word * (100<<16 + 1) >> 16 & 0x0000ffff0000ffff
	return int64(word * (10000<<32 + 1) >> 32)
}

// CountDigits returns how many of a word's first bytes are digits.
func CountDigits(word uint64) int { return bits.TrailingZeros64(AboveNine(word^zeros)) >> 3 }

// DigitsValue returns the number that a word's first bytes spell, for a count from 1 to 8.
func DigitsValue(word uint64, count int) int64 {
	return EightDigits((word ^ zeros) << (uint(64-8*count) & 63))
}

// Clock reads the word 10:15:00 as seconds. Misfit is 0 if it is a time of day.
func Clock(word uint64) (seconds int64, misfit uint64) {
	// Adding to each byte makes its top bit tell whether it is above its limit in 29:59:59.
	const midnight, limits = 0x30303a30303a3030, 0x767a7f767a7f767d
	word ^= midnight
	pairs := word*10 + word>>8
	return int64(pairs&0xff*3600 + pairs>>24&0xff*60 + pairs>>48&0xff), (word+limits|word)&Highs | (pairs&0xff+0x68)&0x80
}

// Number is Digits / 10^Scale.
type Number struct {
	Digits int64
	Scale  int
}

// Number reads an optional minus, digits, and an optional point with more
// digits. It declines, with an end of -1, more than 18 digits and a zero with a minus.
func (t Text) Number(i int, point byte) (n Number, end int) {
	var sign int64 // all ones if negative
	if t.At(i) == '-' {
		sign = -1
	}
	i -= int(sign)
	word := t.Word(i)
	count := CountDigits(word)
	if count == 0 {
		return n, -1
	}
	n.Digits, end = DigitsValue(word, count), i+count
	if count == 8 {
		n.Digits, end = t.moreDigits(n.Digits, end)
	}
	if t.At(end) == point {
		word = t.Word(end + 1)
		count = CountDigits(word)
		if count == 0 {
			return n, -1
		}
		first := end + 1
		n.Digits, end = n.Digits*powersOfTen[count&15]+DigitsValue(word, count), first+count
		if count == 8 {
			n.Digits, end = t.moreDigits(n.Digits, end)
		}
		n.Scale = end - first
		i++
	}
	if end-i > 18 || (n.Digits-1)&sign < 0 {
		return n, -1
	}
	n.Digits = n.Digits ^ sign - sign
	return n, end
}

func (t Text) moreDigits(n int64, i int) (int64, int) {
	for {
		word := t.Word(i)
		count := CountDigits(word)
		if count > 0 {
			n, i = n*powersOfTen[count&15]+DigitsValue(word, count), i+count
		}
		if count < 8 {
			return n, i
		}
	}
}

// Double returns the nearest double, if one exact division gives it.
func (n Number) Double() (float64, bool) {
	return float64(n.Digits) / float64(powersOfTen[n.Scale&31]), uint64(n.Digits+1<<53) <= 1<<54
}

// Float is Double for 32 bits.
func (n Number) Float() (float32, bool) {
	return float32(n.Digits) / float32(powersOfTen[n.Scale&31]), uint64(n.Digits+1<<24) <= 1<<25 && n.Scale <= 10
}

// Decimal returns the number in a decimal type, if it has at most 18 digits there.
func (n Number) Decimal(t *arrow.Decimal128Type) (decimal128.Num, bool) {
	shift := int(t.Scale) - n.Scale
	room := min(int(t.Precision), 18) - shift
	if shift < 0 || room < 0 || max(n.Digits, -n.Digits) >= powersOfTen[room] {
		return decimal128.Num{}, false
	}
	return decimal128.FromI64(n.Digits * powersOfTen[shift]), true
}

// Calendar reads ISO 8601 dates and times. It remembers the last date, which the next row often repeats.
type Calendar struct {
	head, tail uint64 // the date's first eight bytes, and its last eight
	days       int32
	known      bool
}

// Date reads the ten bytes of 2024-01-31.
func (c *Calendar) Date(t Text, i int) (days int32, ok bool) {
	if t.Word(i) != c.head || t.Word(i+2) != c.tail {
		c.learn(t, i)
	}
	return c.days, c.known
}

func (c *Calendar) learn(t Text, i int) {
	c.head, c.tail = t.Word(i), t.Word(i+2)
	c.days, c.known = schema.ISODate(t.Slice(i, i+10))
}

// Timestamp reads 2024-01-31T10:15:00 with up to six digits of fraction and an
// optional Z, or declines with an end of -1.
func (c *Calendar) Timestamp(t Text, i int, zone *time.Location) (micros int64, end int) {
	if t.Word(i) != c.head || t.Word(i+2) != c.tail {
		c.learn(t, i)
	}
	seconds, misfit := Clock(t.Word(i + 11))
	if between := t.At(i + 10); !c.known || misfit != 0 || between != 'T' && between != ' ' {
		return 0, -1
	}
	micros, end = (int64(c.days)*86400+seconds)*1e6, i+19
	if t.At(end) == '.' {
		word := t.Word(end + 1)
		count := CountDigits(word)
		if count == 0 || count > 6 {
			return 0, -1
		}
		micros += DigitsValue(word, count) * powersOfTen[6-count]
		end += 1 + count
	}
	if t.At(end) == 'Z' {
		return micros, end + 1
	}
	return schema.FromLocal(micros, zone), end
}
