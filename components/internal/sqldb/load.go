package sqldb

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// tableLoad is one output's part of the shared transaction.
type tableLoad struct {
	output  *Output
	writer  *writer
	sent    int // rows, with those that were refused
	refused refusals
	// held has the rows that are not yet written, if they may refer to later ones.
	held heldRows
	// reported says that refused has been passed on as rejects, and so may not change.
	reported bool
}

func (t *tableLoad) written() int { return t.sent - len(t.refused.rows) }

// start readies the table for its first row.
func (t *tableLoad) start(ctx context.Context) error {
	o, l := t.output, t.output.load
	if err := l.open.Exec(ctx, o.table.Create...); err != nil {
		return err
	}
	if o.Mode == SCD2 { // no unique index need keep another load from adding the same versions
		if err := l.open.Exec(ctx, o.table.Lock...); err != nil {
			return err
		}
	}
	if err := l.open.Exec(ctx, o.before...); err != nil {
		return fmt.Errorf("before: %w", err)
	}
	err := l.emptyBefore(ctx, o)
	if err == nil {
		t.writer, err = o.newWriter(ctx, l.open, l.session)
	}
	return err
}

// repeat writes all that is in the spool.
func (t *tableLoad) repeat(ctx context.Context) error {
	t.sent, t.held = 0, heldRows{}
	if err := t.start(ctx); err != nil {
		return err
	}
	if err := t.output.spool.each(func(spooled arrow.Record) error { return t.add(ctx, spooled) }); err != nil {
		return err
	}
	return t.finish(ctx)
}

// add writes a record of the spool.
func (t *tableLoad) add(ctx context.Context, spooled arrow.Record) error {
	rows, places, data := schema.TextsOf(spooled.Column(0)), schema.TextsOf(spooled.Column(1)), schema.TextsOf(spooled.Column(2))
	encoded := &codec.Messages{Data: rows.Data, Ends: make([]int, len(rows.Offsets)-1)}
	for i := range encoded.Ends {
		encoded.Ends[i] = int(rows.Offsets[i+1])
	}
	before, wanted := t.sent, allRows(encoded)
	t.sent += len(wanted)
	if t.reported {
		wanted = slices.DeleteFunc(wanted, func(row int) bool { return t.refused.has(before + row) })
	}
	if !t.output.table.RefersToItself {
		return t.writer.write(ctx, encoded, wanted, func(row int, reason error) error {
			return t.refuse(before+row, places.At(row), data.At(row), reason)
		})
	}
	for _, row := range wanted {
		t.held.add(t.output.target, before+row, encoded.At(row), places.At(row), data.At(row))
	}
	return t.relieve(ctx)
}

// finish follows the last row.
func (t *tableLoad) finish(ctx context.Context) error {
	if len(t.held.numbers) > 0 {
		if err := t.writer.writeAll(ctx, &t.held.encoded, allRows(&t.held.encoded), t.refuseHeld); err != nil {
			return err
		}
		t.held = heldRows{}
	}
	o := t.output
	if o.destination.ClosesMissing() && (len(t.refused.rows) > 0 || o.rejectedEarly.Load()) {
		return fmt.Errorf("table %s refused some rows, whose keys would then count as deleted, so nothing was written; "+
			"mend those rows, or leave out scd2.deletions for this run", o.table.Name)
	}
	if err := o.load.open.Exec(ctx, o.merge.finish...); err != nil {
		return err
	}
	if err := t.writer.Finish(ctx); err != nil {
		return err
	}
	if err := t.checkWithinWhere(ctx); err != nil {
		return err
	}
	if err := o.load.open.Exec(ctx, o.after...); err != nil {
		return fmt.Errorf("after: %w", err)
	}
	return nil
}

func (t *tableLoad) refuse(number int, place, data []byte, reason error) error {
	o := t.output
	switch {
	case t.reported:
		return fmt.Errorf("table %s took %s before the connection was lost, but now: %w", o.table.Name, place, reason)
	case o.run.RejectsFail:
		return fmt.Errorf("%s: %w; nothing was written (to set bad rows aside and go on, read %s.reject)", place, reason, o.name)
	}
	t.refused.add(number, place, data, reason)
	if t.refused.size > o.memory {
		return fmt.Errorf("the table refused %d rows, which is more than memory allows; the first was %s: %w",
			len(t.refused.rows), t.refused.Place(0), t.refused.rows[0].reason)
	}
	return nil
}

