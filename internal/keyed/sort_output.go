package keyed

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/internal/spill"
)

const (
	// rangeBytes keeps a range in the processor's cache while it is sorted and decoded. Thousands of runs make it larger.
	rangeBytes = 512 << 10
	// aheadBytes bounds the ranges that are being worked on.
	aheadBytes = 16 << 20
)

// Sorted gives the rows of a [Sorter] in order, as batches of type T. Ranges of keys are sorted
// and made into batches side by side, a few ahead of the caller.
type Sorted[T any] struct {
	ranger       *spill.Ranger
	workers      int
	build        func(keys, rows [][]byte) T
	left         int64 // rows until the limit
	ahead        []pendingRange[T]
	pendingBytes int
	ready        []T
}

type pendingRange[T any] struct {
	bytes int
	done  chan []T
}

// NewSorted ends a sorter's input. Build runs on up to so many workers at once,
// and must not keep or share the memory that it is given.
func NewSorted[T any](s *Sorter, workers int, build func(keys, rows [][]byte) T) *Sorted[T] {
	if s.Limit != math.MaxInt64 { // a range must know how many rows came before it
		workers = 1
	}
	return &Sorted[T]{ranger: s.Ranges(), workers: workers, build: build, left: s.Limit}
}

// Next returns the next batch, or false at the end.
func (s *Sorted[T]) Next() (batch T, ok bool, err error) {
	if len(s.ready) == 0 {
		s.ready = s.nextRange()
	}
	if err := s.ranger.Err; err != nil {
		return batch, false, fmt.Errorf("reading back the rows that exceeded `memory`: %w", err)
	}
	if len(s.ready) == 0 {
		return batch, false, nil
	}
	batch, s.ready = s.ready[0], s.ready[1:]
	return batch, true, nil
}

func (s *Sorted[T]) nextRange() []T {
	if s.workers <= 1 {
		blocks, sorted := s.ranger.Next(rangeBytes)
		batches, rows := s.finish(blocks, sorted, s.left)
		s.left -= rows
		return batches
	}
	for len(s.ahead) < 2 || len(s.ahead) <= s.workers && s.pendingBytes < aheadBytes {
		blocks, sorted := s.ranger.Next(rangeBytes)
		pending := pendingRange[T]{bytes: bytesOf(blocks), done: make(chan []T, 1)}
		s.ahead, s.pendingBytes = append(s.ahead, pending), s.pendingBytes+pending.bytes
		go func() {
			batches, _ := s.finish(blocks, sorted, math.MaxInt64)
			pending.done <- batches
		}()
	}
	first := s.ahead[0]
	s.ahead, s.pendingBytes = s.ahead[1:], s.pendingBytes-first.bytes
	return <-first.done
}

func bytesOf(blocks [][]byte) (size int) {
	for _, block := range blocks {
		size += len(block)
	}
	return size
}

// rangeScratch holds a copy of a range, whose entries lie scattered.
type rangeScratch struct {
	keys               Rows
	rowEnds            []int
	entries, spare     []uint64
	keyBatch, rowBatch [][]byte
}

var rangePool = sync.Pool{New: func() any { return new(rangeScratch) }}

// finish sorts a range, and builds the batches of up to limit rows.
func (s *Sorted[T]) finish(blocks [][]byte, sorted bool, limit int64) (batches []T, rows int64) {
	r := rangePool.Get().(*rangeScratch)
	defer rangePool.Put(r)
	r.fill(blocks)
	if !sorted {
		sortRows(&r.keys, r.entries, r.spare, 0)
	}
	entries := r.entries[:min(int64(len(r.entries)), limit)]
	rows = int64(len(entries))
	for left := max((len(entries)+batchRows-1)/batchRows, min(len(entries), len(r.keys.data)/batchBytes)); left > 0; left-- {
		size := len(entries) / left
		r.keyBatch, r.rowBatch = resize(r.keyBatch, size), resize(r.rowBatch, size)
		for i, entry := range entries[:size] {
			row := uint32(entry)
			start, middle := r.keys.starts[row], r.keys.ends[row]
			r.keyBatch[i], r.rowBatch[i] = r.keys.data[start:middle], r.keys.data[middle:r.rowEnds[row]]
		}
		batches, entries = append(batches, s.build(r.keyBatch, r.rowBatch)), entries[size:]
	}
	return batches, rows
}

func (r *rangeScratch) fill(blocks [][]byte) {
	data, count := slices.Grow(r.keys.data[:0], bytesOf(blocks)), 0
	for _, block := range blocks {
		data = append(data, block...)
		for ; len(block) > 0; count++ {
			_, _, block = spill.SplitEntry(block)
		}
	}
	starts, ends, rowEnds := resize(r.keys.starts, count), resize(r.keys.ends, count), resize(r.rowEnds, count)
	for row, at := 0, 0; row < count; row++ {
		key, values, _ := spill.SplitEntry(data[at:])
		start := at + spill.EntryHeader
		at = start + len(key) + len(values)
		starts[row], ends[row], rowEnds[row] = start, start+len(key), at
	}
	r.keys, r.rowEnds = Rows{data: data, starts: starts, ends: ends}, rowEnds
	r.entries, r.spare = resize(r.entries, len(starts)), resize(r.spare, len(starts))
	for row := range r.entries {
		r.entries[row] = uint64(row)
	}
}
