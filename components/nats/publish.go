package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
)

// A window is as much as is published before waiting for its confirmation. It stays
// well under what a stream queues (10,000 messages in some versions) before it drops.
const (
	windowMessages = 4096
	windowBytes    = 8 << 20
)

// window returns the next messages that are not done.
func (s *staged) window(most int) []*outgoing {
	window := make([]*outgoing, 0, min(most, len(s.messages)))
	for s.next < len(s.messages) && s.messages[s.next].done {
		s.next++
	}
	for i, bytes := s.next, 0; i < len(s.messages) && len(window) < most && bytes < windowBytes; i++ {
		if m := &s.messages[i]; !m.done {
			window, bytes = append(window, m), bytes+m.size
		}
	}
	return window
}

// rejectRefused rejects the messages whose subject permissions deny, and returns how many they are.
// A refusal that no row can be blamed for is an error.
func (s *staged) rejectRefused(refusals []error) (rejected int, err error) {
	if len(refusals) == 0 {
		return 0, nil
	}
	denied := map[string]error{}
	for _, refusal := range refusals {
		subject, ok := refusedSubject(refusal)
		if !ok || s.subjects.offsets == nil {
			return 0, refusal
		}
		denied[subject] = refusal
	}
	for i := range s.messages {
		if m := &s.messages[i]; !m.done && denied[s.subjects.at(m.row)] != nil {
			s.reject(m, denied[s.subjects.at(m.row)])
			rejected++
		}
	}
	return rejected, nil
}

// commitCore returns once the server has read the batch, which is all that core NATS confirms.
func (s *staged) commitCore(c *conn) error {
	for i := range s.messages {
		if m := &s.messages[i]; !m.done {
			if err := s.publish(c, m, ""); err != nil {
				return err
			}
		}
	}
	refusals, err := c.flush()
	if err == nil {
		_, err = s.rejectRefused(refusals)
	}
	return err
}

func (s *staged) commitStreaming(ctx context.Context, c *conn) error {
	for window := s.window(windowMessages); len(window) > 0; window = s.window(windowMessages) {
		if err := s.publishStreaming(ctx, c, window); err != nil {
			return fmt.Errorf("publishing to NATS Streaming: %w", err)
		}
	}
	return nil
}

func (s *staged) publishStreaming(ctx context.Context, c *conn, window []*outgoing) error {
	type answer struct {
		index int
		err   error
	}
	answers := make(chan answer, len(window))
	for i, m := range window {
		_, err := c.streaming.PublishAsync(s.subjects.at(m.row), m.body, func(_ string, err error) { answers <- answer{i, err} })
		if errors.Is(err, nats.ErrMaxPayload) { // with its envelope
			s.reject(m, fmt.Errorf("the message is over the server's limit of %d bytes", s.target.maxSize))
			answers <- answer{i, nil}
		} else if err != nil {
			return components.Passing(err)
		}
	}
	// Only an unbroken run from the start is done, so that a retry keeps the order.
	confirmed := make([]bool, len(window))
	late := time.NewTimer(s.output.AckWait)
	defer late.Stop()
	for next := 0; next < len(window); {
		select {
		case a := <-answers:
			switch {
			case a.err == nil:
			case a.err.Error() != "too many channels":
				return components.Passing(a.err)
			case s.subjects.offsets == nil:
				return fmt.Errorf("%w; raise the server's max_channels", a.err)
			default:
				s.reject(window[a.index], fmt.Errorf("%w; raise the server's max_channels", a.err))
			}
			confirmed[a.index] = true
			for ; next < len(window) && confirmed[next]; next++ {
				window[next].done = true
			}
		case <-c.refused:
			if err := c.refusal(); err != nil {
				return err
			}
		case <-late.C:
			return s.unconfirmed()
		case <-c.life.Done():
			return context.Cause(c.life)
		case <-ctx.Done():
			return components.Passing(context.Cause(ctx))
		}
	}
	return nil
}

func (s *staged) unconfirmed() error {
	return components.Passing(fmt.Errorf("a message was not confirmed within %s", s.output.AckWait))
}
