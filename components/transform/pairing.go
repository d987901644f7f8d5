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
	Keys      components.Map[components.Expr] `yaml:"keys" list:"true" doc:"What must be equal: a list of columns that both sides have, or {mine: theirs}, where each may be an expression. Without keys, every row of the other side is a candidate."`
	NullSafe  bool                            `yaml:"null_safe" doc:"A null key matches a null key. Otherwise it matches nothing."`
	On        *components.Expr                `yaml:"on" doc:"A further condition that a pair must meet. It reads the columns of both sides, and with.NAME is the other side's."`
	How       string                          `yaml:"how" default:"left" enum:"left,inner,semi,anti,right,full,cross,not_in,right_semi,right_anti" doc:"left passes a row without a match, with nulls. inner does not, and then the port unmatched must be read, or unmatched be drop. That port has those rows either way. semi and anti only pass the rows with and without a match. The others are for a join without time."`
	Columns   components.Map[components.Expr] `yaml:"columns" list:"true" doc:"The columns to add from the other side: a list, or {name: expression}. The default is all but its keys."`
	Unmatched string                          `yaml:"unmatched" enum:"drop" doc:"With how: inner or right, drop lets the rows without a match go, so that nothing need read the port unmatched."`

	name  string
	input *arrow.Schema
	// mine and theirs are the keys of each side, and values gives the added columns.
	mine, theirs, values evaluators
	on                   *pairCondition
	added                []arrow.Field
	// plainKeys says that all of mine are columns.
	plainKeys bool
	merged    mergedKeys
	output    *arrow.Schema
	// keyTerms describe the keys for stored state.
	keyTerms []keyed.Term
}

// mergedKeys are the columns that both sides have as a key, and that the output has once.
// A row of the other side that comes out alone fills them, as with USING in SQL.
type mergedKeys struct {
	columns []int // of the input
	keys    evaluators
}

func (g *Pairing) kind() joinKind { return joinKind(g.How) }

// allowOnly refuses the other kinds of join.
func (g *Pairing) allowOnly(p *components.Plan, what string, kinds ...joinKind) {
	if !slices.Contains(kinds, g.kind()) {
		p.Fault("how", "%s cannot be %s; that needs a join without `time`, of inputs that end", what, g.How)
	}
}

// planPairs compiles the keys, the condition and the added columns, and declares the ports.
func (g *Pairing) planPairs(p *components.Plan, other *arrow.Schema) {
	g.name, g.input = p.Name, p.Input
	keyColumns := g.planKeys(p, other)
	if g.On != nil {
		g.on = compileCondition(p, g.On, other)
	}
	switch {
	case g.kind().filters() && len(g.Columns) > 0:
		p.Fault("columns", "%s adds no columns; leave them out, or use inner or left", g.How)
	case !g.kind().filters() && !p.Given("columns"):
		for _, field := range other.Fields() {
			if !slices.Contains(keyColumns, field.Name) {
				value := components.Expr{Text: field.Name}
				g.Columns = append(g.Columns, components.Entry[components.Expr]{Key: field.Name, Value: value})
			}
		}
	}
	if p.Failed() {
		return
	}
	g.values, g.added = compileNamed(p, g.Columns, other)
	g.declarePorts(p)
}

// planKeys returns the columns of the other side that only repeat a key of the output.
func (g *Pairing) planKeys(p *components.Plan, other *arrow.Schema) (repeated []string) {
	g.plainKeys = true
	for i := range g.Keys {
		theirs := &g.Keys[i].Value
		mine := &components.Expr{Text: g.Keys[i].Key, At: theirs.At}
		myName, mineIsColumn := quoteColumn(mine, p.Input)
		name, isColumn := quoteColumn(theirs, other)
		if !mine.Compile(p, p.Input) || !theirs.Compile(p, other) {
			continue
		}
		if !sameKind(mine.Type(), theirs.Type()) {
			theirs.Fault(p, keysDiffer(g.Keys[i].Key, mine, theirs))
		}
		g.plainKeys = g.plainKeys && mineIsColumn
		g.mine, g.theirs = append(g.mine, mine), append(g.theirs, theirs)
		g.keyTerms = append(g.keyTerms, keyed.Typed("keys", mine.Text+" = "+theirs.Text, mine.Type()))
		switch {
		case !isColumn || !mineIsColumn || g.kind().filtersTable():
		case !g.kind().givesTableRows():
			repeated = append(repeated, name)
		case !theirs.Listed:
		case !arrow.TypeEqual(mine.Type(), theirs.Type()):
			theirs.Fault(p, fmt.Errorf("%s is %s, but the other side's is %s, so one column cannot hold both; "+
				"cast one of them in a map", myName, schema.TypeName(mine.Type()), schema.TypeName(theirs.Type())))
		default:
			repeated = append(repeated, name)
			g.merged.columns = append(g.merged.columns, schema.IndexOf(p.Input, myName))
			g.merged.keys = append(g.merged.keys, theirs)
		}
	}
	return repeated
}

func (g *Pairing) declarePorts(p *components.Plan) {
	kind, own := g.kind(), p.Input.Fields()
	if kind.filtersTable() {
		own = nil
	}
	for _, field := range g.added {
		if hasField(own, field.Name) {
			p.Fault("columns", "both sides have a column %q; choose and name the columns to add, "+
				"as in `columns: {other_%[1]s: %[1]s}`", field.Name)
		}
	}
	for i := range own {
		own[i].Nullable = own[i].Nullable || kind.givesTableRows()
	}
	g.output = schema.Of(slices.Concat(own, g.added)...)
	p.Output(g.output)
	switch {
	case kind.keepsUnmatched() && g.Unmatched != "":
		p.Fault("unmatched", "unmatched: drop needs how: inner")
	case kind == antiJoin || kind == notInJoin || kind.filtersTable():
	case (kind == innerJoin || kind == rightJoin) && g.Unmatched == "":
		p.Port(unmatchedPort, p.Input, components.UnreadIsFault)
	default:
		p.Port(unmatchedPort, p.Input, components.UnreadIsFine)
	}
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
	return exactA && exactB && scaleA == scaleB || arrow.IsFloating(a.ID()) && arrow.IsFloating(b.ID()) ||
		schema.TypeName(a) == schema.TypeName(b)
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
