package postgres

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/components/internal/sqldb"
)

func (r *reader) describeKey() sqldb.Key {
	name := "q." + quoteName(r.key.Name)
	counters := []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID}
	return sqldb.Key{
		Name: name, Selected: name, Order: name, Counts: slices.Contains(counters, r.key.DataTypeOID),
		Plausible: r.plausibleAt(name, "0"), WithinAYear: r.plausibleAt(name, "1 year"),
	}
}

// plausibleAt returns the condition for a value, with the clock put forward by an interval.
func (r *reader) plausibleAt(value, forward string) string {
	now := "(statement_timestamp() + interval '" + forward + "')"
	switch r.key.DataTypeOID {
	case pgtype.TimestamptzOID:
		return value + " <= " + now
	case pgtype.TimestampOID, pgtype.DateOID:
		// The column does not say whose clock it follows, so take the latest of UTC, the job's and the server's.
		_, offset := time.Now().In(r.Zone).Zone()
		return fmt.Sprintf(`%s <= (SELECT greatest(%s AT TIME ZONE 'UTC' + interval '%d seconds', %[2]s AT TIME ZONE reset_val)
			FROM pg_settings WHERE name = 'TimeZone')`, value, now, max(offset, 0))
	case pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID:
		return value + "::text NOT IN ('Infinity', 'NaN')"
	}
	return value + " IS NOT NULL"
}

// lockClass is the first key of the advisory locks by which jobrun marks its transactions.
const lockClass = 0x6a6f6272

// markTransaction tells incremental inputs not to wait for a transaction: none for one that only reads, which has no
// run, and those of the same run for a load, which commits only when they have ended. The lock is shared, so it blocks nobody.
func markTransaction(runID string) string {
	return fmt.Sprintf(" SELECT pg_try_advisory_xact_lock_shared(%d, %d);", lockClass, runMark(runID))
}

func runMark(runID string) uint32 { return crc32.ChecksumIEEE([]byte(runID)) >> 1 }

// listOpen reads pg_locks, which shows every user's transactions, also before they have written. If the column has a sequence
// ($3 and $4 say which column it is), only transactions that have used that or written the table count. A standby knows the
// primary's transactions only as the ids, from the oldest open one on, that have not ended. Its snapshot stops at the last one that
// has ended, so age() is asked how many have begun to write since.
const listOpen = `WITH locks AS (SELECT * FROM pg_locks),
	serial AS (SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
		WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = $3 AND refobjsubid = $4)
SELECT format('process %s (%s)', pid, virtualxid) FROM locks l JOIN pg_stat_activity a USING (pid)
WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND NOT pg_is_in_recovery()
	AND datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid() AND application_name <> 'pg_dump'
	AND pid NOT IN (SELECT pid FROM locks WHERE locktype = 'advisory' AND classid = $1 AND objid IN (0, $2) AND pid IS NOT NULL)
	AND (NOT EXISTS (TABLE serial)
		OR pid IN (SELECT pid FROM locks WHERE mode = 'RowExclusiveLock' AND (relation = $3 OR relation IN (TABLE serial))))
UNION ALL
SELECT 'prepared transaction ' || transaction FROM pg_prepared_xacts WHERE database = current_database()
UNION ALL
SELECT 'the primary''s transaction ' || id
FROM txid_current_snapshot() s, txid_snapshot_xmax(s) ended,
	generate_series(txid_snapshot_xmin(s), ended - 1 + greatest(age((ended % 4294967296)::text::xid), 0)) id
WHERE (SELECT pg_is_in_recovery()) AND txid_status(id) = 'in progress'`

func (r *reader) OpenTransactions(ctx context.Context, session sqldb.Session, _ sqldb.Query) ([]string, error) {
	return session.(*conn).list(ctx, listOpen,
		fmt.Sprint(lockClass), fmt.Sprint(runMark(r.RunID)), fmt.Sprint(r.key.TableOID), fmt.Sprint(r.key.TableAttributeNumber))
}

var _ sqldb.ReplicaReader = (*reader)(nil)

// Aged is for a column of times on a standby. That knows nothing of a transaction before its first write, while now() is
// the time at which it began. A sequence gives its value at the write.
func (r *reader) Aged(ctx context.Context, session sqldb.Session, newest string) (string, error) {
	kinds := map[uint32]string{pgtype.TimestamptzOID: "timestamptz", pgtype.TimestampOID: "timestamp", pgtype.DateOID: "date"}
	kind := kinds[r.key.DataTypeOID]
	if kind == "" {
		return "", nil
	}
	isStandby, err := session.(*conn).exec(ctx, "SELECT pg_is_in_recovery()")
	if isStandby != "t" {
		return "", err
	}
	latest := quoteText(newest) + "::" + kind
	if kind == "timestamptz" {
		latest = "greatest(" + latest + ", pg_last_xact_replay_timestamp())"
	}
	return "q." + quoteName(r.key.Name) + " <= " + latest + " - interval '15 minutes'", nil
}

// listTables finds the tables behind a query and its views by the locks that parsing it took.
const listTables = `WITH used AS (SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'm', 'f') AND oid >= 16384
	AND oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()))
SELECT oid, oid::regclass, pg_relation_filenode(oid) FROM used WHERE oid = $1 OR $1 NOT IN (TABLE used)`

// Source goes by oids, and by the files of tables, which TRUNCATE and VACUUM FULL replace. Its tables are
// that of the incremental column or, if that is computed or in a view, all that are read.
func (r *reader) Source(ctx context.Context, borrowed sqldb.Session) (*sqldb.Source, error) {
	session := borrowed.(*conn)
	described, err := session.describe(ctx, r.Query.Selecting("q."+quoteName(r.key.Name)))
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
	s := &sqldb.Source{System: found[0][0]}
	s.Database, s.Tables = sqldb.Object{Name: found[0][1], ID: found[0][2]}, map[string]sqldb.Object{}
	for _, table := range tables {
		s.Tables[table[0]] = sqldb.Object{Name: table[1], ID: table[2]}
	}
	s.Counter, err = strconv.ParseInt(found[0][3], 10, 64)
	return s, err
}
