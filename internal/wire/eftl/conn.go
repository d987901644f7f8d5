package eftl

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/internal/wake"
)

// Event is a message that a subscription received.
type Event struct {
	Conn         *Conn
	Subscription *Subscription
	// Body is the message as unchecked JSON, and may be kept. If its end could not be found, it is the whole frame.
	Body []byte
	// Seq names the event to [Conn.Ack], on that connection only. Zero needs no ack.
	Seq int64
	// StoreID and Deliveries are given by a persistence service, and are otherwise zero.
	StoreID, Deliveries int64
	// Reply is the address for the reply, if the message is a request.
	Reply string
}

// Conn is a client's connection to one channel. It does not reconnect. Its methods are safe for
// concurrent use and return an [*Error]. If a context ends during a call, so does the connection.
type Conn struct {
	link    *link
	welcome welcomeFrame
	options Options

	life       context.Context // its cause is an *Error
	end        context.CancelCauseFunc
	workers    sync.WaitGroup
	closing    sync.Once
	heartbeat  wake.Signal
	delivering atomic.Bool

	// These belong to the goroutine that reads.
	arrived []Event
	acks    []publishAck

	publishing sync.Mutex // held for a whole Publish

	mu            sync.Mutex
	subscriptions map[string]*Subscription
	answers       map[string]chan error // of the subscriptions that are being made
	lastSeq       int64
	unsubscribed  bool
	batch         *publishBatch
	requests      map[int64]uint64 // the id of each that awaits its reply, by seq
	onReply       func(id uint64, body []byte, refusal error)
}

