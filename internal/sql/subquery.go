package sql

import (
	"slices"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// subquery is a query inside an expression, until it is joined to the rows that the expression is over.
type subquery struct {
	// bound is its plan, which one join can use. Where an alias repeats it, again makes another.
	bound result
	used  bool
	again func() result
}

func (p *planner) bindSubquery(q *query, s *scope) *tree {
	outer := *s
	outer.first, outer.last, outer.variables = nil, nil, nil
	sub := &subquery{again: func() result { return p.query(q, &outer) }}
	sub.bound = sub.again()
	return expr.Ref(q.at, sub, sub.bound.entries[0].column.typ)
}

func isSubquery(t *tree) bool {
	_, ok := t.Target().(*subquery)
	return ok
}

// take returns the plan of a subquery.
func take(t *tree) result {
	sub := t.Target().(*subquery)
	if sub.used {
		return sub.again()
	}
	sub.used = true
	return sub.bound
}

// correlatedWith reports whether a tree is a subquery with a condition on any of the columns.
func correlatedWith(t *tree, columns columnSet) bool {
	var search func(relation) bool
	search = func(r relation) bool {
		f, ok := r.(*filter)
		return ok && slices.ContainsFunc(f.conditions, columns.touches) || slices.ContainsFunc(r.inputs(), search)
	}
	return isSubquery(t) && search(t.Target().(*subquery).bound.relation)
}

// where filters the relation by a condition, which may be nil.
func (c *clauses) where(condition *tree) {
	var plain, later []*tree
	mayJoin := func(t *tree) bool {
		return isEquality(t) && columnsIn(t.Args()[0]) != nil && columnsIn(t.Args()[1]) != nil
	}
	for _, part := range conjuncts(condition) {
		// A part that may fail stays behind any subquery that stands before it, which may be its guard.
		if part.Find(isSubquery) != nil || later != nil && !mayJoin(part) && c.mayFail(part) {
			later = append(later, part)
		} else {
			plain = append(plain, c.condition(part)...)
		}
	}
	if plain != nil {
		c.relation = filtered(plain[0].At(), c.relation, plain...)
	}
	for _, part := range later {
		test, negated := part, false
		for test.Operator() == "not" {
			test, negated = test.Args()[0], !negated
		}
		if test.Operator() == expr.Exists || test.Operator() == expr.InQuery {
			c.filterBy(test, negated)
		} else {
			parts := c.condition(c.attachSubqueries(part))
			c.relation = filtered(part.At(), c.relation, parts...)
		}
	}
}

// membership is an EXISTS or IN. It holds for an outer row if some row meets the conditions and the comparisons.
type membership struct {
	at         int
	rows       relation
	conditions []*tree
	// tested are the values before IN, and offered are the subquery's.
	tested, offered []*tree
}

// membership prepares the join for a test. If the subquery has at most one row, it returns the test's value instead.
func (c *clauses) membership(test *tree) (membership, *tree) {
	args := test.Args()
	sub := take(args[len(args)-1])
	m := membership{at: test.At(), rows: sub.relation, tested: each(args[:len(args)-1], c.attachSubqueries)}
	if test.Operator() == expr.InQuery {
		m.offered = refsOf(sub.entries)
		c.condition(chain("and", m.comparisons()...))
	}
	if one, ok := asOneRow(m.rows, m.offered); ok {
		one = c.attachOneRow(one)
		m.offered = one.values
		holds := each(one.conditions, isTrue)
		return m, chain("and", slices.Concat(holds, m.comparisons(), []*tree{expr.Literal(m.at, true)})...)
	}
	m.rows, m.conditions = c.decorrelate(anyOrder(m.rows, m.offered == nil))
	return m, nil
}

func (m membership) comparisons() []*tree { return pairs("=", m.tested, m.offered) }

// anyOrder takes off the top of a subquery what does not decide whether it has a row, or a row with some value.
func anyOrder(r relation, anyRow bool) relation {
	switch top := r.(type) {
	case *distinct:
		return anyOrder(top.input, anyRow)
	case *sorted:
		if anyRow || top.limit == 0 {
			return anyOrder(top.input, anyRow)
		}
	case *extension:
		if anyRow {
			return anyOrder(top.input, anyRow)
		}
	}
	return r
}

// filterBy keeps the rows for which an EXISTS or IN is true, or with negated, false.
func (c *clauses) filterBy(test *tree, negated bool) {
	m, value := c.membership(test)
	if value != nil && negated {
		value = not(value)
	}
	if value != nil {
		c.relation = filtered(m.at, c.relation, value)
		return
	}
	j := &join{at: m.at, kind: semi, left: c.relation, right: m.rows, conditions: slices.Concat(m.conditions, m.comparisons())}
	switch {
	case !negated:
	case len(m.tested) == 1 && m.conditions == nil && len(columnsIn(m.tested...)) > 0:
		j.kind = notIn
	default:
		// NOT IN fails to hold also where a null leaves the comparison open.
		j.kind, j.conditions = anti, m.conditions
		for _, comparison := range m.comparisons() {
			j.conditions = append(j.conditions, not(op("<=>", comparison, expr.Literal(m.at, false))))
		}
	}
	c.relation = j
}

// attachSubqueries joins the subqueries of an expression to the relation, and returns the expression over their columns.
func (c *clauses) attachSubqueries(t *tree) *tree {
	return t.Rewrite(func(part *tree) *tree {
		if !isSubquery(part) && part.Operator() != expr.Exists && part.Operator() != expr.InQuery {
			return nil
		}
		if known := replaced(c.attached, part); known != nil {
			return known
		}
		var value *tree
		if isSubquery(part) {
			value = c.scalar(part)
		} else {
			value = c.mark(part)
		}
		c.attached = append(c.attached, replacement{part, value})
		return value
	})
}

// scalar joins a subquery that stands for a value. If that has several rows for an outer row, the outer row is a reject.
func (c *clauses) scalar(t *tree) *tree {
	at, sub := t.At(), take(t)
	if len(sub.entries) != 1 {
		expr.Refuse(at, "a subquery that stands for a value must select one column, and this one has %d", len(sub.entries))
	}
	one, ok := asOneRow(sub.relation, refsOf(sub.entries))
	if !ok {
		selected := sub.entries[0].column
		first := definition{&column{name: selected.name, typ: selected.typ}, expr.Function(at, "first", selected.ref(at))}
		count := definition{&column{name: "rows", typ: schema.Long}, countAll(at)}
		failure := expr.Function(at, "raise_error", expr.Literal(at, "a subquery that stands for a value has more than one row"))
		one = oneRow{totals: &aggregate{unary: unary{at, sub.relation}, calls: []definition{first, count}}}
		one.values = []*tree{op("case", op(">", count.ref(at), expr.Literal(at, 1)), failure, first.ref(at))}
	}
	one = c.attachOneRow(one)
	if one.conditions == nil {
		return one.values[0]
	}
	return when(chain("and", one.conditions...), one.values[0])
}

// mark joins an EXISTS or IN whose value is needed, by counting the rows that match.
func (c *clauses) mark(test *tree) *tree {
	m, value := c.membership(test)
	if value != nil {
		return value
	}
	at := m.at
	rows := definition{&column{name: "rows", typ: schema.Long}, countAll(at)}
	if m.tested == nil {
		c.joinTotals(&aggregate{unary: unary{at, m.rows}, calls: []definition{rows}}, m.conditions)
		return isTrue(op(">", rows.ref(at), expr.Literal(at, 0)))
	}
	if len(m.tested) > 1 {
		expr.Refuse(at, "a row of values IN a query must be a condition of its own in WHERE; here, write EXISTS")
	}
	// Without a match, the answer is null if either side has a null. So the rows are read twice.
	inner := setOf(m.rows.columns())
	read := slices.DeleteFunc(columnsIn(slices.Concat(m.conditions, m.offered)...), func(c *column) bool { return !inner[c] })
	shared := share(m.rows, each(read, func(c *column) entry { return entry{column: c} }))
	reading := func(trees ...*tree) (relation, []*tree) {
		r := shared.read()
		var renamed []definition
		for i, c := range read {
			renamed = append(renamed, definition{c, r.entries[i].column.ref(at)})
		}
		return r.relation, each(trees, func(t *tree) *tree { return substitute(t, renamed) })
	}
	matches := definition{&column{name: "matches", typ: schema.Long}, countAll(at)}
	found := op(">", matches.ref(at), expr.Literal(at, 0))
	tested := m.tested[0]
	if columnOf(tested) == nil {
		computed := c.define("tested", tested)
		c.relation, tested = extended(at, c.relation, computed), computed.ref(at)
	}
	input, trees := reading(append(slices.Clone(m.conditions), op("=", tested, m.offered[0]))...)
	c.joinTotals(&aggregate{unary: unary{at, input}, calls: []definition{matches}}, trees)
	input, trees = reading(slices.Concat(m.offered, m.conditions)...)
	values := definition{&column{name: "values", typ: schema.Long}, expr.Function(at, "count", trees[0])}
	c.joinTotals(&aggregate{unary: unary{at, input}, calls: []definition{rows, values}}, trees[1:])
	open := op("and", op(">", rows.ref(at), expr.Literal(at, 0)), op("or", isNull(tested), op(">", rows.ref(at), values.ref(at))))
	return op("case", found, expr.Literal(at, true), open, expr.Literal(at, nil), expr.Literal(at, false))
}
