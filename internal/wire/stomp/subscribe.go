package stomp

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

func (s *Subscription) received(f Frame) mq.Incoming {
	m := mq.Incoming{Head: f.Head, Body: f.Body, Kind: mq.Text}
	if len(s.ids) > 1 {
		id, _ := f.Header(frame.Subscription)
		m.From = int32(max(0, slices.Index(s.ids, string(id))))
	}
	broker := s.conn.broker
	if f.Sized {
		if marked, _ := f.Header(MessageTypeHeader); string(marked) != "text" {
			m.Kind = mq.Bytes
		}
	} else if (broker == mq.Classic || broker == mq.Artemis) && len(f.Body) == 0 {
		m.Kind = mq.Hollow
	}
	switch {
	case s.conn.javaText && m.Kind == mq.Text:
		m.Body = mq.FromJavaText(m.Body)
	case broker == mq.Artemis:
		if textFromArtemis(f.Head) && len(f.Body) > 0 {
			m.Kind = mq.Text
		}
		m.Head = s.keep(appendHeadFromArtemis(s.room(f.Head), f.Head, s.path))
	case broker == mq.RabbitMQ:
		m.Head = s.keep(appendHeadFromRabbit(s.room(f.Head), f.Head))
	}
	return m
}

// room returns free space for the translation of a head.
func (s *Subscription) room(head []byte) []byte {
	const growth = 64
	return mq.Reserve(s.heads, len(head)+growth)
}

// keep takes a translated head out of the free space.
func (s *Subscription) keep(head []byte) []byte {
	s.heads = head[len(head):]
	return slices.Clip(head)
}

// Subscription has one of STOMP's for each destination of its source.
type Subscription struct {
	conn    *Conn
	ids     []string
	deliver func(mq.Incoming)
	source  mq.Source
	// path starts the destinations of Artemis's messages.
	path string
	// heads is free space for translated heads. Only the reading goroutine uses it.
	heads []byte
}

// Subscribe implements [mq.Session].
func (c *Conn) Subscribe(ctx context.Context, source mq.Source, deliver func(mq.Incoming)) (mq.Subscription, error) {
	defer c.Watch(ctx)()
	s := &Subscription{conn: c, source: source, deliver: deliver}
	// Asked for a receipt, ActiveMQ holds messages back until it has sent it,
	// and then wakes only the queue of that very name, which a wildcard is not.
	first := source.Destinations[0]
	awaited := c.broker != mq.Classic || !strings.HasPrefix(first, mq.QueuePath) || !mq.HasWildcard(first)
	var frames []byte
	for from, destination := range source.Destinations {
		headers := s.add(destination)
		// A later receipt than the first could lie behind messages for which deliver has no room until this returns.
		if from == 0 && awaited {
			headers = append(headers, frame.Receipt, requestReceipt)
		}
		frames = appendFrame(frames, frame.SUBSCRIBE, headers...)
	}
	c.Expect(source.Prefetch)
	c.subscription.Store(s)
	if err := c.Send(frames); err != nil || !awaited {
		return s, err
	}
	return s, c.Await(c.answered)
}

// add gives a destination its id, and returns the headers that subscribe to it.
func (s *Subscription) add(destination string) (headers []string) {
	id := strconv.Itoa(len(s.ids))
	switch s.conn.broker {
	case mq.Classic:
		headers = s.classicHeaders(destination)
	case mq.Artemis:
		headers = s.artemisHeaders(destination)
	default:
		id = cmp.Or(s.source.Durable, id) // RabbitMQ names the subscription's queue after the id
		headers = append(s.durableHeaders(), frame.Destination, destination, frame.Ack, frame.AckClient,
			"prefetch-count", strconv.Itoa(s.source.Prefetch))
	}
	if s.source.Selector != "" {
		headers = append(headers, "selector", s.source.Selector)
	}
	s.ids = append(s.ids, id)
	return append(headers, frame.Id, id)
}

// SubscribeToReplies implements [mq.Session].
func (c *Conn) SubscribeToReplies(ctx context.Context, deliver func(mq.Incoming)) (mq.Subscription, string, error) {
	replyTo := "/temp-queue/replies" // the broker gives it a name of its own for each connection
	switch c.broker {
	case mq.RabbitMQ:
		// RabbitMQ subscribes by itself when a message names this, and wants no acknowledgements: so there is no id.
		s := &Subscription{conn: c, deliver: deliver}
		c.subscription.Store(s)
		return s, replyTo, nil
	case mq.Artemis:
		replyTo = mq.TempTopicPath + "replies." + rand.Text() // its only temporary queue over STOMP is that of a topic's subscriber
	}
	s, err := c.Subscribe(ctx, mq.Source{Destinations: []string{replyTo}, Prefetch: mq.ReplyPrefetch}, deliver)
	return s, replyTo, err
}

