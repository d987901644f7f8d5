package keyed

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

// threePartitions feeds a step from one source.
type threePartitions struct {
	*Seen
	now time.Time
}

func newThreePartitions(idle time.Duration) *threePartitions {
	timing := &Timing{Type: schema.Timestamp, Sources: []string{"in"}, Span: time.Hour, Rules: Rules{Idle: idle}}
	return &threePartitions{NewSeen(time.Hour, timing), time.Unix(1e9, 0)}
}

// give returns the watermark after a batch from one partition.
func (s *threePartitions) give(partition int, backlogged []int, times ...int64) int64 {
	batch := &Partitions{Names: []string{"a", "b", "c"}, Backlogged: backlogged, Runs: []PartitionRun{{partition, len(times)}}}
	clocks := s.time.hear(Arrival{Source: "in", At: s.now, Partitions: batch})
	for row, t := range times {
		s.time.observe(clocks, row, t)
	}
	return s.time.mark
}

func TestTheWatermarkFollowsTheSlowestPartition(t *testing.T) {
	s := newThreePartitions(0)
	marks := []int64{s.give(0, nil, 1, 900), s.give(1, nil, 1, 500), s.give(2, nil, 1, 20)}

	var snapshot bytes.Buffer
	must.Succeed(t, Save(&snapshot, new(Meaning), s.Seen))
	s = newThreePartitions(0)
	must.Succeed(t, must.Get(OpenSnapshot(&snapshot, new(Meaning))).Load(s.Seen))
	marks = append(marks, s.give(2, nil, 700), s.give(1, nil, 800))
	if want := []int64{never, never, 20, 500, 700}; !slices.Equal(marks, want) {
		t.Fatalf("got %v, want %v", marks, want)
	}

	s.time.tick(Tick{Now: s.now.Add(longSilence)})
	if got := s.time.awaited(); !slices.Equal(got, []string{"in (c)"}) {
		t.Fatalf("it waits for %q", got)
	}
}

func TestRowsOfNoPartitionDoNotMoveTheWatermark(t *testing.T) {
	s := newThreePartitions(0)
	s.give(0, nil, 1, 2)
	clocks := s.time.hear(Arrival{Source: "in", At: s.now})
	for row, at := range []int64{500, 501} {
		s.time.observe(clocks, row, at)
	}
	if s.time.mark != never {
		t.Fatalf("the watermark is %d", s.time.mark)
	}
}

func TestOnlyAPartitionWithoutBacklogIsIdle(t *testing.T) {
	s := newThreePartitions(time.Minute)
	s.give(1, nil, 1, 10)
	s.now = s.now.Add(time.Minute)
	marks := []int64{s.give(0, []int{1}, 1, 500), s.give(0, nil, 600)}
	if want := []int64{10, 600}; !slices.Equal(marks, want) {
		t.Fatalf("got %v, want %v", marks, want)
	}
}

type partitionedOrigin struct{ runs []PartitionRun }

func (o partitionedOrigin) Partitions() *Partitions { return &Partitions{Runs: o.runs} }

func TestPartitionsFollowFilteredAndRepeatedRows(t *testing.T) {
	got := PartitionsOf(partitionedOrigin{[]PartitionRun{{2, 3}, {0, 5}, {1, 9}}}, []int32{0, 2, 2, 5, 8}).Runs
	if want := []PartitionRun{{2, 3}, {1, 5}}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
