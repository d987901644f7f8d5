package keyed

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// Exact sums are kept one word wider than their result. So only a total that does not
// fit is an error, whatever the order of the rows.

// wholeSum is sum of int and long.
type wholeSum struct{ field[wholeTotal] }

// wholeTotal has twice its high word, plus one if it has had a value. It needs no count, and so saves a word.
type wholeTotal struct{ low, upper uint64 }

func (t *wholeTotal) add(other wholeTotal) {
	low, carry := bits.Add64(t.low, other.low, 0)
	t.low, t.upper = low, (t.upper+other.upper&^1+2*carry)|other.upper&1
}

func (t *wholeTotal) high() int64 { return int64(t.upper) >> 1 }

func (s *wholeSum) stage(columns []arrow.Array) staged {
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		if columns[0].DataType().ID() == arrow.INT32 {
			addWholes(s.view(), groups, schema.Values[int32](columns[0])[start:])
		} else {
			addWholes(s.view(), groups, schema.Values[int64](columns[0])[start:])
		}
	}}
}

func addWholes[T int32 | int64](totals view[wholeTotal], groups []int32, values []T) {
	for row, value := range values[:len(groups)] {
		totals.at(groups[row]).add(wholeTotal{uint64(value), uint64(int64(value)>>63) | 1})
	}
}

func (s *wholeSum) merge(to, from int32) { s.at(to).add(*s.at(from)) }

var errSumOverflow = errors.New("the sum does not fit in a long; cast the values to decimal(38,0) or double")

func (s *wholeSum) result(groups []int32) (arrow.Array, []schema.RowError) {
	var failed []schema.RowError
	sums, known, totals := make([]int64, len(groups)), make([]bool, len(groups)), s.view()
	for i, group := range groups {
		t := totals.at(group)
		sums[i], known[i] = int64(t.low), t.upper&1 != 0
		if t.high() != int64(t.low)>>63 {
			known[i], failed = false, append(failed, schema.RowError{Row: i, Err: errSumOverflow})
		}
	}
	return schema.WrapValues(schema.Long, sums, validityOf(known)), failed
}

// It is stored as a mean is, with a count of 0 or 1.
func (s *wholeSum) save(e *encoder, group int32) {
	t := s.at(group)
	e.number(int64(t.low))
	e.number(t.high())
	e.number(int64(t.upper & 1))
}

func (s *wholeSum) load(d *decoder, group int32) {
	low, high, count := d.number(), d.number(), d.number()
	*s.at(group) = wholeTotal{uint64(low), uint64(2*high + bit(count > 0))}
}

// wholeMean is avg of int and long.
type wholeMean struct{ field[countedTotal] }

type countedTotal struct {
	low         uint64
	high, count int64
}

func (t *countedTotal) add(other countedTotal) {
	low, carry := bits.Add64(t.low, other.low, 0)
	t.low, t.high, t.count = low, t.high+other.high+int64(carry), t.count+other.count
}

func (m *wholeMean) stage(columns []arrow.Array) staged {
	values := wholesOf(columns[0])
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		totals := m.view()
		for row, value := range values[start:][:len(groups)] {
			totals.at(groups[row]).add(countedTotal{uint64(value), value >> 63, 1})
		}
	}}
}

func (m *wholeMean) merge(to, from int32) { m.at(to).add(*m.at(from)) }

func (m *wholeMean) result(groups []int32) (arrow.Array, []schema.RowError) {
	return doubles(groups, func(group int32) (float64, bool) {
		t := m.at(group)
		// The low word counts as signed, so that a small negative total stays exact.
		sum := math.Ldexp(float64(t.high+int64(t.low>>63)), 64) + float64(int64(t.low))
		return sum / float64(t.count), t.count > 0
	}), nil
}

// validityOf returns nil if all values are known.
func validityOf(known []bool) []byte {
	if !slices.Contains(known, false) {
		return nil
	}
	return schema.PackBools(known)
}

func doubles(groups []int32, value func(group int32) (f float64, known bool)) arrow.Array {
	values, known := make([]float64, len(groups)), make([]bool, len(groups))
	for i, group := range groups {
		if f, ok := value(group); ok {
			values[i], known[i] = f, true
		}
	}
	return schema.WrapValues(schema.Double, values, validityOf(known))
}

// asDoubles converts a column of any kind of number.
func asDoubles(column arrow.Array) []float64 {
	switch t := column.DataType().(type) {
	case *arrow.Int32Type:
		return convert[int32, float64](column)
	case *arrow.Int64Type:
		return convert[int64, float64](column)
	case *arrow.Float32Type:
		return convert[float32, float64](column)
	case *arrow.Decimal128Type:
		values := make([]float64, column.Len())
		for row, value := range schema.Values[decimal128.Num](column) {
			values[row] = value.ToFloat64(t.Scale)
		}
		return values
	}
	return schema.Values[float64](column)
}

