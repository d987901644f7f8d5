package sqlite

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	codes "modernc.org/sqlite/lib"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Output writes rows to a table.
type Output struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The sqlite connection."`
	sqldb.Output
}

// Plan implements [components.Component].
func (o *Output) Plan(p *components.Plan) {
	sqldb.PlanOutput(p, &o.Output, database{o.Connection})
	if name, err := syntax.ParseTableName(o.Table); err == nil && len(name[0]) > 1 && name[0][0] != "main" {
		p.Fault("table", "a SQLite file has no schema but main; put a name that holds a dot in double quotes")
	}
}

// target is the [sqldb.Target] of one table.
type target struct {
	*sqldb.Destination
	*sqldb.LineEncoder

	// Describe sets the rest.
	table        *sqldb.Table
	declarations []string // for each of the input's columns
}

// Target implements [sqldb.Database].
func (database) Target(to *sqldb.Destination) sqldb.Target { return &target{Destination: to} }

func (t *target) Describe(ctx context.Context, s sqldb.Session) (*sqldb.Table, sqldb.Transaction, error) {
	if _, err := s.(*session).driver(ctx, t.Creates); err != nil {
		return nil, nil, err
	}
	trial, err := t.Begin(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	name := t.Name[0][len(t.Name[0])-1]
	found, err := sqldb.Rows(ctx, s,
		sqldb.SQL("SELECT name, type FROM sqlite_schema WHERE type IN ('table', 'view') AND name = $1 COLLATE NOCASE", name))
	if err == nil && found == nil {
		err = t.Missing()
	}
	if err != nil {
		return nil, nil, err
	}
	isView := false
	if found != nil {
		name, isView = found[0][0], found[0][1] == "view"
	}
	t.table = &sqldb.Table{Name: syntax.QuoteName(name), Family: []string{name}}
	if err := t.findReferrers(ctx, s, name); err != nil {
		return nil, nil, err
	}
	if t.Mode == sqldb.Recreate {
		t.table.Create = append(t.table.Create, sqldb.SQL("DROP TABLE IF EXISTS "+t.table.Name))
	}
	if t.Mode == sqldb.Recreate || found == nil {
		t.table.Create = append(t.table.Create, sqldb.SQL(t.CreateStatement(t.table.Name, sqlType)))
	}
	if err := trial.Exec(ctx, t.table.Create...); err != nil {
		return nil, nil, err
	}
	if err := t.findColumns(ctx, s, name); err != nil {
		return nil, nil, err
	}
	if t.Keyed() {
		t.table.Staged, t.table.Seen = "jobrun_"+rand.Text(), "jobrun_"+rand.Text()
	}
	indexes, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT '', name FROM pragma_table_info($1) WHERE pk > 0 UNION ALL
		SELECT l.name, i.name FROM pragma_index_list($1) l, pragma_index_info(l.name) i WHERE l."unique" AND NOT l.partial`, name))
	if err == nil && !isView {
		err = t.CheckUnique(t.table, indexes)
	}
	return t.table, trial, err
}

func (t *target) findReferrers(ctx context.Context, s sqldb.Session, name string) error {
	found, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT s.name, on_delete FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
		WHERE s.type = 'table' AND k."table" = $1 COLLATE NOCASE`, name))
	for _, row := range found {
		if row[0] == name {
			t.table.RefersToItself = true
		} else {
			cascades := row[1] != "RESTRICT" && row[1] != "NO ACTION"
			t.table.Referrers = append(t.table.Referrers, sqldb.Referrer{ID: row[0], Name: syntax.QuoteName(row[0]), Cascades: cascades})
		}
	}
	return err
}

func (t *target) findColumns(ctx context.Context, s sqldb.Session, name string) error {
	found, err := sqldb.Rows(ctx, s, sqldb.SQL("SELECT name, upper(type), hidden > 1 FROM pragma_table_xinfo($1)", name))
	if err != nil {
		return err
	}
	var names []string
	for _, row := range found {
		// Among those that the input lacks are the columns in which scd2 puts times.
		names, t.table.Columns = append(names, row[0]), append(t.table.Columns, column(row[0], row[1], schema.Timestamp))
	}
	t.table.Written, err = t.Match(t.table.Name, names, func(place int) bool { return found[place][2] == "1" })
	if err != nil {
		return err
	}
	t.declarations = nil
	for i, place := range t.table.Written {
		t.declarations = append(t.declarations, found[place][1])
		t.table.Columns[place] = column(names[place], found[place][1], t.Fields[i].Type)
	}
	t.LineEncoder, err = sqldb.NewLineEncoder(t.Destination, t.table.WrittenColumns())
	return err
}

