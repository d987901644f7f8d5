package jms

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/internal/wake"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

var _ request.Requester = (*Connection)(nil)

// PlanRequests implements [request.Requester]. Requests are not persistent, since their sender does not outlive the broker's restart.
func (c *Connection) PlanRequests(p *components.Plan, to *request.Address) request.Protocol {
	request.Allow(p, "JMS", "queue", "topic", "headers")
	if c.Embedded() {
		p.Fault("connection", "the embedded JMS endpoint answers no requests; give the url of a broker")
	}
	o := &Output{Connection: c, Queue: to.Queue, Topic: to.Topic, Headers: to.Headers}
	o.planHeaders(p)
	if o.headers.names[correlationIDField] {
		p.Fault("headers", "a request sets its own correlation id, by which it finds the reply")
	}
	kind := mq.Bytes
	if to.Text {
		kind = mq.Text
	}
	return func(record arrow.Record) (request.Send, []schema.RowError) {
		box := &messageBox{Batch: components.Batch{Record: record}}
		r := &requests{sender: o, headers: o.headers.forRows(box), kind: kind}
		return r.send, box.Rejects()
	}
}

// RequestsReach implements [request.Requester].
func (c *Connection) RequestsReach(t *request.Transform, asker, source *components.Plan) bool {
	return (&Output{Connection: c, Queue: t.Queue, Topic: t.Topic}).Reaches(asker, source)
}

// requests sends those of one batch, as an output would.
type requests struct {
	sender  *Output
	headers rowHeaders
	kind    mq.Kind
}

func (r *requests) send(ctx context.Context, pooled components.Conn, list []request.Request, to *request.Replies) error {
	conn := pooled.(mq.Session)
	queue, err := r.sender.Connection.replyQueue(ctx, conn)
	if err != nil {
		return classify(fmt.Errorf("making a temporary queue for replies: %w", err))
	}
	queue.mu.Lock()
	queue.to = to
	queue.mu.Unlock()

	d := &delivery{sink: r.sender}
	headers, ids := make([]mq.Header, len(list)), make([]byte, 0, 20*len(list))
	for i, next := range list {
		start := len(ids)
		ids = strconv.AppendUint(ids, next.ID, 10)
		headers[i] = *r.headers.of(int(next.Row))
		headers[i].ReplyTo, headers[i].CorrelationID = queue.name, ids[start:]
		d.box.Add(i, i+1, next.Body, envelope{&headers[i], r.kind})
	}
	d.box.RejectWhere(r.sender.finish)
	r.sender.limits.reject(&d.box, conn)
	if err := d.probe(ctx, conn, r.sender.limits.unprobedSizes(d.box.Window(outbox.Limit{}))); err != nil {
		return err
	}
	if err := d.commit(ctx, conn, new(components.Output)); err != nil {
		return err
	}
	for _, refused := range d.box.Rejects() {
		to.Add(list[refused.Row].ID, nil, refused.Err)
	}
	return nil
}

// replyQueues has the temporary queue of each pooled connection that has sent requests.
type replyQueues struct {
	mu     sync.Mutex
	queues map[mq.Session]*replyQueue
}

type replyQueue struct {
	protocol protocol
	name     []byte
	arrived  wake.Signal
	room     []byte // belongs to the goroutine that reads the connection

	mu             sync.Mutex
	to             *request.Replies
	unacknowledged []mq.Incoming
}

func (c *Connection) replyQueue(ctx context.Context, conn mq.Session) (*replyQueue, error) {
	known := &c.replyQueues
	known.mu.Lock()
	q := known.queues[conn]
	known.mu.Unlock()
	if q != nil {
		return q, nil
	}
	q = &replyQueue{protocol: c.protocol, arrived: wake.New()}
	subscription, name, err := conn.SubscribeToReplies(ctx, q.receive)
	if err != nil {
		return nil, err
	}
	q.name = []byte(name)
	go q.acknowledge(conn, subscription)

	known.mu.Lock()
	defer known.mu.Unlock()
	if known.queues == nil {
		known.queues = map[mq.Session]*replyQueue{}
	}
	maps.DeleteFunc(known.queues, func(other mq.Session, _ *replyQueue) bool { return !other.Alive() })
	known.queues[conn] = q
	return q, nil
}

var errReplyKind = errors.New("the reply is not a TextMessage, a BytesMessage or, over OpenWire, a MapMessage")

func (q *replyQueue) receive(m mq.Incoming) {
	q.mu.Lock()
	to := q.to
	q.unacknowledged = append(q.unacknowledged, m)
	q.mu.Unlock()
	q.arrived.Send()

	var h mq.Header
	q.room, _ = q.protocol.readHeader(m.Head, &h, q.room[:0]) // it gives what it can
	id, err := strconv.ParseUint(string(h.CorrelationID), 10, 64)
	switch {
	case to == nil || err != nil:
	case m.Kind == mq.Text || m.Kind == mq.Bytes:
		to.Add(id, m.Body, nil)
	case m.Kind == mq.Map:
		to.Add(id, mq.AppendJSON(nil, m.Body, true), nil)
	default:
		to.Add(id, nil, errReplyKind)
	}
}

// acknowledge keeps the broker's window open until the connection ends. The goroutine that reads must not wait to write.
func (q *replyQueue) acknowledge(conn mq.Session, subscription mq.Subscription) {
	for {
		select {
		case <-conn.Done():
			return
		case <-q.arrived:
		}
		q.mu.Lock()
		messages := q.unacknowledged
		q.unacknowledged = nil
		q.mu.Unlock()
		if len(messages) > 0 {
			_ = subscription.Ack(context.Background(), messages) // a fault ends the connection
		}
	}
}
