package postgres

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"
)

// source is what a position was taken from. All of it is the same on a physical standby, so a failover changes nothing.
type source struct {
	// System is the identifier that initdb gave the cluster.
	System   string `json:"system"`
	Database object `json:"database"`
	// Tables are by oid. They are the table of the incremental column or, if that is computed or in a view, all that are read.
	Tables map[string]object `json:"tables"`
	// Columns sums up the columns that were read, on which the rows' hashes depend.
	Columns uint32 `json:"columns"`
	// Transactions is the next transaction id, which falls if a backup is restored.
	Transactions int64 `json:"transactions"`
}

// object is a database or table. Its name is only for messages, since it may be renamed.
type object struct {
	Name string `json:"name"`
	// ID is the oid of a database, and the file of a table, which TRUNCATE and VACUUM FULL replace.
	ID string `json:"id"`
}

// listTables finds the tables behind a query and its views by the locks that parsing it took.
const listTables = `WITH used AS (SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'm', 'f') AND oid >= 16384
	AND oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()))
SELECT oid, oid::regclass, pg_relation_filenode(oid) FROM used WHERE oid = $1 OR $1 NOT IN (TABLE used)`

func (c *cursor) findSource(ctx context.Context, session *conn) (*source, error) {
	described, err := session.describe(ctx, c.in.selecting(c.in.key.name))
	if err != nil {
		return nil, err
	}
	tables, err := session.query(ctx, listTables, fmt.Sprint(described[0].TableOID))
	if err != nil {
		return nil, err
	}
	found, err := session.query(ctx, `SELECT system_identifier, datname, oid, txid_snapshot_xmax(txid_current_snapshot())
		FROM pg_control_system(), pg_database WHERE datname = current_database()`)
	if err != nil {
		return nil, err
	}
	s := &source{System: found[0][0], Database: object{Name: found[0][1], ID: found[0][2]}, Tables: map[string]object{}}
	s.Columns = crc32.ChecksumIEEE([]byte(c.in.selected))
	for _, table := range tables {
		s.Tables[table[0]] = object{Name: table[1], ID: table[2]}
	}
	s.Transactions, err = strconv.ParseInt(found[0][3], 10, 64)
	return s, err
}

// checkSource returns the present source, unless the position means nothing there.
func (c *cursor) checkSource(ctx context.Context, session *conn, from *position) (*source, error) {
	now, err := c.findSource(ctx, session)
	if err != nil || from.isEmpty() || c.in.OnNewSource == "continue" {
		return now, err
	}
	if from.Source == nil {
		return now, c.checkPlausible(ctx, session, from)
	}
	change := from.Source.changeTo(now)
	if change == "" && from.Source.wasRewritten(now) {
		change, err = c.findRestart(ctx, session, from)
	}
	if change == "" || err != nil {
		return now, err
	}
	return nil, fmt.Errorf("%s, so rows below the stored position %q may never have been read. If it holds the same rows as before, "+
		"as after an upgrade or a restore from a dump, set on_new_source: continue for one run. To read it from the start, run %s",
		change, from.Value, c.resetCommand())
}

func (c *cursor) resetCommand() string { return "`jobrun state JOB --reset " + c.in.name + "`" }

// changeTo says how a source differs from this one, if it is another.
func (s *source) changeTo(now *source) string {
	switch {
	case s.System != now.System:
		return fmt.Sprintf("the server is another database system than in the last run (identifier %s, now %s)", s.System, now.System)
	case s.Database.ID != now.Database.ID:
		return fmt.Sprintf("the database %s is another than the last run's %s", now.Database.Name, s.Database.Name)
	}
	for _, oid := range slices.Sorted(maps.Keys(s.Tables)) {
		if _, isRead := now.Tables[oid]; !isRead {
			return fmt.Sprintf("table %s has been recreated or replaced since the last run", s.Tables[oid].Name)
		}
	}
	return ""
}

func (s *source) wasRewritten(now *source) bool {
	return now.Transactions < s.Transactions || !maps.EqualFunc(s.Tables, now.Tables, func(a, b object) bool { return a.ID == b.ID })
}

// findRestart tells a counter that began again, as with TRUNCATE ... RESTART IDENTITY, from a harmless
// rewrite of the table: there are rows below the watermark, and those at it are not as they were.
func (c *cursor) findRestart(ctx context.Context, session *conn, from *position) (string, error) {
	counters := []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID}
	if from.Rows == 0 || !slices.Contains(counters, c.in.key.DataTypeOID) {
		return "", nil
	}
	ties, err := c.readTies(ctx, session, from.Value)
	if err != nil || ties.equals(from.watermark) {
		return "", err
	}
	q := c.in.selecting("1")
	value := q.Placeholder(from.Value)
	below, err := session.list(ctx, q.Text+" WHERE "+c.in.key.name+" < "+value+" LIMIT 1", q.Params...)
	if len(below) == 0 {
		return "", err
	}
	return "the table has been emptied and filled again, or restored, and lacks the last rows that were read", nil
}

// checkPlausible refuses a watermark that the first release moved to infinity or far into the future.
// It does not tell which of the rows below it were read.
func (c *cursor) checkPlausible(ctx context.Context, session *conn, from *position) error {
	key := c.in.key
	typed := c.in.selecting(key.name)
	value := typed.Placeholder(from.Value)
	stuck, err := session.list(ctx, "SELECT 1 FROM ("+typed.Text+" WHERE false UNION ALL SELECT "+value+") q WHERE NOT "+
		key.plausibleAt(key.name, c.in.zone, "1 year"), typed.Params...)
	if len(stuck) == 0 {
		return err
	}
	return fmt.Errorf("the stored position is %q, so the rows that came after the one with that value were never read. "+
		"To read all rows again, run %s; to keep the position, set on_new_source: continue for one run", from.Value, c.resetCommand())
}
