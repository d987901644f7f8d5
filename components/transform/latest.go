package transform

import (
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// Latest gives the latest row of each key. It is an aggregate whose one function picks a whole row.
type Latest struct {
	Keys []components.Expr `yaml:"keys" required:"true" doc:"The columns or expressions that the versions of a row share. Nulls count as equal."`
	By   []components.Expr `yaml:"by" doc:"The columns or expressions that are greatest in the latest version, such as a time or a version number. Null is the least value. Without it, and among rows that tie, the last to arrive wins."`
	Aggregate

	// These hide the settings of the aggregate that Plan makes itself.
	GroupBy, Columns, Window struct{}
}

// aggregating is an aggregate, or a component that is made of one.
type aggregating interface{ aggregate() *Aggregate }

func (a *Aggregate) aggregate() *Aggregate { return a }

// Plan implements [components.Component].
func (l *Latest) Plan(p *components.Plan) {
	a := &l.Aggregate
	for _, key := range l.Keys {
		quoteColumn(&key, p.Input)
		a.GroupBy = append(a.GroupBy, components.Entry[components.Expr]{Key: strings.Trim(key.Text, "`"), Value: key})
	}
	var columns, ranks []string
	var by []keyed.Term
	for _, field := range p.Input.Fields() {
		columns = append(columns, expr.QuoteName(field.Name))
	}
	for i := range l.By {
		quoteColumn(&l.By[i], p.Input)
		if l.By[i].Compile(p, p.Input) {
			by = append(by, keyed.Typed("by", l.By[i].Text, l.By[i].Type()))
		}
		ranks = append(ranks, l.By[i].Text)
	}
	pick := fmt.Sprintf("last(%s)", structOf(columns))
	if ranks != nil {
		pick = fmt.Sprintf("max_by(%s, %s)", structOf(columns), structOf(ranks))
	}
	a.Columns = components.Map[components.Expr]{{Key: "row", Value: components.Expr{Text: pick}}}
	a.Plan(p)
	if p.Failed() {
		return
	}
	a.meaning.PickRows(by, inputTerms(p.Input))
	for i := range a.meaning.Keys {
		a.meaning.Keys[i].Setting = "keys"
	}
	a.copied, a.outputs, a.output, p.Ports = nil, nil, schema.Of(p.Input.Fields()...), nil
	for i := range columns {
		a.outputs = append(a.outputs, pickedColumn(i))
	}
	p.Output(a.output)
}

func structOf(values []string) string {
	fields := make([]string, len(values))
	for i, value := range values {
		fields[i] = fmt.Sprintf("'c%d', (%s\n)", i, value) // a line break ends any comment
	}
	return "named_struct(" + strings.Join(fields, ", ") + ")"
}

// pickedColumn takes a column out of the rows that were picked, which are the last column of the groups.
type pickedColumn int

func (c pickedColumn) Eval(groups arrow.Record) (arrow.Array, []schema.RowError) {
	return groups.Column(int(groups.NumCols()) - 1).(*array.Struct).Field(int(c)), nil
}

func (pickedColumn) Uses() *schema.Used { return nil }
