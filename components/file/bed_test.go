package file_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/must"
)

// The package itself may not import the executor.
var _ jobfile.FilteredSource = (*file.Input)(nil)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// bed is a folder in which jobs run, with their state kept elsewhere.
type bed struct {
	t          testing.TB
	dir, state string
	executors  int
	types      []components.Type
}

func newBed(t testing.TB) *bed {
	return &bed{t: t, dir: t.TempDir(), state: t.TempDir(), executors: 3, types: slices.Concat(file.Types(), transform.Types())}
}

func (b *bed) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bed) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bed) write(name, content string) {
	b.t.Helper()
	b.must(os.MkdirAll(filepath.Dir(b.path(name)), 0o755))
	b.must(os.WriteFile(b.path(name), []byte(content), 0o644))
}

// read returns nothing for a missing file.
func (b *bed) read(name string) string {
	content, _ := os.ReadFile(b.path(name))
	return string(content)
}

func (b *bed) expect(name, want string) {
	b.t.Helper()
	if got := b.read(name); got != want {
		b.t.Fatalf("%s has %d bytes:\n%.400s\nwant %d:\n%.400s", name, len(got), got, len(want), want)
	}
}

// list returns the files below a folder, and any hidden folders.
func (b *bed) list(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(b.path(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != "." && (!entry.IsDir() || entry.Name()[0] == '.') {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func (b *bed) expectFiles(dir string, want ...string) {
	b.t.Helper()
	if got := b.list(dir); !slices.Equal(got, want) {
		b.t.Fatalf("%s has %q, want %q", dir, got, want)
	}
}

// load takes the job's components, one a line.
func (b *bed) load(lines ...string) (*executor.Job, error) {
	text := "name: test\ncomponents:\n  " + strings.Join(lines, "\n  ")
	return executor.Load(b.path("job.yaml"), executor.Options{Types: b.types, Text: []byte(text), StateDir: b.state, Executors: b.executors})
}

func (b *bed) try(lines ...string) (*executor.Report, error) {
	job, err := b.load(lines...)
	if err != nil {
		return nil, err
	}
	return job.Run(context.Background())
}

func (b *bed) run(lines ...string) *executor.Report {
	b.t.Helper()
	report, err := b.try(lines...)
	b.must(err)
	return report
}

func (b *bed) fails(want string, lines ...string) {
	b.t.Helper()
	if _, err := b.try(lines...); err == nil || !strings.Contains(err.Error(), want) {
		b.t.Fatalf("got the error %v, want one with %q", err, want)
	}
}

// start runs a job until stop is called, which returns its error.
func (b *bed) start(lines ...string) (stop func() error) {
	b.t.Helper()
	job, err := b.load(lines...)
	b.must(err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err = job.Run(context.Background())
	}()
	stop = func() error {
		job.Stop()
		<-done
		return err
	}
	b.t.Cleanup(func() { _ = stop() })
	must.Await(b.t, "the start", func() bool {
		report := job.Progress()
		return report != nil && report.Status == executor.StatusRunning
	})
	return stop
}

// rows reads files with the column n in another job, and returns them as JSON Lines.
func (b *bed) rows(glob string) string {
	b.t.Helper()
	reader := newBed(b.t)
	reader.run(input(b.path(glob), "allow_empty: true"), output("rows.jsonl"))
	return reader.read("rows.jsonl")
}

type funcSink struct{ commit func(components.Batch) error }

func (*funcSink) Plan(*components.Plan)                       {}
func (*funcSink) Open(context.Context, *components.Run) error { return nil }
func (*funcSink) Close(context.Context) error                 { return nil }

func (s *funcSink) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error { return s.commit(batch) }}, nil
}

// sink returns an output that calls commit with each batch.
func (b *bed) sink(commit func(components.Batch) error) string {
	b.types = append(b.types, components.Type{Name: "call", New: func() components.Component { return &funcSink{commit} }})
	return "out: {type: call, from: in}"
}

func input(path string, settings ...string) string {
	return fmt.Sprintf("in: {type: file_input, path: %q, schema: {n: long}, %s}", path, strings.Join(settings, ", "))
}

func output(path string, settings ...string) string {
	return fmt.Sprintf("out: {type: file_output, from: in, path: %q, %s}", path, strings.Join(settings, ", "))
}

func generate(rows int, columns string) string {
	return fmt.Sprintf("in: {type: generate, rows: %d, columns: {%s}}", rows, columns)
}

// numbers returns the JSON Lines from n = from up to but not including to.
func numbers(from, to int) string {
	var text strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&text, "{\"n\":%d}\n", n)
	}
	return text.String()
}
