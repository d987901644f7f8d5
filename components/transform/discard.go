package transform

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Discard is the sink that writes nothing. The executor counts its rows.
type Discard struct{}

// Plan implements [components.Component].
func (*Discard) Plan(*components.Plan) {}

// Prune implements [components.Pruner].
func (*Discard) Prune(func(string) *schema.Used) *schema.Used { return new(schema.Used) }

// Open implements [components.Sink].
func (*Discard) Open(context.Context, *components.Run) error { return nil }

// Stage implements [components.Sink].
func (*Discard) Stage(components.Batch, *components.Output) (components.Delivery, error) {
	return components.Delivery{}, nil
}

// Close implements [components.Sink].
func (*Discard) Close(context.Context) error { return nil }
