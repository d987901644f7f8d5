package request

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/components/internal/loop"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/schema"
)

// Types returns the transform.
func Types() []components.Type {
	return []components.Type{{
		Name: "request",
		Doc:  "Sends each row as a request over NATS, JMS, eFTL or HTTP, and adds the columns of the reply. A row without a reply is a reject.",
		New:  func() components.Component { return new(Transform) },
	}}
}

// Transform is the component request.
type Transform struct {
	Connection components.Connection `yaml:"connection" required:"true" doc:"A nats, jms, eftl or http connection."`
	Address
	outbox.Selection
	Format      components.Format  `yaml:"format" doc:"How a row becomes a request."`
	ReplyFormat *components.Format `yaml:"reply_format" doc:"How a reply is read, if not in format."`
	Schema      *arrow.Schema      `yaml:"schema" doc:"The columns of the reply, or the name of an entry under schemas."`
	Timeout     time.Duration      `yaml:"timeout" default:"5s" min:"1ms" doc:"How long to wait for each reply. It must be less than the connection's response_timeout."`
	Concurrency int                `yaml:"concurrency" default:"64" min:"1" max:"10000" doc:"The most requests that wait for their replies at once, over all executors."`

	protocol Protocol
	encoder  components.Encoder
	decoder  components.Decoder
	output   *arrow.Schema
	run      *components.Run
	slots    chan struct{}
}

var (
	_ components.Transform    = (*Transform)(nil)
	_ components.Opener       = (*Transform)(nil)
	_ components.Tuner        = (*Transform)(nil)
	_ components.CrossChecker = (*Transform)(nil)
	_ loop.Sender             = (*Transform)(nil)
	_ dryrun.Asker            = (*Transform)(nil)
)

// Plan implements [components.Component].
func (t *Transform) Plan(p *components.Plan) {
	planEncoder := t.Format.PlanEncoder
	if own, ok := t.Connection.(Formatter); ok {
		planEncoder = own.PlanEncoder
	}
	t.encoder, t.Text = t.PlanEncoder(p, planEncoder), !t.Format.Binary()
	if requester, ok := t.Connection.(Requester); ok {
		t.protocol = requester.PlanRequests(p, &t.Address)
	} else {
		p.Fault("connection", "this type of connection has no requests; use one of type nats, jms, eftl or http")
	}
	if limit := t.Connection.Settings().ResponseTimeout; t.Timeout >= limit {
		p.Fault("timeout", "a timeout of %s needs a longer response_timeout on the connection, which has %s", t.Timeout, limit)
	}
	t.slots = make(chan struct{}, t.Concurrency)
	t.planReply(p)
}

func (t *Transform) planReply(p *components.Plan) {
	in, earlier := components.Input{Schema: t.Schema}, len(p.Faults)
	newDecoder := cmp.Or(t.ReplyFormat, &t.Format).PlanDecoder(p, &in)
	for i := earlier; i < len(p.Faults) && t.ReplyFormat != nil; i++ {
		p.Faults[i].Key = strings.Replace(p.Faults[i].Key, "format", "reply_format", 1)
	}
	if in.Schema == nil {
		p.Fault("", "schema is required: list the columns of the reply, as in schema: {ok: boolean}")
		return
	}
	if own, ok := t.Connection.(Formatter); ok {
		newDecoder = own.NewDecoder
	}
	var err error
	t.decoder, err = newDecoder(in.Target(p))
	if err != nil {
		p.Fault("schema", "%w", err)
	}
	for _, field := range in.Schema.Fields() {
		if _, err := schema.Find(p.Input.Fields(), field.Name); err == nil {
			p.Fault("schema", "the input has a column %q too; leave it out of schema, or rename it in a map", field.Name)
		}
	}
	t.output = schema.Of(append(p.Input.Fields(), in.Schema.Fields()...)...)
	p.Output(t.output)
}

