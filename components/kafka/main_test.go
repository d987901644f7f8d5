package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/kafka"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	background = context.Background()
	names      atomic.Int64
)

// newName returns a name that no other topic or group has, and that starts no other.
func newName() string { return fmt.Sprintf("n%dx", names.Add(1)) }

func newTopic(t *testing.T, k *testserver.Kafka, partitions int32, config ...string) string {
	t.Helper()
	topic := newName()
	k.CreateTopic(t, topic, partitions, config...)
	return topic
}

// gate is a transform that lets a test hold batches back.
type gate struct{ job *job }

func (gate) Plan(p *components.Plan) { p.Output(p.Input) }

func (g gate) Apply(ctx context.Context, batch components.Batch, out *components.Output) error {
	if open := g.job.gate.Load(); open != nil {
		g.job.held.Store(true)
		select {
		case <-*open:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	out.Emit(batch.Same())
	return nil
}

// job is a job file that can be run again with the same state.
type job struct {
	t         *testing.T
	dir, text string
	gate      atomic.Pointer[chan struct{}]
	held      atomic.Bool

	mu  sync.Mutex
	log strings.Builder
}

// newJob makes a job whose connection bus leads to an address. Its components are formatted with the values.
func newJob(t *testing.T, addr, components string, values ...any) *job {
	return newJobWith(t, fmt.Sprintf("url: %q", addr), components, values...)
}

func newJobWith(t *testing.T, connection, components string, values ...any) *job {
	body := strings.ReplaceAll(fmt.Sprintf(components, values...), "\t", " ")
	text := fmt.Sprintf("name: %s\nconnections:\n  bus: {type: kafka, %s}\ncomponents:%s\n", newName(), connection, body)
	return &job{t: t, dir: t.TempDir(), text: text}
}

// elsewhere returns a copy of the job with a folder of its own.
func (j *job) elsewhere() *job { return &job{t: j.t, dir: j.t.TempDir(), text: j.text} }

// hold makes the job's gate keep the next batches until release is called.
func (j *job) hold() (release func()) {
	open := make(chan struct{})
	j.held.Store(false)
	j.gate.Store(&open)
	return func() { close(open) }
}

func (j *job) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.Write(line)
}

func (j *job) logged(text string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Count(j.log.String(), text)
}

func (j *job) write(name, text string) {
	must.Succeed(j.t, os.WriteFile(filepath.Join(j.dir, name), []byte(text), 0o600))
}

// lines returns those of a file in the job's folder.
func (j *job) lines(name string) []string {
	text, err := os.ReadFile(filepath.Join(j.dir, name))
	if !errors.Is(err, fs.ErrNotExist) {
		must.Succeed(j.t, err)
	}
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}

func (j *job) await(lines int) {
	j.t.Helper()
	must.Await(j.t, fmt.Sprint(lines, " lines"), func() bool { return len(j.lines("out.jsonl")) >= lines })
}

func (j *job) load(preview bool) (*executor.Job, error) {
	held := components.Type{Name: "gate", New: func() components.Component { return &gate{j} }}
	return executor.Load(filepath.Join(j.dir, "job.yaml"), executor.Options{
		Types: slices.Concat(kafka.Types(), file.Types(), transform.Types(), []components.Type{held}),
		Text:  []byte(j.text), StateDir: filepath.Join(j.dir, "state"), Executors: 2, Changes: jobfile.Changes{Preview: preview},
		Log: slog.New(slog.NewTextHandler(j, nil)),
	})
}

// running is a job in the background.
type running struct {
	*executor.Job
	t      *testing.T
	abort  context.CancelFunc
	ended  chan struct{}
	report *executor.Report
	err    error
}

func (j *job) start() *running {
	j.t.Helper()
	loaded, err := j.load(false)
	must.Succeed(j.t, err)
	ctx, cancel := context.WithTimeout(j.t.Context(), 2*must.Patience)
	r := &running{Job: loaded, t: j.t, abort: cancel, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.report, r.err = loaded.Run(ctx)
	}()
	j.t.Cleanup(func() {
		r.crash()
		if j.t.Failed() {
			j.t.Logf("the run ended with %v, and the log is:\n%s", r.err, &j.log)
		}
	})
	return r
}

// counts returns those of a component so far.
func (r *running) counts(component string) (counts executor.ComponentReport) {
	select {
	case <-r.ended:
		must.Succeed(r.t, r.err)
	default:
	}
	if progress := r.Progress(); progress != nil {
		counts = progress.Components[component]
	}
	return counts
}

func (r *running) awaitRows(component string, rows int64) {
	r.t.Helper()
	must.Await(r.t, fmt.Sprint(rows, " rows from ", component), func() bool { return r.counts(component).RowsOut >= rows })
}

// crash ends the run without its last checkpoint.
func (r *running) crash() {
	r.abort()
	<-r.ended
}

func (r *running) wait() *executor.Report {
	r.t.Helper()
	<-r.ended
	must.Succeed(r.t, r.err)
	return r.report
}

func (r *running) stop() *executor.Report {
	r.t.Helper()
	r.Stop()
	return r.wait()
}

func (j *job) run() *executor.Report {
	j.t.Helper()
	return j.start().wait()
}

// fails runs the job, whose error must hold the text.
func (j *job) fails(text string) {
	j.t.Helper()
	r := j.start()
	<-r.ended
	if r.err == nil || !strings.Contains(r.err.Error(), text) {
		j.t.Fatalf("the run ended with %v, want an error with %q", r.err, text)
	}
}

func same(t testing.TB, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("row %d of %d is %q, want %q of %d", i, len(got), got[i], want[i], len(want))
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d rows, want %d; the last are %q", len(got), len(want), got[max(len(got)-3, 0):])
	}
}

