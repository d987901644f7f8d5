package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// transaction is an open transaction, in which a savepoint marks what has been written so far.
type transaction struct {
	session *conn
	id      string
	// server tells one life of the server from the next.
	server  string
	timeout time.Duration
	// pooled says that a pooler such as PgBouncer stands between, which shows in its making up a process id.
	pooled bool
	stream bool
	// isScript says that it holds the user's own statements.
	isScript bool
	writers  []*writer
	// inDoubt says that COMMIT was sent, and no answer came.
	inDoubt bool
	// unreplicated says that it is known to be committed, but not on the synchronous standby.
	unreplicated bool
}

// Begin makes deferred constraints immediate, so that they refuse a row and not the commit. It also has
// the commit wait for the disk, since rows count as delivered once it is answered.
func (t *target) Begin(ctx context.Context, borrowed sqldb.Session) (sqldb.Transaction, error) {
	session, timeout := borrowed.(*conn), t.connection.ResponseTimeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	mark := ""
	if !t.Stream {
		mark = markTransaction(t.Run.ID)
	}
	found, err := session.exec(ctx, fmt.Sprintf(`BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE;
		SET LOCAL lock_timeout = %d; SET LOCAL client_min_messages = error; %s %s
		SELECT concat_ws(' ', txid_current(), %s, pg_backend_pid(),
			CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END);
		SAVEPOINT written`, max(1, min(timeout, 24*time.Hour).Milliseconds()), pinInput, mark, serverLife))
	if err != nil {
		return nil, err
	}
	parts := strings.Fields(found)
	pooled := parts[2] != fmt.Sprint(session.pg.PID())
	return &transaction{session: session, id: parts[0], server: parts[1], pooled: pooled, timeout: timeout, stream: t.Stream}, nil
}

// pinInput fixes how the server reads intervals and arrays, whatever its defaults.
const pinInput = `SET LOCAL IntervalStyle = 'postgres'; SET LOCAL array_nulls = on;`

// serverLife changes with a restart or failover, and with a crash, which resets the statistics.
const serverLife = `concat(extract(epoch FROM pg_postmaster_start_time()), '/',
	extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))`

// guarded wraps statements so that they first undo any that failed, and move the savepoint if they succeed.
func guarded(statements string) string {
	return "ROLLBACK TO written; " + statements + " RELEASE written; SAVEPOINT written"
}

// exec has no time limit but that on locks, since it may have a whole table to delete.
func (t *transaction) exec(ctx context.Context, statements string) error {
	if statements == "" {
		return nil
	}
	_, err := t.session.exec(ctx, guarded(statements))
	return err
}

func (t *transaction) Exec(ctx context.Context, statements ...sqldb.Query) error {
	if len(statements) == 0 {
		return nil
	}
	if _, err := t.session.exec(ctx, "ROLLBACK TO written"); err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := t.session.Exec(ctx, statement); err != nil {
			return err
		}
	}
	_, err := t.session.exec(ctx, "RELEASE written; SAVEPOINT written")
	return err
}

func (t *transaction) InDoubt() bool { return t.inDoubt }

// Commit first undoes a last statement that failed. That also shows a session which was lost while idle, before any doubt arises.
// It then checks that no table has been altered since it was described, which the transaction's locks now prevent.
func (t *transaction) Commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	statements := "ROLLBACK TO written;"
	for _, w := range t.writers {
		statements += "SELECT " + quoteText(w.target.table) + " WHERE NOT " + w.target.facts.sameTypes + ";"
	}
	altered, err := t.session.exec(ctx, statements)
	if err != nil {
		return err
	}
	if altered != "" {
		return fmt.Errorf("the type of a column of table %s was changed while the job ran; run it again", altered)
	}
	err = t.session.commit(ctx, "")
	t.inDoubt, t.unreplicated = components.IsPassing(err), errors.Is(err, sqldb.ErrUnreplicated)
	return err
}

// script is a transaction that is left as the user's statements find it, so its id is asked for only at the end.
type script struct{ *transaction }

// BeginScript implements [sqldb.Database].
func (d database) BeginScript(ctx context.Context, session sqldb.Session, _ *components.Run, _ bool) (sqldb.Transaction, error) {
	if err := sqldb.ExecAll(ctx, session, syntax.Begin); err != nil {
		return nil, err
	}
	return script{&transaction{session: session.(*conn), timeout: d.connection.ResponseTimeout, isScript: true}}, nil
}

// Prepare gives no ticket for statements that have written nothing, as on a standby.
func (s script) Prepare(ctx context.Context) ([]byte, error) {
	found, err := s.session.query(ctx, "SELECT txid_current_if_assigned(), "+serverLife)
	if err != nil || found[0][0] == "" {
		return nil, err
	}
	s.id, s.server = found[0][0], found[0][1]
	return s.transaction.Prepare(ctx)
}

func (s script) Commit(ctx context.Context) error {
	if _, err := s.Prepare(ctx); err != nil {
		return err
	}
	err := s.session.Commit(ctx)
	s.inDoubt = components.IsPassing(err)
	return err
}

func (s script) Committed(ctx context.Context, other sqldb.Session) (bool, error) {
	if s.id == "" {
		return false, nil
	}
	return s.transaction.Committed(ctx, other)
}

// ticket is all that it takes to find out what became of a transaction.
type ticket struct {
	ID     string `json:"id"`
	Server string `json:"server"`
	// Inserted counts the new rows of each table. Untraceable says that it also did something that no count can show.
	Inserted    map[string]int `json:"inserted"`
	Untraceable bool           `json:"untraceable"`
}

