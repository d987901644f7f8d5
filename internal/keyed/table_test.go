package keyed

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestTableAgreesWithAMap(t *testing.T) {
	type pair struct {
		key string
		tag int64
	}
	r := rand.New(rand.NewPCG(3, 3))
	got, want := new(table), map[pair]int32{}
	for step := range 200_000 {
		n := r.IntN(3000)
		p := pair{strings.Repeat("k", n%24*(n%5)) + fmt.Sprint(n), int64(r.IntN(3) * min(step/1000, 1))}
		known, exists := want[p]
		if id := got.find([]byte(p.key), p.tag); exists != (id != none) || exists && id != known {
			t.Fatalf("step %d: %v has the number %d, want %d (%t)", step, p, id, known, exists)
		}
		if exists {
			got.remove(known)
			delete(want, p)
		} else {
			want[p], _ = got.intern([]byte(p.key), p.tag)
		}
	}
	if got.len() != len(want) || got.size() > 2<<20 {
		t.Errorf("%d keys in %d bytes; want %d keys, and the room of removed ones used again", got.len(), got.size(), len(want))
	}
}

func TestTimersComeInOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	var q timers
	var want []timer
	for now := range int64(20_000) {
		next := timer{at: now + oneOf(r, 2000, 2000, r.Int64N(2000)), row: now}
		q.push(next)
		if want = append(want, next); now%100 != 0 {
			continue
		}
		slices.SortFunc(want, func(a, b timer) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.row, b.row)) })
		for ; want[0].at <= now; want = want[1:] {
			if got, ok := q.pop(now); !ok || got != want[0] {
				t.Fatalf("at %d got %v (%t), want %v", now, got, ok, want[0])
			}
		}
		if early, ok := q.pop(now); ok {
			t.Fatalf("%v came at %d", early, now)
		}
	}
}
