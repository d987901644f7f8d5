package expr

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// node is a checked expression.
type node struct {
	typ  arrow.DataType
	eval func(*frame) *vector

	value    *vector  // set for a constant
	spelling string   // the text of an unquoted parameter that was read as a number or boolean
	path     []string // set for a column, or a field inside one
	column   int      // the index of a column
	hoisted  *hoisted // set inside a lambda
}

func (n *node) is(ids ...arrow.Type) bool { return slices.Contains(ids, n.typ.ID()) }

// checker turns syntax into nodes.
type checker struct {
	Scope
	uses      *schema.Used
	here      *syntax // what is being checked
	depth     int
	lenient   bool       // a kernel applied now gives null in place of a failure
	coercing  bool       // a conversion applied now was not asked for, so it may drop no digits of a time
	variables []variable // of the enclosing lambdas, innermost last
	randoms   uint64     // calls of random functions so far
	reads     []int      // the text columns that the parts so far depend on, or elsewhere
	grouping  *grouping  // set where aggregates are allowed
	windowing *windowing // set where window functions are
}

type variable struct {
	name string
	node *node
}

func newChecker(scope Scope) *checker {
	c := &checker{Scope: scope}
	if c.Schema == nil {
		c.Schema = schema.Of()
	}
	if c.Zone == nil {
		c.Zone = time.UTC
	}
	return c
}

func (c *checker) refuse(format string, args ...any) { refuse(c.here.at, format, args...) }

// must refuses the expression if err is not nil.
func (c *checker) must(err error) {
	if err != nil {
		c.refuse("%w", err)
	}
}

func (c *checker) compile(tree *syntax) *Expr {
	c.uses, c.here = new(schema.Used), tree
	root := c.check(tree)
	return &Expr{root: c.cast(root, c.storable(root.typ)), uses: c.uses}
}

// storable returns the column type for a result. A null that has no type is a string.
func (c *checker) storable(t arrow.DataType) arrow.DataType {
	switch {
	case t.ID() == arrow.NULL:
		return schema.String
	case isInterval(t):
		c.refuse("an interval cannot be a column's value; count its units with datediff(end, start) or timestampdiff(SECOND, start, end)")
	}
	return t
}

func (c *checker) check(tree *syntax) *node {
	n := c.resolve(tree)
	if n.path != nil {
		c.uses = c.uses.Union(schema.UsePath(n.path...))
	}
	return n
}

func (c *checker) checkAll(trees []*syntax) []*node {
	nodes := make([]*node, len(trees))
	for i, tree := range trees {
		nodes[i] = c.check(tree)
	}
	return nodes
}

// maxChain bounds a+b+c+..., which is flat to read but as deep as it is long.
const maxChain = 10_000

// resolve is check without noting a column as used, since only a field of it may be.
func (c *checker) resolve(tree *syntax) *node {
	randoms, earlier := c.randoms, len(c.reads)
	n := c.resolveKind(tree)
	// Only whether it reads one column matters, so a long chain keeps the list short.
	if reads := slices.Compact(c.reads[earlier:]); len(reads) > 1 || c.randoms != randoms {
		c.reads = append(c.reads[:earlier], elsewhere)
	} else {
		c.reads = c.reads[:earlier+len(reads)]
	}
	return c.hoist(tree, c.perEntry(n, c.reads[earlier:]), c.randoms != randoms)
}

func (c *checker) resolveKind(tree *syntax) *node {
	outer := c.here
	c.here = tree
	c.depth++
	defer func() { c.here, c.depth = outer, c.depth-1 }()
	if c.depth > maxChain {
		c.refuse("the expression chains more than the limit of %d operators", maxChain)
	}
	switch tree.kind {
	case numberSyntax:
		n, err := number(tree.text)
		c.must(err)
		return n
	case textSyntax:
		// Most other dialects mean the column by this, and comparing the text would silently lose rows.
		if tree.doubleQuoted && outer.text != "named_struct" && c.Schema.HasField(tree.text) {
			c.refuse("double quotes make text; write `%s` for the column, or '%[1]s' for the text", tree.text)
		}
		return constantOf(schema.String, tree.text)
	case literalSyntax:
		if tree.typ.ID() == arrow.NULL {
			return nullOf(arrow.Null)
		}
		return c.literal(constantOf(schema.String, tree.text), tree.typ)
	case paramSyntax:
		return c.param(tree.text)
	case columnSyntax:
		return c.column(tree.text)
	case refSyntax:
		c.reads = append(c.reads, elsewhere)
		return placeholder(tree.typ)
	case fieldSyntax:
		return c.field(c.resolve(tree.args[0]), tree.text)
	case operatorSyntax:
		return c.operator(tree.text, c.operands(tree))
	case callSyntax:
		return c.call(tree)
	case castSyntax:
		value := c.check(tree.args[0])
		if tree.text == "try_cast" {
			return c.leniently(func() *node { return c.cast(value, tree.typ) })
		}
		return c.cast(value, tree.typ)
	case intervalSyntax:
		return c.interval(tree.args)
	case lambdaSyntax:
		c.refuse("-> belongs in a function over a list, as in transform(prices, p -> p * 2)")
	}
	c.refuse("* stands alone only in count(*)")
	return nil
}

