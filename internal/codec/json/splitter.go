package json

import (
	"bytes"
	"fmt"
	"io"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// layout is how a file's records are told apart. Its start decides.
type layout uint8

const (
	undecided layout = iota
	byLines
	byBrackets
)

// place is where a scan by brackets stands in relation to an array of records.
type place uint8

const (
	outside place = iota
	afterOpening
	afterElement
	afterComma
)

type splitter struct {
	decoder *Decoder
	reader  *lex.Reader
	layout  layout
	place   place
}

// NewSplitter reads JSON Lines, an array of objects, or objects that each span
// several lines. A read that does not fill the buffer ends a block.
func NewSplitter(r io.Reader, decoder *Decoder) codec.Splitter {
	return &splitter{decoder: decoder, reader: lex.NewReader(r)}
}

func (s *splitter) Next() (codec.Block, error) {
	for r := s.reader; !r.Ended || len(r.Pending) > 0; {
		if err := r.More(); err != nil {
			return nil, err
		}
		if s.layout == undecided {
			s.layout = layoutOf(r.Pending, r.Ended)
		}
		switch s.layout {
		case byLines:
			end := len(r.Pending)
			if !r.Ended {
				end = bytes.LastIndexByte(r.Pending, '\n') + 1
			}
			if end > 0 {
				return &block{decoder: s.decoder, chunk: r.Cut(end), byLines: true}, nil
			}
		case byBrackets:
			records, end, err := s.scan(r.Pending, r.Ended)
			if err != nil {
				return nil, err
			}
			if len(records) > 0 {
				return &block{decoder: s.decoder, chunk: r.Cut(end), records: records}, nil
			}
			r.Skip(end)
		}
	}
	if s.place != outside {
		return nil, s.cutShort()
	}
	return nil, s.reader.Close()
}

func (s *splitter) cutShort() error {
	return fmt.Errorf("line %d: the JSON array has no closing bracket; the file is cut short or damaged", s.lineAt(len(s.reader.Pending)))
}

func (s *splitter) lineAt(i int) int64 {
	return s.reader.Line + int64(bytes.Count(s.reader.Pending[:i], []byte{'\n'}))
}

// layoutOf tells a record that spans lines from a first line that is merely bad.
func layoutOf(data []byte, ended bool) layout {
	data = data[skipSpace(data, 0):]
	line, rest, whole := bytes.Cut(data, []byte{'\n'})
	// A few lines of comment may come first. They become rejects.
	for junk := 0; whole && junk < 10 && data[0] != '{' && data[0] != '['; junk++ {
		data = rest[skipSpace(rest, 0):]
		line, rest, whole = bytes.Cut(data, []byte{'\n'})
	}
	if len(data) > 0 && data[0] == '[' {
		if i := skipSpace(data, 1); i < len(data) && (data[i] == '{' || data[i] == ']') || i >= len(line) && (whole || ended) {
			return byBrackets
		}
	}
	if len(data) > 0 && data[0] == '{' {
		end := endOfValue(data[:min(len(line)+1, len(data))], 0, false)
		if end <= len(line) {
			if i := skipSpace(line, end); i < len(line) && line[i] == '{' {
				return byBrackets
			}
		} else {
			var second []byte
			second, _, whole = bytes.Cut(bytes.TrimLeft(rest, "\r\n"), []byte{'\n'})
			if (whole || ended) && continues(trimSpace(second)) {
				return byBrackets
			}
		}
	}
	if whole || ended {
		return byLines
	}
	return undecided
}

// continues reports whether a line looks like the middle of an object.
func continues(line []byte) bool {
	if i := skipSpace(line, 0); i < len(line) {
		return bytes.IndexByte([]byte(`",}]`), line[i]) >= 0 || i > 0 || line[len(line)-1] == ',' || len(line) == 1
	}
	return false
}

// span is a record's place in a block.
type span struct{ start, end int32 }

// scan finds the whole records in data, and how much of it they use up.
func (s *splitter) scan(data []byte, ended bool) (records []span, used int, err error) {
	for {
		i := skipSpace(data, used)
		if i == len(data) {
			return records, i, nil
		}
		switch c := data[i]; {
		case c == '[' && s.place == outside:
			s.place, used = afterOpening, i+1
		case c == ']' && (s.place == afterOpening || s.place == afterElement):
			s.place, used = outside, i+1
		case c == ',' && s.place == afterElement:
			s.place, used = afterComma, i+1
		case s.place == afterElement || s.place != outside && (c == ',' || c == ']' || c == '}'):
			return nil, 0, fmt.Errorf("line %d: the JSON array is damaged at %s; one comma must stand between its elements",
				s.lineAt(i), schema.Quote(data[i:min(i+24, len(data))]))
		default:
			end := endOfValue(data, i, s.place == outside)
			if s.place == outside && c != '{' {
				line, _, _ := bytes.Cut(data[i:], []byte{'\n'})
				end = i + len(line)
			}
			if end == len(data) && !ended {
				return records, i, nil
			}
			if s.place != outside {
				if s.place = afterElement; end == len(data) {
					return nil, 0, s.cutShort()
				}
			}
			records, used = append(records, span{int32(i), int32(end)}), end
		}
	}
}

// block holds lines, or else the records that the splitter found.
type block struct {
	decoder *Decoder
	chunk   lex.Chunk
	records []span
	lines   lex.Lines
	byLines bool
}

func (b *block) Decode() (codec.Decoded, error) {
	if b.byLines {
		decoded, _ := b.DecodeJoined([]codec.Block{b})
		return decoded, nil
	}
	messages := make([][]byte, len(b.records))
	for unit := range messages {
		messages[unit] = b.Text(unit)
	}
	return b.decoder.Decode(messages), nil
}

// Joins implements [codec.Joiner].
func (b *block) Joins(other codec.Block) bool {
	o, ok := other.(*block)
	return ok && o.decoder == b.decoder && o.byLines && b.byLines
}

// DecodeJoined implements [codec.Joiner].
func (b *block) DecodeJoined(blocks []codec.Block) (decoded codec.Decoded, firsts []int) {
	rows, units := 0, 0
	for _, other := range blocks {
		rows += other.(*block).mostRows()
	}
	p := b.decoder.begin(rows, true)
	for _, other := range blocks {
		firsts = append(firsts, units)
		units += other.(*block).decodeLines(p, units)
	}
	return b.decoder.finish(p), firsts
}

// mostRows keeps empty lines from claiming room for a row each.
func (b *block) mostRows() int { return min(b.chunk.Feeds+1, len(b.chunk.Data)/8+1) }

// decodeLines numbers its units from first, and returns how many there are.
func (b *block) decodeLines(p *parser, first int) int {
	data := b.chunk.Data
	p.in, p.end = lex.Terminate(data, '\n'), len(data)
	records := make([]span, 0, b.mostRows())
	for start := 0; start < len(data); {
		end := p.space(start)
		if p.in.At(end) != '\n' {
			if end = p.unit(first+len(records), end); end < 0 {
				end = start + bytes.IndexByte(data[start:len(data)+1], '\n')
			}
			records = append(records, span{int32(start), int32(end)})
		}
		start = end + 1
	}
	b.records = records
	return len(records)
}

func (b *block) Line(unit int) int64 { return b.lines.At(&b.chunk, int(b.records[unit].start)) }

func (b *block) Text(unit int) []byte {
	return bytes.TrimSuffix(b.chunk.Data[b.records[unit].start:b.records[unit].end], []byte{'\r'})
}

func (b *block) Release() { b.chunk.Release() }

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
