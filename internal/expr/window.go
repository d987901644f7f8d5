package expr

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// WindowCall is one use of a window function, or of an aggregate function over a frame.
type WindowCall struct {
	// Call is named lag also for lead, and then has any default as its second argument.
	Call
	// N is the number of ntile or nth_value, or how far lag looks back, which is negative for lead.
	N           int64
	IgnoreNulls bool // of lag and nth_value; the aggregate functions have a Filter for it
	Frame       Frame
	Type        arrow.DataType // of the result
	// Text is the index of the expression that has the call, At its offset there, and Written its name there.
	Text, At int
	Written  string
}

// Ordering is one key of the order within a partition.
type Ordering struct {
	Text       string
	Descending bool
}

// windowNames lists the functions that exist only over a window.
func windowNames() []string {
	return []string{"row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead", "nth_value"}
}

// CompileWindows pulls the calls of window functions out of expressions such as price - lag(price).
// The outputs are over a record with the scope's columns followed by one column for each call.
// For the rest, see [CompileAggregates].
func CompileWindows(texts []string, scope Scope, order []Ordering, resultType func(call Call) (arrow.DataType, error)) (
	calls []WindowCall, outputs []*Expr, failedText int, err error,
) {
	defer catch(&err)
	w := &windowing{grouping: grouping{rows: scope, resultType: resultType}, order: order}
	c := newChecker(scope)
	c.windowing = w
	for ; failedText < len(texts); failedText++ {
		w.text = failedText
		output := c.compile(parse(texts[failedText]))
		output.random = c.randoms > 0
		outputs = append(outputs, output)
	}
	return w.windows, outputs, 0, nil
}

// windowing collects the calls of window functions. It has one of windows for each of the grouping's calls.
type windowing struct {
	grouping
	order   []Ordering
	windows []WindowCall
	text    int
}

// windowCall checks a call if it is one over a window, and otherwise returns nil.
func (c *checker) windowCall(tree *syntax) *node {
	name, isAggregate := aggregateNames()[tree.text]
	isWindow := slices.Contains(windowNames(), tree.text)
	switch {
	case c.windowing == nil && (tree.over != nil || isWindow && tree.text != "row_number"):
		c.refuse("%s looks at other rows here, so it belongs under add in an analytic, and not inside another such function", tree.text)
	case tree.over != nil && !isWindow && !isAggregate:
		c.refuse("OVER goes with functions such as sum, rank and lag, not with %s", tree.text)
	case c.windowing != nil && isAggregate:
		return c.windowing.aggregate(c, name, tree)
	case c.windowing != nil && isWindow:
		return c.windowing.function(c, tree)
	}
	return nil
}

func (w *windowing) aggregate(c *checker, name string, tree *syntax) *node {
	frame := w.frame(c, tree.over)
	w.results = map[string]*node{} // an equal call may have another frame
	result := w.call(c, name, tree)
	for _, call := range w.calls[len(w.windows):] {
		window := WindowCall{Call: call, Frame: frame, Type: result.typ, Text: w.text, At: tree.at, Written: tree.text}
		w.windows = append(w.windows, window)
	}
	return result
}

func (w *windowing) function(c *checker, tree *syntax) *node {
	call := WindowCall{Call: Call{Name: tree.text}, IgnoreNulls: tree.ignoreNulls, Text: w.text, At: tree.at, Written: tree.text}
	arguments := func(least, most int, names string) {
		if len(tree.args) < least || len(tree.args) > most {
			c.refuse("%s is written %[1]s(%s)", tree.text, names)
		}
	}
	t := schema.Long
	switch tree.text {
	case "lag", "lead":
		arguments(1, 3, "value, rows = 1, default = null")
		w.shift(c, tree, &call)
		t = call.Args[0].Type()
	case "nth_value":
		arguments(2, 2, "value, n")
		call.Args, call.N = []*Expr{newChecker(w.rows).compile(tree.args[0])}, c.positive(tree.args[1])
		call.Frame, t = w.frame(c, tree.over), call.Args[0].Type()
	case "ntile":
		arguments(1, 1, "buckets")
		call.N = c.positive(tree.args[0])
	case "percent_rank", "cume_dist":
		arguments(0, 0, "")
		t = schema.Double
	default:
		arguments(0, 0, "")
	}
	switch {
	case tree.distinct || tree.filter != nil:
		c.refuse("DISTINCT and FILTER go with functions such as count and sum, not with %s", tree.text)
	case tree.ignoreNulls && call.Args == nil:
		c.refuse("IGNORE NULLS goes with lag, lead, first_value, last_value and nth_value")
	case tree.text != "nth_value" && tree.over != nil && tree.over.frame != nil:
		c.refuse("%s looks at the whole partition, and takes no frame", tree.text)
	}
	call.Type = t
	result := c.columnAt(c.Schema.NumFields()+len(w.calls), t)
	w.calls, w.windows = append(w.calls, call.Call), append(w.windows, call)
	return result
}

