package expr

import (
	"math/bits"

	"github.com/apache/arrow/go/v15/arrow/decimal128"
)

// These loops are written out, since a call for each row would cost more than the arithmetic.

//go:noinline
func compareDecimals(ordered, negated bool) kernel {
	return func(f *frame, args []*vector) *vector {
		left, right := read[decimal](args[0]), read[decimal](args[1])
		out, values := result[bool](f, args)
		if !ordered {
			for row := range values {
				values[row] = (left.at(row) == right.at(row)) != negated
			}
			return out
		}
		const sign = 1 << 63 // flipping it orders signed words as unsigned ones
		for row := range values {
			a, b := left.at(row), right.at(row)
			_, borrow := bits.Sub64(a.LowBits(), b.LowBits(), 0)
			_, borrow = bits.Sub64(uint64(a.HighBits())^sign, uint64(b.HighBits())^sign, borrow)
			values[row] = (borrow != 0) != negated
		}
		return out
	}
}

// times returns the low 128 bits of a product, which are right for either sign.
func times(a, b decimal) decimal {
	high, low := bits.Mul64(a.LowBits(), b.LowBits())
	return decimal128.New(int64(high)+a.HighBits()*int64(b.LowBits())+b.HighBits()*int64(a.LowBits()), low)
}

// addScaled gives a*byA + b*byB, for types in which that cannot overflow.
//
//go:noinline
func addScaled(byA, byB decimal) kernel {
	return func(f *frame, args []*vector) *vector {
		left, right := read[decimal](args[0]), read[decimal](args[1])
		out, values := result[decimal](f, args)
		for row := range values {
			a, b := times(left.at(row), byA), times(right.at(row), byB)
			low, carry := bits.Add64(a.LowBits(), b.LowBits(), 0)
			values[row] = decimal128.New(a.HighBits()+b.HighBits()+int64(carry), low)
		}
		return out
	}
}

// multiplyExactly is for a product that cannot overflow.
func multiplyExactly(f *frame, args []*vector) *vector {
	left, right := read[decimal](args[0]), read[decimal](args[1])
	out, values := result[decimal](f, args)
	for row := range values {
		values[row] = times(left.at(row), right.at(row))
	}
	return out
}

// multiplyWords is for a product that keeps all its digits after the point, and so fits 38 if each factor fits a word.
func multiplyWords(otherwise kernel) kernel {
	return func(f *frame, args []*vector) *vector {
		var excess int64
		for _, arg := range args {
			for _, d := range read[decimal](arg).values {
				excess |= d.HighBits() ^ int64(d.LowBits())>>63
			}
		}
		if excess != 0 {
			return otherwise(f, args)
		}
		return multiplyExactly(f, args)
	}
}
