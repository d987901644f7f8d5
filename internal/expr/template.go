package expr

import (
	"slices"
	"strings"
)

// TemplatePart is a stretch of a template. One of Literal, Expr and Variable is set.
type TemplatePart struct {
	Literal  string
	Expr     *Expr
	Tokens   bool // written as {{tokens(EXPR)}}: the value may span several tokens or segments
	Variable string
}

// CompileTemplate splits text such as "orders.{{lower(symbol)}}" into its
// parts. {{name}} is a Variable if the name is among those given, even where a
// column has it too. Its error is an *Error.
func CompileTemplate(text string, scope Scope, variables ...string) (parts []TemplatePart, err error) {
	defer catch(&err)
	for at := 0; at < len(text); {
		literal, _, opens := strings.Cut(text[at:], "{{")
		if literal != "" {
			parts = append(parts, TemplatePart{Literal: literal})
		}
		at += len(literal)
		if !opens {
			break
		}
		if !strings.Contains(text[at:], "}}") {
			refuse(at, "this {{ has no closing }}")
		}
		p := newParser(text, at+len("{{"))
		bare := p.next.kind == wordToken
		tree := p.expression()
		if !p.sees("}}") { // not taken, since what follows is not SQL
			p.expected("}}")
		}
		at = p.next.end
		switch {
		case bare && tree.kind == columnSyntax && slices.Contains(variables, tree.text):
			parts = append(parts, TemplatePart{Variable: tree.text})
		case tree.kind == callSyntax && tree.text == "tokens" && len(tree.args) == 1:
			parts = append(parts, TemplatePart{Expr: newChecker(scope).compile(tree.args[0]), Tokens: true})
		default:
			parts = append(parts, TemplatePart{Expr: newChecker(scope).compile(tree)})
		}
	}
	return parts, nil
}
