package expr

import (
	"math"
	"math/bits"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func mathFunctions() []function {
	double := schema.Double
	plain := func(fn func(float64) float64) builder { return returns(double, total1(fn)) }
	operator := func(op string) builder {
		return func(c *checker, args []*node) *node { return c.arithmetic(op, args[0], args[1]) }
	}
	value := func(x float64) builder { return func(*checker, []*node) *node { return constantOf(double, x) } }
	return []function{
		{"round(value number, digits int = 0)", "Rounded to so many digits after the point; a tie goes away from zero.", "round(2.665, 2)", "2.67", rounder(halfUp)},
		{"bround(value number, digits int = 0)", "Rounded likewise, but a tie goes to the even digit.", "bround(2.665, 2)", "2.66", rounder(halfEven)},
		{"floor(value number, [digits int])", "Rounded down.", "floor(-1.5)", "-2", limiter(toFloor, math.Floor)},
		{"ceil|ceiling(value number, [digits int])", "Rounded up.", "ceil(1.231, 2)", "1.24", limiter(toCeiling, math.Ceil)},
		{"rint(value double)", "The nearest whole double; a tie goes to the even one.", "rint(2.5)", "2.0", plain(math.RoundToEven)},
		{"abs(value number)", "Without its sign.", "abs(-3)", "3", (*checker).abs},
		{"sign|signum(value double)", "-1, 0 or 1.", "sign(-3)", "-1.0", plain(sign)},
		{"negative(value number)", "The same as `-value`.", "negative(3)", "-3", func(c *checker, args []*node) *node { return c.negate(args[0]) }},
		{"mod(a any, b any)", "The same as `a % b`, which has the sign of `a`.", "mod(-7, 3)", "-1", operator("%")},
		{"pmod(a any, b any)", "The remainder, made positive.", "pmod(-7, 3)", "2", (*checker).positiveRemainder},
		{"try_add(a any, b any)", "`a + b`, or null on overflow.", "try_add(2147483647, 1)", "null", trying(operator("+"))},
		{"try_subtract(a any, b any)", "`a - b`, or null on overflow.", "try_subtract(5, 1)", "4", trying(operator("-"))},
		{"try_multiply(a any, b any)", "`a * b`, or null on overflow.", "try_multiply(65536, 65536)", "null", trying(operator("*"))},
		{"try_divide(a any, b any)", "`a / b`, or null where `b` is zero.", "try_divide(1, 0)", "null", trying(operator("/"))},
		{"try_mod(a any, b any)", "`a % b`, or null where `b` is zero.", "try_mod(1, 0)", "null", trying(operator("%"))},
		{"pow|power(base double, exponent double)", "The base to a power.", "pow(2, 10)", "1024.0", returns(double, total2(math.Pow))},
		{"sqrt(value double)", "The square root.", "sqrt(2.25)", "1.5", plain(math.Sqrt)},
		{"cbrt(value double)", "The cube root.", "cbrt(27)", "3.0", plain(math.Cbrt)},
		{"exp(value double)", "e to a power.", "exp(0)", "1.0", plain(math.Exp)},
		{"expm1(value double)", "`exp(value) - 1`, precise near zero.", "expm1(0)", "0.0", plain(math.Expm1)},
		{"ln(value double)", "The natural logarithm; null unless the value is positive.", "ln(0)", "null", logarithm(math.Log, 0)},
		{"log(base double, [value double])", "The logarithm to a base. `log(value)` is `ln`.", "log(2, 8)", "3.0", (*checker).log},
		{"log10(value double)", "The logarithm to base 10.", "log10(1000)", "3.0", logarithm(log10, 0)},
		{"log2(value double)", "The logarithm to base 2.", "log2(8)", "3.0", logarithm(math.Log2, 0)},
		{"log1p(value double)", "`ln(1 + value)`, precise near zero.", "log1p(0)", "0.0", logarithm(math.Log1p, -1)},
		{"sin(radians double)", "The sine.", "sin(0)", "0.0", plain(math.Sin)},
		{"cos(radians double)", "The cosine.", "cos(0)", "1.0", plain(math.Cos)},
		{"tan(radians double)", "The tangent.", "tan(0)", "0.0", plain(math.Tan)},
		{"asin(value double)", "The inverse sine.", "asin(1)", "1.5707963267948966", plain(math.Asin)},
		{"acos(value double)", "The inverse cosine.", "acos(1)", "0.0", plain(math.Acos)},
		{"atan(value double)", "The inverse tangent.", "atan(1)", "0.7853981633974483", plain(math.Atan)},
		{"atan2(y double, x double)", "The angle of a point.", "atan2(1, 0)", "1.5707963267948966", returns(double, total2(math.Atan2))},
		{"sinh(value double)", "The hyperbolic sine.", "sinh(0)", "0.0", plain(math.Sinh)},
		{"cosh(value double)", "The hyperbolic cosine.", "cosh(0)", "1.0", plain(math.Cosh)},
		{"tanh(value double)", "The hyperbolic tangent.", "tanh(0)", "0.0", plain(math.Tanh)},
		{"hypot(x double, y double)", "The distance of a point from the origin.", "hypot(3, 4)", "5.0", returns(double, total2(math.Hypot))},
		{"degrees(radians double)", "An angle in degrees.", "degrees(pi())", "180.0", plain(func(x float64) float64 { return x * (180 / math.Pi) })},
		{"radians(degrees double)", "An angle in radians.", "radians(180)", "3.141592653589793", plain(func(x float64) float64 { return x * (math.Pi / 180) })},
		{"width_bucket(value double, low double, high double, buckets long)", "Which of so many equal buckets from `low` to `high` holds the value: 0 before them, `buckets + 1` after.",
			"width_bucket(5.3, 0.2, 10.6, 5)", "3", returns(schema.Long, widthBucket)},
		{"pi()", "π.", "pi()", "3.141592653589793", value(math.Pi)},
		{"e()", "Euler's number.", "e()", "2.718281828459045", value(math.E)},
		{"isnan(value double)", "Whether the value is NaN; false for null.", "isnan(sqrt(-1))", "true", (*checker).isNaN},
		{"nanvl(value double, otherwise double)", "The value, unless it is NaN.", "nanvl(sqrt(-1), 0)", "0.0", (*checker).unlessNaN},
		{"shiftleft(value number, bits int)", "The bits moved left.", "shiftleft(1, 4)", "16",
			shifter(func(n, by int32) int32 { return n << (by & 31) }, func(n int64, by int32) int64 { return n << (by & 63) })},
		{"shiftright(value number, bits int)", "The bits moved right, keeping the sign.", "shiftright(-16, 2)", "-4",
			shifter(func(n, by int32) int32 { return n >> (by & 31) }, func(n int64, by int32) int64 { return n >> (by & 63) })},
		{"bit_count(value long)", "The number of bits that are set.", "bit_count(7)", "3",
			returns(schema.Int, total1(func(n int64) int32 { return int32(bits.OnesCount64(uint64(n))) }))},
	}
}

func sign(x float64) float64 {
	if x == 0 || math.IsNaN(x) {
		return x
	}
	return math.Copysign(1, x)
}

// log10 is exact at the powers of ten, where math.Log10 is not.
func log10(x float64) float64 {
	power := math.Log10(x)
	if whole := math.Round(power); math.Abs(whole) < 300 && math.Pow10(int(whole)) == x {
		return whole
	}
	return power
}

func logarithm(log func(float64) float64, above float64) builder {
	return returns(schema.Double, map1(func(x float64) (float64, error) {
		if x <= above {
			return 0, errNull
		}
		return log(x), nil
	}))
}

func (c *checker) log(args []*node) *node {
	ln := logarithm(math.Log, 0)
	if len(args) == 1 {
		return ln(c, args)
	}
	return c.apply(schema.Double, total2(func(x, base float64) float64 { return x / base }), ln(c, args[1:]), ln(c, args[:1]))
}

func (c *checker) isNaN(args []*node) *node {
	return c.coalesce([]*node{c.apply(schema.Boolean, total1(math.IsNaN), args[0]), constantOf(schema.Boolean, false)})
}

func (c *checker) unlessNaN(args []*node) *node {
	return c.share(args[0], func(value *node) *node { return c.choose([]*node{c.isNaN([]*node{value}), args[1], value}) })
}

func (c *checker) abs(args []*node) *node {
	n := args[0]
	switch n.typ.ID() {
	case arrow.DECIMAL128:
		return c.apply(n.typ, total1(decimal.Abs), n)
	case arrow.INT32:
		return c.apply(n.typ, map1(absolute[int32]), n)
	case arrow.INT64:
		return c.apply(n.typ, map1(absolute[int64]), n)
	}
	return c.cast(c.apply(schema.Double, total1(math.Abs), c.cast(n, schema.Double)), n.typ)
}

func absolute[T integer](n T) (T, error) {
	if n < 0 && -n < 0 {
		return 0, raisedError("the smallest whole number has no absolute value of its type")
	}
	return max(n, -n), nil
}

func (c *checker) positiveRemainder(args []*node) *node {
	return c.share(args[1], func(divisor *node) *node {
		return c.share(c.arithmetic("%", args[0], divisor), func(rest *node) *node {
			raised := c.arithmetic("%", c.arithmetic("+", rest, divisor), divisor)
			return c.choose([]*node{c.compare("<", rest, c.zero(rest.typ)), c.cast(raised, rest.typ), rest})
		})
	})
}

func widthBucket(f *frame, args []*vector) *vector {
	numbers, counts := readAll[float64](args[:3]), read[int64](args[3])
	return compute(f, args, func(row int) (int64, error) {
		x, low, high, buckets := numbers[0].at(row), numbers[1].at(row), numbers[2].at(row), counts.at(row)
		if low > high {
			x, low, high = -x, -low, -high
		}
		switch {
		case buckets <= 0 || buckets == math.MaxInt64 || math.IsNaN(x) || low == high || !schema.IsFinite(high-low):
			return 0, errNull
		case x < low:
			return 0, nil
		case x >= high:
			return buckets + 1, nil
		}
		return int64(float64(buckets)*(x-low)/(high-low)) + 1, nil
	})
}

func shifter(short func(n, by int32) int32, long func(n int64, by int32) int64) builder {
	return func(c *checker, args []*node) *node {
		if args[0].is(arrow.INT32) {
			return c.apply(schema.Int, total2(short), args...)
		}
		return c.apply(schema.Long, total2(long), c.cast(args[0], schema.Long), args[1])
	}
}

func rounder(mode rounding) builder {
	return func(c *checker, args []*node) *node {
		n, digits := args[0], int(fixed[int32](c, args[1], "the digits"))
		switch {
		case n.is(arrow.FLOAT64):
			return c.apply(n.typ, total1(func(x float64) float64 { return roundDouble(x, digits, mode) }), n)
		case n.is(arrow.FLOAT32):
			return c.apply(n.typ, total1(func(x float32) float32 { return float32(roundDouble(float64(x), digits, mode)) }), n)
		case isIntegral(n.typ) && digits >= 0:
			return n
		case isIntegral(n.typ):
			return c.cast(c.roundDecimal(c.asDecimal(n), digits, mode), n.typ)
		}
		return c.roundDecimal(n, digits, mode)
	}
}

// limiter builds floor and ceil. With digits they give a decimal, as in Spark.
func limiter(mode rounding, whole func(float64) float64) builder {
	return func(c *checker, args []*node) *node {
		n := args[0]
		switch {
		case len(args) == 2:
			if isFloating(n.typ) {
				n = c.cast(n, schema.Decimal(30, 15))
			}
			return c.roundDecimal(c.asDecimal(n), int(fixed[int32](c, args[1], "the digits")), mode)
		case n.is(arrow.DECIMAL128):
			return c.roundDecimal(n, 0, mode)
		case isFloating(n.typ):
			n = c.apply(schema.Double, total1(whole), c.cast(n, schema.Double))
		}
		return c.cast(n, schema.Long)
	}
}

func (c *checker) roundDecimal(n *node, digits int, mode rounding) *node {
	given, from := digitsOf(n.typ)
	digits = min(digits, from)
	scale := max(digits, 0)
	precision := min(max(given-from+1+scale, 1-digits), schema.MaxPrecision)
	t := schema.Decimal(precision, scale)
	return c.apply(t, map1(func(d decimal) (decimal, error) {
		rounded, _ := rescale(d, digits-from, mode)
		rounded, ok := rescale(rounded, scale-digits, mode)
		if !ok || !rounded.FitsInPrecision(int32(precision)) {
			return d, outOfRange(showDecimal(d, from), t)
		}
		return rounded, nil
	}), n)
}

// nearestScaled returns the whole number nearest to x * 10^digits. It is certain
// if no tie is near, for then x and the digits that it prints as round alike.
func nearestScaled(x float64, digits int) (nearest float64, certain bool) {
	if digits < 0 || digits > wordDigits {
		return 0, false
	}
	scaled := float64(x * math.Pow10(digits)) // the conversion forbids a fused multiply-subtract
	nearest = math.RoundToEven(scaled)
	return nearest, math.Abs(scaled) < 1e12 && math.Abs(scaled-nearest) < 0.499
}

// roundDouble rounds the digits that x prints as.
func roundDouble(x float64, digits int, mode rounding) float64 {
	if nearest, certain := nearestScaled(x, digits); certain {
		return nearest/math.Pow10(digits) + 0 // adding zero drops the sign of -0
	}
	if !schema.IsFinite(x) {
		return x
	}
	printed, scale := shortestDecimal(x)
	if scale <= digits {
		return x
	}
	rounded, _ := rescale(printed, digits-scale, mode)
	return decimalToDouble(rounded, digits)
}
