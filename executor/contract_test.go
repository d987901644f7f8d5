package executor_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
)

// ask is a transform that uses a server, which fails it every third time after it has emitted.
type ask struct {
	Connection *fakeServer `yaml:"connection"`
	bed        *bed
	run        *components.Run
	calls      atomic.Int64
}

func (*ask) Plan(p *components.Plan) { p.Output(p.Input) }

func (a *ask) Open(_ context.Context, run *components.Run) error {
	a.run = run
	_, err := run.Epoch()
	return err
}

func (a *ask) Apply(ctx context.Context, batch components.Batch, out *components.Output) error {
	return a.run.Borrow(ctx, func(components.Conn) error {
		out.Emit(batch.Same())
		if a.calls.Add(1)%3 == 1 {
			return components.Passing(errors.New("no answer"))
		}
		return nil
	})
}

func (a *ask) Close(context.Context) error {
	a.bed.note("close transform")
	return nil
}

func TestATransformOpensBorrowsAndIsRetried(t *testing.T) {
	b := newBed(t)
	report := b.run(`
components:
  in: {type: numbers, rows: 100}
  asked: {type: ask, from: in, connection: {type: fake}}
  out: {type: keep, from: asked}`, executor.ExitOK)
	b.expectRows("out", counting(100))
	if last := b.events[len(b.events)-1]; report.Components["asked"].Retries == 0 || last != "close transform" {
		t.Errorf("%d retries, and the events %q", report.Components["asked"].Retries, b.events)
	}
}

// careless acknowledges its messages, whatever it has declared.
type careless struct {
	components.Source
	guarantee components.Guarantee
}

func (c careless) Delivers() components.Delivers { return components.Delivers{Guarantee: c.guarantee} }

func (c careless) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	chunk, err := c.Source.Read(ctx, limit)
	chunk.Ack = func(context.Context) error { panic("acknowledged") }
	return chunk, err
}

func TestASourceCannotAcknowledgeWithoutDeclaringIt(t *testing.T) {
	for guarantee, want := range map[components.Guarantee]string{
		0: "must give a Guarantee", components.Ends: "cannot acknowledge", components.Replayable: "needs a Save method",
	} {
		b := newBed(t)
		job, err := executor.Load("job.yaml", executor.Options{
			Text: []byte("components: {in: {type: careless}, out: {type: keep, from: in}}"), StateDir: b.stateDir,
			Types: []components.Type{
				{Name: "careless", New: func() components.Component { return &careless{&numbers{bed: b, Rows: 5}, guarantee} }},
				{Name: "keep", New: func() components.Component { return &keep{bed: b} }},
			},
		})
		if err == nil {
			_, err = job.Run(t.Context())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("guarantee %d: got %v", guarantee, err)
		}
	}
}
