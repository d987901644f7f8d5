package sqldb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/jobrun/jobrun/components"
)

// script runs the statements of a sql subjob. It is a source without rows, whose transaction commits with the run,
// and has a ticket as that of an output does.
type script struct {
	db         Database
	statements []statement
	// bare says that the statements cannot have a transaction.
	bare bool

	run     *components.Run
	changed int64
	// open is the transaction in which the statements have run, and lost one that broke off.
	open, lost Transaction
	release    func(error)
	committed  bool
}

var _ components.Publisher = (*script)(nil)

// PlanStatements checks the statements of a sql subjob, and returns the component that runs them.
func PlanStatements(p *components.Plan, db Database, settings []components.Expr) components.Source {
	syntax := db.Syntax()
	s := &script{db: db, statements: syntax.planStatements(p, settings)}
	// Which other statements a transaction refuses depends on more than their first word, so one that is alone gets none.
	s.bare = len(s.statements) == 1 && !slices.Contains(slices.Concat(changesRows, syntax.Joins), s.statements[0].verb) ||
		!slices.ContainsFunc(s.statements, func(s statement) bool { return !s.commits })
	if !s.bare {
		refuseCommits(p, s.statements)
	}
	return s
}

func (*script) Plan(*components.Plan) {}

func (*script) Delivers() components.Delivers { return components.Delivers{Guarantee: components.Ends} }

func (s *script) Open(_ context.Context, run *components.Run) error {
	s.run = run
	return nil
}

func (s *script) Close(context.Context) error {
	s.drop(errAbandoned)
	return nil
}

// Changed counts the rows that the statements have changed.
func (s *script) Changed() int64 { return s.changed }

func (s *script) Read(ctx context.Context, _ components.Limit) (_ components.Chunk, err error) {
	if !s.bare {
		err = s.ensure(ctx)
		refuses := s.db.Syntax().RefusesTransaction
		s.bare = len(s.statements) == 1 && refuses != nil && refuses(err)
	}
	if s.bare {
		err = s.run.Borrow(ctx, func(conn components.Conn) error { return s.runBare(ctx, conn.(Session)) })
	}
	if err == nil {
		err = io.EOF
	}
	return components.Chunk{}, err
}

func (s *script) runBare(ctx context.Context, session Session) (err error) {
	if err := ExecAll(ctx, session, "SELECT 1"); err != nil { // the session may have been lost while idle
		return err
	}
	s.changed, err = execStatements(ctx, session, s.statements)
	if components.IsPassing(err) {
		return fmt.Errorf("the SQL may or may not have taken effect, so it is not tried again: %s", err.Error())
	}
	return err
}

// ensure sees to it that the statements have run in an open transaction, unless they turn out to be committed.
func (s *script) ensure(ctx context.Context) error {
	if s.open != nil || s.committed {
		return nil
	}
	held, release, err := s.run.Hold(ctx, false)
	if err != nil {
		return err
	}
	session := held.(Session)
	if s.lost != nil {
		s.committed, err = s.lost.Committed(ctx, session)
		s.committed = s.committed && err == nil
	}
	if err == nil && !s.committed {
		temporary := slices.ContainsFunc(s.statements, func(s statement) bool { return s.temporary })
		s.lost = nil
		s.open, err = s.db.BeginScript(ctx, session, s.run, temporary)
	}
	if s.open == nil {
		release(err)
		return err
	}
	s.release = release
	s.changed, err = execStatements(ctx, session, s.statements)
	if err != nil {
		s.drop(err)
	}
	return err
}

func (s *script) drop(fault error) {
	if s.open != nil {
		s.release(fault)
		s.open, s.lost = nil, s.open
	}
}

// finish takes a step towards the commit, unless that turns out to have happened.
func (s *script) finish(ctx context.Context, step func() error) error {
	if s.bare {
		return nil
	}
	err := s.ensure(ctx)
	if err == nil && !s.committed {
		err = step()
	}
	if err != nil || s.committed {
		s.drop(err)
	}
	if err != nil && s.lost != nil && s.lost.InDoubt() && !errors.Is(err, ErrUnreplicated) {
		return fmt.Errorf("the commit was not confirmed, so the SQL may or may not have taken effect: %w", err)
	}
	return err
}

func (*script) Prepare(context.Context, *components.Output) error { return nil }

func (s *script) Publish(ctx context.Context) error {
	return s.finish(ctx, func() error {
		err := s.open.Commit(ctx)
		s.committed = err == nil
		return err
	})
}

// Transaction, Ticket and Resolve are as those of [Output].
func (s *script) Transaction() any {
	if s.bare {
		return nil
	}
	return s
}

func (s *script) Ticket(ctx context.Context) (ticket []byte, err error) {
	err = s.finish(ctx, func() error {
		ticket, err = s.open.Prepare(ctx)
		return err
	})
	return ticket, err
}

func (s *script) Resolve(ctx context.Context, run *components.Run, ticket []byte) (bool, error) {
	return resolveOrRepeat(ctx, s.db, run, ticket)
}
