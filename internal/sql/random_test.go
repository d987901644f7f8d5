package sql_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

var (
	randomSeed    = flag.Uint64("seed", 1, "of the random queries")
	randomQueries = flag.Int("queries", 150, "how many random queries to compare")
)

// value is an expression and its kind: n for a whole number, d for a decimal and s for text.
type value struct {
	text string
	kind byte
}

// writer makes random queries that mean the same to Spark and to DuckDB, and that have one right result.
type writer struct {
	*rand.Rand
	names int
	// ctes are the entries of WITH that can be read, each with the columns of a table.
	ctes []string
}

func (w *writer) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

func (w *writer) oneIn(n int) bool { return w.IntN(n) == 0 }

func (w *writer) name(prefix string) string {
	w.names++
	return fmt.Sprint(prefix, w.names)
}

// tableKinds are those of the columns a, b, d and s, which every table has.
const tableKinds = "nnds"

func tableColumns(alias string) (columns []value) {
	for i, name := range []string{"a", "b", "d", "s"} {
		columns = append(columns, value{alias + "." + name, tableKinds[i]})
	}
	return columns
}

func (w *writer) constant(kind byte) string {
	switch kind {
	case 'n':
		return fmt.Sprint(w.IntN(7) - 1)
	case 'd':
		return fmt.Sprintf("%d.%s", w.IntN(4), w.pick("00", "25", "50"))
	}
	return w.pick("'ab'", "'b'", "'ba'", "'c'")
}

func (w *writer) kind() byte { return "nnnds"[w.IntN(5)] }

func (w *writer) column(from []value, kind byte) string {
	for _, i := range w.Perm(len(from)) {
		if from[i].kind == kind {
			return from[i].text
		}
	}
	return w.constant(kind)
}

func (w *writer) value(from []value, kind byte, depth int) string {
	if depth <= 0 || w.oneIn(2) {
		return w.column(from, kind)
	}
	inner := func() string { return w.value(from, kind, depth-1) }
	switch choice := w.IntN(4); {
	case choice == 0:
		return fmt.Sprintf("coalesce(%s, %s)", inner(), w.pick(inner(), w.constant(kind)))
	case choice == 1:
		return fmt.Sprintf("CASE WHEN %s THEN %s%s END", w.condition(from, depth-1), inner(), w.pick("", " ELSE "+inner()))
	case kind == 's':
		return fmt.Sprintf("(%s || %s)", inner(), w.pick(inner(), "'a'"))
	}
	return fmt.Sprintf("(%s %s %s)", inner(), w.pick("+", "-"), w.pick(inner(), w.constant(kind)))
}

func (w *writer) condition(from []value, depth int) string {
	kind := w.kind()
	operand := func() string { return w.value(from, kind, depth-1) }
	switch choice := w.IntN(10); {
	case choice < 2 && depth > 0:
		return fmt.Sprintf("(%s %s %s)", w.condition(from, depth-1), w.pick("AND", "OR"), w.condition(from, depth-1))
	case choice == 2 && depth > 0:
		shared := w.condition(from, 0)
		return fmt.Sprintf("%s(%s AND %s OR %[2]s AND %[4]s)", w.pick("", "NOT "), shared, w.condition(from, 0), w.condition(from, 0))
	case choice == 3:
		return operand() + w.pick(" IS NULL", " IS NOT NULL", " IS NOT NULL")
	case choice == 4:
		return fmt.Sprintf("%s %s (%s, %s)", operand(), w.pick("IN", "NOT IN"), w.constant(kind), w.constant(kind))
	case choice == 5:
		return fmt.Sprintf("(%s %s %s)", operand(), w.pick("IS DISTINCT FROM", "IS NOT DISTINCT FROM"), operand())
	}
	return fmt.Sprintf("%s %s %s", operand(), w.pick("=", "<>", "<>", "<", "<=", ">", ">="), w.pick(operand(), w.constant(kind)))
}

// link is an equality between two sides.
func (w *writer) link(a, b []value) string {
	kind, other := w.kind(), byte(0)
	if kind != 's' && w.oneIn(6) {
		other = 'n' ^ 'd'
	}
	return fmt.Sprintf("(%s %s %s)", w.value(a, kind, w.IntN(4)/3), w.pick("=", "=", "=", "IS NOT DISTINCT FROM"),
		w.column(b, kind^other))
}

func (w *writer) table(depth int) (string, []value) {
	alias, source := w.name("t"), w.pick(append([]string{"big", "big", "big", "small", "small", "small", "small", "tiny"},
		w.ctes...)...)
	switch {
	case depth > 0 && w.oneIn(3):
		source = "(" + w.query(tableKinds, depth-1) + ")"
	case w.oneIn(40):
		source = "blank"
	}
	return source + " AS " + alias + "(a, b, d, s)", tableColumns(alias)
}

