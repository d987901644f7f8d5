package schema

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"unsafe"

	"github.com/apache/arrow/go/v15/arrow/decimal128"
)

// The number parsers take an optional sign, digits with an optional point, and
// an optional exponent, and ignore white space around them.

// ParseBoolean reads true, t, yes, y or 1, and false, f, no, n or 0, in any letter case.
func ParseBoolean(text []byte) (bool, error) {
	var lower [5]byte
	if word := bytes.TrimSpace(text); len(word) <= len(lower) {
		for i, c := range word {
			lower[i] = toLower(c)
		}
		switch string(lower[:len(word)]) {
		case "true", "t", "yes", "y", "1":
			return true, nil
		case "false", "f", "no", "n", "0":
			return false, nil
		}
	}
	return false, badValue(text, "is not true or false")
}

func toLower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func isDigit(c byte) bool { return c-'0' <= 9 }

// ParseLong reads a whole number in any spelling, such as 2.0 or 1e3, exactly.
func ParseLong(text []byte) (int64, error) {
	if n, scale, ok := shortNumber(text); ok && scale == 0 {
		return n, nil
	}
	n, fault := parseScaled(text, 0)
	switch {
	case fault == notNumber || fault == surplusDigits:
		return 0, badValue(text, "is not a whole number")
	case fault == tooLarge || n.HighBits() != int64(n.LowBits())>>63:
		return 0, badValue(text, "is out of range for a long")
	}
	return int64(n.LowBits()), nil
}

// ParseInt is ParseLong for a 32-bit number.
func ParseInt(text []byte) (int32, error) {
	n, err := ParseLong(text)
	if n != int64(int32(n)) {
		return 0, badValue(text, "is out of range for an int")
	}
	return int32(n), err
}

// ParseDecimal reads a number exactly. Digits beyond the scale must be zeros.
func ParseDecimal(text []byte, precision, scale int) (decimal128.Num, error) {
	if n, given, ok := shortNumber(text); ok && given <= scale && precision <= maxShortDigits {
		if limit := int64(powersOfTen[precision-scale+given]); -limit < n && n < limit {
			return decimal128.FromI64(n * int64(powersOfTen[scale-given])), nil
		}
	}
	n, fault := parseScaled(text, scale)
	switch {
	case fault == notNumber:
		return decimal128.Num{}, badValue(text, "is not a number")
	case fault == surplusDigits:
		return decimal128.Num{}, badValue(text, fmt.Sprintf("has more digits after the point than decimal(%d,%d) holds", precision, scale))
	case fault == tooLarge || !n.FitsInPrecision(int32(precision)):
		return decimal128.Num{}, badValue(text, fmt.Sprintf("is out of range for decimal(%d,%d)", precision, scale))
	}
	return n, nil
}

// ParseDouble reads the nearest double to a number, or NaN, Infinity or -Infinity.
func ParseDouble(text []byte) (float64, error) {
	// Both operands are exact, so the one division rounds correctly.
	if n, scale, ok := shortNumber(text); ok && n != 0 && -1<<53 < n && n < 1<<53 {
		return float64(n) / float64(int64(powersOfTen[scale])), nil
	}
	return parseFloat(text, 64)
}

// ParseFloat is ParseDouble for a 32-bit number.
func ParseFloat(text []byte) (float32, error) {
	f, err := parseFloat(text, 32)
	return float32(f), err
}

func parseFloat(text []byte, size int) (float64, error) {
	number := bytes.TrimSpace(text)
	f, err := strconv.ParseFloat(unsafe.String(unsafe.SliceData(number), len(number)), size)
	switch {
	case errors.Is(err, strconv.ErrRange) && size == 32:
		return 0, badValue(text, "is out of range for a float")
	case errors.Is(err, strconv.ErrRange):
		return 0, badValue(text, "is out of range for a double")
	case err != nil || isGoSpelling(number):
		return 0, badValue(text, "is not a number")
	}
	return f, nil
}

// isGoSpelling reports hexadecimal and 1_000, which strconv takes.
func isGoSpelling(number []byte) bool {
	for _, c := range number {
		if c == '_' || c == 'x' || c == 'X' {
			return true
		}
	}
	return false
}

const maxShortDigits = 18

var powersOfTen = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19}

// shortNumber reads the usual spelling, of at most 18 digits, as n / 10^scale.
func shortNumber(text []byte) (n int64, scale int, ok bool) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	if len(text) == 0 || len(text) > maxShortDigits {
		return 0, 0, false
	}
	for i, c := range text {
		switch {
		case isDigit(c):
			n = n*10 + int64(c-'0')
		case c == '.' && scale == 0 && i < len(text)-1:
			scale = len(text) - 1 - i
		default:
			return 0, 0, false
		}
	}
	if negative {
		n = -n
	}
	return n, scale, true
}

type numberFault uint8