func start(link *link, welcome welcomeFrame, options Options) *Conn {
	c := &Conn{
		link: link, welcome: welcome, options: options, heartbeat: wake.New(),
		subscriptions: map[string]*Subscription{}, answers: map[string]chan error{}, requests: map[int64]uint64{},
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	if lost := options.Resume; lost != nil {
		// A resumed session sends events before its subscriptions are made again.
		lost.mu.Lock()
		c.subscriptions, c.lastSeq = maps.Clone(lost.subscriptions), lost.lastSeq
		lost.mu.Unlock()
		c.options.Resume = nil
	}
	link.socket.silence, link.socket.beforeWait = seconds(welcome.Timeout), c.handOver
	c.workers.Go(c.receive)
	c.workers.Go(c.keepAlive)
	return c
}

// Resumed reports whether the server kept the session of Options.Resume, with the messages that came meanwhile.
func (c *Conn) Resumed() bool { return bool(c.welcome.Resumed) }

// resumable is false once a subscription was ended. No answer shows that the server heard of that,
// and a resumed session might fill its window with events that nobody acknowledges.
func (c *Conn) resumable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.unsubscribed
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err returns why the connection ended, or nil.
func (c *Conn) Err() error { return context.Cause(c.life) }

// Alive reports whether the connection has not ended.
func (c *Conn) Alive() bool { return c.life.Err() == nil }

// Close logs out, which keeps every durable. Options.Deliver is not called once it has returned.
func (c *Conn) Close() error {
	c.closing.Do(func() {
		c.mu.Lock()
		idle := c.Alive() && c.batch == nil
		c.mu.Unlock()
		c.end(&Error{Code: CodeNormal, Reason: "the connection is closed", Passing: true})
		if idle {
			c.link.close([]byte(disconnectText), CodeNormal)
		}
		c.link.cut()
		c.workers.Wait()
		_ = c.link.ws.CloseNow()
	})
	return nil
}

func (c *Conn) fail(err *Error) {
	c.end(err)
	c.link.cut()
}

// guard ends the connection if ctx ends before the result is called.
func (c *Conn) guard(ctx context.Context) (disarm func() bool) {
	return context.AfterFunc(ctx, func() { c.fail(coded(CodeLost, "the server did not answer in time")) })
}

// sent turns a failed write into the reason for it. That is the reader's
// to find, since the server's close frame may still be waiting to be read.
func (c *Conn) sent(err error) error {
	if err == nil {
		return nil
	}
	select {
	case <-c.Done():
	case <-time.After(closeLimit):
		c.fail(linkError(err))
	}
	return c.Err()
}

// Subscribe returns once the server has accepted the subscription. Events may be delivered before that.
func (c *Conn) Subscribe(ctx context.Context, subscription *Subscription) error {
	defer c.guard(ctx)()
	answer := make(chan error, 1)
	c.mu.Lock()
	c.subscriptions[subscription.ID], c.answers[subscription.ID] = subscription, answer
	c.mu.Unlock()
	if err := c.sent(c.link.sendText(marshal(subscribeFrame{opSubscribe, *subscription, "client"}))); err != nil {
		return err
	}
	select {
	case err := <-answer:
		return err
	case <-c.Done():
		return c.Err()
	}
}

// Unsubscribe ends a subscription. Its durable is kept unless remove is set, which deletes it with its messages.
func (c *Conn) Unsubscribe(ctx context.Context, subscription *Subscription, remove bool) error {
	defer c.guard(ctx)()
	request := unsubscribeFrame{Op: opUnsubscribe, ID: subscription.ID}
	if subscription.Durable != "" && !remove {
		if c.welcome.Protocol < 1 {
			return &Error{Code: CodeBadSubscriptionID, Reason: "this server cannot end a subscription without deleting its durable; disconnect instead"}
		}
		request.Delete = false
	}
	c.mu.Lock()
	delete(c.subscriptions, subscription.ID)
	c.unsubscribed = true
	c.mu.Unlock()
	return c.sent(c.link.sendText(marshal(request)))
}

// Ack confirms an event.
type Ack struct {
	Seq int64
	// Subscription, if set, confirms all earlier events of that subscription too. A server may take
	// it to cover those of other subscriptions, so every earlier event must be finished.
	Subscription string
}

// Ack sends acknowledgements in one write, but none for a subscription that has ended. The server does not answer them.
func (c *Conn) Ack(ctx context.Context, acks []Ack) error {
	c.mu.Lock()
	acks = slices.DeleteFunc(acks, func(ack Ack) bool { return ack.Subscription != "" && c.subscriptions[ack.Subscription] == nil })
	c.mu.Unlock()
	if len(acks) == 0 {
		return nil
	}
	defer c.guard(ctx)()
	return c.sent(c.link.send(len(acks), func(dst []byte, i int) []byte { return appendAck(dst, acks[i].Seq, acks[i].Subscription) }))
}

func (c *Conn) receive() {
	for {
		text, err := c.link.read()
		var fault *Error
		switch {
		case errors.Is(err, errBinaryFrame): // ignored, as by the vendor's clients
		case err != nil:
			fault = linkError(err)
		default:
			fault = c.handleText(text)
		}
		if fault != nil {
			c.handOver()
			c.fail(fault)
			return
		}
	}
}

// handOver passes on what was read. Doing so only when the socket is empty makes the batches.
func (c *Conn) handOver() {
	// Once the connection has ended, Close reads the socket too, from its own goroutine.
	if !c.Alive() {
		return
	}
	if len(c.arrived) > 0 {
		c.delivering.Store(true)
		c.options.Deliver(c.life, c.arrived)
		c.delivering.Store(false)
	}
	c.arrived = c.arrived[:0]
	c.applyAcks(c.acks)
	c.acks = c.acks[:0]
}

// handleText takes one frame, or an array of them.
func (c *Conn) handleText(text []byte) *Error {
	if !bytes.HasPrefix(text, []byte("[")) {
		return c.handle(text)
	}
	var frames []json.RawMessage
	if err := json.Unmarshal(text, &frames); err != nil {
		return malformed(err)
	}
	for _, frame := range frames {
		if fault := c.handle(frame); fault != nil {
			return fault
		}
	}
	return nil
}

func (c *Conn) handle(text []byte) *Error {
	f, err := decodeFrame(text)
	if err != nil {
		// An event that can still be acknowledged goes on, to be rejected. Otherwise it would come back for ever.
		if f.op != opEvent || f.seq <= 0 || f.subscription == nil || json.Valid(text) {
			return malformed(err)
		}
		f.body = text
	}
	switch f.op {
	case opEvent:
		c.mu.Lock()
		subscription := c.subscriptions[string(unquote(f.subscription))]
		c.mu.Unlock()
		if subscription != nil {
			c.arrived = append(c.arrived, Event{c, subscription, f.body, f.seq, f.storeID, f.deliveries, replyAddress(f)})
		}
	case opAck:
		ack := publishAck{seq: f.seq}
		if f.failed {
			ack.err = refusal(text)
		}
		c.acks = append(c.acks, ack)
	case opAnswer:
		c.handleReply(f)
	case opHeartbeat:
		c.heartbeat.Send()
	case opSubscribed, opUnsubscribed:
		return c.answer(f)
	case opGoodbye:
		return refusal(text)
	case opError:
		fault := refusal(text)
		if fault.Code == CodePublishDisallowed {
			return fault
		}
		if c.options.Notice != nil {
			c.options.Notice(fault)
		}
	}
	return nil
}

// answer tells Subscribe its result. A refusal that nobody waits for ends the connection,
// which would otherwise look healthy and deliver nothing.
func (c *Conn) answer(f frame) *Error {
	id := string(unquote(f.subscription))
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := c.answers[id]
	delete(c.answers, id)
	switch {
	case f.op == opSubscribed && answer != nil:
		answer <- nil
	case f.op == opSubscribed || c.subscriptions[id] == nil:
	case answer != nil:
		delete(c.subscriptions, id)
		answer <- refusal(f.text)
	default:
		return refusal(f.text)
	}
	return nil
}

// keepAlive echoes the server's heartbeats. While Deliver holds up the reader they lie
// unread, so it then sends them by the clock, lest the server drop a client that is only slow.
func (c *Conn) keepAlive() {
	period := seconds(c.welcome.Heartbeat)
	if period == 0 {
		period = math.MaxInt64
	}
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-c.Done():
			return
		case <-c.heartbeat:
		case <-ticker.C:
			if !c.delivering.Load() {
				continue
			}
		}
		if c.sent(c.link.sendText([]byte(heartbeatText))) != nil {
			return
		}
	}
}
