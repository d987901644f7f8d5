// Package stomp is a STOMP 1.2 client for batches: it sends in transactions and
// acknowledges many messages at once (https://stomp.github.io/stomp-specification-1.2.html).
//
// Any fault ends the connection, and so does a context that ends during a call:
// a late reply would be taken for the answer to the next request.
package stomp

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-stomp/stomp/v3/frame"
)

const (
	// missedBeats is how many heart-beats may be missed, in either direction.
	// ActiveMQ's own come up to two intervals apart, and it allows a client no delay at all.
	missedBeats = 3
	// lastWords is how long a connection that is ending waits to write or read its last frame.
	lastWords = 100 * time.Millisecond
	// readPause lets messages gather while they come faster than this. Brokers write each by itself,
	// and a reader that wakes for each costs both sides more than the message does.
	readPause = time.Millisecond

	// A request is waited for at once. A message's receipt may come only after its commit.
	requestReceipt = "request"
	messageReceipt = "message"

	destinationTypeHeader = "destination-type"
	messageTypeHeader     = "amq-msg-type"
	replyToHeader         = "reply-to"
	timestampHeader       = "timestamp"
)

// Login says how to open a session.
type Login struct {
	// Headers has the names and values of the CONNECT frame, in turn.
	Headers []string
	// HeartBeat is the time between signs of life. Zero turns them off.
	HeartBeat time.Duration
	// Literal sends a backslash as it is, which Artemis expects. See [WantsLiteral].
	Literal bool
}

// Conn is a session. Alive, Err, Close and the methods of a subscription may be
// called at any time; the others by one goroutine at a time.
type Conn struct {
	socket net.Conn
	frames reader
	broker product
	// patience is how long the broker may be silent, or zero for ever. Only the reading goroutine uses it.
	patience time.Duration
	// trickling says that the last read emptied the socket, and had hardly waited. It too is that goroutine's.
	trickling bool

	life    context.Context // its cause is why the connection ended
	end     context.CancelCauseFunc
	running sync.WaitGroup

	writing      sync.Mutex    // held for whole frames
	answered     chan struct{} // a request's receipt has come
	confirmed    chan struct{} // unconfirmed has reached zero
	unconfirmed  atomic.Int64  // receipts of messages that are still to come
	subscription atomic.Pointer[Subscription]

	// transaction is the id of the open transaction, or empty before the first.
	transaction string
	buffer      []byte
}

// Connect logs in over socket, which it owns from then on. The context bounds only this call.
func Connect(ctx context.Context, socket net.Conn, login Login) (*Conn, error) {
	c := &Conn{socket: socket, answered: make(chan struct{}, 1), confirmed: make(chan struct{}, 1)}
	c.frames.from = readerFunc(c.read)
	c.life, c.end = context.WithCancelCause(context.Background())
	stop := c.watch(ctx)
	beat, err := c.login(login)
	stop()
	if err != nil || !c.Alive() {
		c.fail(err)
		return nil, c.Err()
	}
	c.running.Go(func() { c.fail(c.receive()) })
	if beat > 0 {
		c.running.Go(func() { c.beat(beat) })
	}
	return c, nil
}

// login exchanges the first frames, and returns how often to send a heart-beat.
func (c *Conn) login(login Login) (beat time.Duration, err error) {
	interval := login.HeartBeat.Milliseconds()
	headers := append([]string{frame.AcceptVersion, "1.2", frame.HeartBeat, fmt.Sprintf("%d,%d", missedBeats*interval, interval)}, login.Headers...)
	_, writeErr := c.socket.Write(connectFrame(headers, login.Literal))
	reply, err := c.frames.next() // it explains a failed write better, as by a TLS alert
	switch {
	case err != nil:
		return 0, err
	case reply.Command == frame.ERROR:
		refusal := brokerError(reply)
		refusal.Login = true
		return 0, refusal
	case writeErr != nil:
		return 0, writeErr
	}
	if version, _ := reply.Header(frame.Version); reply.Command != frame.CONNECTED || string(version) != "1.2" {
		return 0, fmt.Errorf("%w 1.2", ErrNotSTOMP)
	}
	c.broker = productOf(reply)
	if offer, found := reply.Header(frame.HeartBeat); found && interval > 0 {
		sends, wants, err := frame.ParseHeartBeat(string(offer))
		if err != nil {
			return 0, fmt.Errorf("%w: %w", ErrNotSTOMP, err)
		}
		if sends > 0 {
			c.patience = missedBeats * max(sends, login.HeartBeat)
		}
		if wants > 0 {
			beat = login.HeartBeat
		}
	}
	return beat, nil
}

