package sql

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// each converts items one by one. It gives nil for none.
func each[T, U any](items []T, convert func(T) U) (converted []U) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// divide returns the items that pass a test, and the others.
func divide[T any](items []T, test func(T) bool) (passed, others []T) {
	for _, item := range items {
		if test(item) {
			passed = append(passed, item)
		} else {
			others = append(others, item)
		}
	}
	return passed, others
}

func (c *column) ref(at int) *tree { return expr.Ref(at, c, c.typ) }

// columnOf returns nil unless the tree is a column.
func columnOf(t *tree) *column {
	c, _ := t.Target().(*column)
	return c
}

// columnsIn lists the columns that some trees read.
func columnsIn(trees ...*tree) (columns []*column) {
	for _, t := range trees {
		t.Find(func(part *tree) bool {
			if c := columnOf(part); c != nil {
				columns = append(columns, c)
			}
			return false
		})
	}
	return columns
}

type columnSet map[*column]bool

func setOf(lists ...[]*column) columnSet {
	set := columnSet{}
	for _, columns := range lists {
		for _, c := range columns {
			set[c] = true
		}
	}
	return set
}

// covers reports whether the tree reads no other column, and touches whether it reads any of these.
func (s columnSet) covers(t *tree) bool {
	return t.Find(func(part *tree) bool { return columnOf(part) != nil && !s[columnOf(part)] }) == nil
}

func (s columnSet) touches(t *tree) bool {
	return t.Find(func(part *tree) bool { return s[columnOf(part)] }) != nil
}

// substitute replaces columns by their definitions.
func substitute(t *tree, definitions []definition) *tree {
	return t.Rewrite(func(part *tree) *tree {
		if c := columnOf(part); c != nil {
			if i := slices.IndexFunc(definitions, func(d definition) bool { return d.column == c }); i >= 0 {
				return definitions[i].value
			}
		}
		return nil
	})
}

func substituteAll(values, definitions []definition) []definition {
	return each(values, func(d definition) definition { return definition{d.column, substitute(d.value, definitions)} })
}

// operands returns those of a chain of one operator.
func operands(name string, t *tree) []*tree {
	if t == nil {
		return nil
	}
	if t.Operator() != name {
		return []*tree{t}
	}
	return append(operands(name, t.Args()[0]), operands(name, t.Args()[1])...)
}

func conjuncts(t *tree) []*tree { return operands("and", t) }

// chain joins one or more trees by an operator.
func chain(name string, trees ...*tree) *tree {
	joined := trees[0]
	for _, t := range trees[1:] {
		joined = op(name, joined, t)
	}
	return joined
}

func op(name string, args ...*tree) *tree { return expr.Operator(args[0].At(), name, args...) }

func not(t *tree) *tree { return op("not", t) }

func isNull(t *tree) *tree { return op("is null", t) }

func isTrue(t *tree) *tree { return op("<=>", t, expr.Literal(t.At(), true)) }

// when is CASE WHEN condition THEN value END.
func when(condition, value *tree) *tree {
	return op("case", condition, value, expr.Literal(value.At(), nil))
}

func countAll(at int) *tree { return expr.Function(at, "count", expr.Literal(at, 1)) }

// rowOf returns the values of (a, b), or the one of any other tree.
func rowOf(t *tree) []*tree {
	if t.Operator() == expr.Row {
		return t.Args()
	}
	return []*tree{t}
}

// sides returns the operands of a comparison such that the first reads only these columns, and the second only others.
func sides(comparison *tree, columns columnSet) (own, other *tree, ok bool) {
	if _, compares := mirrored[comparison.Operator()]; !compares {
		return nil, nil, false
	}
	own, other = comparison.Args()[0], comparison.Args()[1]
	if columns.touches(other) {
		own, other = other, own
	}
	return own, other, columns.touches(own) && columns.covers(own) && !columns.touches(other) && len(columnsIn(other)) > 0
}

