package componenttest

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Source describes a source for [TestSource].
type Source struct {
	// Types has the source and its connection.
	Types []components.Type
	// Server is the server's host:port, or empty for a source that has none.
	Server string
	// Setup makes a fresh, empty origin for one case. It returns the component as a YAML mapping,
	// without schema and stop, and with its connection inline and leading to addr. Publish adds
	// rows to the origin, not through addr, and returns once they are there.
	Setup func(t *testing.T, addr string) (component string, publish func(rows []int64))
	// Restart, if set, kills the server and starts it again on the same port.
	Restart func(t *testing.T)
	// AtMostOnce says that the server keeps nothing for an absent subscriber. A fault may then lose rows, if the run counts a loss.
	AtMostOnce bool
	// Ends says that the source reads what is there and ends, as from a file or table. Publish is then
	// called once, before the first run, and a lost connection may fail a run, but not shorten it.
	Ends bool
	// Incremental says that a source which Ends gives each row to one run only. Publish is then called between runs, too.
	Incremental bool

	// Purge removes the rows that wait at the origin. Recreate replaces the origin by an empty one of the same name.
	Purge, Recreate Change
	SetPassword     SetPassword
	// Exempt has the reason why a question cannot apply to this source.
	Exempt map[Question]string
}

// TestSource checks a source, with one subtest for each kind of fault.
func TestSource(t *testing.T, source Source) {
	t.Helper()
	source.askQuestions(t)
	if source.Ends {
		source.testFinite(t)
		return
	}
	for _, f := range faults(ToClient, source.Server, source.Restart) {
		t.Run(f.Key, func(t *testing.T) {
			b, publish := source.bench(t)
			source.through(b, publish, f.Value)
		})
	}
	for _, ending := range endings {
		t.Run(ending.name+" and run again", func(t *testing.T) { source.resumed(t, ending) })
	}
}

func (s Source) bench(t *testing.T) (b *bench, publish func([]int64)) {
	t.Helper()
	b = newBench(t, s.Types, s.Server, func(addr string) (component string) {
		component, publish = s.Setup(t, addr)
		return component
	})
	return b, publish
}

func (b *bench) startCollector(c *collector) *trial {
	b.t.Helper()
	in := maps.Clone(b.component)
	in["schema"] = map[string]string{"n": "long"}
	return b.start(in, map[string]any{"type": "partner"}, c)
}

func (s Source) through(b *bench, publish func([]int64), disturb fault) {
	t := b.t
	t.Helper()
	c := newCollector()
	r := b.startCollector(c)
	sent := int64(0)
	send := func(rows int64) {
		publish(span(sent, sent+rows))
		sent += rows
	}
	for round := range rounds {
		var mend func()
		if disturb != nil && round > 0 {
			mend = disturb(b, r, round)
		}
		send(roundRows)
		if mend != nil {
			mend()
		}
		// Where rows can be lost, only a later one shows that reading has resumed.
		last, again := sent-1, time.Now().Add(shortTimeout/8)
		r.await("the rows arrive", func() bool {
			if s.AtMostOnce && disturb != nil && time.Now().After(again) {
				send(1)
				again = time.Now().Add(shortTimeout / 8)
			}
			return c.highest() >= last
		})
	}
	r.job.Stop()
	dropped, disturbed := r.succeed(), disturb != nil
	// Rows that were sent only to see whether reading had resumed need not have arrived.
	if err := (promise{c.highest() + 1, disturbed, disturbed && s.AtMostOnce && dropped}).check(c.all()); err != nil {
		t.Fatal(err)
	}
}

// ending is a way in which a run ends while its sink has a batch in hand.
type ending struct {
	name  string
	clean bool
	apply func(r *trial, c *collector)
}

var endings = []ending{
	{"stopped", true, func(r *trial, c *collector) { r.job.Stop(); c.verdict <- nil }},
	{"cancelled", false, func(r *trial, _ *collector) { r.cancel() }},
	{"sink fails", false, func(_ *trial, c *collector) { c.verdict <- errors.New("the sink fails on purpose") }},
}

