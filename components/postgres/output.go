package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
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

	name      string
	tableName sqldb.TableName
	input     *arrow.Schema
	keys      []int
	zone      *time.Location
	memory    int64
	stream    bool
	load      *sharedLoad // nil behind a stream

	// Open sets the rest.
	run        *components.Run
	table      string // as SQL spells it
	create     string // the statement, while the table is missing
	facts      *tableFacts
	statements statements
	encoder    *encoder
	spool      *spool // nil behind a stream

	// ahead has every row so far, unless it is nil. Only commits and Prepare use both.
	ahead      *tableLoad
	fellBehind bool
	// rejectedEarly says that some row did not reach the spool.
	rejectedEarly atomic.Bool
}

// Plan implements [components.Component].
func (o *Output) Plan(p *components.Plan) {
	o.name = p.Name
	o.input, o.zone, o.memory, o.stream = p.Input, p.Job.Zone, p.Job.Memory, p.Upstream.Stream
	var err error
	if o.tableName, err = syntax.ParseTableName(o.Table); err != nil {
		p.Fault("table", "%w", err)
	}
	for _, name := range schema.Names(p.Input.Fields()) {
		if err := checkName(name); err != nil {
			p.Fault("", "%w", err)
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
	t, err := o.begin(ctx, session)
	if err != nil {
		return err
	}
	o.table = syntax.QuoteParts(o.tableName[0])
	switch found, err := findTable(ctx, session, o.tableName); {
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
	if refusal, ok := errors.AsType[serverError](err); ok && refusal.is("42P10") && o.Mode == "upsert" {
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

func (o *Output) planStatements(ctx context.Context, session *conn) (err error) {
	if o.facts, err = describeTable(ctx, session, o.table, o.input.Fields()); err != nil {
		return err
	}
	for _, s := range o.facts.sequences {
		if s.column != nil && !s.movable {
			o.run.Log.Warn("the sequence stays behind the ids that are written, since this user may not read the column "+
				"or may not read and update the sequence", "sequence", s.name)
		}
	}
	plan := writePlan{table: o.table, facts: o.facts, fields: o.input.Fields(), stream: o.stream}
	if o.Mode == "upsert" {
		if plan.key, err = findKey(ctx, session, o.table, o.facts.columns, o.keys); err != nil {
			return err
		}
	}
	if err := o.planEncoder(o.facts.columns, plan.isStaged()); err != nil {
		return err
	}
	o.statements = plan.statements(o.encoder.format())
	if o.stream {
		return nil
	}
	return o.load.checkNoCascade()
}

func (o *Output) planEncoder(columns []column, staged bool) (err error) {
	var upsertKeys []int
	if o.Mode == "upsert" {
		upsertKeys = o.keys
	}
	o.encoder, err = newEncoder(o.input, columns, upsertKeys, staged, o.zone)
	return err
}

func (o *Output) newWriter(ctx context.Context, t *transaction) (*writer, error) {
	w := &writer{transaction: t, output: o}
	t.outputs = append(t.outputs, o)
	if o.statements.staging == "" {
		return w, nil
	}
	// A stream keeps its staging table, since one for each batch would bloat the catalog.
	// Behind a pooler the server's session goes to other clients, which must not inherit it.
	ending := " ON COMMIT DROP;"
	if o.stream && !t.pooled {
		ending = " ON COMMIT DELETE ROWS;"
	}
	return w, t.exec(ctx, o.statements.staging+ending)
}

// Stage implements [components.Sink].
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	encoded, failed := o.encoder.encode(batch.Record)
	out.Reject(batch, failed...)
	if len(failed) > 0 {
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
	l := o.load
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(errAbandoned)
	return o.spool.file.Close()
}
