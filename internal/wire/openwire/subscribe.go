package openwire

import (
	"context"
	"fmt"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// The types of a MessageAck.
const (
	rangeAck      = 2
	individualAck = 4
)

// What a RemoveInfo says about the messages that are not acknowledged. The broker counts a redelivery for those that may
// have been seen.
const (
	deliveredNone    = -1
	deliveredUnknown = -2
)

// Subscription has a consumer for each destination of its source.
type Subscription struct {
	conn    *Conn
	source  mq.Source
	deliver func(mq.Incoming)
	// first is the number of the first consumer. Those of an earlier subscription are lower.
	first int64

	// These are the reading goroutine's.
	inflater inflater
	received []int // for each consumer
	// wakes has destinations, encoded, whose backlog the broker should go on sending.
	wakes chan wake
}

type wake struct {
	from        int
	destination []byte
}

// Subscribe implements [mq.Session].
func (c *Conn) Subscribe(ctx context.Context, source mq.Source, deliver func(mq.Incoming)) (mq.Subscription, error) {
	defer c.Watch(ctx)()
	if max(len(source.Selector), len(source.Durable), len(source.String())) > MaxTextBytes {
		return nil, &mq.Refusal{Text: fmt.Sprintf("invalid subscription: a name or selector has at most %d bytes", MaxTextBytes)}
	}
	s := &Subscription{conn: c, source: source, deliver: deliver, first: 1, received: make([]int, len(source.Destinations))}
	if former := c.subscription.Load(); former != nil {
		s.first = former.first + int64(len(former.received))
	}
	if c.broker == mq.Classic && source.Prefetch > mq.AckStride {
		s.wakes = make(chan wake, source.Prefetch/mq.AckStride+1)
		c.Go(s.keepFlowing)
	}
	c.Expect(source.Prefetch)
	c.subscription.Store(s)
	var e encoder
	for from := range source.Destinations {
		s.appendConsumer(&e, from)
	}
	return s, c.request(&e)
}

func (s *Subscription) appendConsumer(e *encoder, from int) {
	// A later answer than the first could lie behind messages for which deliver has no room until Subscribe returns.
	if from == 0 {
		e.begin(consumerInfo, requestID)
	} else {
		e.begin(consumerInfo, unawaitedID)
	}
	s.appendConsumerID(e, from)
	e.absent(1) // browser
	e.destination([]byte(s.source.Destinations[from]))
	e.int(int32(s.source.Prefetch))
	e.int(0)     // maximumPendingMessageLimit
	e.bool(true) // dispatchAsync, so that a slow job holds up no other consumer
	e.setting(s.source.Selector)
	e.setting(s.conn.clientID)
	e.setting(s.source.Durable)
	e.absent(1) // noLocal
	e.bool(s.source.Exclusive)
	e.absent(8) // retroactive, priority, brokerPath, additionalPredicate, and four for networks of brokers and optimizeAcknowledge
	e.end()
}

func (s *Subscription) appendConsumerID(e *encoder, from int) {
	e.id(consumerIDType, s.conn.id, sessionNumber, s.first+int64(from))
}

// SubscribeToReplies implements [mq.Session].
func (c *Conn) SubscribeToReplies(ctx context.Context, deliver func(mq.Incoming)) (mq.Subscription, string, error) {
	defer c.Watch(ctx)()
	replyTo := fmt.Sprintf("%s%s:1", mq.TempQueuePath, c.id) // the broker finds the owner in the name
	var e encoder
	e.begin(destinationInfo, requestID)
	e.id(connectionIDType, c.id)
	e.destination([]byte(replyTo))
	e.byte(0)   // add
	e.long(0)   // timeout
	e.absent(1) // brokerPath
	e.end()
	if err := c.request(&e); err != nil {
		return nil, "", err
	}
	s, err := c.Subscribe(ctx, mq.Source{Destinations: []string{replyTo}, Prefetch: mq.ReplyPrefetch}, deliver)
	return s, replyTo, err
}

// dispatch hands on the message in a MessageDispatch, or only its start if it is oversize.
func (s *Subscription) dispatch(d *decoder, oversize bool) {
	from := d.id(consumerIDType).second - s.first
	d.destination()
	if !d.bool() || from < 0 || from >= int64(len(s.received)) {
		return
	}
	head := d.rest
	if oversize {
		s.deliver(mq.Incoming{Head: append(head, 0, 0, 0, 0), Kind: mq.Oversize, From: int32(from)}) // its redeliveries are unknown
		return
	}
	var m message
	m.read(d)
	if d.broken {
		return
	}
	s.received[from]++
	if s.received[from]%mq.AckStride == 0 && m.destination.path == mq.QueuePath {
		select {
		case s.wakes <- wake{int(from), m.encodedDestination}:
		default:
		}
	}
	kind, body := m.body(&s.inflater)
	s.deliver(mq.Incoming{Head: head, Body: body, Kind: kind, From: int32(from)})
}

// keepFlowing has ActiveMQ Classic fill the prefetch. It fetches a page of 200 from a backlog only when something wakes the
// queue, so without this, batches would stay that small. Setting the prefetch to what it is wakes it, and changes nothing.
func (s *Subscription) keepFlowing() error {
	var e encoder
	for {
		select {
		case <-s.conn.Done():
			return nil
		case w := <-s.wakes:
			e.out = e.out[:0]
			e.begin(consumerControl, 0)
			e.raw(w.destination)
			e.absent(1) // close
			s.appendConsumerID(&e, w.from)
			e.int(int32(s.source.Prefetch))
			e.absent(3) // flush, start, stop
			e.end()
			if err := s.conn.Send(e.out); err != nil {
				return err
			}
		}
	}
}

// Ack implements [mq.Subscription].
func (s *Subscription) Ack(ctx context.Context, messages []mq.Incoming) error {
	defer s.conn.Watch(ctx)()
	var e encoder
	s.appendAcks(&e, messages, false)
	return s.conn.Send(e.out)
}

// Commit is the session's Commit, and acknowledges messages in the same transaction, as Ack would.
// Unlike the other methods, it may not run beside the session's.
func (s *Subscription) Commit(ctx context.Context, messages []mq.Incoming) error {
	s.appendAcks(s.conn.begin(), messages, true)
	return s.conn.Commit(ctx)
}

func (s *Subscription) appendAcks(e *encoder, messages []mq.Incoming, inTransaction bool) {
	for from, name := range s.source.Destinations {
		ackType, stride := byte(rangeAck), mq.AckStride
		if mq.HasWildcard(name) {
			// A message that was sent to several destinations has one id in all of them, so it cannot mark the end of a range.
			ackType, stride = individualAck, 1
		}
		for run := range mq.Runs(messages, from, stride) {
			if run.Last.Kind == mq.Oversize {
				continue
			}
			first, last := identify(run.First.Head), identify(run.Last.Head)
			e.begin(messageAck, 0)
			e.raw(last.encodedDestination)
			if inTransaction {
				s.conn.appendTransactionID(e)
			} else {
				e.absent(1)
			}
			s.appendConsumerID(e, from)
			e.byte(ackType)
			e.raw(first.encodedID)
			e.raw(last.encodedID)
			e.int(int32(run.Count))
			e.absent(1) // poisonCause
			e.end()
		}
	}
}

// Cancel implements [mq.Subscription]. The messages that are not acknowledged go back as if they had never been sent.
func (s *Subscription) Cancel(ctx context.Context) error {
	defer s.conn.Watch(ctx)()
	var e encoder
	for from := range s.source.Destinations {
		e.begin(removeInfo, requestID)
		s.appendConsumerID(&e, from)
		e.long(deliveredNone)
		e.end()
		if err := s.conn.request(&e); err != nil {
			return err
		}
	}
	return nil
}

// Abandon implements [mq.Subscription]. Both brokers replace the subscription when its terms change.
func (s *Subscription) Abandon(ctx context.Context) error { return s.Cancel(ctx) }
