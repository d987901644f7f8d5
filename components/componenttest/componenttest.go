// Package componenttest checks that a source or sink keeps jobrun's delivery promises.
//
// [TestSink] and [TestSource] run real jobs that move numbered rows, {n: long}, through the
// component and a server that the caller provides. A [Proxy] between them cuts, stalls and
// refuses connections, and runs are cancelled. No row may be lost, and the first copies
// must arrive in order; only a fault may repeat rows. Then the world is changed around the job,
// once for each [Question].
package componenttest

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

const (
	// Rows go in rounds, with a fault before each.
	rounds, roundRows = 4, 200
	// shortTimeout replaces response_timeout where a test waits for it.
	shortTimeout = 400 * time.Millisecond
)

// Bodies returns rows as JSON messages or lines.
func Bodies(rows []int64) []string {
	bodies := make([]string, len(rows))
	for i, n := range rows {
		bodies[i] = fmt.Sprintf(`{"n":%d}`, n)
	}
	return bodies
}

// Numbers undoes [Bodies].
func Numbers(t testing.TB, bodies []string) []int64 {
	t.Helper()
	rows := make([]int64, len(bodies))
	for i, body := range bodies {
		var row struct{ N *int64 }
		if err := json.Unmarshal([]byte(body), &row); err != nil || row.N == nil {
			t.Fatalf("message %d is not a numbered row: %q", i, body)
		}
		rows[i] = *row.N
	}
	return rows
}

// span returns the numbers from start up to end.
func span(start, end int64) []int64 {
	var rows []int64
	for n := start; n < end; n++ {
		rows = append(rows, n)
	}
	return rows
}

// promise is what a run may do to the rows from 0 up to rows.
type promise struct {
	rows             int64
	repeats, mayLose bool
}

// check returns how the rows that arrived break the promise, or nil.
func (p promise) check(got []int64) error {
	next := int64(0)
	seen := map[int64]bool{}
	for i, n := range got {
		switch {
		case n < 0 || n >= p.rows:
			return fmt.Errorf("row %d arrived, but was never sent", n)
		case seen[n] && !p.repeats:
			return fmt.Errorf("row %d arrived twice, though nothing went wrong", n)
		case seen[n]:
		case n < next, n > next && slices.Contains(got[i:], next):
			return fmt.Errorf("row %d arrived out of order, where row %d was due", n, next)
		case n > next && !p.mayLose:
			return fmt.Errorf("row %d was lost, and no loss was counted", next)
		default:
			seen[n], next = true, n+1
		}
	}
	if next < p.rows && !p.mayLose {
		return fmt.Errorf("rows %d to %d were lost, and no loss was counted", next, p.rows-1)
	}
	return nil
}

// bench is one case: the component under test, its proxy, and the state that its runs share.
type bench struct {
	t         *testing.T
	types     []components.Type
	proxy     *Proxy // nil without a server
	component map[string]any
	name, dir string
	job       map[string]any // further settings of the job

	retriesItself bool
}

func newBench(t *testing.T, types []components.Type, server string, setup func(addr string) string) *bench {
	t.Helper()
	b := &bench{t: t, types: types, name: "contract", dir: t.TempDir(), job: map[string]any{}}
	addr := ""
	if server != "" {
		b.proxy = NewProxy(t, server)
		addr = b.proxy.Addr()
	}
	if err := yaml.Unmarshal([]byte(setup(addr)), &b.component); err != nil {
		t.Fatalf("the component from Setup: %v", err)
	}
	return b
}

func (b *bench) connection() map[string]any {
	connection, ok := b.component["connection"].(map[string]any)
	if !ok {
		b.t.Fatal("the component from Setup must have its connection inline")
	}
	return connection
}

// trial is one run of a job.
type trial struct {
	t      *testing.T
	job    *executor.Job
	cancel context.CancelFunc
	done   chan struct{}
	report *executor.Report
	err    error
}

