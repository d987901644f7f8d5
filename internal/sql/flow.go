package sql

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/internal/expr"
)

// flow is the rows at one point of a plan: the ports that give them, and the names of their columns.
type flow struct {
	links []string
	names map[*column]string
	// taken has all their names in lower case, also those of columns that the query does not use.
	taken map[string]bool
	// updates says that a row may take the place of an earlier one.
	updates bool
	lag     lag
}

// lag says by how much a join of streams has put event times out of order. It gives its rows in the order of one time.
type lag struct {
	most    time.Duration
	inOrder *column
}

// of returns the lag of one time.
func (l lag) of(t *tree) time.Duration {
	if l.inOrder != nil && columnOf(t) == l.inOrder {
		return 0
	}
	return l.most
}

func newFlow() *flow { return &flow{names: map[*column]string{}, taken: map[string]bool{}} }

func (f *flow) clone() *flow {
	return &flow{f.links, maps.Clone(f.names), maps.Clone(f.taken), f.updates, f.lag}
}

// otherSide is the name under which a join's condition reads its table, and so that of no column.
const otherSide = "with"

func isReserved(name string) bool {
	return strings.HasSuffix(name, variableSuffix) || strings.EqualFold(name, otherSide)
}

// add gives a column a name that is free.
func (f *flow) add(c *column) string {
	name := c.name
	for n := 2; f.taken[strings.ToLower(name)] || isReserved(name); n++ {
		name = c.name + "_" + strconv.Itoa(n)
	}
	f.set(c, name)
	return name
}

func (f *flow) set(c *column, name string) { f.names[c], f.taken[strings.ToLower(name)] = name, true }

// print returns an expression as a step that reads these rows must have it.
func (f *flow) print(t *tree) string { return f.printBefore(t, "") }

// printBefore adds some words. Steps take a text that spells a column's name for that column, so it brackets any other
// that does.
func (f *flow) printBefore(t *tree, words string) string {
	text := printOver(t, f, nil)
	for (columnOf(t) == nil || words != "") && f.taken[strings.ToLower(strings.Trim(text+words, "`"))] {
		text = "(" + text + ")"
	}
	return text + words
}

// printOver is print for the condition of a join, which reads the rows of its other side too.
func printOver(t *tree, f, with *flow) string {
	lost := t.Find(func(part *tree) bool {
		c := columnOf(part)
		return c != nil && f.names[c] == "" && (with == nil || with.names[c] == "")
	})
	if lost != nil {
		expr.Refuse(lost.At(), "a subquery cannot use the column %q here: it may compare the columns of the query just "+
			"around it in its WHERE, "+
			"outside any UNION or outer join, and after a GROUP BY only those that are grouped by", columnOf(lost).name)
	}
	return t.Print(func(target any) string {
		if name := f.names[target.(*column)]; name != "" {
			return expr.QuoteName(name)
		}
		return otherSide + "." + expr.QuoteName(with.names[target.(*column)])
	})
}

func (f *flow) printAll(trees []*tree) []string { return each(trees, f.print) }

func (f *flow) printOrder(order []ordering) []string {
	return each(order, func(key ordering) string {
		words := ""
		if key.descending {
			words = " desc"
		}
		switch {
		case key.nullsLast && !key.descending:
			words += " nulls last"
		case !key.nullsLast && key.descending:
			words += " nulls first"
		}
		return f.printBefore(key.value, words)
	})
}

// with returns the set with the columns that some trees read.
func (s columnSet) with(trees ...*tree) columnSet {
	wider := maps.Clone(s)
	maps.Copy(wider, setOf(columnsIn(trees...)))
	return wider
}

// of returns the members of the set that a relation has, in its order.
func (s columnSet) of(r relation) []*column {
	seen := columnSet{}
	return slices.DeleteFunc(slices.Clone(r.columns()), func(c *column) bool {
		unwanted := !s[c] || seen[c]
		seen[c] = true
		return unwanted
	})
}

// only returns the definitions of the members.
func (s columnSet) only(definitions []definition) []definition {
	wanted, _ := divide(definitions, func(d definition) bool { return s[d.column] })
	return wanted
}
