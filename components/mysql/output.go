package mysql

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// Output writes rows to a table.
type Output struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The mysql connection."`
	sqldb.Output
}

// Plan implements [components.Component].
func (o *Output) Plan(p *components.Plan) {
	sqldb.PlanOutput(p, &o.Output, database{o.Connection})
	if o.Mode == sqldb.Recreate && len(o.Before)+len(o.After) > 0 {
		p.Fault("mode", "on MySQL the new table gets its name only after the commit, so before and after would see the old one; "+
			"use replace, or an sql subjob")
	}
}

// target is the [sqldb.Target] of one table.
type target struct {
	*sqldb.Destination
	*sqldb.LineEncoder
	connection *Connection
	loadFailed atomic.Bool

	// Describe sets the rest.
	renaming
	table   *sqldb.Table
	columns []declared // for each of the input's
	// ownKey has the places among those of a unique key that every row brings whole, if there is one.
	ownKey []int

	// commits counts those of a stream.
	commits int
}

// renaming names the table that takes the rows. Under recreate that is a new one, which gets its final name after the commit.
type renaming struct {
	Database string `json:"database"`
	Written  string `json:"written"`
	Final    string `json:"final"`
}

// Target implements [sqldb.Database].
func (d database) Target(to *sqldb.Destination) sqldb.Target {
	return &target{Destination: to, connection: d.connection}
}

func (t *renaming) quote(table string) string { return syntax.QuoteParts([]string{t.Database, table}) }

func (t *target) Describe(ctx context.Context, borrowed sqldb.Session) (*sqldb.Table, sqldb.Transaction, error) {
	s := borrowed.(*session)
	if err := t.rollBackLeftover(ctx, s); err != nil {
		return nil, nil, err
	}
	isView, err := t.findOrCreate(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	t.table = &sqldb.Table{Name: t.quote(t.Written), Family: []string{t.quote(t.Final)}}
	if err := t.findColumns(ctx, s); err != nil {
		return nil, nil, err
	}
	if err := t.findReferrers(ctx, s); err != nil {
		return nil, nil, err
	}
	if t.Mode == sqldb.SCD2 { // under REPEATABLE READ, this locks every row and the gaps between them
		t.table.Lock = []sqldb.Query{sqldb.SQL("SELECT COUNT(*) FROM " + t.table.Name + " FOR UPDATE")}
	}
	if t.Keyed() {
		t.table.Staged, t.table.Seen = t.quote("jobrun_"+rand.Text()), t.quote("jobrun_"+rand.Text())
	}
	indexes, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT index_name, column_name FROM information_schema.statistics
		WHERE table_schema = $1 AND table_name = $2 AND non_unique = 0`, t.Database, t.Written))
	if err == nil && !isView {
		err = t.CheckUnique(t.table, indexes)
	}
	if err != nil {
		return nil, nil, err
	}
	t.findOwnKey(indexes)
	trial, err := t.begin(ctx, s, "")
	return t.table, trial, err
}

// findOwnKey takes rows that each have a unique index, and a column of it.
func (t *target) findOwnKey(indexes [][]string) {
	places := map[string][]int{}
	for _, row := range indexes {
		places[row[0]] = append(places[row[0]], slices.IndexFunc(t.columns, func(d declared) bool {
			return d.name == row[1] && !d.nullable
		}))
	}
	t.ownKey = nil
	for _, index := range slices.Sorted(maps.Keys(places)) {
		if !slices.Contains(places[index], -1) {
			t.ownKey = places[index]
		}
	}
}

// findOrCreate makes a table at once, since that would end a transaction.
func (t *target) findOrCreate(ctx context.Context, s *session) (isView bool, _ error) {
	current, err := sqldb.List(ctx, s, sqldb.SQL("SELECT DATABASE()"))
	if err != nil {
		return false, err
	}
	parts := append(current, t.Name[0]...)[len(t.Name[0])-1:]
	t.Database, t.Final, t.Written = parts[0], parts[1], parts[1]
	if t.Database == "" {
		return false, errors.New("no database is named; end the URL with /database, or write the table as database.table")
	}
	found, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT table_type, t.engine, e.savepoints FROM information_schema.tables t
		LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE table_schema = $1 AND table_name = $2`, t.Database, t.Final))
	switch {
	case err != nil:
		return false, err
	case found != nil && found[0][0] == "VIEW" && t.Mode == sqldb.Recreate:
		return false, fmt.Errorf("%s is a view, which recreate would not make again", t.quote(t.Final))
	case t.Mode == sqldb.Recreate:
		// The name stays the same until a run succeeds, so the next run finds what a killed one left.
		token, err := token(t.Run, t.quote(t.Final))
		if err != nil {
			return false, err
		}
		t.Written = "jobrun_new_" + token
		if err := sqldb.ExecAll(ctx, s, "DROP TABLE IF EXISTS "+t.quote(t.Written)+", "+t.quote(t.Written+"_old")); err != nil {
			return false, err
		}
	case found == nil:
		if err := t.Missing(); err != nil {
			return false, err
		}
	case found[0][0] == "VIEW" || found[0][2] == "YES":
		return found[0][0] == "VIEW", nil
	default:
		return false, fmt.Errorf("table %s has the engine %s, which cannot take back a refused row or a failed run; "+
			"change it with ALTER TABLE ... ENGINE = InnoDB", t.quote(t.Final), found[0][1])
	}
	return false, sqldb.ExecAll(ctx, s, t.CreateStatement(t.quote(t.Written), sqlType)+" ENGINE = InnoDB")
}

