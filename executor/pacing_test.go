package executor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

// block gives a hundred rows in one chunk, whatever the limit. Rows 3 to 6 are one unit.
type block struct {
	numbers
	given bool
}

func (s *block) Read(context.Context, components.Limit) (components.Chunk, error) {
	if s.given {
		return components.Chunk{}, io.EOF
	}
	s.given = true
	return components.Chunk{
		Decode: func(out *components.Output) error {
			values, units := make([]int64, 100), make([]int32, 100)
			for i := range values {
				values[i], units[i] = int64(i), int32(i)
			}
			copy(units[3:], []int32{3, 3, 3, 3})
			origin := &numberOrigin{}
			out.Reject(components.Batch{Origin: origin}, schema.RowError{Row: 100, Err: errors.New("unlucky")})
			out.Emit(components.Batch{Record: s.bed.record(values), Origin: origin, Units: units})
			return nil
		},
		Done: func() error {
			s.bed.note(fmt.Sprint("done after ", s.bed.read.Load()))
			return nil
		},
	}, nil
}

// paced notes the size of each batch that it is given.
type paced struct {
	bed   *bed
	seen  func()
	sizes []int
}

func (*paced) Plan(p *components.Plan) {
	p.Output(p.Input)
}

func (*paced) Traits() components.Traits { return components.Traits{PacedRows: 5} }

func (s *paced) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	s.seen()
	s.sizes = append(s.sizes, batch.Len())
	s.bed.read.Add(int64(batch.Len()))
	out.Emit(batch.Same())
	return nil
}

func runPaced(t *testing.T, seen func(*executor.Job)) (*bed, *paced, *executor.Report) {
	b := newBed(t)
	var job *executor.Job
	pace := &paced{bed: b, seen: func() { seen(job) }}
	job, err := executor.Load(filepath.Join(b.stateDir, "job.yaml"), executor.Options{
		Text:     []byte("components: {in: {type: block}, pace: {type: paced, from: in}, out: {type: keep, from: pace}, bad: {type: keep, from: in.reject}}"),
		StateDir: b.stateDir, Executors: 1,
		Types: []components.Type{
			{Name: "block", New: func() components.Component { return &block{numbers: numbers{bed: b}} }},
			{Name: "paced", New: func() components.Component { return pace }},
			{Name: "keep", New: func() components.Component { return &keep{bed: b} }},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	report, _ := job.Run(t.Context())
	return b, pace, report
}

func TestAChunkIsCutBetweenUnitsForAPacedTransform(t *testing.T) {
	b, pace, report := runPaced(t, func(*executor.Job) {})
	if want := slices.Concat([]int{7}, slices.Repeat([]int{5}, 18), []int{3}); !slices.Equal(pace.sizes, want) {
		t.Errorf("the batches had %v rows, want %v", pace.sizes, want)
	}
	if report.ExitCode != 0 || len(b.kept["out"]) != 100 || b.kept["out"][99] != "99" || len(b.kept["bad"]) != 1 || !slices.Contains(b.events, "done after 100") {
		t.Errorf("exit code %d, with %v and %v", report.ExitCode, b.kept, b.events)
	}
}

func TestStoppingAbandonsTheRestOfACutChunk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, pace, report := runPaced(t, func(job *executor.Job) {
			job.Stop()
			synctest.Wait()
		})
		settled := slices.ContainsFunc(b.events, func(event string) bool { return strings.HasPrefix(event, "done") })
		if report.ExitCode == 0 || len(pace.sizes) == 20 || settled {
			t.Errorf("exit code %d, after %d batches and %v", report.ExitCode, len(pace.sizes), b.events)
		}
	})
}
