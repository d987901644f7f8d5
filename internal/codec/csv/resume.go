package csv

import (
	"io"

	"github.com/jobrun/jobrun/internal/codec"
)

// learnt points to the numbers that the splitter takes from rows. All else comes from the top of the file.
func (s *splitter) learnt() []*int {
	numbers := []*int{&s.layout.most}
	for i := range s.survey {
		t := &s.survey[i]
		numbers = append(numbers, &t.seen, &t.first, &t.second, &t.assumed, &t.open)
	}
	return numbers
}

// Mark implements [codec.Resumer].
func (s *splitter) Mark() (codec.Mark, bool) {
	if !s.sawRow || len(s.ready) > 0 || !s.reader.Resumable() {
		return codec.Mark{}, false
	}
	mark := codec.Mark{Ahead: len(s.reader.Pending), Line: s.reader.Line, State: []int{0}}
	if s.gaveUp {
		mark.State[0] = 1
	}
	for _, number := range s.learnt() {
		mark.State = append(mark.State, *number)
	}
	return mark, true
}

// Resume implements [codec.Resumer].
func (s *splitter) Resume(mark codec.Mark, rest io.Reader) error {
	if err := s.start(s.find); err != nil {
		return err
	}
	s.layout = new(*s.layout) // which other files share
	s.survey = newSurvey(&s.settings, s.delimiter, s.plan.fields)
	s.started, s.sawRow, s.fresh, s.gaveUp = true, true, false, mark.State[0] == 1
	for i, number := range s.learnt() {
		*number = mark.State[1+i]
	}
	s.reader.Resume(rest, mark.Line)
	return nil
}
