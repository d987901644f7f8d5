package expr

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func conditionalFunctions() []function {
	return []function{
		{"coalesce|nvl|ifnull(values same...)", "The first value that is not null.", "coalesce(NULL, 2, 3)", "2", (*checker).coalesce},
		{"if|iff(condition boolean, then any, otherwise any)", "`then` where the condition is true, else `otherwise`.", "if(1 < 2, 'a', 'b')", `"a"`, (*checker).choose},
		{"nullif(value any, other any)", "Null where the two are equal, else `value`.", "nullif('', '')", "null", (*checker).nullIf},
		{"nvl2(value any, then any, otherwise any)", "`then` where the value is not null, else `otherwise`.", "nvl2(NULL, 1, 2)", "2",
			func(c *checker, args []*node) *node { return c.choose([]*node{c.isNull(args[0]), args[2], args[1]}) }},
		{"nullifzero(value number)", "Null in place of zero.", "nullifzero(0)", "null",
			func(c *checker, args []*node) *node { return c.nullIf([]*node{args[0], c.zero(args[0].typ)}) }},
		{"zeroifnull(value number)", "Zero in place of null.", "zeroifnull(CAST(NULL AS int))", "0",
			func(c *checker, args []*node) *node { return c.coalesce([]*node{args[0], c.zero(args[0].typ)}) }},
		{"isnull(value any)", "The same as `IS NULL`.", "isnull(1)", "false",
			func(c *checker, args []*node) *node { return c.isNull(args[0]) }},
		{"isnotnull(value any)", "The same as `IS NOT NULL`.", "isnotnull(1)", "true",
			func(c *checker, args []*node) *node { return c.not(c.isNull(args[0])) }},
		{"equal_null(a any, b any)", "The same as `<=>`.", "equal_null(NULL, NULL)", "true",
			func(c *checker, args []*node) *node { return c.compare("<=>", args[0], args[1]) }},
		{"greatest(values same...)", "The largest value that is not null.", "greatest(1, NULL, 3)", "3", extreme(1)},
		{"least(values same...)", "The smallest value that is not null.", "least('b', 'a')", `"a"`, extreme(-1)},
		{"raise_error(message string)", "Fails the row with this reason.", "if(true, 1, raise_error('no price'))", "1", (*checker).raiseError},
		{"typeof(value any)", "The name of the value's type.", "typeof(1.5)", `"decimal(2,1)"`,
			func(_ *checker, args []*node) *node { return constantOf(schema.String, typeName(args[0].typ)) }},
	}
}

func (c *checker) zero(t arrow.DataType) *node { return c.cast(constantOf(schema.Int, int32(0)), t) }

// connect checks AND and OR. The deciding value, false for AND and true for OR,
// decides a row whatever the other side is, so the right side skips those rows.
func (c *checker) connect(deciding bool, left, right *node) *node {
	left, right = c.condition(left), c.condition(right)
	return fold(schema.Boolean, []*node{left, right}, func(f *frame) *vector {
		a := left.eval(f)
		decided := f.rowsWith(a, deciding)
		b := f.evalUnless(decided, right)
		if a.nulls == nil && b.nulls == nil && b.mask == everyRow {
			values := make([]bool, len(decided))
			for row, value := range read[bool](b).values[:len(decided)] {
				values[row] = (bit(value == deciding)|bit(decided[row]) != 0) == deciding
			}
			return &vector{mask: everyRow, values: values}
		}
		values := f.rowsWith(b, deciding)
		for row := range values {
			values[row] = (bit(values[row])|bit(decided[row]) != 0) == deciding
		}
		nulls := f.nullsOf(a, b)
		for row := range nulls {
			nulls[row] = bit(nulls[row])&bit(values[row] != deciding) != 0
		}
		return &vector{mask: everyRow, nulls: nulls, values: values}
	})
}

