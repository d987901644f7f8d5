package expr

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Print returns a text that parses to the tree. Spell gives the text for the target of each [Ref].
func (s *syntax) Print(spell func(target any) string) string {
	p := treePrinter{spell: spell}
	p.tree(s, loosest)
	return p.String()
}

var (
	plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// keywords are the words that mean something where a name may stand, in an expression or a sort key.
	keywords = strings.Fields("null true false case and or when then else not interval distinct with asc desc nulls first last")

	textEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "${", "$${", "\n", `\n`, "\r", `\r`)
	nameEscapes = strings.NewReplacer("`", "``", "${", "$${")
)

// QuoteName returns a name as an expression has it, which is in backticks unless it is a plain word.
func QuoteName(name string) string {
	if plainName.MatchString(name) && !slices.Contains(keywords, strings.ToLower(name)) {
		return name
	}
	return "`" + nameEscapes.Replace(name) + "`"
}

// How tightly an operator binds. Those in precedence follow binaryLevel.
const (
	loosest = iota
	andLevel
	notLevel
	predicateLevel
	comparisonLevel
	binaryLevel
	unaryLevel   = binaryLevel + 10
	postfixLevel = unaryLevel + 1
)

func (s *syntax) level() int {
	if s.kind == intervalSyntax || s.kind == numberSyntax && strings.HasPrefix(s.text, "-") {
		return unaryLevel
	}
	name := s.Operator()
	switch name {
	case "or":
		return loosest
	case "and":
		return andLevel
	case "not":
		return notLevel
	case "is null", "between", "in", "matches any", "matches all":
		return predicateLevel
	case "unary -", "unary +", "unary ~":
		return unaryLevel
	case "", "case", "case of", "[]":
		return postfixLevel
	}
	if level := slices.IndexFunc(precedence, func(names []string) bool { return slices.Contains(names, name) }); level >= 0 {
		return binaryLevel + level
	}
	return comparisonLevel
}

type treePrinter struct {
	strings.Builder
	spell func(target any) string
}

// print writes texts as they are, and trees in brackets if they bind less tightly than level.
func (p *treePrinter) print(level int, parts ...any) {
	for _, part := range parts {
		switch part := part.(type) {
		case string:
			p.WriteString(part)
		case *syntax:
			p.tree(part, level)
		case []*syntax:
			p.list(part, level)
		}
	}
}

func (p *treePrinter) list(trees []*syntax, level int) {
	for i, tree := range trees {
		if i > 0 {
			p.WriteString(", ")
		}
		p.tree(tree, level)
		if tree.alias != "" {
			p.WriteString(" AS " + QuoteName(tree.alias))
		}
	}
}

func (p *treePrinter) tree(s *syntax, level int) {
	if s.level() < level {
		p.print(loosest, "(", s, ")")
		return
	}
	switch s.kind {
	case numberSyntax:
		p.WriteString(s.text)
	case textSyntax:
		p.WriteString("'" + textEscapes.Replace(s.text) + "'")
	case literalSyntax:
		p.literal(s)
	case paramSyntax:
		p.WriteString(":" + s.text)
	case columnSyntax:
		p.WriteString(QuoteName(s.text))
	case refSyntax:
		p.WriteString(p.spell(s.ref))
	case fieldSyntax:
		p.print(postfixLevel, s.args[0], ".", QuoteName(s.text))
	case operatorSyntax:
		p.operator(s)
	case callSyntax:
		p.call(s)
	case castSyntax:
		p.print(loosest, s.text, "(", s.args[0], " AS ", castName(s.typ), ")")
	case intervalSyntax:
		p.WriteString("INTERVAL")
		for _, amount := range s.args {
			if amount.kind == numberSyntax {
				p.print(loosest, " '", amount, "' ", amount.alias)
			} else {
				p.print(loosest, " ", amount, " ", amount.alias)
			}
		}
	case lambdaSyntax:
		last := len(s.args) - 1
		p.print(loosest, "(", s.args[:last], ") -> ", s.args[last])
	case starSyntax:
		p.WriteString("*")
	}
}

func (p *treePrinter) literal(s *syntax) {
	switch s.typ.ID() {
	case arrow.NULL:
		p.WriteString("NULL")
	case arrow.BOOL:
		p.WriteString(s.text)
	default:
		p.WriteString(schema.TypeName(s.typ) + " '" + textEscapes.Replace(s.text) + "'")
	}
}

func (p *treePrinter) operator(s *syntax) {
	name, args, level := s.Operator(), s.args, s.level()
	switch name {
	case "not":
		p.print(level, "NOT ", args[0])
	case "is null":
		p.print(binaryLevel, args[0], " IS NULL")
	case "between":
		p.print(binaryLevel, args[0], " BETWEEN ", args[1], " AND ", args[2])
	case "in":
		p.print(binaryLevel, args[0], " IN (", args[1:], ")")
	case "matches any", "matches all":
		p.print(binaryLevel, args[1], " ", args[0].text, strings.TrimPrefix(name, "matches"), " (", args[2:], ")")
	case "unary -", "unary +", "unary ~":
		p.print(loosest, strings.TrimPrefix(name, "unary "), "(", args[0], ")") // or a sign would become part of a number
	case "[]":
		p.print(postfixLevel, args[0])
		p.print(loosest, "[", args[1], "]")
	case "case", "case of":
		p.WriteString("CASE")
		if name == "case of" {
			p.print(loosest, " ", args[0])
			args = args[1:]
		}
		for ; len(args) > 1; args = args[2:] {
			p.print(loosest, " WHEN ", args[0], " THEN ", args[1])
		}
		p.print(loosest, " ELSE ", args[0], " END")
	default:
		if level == comparisonLevel { // a chain of them is hard to read, and some are refused
			p.print(binaryLevel, args[0])
		} else {
			p.print(level, args[0])
		}
		p.print(level+1, " ", strings.ToUpper(name), " ", args[1])
	}
}

func (p *treePrinter) call(s *syntax) {
	p.WriteString(s.text + "(")
	if s.distinct {
		p.WriteString("DISTINCT ")
	}
	switch s.text {
	case "extract":
		p.print(loosest, s.args[0], " FROM ", s.args[1], ")")
	case "position":
		p.print(comparisonLevel, s.args, ")")
	default:
		p.print(loosest, s.args, ")")
	}
	if s.ignoreNulls {
		p.WriteString(" IGNORE NULLS")
	}
	if s.filter != nil {
		p.print(loosest, " FILTER (WHERE ", s.filter, ")")
	}
}

// castName spells a type as CAST takes it.
func castName(t arrow.DataType) string {
	switch t := t.(type) {
	case *arrow.ListType:
		return "array<" + castName(t.Elem()) + ">"
	case *arrow.StructType:
		var fields []string
		for _, field := range t.Fields() {
			fields = append(fields, fmt.Sprintf("%s: %s", QuoteName(field.Name), castName(field.Type)))
		}
		return "struct<" + strings.Join(fields, ", ") + ">"
	}
	return schema.TypeName(t)
}
