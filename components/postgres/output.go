package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Output writes rows to a table.
type Output struct {
	Connection  *Connection `yaml:"connection" required:"true" doc:"The postgres connection."`
	Table       string      `yaml:"table" required:"true" doc:"The table, or schema.table. Columns match by name, and the table's others get their defaults."`
	Mode        string      `yaml:"mode" enum:"insert,upsert,replace" default:"insert" doc:"insert adds the rows. upsert updates those whose keys are there, and the last row of a key wins. replace deletes the earlier rows as the new ones are committed."`
	Keys        []string    `yaml:"keys" doc:"The columns of the unique constraint by which upsert finds a row, and of the primary key that create_table makes."`
	CreateTable bool        `yaml:"create_table" doc:"Create the table if it does not exist."`
	AllowEmpty  bool        `yaml:"allow_empty" doc:"Replace the table's rows even if the input has none."`

	name   string
	input  *arrow.Schema
	keys   []int
	zone   *time.Location
	memory int64
	stream bool

	// Open sets the rest.
	run        *components.Run
	table      string // as SQL spells it
	create     string // the statement, while the table is missing
	statements statements
	encoder    *encoder
	spool      *spool // nil behind a stream

	// ahead has every row so far, unless it is nil. Only commits and Prepare use both.
	ahead      *tableLoad
	fellBehind bool
	// rejectedEarly says that some row did not reach the spool.
	rejectedEarly atomic.Bool
}

// longestName is the number of bytes after which the server cuts a name short.
const longestName = 63

// Plan implements [components.Component].
func (o *Output) Plan(p *components.Plan) {
	o.name = p.Name
	o.input, o.zone, o.memory, o.stream = p.Input, p.Job.Zone, p.Job.Memory, p.Upstream.Stream
	var err error
	if o.table, err = parseTableName(o.Table); err != nil {
		p.Fault("table", "%w", err)
	}
	for _, name := range schema.Names(p.Input.Fields()) {
		if len(name) > longestName {
			p.Fault("", "the name of column %q is over PostgreSQL's limit of %d bytes; rename it", name, longestName)
		}
	}
	for _, key := range o.Keys {
		if i, err := schema.Find(p.Input.Fields(), key); err != nil {
			p.Fault("keys", "%w", err)
		} else if !slices.Contains(o.keys, i) {
			o.keys = append(o.keys, i)
		}
	}
	switch {
	case o.Mode == "upsert" && len(o.Keys) == 0:
		p.Fault("mode", "upsert needs keys, the columns by which it finds a row, as in keys: [id]")
	case o.Mode != "upsert" && len(o.Keys) > 0 && !o.CreateTable:
		p.Fault("keys", "keys has no effect without mode: upsert or create_table: true")
	}
	switch {
	case o.Mode == "replace" && o.stream:
		p.Fault("mode", "replace needs all the rows at once, which a broker never gives; use insert or upsert")
	case o.Mode != "replace" && o.AllowEmpty:
		p.Fault("allow_empty", "allow_empty has no effect without mode: replace")
	}
	if p.Holds = !o.stream; p.Holds {
		o.Connection.load.outputs++
	}
	p.Replaces = o.Mode == "replace" && !o.AllowEmpty
}

// CrossCheck refuses a pool so small that the users of a connection would wait for each other for ever.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	// This counts the sessions that may be kept while the output needs one, or for a load needs others to end.
	loads, feeders, others := 0, 0, 0
	for _, other := range all {
		switch user := other.Component.(type) {
		case *Input:
			if user.Connection != o.Connection {
				continue
			}
			if slices.Contains(p.Sources, other.Name) {
				feeders++
			} else {
				others = 1
			}
		case *Output:
			if user.Connection == o.Connection && !user.stream {
				loads = 1
			}
		}
	}
	need := 1 + others
	if o.stream {
		need = 1 + loads + feeders
	}
	if size := o.Connection.Pool.MaxTotal; size > 0 && size < need {
		p.Fault("connection", "this and the other users of its connection need %d sessions at once; raise pool.max_total", need)
	}
}

