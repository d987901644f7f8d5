package json

import (
	"io"

	"github.com/jobrun/jobrun/internal/codec"
)

// Mark implements [codec.Resumer].
func (s *splitter) Mark() (codec.Mark, bool) {
	mark := codec.Mark{Ahead: len(s.reader.Pending), Line: s.reader.Line, State: []int{int(s.layout), int(s.place)}}
	return mark, s.reader.Resumable()
}

// Resume implements [codec.Resumer].
func (s *splitter) Resume(mark codec.Mark, rest io.Reader) error {
	s.layout, s.place = layout(mark.State[0]), place(mark.State[1])
	s.reader.Resume(rest, mark.Line)
	return nil
}
