package eftl

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// Read returns status rows, or else messages. It also carries out commands. Each waits until the
// messages in flight are acknowledged, so that leaving a subscription does not repeat them.
func (in *Input) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	c, m := &in.client, &in.mailbox
	for ctx.Err() == nil {
		if chunk, found := m.statuses.Take(); found {
			return chunk, nil
		}
		if chunk, found := in.takeUnconfirmed(); found {
			return chunk, nil
		}
		m.mu.Lock()
		commands, ready, queued, controlEnded := len(m.commands), m.ready(), len(m.events), m.controlEnded
		acknowledged := m.batches == 0 && len(m.unconfirmed) == 0
		m.mu.Unlock()

		var ended <-chan struct{}
		if c.conn != nil {
			ended = c.conn.Done()
		}
		switch {
		case c.conn != nil && !c.conn.Alive():
			c.fault = classify(c.conn.Err())
			in.reportLoss(c.conn.Err())
			in.lose()
			continue
		case commands > 0 && acknowledged:
			in.runCommand(ctx)
			continue
		case c.phase == stopping && !c.roomBefore(in.Stop) && acknowledged:
			return components.Chunk{}, io.EOF
		case commands > 0 || queued > 0 && ready == 0 || !c.roomBefore(in.Stop):
			// Wait for acknowledgements.
		case ready > 0:
			if ready < limit.Rows && limit.Wait > 0 {
				in.linger(ctx, limit)
			}
			if events, bytes := m.take(limit, c.subscriptions); len(events) > 0 {
				c.taken += int64(len(events))
				return in.chunk(events, bytes), nil
			}
			continue
		case c.conn != nil || in.explicit && !acknowledged:
			// Wait for messages, or for those in flight to turn out unconfirmed.
		case c.phase == stopping:
			return components.Chunk{}, io.EOF
		case c.fault != nil:
			fault := c.fault
			c.fault = nil
			return components.Chunk{}, fault
		case controlEnded && !c.wanted:
			// No command can come that would connect.
			if c.refusal != nil {
				return components.Chunk{}, c.refusal
			}
			return components.Chunk{}, io.EOF
		}
		select {
		case <-m.posted:
		case <-ended:
		case <-ctx.Done():
		}
	}
	return components.Chunk{}, context.Cause(ctx)
}

// linger lets a chunk fill.
func (in *Input) linger(ctx context.Context, limit components.Limit) {
	m := &in.mailbox
	for end, ready := time.After(limit.Wait), 0; ready < min(limit.Rows, m.capacity); {
		select {
		case <-m.posted:
		case <-end:
			return
		case <-ctx.Done():
			return
		}
		m.mu.Lock()
		ready = m.ready()
		m.mu.Unlock()
	}
}

func (in *Input) chunk(events []wire.Event, bytes int) components.Chunk {
	from := &origin{events: events}
	if in.explicit {
		from.confirmed = make([]atomic.Bool, len(events))
	}
	return components.Chunk{
		Messages: len(events),
		Bytes:    int64(bytes),
		Decode: func(out *components.Output) error {
			in.rows.decode(from, out)
			return nil
		},
		Ack: func(ctx context.Context) error {
			handled, left := from.split()
			err := in.acknowledge(ctx, handled, !in.explicit)
			m := &in.mailbox
			m.update(func() {
				m.messages, m.batches = m.messages-len(events), m.batches-1
				m.unconfirmed = append(m.unconfirmed, left...)
			})
			return err
		},
	}
}

// Drain disconnects. Read then returns the messages that no durable will deliver again.
func (in *Input) Drain(context.Context) error {
	in.mailbox.update(func() { in.mailbox.commands = []command{{name: drainCommand}} })
	return nil
}

// Suspend disconnects until Resume.
func (in *Input) Suspend() { in.post(suspendCommand) }

// Resume connects and subscribes again, if the input was connected when it was suspended.
func (in *Input) Resume() { in.post(resumeCommand) }

func (in *Input) post(name string) {
	in.mailbox.update(func() { in.mailbox.commands = append(in.mailbox.commands, command{name: name}) })
}
