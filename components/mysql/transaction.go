package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// transaction is an open transaction. One that cannot be repeated without harm is an XA transaction: once that is
// prepared, it outlasts its session and a crash of the server, so another session can find out about it and commit it.
type transaction struct {
	session *session
	timeout time.Duration
	// xid is quoted. It is empty for an ordinary transaction.
	xid string
	// unsure is the error for an ordinary transaction whose commit is in doubt. It is nil if repeating it does no harm.
	unsure  error
	stage   stage
	writers []*writer
	// ticket is set once it is prepared.
	ticket ticket
}

// stage is how far the end of a transaction has got.
type stage int

const (
	writing    stage = iota
	committing       // COMMIT may have been sent, after any XA PREPARE was confirmed
	committed
)

// once reports whether the transaction needs XA, since it would double rows if it were committed twice. A stream does without
// if the table's own key refuses such rows: the locks on that key would otherwise hold up the copy that takes over from a dead one.
func (t *target) once() bool {
	if t.Stream {
		return t.KeepsLedger() && t.ownKey == nil
	}
	return t.Adds() || slices.ContainsFunc(t.Together(), func(d *sqldb.Destination) bool { return d.Mode == sqldb.Recreate })
}

// xid names the next XA transaction. Those of a stream take two names in turn, so that the ticket of one never commits the next.
func (t *target) xid(commits int) (string, error) {
	if t.Stream {
		return fmt.Sprintf("'jobrun-%s-%d'", t.LedgerID, commits%2), nil
	}
	return xid(t.Run, t.Together()[0].Component)
}

func xid(run *components.Run, subject string) (string, error) {
	token, err := token(run, subject)
	return "'jobrun-" + token + "'", err
}

