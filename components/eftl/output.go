package eftl

import (
	"context"
	"fmt"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/codec/json"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// Output publishes rows as eFTL messages.
type Output struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The eFTL channel."`

	encoder components.Encoder
}

// Plan implements components.Component.
func (o *Output) Plan(p *components.Plan) {
	var err error
	if o.encoder, err = json.NewEncoder(p.Input, wire.Body); err != nil {
		p.Fault("from", "%w", err)
	}
}

// Open has nothing to do, since the pools own the connections.
func (o *Output) Open(context.Context, *components.Run) error { return nil }

// Stage implements components.Sink.
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	type message = outbox.Message[struct{}]
	box := &outbox.Outbox[struct{}]{Batch: batch}
	box.Encode(o.encoder, nil, nil)
	commit := func(ctx context.Context, pooled components.Conn, out *components.Output) error {
		conn := pooled.(*wire.Conn)
		box.RejectWhere(func(m *message) error {
			if m.Size > conn.MaxBody() {
				return fmt.Errorf("the message has %d bytes, and the eFTL channel takes at most %d", m.Size, conn.MaxBody())
			}
			return nil
		})
		window := box.Window(outbox.Limit{})
		confirmed, err := conn.Publish(ctx, len(window), func(i int) []byte { return window[i].Body })
		outbox.Confirm(window[:confirmed])
		if err != nil {
			return classify(err)
		}
		box.Finish(out)
		return nil
	}
	return components.Delivery{Commit: commit}, nil
}

// Close implements components.Sink.
func (o *Output) Close(context.Context) error { return nil }
