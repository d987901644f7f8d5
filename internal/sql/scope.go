package sql

import (
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// entry is a name for a column.
type entry struct {
	at          int
	table, name string
	column      *column
	// hidden says that it can be named only with its table, as after USING.
	hidden bool
}

// result is a relation with the names of the columns that a query can use.
type result struct {
	relation
	entries []entry
}

func (r result) visible() []entry {
	return slices.DeleteFunc(slices.Clone(r.entries), func(e entry) bool { return e.hidden })
}

func refsOf(entries []entry) []*tree {
	return each(entries, func(e entry) *tree { return e.column.ref(e.at) })
}

// named is an expression with a name, such as an entry of SELECT.
type named struct {
	at    int
	name  string
	value *tree
}

// scope is what the names in an expression can mean.
type scope struct {
	entries []entry
	// Outside aggregate functions, first wins over the entries. Last counts only where those have nothing.
	first, last []named
	windows     map[string]*window
	// variables are those of the enclosing lambdas.
	variables []string
	outer     *scope
}

// matching returns the items that have a name exactly, or else those that have it in another case.
func matching[T any](items []T, name string, nameOf func(T) string) []T {
	similar, _ := divide(items, func(item T) bool { return strings.EqualFold(nameOf(item), name) })
	if exact, _ := divide(similar, func(item T) bool { return nameOf(item) == name }); exact != nil {
		return exact
	}
	return similar
}

// find returns the column with a name, in the given table unless that is empty, or nil.
func find(entries []entry, at int, table, name string) *column {
	candidates, _ := divide(entries, func(e entry) bool {
		return strings.EqualFold(e.name, name) && (table == "" && !e.hidden || table != "" && strings.EqualFold(e.table, table))
	})
	if candidates == nil {
		return nil
	}
	// Letter case tells apart the columns of one table, as in any expression, but not those of two.
	if !slices.ContainsFunc(candidates, func(e entry) bool { return e.table != candidates[0].table }) {
		candidates = matching(candidates, name, func(e entry) string { return e.name })
	}
	for _, other := range candidates {
		switch first := candidates[0]; {
		case other.column == first.column:
		case other.table != first.table && other.table != "" && first.table != "":
			expr.Refuse(at, "both %s and %s have a column %q; write %[1]s.%[4]s or %[2]s.%[4]s", first.table, other.table, name,
				expr.QuoteName(name))
		default:
			expr.Refuse(at, "there are several columns %q; give them or their tables other names with AS", name)
		}
	}
	return candidates[0].column
}

func findNamed(items []named, at int, name string) *tree {
	found := matching(items, name, func(n named) string { return n.name })
	if found == nil {
		return nil
	}
	if slices.ContainsFunc(found, func(n named) bool { return !n.value.Equal(found[0].value) }) {
		expr.Refuse(at, "SELECT has several columns %q; give them other names", name)
	}
	return found[0].value
}

// lookUp returns what a name means in this query, or nil.
func (s *scope) lookUp(at int, name string) *tree {
	if value := findNamed(s.first, at, name); value != nil {
		return value
	}
	if c := find(s.entries, at, "", name); c != nil {
		return c.ref(at)
	}
	return findNamed(s.last, at, name)
}

// Lambda variables get a suffix, so that no step's name for a column can hide one or be hidden by one.
const variableSuffix = "__"

func (s *scope) variable(t *tree) *tree {
	if slices.ContainsFunc(s.variables, func(name string) bool { return strings.EqualFold(name, t.Name()) }) {
		return expr.Name(t.At(), t.Name()+variableSuffix)
	}
	return nil
}

func (s *scope) name(t *tree) *tree {
	if variable := s.variable(t); variable != nil {
		return variable
	}
	var known []string
	for level := s; level != nil; level = level.outer {
		if value := level.lookUp(t.At(), t.Name()); value != nil {
			return value
		}
		known = slices.Concat(known, each(level.entries, func(e entry) string { return e.name }),
			each(slices.Concat(level.first, level.last), func(n named) string { return n.name }))
	}
	if lower := strings.ToLower(t.Name()); lower == "current_date" || lower == "current_timestamp" {
		return expr.Function(t.At(), lower)
	}
	slices.Sort(known)
	expr.Refuse(t.At(), "%w", schema.Unknown("column", t.Name(), slices.Compact(known)))
	return nil
}

// qualified resolves table.column. It returns nil if what stands before the dot is a value, such as a struct.
func (s *scope) qualified(t *tree) *tree {
	before := t.Args()[0]
	table := before.Name()
	if table == "" || s.variable(before) != nil {
		return nil
	}
	var tables, columns []string
	for level := s; level != nil; level = level.outer {
		if c := find(level.entries, before.At(), table, t.Field()); c != nil {
			return c.ref(before.At())
		}
		for _, e := range level.entries {
			if strings.EqualFold(e.table, table) {
				columns = append(columns, e.name)
			} else if e.table != "" && !slices.Contains(tables, e.table) {
				tables = append(tables, e.table)
			}
		}
		if value := level.lookUp(before.At(), table); value != nil && (columns == nil || mayHaveFields(value)) {
			return nil
		}
	}
	if columns != nil {
		expr.Refuse(t.At(), "in %s: %w", table, schema.Unknown("column", t.Field(), columns))
	}
	expr.Refuse(before.At(), "%w", schema.Unknown("table", table, tables))
	return nil
}

func mayHaveFields(t *tree) bool { return columnOf(t) == nil || arrow.IsNested(columnOf(t).typ.ID()) }

// resolve replaces the names in an expression, which may be nil, by what they mean, and binds its subqueries.
func (p *planner) resolve(t *tree, s *scope) *tree {
	if t == nil {
		return nil
	}
	resolved := t.Rewrite(p.resolver(s))
	p.count(resolved)
	return resolved
}

func (p *planner) resolver(s *scope) func(*tree) *tree {
	var replace func(*tree) *tree
	replace = func(t *tree) *tree {
		text, doubleQuoted := t.Text()
		switch {
		case t.Name() != "":
			return s.name(t)
		case t.Field() != "":
			if c := s.qualified(t); c != nil {
				return c
			}
			return fieldOf(t.RewriteParts(replace))
		case doubleQuoted && slices.ContainsFunc(s.entries, func(e entry) bool { return strings.EqualFold(e.name, text) }):
			expr.Refuse(t.At(), "double quotes make text; write `%s` for the column, or '%[1]s' for the text", text)
		case t.IsStar() && len(t.Args()) > 0:
			expr.Refuse(t.At(), "a table's * stands alone in SELECT")
		case t.IsLambda():
			inner := *s
			inner.variables = slices.Concat(s.variables, each(t.Args()[:len(t.Args())-1], (*tree).Name))
			return t.RewriteParts(p.resolver(&inner))
		case t.Function() == "struct":
			return nameFields(t.WithArgs(slices.Concat(each(t.Args(), s.starFields)...)...)).RewriteParts(replace)
		case isPercentile(t), t.Operator() == over && isPercentile(t.Args()[0]):
			return p.percentile(t, s).Rewrite(replace)
		case t.Operator() == over:
			return p.resolveWindow(t, s)
		case t.IsAggregate() || t.Function() != "" && t.Target() != nil:
			return p.resolveCall(t, s)
		case len(t.Args()) > 0 && t.Args()[0].Operator() == expr.Row && t.Operator() != expr.InQuery:
			return compareRows(t).Rewrite(replace)
		case t.Operator() == expr.InQuery:
			values := each(rowOf(t.Args()[0]), func(value *tree) *tree { return value.Rewrite(replace) })
			return t.WithArgs(append(values, t.Args()[1].Rewrite(replace))...)
		case t.Operator() == expr.Row:
			refuseRow(t)
		}
		if q, ok := t.Target().(*query); ok {
			return p.bindSubquery(q, s)
		}
		return nil
	}
	return replace
}

// fieldOf takes a field straight from a call of struct, so that window.start is the column window_start.
func fieldOf(t *tree) *tree {
	if of := t.Args()[0]; of.Function() == "struct" {
		if found := matching(of.Args(), t.Field(), (*tree).Alias); len(found) == 1 && columnOf(found[0]) != nil {
			return found[0]
		}
	}
	return t
}

// starFields returns the columns that an argument of struct stands for if it is a star, and otherwise the argument.
func (s *scope) starFields(arg *tree) []*tree {
	if !arg.IsStar() {
		return []*tree{arg}
	}
	entries, _ := divide(s.entries, func(e entry) bool {
		if len(arg.Args()) == 0 {
			return !e.hidden
		}
		return e.table != "" && strings.EqualFold(e.table, arg.Args()[0].Name())
	})
	if entries == nil {
		expr.Refuse(arg.At(), "* stands for no column here")
	}
	return each(entries, func(e entry) *tree { return e.column.ref(arg.At()).WithAlias(e.name) })
}

// nameFields fixes the names of a struct's fields, which would otherwise follow those that a step gives to columns.
func nameFields(call *tree) *tree {
	args := slices.Clone(call.Args())
	for i, arg := range args {
		if name := arg.Name() + arg.Field(); arg.Alias() == "" && name != "" {
			args[i] = arg.WithAlias(name)
		} else if arg.Alias() == "" {
			args[i] = arg.WithAlias("col" + strconv.Itoa(i+1))
		}
	}
	return call.WithArgs(args...)
}

// compareRows writes out (a, b) = (c, d) and (a, b) IN ((1, 2), (3, 4)).
func compareRows(t *tree) *tree {
	if !slices.Contains([]string{"=", "<>", "!=", "<=>", "in"}, t.Operator()) {
		refuseRow(t.Args()[0])
	}
	name := "="
	if t.Operator() == "<=>" {
		name = "<=>"
	}
	either := chain("or", each(t.Args()[1:], func(other *tree) *tree {
		return chain("and", pairs(name, rowOf(t.Args()[0]), rowOf(other))...)
	})...)
	if t.Operator() == "<>" || t.Operator() == "!=" {
		return not(either)
	}
	return either
}

func refuseRow(t *tree) {
	expr.Refuse(t.At(), "a row of values goes with =, <> and IN; for one value with fields, write struct(...)")
}

// pairs compares two rows value by value.
func pairs(name string, a, b []*tree) (comparisons []*tree) {
	if len(a) != len(b) {
		expr.Refuse(b[0].At(), "%d value(s) are compared with %d; both sides need the same number", len(a), len(b))
	}
	for i := range a {
		comparisons = append(comparisons, op(name, a[i], b[i]))
	}
	return comparisons
}

// resolveCall resolves an aggregate function, whose arguments are over the rows of FROM.
func (p *planner) resolveCall(call *tree, s *scope) *tree {
	rows := *s
	rows.first, rows.last = nil, slices.Concat(s.last, s.first)
	order, ordered := call.Target().(*callOrder)
	switch {
	case !ordered:
	case !call.IsAggregate():
		expr.Refuse(call.At(), "ORDER BY goes with functions such as string_agg and collect_list, not with %s", call.Function())
	default:
		call = call.WithTarget(&callOrder{p.resolveOrder(order.keys, &rows)})
	}
	return call.RewriteParts(p.resolver(&rows))
}

func (p *planner) resolveOrder(order []ordering, s *scope) []ordering {
	return each(order, func(o ordering) ordering { return ordering{p.resolve(o.value, s), o.direction} })
}
