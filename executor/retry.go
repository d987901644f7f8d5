package executor

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jobrun/jobrun/components"
)

const (
	defaultRetryFor = time.Minute
	firstDelay      = 50 * time.Millisecond
	maxDelay        = 5 * time.Second
)

// backoff paces the retries of one operation.
type backoff struct {
	node *node
	// starting says that the run has not begun, so not even an endless job waits for ever.
	starting bool

	since    time.Time
	failures int
	delay    time.Duration
}

func (b *backoff) policy() components.Retry {
	policy := components.Retry{For: defaultRetryFor, FirstDelay: firstDelay, MaxDelay: maxDelay}
	if r := b.node.run; r.graph.RetryFor != nil {
		policy.For = *r.graph.RetryFor
	} else if r.endless && !b.starting {
		policy.For = -1
	}
	own := b.node.Plan.Retry
	if own == nil && b.node.Connection != nil {
		own = b.node.Connection.Plan.Retry
	}
	if own != nil {
		policy = components.Retry{
			For: cmp.Or(own.For, policy.For), Attempts: own.Attempts,
			FirstDelay: cmp.Or(own.FirstDelay, policy.FirstDelay), MaxDelay: cmp.Or(own.MaxDelay, policy.MaxDelay),
		}
	}
	return policy
}

// wait sleeps until the next attempt. It returns an error if there is to be none.
func (b *backoff) wait(ctx context.Context, fault error) error {
	if !components.IsPassing(fault) || ctx.Err() != nil {
		return fault
	}
	policy := b.policy()
	b.failures++
	if b.failures == 1 {
		b.since = time.Now()
	}
	b.delay = min(max(2*b.delay, policy.FirstDelay), policy.MaxDelay)
	sleep := b.delay - rand.N(b.delay/5+1) // so that clients do not all return at once
	if policy.For >= 0 {
		sleep = min(sleep, policy.For-time.Since(b.since))
	}
	if sleep <= 0 || b.failures == policy.Attempts {
		return fmt.Errorf("%w (gave up after %d attempts in %s; see retry_for)", fault, b.failures, time.Since(b.since).Round(time.Millisecond))
	}
	b.node.lastFault.Store(&fault)
	b.node.retrying(fault)
	select {
	case <-time.After(sleep):
		return nil
	case <-ctx.Done():
		return fault
	}
}

func (n *node) retrying(fault error) {
	n.retries.Add(1)
	n.log.Warn("retrying", "error", fault)
}

// succeeded forgets the failures so far.
func (b *backoff) succeeded() {
	if b.failures > 0 {
		b.node.log.Info("recovered", "attempts", b.failures+1)
		b.node.lastFault.Store(nil)
		b.failures, b.delay = 0, 0
	}
}

// retry calls attempt until it succeeds, or fails for good.
func (b *backoff) retry(ctx context.Context, attempt func() error) error {
	for {
		err := guard(attempt)
		if err == nil {
			b.succeeded()
			return nil
		}
		if err := b.wait(ctx, err); err != nil {
			return err
		}
	}
}
