// Package stomp is a STOMP 1.2 client for batches: it sends in transactions and acknowledges many
// messages at once (https://stomp.github.io/stomp-specification-1.2.html). It implements [mq.Session].
package stomp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// A request is waited for at once. A message's receipt may come only after its commit.
const (
	requestReceipt = "request"
	messageReceipt = "message"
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

// Conn is a session.
type Conn struct {
	*mq.Link
	frames reader
	broker mq.Broker
	// javaText says that text bodies travel in Java's modified UTF-8.
	javaText bool

	answered     chan struct{} // a request's receipt has come
	confirmed    chan struct{} // unconfirmed has reached zero
	unconfirmed  atomic.Int64  // receipts of messages that are still to come
	subscription atomic.Pointer[Subscription]

	// transaction is the id of the open transaction, or empty before the first.
	transaction  string
	buffer, head []byte
}

var _ mq.Session = (*Conn)(nil)

// Connect logs in over socket, which it owns from then on. The context bounds only this call.
func Connect(ctx context.Context, socket net.Conn, login Login) (*Conn, error) {
	c := &Conn{Link: mq.NewLink(socket), answered: make(chan struct{}, 1), confirmed: make(chan struct{}, 1)}
	c.frames.From = c.Link
	stop := c.Watch(ctx)
	beat, err := c.login(login)
	stop()
	if err != nil || !c.Alive() {
		c.Fail(err)
		return nil, c.Err()
	}
	c.Go(c.receive)
	if beat > 0 {
		c.Go(func() error { return c.Beat(beat, []byte{'\n'}) })
	}
	return c, nil
}

// login exchanges the first frames, and returns how often to send a heart-beat.
func (c *Conn) login(login Login) (beat time.Duration, err error) {
	interval := login.HeartBeat.Milliseconds()
	beats := fmt.Sprintf("%d,%d", mq.MissedBeats*interval, interval)
	headers := append([]string{frame.AcceptVersion, "1.2", frame.HeartBeat, beats}, login.Headers...)
	c.Greet(connectFrame(headers, login.Literal))
	reply, err := c.frames.next()
	switch {
	case err != nil:
		return 0, err
	case reply.Command == frame.ERROR:
		refusal := refusalIn(reply)
		refusal.Login = true
		return 0, refusal
	}
	if version, _ := reply.Header(frame.Version); reply.Command != frame.CONNECTED || string(version) != "1.2" {
		return 0, fmt.Errorf("%w 1.2", ErrNotSTOMP)
	}
	c.broker, c.javaText = productOf(reply), passesJavaText(reply)
	if offer, found := reply.Header(frame.HeartBeat); found && interval > 0 {
		sends, wants, err := frame.ParseHeartBeat(string(offer))
		if err != nil {
			return 0, fmt.Errorf("%w: %w", ErrNotSTOMP, err)
		}
		if sends > 0 {
			c.Patience = mq.MissedBeats * max(sends, login.HeartBeat)
		}
		if wants > 0 {
			beat = login.HeartBeat
		}
	}
	return beat, nil
}

// Broker implements [mq.Session].
func (c *Conn) Broker() mq.Broker { return c.broker }

// Close implements [mq.Session].
func (c *Conn) Close() error {
	c.Shut(appendFrame(nil, frame.DISCONNECT))
	return nil
}

// receive handles the broker's frames until a fault.
func (c *Conn) receive() error {
	for {
		f, err := c.frames.next()
		if err == nil && c.broker == mq.Classic && !c.javaText && !f.Sized && f.Command == frame.MESSAGE {
			err = c.frames.expectLineFeed() // which ActiveMQ puts behind the NUL that really ends a frame
		}
		switch {
		case errors.Is(err, mq.ErrOversize):
			return fmt.Errorf("%w; remove it at the broker, or use tcp://, which reads past it", err)
		case errors.Is(err, ErrNotSTOMP) && c.broker == mq.Classic:
			return fmt.Errorf("%w; since 5.18.6, ActiveMQ breaks the frame of a TextMessage that holds a NUL, which tcp:// can read", err)
		case err != nil:
			return err
		}
		switch f.Command {
		case frame.MESSAGE:
			if s := c.subscription.Load(); s != nil {
				s.deliver(s.received(f))
			}
		case frame.RECEIPT:
			if id, _ := f.Header(frame.ReceiptId); string(id) == requestReceipt {
				mq.Signal(c.answered)
			} else if c.unconfirmed.Add(-1) == 0 {
				mq.Signal(c.confirmed)
			}
		case frame.ERROR:
			return refusalIn(f)
		}
	}
}

// request writes the earlier frames and then one more, and waits for its receipt.
func (c *Conn) request(earlier []byte, command string, headers ...string) error {
	if err := c.Send(appendFrame(earlier, command, append(headers, frame.Receipt, requestReceipt)...)); err != nil {
		return err
	}
	return c.Await(c.answered)
}

// appendFrame appends a frame without a body.
func appendFrame(dst []byte, command string, headers ...string) []byte {
	const headRoom = 128
	buffer := bytes.NewBuffer(dst)
	_ = frame.NewWriterSize(buffer, headRoom).Write(frame.New(command, headers...)) // a bytes.Buffer cannot fail
	return buffer.Bytes()
}
