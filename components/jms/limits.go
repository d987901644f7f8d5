package jms

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
)

const (
	// transactionRows bounds a batch, since the broker holds every open transaction in memory.
	transactionRows = 2000
	// transactionBytes bounds a transaction of a batch whose rows have grown since they were read.
	transactionBytes = 4 << 20

	// ActiveMQ stops reading, without a word, when open transactions fill a queue's memory, and
	// only their end can free it. So after a stall, for throttleTime, nothing is sent ahead of its
	// turn, and transactions stay within throttledBytes.
	throttleTime   = 5 * time.Minute
	throttledBytes = 24 << 10
	// brokerOverhead is what ActiveMQ counts for a message on top of its contents.
	brokerOverhead = 1 << 10

	// maxDestinations bounds what is remembered, since each reply may have a temporary destination of its own.
	maxDestinations = 10_000
)

// brokerLimits is what a sink has found out from the broker's refusals, since brokers announce few of their limits.
type brokerLimits struct {
	mu             sync.Mutex
	throttledUntil time.Time
	tooLarge       int // the size of the smallest body that was refused, or zero
	tooLargeCause  error
	fits           int // the size of the largest body that a probe got through
	// barred has the refusal for each destination that rows may not choose, and working those that a probe got through to.
	barred  map[string]error
	working map[string]bool
}

func remember[T any](known map[string]T, destination []byte, fact T) map[string]T {
	if known == nil || len(known) >= maxDestinations {
		known = map[string]T{}
	}
	known[string(destination)] = fact
	return known
}

func (l *brokerLimits) throttled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.throttledUntil)
}

// transactionLimit returns how much of the broker's memory a transaction may take.
func (l *brokerLimits) transactionLimit() int {
	if l.throttled() {
		return throttledBytes
	}
	return transactionBytes
}

// record classifies the fault that sending some messages met. If it is the fault of certain
// rows it counts as passing, because the next attempt rejects those and sends the others.
func (l *brokerLimits) record(ctx context.Context, err error, sent []*message, rowsChooseDestination bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.working = nil
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		l.throttledUntil = time.Now().Add(throttleTime)
		return components.Passing(fmt.Errorf("%w; the destination may be full", err))
	}
	refusal, refused := errors.AsType[*mq.Refusal](err)
	if !refused {
		return classify(err)
	}
	if refusal.TooLarge() && len(sent) > 0 {
		largest := len(slices.MaxFunc(sent, bySize).Body)
		if largest == 0 {
			return err
		}
		if l.tooLarge == 0 || largest < l.tooLarge {
			l.tooLarge, l.tooLargeCause = largest, refusal
		}
		return components.Passing(err)
	}
	at := slices.IndexFunc(sent, func(m *message) bool { return refusal.Bars(m.Meta.Destination) })
	if at >= 0 && rowsChooseDestination {
		l.barred = remember(l.barred, sent[at].Meta.Destination, error(refusal))
		return components.Passing(err)
	}
	return classify(err)
}

// reject gives up the messages that the broker is known to refuse.
func (l *brokerLimits) reject(box *messageBox, conn mq.Session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	box.RejectWhere(func(m *message) error {
		if l.tooLarge > 0 && len(m.Body) >= l.tooLarge {
			return fmt.Errorf("a message of %d bytes is too large; %w", len(m.Body), l.tooLargeCause)
		}
		if cause := l.barred[string(m.Meta.Destination)]; cause != nil {
			return cause
		}
		return conn.Check(outgoing(m))
	})
}

// unprobedSizes returns one message of each size that may be over a limit which has been met, smallest first.
// A refusal names no message and costs the connection, and rising sizes find the limit with one more.
func (l *brokerLimits) unprobedSizes(messages []*message) (sizes []*message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tooLarge == 0 {
		return nil
	}
	for _, m := range messages {
		if len(m.Body) > l.fits {
			sizes = append(sizes, m)
		}
	}
	slices.SortFunc(sizes, bySize)
	return slices.CompactFunc(sizes, func(a, b *message) bool { return bySize(a, b) == 0 })
}

func bySize(a, b *message) int { return len(a.Body) - len(b.Body) }

// unprobedDestinations returns a message for each destination that no probe has got through to since the last fault.
func (l *brokerLimits) unprobedDestinations(messages []*message) (firsts []*message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := map[string]bool{}
	for _, m := range messages {
		if to := m.Meta.Destination; !l.working[string(to)] && !listed[string(to)] {
			listed[string(to)] = true
			firsts = append(firsts, m)
		}
	}
	return firsts
}

// passed notes a probe that the broker took.
func (l *brokerLimits) passed(m *message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fits = max(l.fits, len(m.Body))
	l.working = remember(l.working, m.Meta.Destination, true)
}
