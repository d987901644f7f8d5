package xml

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// document finds the record elements of one message or file.
type document struct {
	decoder *decoder
	// open has the names of the elements around the position, each followed by a space.
	open        []byte
	depth       int
	started     bool
	records     int
	hasChildren bool
	text        []byte
}

func (d *document) reset() { *d = document{decoder: d.decoder, open: d.open[:0], text: d.text} }

func (d *document) ended() bool { return d.started && d.depth == 0 }

// step passes one tag, and reports whether it starts a record, which the caller must then
// pass and count. If the scanner fails, the document is unchanged.
func (d *document) step(s *scanner, t *tag) (isRecord bool) {
	d.text = d.text[:0]
	if !s.next(t, &d.text) {
		return false
	}
	if d.depth == 0 {
		return d.root(s, t)
	}
	if t.isEnd {
		last := bytes.LastIndexByte(d.open[:len(d.open)-1], ' ') + 1
		if name := d.open[last : len(d.open)-1]; !bytes.Equal(name, t.name) {
			s.fail(mismatched(name, t.name))
			return false
		}
		d.open, d.depth = d.open[:last], d.depth-1
		d.hasChildren = d.hasChildren || len(trimSpace(d.text)) > 0
		return false
	}
	if record := d.decoder.options.Record; record == "" || isNamed(t.name, record) {
		return true
	}
	d.hasChildren = true
	d.enter(s, t)
	return false
}

func isNamed(name []byte, want string) bool {
	return string(name) == want || strings.EqualFold(string(localName(name)), want)
}

func (d *document) root(s *scanner, t *tag) (isRecord bool) {
	options := &d.decoder.options
	switch before := trimSpace(bytes.TrimPrefix(d.text, []byte("\uFEFF"))); {
	case len(before) > 0:
		s.fail(fmt.Errorf("%s is not XML", schema.Quote(before)))
	case t.isEnd:
		s.fail(fmt.Errorf("element %s ends without having started", schema.Quote(t.name)))
	case options.Root != "" && !isNamed(t.name, options.Root):
		s.fail(fmt.Errorf("the root element is %s, not %q", schema.Quote(t.name), options.Root))
	case options.Record != "":
		isRecord = isNamed(t.name, options.Record)
	case string(t.name) != defaultRoot:
		isRecord = d.holdsColumns(s, t)
	}
	if s.err == nil && !isRecord {
		d.enter(s, t)
	}
	return isRecord && s.err == nil
}

// holdsColumns tells a root that is itself the record, as in <order><id>1</id></order>, by its first child.
func (d *document) holdsColumns(s *scanner, root *tag) bool {
	ahead := *s
	var first tag
	columns := &d.decoder.columns.root
	if ahead.child(root, &first, nil) {
		return columns.element(first.name) >= 0
	}
	s.fail(ahead.err)
	return columns.hasAttributeOf(s, root)
}

func (d *document) enter(s *scanner, t *tag) {
	d.started = true
	if d.depth == schema.MaxDepth {
		s.fail(errTooDeep)
	} else if !t.isEmpty {
		d.open, d.depth = append(append(d.open, t.name...), ' '), d.depth+1
	}
}

func (d *document) count() { d.started, d.records = true, d.records+1 }

// finish checks what follows the root element, and that a wrong record name has not hidden every row.
func (d *document) finish(rest []byte) error {
	for rest = trimSpace(rest); len(rest) > 0; {
		s := scanner{data: rest}
		if bytes.HasPrefix(rest, []byte("<?")) || bytes.HasPrefix(rest, []byte("<!--")) {
			s.skipSpecial(nil)
		}
		if s.pos == 0 {
			return fmt.Errorf("%s follows the end of the root element", schema.Quote(rest))
		}
		rest = trimSpace(rest[s.pos:])
	}
	if d.records == 0 && d.hasChildren {
		return fmt.Errorf("the XML has content but no record element %q; name the right one as record", d.decoder.options.recordName())
	}
	return nil
}

// cut is a codec.Cut.
func (d *document) cut(data []byte, atEOF bool) (int, []byte, error) {
	if d.ended() || !d.started && len(trimSpace(data)) == 0 {
		if !atEOF {
			return 0, nil, nil
		}
		if err := d.finish(data); err != nil {
			return 0, nil, err
		}
		return len(data), nil, nil
	}
	s := scanner{data: data}
	var t tag
	var record []byte
	if d.step(&s, &t) {
		start := bytes.LastIndexByte(data[:s.pos], '<')
		if s.findEnd(&t); s.err == nil {
			record = data[start:s.pos]
			d.count()
		}
	}
	if errors.Is(s.err, errCut) && !atEOF {
		return 0, nil, nil
	}
	return s.pos, record, s.err
}

// findEnd passes an element, looking only at tags of the same name. That is quick, and
// leaves a fault inside a record to the decoder, where it costs only that record.
func (s *scanner) findEnd(element *tag) {
	var t tag
	for open := 1; open > 0 && !element.isEmpty && s.err == nil; {
		at := bytes.IndexByte(s.data[s.pos:], '<')
		if at < 0 || s.pos+at+2 >= len(s.data) {
			s.fail(errCut)
			return
		}
		s.pos += at
		name := s.data[s.pos+1:]
		if name[0] == '!' || name[0] == '?' {
			s.skipSpecial(nil)
			continue
		}
		if name[0] == '/' {
			name = name[1:]
		}
		switch {
		case name[0] != element.name[0] || !bytes.HasPrefix(name, element.name):
			s.pos++
		case !s.readTag(&t) || len(t.name) != len(element.name) || t.isEmpty:
		case t.isEnd:
			open--
		default:
			open++
		}
	}
}

// NewSplitter reads a file of records.
func NewSplitter(r io.Reader, target codec.Target, options Options) (codec.Splitter, error) {
	records, err := newDecoder(target, options)
	if err != nil {
		return nil, err
	}
	records.bare = true
	if options.Encoding == "" {
		if r, err = fromDeclaredEncoding(r); err != nil {
			return nil, err
		}
	}
	return &codec.RecordSplitter{Reader: r, Cut: (&document{decoder: records}).cut, Decoder: records, FillBlocks: true}, nil
}

func fromDeclaredEncoding(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(128)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	declared := regexp.MustCompile(`^<\?xml[^>]*encoding\s*=\s*["']([^"']+)`).FindSubmatch(start)
	// UTF-16 has a byte-order mark, by which the caller has already decoded it.
	if declared == nil || strings.HasPrefix(strings.ToLower(string(declared[1])), "utf") {
		return buffered, nil
	}
	encoding, err := htmlindex.Get(string(declared[1]))
	if err != nil {
		return nil, fmt.Errorf("the file declares the unknown encoding %q; set encoding", declared[1])
	}
	return encoding.NewDecoder().Reader(buffered), nil
}