// token is the same for one subject until a run of the job succeeds, and is no other job's.
func token(run *components.Run, subject string) (string, error) {
	epoch, err := run.Epoch()
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(epoch+"\n"+subject))), err
}

func (t *target) findColumns(ctx context.Context, s *session) error {
	all, err := listColumns(ctx, s, t.Database, t.Written)
	if err != nil {
		return err
	}
	var names []string
	for _, d := range all {
		names = append(names, d.name)
	}
	t.table.Written, err = t.Match(t.quote(t.Final), names, func(place int) bool { return all[place].isGenerated() })
	if err != nil {
		return err
	}
	for _, d := range all {
		t.table.Columns = append(t.table.Columns, d.column(schema.Long))
	}
	t.columns = nil
	for i, place := range t.table.Written {
		t.columns, t.table.Columns[place] = append(t.columns, all[place]), all[place].column(t.Fields[i].Type)
	}
	t.LineEncoder, err = sqldb.NewLineEncoder(t.Destination, t.table.WrittenColumns())
	return err
}

func (t *target) findReferrers(ctx context.Context, s *session) error {
	found, err := sqldb.Rows(ctx, s, sqldb.SQL(`SELECT constraint_schema, table_name, delete_rule
		FROM information_schema.referential_constraints WHERE unique_constraint_schema = $1 AND referenced_table_name = $2`,
		t.Database, t.Final))
	for _, row := range found {
		name := syntax.QuoteParts(row[:2])
		if name == t.quote(t.Final) {
			t.table.RefersToItself = true
		} else {
			cascades := row[2] != "RESTRICT" && row[2] != "NO ACTION"
			t.table.Referrers = append(t.table.Referrers, sqldb.Referrer{ID: name, Name: name, Cascades: cascades})
		}
	}
	return err
}

func (t *target) Rehearse() (err error) {
	var columns []sqldb.Column
	for _, field := range t.Fields {
		columns = append(columns, sqldb.Column{Name: field.Name, Type: field.Type, Digits: 6})
	}
	t.LineEncoder, err = sqldb.NewLineEncoder(t.Destination, columns)
	return err
}

// swap gives a new table its name, unless an earlier attempt has. RENAME TABLE shows others the old rows or the new.
func (t *renaming) swap(ctx context.Context, s *session) error {
	if t.Written == t.Final {
		return nil
	}
	named, written, old := t.quote(t.Final), t.quote(t.Written), t.quote(t.Written+"_old")
	found, err := listColumns(ctx, s, t.Database, t.Written)
	if err == nil && found != nil {
		err = sqldb.ExecAll(ctx, s, "CREATE TABLE IF NOT EXISTS "+named+" LIKE "+written,
			fmt.Sprintf("RENAME TABLE %s TO %s, %s TO %[1]s", named, old, written))
	}
	if err == nil {
		err = sqldb.ExecAll(ctx, s, "DROP TABLE IF EXISTS "+old)
	}
	if err == nil {
		t.Written = t.Final
	}
	return err
}

// Discard implements [sqldb.Discarder].
func (t *target) Discard(ctx context.Context) error {
	if t.Written == t.Final {
		return nil
	}
	return t.Run.Borrow(ctx, func(borrowed components.Conn) error {
		return sqldb.ExecAll(ctx, borrowed.(*session), "DROP TABLE IF EXISTS "+t.quote(t.Written))
	})
}
