package spill

import (
	"bytes"
	"cmp"
	"container/heap"
	"slices"
)

// SegmentBytes is about the least that a [Ranger] takes of a run at once. Blocks of that size save it looking for their ends.
const SegmentBytes = 2 << 10

// Ranger cuts runs into ranges of keys, which can be sorted side by side. It looks at few of the entries.
type Ranger struct {
	// Err is the fault that has ended the ranges early, if any.
	Err error
	// heads is a heap of the runs that have entries left.
	heads heads
}

// head is the next segment of a run, and its first key.
type head struct {
	key, segment, rest []byte
	// postponed is the segment that follows one which was put back.
	postponed []byte
	nextBlock func() ([]byte, error)
	run       int
	ended     bool // nextBlock has given its last
	// taken has the run's part of the range that is being made.
	taken [][]byte
	place int // in the heap, or -1
}

type heads []*head

func (h heads) Len() int           { return len(h) }
func (h heads) Less(i, j int) bool { return h[j].follows(h[i].key, h[i].run) }
func (h heads) Swap(i, j int)      { h[i], h[j], h[i].place, h[j].place = h[j], h[i], j, i }

func (h *heads) Push(x any) {
	x.(*head).place = len(*h)
	*h = append(*h, x.(*head))
}

func (h *heads) Pop() any {
	last := (*h)[len(*h)-1]
	*h, last.place = (*h)[:len(*h)-1], -1
	return last
}

// follows reports whether the head comes after an entry of another run.
func (h *head) follows(key []byte, run int) bool {
	order := bytes.Compare(h.key, key)
	return order > 0 || order == 0 && h.run > run
}

// Ranges returns the entries a range at a time. Nothing may be added afterwards.
func (r *Runs) Ranges() *Ranger {
	ranger := new(Ranger)
	for i, run := range slices.Concat(r.files, r.held) {
		h := &head{nextBlock: run.read(), run: i}
		if ranger.advance(h) {
			heap.Push(&ranger.heads, h)
		}
	}
	return ranger
}

// advance moves on to the next segment, and reports whether there is one.
func (r *Ranger) advance(h *head) bool {
	if len(h.postponed) > 0 {
		h.segment, h.postponed = h.postponed, nil
		h.key, _, _ = SplitEntry(h.segment)
		return true
	}
	if len(h.rest) == 0 && !h.ended {
		var err error
		h.rest, err = h.nextBlock()
		r.Err, h.ended = cmp.Or(r.Err, err), len(h.rest) == 0
	}
	var rest []byte
	if len(h.rest) > 2*SegmentBytes {
		for rest = h.rest; len(h.rest)-len(rest) < SegmentBytes; {
			rest = afterFirst(rest)
		}
	}
	h.segment, h.rest = h.rest[:len(h.rest)-len(rest)], rest
	if len(h.segment) == 0 {
		return false
	}
	h.key, _, _ = SplitEntry(h.segment)
	return true
}

// Next returns blocks with at least size bytes of the least entries if there are so many, and at most a segment more of each run.
// A stable sort of them gives the order of a merge. They are in order already if sorted is true.
func (r *Ranger) Next(size int) (blocks [][]byte, sorted bool) {
	var touched []*head
	for size > 0 && len(r.heads) > 0 {
		h := r.heads[0]
		// Only what cannot be put back counts: the first entry of this segment, and the rest of the one before it.
		size -= len(h.segment) - len(afterFirst(h.segment))
		if len(h.taken) == 0 {
			touched = append(touched, h)
		} else {
			size -= len(afterFirst(h.taken[len(h.taken)-1]))
		}
		h.taken = append(h.taken, h.segment)
		if r.advance(h) {
			heap.Fix(&r.heads, 0)
		} else {
			heap.Pop(&r.heads)
		}
	}
	if r.Err != nil {
		return nil, false
	}
	// The least entry that was not taken ends the range. Only the last segment taken of a run can go beyond it.
	if len(r.heads) > 0 {
		end := *r.heads[0]
		for _, h := range touched {
			if h.run != end.run {
				r.putBack(h, &end)
			}
		}
	}
	slices.SortFunc(touched, func(a, b *head) int { return a.run - b.run })
	for _, h := range touched {
		blocks, h.taken = append(blocks, h.taken...), h.taken[:0]
	}
	return blocks, len(touched) == 1
}

func afterFirst(block []byte) []byte {
	_, _, rest := SplitEntry(block)
	return rest
}

// putBack returns to a run the entries that it has given beyond the end of a range.
func (r *Ranger) putBack(h, end *head) {
	last := &h.taken[len(h.taken)-1]
	for beyond := *last; len(beyond) > 0; {
		key, _, rest := SplitEntry(beyond)
		if end.follows(key, h.run) {
			beyond = rest
			continue
		}
		*last = (*last)[:len(*last)-len(beyond)]
		h.segment, h.postponed, h.key = beyond, h.segment, key
		if h.place < 0 {
			heap.Push(&r.heads, h)
		} else {
			heap.Fix(&r.heads, h.place)
		}
		return
	}
}