// mirrored gives for each comparison the one that holds with its operands swapped.
var mirrored = map[string]string{"=": "=", "<=>": "<=>", "<>": "<>", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

func isEquality(t *tree) bool { return t.Operator() == "=" || t.Operator() == "<=>" }

// maxWork bounds the parts of all expressions of a query, with each alias counted as what it stands for.
const maxWork = 2_000_000

// count refuses a query that has grown past maxWork.
func (p *planner) count(t *tree) {
	t.Find(func(*tree) bool {
		p.work++
		return p.work > maxWork
	})
	if p.work > maxWork {
		expr.Refuse(t.At(), "with its aliases written out, the query is too large; compute some columns in a subquery")
	}
}

// check refuses an expression that is not sound.
func (p *planner) check(t *tree) expr.Facts {
	misplaced := t.Find(func(part *tree) bool {
		return part.IsAggregate() || part.NeedsWindow() || part.Operator() == over || isGenerator(part) || isGrouping(part) ||
			isTimeWindow(part)
	})
	switch {
	case misplaced == nil:
	case misplaced.Operator() == over:
		expr.Refuse(misplaced.At(), "a window function belongs in SELECT, QUALIFY or ORDER BY, and not inside an aggregate function")
	case misplaced.IsAggregate():
		expr.Refuse(misplaced.At(), "%s combines rows, so it belongs in SELECT or HAVING, and not inside another such function",
			misplaced.Function())
	case misplaced.NeedsWindow():
		expr.Refuse(misplaced.At(), "%s needs a window, as in %[1]s(...) OVER (PARTITION BY key ORDER BY time)", misplaced.Function())
	case isGenerator(misplaced):
		expr.Refuse(misplaced.At(), "%s gives several rows, so it belongs in SELECT or FROM", misplaced.Function())
	case isGrouping(misplaced):
		expr.Refuse(misplaced.At(), "%s belongs in the SELECT or HAVING of a query with ROLLUP, CUBE or GROUPING SETS",
			misplaced.Function())
	default:
		expr.Refuse(misplaced.At(), "%s belongs in GROUP BY; its bounds are then window_start and window_end", misplaced.Function())
	}
	facts, err := expr.Check(t, p.Scope)
	if err != nil {
		panic(err)
	}
	return facts
}

func (p *planner) typeOf(t *tree) arrow.DataType { return p.check(t).Type }

// condition checks the whole of a WHERE or the like, and returns its parts.
func (p *planner) condition(t *tree) []*tree {
	if t == nil {
		return nil
	}
	parts := conjuncts(t)
	for i, part := range parts {
		if isVoid(part) {
			parts[i] = expr.Literal(part.At(), false)
		} else if typ := p.typeOf(part); typ.ID() != arrow.BOOL {
			expr.Refuse(part.At(), "a condition must be true or false, but this gives %s; compare it with something",
				schema.TypeName(typ))
		}
	}
	return parts
}

func isVoid(t *tree) bool { return t.IsNull() || columnOf(t) != nil && columnOf(t).void }

// define makes a new column with a value.
func (p *planner) define(name string, value *tree) definition {
	c := &column{name: name, typ: p.typeOf(value), void: isVoid(value)}
	if from := columnOf(value); from != nil {
		c.distinct, c.closes = from.distinct, from.closes
	}
	return definition{c, value}
}

// textOf spells a value. As the name of its column, that lets a step's stored state tell it from any other.
func textOf(t *tree) string {
	return t.Print(func(target any) string { return expr.QuoteName(target.(*column).name) })
}

// commonType returns the type in which some values meet, and refuses them if there is none.
func (p *planner) commonType(values ...*tree) arrow.DataType {
	var common arrow.DataType = arrow.Null
	for _, value := range values {
		if isVoid(value) {
			continue
		}
		typ := p.typeOf(value)
		wider := expr.CommonType(common, typ)
		if wider == nil {
			expr.Refuse(value.At(), "%s and %s have no common type; convert one with CAST", schema.TypeName(common), schema.TypeName(typ))
		}
		common = wider
	}
	if common.ID() == arrow.NULL {
		return schema.String
	}
	return common
}

// convert casts a value unless it has the type already.
func (p *planner) convert(value *tree, to arrow.DataType) *tree {
	switch {
	case arrow.TypeEqual(p.typeOf(value), to):
		return value
	case isVoid(value):
		value = expr.Literal(value.At(), nil)
	}
	return expr.Cast(value, to)
}

// asKeys converts the sides of an equality so that equal values are equal keys.
func (p *planner) asKeys(a, b *tree) (*tree, *tree) {
	if arrow.IsInteger(p.typeOf(a).ID()) && arrow.IsInteger(p.typeOf(b).ID()) {
		return a, b
	}
	common := expr.CommonType(p.typeOf(a), p.typeOf(b))
	return p.convert(a, common), p.convert(b, common)
}

// wholeConstant returns the number of a LIMIT or the like.
func (p *planner) wholeConstant(t *tree, what string) int {
	facts := p.check(t)
	if arrow.IsInteger(facts.Type.ID()) {
		const most = 1 << 60 // leaves room to add an offset
		if value := p.check(expr.Cast(t, schema.Long)).Value; value != nil && value.IsValid(0) && schema.Values[int64](value)[0] >= 0 {
			return int(min(schema.Values[int64](value)[0], most))
		}
	}
	expr.Refuse(t.At(), "%s takes a whole number that is not negative, or a parameter with one", what)
	return 0
}
