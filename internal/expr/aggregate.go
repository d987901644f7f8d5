package expr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Call is one use of an aggregate function.
type Call struct {
	Name     string  // one of the values of aggregateNames
	Args     []*Expr // none for count(*)
	Distinct bool
	Filter   *Expr // nil, or the condition for a row to take part
	Options
	// Text is the call as it is first written, in the text at the place Column.
	Text   string
	Column int
}

// Options are the constant arguments of a call, which are not among its Args.
type Options struct {
	Separator string    // of string_agg
	Fractions []float64 // of percentile
	// Several says that the fractions were given as a list, so that the result is one.
	Several       bool
	RelativeError float64 // of approx_count_distinct
}

// aggregateNames maps each spelling to the name in a Call.
func aggregateNames() map[string]string {
	return map[string]string{
		"count": "count", "count_if": "count", "sum": "sum", "avg": "avg", "mean": "avg",
		"min": "min", "bool_and": "min", "every": "min", "max": "max", "bool_or": "max", "any": "max", "some": "max",
		"min_by": "min_by", "max_by": "max_by",
		"first": "first", "first_value": "first", "any_value": "first", "last": "last", "last_value": "last",
		"stddev": "stddev", "stddev_samp": "stddev", "std": "stddev", "stddev_pop": "stddev_pop",
		"variance": "variance", "var_samp": "variance", "var_pop": "var_pop",
		"covar_samp": "covar_samp", "covar_pop": "covar_pop", "corr": "corr",
		"percentile": "percentile", "median": "percentile", "approx_count_distinct": "approx_count_distinct",
		"collect_list": "collect_list", "array_agg": "collect_list", "collect_set": "collect_list",
		"string_agg": "string_agg", "listagg": "string_agg",
	}
}

// CompileAggregates pulls the calls of aggregate functions out of expressions
// such as round(sum(a*b) / sum(b), 2). The calls' arguments are over the
// scope's columns, and equal calls are listed once. The outputs are over a
// record with the groups' columns followed by one column for each call, whose
// type resultType gives. An error is an *Error in texts[failedText].
func CompileAggregates(texts []string, scope Scope, groups []arrow.Field, resultType func(call Call) (arrow.DataType, error)) (
	calls []Call, outputs []*Expr, failedText int, err error,
) {
	defer catch(&err)
	g := &grouping{rows: scope, resultType: resultType, results: map[string]*node{}}
	c := newChecker(scope)
	c.Schema, c.grouping = schema.Of(groups...), g
	for ; failedText < len(texts); failedText++ {
		g.column = failedText
		outputs = append(outputs, c.compile(parse(texts[failedText])))
	}
	return g.calls, outputs, 0, nil
}

// grouping collects the calls of aggregate functions.
type grouping struct {
	rows       Scope
	resultType func(Call) (arrow.DataType, error)
	calls      []Call
	column     int              // the place of the text that is being compiled
	results    map[string]*node // by fingerprint
}

func (g *grouping) refuseUngrouped(c *checker, name string) {
	if schema.IndexOf(g.rows.Schema, name) >= 0 {
		c.refuse("column %q must be in group_by, or inside a function such as first(%s) or sum(%s)", name, name, name)
	}
}

func (g *grouping) call(c *checker, name string, written *syntax) *node {
	tree := plainCall(c, name, written)
	c.reads = append(c.reads, elsewhere)
	key := tree.fingerprint()
	if result, ok := g.results[key]; ok {
		return result
	}
	call := Call{Name: name, Text: written.written, Column: g.column, Distinct: tree.distinct}
	args := tree.args
	if hasOption(name) {
		call.Options, args = g.options(c, name, args[1]), args[:1]
	}
	for _, arg := range args {
		call.Args = append(call.Args, newChecker(g.rows).compile(arg))
	}
	if tree.filter != nil {
		call.Filter = newChecker(g.rows).compile(asCondition(tree.filter))
	}
	t, err := g.resultType(call)
	c.must(err)
	g.results[key] = c.columnAt(c.Schema.NumFields()+len(g.calls), t)
	g.calls = append(g.calls, call)
	return g.results[key]
}

// hasOption reports whether the second argument of a function is a constant.
func hasOption(name string) bool {
	return name == "string_agg" || name == "percentile" || name == "approx_count_distinct"
}

