package http

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/state"
)

// Output sends rows, one request after another.
type Output struct {
	Connection *Connection                         `yaml:"connection" required:"true" doc:"The http connection."`
	Method     string                              `yaml:"method" default:"POST" enum:"POST,PUT,PATCH,DELETE" doc:"The method. DELETE sends no body."`
	Path       components.Template                 `yaml:"path" doc:"What follows the connection's url. Each {{EXPR}} is filled in and escaped."`
	Headers    components.Map[components.Template] `yaml:"headers" doc:"Headers and their templates. A row whose value is null goes without that header."`
	outbox.Selection
	Format    components.Format `yaml:"format" doc:"How a row becomes a body."`
	BatchRows int               `yaml:"batch_rows" min:"1" max:"100000" doc:"Sends up to this many rows in each request, as a JSON array. Without it, each row is a request."`

	target  target
	encoder components.Encoder
	// job and name go into idempotency keys.
	job, name string
	run       *components.Run
	epoch     string
}

const (
	// requestsPerTask keeps tasks short, since retry_for and drain_timeout count for a whole one.
	requestsPerTask = 50
	maxArrayBytes   = 4 << 20
)

// Plan implements [components.Component].
func (o *Output) Plan(p *components.Plan) {
	o.job, o.name, o.encoder = p.Job.Name, p.Name, o.PlanEncoder(p, o.Format.PlanEncoder)
	o.target = target{o.Connection, o.Method, &o.Path, o.Headers, contentType(&o.Format)}
	o.target.plan(p)
	if o.BatchRows > 0 && (o.target.contentType != "application/json" || o.Method == http.MethodDelete) {
		p.Fault("batch_rows", "batch_rows makes a JSON array, so it needs that format and a method with a body")
	}
}

// Traits implements [components.Tuner]. Each request has its own time limit, so the sink borrows its connections itself.
func (o *Output) Traits() components.Traits {
	traits := components.Traits{Concurrent: true, HoldsConnection: true}
	if !o.Format.Traits().ManyRows {
		traits.PacedRows = requestsPerTask * max(o.BatchRows, 1)
	}
	return traits
}

// Open implements [components.Sink].
func (o *Output) Open(_ context.Context, run *components.Run) (err error) {
	o.run = run
	o.epoch, err = run.Epoch()
	return err
}

// OpenDry implements [dryrun.Sink].
func (*Output) OpenDry(context.Context, *components.Run) (dryrun.Mode, error) {
	return dryrun.Mode{}, nil
}

// Close implements [components.Sink].
func (*Output) Close(context.Context) error { return nil }

// message has the id of its first row.
type message = outbox.Message[[]byte]

// Stage implements [components.Sink].
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	box := &outbox.Outbox[[]byte]{Batch: batch}
	to, failed := o.target.fill(batch.Record)
	for _, failure := range failed {
		box.RejectRow(failure.Row, failure.Err)
	}
	box.Encode(o.encoder, nil, to.same)
	ids := components.RowIDs{Batch: batch}
	for i := range box.Messages {
		m := &box.Messages[i]
		m.Meta = ids.Append(nil, int(m.Row))
		if len(m.Meta) == 0 { // the input cannot tell its rows apart, so the key holds only within this run
			m.Meta = []byte(rand.Text())
		}
	}
	return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, out *components.Output) error {
		err := o.run.Borrow(ctx, func(c components.Conn) error {
			return box.Send(outbox.Limit{Messages: max(o.BatchRows, 1), Bytes: maxArrayBytes}, func(window []*message) error {
				end := 1
				for end < len(window) && to.same(window[0].Row, window[end].Row) {
					end++
				}
				return o.send(ctx, c.(*conn), box, to, window[:end])
			})
		})
		if err == nil {
			box.Finish(out)
		}
		return err
	}}, nil
}

// send makes one request. If the server refuses several rows together, it halves them until it has found the bad ones.
func (o *Output) send(ctx context.Context, c *conn, box *outbox.Outbox[[]byte], to *addresses, messages []*message) error {
	request := to.call(messages[0].Row, o.body(messages))
	if request.header.Get("Idempotency-Key") == "" {
		key := sha256.New()
		fmt.Fprintf(key, "%s\x00%s\x00%s\x00%s\x00%s", o.job, o.name, o.epoch, request.address, request.body)
		for _, m := range messages {
			fmt.Fprintf(key, "\x00%s", m.Meta)
		}
		request.header.Set("Idempotency-Key", fmt.Sprintf("%x", key.Sum(nil)[:16]))
	}
	_, err := c.do(ctx, request, io.Discard) //nolint:bodyclose // do has
	switch half := len(messages) / 2; {
	case err == nil:
		outbox.Confirm(messages)
	case !o.target.refusesRow(err):
		return err
	case half == 0:
		box.Reject(messages[0], err)
	default:
		if err := o.send(ctx, c, box, to, messages[:half]); err != nil {
			return err
		}
		return o.send(ctx, c, box, to, messages[half:])
	}
	return nil
}

func (o *Output) body(messages []*message) []byte {
	if o.BatchRows == 0 {
		return messages[0].Body
	}
	body := []byte{'['}
	for _, m := range messages {
		body = append(append(body, m.Body...), ',')
	}
	body[len(body)-1] = ']'
	return body
}

// UseFirstNames comes before Open. Requests keep their idempotency keys when the output is renamed.
func (o *Output) UseFirstNames(first state.FirstNames) { o.name = first.Of(o.name) }
