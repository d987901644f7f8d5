package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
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
	// once says that it must not be repeated if it may have been committed.
	once    bool
	stage   stage
	targets []*target
}

// stage is how far the end of a transaction has got.
type stage int

const (
	writing    stage = iota
	committing       // COMMIT may have been sent, after any XA PREPARE was confirmed
	committed
)

// once reports whether the run's transaction would double rows if it were committed twice.
func (t *target) once() bool {
	recreates := slices.ContainsFunc(t.Together(), func(d *sqldb.Destination) bool { return d.Mode == sqldb.Recreate })
	return !t.Stream && (t.Adds() || recreates)
}

// xid names the XA transaction of the run, or is empty if the run needs none.
func (t *target) xid() (string, error) {
	if !t.once() {
		return "", nil
	}
	token, err := t.token(t.Together()[0].Component)
	return "'jobrun-" + token + "'", err
}

// rollBackLeftover ends the transaction that a killed run had prepared, and that still holds its locks.
func (t *target) rollBackLeftover(ctx context.Context, s *session) error {
	xid, err := t.xid()
	if xid == "" || err != nil {
		return err
	}
	return s.rollBack(ctx, xid)
}

func (s *session) rollBack(ctx context.Context, xid string) error {
	if err := sqldb.ExecAll(ctx, s, "XA ROLLBACK "+xid); !is(err, unknownXID, xaRolledBack) {
		return err
	}
	return nil
}

func (t *target) Begin(ctx context.Context, borrowed sqldb.Session) (sqldb.Transaction, error) {
	xid, err := t.xid()
	if err != nil {
		return nil, err
	}
	s := borrowed.(*session)
	if !s.stagesInXA && slices.ContainsFunc(t.Together(), (*sqldb.Destination).Keyed) {
		xid = ""
	}
	ctx, cancel := context.WithTimeout(ctx, t.connection.ResponseTimeout)
	defer cancel()
	return t.begin(ctx, s, xid)
}

func (t *target) begin(ctx context.Context, s *session, xid string) (sqldb.Transaction, error) {
	level, start := "READ COMMITTED", syntax.Begin
	if slices.ContainsFunc(t.Together(), func(d *sqldb.Destination) bool { return d.Mode == sqldb.Replace }) {
		level = "REPEATABLE READ" // whose gap locks keep others from adding rows among the deleted ones
	}
	if xid != "" {
		start = "XA START " + xid
	}
	err := sqldb.ExecAll(ctx, s, "SET TRANSACTION ISOLATION LEVEL "+level, start)
	if is(err, duplicateXID) { // the server has not yet let go of an earlier attempt
		err = cmp.Or(s.rollBack(ctx, xid), components.Passing(err))
	}
	if err != nil {
		return nil, err
	}
	return &transaction{session: s, timeout: t.connection.ResponseTimeout, xid: xid, once: t.once()}, nil
}

func (t *transaction) Exec(ctx context.Context, statements ...sqldb.Query) error {
	return sqldb.ExecAtomically(ctx, t.session, statements)
}

// ticket is all that it takes to commit a prepared transaction.
type ticket struct {
	XID    string     `json:"xid"`
	Server string     `json:"server"`
	Tables []renaming `json:"tables"`
}

func (t *transaction) Prepare(ctx context.Context) ([]byte, error) {
	if t.xid == "" {
		return nil, nil
	}
	if t.stage == writing {
		ctx, cancel := context.WithTimeout(ctx, t.timeout)
		defer cancel()
		if err := sqldb.ExecAll(ctx, t.session, "XA END "+t.xid, "XA PREPARE "+t.xid); err != nil {
			return nil, err
		}
		t.stage = committing
	}
	made := ticket{XID: t.xid, Server: t.session.server}
	for _, target := range t.targets {
		made.Tables = append(made.Tables, target.renaming)
	}
	return json.Marshal(made)
}

// Resolve implements [sqldb.Database]. A ticket is stored only for a prepared transaction, so it can always be committed.
func (database) Resolve(ctx context.Context, s sqldb.Session, stored []byte) (bool, error) {
	var earlier ticket
	err := json.Unmarshal(stored, &earlier)
	if err == nil {
		err = s.(*session).commitPrepared(ctx, earlier.XID, earlier.Server)
	}
	for i := 0; i < len(earlier.Tables) && err == nil; i++ {
		err = earlier.Tables[i].swap(ctx, s.(*session))
	}
	return err == nil, err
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
	t.stage = committed
	for _, target := range t.targets {
		if err := target.swap(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

var errNoXA = errors.New("MySQL cannot be asked about a load that both inserts and finds rows by their keys, " +
	"unless the user has the right SESSION_VARIABLES_ADMIN")

func (t *transaction) InDoubt() bool { return t.stage != writing }

func (t *transaction) Committed(ctx context.Context, borrowed sqldb.Session) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	other := borrowed.(*session)
	err := other.end(ctx, t.session)
	switch {
	case err == nil && t.xid == "" && t.once && t.stage == committing:
		return false, errNoXA
	case err != nil || t.xid == "" && t.stage != committed: // it does no harm to repeat it, or else a batch twice is better than none
		return false, err
	case t.stage == writing:
		return false, other.rollBack(ctx, t.xid)
	case t.stage == committing:
		err = other.commitPrepared(ctx, t.xid, t.session.server)
	}
	if err == nil {
		err = t.finish(ctx, other)
	}
	return err == nil, err
}

// commitPrepared commits a transaction that a server is known to have prepared. If that server no longer has it, it is committed.
func (s *session) commitPrepared(ctx context.Context, xid, server string) error {
	err := sqldb.ExecAll(ctx, s, "XA COMMIT "+xid)
	switch {
	case is(err, xaRolledBack): // MariaDB's answer for one that changed nothing
		return nil
	case !is(err, unknownXID):
		return err
	case s.server != server:
		return sqldb.ErrCannotTell
	}
	// It is also unknown to others for as long as the session that prepared it has not quite ended.
	err = sqldb.ExecAll(ctx, s, "XA START "+xid, "XA END "+xid, "XA ROLLBACK "+xid)
	if is(err, duplicateXID) {
		return components.Passing(errors.New("the transaction of a lost connection is still open"))
	}
	return err
}