// CrossCheck refuses requests that must come back as rows, each of which would make another.
func (t *Transform) CrossCheck(p *components.Plan, all []*components.Plan) {
	if in := loop.Entry(p, all); in != nil {
		p.Fault("", "%s would read each of these requests, so they would go round for ever; send them elsewhere, or narrow that input", in.Name)
	}
}

// Reaches implements [loop.Sender].
func (t *Transform) Reaches(asker, source *components.Plan) bool {
	return t.protocol != nil && t.Connection.(Requester).RequestsReach(t, asker, source)
}

// Traits keeps batches small, since a batch holds all its replies, and is asked again as a whole after a fault.
func (t *Transform) Traits() components.Traits {
	return components.Traits{MaxBatchRows: max(1024, t.Concurrency)}
}

// Open implements [components.Opener].
func (t *Transform) Open(_ context.Context, run *components.Run) error {
	t.run = run
	return nil
}

// Close has nothing to do, since the pools own the connections.
func (t *Transform) Close(context.Context) error { return nil }

// Apply implements [components.Transform].
func (t *Transform) Apply(ctx context.Context, batch components.Batch, out *components.Output) error {
	box, send, requests := t.encode(batch)
	replies, err := t.ask(ctx, send, requests)
	if err == nil {
		t.emit(box, t.decoder, requests, replies, out)
	}
	return err
}

// box keeps the rejects of a batch.
type box = outbox.Outbox[struct{}]

func (t *Transform) encode(batch components.Batch) (*box, Send, []Request) {
	b := &box{Batch: batch}
	send, failed := t.protocol(batch.Record)
	for _, failure := range failed {
		b.RejectRow(failure.Row, failure.Err)
	}
	b.Encode(t.encoder, nil, outbox.Apart)
	requests := make([]Request, 0, len(b.Messages))
	for _, m := range b.Window(outbox.Limit{}) {
		requests = append(requests, Request{Row: m.Row, Body: m.Body})
	}
	return b, send, requests
}

// emit passes on the rows whose reply holds exactly one row, and rejects the others.
func (t *Transform) emit(b *box, decoder components.Decoder, requests []Request, replies []reply, out *components.Output) {
	bodies, rows := make([][]byte, 0, len(replies)), make([]int32, 0, len(replies))
	for i, reply := range replies {
		if reply.refusal != nil {
			b.RejectRow(int(requests[i].Row), reply.refusal)
		} else {
			bodies, rows = append(bodies, reply.body), append(rows, requests[i].Row)
		}
	}
	decoded := decoder.Decode(bodies)
	defer decoded.Record.Release()
	for _, bad := range decoded.Rejects {
		b.RejectRow(int(rows[bad.Row]), fmt.Errorf("the reply %s: %w", schema.Quote(bodies[bad.Row]), bad.Err))
	}
	answers := components.Batch{Record: decoded.Record, Units: decoded.Units}
	kept, picked := make([]int32, 0, len(rows)), make([]int32, 0, len(rows))
	next := 0
	for unit, row := range rows {
		first := next
		for next < answers.Len() && answers.Unit(next) == unit {
			next++
		}
		if next-first == 1 {
			kept, picked = append(kept, row), append(picked, int32(first))
		} else {
			b.RejectRow(int(row), fmt.Errorf("the reply holds %d rows, and must hold one", next-first))
		}
	}
	added := schema.TakeRecord(decoded.Record, picked, nil)
	defer added.Release()
	t.extend(b.Batch, kept, added.Columns(), out)
	b.Finish(out)
}

// extend emits some rows of a batch with further columns.
func (t *Transform) extend(batch components.Batch, rows []int32, added []arrow.Array, out *components.Output) {
	if len(rows) == 0 {
		return
	}
	if len(rows) < batch.Len() {
		batch = batch.Take(rows, nil)
		defer batch.Record.Release()
	}
	out.Emit(batch.With(array.NewRecord(t.output, slices.Concat(batch.Record.Columns(), added), int64(len(rows)))))
}
