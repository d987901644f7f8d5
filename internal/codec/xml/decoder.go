package xml

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

type decoder struct {
	target  codec.Target
	options Options
	columns *group
	fields  int
	// recordPath has the steps of Options.Record.
	recordPath []string
	// The room that a row takes, and the widest element of its lists.
	rowBytes, elementBytes int
	// bare says that each message is a record element, cut from a file.
	bare bool
}

// NewDecoder returns a decoder of documents, each with any number of records.
func NewDecoder(target codec.Target, options Options) (codec.Decoder, error) {
	return newDecoder(target, options)
}

func newDecoder(target codec.Target, options Options) (*decoder, error) {
	declared := target.Schema.Fields()
	for column := range options.Paths {
		if names := schema.Names(declared); !slices.Contains(names, column) {
			return nil, fmt.Errorf("paths: %w", schema.Unknown("column", column, names))
		}
	}
	d := &decoder{target: target, options: options, rowBytes: codec.RowBytes(declared), elementBytes: codec.ElementBytes(declared)}
	if options.Record != "" {
		d.recordPath = strings.Split(options.Record, "/")
	}
	var err error
	d.columns, err = planGroup(declared, "", options.Paths, &d.fields)
	return d, err
}

// reading is the state of one Decode call. A bad value fails the scanner too.
type reading struct {
	scanner
	rows  *codec.RowSet
	seen  []bool
	lists []occurrences // like seen, for each field
	text  []byte
	// held is the room that the message's rows and wide elements take.
	held int
	// passedOver says that the message has an undeclared element with attributes or children.
	passedOver bool
}

func (d *decoder) Decode(messages [][]byte) codec.Decoded {
	r := &reading{rows: codec.NewRowSet(d.target, len(messages), d.options.Dates)}
	r.seen, r.lists = make([]bool, d.fields), make([]occurrences, d.fields)
	doc := document{decoder: d}
	return r.rows.Decode(len(messages), func(unit int) (int, error) {
		message := messages[unit]
		r.scanner, r.held, r.passedOver = scanner{data: message}, 0, false
		var t tag
		if d.bare {
			r.next(&t, nil)
			r.record(d.columns, &t)
			return 1, r.err
		}
		doc.reset()
		for r.err == nil && !doc.ended() {
			if !doc.step(&r.scanner, &t) {
				continue
			}
			start := bytes.LastIndexByte(message[:r.pos], '<')
			r.record(d.columns, &t)
			r.hold(d.rowBytes)
			doc.count(t.name, message[start:r.pos], r.passedOver && r.err == nil)
		}
		if !doc.started && errors.Is(r.err, errCut) {
			return 0, fmt.Errorf("%s is not XML", schema.Quote(message))
		} else if r.err != nil {
			return 0, r.err
		}
		return doc.records, doc.finish(message[r.pos:])
	})
}

// hold notes the room that a row or an element takes, and fails the message if it swells too far.
func (r *reading) hold(size int) {
	r.held += size
	if codec.Swollen(r.held, r.pos) {
		r.fail(codec.ErrSwollen)
	}
}

// record refuses an element that holds something, but none of the columns: it is not a row of nulls.
func (r *reading) record(columns *group, element *tag) {
	if !r.group(columns, r.rows.Columns, element, 1) && r.err == nil {
		r.fail(fmt.Errorf("element %s holds none of the schema's columns; name the element of a row as record", schema.Quote(element.name)))
	}
	r.endGroup(columns, r.rows.Columns)
}

// group reads the fields that an element has, and reports whether it has any or is blank.
func (r *reading) group(g *group, builders []*schema.Builder, element *tag, depth int) bool {
	seen := r.seen[g.first:][:len(g.fields)]
	clear(seen)
	for _, i := range g.lists {
		r.lists[g.first+i].count = 0
	}
	start := r.pos
	r.visit(g, builders, &g.root, element, depth)
	if slices.Contains(seen, true) || r.err != nil {
		return true
	}
	return len(trimSpace(element.attributes)) == 0 && r.isBlank(element, start)
}

func (r *reading) isBlank(element *tag, start int) bool {
	again := scanner{data: r.data, pos: start}
	var child tag
	r.text = r.text[:0]
	return !again.child(element, &child, &r.text) && len(trimSpace(r.text)) == 0
}

func (r *reading) endGroup(g *group, builders []*schema.Builder) {
	for i, seen := range r.seen[g.first:][:len(g.fields)] {
		if f := &g.fields[i]; !seen || f.item != nil && r.lists[g.first+i].isNull() {
			r.fail(r.rows.AppendNull(builders[i], &f.Field))
		} else if f.item != nil {
			builders[i].EndList()
		}
	}
}

