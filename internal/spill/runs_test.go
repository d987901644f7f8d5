package spill

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

func TestRunsAgreeWithAStableSort(t *testing.T) {
	type entry struct{ key, row []byte }
	byKey := func(a, b entry) int { return bytes.Compare(a.key, b.key) }
	r, dir := rand.New(rand.NewPCG(9, 9)), t.TempDir()
	for _, c := range []struct{ limit, memory int64 }{{math.MaxInt64, 1 << 30}, {math.MaxInt64, 1}, {70, 1 << 30}, {900, 200_000}} {
		runs := Runs{Limit: c.limit, Memory: NewBudget(c.memory).Share(), Dir: func() (string, error) { return dir, nil }}
		var want []entry
		for range 100 {
			for range r.IntN(40) {
				key := bytes.Repeat([]byte{0xff}, []int{1, 6, 7, 20, columns*columnBytes - 2}[r.IntN(5)])
				for range r.IntN(5) {
					key = append(key, []byte{0, 1, 0xff}[r.IntN(3)])
				}
				want = append(want, entry{key, nil})
			}
			added := want[slices.IndexFunc(append(want, entry{}), func(e entry) bool { return e.row == nil }):]
			slices.SortStableFunc(added, byKey)
			var block []byte
			for i := range added {
				added[i].row = []byte(strconv.Itoa(r.Int()))
				block = AppendEntry(block, added[i].key, added[i].row)
			}
			must.Succeed(t, runs.Add([][]byte{block}, len(added)))
		}
		slices.SortStableFunc(want, byKey)
		var got []entry
		for ranger := runs.Ranges(); int64(len(got)) < min(int64(len(want)), c.limit); {
			blocks, sorted := ranger.Next(1 + r.IntN(20_000))
			if blocks == nil {
				t.Fatalf("%v: the entries end at %d; error %v", c, len(got), ranger.Err)
			}
			first := len(got)
			for rest := slices.Concat(blocks...); len(rest) > 0; {
				var e entry
				e.key, e.row, rest = SplitEntry(rest)
				got = append(got, e)
			}
			if !sorted {
				slices.SortStableFunc(got[first:], byKey)
			}
		}
		if len(got) > len(want) {
			t.Errorf("%v: there are too many entries", c)
		}
		for i, wanted := range want[:min(int64(len(want)), c.limit)] {
			if !bytes.Equal(got[i].key, wanted.key) || !bytes.Equal(got[i].row, wanted.row) {
				t.Fatalf("%v: entry %d is out of order", c, i)
			}
		}
		must.Succeed(t, runs.Close())
	}
}

// Each range costs a step for every run that it touches, so it must not shrink when there are many.
func TestRangesKeepTheirSizeAmongManyRuns(t *testing.T) {
	const count, entries, size = 400, 100, 50_000
	runs := Runs{Limit: math.MaxInt64, Memory: NewBudget(1 << 30).Share()}
	for run := range count {
		var block []byte
		for i := range entries {
			block = AppendEntry(block, []byte{byte(i), byte(run >> 8), byte(run)}, make([]byte, 40))
		}
		must.Succeed(t, runs.Add([][]byte{block}, entries))
	}
	blocks, _ := runs.Ranges().Next(size)
	if got := len(slices.Concat(blocks...)); got < size || got > size+count*2*SegmentBytes {
		t.Errorf("the first range has %d bytes, want at least %d", got, size)
	}
}
