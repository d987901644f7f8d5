package eftl

import (
	"context"
	"fmt"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec/json"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

// Output publishes rows as eFTL messages.
type Output struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The eFTL channel."`

	encoder components.Encoder
}

// Plan implements components.Component.
func (o *Output) Plan(p *components.Plan) {
	var err error
	if o.encoder, err = json.NewEncoder(p.Input, json.Options{EFTL: true}); err != nil {
		p.Fault("from", "%w", err)
	}
}

// Open has nothing to do, since the pools own the connections.
func (o *Output) Open(context.Context, *components.Run) error { return nil }

// Stage implements components.Sink.
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	var messages components.Messages
	out.Reject(batch, o.encoder.Encode(batch.Record, &messages)...)
	next := 0 // the first message that is not confirmed
	var oversize []schema.RowError
	commit := func(ctx context.Context, pooled components.Conn, out *components.Output) error {
		conn := pooled.(*wire.Conn)
		for next < len(messages.Ends) {
			end := next
			for end < len(messages.Ends) && len(messages.At(end)) <= conn.MaxBody() {
				end++
			}
			if end == next {
				err := fmt.Errorf("the message has %d bytes, and the eFTL channel takes at most %d", len(messages.At(next)), conn.MaxBody())
				oversize = append(oversize, schema.RowError{Row: int(messages.Rows[next]), Err: err})
				next++
				continue
			}
			confirmed, err := conn.Publish(ctx, end-next, func(i int) []byte { return messages.At(next + i) })
			if next += confirmed; err != nil {
				return classify(err)
			}
		}
		out.Reject(batch, oversize...)
		return nil
	}
	return components.Delivery{Commit: commit}, nil
}

// Close implements components.Sink.
func (o *Output) Close(context.Context) error { return nil }