// Open learns the table's types, and tries the statements on no rows so that any fault shows before reading starts.
func (o *Output) Open(ctx context.Context, run *components.Run) error {
	o.run = run
	err := run.Borrow(ctx, func(borrowed components.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, o.Connection.ResponseTimeout)
		defer cancel()
		return o.inspect(ctx, borrowed.(*conn))
	})
	if err == nil && !o.stream && o.spool == nil {
		o.spool, err = newSpool(run)
	}
	return err
}

func (o *Output) inspect(ctx context.Context, session *conn) error {
	t, err := begin(ctx, session, o.Connection.ResponseTimeout)
	if err != nil {
		return err
	}
	switch found, err := findTable(ctx, session, o.table); {
	case err != nil:
		return err
	case found != "":
		o.table, o.create = found, ""
	case !o.CreateTable:
		return fmt.Errorf("table %s does not exist; create it, or set create_table: true", o.table)
	default:
		o.create = createStatement(o.table, o.input.Fields(), o.keys) + ";"
	}
	if err := t.exec(ctx, o.create); err != nil {
		return err
	}
	if err := o.planStatements(ctx, session); err != nil {
		return err
	}
	w, err := o.newWriter(ctx, t)
	if err == nil {
		err = w.send(ctx, nil, nil)
	}
	if refusal, ok := errors.AsType[serverError](err); ok && refusal.is("42P10") {
		return fmt.Errorf("upsert needs a primary key or unique constraint of table %s on just the keys %v", o.table, o.Keys)
	} else if err != nil {
		return err
	}
	if o.stream && o.create != "" {
		return t.commit(ctx)
	}
	_, err = session.exec(ctx, "ROLLBACK")
	return err
}

func (o *Output) planStatements(ctx context.Context, session *conn) error {
	columns, err := describe(ctx, session, o.table, o.input.Fields())
	if err != nil {
		return err
	}
	if err = o.planEncoder(columns); err != nil {
		return err
	}
	if o.statements = insertStatements(o.table, columns, o.encoder.format()); o.Mode == "upsert" {
		o.statements = upsertStatements(o.table, "jobrun_"+rand.Text(), columns, o.keys, o.encoder.format())
	}
	if o.Mode == "replace" {
		return checkNoCascade(ctx, session, o.table)
	}
	return nil
}

func (o *Output) planEncoder(columns []column) (err error) {
	var upsertKeys []int
	if o.Mode == "upsert" {
		upsertKeys = o.keys
	}
	o.encoder, err = newEncoder(o.input, columns, upsertKeys, o.zone)
	return err
}

func (o *Output) newWriter(ctx context.Context, t *transaction) (*writer, error) {
	return &writer{transaction: t, statements: o.statements, encoder: o.encoder}, t.exec(ctx, o.statements.setup)
}

// Stage implements [components.Sink].
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	encoded, failed := o.encoder.encode(batch.Record)
	if out.Reject(batch, failed...); len(failed) > 0 {
		o.rejectedEarly.Store(true)
	}
	switch {
	case len(encoded.Rows) == 0:
		return components.Delivery{}, nil
	case o.stream:
		d := &delivery{output: o, batch: batch, encoded: encoded, pending: allRows(&encoded)}
		return components.Delivery{Commit: d.commit}, nil
	}
	record := spoolRecord(batch, &encoded, !o.run.RejectsFail)
	return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, _ *components.Output) error {
		spooled := make(chan error)
		go func() { spooled <- o.spool.add(record) }()
		return errors.Join(o.loadAhead(ctx, record), <-spooled)
	}}, nil
}

// Close implements [components.Sink].
func (o *Output) Close(context.Context) error {
	if o.spool == nil {
		return nil
	}
	l := &o.Connection.load
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(errAbandoned)
	return o.spool.file.Close()
}
