package componenttest

import (
	"maps"
	"slices"
	"testing"

	"github.com/jobrun/jobrun/executor"
)

func (s Source) askQuestions(t *testing.T) {
	t.Helper()
	ask(t, s.Exempt, ExtremeValues, true, s.extremeValues)
	ask(t, s.Exempt, OtherColumns, true, s.otherColumns)
	// The other questions are about what lasts from one run, or one connection, to the next.
	if s.Server != "" && !s.Ends {
		ask(t, s.Exempt, PasswordRotated, s.SetPassword != nil, func(t *testing.T) {
			b, publish := s.bench(t)
			s.through(b, publish, b.passwordFault(s.SetPassword))
		})
	}
	if s.AtMostOnce || s.Ends && !s.Incremental {
		return
	}
	ask(t, s.Exempt, JobMoved, true, s.jobMoved)
	ask(t, s.Exempt, StateLost, true, s.stateLost)
	ask(t, s.Exempt, Recreated, s.Recreate != nil, s.recreated)
	if !s.Ends {
		ask(t, s.Exempt, Purged, s.Purge != nil, s.purged)
	}
}

// read publishes rows and runs the job until they have arrived, or until it ends.
func (s Source) read(b *bench, publish func([]int64), rows []int64) ([]int64, *trial) {
	b.t.Helper()
	if s.Ends {
		publish(rows)
	}
	c := newCollector()
	close(c.holding) // so that not even the largest row is held
	r := b.startCollector(c)
	if !s.Ends {
		publish(rows)
		last := rows[len(rows)-1]
		r.await("the rows arrive", func() bool { return r.ended() || slices.Contains(c.all(), last) })
		r.job.Stop()
	}
	_ = r.end() // the caller looks at it
	return c.all(), r
}

func (s Source) expect(b *bench, publish func([]int64), rows []int64) {
	b.t.Helper()
	got, r := s.read(b, publish, rows)
	if r.succeed() || !slices.Equal(got, rows) {
		b.t.Fatalf("got %v, with exit code %d; want %v", got, r.report.ExitCode, rows)
	}
}

func (s Source) extremeValues(t *testing.T) {
	b, publish := s.bench(t)
	s.expect(b, publish, extremeValues)
}

func (s Source) otherColumns(t *testing.T) {
	b, publish := s.bench(t)
	if s.Ends {
		publish(span(0, 3))
	}
	in := maps.Clone(b.component)
	in["schema"] = map[string]string{"other": "long"}
	c := newCollector()
	r := b.start(in, map[string]any{"type": "partner"}, c)
	if !s.Ends {
		publish(span(0, 3))
		r.await("the rows are read", func() bool {
			counts := r.job.Progress().Components["in"]
			return r.ended() || counts.RowsIn >= 3 || counts.Dropped > 0 // as when a whole file is set aside
		})
		r.job.Stop()
	}
	if r.end() == nil && r.report.ExitCode == executor.ExitOK || len(c.all()) > 0 {
		t.Fatalf("%d rows of nulls passed as good, with exit code %d", len(c.all()), r.report.ExitCode)
	}
}

func (s Source) jobMoved(t *testing.T) {
	b, publish := s.bench(t)
	s.expect(b, publish, span(0, roundRows))
	b.move()
	s.expect(b, publish, span(roundRows, 2*roundRows))
}

// stateLost allows rows to come again, but not to be passed over.
func (s Source) stateLost(t *testing.T) {
	b, publish := s.bench(t)
	s.expect(b, publish, span(0, roundRows))
	publish(span(roundRows, 2*roundRows))
	b.loseState()
	got, r := s.read(b, publish, span(2*roundRows, 3*roundRows))
	r.succeed()
	if err := (promise{rows: 3 * roundRows, repeats: true}).check(append(span(0, roundRows), got...)); err != nil {
		t.Fatal(err)
	}
}

// recreated gives the new origin fewer rows than the old one had, so a position that is trusted would pass over them all.
func (s Source) recreated(t *testing.T) {
	b, publish := s.bench(t)
	s.expect(b, publish, span(0, roundRows))
	s.Recreate(t, b.component)
	rows := span(0, roundRows/2)
	got, r := s.read(b, publish, rows)
	if r.err == nil && !slices.Equal(got, rows) {
		t.Fatalf("the run succeeded with %d of the %d new rows", len(got), len(rows))
	}
}

func (s Source) purged(t *testing.T) {
	b, publish := s.bench(t)
	s.expect(b, publish, span(0, roundRows))
	publish(span(roundRows, 2*roundRows))
	s.Purge(t, b.component)
	rows := span(2*roundRows, 3*roundRows)
	got, r := s.read(b, publish, rows)
	if dropped := r.succeed(); !dropped || !slices.Equal(got, rows) {
		t.Fatalf("got %d of the %d later rows; the loss was counted: %t", len(got), len(rows), dropped)
	}
}
