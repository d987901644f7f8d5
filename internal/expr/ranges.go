package expr

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// RangeTest reports whether a condition may be true, or may fail, for any row whose values lie within some bounds.
// Each record has one row, in which null stands for a bound that is not known.
type RangeTest func(least, most arrow.Record) bool

func anyRange(_, _ arrow.Record) bool { return true }

// CompileRangeTest takes a condition that [Compile] accepts. It rules nothing out unless no part of the condition can fail.
func CompileRangeTest(text string, scope Scope) (_ RangeTest, err error) {
	defer catch(&err)
	c, tree := newChecker(scope), parse(text)
	c.uses, c.here = new(schema.Used), tree
	if test := c.rangeTest(tree); test != nil {
		return test, nil
	}
	return anyRange, nil
}

// rangeTest returns nil for a condition that may fail.
func (c *checker) rangeTest(tree *syntax) RangeTest {
	if tree.kind == operatorSyntax {
		switch tree.text {
		case "and":
			return allOf(c.rangeTest(tree.args[0]), c.rangeTest(tree.args[1]))
		case "or":
			return oneOf(c.rangeTest(tree.args[0]), c.rangeTest(tree.args[1]))
		case "not":
			return oneOf(c.rangeTest(tree.args[0]), anyRange)
		}
	}
	whole := c.check(tree)
	switch {
	case whole.value != nil || whole.path != nil && whole.is(arrow.BOOL):
		return anyRange
	case tree.kind == callSyntax && slices.Contains([]string{"like", "ilike", "rlike"}, tree.text):
		if args := c.checkAll(tree.args); args[0].path != nil && args[0].is(arrow.STRING) && allConstant(args[1:]) {
			return anyRange
		}
	case tree.kind == operatorSyntax:
		return c.operatorRangeTest(tree.text, c.operands(tree))
	}
	return nil
}

func allConstant(nodes []*node) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool { return n.value == nil })
}

var mirrored = map[string]string{
	"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "==": "==", "<>": "<>", "!=": "!=", "<=>": "<=>",
}

func (c *checker) operatorRangeTest(name string, args []*node) RangeTest {
	if mirror, ok := mirrored[name]; ok && args[0].value != nil {
		name, args = mirror, []*node{args[1], args[0]}
	}
	if args[0].path == nil || !allConstant(args[1:]) {
		return nil
	}
	switch _, compares := mirrored[name]; {
	case name == "is null":
		return anyRange
	case name == "between":
		return allOf(c.operatorRangeTest(">=", args[:2]), c.operatorRangeTest("<=", []*node{args[0], args[2]}))
	case !compares && name != "in":
		return nil
	}
	unified := c.unifyToCompare(args...)
	if !c.keepsOrder(args[0].typ, unified[0].typ) || !allConstant(unified[1:]) {
		return nil
	}
	var tests []RangeTest
	for _, constant := range unified[1:] {
		tests = append(tests, c.comparisonRangeTest(name, unified[0], constant))
	}
	return oneOf(tests...)
}

// keepsOrder reports whether a conversion never fails, and never turns the order of two values round.
func (c *checker) keepsOrder(from, to arrow.DataType) bool {
	isNumber := slices.Contains([]arrow.Type{arrow.INT32, arrow.INT64, arrow.FLOAT32, arrow.FLOAT64, arrow.DECIMAL128}, from.ID())
	switch {
	case arrow.TypeEqual(from, to):
		return true
	case schema.IsNTZ(from):
		return arrow.TypeEqual(to, schema.Timestamp) && c.Zone.String() == "UTC"
	case to.ID() == arrow.DECIMAL128: // at the greatest precision, digits may have been given up
		return isNumber && to.(*arrow.Decimal128Type).Precision < schema.MaxPrecision
	}
	return isNumber && (to.ID() == arrow.INT64 || to.ID() == arrow.FLOAT64)
}

func (c *checker) comparisonRangeTest(name string, column, constant *node) RangeTest {
	notFalse := func(op string) func(arrow.Record) bool {
		comparison := c.compare(op, column, constant)
		return func(bound arrow.Record) bool {
			f := newFrame(bound)
			return !f.rowsWith(comparison.eval(f), false)[0]
		}
	}
	switch name {
	case "<", "<=":
		holds := notFalse(name)
		return func(least, _ arrow.Record) bool { return holds(least) }
	case ">", ">=":
		holds := notFalse(name)
		return func(_, most arrow.Record) bool { return holds(most) }
	case "<>", "!=":
		differs := notFalse(name)
		return func(least, most arrow.Record) bool { return differs(least) || differs(most) }
	}
	return allOf(c.comparisonRangeTest("<=", column, constant), c.comparisonRangeTest(">=", column, constant))
}

func allOf(tests ...RangeTest) RangeTest { return decidedBy(false, tests) }
func oneOf(tests ...RangeTest) RangeTest { return decidedBy(true, tests) }

// decidedBy gives the decisive answer if any test does. It is nil if any test is.
func decidedBy(decisive bool, tests []RangeTest) RangeTest {
	if slices.ContainsFunc(tests, func(test RangeTest) bool { return test == nil }) {
		return nil
	}
	return func(least, most arrow.Record) bool {
		return slices.ContainsFunc(tests, func(test RangeTest) bool { return test(least, most) == decisive }) == decisive
	}
}
