package expr

import "strings"

// Grammar is the part of SQL that lies around expressions, and that a [Parser] hands over to where it meets it inside one.
type Grammar interface {
	// SeesQuery reports whether a query comes next, and Query parses it.
	SeesQuery() bool
	Query() *Tree
	// Ordering parses the ORDER BY of an aggregate's call.
	Ordering() any
	// Over parses what follows the word OVER.
	Over(call *Tree) *Tree
}

// The operators that only a query has. It must replace them before the tree is checked.
const (
	Exists  = "exists"   // of a query
	InQuery = "in query" // of a value and a query
	Row     = "row"      // of the values in (a, b)
)

// Parser reads the tokens and expressions of a query. On a mistake it panics as [Refuse] does.
type Parser struct{ p *parser }

// NewParser starts at the first token of a query.
func NewParser(source string, grammar Grammar) Parser {
	p := newParser(source, 0)
	p.grammar = grammar
	return Parser{p}
}

// Refuse abandons the work on a text. A deferred [Catch] turns that into an *Error.
func Refuse(offset int, format string, args ...any) { refuse(offset, format, args...) }

// Catch is to be deferred by a function whose callees may call [Refuse].
var Catch = catch

// Ahead returns a parser that reads on from here, and leaves this one where it is.
func (p Parser) Ahead() Parser { return Parser{new(*p.p)} }

// At returns the offset of the next token.
func (p Parser) At() int { return p.p.next.at }

// Since returns the text from an offset to the end of the last token that was taken.
func (p Parser) Since(offset int) string { return p.p.source[offset:max(offset, p.p.taken)] }

// Ended reports whether no token is left.
func (p Parser) Ended() bool { return p.p.next.kind == endToken }

// Sees reports whether the next token is one of these symbols or keywords, which are in lower case.
func (p Parser) Sees(spellings ...string) bool { return p.p.sees(spellings...) }

// SeesName reports whether a word, or a name in backticks, comes next.
func (p Parser) SeesName() bool { return p.p.next.kind == wordToken || p.p.next.kind == nameToken }

// SeesText reports whether text in quotes comes next.
func (p Parser) SeesText() bool { return p.p.next.kind == textToken }

// Take returns the next token, without any quotes.
func (p Parser) Take() string { return p.p.take().text }

// Accept takes some symbols or keywords if they all come next, and otherwise nothing.
func (p Parser) Accept(spellings ...string) bool {
	ahead := *p.p
	for _, spelling := range spellings {
		if !ahead.accept(spelling) {
			return false
		}
	}
	*p.p = ahead
	return true
}

// Expect takes symbols or keywords that must come next.
func (p Parser) Expect(spellings ...string) {
	for _, spelling := range spellings {
		p.p.expect(spelling)
	}
}

// Expected refuses the next token.
func (p Parser) Expected(what string) { p.p.expected(what) }

// Name takes a word, or a name in backticks.
func (p Parser) Name() string { return p.p.name().text }

// Expression parses an expression.
func (p Parser) Expression() *Tree { return p.p.expression() }

// Frame parses any ROWS or RANGE clause, and returns its tokens with one space between each two.
func (p Parser) Frame() string {
	behind := *p.p
	p.p.frame()
	var tokens []string
	for behind.next.at < p.At() {
		taken := behind.take()
		tokens = append(tokens, behind.source[taken.at:taken.end])
	}
	return strings.Join(tokens, " ")
}

// Nested runs parse one level further in, within the limit on levels.
func (p Parser) Nested(parse func()) {
	p.p.nested(func() *syntax {
		parse()
		return nil
	})
}

// subquery parses a query in brackets if one comes next, and otherwise returns nil.
func (p *parser) subquery() *syntax {
	if p.grammar == nil || !p.sees("(") {
		return nil
	}
	before := *p
	p.take()
	if !p.grammar.SeesQuery() {
		*p = before
		return nil
	}
	query := p.nested(p.grammar.Query)
	p.expect(")")
	return query
}

// queryValue parses a value that only a query can have, or returns nil.
func (p *parser) queryValue() *syntax {
	if p.grammar == nil {
		return nil
	}
	at := p.next.at
	switch {
	case p.sees("select"):
		refuse(at, "a query inside another goes in brackets")
	case p.sees("from", "where"):
		p.expected("a value")
	case p.sees("exists"):
		before := *p
		p.take()
		if query := p.subquery(); query != nil {
			return operator(at, Exists, query)
		}
		*p = before
	case p.sees("any", "some", "all") && p.second().spelling() == "(":
		before := *p
		word := p.take().text
		if p.subquery() != nil {
			refuse(at, "%s does not take a query; use IN or EXISTS, or compare with the query's min or max", strings.ToUpper(word))
		}
		*p = before
	}
	return p.subquery()
}

// membership parses what follows IN.
func (p *parser) membership(at int, value *syntax) *syntax {
	if query := p.subquery(); query != nil {
		return operator(at, InQuery, value, query)
	}
	return operator(at, "in", append([]*syntax{value}, p.list()...)...)
}

// bracketed parses what follows an opening bracket: an expression, or in a query a row of several.
func (p *parser) bracketed(at int) *syntax {
	inner := p.expression()
	if p.grammar != nil && p.sees(",") {
		inner = operator(at, Row, inner)
		for p.accept(",") {
			inner.args = append(inner.args, p.expression())
		}
	}
	p.expect(")")
	return inner
}

// closeCall takes a call's closing bracket, and in a query the order that may stand before or after it.
func (p *parser) closeCall(call *syntax) {
	if p.grammar != nil && p.sees("order") {
		call.ref = p.grammar.Ordering()
	}
	p.expect(")")
	if p.grammar != nil && call.ref == nil && (Parser{p}).Accept("within", "group", "(") {
		call.ref = p.grammar.Ordering()
		p.expect(")")
	}
}
