package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/stan.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/tlsconf"
	"github.com/jobrun/jobrun/internal/wake"
)

// conn is one connection to a server. It never reconnects.
type conn struct {
	nc        *nats.Conn
	js        jetstream.JetStream
	api       string    // the start of JetStream's subjects
	streaming stan.Conn // nil unless the server is NATS Streaming
	timeout   time.Duration
	acks      *ackInbox   // made by the first publish to a stream
	replies   *replyInbox // made by the first request

	// life ends with the connection, and its cause is a passing fault.
	life context.Context
	end  context.CancelCauseFunc
	// refused wakes whoever waits for an answer that permissions will keep from coming.
	refused wake.Signal
	// lastRefusal is the newest that takeRefusals has returned.
	lastRefusal error

	mu       sync.Mutex
	socket   net.Conn
	refusals []error
}

type dialerFunc func(network, address string) (net.Conn, error)

func (f dialerFunc) Dial(network, address string) (net.Conn, error) { return f(network, address) }

func connect(ctx context.Context, options nats.Options, domain string, timeout time.Duration) (*conn, error) {
	c := &conn{timeout: timeout, refused: wake.New()}
	c.life, c.end = context.WithCancelCause(context.Background())
	var dialErr error // the client reports only that no server is available
	options.SkipHostLookup = true
	options.CustomDialer = dialerFunc(func(network, address string) (net.Conn, error) {
		socket, err := (&net.Dialer{Timeout: options.Timeout}).DialContext(ctx, network, address)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.socket, dialErr = socket, err
		return socket, err
	})
	options.ClosedCB = func(nc *nats.Conn) { c.lose(cmp.Or(nc.LastError(), nats.ErrConnectionClosed)) }
	options.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if isRefusal(err) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.refusals = append(c.refusals, err)
			c.refused.Send()
		}
	}
	defer context.AfterFunc(ctx, c.cut)()
	var err error
	c.nc, err = options.Connect()
	if err != nil {
		if errors.Is(err, nats.ErrNoServers) {
			err = cmp.Or(dialErr, err)
		}
		return nil, connectFault(err)
	}
	c.api = jetstream.DefaultAPIPrefix
	if domain != "" {
		c.api = "$JS." + domain + ".API."
	}
	c.js, err = jetstream.NewWithAPIPrefix(c.nc, c.api)
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func isRefusal(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrMaxSubscriptionsExceeded)
}

// connectFault tells a server that is away from one that will never let us in.
func connectFault(err error) error {
	switch {
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired),
		errors.Is(err, nats.ErrAuthRevoked), errors.Is(err, nats.ErrAccountAuthExpired),
		errors.Is(err, nats.ErrNkeysNotSupported):
		return fmt.Errorf("%w; check the username and password, token, credentials or nkey", err)
	case errors.Is(err, nats.ErrSecureConnWanted):
		return errors.New("the connection asks for TLS, but the server does not offer it")
	}
	return cmp.Or(tlsconf.Refusal(err), components.Passing(err))
}

// Alive reports whether the connection is thought to work.
func (c *conn) Alive() bool { return c.life.Err() == nil }

// Close ends the connection, within a second even if the server has stopped reading.
func (c *conn) Close() error {
	defer time.AfterFunc(time.Second, c.cut).Stop()
	if c.streaming != nil {
		_ = c.streaming.Close() // a server that misses this drops the client by its heart-beats
	}
	c.nc.Close()
	c.lose(nats.ErrConnectionClosed)
	return nil
}

// cut closes the socket, which releases a client that is blocked in a write.
func (c *conn) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket != nil {
		c.socket.Close()
	}
}

func (c *conn) lose(cause error) {
	if errors.Is(cause, io.EOF) { // which, from a source, would mean the end of its input
		cause = errors.New("the server closed it")
	}
	c.end(components.Passing(fmt.Errorf("the connection to NATS was lost: %w", cause)))
}

// takeRefusals returns what permissions have denied since the last call.
func (c *conn) takeRefusals() []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.refusals
	c.refusals = nil
	if len(taken) > 0 {
		c.lastRefusal = taken[len(taken)-1]
	}
	return taken
}

// refusal returns the first of takeRefusals, or nil.
func (c *conn) refusal() error {
	if taken := c.takeRefusals(); len(taken) > 0 {
		return taken[0]
	}
	return nil
}

// flush returns once the server has read all that was sent, with everything it refused.
func (c *conn) flush() (refusals []error, err error) {
	if err := c.nc.FlushTimeout(c.timeout); err != nil {
		return nil, components.Passing(fmt.Errorf("waiting for the NATS server to confirm: %w", err))
	}
	// The last error is set before the server's answer is seen, but callbacks come a little later.
	for last := c.nc.LastError(); isRefusal(last) && !errors.Is(c.lastRefusal, last); last = c.nc.LastError() {
		select {
		case <-c.refused:
			refusals = append(refusals, c.takeRefusals()...)
		case <-c.life.Done():
			return nil, context.Cause(c.life)
		}
	}
	return refusals, nil
}

// ask runs a request within the response timeout, and gives up at once if permissions forbid it.
func ask[T any](ctx context.Context, c *conn, request func(ctx context.Context) (T, error)) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		answer, err = request(ctx)
	}()
	for {
		select {
		case <-answered:
			return answer, requestFault(err)
		case <-c.refused:
			if refusal := c.refusal(); refusal != nil {
				cancel()
				<-answered
				return answer, refusal
			}
		}
	}
}

// request sends a message and waits for any answer.
func (c *conn) request(ctx context.Context, subject string, body []byte) error {
	_, err := ask(ctx, c, func(ctx context.Context) (*nats.Msg, error) { return c.nc.RequestWithContext(ctx, subject, body) })
	return err
}

// The codes of JetStream errors that the client has no names for.
const (
	codeMessageTooLarge  jetstream.ErrorCode = 10054
	codeHeaderTooLarge   jetstream.ErrorCode = 10097
	codeDuplicatePending jetstream.ErrorCode = 10158
)

// requestFault marks as passing all but a clear refusal by JetStream.
func requestFault(err error) error {
	var api *jetstream.APIError
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return components.Passing(fmt.Errorf("JetStream does not answer; is it enabled on the server (nats-server -js), "+
			"and does the connection name the right domain? %w", err))
	case !errors.As(err, &api):
		return components.Passing(err)
	case hasCode(err, jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount):
		return err
	case api.Code == 503, api.Code == 429, api.ErrorCode == codeDuplicatePending:
		return components.Passing(err)
	}
	return err
}

// streamInfo returns a stream's settings and state.
func (c *conn) streamInfo(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := ask(ctx, c, func(ctx context.Context) (jetstream.Stream, error) { return c.js.Stream(ctx, name) })
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", name, err)
	}
	return stream, nil
}

func (c *conn) createStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := ask(ctx, c, func(ctx context.Context) (jetstream.Stream, error) { return c.js.CreateStream(ctx, config) })
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another process was quicker, and the next attempt finds it
		err = components.Passing(err)
	}
	return stream, err
}

// lastMessage returns an empty message, whose sequence is zero, if the stream has none on the subject.
func (c *conn) lastMessage(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.RawStreamMsg, error) {
	last, err := ask(ctx, c, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetLastMsgForSubject(ctx, subject)
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return new(jetstream.RawStreamMsg), nil
	}
	return last, err
}
