package rv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/internal/wake"
)

// Options describe a client.
type Options struct {
	// Service is a port number. Empty means DefaultPort.
	Service       string
	Network, User string
	// Silence is how long the daemon may send nothing before the connection counts as lost.
	// Half way through, the client sends itself a message. It also bounds each write.
	Silence time.Duration

	// These are called in order, on one goroutine. While either waits, nothing is read.
	// OnDelivery is needed only by a client that listens.
	OnDelivery func(Delivery)
	OnAdvisory func(Advisory)
}

// Delivery is a message that arrived.
type Delivery struct {
	// Subject is nil if the envelope was malformed. Message then holds the whole frame.
	Subject Subject
	Reply   []byte
	Message []byte
}

// Weight returns the memory that the message takes, with its XML inflated.
func (d *Delivery) Weight() int { return len(d.Subject) + len(d.Reply) + weigh(d.Message) }

// Advisory is an error or a warning from the daemon.
type Advisory struct {
	Error bool
	// Name is such as CLIENT.SLOWCONSUMER.
	Name    string
	message []byte
}

// The advisories that tell of lost messages. The last is the start of several names.
const (
	SlowConsumer   = "CLIENT.SLOWCONSUMER"
	IllegalPublish = "CLIENT.ILLEGAL_PUBLISH"
	DataLoss       = "DATALOSS."
)

// Lost returns how many messages were lost: zero if the advisory is not about loss, and one if it does not say.
func (a Advisory) Lost() int64 {
	if a.Name != SlowConsumer && a.Name != IllegalPublish && !strings.HasPrefix(a.Name, DataLoss) {
		return 0
	}
	for _, name := range []string{"dropped", "lost"} {
		counter := find(a.message, name)
		if count, ok := counter.long(); ok && count > 0 {
			return min(count, 1<<40) // so that sums cannot wrap
		}
	}
	return 1
}

// Subject returns the subject that the advisory is about, if it names one.
func (a Advisory) Subject() []byte {
	f := find(a.message, "sub")
	if f.Type == TypeSubject && Subject(f.Value).valid() {
		return Subject(f.Value).AppendText(nil)
	}
	return f.text()
}

// Details returns the advisory's fields as JSON, or nothing if they cannot be read.
func (a Advisory) Details(charset Charset) string {
	details, _ := newReading(Naming{Charset: charset}).appendObject(nil, a.message, 1)
	return string(details)
}

// Conn is a connection to a daemon. Listen, Cancel and Publish are for one goroutine at a time.
// After an error from any of them, the connection is closed.
type Conn struct {
	socket  net.Conn
	options Options
	frames  frames
	listens atomic.Pointer[listens]

	// What the client sends to these inboxes comes back: to show that the daemon
	// is alive, and that it has read all that came before.
	pulseInbox, echoInbox Subject
	echoed                wake.Signal
	// cancelled makes each pulse ask for the echo again, which a daemon may have dropped with a slow client's messages.
	cancelled atomic.Bool

	failOnce sync.Once
	err      error
	done     chan struct{}
}

// Listen starts the connection's one set of listens, and returns once the daemon has them.
func (c *Conn) Listen(ctx context.Context, subjects ...Subject) error {
	set := new(listens)
	for _, subject := range subjects {
		set.add(subject)
	}
	c.listens.Store(set)
	return c.Publish(ctx, requests("L", subjects...))
}

// Cancel ends listens, and returns once every message that they matched has been delivered.
// The connection is not for publishing afterwards.
func (c *Conn) Cancel(ctx context.Context, subjects ...Subject) error {
	if err := c.write(requests("C", subjects...)); err != nil {
		c.fail(err)
	}
	c.cancelled.Store(true)
	return c.Publish(ctx, nil)
}

func requests(kind string, subjects ...Subject) (frames []byte) {
	for _, subject := range subjects {
		frames = append(frames, request(kind, subject)...)
	}
	return frames
}

// Publish sends frames from an [Encoder], and returns once the daemon has read them.
// It acknowledges nothing, so the proof is a last message to the client's own inbox.
func (c *Conn) Publish(ctx context.Context, frames []byte) error {
	defer context.AfterFunc(ctx, func() { c.fail(context.Cause(ctx)) })()
	if err := c.write(frames, appendData(nil, c.echoInbox, []byte(emptyMessage))); err != nil {
		c.fail(err)
		return c.err
	}
	select {
	case <-c.echoed:
		return nil
	case <-c.done:
		return c.err
	}
}

// write sends its parts with no other write between them.
func (c *Conn) write(parts ...[]byte) error {
	_ = c.socket.SetWriteDeadline(time.Now().Add(c.options.Silence)) // a closed socket fails below
	_, err := (*net.Buffers)(&parts).WriteTo(c.socket)
	return err
}

func (c *Conn) receive() {
	defer close(c.done)
	c.frames.from = watchful{c}
	for {
		frame, err := c.frames.next()
		if errors.Is(err, io.EOF) {
			err = errors.New("the daemon closed the connection")
		}
		if err != nil {
			c.fail(err)
			return
		}
		if len(frame) > headerSize { // the empty message is a keep-alive
			c.dispatch(frame)
		}
	}
}

func (c *Conn) dispatch(frame []byte) {
	var e envelope
	set := c.listens.Load()
	switch err := e.scan(frame); {
	case err != nil || e.subject == nil:
		if set != nil {
			c.options.OnDelivery(Delivery{Message: frame})
		}
	case e.subject.startsWith("_RV"):
		class, name, _ := strings.Cut(e.subject.String(), ".SYSTEM.")
		if class == "_RV.ERROR" || class == "_RV.WARN" {
			c.options.OnAdvisory(Advisory{Error: class == "_RV.ERROR", Name: name, message: e.message()})
		}
	case bytes.Equal(e.subject, c.echoInbox):
		c.echoed.Send()
	case set != nil && set.take(e.subject):
		c.options.OnDelivery(Delivery{Subject: e.subject, Reply: e.reply, Message: e.message()})
	}
}

// watchful reads from a daemon, and tells a quiet one from a dead one.
type watchful struct{ *Conn }

func (w watchful) Read(buffer []byte) (int, error) {
	for asked := false; ; asked = true {
		_ = w.socket.SetReadDeadline(time.Now().Add(w.options.Silence / 2)) // a closed socket fails below
		n, err := w.socket.Read(buffer)
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return n, err
		case asked:
			return 0, fmt.Errorf("the daemon has not answered for %s (response_timeout)", w.options.Silence)
		}
		inbox := w.pulseInbox
		if w.cancelled.Load() {
			inbox = w.echoInbox
		}
		if err := w.write(appendData(nil, inbox, []byte(emptyMessage))); err != nil {
			return 0, err
		}
	}
}

// fail closes the socket. The first reason counts.
func (c *Conn) fail(err error) {
	c.failOnce.Do(func() {
		c.err = err
		c.socket.Close()
	})
}

// Done is closed when the connection has ended, after the last delivery.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err says why the connection ended. It is valid once Done is closed.
func (c *Conn) Err() error { return c.err }

// Alive reports whether the connection is still thought to work.
func (c *Conn) Alive() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// Close ends the connection, and waits for the last call of OnDelivery or OnAdvisory.
func (c *Conn) Close() error {
	c.fail(net.ErrClosed)
	<-c.done
	return nil
}
