package sql

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
)

// worthReducing is how many times more groups than wanted keys there must be.
const worthReducing = 4

// reduceGroups keeps an aggregate from computing the groups that a join would drop. If the other side has its keys
// from a small filtered table, it gives the aggregate a semi join with that table. A correlated subquery needs this most.
func (p *planner) reduceGroups(r relation) {
	for _, input := range r.inputs() {
		p.reduceGroups(input)
	}
	j, ok := r.(*join)
	if !ok || p.keepsOrder || j.asOf != nil {
		return
	}
	if slices.Contains([]joinKind{inner, left, semi, anti}, j.kind) {
		p.reduce(j, j.right, &j.left)
	}
	if j.kind == inner {
		p.reduce(j, j.left, &j.right)
	}
}

func (p *planner) reduce(j *join, side relation, other *relation) {
	totals := aggregateUnder(side)
	if totals == nil {
		return
	}
	for _, key := range totals.keys {
		place, c := smallTable(other, equalTo(key.column, j.conditions))
		if place == nil || columnOf(key.value) == nil ||
			rows(*place)*worthReducing > rows(totals) {
			continue
		}
		columns := (*place).columns()
		t := share(*place, each(columns, func(c *column) entry { return entry{column: c} }))
		t.Rows, t.rewritten = rows(*place), true
		*place = &scan{table: t, own: columns}
		again := t.read()
		wanted := op("=", key.value, again.entries[slices.Index(columns, c)].column.ref(j.at))
		totals.input = &join{at: j.at, kind: semi, left: totals.input, right: again.relation, conditions: []*tree{wanted}}
		return
	}
}

func aggregateUnder(r relation) *aggregate {
	switch r := r.(type) {
	case *aggregate:
		return r
	case *filter, *extension:
		return aggregateUnder(r.inputs()[0])
	}
	return nil
}

// equalTo returns a column of the same type that some condition makes equal to c, or nil.
func equalTo(c *column, conditions []*tree) *column {
	for _, condition := range conditions {
		own, other, ok := sides(condition, columnSet{c: true})
		if ok && condition.Operator() == "=" && columnOf(own) == c && columnOf(other) != nil &&
			arrow.TypeEqual(c.typ, columnOf(other).typ) {
			return columnOf(other)
		}
	}
	return nil
}

// smallTable finds a filtered table with a column that has all the values which c has in a relation.
func smallTable(place *relation, c *column) (*relation, *column) {
	if c == nil || !slices.Contains((*place).columns(), c) {
		return nil, nil
	}
	switch r := (*place).(type) {
	case *extension:
		return smallTable(&r.input, c)
	case *filter:
		if _, ok := r.input.(*scan); ok {
			return place, c
		}
		return smallTable(&r.input, c)
	case *join:
		candidates := []*column{c}
		if r.isInner() || r.kind == semi {
			candidates = append(candidates, equalTo(c, r.conditions))
		}
		for _, candidate := range candidates {
			for _, side := range []*relation{&r.left, &r.right} {
				if found, column := smallTable(side, candidate); found != nil {
					return found, column
				}
			}
		}
	}
	return nil, nil
}