func (w *writer) from(depth int) (string, []value) {
	text, columns := w.table(depth)
	for range w.IntN(5) / 2 {
		other, more := w.table(depth)
		on := w.link(columns, more)
		if w.oneIn(3) {
			on += " AND " + w.pick(w.link(columns, more), w.condition(append(more[:4:4], columns...), 1), w.condition(more, 0))
		}
		kind := w.pick("", "", "", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
		text += fmt.Sprintf(" %s JOIN %s ON %s", kind, other, on)
		if kind != "SEMI" && kind != "ANTI" {
			columns = append(columns, more...)
		}
	}
	return text, columns
}

// inner returns the FROM and WHERE of a subquery, which may depend on the outer columns.
func (w *writer) inner(outer []value, depth int, anyCondition bool) (string, []value) {
	text, columns := w.table(depth)
	conditions := []string{w.pick("true", w.condition(columns, 1))}
	if depth > 0 && w.oneIn(4) {
		conditions = append(conditions, w.test(columns, depth-1, true))
	}
	for range w.IntN(5) / 2 {
		conditions = append(conditions, w.link(columns, outer))
	}
	if anyCondition && w.oneIn(3) {
		conditions = append(conditions, w.column(columns, 'n')+w.pick(" <> ", " < ")+w.column(outer, 'n'))
	}
	return " FROM " + text + " WHERE " + strings.Join(conditions, " AND "), columns
}

func (w *writer) total(from []value, kind byte) string {
	argument := w.value(from, kind, 1)
	call := w.pick("min(", "max(") + argument + ")"
	if kind == 'n' && w.oneIn(2) {
		call = w.pick("count(*)", "count("+w.column(from, w.kind())+")", "count(DISTINCT "+argument+")")
	} else if kind != 's' && w.oneIn(2) {
		call = "sum(" + argument + ")"
	}
	if w.oneIn(6) {
		call += " FILTER (WHERE " + w.condition(from, 0) + ")"
	}
	return call
}

func (w *writer) scalar(outer []value, kind byte, depth int) string {
	rest, columns := w.inner(outer, depth, false)
	switch w.IntN(6) {
	case 0:
		return fmt.Sprintf("(SELECT %s%s ORDER BY 1%s LIMIT 1)", w.value(columns, kind, 1), rest, w.pick("", " DESC"))
	case 1:
		return fmt.Sprintf("(SELECT %s%s HAVING count(*) %s 2)", w.total(columns, kind), rest, w.pick("<", ">"))
	}
	return "(SELECT " + w.total(columns, kind) + rest + ")"
}

// test is a condition with a subquery. One that stands alone in WHERE may depend on the outer row in any way.
func (w *writer) test(outer []value, depth int, alone bool) string {
	kind := w.kind()
	switch w.IntN(6) {
	case 0, 1:
		rest, _ := w.inner(outer, depth, alone)
		return w.pick("", "NOT ") + "EXISTS (SELECT 1" + rest + ")"
	case 2, 3:
		rest, columns := w.inner(outer, depth, alone)
		return fmt.Sprintf("%s %s (SELECT %s%s)", w.value(outer, kind, 1), w.pick("IN", "NOT IN"), w.value(columns, kind, 1), rest)
	case 4:
		rest, columns := w.inner(outer, depth, false)
		rest += w.pick("", " GROUP BY "+w.column(columns, 'n'))
		return fmt.Sprintf("%s %s (SELECT %s%s)", w.column(outer, kind), w.pick("IN", "NOT IN"), w.total(columns, kind), rest)
	}
	return w.column(outer, kind) + w.pick(" = ", " < ", " >= ") + w.scalar(outer, kind, depth)
}

// window is a call whose result does not depend on the order of rows that tie.
func (w *writer) window(from []value, kind byte) string {
	partition := w.pick("", "PARTITION BY "+w.column(from, w.kind()))
	order := " ORDER BY " + w.column(from, 'n') + w.pick("", " DESC", " NULLS LAST")
	if kind == 'n' && w.oneIn(2) {
		return w.pick("rank()", "dense_rank()") + " OVER (" + partition + order + ")"
	}
	frame := w.pick("", order, order+" RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING")
	return strings.Replace(w.total(from, kind), "(DISTINCT ", "(", 1) + " OVER (" + partition + frame + ")"
}

func (w *writer) selection(kinds string, depth int) string {
	from, columns := w.from(depth)
	text := " FROM " + from + " WHERE " + w.pick("true", "true", w.condition(columns, 2))
	switch choice := w.IntN(8); {
	case depth > 0 && choice < 2:
		text += " AND " + w.test(columns, depth-1, true)
	case depth > 0 && choice == 2:
		text += " AND (" + w.test(columns, depth-1, false) + " OR " + w.condition(columns, 0) + ")"
	}
	if w.oneIn(3) {
		first, second := w.column(columns, 'n'), w.column(columns, 's')
		text += " GROUP BY " + fmt.Sprintf(w.pick("%s, %s", "%s, %s", "%s, ROLLUP (%s)", "GROUPING SETS ((%s), (%s))"), first, second)
		rows := columns
		columns = []value{{first, 'n'}, {second, 's'}, {w.total(rows, 'n'), 'n'}, {w.total(rows, 'd'), 'd'}}
		text += w.pick("", "", " HAVING "+w.condition(columns, 1))
		depth = 0
	}
	var items []string
	for i := range kinds {
		item := w.value(columns, kinds[i], 1)
		switch choice := w.IntN(16); {
		case choice == 0:
			item = w.window(columns, kinds[i])
		case choice == 1 && depth > 0:
			item = w.scalar(columns, kinds[i], depth-1)
		case choice == 2 && depth > 0 && kinds[i] == 'n':
			item = "CAST(" + w.test(columns, depth-1, false) + " AS int)"
		}
		if kinds[i] == 'n' {
			item = "CAST(" + item + " AS bigint)" // DuckDB's sums are wider still
		}
		items = append(items, fmt.Sprint(item, " AS c", i))
	}
	if w.oneIn(10) {
		text += " QUALIFY rank() OVER (PARTITION BY " + w.column(columns, 's') + " ORDER BY " + w.column(columns, 'n') + ") <= 2"
	}
	return "SELECT " + w.pick("", "", "", "DISTINCT ") + strings.Join(items, ", ") + text
}

func (w *writer) query(kinds string, depth int) string {
	text := w.selection(kinds, depth)
	if w.oneIn(6) {
		text += w.pick(" UNION ", " UNION ALL ", " EXCEPT ", " EXCEPT ALL ", " INTERSECT ", " INTERSECT ALL ") +
			w.selection(kinds, depth-1)
	}
	if w.oneIn(6) {
		text += " ORDER BY " + w.pick("c0, ", "c0 DESC, ", "c0 NULLS LAST, ") + "c0, c1, c2, c3"[:4*len(kinds)-2]
		text += fmt.Sprintf(" LIMIT %d%s", w.IntN(20), w.pick("", " OFFSET 3"))
	}
	return text
}

func (w *writer) statement() string {
	w.ctes = nil
	with := ""
	if w.oneIn(4) {
		with, w.ctes = "WITH shared AS ("+w.query(tableKinds, 0)+") ", []string{"shared", "shared", "shared"}
	}
	return with + w.query(tableKinds[:1+w.IntN(4)], 2)
}

func TestRandomQueriesGiveWhatDuckDBGives(t *testing.T) {
	requireDuckDB(t)
	f, w := newFolder(t), &writer{Rand: rand.New(rand.NewPCG(*randomSeed, 0))}
	script, inputs := "", "components:\n"
	for i, name := range []string{"blank", "tiny", "small", "big"} {
		rows := "a,b,d,s\n"
		for range []int{0, 3, 12, 60}[i] {
			for i := range tableKinds {
				if !w.oneIn(8) {
					rows += strings.Trim(w.constant(tableKinds[i]), "'")
				}
				rows += ",,,\n"[i : i+1]
			}
		}
		f.write(name+".csv", strings.ReplaceAll(rows, "\n,,,\n", "\n1,,,\n"))
		script += fmt.Sprintf("CREATE TABLE %s (a int, b bigint, d decimal(6,2), s text); COPY %[1]s FROM '%[1]s.csv' (HEADER);\n",
			name)
		inputs += fmt.Sprintf("  %s: {type: file_input, path: %[1]s.csv, allow_empty: true, schema: {a: int, b: long, "+
			"d: 'decimal(6,2)', s: string}}\n", name)
	}
	queries := make([]string, *randomQueries)
	for i := range queries {
		queries[i] = w.statement()
		script += fmt.Sprintf("COPY (%s) TO '%d.csv';\n", queries[i], i)
	}
	f.duckdb(script)
	const small, spilling = "batch: {rows: 7}\n", "memory: 1KiB\n"
	withRows := 0
	for i, query := range queries {
		if _, err := os.Stat(f.path(fmt.Sprint(i, ".csv"))); err != nil {
			continue // DuckDB cannot decorrelate every join
		}
		want := f.table(fmt.Sprint(i, ".csv"))
		withRows += min(len(want)-1, 1)
		job := inputs + queryEntry(query) + "  out: {type: file_output, from: q, path: out.csv}\n"
		f.expectSameEverywhere(job, nil, []setup{{small, 1 + i%2*7}, {small + spilling, 8 - i%2*7}}, want, false)
	}
	if withRows < len(queries)/3 {
		t.Errorf("only %d of %d queries have any rows", withRows, len(queries))
	}
}