func convert[From int32 | int64 | float32, To int64 | float64](column arrow.Array) []To {
	values := make([]To, column.Len())
	for row, value := range schema.Values[From](column) {
		values[row] = To(value)
	}
	return values
}

// floatSum is sum and avg of float and double.
type floatSum struct {
	field[floatTotal]
	mean bool
}

type floatTotal struct {
	sum   float64
	count int64
}

func (t *floatTotal) add(other floatTotal) { t.sum, t.count = t.sum+other.sum, t.count+other.count }

func (s *floatSum) stage(columns []arrow.Array) staged {
	values := asDoubles(columns[0])
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		totals := s.view()
		for row, value := range values[start:][:len(groups)] {
			totals.at(groups[row]).add(floatTotal{value, 1})
		}
	}}
}

func (s *floatSum) merge(to, from int32) { s.at(to).add(*s.at(from)) }

func (s *floatSum) result(groups []int32) (arrow.Array, []schema.RowError) {
	return doubles(groups, func(group int32) (float64, bool) {
		t := s.at(group)
		if s.mean {
			return t.sum / float64(t.count), t.count > 0
		}
		return t.sum, t.count > 0
	}), nil
}

// decimalSum is sum and avg of decimals.
type decimalSum struct {
	field[decimalTotal]
	mean bool
	typ  *arrow.Decimal128Type
	// shift gives a mean its further digits.
	shift *big.Int
}

type decimalTotal struct {
	low, middle uint64
	high, count int64
}

func (t *decimalTotal) add(other decimalTotal) {
	low, carry := bits.Add64(t.low, other.low, 0)
	middle, carry := bits.Add64(t.middle, other.middle, carry)
	high, _ := bits.Add64(uint64(t.high), uint64(other.high), carry)
	t.low, t.middle, t.high = low, middle, int64(high)
	t.count += other.count
}

func newDecimalSum(t *totals, of *arrow.Decimal128Type, mean bool) *decimalSum {
	digits, scale := of.Precision+10, of.Scale
	if mean {
		digits, scale = of.Precision+4, min(of.Scale+4, schema.MaxPrecision)
	}
	return &decimalSum{
		field: newField[decimalTotal](t, "nnnn"),
		mean:  mean,
		typ:   &arrow.Decimal128Type{Precision: min(digits, schema.MaxPrecision), Scale: scale},
		shift: decimal128.GetScaleMultiplier(int(scale - of.Scale)).BigInt(),
	}
}

func (s *decimalSum) stage(columns []arrow.Array) staged {
	values := schema.Values[decimal128.Num](columns[0])
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		totals := s.view()
		for row, value := range values[start:][:len(groups)] {
			totals.at(groups[row]).add(decimalTotal{value.LowBits(), uint64(value.HighBits()), value.HighBits() >> 63, 1})
		}
	}}
}

func (s *decimalSum) merge(to, from int32) { s.at(to).add(*s.at(from)) }

func (s *decimalSum) result(groups []int32) (arrow.Array, []schema.RowError) {
	var failed []schema.RowError
	var scratch [2]big.Int
	limit := decimal128.GetScaleMultiplier(int(s.typ.Precision))
	column := schema.NewBuilder(s.typ, len(groups))
	for i, group := range groups {
		t := s.at(group)
		if t.count == 0 {
			column.AppendNull()
			continue
		}
		value, fits := decimal128.New(int64(t.middle), t.low), t.high == int64(t.middle)>>63
		if s.mean {
			value, fits = s.divide(t, &scratch[0], &scratch[1])
		}
		if !fits || !value.Less(limit) || !value.Greater(limit.Negate()) {
			err := fmt.Errorf("the result does not fit in %s; cast the values to double", schema.TypeName(s.typ))
			failed = append(failed, schema.RowError{Row: i, Err: err})
			column.AppendNull()
			continue
		}
		column.Decimals = append(column.Decimals, value)
	}
	return column.Finish(), failed
}

// divide returns the mean, rounded half away from zero, using n and part as scratch.
func (s *decimalSum) divide(t *decimalTotal, n, part *big.Int) (mean decimal128.Num, fits bool) {
	n.SetInt64(t.high)
	n.Lsh(n, 64).Add(n, part.SetUint64(t.middle))
	n.Lsh(n, 64).Add(n, part.SetUint64(t.low))
	n.Mul(n, s.shift)
	n.Add(n, part.SetInt64(int64(n.Sign())*(t.count/2)))
	n.Quo(n, part.SetInt64(t.count))
	switch {
	case n.IsInt64():
		return decimal128.FromI64(n.Int64()), true
	case n.BitLen() > 127:
		return mean, false
	}
	return decimal128.FromBigInt(n), true
}