func (g *grouping) options(outer *checker, name string, tree *syntax) Options {
	c := newChecker(g.rows)
	c.uses, c.here = new(schema.Used), outer.here
	value := c.check(tree)
	switch name {
	case "string_agg":
		if value.is(arrow.NULL) {
			return Options{}
		}
		return Options{Separator: fixed[string](c, c.coerce(value, schema.String), "the separator")}
	case "approx_count_distinct":
		relative := fixed[float64](c, c.coerce(value, schema.Double), "the relative error")
		if !(0.005 <= relative && relative < 1) {
			c.refuse("the relative error must be from 0.005 to below 1; for an exact number, use count(DISTINCT ...)")
		}
		return Options{RelativeError: relative}
	}
	return Options{Fractions: c.fractions(value), Several: value.is(arrow.LIST)}
}

func (c *checker) fractions(n *node) (fractions []float64) {
	if !n.is(arrow.LIST) {
		fractions = []float64{fixed[float64](c, c.coerce(n, schema.Double), "the fraction")}
	} else if list := c.coerce(n, arrow.ListOf(schema.Double)); list.value != nil && !list.value.isNull(0) {
		offsets, elements := (&frame{rows: 1}).listParts(list.typ, list.value)
		if !slices.Contains(elements.nulls, true) {
			fractions = read[float64](elements).values[:offsets[1]]
		}
	}
	if len(fractions) == 0 || slices.ContainsFunc(fractions, func(f float64) bool { return !(0 <= f && f <= 1) }) {
		c.refuse("%s needs a constant from 0 to 1, such as 0.95, or an array of them", c.here.text)
	}
	return fractions
}

// asCondition insists that a value is true or false, which NOT does.
func asCondition(tree *syntax) *syntax {
	return operator(tree.at, "not", operator(tree.at, "not", tree))
}

// plainCall rewrites count(*), count_if and IGNORE NULLS in terms of a filter, and counts the arguments.
func plainCall(c *checker, name string, written *syntax) *syntax {
	tree := &syntax{kind: callSyntax, text: name, args: written.args, distinct: written.distinct, filter: written.filter}
	restrict := func(condition *syntax) {
		if tree.filter != nil {
			condition = operator(condition.at, "and", tree.filter, condition)
		}
		tree.filter = condition
	}
	ignoreNulls, takesOne := written.ignoreNulls, name == "first" || name == "last"
	if takesOne && len(tree.args) == 2 {
		ignoreNulls = fixed[bool](c, c.condition(c.check(tree.args[1])), "ignoring nulls")
		tree.args = tree.args[:1]
	}
	wanted := 1
	switch {
	case strings.HasSuffix(name, "_by") || strings.HasPrefix(name, "covar") || name == "corr" || written.text == "percentile":
		wanted = 2
	case name == "count" && tree.distinct:
		wanted = max(1, len(tree.args))
	case hasOption(name) && written.text != "median" && len(tree.args) > 1:
		wanted = 2
	}
	switch {
	case len(tree.args) != wanted:
		c.refuse("%s takes %d argument(s), not %d", written.text, wanted, len(tree.args))
	case ignoreNulls && !takesOne:
		c.refuse("IGNORE NULLS goes with first and last")
	case ignoreNulls:
		restrict(operator(written.at, "not", operator(written.at, "is null", tree.args[0])))
	case slices.Contains([]string{"bool_and", "every", "bool_or", "any", "some"}, written.text):
		tree.args = []*syntax{asCondition(tree.args[0])}
	case written.text == "count_if":
		restrict(tree.args[0])
		tree.args, tree.distinct = nil, false
	case name == "count" && !tree.distinct && (tree.args[0].kind == starSyntax || tree.args[0].kind == numberSyntax):
		tree.args = nil
	case written.text == "collect_set":
		tree.distinct = true
	case name == "string_agg":
		text := &syntax{kind: castSyntax, at: written.at, text: "cast", typ: schema.String, args: tree.args[:1]}
		tree.args = append([]*syntax{text}, tree.args[1:]...)
	}
	if hasOption(name) && len(tree.args) == 1 {
		tree.args = []*syntax{tree.args[0], defaultOption(name)}
	}
	return tree
}

func defaultOption(name string) *syntax {
	switch name {
	case "percentile":
		return &syntax{kind: numberSyntax, text: "0.5"}
	case "approx_count_distinct":
		return &syntax{kind: numberSyntax, text: "0.05"}
	}
	return &syntax{kind: textSyntax}
}

// fingerprint is equal for trees that differ only in spacing and the case of keywords.
func (s *syntax) fingerprint() string {
	var text strings.Builder
	s.write(&text)
	return text.String()
}

func (s *syntax) write(text *strings.Builder) {
	fmt.Fprintf(text, "(%d %q %v %q %t", s.kind, s.text, s.typ, s.alias, s.distinct)
	for _, arg := range s.args {
		arg.write(text)
	}
	if s.filter != nil {
		text.WriteString("filter")
		s.filter.write(text)
	}
	text.WriteString(")")
}