// start runs a job in which "in" feeds "out", and returns once its components are open.
// One of the two has the type "partner", which is the given component.
func (b *bench) start(in, out map[string]any, partner components.Component) *trial {
	b.t.Helper()
	out = maps.Clone(out)
	out["from"] = "in"
	settings := maps.Clone(b.job)
	settings["name"] = b.name
	settings["components"] = map[string]any{"in": in, "out": out}
	text, err := yaml.Marshal(settings)
	if err != nil {
		b.t.Fatal(err)
	}
	job, err := executor.Load(filepath.Join(b.dir, "contract.yaml"), executor.Options{
		Types:     append(slices.Clip(b.types), components.Type{Name: "partner", New: func() components.Component { return partner }}),
		Text:      text,
		StateDir:  filepath.Join(b.dir, "state"),
		Executors: 4,
		Log:       slog.New(slog.NewTextHandler(b.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		b.t.Fatalf("%v\n%s", err, text)
	}
	ctx, cancel := context.WithCancel(b.t.Context())
	r := &trial{t: b.t, job: job, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.report, r.err = job.Run(ctx)
	}()
	b.t.Cleanup(func() { <-r.done })
	r.await("the job starts", func() bool {
		progress := job.Progress()
		return r.ended() || progress != nil && progress.Status == executor.StatusRunning
	})
	return r
}

func (r *trial) ended() bool { return closed(r.done) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// await waits until something has happened, and fails if the run ends first.
func (r *trial) await(what string, happened func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(must.Patience); ; time.Sleep(2 * time.Millisecond) {
		switch ended := r.ended(); {
		case happened():
			return
		case ended:
			r.t.Fatalf("waiting until %s: the run ended, with error %v", what, r.err)
		case time.Now().After(deadline):
			r.t.Fatalf("waiting until %s: gave up after %v", what, must.Patience)
		}
	}
}

// end waits for the run, and returns its error.
func (r *trial) end() error {
	r.t.Helper()
	r.await("the run ends", r.ended)
	return r.err
}

// succeed waits for a run that must not fail, and reports whether it counted a loss.
func (r *trial) succeed() (dropped bool) {
	r.t.Helper()
	if err := r.end(); err != nil {
		r.t.Fatal(err)
	}
	for name, component := range r.report.Components {
		if component.Rejected > 0 {
			r.t.Fatalf("%s rejected %d good rows: %s", name, component.Rejected, component.LastReject)
		}
		dropped = dropped || component.Dropped > 0
	}
	return dropped
}

// fault breaks something before a round of rows. What it returns, unless nil, is called once they are on their way.
type fault func(b *bench, r *trial, round int) (mend func())

// faults returns the faults that can befall a component whose rows travel one way. A name stands before each.
func faults(rows Direction, server string, restart func(*testing.T)) (all components.Map[fault]) {
	add := func(name string, f fault) { all = append(all, components.Entry[fault]{Key: name, Value: f}) }
	add("undisturbed", nil)
	if restart != nil {
		add("server restarts", func(b *bench, _ *trial, round int) func() {
			if round != 1 {
				return nil
			}
			return func() { restart(b.t) }
		})
	}
	if server == "" {
		return all
	}
	add("cut within a frame", func(b *bench, r *trial, round int) func() {
		sprung := b.proxy.CutAfter(rows, 7+round*291)
		return func() { r.await("the cut", func() bool { return closed(sprung) }) }
	})
	add("cut before a confirmation", func(b *bench, _ *trial, round int) func() {
		b.proxy.CutAfter(ToServer+ToClient-rows, (round-1)*45)
		return nil
	})
	add("server is down for a while", func(b *bench, r *trial, round int) func() {
		if round != 1 {
			return nil
		}
		before := b.proxy.Accepted()
		b.proxy.Refuse()
		return func() {
			r.await("it has tried twice to connect", func() bool { return b.proxy.Accepted() >= before+2 })
			b.proxy.Accept()
		}
	})
	add(stallName, func(b *bench, r *trial, round int) func() {
		if round != 1 {
			return nil
		}
		before, sprung := b.proxy.Accepted(), b.proxy.StallAfter(rows, 500)
		return func() {
			r.await("the stall", func() bool { return closed(sprung) })
			// A sink must give up by itself. A source cannot tell a stall from a quiet server
			// before its heart-beats are missed, so the stall may also end as a network's does.
			giveUp := time.Now().Add(2 * shortTimeout)
			r.await("it connects again", func() bool {
				retried := r.job.Progress().Components["out"].Retries > 0 || b.retriesItself && b.proxy.Accepted() > before
				return retried || rows == ToClient && (b.proxy.Accepted() > before || time.Now().After(giveUp))
			})
			b.proxy.Cut()
		}
	})
	return all
}

const stallName = "connection stalls"
