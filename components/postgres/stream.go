package postgres

import (
	"context"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// delivery is one batch of a stream, which gets a transaction of its own.
type delivery struct {
	output  *Output
	batch   components.Batch
	encoded codec.Messages
	// pending has the rows not yet refused, so that a retry after a time-out has less to do.
	pending []int
	refused []schema.RowError
	last    *transaction
}

func (d *delivery) commit(ctx context.Context, borrowed components.Conn, out *components.Output) (err error) {
	session, last := borrowed.(*conn), rolledBack
	if d.last != nil {
		if last, err = d.last.outcome(ctx, session); err != nil {
			return err
		}
	}
	if last != committed { // in doubt, a batch twice is better than none
		if err := d.attempt(ctx, session); err != nil {
			return err
		}
	}
	out.Reject(d.batch, d.refused...)
	return nil
}

func (d *delivery) attempt(ctx context.Context, session *conn) error {
	t, err := begin(ctx, session, d.output.Connection.ResponseTimeout)
	if err != nil {
		return err
	}
	d.last = t
	w, err := d.output.newWriter(ctx, t)
	if err != nil {
		return err
	}
	refused := map[int]bool{}
	err = w.write(ctx, &d.encoded, d.pending, func(row int, reason error) error {
		d.refused, refused[row] = append(d.refused, schema.RowError{Row: int(d.encoded.Rows[row]), Err: reason}), true
		return nil
	})
	if d.pending = slices.DeleteFunc(d.pending, func(row int) bool { return refused[row] }); err != nil {
		return err
	}
	return t.commit(ctx)
}
