package sql

import (
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// grouper is the stage for GROUP BY and the aggregate functions.
type grouper struct {
	*clauses
	node *aggregate
	// keys are over the rows. sets is nil, or says for each grouping set which keys it has.
	keys []*tree
	sets [][]bool
	// setNumber is the column that tells the sets apart.
	setNumber *tree
	// grouped has what stands for each key, and for each call so far, after the aggregate.
	grouped []replacement
	// order is that which some call asks for.
	order []ordering
}

// aggregates reports whether an expression calls an aggregate function other than over a window.
func aggregates(t *tree) bool {
	args := t.Args()
	if t.Operator() == over {
		args = slices.Concat(args[0].Args(), conjuncts(args[0].Filter()), args[1:])
	}
	return t.IsAggregate() || slices.ContainsFunc(args, aggregates)
}

func isGrouping(t *tree) bool { return t.Function() == "grouping" || t.Function() == "grouping_id" }

func (g *grouper) resolveKeys(by *groupBy, names *scope) {
	if by == nil {
		return
	}
	g.node.at = by.at
	written := by.sets
	if by.all {
		values := each(g.items, func(n named) *tree { return n.value })
		written = [][]*tree{slices.DeleteFunc(values, func(t *tree) bool {
			return aggregates(t) || len(columnsIn(t)) == 0 || t.Find(func(part *tree) bool { return part.Operator() == over }) != nil
		})}
	}
	rows := *names
	rows.first = nil
	for _, set := range written {
		var has []int
		for _, key := range set {
			if value := g.numbered(key); value != nil {
				key = value
			} else if !by.all && !isTimeWindow(key) {
				key = g.resolve(key, &rows)
			}
			if isTimeWindow(key) || g.node.window.has(key) {
				continue
			}
			if !slices.ContainsFunc(g.keys, key.Equal) {
				g.keys = append(g.keys, key)
			}
			has = append(has, slices.IndexFunc(g.keys, key.Equal))
		}
		if by.several {
			g.sets = append(g.sets, make([]bool, len(g.keys)))
			for _, i := range has {
				g.sets[len(g.sets)-1][i] = true
			}
		}
	}
}

// havingScope lets the names of SELECT win, as in Spark, unless they are those of columns that are grouped by.
func (g *grouper) havingScope(names scope) *scope {
	var keys []named
	for _, e := range names.entries {
		if slices.ContainsFunc(g.keys, func(key *tree) bool { return columnOf(key) == e.column }) {
			keys = append(keys, named{name: e.name})
		}
	}
	names.first = slices.Concat(names.first, without(g.items, slices.Concat(names.first, keys)))
	names.last = nil
	return &names
}

// group puts the aggregate on the relation, and rewrites the clauses over its columns.
func (g *grouper) group() {
	rows := setOf(g.relation.columns())
	for _, key := range g.keys {
		value := g.attachSubqueries(key)
		d := definition{columnOf(value), value}
		if !rows[d.column] {
			d = g.define(g.nameFor(key, "key"), value)
		}
		g.node.keys, g.grouped = append(g.node.keys, d), append(g.grouped, replacement{key, d.ref(key.At())})
	}
	if g.sets != nil {
		_, g.setNumber = g.repeat(g.node.at, nil, len(g.sets))
	}
	g.rewrite(func(t *tree) *tree {
		if key := replaced(g.grouped, t); key != nil {
			return key
		}
		return t.Rewrite(g.lifter(rows))
	})
	if g.order != nil {
		g.refuseOrderInParts()
		g.relation = &sorted{unary: unary{g.order[0].value.At(), g.relation}, order: g.order}
	}
	if g.sets != nil {
		g.repeatForSets()
	}
	g.node.input = g.relation
	g.relation, g.attached = g.node, nil
}

// refuseOrderInParts refuses the ORDER BY of a call unless one sort sees all the rows of a group.
func (g *grouper) refuseOrderInParts() {
	const remedy = "use min_by, max_by or sort_array(collect_list(struct(key, value)))"
	switch at := g.order[0].value.At(); {
	case endless(g.relation):
		expr.Refuse(at, "a stream cannot be sorted for a function; leave ORDER BY out for the order of arrival, or %s", remedy)
	case consumes(g.relation) && !g.given("remember"):
		expr.Refuse(at, "each run gets only new rows, and can order no others; %s, or set `remember: false` to total each run "+
			"alone, or `remember: true` if later runs have the later rows", remedy)
	}
}

// nameFor returns the name that SELECT gives to a value, if any, for the plan and for the reasons of rejects.
func (c *clauses) nameFor(value *tree, fallback string) string {
	for _, item := range c.items {
		if item.value.Equal(value) && expr.QuoteName(item.name) == item.name {
			return item.name
		}
	}
	return fallback
}

// lifter replaces keys and calls, and refuses any other column of the rows.
func (g *grouper) lifter(rows columnSet) func(*tree) *tree {
	var replace func(*tree) *tree
	replace = func(t *tree) *tree {
		// A constant stays one, since a function may need that.
		if known := replaced(g.grouped, t); known != nil && (len(t.Args()) > 0 || t.Target() != nil) {
			return known
		}
		switch c := columnOf(t); {
		case t.Operator() == over:
			args := each(t.Args()[1:], func(arg *tree) *tree { return arg.Rewrite(replace) })
			return t.WithArgs(slices.Insert(args, 0, t.Args()[0].RewriteParts(replace))...)
		case t.IsAggregate():
			return g.call(t)
		case isGrouping(t) && g.sets != nil:
			return g.grouping(t)
		case t.IsUnknown() && !aggregates(t) && !isGenerator(t) && t.Find(isSubquery) == nil:
			g.check(t) // it may be meant as an aggregate function
		case rows[c]:
			expr.Refuse(t.At(), "column %q must be in GROUP BY, or inside a function such as first(%s) or sum(%[2]s)", c.name,
				expr.QuoteName(c.name))
		}
		return nil
	}
	return replace
}

func (g *grouper) call(written *tree) *tree {
	call := written
	if order, ok := call.Target().(*callOrder); ok {
		keys := each(order.keys, func(o ordering) ordering { return ordering{g.attachSubqueries(o.value), o.direction} })
		if g.order != nil && !sameOrder(g.order, keys) {
			expr.Refuse(call.At(), "the aggregate functions of one SELECT can have only one ORDER BY between them; "+
				"compute this one in a query of its own")
		}
		for _, key := range keys {
			g.check(key.value)
		}
		g.order, call = keys, call.WithTarget(nil)
	}
	call = call.RewriteParts(g.attachSubqueries)
	result := &column{name: g.nameFor(written, call.Function()), typ: g.aggregateType(call)}
	g.node.calls = append(g.node.calls, definition{result, call})
	g.grouped = append(g.grouped, replacement{written, result.ref(call.At())})
	return result.ref(call.At())
}

func sameOrder(a, b []ordering) bool {
	return slices.EqualFunc(a, b, func(a, b ordering) bool { return a.direction == b.direction && a.value.Equal(b.value) })
}

func (p *planner) aggregateType(call *tree) arrow.DataType {
	return p.try("aggregate", call, nil, func(f *flow, name string) Settings {
		return Settings{{"columns", Settings{{name, f.print(call)}}}}
	})
}

// try checks a call, and has a component tell the type of its result. The settings may read the call's columns and
// those of others.
func (p *planner) try(component string, call *tree, others []*tree, settings func(*flow, string) Settings) arrow.DataType {
	for _, part := range slices.Concat(call.Args(), others) {
		if !part.IsStar() {
			p.check(part)
		}
	}
	p.condition(call.Filter())
	f := newFlow()
	var fields []arrow.Field
	for _, c := range columnsIn(append([]*tree{call}, others...)...) {
		if f.names[c] == "" {
			fields = append(fields, schema.Column(f.add(c), c.typ))
		}
	}
	columns, err := p.Try(Step{Type: component, Settings: settings(f, f.add(&column{name: "result"}))}, schema.Of(fields...))
	if err != nil {
		expr.Refuse(call.At(), "%w", err)
	}
	return columns.Field(columns.NumFields() - 1).Type
}

// grouping computes grouping(key) and grouping_id(keys), which have a bit for each key that a row's set lacks.
func (g *grouper) grouping(call *tree) *tree {
	keys := call.Args()
	if len(keys) == 0 {
		keys = g.keys
	}
	if call.Function() == "grouping" && len(call.Args()) != 1 || len(keys) > 63 {
		expr.Refuse(call.At(), "grouping takes one key, and grouping_id up to 63")
	}
	ids := each(g.sets, func(set []bool) *tree {
		id := 0
		for _, key := range keys {
			i := slices.IndexFunc(g.keys, key.Equal)
			if i < 0 {
				expr.Refuse(key.At(), "%s takes what GROUP BY has", call.Function())
			}
			id *= 2
			if i >= len(set) || !set[i] {
				id++
			}
		}
		return expr.Literal(call.At(), id)
	})
	id := op("[]", expr.Function(call.At(), "array", ids...), g.setNumber)
	if strings.HasSuffix(call.Function(), "_id") {
		return expr.Cast(id, schema.Long)
	}
	return id
}

// repeatForSets gives the aggregate each row once for each grouping set, with nulls for the keys that the set lacks.
// What can fail is computed first, so that a bad row is one reject and is missing from all totals alike.
func (g *grouper) repeatForSets() {
	var before []definition
	precompute := func(t *tree) *tree {
		if t.IsStar() || !g.mayFail(t) {
			return t
		}
		before = append(before, g.define(textOf(t), t))
		return before[len(before)-1].ref(t.At())
	}
	for i, call := range g.node.calls {
		if condition := call.value.Filter(); condition != nil {
			guarded := each(call.value.Args(), func(arg *tree) *tree {
				if arg.IsStar() || !g.mayFail(arg) {
					return arg
				}
				return when(condition, arg)
			})
			call.value = call.value.WithArgs(guarded...)
		}
		g.node.calls[i].value = call.value.RewriteParts(precompute)
	}
	for i, key := range g.node.keys {
		value, having := precompute(key.value), []*tree{g.setNumber}
		for number, set := range g.sets {
			if i < len(set) && set[i] {
				having = append(having, expr.Literal(g.node.at, number))
			}
		}
		if len(having) <= len(g.sets) {
			value = when(op("in", having...), value)
		}
		g.node.keys[i].value = value
	}
	repeated, _ := g.repeat(g.node.at, extended(g.node.at, g.relation, before...), len(g.sets))
	repeated.(*explosion).element = columnOf(g.setNumber)
	g.relation = repeated
	g.node.keys = append(g.node.keys, definition{columnOf(g.setNumber), g.setNumber})
}
