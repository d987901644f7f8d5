package sql

import (
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// generators are the functions that give a row for each element of a list.
var generators = []string{"explode", "explode_outer", "posexplode", "posexplode_outer"}

func isGenerator(t *tree) bool { return slices.Contains(generators, t.Function()) }

// positionOf is the operator for the first column of posexplode, whose call is its operand.
const positionOf = "position of"

// generatedItems returns the columns of a generator, with Spark's names.
func generatedItems(call *tree) []named {
	items := []named{{call.At(), "pos", op(positionOf, call)}, {call.At(), "col", call}}
	if strings.HasPrefix(call.Function(), "pos") {
		return items
	}
	return items[1:]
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
	e := p.explosion(c.relation, call)
	e.keepEmpty = e.keepEmpty || l.keepEmpty
	added := []entry{{at: e.at, name: "pos", column: e.position}, {at: e.at, name: "col", column: e.element}}
	added = added[len(added)-len(generatedItems(call)):]
	return result{e, slices.Concat(before.entries, rename(result{entries: added}, l.alias).entries)}
}
