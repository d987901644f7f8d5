package sql

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/expr"
)

// pivot groups by the columns that it does not mention, and filters each aggregate by each value.
func (p *planner) pivot(v *pivot, from result) result {
	c := &clauses{planner: p, relation: from.relation}
	rows := &scope{entries: from.entries}
	keys := each(rowOf(v.key), func(name *tree) *tree { return p.resolve(name, rows) })
	totals := each(v.aggregates, func(total item) *tree { return p.resolve(total.value, rows) })
	mentioned := setOf(columnsIn(keys...), columnsIn(totals...))
	g := &grouper{clauses: c, node: &aggregate{unary: unary{at: v.at}}}
	for _, e := range from.visible() {
		if !mentioned[e.column] {
			c.items, g.keys = append(c.items, named{e.at, e.name, e.column.ref(v.at)}), append(g.keys, e.column.ref(v.at))
		}
	}
	for _, value := range v.values {
		constants := each(rowOf(value.value), func(t *tree) *tree { return p.resolve(t, new(scope)) })
		matches := chain("and", pairs("<=>", keys, constants)...)
		for i, total := range v.aggregates {
			if !aggregates(totals[i]) {
				expr.Refuse(total.at, "PIVOT needs an aggregate function here, such as sum or first")
			}
			name := label(value)
			if len(totals) > 1 {
				name += "_" + label(total)
			}
			c.items = append(c.items, named{value.at, name, cell(totals[i], matches)})
		}
	}
	g.group()
	c.rewrite(c.attachSubqueries)
	r, _ := c.project(&selection{at: v.at})
	return r
}

// cell restricts an expression over aggregate functions to some rows. As in Spark it is null if there are none, even for count.
func cell(total, matches *tree) *tree {
	restricted := total.Rewrite(func(t *tree) *tree {
		if !t.IsAggregate() {
			return nil
		}
		return t.WithFilter(chain("and", append([]*tree{matches}, conjuncts(t.Filter())...)...))
	})
	if slices.Contains([]string{"sum", "avg", "min", "max", "first", "last"}, total.Function()) {
		return restricted
	}
	return when(op(">", countAll(total.At()).WithFilter(matches), expr.Literal(total.At(), 0)), restricted)
}

// label names a value of PIVOT, or some columns of UNPIVOT.
func label(entry item) string {
	if entry.names != nil {
		return strings.Join(entry.names, "_")
	}
	return strings.Join(each(rowOf(entry.value), func(t *tree) string {
		text, _ := t.Text()
		if t.IsNull() {
			text = "null"
		}
		return cmp.Or(text, t.Name(), t.Field(), t.Number(), entry.written)
	}), "_")
}

// unpivot repeats each row once for each entry of IN.
func (p *planner) unpivot(u *unpivot, from result) result {
	repeated, number := p.repeat(u.at, from.relation, len(u.columns))
	choose := func(name string, choices []*tree) definition {
		args := []*tree{number}
		for i, choice := range choices {
			args = append(args, expr.Literal(u.at, i), choice)
		}
		return p.define(name, op("case of", append(args, expr.Literal(u.at, nil))...))
	}
	values := []definition{choose(u.label, each(u.columns, func(entry item) *tree { return expr.Literal(entry.at, label(entry)) }))}
	var present []*tree
	for i, name := range u.values {
		choices := each(u.columns, func(entry item) *tree {
			row := rowOf(entry.value)
			if len(row) != len(u.values) || row[i].Name()+row[i].Field() == "" {
				expr.Refuse(entry.at, "UNPIVOT needs the names of %d column(s) here", len(u.values))
			}
			return p.resolve(row[i], &scope{entries: from.entries})
		})
		// Text would meet a number as a number, and fail its row.
		if odd := slices.IndexFunc(choices, func(t *tree) bool { return !sameKind(p.typeOf(t), p.typeOf(choices[0])) }); odd >= 0 {
			expr.Refuse(choices[odd].At(), "the columns of UNPIVOT need one kind of type; CAST them in a subquery first")
		}
		values = append(values, choose(name, choices))
		present = append(present, not(isNull(values[i+1].ref(u.at))))
	}
	used := setOf(columnsIn(valuesOf(values)...))
	r := result{relation: extended(u.at, repeated, values...)}
	r.entries = slices.DeleteFunc(from.visible(), func(e entry) bool { return used[e.column] })
	for _, value := range values {
		r.entries = append(r.entries, entry{at: u.at, name: value.name, column: value.column})
	}
	if !u.keepNulls {
		r.relation = filtered(u.at, r.relation, chain("or", present...))
	}
	return r
}
