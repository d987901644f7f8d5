package sql

import (
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/expr"
)

// parser reads the clauses of a query, and leaves its expressions to the parser that it embeds.
type parser struct {
	expr.Parser
	// ctes are the entries of WITH that can be named here, the innermost last.
	ctes   []*cte
	tables []Mention
	// combined counts the set operations.
	combined int
}

var (
	queryStarts  = []string{"select", "with", "values"}
	setOperators = []string{"union", "intersect", "except", "minus"}
	// clauseWords cannot be an alias without AS.
	clauseWords = slices.Concat(setOperators,
		strings.Fields("select from where group having window qualify order limit offset sort cluster distribute fetch"))
)

// list parses items with commas between them.
func list[T any](p *parser, parse func() T) []T {
	items := []T{parse()}
	for p.Accept(",") {
		items = append(items, parse())
	}
	return items
}

func bracketedList[T any](p *parser, parse func() T) []T {
	p.Expect("(")
	items := list(p, parse)
	p.Expect(")")
	return items
}

// SeesQuery implements [expr.Grammar]. It tells (SELECT 1) UNION ... from (SELECT 1) + 2 by what follows the brackets.
func (p *parser) SeesQuery() bool {
	ahead, depth := p.Ahead(), 0
	for ahead.Accept("(") {
		depth++
	}
	if !ahead.Sees(queryStarts...) {
		return false
	}
	if ahead.Accept("values") && (ahead.Sees(")", ",", ".", "[", "=") || ahead.Ended()) { // a column of that name
		return false
	}
	for open := depth; depth > 0 && !ahead.Ended(); {
		switch {
		case ahead.Accept("("):
			open++
		case !ahead.Accept(")"):
			ahead.Take()
		case open > depth:
			open--
		case !ahead.Sees(")", "order", "limit") && !ahead.Sees(setOperators...):
			return false
		default:
			open, depth = open-1, depth-1
		}
	}
	return true
}

// Query implements [expr.Grammar].
func (p *parser) Query() *tree {
	q := p.query()
	return expr.Ref(q.at, q, nil)
}

func (p *parser) query() *query {
	q := &query{at: p.At()}
	outer := p.ctes
	if p.Accept("with") {
		if p.Sees("recursive") {
			expr.Refuse(p.At(), "a query cannot be recursive; join the table to itself once for each level")
		}
		q.with = list(p, func() *cte { return p.cte(len(outer)) })
	}
	q.body = p.setOperations(p.intersections, "union", "except", "minus")
	if p.Sees("sort", "cluster", "distribute") {
		expr.Refuse(p.At(), "a query's rows are not in partitions; use ORDER BY, or leave this out")
	}
	q.order = p.orderBy()
	if p.Accept("limit") && !p.Accept("all") {
		q.limit = p.Expression()
	}
	if p.Accept("offset") {
		q.offset = p.Expression()
	}
	p.ctes = outer
	return q
}

// cte parses an entry of a WITH whose earlier entries start at an index of p.ctes.
func (p *parser) cte(siblings int) *cte {
	entry := &cte{alias: alias{at: p.At()}}
	entry.name = p.Name()
	if slices.ContainsFunc(p.ctes[siblings:], func(other *cte) bool { return strings.EqualFold(other.name, entry.name) }) {
		expr.Refuse(entry.at, "WITH has %s already; give this one another name", entry.name)
	}
	if p.Sees("(") {
		entry.columns = bracketedList(p, p.Name)
	}
	p.Expect("as", "(")
	entry.query = p.closedQuery()
	p.ctes = append(slices.Clip(p.ctes), entry)
	return entry
}

// closedQuery parses a query and the bracket that follows it.
func (p *parser) closedQuery() (q *query) {
	p.Nested(func() { q = p.query() })
	p.Expect(")")
	return q
}

func (p *parser) intersections() any { return p.setOperations(p.term, "intersect") }

func (p *parser) setOperations(operand func() any, names ...string) any {
	body := operand()
	for p.Sees(names...) {
		operation := &setOperation{at: p.At(), left: body}
		p.combined++
		if p.combined == maxSteps {
			expr.Refuse(operation.at, "this combines more queries than the limit of %d; for constant rows, use VALUES", maxSteps)
		}
		operation.name = strings.Replace(strings.ToLower(p.Take()), "minus", "except", 1)
		operation.all = p.Accept("all")
		if !operation.all {
			p.Accept("distinct")
		}
		operation.right = operand()
		body = operation
	}
	return body
}

func (p *parser) term() any {
	switch {
	case p.Accept("("):
		return p.closedQuery()
	case p.Sees("values"):
		return p.values()
	case p.Sees("insert", "update", "delete", "merge", "create", "drop"):
		expr.Refuse(p.At(), "a sql component only selects rows; to write them, link an output to it")
	}
	return p.selection()
}

func (p *parser) values() *valuesList {
	values := &valuesList{at: p.At()}
	p.Expect("values")
	values.rows = list(p, func() []*tree { return rowOf(p.Expression()) })
	return values
}

func (p *parser) selection() *selection {
	s := &selection{at: p.At()}
	p.Expect("select")
	s.distinct = p.Accept("distinct")
	if s.distinct && p.Sees("on") {
		expr.Refuse(p.At(), "for one row of each key, write QUALIFY row_number() OVER (PARTITION BY key ORDER BY ...) = 1")
	} else if !s.distinct {
		p.Accept("all")
	}
	s.items = list(p, p.item)
	if p.Accept("from") {
		s.from = p.from()
	}
	s.where = p.condition("where")
	if p.Sees("group") {
		s.groups = p.groupBy()
	}
	s.having = p.condition("having")
	s.windows = p.namedWindows()
	s.qualify = p.condition("qualify")
	if s.windows == nil {
		s.windows = p.namedWindows()
	}
	return s
}

