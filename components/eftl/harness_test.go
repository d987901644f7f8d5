package eftl_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/eftl"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/must"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func expect[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// numbered returns {"n":from} and on, which is both a message and its row.
func numbered(from, to int) (texts []string) {
	for n := from; n < to; n++ {
		texts = append(texts, fmt.Sprintf(`{"n":%d}`, n))
	}
	return texts
}

// firsts drops repeats.
func firsts(rows []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(rows), func(row string) bool {
		defer func() { seen[row] = true }()
		return seen[row]
	})
}

type server struct {
	*wire.StandIn
	t testing.TB
}

// startServer starts a stand-in with the given durables of the client "me".
func startServer(t testing.TB, options wire.StandInOptions, durables ...string) server {
	standIn, err := wire.StartStandIn(options)
	must.Succeed(t, err)
	t.Cleanup(func() {
		must.Succeed(t, standIn.Close())
		must.Succeed(t, errors.Join(standIn.Violations()...))
	})
	for _, name := range durables {
		must.Succeed(t, standIn.CreateDurable("me", wire.Subscription{Durable: name}))
	}
	return server{standIn, t}
}

func (s server) publish(bodies ...string) {
	messages := make([][]byte, len(bodies))
	for i, body := range bodies {
		messages[i] = []byte(body)
	}
	must.Succeed(s.t, s.Publish(s.t.Context(), messages...))
}

func (s server) awaitBacklog(durable string, want int) {
	s.t.Helper()
	must.Await(s.t, fmt.Sprintf("a backlog of %d in %s", want, durable), func() bool {
		got, exists := s.Backlog(durable)
		return exists && got == want
	})
}

func (s server) awaitSubscribers(want int) {
	s.t.Helper()
	must.Await(s.t, fmt.Sprintf("%d subscribers", want), func() bool { return s.Subscribers() == want })
}

// job returns a job whose connection, feed, is this server's client "me".
func (s server) job(components string) string {
	return fmt.Sprintf("connections:\n  feed: {type: eftl, url: %q, client_id: me}\ncomponents:%s", s.URL(), components)
}

// running is a job with two further types of component: collect, a sink, and
// feeder, a source whose rows are the JSON texts that the test sends to feed.
type running struct {
	*executor.Job
	t    testing.TB
	feed chan string
	done chan struct{}
	// gate holds up the sink named out while it is locked.
	gate sync.Mutex

	report *executor.Report
	err    error

	mu     sync.Mutex
	rows   map[string][]string
	staged int
	log    strings.Builder
}

func (r *running) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func load(t testing.TB, text string) (*running, error) { return loadIn(t, t.TempDir(), text) }

func loadIn(t testing.TB, stateDir, text string) (*running, error) {
	r := &running{t: t, feed: make(chan string, 100), done: make(chan struct{}), rows: map[string][]string{}}
	types := slices.Concat(eftl.Types(), request.Types(), transform.Types(), []components.Type{
		{Name: "collect", New: func() components.Component { return &collector{running: r} }},
		{Name: "feeder", New: func() components.Component { return &feeder{feed: r.feed} }},
	})
	var err error
	r.Job, err = executor.Load(filepath.Join(t.TempDir(), "job.yaml"), executor.Options{
		Types: types, Text: []byte(text), StateDir: stateDir, Executors: 3, Timeout: time.Minute,
		Log: slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	return r, err
}

func prepare(t testing.TB, text string) *running {
	t.Helper()
	r, err := load(t, text)
	must.Succeed(t, err)
	return r
}

func (r *running) start() *running {
	go func() {
		defer close(r.done)
		r.report, r.err = r.Run(r.t.Context())
	}()
	r.t.Cleanup(func() { <-r.done })
	return r
}

func start(t testing.TB, text string) *running {
	t.Helper()
	return prepare(t, text).start()
}

// end waits for the run to end with the given exit code.
func (r *running) end(code int) *running {
	r.t.Helper()
	if <-r.done; r.report.ExitCode != code {
		r.t.Fatalf("exit code %d, want %d; error %v; log:\n%s", r.report.ExitCode, code, r.err, r.log.String())
	}
	return r
}

// awaitStart waits until every component is open.
func (r *running) awaitStart() {
	r.t.Helper()
	must.Await(r.t, "the start", func() bool {
		progress := r.Progress()
		return progress != nil && progress.Status != executor.StatusStarting
	})
}

func (r *running) stop(code int) *running {
	r.t.Helper()
	r.awaitStart()
	r.Stop()
	return r.end(code)
}

func (r *running) fails(with string) {
	r.t.Helper()
	if r.end(executor.ExitFailed); !strings.Contains(r.err.Error(), with) {
		r.t.Fatalf("the error %q lacks %q", r.err, with)
	}
}

// got returns what a sink has confirmed, each row as JSON.
func (r *running) got(sink string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.rows[sink])
}

func (r *running) await(sink string, rows int) []string {
	r.t.Helper()
	must.Await(r.t, fmt.Sprintf("%d rows in %s", rows, sink), func() bool { return len(r.got(sink)) >= rows })
	return r.got(sink)
}

func (r *running) awaitRow(sink, row string) {
	r.t.Helper()
	must.Await(r.t, row+" in "+sink, func() bool { return slices.Contains(r.got(sink), row) })
}

// arrived returns how many rows have reached the sink named out, confirmed or not.
func (r *running) arrived() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.staged
}

type collector struct {
	running *running
	name    string
	encoder components.Encoder
}

func (c *collector) Plan(p *components.Plan) {
	c.name = p.Name
	c.encoder, _ = json.NewEncoder(p.Input, json.Options{})
}

func (*collector) Open(context.Context, *components.Run) error { return nil }
func (*collector) Close(context.Context) error                 { return nil }

func (c *collector) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	var messages components.Messages
	c.encoder.Encode(batch.Record, &messages)
	r := c.running
	if c.name == "out" {
		r.mu.Lock()
		r.staged += batch.Len()
		r.mu.Unlock()
	}
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		if c.name == "out" {
			r.gate.Lock()
			defer r.gate.Unlock()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		for i := range messages.Ends {
			r.rows[c.name] = append(r.rows[c.name], string(messages.At(i)))
		}
		return nil
	}}, nil
}

type feeder struct {
	Schema *arrow.Schema `yaml:"schema"`
	feed   chan string
}

func (f *feeder) Plan(p *components.Plan) {
	p.Output(f.Schema)
}

func (*feeder) Open(context.Context, *components.Run) error { return nil }
func (*feeder) Close(context.Context) error                 { return nil }

func (f *feeder) Read(ctx context.Context, _ components.Limit) (components.Chunk, error) {
	select {
	case <-ctx.Done():
		return components.Chunk{}, ctx.Err()
	case text, more := <-f.feed:
		if !more {
			return components.Chunk{}, io.EOF
		}
		decoder, err := json.NewDecoder(components.Target{Schema: f.Schema}, json.Options{})
		return components.Chunk{Messages: 1, Decode: func(out *components.Output) error {
			decoded := decoder.Decode([][]byte{[]byte(text)})
			if len(decoded.Rejects) > 0 {
				return fmt.Errorf("%s: %w", schema.Quote([]byte(text)), decoded.Rejects[0].Err)
			}
			out.Emit(components.Batch{Record: decoded.Record})
			return nil
		}}, err
	}
}

func (*feeder) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.AtMostOnce}
}
