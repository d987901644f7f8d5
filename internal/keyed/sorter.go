package keyed

import (
	"bytes"
	"sync/atomic"

	"github.com/jobrun/jobrun/internal/spill"
)

// Sorter is a stable external sort of encoded rows. [Sorted] gives them back. Only Stage is safe for concurrent use.
type Sorter struct {
	spill.Runs
	cutoff atomic.Pointer[[]byte] // that of the runs, for Stage
}

// NewSorter keeps the first limit rows. What does not fit in memory goes to files in dir.
func NewSorter(limit int64, memory *spill.Share, dir func() (string, error)) *Sorter {
	return &Sorter{Runs: spill.Runs{Limit: limit, Memory: memory, Dir: dir}}
}

// Stage sorts a batch that comes after all those added so far. It calls encode with the rows
// that may be within the limit, in order, or with nil for all rows as they are.
func (s *Sorter) Stage(keys *Rows, encode func(rows []int32) *Rows) (blocks [][]byte, count int) {
	entries := make([]uint64, 0, keys.Len())
	cutoff := s.cutoff.Load()
	for row := range keys.Len() {
		if cutoff == nil || bytes.Compare(keys.At(row), *cutoff) < 0 {
			entries = append(entries, uint64(row))
		}
	}
	if len(entries) == 0 {
		return nil, 0
	}
	sortRows(keys, entries, make([]uint64, len(entries)), 0)
	entries = entries[:min(int64(len(entries)), s.Limit)]

	var chosen []int32
	if len(entries) < keys.Len() {
		for _, entry := range entries {
			chosen = append(chosen, int32(entry))
		}
	}
	rows := encode(chosen)
	defer rows.Release()
	size := 0
	for i, entry := range entries {
		size += spill.EntryHeader + len(keys.At(int(uint32(entry)))) + len(rows.At(i))
	}
	block, segment := make([]byte, 0, size), 0
	blocks = make([][]byte, 0, size/spill.SegmentBytes+1)
	for i, entry := range entries {
		row := int(uint32(entry))
		if chosen != nil {
			block = spill.AppendEntry(block, keys.At(row), rows.At(i))
		} else {
			block = spill.AppendEntry(block, keys.At(row), rows.At(row))
		}
		if len(block)-segment >= spill.SegmentBytes || i == len(entries)-1 {
			blocks, segment = append(blocks, block[segment:]), len(block)
		}
	}
	return blocks, len(entries)
}

// Add takes the next staged batch.
func (s *Sorter) Add(blocks [][]byte, count int) error {
	err := s.Runs.Add(blocks, count)
	if s.Cutoff != nil {
		s.cutoff.Store(new(s.Cutoff))
	}
	return err
}

// Close drops all rows. The sorter is then as new.
func (s *Sorter) Close() error {
	s.cutoff.Store(nil)
	return s.Runs.Close()
}
