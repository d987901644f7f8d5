package nats

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/schema"
)

var _ request.Requester = (*Connection)(nil)

// PlanRequests implements [request.Requester].
func (c *Connection) PlanRequests(p *components.Plan, given *request.Address) request.Protocol {
	request.Allow(p, "NATS", "subject", "headers")
	if c.streaming() {
		p.Fault("connection", "NATS Streaming has no requests; use a connection without cluster_id")
	}
	if given.Subject == nil {
		p.Fault("", "subject is required")
		return nil
	}
	to := address{c, given.Subject, given.Headers}
	to.plan(p)
	return func(record arrow.Record) (_ request.Send, failed []schema.RowError) {
		a := new(addressed)
		a.fill(to, record, func(row int, reason error) { failed = append(failed, schema.RowError{Row: row, Err: reason}) })
		return a.sendRequests, failed
	}
}

// RequestsReach implements [request.Requester].
func (c *Connection) RequestsReach(t *request.Transform, asker, source *components.Plan) bool {
	return (&Output{Connection: c, Subject: *t.Subject, filters: []string{filterOf(t.Subject)}}).Reaches(asker, source)
}

func (a *addressed) sendRequests(_ context.Context, pooled components.Conn, requests []request.Request, to *request.Replies) error {
	c := pooled.(*conn)
	inbox, err := c.replyInbox()
	if err != nil {
		return err
	}
	inbox.asker.Store(&asker{to, a.subjects})
	for _, r := range requests {
		err := c.nc.PublishMsg(a.message(r.Row, inbox.prefix+strconv.FormatUint(r.ID, 10), "", r.Body))
		if errors.Is(err, nats.ErrMaxPayload) {
			to.Add(r.ID, nil, fmt.Errorf("the request is over the server's limit of %d bytes", c.nc.MaxPayload()))
		} else if err != nil {
			return components.Passing(err)
		}
	}
	refusals, err := c.flush()
	if err != nil || len(refusals) == 0 {
		return err
	}
	denied, err := a.denials(refusals)
	for _, r := range requests {
		if refusal := denied[a.subjects.at(r.Row)]; refusal != nil {
			to.Add(r.ID, nil, refusal)
		}
	}
	return err
}

// replyInbox receives the replies on one connection. The last token of each one's subject is its request's id.
type replyInbox struct {
	prefix string
	asker  atomic.Pointer[asker]
}

// asker is the batch that last sent requests on a connection.
type asker struct {
	*request.Replies
	subjects texts
}

func (c *conn) replyInbox() (*replyInbox, error) {
	if c.replies == nil {
		inbox := &replyInbox{prefix: c.nc.NewInbox() + "."}
		if _, err := c.nc.Subscribe(inbox.prefix+"*", inbox.receive); err != nil {
			return nil, components.Passing(err)
		}
		c.replies = inbox
	}
	return c.replies, nil
}

func (inbox *replyInbox) receive(m *nats.Msg) {
	to := inbox.asker.Load()
	id, err := strconv.ParseUint(m.Subject[len(inbox.prefix):], 10, 64)
	unheard := len(m.Data) == 0 && m.Header.Get("Status") == "503"
	switch text := m.Header.Get("Nats-Service-Error"); { // see ADR-32 of nats-architecture-and-design
	case to == nil || err != nil:
	case unheard && to.subjects.varies():
		to.Add(id, nil, errors.New("no service subscribes to the request's subject"))
	case unheard: // it is restarting, or has not yet reconnected, and no row is to blame
		to.Fail(id, components.Passing(fmt.Errorf("no service subscribes to %s", to.subjects.at(0))))
	case text != "":
		to.Add(id, nil, fmt.Errorf("the service answered with error %.20s: %.500s", m.Header.Get("Nats-Service-Error-Code"), text))
	default:
		to.Add(id, m.Data, nil)
	}
}
