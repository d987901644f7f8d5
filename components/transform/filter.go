package transform

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Filter keeps the rows for which a condition is true.
type Filter struct {
	Where components.Expr `yaml:"where" required:"true" doc:"The condition. A row for which it is false or null is left out."`

	used *schema.Used
}

// Plan implements [components.Component].
func (f *Filter) Plan(p *components.Plan) {
	f.Where.CompilePredicate(p, p.Input)
	p.Output(p.Input)
}

// Prune implements [components.Pruner].
func (f *Filter) Prune(used func(port string) *schema.Used) *schema.Used {
	f.used = used(components.MainPort)
	return f.used.Union(f.Where.Uses())
}

// Apply implements [components.Transform].
func (f *Filter) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	rows, failed := f.Where.Select(batch.Record)
	out.Reject(batch, failed...)
	emitRows(out, components.MainPort, batch, rows, f.used)
	return nil
}

// emitRows sends on some distinct rows of a batch, without copying if they are all of them.
func emitRows(out *components.Output, port string, batch components.Batch, rows []int32, used *schema.Used) {
	switch len(rows) {
	case 0:
	case batch.Len():
		out.EmitTo(port, batch.Same())
	default:
		out.EmitTo(port, batch.Take(rows, used))
	}
}
