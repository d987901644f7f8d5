package expr

import (
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

type syntaxKind int

const (
	numberSyntax  syntaxKind = iota
	textSyntax               // 'text'
	literalSyntax            // text that must convert to typ: NULL, TRUE, DATE '...'
	paramSyntax
	columnSyntax
	fieldSyntax // args[0].text
	operatorSyntax
	callSyntax
	castSyntax     // text is "cast" or "try_cast"
	intervalSyntax // args are amounts, each with its unit as alias
	lambdaSyntax   // args are the variables, then the body
	starSyntax
	refSyntax // a planner's own, of type typ
)

// syntax is a node of the parsed, unchecked expression.
type syntax struct {
	kind  syntaxKind
	at    int
	text  string // the name, operator or literal
	args  []*syntax
	typ   arrow.DataType
	alias string // from AS, inside struct()
	ref   any    // see [syntax.Target]

	doubleQuoted bool // of text

	// The clauses of an aggregate's call.
	written               string // all of it
	distinct, ignoreNulls bool
	filter                *syntax
	over                  *over
}

type parser struct {
	source string
	next   token
	depth  int
	// taken is where the last token ended. grammar is nil outside a query.
	taken   int
	grammar Grammar
}

func newParser(source string, at int) *parser {
	return &parser{source: source, next: scan(source, at)}
}

func parse(source string) *syntax {
	p := newParser(source, 0)
	if p.next.kind == endToken {
		refuse(0, "the expression is empty")
	}
	tree := p.expression()
	if p.next.kind != endToken {
		p.expected("an operator or the end of the expression")
	}
	return tree
}

func (p *parser) take() token {
	taken := p.next
	p.next, p.taken = scan(p.source, taken.end), taken.end
	return taken
}

// spelling returns a keyword in lower case, a symbol as it is, and nothing for other tokens.
func (t token) spelling() string {
	if t.kind == wordToken || t.kind == symbolToken {
		return strings.ToLower(t.text)
	}
	return ""
}

func (p *parser) sees(spellings ...string) bool { return slices.Contains(spellings, p.next.spelling()) }

// second returns the token after the next one.
func (p *parser) second() token { return scan(p.source, p.next.end) }

func (p *parser) accept(spelling string) bool {
	if !p.sees(spelling) {
		return false
	}
	p.take()
	return true
}

func (p *parser) expect(spelling string) {
	if !p.accept(spelling) {
		p.expected(strings.ToUpper(spelling))
	}
}

func (p *parser) expected(what string) {
	switch {
	case p.next.kind == endToken && p.grammar != nil:
		refuse(p.taken, "expected %s, but the query ends", what)
	case p.next.kind == endToken:
		refuse(p.next.at, "expected %s, but the expression ends", what)
	}
	refuse(p.next.at, "expected %s, found %.40s", what, p.source[p.next.at:p.next.end])
}

// nested parses something one level further in.
func (p *parser) nested(parse func() *syntax) *syntax {
	if p.depth > schema.MaxDepth {
		refuse(p.next.at, "the expression is nested deeper than the limit of %d levels", schema.MaxDepth)
	}
	p.depth++
	tree := parse()
	p.depth--
	return tree
}

func operator(at int, name string, args ...*syntax) *syntax {
	return &syntax{kind: operatorSyntax, at: at, text: name, args: args}
}

func (p *parser) expression() *syntax {
	return p.nested(func() *syntax { return p.chain(p.conjunction, "or") })
}

func (p *parser) conjunction() *syntax { return p.chain(p.negation, "and") }

// chain parses operands joined by operators that associate to the left.
func (p *parser) chain(operand func() *syntax, operators ...string) *syntax {
	left := operand()
	for p.sees(operators...) {
		op := p.take()
		left = operator(op.at, op.spelling(), left, operand())
	}
	return left
}

func (p *parser) negation() *syntax {
	if p.sees("not", "!") {
		return operator(p.take().at, "not", p.nested(p.negation))
	}
	return p.predicate()
}

func (p *parser) predicate() *syntax {
	left := p.comparison()
	at := p.next.at
	is := p.accept("is")
	negated := p.accept("not")
	switch {
	case is && p.accept("distinct"):
		p.expect("from")
		left, negated = operator(at, "<=>", left, p.comparison()), !negated
	case is && p.sees("true", "false"):
		left = operator(at, "<=>", left, p.primary())
	case is:
		if !p.accept("unknown") {
			p.expect("null")
		}
		left = operator(at, "is null", left)
	case p.accept("between"):
		low := p.comparison()
		p.expect("and")
		left = operator(at, "between", left, low, p.comparison())
	case p.accept("in"):
		left = p.membership(at, left)
	case p.sees("like", "ilike", "rlike", "regexp"):
		left = p.match(left, negated)
	case negated:
		p.expected("IN, BETWEEN or LIKE")
	}
	if negated {
		return operator(at, "not", left)
	}
	return left
}

// match parses LIKE and its relatives, as calls of the functions with those names.
func (p *parser) match(text *syntax, negated bool) *syntax {
	op := p.take()
	if p.sees("any", "some", "all") && p.second().spelling() == "(" {
		all := p.take().spelling() == "all"
		tree := operator(op.at, "matches any", &syntax{kind: textSyntax, text: op.spelling()}, text)
		if all != negated { // NOT LIKE ALL is the negation of LIKE ANY
			tree.text = "matches all"
		}
		tree.args = append(tree.args, p.list()...)
		return tree
	}
	call := &syntax{kind: callSyntax, at: op.at, text: op.spelling(), args: []*syntax{text, p.comparison()}}
	if p.accept("escape") {
		call.args = append(call.args, p.primary())
	}
	return call
}

func (p *parser) list() []*syntax {
	p.expect("(")
	items := []*syntax{p.expression()}
	for p.accept(",") {
		items = append(items, p.expression())
	}
	p.expect(")")
	return items
}

var comparisons = []string{"=", "==", "<>", "!=", "<", "<=", ">", ">=", "<=>"}

// precedence lists the binary operators below the comparisons, loosest first.
var precedence = [][]string{
	{"|"}, {"^"}, {"&"},
	{"+", "-", "||"},
	{"*", "/", "%", "div"},
}

func (p *parser) comparison() *syntax {
	left := p.binary(0)
	for p.sees(comparisons...) {
		op, right := p.take(), p.binary(0)
		if right.kind == operatorSyntax && right.text == "||" && p.sees(comparisons...) {
			refuse(right.at, "|| joins strings; between conditions write OR")
		}
		left = operator(op.at, op.spelling(), left, right)
	}
	return left
}

func (p *parser) binary(level int) *syntax {
	if level == len(precedence) {
		return p.unary()
	}
	return p.chain(func() *syntax { return p.binary(level + 1) }, precedence[level]...)
}

func (p *parser) unary() *syntax {
	if !p.sees("-", "+", "~") {
		return p.postfix(p.primary())
	}
	op := p.take()
	if op.text == "-" && p.next.kind == numberToken {
		// The sign belongs to the literal, or the smallest long could not be written.
		return p.postfix(&syntax{kind: numberSyntax, at: op.at, text: "-" + p.take().text})
	}
	return operator(op.at, "unary "+op.text, p.nested(p.unary))
}

func (p *parser) postfix(value *syntax) *syntax {
	for {
		at := p.next.at
		switch {
		case p.grammar != nil && (Parser{p}).Accept(".", "*"):
			return &syntax{kind: starSyntax, at: value.at, args: []*syntax{value}}
		case p.accept("."):
			name := p.name()
			value = &syntax{kind: fieldSyntax, at: name.at, text: name.text, args: []*syntax{value}}
		case p.accept("["):
			value = operator(at, "[]", value, p.expression())
			p.expect("]")
		case p.accept("::"):
			value = &syntax{kind: castSyntax, at: at, text: "cast", args: []*syntax{value}, typ: p.dataType()}
		default:
			return value
		}
	}
}

func (p *parser) name() token {
	if p.next.kind != wordToken && p.next.kind != nameToken {
		p.expected("a name")
	}
	return p.take()
}
