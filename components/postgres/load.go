package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// sharedLoad is the one transaction in which a run that ends writes all the tables of a connection.
// It has a session of its own, since it stays open while other outputs may need the pools.
type sharedLoad struct {
	// outputs is counted while planning.
	outputs int

	mu   sync.Mutex
	open *transaction
	// loaded counts the outputs whose rows are in it.
	loaded int
	// lost is a transaction that broke off, and may still hold locks.
	lost *transaction
}

func (l *sharedLoad) abandon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop()
}

func (l *sharedLoad) drop() {
	if l.open != nil {
		_ = l.open.session.Close() // which rolls back whatever is not committed
		l.open, l.lost = nil, l.open
	}
}

// redial returns a new session, and what became of the lost transaction, if there is one.
func (l *sharedLoad) redial(ctx context.Context, c *Connection) (session *conn, last outcome, err error) {
	if session, err = c.dial(ctx); err != nil || l.lost == nil {
		return session, unknown, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.ResponseTimeout)
	defer cancel()
	if last, err = l.lost.outcome(ctx, session); err != nil {
		_ = session.Close()
	}
	return session, last, err
}

// tableLoad is one output's part of the open transaction.
type tableLoad struct {
	output  *Output
	writer  *writer
	refused refusals
	held    int64 // the bytes that refused takes
	written int
}

// startLoad opens the shared transaction if need be, and readies the table. The caller holds the lock.
func (o *Output) startLoad(ctx context.Context) (*tableLoad, error) {
	l := &o.Connection.load
	if l.open == nil {
		if l.loaded > 0 {
			return nil, errors.New("the transaction that the outputs share has failed")
		}
		session, _, err := l.redial(ctx, o.Connection)
		if err != nil {
			return nil, err
		}
		if l.open, err = begin(ctx, session, o.Connection.ResponseTimeout); err != nil {
			l.open = nil
			return nil, errors.Join(err, session.Close())
		}
	}
	first := o.create
	if o.Mode == "replace" {
		// Unlike TRUNCATE, this lets others read the earlier rows until the commit.
		first += fmt.Sprintf("LOCK TABLE %[1]s IN EXCLUSIVE MODE; DELETE FROM %[1]s;", o.table)
	}
	if err := l.open.exec(ctx, first); err != nil {
		return nil, err
	}
	w, err := o.newWriter(ctx, l.open)
	return &tableLoad{output: o, writer: w}, err
}

// add writes a record of the spool.
func (t *tableLoad) add(ctx context.Context, spooled arrow.Record) error {
	rows, places, data := schema.TextsOf(spooled.Column(0)), schema.TextsOf(spooled.Column(1)), schema.TextsOf(spooled.Column(2))
	encoded := &codec.Messages{Data: rows.Data, Ends: make([]int, len(rows.Offsets)-1)}
	for i := range encoded.Ends {
		encoded.Ends[i] = int(rows.Offsets[i+1])
	}
	t.written += len(encoded.Ends)
	return t.writer.write(ctx, encoded, allRows(encoded), func(row int, reason error) error {
		if t.output.rejectsFail {
			return fmt.Errorf("%s: %w; nothing was written (to set bad rows aside and go on, read %s.reject)", places.At(row), reason, t.output.name)
		}
		t.refused.add(places.At(row), data.At(row), reason)
		t.written--
		if t.held += refusalBytes + int64(len(data.At(row))); t.held > t.output.memory {
			return fmt.Errorf("the table refused %d rows, which is more than memory allows; the first was %s: %w",
				len(t.refused.rows), t.refused.Place(0), t.refused.rows[0].Err)
		}
		return nil
	})
}

// checkNotEmptied keeps replace from trading the earlier rows for none.
func (t *tableLoad) checkNotEmptied() error {
	o, refused := t.output, t.refused.rows
	if t.written > 0 || o.Mode != "replace" || o.AllowEmpty || len(refused) == 0 && !o.rejectedEarly.Load() {
		return nil
	}
	err := fmt.Errorf("every row was rejected, and replace would leave table %s empty; set allow_empty: true if this can be right", o.table)
	if len(refused) > 0 {
		return fmt.Errorf("%w (%s: %w)", err, t.refused.Place(0), refused[0].Err)
	}
	return err
}

// loadAhead writes a batch while the input is still being read, so that the server need not wait for its end.
// After a passing fault it leaves all the rows to Prepare. Outputs that share the transaction wait
// for their turn instead, and so does an upsert, which would keep rows locked for the whole run.
func (o *Output) loadAhead(ctx context.Context, spooled arrow.Record) (err error) {
	l := &o.Connection.load
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.fellBehind || l.outputs > 1 || o.Mode == "upsert" {
		return nil
	}
	if o.ahead == nil {
		o.ahead, err = o.startLoad(ctx)
	}
	if err == nil {
		err = o.ahead.add(ctx, spooled)
	}
	if err != nil {
		l.drop()
		if o.ahead, o.fellBehind = nil, true; components.IsPassing(err) {
			return nil
		}
	}
	return err
}

// Prepare has all rows written in the open transaction. After a passing fault it can start over from the spool.
func (o *Output) Prepare(ctx context.Context, out *components.Output) (err error) {
	if o.stream {
		return nil
	}
	l := &o.Connection.load
	l.mu.Lock()
	defer l.mu.Unlock()
	load := o.ahead
	if o.ahead = nil; load != nil {
		// The session may have been lost while it was idle, and the commit is too late to start over.
		err = l.open.ping(ctx)
	} else if load, err = o.startLoad(ctx); err == nil {
		err = o.spool.each(func(spooled arrow.Record) error { return load.add(ctx, spooled) })
	}
	if err == nil {
		err = load.checkNotEmptied()
	}
	if err == nil {
		l.loaded++
		out.Reject(components.Batch{Origin: &load.refused}, load.refused.rows...)
		return nil
	}
	if l.drop(); l.loaded > 0 { // the rows of the outputs before this one are gone too
		return fmt.Errorf("nothing was written: %s", err.Error())
	}
	return err
}

// Publish commits, for this output and the others of its connection.
func (o *Output) Publish(ctx context.Context) error {
	l := &o.Connection.load
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.stream || l.open == nil {
		return nil
	}
	err := l.open.commit(ctx)
	if l.drop(); !components.IsPassing(err) {
		return err
	}
	// The answer was lost, so the server is asked what it did.
	for deadline := time.Now().Add(o.Connection.ResponseTimeout); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		session, last, askErr := l.redial(ctx, o.Connection)
		if askErr != nil {
			continue
		}
		_ = session.Close()
		if last == committed {
			return nil
		}
		if last == rolledBack {
			return fmt.Errorf("nothing was written: %w", err)
		}
		break
	}
	return fmt.Errorf("the commit was not confirmed, so either all rows were written or none; look at table %s: %w", o.table, err)
}

// refusalBytes is about what a refused row takes beside its data.
const refusalBytes = 1024

// refusals is the rows that the table refused, and their [components.Origin].
type refusals struct {
	rows   []schema.RowError
	places []string
	data   [][]byte
}

func (r *refusals) add(place, data []byte, reason error) {
	r.rows = append(r.rows, schema.RowError{Row: len(r.rows), Err: reason})
	r.places, r.data = append(r.places, string(place)), append(r.data, append([]byte{}, data...))
}

func (r *refusals) Place(unit int) string           { return r.places[unit] }
func (r *refusals) Data(unit int) []byte            { return r.data[unit] }
func (*refusals) AppendID(dst []byte, _ int) []byte { return dst }