// literal checks a constant such as DATE '2024-01-31', which keeps every digit that was written.
func (c *checker) literal(text *node, t arrow.DataType) *node {
	if t.ID() == arrow.TIMESTAMP && hasNanos(text) {
		if schema.IsNTZ(t) {
			c.refuse("a timestamp_ntz holds microseconds, and this time is finer")
		}
		t = schema.TimestampNano
	}
	return c.coerce(text, t)
}

func (c *checker) operator(name string, args []*node) *node {
	switch name {
	case "and", "or":
		return c.connect(name == "or", args[0], args[1])
	case "not":
		return c.not(args[0])
	case "is null":
		return c.isNull(args[0])
	case "=", "==", "<>", "!=", "<", "<=", ">", ">=", "<=>":
		return c.compare(name, args[0], args[1])
	case "between":
		return c.share(args[0], func(value *node) *node {
			return c.connect(false, c.compare(">=", value, args[1]), c.compare("<=", value, args[2]))
		})
	case "in":
		return c.in(args)
	case "matches any", "matches all":
		return c.matchSeveral(name == "matches any", fixed[string](c, args[0], "the operator"), args[1], args[2:])
	case "case":
		return c.choose(args)
	case "case of":
		return c.chooseByValue("=", args)
	case "||":
		return c.concat(args)
	case "[]":
		return c.index(args[0], args[1])
	case "&", "|", "^":
		return c.bitwise(name, args[0], args[1])
	case "unary ~":
		return c.bitwise("^", args[0], constantOf(schema.Int, int32(-1)))
	case "unary -":
		return c.negate(args[0])
	case "unary +":
		return c.numeric(args[0])
	}
	return c.arithmetic(name, args[0], args[1])
}

func constant(t arrow.DataType, value *vector) *node {
	return &node{typ: t, value: value, eval: func(*frame) *vector { return value }}
}

func constantOf[T any](t arrow.DataType, value T) *node {
	return constant(t, &vector{values: []T{value}})
}

func nullOf(t arrow.DataType) *node {
	return constant(t, gather(t, nil, []int32{-1}, nil).single())
}

// single makes a constant of a vector with one row.
func (v *vector) single() *vector {
	one := *v
	one.mask = 0
	if _, coded := one.array.(*schema.Coded); coded || one.texts.Offsets != nil {
		one.values, one.texts = read[string](v).values, schema.Texts{}
	}
	if one.values != nil {
		one.array = nil
	}
	if !one.isNull(0) {
		one.nulls = nil
	}
	return &one
}