func (t *transaction) ticket() ticket {
	made := ticket{ID: t.id, Server: t.server, Inserted: map[string]int{}, Untraceable: t.isScript}
	for _, w := range t.writers {
		inserts := w.target.Mode == sqldb.Insert && w.written > 0
		if inserts && !w.target.facts.isView {
			made.Inserted[w.target.table] += w.written
		}
		made.Untraceable = made.Untraceable || inserts && w.target.facts.isView || w.target.RunsSQL()
	}
	return made
}

func (t *transaction) Prepare(context.Context) ([]byte, error) { return json.Marshal(t.ticket()) }

func (t *transaction) Committed(ctx context.Context, other sqldb.Session) (bool, error) {
	last, err := t.outcome(ctx, other.(*conn))
	t.unreplicated = t.unreplicated || errors.Is(err, sqldb.ErrUnreplicated)
	if t.unreplicated && components.IsPassing(err) && !errors.Is(err, sqldb.ErrUnreplicated) {
		err = fmt.Errorf("%w, and now: %w", sqldb.ErrUnreplicated, err)
	}
	if err != nil || last != unknown {
		return last == committed, err
	}
	if t.stream { // the count must leave time for writing the batch again
		limit := fmt.Sprint("BEGIN; SET LOCAL statement_timeout = ", max(1, t.timeout.Milliseconds()/2))
		if _, err := other.(*conn).exec(ctx, limit); err != nil {
			return false, err
		}
		defer other.(*conn).exec(ctx, "ROLLBACK") //nolint:errcheck // A lost session shows at its next use.
	}
	return t.ticket().lookForRows(ctx, other.(*conn))
}

// Resolve implements [sqldb.Database].
func (d database) Resolve(ctx context.Context, session sqldb.Session, stored []byte) (bool, error) {
	var earlier ticket
	if err := json.Unmarshal(stored, &earlier); err != nil {
		return false, err
	}
	lost := &transaction{id: earlier.ID, server: earlier.Server, timeout: d.connection.ResponseTimeout, inDoubt: true}
	last, err := lost.outcome(ctx, session.(*conn))
	if err != nil || last != unknown {
		return last == committed, err
	}
	return earlier.lookForRows(ctx, session.(*conn))
}

// lookForRows tells whether a committed transaction with the ticket's id was that one: a table then has
// just as many rows from it onwards as were inserted. What can be done twice does not matter.
func (t ticket) lookForRows(ctx context.Context, session *conn) (bool, error) {
	for table, rows := range t.Inserted {
		found, err := session.list(ctx, "SELECT count(*) FROM "+table+
			" WHERE age(xmin) BETWEEN 0 AND age(($1::bigint % 4294967296)::text::xid)", t.ID)
		if refusal, ok := errors.AsType[serverError](err); ok && refusal.is("42", "57014") { // it is gone, may not be read, or is too large
			continue
		}
		if err != nil {
			return false, err
		}
		if found[0] == strconv.Itoa(rows) {
			return true, nil
		}
	}
	if len(t.Inserted) > 0 || t.Untraceable {
		return false, sqldb.ErrCannotTell
	}
	return false, nil
}

// outcome is what became of a transaction whose connection was lost.
type outcome int

const (
	rolledBack outcome = iota
	committed
	// unknown is for an id that is committed, on a server that may have given it out twice.
	unknown
)

// outcome asks on another session. If the server has not noticed the loss, it ends the old session, which would keep its locks.
func (t *transaction) outcome(ctx context.Context, other *conn) (outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	// After a crash or failover, an id that had not reached the disk goes to another transaction.
	server, err := other.exec(ctx, "SELECT "+serverLife)
	sameLife := server == t.server
	if err != nil || !sameLife && !t.inDoubt {
		return rolledBack, err
	}
	for {
		found, err := other.query(ctx, `SELECT CASE WHEN $2 OR $1 < txid_snapshot_xmax(txid_current_snapshot()) THEN txid_status($1) END,
			(SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
			WHERE $2 AND backend_xid::text = ($1 % 4294967296)::text AND usename = session_user)`, t.id, strconv.FormatBool(sameLife))
		if err != nil {
			return rolledBack, err
		}
		switch status := found[0][0]; {
		case status == "committed" && sameLife:
			return committed, other.awaitStandby(ctx)
		case status == "committed":
			return unknown, other.awaitStandby(ctx)
		case status != "in progress" || !sameLife:
			return rolledBack, nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return rolledBack, components.Passing(errors.New("the transaction of a lost connection is still open"))
		}
	}
}

// awaitStandby returns once the synchronous standbys have all that the server has committed. The server shows a commit whose wait for
// them was cut short like any other, so this makes a later commit, which waits only if it has written something to the log.
func (c *conn) awaitStandby(ctx context.Context) error {
	needed, err := c.exec(ctx, "SELECT current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()")
	if err != nil || needed != "t" {
		return err
	}
	err = c.commit(ctx, "BEGIN; SELECT pg_logical_emit_message(true, 'jobrun', '');")
	if components.IsPassing(err) {
		return components.Passing(sqldb.ErrUnreplicated)
	}
	return err
}

// commit ends a transaction after some last statements. Only a warning tells that the wait for a standby was cancelled.
func (c *conn) commit(ctx context.Context, last string) error {
	c.unreplicated = false
	_, err := c.exec(ctx, last+" SET LOCAL client_min_messages = warning; COMMIT")
	if c.unreplicated {
		return components.Passing(sqldb.ErrUnreplicated)
	}
	return err
}
