package csv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
)

// mostHeld is how far the splitter reads ahead for a value that shows how a column's 01/02/2024 or 1.234 is meant.
const mostHeld = 32 << 20

// file reads the start of a file, and then indexes its records.
type file struct {
	heading
	settings settings
	reader   *lex.Reader
	returns  bool // lines end with a carriage return alone
	fresh    bool // Pending has not been scanned for rows
}

func (f *file) more() error {
	had := len(f.reader.Pending)
	if err := f.reader.More(); errors.Is(err, lex.ErrTooLarge) {
		return fmt.Errorf("%w; a quote on this line may not be closed", err)
	} else if err != nil {
		return err
	}
	if f.returns {
		returnsToFeeds(f.reader.Pending[had:])
	}
	return nil
}

func returnsToFeeds(data []byte) {
	for i, c := range data {
		if c == '\r' {
			data[i] = '\n'
		}
	}
}

// findLineEnd reads the first line, which shows whether lines end with a carriage return alone.
func (f *file) findLineEnd() error {
	for r := f.reader; ; {
		if err := f.more(); err != nil {
			return err
		}
		end := bytes.IndexAny(r.Pending, "\r\n")
		rest := bytes.TrimLeft(r.Pending[end+1:], "\r")
		if !r.Ended && (end < 0 || r.Pending[end] == '\r' && len(rest) == 0) {
			continue
		}
		if end >= 0 && r.Pending[end] == '\r' && !bytes.HasPrefix(rest, []byte{'\n'}) && !f.settings.dialect().endsInQuotes(r.Pending[:end]) {
			f.returns = true
			returnsToFeeds(r.Pending)
		}
		return nil
	}
}

// skipRows drops the lines that the settings skip, and reads to the end of the next one.
func (f *file) skipRows() error {
	for r, left := f.reader, f.settings.skipRows; f.settings.skipRows > 0; {
		var size int
		size, left = skipLines(r.Pending, left)
		if r.Ended && left > 0 {
			size = len(r.Pending)
		}
		r.Skip(size)
		if r.Ended || left == 0 && bytes.IndexByte(r.Pending, '\n') >= 0 {
			break
		}
		if err := f.more(); err != nil {
			return err
		}
	}
	return nil
}

// start reads up to the first row. Find looks at the top of the file, and may ask for more with errNeedMore.
func (f *file) start(find func(data []byte, given hint, ended bool) (heading, error)) error {
	if err := f.findLineEnd(); err != nil {
		return err
	}
	r := f.reader
	if err := f.skipRows(); err != nil {
		return err
	}
	delimiter, skipped := cutHint(r.Pending)
	given := hint{delimiter: cmp.Or(f.settings.delimiter, delimiter), lines: is(skipped > 0)}
	h, err := find(r.Pending[skipped:], given, r.Ended)
	for errors.Is(err, errNeedMore) {
		if err := f.more(); err != nil {
			return err
		}
		h, err = find(r.Pending[skipped:], given, r.Ended)
	}
	if h.layout == nil && err == nil {
		h.body = len(r.Pending) // there is nothing but empty rows
	}
	r.Skip(min(skipped+h.body, len(r.Pending)))
	if err != nil {
		return fmt.Errorf("line %d: %w", r.Line, err)
	}
	f.heading, f.fresh = h, true
	return nil
}

// next returns the next whole records, or io.EOF.
func (f *file) next() (lex.Chunk, *index, error) {
	x := indexes.Get().(*index)
	x.reset(f.dialect)
	for r := f.reader; !r.Ended || len(r.Pending) > 0; f.fresh = false {
		if !f.fresh {
			if err := f.more(); err != nil {
				return lex.Chunk{}, nil, err
			}
		}
		x.scan(f.withoutFooter(r.Pending, f.settings.skipFooter, r.Ended), r.Ended)
		if x.count() > 0 {
			f.fresh = false
			return r.Cut(min(x.start(x.count()), len(r.Pending))), x, nil
		}
		if r.Ended {
			break // only the footer is left
		}
	}
	indexes.Put(x)
	return lex.Chunk{}, nil, f.reader.Close()
}

type splitter struct {
	file
	*Files
	started bool
	sawRow  bool
	survey  survey
	ready   []*block
	gaveUp  bool // on reading ahead
}

// Files reads files into one target.
type Files struct {
	plan *plan
	bare *layout // without a header
	// last is the start of the last file with a header. The next mostly starts the same.
	last atomic.Pointer[knownStart]
}

