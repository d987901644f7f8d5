package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
)

// sharedLoad is the one transaction in which a run that ends writes all its tables in a database.
// It holds a session of the pool from its first row to the commit.
type sharedLoad struct {
	// outputs is filled while planning.
	outputs []*Output

	mu      sync.Mutex
	open    *transaction
	release func(error)
	// emptied has the outputs whose earlier rows the open transaction has deleted.
	emptied []*Output
	// prepared has the tables whose rows are all written. A transaction that replaces a lost one writes them again.
	prepared []*tableLoad
	// lost is a transaction that broke off, and may still hold locks.
	lost      *transaction
	committed bool
}

var (
	errAbandoned = errors.New("the run did not succeed")
	errInDoubt   = errors.New("the server crashed or was replaced, and cannot tell")
)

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
	err = l.settleLost(ctx, held.(*conn))
	if err == nil && !l.committed {
		l.open, err = o.begin(ctx, held.(*conn))
	}
	if l.open == nil {
		release(err)
		return err
	}
	l.release, l.emptied = release, nil
	for _, table := range l.prepared {
		if err := table.repeat(ctx, l.open); err != nil {
			return err
		}
	}
	return nil
}

// settleLost finds out what became of the lost transaction.
func (l *sharedLoad) settleLost(ctx context.Context, session *conn) error {
	if l.lost == nil {
		return nil
	}
	last, err := l.lost.outcome(ctx, session)
	if err == nil && last == unknown {
		last, err = l.lookForRows(ctx, session)
	}
	if err == nil {
		l.lost, l.committed = nil, last == committed
	}
	return err
}

// lookForRows tells whether a committed transaction with the lost one's id was that one: a table then has
// just as many rows from it onwards as were sent. Only inserts matter, since the rest can be done twice.
func (l *sharedLoad) lookForRows(ctx context.Context, session *conn) (outcome, error) {
	last := rolledBack
	for _, table := range l.prepared {
		if table.output.Mode != "insert" || table.written() == 0 {
			continue
		}
		last = unknown
		if table.output.facts.isView {
			continue
		}
		found, err := session.query(ctx, "SELECT count(*) FROM "+table.output.table+
			" WHERE age(xmin) BETWEEN 0 AND age(($1::bigint % 4294967296)::text::xid)", l.lost.id)
		if err != nil {
			return unknown, err
		}
		if found[0][0] == strconv.Itoa(table.written()) {
			return committed, nil
		}
	}
	if last == unknown {
		return unknown, errInDoubt
	}
	return last, nil
}

// Publish commits, for this output and the others to its database. If the answer is lost,
// the next call asks the server, and writes the rows again if they were not committed.
func (o *Output) Publish(ctx context.Context) error {
	if o.stream {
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
		err = l.open.commit(ctx)
		l.committed = err == nil
	}
	l.drop(err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errUnreplicated):
		return fmt.Errorf("table %s has all the rows, but a failover would lose them: %w", o.table, err)
	case l.lost != nil && l.lost.inDoubt:
		return fmt.Errorf("the commit was not confirmed, so table %s has either all the rows or none: %w", o.table, err)
	}
	return fmt.Errorf("nothing was written: %w", err)
}
