package jms

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

const (
	// transactionRows bounds a batch, since the broker holds every open transaction in memory.
	transactionRows = 2000
	// transactionBytes bounds a transaction of a batch whose rows have grown since they were read.
	transactionBytes = 4 << 20
	// batchMessageBytes bounds a message of a format that puts many rows in one.
	batchMessageBytes = 1 << 20

	// ActiveMQ stops reading, without a word, when open transactions fill a queue's memory, and
	// only their end can free it. So after a stall, for cautionTime, nothing is sent ahead of its
	// turn, and transactions stay within cautiousBytes.
	cautionTime   = 5 * time.Minute
	cautiousBytes = 24 << 10
	// brokerOverhead is what ActiveMQ counts for a message on top of its body.
	brokerOverhead = 1 << 10
)

// delivery is one batch on its way to the broker.
type delivery struct {
	sink     *Output
	batch    components.Batch
	messages []message // those not yet confirmed
	refused  []schema.RowError
	filled   int // how many of the messages are in the open transaction
}

// sift rejects the messages that the broker is known to refuse.
func (d *delivery) sift(conn mq.Session) {
	d.messages, d.refused = d.sink.lessons.sift(d.messages, d.refused)
	d.messages = slices.DeleteFunc(d.messages, func(m message) bool {
		err := conn.Check(m.Outgoing)
		if err != nil {
			d.refused = m.fail(d.refused, err)
		}
		return err != nil
	})
}

// send fills a transaction ahead of its turn. A queue's order is that of the commits.
func (d *delivery) send(ctx context.Context, pooled components.Conn) error {
	conn := pooled.(mq.Session)
	d.sift(conn)
	if conn.Broker().DiscardsUnrouted() {
		if err := d.sink.lookups.sift(ctx, d, conn.(*stomp.Conn).Fresh()); err != nil {
			return err
		}
	}
	// A refusal names no message and costs the connection. Rising sizes find the limit with one more.
	for _, m := range d.sink.lessons.doubtful(d.messages) {
		if err := conn.Probe(ctx, m.Outgoing); err != nil {
			return d.explain(ctx, err, []message{m})
		}
		d.sink.lessons.fitted(m)
	}
	d.filled = 0
	if len(d.messages) == 0 || d.sink.lessons.cautious() || !conn.Broker().OrdersByCommit() {
		return nil
	}
	return d.fill(ctx, conn)
}

// fill sends as many messages as one transaction may hold.
func (d *delivery) fill(ctx context.Context, conn mq.Session) error {
	part := firstBytes(d.messages, d.sink.lessons.transactionLimit())
	d.filled = len(part)
	return d.explain(ctx, conn.Fill(ctx, d.outgoing(part)), part)
}

func (d *delivery) commit(ctx context.Context, pooled components.Conn, out *components.Output) error {
	conn := pooled.(mq.Session)
	for len(d.messages) > 0 {
		if d.filled == 0 {
			if err := d.fill(ctx, conn); err != nil {
				return err
			}
		}
		if err := conn.Commit(ctx); err != nil {
			return d.explain(ctx, err, d.messages[:d.filled])
		}
		if conn.Broker().DiscardsUnrouted() && !d.sink.rowsChooseDestination() {
			d.sink.lookups.noteWritten(d.messages[0])
		}
		d.messages, d.filled = d.messages[d.filled:], 0
	}
	out.Reject(d.batch, d.refused...)
	return nil
}

// firstBytes returns the first message, and those after it that fit into limit bytes of the broker's memory.
func firstBytes(messages []message, limit int) []message {
	size := 0
	for i, m := range messages {
		size += m.weight()
		if size > limit && i > 0 {
			return messages[:i]
		}
	}
	return messages
}

// weight is what the message takes of the broker's memory.
func (m message) weight() int { return brokerOverhead + m.Size() }

func (d *delivery) explain(ctx context.Context, err error, sent []message) error {
	if err == nil {
		return nil
	}
	return d.sink.lessons.learn(ctx, err, sent, d.sink.rowsChooseDestination())
}

func (d *delivery) outgoing(messages []message) iter.Seq[mq.Outgoing] {
	now := time.Now()
	for _, m := range messages {
		d.sink.startClock(m, now)
	}
	return func(yield func(mq.Outgoing) bool) {
		for _, m := range messages {
			if !yield(m.Outgoing) {
				return
			}
		}
	}
}

// startClock starts a message's time to live, which each attempt does anew.
func (o *Output) startClock(m message, now time.Time) {
	if o.TTL > 0 {
		m.Expires = now.Add(o.TTL).UnixMilli()
	}
}
