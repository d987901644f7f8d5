package lex

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/jobrun/jobrun/schema"
)

// BlockSize is how much of a file is read at a time.
const BlockSize = 512 << 10

// ErrTooLarge is the fault of a record above the limit.
var ErrTooLarge = fmt.Errorf("the record is larger than the limit of %d MiB", schema.MaxRecordBytes>>20)

type buffer [BlockSize + Padding]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Chunk is a stretch of a file, with room for Terminate.
type Chunk struct {
	Data  []byte
	Line  int64 // on which Data starts
	Feeds int   // the number of line feeds in Data
}

// Release lets the chunk's buffer be used again.
func (c *Chunk) Release() {
	release(c.Data)
	c.Data = nil
}

func release(data []byte) {
	if cap(data) == len(buffer{}) {
		buffers.Put((*buffer)(data[:cap(data)]))
	}
}

// Allocate returns a copy of data with room for size bytes and the padding, which a Chunk can release.
func Allocate(data []byte, size int) []byte {
	if size <= BlockSize {
		return append(buffers.Get().(*buffer)[:0], data...)
	}
	return append(make([]byte, 0, size+Padding), data...)
}

// Reader reads a file for a splitter, which looks at Pending, and either cuts
// whole records from it or asks for more.
type Reader struct {
	Pending []byte // has room for Terminate
	Line    int64  // on which Pending starts
	Ended   bool   // nothing follows Pending
	source  io.Reader
}

// NewReader returns a reader that has read nothing yet.
func NewReader(source io.Reader) *Reader {
	return &Reader{Pending: Allocate(nil, 0), Line: 1, source: source}
}

// More adds what one read gives to Pending, which holds no whole record yet.
func (r *Reader) More() error {
	const limit = schema.MaxRecordBytes + len("\r\n")
	had := len(r.Pending)
	if had >= limit {
		return fmt.Errorf("line %d: %w", r.Line, ErrTooLarge)
	}
	if had == cap(r.Pending)-Padding {
		old := r.Pending
		r.Pending = Allocate(old, min(4*had, limit))
		release(old)
	}
	// Splitters scan a record again from its start, so a huge one must grow by a share of its size.
	wanted := had + 1
	if had > 4*BlockSize {
		wanted = min(had+had/2, cap(r.Pending)-Padding)
	}
	for len(r.Pending) < wanted && !r.Ended {
		n, err := r.source.Read(r.Pending[len(r.Pending) : cap(r.Pending)-Padding])
		r.Pending = r.Pending[:len(r.Pending)+n]
		r.Ended = errors.Is(err, io.EOF)
		if err != nil && !r.Ended {
			return err
		}
	}
	return nil
}

// Cut hands over the first n bytes of Pending.
func (r *Reader) Cut(n int) Chunk {
	chunk := Chunk{Data: r.Pending[:n], Line: r.Line, Feeds: bytes.Count(r.Pending[:n], []byte{'\n'})}
	if n < BlockSize/8 && cap(r.Pending) == len(buffer{}) { // a small file must not hold on to a large buffer
		chunk.Data = append(make([]byte, 0, n+Padding), chunk.Data...)
		r.Pending = r.Pending[:copy(r.Pending, r.Pending[n:])]
	} else {
		r.Pending = Allocate(r.Pending[n:], len(r.Pending)-n)
	}
	r.Line += int64(chunk.Feeds)
	return chunk
}

// Skip drops the first n bytes of Pending.
func (r *Reader) Skip(n int) {
	r.Line += int64(bytes.Count(r.Pending[:n], []byte{'\n'}))
	r.Pending = r.Pending[:copy(r.Pending, r.Pending[n:])]
}

// Close gives up Pending, and returns io.EOF.
func (r *Reader) Close() error {
	release(r.Pending)
	r.Pending, r.Ended = nil, true
	return io.EOF
}

// Lines finds the lines of positions in a chunk. It is quick for positions in ascending order.
type Lines struct {
	mutex    sync.Mutex
	position int
	feeds    int
}

// At returns the line of a position.
func (l *Lines) At(c *Chunk, position int) int64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if position < l.position {
		l.feeds -= bytes.Count(c.Data[position:l.position], []byte{'\n'})
	} else {
		l.feeds += bytes.Count(c.Data[l.position:position], []byte{'\n'})
	}
	l.position = position
	return c.Line + int64(l.feeds)
}

// Resumable reports whether a new reader of what starts with Pending would cut the same chunks.
// That holds when the next read fills a buffer of the usual size.
func (r *Reader) Resumable() bool {
	return !r.Ended && len(r.Pending) < BlockSize && cap(r.Pending) == len(buffer{})
}

// Resume drops Pending, and goes on with other text that starts on the given line.
func (r *Reader) Resume(source io.Reader, line int64) {
	release(r.Pending)
	*r = *NewReader(source)
	r.Line = line
}
