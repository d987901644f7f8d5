package spill

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/zeebo/xxh3"
)

// Series is a list of entries in a [File], which many series may share. It is written, sealed, and then read any number of times.
type Series struct {
	File *File
	// Entries and Bytes count what was added.
	Entries, Bytes int64

	open    []byte
	used    int // of open
	extents []Extent
	err     error
}

// seriesBlock is small because each partition fills a block of its own.
const seriesBlock = 32 << 10

// Add appends an entry, whose row is given in parts. Err and Seal report any fault.
func (s *Series) Add(key []byte, row ...[]byte) {
	size := 0
	for _, part := range row {
		size += len(part)
	}
	whole := EntryHeader + len(key) + size
	if s.used+whole > len(s.open) {
		s.makeRoom(whole)
	}
	// Only a number changes, since storing a slice would cost a write barrier for each entry.
	entry := s.open[s.used : s.used+whole]
	binary.LittleEndian.PutUint64(entry, uint64(len(key))|uint64(size)<<32)
	entry = entry[EntryHeader+copy(entry[EntryHeader:], key):]
	for _, part := range row {
		entry = entry[copy(entry, part):]
	}
	s.used += whole
	s.Entries++
	s.Bytes += int64(whole)
	if whole > seriesBlock { // one large row must not leave a large buffer behind
		s.flush()
		s.open = nil
	}
}

// makeRoom lets the buffer grow to a block, so that a short series stays cheap.
func (s *Series) makeRoom(size int) {
	if s.used+size > seriesBlock {
		s.flush()
	}
	if needed := s.used + size; needed > len(s.open) {
		grown := make([]byte, max(needed, min(4*needed, seriesBlock)))
		copy(grown, s.open[:s.used])
		s.open = grown
	}
}

func (s *Series) flush() {
	if s.used > 0 && s.err == nil {
		var extent Extent
		extent, s.err = s.File.Write(s.open[:s.used])
		s.extents = append(s.extents, extent)
	}
	s.used = 0
}

// Err returns the first fault in writing.
func (s *Series) Err() error { return s.err }

// Seal writes what is buffered, and frees the buffer. More may be added afterwards.
func (s *Series) Seal() error {
	s.flush()
	s.open = nil
	return s.err
}

// Reader returns a function that gives the sealed blocks in turn, and then an empty one.
// Each has whole entries for [SplitEntry], and stays valid.
func (s *Series) Reader() func() ([]byte, error) { return s.reader(false) }

// Scanner is Reader for blocks that need to be valid only until the next.
func (s *Series) Scanner() func() ([]byte, error) { return s.reader(true) }

func (s *Series) reader(reuse bool) func() ([]byte, error) {
	extents := s.extents
	var buffer []byte
	return func() ([]byte, error) {
		if len(extents) == 0 || s.err != nil {
			return nil, s.err
		}
		block, err := s.File.ReadInto(buffer, extents[0])
		extents = extents[1:]
		if reuse {
			buffer = block
		}
		return block, err
	}
}

// Each calls use with the sealed entries in order. Keys and rows stay valid.
func (s *Series) Each(use func(key, row []byte)) error {
	next := s.Reader()
	for {
		block, err := next()
		if len(block) == 0 {
			return err
		}
		for len(block) > 0 {
			var key, row []byte
			key, row, block = SplitEntry(block)
			use(key, row)
		}
	}
}

// Merge reads sealed series as one. Each must be in the order of its keys, none of which may be empty.
func Merge(series []*Series) *Merger {
	runs := make([]run, len(series))
	for i, s := range series {
		runs[i].series = s
	}
	return newMerger(runs, math.MaxInt64)
}

// Combine merges sealed series into one in a file, so that a later merge has fewer to read at once.
func Combine(series []*Series, into *File) (*Series, error) {
	if len(series) == 1 && series[0].File == into {
		return series[0], nil
	}
	combined, merger := &Series{File: into}, Merge(series)
	for merger.More() {
		key, row := merger.Next()
		combined.Add(key, row)
	}
	return combined, cmp.Or(merger.Err, combined.Seal())
}

// Fanout is the number of hash partitions. Their buffers take 2 MiB.
const Fanout = 64

// Partitions divides entries by a hash of their keys. Each part keeps the order of arrival.
type Partitions struct {
	Parts [Fanout]Series
	// Level counts the divisions before this one. Partitions of one level put equal keys in the same part.
	Level int
	file  File
}

// NewPartitions returns partitions of level 0, in a file of their own.
func NewPartitions(dir func() (string, error)) *Partitions {
	p := &Partitions{file: File{Dir: dir}}
	for i := range p.Parts {
		p.Parts[i].File = &p.file
	}
	return p
}

// Of returns the number of a key's part. It is safe for concurrent use.
func (p *Partitions) Of(key []byte) int {
	// The high bits serve first, since Spark has divided the rows by the low ones.
	const bits = 6
	return int(xxh3.Hash(key) << (bits * p.Level) >> (64 - bits))
}

// Add appends an entry to its key's part. Err and Seal report any fault.
func (p *Partitions) Add(key []byte, row ...[]byte) { p.Parts[p.Of(key)].Add(key, row...) }

// Err returns a fault in writing, if there was one.
func (p *Partitions) Err() (err error) {
	for i := range p.Parts {
		err = cmp.Or(err, p.Parts[i].err)
	}
	return err
}

// Seal makes all that was added readable.
func (p *Partitions) Seal() (err error) {
	for i := range p.Parts {
		err = cmp.Or(err, p.Parts[i].Seal())
	}
	return err
}

// Split divides a sealed part that is too large. The caller closes the result, also after an error.
// One key is never divided, so the caller must stop splitting when a part no longer shrinks.
func (p *Partitions) Split(part int) (*Partitions, error) {
	finer := NewPartitions(p.file.Dir)
	finer.Level = p.Level + 1
	err := p.Parts[part].Each(func(key, row []byte) { finer.Add(key, row) })
	return finer, cmp.Or(err, finer.Seal())
}

// Close frees the disk.
func (p *Partitions) Close() error { return p.file.Close() }
