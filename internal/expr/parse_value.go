package expr

import (
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func (p *parser) primary() *syntax {
	if value := p.queryValue(); value != nil {
		return value
	}
	at := p.next.at
	switch p.next.kind {
	case numberToken:
		return &syntax{kind: numberSyntax, at: at, text: p.take().text}
	case textToken:
		return &syntax{kind: textSyntax, at: at, text: p.take().text, doubleQuoted: p.source[at] == '"'}
	case paramToken:
		return &syntax{kind: paramSyntax, at: at, text: p.take().text}
	case nameToken:
		return &syntax{kind: columnSyntax, at: at, text: p.take().text}
	case wordToken:
		return p.word()
	}
	if !p.accept("(") {
		p.expected("a value")
	}
	return p.bracketed(at)
}

// word parses what starts with a keyword or name. Few keywords are reserved,
// so that columns may be called date, end or interval.
func (p *parser) word() *syntax {
	if p.sees("and", "or", "when", "then", "else") {
		p.expected("a value")
	}
	word := p.take()
	at, name := word.at, word.spelling()
	switch {
	case name == "null":
		return &syntax{kind: literalSyntax, at: at, typ: arrow.Null}
	case name == "true" || name == "false":
		return &syntax{kind: literalSyntax, at: at, text: name, typ: schema.Boolean}
	case name == "case":
		return p.caseWhen(at)
	case p.next.kind == textToken && typeNames()[name] != nil && isTemporal(typeNames()[name]):
		return &syntax{kind: literalSyntax, at: at, text: p.take().text, typ: typeNames()[name]}
	case name == "x" && p.next.kind == textToken && p.next.at == word.end:
		return &syntax{kind: callSyntax, at: at, text: "unhex", args: []*syntax{p.primary()}}
	case name == "interval" && p.seesAmount():
		return p.interval(at)
	case p.accept("("):
		return p.call(at, name)
	}
	return &syntax{kind: columnSyntax, at: at, text: word.text}
}

// caseWhen gives the operator "case" over conditions and results in turn and
// then the ELSE, or "case of" with the value to compare put first.
func (p *parser) caseWhen(at int) *syntax {
	tree := operator(at, "case")
	if !p.sees("when") {
		tree = operator(at, "case of", p.expression())
	}
	for p.expect("when"); ; {
		condition := p.expression()
		p.expect("then")
		tree.args = append(tree.args, condition, p.expression())
		if !p.accept("when") {
			break
		}
	}
	otherwise := &syntax{kind: literalSyntax, at: at, typ: arrow.Null}
	if p.accept("else") {
		otherwise = p.expression()
	}
	p.expect("end")
	tree.args = append(tree.args, otherwise)
	return tree
}

// seesAmount reports whether an interval's amount comes next, as opposed to
// arithmetic on a column named interval.
func (p *parser) seesAmount() bool {
	ahead := *p
	if ahead.sees("-", "+") {
		ahead.take()
	}
	amount := ahead.take().kind
	_, hasUnit := findUnit(ahead.next.spelling())
	return p.next.kind == textToken || hasUnit && (amount == numberToken || amount == paramToken)
}

// interval parses INTERVAL 1 DAY 2 HOURS, INTERVAL '1' DAY and INTERVAL '1 day 2 hours'.
func (p *parser) interval(at int) *syntax {
	tree := &syntax{kind: intervalSyntax, at: at}
	if _, hasUnit := findUnit(p.second().spelling()); p.next.kind == textToken && !hasUnit {
		return Interval(at, p.take().text)
	}
	for p.seesAmount() {
		var amount *syntax
		if p.next.kind == textToken {
			amount = &syntax{kind: numberSyntax, at: p.next.at, text: p.take().text}
		} else {
			amount = p.unary()
		}
		amount.alias = p.name().text
		tree.args = append(tree.args, amount)
	}
	return tree
}

// nullTreatment parses any IGNORE NULLS or RESPECT NULLS, which may stand before or after a call's closing bracket.
func (p *parser) nullTreatment(call *syntax) {
	if p.accept("ignore") {
		p.expect("nulls")
		call.ignoreNulls = true
	} else if p.sees("respect") && p.second().spelling() == "nulls" {
		p.take()
		p.take()
	}
}

// call parses what follows a function's opening bracket.
func (p *parser) call(at int, name string) *syntax {
	call := &syntax{kind: callSyntax, at: at, text: name}
	switch name {
	case "cast", "try_cast":
		call.kind, call.args = castSyntax, []*syntax{p.expression()}
		p.expect("as")
		call.typ = p.dataType()
	case "extract":
		call.args = []*syntax{p.unit()}
		p.expect("from")
		call.args = append(call.args, p.expression())
	case "position":
		call.args = []*syntax{p.nested(p.comparison)}
		p.moreArguments(call, "in")
	case "trim":
		p.trim(call)
	case "timestampadd", "timestampdiff", "dateadd", "date_add", "datediff", "date_diff":
		p.calendarArguments(call)
	default:
		call.distinct = p.accept("distinct")
		if !p.sees(")") {
			call.args = []*syntax{p.argument()}
			p.moreArguments(call, "from", "for", "placing")
		}
	}
	p.nullTreatment(call)
	p.closeCall(call)
	p.nullTreatment(call)
	if p.accept("filter") {
		p.expect("(")
		p.expect("where")
		call.filter = p.expression()
		p.expect(")")
	}
	if p.grammar != nil && p.accept("over") {
		return p.grammar.Over(call)
	}
	call.written = strings.TrimSpace(p.source[at:p.next.at])
	call.over = p.over()
	return call
}

// moreArguments parses arguments that follow a comma, or one of the words that SQL puts in its place.
func (p *parser) moreArguments(call *syntax, separators ...string) {
	for p.sees(",") || p.sees(separators...) {
		p.take()
		call.args = append(call.args, p.argument())
	}
}

func (p *parser) argument() *syntax {
	at := p.next.at
	if p.accept("*") {
		return &syntax{kind: starSyntax, at: at}
	}
	if variables := p.lambdaVariables(); variables != nil {
		return &syntax{kind: lambdaSyntax, at: at, args: append(variables, p.expression())}
	}
	value := p.expression()
	if p.accept("as") {
		value.alias = p.name().text
	}
	return value
}

// lambdaVariables takes `x ->` or `(x, i) ->` if that comes next.
func (p *parser) lambdaVariables() []*syntax {
	ahead := *p
	bracketed := ahead.accept("(")
	var variables []*syntax
	for ahead.next.kind == wordToken {
		variables = append(variables, &syntax{kind: columnSyntax, text: ahead.take().text})
		if !bracketed || !ahead.accept(",") {
			break
		}
	}
	if variables == nil || bracketed && !ahead.accept(")") || !ahead.accept("->") {
		return nil
	}
	*p = ahead
	return variables
}

// unit parses a bare word such as YEAR as text.
func (p *parser) unit() *syntax {
	if p.next.kind == textToken {
		return p.primary()
	}
	return &syntax{kind: textSyntax, at: p.next.at, text: p.name().text}
}

// calendarArguments parses the functions that take a unit as the first of three arguments.
func (p *parser) calendarArguments(call *syntax) {
	call.args = []*syntax{p.argument()}
	p.moreArguments(call)
	if len(call.args) != 3 {
		return
	}
	if call.args[0].kind == columnSyntax {
		call.args[0].kind = textSyntax
	}
	if strings.HasSuffix(call.text, "add") {
		call.text = "timestampadd"
	} else {
		call.text = "timestampdiff"
	}
}

// trim parses trim(text) and trim([BOTH | LEADING | TRAILING] [characters] FROM text).
func (p *parser) trim(call *syntax) {
	if p.sees("both", "leading", "trailing") && p.second().kind != symbolToken {
		call.text = map[string]string{"both": "trim", "leading": "ltrim", "trailing": "rtrim"}[p.take().spelling()]
	}
	p.accept("from")
	call.args = []*syntax{p.expression()}
	p.moreArguments(call, "from")
}

// typeNames maps Spark's names, and a job file's, to types.
func typeNames() map[string]arrow.DataType {
	return map[string]arrow.DataType{
		"boolean": schema.Boolean, "int": schema.Int, "integer": schema.Int, "long": schema.Long, "bigint": schema.Long,
		"float": schema.Float, "real": schema.Float, "double": schema.Double, "decimal": schema.Decimal(10, 0),
		"numeric": schema.Decimal(10, 0), "string": schema.String, "varchar": schema.String, "bytes": schema.Bytes,
		"binary": schema.Bytes, "date": schema.Date, "timestamp": schema.Timestamp,
		"timestamp_ltz": schema.Timestamp, "timestamp_ntz": schema.TimestampNTZ,
	}
}

func (p *parser) dataType() arrow.DataType {
	word := p.name()
	name := word.spelling()
	switch {
	case name == "array" || name == "list":
		p.expect("<")
		element := p.nested(func() *syntax { return &syntax{typ: p.dataType()} })
		p.expect(">")
		return arrow.ListOf(element.typ)
	case name == "struct" && p.accept("<"):
		return p.structType()
	case (name == "decimal" || name == "numeric") && p.accept("("):
		precision, scale := p.take().text, "0"
		if p.accept(",") {
			scale = p.take().text
		}
		p.expect(")")
		t, err := schema.ParseType("decimal(" + precision + "," + scale + ")")
		if err != nil {
			refuse(word.at, "%w", err)
		}
		return t
	case name == "timestamp" && p.accept("("):
		digits := p.take().text
		p.expect(")")
		if digits == "9" {
			return schema.TimestampNano
		} else if digits != "6" {
			refuse(word.at, "a timestamp has 6 or 9 digits after the second; to drop some, use date_trunc")
		}
	case name == "varchar" && p.accept("("):
		p.take() // as in Spark, a cast does not enforce the length
		p.expect(")")
	}
	t, ok := typeNames()[name]
	if !ok {
		refuse(word.at, "%w", schema.Unknown("type", word.text, sortedKeys(typeNames())))
	}
	return t
}

// structType parses the fields of struct<id: int, name: string>.
func (p *parser) structType() arrow.DataType {
	var fields []arrow.Field
	for more := true; more; more = p.accept(",") {
		name := p.name().text
		if p.next.kind == paramToken { // the colon of id:int
			p.next = scan(p.source, p.next.at+1)
		} else {
			p.accept(":")
		}
		field := p.nested(func() *syntax { return &syntax{typ: p.dataType()} })
		fields = append(fields, schema.Column(name, field.typ))
	}
	p.expect(">")
	return arrow.StructOf(fields...)
}
