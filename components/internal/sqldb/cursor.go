package sqldb

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
)

// cursor runs a query on a borrowed connection, and stays one batch ahead of the reader.
// The server waits meanwhile, since the socket is full.
type cursor struct {
	in      *Input
	batches chan *rows
	// ctx ends with close. Statements do not get it: see [Reader.Interrupt].
	ctx    context.Context
	cancel context.CancelFunc
	end    error // set before batches is closed
	// waitingFor names the transactions that hold the query up, while any do.
	waitingFor atomic.Pointer[string]
}

func startCursor(ctx context.Context, in *Input, limit components.Limit) *cursor {
	c := &cursor{in: in, batches: make(chan *rows)}
	ctx = context.WithoutCancel(ctx)
	c.ctx, c.cancel = context.WithCancel(ctx)
	from := in.position.clone()
	go func() {
		defer close(c.batches)
		c.end = in.run.Borrow(c.ctx, func(borrowed components.Conn) error {
			session := borrowed.(Session)
			finished, interrupted := make(chan struct{}), make(chan struct{})
			keep := context.AfterFunc(c.ctx, func() {
				defer close(interrupted)
				in.reader.Interrupt(session, finished)
			})
			err := c.run(ctx, session, from, limit)
			close(finished)
			if keep() {
				return err
			}
			<-interrupted
			return c.ctx.Err()
		})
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
		if open := c.waitingFor.Load(); open != nil {
			return nil, fmt.Errorf("%s stayed open for all of query_timeout, and may still add rows below the newest; "+
				"nothing was read, so run the job again once they have ended", *open)
		}
		return nil, errQueryTimeout
	}
}

func (c *cursor) close() {
	c.cancel()
	for range c.batches { //nolint:revive // Draining lets the goroutine end.
	}
}

func (c *cursor) run(ctx context.Context, session Session, from *position, limit components.Limit) (err error) {
	q := c.in.shape.Whole
	var scan *scan // nil unless incremental
	if from == nil {
		err = c.in.reader.Begin(ctx, session)
	} else {
		scan, q, err = c.beginScan(ctx, session, from)
	}
	if err != nil {
		return err
	}
	batch := c.newRows(nil)
	if scan != nil {
		batch.step = scan.first
	}
	err = c.in.reader.Each(ctx, session, q, func(values [][]byte) (err error) {
		if scan == nil || scan.isSurelyNew(values) {
			err = batch.add(values[:batch.width])
		} else {
			err = scan.add(batch, values)
		}
		if err != nil || batch.count() < limit.Rows && len(batch.data) < limit.Bytes {
			return err
		}
		scan.endBatch(batch)
		next := c.newRows(batch)
		c.batches <- batch
		batch = next
		return c.ctx.Err()
	})
	if err != nil {
		return err
	}
	if err := ExecAll(ctx, session, "COMMIT"); err != nil {
		return err
	}
	if scan != nil {
		scan.end(batch)
	}
	if scan != nil || batch.count() > 0 {
		c.batches <- batch
	}
	return nil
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
