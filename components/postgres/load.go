package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// sharedLoad is the one transaction in which a run that ends writes all the tables of a connection.
// It has a session of its own, since it stays open while other outputs may need the pools.
type sharedLoad struct {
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

// Prepare writes the spooled rows in the open transaction. After a passing fault it can start over.
func (o *Output) Prepare(ctx context.Context, out *components.Output) error {
	if o.stream {
		return nil
	}
	l := &o.Connection.load
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		if l.loaded > 0 {
			return errors.New("the transaction that the outputs share has failed")
		}
		session, _, err := l.redial(ctx, o.Connection)
		if err != nil {
			return err
		}
		if l.open, err = begin(ctx, session, o.Connection.ResponseTimeout); err != nil {
			l.open = nil
			return errors.Join(err, session.Close())
		}
	}
	refused, err := o.load(ctx, l.open)
	if err == nil {
		l.loaded++
		out.Reject(components.Batch{Origin: refused}, refused.rows...)
		return nil
	}
	if l.drop(); l.loaded > 0 { // the rows of the outputs before this one are gone too
		return fmt.Errorf("nothing was written: %s", err.Error())
	}
	return err
}

func (o *Output) load(ctx context.Context, t *transaction) (*refusals, error) {
	first := o.create
	if o.Mode == "replace" {
		// Unlike TRUNCATE, this lets others read the earlier rows until the commit.
		first += fmt.Sprintf("LOCK TABLE %[1]s IN EXCLUSIVE MODE; DELETE FROM %[1]s;", o.table)
	}
	if err := t.exec(ctx, first); err != nil {
		return nil, err
	}
	w, err := o.newWriter(ctx, t)
	if err != nil {
		return nil, err
	}
	refused, size, written := new(refusals), int64(0), 0
	err = o.spool.each(func(encoded *codec.Messages, places, data schema.Texts) error {
		written += len(encoded.Ends)
		return w.write(ctx, encoded, allRows(encoded), func(row int, reason error) error {
			if o.rejectsFail {
				return fmt.Errorf("%s: %w; nothing was written (to set bad rows aside and go on, read %s.reject)", places.At(row), reason, o.name)
			}
			refused.add(places.At(row), data.At(row), reason)
			written--
			if size += refusalBytes + int64(len(data.At(row))); size > o.memory {
				return fmt.Errorf("the table refused %d rows, which is more than memory allows; the first was %s: %w", len(refused.rows), refused.Place(0), refused.rows[0].Err)
			}
			return nil
		})
	})
	if err == nil && written == 0 && o.Mode == "replace" && !o.AllowEmpty && (len(refused.rows) > 0 || o.rejectedEarly.Load()) {
		err = fmt.Errorf("every row was rejected, and replace would leave table %s empty; set allow_empty: true if this can be right", o.table)
		if len(refused.rows) > 0 {
			err = fmt.Errorf("%w (%s: %w)", err, refused.Place(0), refused.rows[0].Err)
		}
	}
	return refused, err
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
