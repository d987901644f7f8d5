package expr

import (
	"bytes"
	"math"
	"math/big"
	"math/bits"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// Decimal arithmetic stays in machine words while the operands allow it, which
// covers sums of money, and otherwise uses math/big.

// rounding says what becomes of the digits that a result has no room for.
type rounding int

const (
	halfUp rounding = iota // a tie goes away from zero
	halfEven
	towardZero
	toFloor
	toCeiling
)

// grows reports whether a truncated magnitude goes up by one. The remainder is
// not zero, and versusHalf compares it with half the divisor.
func (mode rounding) grows(negative, odd bool, versusHalf int) bool {
	switch mode {
	case halfUp:
		return versusHalf >= 0
	case halfEven:
		return versusHalf > 0 || versusHalf == 0 && odd
	case toFloor:
		return negative
	case toCeiling:
		return !negative
	}
	return false
}

// wordDigits is how many digits always fit an int64.
const wordDigits = 18

func tenTo(power int) decimal { return decimal128.GetScaleMultiplier(power) }

func decimalOf(n int64) decimal { return decimal128.New(n>>63, uint64(n)) }

func asWord(d decimal) (int64, bool) {
	n := int64(d.LowBits())
	return n, d.HighBits() == n>>63
}

func bigTenTo(power int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(power)), nil)
}

// fromBig reports false for a number with more than 38 digits.
func fromBig(n *big.Int) (decimal, bool) {
	if n.BitLen() > 127 {
		return decimal{}, false
	}
	d := decimal128.FromBigInt(n)
	return d, d.FitsInPrecision(schema.MaxPrecision)
}

func divideByWord(d decimal, divisor uint64, mode rounding) decimal {
	negative := d.HighBits() < 0
	if negative {
		d = d.Negate()
	}
	var high uint64
	rest := uint64(d.HighBits())
	if rest >= divisor {
		high, rest = rest/divisor, rest%divisor
	}
	low, rest := bits.Div64(rest, d.LowBits(), divisor)
	d = decimal128.New(int64(high), low)
	if rest != 0 && mode.grows(negative, low&1 == 1, int(bit(rest > divisor-rest)-bit(rest < divisor-rest))) {
		d = d.Add(decimal128.FromU64(1))
	}
	if negative {
		return d.Negate()
	}
	return d
}

func divideBig(n, divisor *big.Int, mode rounding) (decimal, bool) {
	sign := n.Sign() * divisor.Sign()
	quotient, rest := new(big.Int).QuoRem(n, divisor, new(big.Int))
	if rest.Sign() != 0 && mode.grows(sign < 0, quotient.Bit(0) == 1, rest.Lsh(rest, 1).CmpAbs(divisor)) {
		quotient.Add(quotient, big.NewInt(int64(sign)))
	}
	return fromBig(quotient)
}

func scaleBig(d decimal, by int) *big.Int {
	n := d.BigInt()
	return n.Mul(n, bigTenTo(by))
}

// rescale multiplies by 10^by. It reports false if the result has more than 38 digits.
func rescale(d decimal, by int, mode rounding) (decimal, bool) {
	switch {
	case by == 0 || d.Sign() == 0:
		return d, true
	case by >= schema.MaxPrecision:
		return decimal{}, false
	case by > 0:
		return d.Mul(tenTo(by)), d.FitsInPrecision(int32(schema.MaxPrecision - by))
	case by >= -wordDigits:
		return divideByWord(d, tenTo(-by).LowBits(), mode), true
	}
	return divideBig(d.BigInt(), bigTenTo(min(-by, 2*schema.MaxPrecision)), mode)
}

// decimalType gives up digits after the point, but not below six, when a result would have more than 38.
func decimalType(precision, scale int) arrow.DataType {
	if excess := precision - schema.MaxPrecision; excess > 0 {
		return schema.Decimal(schema.MaxPrecision, max(scale-excess, min(scale, 6)))
	}
	return schema.Decimal(precision, scale)
}