// visit passes an element, once for each field that it fills and once for the paths through it.
func (r *reading) visit(g *group, builders []*schema.Builder, n *node, element *tag, depth int) {
	start := r.pos
	for _, i := range n.fills {
		r.pos = start
		switch f := &g.fields[i]; {
		case f.item != nil:
			r.seen[g.first+i] = true
			r.occurrence(&r.lists[g.first+i], f.item, builders[i].Children[0], element, depth)
		case f.content != "":
			if text := r.content(f.content, element, depth); len(text) > 0 && r.once(g, i) {
				r.scalar(f, builders[i], text)
			}
		case r.once(g, i):
			r.value(f, builders[i], element, depth)
		}
	}
	for list := element.attributes; len(list) > 0 && len(n.attributes) > 0; {
		name, value, ok := r.attribute(&list)
		if !ok {
			break
		}
		if at := n.attribute(name); at >= 0 {
			r.text = r.appendUnescaped(r.text[:0], value, inAttribute)
			for _, i := range n.attributes[at].fills {
				if r.once(g, i) {
					r.scalar(&g.fields[i], builders[i], r.text)
				}
			}
		}
	}
	if len(n.fills) > 0 && len(n.elements) == 0 {
		return
	}
	r.pos = start
	var child tag
	for at := 0; r.err == nil && !element.isEmpty; at++ {
		// Elements mostly come in the order of the schema.
		if at == len(n.elements) || !r.take(n.elements[at].opening, &child) {
			if !r.child(element, &child, nil) {
				return
			}
			at = n.element(child.name)
			if at < 0 {
				hasAttributes := len(child.attributes) > 0
				r.passedOver = r.skip(&child, depth+1) || hasAttributes || r.passedOver
				continue
			}
		}
		r.visit(g, builders, n.elements[at], &child, depth+1)
	}
}

// content passes an element, and returns its own text or its markup. White space around children is not text.
func (r *reading) content(part string, element *tag, depth int) []byte {
	var child tag
	start, hasChildren := r.pos, false
	r.text = r.text[:0]
	for r.child(element, &child, &r.text) {
		r.skip(&child, depth+1)
		hasChildren = true
	}
	switch {
	case r.err != nil || element.isEmpty:
		return nil
	case part == MarkupField:
		return r.data[start:bytes.LastIndexByte(r.data[:r.pos], '<')]
	case hasChildren && len(trimSpace(r.text)) == 0:
		return nil
	}
	return r.text
}

func (r *reading) once(g *group, i int) bool {
	if r.seen[g.first+i] {
		r.fail(fmt.Errorf("column %q occurs twice; declare it a list, or give the other its own column, "+
			"such as atom:link or @id, or say where it lies in paths", g.fields[i].Name))
	}
	r.seen[g.first+i] = true
	return r.err == nil
}

// isNull reports that an element is nil, and has no attribute that the field would lose.
func (r *reading) isNull(f *field, element *tag) bool {
	return r.isNil(element) && (f.members == nil || !f.members.root.hasAttributeOf(&r.scanner, element))
}

// value passes an element, and appends one value.
func (r *reading) value(f *field, to *schema.Builder, element *tag, depth int) {
	var child tag
	switch {
	case len(element.attributes) > 0 && r.isNull(f, element):
		r.skip(element, depth)
		r.fail(r.rows.AppendNull(to, &f.Field))
	case f.item != nil:
		r.items(f.item, to.Children[0], element, depth)
		to.EndList()
	case f.members != nil:
		start := r.pos
		if !r.group(f.members, to.Children, element, depth) && r.holdsOnlyText(element, start) {
			r.fail(r.rows.Mismatch(to, &f.Field, errors.New("found text where elements are expected")))
			return
		}
		r.endGroup(f.members, to.Children)
		to.EndStruct()
	default:
		if text, ok := r.plainText(element); ok {
			r.scalar(f, to, text)
			return
		}
		r.text = r.text[:0]
		if !r.child(element, &child, &r.text) {
			r.scalar(f, to, r.text)
			return
		}
		r.fail(r.rows.Mismatch(to, &f.Field, fmt.Errorf("found the element %s where text is expected; declare a struct, "+
			"in which the field %q takes all the markup", schema.Quote(child.name), MarkupField)))
		r.skip(&child, depth+1)
		r.skip(element, depth)
	}
}

func (r *reading) holdsOnlyText(element *tag, start int) bool {
	again := scanner{data: r.data, pos: start}
	if again.atTag() {
		return false
	}
	var child tag
	r.text = r.text[:0]
	return !again.child(element, &child, &r.text) && len(trimSpace(r.text)) > 0
}

// scalar appends a value. Only a string keeps its white space, and only text and bytes can be empty.
func (r *reading) scalar(f *field, to *schema.Builder, text []byte) {
	if f.kind != arrow.STRING {
		text = trimSpace(text)
	}
	if len(text) == 0 && f.kind != arrow.STRING && f.kind != arrow.BINARY {
		r.fail(r.rows.AppendNull(to, &f.Field))
	} else if err := r.rows.AppendParsed(to, &f.Field, text); err != nil {
		r.fail(err)
	}
}
