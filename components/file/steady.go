package file

import (
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/internal/store"
)

// steadyReader reads a regular file as it was when it was opened. If it changes, the reader gets
// store.ErrChanged in place of the end, so that neither a part of it nor a cut row passes for the whole.
// Unless the input is incremental, another program may append to it, as to a log. What that adds is not read.
type steadyReader struct {
	*reading
	offset int64
	// samples, from the end of each read, tell a file that has only grown from one that was written anew.
	samples  []sample
	lastByte byte
}

type sample struct {
	offset int64
	size   int
	hash   uint64
}

const sampleSize = 256

func (s *steadyReader) Read(p []byte) (int, error) {
	if s.opened.Size > 0 { // the files of /proc have content, and no size
		p = p[:min(int64(len(p)), s.opened.Size-s.offset)]
		if s.offset == s.opened.Size {
			return 0, s.end()
		}
	}
	n, err := s.file.ReadAt(p, s.offset)
	if n == 0 && errors.Is(err, io.EOF) {
		return 0, s.end()
	} else if n == 0 {
		return 0, err
	}
	s.offset, s.lastByte = s.offset+int64(n), p[n-1]
	if !s.in.incremental() {
		tail := p[max(0, n-sampleSize):n]
		s.samples = append(s.samples, sample{s.offset - int64(len(tail)), len(tail), xxh3.Hash(tail)})
	} else if err := s.checkUnwritten(); err != nil { // a watch publishes each block before it has seen the end
		return 0, err
	}
	return n, nil
}

func (s *steadyReader) end() error {
	now, err := s.file.Stat()
	if err != nil {
		return err
	}
	grown := now.Size > s.opened.Size
	switch {
	case now.Stamp == s.opened:
	case grown && (s.in.needsWholeFiles() || s.offset < s.opened.Size), !grown && !now.SameWrite(s.opened), !s.hasSamples():
		return store.ErrChanged
	}
	if s.format.mayEndInCutRow(s.lastByte) && (grown || s.file.HasWriter()) {
		return fmt.Errorf("%w: its last row is unfinished", store.ErrChanged)
	}
	return io.EOF
}

func (s *steadyReader) hasSamples() bool {
	buffer := make([]byte, sampleSize)
	for _, sample := range s.samples {
		_, err := s.file.ReadAt(buffer[:sample.size], sample.offset)
		if err != nil || xxh3.Hash(buffer[:sample.size]) != sample.hash {
			return false
		}
	}
	return true
}

// checkUnwritten returns store.ErrChanged if the file has been written at all since it was opened.
func (r *reading) checkUnwritten() error {
	if r.file == nil {
		return nil
	}
	now, err := r.file.Stat()
	if err == nil && !now.SameWrite(r.opened) {
		return store.ErrChanged
	}
	return err
}
