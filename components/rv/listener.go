package rv

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
)

// Beyond these limits messages wait at the daemon, which says so if it has to drop any.
const inboxMessages, inboxBytes = 1 << 13, 4 << 20

// listener is an input's life on one connection.
type listener struct {
	in      *Input
	run     *components.Run
	conn    *wire.Conn
	address string
	// inbox has the messages. An empty delivery only wakes Read, for a status row.
	inbox *components.Inbox[wire.Delivery]

	life     context.Context
	end      context.CancelFunc
	draining chan struct{}
	watching sync.WaitGroup
}

// Open implements components.Source.
func (in *Input) Open(ctx context.Context, run *components.Run) error {
	l := &listener{in: in, run: run, inbox: components.NewInbox[wire.Delivery](inboxMessages, inboxBytes), draining: make(chan struct{})}
	l.life, l.end = context.WithCancel(context.Background())
	in.listener = l
	if err := l.listen(ctx); err != nil {
		in.statuses.Add(slog.LevelError, "Connect", "", err.Error())
		return err
	}
	action := "Connected"
	if in.wasConnected {
		action = "Reconnect"
	}
	in.wasConnected = true
	l.report(slog.LevelInfo, action, l.address, "connected to the daemon")
	for _, subject := range in.Subjects {
		l.report(slog.LevelInfo, "Subscribed", subject, "listening")
	}
	l.watching.Go(l.watch)
	return nil
}

func (l *listener) listen(ctx context.Context) (err error) {
	connection := l.in.Connection
	l.conn, l.address, err = connection.connect(ctx, wire.Options{OnDelivery: l.keep, OnAdvisory: l.hear})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, connection.ResponseTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, l.end) // a full inbox must not hold up the failure
	err = l.conn.Listen(ctx, l.in.subjects...)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		return components.Passing(fmt.Errorf("%s: listening: %w", l.address, err))
	}
	return nil
}

func (l *listener) keep(delivery wire.Delivery) {
	_ = l.inbox.Put(l.life, delivery, delivery.Weight()) // it fails only once the input is closing
}

func (l *listener) hear(advisory wire.Advisory) {
	level, details := slog.LevelWarn, advisory.Details(l.in.naming.Charset)
	if advisory.Error {
		level = slog.LevelError
	}
	if lost := advisory.Lost(); lost > 0 {
		l.run.Dropped(lost, "the daemon reported "+advisory.Name)
	} else {
		l.run.Log.Warn("the daemon sent an advisory", "name", advisory.Name, "fields", details)
	}
	l.queueStatus(level, "Advisory", advisory.Name, details)
}

func (l *listener) report(level slog.Level, action, object, message string) {
	l.run.Log.Log(l.life, level, message, "action", action, "object", object)
	l.queueStatus(level, action, object, message)
}

func (l *listener) queueStatus(level slog.Level, action, object, message string) {
	l.in.statuses.Add(level, action, object, message)
	l.inbox.Offer(wire.Delivery{}, 0) // a full inbox wakes Read as well
}

// watch ends the inbox when the connection is lost or drained.
func (l *listener) watch() {
	var err error
	select {
	case <-l.conn.Done():
		err = l.conn.Err()
	case <-l.draining:
		err = l.conn.Cancel(l.life, l.in.subjects...)
	}
	switch {
	case err == nil:
		l.report(slog.LevelInfo, "Disconnected", l.address, "stopped listening")
		l.inbox.End(io.EOF)
	case l.life.Err() == nil:
		l.run.Dropped(1, "the connection was lost, and Rendezvous does not keep what is published meanwhile")
		l.queueStatus(slog.LevelError, "Disconnect", l.address, err.Error())
		l.inbox.End(components.Passing(fmt.Errorf("%s: %w", l.address, err)))
	}
}

// Read returns status rows, or else messages.
func (in *Input) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	var err error
	for {
		if chunk, found := in.statuses.Take(); found {
			return chunk, nil
		}
		if err != nil {
			return components.Chunk{}, err
		}
		var deliveries []wire.Delivery
		deliveries, err = in.listener.inbox.Take(ctx, limit)
		deliveries = slices.DeleteFunc(deliveries, func(d wire.Delivery) bool { return d.Message == nil })
		if len(deliveries) > 0 {
			return in.chunk(deliveries), nil
		}
	}
}

// Drain cancels the listens. It does not wait for the daemon, whose answer comes behind the messages that Read has yet to take.
func (in *Input) Drain(context.Context) error {
	close(in.listener.draining)
	return nil
}

// Close implements components.Source.
func (in *Input) Close(context.Context) error {
	l := in.listener
	in.listener = nil
	if l == nil {
		return nil
	}
	defer l.watching.Wait()
	l.end()
	if l.conn == nil {
		return nil
	}
	return l.conn.Close()
}