// interrupt ends a run once its collector holds a batch.
func (e ending) interrupt(r *trial, c *collector) {
	r.t.Helper()
	r.await("the sink has a batch", func() bool { return closed(c.holding) })
	e.apply(r, c)
	if err := r.end(); (err == nil) != e.clean {
		r.t.Fatalf("the run ended with error %v", err)
	}
}

// resumed checks that the next run gets what the first did not confirm, and after a clean stop nothing else.
func (s Source) resumed(t *testing.T, e ending) {
	t.Helper()
	b, publish := s.bench(t)
	first := newCollector()
	first.holdAt = roundRows
	r := b.startCollector(first)
	publish(span(0, roundRows))
	r.await("the rows arrive", func() bool { return first.highest() == roundRows-1 })
	publish(span(roundRows, 2*roundRows))
	e.interrupt(r, first)

	second := newCollector()
	r = b.startCollector(second)
	publish(span(2*roundRows, 3*roundRows))
	r.await("the rows arrive", func() bool { return second.highest() == 3*roundRows-1 })
	if !s.AtMostOnce {
		r.await("the unconfirmed rows come again", func() bool {
			return len(slices.Compact(slices.Sorted(slices.Values(append(first.all(), second.all()...))))) == 3*roundRows
		})
	}
	r.job.Stop()
	r.succeed()
	if err := (promise{3 * roundRows, !e.clean, s.AtMostOnce}).check(append(first.all(), second.all()...)); err != nil {
		t.Fatal(err)
	}
}

// testFinite checks that a run which does not get every row fails, and that the next then gets them all.
func (s Source) testFinite(t *testing.T) {
	t.Helper()
	const rows = rounds * roundRows
	run := func(name string, before func(b *bench)) {
		t.Run(name, func(t *testing.T) {
			b, publish := s.bench(t)
			publish(span(0, rows))
			if before != nil {
				before(b)
			}
			c := newCollector()
			r := b.startCollector(c)
			if r.end() != nil && before != nil && b.proxy != nil {
				c = newCollector()
				r = b.startCollector(c)
			}
			r.succeed()
			if err := (promise{rows: rows}).check(c.all()); err != nil {
				t.Fatal(err)
			}
		})
	}
	run("undisturbed", nil)
	if s.Server != "" {
		run("cut within the rows", func(b *bench) { b.proxy.CutAfter(ToClient, 4*rows) })
	}
	for _, e := range endings {
		if !e.clean {
			run(e.name+" and run again", func(b *bench) {
				c := newCollector()
				c.holdAt = 0
				e.interrupt(b.startCollector(c), c)
			})
		}
	}
}

// collector is a sink that keeps what it confirms.
type collector struct {
	// The first batch that reaches the row holdAt closes holding, and waits for a verdict.
	holdAt  int64
	holding chan struct{}
	verdict chan error

	mu   sync.Mutex
	rows []int64
}

func newCollector() *collector {
	return &collector{holdAt: math.MaxInt64, holding: make(chan struct{}), verdict: make(chan error, 1)}
}

func (c *collector) all() []int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.rows)
}

func (c *collector) highest() int64 { return slices.Max(append(c.all(), -1)) }

func (c *collector) Plan(*components.Plan) {}

func (c *collector) Open(context.Context, *components.Run) error { return nil }

func (c *collector) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	rows := schema.Values[int64](batch.Record.Column(0))
	return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, _ *components.Output) error {
		if len(rows) > 0 && slices.Max(rows) >= c.holdAt && !closed(c.holding) {
			close(c.holding)
			select {
			case err := <-c.verdict:
				if err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.rows = append(c.rows, rows...)
		return nil
	}}, nil
}

func (c *collector) Close(context.Context) error { return nil }
