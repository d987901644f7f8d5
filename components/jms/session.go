package jms

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
)

// What may wait between the socket and Read.
const (
	inboxMessages = 8192
	inboxBytes    = 8 << 20
)

// session is one connection of an input, with its subscription.
type session struct {
	conn         mq.Session
	subscription mq.Subscription
	inbox        *components.Inbox[mq.Incoming]
	// abandon makes the connection drop what still arrives, so that it gets to the receipt behind.
	abandon context.CancelFunc
	wanted  context.Context // ends with abandon
	watcher sync.WaitGroup
	// unsettled counts the chunks that were read and are not acknowledged.
	unsettled atomic.Int64

	mu        sync.Mutex // orders acknowledgements before the end of the subscription
	cancelled bool

	// These serve transfers. Fault is why one has failed, and fitting the prefetch that the inbox has room for, once it has
	// overflowed.
	lastSettled chan struct{}
	fault       atomic.Pointer[error]
	fitting     atomic.Int64
}

// fail ends the session after a failed transfer, and returns the first such fault.
func (s *session) fail(err error) error {
	s.fault.CompareAndSwap(nil, &err)
	_ = s.conn.Close() // it cannot fail
	return *s.fault.Load()
}

// Open connects and subscribes.
func (in *Input) Open(ctx context.Context, run *components.Run) error {
	in.run = run
	conn, err := in.connect(ctx)
	if err != nil {
		return err
	}
	s := &session{conn: conn, inbox: components.NewInbox[mq.Incoming](inboxMessages, inboxBytes)}
	if in.transfers {
		s.inbox = components.NewInbox[mq.Incoming](math.MaxInt, transferBytes)
	}
	s.wanted, s.abandon = context.WithCancel(context.Background())
	switch {
	case in.Selector != "" && !conn.Broker().Selects():
		err = errors.New("RabbitMQ ignores selectors, and would deliver every message; use a filter on header metadata")
	case in.Exclusive && !conn.Broker().Excludes():
		err = errors.New("only ActiveMQ Classic lets a consumer ask to be exclusive; " +
			"remove exclusive, and set it on the queue at the broker")
	case in.Durable == "":
		err = in.subscribe(ctx, s)
	default:
		err = in.subscribeDurably(ctx, s)
	}
	if err != nil {
		s.abandon()
		return errors.Join(err, conn.Close())
	}
	s.watcher.Go(func() {
		<-conn.Done()
		s.inbox.End(in.readFault(s))
	})
	in.session = s
	return nil
}

func (in *Input) subscribe(ctx context.Context, s *session) (err error) {
	ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
	defer cancel()
	source := in.source
	s.subscription, err = s.conn.Subscribe(ctx, source, func(m mq.Incoming) {
		size := len(m.Head) + len(m.Body)
		if in.Connection.protocol == overOpenWire {
			size = max(len(m.Head), len(m.Body)) // the head holds the body, unless that was inflated
		}
		switch {
		case s.wanted.Err() != nil || s.fitting.Load() > 0:
		case !in.transfers:
			_ = s.inbox.Put(s.wanted, m, size) // fails only once abandoned
		case !s.inbox.Offer(m, size):
			// Waiting for room would hold up the answer to the commit that makes room. So the rest is left with the broker.
			fitting := max(1, min(source.Prefetch, transferBytes/size/len(source.Destinations))/2)
			s.fitting.Store(int64(fitting))
			s.inbox.End(components.Passing(fmt.Errorf("%d messages of this size are too many to hold; going on with prefetch: %d",
				source.Prefetch, fitting)))
		}
	})
	if err != nil {
		return classify(fmt.Errorf("subscribing to %s: %w", source, err))
	}
	return nil
}

func (in *Input) readFault(s *session) error {
	if err := s.fault.Load(); err != nil {
		return *err
	}
	err := s.conn.Err()
	if _, refused := errors.AsType[*mq.Refusal](err); refused && in.transfers && s.unsettled.Load() > 0 {
		// It may be the fault of certain rows, which the transfer will find out. If it is final, that fails the run.
		return components.Passing(err)
	}
	return classify(fmt.Errorf("reading %s: %w", in.source, err))
}

// Read returns the messages that have arrived.
func (in *Input) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	s := in.session
	if s.wanted.Err() != nil {
		return components.Chunk{}, io.EOF
	}
	if !s.conn.Alive() && in.keeps {
		// What is left in the inbox can no longer be acknowledged, and will come again.
		return components.Chunk{}, in.readFault(s)
	}
	messages, err := s.inbox.Take(ctx, limit)
	if err != nil {
		if !in.keeps && components.IsPassing(err) {
			in.run.Dropped(1, "the connection was lost, and a topic keeps nothing for a subscription that is not durable")
		}
		return components.Chunk{}, err
	}
	read := &chunk{reader: &in.reader, messages: messages}
	if in.transfers {
		read.transfer = s.newTransfer(in)
	}
	s.unsettled.Add(1)
	result := read.forExecutor()
	result.Ack = func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
		defer cancel()
		defer s.unsettled.Add(-1)
		return s.acknowledge(ctx, read)
	}
	return result, nil
}

func (s *session) acknowledge(ctx context.Context, read *chunk) error {
	if read.transfer != nil {
		return read.transfer.commit(ctx, read.messages)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancelled {
		return nil
	}
	return classify(s.subscription.Ack(ctx, read.messages))
}

// Drain lets Read return what a topic has already delivered. Elsewhere the broker takes that back.
func (in *Input) Drain(ctx context.Context) error {
	s := in.session
	if in.keeps {
		s.abandon()
		s.inbox.End(io.EOF)
		return nil
	}
	s.mu.Lock()
	s.cancelled = true
	s.mu.Unlock()
	// The receipt lies behind the last message, so it comes only while Read makes room.
	s.watcher.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), in.Connection.ResponseTimeout)
		defer cancel()
		if s.subscription.Cancel(ctx) == nil {
			s.inbox.End(io.EOF)
		}
	})
	return nil
}

// Close waits until the broker has taken the acknowledgements.
func (in *Input) Close(ctx context.Context) error {
	s := in.session
	if s == nil {
		return nil
	}
	in.session = nil
	s.abandon()
	if s.conn.Alive() && in.keeps {
		if err := in.leave(ctx, s); err != nil {
			in.run.Log.Warn("the broker did not confirm the last acknowledgements, so some messages may come again", "error", err)
		}
	}
	err := s.conn.Close()
	s.watcher.Wait()
	if fitting := s.fitting.Load(); fitting > 0 {
		in.source.Prefetch = int(fitting)
	}
	if fault := s.fault.Load(); fault != nil && components.IsPassing(*fault) {
		// The outputs have counted these rows, so a run that ends here must not pass for complete.
		return fmt.Errorf("the last messages may not have been moved; those that were not are still in %s: %w", in.source, *fault)
	}
	return err
}

func (in *Input) leave(ctx context.Context, s *session) error {
	ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
	defer cancel()
	// OpenWire can say that the job has not seen what was sent ahead, which then does not count as redelivered.
	if in.Connection.protocol == overOpenWire && s.unsettled.Load() == 0 {
		if err := s.subscription.Cancel(ctx); err != nil {
			return err
		}
	}
	return s.conn.Disconnect(ctx)
}