// shift checks the arguments of lag and lead.
func (w *windowing) shift(c *checker, tree *syntax, call *WindowCall) {
	call.Name, call.N = "lag", 1
	if len(tree.args) > 1 {
		call.N = c.wholeConstant(tree.args[1], "the number of rows")
	}
	if tree.text == "lead" {
		call.N = -call.N
	}
	if len(tree.args) < 3 {
		call.Args = []*Expr{newChecker(w.rows).compile(tree.args[0])}
		return
	}
	call.Args = w.compileTogether(tree.args[0], tree.args[2], func(c *checker, value, fallback *node) []*node {
		// As in Spark the value keeps its type, unless that could round the default.
		if fallback.value != nil && isNumeric(value.typ) && isIntegral(fallback.typ) && c.cast(fallback, value.typ).value != nil {
			return []*node{value, c.cast(fallback, value.typ)}
		}
		return c.unify(value, fallback)
	})
}

// compileTogether compiles two expressions over the rows, which convert brings to one type.
func (w *windowing) compileTogether(a, b *syntax, convert func(c *checker, a, b *node) []*node) []*Expr {
	c := newChecker(w.rows)
	c.uses, c.here = new(schema.Used), b
	var compiled []*Expr
	for _, root := range convert(c, c.check(a), c.check(b)) {
		compiled = append(compiled, &Expr{root: c.cast(root, c.storable(root.typ)), uses: c.uses})
	}
	return compiled
}

// wholeConstant returns a number of rows. One beyond any input counts as Unbounded.
func (c *checker) wholeConstant(tree *syntax, what string) int64 {
	n := c.check(tree)
	if !isIntegral(n.typ) {
		refuse(tree.at, "%s must be a whole number", what)
	}
	return min(max(fixed[int64](c, c.cast(n, schema.Long), what), -Unbounded), Unbounded)
}

func (c *checker) positive(tree *syntax) int64 {
	n := c.wholeConstant(tree, "the number")
	if n < 1 {
		refuse(tree.at, "the number must be at least 1")
	}
	return n
}

// IsWindowCall reports whether a text that has compiled is nothing but a call such as rank().
func IsWindowCall(text string) bool {
	tree := parse(text)
	return tree.kind == callSyntax && slices.Contains(windowNames(), tree.text)
}

// UpperBound returns a number that a column of whole numbers cannot exceed where a condition holds, or else Unbounded.
// The condition must have been compiled in the scope.
func UpperBound(condition string, scope Scope, column int) int64 {
	c := newChecker(scope)
	c.uses = new(schema.Used)
	atMost := func(less, greater *syntax, margin int64) int64 {
		if less.kind != columnSyntax || schema.IndexOf(scope.Schema, less.text) != column {
			return Unbounded
		}
		c.here = greater
		n := c.check(greater)
		if !isIntegral(n.typ) || n.value == nil || n.value.isNull(0) {
			return Unbounded
		}
		return max(c.wholeConstant(greater, "")-margin, 0)
	}
	var search func(tree *syntax) int64
	search = func(tree *syntax) int64 {
		if tree.kind != operatorSyntax {
			return Unbounded
		}
		switch args := tree.args; tree.text {
		case "and":
			return min(search(args[0]), search(args[1]))
		case "<":
			return atMost(args[0], args[1], 1)
		case "<=":
			return atMost(args[0], args[1], 0)
		case ">":
			return atMost(args[1], args[0], 1)
		case ">=":
			return atMost(args[1], args[0], 0)
		case "=", "==":
			return min(atMost(args[0], args[1], 0), atMost(args[1], args[0], 0))
		case "between":
			return atMost(args[0], args[2], 0)
		}
		return Unbounded
	}
	return search(parse(condition))
}