func sameSet(t testing.TB, got, want []string) {
	t.Helper()
	same(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// ids returns the rows from first up to end.
func ids(first, end int) (rows []string) {
	for n := first; n < end; n++ {
		rows = append(rows, fmt.Sprintf(`{"id":%d}`, n))
	}
	return rows
}

// spread sends the rows from first up to end, each to the partition that is its remainder.
func spread(t *testing.T, k *testserver.Kafka, topic string, partitions, first, end int) {
	t.Helper()
	rows := make([][]string, partitions)
	for i, row := range ids(first, end) {
		rows[(first+i)%partitions] = append(rows[(first+i)%partitions], row)
	}
	for partition, values := range rows {
		k.Send(t, topic, int32(partition), values)
	}
}

// behaviours hold on any broker. Each runs against the stand-in, and against Apache Kafka where that is installed.
var behaviours = []struct {
	name string
	test func(*testing.T, *testserver.Kafka)
}{
	{"records keep their metadata", recordsKeepTheirMetadata},
	{"only committed records are read", onlyCommittedRecordsAreRead},
	{"start_at applies to a new group only", startAtAppliesToANewGroupOnly},
	{"topics and partitions are found while running", topicsAndPartitionsAreFound},
	{"a member that restarts gets new partitions", aMemberThatRestartsGetsNewPartitions},
	{"lost records are counted", lostRecordsAreCounted},
	{"an administrator can move the group", anAdministratorCanMoveTheGroup},
	{"what a topic would refuse is rejected", whatATopicWouldRefuseIsRejected},
	{"a failed run over files publishes nothing", aFailedRunPublishesNothing},
	{"a relay leaves out what it had committed", aRelayLeavesOutWhatItHadCommitted},
	{"copies share partitions exactly once", copiesSharePartitions},
	{"a lagging partition makes no row late", aLaggingPartitionMakesNoRowLate},
	{"a keyed job passes to the copy that stands by", aKeyedJobPassesOn},
	{"the state topic fences a former leader", theStateTopicFences},
}

func testBehaviours(t *testing.T, k *testserver.Kafka) {
	for _, behaviour := range behaviours {
		t.Run(behaviour.name, func(t *testing.T) {
			t.Parallel()
			behaviour.test(t, k)
		})
	}
}

func TestOnTheStandIn(t *testing.T) {
	t.Parallel()
	testBehaviours(t, testserver.StartKafkaStandIn(t, nil))
}
