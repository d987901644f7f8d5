package jms

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// lessons is what a sink has learnt from the broker's refusals, since STOMP announces no limits.
type lessons struct {
	mu            sync.Mutex
	cautiousUntil time.Time
	tooLarge      int // the size of the smallest body that was refused, or zero
	tooLargeCause error
	fits          int // the size of the largest body that a probe got through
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
		largest := len(slices.MaxFunc(sent, bySize).Body)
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

func bySize(a, b message) int { return len(a.Body) - len(b.Body) }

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