// checkNotEmptied keeps replace from trading the earlier rows for none.
func (t *tableLoad) checkNotEmptied() error {
	o, refused := t.output, t.refused.rows
	if t.written() > 0 || !o.Traits().Replaces || len(refused) == 0 && !o.rejectedEarly.Load() {
		return nil
	}
	err := fmt.Errorf("every row was rejected, and %s would leave table %s empty; "+
		"set allow_empty: true if this can be right", o.Mode, o.table.Name)
	if len(refused) > 0 {
		return fmt.Errorf("%w (%s: %w)", err, t.refused.Place(0), refused[0].reason)
	}
	return err
}

// loadAhead writes a batch while the input is still being read, so that the server need not wait for its end.
// After a passing fault, or if the pool has no session to spare, it leaves all the rows to Prepare. So does an output
// that would keep locks for the whole run; see [Output.mayLoadAhead].
func (o *Output) loadAhead(ctx context.Context, spooled arrow.Record) (err error) {
	l := o.load
	if o.fellBehind || !o.mayLoadAhead() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.ahead == nil {
		o.ahead = &tableLoad{output: o}
		err = l.ensure(ctx, o, true)
		if err == nil {
			err = o.ahead.start(ctx)
		}
	}
	if err == nil {
		err = o.ahead.add(ctx, spooled)
	}
	if err == nil {
		return nil
	}
	l.drop(err)
	o.ahead, o.fellBehind = nil, true
	if !components.IsPassing(err) || ctx.Err() != nil {
		return err
	}
	if l.lost != nil {
		o.run.Log.Warn("the load broke off, and starts over when the input has ended", "error", err)
	}
	return nil
}

// Prepare has all rows written in the open transaction. After a passing fault it starts over from the spool.
func (o *Output) Prepare(ctx context.Context, out *components.Output) (err error) {
	if o.destination.Stream {
		return nil
	}
	l := o.load
	l.mu.Lock()
	defer l.mu.Unlock()
	table := o.ahead
	o.ahead = nil
	if table != nil {
		err = table.finish(ctx)
	} else {
		table = &tableLoad{output: o}
		err = l.ensure(ctx, o, false)
		if err == nil {
			err = table.repeat(ctx)
		}
	}
	if err == nil {
		err = table.checkNotEmptied()
	}
	if err != nil {
		l.drop(err)
		return err
	}
	l.prepared, table.reported = append(l.prepared, table), true
	out.Reject(components.Batch{Origin: &table.refused}, table.refused.inOrder()...)
	return nil
}

// refusalBytes is about what a refused row takes beside its data.
const refusalBytes = 1024

// refusals is the rows that the table refused, and their [components.Origin].
type refusals struct {
	rows []refusedRow
	size int64
}

type refusedRow struct {
	number int // in the spool
	place  string
	data   []byte
	reason error
}

func (r *refusals) add(number int, place, data []byte, reason error) {
	r.rows = append(r.rows, refusedRow{number, string(place), append([]byte{}, data...), reason})
	r.size += refusalBytes + int64(len(data))
}

// inOrder sorts the rows as the input had them, and returns them as rejects.
func (r *refusals) inOrder() []schema.RowError {
	slices.SortFunc(r.rows, func(a, b refusedRow) int { return a.number - b.number })
	rejects := make([]schema.RowError, len(r.rows))
	for i, row := range r.rows {
		rejects[i] = schema.RowError{Row: i, Err: row.reason}
	}
	return rejects
}

// has needs the rows in order.
func (r *refusals) has(number int) bool {
	_, found := slices.BinarySearchFunc(r.rows, number, func(row refusedRow, number int) int { return row.number - number })
	return found
}

func (r *refusals) Place(unit int) string           { return r.rows[unit].place }
func (r *refusals) Data(unit int) []byte            { return r.rows[unit].data }
func (*refusals) AppendID(dst []byte, _ int) []byte { return dst }

// mayLoadAhead is true for an output that has the transaction to itself, and takes no lock that an input could wait for.
func (o *Output) mayLoadAhead() bool {
	blocksInputs := o.before != nil || o.destination.syntax.OneWriter && o.isRead
	return len(o.load.outputs) == 1 && (o.Mode == Insert || o.Mode == Replace) && !blocksInputs
}
