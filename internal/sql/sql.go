// Package sql turns a query into the components that compute it. It computes nothing itself.
//
// The text is parsed (parse*.go) and bound (select.go and its neighbours), which resolves names, checks types and
// gives a tree of relations (relation.go). Subqueries become joins on the way (subquery.go, decorrelate.go). Conditions
// are then pushed down (pushdown.go) and joins ordered (join_order.go), and groups that no join wants are left out (reduce.go).
// Last, each relation becomes the settings of a component, with only the columns that are needed (steps*.go).
package sql

import (
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
)

// Query is a parsed query.
type Query struct {
	root *query
	// Tables lists the components and ports that it reads, each spelling once.
	Tables []Mention
}

// Mention is a table's name, as in orders or orders.reject, and its first offset in the text.
type Mention struct {
	Name string
	At   int
}

// Input is what is known of a table.
type Input struct {
	// Link names the port.
	Link   string
	Schema *arrow.Schema
	// Rows is an estimate, or 0 if there is none.
	Rows float64
	// These say whether any source behind it is a stream, runs until it is signalled, or gives each row to one run only.
	Stream, Endless, Consumes bool
}

// Job is what a query is planned in.
type Job struct {
	// Name is that of the query's component. Its last step has it, and the others start with it and [Separator].
	Name string
	// Inputs has an entry for each of [Query.Tables].
	Inputs map[string]Input
	Scope  expr.Scope
	// UnboundedState is the job's setting of that name.
	UnboundedState bool
	// Settings are those of the query's component, which go to the steps that take them.
	Settings map[string]string
	// Try plans a step on trial and returns its columns. So each operator alone says what types its functions give.
	Try func(step Step, input *arrow.Schema) (*arrow.Schema, error)
}

// Separator stands between the name of a query and that of one of its steps.
const Separator = ":"

// Step is one component of a plan.
type Step struct {
	Name, Type string
	// At is the offset of the part of the query that it stands for.
	At       int
	Settings Settings
	// Rejects says that it may reject rows.
	Rejects bool
}

// Settings are a mapping as a job file would have it.
type Settings []Setting

// Setting has a string, a []string or Settings as its value.
type Setting struct {
	Key   string
	Value any
}

// Summary returns the settings that say which rows a step gives, on one line.
func (s Step) Summary() string {
	shown := strings.Fields("where how keys on as_of time within group_by window partition_by order_by qualify by limit column")
	settings, _ := divide(s.Settings, func(setting Setting) bool { return slices.Contains(shown, setting.Key) })
	return strings.Join(each(settings, func(setting Setting) string { return setting.Key + ": " + spell(setting.Value) }), "; ")
}

func spell(value any) string {
	switch value := value.(type) {
	case []string:
		return strings.Join(value, ", ")
	case Settings:
		return strings.Join(each(value, func(setting Setting) string { return setting.Key + " = " + spell(setting.Value) }), ", ")
	}
	return value.(string)
}

// Parse reads a query. Its error is an *expr.Error.
func Parse(text string) (_ *Query, err error) {
	defer expr.Catch(&err)
	p := new(parser)
	p.Parser = expr.NewParser(text, p)
	root := p.query()
	ended := p.Accept(";")
	switch {
	case p.Ended():
	case ended:
		expr.Refuse(p.At(), "a sql component holds one query; give this one a component of its own")
	default:
		p.Expected("the next clause, or the end of the query")
	}
	return &Query{root: root, Tables: p.tables}, nil
}

// Plan returns the steps of the query, each after those that it reads. Its error is an *expr.Error.
//
// Behind inputs that are streams or consume their rows, the steps and their names depend only on the query and
// the inputs' columns, so that the state which one run has stored fits the next.
func (q *Query) Plan(job Job) (_ []Step, err error) {
	defer expr.Catch(&err)
	p := &planner{Job: job, shared: map[*cte]*table{}}
	for _, input := range job.Inputs {
		p.keepsOrder = p.keepsOrder || input.Stream || input.Consumes
	}
	return p.steps(p.query(q.root, nil)), nil
}

func (p *planner) rewrite(r relation) relation {
	r = p.pushDown(r, nil)
	p.reduceGroups(r)
	return r
}

// planner holds what the passes over one query share.
type planner struct {
	Job
	// keepsOrder says that joins stay in the order in which they are written.
	keepsOrder bool
	shared     map[*cte]*table
	// work counts the parts of expressions that have been checked, which aliases can multiply.
	work int
}
