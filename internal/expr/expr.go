// Package expr compiles SQL expressions, in the dialect of Spark 4 with ANSI
// mode, and evaluates them a column at a time.
//
// Text is cut into tokens (lex.go), parsed (parse*.go) and then checked
// (check.go), which picks one typed loop for each operator and folds constants.
// Evaluation passes vectors (vector.go) between those loops.
package expr

import (
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Scope is what an expression may refer to.
type Scope struct {
	Schema  *arrow.Schema
	Params  map[string]Param
	Zone    *time.Location // nil means UTC
	RunTime time.Time
	// Replayed says that a later run may repeat a batch, whose [Moment] then gives the RunTime.
	Replayed bool
}

// Param is the value of `:name`. Unquoted text that reads as a number or a
// boolean has that type, except where a string, date or timestamp is wanted:
// there it is its exact text.
type Param struct {
	Text   string
	Quoted bool
	Null   bool
	IsList bool // the value is Items
	Items  []Param
}

// Error is a fault in the text of an expression.
type Error struct {
	Offset int // in bytes
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// Expr is a compiled expression. It is safe for concurrent use.
type Expr struct {
	root   *node
	uses   *schema.Used
	random bool
}

// Compile parses and checks an expression. Its error is an *Error.
func Compile(text string, scope Scope) (_ *Expr, err error) {
	defer adviseOnJava(text, &err)
	defer catch(&err)
	c := newChecker(scope)
	compiled := c.compile(parse(text))
	compiled.random = c.randoms > 0
	return compiled, nil
}

// Random reports whether an expression from Compile calls a random function.
func (e *Expr) Random() bool { return e.random }

// Type returns the type of the result, which is one of the schema package's.
func (e *Expr) Type() arrow.DataType { return e.root.typ }

// Uses returns the columns and nested fields that the expression reads.
func (e *Expr) Uses() *schema.Used { return e.uses }

// Path returns the column, and the fields within it, if the expression only names one. Otherwise it is nil.
func (e *Expr) Path() []string { return e.root.path }

// Eval returns the expression's value for each row. The rows that failed are
// listed once each, in ascending order, and are null in the result.
func (e *Expr) Eval(record arrow.Record) (arrow.Array, []schema.RowError) {
	if len(e.root.path) == 1 {
		return record.Column(e.root.column), nil
	}
	return e.eval(newFrame(record))
}

// EvalSeeded is Eval with repeatable random functions: what they give depends
// only on the seed and on the row's number, which counts from firstRow.
func (e *Expr) EvalSeeded(record arrow.Record, seed uint64, firstRow int64) (arrow.Array, []schema.RowError) {
	f := newFrame(record)
	f.seeded, f.seed, f.firstRow = true, seed, firstRow
	return e.eval(f)
}

func (e *Expr) eval(f *frame) (arrow.Array, []schema.RowError) {
	column := f.column(e.root.typ, e.root.eval(f))
	failed := f.failures()
	if len(failed) == 0 {
		return column, nil
	}
	rows := sequence(f.rows)
	for _, failure := range failed {
		rows[failure.Row] = -1
	}
	return schema.Take(column, rows), failed
}

// Select returns the rows for which a boolean expression is true, and those for which it failed.
func (e *Expr) Select(record arrow.Record) (rows []int32, failed []schema.RowError) {
	f := newFrame(record)
	holds := f.rowsWith(e.root.eval(f), true)
	failed = f.failures()
	for _, failure := range failed {
		holds[failure.Row] = false
	}
	rows = make([]int32, len(holds))
	count := 0
	for row, keep := range holds {
		rows[count] = int32(row)
		count += int(bit(keep))
	}
	return rows[:count], failed
}

// Constant reports whether the expression was worked out when it was compiled, so that every row of a run gets the same value.
func (e *Expr) Constant() bool { return e.root.value != nil }
