package jms

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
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

// lessons is what a sink has learnt from the broker's refusals, since STOMP announces no limits.
type lessons struct {
	mu            sync.Mutex
	cautiousUntil time.Time
	tooLarge      int // the size of the smallest body that was refused, or zero
	tooLargeCause error
	forbidden     []forbidden
}

type forbidden struct {
	line  []byte // the destination's header
	cause error
}

func (l *lessons) cautious() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.cautiousUntil)
}

// learn classifies the fault that sending some messages met. If it is the fault of certain
// rows it counts as passing, because the next attempt rejects those and sends the others.
func (l *lessons) learn(ctx context.Context, err error, sent []message, rowsChooseDestination bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		l.cautiousUntil = time.Now().Add(cautionTime)
		return components.Passing(fmt.Errorf("%w; the destination may be full", err))
	}
	refusal, refused := errors.AsType[*stomp.BrokerError](err)
	if !refused {
		return classify(err)
	}
	if refusal.TooLarge() {
		largest := len(slices.MaxFunc(sent, func(a, b message) int { return len(a.Body) - len(b.Body) }).Body)
		if largest == 0 {
			return err
		}
		if l.tooLarge == 0 || largest < l.tooLarge {
			l.tooLarge, l.tooLargeCause = largest, refusal
		}
		return components.Passing(err)
	}
	if destination, found := refusal.Forbidden(); found && rowsChooseDestination {
		line := stomp.AppendHeader(nil, destinationHeader, []byte(destination))
		if slices.ContainsFunc(sent, func(m message) bool { return bytes.HasPrefix(m.Head, line) }) {
			l.forbidden = append(l.forbidden, forbidden{line, refusal})
			return components.Passing(err)
		}
	}
	return classify(err)
}

// sift removes the messages that the broker would refuse, and adds their rows to failed.
func (l *lessons) sift(messages []message, failed []schema.RowError) ([]message, []schema.RowError) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tooLarge == 0 && len(l.forbidden) == 0 {
		return messages, failed
	}
	return slices.DeleteFunc(messages, func(m message) bool {
		if l.tooLarge > 0 && len(m.Body) >= l.tooLarge {
			failed = m.fail(failed, fmt.Errorf("a message of %d bytes is too large; %w", len(m.Body), l.tooLargeCause))
			return true
		}
		at := slices.IndexFunc(l.forbidden, func(f forbidden) bool { return bytes.HasPrefix(m.Head, f.line) })
		if at >= 0 {
			failed = m.fail(failed, l.forbidden[at].cause)
		}
		return at >= 0
	}), failed
}

// delivery is one batch on its way to the broker.
type delivery struct {
	sink     *Output
	batch    components.Batch
	messages []message // those not yet confirmed
	refused  []schema.RowError
	filled   bool // messages are in the open transaction
}

// send fills a transaction ahead of its turn. A queue's order is that of the commits.
func (d *delivery) send(ctx context.Context, conn components.Conn) error {
	d.messages, d.refused = d.sink.lessons.sift(d.messages, d.refused)
	d.filled = len(d.messages) > 0 && !d.sink.lessons.cautious()
	if !d.filled {
		return nil
	}
	return d.explain(ctx, conn.(*stomp.Conn).Fill(ctx, d.outgoing(d.messages)), d.messages)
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
