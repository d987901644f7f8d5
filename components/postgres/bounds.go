package postgres

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"
)

// A transaction can commit a row whose value, from a sequence or now(), is lower than one that was committed
// before it. So a run notes the highest value, then waits for the transactions that are open, and only
// then reads up to that value. Those that begin later get higher values.

// shortWait is how long a run waits for open transactions before it reads without moving the watermark. Tests lower it.
var shortWait = 5 * time.Second

// bounds say how far one pass reads. A nil value is below all rows.
type bounds struct {
	// settled is how far the watermark may move, and newest is the highest plausible value when the run began.
	settled, newest *string
	pending         *pending
}

// pending is a value below which only some open transactions can still add rows.
type pending struct {
	Value string   `json:"value"`
	Open  []string `json:"open"`
}

// findBounds checks the position against its source, and waits for open transactions.
func (c *cursor) findBounds(ctx context.Context, session *conn, from *position) (*source, bounds, error) {
	var b bounds
	if from.Rows > 0 {
		b.settled = &from.Value
	}
	if _, err := session.exec(ctx, beginReading); err != nil {
		return nil, b, err
	}
	source, err := c.checkSource(ctx, session, from)
	if err != nil {
		return nil, b, err
	}
	newest, err := c.above(ctx, session, b.settled, "ORDER BY "+c.in.key.name+" DESC LIMIT 1")
	if err != nil {
		return nil, b, err
	}
	if _, err := session.exec(ctx, "COMMIT"); err != nil || len(newest) == 0 {
		return source, b, err
	}
	b.newest = &newest[0]
	err = c.settle(ctx, session, from.Pending, &b)
	return source, b, err
}

// above returns plausible values of the incremental column that lie above another, chosen by an ending such as LIMIT.
func (c *cursor) above(ctx context.Context, session *conn, value *string, ending string) ([]string, error) {
	key := c.in.key
	q := c.in.selecting(key.name)
	where := key.plausible
	if value != nil {
		where += " AND " + key.name + " > " + q.Placeholder(*value)
	}
	return session.list(ctx, q.Text+" WHERE "+where+" "+ending, q.Params...)
}

// settle moves b.settled as far up to b.newest as the open transactions allow.
func (c *cursor) settle(ctx context.Context, session *conn, earlier *pending, b *bounds) error {
	open, err := c.openTransactions(ctx, session)
	if err != nil {
		return err
	}
	open, err = c.await(ctx, session, open, time.After(min(shortWait, c.in.QueryTimeout/2)))
	if err != nil || len(open) == 0 {
		b.settled = b.newest
		return err
	}
	b.pending = &pending{Value: *b.newest, Open: open}
	if earlier != nil {
		if left := stillOpen(earlier.Open, open); len(left) > 0 {
			b.pending = &pending{Value: earlier.Value, Open: left}
		} else {
			b.settled = &earlier.Value
		}
	}
	if _, err := session.exec(ctx, beginReading); err != nil {
		return err
	}
	tooMany, err := c.above(ctx, session, b.settled, fmt.Sprintf("OFFSET %d LIMIT 1", maxTies))
	if err != nil {
		return err
	}
	if _, err := session.exec(ctx, "COMMIT"); err != nil || len(tooMany) == 0 {
		return err
	}
	names := "the transactions of " + strings.Join(open, ", ")
	c.in.run.Log.Warn("waiting for open transactions, which may still add rows below the newest", "open", open)
	c.waitingFor.Store(&names)
	defer c.waitingFor.Store(nil)
	b.settled, b.pending = b.newest, nil
	_, err = c.await(ctx, session, open, nil) // the reader gives up after query_timeout
	return err
}

// await returns the transactions that are still open at the limit.
func (c *cursor) await(ctx context.Context, session *conn, open []string, limit <-chan time.Time) ([]string, error) {
	for delay := pollInterval; len(open) > 0; delay = min(2*delay, time.Second) {
		select {
		case <-limit:
			return open, nil
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		case <-time.After(delay):
		}
		now, err := c.openTransactions(ctx, session)
		if err != nil {
			return nil, err
		}
		open = stillOpen(open, now)
	}
	return nil, nil
}

// stillOpen returns those of the transactions open now that were open before. One that has been
// prepared for two-phase commit has lost its session, so it may be any of those that had one.
func stillOpen(before, now []string) []string {
	hadSession := slices.ContainsFunc(before, func(name string) bool { return strings.HasPrefix(name, "process") })
	return slices.DeleteFunc(slices.Clone(now), func(name string) bool {
		return !slices.Contains(before, name) && (!hadSession || !strings.HasPrefix(name, "prepared"))
	})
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
// primary's transactions only as the ids, from the oldest open one on, that have not ended.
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
FROM txid_current_snapshot() s, generate_series(txid_snapshot_xmin(s), txid_snapshot_xmax(s) - 1) id
WHERE (SELECT pg_is_in_recovery()) AND txid_status(id) = 'in progress'`

// openTransactions names the transactions that could add rows. The session must not be in one, where it would see no change.
func (c *cursor) openTransactions(ctx context.Context, session *conn) ([]string, error) {
	key := c.in.key
	return session.list(ctx, listOpen,
		fmt.Sprint(lockClass), fmt.Sprint(runMark(c.in.run.ID)), fmt.Sprint(key.TableOID), fmt.Sprint(key.TableAttributeNumber))
}
