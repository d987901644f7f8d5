package file

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/schema"
)

// rig plays the executor to one output, so that a run can be dropped at any step.
type rig struct {
	t          *testing.T
	dir, state string
	path       string
	settings   Output
	traits     components.Upstream
	// checkpoint is the value that has reached the disk.
	checkpoint []byte
	runs       int
	out        *Output
}

var (
	ends      = components.Upstream{}
	broker    = components.Upstream{Stream: true, Consumes: true}
	replaying = components.Upstream{Stream: true, Consumes: true, Durable: true}
	column    = schema.Of(schema.Column("n", schema.Long))
)

func newRig(t *testing.T, traits components.Upstream, path string, settings Output) *rig {
	return &rig{t: t, dir: t.TempDir(), state: t.TempDir(), path: path, settings: settings, traits: traits}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) plan(c components.Component) {
	p := &components.Plan{Job: &components.Job{Zone: time.UTC}, Input: column, Upstream: r.traits, Given: func(string) bool { return false }}
	if c.Plan(p); p.Failed() {
		r.t.Fatal(p.Faults)
	}
}

func (r *rig) env() *components.Run {
	r.runs++
	return &components.Run{
		ID: fmt.Sprint("run", r.runs), Executors: 2, Saved: r.checkpoint, Checkpoints: r.traits.Durable, Log: slog.Default(),
		Dir: func() (string, error) { return r.state, nil }, Expect: func(int64, int64) {},
	}
}

// kill frees the run's locks, as the kernel would.
func (r *rig) kill() {
	switch w := r.out.destination.(type) {
	case *rollingWriter:
		w.publisher.Wait()
		r.must(w.endJournal((*journal).close))
	case *inPlaceWriter:
		w.marks.Close()
	}
}

// restart drops the run, if there is one, without closing it.
func (r *rig) restart() error {
	if r.out != nil {
		r.kill()
	}
	out := r.settings
	out.Path, r.out = components.Template{Text: r.path, Dir: r.dir}, &out
	r.plan(r.out)
	return r.out.Open(context.Background(), r.env())
}

func (r *rig) commit(values ...int64) {
	r.t.Helper()
	rows := schema.NewRecordBuilder(column, 0)
	rows.Columns[0].Int64s = values
	delivery, err := r.out.Stage(components.Batch{Record: rows.Finish()}, new(components.Output))
	r.must(err)
	r.must(delivery.Commit(context.Background(), nil, nil))
}

func (r *rig) save() {
	r.t.Helper()
	var err error
	r.checkpoint, err = r.out.Save()
	r.must(err)
}

func (r *rig) prepare() { r.must(r.out.Prepare(context.Background(), nil)) }

func (r *rig) finish() {
	r.t.Helper()
	r.prepare()
	r.save()
	r.must(r.out.Publish(context.Background()))
	r.save()
	r.must(r.out.Close(context.Background()))
	if hidden, _ := filepath.Glob(filepath.Join(r.dir, ".*")); hidden != nil {
		r.t.Errorf("%q is left over", hidden)
	}
}

