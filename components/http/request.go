package http

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/schema"
)

const (
	maxReplyBytes = 16 << 20
	firstPause    = 20 * time.Millisecond
)

var errLongReply = fmt.Errorf("the reply is over the limit of %d MiB", maxReplyBytes>>20)

// PlanRequests implements [request.Requester].
func (c *Connection) PlanRequests(p *components.Plan, to *request.Address) request.Protocol {
	for _, key := range []string{"subject", "queue", "topic"} {
		if p.Given(key) {
			p.Fault(key, "%s is not for HTTP, where a request goes to a path", key)
		}
	}
	transform := p.Component.(*request.Transform)
	t := &target{c, cmp.Or(to.Method, http.MethodPost), cmp.Or(to.Path, new(components.Template)), to.Headers, contentType(&transform.Format)}
	t.plan(p)
	return func(record arrow.Record) (request.Send, []schema.RowError) {
		filled, failed := t.fill(record)
		return (&asker{filled, transform.Timeout}).send, failed
	}
}

// RequestsReach implements [request.Requester]. No input receives HTTP requests.
func (*Connection) RequestsReach(*request.Transform, *components.Plan, *components.Plan) bool {
	return false
}

// asker sends the requests of one batch.
type asker struct {
	*addresses
	timeout time.Duration
}

func (a *asker) send(ctx context.Context, pooled components.Conn, requests []request.Request, replies *request.Replies) error {
	var unsent sync.WaitGroup
	for _, r := range requests {
		unsent.Add(1)
		sent := sync.OnceFunc(unsent.Done)
		go func() {
			defer sent()
			body, err := a.ask(ctx, pooled.(*conn), a.call(r.Row, r.Body), sent)
			switch {
			case errors.Is(err, context.DeadlineExceeded): // the transform rejects the row
			case err == nil, a.refusesRow(err), errors.Is(err, errLongReply):
				replies.Add(r.ID, body, err)
			default:
				replies.Fail(r.ID, err)
			}
		}()
	}
	unsent.Wait()
	return nil
}

// ask repeats a request after passing faults while its time lasts, since a fault of the
// whole attempt would have the rest of the batch asked again too.
func (a *asker) ask(ctx context.Context, c *conn, call call, sent func()) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lastStart := time.Now().Add(a.timeout / 2)
	startClock := sync.OnceFunc(func() {
		sent()
		timer := time.AfterFunc(a.timeout, func() { cancel(context.DeadlineExceeded) })
		context.AfterFunc(ctx, func() { timer.Stop() })
	})
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { startClock() }})
	for pause := firstPause; ; pause *= 2 {
		var body replyBody
		_, err := c.do(ctx, call, &body) //nolint:bodyclose // do has
		if err != nil && ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		wait := max(pause, c.mustWait())
		if !components.IsPassing(err) || time.Now().Add(wait).After(lastStart) {
			return body, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

type replyBody []byte

func (b *replyBody) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxReplyBytes {
		return 0, errLongReply
	}
	*b = append(*b, p...)
	return len(p), nil
}
