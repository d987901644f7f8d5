package stomp

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"
)

const (
	subscriptionID = "0"

	// ackStride is the most messages that one ACK frame covers. ActiveMQ fetches one page of 200
	// from a backlog for each frame, so a single ACK for a batch would hold the flow to 200 at a time.
	ackStride = 128
	// deepPrefetch is the least with which the broker goes on sending through a readPause.
	deepPrefetch = 1000
)

// Kind is the class of a JMS message, as far as STOMP shows it.
type Kind uint8

// The kinds of message.
const (
	Bytes Kind = iota
	Text
	// Hollow is what ActiveMQ makes of a Map, Object or Stream message, and of empty text: a frame without a body.
	Hollow
)

// Incoming is a received message. The Body of Text is UTF-8, unless its sender's was not.
type Incoming struct {
	Frame
	Kind Kind
}

func (s *Subscription) received(f Frame) Incoming {
	m := Incoming{Frame: f, Kind: Text}
	broker := s.conn.broker
	if f.Sized {
		if marked, _ := f.Header(messageTypeHeader); string(marked) != "text" {
			m.Kind = Bytes
		}
	} else if (broker == classic || broker == artemis) && len(f.Body) == 0 {
		m.Kind = Hollow
	}
	switch {
	case broker == classic && m.Kind == Text:
		m.Body = fromJavaText(m.Body)
	case broker == artemis:
		if textFromArtemis(f.Head) && len(f.Body) > 0 {
			m.Kind = Text
		}
		m.Head = s.keep(appendHeadFromArtemis(s.room(f.Head), f.Head, s.path))
	case broker == rabbit:
		m.Head = s.keep(appendHeadFromRabbit(s.room(f.Head), f.Head))
	}
	return m
}

// room returns free space for the translation of a head.
func (s *Subscription) room(head []byte) []byte {
	const growth = 64
	if cap(s.heads) < len(head)+growth {
		s.heads = make([]byte, 0, max(slabBytes, len(head)+growth))
	}
	return s.heads
}

// keep takes a translated head out of the free space.
func (s *Subscription) keep(head []byte) []byte {
	s.heads = head[len(head):]
	return slices.Clip(head)
}

// Source says what to subscribe to.
type Source struct {
	Destination string
	Selector    string
	// Durable names a subscription to a topic that outlasts the connection.
	Durable string
	// Prefetch is how many messages the broker may send ahead of their acknowledgements.
	Prefetch int
	// Exclusive asks ActiveMQ to give all of a queue's messages to this subscription.
	Exclusive bool
}

// Subscription is a connection's one stream of messages.
type Subscription struct {
	conn    *Conn
	id      string
	deliver func(Incoming)
	deep    bool
	source  Source
	// path starts the destinations of Artemis's messages.
	path string
	// heads is free space for translated heads. Only the reading goroutine uses it.
	heads []byte
}

// Subscribe calls deliver for each message, on the goroutine that reads the connection: while
// it blocks, nothing else is read, and Close waits. Messages come again unless acknowledged.
// A refusal may also come later, as the end of the connection.
func (c *Conn) Subscribe(ctx context.Context, source Source, deliver func(Incoming)) (*Subscription, error) {
	defer c.watch(ctx)()
	s := &Subscription{conn: c, id: subscriptionID, source: source, deliver: deliver, deep: source.Prefetch >= deepPrefetch}
	var headers []string
	switch c.broker {
	case classic:
		headers = s.classicHeaders()
	case artemis:
		headers = s.artemisHeaders()
	default:
		s.id = cmp.Or(source.Durable, s.id) // RabbitMQ names the subscription's queue after the id
		headers = append(s.durableHeaders(), frame.Destination, source.Destination, frame.Ack, frame.AckClient,
			"prefetch-count", strconv.Itoa(source.Prefetch))
	}
	if source.Selector != "" {
		headers = append(headers, "selector", source.Selector)
	}
	headers = append(headers, frame.Id, s.id)
	c.subscription.Store(s)
	if c.broker == classic && strings.HasPrefix(source.Destination, "/queue/") && strings.ContainsAny(source.Destination, "*>") {
		// Asked for a receipt, ActiveMQ holds messages back until it has sent it,
		// and then wakes only the queue of that very name, which a wildcard is not.
		return s, c.write(appendFrame(nil, frame.SUBSCRIBE, headers...))
	}
	return s, c.request(nil, frame.SUBSCRIBE, headers...)
}

func (s *Subscription) classicHeaders() []string {
	headers := []string{
		frame.Destination, s.source.Destination, frame.Ack, frame.AckClient,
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
func (s *Subscription) artemisHeaders() []string {
	const bytesPerMessage = 1 << 10 // Artemis counts what it sends ahead in bytes
	address, kind, known := artemisAddress([]byte(s.source.Destination))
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

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Ack acknowledges messages, which must be the oldest that are not yet acknowledged, and does not
// wait for the broker. A Hollow one is refused instead, so that ActiveMQ Classic keeps its contents as a dead letter.
// Artemis would delete a refused message, so there it gets no answer, and stays with the broker.
func (s *Subscription) Ack(ctx context.Context, messages []Incoming) error {
	defer s.conn.watch(ctx)()
	var frames []byte
	stride, idHeader := ackStride, frame.Ack
	if s.conn.broker == artemis {
		stride, idHeader = 1, frame.MessageId // its ack header is the same, but stands behind any property of that name
	}
	for i := range messages {
		m, command := &messages[i], frame.ACK
		if m.Kind == Hollow && s.conn.broker == artemis {
			continue
		}
		if m.Kind == Hollow {
			command = frame.NACK
		} else if next := i + 1; next < len(messages) && next%stride != 0 && messages[next].Kind != Hollow {
			continue
		}
		id, _ := m.Header(idHeader)
		frames = append(AppendHeader(append(append(frames, command...), '\n'), frame.Id, id), '\n', 0)
	}
	return s.conn.write(frames)
}

// Cancel returns once the last message has been delivered. None may be acknowledged afterwards.
func (s *Subscription) Cancel(ctx context.Context) error {
	defer s.conn.watch(ctx)()
	return s.conn.request(nil, frame.UNSUBSCRIBE, frame.Id, s.id)
}

// Abandon is Cancel for a durable subscription whose name is to be used with another topic or selector.
// Any messages in it are lost. ActiveMQ Classic keeps it until then, and the others delete it now.
func (s *Subscription) Abandon(ctx context.Context) error {
	if s.conn.broker == classic {
		return s.Cancel(ctx)
	}
	defer s.conn.watch(ctx)()
	return s.conn.request(nil, frame.UNSUBSCRIBE, append(s.durableHeaders(), frame.Id, s.id)...)
}

// Disconnect ends the session once the broker has acted on all acknowledgements.
func (c *Conn) Disconnect(ctx context.Context) error {
	defer c.watch(ctx)()
	var earlier []byte
	if s := c.subscription.Load(); s != nil && c.broker == artemis {
		// Otherwise Artemis takes back what is unacknowledged only later, and out of order if the next run has begun.
		earlier = appendFrame(nil, frame.UNSUBSCRIBE, frame.Id, s.id)
	}
	err := c.request(earlier, frame.DISCONNECT)
	c.fail(net.ErrClosed)
	return err
}