type knownStart struct {
	heading
	text  []byte
	given hint
}

// NewFiles returns the fault in the options, if any.
func NewFiles(target codec.Target, options Options) (*Files, error) {
	p, err := newPlan(target, options, true)
	if err != nil {
		return nil, err
	}
	return &Files{plan: p, bare: positional(len(p.fields))}, nil
}

// Split reads a file. A read that does not fill the buffer ends a block.
func (f *Files) Split(r io.Reader) codec.Splitter {
	return &splitter{file: file{settings: f.plan.settings, reader: lex.NewReader(r)}, Files: f}
}

func (f *Files) find(data []byte, given hint, ended bool) (heading, error) {
	if last := f.last.Load(); last != nil && last.given == given && bytes.HasPrefix(data, last.text) {
		return last.heading, nil
	}
	tops := readTop(data, given, f.plan.syntax)
	if f.plan.header == NamedHeader {
		h, err := f.plan.findHeader(tops, ended)
		if err == nil && h.layout != nil && h.body <= len(data) { // so that its line has ended
			f.last.Store(&knownStart{h, bytes.Clone(data[:h.body]), given})
		}
		return h, err
	}
	t, found := mostRegular(tops, ended, len(f.plan.fields))
	if !found && len(f.plan.fields) > 1 && !ended && t.count() < topRecords && len(tops) > 1 {
		return heading{}, errNeedMore
	}
	if f.plan.header == SkipHeader {
		return skipHeader(t, ended, f.bare)
	}
	return heading{dialect: t.dialect, layout: f.bare}, nil
}

func (s *splitter) Next() (codec.Block, error) {
	if !s.started {
		if err := s.start(s.find); err != nil {
			return nil, err
		}
		s.started, s.survey = true, newSurvey(&s.settings, s.delimiter, s.plan.fields)
	}
	if len(s.ready) == 0 {
		if err := s.readAhead(); err != nil {
			return nil, err
		}
	}
	b := s.ready[0]
	s.ready[0], s.ready = nil, s.ready[1:]
	return b, nil
}

// readAhead reads one block, or more while a column is in doubt.
func (s *splitter) readAhead() error {
	var styles []style
	for held, doubt := 0, true; doubt; {
		chunk, x, err := s.next()
		if errors.Is(err, io.EOF) && held > 0 {
			break
		} else if err != nil {
			return err
		}
		s.allowTrailingDelimiter(x, chunk.Data)
		s.survey.look(x, chunk.Data, s.layout)
		s.ready = append(s.ready, &block{plan: s.plan, chunk: chunk, index: x, layout: s.layout})
		held += cap(chunk.Data)
		s.gaveUp = s.gaveUp || held >= mostHeld
		styles, doubt = s.survey.styles()
		doubt = doubt && !s.gaveUp
	}
	for _, b := range s.ready {
		b.styles = styles
	}
	s.survey.keepMarks()
	return nil
}

// allowTrailingDelimiter lets every row end with a delimiter if the first one does.
func (s *splitter) allowTrailingDelimiter(x *index, data []byte) {
	for record := 0; record < x.count() && !s.sawRow; record++ {
		text := x.text(data, record)
		s.sawRow = !x.isBlank(text)
		if s.sawRow && x.width(record) == s.layout.most+1 && x.endsEmpty(data, record) {
			wider := *s.layout
			wider.most++
			s.layout = &wider
		}
	}
}

func (x *index) endsEmpty(data []byte, record int) bool {
	var scratch []byte
	text, quoted := x.cell(data, record, x.width(record)-1, &scratch)
	return len(text) == 0 && !quoted
}

// block's units are its records.
type block struct {
	plan   *plan
	chunk  lex.Chunk
	index  *index
	layout *layout
	styles []style
	lines  lex.Lines
}

func (b *block) Decode() (codec.Decoded, error) { return b.decode(), nil }

func (b *block) decode() codec.Decoded {
	rows := b.plan.begin(b.index, b.chunk.Data, b.styles)
	rows.add(0, b.index.count(), b.layout, true)
	return rows.finish(nil)
}

func (b *block) Line(unit int) int64 { return b.lines.At(&b.chunk, b.index.start(unit)) }

func (b *block) Text(unit int) []byte { return b.index.text(b.chunk.Data, unit) }

func (b *block) Release() {
	b.chunk.Release()
	if b.index != nil {
		indexes.Put(b.index)
		b.index = nil
	}
}
