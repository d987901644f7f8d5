package nats_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/components/nats"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// collector is a sink that keeps each row as its values joined by spaces.
type collector struct {
	mu   sync.Mutex
	rows map[string][]string // by component
	// gate, if not nil, holds every commit until it is closed.
	gate    chan struct{}
	waiting int
}

type collect struct {
	into *collector
	name string
}

func (c *collect) Plan(p *components.Plan)                     { c.name = p.Name }
func (c *collect) Open(context.Context, *components.Run) error { return nil }
func (c *collect) Close(context.Context) error                 { return nil }

func (c *collect) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	rows := make([]string, batch.Len())
	for row := range rows {
		var values []string
		for _, column := range batch.Record.Columns() {
			if column.IsNull(row) {
				values = append(values, "null")
			} else {
				values = append(values, string(schema.AppendText(nil, column, row)))
			}
		}
		rows[row] = strings.Join(values, " ")
	}
	return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, _ *components.Output) error {
		into := c.into
		if into.gate != nil {
			into.mu.Lock()
			into.waiting++
			into.mu.Unlock()
			select {
			case <-into.gate:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		into.mu.Lock()
		defer into.mu.Unlock()
		into.rows[c.name] = append(into.rows[c.name], rows...)
		return nil
	}}, nil
}

func (c *collector) got(component string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.rows[component])
}

func (c *collector) blocked() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiting > 0
}

// job is a job file that can be run again with the same state.
type job struct {
	collector
	t           *testing.T
	path, state string
	params      map[string]string
	log         strings.Builder // guarded by mu
}

// newJob writes a job whose connection bus has the given settings.
func newJob(t *testing.T, connection, body string) *job {
	t.Helper()
	j := &job{t: t, path: filepath.Join(t.TempDir(), "job.yaml"), state: t.TempDir()}
	j.rows = map[string][]string{}
	j.write(connection, body)
	return j
}

func (j *job) write(connection, body string) {
	text := fmt.Sprintf("connections:\n  bus: {type: nats, %s}\ncomponents:%s\n", connection, strings.ReplaceAll(body, "\t", "  "))
	must.Succeed(j.t, os.WriteFile(j.path, []byte(text), 0o600))
}

func (j *job) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.Write(line)
}

func (j *job) logged() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.String()
}

