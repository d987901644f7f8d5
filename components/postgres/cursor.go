package postgres

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/jobrun/jobrun/components"
)

// beginReading fixes the snapshot, and how values are spelled whatever the server's defaults.
const beginReading = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
	SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3`

// cursor runs a query on a borrowed connection, and stays one batch ahead of the reader.
// The server waits meanwhile, since the socket is full.
type cursor struct {
	in      *Input
	batches chan *rows
	cancel  context.CancelFunc
	end     error // set before batches is closed
}

func startCursor(ctx context.Context, in *Input, limit components.Limit) *cursor {
	c := &cursor{in: in, batches: make(chan *rows)}
	ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	from := in.position.clone()
	go func() {
		defer close(c.batches)
		c.end = in.run.Borrow(ctx, func(borrowed components.Conn) error { return c.run(ctx, borrowed.(*conn), from, limit) })
	}()
	return c
}

// next returns io.EOF after the last batch.
func (c *cursor) next(ctx context.Context) (*rows, error) {
	select {
	case batch, ok := <-c.batches:
		if !ok {
			return nil, cmp.Or(c.end, io.EOF)
		}
		return batch, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(c.in.QueryTimeout):
		return nil, errQueryTimeout
	}
}

func (c *cursor) close() {
	c.cancel()
	for range c.batches { //nolint:revive // Draining lets the goroutine end.
	}
}

func (c *cursor) run(ctx context.Context, session *conn, from *position, limit components.Limit) error {
	_, err := session.exec(ctx, beginReading)
	if err != nil {
		return err
	}
	q := c.in.shaped
	isKnown := func(*rows) bool { return false }
	if from != nil {
		if q, isKnown, err = c.resume(ctx, session, from); err != nil {
			return err
		}
	}
	batch := c.newRows(nil)
	err = c.each(ctx, session, q, func(values [][]byte) error {
		if err := batch.add(values); err != nil {
			return err
		}
		if isKnown(batch) {
			batch.dropLast()
		} else if batch.count() >= limit.Rows || len(batch.data) >= limit.Bytes {
			next := c.newRows(batch)
			c.batches <- batch
			batch = next
			return ctx.Err()
		}
		return nil
	})
	if err != nil {
		return err
	}
	if _, err = session.exec(ctx, "COMMIT"); err == nil && batch.count() > 0 {
		c.batches <- batch
	}
	return err
}

// newRows expects as much as the last batch held.
func (c *cursor) newRows(last *rows) *rows {
	r := &rows{decoder: c.in.decoder, width: c.in.decoder.width(), keyed: c.in.Incremental != ""}
	if r.keyed {
		r.width++
	}
	if last != nil {
		r.data, r.ends = make([]byte, 0, len(last.data)+len(last.data)/8), make([]uint32, 0, len(last.ends))
	}
	return r
}

func (*cursor) each(ctx context.Context, session *conn, q query, visit func(values [][]byte) error) error {
	result := session.pg.ExecParams(ctx, q.text, asBytes(q.params), nil, nil, nil)
	for result.NextRow() {
		if err := visit(result.Values()); err != nil {
			_ = session.Close() // or closing the result would read the remaining rows
			_, _ = result.Close()
			return err
		}
	}
	_, err := result.Close()
	return classify(err)
}
