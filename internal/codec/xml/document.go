package xml

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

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
	// doubt says why the first record may really be what holds the records. It counts if no other follows.
	doubt error
	// kinds has the names of the records, unless Options.Record gives one.
	kinds []kind
}

func (d *document) reset() {
	*d = document{decoder: d.decoder, open: d.open[:0], text: d.text, kinds: d.kinds[:0]}
}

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
	if d.decoder.options.Record == "" || d.isRecord(t.name) {
		return true
	}
	d.hasChildren = true
	d.enter(s, t)
	return false
}

// isRecord reports whether an element that starts here lies at the end of the path that Options.Record gives.
func (d *document) isRecord(name []byte) bool {
	around := d.open
	for i, step := range slices.Backward(d.decoder.recordPath) {
		if i == 0 && step == "" { // the path starts with a slash
			return name == nil
		}
		if name == nil || step != "*" && !isNamed(name, step) {
			return false
		}
		if len(around) == 0 {
			name = nil
		} else {
			last := bytes.LastIndexByte(around[:len(around)-1], ' ') + 1
			name, around = around[last:len(around)-1], around[:last]
		}
	}
	return len(d.decoder.recordPath) > 0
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
		isRecord = d.isRecord(t.name) && !d.decoder.wrapsNamesakes(s, t)
	case string(t.name) != defaultRoot:
		isRecord = d.decoder.startsWithColumn(s, t)
	}
	if s.err == nil && !isRecord {
		d.enter(s, t)
	}
	return isRecord && s.err == nil
}

func (d *document) enter(s *scanner, t *tag) {
	d.started = true
	if d.depth == schema.MaxDepth {
		s.fail(errTooDeep)
	} else if !t.isEmpty {
		d.open, d.depth = append(append(d.open, t.name...), ' '), d.depth+1
	}
}

// count notes a record. MayHide is false if it is known to have no undeclared element that could hold columns.
func (d *document) count(name, record []byte, mayHide bool) {
	if d.records == 0 && mayHide {
		d.doubt = d.decoder.hiddenRecords(record, d.depth == 0)
	}
	d.started, d.records = true, d.records+1
	if d.decoder.recordPath != nil {
		return
	}
	const mostKinds = 16
	if i := slices.IndexFunc(d.kinds, func(k kind) bool { return bytes.Equal(k.name, name) }); i >= 0 {
		d.kinds[i].repeats = true
	} else if len(d.kinds) < mostKinds {
		d.kinds = append(d.kinds, kind{name: name, first: record})
	}
}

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
	if d.records == 1 {
		return d.doubt
	}
	return d.decoder.strayRecord(d.kinds)
}
