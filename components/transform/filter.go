package transform

import (
	"context"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// Filter keeps the rows for which a condition is true.
type Filter struct {
	Where components.Expr `yaml:"where" required:"true" doc:"The condition. A row for which it is false or null is left out."`

	used *schema.Used
	// inRange is nil unless the condition is sound.
	inRange expr.RangeTest
}

// Plan implements [components.Component].
func (f *Filter) Plan(p *components.Plan) {
	if f.Where.CompilePredicate(p, p.Input) {
		f.inRange, _ = expr.CompileRangeTest(f.Where.Text, p.Scope(p.Input)) // the text has just compiled
	}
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

// Condition lets the source before the filter leave out rows.
func (f *Filter) Condition() codec.Filter {
	if f.inRange == nil || f.Where.Random() {
		return nil
	}
	return condition{f}
}

type condition struct{ *Filter }

func (c condition) Uses() *schema.Used                    { return c.Where.Uses() }
func (c condition) MayKeep(least, most arrow.Record) bool { return c.inRange(least, most) }

func (c condition) Keep(record arrow.Record) []int32 {
	rows, failed := c.Where.Select(record)
	for _, failure := range failed {
		rows = append(rows, int32(failure.Row))
	}
	if failed != nil {
		slices.Sort(rows)
	}
	return rows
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
