package sql

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// query binds a query, in which the names of outer are known too.
func (p *planner) query(q *query, outer *scope) result {
	for _, entry := range q.with {
		if entry.uses == 0 {
			p.query(entry.query, nil) // for its mistakes
		}
	}
	var r result
	var order []ordering
	if s, ok := q.body.(*selection); ok {
		r, order = p.selection(s, q.order, outer)
	} else {
		r = p.body(q.body, outer)
		c := &clauses{planner: p, relation: r.relation}
		c.items = each(r.entries, func(e entry) named { return named{e.at, e.name, e.column.ref(e.at)} })
		c.resolveOrder(q.order, &scope{entries: r.entries, outer: outer})
		c.rewrite(c.attachSubqueries)
		r.relation, order = c.relation, c.order
	}
	r.relation = p.sortAndLimit(q, r.relation, order)
	return r
}

func (p *planner) body(body any, outer *scope) result {
	switch body := body.(type) {
	case *selection:
		r, _ := p.selection(body, nil, outer)
		return r
	case *setOperation:
		return p.setOperation(body, outer)
	case *valuesList:
		return p.values(body, outer)
	}
	return p.query(body.(*query), outer)
}

func (p *planner) sortAndLimit(q *query, r relation, order []ordering) relation {
	s := &sorted{unary: unary{q.at, r}, order: order}
	for _, key := range order {
		p.check(key.value)
		s.at = order[0].value.At()
	}
	offset := 0
	if q.offset != nil {
		offset = p.wholeConstant(q.offset, "OFFSET")
	}
	if q.limit != nil {
		limit := p.wholeConstant(q.limit, "LIMIT")
		if limit == 0 {
			return filtered(q.at, r, expr.Literal(q.at, false))
		}
		s.limit = offset + limit
		if order == nil {
			s.at = q.limit.At()
		}
	}
	if order != nil || s.limit > 0 {
		r = s
	}
	if offset == 0 {
		return r
	}
	numbered, place := numberRows(q.offset.At(), r, nil, order)
	return filtered(q.at, numbered, op(">", place, expr.Literal(q.at, offset)))
}

// clauses is a SELECT on its way to being a relation. Each stage adds to the relation
// what some calls in the expressions need, and puts columns in the place of those calls.
type clauses struct {
	*planner
	relation        relation
	items           []named
	order           []ordering
	having, qualify *tree
	// attached has the value of each subquery that has been joined to the relation.
	attached []replacement
}

type replacement struct{ old, new *tree }

func replaced(replacements []replacement, t *tree) *tree {
	if i := slices.IndexFunc(replacements, func(r replacement) bool { return r.old.Equal(t) }); i >= 0 {
		return replacements[i].new
	}
	return nil
}

// expressions returns the places of those that are still to be computed.
func (c *clauses) expressions() (places []**tree) {
	for i := range c.items {
		places = append(places, &c.items[i].value)
	}
	for i := range c.order {
		places = append(places, &c.order[i].value)
	}
	return slices.DeleteFunc(append(places, &c.having, &c.qualify), func(place **tree) bool { return *place == nil })
}

func (c *clauses) rewrite(stage func(*tree) *tree) {
	for _, place := range c.expressions() {
		*place = stage(*place)
	}
}

// selection binds a SELECT and the keys of its ORDER BY, which may read what it does not select.
func (p *planner) selection(s *selection, order []ordering, outer *scope) (result, []ordering) {
	from := p.from(s.from, s.at, outer)
	c := &clauses{planner: p, relation: from.relation}
	rows := &scope{entries: from.entries, windows: s.windows, outer: outer}
	c.where(p.resolve(s.where, rows))

	g := &grouper{clauses: c, node: &aggregate{unary: unary{at: s.at}}}
	names := *rows
	names.first = g.timeWindow(s, rows)
	c.resolveItems(s.items, from, names)
	names.last = c.items
	c.qualify = p.resolve(s.qualify, &names)
	g.resolveKeys(s.groups, &names)
	c.having = p.resolve(s.having, g.havingScope(names))
	c.resolveOrder(order, &names)
	hasTotals := slices.ContainsFunc(c.expressions(), func(place **tree) bool { return aggregates(*place) })
	if s.groups != nil || s.having != nil || hasTotals {
		g.group()
	}
	c.apply(&c.having)
	c.rewrite(c.attachSubqueries)
	c.computeWindows()
	c.apply(&c.qualify)
	c.explode()
	return c.project(s)
}

// apply filters by HAVING or QUALIFY, which is then done with.
func (c *clauses) apply(condition **tree) {
	if *condition != nil {
		c.refuseRepeatedRandom(*condition, c.items)
		c.where(*condition)
		*condition = nil
	}
}

// resolveItems expands stars and names each entry of SELECT. As in Spark, one may use the names of those before it.
func (c *clauses) resolveItems(items []item, from result, names scope) {
	for _, item := range items {
		if item.value == nil || item.value.IsStar() {
			c.items = append(c.items, c.star(item, from, &names)...)
			continue
		}
		value := c.resolve(item.value, &names)
		c.refuseRepeatedRandom(value, names.last)
		parts := []named{{item.at, defaultName(item), value}}
		if isGenerator(value) {
			parts = c.generatedItems(value)
		}
		if item.names != nil && len(item.names) != len(parts) {
			expr.Refuse(item.at, "this gives %d column(s), but has %d name(s)", len(parts), len(item.names))
		}
		for i, name := range item.names {
			parts[i].name = name
			names.last = append(slices.Clip(names.last), parts[i])
		}
		c.items = append(c.items, parts...)
	}
}

