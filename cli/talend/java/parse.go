package java

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth bounds the nesting of brackets, statements and chained operators.
const maxDepth = 1000

type refusal struct{ error }

// refuse abandons a translation; the exported function that began it returns the error.
func refuse(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

func catch(err *error) {
	switch fault := recover().(type) {
	case nil:
	case refusal:
		*err = fault.error
	default:
		panic(fault)
	}
}

type kind int

// The kinds of token, which are also the leaves of a tree, and then the kinds of branch.
const (
	end kind = iota
	word
	number
	text
	character
	symbol

	operator  // text, with one, two or three args
	cast      // of args[0] to the type in text
	field     // text of args[0]
	method    // text of args[0], with the further args
	construct // new text(args)
	element   // args[0][args[1]]
	block     // the statements in args
	branch    // if args[0] then args[1], or else args[2]
	variable  // declares args[0] with the type in text and any value in args[1]
	returned  // args[0]
)

type tree struct {
	kind kind
	text string
	args []*tree
}

const symbols = ">>> == != <= >= && || << >> ++ -- += -= *= /= -> :: + - * / % < > = ! ~ & | ^ ? : ( ) [ ] { } , . ; @"

func isWordPart(r rune) bool {
	return r == '_' || r == '$' || unicode.IsLetter(r) || unicode.IsDigit(r)
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func tokenize(source string) (tokens []tree) {
	for {
		source = strings.TrimLeftFunc(source, unicode.IsSpace)
		first, _ := utf8.DecodeRuneInString(source)
		var token tree
		switch {
		case source == "":
			return append(tokens, tree{kind: end})
		case strings.HasPrefix(source, "//"):
			_, source, _ = strings.Cut(source, "\n")
			continue
		case strings.HasPrefix(source, "/*"):
			_, source, _ = strings.Cut(source[2:], "*/")
			continue
		case first == '"' || first == '\'':
			token, source = scanQuoted(source)
		case isDigit(source[0]) || first == '.' && len(source) > 1 && isDigit(source[1]):
			token = tree{kind: number, text: source[:numberLength(source)]}
			source = source[len(token.text):]
		case isWordPart(first):
			rest := strings.TrimLeftFunc(source, isWordPart)
			token, source = tree{kind: word, text: source[:len(source)-len(rest)]}, rest
		default:
			token = scanSymbol(source)
			source = source[len(token.text):]
		}
		tokens = append(tokens, token)
	}
}

func scanSymbol(source string) tree {
	for known := range strings.FieldsSeq(symbols) {
		if strings.HasPrefix(source, known) {
			return tree{kind: symbol, text: known}
		}
	}
	refuse("this is not Java, from %.12q on", source)
	return tree{}
}

func numberLength(source string) (n int) {
	for n < len(source) {
		isExponentSign := (source[n] == '-' || source[n] == '+') && source[n-1]|0x20 == 'e' && !strings.Contains(source[:n], "x")
		if !isExponentSign && source[n] != '.' && (source[n] >= utf8.RuneSelf || !isWordPart(rune(source[n]))) {
			break
		}
		n++
	}
	return n
}

// scanQuoted allows line breaks within quotes, as Talend does in a query.
func scanQuoted(source string) (token tree, rest string) {
	quote, rest := source[0], source[1:]
	var units []uint16
	for rest != "" && rest[0] != quote {
		r, length := utf8.DecodeRuneInString(rest)
		if r == 0 {
			refuse("its source is not in UTF-8")
		}
		if r == '\\' && len(rest) > 1 {
			r, length = unescape(rest)
		}
		if utf16.IsSurrogate(r) {
			units = append(units, uint16(r))
		} else {
			units = utf16.AppendRune(units, r)
		}
		rest = rest[length:]
	}
	if rest == "" {
		refuse("a %c has no closing %[1]c", quote)
	}
	token = tree{kind: text, text: string(utf16.Decode(units))}
	if quote == '\'' {
		token.kind = character
	}
	return token, rest[1:]
}

func unescape(source string) (r rune, length int) {
	if i := strings.IndexByte(`btnfrs"'\`, source[1]); i >= 0 {
		return rune("\b\t\n\f\r \"'\\"[i]), 2
	}
	if source[1] == 'u' && len(source) >= 6 {
		if code, err := strconv.ParseUint(source[2:6], 16, 16); err == nil {
			return rune(code), 6
		}
	}
	for digits := min(3, len(source)-1); digits > 0; digits-- {
		if code, err := strconv.ParseUint(source[1:1+digits], 8, 8); err == nil {
			return rune(code), 1 + digits
		}
	}
	refuse("%.2s is not one of Java's escapes", source)
	return 0, 0
}

type parser struct {
	tokens []tree
	depth  int
}

func (p *parser) peek(ahead int) tree { return p.tokens[min(ahead, len(p.tokens)-1)] }

func (p *parser) next() tree {
	token := p.tokens[0]
	if token.kind != end {
		p.tokens = p.tokens[1:]
	}
	return token
}

func (t tree) is(text string) bool { return (t.kind == symbol || t.kind == word) && t.text == text }

func (p *parser) accept(text string) bool {
	found := p.peek(0).is(text)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected()
	}
}

func (p *parser) unexpected() {
	switch token := p.peek(0); token.kind {
	case end:
		refuse("the Java ends too early")
	case text:
		refuse("the Java has a text where none can stand")
	default:
		refuse("Java's %q has no counterpart here", token.text)
	}
}

// descend counts one more level, and returns the depth to go back to.
func (p *parser) descend() int {
	p.depth++
	if p.depth > maxDepth {
		refuse("the Java nests or chains more than %d levels", maxDepth)
	}
	return p.depth - 1
}

func (p *parser) restore(depth int) { p.depth = depth }

// parseExpression allows a semicolon at the end, which Talend's generated code tolerates.
func parseExpression(source string) *tree {
	p := &parser{tokens: tokenize(source)}
	parsed := p.expression()
	p.accept(";")
	if p.peek(0).kind != end {
		p.unexpected()
	}
	return parsed
}

func (p *parser) expression() *tree {
	defer p.restore(p.descend())
	left := p.binary(1)
	if p.accept("?") {
		then := p.expression()
		p.expect(":")
		return &tree{operator, "?", []*tree{left, then, p.expression()}}
	}
	if next := p.peek(0); next.is("=") || next.is("+=") {
		return &tree{operator, p.next().text, []*tree{left, p.expression()}}
	}
	return left
}

func bindingOf(token tree) int {
	levels := [...]string{"||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >> >>>", "+ -", "* / %"}
	return 1 + slices.IndexFunc(levels[:], func(level string) bool {
		return token.kind == symbol && strings.Contains(" "+level+" ", " "+token.text+" ")
	})
}

func (p *parser) binary(least int) *tree {
	defer p.restore(p.depth)
	left := p.unary()
	for binding := bindingOf(p.peek(0)); binding >= least; binding = bindingOf(p.peek(0)) {
		p.descend()
		name := p.next().text
		left = &tree{operator, name, []*tree{left, p.binary(binding + 1)}}
	}
	return left
}

func (p *parser) unary() *tree {
	defer p.restore(p.descend())
	if token := p.peek(0); token.is("-") || token.is("+") || token.is("!") || token.is("~") {
		return &tree{operator, p.next().text, []*tree{p.unary()}}
	}
	if name, length := p.typeName(1); p.peek(0).is("(") && p.peek(1+length).is(")") && isTypeName(name) {
		p.tokens = p.tokens[length+2:]
		return &tree{cast, name, []*tree{p.unary()}}
	}
	return p.suffixes(p.primary())
}

// typeName reads ahead over a name such as java.util.Date, and returns its last part and the number of its tokens.
func (p *parser) typeName(ahead int) (name string, length int) {
	for p.peek(ahead+length).kind == word {
		name = p.peek(ahead + length).text
		length++
		if !p.peek(ahead + length).is(".") {
			break
		}
		length++
	}
	return name, length
}

func (p *parser) primary() *tree {
	switch token := p.peek(0); {
	case p.accept("("):
		inner := p.expression()
		p.expect(")")
		return inner
	case p.accept("new"):
		name, length := p.typeName(0)
		p.tokens = p.tokens[length:]
		p.expect("(")
		return &tree{construct, name, p.arguments(nil)}
	case token.kind == end || token.kind == symbol:
		p.unexpected()
	}
	if p.peek(0).kind == word && p.peek(1).is("(") { // a method of the same class
		name := p.next().text
		p.next()
		return &tree{method, name, p.arguments([]*tree{{kind: end}})}
	}
	return new(p.next())
}

func (p *parser) suffixes(value *tree) *tree {
	for {
		p.descend()
		switch {
		case p.peek(0).is(".") && p.peek(1).kind == word:
			p.next()
			value = &tree{field, p.next().text, []*tree{value}}
			if p.accept("(") {
				value.kind, value.args = method, p.arguments(value.args)
			}
		case p.accept("["):
			value = &tree{element, "", []*tree{value, p.expression()}}
			p.expect("]")
		default:
			return value
		}
	}
}

func (p *parser) arguments(args []*tree) []*tree {
	for first := true; !p.accept(")"); first = false {
		if !first {
			p.expect(",")
		}
		args = append(args, p.expression())
	}
	return args
}

// path returns a dotted name such as row1.price, or nothing if the tree is something else.
func (t *tree) path() string {
	switch t.kind {
	case word:
		return t.text
	case field:
		if outer := t.args[0].path(); outer != "" {
			return outer + "." + t.text
		}
	}
	return ""
}
