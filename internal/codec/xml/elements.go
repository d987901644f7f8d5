package xml

// Scanner reads elements for a format that is built on XML. Its first error stays, and ends every loop.
type Scanner struct{ s scanner }

// Element is a start tag.
type Element struct{ t tag }

// NewScanner returns a scanner at the start of data.
func NewScanner(data []byte) *Scanner { return &Scanner{scanner{data: data}} }

// Name returns the element's name without its namespace prefix.
func (e *Element) Name() []byte { return localName(e.t.name) }

// Err returns the first fault in the XML.
func (s *Scanner) Err() error { return s.s.err }

// Fail ends the scan, unless it has failed already.
func (s *Scanner) Fail(err error) { s.s.fail(err) }

// Offset returns how much has been read.
func (s *Scanner) Offset() int { return s.s.pos }

// Next reads the next tag, and returns false if it is an end tag.
func (s *Scanner) Next(e *Element) bool { return s.s.next(&e.t, nil) && !e.t.isEnd }

// Child reads the next start tag inside parent, or else passes parent's end tag and returns false.
func (s *Scanner) Child(parent, child *Element) bool { return s.s.child(&parent.t, &child.t, nil) }

// Skip passes the content and the end of an element.
func (s *Scanner) Skip(e *Element) { s.s.skip(&e.t, 0) }

// AppendText passes the content and the end of an element, and appends the text that stands directly in it.
func (s *Scanner) AppendText(dst []byte, e *Element) []byte {
	if text, ok := s.s.plainText(&e.t); ok {
		return append(dst, text...)
	}
	var child tag
	for s.s.child(&e.t, &child, &dst) {
		s.s.skip(&child, 1)
	}
	return dst
}

// Attribute takes the next attribute off an element. The name has no prefix, and the value is still escaped.
func (s *Scanner) Attribute(e *Element) (name, value []byte, ok bool) {
	// Nearly all have the form ` r="A1"`.
	if list := e.t.attributes; len(list) > 4 && list[0] == ' ' && list[2] == '=' && list[3] == '"' {
		for end := 4; end < len(list); end++ {
			if list[end] == '"' {
				e.t.attributes = list[end+1:]
				return list[1:2], list[4:end], true
			}
		}
	}
	name, value, ok = s.s.attribute(&e.t.attributes)
	return localName(name), value, ok
}

// Attributes takes all attributes off an element, and returns their values by name.
func (s *Scanner) Attributes(e *Element) map[string]string {
	values := map[string]string{}
	for {
		name, value, ok := s.Attribute(e)
		if !ok {
			return values
		}
		values[string(name)] = string(s.s.appendUnescaped(nil, value, inAttribute))
	}
}
