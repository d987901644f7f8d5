package spark

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/postgres"
	"github.com/jobrun/jobrun/components/s3"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var types = slices.Concat(file.Types(), postgres.Types(), s3.Types(), transform.Types())

// standIn schedules tasks in this process. Like Spark, it delivers pieces in any order.
type standIn struct {
	// repeat runs each task twice, and shuffles the pieces of the second attempt.
	repeat        bool
	rounds        []int
	shuffledBytes int
}

func (s *standIn) run(ctx context.Context, _ *components.Run, app Application) error {
	s.rounds = app.Rounds
	inboxes, random, task := map[int][][]byte{}, rand.New(rand.NewPCG(1, 2)), 0
	for _, tasks := range app.Rounds {
		for range tasks {
			var in, out bytes.Buffer
			if isBucket(app.Staging) {
				_ = writeFrame(&in, 0, must.Get(os.ReadFile(filepath.Join(app.Folder, manifestFile))))
			}
			inbox := inboxes[task]
			random.Shuffle(len(inbox), func(i, j int) { inbox[i], inbox[j] = inbox[j], inbox[i] })
			options := executor.Options{Types: types, Executors: 1 + task%2}
			for i, piece := range inbox {
				if s.repeat && i == len(inbox)-1 { // as when its executor dies
					cut := bytes.NewBuffer(slices.Clone(in.Bytes()))
					_ = writeFrame(cut, tagEnd, nil)
					if !errors.Is(RunTask(ctx, app.Staging, task, options, cut, io.Discard), errIncomplete) {
						return errors.New("a task took a part of its input for all")
					}
				}
				_ = writeFrame(&in, uint32(task), piece)
			}
			_ = writeFrame(&in, tagEnd, nil)
			if s.repeat {
				_ = RunTask(ctx, app.Staging, task, options, bytes.NewReader(in.Bytes()), io.Discard) // the next attempt fails alike
			}
			if RunTask(ctx, app.Staging, task, options, &in, &out) != nil {
				return errors.New("a task failed")
			}
			s.shuffledBytes += out.Len()
			for out.Len() > 0 {
				to, piece, err := readFrame(&out, nil)
				if err != nil {
					return err
				}
				inboxes[int(to)] = append(inboxes[int(to)], piece)
			}
			task++
		}
	}
	return nil
}

// bed is a folder with a job and its input. Jobs write under out/.
type bed struct {
	t   *testing.T
	dir string
	standIn
	taskSize int64
	staging  string
}

func newBed(t *testing.T, files map[string]string) *bed {
	b := &bed{t: t, dir: t.TempDir(), taskSize: 1}
	for name, content := range files {
		b.write(name, content)
	}
	return b
}

func (b *bed) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bed) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bed) write(name, content string) {
	b.must(os.MkdirAll(filepath.Dir(b.path(name)), 0o755))
	b.must(os.WriteFile(b.path(name), []byte(content), 0o644))
}

func (b *bed) options() executor.Options {
	return executor.Options{Types: types, StateDir: b.path("state")}
}

func (b *bed) load() (*executor.Job, error) {
	return Load(b.path("job.yaml"), b.options(), Settings{Staging: b.staging, TaskSize: b.taskSize, Partitions: 3, Scheduler: b.run})
}

// result is what a run left.
type result struct {
	*executor.Report
	files map[string]string
}

func (b *bed) finish(job *executor.Job, err error) result {
	b.t.Helper()
	b.must(err)
	report, _ := job.Run(b.t.Context()) // the report has the error
	r := result{report, map[string]string{}}
	b.must(filepath.WalkDir(b.dir, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(b.dir, path)
		if strings.HasPrefix(name, ".jobrun") {
			b.t.Errorf("the run left %s", name)
		}
		if err == nil && !entry.IsDir() && strings.HasPrefix(name, "out/") {
			var content []byte
			content, err = os.ReadFile(path)
			r.files[name] = string(content)
		}
		return err
	}))
	b.must(os.RemoveAll(b.path("out")))
	return r
}

func (b *bed) locally() result { return b.finish(executor.Load(b.path("job.yaml"), b.options())) }
func (b *bed) onSpark() result { return b.finish(b.load()) }

func (r result) failure() string {
	if r.Error == nil {
		return ""
	}
	return *r.Error
}

// agree checks that a job succeeds with the same files and counts both ways.
func (b *bed) agree() result {
	b.t.Helper()
	want, got := b.locally(), b.onSpark()
	if want.Error != nil || got.Error != nil || got.ExitCode != want.ExitCode {
		b.t.Fatalf("locally: %d %s\non Spark: %d %s", want.ExitCode, want.failure(), got.ExitCode, got.failure())
	}
	if len(got.files) != len(want.files) || len(want.files) == 0 {
		b.t.Errorf("%d files on Spark, and %d locally", len(got.files), len(want.files))
	}
	for name, content := range want.files {
		wantLines, gotLines := strings.Split(content+"\n(end)", "\n"), strings.Split(got.files[name]+"\n(end)", "\n")
		for i := range min(len(wantLines), len(gotLines)) {
			if wantLines[i] != gotLines[i] {
				b.t.Errorf("%s:%d is\n%.300q on Spark, but locally\n%.300q", name, i+1, gotLines[i], wantLines[i])
				break
			}
		}
	}
	counts := func(c executor.ComponentReport) [5]int64 {
		return [5]int64{c.RowsIn, c.RowsOut, c.Rejected, c.Nulled, c.Bytes}
	}
	for name, c := range want.Components {
		if counts(got.Components[name]) != counts(c) || got.Components[name].Role != c.Role {
			b.t.Errorf("%s has %+v on Spark, but locally %+v", name, got.Components[name], c)
		}
	}
	return got
}
