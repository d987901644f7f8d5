package eftl

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/internal/codec/json"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// Simulate implements [dryrun.Simulator], for an input with a schema of the user's.
func (in *Input) Simulate(*components.Plan) (dryrun.Simulation, bool) {
	columns, subscription := in.rows.target.Schema, in.subscription()
	if columns == nil {
		return dryrun.Simulation{}, false
	}
	encoder, err := json.NewEncoder(columns, wire.Body)
	return dryrun.Simulation{Columns: columns, Encoder: encoder, Chunk: func(first int64, bodies [][]byte) components.Chunk {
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

// OpenDry implements [dryrun.Sink].
func (*Output) OpenDry(context.Context, *components.Run) (dryrun.Mode, error) {
	return dryrun.Mode{}, nil
}

// Preview implements jobfile.Previewer. A preview sees only what is published while it runs.
func (in *Input) Preview() []string {
	in.previewing, in.Connection.UniqueID = true, true
	in.Durable, in.DurableType, in.DurableKey = "", "", ""
	return []string{"durable", "durable_type", "durable_key"}
}