func (c *checker) not(n *node) *node {
	return c.apply(schema.Boolean, func(f *frame, args []*vector) *vector {
		return &vector{mask: everyRow, nulls: f.nullsOf(args...), values: f.rowsWith(args[0], false)}
	}, c.condition(n))
}

func (c *checker) isNull(n *node) *node {
	return c.apply(schema.Boolean, func(f *frame, args []*vector) *vector {
		nulls := f.nullsOf(args...)
		if nulls == nil {
			nulls = make([]bool, f.rows)
		}
		return &vector{mask: everyRow, values: nulls}
	}, n)
}

// choose checks CASE. Its arguments are conditions and results in turn, then the ELSE.
func (c *checker) choose(args []*node) *node {
	var conditions, results []*node
	for i := 0; i+1 < len(args); i += 2 {
		conditions, results = append(conditions, c.condition(args[i])), append(results, args[i+1])
	}
	results = c.unify(append(results, args[len(args)-1])...)
	t := results[0].typ
	return fold(t, slices.Concat(conditions, results), func(f *frame) *vector {
		decided, others := make([]bool, f.rows), make([]bool, f.rows)
		which := make([]int32, f.rows) // counts the conditions that a row has passed by
		sources := make([]*vector, len(results))
		for i, condition := range conditions {
			holds := f.rowsWith(f.evalUnless(decided, condition), true)
			for row := range which {
				takes := bit(holds[row]) &^ bit(decided[row])
				others[row] = takes == 0
				decided[row] = bit(decided[row])|takes != 0
				which[row] += bit(!decided[row])
			}
			sources[i] = f.evalUnless(others, results[i])
		}
		sources[len(conditions)] = f.evalUnless(decided, results[len(conditions)])
		return gather(t, sources, which, nil)
	})
}

// chooseByValue checks CASE value WHEN ...
func (c *checker) chooseByValue(equals string, args []*node) *node {
	return c.share(args[0], func(value *node) *node {
		branches := slices.Clone(args[1:])
		for i := 0; i+1 < len(branches); i += 2 {
			branches[i] = c.compare(equals, value, branches[i])
		}
		return c.choose(branches)
	})
}

func (c *checker) coalesce(args []*node) *node {
	t := args[0].typ
	return fold(t, args, func(f *frame) *vector {
		sources := []*vector{args[0].eval(f)}
		if sources[0].nulls == nil {
			return sources[0]
		}
		decided, which := make([]bool, f.rows), make([]int32, f.rows)
		for i, next := range args[1:] {
			for row := range which {
				decided[row] = bit(decided[row])|bit(!sources[i].isNull(row)) != 0
				which[row] += bit(!decided[row])
			}
			sources = append(sources, f.evalUnless(decided, next))
		}
		return gather(t, sources, which, nil)
	})
}

func (c *checker) nullIf(args []*node) *node {
	return c.share(args[0], func(value *node) *node {
		return c.choose([]*node{c.compare("=", value, args[1]), nullOf(value.typ), value})
	})
}

// extreme builds greatest, with sign 1, and least, with sign -1.
//
//go:noinline
func extreme(sign int) builder {
	return func(c *checker, args []*node) *node {
		t := args[0].typ
		return c.apply(t, func(f *frame, args []*vector) *vector {
			best := args[0]
			for _, next := range args[1:] {
				order, which := comparer(t, next, best), make([]int32, f.rows)
				for row := range which {
					which[row] = bit(best.isNull(row) || !next.isNull(row) && order(row, row) == sign)
				}
				best = gather(t, []*vector{best, next}, which, nil)
			}
			return best
		}, args...)
	}
}

// raisedError is the reason given to raise_error.
type raisedError string

func (e raisedError) Error() string { return string(e) }

func (c *checker) raiseError(args []*node) *node {
	null := nullOf(arrow.Null)
	return &node{typ: arrow.Null, eval: func(f *frame) *vector {
		messages := read[string](args[0].eval(f))
		for row := range f.rows {
			f.fail(row, raisedError(messages.at(row)))
		}
		return null.value
	}}
}
