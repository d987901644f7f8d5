package keyed

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
)

// fanIn is how many files of one level are merged into one, which bounds the open files.
const fanIn = 64

// Sorter is a stable external sort of encoded rows. Only Stage is safe for concurrent use.
type Sorter struct {
	limit, memory int64
	dir           func() (string, error)

	// Both lists are in order of arrival, and all files come before all that is held.
	files, held         []*Run
	heldRows, heldBytes int64
	// cutoff is a key that enough earlier rows reach to fill the limit.
	cutoff atomic.Pointer[[]byte]
	output *merger
}

// NewSorter keeps the first limit rows. What exceeds memory bytes goes to files in dir.
func NewSorter(limit, memory int64, dir func() (string, error)) *Sorter {
	return &Sorter{limit: limit, memory: memory, dir: dir}
}

// Stage sorts a batch that comes after all those added so far. It calls encode with the rows
// that may be within the limit, in order, or with nil for all rows as they are.
func (s *Sorter) Stage(keys *Rows, encode func(rows []int32) *Rows) *Run {
	entries := make([]uint64, 0, keys.Len())
	cutoff := s.cutoff.Load()
	for row := range keys.Len() {
		if cutoff == nil || bytes.Compare(keys.At(row), *cutoff) < 0 {
			entries = append(entries, uint64(row))
		}
	}
	if len(entries) == 0 {
		return new(Run)
	}
	sortRows(keys, entries, make([]uint64, len(entries)), 0)
	entries = entries[:min(int64(len(entries)), s.limit)]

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
		size += entryHeader + len(keys.At(int(uint32(entry)))) + len(rows.At(i))
	}
	block := make([]byte, 0, size)
	for i, entry := range entries {
		row := int(uint32(entry))
		if chosen == nil {
			i = row
		}
		block = appendEntry(block, keys.At(row), rows.At(i))
	}
	return &Run{blocks: [][]byte{block}, rows: int64(len(entries))}
}

// Add takes the next staged batch.
func (s *Sorter) Add(run *Run) error {
	if run.rows > 0 {
		s.hold(run)
	}
	// Trimming copies the rows, so it needs room for them twice.
	if s.heldRows/2 >= s.limit && s.heldBytes <= s.memory/2 {
		s.trim()
	}
	if s.heldBytes <= s.memory {
		return nil
	}
	err := s.spill(s.held, 0)
	s.held, s.heldRows, s.heldBytes = nil, 0, 0
	for n := len(s.files); err == nil && n >= fanIn && s.files[n-fanIn].level == s.files[n-1].level; n = len(s.files) {
		merged := slices.Clone(s.files[n-fanIn:])
		s.files = s.files[:n-fanIn]
		err = errors.Join(s.spill(merged, merged[0].level+1), closeFiles(merged))
	}
	if err != nil {
		return fmt.Errorf("the rows exceed `memory` and cannot be written to disk: %w", err)
	}
	return nil
}

func (s *Sorter) hold(run *Run) {
	s.held = append(s.held, run)
	s.heldRows += run.rows
	s.heldBytes += run.size()
}

// trim drops the held rows that are beyond the limit.
func (s *Sorter) trim() {
	m := newMerger(s.held, s.limit)
	run := &Run{rows: m.left}
	var block, lastKey []byte
	for m.more() {
		block, lastKey = m.nextBlock(block[:0])
		run.blocks = append(run.blocks, bytes.Clone(block))
	}
	lastKey = bytes.Clone(lastKey)
	s.cutoff.Store(&lastKey)
	s.held, s.heldRows, s.heldBytes = nil, 0, 0
	s.hold(run)
}

// spill merges runs into a new file. The file loses its name at once, so that no crash can leave it behind.
func (s *Sorter) spill(runs []*Run, level int) error {
	dir, err := s.dir()
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "sort-")
	if err != nil {
		return err
	}
	m := newMerger(runs, s.limit)
	run := &Run{rows: m.left, file: file, level: level}
	s.files = append(s.files, run)
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	frames := frameWriter{to: bufio.NewWriterSize(file, 4*chunkBytes)}
	for block := make([]byte, 0, chunkBytes); m.more() && frames.err == nil; run.fileBlocks++ {
		block, _ = m.nextBlock(block[:0])
		frames.frame(block)
	}
	return errors.Join(m.err, frames.flush())
}

// Next returns the next batch of rows in order, or none at the end. Nothing may be added afterwards.
func (s *Sorter) Next() ([][]byte, error) {
	if s.output == nil {
		s.output = newMerger(slices.Concat(s.files, s.held), s.limit)
	}
	rows := make([][]byte, 0, min(s.output.left, batchRows))
	for size := 0; s.output.more() && len(rows) < batchRows && size < batchBytes; {
		_, row := s.output.next()
		rows, size = append(rows, row), size+len(row)
	}
	if err := s.output.err; err != nil {
		return nil, fmt.Errorf("reading back the rows that exceeded `memory`: %w", err)
	}
	return rows, nil
}

// Close frees the files.
func (s *Sorter) Close() error {
	files := s.files
	s.files = nil
	return closeFiles(files)
}

func closeFiles(runs []*Run) (err error) {
	for _, run := range runs {
		err = errors.Join(err, run.file.Close())
	}
	return err
}
