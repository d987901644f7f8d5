package stomp

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

const (
	maxHeadBytes = 16 << 20
	maxCommand   = len(frame.UNSUBSCRIBE + "\r")
)

// ErrNotSTOMP means that the other end speaks another protocol.
var ErrNotSTOMP = fmt.Errorf("%w STOMP", mq.ErrProtocol)

// Frame is a received frame. Its bytes are never reused.
type Frame struct {
	Command string
	// Head has the header lines as they arrived.
	Head []byte
	Body []byte
	// Sized says that the frame had a content-length.
	Sized bool
}

// Header returns the first value of a header whose name needs no escaping.
func (f *Frame) Header(name string) (value []byte, found bool) {
	for line := range bytes.Lines(f.Head) {
		if len(line) > len(name) && line[len(name)] == ':' && string(line[:len(name)]) == name {
			return unescape(trimEOL(line[len(name)+1:])), true
		}
	}
	return nil, false
}

// Headers yields every header's name and value.
func (f *Frame) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for line := range bytes.Lines(f.Head) {
			name, value, _ := bytes.Cut(trimEOL(line), []byte{':'})
			if !yield(unescape(name), unescape(value)) {
				return
			}
		}
	}
}

func trimEOL(line []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\r'})
}

// reader splits a stream into frames. The frame package's reader allocates some
// forty times for each message and believes any content-length; this one hands
// out slices of a slab.
type reader struct{ mq.Slab }

// next returns the next frame, skipping heart-beats.
func (r *reader) next() (Frame, error) {
	command, start, err := r.command()
	if err != nil {
		return Frame{}, err
	}
	end, bodyStart, size, err := r.head(start)
	if err != nil {
		return Frame{}, err
	}
	bodyEnd := bodyStart + size
	if size < 0 {
		bodyEnd, err = r.find(0, bodyStart, bodyStart+schema.MaxRecordBytes, mq.ErrOversize)
	}
	for err == nil && len(r.Rest) <= bodyEnd {
		err = r.Fill()
	}
	if err != nil {
		return Frame{}, err
	}
	if r.Rest[bodyEnd] != 0 {
		return Frame{}, fmt.Errorf("%w: a body is longer than its content-length", ErrNotSTOMP)
	}
	f := Frame{Command: command, Head: r.Rest[start:end:end], Body: r.Rest[bodyStart:bodyEnd:bodyEnd], Sized: size >= 0}
	r.Rest = r.Rest[bodyEnd+1:]
	return f, nil
}

// command reads a frame's first line, and returns where the next one starts.
func (r *reader) command() (command string, next int, err error) {
	for {
		// A TLS alert is too short to run into the limit below.
		if len(r.Rest) > 0 && r.Rest[0] < ' ' && r.Rest[0] != '\n' && r.Rest[0] != '\r' {
			return "", 0, ErrNotSTOMP
		}
		if len(r.Rest) == 0 {
			if err := r.Fill(); err != nil {
				return "", 0, err
			}
			continue
		}
		end, err := r.find('\n', 0, maxCommand, ErrNotSTOMP)
		if err != nil {
			return "", 0, err
		}
		line := trimEOL(r.Rest[:end])
		if len(line) == 0 {
			r.Rest = r.Rest[end+1:]
			continue
		}
		for _, known := range commands {
			if string(line) == known {
				return known, end + 1, nil
			}
		}
		return "", 0, ErrNotSTOMP
	}
}

var commands = [...]string{frame.MESSAGE, frame.RECEIPT, frame.ERROR, frame.CONNECTED}

// head finds the end of the header lines, the start of the body, and its size or -1.
func (r *reader) head(start int) (end, bodyStart, size int, err error) {
	size = -1
	for end = start; ; {
		eol, err := r.find('\n', end, maxHeadBytes, mq.ErrOversize)
		if err != nil {
			return 0, 0, 0, err
		}
		line := trimEOL(r.Rest[end:eol])
		if len(line) == 0 {
			return end, eol + 1, size, nil
		}
		if digits, ok := bytes.CutPrefix(line, []byte(frame.ContentLength+":")); ok && size < 0 {
			size, err = strconv.Atoi(string(digits))
			if err != nil || size < 0 {
				return 0, 0, 0, fmt.Errorf("%w: content-length is %s", ErrNotSTOMP, schema.Quote(digits))
			}
			if size > schema.MaxRecordBytes {
				return 0, 0, 0, mq.ErrOversize
			}
		}
		end = eol + 1
	}
}

// find returns the first place of b from start to limit, reading as needed, or else tooFar.
func (r *reader) find(b byte, start, limit int, tooFar error) (int, error) {
	for {
		if i := bytes.IndexByte(r.Rest[start:], b); i >= 0 && start+i <= limit {
			return start + i, nil
		}
		start = len(r.Rest)
		if start > limit {
			return 0, tooFar
		}
		if err := r.Fill(); err != nil {
			return 0, err
		}
	}
}

func (r *reader) expectLineFeed() error {
	_, err := r.find('\n', 0, 0, ErrNotSTOMP)
	return err
}
