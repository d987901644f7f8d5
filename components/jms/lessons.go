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
	"github.com/jobrun/jobrun/schema"
)

// lessons is what a sink has learnt from the broker's refusals, since brokers announce few limits.
type lessons struct {
	mu            sync.Mutex
	cautiousUntil time.Time
	tooLarge      int // the size of the smallest body that was refused, or zero
	tooLargeCause error
	fits          int // the size of the largest body that a probe got through
	// barred has the refusal for each destination that rows may not choose, and working those that a probe got through to.
	barred  map[string]error
	working map[string]bool
}

// maxDestinations bounds what is remembered, since each reply may have a temporary destination of its own.
const maxDestinations = 10_000

func remember[T any](known map[string]T, destination []byte, fact T) map[string]T {
	if known == nil || len(known) >= maxDestinations {
		known = map[string]T{}
	}
	known[string(destination)] = fact
	return known
}

// transactionLimit returns how much of the broker's memory a transaction may take.
func (l *lessons) transactionLimit() int {
	if l.cautious() {
		return cautiousBytes
	}
	return transactionBytes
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
	l.working = nil
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		l.cautiousUntil = time.Now().Add(cautionTime)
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
	if at := slices.IndexFunc(sent, func(m message) bool { return refusal.Bars(m.Destination) }); at >= 0 && rowsChooseDestination {
		l.barred = remember(l.barred, sent[at].Destination, error(refusal))
		return components.Passing(err)
	}
	return classify(err)
}

// doubtful returns one message of each size that may be over a limit which has been met, smallest first.
func (l *lessons) doubtful(messages []message) (sizes []message) {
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
	return slices.CompactFunc(sizes, func(a, b message) bool { return bySize(a, b) == 0 })
}

func (l *lessons) fitted(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fits = max(l.fits, len(m.Body))
}

// untried returns a message for each destination that no probe has got through to since the last fault.
func (l *lessons) untried(messages []message) (firsts []message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := map[string]bool{}
	for _, m := range messages {
		if !l.working[string(m.Destination)] && !listed[string(m.Destination)] {
			listed[string(m.Destination)] = true
			firsts = append(firsts, m)
		}
	}
	return firsts
}

func (l *lessons) tried(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.working = remember(l.working, m.Destination, true)
}

func bySize(a, b message) int { return len(a.Body) - len(b.Body) }

// sift removes the messages that the broker would refuse, and adds their rows to failed.
func (l *lessons) sift(messages []message, failed []schema.RowError) ([]message, []schema.RowError) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tooLarge == 0 && len(l.barred) == 0 {
		return messages, failed
	}
	return slices.DeleteFunc(messages, func(m message) bool {
		if l.tooLarge > 0 && len(m.Body) >= l.tooLarge {
			failed = m.fail(failed, fmt.Errorf("a message of %d bytes is too large; %w", len(m.Body), l.tooLargeCause))
			return true
		}
		cause := l.barred[string(m.Destination)]
		if cause != nil {
			failed = m.fail(failed, cause)
		}
		return cause != nil
	}), failed
}
