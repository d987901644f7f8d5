package components

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jobrun/jobrun/internal/tlsconf"
)

// AttemptTimeout returns how long to wait for one of so many servers, so that a silent one leaves the others their share.
func (e *Endpoint) AttemptTimeout(ctx context.Context, servers int) time.Duration {
	if deadline, set := ctx.Deadline(); set {
		return min(e.ConnectTimeout, time.Until(deadline)/time.Duration(servers))
	}
	return e.ConnectTimeout
}

// TryEach calls connect for each of the servers in turn, until it succeeds or meets a fault that is not passing.
// A failed TLS handshake is such a fault, however connect has marked it.
func (e *Endpoint) TryEach(ctx context.Context, servers []string, connect func(ctx context.Context, server int) error) error {
	var faults error
	for i, name := range servers {
		attempt, cancel := context.WithTimeout(ctx, e.AttemptTimeout(ctx, len(servers)-i))
		err := connect(attempt, i)
		cancel()
		if err == nil {
			return nil
		}
		err = fmt.Errorf("connecting to %s: %w", name, cmp.Or(tlsconf.Refusal(err), err))
		if !IsPassing(err) {
			return err
		}
		if faults != nil {
			err = fmt.Errorf("%w; %w", faults, err)
		}
		faults = err
		if ctx.Err() != nil {
			break
		}
	}
	return faults
}
