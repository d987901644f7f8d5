package executor_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

// copies gives each number n the rows 10n, 10n+1 and so on. With in_parts it emits only a few in each call.
type copies struct {
	Times   int  `yaml:"times"`
	InParts bool `yaml:"in_parts"`
	bed     *bed
}

func (*copies) Plan(p *components.Plan) { p.Output(p.Input) }

func (c *copies) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	return c.emit(batch, 0, out)
}

func (c *copies) emit(batch components.Batch, start int, out *components.Output) error {
	end := batch.Len() * c.Times
	if next := start + 1 + rand.IntN(7); c.InParts && next < end {
		end = next
		out.Rest = &components.Rest{Batch: batch, Row: end / c.Times, Emit: func(out *components.Output) error { return c.emit(batch, end, out) }}
	}
	var values []int64
	var rows []int32
	for i := start; i < end; i++ {
		values = append(values, 10*schema.Values[int64](batch.Record.Column(0))[i/c.Times]+int64(i%c.Times))
		rows = append(rows, int32(i/c.Times))
	}
	out.Emit(batch.Derive(c.bed.record(values), rows))
	return nil
}

func TestRowsAndIDsAreTheSameWhenATransformEmitsInParts(t *testing.T) {
	for name, graph := range map[string]string{
		"in a row": `
  a: {type: copies, from: in, times: 5, in_parts: %[1]t}
  b: {type: copies, from: a, times: 3, in_parts: %[1]t}
  out: {type: keep, from: b}`,
		"on routes that meet": `
  split: {type: parity, from: in}
  a: {type: copies, from: split.even, times: 5, in_parts: %[1]t}
  b: {type: copies, from: in, times: 4, in_parts: %[1]t}
  again: {type: parity, from: [split.odd, b]}
  out: {type: keep, from: [again.odd, a, in, again.even]}`,
		"around a step": `
  a: {type: copies, from: in, times: 9, in_parts: %[1]t}
  sum: {type: total, from: a}
  b: {type: copies, from: sum, times: 9, in_parts: %[1]t}
  out: {type: keep, from: b}`,
	} {
		t.Run(name, func(t *testing.T) {
			whole, parts := newBed(t), newBed(t)
			job := "components:\n  in: {type: numbers, rows: 300}" + graph
			whole.run(fmt.Sprintf(job, false), executor.ExitOK)
			parts.run(fmt.Sprintf(job, true), executor.ExitOK)
			parts.expectRows("out", whole.rows("out"))
			if len(whole.ids) == 0 || !slices.Equal(parts.ids, whole.ids) {
				t.Errorf("the ids differ:\n%v\nwant\n%v", parts.ids[:40], whole.ids[:40])
			}
		})
	}
}

func TestAFailureBetweenPartsAcknowledgesNothingOfTheirChunk(t *testing.T) {
	b := newBed(t)
	b.beforeCommit = func(_ context.Context, _ string, rows []string) error {
		if slices.Contains(rows, "508") {
			return fmt.Errorf("no room for %s", rows)
		}
		return nil
	}
	b.run(`
components:
  in: {type: numbers, rows: 300, stream: true}
  a: {type: copies, from: in, times: 9, in_parts: true}
  out: {type: keep, from: a}`, executor.ExitFailed)
	if acked := b.acked.Load(); acked > 50 {
		t.Errorf("%d rows were acknowledged", acked)
	}
}
