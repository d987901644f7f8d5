package sqldb

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// openLedger settles what became of the last run's last batch. That is also needed if the mode has been changed since.
func (o *Output) openLedger(ctx context.Context) error {
	if o.ledger != nil || !o.destination.KeepsLedger() && o.run.Saved == nil {
		return nil
	}
	l, err := readLedger(o.run, o.name, func(ticket []byte) (bool, error) { return resolve(ctx, o.db, o.run, ticket) })
	if err != nil {
		return err
	}
	if o.startsAfresh || !o.destination.KeepsLedger() {
		l.ahead, l.expected, l.inDoubt = idCounts{}, idCounts{}, idCounts{}
	}
	if err := l.rewrite(); err != nil {
		return err
	}
	o.destination.LedgerID = l.id
	if !o.destination.KeepsLedger() {
		return l.close()
	}
	o.ledger = l
	return nil
}

// InputWasReset comes before Open. Rows that come again are then meant to, so none is passed over.
func (o *Output) InputWasReset() { o.startsAfresh = true }

// UseFirstNames comes before Open. The rows of an input that has been renamed keep their ids.
func (o *Output) UseFirstNames(first state.FirstNames) { o.firstNames = first }

// Save implements [components.Saver].
func (o *Output) Save() ([]byte, error) {
	if o.ledger == nil {
		return nil, nil
	}
	return json.Marshal(o.ledger.committed)
}

// Committed implements [components.Committer].
func (o *Output) Committed(saved []byte) error {
	if o.ledger == nil || saved == nil {
		return nil
	}
	var covered int64
	err := json.Unmarshal(saved, &covered)
	o.ledger.covered.Store(covered)
	return err
}

// delivery is one batch of a stream, which gets a transaction of its own. Rows are counted as in encoded.
type delivery struct {
	output  *Output
	batch   components.Batch
	encoded codec.Messages
	// ids is nil unless the output keeps a ledger.
	ids []rowID

	// pending has the rows not yet refused or found to be there, so that a retry after a time-out has less to do.
	// It is nil before the first attempt.
	pending []int
	refused []schema.RowError
	// entry has the rows that are found to be there. duplicates counts them.
	entry      entry
	duplicates int
	last       Transaction
	// inDoubt says that an attempt may have committed the pending rows.
	inDoubt bool
}

func (o *Output) newDelivery(batch components.Batch, encoded codec.Messages) *delivery {
	d := &delivery{output: o, batch: batch, encoded: encoded}
	if o.ledger != nil {
		d.ids = rowIDs(batch, encoded.Rows, o.firstNames)
	}
	return d
}

func (d *delivery) commit(ctx context.Context, borrowed components.Conn, out *components.Output) (err error) {
	session, ledger, committed := borrowed.(Session), d.output.ledger, false
	if d.pending == nil {
		d.pending = slices.DeleteFunc(allRows(&d.encoded), d.skip)
	}
	if d.last != nil {
		committed, err = d.last.Committed(ctx, session)
	}
	if errors.Is(err, ErrCannotTell) { // a batch twice is better than none
		d.output.run.Log.Warn("the answer to a commit was lost, so its rows are written again unless the table has their keys",
			"error", err)
		d.inDoubt, err = true, nil
	}
	if err == nil && !committed {
		err = d.attempt(ctx, session)
	}
	if err != nil {
		return err
	}
	if ledger != nil {
		ledger.committed++
	}
	out.Duplicates = d.duplicates
	out.Reject(d.batch, codec.SortRows(d.refused)...)
	return nil
}

func (d *delivery) skip(row int) bool {
	if d.ids == nil || !d.output.ledger.skip(d.ids[row]) {
		return false
	}
	d.entry.Skipped = append(d.entry.Skipped, d.ids[row][:]...)
	d.duplicates++
	return true
}

func (d *delivery) attempt(ctx context.Context, session Session) error {
	t, err := d.output.target.Begin(ctx, session)
	if err != nil {
		return err
	}
	d.last = t
	w, err := d.output.newWriter(ctx, t, session)
	if err != nil {
		return err
	}
	refused := map[int]bool{}
	err = w.writeAll(ctx, &d.encoded, d.pending, func(row int, reason error) error {
		d.refuse(row, reason)
		refused[row] = true
		return nil
	})
	d.pending = slices.DeleteFunc(d.pending, func(row int) bool { return refused[row] })
	if err == nil && d.ids != nil {
		err = d.record(ctx, t)
	}
	if err != nil {
		return err
	}
	return t.Commit(ctx)
}

// refuse makes no reject of a row that the table once took, and whose key it now has: the commit in doubt has happened.
func (d *delivery) refuse(row int, reason error) {
	refusal, _ := errors.AsType[Refusal](reason)
	tookIt := d.inDoubt || d.ids != nil && d.output.ledger.inDoubt[d.ids[row]] > 0
	if !refusal.Duplicate || !tookIt {
		d.refused = append(d.refused, schema.RowError{Row: int(d.encoded.Rows[row]), Err: reason})
		return
	}
	d.duplicates++
	if d.ids != nil {
		d.entry.Written = d.appendID(d.entry.Written, row)
	}
}

func (d *delivery) appendID(ids idList, row int) idList {
	if d.ids[row] == (rowID{}) {
		return ids
	}
	return append(ids, d.ids[row][:]...)
}

// record readies the commit, and writes its entry in the ledger.
func (d *delivery) record(ctx context.Context, t Transaction) (err error) {
	e := d.entry
	e.Written = slices.Grow(slices.Clone(e.Written), len(d.pending)*len(rowID{}))
	for _, row := range d.pending {
		e.Written = d.appendID(e.Written, row)
	}
	e.Ticket, err = t.Prepare(ctx)
	if err != nil {
		return err
	}
	return d.output.ledger.write(e)
}
