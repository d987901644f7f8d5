package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
)

// A window is as much as is published before waiting for its confirmation. It stays
// well under what a stream queues (10,000 messages in some versions) before it drops.
const windowMessages = 4096

var windowLimit = outbox.Limit{Messages: windowMessages, Bytes: 8 << 20}

// rejectRefused rejects the messages whose subject permissions deny, and returns how many they are.
// A refusal that no row can be blamed for is an error.
func (s *staged) rejectRefused(refusals []error) (rejected int, err error) {
	if len(refusals) == 0 {
		return 0, nil
	}
	denied, err := s.denials(refusals)
	return s.RejectWhere(func(m *outgoing) error { return denied[s.subjects.at(m.Row)] }), err
}

// commitCore returns once the server has read the batch, which is all that core NATS confirms.
func (s *staged) commitCore(c *conn) error {
	for i := range s.Messages {
		if m := &s.Messages[i]; m.Pending() {
			if err := s.publish(c, m, s.replyTo.at(m.Row)); err != nil {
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

func (s *staged) publishStreaming(ctx context.Context, c *conn, window []*outgoing) error {
	type answer struct {
		index int
		err   error
	}
	answers := make(chan answer, len(window))
	for i, m := range window {
		_, err := c.streaming.PublishAsync(s.subjects.at(m.Row), m.Body, func(_ string, err error) { answers <- answer{i, err} })
		if errors.Is(err, nats.ErrMaxPayload) { // with its envelope
			s.Reject(m, fmt.Errorf("the message is over the server's limit of %d bytes", s.target.maxSize))
		} else if err != nil {
			return components.Passing(err)
		}
	}
	late := time.NewTimer(s.output.AckWait)
	defer late.Stop()
	for s.Waiting() {
		select {
		case a := <-answers:
			switch {
			case a.err == nil:
				window[a.index].Confirm()
			case a.err.Error() != "too many channels":
				return components.Passing(a.err)
			case !s.subjects.varies():
				return fmt.Errorf("%w; raise the server's max_channels", a.err)
			default:
				s.Reject(window[a.index], fmt.Errorf("%w; raise the server's max_channels", a.err))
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
