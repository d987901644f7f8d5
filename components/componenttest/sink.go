package componenttest

import (
	"context"
	"io"
	"math"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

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
	// RetriesItself says that the sink gets over a passing fault without the executor, which so counts no retry.
	RetriesItself bool

	// Remove deletes the destination.
	Remove      Change
	SetPassword SetPassword
	// Exempt has the reason why a question cannot apply to this sink.
	Exempt map[Question]string
}

// TestSink checks a sink, with one subtest for each kind of fault.
func TestSink(t *testing.T, sink Sink) {
	t.Helper()
	for _, f := range faults(ToServer, sink.Server, sink.Restart) {
		t.Run(f.Key, func(t *testing.T) {
			b, read := sink.bench(t)
			if f.Key == stallName {
				b.connection()["response_timeout"] = shortTimeout.String()
			}
			sink.through(b, read, f.Value)
		})
	}
	t.Run("cancelled and run again", func(t *testing.T) { sink.cancelled(t, func(*bench) {}) })
	sink.askQuestions(t)
}

func (s Sink) bench(t *testing.T) (b *bench, read func() []int64) {
	t.Helper()
	b = newBench(t, s.Types, s.Server, func(addr string) (component string) {
		component, read = s.Setup(t, addr)
		return component
	})
	b.retriesItself = s.RetriesItself
	return b, read
}

func (b *bench) startFeed(f *feed) *trial {
	b.t.Helper()
	return b.start(map[string]any{"type": "partner"}, b.component, f)
}

func (s Sink) through(b *bench, read func() []int64, disturb fault) {
	t := b.t
	t.Helper()
	f := newFeed()
	r := b.startFeed(f)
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

// crash abandons a run with rows on their way. It returns the first row that was not acknowledged.
func (b *bench) crash() (next int64, dropped bool) {
	t := b.t
	t.Helper()
	f := newFeed()
	r := b.startFeed(f)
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
	return f.confirmed.Load(), r.report.Components["out"].Dropped > 0
}

// cancelled gives the run after a crash only the rows that were not acknowledged.
func (s Sink) cancelled(t *testing.T, meanwhile func(*bench)) {
	t.Helper()
	b, read := s.bench(t)
	next, lost := b.crash()
	meanwhile(b)
	lost = b.write(newFeed(), span(next, 3*roundRows)).succeed() || lost
	if err := (promise{3 * roundRows, true, s.AtMostOnce && lost}).check(read()); err != nil {
		t.Fatal(err)
	}
}

// feed is a durable stream of the rows that a test adds.
type feed struct {
	inbox     *components.Inbox[int64]
	confirmed atomic.Int64 // the first row that is not acknowledged
	// padded adds the column pad, which is huge in paddedRow and empty elsewhere.
	padded  bool
	columns *arrow.Schema
}

const paddedRow, padBytes = 10, 5 << 20

func newFeed() *feed { return &feed{inbox: components.NewInbox[int64](math.MaxInt, math.MaxInt)} }

func (f *feed) add(rows []int64) {
	for _, n := range rows {
		f.inbox.Offer(n, 0)
	}
}

func (f *feed) Plan(p *components.Plan) {
	fields := []arrow.Field{schema.Column("n", schema.Long)}
	if f.padded {
		fields = append(fields, schema.Column("pad", schema.String))
	}
	f.columns = schema.Of(fields...)
	p.Output(f.columns)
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
			record := schema.NewRecordBuilder(f.columns, len(rows))
			record.Columns[0].Int64s = append(record.Columns[0].Int64s, rows...)
			for _, n := range rows {
				if f.padded && n == paddedRow {
					record.Columns[1].AppendString(strings.Repeat("x", padBytes))
				} else if f.padded {
					record.Columns[1].AppendString("")
				}
			}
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

func (*feed) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Acknowledged}
}
