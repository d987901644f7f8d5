package componenttest

import (
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/jobrun/jobrun/executor"
)

// otherRows is where the numbers of a second job's rows start.
const otherRows = 1_000_000

func (s Sink) askQuestions(t *testing.T) {
	t.Helper()
	ask(t, s.Exempt, ExtremeValues, true, s.extremeValues)
	ask(t, s.Exempt, HugeRow, true, s.hugeRow)
	ask(t, s.Exempt, TwoWriters, true, s.twoWriters)
	ask(t, s.Exempt, WrittenSinceCrash, true, s.writtenSinceCrash)
	ask(t, s.Exempt, JobMoved, true, func(t *testing.T) { s.cancelled(t, (*bench).move) })
	ask(t, s.Exempt, StateLost, true, func(t *testing.T) { s.cancelled(t, (*bench).loseState) })
	ask(t, s.Exempt, Removed, s.Remove != nil, s.removed)
	if s.Server != "" {
		ask(t, s.Exempt, PasswordRotated, s.SetPassword != nil, func(t *testing.T) {
			b, read := s.bench(t)
			s.through(b, read, b.passwordFault(s.SetPassword))
		})
	}
}

// otherJob returns a job of another name and folder with the same component.
func (b *bench) otherJob() *bench {
	other := *b
	other.name, other.dir, other.component = "other", b.t.TempDir(), maps.Clone(b.component)
	return &other
}

// write runs a job that writes the rows and ends.
func (b *bench) write(f *feed, rows []int64) *trial {
	b.t.Helper()
	r := b.startFeed(f)
	f.add(rows)
	f.inbox.End(io.EOF)
	_ = r.end() // the caller looks at it
	return r
}

// confirm has a running job write rows, unless it ends first.
func (r *trial) confirm(f *feed, rows []int64) {
	r.t.Helper()
	f.add(rows)
	r.await("the rows are confirmed", func() bool { return r.ended() || f.confirmed.Load() == rows[len(rows)-1]+1 })
}

// checkBoth checks that the destination has the first rows of two jobs, whatever else it has.
func checkBoth(t *testing.T, got []int64, ours, theirs int64) {
	t.Helper()
	var byJob [2][]int64
	for _, n := range got {
		byJob[n/otherRows] = append(byJob[n/otherRows], n%otherRows)
	}
	for job, rows := range []int64{ours, theirs} {
		confirmed := slices.DeleteFunc(byJob[job], func(n int64) bool { return n >= rows })
		if err := (promise{rows: rows, repeats: true}).check(confirmed); err != nil {
			t.Fatalf("job %d: %v", job+1, err)
		}
	}
}

func (s Sink) extremeValues(t *testing.T) {
	b, read := s.bench(t)
	b.write(newFeed(), extremeValues).succeed()
	if got := read(); !slices.Equal(got, extremeValues) {
		t.Fatalf("got %v, want %v", got, extremeValues)
	}
}

func (s Sink) hugeRow(t *testing.T) {
	b, read := s.bench(t)
	f := newFeed()
	f.padded = true
	rows := span(0, 2*paddedRow)
	r := b.write(f, rows)
	if r.err != nil {
		t.Fatal(r.err)
	}
	if r.report.Components["out"].Rejected == 1 {
		rows = slices.Delete(rows, paddedRow, paddedRow+1)
	}
	if got := read(); !slices.Equal(got, rows) {
		t.Fatalf("got %v, want %v", got, rows)
	}
}

// twoWriters lets either job be refused, but each must keep what it has confirmed.
func (s Sink) twoWriters(t *testing.T) {
	b, read := s.bench(t)
	ours, theirs := newFeed(), newFeed()
	first, second := b.startFeed(ours), b.otherJob().startFeed(theirs)
	for start := int64(0); start < rounds*roundRows; start += roundRows {
		theirs.add(span(otherRows+start, otherRows+start+roundRows/2))
		first.confirm(ours, span(start, start+roundRows))
		second.confirm(theirs, span(otherRows+start+roundRows/2, otherRows+start+roundRows))
	}
	ours.inbox.End(io.EOF)
	theirs.inbox.End(io.EOF)
	if errs := []error{first.end(), second.end()}; errs[0] != nil && errs[1] != nil {
		t.Fatalf("neither job could write: %v", errs)
	}
	checkBoth(t, read(), ours.confirmed.Load(), theirs.confirmed.Load()%otherRows)
}

func (s Sink) writtenSinceCrash(t *testing.T) {
	b, read := s.bench(t)
	ours, _ := b.crash()
	theirs := newFeed()
	b.otherJob().write(theirs, span(otherRows, otherRows+roundRows))
	resumed := newFeed()
	b.write(resumed, span(ours, 3*roundRows))
	checkBoth(t, read(), max(ours, resumed.confirmed.Load()), theirs.confirmed.Load()%otherRows)
}

// removed checks that rows do not go on into a destination that nobody can read.
func (s Sink) removed(t *testing.T) {
	b, read := s.bench(t)
	b.job["retry_for"] = shortTimeout.String()
	f := newFeed()
	r := b.startFeed(f)
	r.confirm(f, span(0, roundRows))
	s.Remove(t, b.component)
	later := span(roundRows, 2*roundRows)
	f.add(later)
	f.inbox.End(io.EOF)
	if r.end() != nil || r.report.ExitCode != executor.ExitOK {
		return
	}
	if got := slices.DeleteFunc(read(), func(n int64) bool { return n < roundRows }); !slices.Equal(got, later) {
		t.Fatalf("the run succeeded, but %d of its %d later rows can be read", len(got), len(later))
	}
}