func (t *target) Rehearse() (err error) {
	var columns []sqldb.Column
	for _, field := range t.Fields {
		columns = append(columns, column(field.Name, sqlType(field.Type, false), field.Type))
	}
	t.LineEncoder, err = sqldb.NewLineEncoder(t.Destination, columns)
	return err
}

// writer is the [sqldb.Writer] of one table in one transaction.
type writer struct {
	session *session
	// restage empties the staging table, if there is one.
	restage []string
	insert  string
	binders []binder
	target  *target
	// last is the rowid of the last row that was inserted, if any was.
	last *int64
}

func (t *target) NewWriter(ctx context.Context, in sqldb.Transaction) (sqldb.Writer, error) {
	open := in.(*transaction)
	w, into := &writer{session: open.session, target: t}, t.table.Name
	open.writers = append(open.writers, w)
	names, keys := t.Names(t.table)
	for i, c := range t.table.WrittenColumns() {
		w.binders = append(w.binders, binderFor(c, t.declarations[i], t.Types[i]))
	}
	const temporary = "CREATE TEMPORARY TABLE IF NOT EXISTS %s AS SELECT %s FROM %s LIMIT 0"
	var create []string
	if t.Keyed() {
		create = append(create, fmt.Sprintf(temporary, t.table.Staged, "0 AS jobrun_row, "+strings.Join(names, ", "), into))
		into, names, w.restage = t.table.Staged, slices.Insert(names, 0, "jobrun_row"), []string{"DELETE FROM " + t.table.Staged}
		w.binders = slices.Insert(w.binders, 0, binderFor(sqldb.Column{Type: schema.Long}, "", schema.Long))
	}
	if t.ClosesMissing() {
		list := strings.Join(keys, ", ")
		create = append(create, fmt.Sprintf(temporary, t.table.Seen, list, t.table.Name),
			fmt.Sprintf("CREATE INDEX %s_keys ON %[1]s (%s)", t.table.Seen, list))
	}
	w.insert = fmt.Sprintf("%s INTO %s (%s) VALUES (%s?)", syntax.Insert, into, strings.Join(names, ", "), strings.Repeat("?, ", len(names)-1))
	return w, sqldb.ExecAll(ctx, w.session, create...)
}

func (w *writer) Send(ctx context.Context, encoded *codec.Messages, rows []int) error {
	if err := sqldb.ExecAll(ctx, w.session, w.restage...); err != nil {
		return err
	}
	return sqldb.Atomically(ctx, w.session, func() error {
		return w.session.open.Use(ctx, func(ctx context.Context, conn driver.Conn) error { return w.insertRows(ctx, conn, encoded, rows) })
	})
}

func (w *writer) insertRows(ctx context.Context, conn driver.Conn, encoded *codec.Messages, rows []int) error {
	statement, err := conn.(driver.ConnPrepareContext).PrepareContext(ctx, w.insert)
	if err != nil {
		return err
	}
	defer statement.Close()
	args := make([]driver.NamedValue, len(w.binders))
	endless := context.WithoutCancel(ctx) // the driver would watch any other with a goroutine for each row
	var result driver.Result
	for _, row := range rows {
		for i, value := range sqldb.Values(encoded.At(row)) {
			args[i] = driver.NamedValue{Ordinal: i + 1}
			if value != nil && err == nil {
				args[i].Value, err = w.binders[i](value)
			}
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		result, err = statement.(driver.StmtExecContext).ExecContext(endless, args)
		if err != nil {
			return err
		}
	}
	if result == nil {
		return nil
	}
	// A trigger can have the row ignored, which leaves the id of an earlier one.
	if added, _ := result.RowsAffected(); added == 1 {
		id, _ := result.LastInsertId() // the driver gives no error for either
		w.last = &id
	}
	return nil
}

func (*writer) Blame(_ context.Context, err error) error {
	if is(err, codes.SQLITE_CONSTRAINT, codes.SQLITE_MISMATCH, codes.SQLITE_TOOBIG) {
		isDuplicate := is(err, codes.SQLITE_CONSTRAINT_UNIQUE, codes.SQLITE_CONSTRAINT_PRIMARYKEY)
		return sqldb.Refusal{Reason: err, Waits: is(err, codes.SQLITE_CONSTRAINT_FOREIGNKEY), Duplicate: isDuplicate}
	}
	return err
}

func (*writer) Finish(context.Context) error { return nil }