func (j *job) load() (*executor.Job, error) {
	sink := components.Type{Name: "collect", New: func() components.Component { return &collect{into: &j.collector} }}
	return executor.Load(j.path, executor.Options{
		Types: slices.Concat(nats.Types(), request.Types(), file.Types(), transform.Types(), []components.Type{sink}), StateDir: j.state, Params: j.params,
		Executors: 2, Log: slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
}

// running is a job in the background.
type running struct {
	t      *testing.T
	job    *executor.Job
	abort  context.CancelFunc
	ended  chan struct{}
	report *executor.Report
	err    error
}

func (j *job) start() *running {
	j.t.Helper()
	loaded, err := j.load()
	must.Succeed(j.t, err)
	ctx, cancel := context.WithTimeout(j.t.Context(), 2*time.Minute)
	r := &running{t: j.t, job: loaded, abort: cancel, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.report, r.err = loaded.Run(ctx)
	}()
	j.t.Cleanup(func() {
		cancel()
		<-r.ended
	})
	return r
}

func (r *running) wait() *executor.Report {
	r.t.Helper()
	<-r.ended
	must.Succeed(r.t, r.err)
	return r.report
}

func (r *running) stop() *executor.Report {
	r.t.Helper()
	r.job.Stop()
	return r.wait()
}

func (j *job) run() *executor.Report {
	j.t.Helper()
	return j.start().wait()
}

// fails runs the job, and returns its error, which must hold the text.
func (j *job) fails(text string) string {
	j.t.Helper()
	r := j.start()
	if <-r.ended; r.err == nil || !strings.Contains(r.err.Error(), text) {
		j.t.Fatalf("the run ended with %v, want an error with %q", r.err, text)
	}
	return r.err.Error()
}

func (j *job) await(rows int) {
	j.t.Helper()
	must.Await(j.t, fmt.Sprint(rows, " rows"), func() bool { return len(j.got("out")) >= rows })
}

func same(t testing.TB, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("row %d of %d is %q, want %q", i, len(got), got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d rows, want %d; the last are %q", len(got), len(want), got[max(len(got)-3, 0):])
	}
}

// numbered formats each number from first to last.
func numbered(format string, first, last int) []string {
	var rows []string
	for n := first; n <= last; n++ {
		rows = append(rows, fmt.Sprintf(format, n))
	}
	return rows
}

const idRow = `{"id":%d}`

func createStream(t testing.TB, js jetstream.JetStream, config jetstream.StreamConfig) jetstream.Stream {
	t.Helper()
	stream, err := js.CreateStream(t.Context(), config)
	must.Succeed(t, err)
	return stream
}

// store publishes the bodies to a stream, and waits until it has them.
func store(t testing.TB, js jetstream.JetStream, subject string, bodies []string) {
	t.Helper()
	must.Await(t, "a connection", js.Conn().IsConnected)
	for part := range slices.Chunk(bodies, 2000) {
		for _, body := range part[:len(part)-1] {
			must.Succeed(t, js.Conn().Publish(subject, []byte(body)))
		}
		_, err := js.Publish(t.Context(), subject, []byte(part[len(part)-1]))
		must.Succeed(t, err)
	}
}

func bodies(stored []*jetstream.RawStreamMsg) (texts []string) {
	for _, m := range stored {
		texts = append(texts, string(m.Data))
	}
	return texts
}

func consumerInfo(t testing.TB, js jetstream.JetStream) *jetstream.ConsumerInfo {
	t.Helper()
	consumer, err := js.Consumer(t.Context(), "S", "d")
	must.Succeed(t, err)
	return consumer.CachedInfo()
}

// listen subscribes, and returns what gives the messages that have reached the server so far.
func listen(t testing.TB, nc *natsgo.Conn, subject string) func() []*natsgo.Msg {
	t.Helper()
	arrivals := make(chan *natsgo.Msg, 100000)
	_, err := nc.ChanSubscribe(subject, arrivals)
	must.Succeed(t, err)
	must.Succeed(t, nc.FlushTimeout(time.Minute))
	return func() (messages []*natsgo.Msg) {
		must.Succeed(t, nc.FlushTimeout(time.Minute))
		for len(arrivals) > 0 {
			messages = append(messages, <-arrivals)
		}
		return messages
	}
}

// lines gives each message as its subject and body.
func lines(messages []*natsgo.Msg) (texts []string) {
	for _, m := range messages {
		texts = append(texts, m.Subject+" "+string(m.Data))
	}
	return texts
}

// publishFirst publishes a body as soon as someone subscribes to the subject. The server tells by not saying "no responders".
func publishFirst(t testing.TB, nc *natsgo.Conn, subject, body string) {
	t.Helper()
	must.Await(t, "a connection", nc.IsConnected)
	replies, err := nc.SubscribeSync(nc.NewInbox())
	must.Succeed(t, err)
	must.Await(t, "a subscriber to "+subject, func() bool {
		must.Succeed(t, nc.PublishRequest(subject, replies.Subject, []byte(body)))
		must.Succeed(t, nc.FlushTimeout(time.Minute))
		refused, _, err := replies.Pending()
		must.Succeed(t, err)
		if refused > 0 {
			_, _ = replies.NextMsg(time.Minute)
		}
		return refused == 0
	})
}

func publish(t testing.TB, nc *natsgo.Conn, subject string, bodies []string) {
	t.Helper()
	for _, body := range bodies {
		must.Succeed(t, nc.Publish(subject, []byte(body)))
	}
	must.Succeed(t, nc.FlushTimeout(time.Minute))
}
