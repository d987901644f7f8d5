package expr

import (
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

type integer interface{ int32 | int64 }

type floating interface{ float32 | float64 }

var errDivisionByZero = errors.New("division by zero; for a null in its place use try_divide or nullif")

func overflow(a any, op string, b any, t arrow.DataType) error {
	return fmt.Errorf("%v %s %v overflows %s", a, op, b, typeName(t))
}

// arithmetic checks + - * / % and div.
func (c *checker) arithmetic(op string, left, right *node) *node {
	if isTemporal(left.typ) || isTemporal(right.typ) || isInterval(left.typ) || isInterval(right.typ) {
		return c.calendarArithmetic(op, left, right)
	}
	if op == "+" && left.is(arrow.STRING) && right.is(arrow.STRING) {
		c.refuse("+ adds numbers; join strings with ||, or convert them with CAST")
	}
	left, right = c.operand(left, right.typ), c.operand(right, left.typ)
	t := commonType(left.typ, right.typ)
	switch {
	case op == "div" && isFloating(t):
		c.refuse("div needs whole numbers or decimals; for %s use floor(a / b)", typeName(t))
	case t.ID() == arrow.DECIMAL128:
		left, right = c.asDecimal(left), c.asDecimal(right)
		t, run := decimalOperator(op, left.typ, right.typ)
		if op == "div" {
			return c.cast(c.apply(t, run, left, right), schema.Long)
		}
		return c.apply(t, run, left, right)
	case op == "/":
		t = schema.Double
	case op == "div":
		t = schema.Long
	}
	return c.apply(t, numberOperator(op, t), c.cast(left, t), c.cast(right, t))
}

// operand returns n as a number. A string or null follows the other operand.
func (c *checker) operand(n *node, other arrow.DataType) *node {
	if n.is(arrow.STRING, arrow.NULL) && isNumeric(other) {
		return c.coerce(n, commonType(n.typ, other))
	}
	return c.numeric(n)
}

func numberOperator(op string, t arrow.DataType) kernel {
	switch t.ID() {
	case arrow.INT32, arrow.INTERVAL_MONTHS:
		return integerOperator[int32](op, t)
	case arrow.FLOAT32:
		return floatOperator[float32](op)
	case arrow.FLOAT64:
		return floatOperator[float64](op)
	}
	return integerOperator[int64](op, t)
}

//go:noinline
func integerOperator[T integer](op string, t arrow.DataType) kernel {
	return func(f *frame, args []*vector) *vector {
		left, right := read[T](args[0]), read[T](args[1])
		out, values := result[T](f, args)
		overflows := func(row int) { f.reject(out, row, overflow(left.at(row), op, right.at(row), t)) }
		switch op {
		case "+":
			for row := range values {
				a, b := left.at(row), right.at(row)
				values[row] = a + b
				if (a^(a+b))&(b^(a+b)) < 0 {
					overflows(row)
				}
			}
		case "-":
			for row := range values {
				a, b := left.at(row), right.at(row)
				values[row] = a - b
				if (a^b)&(a^(a-b)) < 0 {
					overflows(row)
				}
			}
		case "*":
			for row := range values {
				product, ok := multiply(int64(left.at(row)), int64(right.at(row)))
				values[row] = T(product)
				if !ok || int64(T(product)) != product {
					overflows(row)
				}
			}
		default:
			remainder := op == "%"
			if right.mask == 0 && right.values[0] > 1 {
				divideByConstant(values, left, right.values[0], remainder)
				break
			}
			for row := range values {
				switch a, b := left.at(row), right.at(row); {
				case b == 0:
					f.reject(out, row, errDivisionByZero)
				case remainder:
					values[row] = a % b
				case b == -1 && a < 0 && -a < 0:
					overflows(row)
				default:
					values[row] = a / b
				}
			}
		}
		return out
	}
}

func multiply(a, b int64) (product int64, ok bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	signedHigh := int64(high) - a>>63&b - b>>63&a
	return int64(low), signedHigh == int64(low)>>63
}

//go:noinline
func floatOperator[T floating](op string) kernel {
	return func(f *frame, args []*vector) *vector {
		left, right := read[T](args[0]), read[T](args[1])
		out, values := result[T](f, args)
		switch op {
		case "+":
			for row := range values {
				values[row] = left.at(row) + right.at(row)
			}
		case "-":
			for row := range values {
				values[row] = left.at(row) - right.at(row)
			}
		case "*":
			for row := range values {
				values[row] = left.at(row) * right.at(row)
			}
		default:
			remainder := op == "%"
			for row := range values {
				switch a, b := left.at(row), right.at(row); {
				case b == 0:
					f.reject(out, row, errDivisionByZero)
				case remainder:
					values[row] = T(math.Mod(float64(a), float64(b)))
				default:
					values[row] = a / b
				}
			}
		}
		return out
	}
}

func (c *checker) negate(n *node) *node {
	minusOne := constantOf(schema.Int, int32(-1))
	if isInterval(n.typ) {
		return c.arithmetic("*", n, minusOne)
	}
	n = c.numeric(n)
	if n.is(arrow.DECIMAL128) {
		return c.apply(n.typ, total1(decimal.Negate), n)
	}
	return c.arithmetic("*", n, c.cast(minusOne, n.typ))
}

func (c *checker) bitwise(op string, left, right *node) *node {
	left, right = c.operand(left, right.typ), c.operand(right, left.typ)
	t := commonType(left.typ, right.typ)
	if !isIntegral(t) {
		c.refuse("%s works on the bits of an int or long, not a %s; for powers use pow", op, typeName(t))
	}
	operate := map[string]func(a, b int64) int64{
		"&": func(a, b int64) int64 { return a & b },
		"|": func(a, b int64) int64 { return a | b },
		"^": func(a, b int64) int64 { return a ^ b },
	}[op]
	return c.cast(c.apply(schema.Long, total2(operate), c.cast(left, schema.Long), c.cast(right, schema.Long)), t)
}

// divideByConstant multiplies by the reciprocal of a divisor above 1, which Granlund and Montgomery show to be exact below 2^63.
func divideByConstant[T integer](results []T, dividends reader[T], divisor T, remainder bool) {
	shift := uint(bits.Len64(uint64(divisor-1))-1) & 63
	reciprocal, _ := bits.Div64(1<<shift, 0, uint64(divisor))
	for row := range results {
		a := dividends.at(row)
		high, _ := bits.Mul64(uint64(a), reciprocal+1)
		result := T(high >> shift)
		if a < 0 {
			result = a / divisor
		}
		if remainder {
			result = a - result*divisor
		}
		results[row] = result
	}
}
