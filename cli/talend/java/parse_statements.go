package java

import "slices"

func parseStatements(source string) *tree {
	p := &parser{tokens: tokenize(source)}
	all := &tree{kind: block}
	for p.peek(0).kind != end {
		all.args = append(all.args, p.statement())
	}
	return all
}

func (p *parser) statement() *tree {
	defer p.restore(p.descend())
	parsed := &tree{kind: block}
	name, length := p.typeName(0)
	switch {
	case p.accept(";"):
	case p.accept("{"):
		for !p.accept("}") {
			parsed.args = append(parsed.args, p.statement())
		}
	case p.accept("if"):
		p.expect("(")
		condition := p.expression()
		p.expect(")")
		parsed = &tree{branch, "", []*tree{condition, p.statement(), {kind: block}}}
		if p.accept("else") {
			parsed.args[2] = p.statement()
		}
	case p.accept("return"):
		parsed = &tree{returned, "", []*tree{p.expression()}}
		p.expect(";")
	case p.accept("switch"):
		parsed = p.cases()
	case p.accept("final"):
		parsed = p.statement()
	case slices.Contains([]string{"for", "while", "do", "try", "throw", "continue", "break"}, name):
		p.unexpected()
	case length > 0 && p.peek(length).kind == word:
		p.tokens = p.tokens[length:]
		parsed = &tree{variable, name, []*tree{new(p.next())}}
		if p.accept("=") {
			parsed.args = append(parsed.args, p.expression())
		}
		p.expect(";")
	default:
		parsed = p.expression()
		p.expect(";")
	}
	return parsed
}

// cases reads a switch as a chain of ifs. Each case must end in break or return, and default must be the last.
func (p *parser) cases() *tree {
	p.expect("(")
	subject := p.expression()
	p.expect(")")
	p.expect("{")
	return p.nextCase(subject)
}

func (p *parser) nextCase(subject *tree) *tree {
	defer p.restore(p.descend())
	if p.accept("}") {
		return &tree{kind: block}
	}
	var condition *tree
	for p.accept("case") {
		test := &tree{method, "equals", []*tree{subject, p.binary(1)}}
		p.expect(":")
		if condition != nil {
			test = &tree{operator, "||", []*tree{condition, test}}
		}
		condition = test
	}
	if condition == nil {
		p.expect("default")
		p.expect(":")
	}
	body := &tree{kind: block}
	for !p.peek(0).is("}") {
		if p.accept("break") {
			p.expect(";")
			break
		}
		if p.peek(0).is("case") || p.peek(0).is("default") {
			refuse("a case of its switch runs on into the next")
		}
		body.args = append(body.args, p.statement())
		if body.args[len(body.args)-1].kind == returned {
			break
		}
	}
	if condition == nil {
		p.expect("}")
		return body
	}
	return &tree{branch, "", []*tree{condition, body, p.nextCase(subject)}}
}

// parseMethod finds a class's only static method with a name and a number of parameters. The tree has the type of its result
// as text, and as args a variable for each parameter and then the body.
func parseMethod(class, name string, parameters int) (found *tree) {
	tokens := tokenize(class)
	for i, token := range tokens {
		if !token.is("static") {
			continue
		}
		p := &parser{tokens: tokens[i+1:]}
		p.accept("final")
		p.accept("synchronized")
		result, length := p.typeName(0)
		if !p.peek(length).is(name) || !p.peek(length+1).is("(") {
			continue
		}
		p.tokens = p.tokens[length+2:]
		declared := &tree{kind: block, text: result}
		for !p.accept(")") {
			p.accept(",")
			p.accept("final")
			kind, length := p.typeName(0)
			p.tokens = p.tokens[length:]
			if p.peek(0).kind != word {
				p.unexpected()
			}
			declared.args = append(declared.args, &tree{variable, kind, []*tree{new(p.next())}})
		}
		if len(declared.args) != parameters {
			continue
		} else if found != nil {
			refuse("the routine has several forms with %d arguments", parameters)
		}
		for !p.peek(0).is("{") && p.peek(0).kind != end { // what it throws
			p.next()
		}
		declared.args = append(declared.args, p.statement())
		found = declared
	}
	return found
}
