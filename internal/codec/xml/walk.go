package xml

import (
	"bytes"
	"errors"
	"io"
	"unicode/utf8"

	"github.com/jobrun/jobrun/internal/codec"
)

// Visitor is told a document's content in order. It must not keep the bytes.
type Visitor interface {
	Start(name []byte)
	// Attribute follows the Start of its element. Namespace declarations and xsi:nil are left out.
	Attribute(name, value []byte)
	Text(text []byte)
	End()
}

// ErrNotUTF8 is the fault of a file that declares no other encoding.
var ErrNotUTF8 = errors.New("the text is not UTF-8")

// Walk reads a whole file as the splitter and decoder do, but without a schema.
// Encoding is what the caller has converted the file from, if anything.
func Walk(r io.Reader, encoding string, visitor Visitor) error {
	r, err := inUTF8(r, encoding)
	if err != nil {
		return err
	}
	// No element has this name, so the document steps into all, and it is told that none is missed.
	w := &walk{document: document{decoder: &decoder{options: Options{Record: " "}}, records: 1}, visitor: visitor}
	_, err = (&codec.RecordSplitter{Reader: r, Cut: w.cut, FillBlocks: true}).Next()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

type walk struct {
	document
	visitor Visitor
}

// cut is a codec.Cut that passes one tag, and finds no records.
func (w *walk) cut(data []byte, atEOF bool) (int, []byte, error) {
	if w.isAtRest(data) {
		return w.cutRest(data, atEOF)
	}
	s := scanner{data: data}
	var t tag
	isInside := w.started
	w.step(&s, &t)
	switch {
	case errors.Is(s.err, errCut) && !atEOF:
		return 0, nil, nil
	case s.err != nil:
		return s.pos, nil, s.err
	case !utf8.Valid(w.text) || !utf8.Valid(t.name) || !utf8.Valid(t.attributes):
		return s.pos, nil, ErrNotUTF8
	case isInside && len(w.text) > 0:
		w.visitor.Text(w.text)
	}
	if !t.isEnd {
		w.start(&s, &t)
	}
	if t.isEnd || t.isEmpty {
		w.visitor.End()
	}
	return s.pos, nil, s.err
}

func (w *walk) start(s *scanner, t *tag) {
	w.visitor.Start(t.name)
	for list := t.attributes; ; {
		name, value, ok := s.attribute(&list)
		if !ok {
			return
		}
		if prefix, _, _ := bytes.Cut(name, []byte{':'}); string(prefix) != "xmlns" && !bytes.HasSuffix(name, []byte(":nil")) {
			w.text = s.appendUnescaped(w.text[:0], value, inAttribute)
			w.visitor.Attribute(name, w.text)
		}
	}
}
