package sql

import (
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// from binds a table of FROM. Without one there is one row, with no columns.
func (p *planner) from(source any, at int, outer *scope) result {
	switch source := source.(type) {
	case *tableName:
		r := p.table(source)
		return rename(r, alias{at: source.at, name: source.name[strings.LastIndex(source.name, ".")+1:]})
	case *numbers:
		return p.counted(source)
	case *query:
		return p.query(source, outer)
	case *aliased:
		return rename(p.from(source.source, at, outer), source.alias)
	case *joined:
		return p.join(source, outer)
	case *lateral:
		return p.lateral(source, p.from(source.source, at, outer), outer)
	case *pivot:
		return p.pivot(source, p.from(source.source, at, outer))
	case *unpivot:
		return p.unpivot(source, p.from(source.source, at, outer))
	}
	return result{relation: &constants{at: at, rows: 1}}
}

// unknownRows stands for the size of a table that reveals none.
const unknownRows = 100_000

func (p *planner) table(name *tableName) result {
	if name.cte != nil {
		return p.cte(name.cte)
	}
	t := &table{Input: p.Inputs[name.name]}
	if t.Rows == 0 {
		t.Rows = unknownRows
	}
	for _, field := range t.Schema.Fields() {
		c := &column{name: field.Name, typ: field.Type, distinct: t.Rows}
		t.fields = append(t.fields, entry{at: name.at, name: field.Name, column: c})
	}
	return t.read()
}

// cte binds an entry of WITH. One that is read twice is computed once, so its rejects and random values come once.
func (p *planner) cte(entry *cte) result {
	if t := p.shared[entry]; t != nil {
		return t.read()
	}
	r := rename(p.query(entry.query, nil), entry.alias)
	if entry.uses == 1 {
		return r
	}
	p.shared[entry] = share(r.relation, r.entries)
	return p.shared[entry].read()
}

func rename(r result, a alias) result {
	r.entries = r.visible()
	if a.columns != nil && len(a.columns) != len(r.entries) {
		expr.Refuse(a.at, "%s has %d column(s), but %d name(s) for them", a.name, len(r.entries), len(a.columns))
	}
	for i := range r.entries {
		r.entries[i].table = a.name
		if a.columns != nil {
			r.entries[i].name = a.columns[i]
		}
	}
	return r
}

func (p *planner) values(list *valuesList, outer *scope) result {
	c := &constants{at: list.at, rows: len(list.rows)}
	r := result{relation: c}
	for i := range list.rows[0] {
		values := each(list.rows, func(row []*tree) *tree {
			if len(row) != len(list.rows[0]) {
				expr.Refuse(row[0].At(), "this row has %d value(s), and the first has %d", len(row), len(list.rows[0]))
			}
			value := p.resolve(row[i], &scope{outer: outer})
			if sub := value.Find(isSubquery); sub != nil {
				expr.Refuse(sub.At(), "VALUES takes no subquery; use SELECT and UNION ALL")
			}
			return value
		})
		col := &column{name: "col" + strconv.Itoa(i+1), typ: p.commonType(values...), distinct: float64(c.rows)}
		col.void = !slices.ContainsFunc(values, func(t *tree) bool { return !t.IsNull() })
		values = each(values, func(value *tree) *tree { return p.convert(value, col.typ) })
		c.values = append(c.values, definition{col, expr.Function(list.at, "array", values...)})
		r.entries = append(r.entries, entry{at: list.at, name: col.name, column: col})
	}
	return r
}

func (p *planner) join(written *joined, outer *scope) result {
	l, r := p.from(written.left, written.at, outer), p.from(written.right, written.at, outer)
	j := &join{at: written.at, kind: written.kind, left: l.relation, right: r.relation}
	joined := result{j, slices.Concat(l.entries, r.entries)}
	if n := tablesIn(j); n > maxTables {
		expr.Refuse(j.at, "this joins more tables than the limit of %d; divide the query between two components", maxTables)
	}
	on := p.resolve(written.on, &scope{entries: joined.entries, outer: outer})
	switch {
	case written.natural || written.using != nil:
		joined = p.joinUsing(j, written, l, r)
	case on != nil && j.kind == inner && !written.asOf && on.Find(isSubquery) != nil:
		c := &clauses{planner: p, relation: j}
		c.where(on)
		joined.relation = c.relation
	case on != nil:
		j.conditions = p.condition(p.attachToSides(j, on))
	}
	if written.asOf {
		p.takeAsOf(j)
	}
	if j.filters() {
		return result{j, l.entries}
	}
	return joined
}

func tablesIn(r relation) int {
	if j, ok := r.(*join); ok {
		return tablesIn(j.left) + tablesIn(j.right)
	}
	return 1
}

// attachToSides joins each subquery of an outer join's condition to the side whose columns it uses.
func (p *planner) attachToSides(j *join, on *tree) *tree {
	return on.Rewrite(func(t *tree) *tree {
		if !isSubquery(t) && t.Operator() != expr.Exists && t.Operator() != expr.InQuery {
			return nil
		}
		side, ofLeft := &j.right, setOf(j.left.columns())
		if ofLeft.touches(t) || t.Find(func(part *tree) bool { return correlatedWith(part, ofLeft) }) != nil {
			side = &j.left
		}
		c := &clauses{planner: p, relation: *side}
		value := c.attachSubqueries(t)
		*side = c.relation
		return value
	})
}

// joinUsing compares the columns that both sides have, and puts one of each pair in front of the others.
func (p *planner) joinUsing(j *join, written *joined, l, r result) result {
	names := written.using
	for _, e := range l.visible() {
		if written.natural && find(r.entries, j.at, "", e.name) != nil {
			names = append(names, expr.Name(j.at, e.name))
		}
	}
	var merged []entry
	var values []definition
	entries := slices.Concat(l.entries, r.entries)
	for i, name := range names {
		mine, theirs := usedColumn(l, name, "left"), usedColumn(r, name, "right")
		comparison := "="
		if written.asOf && i == len(names)-1 {
			comparison = ">="
		}
		j.conditions = append(j.conditions, p.condition(op(comparison, mine.ref(name.At()), theirs.ref(name.At())))...)
		both := entries[slices.IndexFunc(entries, func(e entry) bool {
			return e.column == mine && strings.EqualFold(e.name, name.Name())
		})]
		both.table = ""
		switch j.kind {
		case right:
			both.column = theirs
		case full:
			values = append(values, p.define(both.name, expr.Function(name.At(), "coalesce", mine.ref(name.At()), theirs.ref(name.At()))))
			both.column = values[len(values)-1].column
		}
		merged = append(merged, both)
	}
	for i, e := range entries {
		entries[i].hidden = e.hidden || slices.ContainsFunc(merged, func(m entry) bool { return strings.EqualFold(m.name, e.name) })
	}
	return result{extended(j.at, j, values...), append(merged, entries...)}
}

func usedColumn(side result, name *tree, which string) *column {
	c := find(side.entries, name.At(), "", name.Name())
	if c == nil {
		known := each(side.visible(), func(e entry) string { return e.name })
		expr.Refuse(name.At(), "on the %s side: %w", which, schema.Unknown("column", name.Name(), known))
	}
	return c
}

// takeAsOf finds the one condition of an ASOF JOIN that orders the two sides.
func (p *planner) takeAsOf(j *join) {
	if j.kind != inner && j.kind != left {
		expr.Refuse(j.at, "write ASOF JOIN or ASOF LEFT JOIN, with the table whose nearest row is wanted on the right")
	}
	ofLeft := setOf(j.left.columns())
	ordering, others := divide(j.conditions, func(t *tree) bool {
		_, _, across := sides(t, ofLeft)
		return across && slices.Contains([]string{"<", "<=", ">", ">="}, t.Operator())
	})
	if len(ordering) != 1 {
		expr.Refuse(j.at, "an ASOF JOIN needs exactly one comparison of the two sides by >=, >, <= or <, as in ON t.time >= p.time")
	}
	j.asOf, j.conditions = leftFirst(ordering[0], ofLeft), others
}

// leftFirst turns a comparison of two sides so that its first operand has these columns.
func leftFirst(comparison *tree, ofLeft columnSet) *tree {
	args := comparison.Args()
	if ofLeft.touches(args[0]) {
		return comparison
	}
	return expr.Operator(comparison.At(), mirrored[comparison.Operator()], args[1], args[0])
}
