package json

import (
	"bytes"
	standard "encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// place is where a scan by brackets stands in relation to an array of records.
type place uint8

const (
	outside place = iota
	afterOpening
	afterElement
	afterComma
	afterRows // in an envelope, after its array
)

type splitter struct {
	decoder *Decoder
	reader  *lex.Reader
	layout  layout
	place   place
	// inEnvelope says that the place is in the array under an envelope's key.
	inEnvelope bool
	started    bool // some of the file has been passed
	parts      codec.Parts
}

// NewSplitter reads objects, or arrays of objects, however they are laid out
// over lines. A read that does not fill the buffer ends a block.
func NewSplitter(r io.Reader, decoder *Decoder) codec.Splitter {
	return &splitter{decoder: decoder, reader: lex.NewReader(r)}
}

func (s *splitter) Next() (codec.Block, error) { return s.parts.Next(s.nextBlock) }

func (s *splitter) nextBlock() (codec.Divisible, error) {
	for r := s.reader; !r.Ended || len(r.Pending) > 0; {
		if err := r.More(); errors.Is(err, lex.ErrTooLarge) {
			return nil, fmt.Errorf("%w; if it is an object around the rows, name their key as envelope", err)
		} else if err != nil {
			return nil, err
		}
		if s.layout == undecided {
			s.layout = layoutOf(r.Pending, r.Ended, s.decoder.envelope)
		}
		if s.layout == undecided {
			continue
		}
		if s.layout == byLines && s.place == outside {
			end := len(r.Pending)
			if !r.Ended {
				end = endOfLines(r.Pending)
			}
			if end > 0 {
				return s.cut(end, nil), nil
			}
			// A line that fills the buffer may hold many records, which only their brackets tell apart.
			if len(r.Pending) < lex.BlockSize {
				continue
			}
		}
		records, end, err := s.scan(r.Pending, r.Ended)
		if err != nil {
			return nil, err
		}
		if len(records) > 0 {
			return s.cut(end, records), nil
		}
		s.started = s.started || s.place != outside
		r.Skip(end)
	}
	if s.place != outside {
		return nil, s.cutShort()
	}
	return nil, s.reader.Close()
}

// cut makes a block of the records, or of lines if there are none.
func (s *splitter) cut(end int, records []span) *block {
	b := &block{decoder: s.decoder, records: records, byLines: records == nil}
	if data := s.reader.Pending; !s.started && s.reader.Ended {
		first := skipSpace(data, 0)
		b.isSole = first < len(data) && data[first] == '{' && skipSpace(data, endOfValue(data, first)) == len(data)
	}
	s.started = true
	b.chunk = s.reader.Cut(end)
	if b.byLines {
		b.weight = s.decoder.weigh(b.chunk.Data, b.chunk.Feeds+1)
	} else {
		b.weight = s.decoder.weigh(b.chunk.Data, len(records))
	}
	return b
}

func (s *splitter) cutShort() error {
	what := "array"
	if s.place == afterRows {
		what = "envelope"
	}
	return fmt.Errorf("line %d: the JSON %s has no closing bracket; the file is cut short or damaged",
		s.lineAt(len(s.reader.Pending)), what)
}

func (s *splitter) lineAt(i int) int64 {
	return s.reader.Line + int64(bytes.Count(s.reader.Pending[:i], []byte{'\n'}))
}

// scan finds the whole records in data, and how much of it they use up.
func (s *splitter) scan(data []byte, ended bool) (records []span, used int, err error) {
	for {
		i := skipSpace(data, used)
		if i == len(data) {
			return records, i, nil
		}
		used = s.passPunctuation(data, i)
		if used > i {
			continue
		}
		used, err = s.endOfItem(data, i, ended)
		if err != nil || used == i {
			return records, i, err
		}
		if s.place == afterRows {
			s.place, s.inEnvelope = outside, false
			continue
		}
		records = append(records, span{int32(i), int32(used), s.inEnvelope})
		if s.place != outside {
			s.place = afterElement
		}
	}
}

// passPunctuation steps over what opens, parts or closes an array of records, if that stands at i.
func (s *splitter) passPunctuation(data []byte, i int) int {
	switch c := data[i]; {
	case c == '[' && s.place == outside:
		s.place = afterOpening
	case c == ',' && s.place == afterElement:
		s.place = afterComma
	case c == ']' && (s.place == afterOpening || s.place == afterElement):
		s.place = outside
		if s.inEnvelope {
			s.place = afterRows
		}
	case c == '{' && s.place == outside && s.layout == byEnvelopes:
		size := startOfRows(data[i:], s.decoder.envelope)
		if size > 0 {
			s.place, s.inEnvelope = afterOpening, true
		}
		return i + size
	default:
		return i
	}
	return i + 1
}

// endOfItem returns the end of the record, or the rest of an envelope, that starts at i. If more must be read, it returns i.
func (s *splitter) endOfItem(data []byte, i int, ended bool) (end int, err error) {
	damaged := func(what, rule string) error {
		return fmt.Errorf("line %d: the JSON %s is damaged at %s; %s",
			s.lineAt(i), what, schema.Quote(data[i:min(i+24, len(data))]), rule)
	}
	how := closed
	switch c := data[i]; {
	case s.place == afterRows:
		end, how = endOfNested(data, i, "{", false)
		if how == closed && !standard.Valid(slices.Concat([]byte(`{"":[]`), data[i:end])) {
			return i, damaged("envelope", "only further members may follow its rows")
		}
	case s.place == afterElement || s.place != outside && (c == ',' || c == ']' || c == '}'):
		return i, damaged("array", "one comma must stand between its elements")
	case c == '{' || c == '[':
		end, how = endOfNested(data, i, "", s.place == outside)
	case s.place == outside:
		line, _, _ := bytes.Cut(data[i:], []byte{'\n'})
		end = i + len(line)
	default:
		end = endOfValue(data, i)
	}
	switch {
	case end < len(data) || s.place == afterRows && how == closed:
		return end, nil
	case !ended:
		return i, nil
	case s.place != outside:
		return i, s.cutShort()
	}
	return end, nil
}

// Mark implements [codec.Resumer].
func (s *splitter) Mark() (codec.Mark, bool) {
	mark := codec.Mark{Ahead: len(s.reader.Pending), Line: s.reader.Line, State: []int{int(s.layout), int(s.place)}}
	if s.inEnvelope {
		mark.State = append(mark.State, 1)
	}
	return mark, s.reader.Resumable() && len(s.parts) == 0
}

// Resume implements [codec.Resumer].
func (s *splitter) Resume(mark codec.Mark, rest io.Reader) error {
	s.layout, s.place, s.inEnvelope = layout(mark.State[0]), place(mark.State[1]), len(mark.State) > 2
	s.started = s.layout != undecided
	s.reader.Resume(rest, mark.Line)
	return nil
}
