package expr

import (
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Tree is a parsed expression, for a planner to take apart and put together. No method changes it.
type Tree = syntax

// Ref returns a leaf that stands for something of the planner's, such as a column. The target must be comparable.
func Ref(at int, target any, t arrow.DataType) *Tree {
	return &syntax{kind: refSyntax, at: at, ref: target, typ: t}
}

// Operator returns an operator, named in lower case, with its operands. CASE has conditions and results in turn, and
// then the ELSE.
func Operator(at int, name string, args ...*Tree) *Tree { return operator(at, name, args...) }

// Function returns a call.
func Function(at int, name string, args ...*Tree) *Tree {
	return &syntax{kind: callSyntax, at: at, text: name, args: args}
}

// Name returns a name that is yet to be resolved.
func Name(at int, name string) *Tree { return &syntax{kind: columnSyntax, at: at, text: name} }

// Field returns a field of a struct.
func Field(of *Tree, name string) *Tree {
	return &syntax{kind: fieldSyntax, at: of.at, text: name, args: []*syntax{of}}
}

// Cast returns a conversion.
func Cast(value *Tree, to arrow.DataType) *Tree {
	return &syntax{kind: castSyntax, at: value.at, text: "cast", args: []*syntax{value}, typ: to}
}

// Literal returns the constant for a string, bool or int, or NULL for nil.
func Literal(at int, value any) *Tree {
	switch value := value.(type) {
	case string:
		return &syntax{kind: textSyntax, at: at, text: value}
	case bool:
		return &syntax{kind: literalSyntax, at: at, text: strconv.FormatBool(value), typ: schema.Boolean}
	case int:
		return &syntax{kind: numberSyntax, at: at, text: strconv.Itoa(value)}
	}
	return &syntax{kind: literalSyntax, at: at, typ: arrow.Null}
}

// At returns the offset of the tree's own token, such as its operator.
func (s *syntax) At() int { return s.at }

// Args returns the operands or arguments. Those of a lambda are its variables and then its body.
func (s *syntax) Args() []*Tree { return s.args }

func (s *syntax) textIf(kind syntaxKind) string {
	if s.kind != kind {
		return ""
	}
	return s.text
}

// Operator returns the name of an operator. Like the methods below, it is empty for any other tree.
func (s *syntax) Operator() string {
	if s.textIf(operatorSyntax) == "==" {
		return "="
	}
	return s.textIf(operatorSyntax)
}

// Function returns the name that a call uses, in lower case.
func (s *syntax) Function() string { return s.textIf(callSyntax) }

// Name returns a name that has not been resolved.
func (s *syntax) Name() string { return s.textIf(columnSyntax) }

// IsInterval reports whether the tree is one such as INTERVAL 1 DAY.
func (s *syntax) IsInterval() bool { return s.kind == intervalSyntax }

// Field returns the name that follows a dot.
func (s *syntax) Field() string { return s.textIf(fieldSyntax) }

// Cast returns cast or try_cast.
func (s *syntax) Cast() string { return s.textIf(castSyntax) }

// Number returns a number as it is written.
func (s *syntax) Number() string { return s.textIf(numberSyntax) }

// Text returns text in quotes, and whether those are double quotes.
func (s *syntax) Text() (text string, doubleQuoted bool) { return s.textIf(textSyntax), s.doubleQuoted }

// Target returns what a [Ref] stands for, or the [Grammar.Ordering] of a call.
func (s *syntax) Target() any { return s.ref }

// IsNull reports whether the tree is the word NULL.
func (s *syntax) IsNull() bool { return s.isNull() }

// IsParam reports whether the tree is a parameter.
func (s *syntax) IsParam() bool { return s.kind == paramSyntax }

// IsStar reports whether the tree is *, or name.* with the name as its argument.
func (s *syntax) IsStar() bool { return s.kind == starSyntax }

// IsLambda reports whether the tree is one such as x -> x + 1.
func (s *syntax) IsLambda() bool { return s.kind == lambdaSyntax }

// IsAggregate reports whether the tree is a call of an aggregate function.
func (s *syntax) IsAggregate() bool { return s.kind == callSyntax && aggregateNames()[s.text] != "" }

// IsUnknown reports whether the tree is a call of a function that expressions do not have.
func (s *syntax) IsUnknown() bool {
	return s.kind == callSyntax && functionsByName()[s.text] == nil && !s.IsAggregate() && !s.NeedsWindow()
}

// IsRandom reports whether the tree is a call of a random function.
func (s *syntax) IsRandom() bool {
	return s.kind == callSyntax && slices.ContainsFunc(randomFunctions(), func(fn function) bool {
		return slices.Contains(fn.names(), s.text)
	})
}

// NeedsWindow reports whether the tree is a call such as rank(), which exists only over a window.
func (s *syntax) NeedsWindow() bool { return slices.Contains(windowNames(), s.Function()) }

// Filter returns the condition of a call's FILTER, or nil.
func (s *syntax) Filter() *Tree { return s.filter }

// Alias returns the name that an argument has from AS.
func (s *syntax) Alias() string { return s.alias }

// WithFilter returns a call with this FILTER.
func (s *syntax) WithFilter(condition *Tree) *Tree {
	copied := *s
	copied.filter = condition
	return &copied
}

// WithTarget returns a tree with another [syntax.Target].
func (s *syntax) WithTarget(target any) *Tree {
	copied := *s
	copied.ref = target
	return &copied
}

// WithAlias returns an argument with this name.
func (s *syntax) WithAlias(alias string) *Tree {
	copied := *s
	copied.alias = alias
	return &copied
}

// WithArgs returns the tree with other arguments.
func (s *syntax) WithArgs(args ...*Tree) *Tree {
	copied := *s
	copied.args = args
	return &copied
}

// Rewrite returns the tree with each part replaced by what replace gives for it. Where that is nil, it goes on to the
// part's parts.
func (s *syntax) Rewrite(replace func(*Tree) *Tree) *Tree {
	other := replace(s)
	switch {
	case other == nil:
		return s.RewriteParts(replace)
	case other.alias != s.alias:
		return other.WithAlias(s.alias)
	}
	return other
}

// RewriteParts is Rewrite for the arguments and any filter.
func (s *syntax) RewriteParts(replace func(*Tree) *Tree) *Tree {
	if len(s.args) == 0 && s.filter == nil {
		return s
	}
	copied := *s
	copied.args = make([]*syntax, len(s.args))
	for i, arg := range s.args {
		copied.args[i] = arg.Rewrite(replace)
	}
	if s.filter != nil {
		copied.filter = s.filter.Rewrite(replace)
	}
	return &copied
}

// Find returns the first part of the tree, itself included, that passes a test, or nil.
func (s *syntax) Find(test func(*Tree) bool) *Tree {
	if test(s) {
		return s
	}
	for _, arg := range s.args {
		if found := arg.Find(test); found != nil {
			return found
		}
	}
	if s.filter != nil {
		return s.filter.Find(test)
	}
	return nil
}

// Equal reports whether two trees are the same but for their place, and their own alias. Two calls of a random function are not.
func (s *syntax) Equal(other *Tree) bool {
	if s == nil || other == nil {
		return s == other
	}
	return s.kind == other.kind && (s.text == other.text || s.kind == fieldSyntax && strings.EqualFold(s.text, other.text)) &&
		s.ref == other.ref && s.distinct == other.distinct && s.ignoreNulls == other.ignoreNulls &&
		(s.typ == nil || arrow.TypeEqual(s.typ, other.typ)) && s.filter.Equal(other.filter) &&
		slices.EqualFunc(s.args, other.args, func(a, b *Tree) bool { return a.alias == b.alias && a.Equal(b) }) &&
		(s.at == other.at || !s.IsRandom())
}

// Facts are what checking a tree tells.
type Facts struct {
	// Type is that which a column would have.
	Type arrow.DataType
	// Value has the one value of a constant, and is otherwise nil.
	Value arrow.Array
}

// Check checks a tree whose names have been replaced by a [Ref] each. Its error is an *Error.
func Check(tree *Tree, scope Scope) (_ Facts, err error) {
	defer catch(&err)
	root := newChecker(scope).compile(tree).root
	facts := Facts{Type: root.typ}
	if root.value != nil {
		facts.Value = (&frame{rows: 1}).column(root.typ, root.value)
	}
	return facts, nil
}

// CommonType returns the type in which values of two types meet, or nil. The type of NULL is [arrow.Null].
func CommonType(a, b arrow.DataType) arrow.DataType { return commonType(a, b) }

// Interval returns the interval that a text such as "1 day 12 hours" spells.
func Interval(at int, text string) *Tree {
	words := strings.Fields(text)
	if len(words) == 0 || len(words)%2 != 0 {
		refuse(at, "an interval is amounts with units, as in INTERVAL 1 DAY 12 HOURS")
	}
	tree := &syntax{kind: intervalSyntax, at: at}
	for i := 0; i < len(words); i += 2 {
		tree.args = append(tree.args, &syntax{kind: numberSyntax, at: at, text: words[i], alias: words[i+1]})
	}
	return tree
}
