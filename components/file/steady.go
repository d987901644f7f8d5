package file

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

var errChanged = errors.New("it changed while it was being read")

// steadyFile reads a regular file as it was when it was opened. If it changes, the reader gets
// errChanged in place of the end, so that neither a part of it nor a cut row passes for the whole.
type steadyFile struct {
	file   *os.File
	opened stamp
	// mayGrow lets another program append, as to a log. What it adds is not read.
	mayGrow bool
	// cutRowsPass says that in this format the start of a row looks like a whole one.
	cutRowsPass bool

	mu     sync.Mutex // guards the rest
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

func stampOfOpen(f *os.File) (stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &stat)
	return stampOf(&stat), err
}

func (s *steadyFile) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened.Size > 0 { // the files of /proc have content, and no size
		p = p[:min(int64(len(p)), s.opened.Size-s.offset)]
		if s.offset == s.opened.Size {
			return 0, s.end()
		}
	}
	n, err := s.file.Read(p)
	if errors.Is(err, io.EOF) {
		return 0, s.end()
	} else if n == 0 {
		return 0, err
	}
	s.offset, s.lastByte = s.offset+int64(n), p[n-1]
	if s.mayGrow {
		tail := p[max(0, n-sampleSize):n]
		s.samples = append(s.samples, sample{s.offset - int64(len(tail)), len(tail), xxh3.Hash(tail)})
	} else if err := s.check(); err != nil { // a watch publishes each block before it has seen the end
		return 0, err
	}
	return n, nil
}

func (s *steadyFile) end() error {
	now, err := stampOfOpen(s.file)
	if err != nil {
		return err
	}
	grown := now.Size > s.opened.Size
	switch {
	case now == s.opened:
	case grown && (!s.mayGrow || s.offset < s.opened.Size), !grown && !now.sameWrite(s.opened), !s.hasSamples():
		return errChanged
	}
	if s.cutRowsPass && s.offset > 0 && !endsLine(s.lastByte) && (grown || hasWriter(s.file)) {
		return fmt.Errorf("%w: its last row is unfinished", errChanged)
	}
	return io.EOF
}

// endsLine takes the zero for the second half of a line end in UTF-16.
func endsLine(last byte) bool { return last == '\n' || last == '\r' || last == 0 }

func (s *steadyFile) hasSamples() bool {
	buffer := make([]byte, sampleSize)
	for _, sample := range s.samples {
		_, err := s.file.ReadAt(buffer[:sample.size], sample.offset)
		if err != nil || xxh3.Hash(buffer[:sample.size]) != sample.hash {
			return false
		}
	}
	return true
}

// check returns errChanged if the file has been written at all.
func (s *steadyFile) check() error {
	now, err := stampOfOpen(s.file)
	if err == nil && !now.sameWrite(s.opened) {
		return errChanged
	}
	return err
}

// isBeingWritten reports whether some program has the file open for writing, where the system can tell.
func isBeingWritten(path string) bool {
	f, err := openToRead(path)
	if err != nil {
		return false // reading it will say why
	}
	defer f.Close()
	return hasWriter(f)
}
