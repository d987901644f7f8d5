package eftl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// phase says whether the job lets an input read.
type phase int

const (
	reading phase = iota
	suspended
	stopping
)

// client is the state of an input's connection. Only Open, Read and Close touch it.
type client struct {
	conn *wire.Conn
	// lost is the connection that failed, until another takes its place.
	lost *wire.Conn
	// wanted says that the input is connected unless it is suspended, or its connection has failed.
	wanted bool
	phase  phase
	// fault is what Read returns once it has nothing else.
	fault error
	// refusal is why the last Connect command failed, if none has succeeded since.
	refusal       error
	overrides     overrides
	idSuffix      string
	subscriptions []*wire.Subscription
	lastID        int
	taken         int64 // the messages that Read has returned
	// over reports whether the job has stopped reading.
	over func() bool
}

// roomBefore reports whether more messages may be read.
func (c *client) roomBefore(stop *components.Stop) bool {
	return stop == nil || stop.Rows == 0 || c.taken < stop.Rows
}

func (c *client) numbered(s wire.Subscription) *wire.Subscription {
	c.lastID++
	s.ID = strconv.Itoa(c.lastID)
	return &s
}

// exposed reports whether a subscription has no durable to keep its messages during an outage.
func (c *client) exposed() bool {
	return slices.ContainsFunc(c.subscriptions, func(s *wire.Subscription) bool { return s.Durable == "" })
}

// Open connects and subscribes, or after a fault does so again.
func (in *Input) Open(ctx context.Context, run *components.Run) error {
	if in.run == nil {
		in.run = run
	}
	in.client.over = func() bool { return ctx.Err() != nil }
	if c := &in.client; !c.wanted || c.phase != reading {
		return nil
	}
	if err := in.checkMatcherKept(); err != nil {
		return err
	}
	if err := in.connectAll(ctx); err != nil {
		return err
	}
	return in.noteMatcher()
}

// Close logs out. It never unsubscribes, which would delete a durable.
func (in *Input) Close(context.Context) error {
	c := &in.client
	if c.conn != nil {
		in.hangUp()
	}
	if c.lost != nil && (c.phase == stopping || c.over()) {
		in.countGap("the job stopped before it was back")
	}
	in.abandonUnconfirmed()
	return nil
}

// connectAll connects and makes every subscription.
func (in *Input) connectAll(ctx context.Context) error {
	first := in.client.lost == nil
	if err := in.connect(ctx); err != nil {
		return err
	}
	for _, subscription := range in.client.subscriptions {
		if err := in.subscribe(ctx, subscription); err != nil {
			// A first attempt that fails has missed nothing.
			in.lose()
			if first {
				in.client.lost = nil
			}
			return err
		}
	}
	return nil
}

func (in *Input) connect(ctx context.Context) error {
	c := &in.client
	c.overrides.defaultID, c.overrides.idSuffix = in.defaultID, c.idSuffix
	logins, err := in.Connection.logins(c.overrides)
	if err != nil {
		in.reportFault("Connect", err)
		return err
	}
	options := wire.Options{
		MaxPendingAcks: in.MaxPendingAcks, Deliver: in.deliver,
		Notice: func(err *wire.Error) { in.run.Log.Warn("the eFTL server reported an error", "error", err) },
	}
	// A durable needs no resuming, and a fresh session is the simpler one.
	if c.exposed() {
		options.Resume = c.lost
	}
	var url string
	c.conn, url, err = in.Connection.connect(ctx, logins, options)
	if err != nil {
		in.reportFault("Connect", err)
		return err
	}
	if c.lost == nil {
		in.report(slog.LevelInfo, "Connected", url, "connected")
		return nil
	}
	in.report(slog.LevelInfo, "Reconnect", url, "connected again")
	if !c.conn.Resumed() {
		in.countGap("the server did not resume it")
	}
	c.lost = nil
	return nil
}

// countGap counts an outage as one drop, since nothing tells how many messages it cost.
func (in *Input) countGap(why string) {
	if in.client.exposed() {
		in.run.Dropped(1, "the connection was lost and "+why+", so any messages sent meanwhile were missed; a durable would keep them")
	}
	in.client.lost = nil
}

func (in *Input) subscribe(ctx context.Context, subscription *wire.Subscription) error {
	in.mailbox.setUnbounded(true)
	defer in.mailbox.setUnbounded(false)
	ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
	defer cancel()
	if err := in.client.conn.Subscribe(ctx, subscription); err != nil {
		in.reportFault("Subscribe", err)
		return classify(fmt.Errorf("subscribing: %w", explainRefusal(err, subscription)))
	}
	in.report(slog.LevelInfo, "Subscribed", subscription.ID, "subscribed")
	return nil
}

// deliver runs on the connection's goroutine.
func (in *Input) deliver(ctx context.Context, events []wire.Event) {
	discarded := in.mailbox.put(ctx, events)
	if len(discarded) == 0 {
		return
	}
	in.run.Dropped(int64(len(discarded)), "the queue was full, and overflow is "+in.mailbox.overflow)
	// Left unacknowledged, they would use up the server's window. A failure ends the connection, which Read sees.
	_ = in.acknowledge(ctx, discarded, false)
}

// hangUp closes the connection. What a durable will deliver again need not be read now.
func (in *Input) hangUp() {
	_ = in.client.conn.Close()
	in.client.conn = nil
	in.mailbox.forget()
}

// lose closes a connection that has failed.
func (in *Input) lose() {
	in.client.lost = in.client.conn
	in.hangUp()
}

// disconnect closes the connection on purpose.
func (in *Input) disconnect(reason string) {
	if in.client.conn != nil {
		in.hangUp()
		in.report(slog.LevelInfo, "Disconnected", strconv.Itoa(wire.CodeNormal), reason)
	}
}

// acknowledge confirms events on the connections they came by. If cumulative, all that came before must be finished.
func (in *Input) acknowledge(ctx context.Context, events []wire.Event, cumulative bool) error {
	ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
	defer cancel()
	var failure error
	for len(events) > 0 {
		conn := events[0].Conn
		var acks []wire.Ack
		for ; len(events) > 0 && events[0].Conn == conn; events = events[1:] {
			ack := wire.Ack{Seq: events[0].Seq}
			if cumulative {
				ack.Subscription = events[0].Subscription.ID
			}
			at := len(acks) - 1
			for cumulative && at >= 0 && acks[at].Subscription != ack.Subscription {
				at--
			}
			if cumulative && at >= 0 {
				acks[at].Seq = max(acks[at].Seq, ack.Seq)
			} else if ack.Seq > 0 {
				acks = append(acks, ack)
			}
		}
		// Read reports a connection that has ended, and the server sends its events again.
		if conn.Alive() {
			failure = errors.Join(failure, conn.Ack(ctx, acks))
		}
	}
	return components.Passing(failure)
}