// decimalOperator returns the type and kernel of an operator, by Spark's rules.
func decimalOperator(op string, left, right arrow.DataType) (arrow.DataType, kernel) {
	p1, s1 := digitsOf(left)
	p2, s2 := digitsOf(right)
	common := max(s1, s2)
	// A result with room for all its digits can neither round nor overflow.
	if digits := max(p1-s1, p2-s2) + common + 1; digits <= schema.MaxPrecision && (op == "+" || op == "-") {
		byA, byB := tenTo(common-s1), tenTo(common-s2)
		if op == "-" {
			byB = byB.Negate()
		}
		return schema.Decimal(digits, common), addScaled(byA, byB)
	} else if op == "*" && p1+p2+1 <= schema.MaxPrecision {
		return schema.Decimal(p1+p2+1, s1+s2), multiplyExactly
	}
	var t arrow.DataType
	var operate func(a, b decimal, scale int) (decimal, bool)
	switch op {
	case "+", "-":
		t = decimalType(max(p1-s1, p2-s2)+common+1, common)
		operate = func(a, b decimal, scale int) (decimal, bool) {
			if op == "-" {
				b = b.Negate()
			}
			return addDecimals(a, common-s1, b, common-s2, scale-common)
		}
	case "*":
		t = decimalType(p1+p2+1, s1+s2)
		operate = func(a, b decimal, scale int) (decimal, bool) { return multiplyDecimals(a, b, scale-s1-s2) }
	case "/":
		wanted := max(6, s1+p2+1)
		t = decimalType(p1-s1+s2+wanted, wanted)
		operate = func(a, b decimal, scale int) (decimal, bool) { return divideDecimals(a, b, scale-s1+s2, halfUp) }
	case "div":
		t = schema.Decimal(schema.MaxPrecision, 0)
		operate = func(a, b decimal, _ int) (decimal, bool) { return divideDecimals(a, b, s2-s1, towardZero) }
	default:
		t = decimalType(min(p1-s1, p2-s2)+common, common)
		operate = func(a, b decimal, _ int) (decimal, bool) { return decimalRemainder(a, common-s1, b, common-s2) }
	}
	precision, scale := digitsOf(t)
	divides := op == "/" || op == "div" || op == "%"
	run := map2(func(a, b decimal) (decimal, error) {
		if divides && b.Sign() == 0 {
			return b, errDivisionByZero
		}
		d, ok := operate(a, b, scale)
		if !ok || !d.FitsInPrecision(int32(precision)) {
			return d, overflow(showDecimal(a, s1), op, showDecimal(b, s2), t)
		}
		return d, nil
	})
	if op == "*" && scale == s1+s2 && precision == schema.MaxPrecision {
		run = multiplyWords(run)
	}
	return t, run
}

func showDecimal(d decimal, scale int) string { return string(schema.AppendDecimal(nil, d, scale)) }

// addDecimals returns (a*10^byA + b*10^byB) * 10^by, where by is not positive.
func addDecimals(a decimal, byA int, b decimal, byB, by int) (decimal, bool) {
	x, okA := rescale(a, byA, halfUp)
	y, okB := rescale(b, byB, halfUp)
	if sum := x.Add(y); okA && okB && (x.HighBits()^sum.HighBits())&(y.HighBits()^sum.HighBits()) >= 0 && sum.HighBits() != math.MinInt64 {
		return rescale(sum, by, halfUp)
	}
	sum := scaleBig(a, byA)
	return divideBig(sum.Add(sum, scaleBig(b, byB)), bigTenTo(-by), halfUp)
}

// magnitudeBits returns the number of bits in a number without its sign.
func magnitudeBits(d decimal) int {
	d = d.Abs()
	if d.HighBits() != 0 {
		return 64 + bits.Len64(uint64(d.HighBits()))
	}
	return bits.Len64(d.LowBits())
}

// multiplyDecimals returns a * b * 10^by, where by is not positive.
func multiplyDecimals(a, b decimal, by int) (decimal, bool) {
	if magnitudeBits(a)+magnitudeBits(b) < 127 {
		return rescale(a.Mul(b), by, halfUp)
	}
	product := a.BigInt()
	return divideBig(product.Mul(product, b.BigInt()), bigTenTo(-by), halfUp)
}

// divideDecimals returns a * 10^by / b.
func divideDecimals(a, b decimal, by int, mode rounding) (decimal, bool) {
	if b.Sign() < 0 {
		a, b = a.Negate(), b.Negate()
	}
	if by >= 0 && b.HighBits() == 0 {
		if scaled, ok := rescale(a, by, mode); ok {
			return divideByWord(scaled, b.LowBits(), mode), true
		}
	}
	return divideBig(scaleBig(a, max(by, 0)), scaleBig(b, max(-by, 0)), mode)
}

func decimalRemainder(a decimal, byA int, b decimal, byB int) (decimal, bool) {
	x, okA := rescale(a, byA, halfUp)
	y, okB := rescale(b, byB, halfUp)
	y = y.Abs()
	if okA && okB && y.HighBits() == 0 {
		return x.Sub(divideByWord(x, y.LowBits(), towardZero).Mul(y)), true
	}
	dividend := scaleBig(a, byA)
	return fromBig(dividend.Rem(dividend, scaleBig(b, byB)))
}

