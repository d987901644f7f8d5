package request

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jobrun/jobrun/components"
)

// exchange is one attempt to have a batch's requests answered.
type exchange struct {
	*Transform
	send      Send
	requests  []Request
	deadlines []time.Time // of the requests that have been sent
	replies   *Replies
	oldest    int // no request before this one is waiting
}

// ask returns a reply or a refusal for each request.
func (t *Transform) ask(ctx context.Context, send Send, requests []Request) ([]reply, error) {
	x := &exchange{Transform: t, send: send, requests: requests, replies: newReplies(len(requests), t.slots)}
	for i := range requests {
		requests[i].ID = x.replies.firstID + uint64(i)
	}
	for len(x.deadlines) < len(requests) {
		// The wait for a slot must not count against the time for which a connection may be borrowed.
		select {
		case t.slots <- struct{}{}:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		x.replies.expect(requests[len(x.deadlines):][:1])
		if err := t.run.Borrow(ctx, func(conn components.Conn) error { return x.round(ctx, conn) }); err != nil {
			for _, request := range requests[x.oldest:] {
				x.replies.Add(request.ID, nil, err) // which frees its slot
			}
			return nil, err
		}
	}
	return x.replies.list, nil
}

// round sends the next request, which has its slot, and further ones as slots come free. It returns once none is waiting.
// A connection is lent for response_timeout at most, so it stops sending in good time.
func (x *exchange) round(ctx context.Context, conn components.Conn) error {
	sendUntil := time.Now().Add((x.Connection.Settings().ResponseTimeout - x.Timeout) / 2)
	alarm := time.NewTimer(x.Timeout)
	defer alarm.Stop()
	for ready := 1; ; ready = 0 {
		unsent := x.requests[len(x.deadlines):]
		for time.Now().Before(sendUntil) && ready < len(unsent) && x.trySlot() {
			ready++
		}
		if err := x.start(ctx, conn, unsent[:ready]); err != nil {
			return err
		}
		var fault error
		x.oldest, fault = x.replies.firstWaiting(x.oldest, len(x.deadlines))
		if fault != nil || x.oldest == len(x.deadlines) {
			return fault
		}
		alarm.Reset(time.Until(x.deadlines[x.oldest]))
		select {
		case <-x.replies.arrived:
		case <-ctx.Done():
			return context.Cause(ctx)
		case now := <-alarm.C:
			if !conn.Alive() {
				return components.Passing(errors.New("the connection was lost while requests were waiting for their replies"))
			}
			x.expire(now)
		}
	}
}

func (x *exchange) trySlot() bool {
	select {
	case x.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

// start sends requests. Their time runs from when the server has them, so that a slow connection causes no reject.
func (x *exchange) start(ctx context.Context, conn components.Conn, requests []Request) error {
	if len(requests) == 0 {
		return nil
	}
	x.replies.expect(requests)
	if err := x.send(ctx, conn, requests, x.replies); err != nil {
		return err
	}
	deadline := time.Now().Add(x.Timeout)
	for range requests {
		x.deadlines = append(x.deadlines, deadline)
	}
	return nil
}

func (x *exchange) expire(now time.Time) {
	late := x.errTimeout()
	for i := x.oldest; i < len(x.deadlines) && !x.deadlines[i].After(now); i++ {
		x.replies.Add(x.requests[i].ID, nil, late)
	}
}

func (t *Transform) errTimeout() error {
	return fmt.Errorf("no reply came within %s (timeout)", t.Timeout)
}
