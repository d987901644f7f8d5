package sqldb

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jobrun/jobrun/components"
)

// sharedLoad is the one transaction in which a run that ends writes all its tables in a database.
// It holds a session of the pool from its first row to the commit.
type sharedLoad struct {
	// outputs is filled while planning.
	outputs []*Output

	mu      sync.Mutex
	open    Transaction
	session Session
	release func(error)
	// emptied has the outputs whose earlier rows the open transaction has deleted.
	emptied []*Output
	// prepared has the tables whose rows are all written. A transaction that replaces a lost one writes them again.
	prepared []*tableLoad
	// lost is a transaction that broke off, and may still hold locks.
	lost      Transaction
	committed bool
}

var errAbandoned = errors.New("the run did not succeed")

// drop ends the open transaction. A fault closes its session, which rolls it back.
func (l *sharedLoad) drop(fault error) {
	if l.open != nil {
		l.release(fault)
		l.open, l.lost = nil, l.open
	}
}

// ensure sees to it that the prepared tables' rows are in an open transaction, unless they turn out to be committed.
func (l *sharedLoad) ensure(ctx context.Context, o *Output, spare bool) error {
	if l.open != nil {
		return nil
	}
	held, release, err := o.run.Hold(ctx, spare)
	if err != nil {
		return err
	}
	l.session = held.(Session)
	if l.lost != nil {
		l.committed, err = l.lost.Committed(ctx, l.session)
		l.committed = l.committed && err == nil
	}
	if err == nil && !l.committed {
		l.lost = nil
		l.open, err = o.target.Begin(ctx, l.session)
	}
	if l.open == nil {
		release(err)
		return err
	}
	l.release, l.emptied = release, nil
	for _, table := range l.prepared {
		if err := table.repeat(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Transaction returns a value that is the same for the outputs which commit together, or nil if it would do no harm
// to commit their rows again. With Ticket and Resolve, it lets the executor make them exactly-once.
func (o *Output) Transaction() any {
	if o.destination.Stream || !o.destination.Adds() {
		return nil
	}
	return o.load
}

// Ticket readies the commit, and returns what Resolve needs to find out about it, or nil if it could not.
func (o *Output) Ticket(ctx context.Context) (ticket []byte, err error) {
	err = o.finishLoad(ctx, func(t Transaction) error {
		ticket, err = t.Prepare(ctx)
		return err
	})
	return ticket, err
}

// Resolve reports whether the transaction of an earlier run has committed. It comes before Open.
func (o *Output) Resolve(ctx context.Context, run *components.Run, ticket []byte) (bool, error) {
	return resolveOrRepeat(ctx, o.db, run, ticket)
}

// resolveOrRepeat takes work whose outcome is unknown for undone.
func resolveOrRepeat(ctx context.Context, db Database, run *components.Run, ticket []byte) (bool, error) {
	committed, err := resolve(ctx, db, run, ticket)
	if errors.Is(err, ErrCannotTell) {
		return false, nil
	}
	return committed, err
}

func resolve(ctx context.Context, db Database, run *components.Run, ticket []byte) (committed bool, err error) {
	err = run.Borrow(ctx, func(borrowed components.Conn) error {
		committed, err = db.Resolve(ctx, borrowed.(Session), ticket)
		return err
	})
	if errors.Is(err, ErrCannotTell) {
		run.Log.Warn("the last run ended at a commit, whose work is now done again, perhaps for the second time", "error", err)
	}
	return committed, err
}

// Publish commits, for this output and the others to its database. If the answer is lost,
// the next call asks the server, and writes the rows again if they were not committed.
func (o *Output) Publish(ctx context.Context) error {
	if o.destination.Stream {
		return nil
	}
	return o.finishLoad(ctx, func(t Transaction) error {
		err := t.Commit(ctx)
		o.load.committed = err == nil
		return err
	})
}

// finishLoad takes a step towards the commit, unless that turns out to have happened.
func (o *Output) finishLoad(ctx context.Context, step func(Transaction) error) error {
	l := o.load
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.committed {
		return nil
	}
	err := l.ensure(ctx, o, false)
	if err == nil && !l.committed {
		err = l.checkRefilled()
	}
	if err == nil && !l.committed {
		err = step(l.open)
	}
	if err != nil || l.committed {
		l.drop(err)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrUnreplicated):
		return fmt.Errorf("table %s has all the rows, but a failover would lose them: %w", o.table.Name, err)
	case l.lost != nil && l.lost.InDoubt():
		return fmt.Errorf("the commit was not confirmed, so table %s has either all the rows or none: %w", o.table.Name, err)
	}
	return fmt.Errorf("nothing was written: %w", err)
}
