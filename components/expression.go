package components

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// Expr is a setting that holds a SQL expression. Plan compiles it; after that it is safe for concurrent use.
type Expr struct {
	Text string
	// At is where the text starts in the job file.
	At Position
	// SingleQuoted says that YAML took single quotes off the text.
	SingleQuoted bool
	// Listed says that it is an item of a list, so that its key in a [Map] is only its text.
	Listed bool

	compiled *expr.Expr
}

// ExprScope is what an expression may refer to.
type ExprScope = expr.Scope

// Scope returns the names that expressions over the given columns can use.
func (p *Plan) Scope(columns *arrow.Schema) ExprScope {
	params := make(map[string]expr.Param, len(p.Job.Params))
	for name, param := range p.Job.Params {
		params[name] = param.inExpression()
	}
	_, isStep := p.Component.(Step)
	return expr.Scope{Schema: columns, Params: params, Zone: p.Job.Zone, RunTime: p.Job.Start, Replayed: isStep && p.Upstream.Durable}
}

func (p Param) inExpression() expr.Param {
	param := expr.Param{Text: p.Text, Quoted: p.Quoted, IsList: p.IsList}
	for _, item := range p.Items {
		param.Items = append(param.Items, item.inExpression())
	}
	return param
}

// Compile checks the expression against the columns. It reports any fault to p and returns false.
func (e *Expr) Compile(p *Plan, columns *arrow.Schema) bool {
	var err error
	e.compiled, err = expr.Compile(e.Text, p.Scope(columns))
	if err != nil {
		e.Fault(p, err)
	}
	return err == nil
}

// CompilePredicate is Compile for an expression that must be true or false.
func (e *Expr) CompilePredicate(p *Plan, columns *arrow.Schema) bool {
	if !e.Compile(p, columns) {
		return false
	}
	if e.Type().ID() != arrow.BOOL {
		e.Fault(p, fmt.Errorf("a condition must be true or false, but this gives %s; compare it with something", schema.TypeName(e.Type())))
		return false
	}
	return true
}

// Fault reports a mistake in the expression, at the offending word if err knows it.
func (e *Expr) Fault(p *Plan, err error) {
	at := e.At
	if inner := new(expr.Error); errors.As(err, &inner) {
		err = inner.Err
		if before := e.Text[:min(inner.Offset, len(e.Text))]; !strings.Contains(before, "\n") {
			at.Column += len([]rune(before))
		}
	}
	if e.SingleQuoted && !strings.ContainsAny(e.Text, `'"()<>=`) {
		err = fmt.Errorf(`%w (YAML removes single quotes; for SQL text write "'%s'")`, err, e.Text)
	}
	if name := e.unquotedName(p.Input); name != "" {
		err = fmt.Errorf("%w (this column's name needs backticks: `%s`)", err, name)
	}
	p.Faults = append(p.Faults, Fault{At: at, Err: err})
}

// unquotedName returns a column that the text names without backticks, although its name is more than one word.
func (e *Expr) unquotedName(columns *arrow.Schema) string {
	if columns == nil {
		return ""
	}
	for _, name := range schema.Names(columns.Fields()) {
		if strings.ContainsAny(name, " .-/#%()") && strings.Contains(e.Text, name) && !strings.Contains(e.Text, "`"+name) {
			return name
		}
	}
	return ""
}

// Type returns the type of the result.
func (e *Expr) Type() arrow.DataType { return e.compiled.Type() }

// Uses returns the columns that the expression reads.
func (e *Expr) Uses() *schema.Used { return e.compiled.Uses() }

// Eval returns a value for each row. Rows that fail, as by overflow, are null and listed in ascending order.
func (e *Expr) Eval(record arrow.Record) (arrow.Array, []schema.RowError) {
	return e.compiled.Eval(record)
}

// Select returns the rows for which a predicate is true, and those for which it fails.
func (e *Expr) Select(record arrow.Record) ([]int32, []schema.RowError) {
	return e.compiled.Select(record)
}

// Random reports whether the expression may give another value each time for the same row.
func (e *Expr) Random() bool { return e.compiled.Random() }
