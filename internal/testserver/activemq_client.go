package testserver

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"
)

// STOMP is a broker's STOMP port, reached through go-stomp's client, which shares no logic with jobrun's.
type STOMP struct {
	Addr    string
	artemis bool
}

// address returns the broker's name for a destination, and the routing type that Artemis needs with it.
func (s STOMP) address(destination string) (name, routing string) {
	if !s.artemis {
		return destination, ""
	}
	if name, isQueue := strings.CutPrefix(destination, "/queue/"); isQueue {
		return name, "ANYCAST"
	}
	return strings.TrimPrefix(destination, "/topic/"), "MULTICAST"
}

// Client returns a way to fill and read the broker's queues.
func (mq *ActiveMQ) Client() STOMP { return STOMP{Addr: mq.Addr} }

// quiet has the methods that go-stomp's client calls. What it would log also comes as an error.
type quiet struct{ stomp.Logger }

func (quiet) Info(string)          {}
func (quiet) Infof(string, ...any) {}
func (quiet) Error(string)         {}

func (s STOMP) dial(t testing.TB) *stomp.Conn {
	t.Helper()
	conn, err := stomp.Dial("tcp", s.Addr, stomp.ConnOpt.HeartBeat(0, 0), stomp.ConnOpt.Host("/"), stomp.ConnOpt.Logger(quiet{}))
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

// Send stores persistent text messages at a destination such as "/queue/orders".
func (s STOMP) Send(t testing.TB, destination string, bodies ...string) {
	t.Helper()
	s.SendWith(t, destination, nil, bodies...)
}

// SendWith is Send with further headers, which replace its own.
func (s STOMP) SendWith(t testing.TB, destination string, headers map[string]string, bodies ...string) {
	t.Helper()
	destination, routing := s.address(destination)
	setHeaders := func(f *frame.Frame) error {
		f.Header.Set("persistent", "true")
		if routing != "" {
			f.Header.Set("destination-type", routing)
		}
		for name, value := range headers {
			f.Header.Set(name, value)
		}
		return nil
	}
	conn := s.dial(t)
	defer conn.MustDisconnect() //nolint:errcheck // the commit was confirmed
	transaction := conn.Begin()
	for _, body := range bodies {
		if err := transaction.Send(destination, "", []byte(body), stomp.SendOpt.NoContentLength, setHeaders); err != nil {
			t.Fatal(err)
		}
	}
	if err := transaction.CommitWithReceipt(); err != nil {
		t.Fatal(err)
	}
}

// Drain takes every message from a queue that nobody else is using, and returns their bodies in order.
func (s STOMP) Drain(t testing.TB, queue string) []string {
	t.Helper()
	var bodies []string
	s.Each(t, queue, func(m *stomp.Message) { bodies = append(bodies, string(m.Body)) })
	return bodies
}

// Each is Drain for callers that want the headers, or have too many messages to hold.
func (s STOMP) Each(t testing.TB, queue string, visit func(*stomp.Message)) {
	t.Helper()
	// Silence does not show that a queue is empty; a last message of our own does.
	const last = "the end of the queue"
	s.Send(t, "/queue/"+queue, last)
	conn := s.dial(t)
	defer conn.Disconnect() //nolint:errcheck // all is read by then
	name, _ := s.address("/queue/" + queue)
	subscription, err := conn.Subscribe(name, stomp.AckAuto, stomp.SubscribeOpt.Header("subscription-type", "ANYCAST"))
	if err != nil {
		t.Fatal(err)
	}
	for {
		select {
		case m := <-subscription.C:
			if m.Err != nil {
				t.Fatal(m.Err)
			}
			if string(m.Body) == last {
				return // go-stomp's Unsubscribe can miss its receipt, and then leaves a goroutine behind
			}
			visit(m)
		case <-time.After(time.Minute):
			t.Fatalf("queue %s delivered nothing for a minute", queue)
		}
	}
}

// IsEmpty reports whether every message of a queue has been acknowledged, by browsing it. It is false while the broker is away.
func (mq *ActiveMQ) IsEmpty(queue string) bool {
	socket, err := net.Dial("tcp", mq.Addr) //nolint:noctx // it is on loopback
	if err != nil {
		return false
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(10 * time.Second))
	requests, replies := frame.NewWriter(socket), frame.NewReader(socket)
	ask := func(request *frame.Frame) *frame.Frame {
		_ = requests.Write(request) // a failure shows in the reply
		for {
			// The line feed behind a frame reads as a heart-beat, which is nil.
			if reply, err := replies.Read(); reply != nil || err != nil {
				return reply
			}
		}
	}
	ask(frame.New(frame.CONNECT, frame.AcceptVersion, "1.2", frame.Host, "/"))
	first := ask(frame.New(frame.SUBSCRIBE, frame.Id, "0", frame.Destination, "/queue/"+queue, "browser", "true", "activemq.prefetchSize", "1"))
	return first != nil && first.Header.Get("browser") == "end"
}
