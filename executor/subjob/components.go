package subjob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

// Types are the components that a sql, query or command subjob is made of. So each kind is
// an ordinary run, with its retries, time limit and report.
var Types = []components.Type{
	{Name: jobfile.KindSQL + " subjob", New: func() components.Component { return new(statements) }},
	{Name: jobfile.KindQuery + " subjob", New: func() components.Component { return new(queryRows) }},
	{Name: jobfile.KindCommand + " subjob", New: func() components.Component { return new(command) }},
	{Name: "files subjob", New: func() components.Component { return new(files) }},
}

// Database is a connection that can run the statements of a sql subjob.
type Database interface {
	// PlanStatements reports mistakes to p. Its result is also a script.
	PlanStatements(p *components.Plan, statements []components.Expr) components.Source
}

// script is a source without rows that runs statements. The executor commits them as it does an output's transaction.
type script interface {
	components.Source
	components.Publisher
	Transaction() any
	Ticket(ctx context.Context) ([]byte, error)
	Resolve(ctx context.Context, run *components.Run, ticket []byte) (committed bool, err error)
	// Changed counts the rows that the statements have changed.
	Changed() int64
}

// action is a source without rows, whose Read does the work.
type action struct{ run *components.Run }

func (*action) Delivers() components.Delivers { return components.Delivers{Guarantee: components.Ends} }

func (a *action) Open(_ context.Context, run *components.Run) error {
	a.run = run
	return nil
}

func (*action) Close(context.Context) error { return nil }

func endOr(err error) (components.Chunk, error) {
	if err == nil {
		err = io.EOF
	}
	return components.Chunk{}, err
}

type statements struct {
	script
	Connection components.Connection `yaml:"connection" required:"true"`
	SQL        []components.Expr     `yaml:"sql" required:"true"`
}

func (*statements) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Ends}
}

func (s *statements) Plan(p *components.Plan) {
	if database, ok := s.Connection.(Database); ok {
		s.script = database.PlanStatements(p, s.SQL).(script)
	} else {
		p.Fault("connection", "sql needs a connection to a database")
	}
}

// RowsChanged counts those of a sql subjob. It is zero for any other graph.
func RowsChanged(graph *jobfile.Graph) int64 {
	if sql := find[statements](graph); sql != nil {
		return sql.Changed()
	}
	return 0
}

type command struct {
	action
	Program   string   `yaml:"command" required:"true"`
	Arguments []string `yaml:"arguments"`

	dir string
}

const (
	// commandGrace is how long a command may take to end once it has been told to.
	commandGrace = 5 * time.Second
	// signalDelay is how much later than its command the job may notice a signal that was sent to both, as Ctrl-C is.
	signalDelay = 250 * time.Millisecond
)

func (c *command) Plan(p *components.Plan) { c.dir = p.Job.Dir }

func (c *command) Read(ctx context.Context, _ components.Limit) (components.Chunk, error) {
	program := exec.CommandContext(ctx, c.Program, c.Arguments...)
	program.Dir, program.Stdout, program.Stderr, program.WaitDelay = c.dir, os.Stdout, os.Stderr, commandGrace
	program.Cancel = func() error { return program.Process.Signal(syscall.SIGTERM) }
	err := runTied(program)
	if err == nil {
		return endOr(nil)
	}
	select {
	case <-ctx.Done():
		return endOr(ctx.Err())
	case <-time.After(signalDelay):
		return endOr(fmt.Errorf("%s: %w", c.Program, err))
	}
}

// maxItems bounds the rows of a query, all of which are kept for resuming.
const maxItems = 100_000

var errTooManyItems = errors.New("there are more than 100,000 of them, which is the limit; let one subjob handle many rows or files")

// queryRows is a sink that keeps each row as parameters.
type queryRows struct{ rows []Bindings }

func (*queryRows) Plan(*components.Plan)                       {}
func (*queryRows) Open(context.Context, *components.Run) error { return nil }
func (*queryRows) Close(context.Context) error                 { return nil }

func (q *queryRows) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	rows := make([]Bindings, batch.Len())
	for row := range rows {
		rows[row] = Bindings{}
		for i, name := range schema.Names(batch.Record.Schema().Fields()) {
			param, err := jobfile.ParamOf(batch.Record.Column(i), row)
			if err != nil {
				return components.Delivery{}, fmt.Errorf("column %s: %w", name, err)
			}
			rows[row][name] = param
		}
	}
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		q.rows = append(q.rows, rows...)
		if len(q.rows) > maxItems {
			return errTooManyItems
		}
		return nil
	}}, nil
}

// find returns the component of a type in a graph, or nil.
func find[T any](graph *jobfile.Graph) *T {
	for _, node := range graph.Nodes {
		if found, ok := any(node.Component).(*T); ok {
			return found
		}
	}
	return nil
}
