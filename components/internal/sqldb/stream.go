package sqldb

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
	last    Transaction
}

func (d *delivery) commit(ctx context.Context, borrowed components.Conn, out *components.Output) (err error) {
	session, committed := borrowed.(Session), false
	if d.last != nil {
		committed, err = d.last.Committed(ctx, session)
		if err != nil {
			return err
		}
	}
	if !committed {
		if err := d.attempt(ctx, session); err != nil {
			return err
		}
	}
	out.Reject(d.batch, codec.SortRows(d.refused)...)
	return nil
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
		d.refused = append(d.refused, schema.RowError{Row: int(d.encoded.Rows[row]), Err: reason})
		refused[row] = true
		return nil
	})
	d.pending = slices.DeleteFunc(d.pending, func(row int) bool { return refused[row] })
	if err != nil {
		return err
	}
	return t.Commit(ctx)
}
