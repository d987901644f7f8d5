package sql

import (
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// generators are the functions that give a row for each element of a list.
var generators = []string{"explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "inline_outer", "stack"}

func isGenerator(t *tree) bool { return slices.Contains(generators, t.Function()) }

// positionOf is the operator for the first column of posexplode, whose call is its operand.
const positionOf = "position of"

// generatedItems returns the columns of a generator, with Spark's names.
func (p *planner) generatedItems(call *tree) []named {
	switch call.Function() {
	case "stack":
		return p.stacked(call)
	case "inline", "inline_outer":
		element, ok := p.explosion(nil, call).element.typ.(*arrow.StructType)
		if !ok {
			expr.Refuse(call.At(), "inline takes a list of structs; for other lists, use explode")
		}
		return each(element.Fields(), func(f arrow.Field) named { return named{call.At(), f.Name, expr.Field(call, f.Name)} })
	}
	items := []named{{call.At(), "pos", op(positionOf, call)}, {call.At(), "col", call}}
	if strings.HasPrefix(call.Function(), "pos") {
		return items
	}
	return items[1:]
}

// stacked returns the columns of stack(n, values...), which deals the values out to n rows.
func (p *planner) stacked(call *tree) (items []named) {
	at, args := call.At(), call.Args()
	rows := 0
	if len(args) > 1 {
		rows = p.wholeConstant(args[0], "stack")
	}
	if rows < 1 || rows >= len(args) {
		expr.Refuse(at, "stack takes a number of rows and at least as many values, as in stack(2, 'a', a, 'b', b)")
	}
	values := slices.Clone(args[1:])
	for len(values)%rows != 0 {
		values = append(values, expr.Literal(at, nil))
	}
	row := expr.Function(at, "explode", expr.Function(at, "sequence", expr.Literal(at, 0), expr.Literal(at, rows-1)))
	byRow := slices.Collect(slices.Chunk(values, len(values)/rows))
	for i := range byRow[0] {
		choices := expr.Function(at, "array", each(byRow, func(values []*tree) *tree { return values[i] })...)
		items = append(items, named{at, "col" + strconv.Itoa(i), op("[]", choices, row)})
	}
	return items
}

func (p *planner) explosion(input relation, call *tree) *explosion {
	if len(call.Args()) != 1 {
		expr.Refuse(call.At(), "%s takes one list", call.Function())
	}
	list := call.Args()[0]
	typ, ok := p.typeOf(list).(*arrow.ListType)
	if !ok {
		expr.Refuse(list.At(), "%s takes a list, and this is of type %s; to make one of text, use split",
			call.Function(), schema.TypeName(p.typeOf(list)))
	}
	return &explosion{
		unary: unary{call.At(), input}, list: list, keepEmpty: strings.HasSuffix(call.Function(), "_outer"),
		element: &column{name: "element", typ: typ.Elem()}, position: &column{name: "position", typ: schema.Int},
	}
}

// repeat gives each row so many times, and returns the number of each copy, from 0.
func (p *planner) repeat(at int, input relation, count int) (relation, *tree) {
	numbers := make([]*tree, count)
	for i := range numbers {
		numbers[i] = expr.Literal(at, i)
	}
	e := p.explosion(input, expr.Function(at, "explode", expr.Function(at, "array", numbers...)))
	e.element.distinct = float64(count)
	return e, e.element.ref(at)
}

// explode is the stage for the generators in SELECT.
func (c *clauses) explode() {
	made := map[int]*explosion{} // by the call's place, which its copies under an alias share
	var replace func(*tree) *tree
	explosionOf := func(call *tree) *explosion {
		if made[call.At()] == nil {
			call = call.RewriteParts(replace)
			made[call.At()] = c.explosion(c.relation, call)
			c.relation = made[call.At()]
		}
		return made[call.At()]
	}
	replace = func(t *tree) *tree {
		switch {
		case t.Operator() == positionOf:
			return explosionOf(t.Args()[0]).position.ref(t.At())
		case isGenerator(t):
			return explosionOf(t).element.ref(t.At())
		}
		return nil
	}
	c.rewrite(func(t *tree) *tree { return t.Rewrite(replace) })
}

// lateral binds a generator in FROM.
func (p *planner) lateral(l *lateral, before result, outer *scope) result {
	c := &clauses{planner: p, relation: before.relation}
	call := c.attachSubqueries(p.resolve(l.call, &scope{entries: before.entries, outer: outer}))
	if call.Function() == "" {
		expr.Refuse(call.At(), "a table is the call alone here; compute with its elements in SELECT")
	}
	if call.Function() == "unnest" {
		call = expr.Function(call.At(), "explode", call.Args()...)
	}
	c.items = p.generatedItems(call)
	c.explode()
	e := c.relation.(*explosion)
	e.keepEmpty = e.keepEmpty || l.keepEmpty
	added, _ := c.project(&selection{at: e.at})
	return result{added.relation, slices.Concat(before.entries, rename(added, l.alias).entries)}
}

// counted binds range(end) or range(start, end[, step]).
func (p *planner) counted(written *numbers) result {
	at := written.at
	args := each(written.args, func(t *tree) int { return p.wholeConstant(p.resolve(t, &scope{}), "range") })
	if len(args) == 1 {
		args = []int{0, args[0]}
	}
	if len(args) == 2 {
		args = append(args, 1)
	}
	start, end, step := args[0], args[1], args[2]
	if len(args) > 3 || step == 0 {
		expr.Refuse(at, "write range(end) or range(start, end, step), with a step of at least 1")
	}
	rows := &constants{at: at, rows: max(0, (end-start+step-1)/step), number: &column{name: "n", typ: schema.Long}}
	id := p.define("id", op("+", expr.Literal(at, start), op("*", rows.number.ref(at), expr.Literal(at, step))))
	return result{extended(at, rows, id), []entry{{at: at, name: "id", column: id.column}}}
}
