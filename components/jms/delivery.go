package jms

import (
	"context"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/stomp"
)

// envelope is what JMS adds to a body.
type envelope struct {
	*mq.Header
	kind mq.Kind
}

type (
	message    = outbox.Message[envelope]
	messageBox = outbox.Outbox[envelope]
)

func outgoing(m *message) mq.Outgoing {
	return mq.Outgoing{Header: m.Meta.Header, Body: m.Body, Kind: m.Meta.kind}
}

// delivery is one batch on its way to the broker.
type delivery struct {
	sink   *Output
	box    messageBox
	filled []*message // those in the open transaction
}

// send fills a transaction ahead of its turn. A queue's order is that of the commits.
func (d *delivery) send(ctx context.Context, pooled components.Conn) error {
	conn, limits := pooled.(mq.Session), &d.sink.limits
	limits.reject(&d.box, conn)
	if conn.Broker().DiscardsUnrouted() {
		if err := d.sink.lookups.sift(ctx, d, conn.(*stomp.Conn).Fresh()); err != nil {
			return err
		}
	}
	if err := d.probe(ctx, conn, limits.unprobedSizes(d.box.Window(outbox.Limit{}))); err != nil {
		return err
	}
	d.filled = nil
	if limits.throttled() || !conn.Broker().OrdersByCommit() {
		return nil
	}
	return d.fill(ctx, conn)
}

func (d *delivery) probe(ctx context.Context, conn mq.Session, messages []*message) error {
	for i, m := range messages {
		if err := conn.Probe(ctx, outgoing(m)); err != nil {
			return d.explain(ctx, err, messages[i:i+1])
		}
		d.sink.limits.passed(m)
	}
	return nil
}

// fill sends as many messages as one transaction may hold, if any are left.
func (d *delivery) fill(ctx context.Context, conn mq.Session) error {
	d.filled = d.box.Window(outbox.Limit{Bytes: d.sink.limits.transactionLimit()})
	if len(d.filled) == 0 {
		return nil
	}
	now := time.Now()
	for _, m := range d.filled {
		d.sink.startClock(m, now)
	}
	return d.explain(ctx, fill(ctx, conn, d.filled), d.filled)
}

func fill(ctx context.Context, conn mq.Session, messages []*message) error {
	return conn.Fill(ctx, func(yield func(mq.Outgoing) bool) {
		for _, m := range messages {
			if !yield(outgoing(m)) {
				return
			}
		}
	})
}

func (d *delivery) commit(ctx context.Context, pooled components.Conn, out *components.Output) error {
	conn := pooled.(mq.Session)
	for {
		if len(d.filled) == 0 {
			if err := d.fill(ctx, conn); err != nil {
				return err
			}
		}
		if len(d.filled) == 0 {
			d.box.Finish(out)
			return nil
		}
		if err := conn.Commit(ctx); err != nil {
			return d.explain(ctx, err, d.filled)
		}
		if conn.Broker().DiscardsUnrouted() && !d.sink.rowsChooseDestination() {
			d.sink.lookups.noteWritten(d.filled[0])
		}
		outbox.Confirm(d.filled)
		d.filled = nil
	}
}

func (d *delivery) explain(ctx context.Context, err error, sent []*message) error {
	if err == nil {
		return nil
	}
	return d.sink.limits.record(ctx, err, sent, d.sink.rowsChooseDestination())
}

// startClock starts a message's time to live, which each attempt does anew.
func (o *Output) startClock(m *message, now time.Time) {
	if o.TTL > 0 {
		m.Meta.Expires = now.Add(o.TTL).UnixMilli()
	}
}
