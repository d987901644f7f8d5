package nats

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/stan.go"

	"github.com/jobrun/jobrun/components"
)

// streamingInFlight is how many messages NATS Streaming may send before one is acknowledged.
const streamingInFlight = 1024

// streamingInput reads a channel of NATS Streaming.
type streamingInput struct {
	in *Input
	// seen keeps out what is delivered again while the job still holds it,
	// since NATS Streaming has no way to ask for more time.
	seen position
	run  *components.Run
	// lastStop is the sequence at which the last run stopped, if it did so cleanly and nothing has been read since.
	lastStop uint64

	conn     *conn
	sub      stan.Subscription
	inbox    *components.Inbox[*stan.Msg]
	draining bool
}

func (s *streamingInput) Open(ctx context.Context, run *components.Run) (err error) {
	s.run = run
	if err := s.takeLastStop(); err != nil {
		return err
	}
	clientID := s.in.Connection.ClientID
	if clientID == "" {
		clientID = s.in.Connection.clientID(s.in.name)
	}
	s.conn, err = s.in.Connection.dial(ctx, clientID, false)
	if err != nil {
		return err
	}
	inbox := components.NewInbox[*stan.Msg](2*streamingInFlight, math.MaxInt)
	s.inbox = inbox
	life := s.conn.life
	context.AfterFunc(life, func() { inbox.End(context.Cause(life)) })

	// Only repeats can fill the inbox, and whatever is left out of it comes again.
	receive := func(m *stan.Msg) { inbox.Offer(m, len(m.Data)) }
	s.sub, err = s.conn.streaming.QueueSubscribe(s.in.subject(), s.in.QueueGroup, receive, s.startOption(),
		stan.DurableName(s.in.Durable), stan.SetManualAckMode(), stan.AckWait(s.in.AckWait), stan.MaxInflight(streamingInFlight))
	if err == nil {
		return nil
	}
	if errors.Is(err, stan.ErrSubReqTimeout) || !s.conn.nc.IsConnected() {
		err = components.Passing(err)
	}
	return fmt.Errorf("subscribing to %s: %w", s.in.subject(), err)
}

func (s *streamingInput) startOption() stan.SubscriptionOption {
	switch start := s.in.start; {
	case s.seen.last() > 0:
		return stan.StartAtSequence(s.seen.last() + 1)
	case start.onlyNew:
		return func(*stan.SubscriptionOptions) error { return nil } // the client's default
	case start.sequence > 0:
		return stan.StartAtSequence(start.sequence)
	case !start.time.IsZero():
		return stan.StartAtTime(start.time)
	}
	return stan.DeliverAllAvailable()
}

func (s *streamingInput) read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if s.draining {
		return components.Chunk{}, io.EOF
	}
	taken, err := s.inbox.Take(ctx, limit)
	if err != nil {
		return components.Chunk{}, err
	}
	plain := make([]nats.Msg, len(taken))
	messages := make([]message, len(taken))
	for i, m := range taken {
		plain[i].Subject, plain[i].Data = m.Subject, m.Data
		messages[i] = message{Msg: &plain[i], sequence: m.Sequence, from: m.Sequence, time: m.Timestamp}
	}
	s.countGaps(ctx, messages)
	chunk := s.in.Chunk(s.seen.admit(messages))
	chunk.Ack = func(context.Context) error {
		for _, m := range taken {
			if err := m.Ack(); err != nil {
				return components.Passing(fmt.Errorf("acknowledging sequence %d: %w", m.Sequence, err))
			}
		}
		return nil
	}
	return chunk, nil
}

// Drain leaves nothing to read, since the server delivers it again.
func (s *streamingInput) Drain(context.Context) error {
	s.draining = true
	return nil
}

func (s *streamingInput) Close(ctx context.Context) error {
	conn, sub := s.conn, s.sub
	s.conn, s.sub = nil, nil
	if conn == nil {
		return nil
	}
	defer conn.Close()
	if err := s.recordStop(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, conn.cut)()
	if sub == nil || !conn.Alive() {
		return nil
	}
	// Close keeps a durable, where Unsubscribe would delete it. Its answer confirms the acknowledgements.
	if err := sub.Close(); err != nil {
		return components.Passing(fmt.Errorf("closing the subscription: %w", err))
	}
	return nil
}
