package jms

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync/atomic"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// embedded is the endpoint behind `url: embedded`. It counts the messages that are committed, and keeps none.
type embedded struct {
	committed atomic.Int64
	log       *slog.Logger
}

func (e *embedded) Close() error {
	e.log.Info("the embedded JMS endpoint discarded what it was sent", "messages", e.committed.Load())
	return nil
}

type embeddedSession struct {
	endpoint *embedded
	filled   int64
}

var errOnlySends = errors.New("the embedded JMS endpoint only takes messages; reading needs the url of a broker")

func (*embeddedSession) Broker() mq.Broker                        { return mq.UnknownBroker }
func (*embeddedSession) Alive() bool                              { return true }
func (*embeddedSession) Done() <-chan struct{}                    { return nil }
func (*embeddedSession) Err() error                               { return nil }
func (*embeddedSession) Close() error                             { return nil }
func (*embeddedSession) Disconnect(context.Context) error         { return nil }
func (*embeddedSession) Check(mq.Outgoing) error                  { return nil }
func (*embeddedSession) Probe(context.Context, mq.Outgoing) error { return nil }

func (s *embeddedSession) Fill(_ context.Context, messages iter.Seq[mq.Outgoing]) error {
	for range messages {
		s.filled++
	}
	return nil
}

func (s *embeddedSession) Commit(context.Context) error {
	s.endpoint.committed.Add(s.filled)
	s.filled = 0
	return nil
}

func (*embeddedSession) Subscribe(context.Context, mq.Source, func(mq.Incoming)) (mq.Subscription, error) {
	return nil, errOnlySends
}

func (*embeddedSession) SubscribeToReplies(context.Context, func(mq.Incoming)) (mq.Subscription, string, error) {
	return nil, "", errOnlySends
}
