package xlsx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/internal/codec/xml"
	"github.com/jobrun/jobrun/schema"
)

const usualRunBytes = 512 << 10

// runEnd closes each run, so that a scanner can tell its end from a cut.
const runEnd = "</.>"

var errCut = errors.New("its XML is cut short, so the workbook is damaged")

// list cuts the children of one element of a large part into runs, without parsing them.
// A cut at a tag that stands in a comment is no danger, since the run then fails to parse.
type list struct {
	source  io.Reader
	pending []byte
	ended   bool // nothing follows pending
	// item starts a child and closing ends the list, with the namespace prefix that the part uses.
	item, closing []byte
	closed        bool
	// prefix is that of the names, with its colon.
	prefix string
}

func (b *book) list(part, parent, item string) (*list, error) {
	source, err := b.open(part)
	if err != nil {
		return nil, err
	}
	l := &list{source: source}
	for size := 4 << 10; ; size *= 4 {
		if err := l.fill(size); err != nil {
			return nil, err
		}
		s := xml.NewScanner(l.pending)
		var e xml.Element
		for found := false; !found && s.Err() == nil; {
			found = s.Next(&e) && string(e.Name()) == parent
		}
		if s.Err() == nil {
			tag := l.pending[bytes.LastIndexByte(l.pending[:s.Offset()], '<')+1 : s.Offset()]
			l.prefix, l.closed = string(tag[:bytes.Index(tag, []byte(parent))]), bytes.HasSuffix(tag, []byte("/>"))
			l.item, l.closing = []byte("<"+l.prefix+item), []byte("</"+l.prefix+parent)
			l.pending = l.pending[s.Offset():]
			return l, nil
		} else if l.ended {
			return nil, fmt.Errorf("the workbook is damaged: %w", s.Err())
		}
	}
}

// fill reads until pending has the size, or the part has ended.
func (l *list) fill(size int) error {
	if len(l.pending) > schema.MaxRecordBytes {
		return lex.ErrTooLarge
	}
	for len(l.pending) < size && !l.ended {
		if len(l.pending) == cap(l.pending) { // small parts get small buffers
			l.pending = slices.Grow(l.pending, min(size-len(l.pending), max(4<<10, 16*len(l.pending))))
		}
		n, err := l.source.Read(l.pending[len(l.pending):min(size, cap(l.pending))])
		l.pending, l.ended = l.pending[:len(l.pending)+n], errors.Is(err, io.EOF)
		if err != nil && !l.ended {
			return err
		}
	}
	return nil
}

// next returns whole children of about the given size, followed by runEnd. After the
// last it reads the rest of the part, which verifies the checksum, and returns io.EOF.
func (l *list) next(size int) ([]byte, error) {
	if l.closed {
		_, err := io.Copy(io.Discard, l.source)
		if err == nil {
			err = io.EOF
		}
		return nil, err
	}
	for ; ; size *= 2 {
		if err := l.fill(size); err != nil {
			return nil, err
		}
		end := bytes.Index(l.pending, l.closing)
		l.closed = end >= 0
		if !l.closed && l.ended {
			return nil, errCut
		} else if !l.closed {
			end = l.lastItem(l.pending)
		}
		if l.closed {
			run := l.pending[:end]
			l.pending = bytes.Clone(l.pending[end:])
			return append(run, runEnd...), nil
		} else if end > 0 {
			run := l.pending[:end]
			l.pending = append(make([]byte, 0, size), l.pending[end:]...)
			return append(run, runEnd...), nil
		}
	}
}

// lastItem returns where the last child starts, or -1.
func (l *list) lastItem(data []byte) int {
	for end := len(data); ; {
		end = bytes.LastIndex(data[:end], l.item)
		after := end + len(l.item)
		if end < 0 || after < len(data) && (data[after] <= ' ' || data[after] == '>' || data[after] == '/') {
			return end
		}
	}
}

// runFault returns why a scan has not ended at the end of its run, if it has not.
func runFault(s *xml.Scanner, run []byte) error {
	if s.Err() == nil && s.Offset() < len(run) {
		s.Fail(errors.New("an end tag closes nothing"))
	}
	if s.Err() != nil {
		return fmt.Errorf("the workbook is damaged: %w", s.Err())
	}
	return nil
}