// rollBackLeftover ends the transaction that a killed run had prepared, and that still holds its locks.
func (t *target) rollBackLeftover(ctx context.Context, s *session) error {
	names := 0
	switch {
	case t.LedgerID != "":
		names = 2
	case t.once():
		names = 1
	}
	for commits := range names {
		xid, err := t.xid(commits)
		if err == nil {
			err = s.rollBack(ctx, xid)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rollBack first looks whether there is anything to roll back, since the server counts every attempt; see [rollbacks].
func (s *session) rollBack(ctx context.Context, xid string) error {
	taken, err := s.isTaken(ctx, xid)
	if taken {
		err = sqldb.ExecAll(ctx, s, "XA ROLLBACK "+xid)
	}
	switch {
	case is(err, xaRolledBack):
		return nil
	case is(err, unknownXID):
		return components.Passing(errStillOpen)
	}
	return err
}

// errStillOpen is for a transaction that is unknown to others, since the session that began it has not quite ended.
var errStillOpen = errors.New("the transaction of a lost connection is still open")

// isTaken reports whether a transaction has a name. Unlike XA RECOVER, that needs no right.
func (s *session) isTaken(ctx context.Context, xid string) (bool, error) {
	err := sqldb.ExecAll(ctx, s, "XA START "+xid, "XA END "+xid, "XA COMMIT "+xid+" ONE PHASE")
	if is(err, duplicateXID) {
		return true, nil
	}
	return false, err
}

func (t *target) Begin(ctx context.Context, borrowed sqldb.Session) (_ sqldb.Transaction, err error) {
	s, xid := borrowed.(*session), ""
	if t.once() && (s.stagesInXA || !slices.ContainsFunc(t.Together(), (*sqldb.Destination).Keyed)) {
		xid, err = t.xid(t.commits)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, t.connection.ResponseTimeout)
	defer cancel()
	return t.begin(ctx, s, xid)
}

func (t *target) begin(ctx context.Context, s *session, xid string) (sqldb.Transaction, error) {
	level := "READ COMMITTED"
	if slices.ContainsFunc(t.Together(), func(d *sqldb.Destination) bool { return d.Mode == sqldb.Replace || d.Mode == sqldb.SCD2 }) {
		level = "REPEATABLE READ" // whose gap locks keep others from adding rows among the deleted or versioned ones
	}
	if err := sqldb.ExecAll(ctx, s, "SET TRANSACTION ISOLATION LEVEL "+level); err != nil {
		return nil, err
	}
	made := &transaction{session: s, timeout: t.connection.ResponseTimeout, xid: xid}
	switch {
	case t.Stream && t.Mode == sqldb.Insert:
		made.unsure = sqldb.ErrCannotTell
	case t.once():
		made.unsure = errNoXA
	}
	return made.start(ctx)
}

// BeginScript implements [sqldb.Database].
func (d database) BeginScript(
	ctx context.Context, borrowed sqldb.Session, run *components.Run, usesTemporaryTables bool,
) (_ sqldb.Transaction, err error) {
	s := borrowed.(*session)
	made := &transaction{session: s, timeout: d.connection.ResponseTimeout, unsure: errNoXA}
	if s.stagesInXA || !usesTemporaryTables {
		made.xid, err = xid(run, "")
	}
	if err == nil && made.xid != "" {
		err = s.rollBack(ctx, made.xid)
	}
	if err != nil {
		return nil, err
	}
	return made.start(ctx)
}

func (t *transaction) start(ctx context.Context) (sqldb.Transaction, error) {
	start := syntax.Begin
	if t.xid != "" {
		start = "XA START " + t.xid
	}
	err := sqldb.ExecAll(ctx, t.session, start)
	if is(err, duplicateXID) { // the server has not yet let go of an earlier attempt
		err = cmp.Or(t.session.rollBack(ctx, t.xid), components.Passing(err))
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *transaction) Exec(ctx context.Context, statements ...sqldb.Query) error {
	return sqldb.ExecAtomically(ctx, t.session, statements)
}

func (t *transaction) Prepare(ctx context.Context) (_ []byte, err error) {
	if t.xid == "" {
		return nil, nil
	}
	if t.stage == writing {
		ctx, cancel := context.WithTimeout(ctx, t.timeout)
		defer cancel()
		t.ticket, err = t.newTicket(ctx)
		if err == nil {
			err = sqldb.ExecAll(ctx, t.session, "XA END "+t.xid, "XA PREPARE "+t.xid)
		}
		if err != nil {
			return nil, err
		}
		t.stage = committing
	}
	return json.Marshal(t.ticket)
}

func (t *transaction) Commit(ctx context.Context) error {
	if _, err := t.Prepare(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	commit := "COMMIT"
	if t.xid != "" {
		commit = "XA COMMIT " + t.xid
	}
	t.stage = committing
	if err := sqldb.ExecAll(ctx, t.session, commit); err != nil {
		return err
	}
	return t.finish(ctx, t.session)
}

// finish follows the commit.
func (t *transaction) finish(ctx context.Context, s *session) error {
	for _, w := range t.writers {
		if t.stage != committed && w.Stream {
			w.commits++
		}
	}
	t.stage = committed
	for _, w := range t.writers {
		if err := w.swap(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

var errNoXA = errors.New("MySQL cannot be asked about a transaction that uses temporary tables, as a mode with keys does, " +
	"unless the user has the right SESSION_VARIABLES_ADMIN")

func (t *transaction) InDoubt() bool { return t.stage != writing }

func (t *transaction) Committed(ctx context.Context, borrowed sqldb.Session) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	other := borrowed.(*session)
	err := other.end(ctx, t.session)
	switch {
	case err != nil:
		return false, err
	case t.stage == committing && t.xid == "":
		return false, t.unsure
	case t.stage == committing:
		committed, err := t.ticket.commit(ctx, other)
		if !committed {
			return false, err
		}
	case t.stage == writing && t.xid == "":
		return false, nil
	case t.stage == writing:
		return false, other.rollBack(ctx, t.xid)
	}
	err = t.finish(ctx, other)
	return err == nil, err
}
