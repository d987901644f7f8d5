package keyed

import (
	"bytes"
	"fmt"
	"sync/atomic"

	"github.com/jobrun/jobrun/internal/spill"
)

// Sorter is a stable external sort of encoded rows. Only Stage is safe for concurrent use.
type Sorter struct {
	spill.Runs
	cutoff     atomic.Pointer[[]byte] // that of the runs, for Stage
	output     *spill.Merger
	keys, rows [][]byte // scratch for Next
}

// NewSorter keeps the first limit rows. What does not fit in memory goes to files in dir.
func NewSorter(limit int64, memory *spill.Share, dir func() (string, error)) *Sorter {
	return &Sorter{Runs: spill.Runs{Limit: limit, Memory: memory, Dir: dir}}
}

// Stage sorts a batch that comes after all those added so far. It calls encode with the rows
// that may be within the limit, in order, or with nil for all rows as they are.
func (s *Sorter) Stage(keys *Rows, encode func(rows []int32) *Rows) (block []byte, count int) {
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
	block = make([]byte, 0, size)
	for i, entry := range entries {
		row := int(uint32(entry))
		if chosen == nil {
			i = row
		}
		block = spill.AppendEntry(block, keys.At(row), rows.At(i))
	}
	return block, len(entries)
}

// Add takes the next staged batch.
func (s *Sorter) Add(block []byte, count int) error {
	err := s.Runs.Add(block, count)
	if s.Cutoff != nil {
		s.cutoff.Store(new(s.Cutoff))
	}
	return err
}

// Close drops all rows. The sorter is then as new.
func (s *Sorter) Close() error {
	s.output = nil
	s.cutoff.Store(nil)
	return s.Runs.Close()
}

// Next returns the next batch of keys and rows in order, or none at the end. Nothing may be added afterwards.
func (s *Sorter) Next() (keys, rows [][]byte, err error) {
	if s.output == nil {
		s.output = s.Merge()
	}
	keys, rows = s.keys[:0], s.rows[:0]
	for size := 0; s.output.More() && len(rows) < batchRows && size < batchBytes; {
		key, row := s.output.Next()
		keys, rows, size = append(keys, key), append(rows, row), size+len(key)+len(row)
	}
	if err := s.output.Err; err != nil {
		return nil, nil, fmt.Errorf("reading back the rows that exceeded `memory`: %w", err)
	}
	s.keys, s.rows = keys, rows
	return keys, rows, nil
}