// decimalConversion converts between a decimal and a long, a double or another decimal.
func decimalConversion(from, to arrow.DataType) kernel {
	_, fromScale := digitsOf(from)
	precision, scale := digitsOf(to)
	fit := func(d decimal, fromScale int) (decimal, error) {
		scaled, ok := rescale(d, scale-fromScale, halfUp)
		if !ok || !scaled.FitsInPrecision(int32(precision)) {
			return d, outOfRange(showDecimal(d, fromScale), to)
		}
		return scaled, nil
	}
	switch {
	case to.ID() == arrow.INT64:
		return map1(func(d decimal) (int64, error) { return truncateDecimal(d, fromScale) })
	case to.ID() == arrow.FLOAT64:
		return total1(func(d decimal) float64 { return decimalToDouble(d, fromScale) })
	case from.ID() == arrow.INT64:
		return map1(func(n int64) (decimal, error) { return fit(decimalOf(n), 0) })
	case from.ID() == arrow.DECIMAL128:
		return map1(func(d decimal) (decimal, error) { return fit(d, fromScale) })
	}
	return map1(func(x float64) (decimal, error) {
		if !schema.IsFinite(x) {
			return decimal{}, errNull
		}
		nearest, certain := nearestScaled(x, scale)
		digits, given := decimalOf(int64(nearest)), scale
		if !certain {
			digits, given = shortestDecimal(x)
		}
		d, ok := rescale(digits, scale-given, halfUp)
		if !ok || !d.FitsInPrecision(int32(precision)) {
			return d, outOfRange(x, to)
		}
		return d, nil
	})
}

func truncateDecimal(d decimal, scale int) (int64, error) {
	whole, _ := rescale(d, -scale, towardZero)
	n, ok := asWord(whole)
	if !ok {
		return 0, outOfRange(showDecimal(d, scale), schema.Long)
	}
	return n, nil
}

// decimalToDouble returns the double nearest to d / 10^scale.
func decimalToDouble(d decimal, scale int) float64 {
	const exactPowers = 22 // of ten, in a double
	if n, ok := asWord(d); ok && -1<<53 < n && n < 1<<53 && 0 <= scale && scale <= exactPowers {
		return float64(n) / math.Pow10(scale)
	}
	var buffer [64]byte
	text := strconv.AppendInt(append(schema.AppendDecimal(buffer[:0], d, 0), 'e'), int64(-scale), 10)
	x, _ := strconv.ParseFloat(string(text), 64) // beyond the range it gives an infinity
	return x
}

// decimalToBigFloat has bits enough to print as the decimal does.
func decimalToBigFloat(d decimal, scale int) *big.Float {
	x := new(big.Float).SetPrec(512).SetInt(d.BigInt())
	return x.Quo(x, new(big.Float).SetInt(bigTenTo(scale)))
}

// shortestDecimal returns a finite number as it is printed: digits / 10^scale.
// Spark rounds and converts these digits, not the binary value, so 2.675 is a tie.
func shortestDecimal(x float64) (digits decimal, scale int) {
	var buffer [32]byte
	mantissa, exponent, _ := bytes.Cut(strconv.AppendFloat(buffer[:0], math.Abs(x), 'e', -1, 64), []byte("e"))
	var n int64
	for _, b := range mantissa {
		if b != '.' {
			n = n*10 + int64(b-'0')
		}
	}
	if x < 0 {
		n = -n
	}
	power, _ := strconv.Atoi(string(exponent))
	return decimalOf(n), max(len(mantissa)-len("0."), 0) - power
}

// parseRounding reads text for a cast, which rounds the surplus digits that a column would refuse.
func parseRounding(text []byte, precision, scale int) (decimal, error) {
	exact, err := schema.ParseDecimal(text, precision, scale)
	if err == nil {
		return exact, nil
	}
	// Rounding half up looks at one digit only, so plain text can be cut after it.
	text = bytes.TrimSpace(text)
	if point := bytes.IndexByte(text, '.'); point >= 0 && len(bytes.TrimLeft(text[point+1:], "0123456789")) == 0 {
		text = text[:min(len(text), point+scale+2)]
	}
	for finer := scale + 1; finer <= schema.MaxPrecision; finer++ {
		if d, fault := schema.ParseDecimal(text, schema.MaxPrecision, finer); fault == nil {
			d, _ = rescale(d, scale-finer, halfUp)
			if d.FitsInPrecision(int32(precision)) {
				return d, nil
			}
			return d, outOfRange(schema.Quote(text), schema.Decimal(precision, scale))
		}
		if !bytes.ContainsAny(text, "eE") {
			break
		}
	}
	return exact, err
}