// expect reads the visible files in order of name.
func (r *rig) expect(want ...int64) {
	r.t.Helper()
	in := &Input{Path: []components.Path{components.Path(r.dir + "/**/*")}, AllowEmpty: true}
	in.Schema = column
	r.plan(in)
	r.must(in.Open(context.Background(), r.env()))
	defer in.Close(context.Background())
	var got []int64
	for {
		chunk, err := in.Read(context.Background(), components.Limit{})
		if err == io.EOF { //nolint:errorlint // an error that wraps it is a cut file
			break
		}
		r.must(err)
		var out components.Output
		if r.must(chunk.Decode(&out)); out.Rejects != nil {
			r.t.Fatal(out.Rejects)
		}
		for _, b := range out.Batches {
			got = append(got, schema.Values[int64](b.Batch.Record.Column(0))...)
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("%s has the rows %v, want %v", r.path, got, want)
	}
}

func TestTheNextRunFinishesAPublishThatWasCutShort(t *testing.T) {
	for _, ifExists := range []string{"replace", "append"} {
		r := newRig(t, ends, "{{n % 3}}.csv", Output{IfExists: ifExists})
		r.must(r.restart())
		r.commit(0, 1, 2)
		r.finish()

		r.must(r.restart())
		r.commit(6, 7, 8)
		r.prepare()
		r.must(r.restart())
		r.expect(0, 1, 2)

		r.commit(3, 4, 5)
		r.prepare()
		r.save()
		moves := r.out.destination.(*stagedWriter).moves
		r.must(moves[0].do(store.MarkSurvey{}))
		if ifExists == "append" {
			r.cutOff(moves[1], len("4"))
		}
		r.must(r.restart())
		r.finish()
		if ifExists == "append" {
			r.expect(0, 3, 1, 4, 2, 5)
		} else {
			r.expect(3, 4, 5)
		}
	}
}

func TestRowsAfterTheCheckpointAreTakenBack(t *testing.T) {
	for _, path := range []string{"{{n div 10}}.csv", "{{n div 10}}.jsonl.gz", "{{n div 10}}-{{part}}.parquet", "{{n div 10}}-{{part}}.xml"} {
		r := newRig(t, replaying, path, Output{})
		r.must(r.restart())
		r.commit(0) // before the first checkpoint
		r.must(r.restart())
		r.expect()
		r.commit(0, 1)
		r.save()
		r.commit(2, 10) // also to a file that the checkpoint does not know
		r.must(r.restart())
		r.expect(0, 1)
		r.must(r.restart())
		r.commit(2, 10)
		r.finish()
		r.must(r.restart())
		r.expect(0, 1, 2, 10)
	}
}

func TestARolledFileAppearsOnlyOnceItsCheckpointHasSettled(t *testing.T) {
	for _, path := range []string{"{{part}}.jsonl", "{{part}}.parquet", "{{part}}.arrow"} {
		r := newRig(t, replaying, path, Output{Roll: &Roll{Every: time.Minute}})
		roll := func() {
			r.must(r.out.Tick(components.Tick{Now: time.Now().Add(time.Hour)}, nil))
		}
		settle := func() {
			r.must(r.out.Committed(r.checkpoint))
			r.out.destination.(*rollingWriter).publisher.Wait()
		}
		r.must(r.restart())
		r.commit(0)
		r.save()
		r.commit(1)
		roll()
		settle()
		r.expect()
		r.save()
		settle()
		r.expect(0, 1)
		r.commit(2)
		roll()
		r.must(r.restart())
		r.expect(0, 1)
	}
}

func TestWithoutCheckpointsEveryCommitIsKeptAndATornOneRemoved(t *testing.T) {
	for _, path := range []string{"a.csv", "a.jsonl.gz", "a.csv.zst", "{{part}}.parquet", "{{part}}.xml"} {
		r := newRig(t, broker, path, Output{})
		r.must(r.restart())
		r.commit(0)
		r.must(r.restart())
		r.commit(1)
		r.commit(22222, 33333)
		f := r.out.destination.(interface{ openFiles() []*outFile }).openFiles()[0]
		r.must(os.Truncate(f.path(), f.length-3))
		r.must(r.restart())
		r.expect(0, 1)
		r.commit(2)
		r.must(r.out.Close(context.Background())) // a failed run
		r.expect(0, 1, 2)
	}
}

func TestASpoolIsNotReadWithOtherColumns(t *testing.T) {
	r := newRig(t, broker, "{{part}}.parquet", Output{})
	r.must(r.restart())
	r.commit(7)
	r.path = "{{part}}.xml"
	if err := r.restart(); err == nil || !strings.Contains(err.Error(), "run the job once as it was") {
		t.Fatalf("got %v", err)
	}
	r.path = "{{part}}.parquet"
	r.must(r.restart())
	r.expect(7)
}

func TestAFileThatIsRotatedAwayIsStartedAgain(t *testing.T) {
	r := newRig(t, replaying, "b.csv", Output{})
	r.must(r.restart())
	r.commit(0, 1)
	r.save()
	r.must(os.Rename(filepath.Join(r.dir, "b.csv"), filepath.Join(r.dir, "a.csv")))
	r.commit(2)
	r.expect(0, 1, 2)
	r.must(r.restart())
	r.expect(0, 1)
}

func TestAStreamReplacesOnlyOnceAndOnlyWithRows(t *testing.T) {
	r := newRig(t, replaying, "a.csv", Output{IfExists: "replace"})
	r.must(os.WriteFile(filepath.Join(r.dir, "a.csv"), []byte("n\n99\n"), 0o600))
	r.must(r.restart())
	r.expect(99)
	r.commit(0)
	r.save()
	r.must(r.restart())
	r.commit(1)
	r.finish()
	r.expect(0, 1)
}

func TestALongStreamKeepsLittleState(t *testing.T) {
	r := newRig(t, replaying, "{{n}}.csv", Output{})
	r.must(r.restart())
	var values []int64
	for n := range int64(1100) {
		values = append(values, 1000+n)
	}
	r.commit(values...)
	r.save()
	r.must(r.out.Committed(r.checkpoint))
	r.must(r.out.Tick(components.Tick{Now: time.Now().Add(time.Hour)}, nil))
	r.save()
	if journal, _ := store.SizeOf(filepath.Join(r.state, journalName)); journal+int64(len(r.checkpoint)) > 200 {
		t.Errorf("the journal has %d bytes and the checkpoint %d", journal, len(r.checkpoint))
	}
	r.commit(1000)
	r.must(r.restart())
	r.expect(values...)
}
