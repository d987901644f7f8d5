package spill

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
)

// An entry is the lengths of a key and a row, 32 bits each, and then both. A block holds whole entries in the order of their keys.
const (
	// EntryHeader is the size of an entry beyond its key and row.
	EntryHeader = 8
	blockBytes  = 64 << 10
	// fanIn is how many files of one level are merged into one, which bounds the open files.
	fanIn = 64
)

// AppendEntry adds an entry to a block. The key must not be empty.
func AppendEntry(block, key, row []byte) []byte {
	block = binary.LittleEndian.AppendUint64(block, uint64(len(key))|uint64(len(row))<<32)
	return append(append(block, key...), row...)
}

// SplitEntry returns the first entry of a block, and the rest.
func SplitEntry(block []byte) (key, row, rest []byte) {
	lengths := binary.LittleEndian.Uint64(block)
	key, block = block[EntryHeader:][:uint32(lengths)], block[EntryHeader+int(uint32(lengths)):]
	return key, block[:lengths>>32], block[lengths>>32:]
}

// run is a series of entries in order: blocks in memory, frames in a file, of which the last is empty, or a Series.
type run struct {
	blocks [][]byte
	file   *os.File
	series *Series
	// level counts how often the entries were merged from one file to another.
	level int
}

// read returns a function that gives the blocks in turn, and then an empty one. Earlier ones stay valid.
func (r run) read() func() ([]byte, error) {
	if r.series != nil {
		return r.series.Reader()
	}
	if r.file != nil {
		frames := NewReader(io.NewSectionReader(r.file, 0, math.MaxInt64))
		return func() ([]byte, error) {
			block := frames.Frame()
			return block, frames.Err
		}
	}
	return func() (block []byte, _ error) {
		if len(r.blocks) > 0 {
			block, r.blocks = r.blocks[0], r.blocks[1:]
		}
		return block, nil
	}
}

// Runs is the second half of a stable external sort: it takes sorted blocks, and merges them.
type Runs struct {
	// Limit is how many entries are wanted from the start of the order.
	Limit int64
	// What does not fit in Memory goes to files in Dir.
	Memory *Share
	Dir    func() (string, error)
	// Cutoff is a key that enough entries reach to fill the limit, or nil.
	Cutoff []byte

	// Both lists are in order of arrival, and all files come before all that is held.
	files, held            []run
	heldEntries, heldBytes int64
}

// Add takes over a run of so many entries.
func (r *Runs) Add(blocks [][]byte, entries int) error {
	if entries == 0 {
		return nil
	}
	const sliceHeader = 24
	const overhead = 256 // of a run and its place in a merge, which counts when runs are tiny
	r.held = append(r.held, run{blocks: blocks})
	r.heldEntries += int64(entries)
	r.heldBytes += overhead
	for _, block := range blocks {
		r.heldBytes += int64(len(block)) + sliceHeader
	}
	// Trimming copies the entries, so it needs room for them twice.
	if r.heldEntries/2 >= r.Limit && r.heldBytes <= r.Memory.Room()/2 {
		r.trim()
	}
	if r.Memory.Hold(r.heldBytes) {
		return nil
	}
	err := r.write(r.held, 0)
	r.held, r.heldEntries, r.heldBytes = nil, 0, 0
	r.Memory.Hold(0)
	for n := len(r.files); err == nil && n >= fanIn && r.files[n-fanIn].level == r.files[n-1].level; n = len(r.files) {
		merged := slices.Clone(r.files[n-fanIn:])
		r.files = r.files[:n-fanIn]
		err = errors.Join(r.write(merged, merged[0].level+1), closeFiles(merged))
	}
	if err != nil {
		return fmt.Errorf("the rows exceed `memory` and cannot be written to disk: %w", err)
	}
	return nil
}

// trim drops the held entries that are beyond the limit.
func (r *Runs) trim() {
	var kept run
	r.heldEntries, r.heldBytes = r.Limit, 0
	for block, lastKey := range newMerger(r.held, r.Limit).blocks {
		kept.blocks = append(kept.blocks, bytes.Clone(block))
		r.heldBytes += int64(len(block))
		r.Cutoff = bytes.Clone(lastKey)
	}
	r.held = []run{kept}
}

// write merges runs into a new file.
func (r *Runs) write(runs []run, level int) error {
	dir, err := r.Dir()
	if err != nil {
		return err
	}
	file, err := Create(dir)
	if err != nil {
		return err
	}
	r.files = append(r.files, run{file: file, level: level})
	m, frames := newMerger(runs, r.Limit), NewWriter(file)
	for block := range m.blocks {
		frames.Frame(block)
	}
	frames.Frame(nil)
	return errors.Join(m.Err, frames.Flush())
}

// Empty reports whether there are no entries.
func (r *Runs) Empty() bool { return len(r.files)+len(r.held) == 0 }

// EachBlock gives the blocks as they lie. Adding them to new Runs in that order changes no result.
func (r *Runs) EachBlock(use func(block []byte)) error {
	for _, run := range slices.Concat(r.files, r.held) {
		next := run.read()
		block, err := next()
		for ; len(block) > 0; block, err = next() {
			use(block)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close frees the files and the memory.
func (r *Runs) Close() error {
	r.Memory.Hold(0)
	files := r.files
	r.files, r.held, r.heldEntries, r.heldBytes, r.Cutoff = nil, nil, 0, 0, nil
	return closeFiles(files)
}

func closeFiles(runs []run) (err error) {
	for _, run := range runs {
		err = errors.Join(err, run.file.Close())
	}
	return err
}