// number reads a numeric literal. As in Spark, 1.5 is a decimal and 1.5e0 a double.
func number(text string) (*node, error) {
	lower := strings.ToLower(text)
	digits := strings.TrimRight(lower, "bdfl")
	suffix := lower[len(digits):]
	whole, fraction, hasPoint := strings.Cut(strings.TrimPrefix(digits, "-"), ".")
	switch {
	case suffix == "f":
		value, err := schema.ParseFloat(asBytes(digits))
		return constantOf(schema.Float, value), err
	case suffix == "d" || suffix == "" && strings.Contains(digits, "e"):
		value, err := schema.ParseDouble(asBytes(digits))
		return constantOf(schema.Double, value), err
	case suffix == "l":
		value, err := schema.ParseLong(asBytes(digits))
		return constantOf(schema.Long, value), err
	case suffix != "" && suffix != "bd":
		digits = text // no number, as ParseDecimal will say
	case suffix == "" && !hasPoint:
		if value, err := strconv.ParseInt(digits, 10, 64); err == nil && value == int64(int32(value)) {
			return constantOf(schema.Int, int32(value)), nil
		} else if err == nil {
			return constantOf(schema.Long, value), nil
		}
	}
	scale := min(len(fraction), schema.MaxPrecision)
	precision := min(max(len(strings.TrimLeft(whole, "0"))+scale, 1), schema.MaxPrecision)
	value, err := schema.ParseDecimal(asBytes(digits), precision, scale)
	return constantOf(schema.Decimal(precision, scale), value), err
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (c *checker) column(name string) *node {
	for _, v := range slices.Backward(c.variables) {
		if strings.EqualFold(v.name, name) {
			return v.node
		}
	}
	if i := schema.IndexOf(c.Schema, name); i >= 0 {
		field := c.Schema.Field(i)
		n := c.columnAt(i, field.Type)
		n.path = []string{field.Name}
		return n
	}
	if lower := strings.ToLower(name); lower == "current_date" || lower == "current_timestamp" {
		return c.call(&syntax{kind: callSyntax, text: lower})
	}
	if c.grouping != nil {
		c.grouping.refuseUngrouped(c, name)
	}
	c.refuse("%w", &UnknownColumnError{Name: name, err: schema.Unknown("column", name, schema.Names(c.Schema.Fields()))})
	return nil
}

// UnknownColumnError is the cause of an Error about a name that is not a column.
type UnknownColumnError struct {
	Name string
	err  error
}

func (e *UnknownColumnError) Error() string { return e.err.Error() }

func (c *checker) columnAt(index int, t arrow.DataType) *node {
	if t.ID() == arrow.STRING {
		c.reads = append(c.reads, index)
	} else {
		c.reads = append(c.reads, elsewhere)
	}
	n := &node{typ: t, column: index}
	n.eval = func(f *frame) *vector {
		if f.outer != nil {
			return take(t, n.eval(f.outer), f.owners)
		}
		return vectorOf(f.record.Column(index))
	}
	return n
}

// placeholder returns a node whose value is bound in the frame.
func placeholder(t arrow.DataType) *node {
	n := &node{typ: t}
	n.eval = func(f *frame) *vector {
		if v, ok := f.bound[n]; ok {
			return v
		}
		return take(t, n.eval(f.outer), f.owners)
	}
	return n
}

// share evaluates a value once, for a body that reads it several times.
func (c *checker) share(value *node, build func(*node) *node) *node {
	if value.value != nil || value.path != nil {
		return build(value)
	}
	shared := placeholder(value.typ)
	body := build(shared)
	return &node{typ: body.typ, eval: func(f *frame) *vector {
		v := value.eval(f)
		if f.bound == nil {
			f.bound = map[*node]*vector{}
		}
		f.bound[shared] = v
		return body.eval(f)
	}}
}

// apply returns the node that runs a kernel on its evaluated arguments.
func (c *checker) apply(t arrow.DataType, run kernel, args ...*node) *node {
	lenient := c.lenient
	return fold(t, args, func(f *frame) *vector {
		vectors := evalAll(f, args)
		if lenient {
			defer func(errs []error) { f.errs = errs }(f.errs)
			f.errs = nil
		}
		return run(f, vectors)
	})
}

func evalAll(f *frame, nodes []*node) []*vector {
	vectors := make([]*vector, len(nodes))
	for i, n := range nodes {
		vectors[i] = n.eval(f)
	}
	return vectors
}

// leniently builds something whose own failures are nulls. Those of its arguments stay failures.
func (c *checker) leniently(build func() *node) *node {
	c.lenient = true
	defer func() { c.lenient = false }()
	return build()
}

// fold computes a node at once if its inputs are constants. One that fails is
// left to fail the rows that reach it.
func fold(t arrow.DataType, inputs []*node, eval func(*frame) *vector) *node {
	if !slices.ContainsFunc(inputs, func(n *node) bool { return n.value == nil }) {
		f := &frame{rows: 1}
		if v := eval(f); f.errs == nil {
			return constant(t, v.single())
		}
	}
	return &node{typ: t, eval: eval}
}

// fixed returns an argument that must be the same for every row.
func fixed[T any](c *checker, n *node, what string) T {
	if n.value == nil || n.value.isNull(0) {
		c.refuse("%s needs a constant for %s", c.here.text, what)
	}
	return read[T](n.value).at(0)
}
