package jms_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/components/jms"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

type withBroker struct{ *testing.M }

func (m withBroker) Run() int {
	defer testserver.StopSharedActiveMQ()
	return m.M.Run()
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(withBroker{m}) }

func broker(t *testing.T) *testserver.ActiveMQ {
	t.Helper()
	return testserver.SharedActiveMQ(t, testserver.ActiveMQOptions{TLS: true})
}

var names atomic.Int64

// fresh returns a name that no other test uses.
func fresh() string { return fmt.Sprint("q", names.Add(1)) }

// folder holds the files of one test's jobs, and their parameters.
type folder struct {
	t      *testing.T
	dir    string
	params map[string]string
	// state, if set, is the state folder of all its jobs. Otherwise each has its own.
	state string
}

// newFolder gives its jobs a connection mq to ${url}, and a fresh name ${q}.
func newFolder(t *testing.T, url string) *folder {
	t.Helper()
	return &folder{t: t, dir: t.TempDir(), params: map[string]string{"url": url, "q": fresh(), "password": testserver.ActiveMQPassword}}
}

func (f *folder) queue() string { return f.params["q"] }

func (f *folder) write(name string, lines ...string) {
	f.t.Helper()
	if err := os.WriteFile(filepath.Join(f.dir, name), []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f *folder) lines(name string) []string {
	f.t.Helper()
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	if err != nil {
		f.t.Fatal(err)
	}
	return splitLines(string(data))
}

func splitLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// load makes a job of the connection's further settings and one line for each component.
func (f *folder) load(connection string, components ...string) (*executor.Job, error) {
	if !strings.Contains(connection, "url:") && !strings.Contains(connection, "jndi:") {
		connection = `url: "${url}", ` + connection
	}
	text := fmt.Sprintf("name: test\ntimeout: 2m\nparams: {url: null, q: null, password: null}\nconnections:\n  mq: {type: jms, %s}\ncomponents:\n  %s\n",
		connection, strings.Join(components, "\n  "))
	return executor.Load(filepath.Join(f.dir, "job.yaml"), executor.Options{
		Types: slices.Concat(jms.Types(), request.Types(), file.Types(), transform.Types()),
		Text:  []byte(text), Params: f.params, StateDir: cmp.Or(f.state, f.t.TempDir()), Executors: 4,
		Log: slog.New(slog.NewTextHandler(f.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
}

// running is a job that has opened its components, or has failed to.
type running struct {
	*executor.Job
	t      *testing.T
	done   atomic.Bool
	report *executor.Report
	err    error
}

func (f *folder) start(connection string, components ...string) *running {
	f.t.Helper()
	job, err := f.load(connection, components...)
	if err != nil {
		f.t.Fatal(err)
	}
	r := &running{Job: job, t: f.t}
	go func() {
		r.report, r.err = job.Run(f.t.Context())
		r.done.Store(true)
	}()
	f.t.Cleanup(func() { must.Await(f.t, "the job to end", r.done.Load) })
	must.Await(f.t, "the job to start", func() bool {
		return r.done.Load() || job.Progress() != nil && job.Progress().Status == executor.StatusRunning
	})
	return r
}

func (r *running) succeeds() *executor.Report {
	r.t.Helper()
	if must.Await(r.t, "the job to end", r.done.Load); r.err != nil {
		r.t.Fatal(r.err)
	}
	return r.report
}

// fails checks that the run gave up at once, and why.
func (r *running) fails(cause string) {
	r.t.Helper()
	must.Await(r.t, "the job to end", r.done.Load)
	if r.err == nil || !strings.Contains(r.err.Error(), cause) || strings.Contains(r.err.Error(), "gave up") {
		r.t.Fatalf("got %v, want a final error with %q", r.err, cause)
	}
}

// awaitSaved stops a job once it has saved as many different rows as want has, and compares their first copies.
func (f *folder) awaitSaved(r *running, want []string) {
	f.t.Helper()
	var got []string
	must.Await(f.t, "the messages", func() bool {
		if r.Progress().Components["save"].RowsOut < int64(len(want)) {
			return r.done.Load()
		}
		seen := map[string]bool{}
		got = slices.DeleteFunc(f.lines("out.jsonl"), func(line string) bool {
			defer func() { seen[line] = true }()
			return seen[line]
		})
		return len(got) >= len(want)
	})
	r.Stop()
	r.succeeds()
	equal(f.t, got, want)
}

// numbers returns the component "rows", which makes what numbered describes.
func numbers(rows int) string {
	return fmt.Sprintf("rows: {type: generate, rows: %d, columns: {n: n}}", rows)
}

func numbered(start, end int) (bodies []string) {
	for n := start; n < end; n++ {
		bodies = append(bodies, fmt.Sprintf(`{"n":%d}`, n))
	}
	return bodies
}

const (
	toQueue   = `out: {type: jms_output, from: rows, connection: mq, queue: "${q}"}`
	toFile    = `save: {type: file_output, from: in, path: out.jsonl}`
	saveFails = `bad: {type: file_output, from: out.reject, path: bad.jsonl}`
)

func equal(t *testing.T, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("message %d is %.200q, want %.200q", i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d messages, want %d", len(got), len(want))
	}
}

func equalJSON(t *testing.T, got []string, want ...string) {
	t.Helper()
	parse := func(lines []string) (values []any) {
		if err := json.Unmarshal([]byte("["+strings.Join(lines, ",")+"]"), &values); err != nil {
			t.Fatalf("%v in %q", err, lines)
		}
		return values
	}
	if !reflect.DeepEqual(parse(got), parse(want)) {
		t.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// containEach checks that there is a line for each phrase, and that it has that phrase.
func containEach(t *testing.T, lines []string, phrases ...string) {
	t.Helper()
	if !slices.EqualFunc(lines, phrases, strings.Contains) {
		t.Fatalf("got\n%.4000s\nwant lines with %q", strings.Join(lines, "\n"), phrases)
	}
}
