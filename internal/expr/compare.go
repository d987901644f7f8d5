package expr

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

// compare reduces every comparison to equality or "less than", perhaps swapped or negated.
func (c *checker) compare(op string, left, right *node) *node {
	args := c.unifyToCompare(left, right)
	ordered := slices.Contains([]string{"<", "<=", ">", ">="}, op)
	negated := slices.Contains([]string{"<>", "!=", "<=", ">="}, op)
	if op == ">" || op == "<=" || !ordered && args[0].value != nil {
		slices.Reverse(args)
	}
	run := comparison(args[0].typ, ordered, negated)
	if op == "<=>" {
		run = nullSafe(run)
	}
	return c.apply(schema.Boolean, run, args...)
}

func comparison(t arrow.DataType, ordered, negated bool) kernel {
	switch t.ID() {
	case arrow.INT32, arrow.DATE32:
		return compareValues[int32](ordered, negated)
	case arrow.INT64, arrow.TIMESTAMP:
		return compareValues[int64](ordered, negated)
	case arrow.FLOAT64:
		return compareValues[float64](ordered, negated)
	case arrow.DECIMAL128:
		return compareDecimals(ordered, negated)
	case arrow.STRING:
		if !ordered {
			return equalTexts(negated)
		}
	}
	return func(f *frame, args []*vector) *vector {
		order := comparer(t, args[0], args[1])
		out, values := result[bool](f, args)
		for row := range values {
			sign := order(row, row)
			values[row] = (ordered && sign < 0 || !ordered && sign == 0) != negated
		}
		return out
	}
}

// isNaN uses that only NaN differs from itself. It is constant false for integers, where the compiler drops it.
func isNaN[T integer | floating](x T) bool { return x != x }

// compareValues follows Spark, in which NaN equals itself and is above every other number.
//
//go:noinline
func compareValues[T integer | floating](ordered, negated bool) kernel {
	return func(f *frame, args []*vector) *vector {
		left, right := read[T](args[0]), read[T](args[1])
		out, values := result[bool](f, args)
		if ordered {
			for row := range values {
				a, b := left.at(row), right.at(row)
				values[row] = (bit(a < b)|bit(isNaN(b))&^bit(isNaN(a)) != 0) != negated
			}
			return out
		}
		for row := range values {
			a, b := left.at(row), right.at(row)
			values[row] = (bit(a == b)|bit(isNaN(a))&bit(isNaN(b)) != 0) != negated
		}
		return out
	}
}

//go:noinline
func equalTexts(negated bool) kernel {
	return func(f *frame, args []*vector) *vector {
		out, values := result[bool](f, args)
		right := read[string](args[1])
		if right.mask == 0 {
			markEqual(values, args[0], right.at(0))
		} else {
			left := read[string](args[0])
			for row := range values {
				values[row] = left.at(row) == right.at(row)
			}
		}
		if negated {
			for row, equal := range values {
				values[row] = !equal
			}
		}
		return out
	}
}

// markEqual sets the flags of the rows that equal a constant. It compares lengths
// and first words without a branch, which matches in no pattern would mispredict.
func markEqual(flags []bool, v *vector, wanted string) {
	offsets, data := v.texts.Offsets, v.texts.Data
	if offsets == nil {
		texts := read[string](v)
		for row := range flags {
			flags[row] = flags[row] || texts.at(row) == wanted
		}
		return
	}
	var head [8]byte
	long := copy(head[:], wanted) < len(wanted)
	word, significant := binary.LittleEndian.Uint64(head[:]), uint64(1)<<(8*min(len(wanted), len(head)))-1
	offsets = offsets[:len(flags)+1]
	for row := range flags {
		from, to := int(offsets[row]), int(offsets[row+1])
		equal := true
		if from+len(head) <= len(data) {
			equal = (binary.LittleEndian.Uint64(data[from:])^word)&significant|uint64(to-from-len(wanted)) == 0
		}
		if (long || from+len(head) > len(data)) && equal {
			equal = string(data[from:to]) == wanted
		}
		flags[row] = bit(flags[row])|bit(equal) != 0
	}
}

// nullSafe turns equality into <=>.
//
//go:noinline
func nullSafe(equal kernel) kernel {
	return func(f *frame, args []*vector) *vector {
		out := equal(f, args)
		values := out.values.([]bool)
		for row, null := range out.nulls {
			if null {
				values[row] = args[0].isNull(row) && args[1].isNull(row)
			}
		}
		out.nulls = nil
		return out
	}
}

// comparer returns the order of row i of a and row j of b, for any type. Null comes first.
func comparer(t arrow.DataType, a, b *vector) func(i, j int) int {
	order := valueComparer(t, a, b)
	if a.nulls == nil && b.nulls == nil {
		return order
	}
	return func(i, j int) int {
		if first, second := a.isNull(i), b.isNull(j); first || second {
			return int(bit(second) - bit(first))
		}
		return order(i, j)
	}
}

