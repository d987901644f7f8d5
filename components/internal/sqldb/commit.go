package sqldb

import (
	"context"
	"errors"
	"fmt"
	"sync"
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

// Publish commits, for this output and the others to its database. If the answer is lost,
// the next call asks the server, and writes the rows again if they were not committed.
func (o *Output) Publish(ctx context.Context) error {
	if o.destination.Stream {
		return nil
	}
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
		err = l.open.Commit(ctx)
		l.committed = err == nil
	}
	l.drop(err)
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
