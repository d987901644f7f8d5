package sqldb

import (
	"slices"
	"strings"
	"testing"
)

// idsOf takes batches of rows such as "x1", whose digit is the incremental column, and returns the sorted ids.
func idsOf(t *testing.T, batches ...string) (ids []string) {
	var counter copyCounter
	for _, batch := range batches {
		r := &rows{width: 2, keyed: true}
		for _, row := range strings.Fields(batch) {
			if err := r.add([][]byte{[]byte(row[:1]), []byte(row[1:])}); err != nil {
				t.Fatal(err)
			}
		}
		counter.count(r)
		for row := range r.count() {
			ids = append(ids, string(r.AppendID(nil, row)))
		}
	}
	slices.Sort(ids)
	return ids
}

func TestRowIDsAreDistinctAndTheSameInAnyOrderOfTies(t *testing.T) {
	first, again := idsOf(t, "x1 x1 y1", "x1 x2 y3", "y3"), idsOf(t, "y1", "x1 x1 x1 x2 y3 y3")
	if !slices.Equal(first, again) || len(slices.Compact(again)) != len(first) {
		t.Errorf("got %q, and then %q", first, again)
	}
	if ids := idsOf(t, strings.Repeat("x1 ", MaxTies+5)); len(slices.Compact(ids)) != MaxTies+5 {
		t.Error("rows past the limit share an id")
	}
}
