package eftl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

// StandInOptions describe a stand-in's channel. The zero value is an open channel on ws://.
type StandInOptions struct {
	Username, Password string
	TLS                *tls.Config
	// Port is on loopback. Zero takes a free one.
	Port int
	// MaxSize limits a publish frame. The default is 8 KiB.
	MaxSize int
	// MaxStored is the size of a subscription's backlog at which publishers wait. The default is 16 MiB.
	MaxStored int
	// Heartbeat and Timeout default to 4 and 10 minutes.
	Heartbeat, Timeout time.Duration
	// OnFrame sees each frame that a client sends after its handshake. It may wait, which stalls that client.
	OnFrame func(text []byte)
	// OnPublish sees each message that a client publishes. It returns zero, or an error code to refuse it with.
	OnPublish func(body []byte) (code int)
	// OnSubscribe is the same for a subscription.
	OnSubscribe func(Subscription) (code int)
	Variants
}

// Variants are the ways in which a real server may differ from the stand-in's usual
// behaviour, as far as the vendor's clients and manuals tell. A client must be safe under each.
type Variants struct {
	// SeqGaps starts event numbers above 1 and leaves gaps.
	SeqGaps bool
	// AckCoversConnection lets a cumulative ack confirm the events of every subscription.
	AckCoversConnection bool
	// Renumber gives unacknowledged events new numbers when a session resumes.
	Renumber bool
	// NeverResume starts every session afresh.
	NeverResume bool
	// ForwardRepeats forwards a publish again that is repeated after a resume.
	ForwardRepeats bool
	// DiscardPublishes acknowledges messages and forwards none, as a channel does with those outside its exchange format.
	DiscardPublishes bool
	// Protocol0 is an old server: one ack stands for many publishes, and unsubscribing always deletes the durable.
	Protocol0 bool
	// PendingCap silently limits the unacknowledged events, whatever the client asks for.
	PendingCap int
	// NumberAll numbers even the events of a subscription that sends no acks.
	NumberAll bool
	// DurablesByName knows a standard durable by its name alone, without the client id.
	DurablesByName bool
	// OversizeAsError refuses a message that is too large with error 11, and keeps the connection.
	OversizeAsError bool
	// Lenient forwards messages with values that eFTL has no type for.
	Lenient bool
	// NoStoreIDs leaves the store id and the delivery count out of events.
	NoStoreIDs bool
}

// StandIn is an in-memory eFTL server with one channel, on loopback. It has no maps.
// It is strict: a client that breaks the protocol is disconnected, and the fault is kept for [StandIn.Violations].
type StandIn struct {
	options  StandInOptions
	url      string
	http     *http.Server
	handlers sync.WaitGroup

	mu         sync.Mutex
	changed    *sync.Cond // there may be frames to send, or room to publish
	closed     bool
	links      map[*link]bool
	sessions   map[string]*session // by client id
	stores     []*store
	lastID     int64 // of a message
	announced  int64 // lastID when a waiting publisher last woke the senders
	violations []error
}

const (
	channelPath = "/channel"
	// defaultPendingAcks applies to a client that asks for no limit of its own.
	defaultPendingAcks = 100
	// resumeLimit is how long the session of a lost connection is kept.
	resumeLimit = time.Minute
)

type socketKey struct{}

type socketListener struct{ net.Listener }

func (l socketListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &socket{Conn: conn}, nil
}

// StartStandIn listens on loopback.
func StartStandIn(options StandInOptions) (*StandIn, error) {
	options.MaxSize, options.MaxStored = cmp.Or(options.MaxSize, 8<<10), cmp.Or(options.MaxStored, 16<<20)
	options.Heartbeat, options.Timeout = cmp.Or(options.Heartbeat, 4*time.Minute), cmp.Or(options.Timeout, 10*time.Minute)
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(options.Port))
	if err != nil {
		return nil, err
	}
	listener, scheme := socketListener{listener}, "ws://"
	if options.TLS != nil {
		listener, scheme = tls.NewListener(listener, options.TLS), "wss://"
	}
	s := &StandIn{options: options, url: scheme + listener.Addr().String() + channelPath, links: map[*link]bool{}, sessions: map[string]*session{}}
	s.changed = sync.NewCond(&s.mu)
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.accept), ReadHeaderTimeout: options.Timeout, ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			return context.WithValue(ctx, socketKey{}, conn)
		},
	}
	s.handlers.Go(func() { _ = s.http.Serve(listener) })
	return s, nil
}

// URL returns the channel's address.
func (s *StandIn) URL() string { return s.url }

// Close stops the server and forgets its messages.
func (s *StandIn) Close() error {
	s.mu.Lock()
	s.closed = true
	s.forgetSessions()
	s.mu.Unlock()
	err := s.http.Close()
	s.Cut()
	s.handlers.Wait()
	return err
}

// Cut drops every connection without a word. Clients can resume.
func (s *StandIn) Cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for link := range s.links {
		link.cut()
	}
}

// Restart closes every connection with the given code, and forgets all but the durables.
func (s *StandIn) Restart(code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetSessions()
	for link := range s.links {
		s.handlers.Go(func() { link.close(nil, code) })
	}
}

func (s *StandIn) forgetSessions() {
	for _, session := range s.sessions {
		s.forget(session)
	}
}

// Publish forwards messages as they are, without checking them, and keeps their memory. It waits while a backlog is full.
func (s *StandIn) Publish(ctx context.Context, bodies ...[]byte) error {
	defer context.AfterFunc(ctx, s.wake)()
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	for _, body := range bodies {
		if !s.forward(message{body: body}, func() bool { return ctx.Err() == nil }) {
			return cmp.Or(ctx.Err(), net.ErrClosed)
		}
	}
	return nil
}

func (s *StandIn) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed.Broadcast()
}

// CreateDurable makes a durable, as if the client had subscribed and left.
func (s *StandIn) CreateDurable(clientID string, subscription Subscription) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if subscription.Durable == "" {
		return errors.New("a durable needs a name")
	}
	_, err := s.storeFor(clientID, subscription)
	return err
}

// Backlog returns how many messages the durables of this name hold, sent or not, and whether there is one.
func (s *StandIn) Backlog(durable string) (messages int, exists bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, store := range s.stores {
		if store.key.name == durable {
			messages, exists = messages+store.count, true
		}
	}
	return messages, exists
}

// Subscribers returns the number of subscriptions that connected clients have.
func (s *StandIn) Subscribers() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for _, session := range s.sessions {
		if session.link != nil {
			count += len(session.subscribers)
		}
	}
	return count
}

// Violations returns the ways in which clients have broken the protocol.
func (s *StandIn) Violations() []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.violations)
}

// SetLogin changes the login that new connections need. With an empty password they need none.
func (s *StandIn) SetLogin(username, password string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.options.Username, s.options.Password = username, password
}
