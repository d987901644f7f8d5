package nats

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wake"
)

// coreInput reads a subject of core NATS, which neither waits for a reader nor delivers again.
type coreInput struct {
	in      *Input
	current *subscription
}

// subscription is a core input's life on one connection.
type subscription struct {
	conn *conn
	subs []*nats.Subscription
	run  *components.Run
	// arrivals is a channel because the client discards its own queues when a connection is lost.
	// It bounds only the count, so pump moves the messages on to the inbox, which bounds bytes.
	arrivals chan *nats.Msg
	inbox    *components.Inbox[message]
	finish   wake.Signal // tells pump that no more will arrive
	pumping  sync.WaitGroup

	// Of the messages that arrived, pump has taken these, and found no room in the inbox for those.
	taken, shed int64
	// overflow counts those that found no room in arrivals, and reported those that the run knows to be lost.
	overflow, reported int64
}

func (c *coreInput) Open(ctx context.Context, run *components.Run) error {
	conn, err := c.in.Connection.dial(ctx, "", false)
	if err != nil {
		return err
	}
	s := &subscription{
		conn: conn, run: run, arrivals: make(chan *nats.Msg, 1<<16), finish: wake.New(),
		inbox: components.NewInbox[message](math.MaxInt, int(c.in.Buffer)),
	}
	if err := s.subscribe(c.in.Subjects, c.in.QueueGroup); err != nil {
		conn.Close()
		return fmt.Errorf("subscribing to %s: %w", c.in.subject(), err)
	}
	s.pumping.Go(s.pump)
	c.current = s
	return nil
}

func (s *subscription) subscribe(subjects []string, group string) error {
	for _, subject := range subjects {
		sub, err := s.conn.nc.ChanQueueSubscribe(subject, group, s.arrivals)
		if err != nil {
			return components.Passing(err)
		}
		s.subs = append(s.subs, sub)
	}
	refusals, err := s.conn.flush()
	if len(refusals) > 0 {
		return refusals[0]
	}
	return err
}

func (s *subscription) pump() {
	var end error
	for end == nil {
		select {
		case m := <-s.arrivals:
			s.keep(m)
		case <-s.conn.refused: // the server's permissions were reloaded
			end = s.conn.refusal()
		case <-s.finish:
			end = io.EOF
		case <-s.conn.life.Done():
			end = context.Cause(s.conn.life)
			s.run.Dropped(1, "the connection was lost, and core NATS does not keep what is published meanwhile")
		}
		waiting := len(s.arrivals)
		for range waiting {
			s.keep(<-s.arrivals)
		}
		if waiting > cap(s.arrivals)/2 {
			overflow := 0
			for _, sub := range s.subs {
				dropped, _ := sub.Dropped()
				overflow += dropped
			}
			s.overflow = max(s.overflow, int64(overflow))
		}
		s.reportDrops()
	}
	s.inbox.End(end)
}

func (s *subscription) keep(msg *nats.Msg) {
	m := message{Msg: msg}
	if !s.inbox.Offer(m, m.memory()) {
		s.shed++
	}
	s.taken++
}

func (s *subscription) reportDrops() {
	if lost := s.shed + s.overflow; lost > s.reported {
		s.run.Dropped(lost-s.reported, "the job is slower than the publishers and its buffer is full")
		s.reported = lost
	}
}

func (c *coreInput) read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	messages, err := c.current.inbox.Take(ctx, limit)
	if err != nil {
		return components.Chunk{}, err
	}
	return c.in.Chunk(messages), nil
}

// Drain unsubscribes, and waits for what the server had sent before it knew.
func (c *coreInput) Drain(context.Context) error {
	s := c.current
	var err error
	for _, sub := range s.subs {
		err = cmp.Or(err, sub.Drain())
	}
	if err != nil || s.conn.nc.FlushTimeout(s.conn.timeout) != nil {
		s.conn.Close() // which pump counts as a gap
		s.pumping.Wait()
		return nil
	}
	s.finish.Send()
	s.pumping.Wait()
	s.overflow = int64(s.conn.nc.Stats().InMsgs) - s.taken // a closed subscription no longer tells
	s.reportDrops()
	return nil
}

func (c *coreInput) Close(context.Context) error {
	if s := c.current; s != nil {
		s.finish.Send()
		s.pumping.Wait()
		c.current = nil
		return s.conn.Close()
	}
	return nil
}
