package eftl

import (
	"context"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wake"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// maxQueuedBytes bounds the messages that wait to be read, however many the server may send.
const maxQueuedBytes = 16 << 20

// The values of ftl_input's overflow.
const (
	discardNone = "discard_none"
	discardNew  = "discard_new"
	discardOld  = "discard_old"
)

// mailbox is where the connection, the control link and the acknowledgements leave work for Read.
// Only the connection ever waits to do so.
type mailbox struct {
	// Set by Plan.
	capacity              int
	overflow              string
	flowLimit, maxBatches int // of the messages and batches in flight; zero is no limit

	posted, freed wake.Signal

	mu     sync.Mutex
	events []wire.Event
	bytes  int
	// unbounded lets the connection read on to an answer that lies behind events.
	unbounded bool
	// messages and batches count what Read has returned and is not yet acknowledged.
	messages, batches int
	unconfirmed       []wire.Event
	statuses          components.Statuses
	commands          []command
	controlEnded      bool
}

func (m *mailbox) init(capacity int) {
	m.capacity, m.overflow = capacity, discardNone
	m.posted, m.freed = wake.New(), wake.New()
}

// update changes the mailbox under its lock, and has Read look at it again.
func (m *mailbox) update(change func()) {
	m.mu.Lock()
	change()
	m.mu.Unlock()
	m.posted.Send()
}

// put queues events, and returns those that the overflow policy discarded. If ctx ends while it waits, the rest are left out.
func (m *mailbox) put(ctx context.Context, events []wire.Event) (discarded []wire.Event) {
	for {
		m.update(func() {
			for ; len(events) > 0; events = events[1:] {
				full := len(m.events) >= m.capacity
				switch {
				case full && m.overflow == discardNew:
					discarded = append(discarded, events[0])
					continue
				case full && m.overflow == discardOld:
					discarded = append(discarded, m.events[0])
					m.events, m.bytes = m.events[1:], m.bytes-len(m.events[0].Body)
				case (full || m.bytes >= maxQueuedBytes) && !m.unbounded:
					return
				}
				m.events, m.bytes = append(m.events, events[0]), m.bytes+len(events[0].Body)
			}
		})
		if len(events) == 0 {
			return discarded
		}
		select {
		case <-m.freed:
		case <-ctx.Done():
			return discarded
		}
	}
}

func (m *mailbox) setUnbounded(unbounded bool) {
	m.update(func() { m.unbounded = unbounded })
	m.freed.Send()
}

// ready returns how many events Read could take now. The caller holds the lock.
func (m *mailbox) ready() int {
	switch {
	case m.maxBatches > 0 && m.batches >= m.maxBatches:
		return 0
	case m.flowLimit > 0:
		return min(len(m.events), m.flowLimit-m.messages)
	}
	return len(m.events)
}

// take removes the oldest events up to the limit, and counts them as in flight. It leaves
// out those whose subscription is no longer current, if the server will deliver them again.
func (m *mailbox) take(limit components.Limit, current []*wire.Subscription) (events []wire.Event, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	most := min(m.ready(), limit.Rows)
	events = make([]wire.Event, 0, most)
	seen := 0
	for ; seen < len(m.events) && len(events) < most; seen++ {
		event := &m.events[seen]
		if len(events) > 0 && bytes+len(event.Body) > limit.Bytes {
			break
		}
		m.bytes -= len(event.Body)
		if !event.Subscription.Redelivers() || slices.Contains(current, event.Subscription) {
			events, bytes = append(events, *event), bytes+len(event.Body)
		}
	}
	clear(m.events[:seen])
	if seen == len(m.events) {
		m.events = m.events[:0]
	} else {
		m.events = m.events[seen:]
	}
	if len(events) > 0 {
		m.messages, m.batches = m.messages+len(events), m.batches+1
	}
	m.freed.Send()
	return events, bytes
}

// forget removes the queued events that the server will deliver again on the next connection.
func (m *mailbox) forget() {
	m.update(func() {
		m.events = slices.DeleteFunc(m.events, func(event wire.Event) bool {
			again := event.Subscription.Redelivers()
			if again {
				m.bytes -= len(event.Body)
			}
			return again
		})
	})
}
