package transform

import (
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

const unmatchedPort = "unmatched"

// Pairing holds the settings that lookup and join share.
type Pairing struct {
	Keys      components.Map[components.Expr] `yaml:"keys" list:"true" doc:"What must be equal: a list of columns that both sides have, or {mine: theirs}, where each may be an expression. A null key matches nothing. Without keys, a lookup adds the table's only row to every row."`
	How       string                          `yaml:"how" default:"left" enum:"left,inner" doc:"left passes a row without a match, with nulls. inner does not, and then the port unmatched must be read, or unmatched be drop. That port has those rows either way."`
	Columns   components.Map[components.Expr] `yaml:"columns" list:"true" doc:"The columns to add from the other side: a list, or {name: expression}. The default is all but its keys."`
	Unmatched string                          `yaml:"unmatched" enum:"drop" doc:"With how: inner, drop lets the rows without a match go, so that nothing need read the port unmatched."`

	// mine and theirs are the keys of each side, and values gives the added columns.
	mine, theirs, values evaluators
	added                []arrow.Field
	output               *arrow.Schema
	// keyTerms describe the keys for stored state.
	keyTerms []keyed.Term
}

func (g *Pairing) inner() bool { return g.How == "inner" }

// planPairs compiles the keys and the added columns, and declares the ports.
func (g *Pairing) planPairs(p *components.Plan, other *arrow.Schema) {
	var keyColumns []string
	for i := range g.Keys {
		theirs := &g.Keys[i].Value
		mine := &components.Expr{Text: g.Keys[i].Key, At: theirs.At}
		_, mineIsColumn := quoteColumn(mine, p.Input)
		if name, isColumn := quoteColumn(theirs, other); isColumn && mineIsColumn {
			keyColumns = append(keyColumns, name)
		}
		if !mine.Compile(p, p.Input) || !theirs.Compile(p, other) {
			continue
		}
		if !sameKind(mine.Type(), theirs.Type()) {
			theirs.Fault(p, keysDiffer(g.Keys[i].Key, mine, theirs))
		}
		g.mine, g.theirs = append(g.mine, mine), append(g.theirs, theirs)
		g.keyTerms = append(g.keyTerms, keyed.Typed("keys", mine.Text+" = "+theirs.Text, mine.Type()))
	}
	if !p.Given("columns") {
		for _, field := range other.Fields() {
			if !slices.Contains(keyColumns, field.Name) {
				g.Columns = append(g.Columns, components.Entry[components.Expr]{Key: field.Name, Value: components.Expr{Text: field.Name}})
			}
		}
	}
	if p.Failed() {
		return
	}
	g.values, g.added = compileNamed(p, g.Columns, other)
	for _, field := range g.added {
		if schema.IndexOf(p.Input, field.Name) >= 0 {
			p.Fault("columns", "both sides have a column %q; choose and name the columns to add, as in `columns: {other_%[1]s: %[1]s}`", field.Name)
		}
	}
	g.output = schema.Of(slices.Concat(p.Input.Fields(), g.added)...)
	p.Output(g.output)
	unread := components.UnreadIsFine
	if g.inner() && g.Unmatched == "" {
		unread = components.UnreadIsFault
	} else if !g.inner() && g.Unmatched != "" {
		p.Fault("unmatched", "unmatched: drop needs how: inner")
	}
	p.Port(unmatchedPort, p.Input, unread)
}

// sameKind reports whether equal values of the two types have the same encoding as keys.
func sameKind(a, b arrow.DataType) bool {
	scale := func(t arrow.DataType) (int32, bool) {
		if decimal, ok := t.(*arrow.Decimal128Type); ok {
			return decimal.Scale, true
		}
		return 0, arrow.IsInteger(t.ID())
	}
	scaleA, exactA := scale(a)
	scaleB, exactB := scale(b)
	return exactA && exactB && scaleA == scaleB || arrow.IsFloating(a.ID()) && arrow.IsFloating(b.ID()) || schema.TypeName(a) == schema.TypeName(b)
}

// keysDiffer advises a cast of the coarser of two times, since a cast of the finer would make different keys equal.
func keysDiffer(key string, mine, theirs *components.Expr) error {
	myType, theirType := schema.TypeName(mine.Type()), schema.TypeName(theirs.Type())
	example := fmt.Sprintf("{%s: cast(%s as %s)}", key, theirs.Text, myType)
	isCoarser := mine.Type().ID() == arrow.DATE32 || mine.Type().ID() == arrow.TIMESTAMP && schema.IsNano(theirs.Type())
	if isCoarser && theirs.Type().ID() == arrow.TIMESTAMP {
		example = fmt.Sprintf(`{"cast(%s as %s)": "%s"}`, mine.Text, theirType, theirs.Text)
	}
	return fmt.Errorf("%s is %s, but the other side's %s is %s; cast one of them, as in %s",
		key, myType, theirs.Text, theirType, example)
}
