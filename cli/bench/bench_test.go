package bench

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBottleneckNamesWhatWasSaturated(t *testing.T) {
	type times = executor.ComponentReport
	for want, test := range map[string]struct {
		in, work, out times
		cores, queued float64
		paced         int
	}{
		"the CPU, with 3.8 of 4 cores in use; the largest share is that of work": {work: times{BusySeconds: 1.5}, out: times{SerialSeconds: 0.9}, cores: 3.8},
		"the CPU, of which other programs left it 1.0":                           {work: times{BusySeconds: 1.9}, cores: 1, queued: 3.5},
		"the executors, busy for 95% of the run, mostly in work; the job has 2":  {in: times{BusySeconds: 0.4}, work: times{BusySeconds: 1.5}, cores: 2},
		"out, which was writing or waiting for confirmation for 90% of the run":  {work: times{BusySeconds: 1.2}, out: times{SerialSeconds: 0.9}, cores: 1},
		"work, which was working on one batch at a time for 80%":                 {work: times{SerialSeconds: 0.8}, cores: 1},
		"work, which holds rows back":                                            {work: times{BusySeconds: 1.9}, paced: 10},
		"in, which got no messages faster":                                       {in: times{BusySeconds: 0.1, BlockedSeconds: 0.1}},
		"none for the whole run":                                                 {in: times{BusySeconds: 0.1, BlockedSeconds: 0.9}},
	} {
		test.out.Role = "sink"
		source := &jobfile.Node{Name: "in", Delivers: components.Delivers{Guarantee: components.AtMostOnce}}
		r := &run{
			seconds: 1, cores: test.cores, queuedCores: test.queued,
			graph:  &executor.Graph{Sources: []*jobfile.Node{source}, Nodes: []*jobfile.Node{source, {Name: "work", Traits: components.Traits{PacedRows: test.paced}}}},
			report: &executor.Report{Order: []string{"in", "work", "out"}, Components: map[string]times{"in": test.in, "work": test.work, "out": test.out}},
		}
		if got := bottleneck(&Case{Executors: 2, Components: sharesOf(r.report)}, r, true, 4); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPercentilesCountRowsAndNotBatches(t *testing.T) {
	var h histogram
	h.add(time.Millisecond, 980)
	h.add(50*time.Millisecond, 19)
	h.add(time.Second, 1)
	for share, want := range map[float64]float64{0.5: 0.001, 0.98: 0.001, 0.99: 0.05, 1: 1} {
		if got := h.seconds(share); math.Abs(got/want-1) > 0.02 {
			t.Errorf("at %g: got %g, want %g", share, got, want)
		}
	}
}

func TestRegressionLiesBeyondSpreadAndTolerance(t *testing.T) {
	baseline := &Result{Cases: []Case{{Name: "a", RowsPerSecond: Spread{110, 100, 120}}}}
	for fastest, want := range map[float64]int{200: 0, 101: 0, 96: 0, 94: 1} {
		now := &Result{Cases: []Case{{Name: "new"}, {Name: "a", RowsPerSecond: Spread{80, 70, fastest}}}}
		if regressed, err := now.Compare(baseline, 0.05); err != nil || len(regressed) != want {
			t.Errorf("with a fastest run of %g: %v, %v", fastest, regressed, err)
		}
	}
	if _, err := (&Result{Cases: []Case{{Name: "b"}}}).Compare(baseline, 0.05); err == nil {
		t.Error("a baseline of another job passed")
	}
}

// foreign is a component that knows nothing of dry runs.
type foreign struct{ t *testing.T }

func (f foreign) Open(context.Context, *components.Run) error {
	f.t.Error("a component was opened")
	return nil
}

func (foreign) Close(context.Context) error { return nil }

type foreignSource struct{ foreign }

func (*foreignSource) Read(context.Context, components.Limit) (components.Chunk, error) {
	return components.Chunk{}, errors.ErrUnsupported
}

func (*foreignSource) Plan(p *components.Plan) {
	p.Output(schema.Of(schema.Column("id", schema.Long)))
}

type foreignSink struct{ foreign }

func (*foreignSink) Stage(components.Batch, *components.Output) (components.Delivery, error) {
	return components.Delivery{}, errors.ErrUnsupported
}

func (*foreignSink) Plan(*components.Plan) {}

func TestUnknownComponentsAreNeverOpened(t *testing.T) {
	types := append(transform.Types(),
		components.Type{Name: "theirs_in", New: func() components.Component { return &foreignSource{foreign: foreign{t}} }},
		components.Type{Name: "theirs_out", New: func() components.Component { return &foreignSink{foreign: foreign{t}} }})
	text := []byte("components: {in: {type: theirs_in}, once: {type: dedupe, from: in}, out: {type: theirs_out, from: once}}")
	b, err := ForJob(t.Context(), "job.yaml", Options{Job: executor.Options{Types: types, Text: text}, Rows: 5000, Runs: 2, Duration: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	result, err := b.Measure(t.Context(), func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	c := result.Cases[0]
	if notes := strings.Join(c.Notes, "\n"); c.Components[2].RowsOut != 5000 || !strings.Contains(notes, "out only counts") || !strings.Contains(notes, "in is fed JSON") {
		t.Errorf("got %+v", c)
	}
}

func (*foreignSource) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.AtMostOnce}
}
