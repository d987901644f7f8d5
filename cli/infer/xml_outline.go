package infer

import "bytes"

// element is what all XML elements with the same path have in common.
type element struct {
	name   string
	parent *element
	count  int
	// repeats says that some parent has it more than once.
	repeats bool
	hasText bool
	// isMixed says that some element has both text and children.
	isMixed bool

	text       shape
	attributes shape // has a field for each
	children   []*element
	byName     map[string]*element
	localNames map[string]int // how many attributes and children have each name, without its prefix

	// Of the latest one.
	parentCount int
	content     []byte
	hasChildren bool
}

func (e *element) noteName(name string) {
	if e.localNames == nil {
		e.localNames, e.byName = map[string]int{}, map[string]*element{}
	}
	e.localNames[localName(name)]++
}

// outliner is an xml.Visitor that builds the elements under the one at which it starts.
type outliner struct{ at *element }

func (o *outliner) Start(name []byte) {
	parent := o.at
	e := parent.byName[string(name)]
	if e == nil {
		e = &element{name: string(name), parent: parent, parentCount: -1}
		parent.noteName(e.name)
		parent.children, parent.byName[e.name] = append(parent.children, e), e
	}
	parent.hasChildren = true
	e.count++
	e.repeats = e.repeats || e.parentCount == parent.count
	e.parentCount, e.content, e.hasChildren = parent.count, e.content[:0], false
	o.at = e
}

func (o *outliner) Attribute(name, value []byte) {
	if o.at.attributes.byName[string(name)] == nil {
		o.at.noteName(string(name))
	}
	field := o.at.attributes.field(name)
	if value := trimXMLSpace(value); len(value) > 0 {
		field.addValue(value, anyKind)
	}
}

func (o *outliner) Text(text []byte) {
	if len(o.at.content) > 0 || len(trimXMLSpace(text)) > 0 {
		o.at.content = append(o.at.content, text...)
	}
}

func (o *outliner) End() {
	e := o.at
	if text := trimXMLSpace(e.content); len(text) > 0 {
		e.hasText, e.isMixed = true, e.isMixed || e.hasChildren
		e.text.addValue(text, anyKind)
	}
	o.at = e.parent
}

func trimXMLSpace(text []byte) []byte { return bytes.Trim(text, " \t\r\n") }
