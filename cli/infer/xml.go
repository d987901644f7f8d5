package infer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/internal/codec/xml"
	"github.com/jobrun/jobrun/schema"
)

// manyRows is the number of elements from which they are the records even if that passes over a header.
const manyRows = 1000

// feeds has the paths of the items in RSS 2, RSS 1 and Atom.
var feeds = [][]string{{"rss", "channel", "item"}, {"RDF", "item"}, {"feed", "entry"}}

// xml outlines the whole document, and then chooses the element that is a row.
func (s *starter) xml(content io.Reader) (*yaml.Node, error) {
	document, counted := new(element), &io.LimitedReader{R: content, N: 1 << 62}
	err := xml.Walk(counted, s.given.Encoding, &outliner{at: document})
	if errors.Is(err, xml.ErrNotUTF8) {
		return nil, fmt.Errorf("%w; name its character set, as in --encoding windows-1252", err)
	} else if err != nil || len(document.children) == 0 {
		return nil, cmp.Or(err, errNoRows)
	}
	root := document.children[0]
	record, explode, err := chooseRecord(root, 1<<62-counted.N > schema.MaxRecordBytes)
	if err != nil {
		return nil, err
	}
	job := &nestedJob{row: record.structure(true), key: "record", value: record.name, remark: passesOver(record.surroundings())}
	if document.countNamed(record.name) > 1 {
		job.value = record.path()
	}
	if tables := record.tables(); explode {
		job.explode = record.fieldName(tables[0].name, false)
	} else if tables != nil && !record.repeats && job.remark == "" {
		job.remark = "one row with everything; for more rows, explode a list, or name an element further in"
	}
	return job.write(s)
}

// chooseRecord returns the deepest element that holds all of the document's values. It passes over a header
// only for the items of a feed, or for so many rows that the next such file may be too large for one record.
// Explode says that the rows are the elements of the record's only list of structs.
func chooseRecord(root *element, tooLarge bool) (record *element, explode bool, err error) {
	for _, path := range feeds {
		if items := root.parent.find(path); items != nil && items.isStructured() {
			return items, false, nil
		}
	}
	record = root
	for !record.repeats && record.isWrapper() {
		record = record.children[0]
	}
	tables := record.tables()
	switch {
	case record.repeats || len(tables) == 0:
		return record, false, nil
	case len(tables) == 1 && (tooLarge || tables[0].count >= manyRows):
		return tables[0], false, nil
	case tooLarge:
		return nil, false, fmt.Errorf("it is too large for one record, and has rows of several kinds, such as %s and %s; "+
			"infer a smaller file of the same form, and read each kind with its own record", tables[0].name, tables[1].name)
	}
	return record, len(tables) == 1 && tables[0].parent == record, nil
}

func localName(name string) string { return name[strings.IndexByte(name, ':')+1:] }

func (e *element) find(path []string) *element {
	if len(path) == 0 {
		return e
	}
	for _, child := range e.children {
		if localName(child.name) == path[0] {
			return child.find(path[1:])
		}
	}
	return nil
}

func (e *element) isStructured() bool { return len(e.children)+len(e.attributes.fields) > 0 }

// isWrapper reports whether the element has nothing but one kind of child, which can be a row.
func (e *element) isWrapper() bool {
	if len(e.children) != 1 || e.hasText || e.ownAttributes() != nil {
		return false
	}
	child := e.children[0]
	return child.repeats || child.isStructured() && !child.isMixed
}

// ownAttributes names the attributes, but for those that only say which standard a document follows.
func (e *element) ownAttributes() (names []string) {
	for _, attribute := range e.attributes.fields {
		if attribute.name != "version" && !strings.HasSuffix(attribute.name, "chemaLocation") {
			names = append(names, "@"+attribute.name)
		}
	}
	return names
}

// tables returns the outermost structured elements that repeat inside this one.
func (e *element) tables() (tables []*element) {
	for _, child := range e.children {
		if child.repeats && child.isStructured() {
			tables = append(tables, child)
		} else {
			tables = append(tables, child.tables()...)
		}
	}
	return tables
}

// surroundings names what the document has outside this element.
func (e *element) surroundings() (names []string) {
	if e.parent.parent == nil {
		return nil
	}
	names = append(e.parent.surroundings(), e.parent.ownAttributes()...)
	if e.parent.hasText {
		names = append(names, "the text of "+e.parent.name)
	}
	for _, sibling := range e.parent.children {
		if sibling != e {
			names = append(names, sibling.name)
		}
	}
	return names
}

// countNamed counts the places at or below the element that the reader would take for the name.
func (e *element) countNamed(name string) (count int) {
	if e.name == name || strings.EqualFold(localName(e.name), name) {
		count++
	}
	for _, child := range e.children {
		count += child.countNamed(name)
	}
	return count
}

func (e *element) path() string {
	if e.parent == nil {
		return ""
	}
	return e.parent.path() + "/" + e.name
}

// shape returns the type of the element as a field of its parent.
func (e *element) shape() *shape {
	one := &e.text
	if e.isStructured() {
		one = e.structure(false)
	}
	if e.repeats {
		return &shape{element: one}
	}
	return one
}

// structure returns a field for each attribute and child, and for any text. Where text and children
// are mixed, as in HTML, only the markup keeps their order; but a record also keeps its children.
func (e *element) structure(isRecord bool) *shape {
	s := new(shape)
	add := func(name string, field *shape) {
		field.name = name
		s.fields = append(s.fields, field)
	}
	for _, attribute := range e.attributes.fields {
		add(e.fieldName(attribute.name, true), new(*attribute))
	}
	if e.isMixed {
		add(xml.MarkupField, &shape{values: values{seen: true}})
	} else if e.hasText {
		add(xml.TextField, &e.text)
	}
	if e.isMixed && !isRecord {
		return s
	}
	for _, child := range e.children {
		add(e.fieldName(child.name, false), child.shape())
	}
	return s
}

// fieldName drops a prefix and an attribute's @ unless the name would then be another's too.
func (e *element) fieldName(name string, isAttribute bool) string {
	if isAttribute && e.byName[name] != nil {
		return "@" + name
	}
	if e.localNames[localName(name)] > 1 || strings.HasPrefix(name, "xsi:") {
		return name
	}
	return localName(name)
}
