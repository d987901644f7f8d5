package sql

import (
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/expr"
)

// joinWords cannot be a table's alias without AS, any more than clauseWords.
var joinWords = strings.Fields("join inner left right full outer cross semi anti natural asof on using lateral pivot unpivot")

// maxTables bounds the work of ordering joins.
const maxTables = 200

// from parses tables with commas between them. As in Spark, and unlike the standard, a comma binds as tightly as JOIN.
func (p *parser) from() any {
	source := p.joins(p.table(nil))
	for p.Sees(",") {
		at := p.At()
		p.Take()
		if p.seesGenerator() {
			source = p.joins(p.table(source))
		} else {
			source = p.joins(&joined{at: at, kind: inner, left: source, right: p.table(nil)})
		}
	}
	return source
}

// joins parses whatever builds on a table.
func (p *parser) joins(source any) any {
	for {
		switch at := p.At(); {
		case p.Accept("lateral", "view"):
			source = p.lateralView(source)
		case p.Accept("pivot"):
			source = p.aliased(p.pivot(at, source))
		case p.Accept("unpivot"):
			source = p.aliased(p.unpivot(at, source))
		case p.Sees("join", "inner", "left", "right", "full", "cross", "semi", "anti", "natural", "asof"):
			source = p.join(source)
		default:
			return source
		}
	}
}

func (p *parser) join(source any) any {
	j := &joined{at: p.At(), left: source, kind: inner}
	j.natural = p.Accept("natural")
	j.asOf = p.Accept("asof")
	crossed := p.Accept("cross")
	switch {
	case crossed, p.Accept("inner"):
	case p.Accept("semi"), p.Accept("left", "semi"):
		j.kind = semi
	case p.Accept("anti"), p.Accept("left", "anti"):
		j.kind = anti
	case p.Sees("left", "right", "full"):
		j.kind = joinKind(strings.ToLower(p.Take()))
		p.Accept("outer")
	}
	p.Expect("join")
	if p.seesGenerator() {
		return p.joinGenerator(j)
	}
	j.right = p.table(nil)
	switch {
	case j.natural:
	case p.Accept("on"):
		j.on = p.Expression()
	case p.Accept("using"):
		j.using = bracketedList(p, func() *tree { return expr.Name(p.At(), p.Name()) })
	case !crossed:
		p.Expected("ON or USING (for every pair of rows, write CROSS JOIN)")
	}
	return j
}

func (p *parser) joinGenerator(j *joined) any {
	if j.kind != inner && j.kind != left || j.natural || j.asOf {
		expr.Refuse(j.at, "the elements of a list go with CROSS JOIN or LEFT JOIN")
	}
	l := p.table(j.left).(*lateral)
	l.keepEmpty = j.kind == left
	if p.Accept("on") && !p.Accept("true") {
		expr.Refuse(p.At(), "the elements of a list are joined ON TRUE; put this condition in WHERE")
	}
	return l
}

func (p *parser) seesGenerator() bool {
	ahead := p.Ahead()
	ahead.Accept("lateral")
	if !ahead.Sees(generators...) && !ahead.Sees("unnest") {
		return false
	}
	ahead.Take()
	return ahead.Sees("(")
}

// table parses one table. If that is a call such as explode(list), it gives rows for each of before.
func (p *parser) table(before any) any {
	switch {
	case p.seesGenerator():
		p.Accept("lateral")
		l := &lateral{source: before, call: p.Expression()}
		l.alias = p.alias()
		return l
	case p.Sees("lateral"):
		expr.Refuse(p.At(), "LATERAL goes with explode; write a subquery that depends on each row in SELECT or WHERE")
	case p.Ahead().Accept("range", "("):
		table := &numbers{at: p.At()}
		p.Take()
		table.args = bracketedList(p, p.Expression)
		return p.aliased(table)
	case p.Sees("values"):
		return p.aliased(&query{at: p.At(), body: p.values()})
	case !p.Accept("("):
		return p.aliased(p.tableName())
	case p.SeesQuery():
		return p.aliased(p.closedQuery())
	}
	var source any
	p.Nested(func() { source = p.from() })
	p.Expect(")")
	return p.aliased(source)
}

func (p *parser) tableName() *tableName {
	t := &tableName{at: p.At()}
	if p.SeesText() {
		expr.Refuse(t.at, "a table is a component of the job, such as a file_input, and its name goes in backticks if it is unusual")
	} else if !p.SeesName() || p.Sees("select", "where") {
		p.Expected("the name of a component")
	}
	t.name = p.Name()
	switch {
	case p.Accept("."):
		t.name += "." + p.Name()
	case p.Sees("-"):
		expr.Refuse(t.at, "a name with a hyphen goes in backticks")
	case p.Sees("("):
		expr.Refuse(t.at, "%s is no function that gives rows; a table is a component of the job, a query, VALUES, range or explode",
			t.name)
	}
	for _, entry := range slices.Backward(p.ctes) {
		if strings.EqualFold(entry.name, t.name) {
			t.cte = entry
			entry.uses++
			return t
		}
	}
	if !slices.ContainsFunc(p.tables, func(m Mention) bool { return m.Name == t.name }) {
		p.tables = append(p.tables, Mention{t.name, t.at})
	}
	return t
}

func (p *parser) alias() alias {
	a := alias{at: p.At()}
	if p.Accept("as") || p.SeesName() && !p.Sees(clauseWords...) && !p.Sees(joinWords...) {
		a.name = p.Name()
		if p.Sees("(") {
			a.columns = bracketedList(p, p.Name)
		}
	}
	return a
}

func (p *parser) aliased(source any) any {
	if a := p.alias(); a.name != "" {
		return &aliased{a, source}
	}
	return source
}

// lateralView parses what follows LATERAL VIEW: [OUTER] explode(list) [table] [AS column, ...].
func (p *parser) lateralView(source any) *lateral {
	l := &lateral{source: source, keepEmpty: p.Accept("outer")}
	if !p.seesGenerator() {
		p.Expected("explode or posexplode")
	}
	l.call = p.Expression()
	l.at = p.At()
	if p.SeesName() && !p.Sees("as") && !p.Sees(clauseWords...) && !p.Sees(joinWords...) {
		l.name = p.Name()
	}
	if p.Accept("as") {
		l.columns = list(p, p.Name)
	}
	return l
}

// pivot parses (aggregates FOR column IN (values)).
func (p *parser) pivot(at int, source any) *pivot {
	v := &pivot{at: at, source: source}
	p.Expect("(")
	v.aggregates = list(p, p.valueItem)
	p.Expect("for")
	name := func() *tree { return expr.Name(p.At(), p.Name()) }
	if p.Sees("(") {
		v.key = expr.Operator(at, expr.Row, bracketedList(p, name)...)
	} else {
		v.key = name()
	}
	p.Expect("in")
	v.values = bracketedList(p, p.valueItem)
	p.Expect(")")
	return v
}

// unpivot parses [INCLUDE NULLS] (value FOR label IN (columns)).
func (p *parser) unpivot(at int, source any) *unpivot {
	u := &unpivot{at: at, source: source}
	u.keepNulls = !p.Accept("exclude", "nulls") && p.Accept("include", "nulls")
	p.Expect("(")
	u.values = p.names()
	p.Expect("for")
	u.label = p.Name()
	p.Expect("in")
	u.columns = bracketedList(p, p.valueItem)
	p.Expect(")")
	return u
}

// valueItem is an item that cannot be a star.
func (p *parser) valueItem() item {
	if p.Sees("*") {
		p.Expected("a value")
	}
	return p.item()
}
