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
	// reported says that refused has been passed on as rejects, and so may not change.
	reported bool
}

func (t *tableLoad) written() int { return t.sent - len(t.refused.rows) }

// start readies the table for its first row.
func (t *tableLoad) start(ctx context.Context, in *transaction) (err error) {
	o := t.output
	first := o.create
	if o.Mode == "replace" {
		// Unlike TRUNCATE, this lets others read the earlier rows until the commit.
		first += fmt.Sprintf("LOCK TABLE %[1]s IN EXCLUSIVE MODE; DELETE FROM %[1]s;", o.table)
	}
	if err := in.exec(ctx, first); err != nil {
		return err
	}
	t.writer, err = o.newWriter(ctx, in)
	return err
}

// repeat writes all that is in the spool.
func (t *tableLoad) repeat(ctx context.Context, in *transaction) error {
	t.sent = 0
	if err := t.start(ctx, in); err != nil {
		return err
	}
	return t.output.spool.each(func(spooled arrow.Record) error { return t.add(ctx, spooled) })
}

// add writes a record of the spool.
func (t *tableLoad) add(ctx context.Context, spooled arrow.Record) error {
	rows, places, data := schema.TextsOf(spooled.Column(0)), schema.TextsOf(spooled.Column(1)), schema.TextsOf(spooled.Column(2))
	encoded := &codec.Messages{Data: rows.Data, Ends: make([]int, len(rows.Offsets)-1)}
	for i := range encoded.Ends {
		encoded.Ends[i] = int(rows.Offsets[i+1])
	}
	o, before, wanted := t.output, t.sent, allRows(encoded)
	if t.sent += len(wanted); t.reported {
		wanted = slices.DeleteFunc(wanted, func(row int) bool {
			_, wasRefused := slices.BinarySearch(t.refused.numbers, before+row)
			return wasRefused
		})
	}
	return t.writer.write(ctx, encoded, wanted, func(row int, reason error) error {
		switch {
		case t.reported:
			return fmt.Errorf("table %s took %s before the connection was lost, but now: %w", o.table, places.At(row), reason)
		case o.run.RejectsFail:
			return fmt.Errorf("%s: %w; nothing was written (to set bad rows aside and go on, read %s.reject)", places.At(row), reason, o.name)
		}
		if t.refused.add(before+row, places.At(row), data.At(row), reason); t.refused.size > o.memory {
			return fmt.Errorf("the table refused %d rows, which is more than memory allows; the first was %s: %w",
				len(t.refused.rows), t.refused.Place(0), t.refused.rows[0].Err)
		}
		return nil
	})
}

// checkNotEmptied keeps replace from trading the earlier rows for none.
func (t *tableLoad) checkNotEmptied() error {
	o, refused := t.output, t.refused.rows
	if t.written() > 0 || o.Mode != "replace" || o.AllowEmpty || len(refused) == 0 && !o.rejectedEarly.Load() {
		return nil
	}
	err := fmt.Errorf("every row was rejected, and replace would leave table %s empty; set allow_empty: true if this can be right", o.table)
	if len(refused) > 0 {
		return fmt.Errorf("%w (%s: %w)", err, t.refused.Place(0), refused[0].Err)
	}
	return err
}

// loadAhead writes a batch while the input is still being read, so that the server need not wait for its end.
// After a passing fault, or if the pool has no session to spare, it leaves all the rows to Prepare. So do outputs
// that share the transaction, and an upsert, which would keep rows locked for the whole run.
func (o *Output) loadAhead(ctx context.Context, spooled arrow.Record) (err error) {
	l := &o.Connection.load
	if o.fellBehind || l.outputs > 1 || o.Mode == "upsert" {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.ahead == nil {
		o.ahead = &tableLoad{output: o}
		if err = l.ensure(ctx, o, true); err == nil {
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
	if o.ahead, o.fellBehind = nil, true; !components.IsPassing(err) || ctx.Err() != nil {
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
	l := &o.Connection.load
	l.mu.Lock()
	defer l.mu.Unlock()
	table := o.ahead
	if o.ahead = nil; table == nil {
		table = &tableLoad{output: o}
		if err = l.ensure(ctx, o, false); err == nil {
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
	out.Reject(components.Batch{Origin: &table.refused}, table.refused.rows...)
	return nil
}

// refusalBytes is about what a refused row takes beside its data.
const refusalBytes = 1024

// refusals is the rows that the table refused, and their [components.Origin].
type refusals struct {
	rows    []schema.RowError
	numbers []int // in the spool, ascending
	places  []string
	data    [][]byte
	size    int64
}

func (r *refusals) add(number int, place, data []byte, reason error) {
	r.rows, r.numbers = append(r.rows, schema.RowError{Row: len(r.rows), Err: reason}), append(r.numbers, number)
	r.places, r.data = append(r.places, string(place)), append(r.data, append([]byte{}, data...))
	r.size += refusalBytes + int64(len(data))
}

func (r *refusals) Place(unit int) string           { return r.places[unit] }
func (r *refusals) Data(unit int) []byte            { return r.data[unit] }
func (*refusals) AppendID(dst []byte, _ int) []byte { return dst }
