package jms

import (
	"context"
	"iter"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

const (
	// transactionRows bounds a batch, since the broker holds every open transaction in memory.
	transactionRows = 2000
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
	filled   bool // messages are in the open transaction
}

// send fills a transaction ahead of its turn. A queue's order is that of the commits.
func (d *delivery) send(ctx context.Context, pooled components.Conn) error {
	conn := pooled.(*stomp.Conn)
	d.messages, d.refused = d.sink.lessons.sift(d.messages, d.refused)
	// A refusal names no message and costs the connection. Rising sizes find the limit with one more.
	for _, m := range d.sink.lessons.doubtful(d.messages) {
		if err := conn.Probe(ctx, m.Outgoing); err != nil {
			return d.explain(ctx, err, []message{m})
		}
		d.sink.lessons.fitted(m)
	}
	d.filled = len(d.messages) > 0 && !d.sink.lessons.cautious()
	if !d.filled {
		return nil
	}
	return d.explain(ctx, conn.Fill(ctx, d.outgoing(d.messages)), d.messages)
}

func (d *delivery) commit(ctx context.Context, pooled components.Conn, out *components.Output) error {
	conn := pooled.(*stomp.Conn)
	for len(d.messages) > 0 {
		part := d.messages
		var err error
		if !d.filled {
			part = cautiousPart(part)
			err = conn.Fill(ctx, d.outgoing(part))
		}
		if err == nil {
			err = conn.Commit(ctx)
		}
		if err != nil {
			return d.explain(ctx, err, part)
		}
		d.messages = d.messages[len(part):]
	}
	out.Reject(d.batch, d.refused...)
	return nil
}

func cautiousPart(messages []message) []message {
	size := 0
	for i, m := range messages {
		if size += brokerOverhead + len(m.Head) + len(m.Body); size > cautiousBytes && i > 0 {
			return messages[:i]
		}
	}
	return messages
}

func (d *delivery) explain(ctx context.Context, err error, sent []message) error {
	if err == nil {
		return nil
	}
	perRow := d.sink.headers.perRow
	return d.sink.lessons.learn(ctx, err, sent, len(perRow) > 0 && perRow[0].name == destinationHeader)
}

// outgoing starts the time to live at each attempt.
func (d *delivery) outgoing(messages []message) iter.Seq[stomp.Outgoing] {
	return func(yield func(stomp.Outgoing) bool) {
		expires := time.Now().Add(d.sink.TTL).UnixMilli()
		for _, m := range messages {
			if d.sink.TTL > 0 {
				m.Expires = expires
			}
			if !yield(m.Outgoing) {
				return
			}
		}
	}
}