func (p *parser) condition(word string) *tree {
	if !p.Accept(word) {
		return nil
	}
	return p.Expression()
}

// item parses an entry of SELECT. The value of a lone star is nil.
func (p *parser) item() item {
	entry := item{at: p.At()}
	if !p.Accept("*") {
		entry.value = p.Expression()
	}
	entry.written = p.Since(entry.at)
	switch {
	case entry.value == nil || entry.value.IsStar():
		entry.except = p.exceptions()
	case p.Accept("as"):
		entry.names = p.names()
	case p.SeesName() && !p.Sees(clauseWords...) && !p.Sees("for"):
		entry.names = p.names()
	}
	return entry
}

func (p *parser) names() []string {
	switch {
	case p.Sees("("):
		return bracketedList(p, p.Name)
	case p.SeesText():
		expr.Refuse(p.At(), "quotes make text; an unusual name goes in backticks")
	}
	return []string{p.Name()}
}

// exceptions parses the EXCEPT (a, b) that may follow a star.
func (p *parser) exceptions() []*tree {
	ahead := p.Ahead()
	if !ahead.Accept("except", "(") || ahead.Sees(queryStarts...) || ahead.Sees("(") {
		return nil
	}
	p.Take()
	return bracketedList(p, p.Expression)
}

// maxGroupingSets is Spark's limit too.
const maxGroupingSets = 4096

func (p *parser) groupBy() *groupBy {
	g := &groupBy{at: p.At(), sets: [][]*tree{nil}}
	p.Expect("group", "by")
	g.all = p.Accept("all")
	if g.all {
		return g
	}
	for _, choices := range list(p, func() [][]*tree { return p.groupingElement(g) }) {
		g.sets = g.combine(g.sets, choices)
	}
	for _, word := range []string{"rollup", "cube"} {
		if !g.several && p.Accept("with", word) {
			g.sets = g.subtotals(word, slices.Collect(slices.Chunk(g.sets[0], 1)))
		}
	}
	return g
}

// groupingElement returns the sets of keys that one entry of GROUP BY stands for.
func (p *parser) groupingElement(g *groupBy) (sets [][]*tree) {
	keys := func() []*tree {
		if p.Accept("(", ")") {
			return nil
		}
		return rowOf(p.Expression())
	}
	switch {
	case p.Ahead().Accept("rollup", "("), p.Ahead().Accept("cube", "("):
		word := strings.ToLower(p.Take())
		return g.subtotals(word, bracketedList(p, keys))
	case p.Accept("grouping", "sets"):
		g.several = true
		p.Nested(func() { sets = slices.Concat(bracketedList(p, func() [][]*tree { return p.groupingElement(g) })...) })
		return sets
	}
	return [][]*tree{keys()}
}

// subtotals returns the sets of a ROLLUP or CUBE.
func (g *groupBy) subtotals(word string, keys [][]*tree) (sets [][]*tree) {
	g.several = true
	if word == "rollup" {
		for n := len(keys); n >= 0; n-- {
			sets = append(sets, slices.Concat(keys[:n]...))
		}
		return sets
	}
	sets = [][]*tree{nil}
	for _, key := range keys {
		sets = g.combine(sets, [][]*tree{key, nil})
	}
	return sets
}

func (g *groupBy) combine(first, second [][]*tree) (sets [][]*tree) {
	if len(first)*len(second) > maxGroupingSets {
		expr.Refuse(g.at, "this makes more grouping sets than the limit of %d; list those that you need in GROUPING SETS",
			maxGroupingSets)
	}
	for _, a := range first {
		for _, b := range second {
			sets = append(sets, slices.Concat(a, b))
		}
	}
	return sets
}

func (p *parser) orderBy() []ordering {
	if !p.Accept("order") {
		return nil
	}
	p.Expect("by")
	return list(p, func() ordering {
		key := ordering{value: p.Expression()}
		key.descending = !p.Accept("asc") && p.Accept("desc")
		key.nullsLast = p.Accept("nulls", "last") || !p.Accept("nulls", "first") && key.descending
		return key
	})
}

// Ordering implements [expr.Grammar].
func (p *parser) Ordering() any {
	if !p.Sees("order") {
		p.Expected("ORDER BY")
	}
	return &callOrder{p.orderBy()}
}

// over is the operator of a call with OVER. Its operands are the call and its *window.
// Once it is bound, the keys of the partition and of the order follow them.
const over = "over"

// Over implements [expr.Grammar].
func (p *parser) Over(call *tree) *tree {
	w := p.window()
	return expr.Operator(call.At(), over, call, expr.Ref(w.at, w, nil))
}

func (p *parser) window() *window {
	w := &window{at: p.At()}
	if !p.Accept("(") {
		w.base = p.Name()
		return w
	}
	if p.SeesName() && !p.Sees("partition", "order", "rows", "range", "groups") {
		w.base = p.Name()
	}
	if p.Accept("partition") {
		p.Expect("by")
		w.partition = list(p, p.Expression)
	}
	w.order = p.orderBy()
	w.frame = p.Frame()
	p.Expect(")")
	return w
}

func (p *parser) namedWindows() map[string]*window {
	if !p.Accept("window") {
		return nil
	}
	windows := map[string]*window{}
	for more := true; more; more = p.Accept(",") {
		at, name := p.At(), strings.ToLower(p.Name())
		if windows[name] != nil {
			expr.Refuse(at, "WINDOW has %s already; give this one another name", name)
		}
		p.Expect("as")
		windows[name] = p.window().within(windows)
	}
	return windows
}
