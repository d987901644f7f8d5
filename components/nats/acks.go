package nats

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// What a reader tells a durable about a message. An empty body acknowledges it.
var (
	nak        = []byte("-NAK")
	inProgress = []byte("+WPI")
)

// held lists the reply subjects of messages that have arrived and are not acknowledged, oldest first.
type held struct {
	mu      sync.Mutex
	replies []string
	aged    int // how many of them the last call of overdue saw too
}

func (h *held) add(messages []message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, m := range messages {
		h.replies = append(h.replies, m.Reply)
	}
}

func (h *held) release(count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.replies, h.aged = h.replies[count:], max(h.aged-count, 0)
}

func (h *held) dropNewest(count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.replies = h.replies[:len(h.replies)-count]
	h.aged = min(h.aged, len(h.replies))
}

// overdue returns those that have been held since before the last call.
func (h *held) overdue() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	overdue := slices.Clone(h.replies[:h.aged])
	h.aged = len(h.replies)
	return overdue
}

// keepHeld asks for more time, so that a slow job gets no message twice.
func (p *puller) keepHeld(ctx context.Context) {
	ticker := time.NewTicker(max(p.config.AckWait/4, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, reply := range p.progress.held.overdue() {
			if p.conn.nc.Publish(reply, inProgress) != nil {
				return // pulling reports the lost connection
			}
		}
	}
}

// acknowledge waits for no answer. A lost acknowledgement only brings a repeat, which the position keeps out.
func (p *puller) acknowledge(messages []message) error {
	if p.config.AckPolicy == jetstream.AckAllPolicy {
		messages = []message{slices.MaxFunc(messages, bySequence)}
	}
	for _, m := range messages {
		if err := p.conn.nc.Publish(m.Reply, nil); err != nil {
			return components.Passing(fmt.Errorf("acknowledging sequence %d: %w", m.sequence, err))
		}
	}
	last := messages[len(messages)-1].Reply
	p.lastAck.Store(&last)
	return nil
}

// leave ends the open pull request, hands back what was fetched ahead, and waits until the server has taken note.
// It takes the words on messages in order, so its answer to the last stands for all.
func (p *puller) leave(ctx context.Context, unread []message) error {
	if p.sub.Drain() != nil || p.conn.nc.FlushTimeout(p.conn.timeout) != nil {
		return nil // the next reader takes over, as after a crash
	}
	for len(p.arrivals) > 0 {
		if d, ok := parseDelivery(<-p.arrivals); ok {
			unread = append(unread, d.message)
		}
	}
	for _, m := range unread {
		if err := p.conn.nc.Publish(m.Reply, nak); err != nil {
			return components.Passing(err)
		}
	}
	var err error
	if len(unread) > 0 {
		err = p.conn.request(ctx, unread[len(unread)-1].Reply, nak)
	} else if last := p.lastAck.Load(); last != nil {
		err = p.conn.request(ctx, *last, nil)
	}
	if err != nil {
		return fmt.Errorf("confirming the acknowledgements of durable %s: %w", p.config.Durable, err)
	}
	return nil
}