func (s *Subscription) classicHeaders(destination string) []string {
	headers := []string{
		frame.Destination, destination, frame.Ack, frame.AckClient,
		"activemq.prefetchSize", strconv.Itoa(s.source.Prefetch),
	}
	if s.source.Exclusive {
		headers = append(headers, "activemq.exclusive", "true")
	}
	if s.source.Durable != "" {
		headers = append(headers, "activemq.subscriptionName", s.source.Durable)
	}
	return headers
}

// artemisHeaders has messages acknowledged one by one. Artemis skips a message that it cannot
// turn into a frame, such as a StreamMessage, and a cumulative acknowledgement would remove it unseen.
func (s *Subscription) artemisHeaders(destination string) []string {
	const bytesPerMessage = 1 << 10 // Artemis counts what it sends ahead in bytes
	address, kind, known := artemisAddress([]byte(destination))
	s.path = kind.path
	headers := append(s.durableHeaders(), frame.Destination, string(address), frame.Ack, frame.AckClientIndividual,
		"consumer-window-size", strconv.Itoa(s.source.Prefetch*bytesPerMessage))
	if known {
		headers = append(headers, "subscription-type", kind.routing)
	}
	return headers
}

// durableHeaders name a durable subscription to RabbitMQ and, with the last, to Artemis.
func (s *Subscription) durableHeaders() []string {
	if s.source.Durable == "" {
		return nil
	}
	return []string{"durable", "true", "auto-delete", "false", "durable-subscription-name", s.source.Durable}
}

// Ack implements [mq.Subscription]. A Hollow message is refused instead, so that ActiveMQ Classic keeps its contents
// as a dead letter. Artemis would delete a refused message, so there it gets no answer, and stays with the broker.
func (s *Subscription) Ack(ctx context.Context, messages []mq.Incoming) error {
	defer s.conn.Watch(ctx)()
	if s.conn.broker == mq.RabbitMQ && len(s.ids) > 1 && len(messages) > 0 {
		// One covers the earlier messages of all subscriptions, and a second for any of those would end the connection.
		return s.conn.Send(appendAck(nil, frame.ACK, frame.Ack, &messages[len(messages)-1]))
	}
	var frames []byte
	stride, idHeader := mq.AckStride, frame.Ack
	if s.conn.broker == mq.Artemis {
		stride, idHeader = 1, frame.MessageId // its ack header is the same, but stands behind any property of that name
	}
	for from := range s.ids {
		for run := range mq.Runs(messages, from, stride) {
			command := frame.ACK
			if run.Last.Kind == mq.Hollow && s.conn.broker == mq.Artemis {
				continue
			}
			if run.Last.Kind == mq.Hollow {
				command = frame.NACK
			}
			frames = appendAck(frames, command, idHeader, run.Last)
		}
	}
	return s.conn.Send(frames)
}

func appendAck(dst []byte, command, idHeader string, m *mq.Incoming) []byte {
	id, _ := (&Frame{Head: m.Head}).Header(idHeader)
	return append(AppendHeader(append(append(dst, command...), '\n'), frame.Id, id), '\n', 0)
}

// Cancel implements [mq.Subscription].
func (s *Subscription) Cancel(ctx context.Context) error { return s.unsubscribe(ctx, nil) }

// Abandon implements [mq.Subscription]. Only ActiveMQ Classic replaces a subscription by itself.
func (s *Subscription) Abandon(ctx context.Context) error {
	if s.conn.broker == mq.Classic {
		return s.Cancel(ctx)
	}
	return s.unsubscribe(ctx, s.durableHeaders())
}

func (s *Subscription) unsubscribe(ctx context.Context, headers []string) error {
	defer s.conn.Watch(ctx)()
	for _, id := range s.ids {
		if err := s.conn.request(nil, frame.UNSUBSCRIBE, append(headers, frame.Id, id)...); err != nil {
			return err
		}
	}
	return nil
}

// Disconnect implements [mq.Session].
func (c *Conn) Disconnect(ctx context.Context) error {
	defer c.Watch(ctx)()
	var earlier []byte
	if s := c.subscription.Load(); s != nil && c.broker == mq.Artemis {
		// Otherwise Artemis takes back what is unacknowledged only later, and out of order if the next run has begun.
		for _, id := range s.ids {
			earlier = appendFrame(earlier, frame.UNSUBSCRIBE, frame.Id, id)
		}
	}
	err := c.request(earlier, frame.DISCONNECT)
	c.Fail(net.ErrClosed)
	return err
}
