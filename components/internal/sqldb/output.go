package sqldb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// The modes of an [Output].
const (
	Insert   = "insert"
	Upsert   = "upsert"
	Update   = "update"
	Delete   = "delete"
	Replace  = "replace"
	Recreate = "recreate"
	SCD2     = "scd2"
)

// Output writes rows to a table. The output of each database embeds it, and adds its connection.
type Output struct {
	Table       string            `yaml:"table" required:"true" doc:"The table, or schema.table. Columns match by name, and the table's others get their defaults."`
	Mode        string            `yaml:"mode" enum:"insert,upsert,update,delete,replace,recreate,scd2" default:"insert" doc:"insert adds the rows. upsert, update and delete find rows by their keys, and the last row of a key wins. replace deletes the earlier rows as the new ones are committed, and recreate makes the table anew. scd2 keeps each version of a row."`
	Keys        []string          `yaml:"keys" doc:"The columns by which upsert, update, delete and scd2 find a row, and those of the primary key of a table that is created."`
	Where       *components.Expr  `yaml:"where" doc:"A condition in the database's SQL, which limits the rows that replace deletes, and which the new rows must meet. A :name in it is a job parameter, bound as a value."`
	History     *History          `yaml:"scd2" doc:"The columns with which scd2 keeps the versions of a row."`
	Before      []components.Expr `yaml:"before" doc:"SQL statements that run before the first row, in the same transaction."`
	After       []components.Expr `yaml:"after" doc:"SQL statements that run after the last row, in the same transaction."`
	CreateTable bool              `yaml:"create_table" doc:"Create the table if it does not exist."`
	AllowEmpty  bool              `yaml:"allow_empty" doc:"Replace the table's rows even if the input has none."`

	db            Database
	name          string
	firstNames    state.FirstNames
	destination   Destination
	target        Target
	before, after []Query
	params        map[string]components.Param
	start         time.Time
	memory        int64
	// picked has the input's columns that are written, or is nil if all are.
	picked []int
	// isRead says that the job also reads from this database.
	isRead bool
	load   *sharedLoad // nil behind a stream
	// startsAfresh says that the ledger of the last run no longer counts.
	startsAfresh bool

	// Open sets the rest.
	run    *components.Run
	table  *Table
	merge  merge
	spool  *spool  // nil behind a stream
	ledger *ledger // nil unless the destination keeps one

	// ahead has every row so far, unless it is nil. Only commits and Prepare use both.
	ahead      *tableLoad
	fellBehind bool
	// rejectedEarly says that some row did not reach the spool.
	rejectedEarly atomic.Bool
}

var (
	_ components.Saver     = (*Output)(nil)
	_ components.Committer = (*Output)(nil)
)

func (o *Output) asOutput() *Output { return o }

// PlanOutput is the Plan method of a database's output.
func PlanOutput(p *components.Plan, o *Output, db Database) {
	o.db, o.name, o.params, o.start, o.memory = db, p.Name, p.Job.Params, p.Job.Start, p.Job.Memory
	d, syntax := &o.destination, db.Syntax()
	*d = Destination{
		Component: p.Name, Mode: o.Mode, Fields: p.Input.Fields(), Zone: p.Job.Zone, Stream: p.Upstream.Stream,
		Creates: o.CreateTable || o.Mode == Recreate, syntax: syntax, output: o,
	}
	o.target = db.Target(d)
	var err error
	d.Name, err = syntax.ParseTableName(o.Table)
	if err != nil {
		p.Fault("table", "%w", err)
	}
	o.planKeys(p)
	for _, name := range schema.Names(d.Fields) {
		if err := syntax.checkName(name); err != nil {
			p.Fault("", "%w", err)
		}
	}
	o.planHistory(p)
	o.before, o.after = o.planSQL(p, "before", o.Before), o.planSQL(p, "after", o.After)
	if o.Where != nil {
		if _, err := syntax.Bind("("+o.Where.Text+"\n)", o.params); err != nil {
			p.Fault("where", "%w", err)
		}
		if o.Mode != Replace {
			p.Fault("where", "where has no effect without mode: replace")
		}
	}
	switch {
	case d.Stream && (o.Mode == Replace || o.Mode == Recreate || o.Mode == SCD2):
		p.Fault("mode", "%s needs all the rows at once, which a broker never gives; use insert or upsert", o.Mode)
	case o.AllowEmpty && !o.destroys():
		p.Fault("allow_empty", "allow_empty has no effect without mode: replace, mode: recreate or scd2.deletions")
	}
}

func (o *Output) planKeys(p *components.Plan) {
	d := &o.destination
	for _, key := range o.Keys {
		if i, err := schema.Find(d.Fields, key); err != nil {
			p.Fault("keys", "%w", err)
		} else if !slices.Contains(d.Keys, i) {
			d.Keys = append(d.Keys, i)
		}
	}
	switch {
	case d.Keyed() && len(o.Keys) == 0:
		p.Fault("mode", "%s needs keys, the columns by which it finds a row, as in keys: [id]", o.Mode)
	case !d.Keyed() && len(o.Keys) > 0 && !d.Creates:
		p.Fault("keys", "keys has no effect without mode: upsert, another mode that finds rows, or create_table: true")
	case o.Mode == Update && len(d.Keys) == len(d.Fields):
		p.Fault("mode", "update has nothing to set, since every column is one of the keys")
	case o.Mode == Delete && o.CreateTable:
		p.Fault("create_table", "create_table has no effect with mode: delete")
	case o.Mode == Delete: // the table need not have the other columns
		o.picked, d.Fields, d.Keys = d.Keys, nil, nil
		for place, i := range o.picked {
			d.Fields, d.Keys = append(d.Fields, p.Input.Field(i)), append(d.Keys, place)
		}
	}
}

