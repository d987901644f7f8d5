package transform

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// evaluator gives a value for each row.
type evaluator interface {
	Eval(record arrow.Record) (arrow.Array, []schema.RowError)
	Uses() *schema.Used
}

// evaluators are the expressions that a step needs for each batch.
type evaluators []evaluator

func (e evaluators) eval(record arrow.Record) (columns []arrow.Array, failed []schema.RowError) {
	columns = make([]arrow.Array, len(e))
	for i, expression := range e {
		column, bad := expression.Eval(record)
		columns[i], failed = column, append(failed, bad...)
	}
	slices.SortStableFunc(failed, byRow)
	return columns, failed
}

func byRow(a, b schema.RowError) int { return a.Row - b.Row }

// evalOrReject rejects the rows for which any expression fails, and returns the others with their values.
func (e evaluators) evalOrReject(batch components.Batch, out *components.Output) (components.Batch, []arrow.Array) {
	pinned := expr.Pin(batch.Record)
	batch.Record = pinned.Record
	columns, failed := e.eval(pinned)
	if len(failed) == 0 {
		return batch, columns
	}
	out.Reject(batch, failed...)
	good := schema.Without(batch.Len(), failed)
	for i, column := range columns {
		columns[i] = schema.Take(column, good)
	}
	return batch.Take(good, nil), columns
}

func (e evaluators) uses() *schema.Used {
	sets := make([]*schema.Used, len(e))
	for i, expression := range e {
		sets[i] = expression.Uses()
	}
	return new(schema.Used).Union(sets...)
}

// fields describes the values of expressions, without names.
func (e evaluators) fields() []arrow.Field {
	fields := make([]arrow.Field, len(e))
	for i, expression := range e {
		fields[i] = schema.Column("", expression.(*components.Expr).Type())
	}
	return fields
}

// quoteColumn lets a column's name stand as it is, even with spaces in it. It reports whether the text is one.
func quoteColumn(e *components.Expr, columns *arrow.Schema) (name string, isColumn bool) {
	i := schema.IndexOf(columns, strings.Trim(e.Text, "`"))
	if i < 0 {
		return "", false
	}
	name = columns.Field(i).Name
	e.Text = expr.QuoteName(name)
	return name, true
}

// nameListed names an item of a list by its column, the last part of its path, what follows AS, or else its text.
func nameListed(entry *components.Entry[components.Expr], columns *arrow.Schema) {
	e := &entry.Value
	if !e.Listed {
		return
	}
	words := strings.Fields(e.Text)
	column, isColumn := quoteColumn(e, columns)
	switch n := len(words); {
	case isColumn:
		entry.Key = column
	case n > 2 && strings.EqualFold(words[n-2], "as") && !strings.ContainsAny(words[n-1], `()'"`):
		entry.Key, e.Text = strings.Trim(words[n-1], "`"), e.Text[:strings.LastIndex(e.Text[:strings.LastIndex(e.Text, words[n-1])], words[n-2])]
	case n == 1 && !strings.ContainsAny(e.Text, "()[]+-*/%"):
		entry.Key = strings.Trim(e.Text[strings.LastIndex(e.Text, ".")+1:], "`")
	}
}

func errNameTaken(name string, e *components.Expr) error {
	return fmt.Errorf("there is a column %q already; give this one another name, as in {other_name: %s}", name, e.Text)
}

// compileNamed compiles the entries of a list or mapping of expressions.
func compileNamed(p *components.Plan, entries components.Map[components.Expr], columns *arrow.Schema) (evaluators, []arrow.Field) {
	var expressions evaluators
	var fields []arrow.Field
	for i := range entries {
		nameListed(&entries[i], columns)
		if !entries[i].Value.Listed {
			quoteColumn(&entries[i].Value, columns)
		}
		name, e := entries[i].Key, &entries[i].Value
		if !e.Compile(p, columns) {
			continue
		}
		if hasField(fields, name) {
			e.Fault(p, errNameTaken(name, e))
		}
		expressions, fields = append(expressions, e), append(fields, schema.Column(name, e.Type()))
	}
	return expressions, fields
}

// describeKey writes a row of the first columns for a message.
func describeKey(names []string, columns []arrow.Array, row int) string {
	parts := make([]string, len(names))
	for i, name := range names {
		value := "null"
		if columns[i].IsValid(row) {
			value = schema.Quote(schema.AppendText(nil, schema.Plain(columns[i]), row))
		}
		parts[i] = strings.Trim(name, "`") + " = " + value
	}
	return strings.Join(parts, ", ")
}

func hasField(fields []arrow.Field, name string) bool {
	return slices.ContainsFunc(fields, func(field arrow.Field) bool { return strings.EqualFold(field.Name, name) })
}

// termsOf describes compiled entries for stored state.
func termsOf(setting string, entries components.Map[components.Expr], fields []arrow.Field) (terms []keyed.Term) {
	for i, field := range fields {
		terms = append(terms, keyed.Typed(setting+"."+field.Name, entries[i].Value.Text, field.Type))
	}
	return terms
}

// inputTerms describes columns that a step holds as they come.
func inputTerms(columns *arrow.Schema) (terms []keyed.Term) {
	for _, field := range columns.Fields() {
		terms = append(terms, keyed.Typed("from", expr.QuoteName(field.Name), field.Type))
	}
	return terms
}

func textsOf(entries components.Map[components.Expr]) []string {
	texts := make([]string, len(entries))
	for i, entry := range entries {
		texts[i] = entry.Value.Text
	}
	return texts
}
