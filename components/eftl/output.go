package eftl

import (
	"context"
	"fmt"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// Output publishes rows as eFTL messages.
type Output struct {
	Connection *Connection          `yaml:"connection" required:"true" doc:"The eFTL channel."`
	InReplyTo  *components.Template `yaml:"in_reply_to" doc:"Sends each row as the reply to a request. It is the request's metadata item reply, as in {{reply}}."`
	outbox.Selection

	encoder components.Encoder
}

// Plan implements components.Component.
func (o *Output) Plan(p *components.Plan) {
	o.encoder = o.PlanEncoder(p, o.Connection.PlanEncoder)
	if o.InReplyTo != nil && o.InReplyTo.Compile(p) && o.InReplyTo.Fixed() {
		p.Fault("in_reply_to", `each request has its own address; read it with metadata: {reply: reply}, and write "{{reply}}" here`)
	}
}

// Open has nothing to do, since the pools own the connections.
func (o *Output) Open(context.Context, *components.Run) error { return nil }

// Stage implements components.Sink.
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	d := &delivery{replies: o.InReplyTo != nil}
	d.Reset(batch)
	d.Encode(o.encoder, nil, nil)
	if d.replies {
		addresses, failed := o.InReplyTo.Fill(batch.Record, nil, nil)
		for _, failure := range failed {
			d.RejectRow(failure.Row, failure.Err)
		}
		d.RejectWhere(func(m *message) (err error) {
			m.Meta, err = wire.ParseReply(addresses.At(int(m.Row)))
			return err
		})
	}
	return components.Delivery{Commit: d.commit}, nil
}

type message = outbox.Message[wire.Reply]

type delivery struct {
	outbox.Outbox[wire.Reply]
	replies bool
}

func (d *delivery) commit(ctx context.Context, pooled components.Conn, out *components.Output) error {
	conn := pooled.(*wire.Conn)
	if err := conn.CheckRequests(); err != nil && d.replies {
		return err
	}
	d.RejectWhere(func(m *message) error { return checkSize(conn, m.Size+m.Meta.Overhead()) })
	window := d.Window(outbox.Limit{})
	confirmed, err := conn.Publish(ctx, len(window), func(i int) ([]byte, wire.Reply) { return window[i].Body, window[i].Meta })
	outbox.Confirm(window[:confirmed])
	if err == nil {
		d.Finish(out)
	}
	return classify(err)
}

func checkSize(conn *wire.Conn, size int) error {
	if size > conn.MaxBody() {
		return fmt.Errorf("the message has %d bytes, and the eFTL channel takes at most %d", size, conn.MaxBody())
	}
	return nil
}

// Close implements components.Sink.
func (o *Output) Close(context.Context) error { return nil }
