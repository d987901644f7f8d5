package stomp

import (
	"context"
	"net"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"
)

const (
	subscriptionID    = "0"
	messageTypeHeader = "amq-msg-type"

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

func (c *Conn) received(f Frame) Incoming {
	m := Incoming{Frame: f, Kind: Text}
	if f.Sized {
		if marked, _ := f.Header(messageTypeHeader); string(marked) != "text" {
			m.Kind = Bytes
		}
	} else if c.classic && len(f.Body) == 0 {
		m.Kind = Hollow
	}
	if c.classic && m.Kind == Text {
		m.Body = fromJavaText(m.Body)
	}
	return m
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
}

// Subscribe calls deliver for each message, on the goroutine that reads the connection: while
// it blocks, nothing else is read, and Close waits. Messages come again unless acknowledged.
func (c *Conn) Subscribe(ctx context.Context, source Source, deliver func(Incoming)) (*Subscription, error) {
	defer c.watch(ctx)()
	s := &Subscription{conn: c, id: subscriptionID, deliver: deliver, deep: source.Prefetch >= deepPrefetch}
	headers := []string{frame.Destination, source.Destination, frame.Ack, frame.AckClient}
	if source.Selector != "" {
		headers = append(headers, "selector", source.Selector)
	}
	switch {
	case c.classic:
		headers = append(headers, "activemq.prefetchSize", strconv.Itoa(source.Prefetch))
		if source.Exclusive {
			headers = append(headers, "activemq.exclusive", "true")
		}
		if source.Durable != "" {
			headers = append(headers, "activemq.subscriptionName", source.Durable)
		}
	case source.Durable != "":
		// RabbitMQ names the subscription's queue after the id; the last header is Artemis's.
		s.id = source.Durable
		headers = append(headers, "durable", "true", "auto-delete", "false", "durable-subscription-name", source.Durable)
		fallthrough
	default:
		headers = append(headers, "prefetch-count", strconv.Itoa(source.Prefetch))
	}
	c.subscription.Store(s)
	return s, c.request(nil, frame.SUBSCRIBE, append(headers, frame.Id, s.id)...)
}

// Selects reports whether the broker applies selectors. RabbitMQ ignores them without a word.
func (c *Conn) Selects() bool { return !c.rabbit }

// Excludes reports whether the broker lets in only one connection with a client id, and has exclusive subscriptions.
func (c *Conn) Excludes() bool { return c.classic }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Ack acknowledges messages, which must be the oldest that are not yet acknowledged, and does not
// wait for the broker. A Hollow one is refused instead, so that ActiveMQ keeps its contents as a dead letter.
func (s *Subscription) Ack(ctx context.Context, messages []Incoming) error {
	defer s.conn.watch(ctx)()
	var frames []byte
	for i := range messages {
		m, command := &messages[i], frame.ACK
		if m.Kind == Hollow {
			command = frame.NACK
		} else if next := i + 1; next < len(messages) && next%ackStride != 0 && messages[next].Kind != Hollow {
			continue
		}
		id, _ := m.Header(frame.Ack)
		frames = append(AppendHeader(append(append(frames, command...), '\n'), frame.Id, id), '\n', 0)
	}
	return s.conn.write(frames)
}

// Cancel returns once the last message has been delivered. None may be acknowledged afterwards.
func (s *Subscription) Cancel(ctx context.Context) error {
	defer s.conn.watch(ctx)()
	return s.conn.request(nil, frame.UNSUBSCRIBE, frame.Id, s.id)
}

// Disconnect ends the session once the broker has acted on all acknowledgements.
func (c *Conn) Disconnect(ctx context.Context) error {
	defer c.watch(ctx)()
	err := c.request(nil, frame.DISCONNECT)
	c.fail(net.ErrClosed)
	return err
}
