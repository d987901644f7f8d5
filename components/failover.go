package components

import (
	"context"
	"fmt"
	"time"

	"github.com/jobrun/jobrun/internal/tlsconf"
)

// Patience returns how long to wait for one of so many servers: a silent one must leave the others their share of the caller's time.
func (e *Endpoint) Patience(ctx context.Context, servers int) time.Duration {
	if deadline, set := ctx.Deadline(); set {
		return min(e.ConnectTimeout, time.Until(deadline)/time.Duration(servers))
	}
	return e.ConnectTimeout
}

// TryEach calls connect for each of the servers in turn, until it succeeds or meets a fault that is not passing.
// A failed TLS handshake is such a fault, however connect has marked it.
func (e *Endpoint) TryEach(ctx context.Context, servers []string, connect func(ctx context.Context, server int) error) (faults error) {
	for i, name := range servers {
		attempt, cancel := context.WithTimeout(ctx, e.Patience(ctx, len(servers)-i))
		err := connect(attempt, i)
		if cancel(); err == nil {
			return nil
		}
		if refusal := tlsconf.Refusal(err); refusal != nil {
			err = refusal
		}
		if err = fmt.Errorf("connecting to %s: %w", name, err); !IsPassing(err) {
			return err
		}
		if faults != nil {
			err = fmt.Errorf("%w; %w", faults, err)
		}
		if faults = err; ctx.Err() != nil {
			break
		}
	}
	return faults
}