const (
	noFault numberFault = iota
	notNumber
	surplusDigits
	tooLarge
)

// parseScaled returns the number times 10^scale, which must be whole and have at most 38 digits.
func parseScaled(text []byte, scale int) (decimal128.Num, numberFault) {
	negative, text := cutSign(bytes.TrimSpace(text))
	whole, text := cutDigits(text)
	var fraction []byte
	if len(text) > 0 && text[0] == '.' {
		fraction, text = cutDigits(text[1:])
	}
	exponent, ok := parseExponent(text)
	if !ok || len(whole)+len(fraction) == 0 {
		return decimal128.Num{}, notNumber
	}
	// The first `kept` digits, padded with zeros, make the result.
	kept := int64(len(whole)+scale) + exponent
	var high, low uint64
	significant := 0
	for i := int64(0); i < int64(len(whole)+len(fraction)) || (i < kept && significant > 0); i++ {
		var digit uint64
		if i < int64(len(whole)) {
			digit = uint64(whole[i] - '0')
		} else if at := i - int64(len(whole)); at < int64(len(fraction)) {
			digit = uint64(fraction[at] - '0')
		}
		switch {
		case i >= kept && digit != 0:
			return decimal128.Num{}, surplusDigits
		case i >= kept || significant == 0 && digit == 0:
			continue
		case significant == MaxPrecision:
			return decimal128.Num{}, tooLarge
		}
		significant++
		over, product := bits.Mul64(low, 10)
		var carry uint64
		low, carry = bits.Add64(product, digit, 0)
		high = high*10 + over + carry
	}
	n := decimal128.New(int64(high), low)
	if negative {
		n = n.Negate()
	}
	return n, noFault
}

// parseExponent reads what follows a number's digits: nothing, or an exponent.
func parseExponent(text []byte) (exponent int64, ok bool) {
	if len(text) == 0 {
		return 0, true
	}
	negative, rest := cutSign(text[1:])
	digits, rest := cutDigits(rest)
	for _, c := range digits {
		exponent = min(exponent*10+int64(c-'0'), 1<<40)
	}
	if negative {
		exponent = -exponent
	}
	return exponent, toLower(text[0]) == 'e' && len(digits) > 0 && len(rest) == 0
}

func cutSign(text []byte) (negative bool, rest []byte) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[0] == '-', text[1:]
	}
	return false, text
}

func cutDigits(text []byte) (digits, rest []byte) {
	n := 0
	for n < len(text) && isDigit(text[n]) {
		n++
	}
	return text[:n], text[n:]
}

// AppendDouble appends the shortest text that reads back as f, a float of 32 or
// 64 bits. It always shows a fraction, as in 1.0, or is NaN, Infinity or -Infinity.
func AppendDouble(dst []byte, f float64, bits int) []byte {
	size := math.Abs(f)
	switch {
	case size >= 0.5 && size < 1<<52 && bits == 64:
		if f < 0 {
			dst = append(dst, '-')
		}
		return appendMidsize(dst, size)
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case size != 0 && size < 1e-6 || size >= 1e21:
		var buffer [32]byte
		digits, exponent, _ := bytes.Cut(strconv.AppendFloat(buffer[:0], f, 'e', -1, bits), []byte{'e'})
		dst = append(dst, digits...)
		if bytes.IndexByte(digits, '.') < 0 {
			dst = append(dst, ".0"...)
		}
		return append(append(dst, 'e'), exponent...)
	}
	dst = strconv.AppendFloat(dst, f, 'f', -1, bits)
	if size == math.Trunc(size) {
		dst = append(dst, ".0"...)
	}
	return dst
}

// AppendDecimal appends n / 10^scale with exactly scale digits after the point.
func AppendDecimal(dst []byte, n decimal128.Num, scale int) []byte {
	if n.Sign() < 0 {
		dst, n = append(dst, '-'), n.Negate()
	}
	var buffer [MaxPrecision + 2]byte
	digits := buffer[:0]
	if n.HighBits() == 0 {
		digits = strconv.AppendUint(digits, n.LowBits(), 10)
	} else {
		high, low := bits.Div64(uint64(n.HighBits()), n.LowBits(), 1e19)
		digits = appendPadded(strconv.AppendUint(digits, high, 10), low, 19)
	}
	point := len(digits) - scale
	if point <= 0 {
		return append(appendPadded(append(dst, "0."...), 0, -point), digits...)
	}
	dst = append(dst, digits[:point]...)
	if scale > 0 {
		dst = append(append(dst, '.'), digits[point:]...)
	}
	return dst
}

// appendPadded appends the last `width` digits of n, with leading zeros.
func appendPadded(dst []byte, n uint64, width int) []byte {
	for range width {
		dst = append(dst, '0')
	}
	for i := len(dst) - 1; n > 0 && i >= len(dst)-width; i-- {
		dst[i] = byte('0' + n%10)
		n /= 10
	}
	return dst
}
