package supervisor

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// Members act one at a time in any order, and only on their own partitions, as processes do.
func TestPartitionsSettleEvenlyAsMembersComeAndGo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		r := NewRoster(1 + random.IntN(24))
		for step := range 12 {
			ids := slices.Sorted(maps.Keys(r.Members))
			if len(ids) > 1 && random.IntN(3) == 0 {
				r.Remove(ids[random.IntN(len(ids))], "")
			} else {
				r.Members[fmt.Sprint("m", step)] = Member{}
			}
			ids = slices.Sorted(maps.Keys(r.Members))
			act := func() (changed bool) {
				for _, i := range random.Perm(len(ids)) {
					for partition, target := range r.Balanced(ids[i]) {
						if owner := r.Owners[partition]; owner == "" && target == ids[i] {
							r.Owners[partition], changed = target, true
						} else if owner == ids[i] && target != owner {
							r.Owners[partition], changed = "", true
						}
					}
				}
				return changed
			}
			for rounds := 0; act(); rounds++ {
				if rounds > 8 {
					t.Fatalf("%v does not settle", r.Owners)
				}
			}
			load := make([]int, len(ids))
			for _, owner := range r.Owners {
				load[slices.Index(ids, owner)]++
			}
			if slices.Max(load)-slices.Min(load) > 1 {
				t.Fatalf("%v is uneven among %v", r.Owners, ids)
			}
		}
	}
}

func TestAMemberGetsNothingThatItHasFinishedOrWhileLeaving(t *testing.T) {
	r := NewRoster(3)
	r.Members = map[string]Member{"a": {Done: []int{0, 2}}, "b": {Leaving: true}, "c": {Done: []int{1, 2}}}
	if got := r.Balanced("b"); !slices.Equal(got, []string{"c", "a", ""}) {
		t.Errorf("got %q", got)
	}
}

func TestOnlyAMemberThatStoodStillForItsLeaseIsRemoved(t *testing.T) {
	var watch Watch
	start := time.Now()
	look := func(second int, beat uint64) []string {
		r := &Roster{Owners: []string{"a", "b"}, Members: map[string]Member{"a": {Lease: 10 * time.Second}, "b": {Beat: beat, Lease: 10 * time.Second}}}
		now := start.Add(time.Duration(second) * time.Second)
		watch.Expire(r, now, now)
		return r.Owners
	}
	got := slices.Concat(look(0, 1), look(9, 2), look(10, 2), look(11, 2), look(19, 2))
	if want := []string{"a", "b", "a", "b", "", "b", "", "b", "", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if watch.Alive("a") || !watch.Alive("b") {
		t.Error("only b was seen to beat")
	}
}
