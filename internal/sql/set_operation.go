package sql

import (
	"strings"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

func (p *planner) setOperation(o *setOperation, outer *scope) result {
	l, r := p.body(o.left, outer), p.body(o.right, outer)
	if len(l.entries) != len(r.entries) {
		expr.Refuse(o.at, "the query before %s has %d column(s), and the one after it has %d", strings.ToUpper(o.name),
			len(l.entries), len(r.entries))
	}
	u := &union{at: o.at, branches: []branch{{relation: l.relation}, {relation: r.relation}}}
	united := result{relation: u}
	add := func(name string, values ...*tree) *column {
		c := &column{name: name, typ: p.commonType(values...), void: isVoid(values[0]) && isVoid(values[1])}
		for i, value := range values {
			value = p.convert(value, c.typ)
			p.check(value)
			u.branches[i].values = append(u.branches[i].values, definition{c, value})
		}
		u.own = append(u.own, c)
		return c
	}
	for i, e := range l.entries {
		c := add(e.name, e.column.ref(e.at), r.entries[i].column.ref(r.entries[i].at))
		united.entries = append(united.entries, entry{at: e.at, name: e.name, column: c})
	}
	switch keys := u.own; {
	case o.name != "union":
		isLeft := add("is_left", expr.Literal(o.at, true), expr.Literal(o.at, false))
		united.relation = p.compareCounts(o, u, keys, isLeft.ref(o.at))
	case !o.all:
		united.relation = &distinct{unary{o.at, u}, keys}
	}
	return united
}

// compareCounts computes INTERSECT and EXCEPT from how often each side has a row. Grouping takes nulls for equal, as
// they must be.
func (p *planner) compareCounts(o *setOperation, u *union, keys []*column, isLeft *tree) relation {
	if endless(u) {
		expr.Refuse(o.at, "%s needs inputs that end; to compare a stream with a table, use IN or NOT EXISTS", strings.ToUpper(o.name))
	}
	if consumes(u.branches[1].relation) && (o.name == "except" || consumes(u.branches[0].relation)) && !p.given("remember") {
		expr.Refuse(o.at, "each run gets only new rows, so %s would miss a row's match in another run; set `remember: false` "+
			"to compare each run alone, or `remember: true` to compare all runs so far and replace the output", strings.ToUpper(o.name))
	}
	count := func(name string, side *tree) definition {
		return definition{&column{name: name, typ: schema.Long}, countAll(o.at).WithFilter(side)}
	}
	counts := []definition{count("left_rows", isLeft), count("right_rows", not(isLeft))}
	groups := &aggregate{unary: unary{o.at, u}, keys: identities(o.at, keys), calls: counts}
	l, r, zero := counts[0].ref(o.at), counts[1].ref(o.at), expr.Literal(o.at, 0)
	copies := expr.Function(o.at, "least", l, r)
	switch {
	case o.name == "except" && o.all:
		copies = op("-", l, r)
	case o.name == "except":
		return filtered(o.at, groups, op("=", r, zero))
	}
	kept := filtered(o.at, groups, op(">", copies, zero))
	if !o.all {
		return kept
	}
	repeats := expr.Function(o.at, "array_repeat", expr.Literal(o.at, true), expr.Cast(copies, schema.Int))
	return p.explosion(kept, expr.Function(o.at, "explode", repeats))
}

// identities defines columns as themselves.
func identities(at int, columns []*column) []definition {
	return each(columns, func(c *column) definition { return definition{c, c.ref(at)} })
}