// refuseRepeatedRandom keeps an alias from standing for a second random value.
func (c *clauses) refuseRepeatedRandom(value *tree, earlier []named) {
	for _, other := range earlier {
		random := other.value.Find((*tree).IsRandom)
		if random != nil && value.Find(random.Equal) != nil {
			expr.Refuse(value.At(), "%s is random, and would be drawn again here; compute it in a subquery", other.name)
		}
	}
}

// defaultName is a column's own name, and for any other value its text.
func defaultName(item item) string {
	value := item.value
	for value.Cast() != "" {
		value = value.Args()[0]
	}
	if isTimeWindow(value) {
		return value.Function()
	}
	return cmp.Or(value.Name(), value.Field(), strings.Join(strings.Fields(item.written), " "))
}

func (c *clauses) star(item item, from result, names *scope) []named {
	entries := from.visible()
	if item.value != nil {
		of := item.value.Args()[0]
		entries, _ = divide(from.entries, func(e entry) bool { return e.table != "" && strings.EqualFold(e.table, of.Name()) })
		if entries == nil {
			return c.fields(c.resolve(of, names), item.except)
		}
	}
	for _, name := range item.except {
		unwanted := columnOf(c.resolve(name, &scope{entries: entries}))
		if unwanted == nil {
			expr.Refuse(name.At(), "EXCEPT takes the names of columns here")
		}
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.column == unwanted })
	}
	if len(entries) == 0 {
		expr.Refuse(item.at, "* stands for no column here")
	}
	return each(entries, func(e entry) named { return named{item.at, e.name, e.column.ref(item.at)} })
}

// fields expands the star of a struct.
func (c *clauses) fields(value *tree, except []*tree) []named {
	typ, ok := c.typeOf(value).(*arrow.StructType)
	if !ok {
		expr.Refuse(value.At(), ".* follows a table or a struct, and this is of type %s", schema.TypeName(c.typeOf(value)))
	}
	fields := typ.Fields()
	for _, name := range except {
		i, err := schema.Find(fields, name.Name()+name.Field())
		if err != nil {
			expr.Refuse(name.At(), "%w", err)
		}
		fields = slices.Delete(fields, i, i+1)
	}
	return each(fields, func(f arrow.Field) named { return named{value.At(), f.Name, fieldOf(expr.Field(value, f.Name))} })
}

// numbered returns the entry of SELECT that a whole number stands for, or nil for any other tree.
func (c *clauses) numbered(t *tree) *tree {
	place, err := strconv.Atoi(t.Number())
	if err != nil {
		return nil
	}
	if place < 1 || place > len(c.items) {
		expr.Refuse(t.At(), "SELECT has no column number %d; they run from 1 to %d", place, len(c.items))
	}
	return c.items[place-1].value
}

// resolveOrder resolves ORDER BY, in which the names of SELECT win.
func (c *clauses) resolveOrder(order []ordering, s *scope) {
	names := *s
	names.first, names.last = slices.Concat(c.items, without(s.first, c.items)), nil
	for _, key := range order {
		switch value := c.numbered(key.value); {
		case value != nil:
			c.order = append(c.order, ordering{value, key.direction})
		case len(order) == 1 && strings.EqualFold(key.value.Name(), "all") && names.lookUp(key.value.At(), "all") == nil:
			c.order = each(c.items, func(n named) ordering { return ordering{n.value, key.direction} })
		default:
			c.order = append(c.order, ordering{c.resolve(key.value, &names), key.direction})
		}
	}
}

// without returns the items whose names the others do not have.
func without(items, others []named) []named {
	return slices.DeleteFunc(slices.Clone(items), func(n named) bool {
		return slices.ContainsFunc(others, func(other named) bool { return strings.EqualFold(n.name, other.name) })
	})
}

// project computes the entries of SELECT.
func (c *clauses) project(s *selection) (result, []ordering) {
	var r result
	var values []definition
	var computed []replacement
	own := setOf(c.relation.columns())
	for _, item := range c.items {
		col := columnOf(item.value)
		if !own[col] { // also one of the outer query, which is not null where an outer join makes up a row
			values = append(values, c.define(item.name, item.value))
			col = values[len(values)-1].column
			if s.distinct && arrives(c.relation) {
				col.name = textOf(item.value)
			}
			if len(columnsIn(item.value)) > 0 || item.value.Find((*tree).IsRandom) != nil { // a function may need a constant
				computed = append(computed, replacement{item.value, col.ref(item.at)})
			}
		}
		r.entries = append(r.entries, entry{at: item.at, name: item.name, column: col})
	}
	r.relation = extended(s.at, c.relation, values...)
	selected := each(r.entries, func(e entry) *column { return e.column })
	for i, key := range c.order {
		c.order[i].value = key.value.Rewrite(func(t *tree) *tree { return replaced(computed, t) })
		if s.distinct && !setOf(selected).covers(c.order[i].value) {
			expr.Refuse(key.value.At(), "with DISTINCT, ORDER BY can use only what is selected")
		}
	}
	if s.distinct {
		r.relation = &distinct{unary{s.at, r.relation}, selected}
	}
	return r, c.order
}
