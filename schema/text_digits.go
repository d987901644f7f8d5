package schema

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// Digits are made eight at a time, as the bytes of a word with the first digit in the lowest place.
const zeroDigits = 0x3030303030303030

// eightDigits spreads n, which is below 1e8, over bytes from 0 to 9: it halves the word three times.
func eightDigits(n uint64) uint64 {
	high := n * 109951163 >> 40 // n / 10000
	n = high | (n-high*10000)<<32
	high = n * 10486 >> 20 & 0x0000007f0000007f // each half / 100
	n = high | (n-high*100)<<16
	high = n * 103 >> 10 & 0x000f000f000f000f // each quarter / 10
	return high | (n-high*10)<<8
}

// appendWord appends the first n bytes of a word.
func appendWord(dst []byte, word uint64, n int) []byte {
	return binary.LittleEndian.AppendUint64(dst, word)[:len(dst)+n]
}

// withoutTrailingZeros returns how many of eight digits remain.
func withoutTrailingZeros(digits uint64) int { return (bits.Len64(digits) + 7) >> 3 }

// AppendLong appends a whole number.
func AppendLong(dst []byte, n int64) []byte {
	size := uint64(n)
	if n < 0 {
		dst, size = append(dst, '-'), -size
	}
	if size >= 1e8 {
		return appendWord(AppendLong(dst, int64(size/1e8)), eightDigits(size%1e8)|zeroDigits, 8)
	}
	digits := eightDigits(size)
	leading := bits.TrailingZeros64(digits|1<<56) & 56
	return appendWord(dst, (digits|zeroDigits)>>leading, 8-leading>>3)
}

// appendMidsize appends the shortest text for a double from 0.5 up to 2^52.
//
// In that range the method of Giulietti's "The Schubfach way to render doubles"
// is exact in 128 bits. Scale by 10^k, so that the numbers that read back as f span
// from 1 to 10 units. If they include a multiple of ten, that is the shortest.
// Otherwise all are equally long, and the nearest is taken.
func appendMidsize(dst []byte, f float64) []byte {
	raw := math.Float64bits(f)
	mantissa, shift := raw&(1<<52-1)|1<<52, (1075-uint(raw>>52))&63 // f is mantissa / 2^shift
	k := shift*1233>>12 + 1
	scale := powersOfTen[k]

	// Work in fixed point, with 64 bits after the point.
	whole := mantissa >> shift
	units, fraction := bits.Mul64(mantissa<<((64-shift)&63), scale)
	halfUnits, halfFraction := bits.Mul64(1<<(63-shift), scale)
	_, carry := bits.Add64(fraction, halfFraction, 0)
	_, borrow := bits.Sub64(fraction, halfFraction, 0)
	highest, below := units+halfUnits+carry, int64(units-halfUnits-borrow)
	_, up := bits.Add64(fraction, 1<<63-1, units&1) // to the nearest, and on a tie to the even one
	nearest := units + up
	if tens := highest / 10 * 10; int64(tens) > below {
		nearest = tens
	}

	nearest *= powersOfTen[16-k]
	dst = append(AppendLong(dst, int64(whole)), '.')
	first, second := eightDigits(nearest/1e8), nearest%1e8
	if second == 0 {
		return appendWord(dst, first|zeroDigits, withoutTrailingZeros(first|1))
	}
	second = eightDigits(second)
	return appendWord(appendWord(dst, first|zeroDigits, 8), second|zeroDigits, withoutTrailingZeros(second))
}

// appendClock appends microseconds since midnight as 10:15:00.123Z.
func appendClock(dst []byte, micros uint64) []byte {
	const colons = (':'-'0')<<16 | (':'-'0')<<40
	seconds, fraction := micros/microsPerSecond, micros%microsPerSecond
	minutes := seconds / 60
	dst = appendWord(dst, eightDigits(minutes/60*1e6+minutes%60*1e3+seconds%60)|zeroDigits+colons, 8)
	digits := eightDigits(fraction * 10)
	return append(appendWord(dst, digits|zeroDigits-('0'-'.'), withoutTrailingZeros(digits)), 'Z')
}
