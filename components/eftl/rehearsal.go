package eftl

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec/json"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// Imitate implements [components.Imitator], for an input with a schema of the user's.
func (in *Input) Imitate(*components.Plan) (components.Imitation, bool) {
	columns, subscription := in.rows.target.Schema, in.subscription()
	if columns == nil {
		return components.Imitation{}, false
	}
	encoder, err := json.NewEncoder(columns, json.Options{EFTL: true})
	return components.Imitation{Columns: columns, Encoder: encoder, Chunk: func(first int64, bodies [][]byte) components.Chunk {
		from := &origin{events: make([]wire.Event, len(bodies))}
		for i, body := range bodies {
			number := first + int64(i)
			from.events[i] = wire.Event{Subscription: &subscription, Body: body, Seq: number, StoreID: number}
		}
		return components.Chunk{Decode: func(out *components.Output) error {
			in.rows.decode(from, out)
			return nil
		}}
	}}, err == nil
}

// Rehearse implements [components.Rehearser].
func (*Output) Rehearse(context.Context, *components.Run) (components.Rehearsal, error) {
	return components.Rehearsal{}, nil
}
