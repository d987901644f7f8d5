package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/openwire"
)

// An input and the outputs on its connection deliver exactly once. The outputs hand their messages to the chunk that the
// rows came from. When the executor has the chunk acknowledged, which is after every other output has confirmed its rows
// and the rejects are stored, the input sends them in the transaction that acknowledges. If that fails, the session ends
// and takes all later chunks with it, so nothing is ever sent again: the broker delivers again whatever it did not
// commit.

// transferBytes bounds the messages that wait in the inbox of such an input, and those that wait in one chunk.
const transferBytes = 64 << 20

// planTransfer reports whether outputs can send in this input's transactions.
func (in *Input) planTransfer(all []*components.Plan) bool {
	// A message that was sent to several of a wildcard's queues has one id, and a transaction can acknowledge only its first
	// copy.
	if in.Connection.protocol != overOpenWire || !in.keeps || slices.ContainsFunc(in.source.Destinations, mq.HasWildcard) {
		return false
	}
	feedsOutput := false
	for _, plan := range all {
		if !slices.Contains(plan.Sources, in.name) {
			continue
		}
		// A step has stored what it made of a message by the time of the transaction, and would not give the same rows again.
		if _, remembers := plan.Component.(components.Step); remembers {
			return false
		}
		output, isOutput := plan.Component.(*Output)
		feedsOutput = feedsOutput || isOutput && output.Connection == in.Connection
	}
	return feedsOutput
}

// transfer has the messages that outputs have made of one chunk.
type transfer struct {
	input   *Input
	session *session
	// earlier is closed when the chunk before has been settled, and settled when this one has.
	earlier, settled chan struct{}

	mu      sync.Mutex
	held    []heldMessage
	bytes   int
	records []arrow.Record // the messages point into these
	sinks   []*Output
}

// heldMessage is made of the chunk's messages from first to last.
type heldMessage struct {
	*message
	sink        *Output
	first, last int
}

func (s *session) newTransfer(in *Input) *transfer {
	t := &transfer{input: in, session: s, earlier: s.lastSettled, settled: make(chan struct{})}
	s.lastSettled = t.settled
	return t
}

// transferOf returns the transfer that takes the messages which an output makes of a batch, or nil.
func (o *Output) transferOf(batch components.Batch) *transfer {
	if from, ok := batch.Origin.(*chunk); ok && from.transfer != nil && from.transfer.input.Connection == o.Connection {
		return from.transfer
	}
	return nil
}

// take is the Commit of a delivery. Afterwards no row can be rejected and nothing retried,
// so it first asks the broker, on the pooled connection, about each destination that is new or may have failed.
func (t *transfer) take(ctx context.Context, d *delivery, conn mq.Session, out *components.Output) error {
	batch := d.box.Batch
	d.sink.limits.reject(&d.box, conn)
	messages := d.box.Window(outbox.Limit{})
	if err := d.probe(ctx, conn, d.sink.limits.unprobedDestinations(messages)); err != nil {
		return err
	}
	d.box.Finish(out)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.records = append(t.records, batch.Same().Record)
	if !slices.Contains(t.sinks, d.sink) {
		t.sinks = append(t.sinks, d.sink)
	}
	t.held = slices.Grow(t.held, len(messages))
	for _, m := range messages {
		t.held = append(t.held, heldMessage{m, d.sink, batch.Unit(int(m.Row)), batch.Unit(int(m.End) - 1)})
		t.bytes += m.Size
	}
	if t.bytes > transferBytes {
		t.sendEarly(ctx)
	}
	return nil
}

// sendEarly gives up exactly-once for a chunk whose rows have multiplied past what memory should hold.
// A fault ends the session, and is reported when the chunk is acknowledged.
func (t *transfer) sendEarly(ctx context.Context) {
	t.input.warnEarly.Do(func() {
		t.input.run.Log.Warn("one batch has made too many messages to hold, so they are sent before its acknowledgement, " +
			"and could be repeated after a crash; lower prefetch to keep delivery exactly-once")
	})
	if t.earlier != nil {
		select {
		case <-t.earlier:
		case <-ctx.Done():
			_ = t.session.fail(components.Passing(ctx.Err()))
		}
	}
	_ = t.send(ctx, nil)
}

// commit sends what is held, and acknowledges the chunk's messages.
func (t *transfer) commit(ctx context.Context, messages []mq.Incoming) error {
	defer close(t.settled)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.send(ctx, messages)
}

func (t *transfer) send(ctx context.Context, incoming []mq.Incoming) error {
	held, records := t.held, t.records
	t.held, t.records, t.bytes = nil, nil, 0
	defer func() {
		for _, record := range records {
			record.Release()
		}
	}()
	if err := t.session.fault.Load(); err != nil {
		return *err
	}
	slices.SortStableFunc(held, func(a, b heldMessage) int { return cmp.Compare(a.first, b.first) })
	for acknowledged := 0; len(held) > 0 || acknowledged < len(incoming); {
		part := t.firstTransaction(held)
		held = held[len(part):]
		end := len(incoming)
		if len(held) > 0 {
			end = min(end, held[0].first)
		}
		if err := t.transact(ctx, part, incoming[acknowledged:end]); err != nil {
			return t.session.fail(t.explain(ctx, err, part))
		}
		acknowledged = end
	}
	t.input.stalls = 0
	return nil
}

// firstTransaction returns the messages that fit one transaction, and any more that come from the same incoming ones.
// It parts those only if even a throttled transaction has stalled, since the destination may never hold them all.
func (t *transfer) firstTransaction(held []heldMessage) []heldMessage {
	limit := transactionBytes
	for _, sink := range t.sinks {
		limit = min(limit, sink.limits.transactionLimit())
	}
	size, last := 0, -1
	for i, m := range held {
		size += m.Size
		if size > limit && i > 0 && (m.first > last || t.input.stalls > 1) {
			return held[:i]
		}
		last = max(last, m.last)
	}
	return held
}

func (t *transfer) transact(ctx context.Context, part []heldMessage, incoming []mq.Incoming) error {
	now := time.Now()
	messages := make([]*message, len(part))
	for i, m := range part {
		m.sink.startClock(m.message, now)
		messages[i] = m.message
	}
	if err := fill(ctx, t.session.conn, messages); err != nil {
		return err
	}
	return t.session.subscription.(*openwire.Subscription).Commit(ctx, incoming)
}

// explain lets each output record a fault, which is passing if it is so for any of them.
func (t *transfer) explain(ctx context.Context, err error, part []heldMessage) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		t.input.stalls++
	}
	result := classify(err)
	for _, sink := range t.sinks {
		var sent []*message
		for _, m := range part {
			if m.sink == sink {
				sent = append(sent, m.message)
			}
		}
		if own := sink.limits.record(ctx, err, sent, sink.rowsChooseDestination()); components.IsPassing(own) {
			result = own
		}
	}
	return fmt.Errorf("sending and acknowledging in one transaction: %w", result)
}
