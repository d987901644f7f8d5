package sql

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
)

// decorrelate takes the conditions on the outer query's columns out of a subquery, so that it can be computed
// once and joined by them. A column that it cannot reach is refused when the steps are made.
func (c *clauses) decorrelate(r relation) (_ relation, conditions []*tree) {
	switch r := r.(type) {
	case *filter:
		input, conditions := c.decorrelate(r.input)
		own, outer := divide(r.conditions, setOf(input.columns()).covers)
		return filtered(r.at, input, own...), append(conditions, outer...)
	case *extension:
		r.input, conditions = c.decorrelate(r.input)
	case *explosion:
		r.input, conditions = c.decorrelate(r.input)
	case *join:
		return r, c.decorrelateJoin(r)
	case *aggregate:
		if !r.global() { // one that is gives a row also for no input, which only attachOneRow allows for
			var keys []*column
			r.input, keys, conditions = c.byKeys(c.decorrelate(r.input))
			r.keys = append(r.keys, identities(r.at, keys)...)
		}
	case *distinct:
		var keys []*column
		r.input, keys, conditions = c.byKeys(c.decorrelate(r.input))
		r.keys = slices.Concat(r.keys, keys)
	case *analytic:
		var keys []*column
		r.input, keys, conditions = c.byKeys(c.decorrelate(r.input))
		r.partition = slices.Concat(r.partition, valuesOf(identities(r.at, keys)))
	case *sorted:
		r.input, conditions = c.decorrelate(r.input)
		if r.limit > 0 && conditions != nil {
			input, keys, conditions := c.byKeys(r.input, conditions)
			numbered, place := numberRows(r.at, input, valuesOf(identities(r.at, keys)), r.order)
			return filtered(r.at, numbered, op("<=", place, expr.Literal(r.at, r.limit))), conditions
		}
	}
	return r, conditions
}

// decorrelateJoin takes conditions from the sides whose rows the join does not make up with nulls.
func (c *clauses) decorrelateJoin(j *join) []*tree {
	var ofLeft, ofRight, own []*tree
	if j.kind != right && j.kind != full {
		j.left, ofLeft = c.decorrelate(j.left)
	}
	if j.isInner() || j.kind == right {
		j.right, ofRight = c.decorrelate(j.right)
	}
	if j.isInner() {
		j.conditions, own = divide(j.conditions, setOf(j.columns()).covers)
	}
	return slices.Concat(ofLeft, ofRight, own)
}

// byKeys prepares conditions for passing a step that combines rows, which must then keep the rows of each key apart.
// It adds a column for the inner side of each equality, and returns the conditions over those.
func (c *clauses) byKeys(r relation, conditions []*tree) (_ relation, keys []*column, over []*tree) {
	inner := setOf(r.columns())
	isOther := func(t *tree) bool {
		_, _, ok := sides(t, inner)
		return inner.touches(t) && (!ok || !isEquality(t))
	}
	if i := slices.IndexFunc(conditions, isOther); i >= 0 {
		return c.byOuterValues(conditions[i].At(), r, conditions)
	}
	var values []definition
	for _, condition := range conditions {
		if !inner.touches(condition) {
			over = append(over, condition)
			continue
		}
		own, outer, _ := sides(condition, inner)
		own, outer = c.asKeys(own, outer)
		name := "key"
		if col := columnOf(own); col != nil {
			name = col.name
		}
		key := c.define(name, own)
		values, over = append(values, key), append(over, condition.WithArgs(outer, key.ref(own.At())))
	}
	if values == nil {
		return r, nil, over
	}
	return extended(values[0].value.At(), r, values...), defined(values), over
}

// byOuterValues is byKeys for any conditions. It pairs the rows with each distinct set of the outer values that those
// read, which are then the keys. So the outer rows are read twice.
func (c *clauses) byOuterValues(at int, r relation, conditions []*tree) (_ relation, keys []*column, over []*tree) {
	outer := setOf(columnsIn(conditions...)).of(c.relation)
	if len(outer) == 0 || arrives(c.relation) {
		expr.Refuse(at, "this subquery can depend on the outer row only by equalities such as inner.id = outer.id; "+
			"for other conditions use a join, or an EXISTS that is a condition of its own in WHERE")
	}
	columns := setOf(c.relation.columns()).of(c.relation)
	shared := share(c.relation, each(columns, func(col *column) entry { return entry{column: col} }))
	c.relation = &scan{table: shared, own: columns}
	again := shared.read()
	var copies []definition
	for _, col := range outer {
		key := again.entries[slices.Index(columns, col)].column
		keys, copies = append(keys, key), append(copies, definition{col, key.ref(at)})
		over = append(over, op("<=>", col.ref(at), key.ref(at)))
	}
	on := each(conditions, func(t *tree) *tree { return substitute(t, copies) })
	return &join{at: at, kind: inner, left: r, right: &distinct{unary{at, again.relation}, keys}, conditions: on}, keys, over
}

// oneRow is a subquery over an aggregate without keys. It has one row where the conditions hold, and otherwise none.
type oneRow struct {
	totals             *aggregate
	values, conditions []*tree
}

// asOneRow expresses some values of a subquery by the aggregate below them, if it has that form.
func asOneRow(r relation, values []*tree) (oneRow, bool) {
	one := oneRow{values: values}
	for {
		switch top := r.(type) {
		case *aggregate:
			one.totals = top
			return one, top.global()
		case *extension:
			one = one.with(top.values)
		case *filter:
			one.conditions = slices.Concat(top.conditions, one.conditions)
		case *sorted, *distinct:
		default:
			return one, false
		}
		r = r.inputs()[0]
	}
}

func (one oneRow) with(definitions []definition) oneRow {
	typed := each(definitions, func(d definition) definition {
		if len(columnsIn(d.value)) == 0 { // a bare constant would take its type from where it stands
			d.value = expr.Cast(d.value, d.typ)
		}
		return d
	})
	replace := func(t *tree) *tree { return substitute(t, typed) }
	one.values, one.conditions = each(one.values, replace), each(one.conditions, replace)
	return one
}

// attachOneRow joins the aggregate to the relation, and returns what is left to compute for each outer row.
func (c *clauses) attachOneRow(one oneRow) oneRow {
	var conditions []*tree
	one.totals.input, conditions = c.decorrelate(one.totals.input)
	c.joinTotals(one.totals, conditions)
	if conditions == nil {
		return one
	}
	// An outer row without a partner gets nulls, but some functions give a value for no rows.
	var forNoRows []definition
	for _, call := range one.totals.calls {
		at := call.value.At()
		switch name := call.value.Function(); {
		case slices.Contains([]string{"count", "count_if", "approx_count_distinct"}, name):
			forNoRows = append(forNoRows, definition{call.column, expr.Function(at, "coalesce", call.ref(at), expr.Literal(at, 0))})
		case call.typ.ID() == arrow.LIST && slices.Contains([]string{"collect_list", "collect_set", "array_agg"}, name):
			forNoRows = append(forNoRows, definition{call.column,
				expr.Function(at, "coalesce", call.ref(at), expr.Function(at, "array"))})
		}
	}
	return one.with(forNoRows)
}

// joinTotals adds to each outer row the totals of the rows that meet the conditions for it.
func (c *clauses) joinTotals(totals *aggregate, conditions []*tree) {
	j := &join{at: totals.at, kind: inner, right: totals}
	if len(conditions) > 0 {
		var keys []*column
		totals.input, keys, j.conditions = c.byKeys(totals.input, conditions)
		totals.keys, j.kind = identities(totals.at, keys), left
	}
	j.left, c.relation = c.relation, j
}