//go:noinline
func comparerOf[T any](a, b *vector, order func(T, T) int) func(i, j int) int {
	left, right := read[T](a), read[T](b)
	return func(i, j int) int { return order(left.at(i), right.at(j)) }
}

// compareFloats mirrors cmp.Compare, which puts NaN first, to put it last.
func compareFloats[T floating](a, b T) int { return cmp.Compare(-b, -a) }

func valueComparer(t arrow.DataType, a, b *vector) func(i, j int) int {
	switch t.ID() {
	case arrow.BOOL:
		return comparerOf(a, b, func(x, y bool) int { return int(bit(x) - bit(y)) })
	case arrow.INT32, arrow.DATE32, arrow.INTERVAL_MONTHS:
		return comparerOf(a, b, cmp.Compare[int32])
	case arrow.INT64, arrow.TIMESTAMP, arrow.DURATION:
		return comparerOf(a, b, cmp.Compare[int64])
	case arrow.FLOAT32:
		return comparerOf(a, b, compareFloats[float32])
	case arrow.FLOAT64:
		return comparerOf(a, b, compareFloats[float64])
	case arrow.DECIMAL128:
		return comparerOf(a, b, decimal.Cmp)
	case arrow.LIST:
		return listComparer(t, a, b)
	case arrow.STRUCT:
		var fields []func(i, j int) int
		for i, field := range fieldsOf(t) {
			fields = append(fields, comparer(field.Type, fieldVector(a, i), fieldVector(b, i)))
		}
		return func(i, j int) int {
			for _, order := range fields {
				if sign := order(i, j); sign != 0 {
					return sign
				}
			}
			return 0
		}
	}
	return comparerOf(a, b, strings.Compare)
}

func listComparer(t arrow.DataType, a, b *vector) func(i, j int) int {
	left, right := schema.Offsets(a.array), schema.Offsets(b.array)
	order := comparer(elementType(t), vectorOf(a.array.(*array.List).ListValues()), vectorOf(b.array.(*array.List).ListValues()))
	return func(i, j int) int {
		i, j = i&a.mask, j&b.mask
		m, n := left[i+1]-left[i], right[j+1]-right[j]
		for k := range min(m, n) {
			if sign := order(int(left[i]+k), int(right[j]+k)); sign != 0 {
				return sign
			}
		}
		return cmp.Compare(m, n)
	}
}

// in checks whether args[0] is among the rest.
func (c *checker) in(args []*node) *node {
	if len(args) == 1 {
		return constantOf(schema.Boolean, false)
	}
	args = c.unifyToCompare(args...)
	value, choices := args[0], args[1:]
	if !slices.ContainsFunc(choices, func(n *node) bool { return n.value == nil }) {
		switch value.typ.ID() {
		case arrow.INT32, arrow.DATE32:
			return c.apply(schema.Boolean, inSet(choices, markNumber[int32]), value)
		case arrow.INT64, arrow.TIMESTAMP:
			return c.apply(schema.Boolean, inSet(choices, markNumber[int64]), value)
		case arrow.STRING:
			return c.apply(schema.Boolean, inSet(choices, markEqual), value)
		}
	}
	return c.share(value, func(value *node) *node {
		found := c.compare("=", value, choices[0])
		for _, choice := range choices[1:] {
			found = c.connect(true, found, c.compare("=", value, choice))
		}
		return found
	})
}

// shortList is the most choices for which a pass over the column each beats a look-up for each row.
const shortList = 6

//go:noinline
func inSet[T comparable](choices []*node, mark func(flags []bool, v *vector, wanted T)) kernel {
	set := map[T]bool{}
	hasNull := false
	for _, choice := range choices {
		if choice.value.isNull(0) {
			hasNull = true
		} else {
			set[read[T](choice.value).at(0)] = true
		}
	}
	list := slices.Collect(maps.Keys(set))
	return func(f *frame, args []*vector) *vector {
		out, values := result[bool](f, args)
		if len(list) <= shortList {
			for _, wanted := range list {
				mark(values, args[0], wanted)
			}
		} else {
			candidates := read[T](args[0])
			for row := range values {
				values[row] = set[candidates.at(row)]
			}
		}
		if hasNull {
			for row, found := range values {
				if !found {
					out.setNull(row, f.rows)
				}
			}
		}
		return out
	}
}

func markNumber[T integer](flags []bool, v *vector, wanted T) {
	numbers := read[T](v)
	for row := range flags {
		flags[row] = bit(flags[row])|bit(numbers.at(row) == wanted) != 0
	}
}
