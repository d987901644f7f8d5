package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
)

// transaction is an open transaction, in which a savepoint marks what has been written so far.
type transaction struct {
	session *conn
	id      string
	// server tells one life of the server from the next.
	server  string
	timeout time.Duration
	// inDoubt says that COMMIT was sent, and no answer came.
	inDoubt bool
}

// begin makes deferred constraints immediate, so that they refuse a row and not the commit.
func begin(ctx context.Context, session *conn, timeout time.Duration) (*transaction, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found, err := session.exec(ctx, fmt.Sprintf(`BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL lock_timeout = %d;
		SET LOCAL client_min_messages = error; SELECT txid_current() || ' ' || %s; SAVEPOINT written`,
		max(1, min(timeout, 24*time.Hour).Milliseconds()), serverLife))
	if err != nil {
		return nil, err
	}
	id, server, _ := strings.Cut(found, " ")
	return &transaction{session: session, id: id, server: server, timeout: timeout}, nil
}

// serverLife changes with a restart or failover, and with a crash, which resets the statistics.
const serverLife = `concat(extract(epoch FROM pg_postmaster_start_time()), '/', extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))`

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

// commit first undoes a last statement that failed. That also shows a session which was lost while idle, before any doubt arises.
func (t *transaction) commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	_, err := t.session.exec(ctx, "ROLLBACK TO written")
	if err == nil {
		_, err = t.session.exec(ctx, "COMMIT")
		t.inDoubt = components.IsPassing(err)
	}
	return err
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
		switch status := string(found[0][0]); {
		case status == "committed" && sameLife:
			return committed, nil
		case status == "committed":
			return unknown, nil
		case status != "in progress" || !sameLife:
			return rolledBack, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return rolledBack, components.Passing(errors.New("the transaction of a lost connection is still open"))
		}
	}
}

// writer writes batches to one table in one transaction.
type writer struct {
	*transaction
	statements statements
	encoder    *encoder
	used       bool
}

// fanOut is into how many parts rows are split when the table refuses them. A row is then sent
// at most four or five times, and even a batch of only bad rows takes little over a statement for each.
const fanOut = 16

// write sends the given rows in order, and calls refuse for each that the table does not take.
func (w *writer) write(ctx context.Context, encoded *codec.Messages, rows []int, refuse func(row int, reason error) error) error {
	err := w.send(ctx, encoded, rows)
	// Bad data, a constraint, a view's check, a value too large for an index, and a trigger's exception.
	if refusal, ok := errors.AsType[serverError](err); !ok || !refusal.is("22", "23", "44", "54000", "P0001") || len(rows) == 0 {
		return err
	}
	if len(rows) == 1 {
		return refuse(rows[0], err)
	}
	for size := (len(rows) + fanOut - 1) / fanOut; len(rows) > 0; {
		part := rows[:min(size, len(rows))]
		if err := w.write(ctx, encoded, part, refuse); err != nil {
			return err
		}
		rows = rows[len(part):]
	}
	return nil
}

func (w *writer) send(ctx context.Context, encoded *codec.Messages, rows []int) error {
	header, trailer := w.encoder.frame()
	data := net.Buffers{[]byte(header)}
	for i, row := range rows {
		if message := encoded.At(row); i > 0 && row == rows[i-1]+1 {
			last := &data[len(data)-1]
			*last = (*last)[:len(*last)+len(message)]
		} else {
			data = append(data, message)
		}
	}
	data = append(data, []byte(trailer))
	statements := w.statements.write
	if w.used {
		statements = w.statements.reset + statements
	}
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	_, err := w.session.pg.CopyFrom(ctx, &data, guarded(statements))
	w.used = w.used || err == nil
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the server did not take a batch within %s (response_timeout): %w", w.timeout, err)
	}
	return classify(err)
}

func allRows(encoded *codec.Messages) []int {
	rows := make([]int, len(encoded.Ends))
	for i := range rows {
		rows[i] = i
	}
	return rows
}
