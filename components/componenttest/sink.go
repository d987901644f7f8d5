package componenttest

import (
	"context"
	"io"
	"math"
	"sync/atomic"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Sink describes a sink for [TestSink].
type Sink struct {
	// Types has the sink and its connection.
	Types []components.Type
	// Server is the server's host:port, or empty for a sink that has none.
	Server string
	// Setup makes a fresh destination for one case. It returns the component as a YAML mapping,
	// without from, and with its connection inline and leading to addr. Once the case's runs are
	// over, read returns the n of every row at the destination, in order.
	Setup func(t *testing.T, addr string) (component string, read func() []int64)
	// Restart, if set, kills the server and starts it again on the same port.
	Restart func(t *testing.T)
	// AtMostOnce lets a fault lose rows, if the run counts a loss.
	AtMostOnce bool
}

// TestSink checks a sink, with one subtest for each kind of fault.
func TestSink(t *testing.T, sink Sink) {
	t.Helper()
	t.Run("undisturbed", func(t *testing.T) { sink.through(t, "", nil) })
	for _, f := range faults(ToServer, sink.Server, sink.Restart) {
		t.Run(f.Key, func(t *testing.T) { sink.through(t, f.Key, f.Value) })
	}
	t.Run("cancelled and run again", sink.cancelled)
}

func (s Sink) bench(t *testing.T) (b *bench, read func() []int64) {
	t.Helper()
	b = newBench(t, s.Types, s.Server, func(addr string) (component string) {
		component, read = s.Setup(t, addr)
		return component
	})
	return b, read
}

func (b *bench) startFeed() (*trial, *feed) {
	b.t.Helper()
	f := &feed{inbox: components.NewInbox[int64](math.MaxInt, math.MaxInt)}
	return b.start(map[string]any{"type": "partner"}, b.component, f), f
}

func (s Sink) through(t *testing.T, name string, disturb fault) {
	t.Helper()
	b, read := s.bench(t)
	if name == stallName {
		b.shortenTimeout()
	}
	r, f := b.startFeed()
	for round := range rounds {
		var mend func()
		if disturb != nil && round > 0 {
			mend = disturb(b, r, round)
		}
		end := int64(round+1) * roundRows
		f.add(span(end-roundRows, end))
		if mend != nil {
			mend()
		}
		r.await("the rows are confirmed", func() bool { return f.confirmed.Load() == end })
	}
	f.inbox.End(io.EOF)
	dropped, disturbed := r.succeed(), disturb != nil
	if err := (promise{rounds * roundRows, disturbed, disturbed && s.AtMostOnce && dropped}).check(read()); err != nil {
		t.Fatal(err)
	}
}

// cancelled abandons a run with rows on their way. The next gets only those that were not acknowledged.
func (s Sink) cancelled(t *testing.T) {
	b, read := s.bench(t)
	r, f := b.startFeed()
	f.add(span(0, roundRows))
	r.await("the rows are confirmed", func() bool { return f.confirmed.Load() == roundRows })
	if b.proxy == nil {
		f.add(span(roundRows, 2*roundRows))
	} else {
		sprung := b.proxy.StallAfter(ToServer, 500)
		f.add(span(roundRows, 2*roundRows))
		r.await("the stall", func() bool { return closed(sprung) })
	}
	r.cancel()
	if r.end() == nil {
		t.Fatal("a cancelled run reported success")
	}
	if b.proxy != nil {
		b.proxy.Cut()
	}
	lost := r.report.Components["out"].Dropped > 0

	rest := span(f.confirmed.Load(), 3*roundRows)
	r, f = b.startFeed()
	f.add(rest)
	f.inbox.End(io.EOF)
	lost = r.succeed() || lost
	if err := (promise{3 * roundRows, true, s.AtMostOnce && lost}).check(read()); err != nil {
		t.Fatal(err)
	}
}

// feed is a durable stream of the rows that a test adds.
type feed struct {
	inbox     *components.Inbox[int64]
	confirmed atomic.Int64 // the first row that is not acknowledged
}

func (f *feed) add(rows []int64) {
	for _, n := range rows {
		f.inbox.Offer(n, 0)
	}
}

func (f *feed) Plan(p *components.Plan) {
	p.Broker(nil)
	p.Traits.Durable = true
	p.Output(schema.Of(schema.Column("n", schema.Long)))
}

func (f *feed) Open(context.Context, *components.Run) error { return nil }

func (f *feed) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	// Small chunks put several batches on their way at once.
	limit.Rows, limit.Wait = min(limit.Rows, roundRows/8), 0
	rows, err := f.inbox.Take(ctx, limit)
	if err != nil {
		return components.Chunk{}, err
	}
	return components.Chunk{
		Messages: len(rows),
		Decode: func(out *components.Output) error {
			record := schema.NewRecordBuilder(schema.Of(schema.Column("n", schema.Long)), len(rows))
			record.Columns[0].Int64s = append(record.Columns[0].Int64s, rows...)
			out.Emit(components.Batch{Record: record.Finish()})
			return nil
		},
		Ack: func(context.Context) error {
			f.confirmed.Store(rows[len(rows)-1] + 1)
			return nil
		},
	}, nil
}

func (f *feed) Close(context.Context) error { return nil }