func (o *Output) planSQL(p *components.Plan, key string, settings []components.Expr) (queries []Query) {
	statements := o.destination.syntax.planStatements(p, settings)
	refuseCommits(p, statements)
	if statements != nil && o.destination.Stream {
		p.Fault(key, "%s runs in the one transaction of a run that ends, and a stream has none; use an sql subjob", key)
	}
	for _, s := range statements {
		queries = append(queries, s.Query)
	}
	return queries
}

// destroys reports whether an input without rows would take away those of earlier runs.
func (o *Output) destroys() bool {
	return o.Mode == Replace || o.Mode == Recreate || o.destination.ClosesMissing()
}

// NeedsEveryRow returns the harm of a row that is rejected on its way here, or nothing. The executor then fails the run.
func (o *Output) NeedsEveryRow() string {
	if !o.destination.ClosesMissing() {
		return ""
	}
	return "their keys would count as deleted; mend those rows, drop them on purpose with a filter, " +
		"or leave out scd2.deletions for this run"
}

// Traits implements [components.Tuner].
func (o *Output) Traits() components.Traits {
	traits := components.Traits{HoldsConnection: !o.destination.Stream, Replaces: o.destroys() && !o.AllowEmpty}
	switch {
	case o.destroys() && o.Where == nil:
		traits.Writes = components.WriteReplace
	case o.Mode == Upsert || o.Mode == Update || o.Mode == SCD2:
		traits.Writes = components.WriteUpsert
	}
	return traits
}

// Open learns the table's types, so that any fault shows before reading starts.
func (o *Output) Open(ctx context.Context, run *components.Run) error {
	o.run, o.destination.Run = run, run
	if err := o.openLedger(ctx); err != nil {
		return err
	}
	err := run.Borrow(ctx, func(borrowed components.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, o.db.Connection().Settings().ResponseTimeout)
		defer cancel()
		return o.inspect(ctx, borrowed.(Session))
	})
	if err == nil && !o.destination.Stream && o.spool == nil {
		o.spool, err = newSpool(run)
	}
	return err
}

// inspect tries the statements on no rows, in a transaction that it rolls back.
func (o *Output) inspect(ctx context.Context, session Session) error {
	table, t, err := o.target.Describe(ctx, session)
	if err != nil {
		return err
	}
	if o.Mode == Recreate && table.Referrers != nil {
		return fmt.Errorf("recreate would take the table away from a foreign key of %s; use replace or upsert", table.Referrers[0].Name)
	}
	o.table = table
	o.merge, err = o.planMerge()
	if err != nil {
		return err
	}
	w, err := o.newWriter(ctx, t, session)
	if err != nil {
		return err
	}
	if err := w.send(ctx, nil, nil); err != nil {
		return w.Blame(ctx, err)
	}
	if o.Where != nil {
		trial, _ := o.destination.syntax.Bind("SELECT 1 FROM "+table.Name+" WHERE 1 = 0 AND ("+o.Where.Text+"\n)", o.params) // as planned
		if err := t.Exec(ctx, trial); err != nil {
			return fmt.Errorf("where: %w", err)
		}
	}
	switch {
	case o.destination.Stream && table.Create != nil:
		return t.Commit(ctx)
	case o.destination.Stream:
		return ExecAll(ctx, session, "ROLLBACK")
	}
	if err := ExecAll(ctx, session, "ROLLBACK"); err != nil {
		return err
	}
	return o.load.checkNoCascade()
}

// written returns the columns that go to the table.
func (o *Output) written(record arrow.Record) arrow.Record {
	if o.picked == nil {
		return record
	}
	columns := make([]arrow.Array, len(o.picked))
	for place, i := range o.picked {
		columns[place] = record.Column(i)
	}
	return array.NewRecord(schema.Of(o.destination.Fields...), columns, record.NumRows())
}

// Stage implements [components.Sink].
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	encoded, failed := o.target.Encode(o.written(batch.Record))
	out.Reject(batch, failed...)
	if len(failed) > 0 {
		o.rejectedEarly.Store(true)
	}
	switch {
	case len(encoded.Rows) == 0:
		return components.Delivery{}, nil
	case o.destination.Stream:
		return components.Delivery{Commit: o.newDelivery(batch, encoded).commit}, nil
	}
	record := spoolRecord(batch, &encoded, !o.run.RejectsFail)
	return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, _ *components.Output) error {
		spooled := make(chan error)
		go func() { spooled <- o.spool.add(record) }()
		return errors.Join(o.loadAhead(ctx, record), <-spooled)
	}}, nil
}

// Close implements [components.Sink].
func (o *Output) Close(ctx context.Context) (err error) {
	l := o.load
	if l == nil || o.run == nil {
		return o.ledger.close()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(errAbandoned)
	if discarder, ok := o.target.(Discarder); ok && (l.committed || l.lost == nil || !l.lost.InDoubt()) {
		err = discarder.Discard(ctx)
	}
	if o.spool != nil {
		err = errors.Join(err, o.spool.file.Close())
	}
	return err
}
