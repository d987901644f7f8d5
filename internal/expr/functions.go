package expr

import (
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// function is one entry of the table from which calls are checked and the reference page is written.
type function struct {
	// signature is "name|alias(parameter kind, parameter kind = default, [parameter kind], parameter kind...)".
	// A kind is a type, to which the argument is converted, or one of:
	//
	//	any     left as it is
	//	number  any numeric type
	//	same    converted to the type that all such arguments have in common
	//	list    any list
	//	time    a date, text or timestamp of any type, left as it is for asTime
	//	lambda  left to build, as nil
	signature      string
	doc            string
	example, gives string // gives is JSON
	build          builder
}

type builder func(c *checker, args []*node) *node

// returns is the builder of a function with one result type and one kernel.
func returns(t arrow.DataType, run kernel) builder {
	return func(c *checker, args []*node) *node { return c.apply(t, run, args...) }
}

// trying makes the try_ form of a function.
func trying(build builder) builder {
	return func(c *checker, args []*node) *node {
		return c.leniently(func() *node { return build(c, args) })
	}
}

type family struct {
	title     string
	functions []function
}

func families() []family {
	return []family{
		{"Nulls and choices", conditionalFunctions()},
		{"Strings", stringFunctions()},
		{"Patterns", patternFunctions()},
		{"Numbers", mathFunctions()},
		{"Dates and times", timeFunctions()},
		{"Lists and structs", nestedFunctions()},
		{"Hashes, encodings and formats", encodingFunctions()},
		{"Rows", rowFunctions()},
		{"Random values", randomFunctions()},
	}
}

// registry is filled on first use. It cannot be a sync.OnceValue, since builders refer to it.
var registry struct {
	sync.Once
	byName map[string]*function
}

func functionsByName() map[string]*function {
	registry.Do(func() {
		registry.byName = map[string]*function{}
		for _, family := range families() {
			for i, fn := range family.functions {
				for _, name := range fn.names() {
					registry.byName[name] = &family.functions[i]
				}
			}
		}
	})
	return registry.byName
}

func (fn *function) names() []string {
	names, _, _ := strings.Cut(fn.signature, "(")
	return strings.Split(names, "|")
}

// parameterList returns the signature from its opening bracket.
func (fn *function) parameterList() string {
	return fn.signature[strings.IndexByte(fn.signature, '('):]
}

type parameter struct {
	name, kind         string
	fallback           string // an expression
	optional, repeated bool
}

func (fn *function) parameters() []parameter {
	list := fn.parameterList()
	if list == "()" {
		return nil
	}
	var parameters []parameter
	for text := range strings.SplitSeq(list[1:len(list)-1], ", ") {
		p := parameter{optional: text[0] == '['}
		text, p.fallback, _ = strings.Cut(strings.Trim(text, "[]"), " = ")
		text, p.repeated = strings.CutSuffix(text, "...")
		p.name, p.kind, _ = strings.Cut(text, " ")
		parameters = append(parameters, p)
	}
	return parameters
}

func (c *checker) call(tree *syntax) *node {
	if result := c.windowCall(tree); result != nil {
		return result
	}
	if name, ok := aggregateNames()[tree.text]; ok {
		if c.grouping == nil {
			c.refuse("%s combines rows, so it belongs in the columns of an aggregate, and not inside another such function", tree.text)
		}
		return c.grouping.call(c, name, tree)
	}
	switch tree.text {
	case "explode", "explode_outer", "posexplode", "unnest":
		c.refuse("an expression gives one value for each row; for a row for each element, use the component explode")
	case "from_json", "from_csv", "from_xml":
		c.refuse("to turn text into columns, use the component parse")
	case "todo": // `jobrun import` writes it for what it cannot translate
		if len(tree.args) == 1 {
			c.refuse("this needs work: %s", fixed[string](c, c.text(c.check(tree.args[0])), "the advice"))
		}
	}
	fn, ok := functionsByName()[tree.text]
	if !ok {
		c.must(schema.Unknown("function", tree.text, slices.Concat(sortedKeys(functionsByName()), sortedKeys(aggregateNames()))))
	}
	if tree.distinct || tree.ignoreNulls || tree.filter != nil {
		c.refuse("DISTINCT, IGNORE NULLS and FILTER go with functions such as count and sum, not with %s", tree.text)
	}
	return fn.build(c, c.arguments(fn, tree))
}

// arguments checks a call against the signature, fills in defaults and converts each argument.
func (c *checker) arguments(fn *function, tree *syntax) []*node {
	parameters, given := fn.parameters(), tree.args
	for _, p := range parameters[min(len(given), len(parameters)):] {
		if p.fallback != "" {
			given = append(slices.Clip(given), parse(p.fallback))
		} else if !p.optional {
			c.refuse("%s needs more arguments: %s%s", tree.text, tree.text, fn.parameterList())
		}
	}
	if n := len(parameters); len(given) > n && (n == 0 || !parameters[n-1].repeated) {
		c.refuse("%s has too many arguments: %s%s", tree.text, tree.text, fn.parameterList())
	}
	args := make([]*node, len(given))
	for i := range args {
		args[i] = c.argument(parameters[min(i, len(parameters)-1)], given[i])
	}
	if len(args) > 0 && parameters[0].kind == "same" {
		return c.unify(args...)
	}
	return args
}

func (c *checker) argument(p parameter, tree *syntax) *node {
	if p.kind == "lambda" {
		return nil
	}
	n := c.check(tree)
	switch t, isType := typeNames()[p.kind]; {
	case p.kind == "any" || p.kind == "same" || p.kind == "list" && n.is(arrow.LIST):
		return n
	case p.kind == "time" && assignable(n, schema.Timestamp):
		return n
	case p.kind == "list" && n.is(arrow.NULL):
		return c.cast(n, arrow.ListOf(schema.String))
	case p.kind == "number" && (isNumeric(n.typ) || n.is(arrow.NULL, arrow.STRING)):
		return c.numeric(n)
	case isType && assignable(n, t):
		return c.coerce(n, t)
	}
	kind := strings.Replace(p.kind, "time", "timestamp", 1)
	refuse(tree.at, "the argument %s of %s must be of type %s, not %s", p.name, c.here.text, kind, typeName(n.typ))
	return nil
}
