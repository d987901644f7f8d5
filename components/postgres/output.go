package postgres

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Output writes rows to a table.
type Output struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The postgres connection."`
	sqldb.Output
}

// Plan implements [components.Component].
func (o *Output) Plan(p *components.Plan) { sqldb.PlanOutput(p, &o.Output, database{o.Connection}) }

// target is the [sqldb.Target] of one table.
type target struct {
	*sqldb.Destination
	connection *Connection

	// Describe sets the rest.
	table      string // as SQL spells it
	facts      *tableFacts
	statements statements
	encoder    *encoder
}

// Target implements [sqldb.Database].
func (d database) Target(to *sqldb.Destination) sqldb.Target {
	return &target{Destination: to, connection: d.connection}
}

func (t *target) Describe(ctx context.Context, borrowed sqldb.Session) (*sqldb.Table, sqldb.Transaction, error) {
	session := borrowed.(*conn)
	trial, err := t.Begin(ctx, session)
	if err != nil {
		return nil, nil, err
	}
	found, err := findTable(ctx, session, t.Name)
	if err == nil && found == "" {
		err = t.Missing()
	}
	if err != nil {
		return nil, nil, err
	}
	t.table = cmp.Or(found, syntax.QuoteParts(t.Name[0]))
	table := &sqldb.Table{Name: t.table, Lock: []sqldb.Query{sqldb.SQL("LOCK TABLE " + t.table + " IN EXCLUSIVE MODE")}}
	if t.Mode == sqldb.Recreate {
		table.Create = append(table.Create, sqldb.SQL("DROP TABLE IF EXISTS "+t.table))
	}
	if t.Mode == sqldb.Recreate || found == "" {
		create := t.CreateStatement(t.table, func(of arrow.DataType, _ bool) string { return sqlType(of) })
		table.Create = append(table.Create, sqldb.SQL(create))
	}
	if err := trial.Exec(ctx, table.Create...); err != nil {
		return nil, nil, err
	}
	if err := t.planStatements(ctx, session); err != nil {
		return nil, nil, err
	}
	table.Columns, table.Written, table.Family, table.Referrers = t.facts.all, t.facts.places, t.facts.family, t.facts.referrers
	table.RefersToItself, table.Staged, table.Seen = t.facts.selfReferences != nil, t.statements.staged, t.statements.seen
	return table, trial, nil
}

func (t *target) planStatements(ctx context.Context, session *conn) (err error) {
	t.facts, err = describeTable(ctx, session, t.table, t.Destination)
	if err != nil {
		return err
	}
	for _, s := range t.facts.sequences {
		if s.column != nil && !s.movable {
			t.Run.Log.Warn("the sequence stays behind the ids that are written, since this user may not read the column "+
				"or may not read and update the sequence", "sequence", s.name)
		}
	}
	plan := writePlan{table: t.table, facts: t.facts, fields: t.Fields, stream: t.Stream, merged: t.Keyed() && t.Mode != sqldb.Upsert}
	if t.Mode == sqldb.Upsert {
		plan.key, err = findKey(ctx, session, t.table, t.facts.columns, t.Keys)
		if err != nil {
			return err
		}
	}
	if err := t.planEncoder(t.facts.columns, plan.isStaged()); err != nil {
		return err
	}
	t.statements = plan.statements(t.encoder.format())
	return nil
}

func (t *target) planEncoder(columns []column, staged bool) (err error) {
	var keys []int
	if t.Keyed() {
		keys = t.Keys
	}
	t.encoder, err = newEncoder(schema.Of(t.Fields...), columns, keys, staged, t.Zone)
	return err
}

func (t *target) Encode(record arrow.Record) (codec.Messages, []schema.RowError) {
	return t.encoder.encode(record)
}

func (t *target) AppendRenumbered(dst, encoded []byte, row int) []byte {
	return t.encoder.appendRenumbered(dst, encoded, row)
}

func (t *target) NewWriter(ctx context.Context, in sqldb.Transaction) (sqldb.Writer, error) {
	w := &writer{transaction: in.(*transaction), target: t}
	w.writers = append(w.writers, w)
	if t.statements.staging == "" {
		return w, nil
	}
	// A stream keeps its staging table, since one for each batch would bloat the catalog.
	// Behind a pooler the server's session goes to other clients, which must not inherit it.
	create := t.statements.staging + " ON COMMIT DROP;"
	if t.Stream && !w.pooled {
		create = t.statements.staging + " ON COMMIT DELETE ROWS;"
	}
	if t.ClosesMissing() {
		var keys []string
		for _, i := range t.Keys {
			keys = append(keys, quoteName(t.facts.columns[i].name))
		}
		create += fmt.Sprintf("CREATE TEMPORARY TABLE %s ON COMMIT DROP AS SELECT %s FROM %s WITH NO DATA;",
			t.statements.seen, strings.Join(keys, ", "), t.table)
	}
	return w, w.exec(ctx, create)
}