// Alive reports whether the connection has met no fault so far.
func (c *Conn) Alive() bool { return c.life.Err() == nil }

// Err returns why the connection ended, or nil.
func (c *Conn) Err() error { return context.Cause(c.life) }

// Close ends the connection at once. The broker discards an open transaction.
func (c *Conn) Close() error {
	if c.Alive() && c.writing.TryLock() {
		// A farewell keeps a warning out of the broker's log; nothing depends on it.
		c.end(net.ErrClosed)
		_ = c.socket.SetWriteDeadline(time.Now().Add(lastWords))
		_, _ = c.socket.Write(appendFrame(nil, frame.DISCONNECT))
		c.writing.Unlock()
	}
	c.fail(net.ErrClosed)
	c.running.Wait()
	return nil
}

// fail ends the connection. The first cause counts.
func (c *Conn) fail(cause error) {
	c.end(cause)
	socket := c.socket
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn() // closing the TLS layer would wait to write an alert
	}
	_ = socket.Close()
}

// watch ends the connection if ctx ends before stop is called.
func (c *Conn) watch(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.fail(fmt.Errorf("no answer from the broker: %w", ctx.Err())) })
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (c *Conn) read(p []byte) (int, error) {
	if c.patience > 0 {
		_ = c.socket.SetReadDeadline(time.Now().Add(c.patience)) // fails only on a closed socket, as Read then does
	}
	if c.trickling {
		time.Sleep(readPause)
	}
	began := time.Now()
	n, err := c.socket.Read(p)
	s := c.subscription.Load()
	c.trickling = s != nil && s.deep && n < len(p) && time.Since(began) < readPause
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the broker sent no heart-beat for %v", c.patience)
	case errors.Is(err, io.EOF):
		err = errors.New("the broker closed the connection") // a source's io.EOF would mean that all is read
	}
	return n, err
}

// receive handles the broker's frames until a fault.
func (c *Conn) receive() error {
	for {
		f, err := c.frames.next()
		if err != nil {
			return err
		}
		switch f.Command {
		case frame.MESSAGE:
			if s := c.subscription.Load(); s != nil {
				s.deliver(s.received(f))
			}
		case frame.RECEIPT:
			if id, _ := f.Header(frame.ReceiptId); string(id) == requestReceipt {
				signal(c.answered)
			} else if c.unconfirmed.Add(-1) == 0 {
				signal(c.confirmed)
			}
		case frame.ERROR:
			return brokerError(f)
		}
	}
}

func (c *Conn) beat(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
			if c.write([]byte{'\n'}) != nil {
				return
			}
		}
	}
}

func (c *Conn) write(frames []byte) error {
	c.writing.Lock()
	_, err := c.socket.Write(frames)
	c.writing.Unlock()
	if err == nil {
		return nil
	}
	// A broker that hangs up has usually said why, and that is the better cause.
	select {
	case <-c.life.Done():
	case <-time.After(lastWords):
		c.fail(err)
	}
	return c.Err()
}

// request writes the earlier frames and then one more, and waits for its receipt.
func (c *Conn) request(earlier []byte, command string, headers ...string) error {
	if err := c.write(appendFrame(earlier, command, append(headers, frame.Receipt, requestReceipt)...)); err != nil {
		return err
	}
	return c.await(c.answered)
}

func (c *Conn) await(event chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-c.life.Done():
	}
	select {
	case <-event: // it came just before the end
		return nil
	default:
		return c.Err()
	}
}

func signal(event chan struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}

// appendFrame appends a frame without a body.
func appendFrame(dst []byte, command string, headers ...string) []byte {
	const headRoom = 128
	buffer := bytes.NewBuffer(dst)
	_ = frame.NewWriterSize(buffer, headRoom).Write(frame.New(command, headers...)) // a bytes.Buffer cannot fail
	return buffer.Bytes()
}
