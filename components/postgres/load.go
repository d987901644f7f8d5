package postgres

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
func (t *tableLoad) start(ctx context.Context, in *transaction) (err error) {
	o := t.output
	if err := in.exec(ctx, o.create+o.load.emptyBefore(o)); err != nil {
		return err
	}
	t.writer, err = o.newWriter(ctx, in)
	return err
}

// repeat writes all that is in the spool.
func (t *tableLoad) repeat(ctx context.Context, in *transaction) error {
	t.sent, t.held = 0, heldRows{}
	if err := t.start(ctx, in); err != nil {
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
	if t.output.facts.selfReferences == nil {
		return t.writer.write(ctx, encoded, wanted, func(row int, reason error) error {
			return t.refuse(before+row, places.At(row), data.At(row), reason)
		})
	}
	for _, row := range wanted {
		t.held.add(t.output.encoder, before+row, encoded.At(row), places.At(row), data.At(row))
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
	return t.writer.exec(ctx, t.output.statements.finish)
}

func (t *tableLoad) refuse(number int, place, data []byte, reason error) error {
	o := t.output
	switch {
	case t.reported:
		return fmt.Errorf("table %s took %s before the connection was lost, but now: %w", o.table, place, reason)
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
	if t.written() > 0 || o.Mode != "replace" || o.AllowEmpty || len(refused) == 0 && !o.rejectedEarly.Load() {
		return nil
	}
	err := fmt.Errorf("every row was rejected, and replace would leave table %s empty; "+
		"set allow_empty: true if this can be right", o.table)
	if len(refused) > 0 {
		return fmt.Errorf("%w (%s: %w)", err, t.refused.Place(0), refused[0].reason)
	}
	return err
}

// loadAhead writes a batch while the input is still being read, so that the server need not wait for its end.
// After a passing fault, or if the pool has no session to spare, it leaves all the rows to Prepare. So do outputs
// that share the transaction, and an upsert, which would keep rows locked for the whole run.
func (o *Output) loadAhead(ctx context.Context, spooled arrow.Record) (err error) {
	l := o.load
	if o.fellBehind || len(l.outputs) > 1 || o.Mode == "upsert" {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.ahead == nil {
		o.ahead = &tableLoad{output: o}
		err = l.ensure(ctx, o, true)
		if err == nil {
			err = o.ahead.start(ctx, l.open)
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
	if o.stream {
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
			err = table.repeat(ctx, l.open)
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
