package xml

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/jobrun/jobrun/schema"
)

var (
	errCut     = errors.New("the XML is cut short")
	errTooDeep = fmt.Errorf("the XML is %w", schema.ErrTooDeep)
)

// scanner reads markup. Its first error stays, and ends every loop.
type scanner struct {
	data []byte
	pos  int
	err  error
}

// tag is a start tag, or an end tag.
type tag struct {
	name       []byte
	attributes []byte
	isEnd      bool
	isEmpty    bool // as in <a/>
}

// localName drops a namespace prefix.
func localName(name []byte) []byte {
	for i, c := range name {
		if c == ':' {
			return name[i+1:]
		}
	}
	return name
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

func trimSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// next reads the next tag into t. Unless text is nil, it adds the character data before it.
func (s *scanner) next(t *tag, text *[]byte) bool {
	for s.err == nil {
		rest := s.data[s.pos:]
		start := 0
		if len(rest) == 0 || rest[0] != '<' {
			start = bytes.IndexByte(rest, '<')
		}
		if start < 0 || start+1 == len(rest) {
			s.err = errCut
			break
		}
		if text != nil && start > 0 {
			*text = s.appendUnescaped(*text, rest[:start], inText)
		}
		s.pos += start
		if c := rest[start+1]; c != '!' && c != '?' {
			return s.readTag(t) && s.err == nil
		}
		s.skipSpecial(text)
	}
	return false
}

// atTag reports whether a tag comes next, with no text before it.
func (s *scanner) atTag() bool {
	rest := s.data[s.pos:]
	return len(rest) > 1 && rest[0] == '<' && rest[1] != '!' && rest[1] != '?'
}

// endsName marks the bytes that cannot be part of a name.
var endsName = [256]bool{' ': true, '\n': true, '\t': true, '\r': true, '>': true, '/': true, '<': true, '=': true, '"': true, '\'': true}

func (s *scanner) readTag(t *tag) bool {
	data, i := s.data, s.pos+1
	t.isEnd = data[i] == '/'
	if t.isEnd {
		i++
	}
	start := i
	for i < len(data) && !endsName[data[i]] {
		i++
	}
	t.name, start = data[start:i], i
	if i < len(data) && data[i] == '>' && len(t.name) > 0 {
		t.attributes, t.isEmpty, s.pos = nil, false, i+1
		return true
	}
	for quote := byte(0); i < len(data) && (data[i] != '>' || quote != 0); i++ {
		switch c := data[i]; {
		case c == '<':
			s.fail(fmt.Errorf("the tag %s is not closed; a < in text is written &lt;", schema.Quote(data[s.pos:i])))
			return false
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		}
	}
	if i == len(data) {
		s.fail(errCut)
		return false
	}
	t.attributes = data[start:i]
	t.isEmpty = i > start && data[i-1] == '/'
	if t.isEmpty {
		t.attributes = data[start : i-1]
	}
	if len(t.name) == 0 || t.isEnd && len(trimSpace(data[start:i])) > 0 {
		s.fail(fmt.Errorf("%s is not a tag", schema.Quote(data[s.pos:i+1])))
		return false
	}
	s.pos = i + 1
	return true
}

// skipSpecial passes a comment, an instruction, a CDATA section or a document type.
func (s *scanner) skipSpecial(text *[]byte) {
	switch rest := s.data[s.pos:]; {
	case rest[1] == '?':
		s.between("<?", "?>")
	case bytes.HasPrefix(rest, []byte("<!--")):
		s.between("<!--", "-->")
	case bytes.HasPrefix(rest, []byte("<![CDATA[")):
		if content := s.between("<![CDATA[", "]]>"); text != nil {
			*text = s.appendUnescaped(*text, content, inCDATA)
		}
	case bytes.HasPrefix(rest, []byte("<!DOCTYPE")):
		s.skipDocumentType()
	case len(rest) < len("<![CDATA["):
		s.fail(errCut)
	default:
		s.fail(fmt.Errorf("%s is not XML", schema.Quote(rest)))
	}
}

// skipDocumentType passes declarations without quoted text, which can give neither an entity nor a default value.
func (s *scanner) skipDocumentType() {
	start := s.pos
	if bytes.IndexByte(s.between("<!DOCTYPE", ">"), '[') < 0 {
		return
	}
	s.pos = start + bytes.IndexByte(s.data[start:], '[')
	if bytes.ContainsAny(s.between("[", "]"), `"'`) {
		s.fail(errors.New("a DOCTYPE that declares entities or default values is not supported, since entities are never expanded"))
	}
	s.between("", ">")
}

func (s *scanner) between(opening, closing string) []byte {
	content, _, closed := bytes.Cut(s.data[s.pos+len(opening):], []byte(closing))
	if !closed {
		s.fail(errCut)
		return nil
	}
	s.pos += len(opening) + len(content) + len(closing)
	return content
}

// child reads the next start tag inside parent, or else passes parent's end tag and returns false.
func (s *scanner) child(parent, child *tag, text *[]byte) bool {
	if parent.isEmpty || !s.next(child, text) {
		return false
	}
	if child.isEnd && !bytes.Equal(child.name, parent.name) {
		s.fail(mismatched(parent.name, child.name))
	}
	return !child.isEnd
}

// plainText passes the rest of an element if that is only text which stands for itself, as most is.
func (s *scanner) plainText(element *tag) (text []byte, ok bool) {
	rest, end := s.data[s.pos:], 0
	for end < len(rest) && specialIn[rest[end]]&inPlainText == 0 {
		end++
	}
	closing, size := rest[end:], len(element.name)+len("</>")
	if element.isEmpty || len(closing) < size || string(closing[:2]) != "</" || closing[size-1] != '>' || !bytes.Equal(closing[2:size-1], element.name) {
		return nil, false
	}
	s.pos += end + size
	return rest[:end], true
}

// take passes a start tag if it comes next, spelled exactly so.
func (s *scanner) take(opening []byte, t *tag) bool {
	if !bytes.HasPrefix(s.data[s.pos:], opening) {
		return false
	}
	*t = tag{name: opening[1 : len(opening)-1]}
	s.pos += len(opening)
	return true
}

func mismatched(opened, closed []byte) error {
	return fmt.Errorf("element %s ends with the tag of %s", schema.Quote(opened), schema.Quote(closed))
}

// skip passes the content and the end of an element, and reports whether it has children.
func (s *scanner) skip(element *tag, depth int) (hasChildren bool) {
	if depth > schema.MaxDepth {
		s.fail(errTooDeep)
	}
	var child tag
	for s.child(element, &child, nil) {
		s.skip(&child, depth+1)
		hasChildren = true
	}
	return hasChildren
}

// attribute cuts the first attribute off a list. The value is still escaped.
func (s *scanner) attribute(list *[]byte) (name, value []byte, ok bool) {
	rest := trimSpace(*list)
	if len(rest) == 0 || s.err != nil {
		return nil, nil, false
	}
	name, quoted, _ := bytes.Cut(rest, []byte{'='})
	name, quoted = trimSpace(name), trimSpace(quoted)
	if len(quoted) > 0 && (quoted[0] == '"' || quoted[0] == '\'') {
		value, *list, ok = bytes.Cut(quoted[1:], quoted[:1])
	}
	if !ok || len(name) == 0 {
		s.fail(fmt.Errorf(`%s is not an attribute, such as name="value"`, schema.Quote(rest)))
	}
	return name, value, s.err == nil
}

// isNil reports whether an element has xsi:nil="true". Siddhi leaves that prefix undeclared, so any counts.
func (s *scanner) isNil(element *tag) bool {
	for list := element.attributes; len(list) > 0; {
		name, value, ok := s.attribute(&list)
		if !ok {
			break
		}
		if bytes.HasSuffix(name, []byte(":nil")) {
			return string(value) == "true" || string(value) == "1"
		}
	}
	return false
}

// place says which bytes of some text do not stand for themselves.
type place uint8

const (
	inText place = 1 << iota
	inAttribute
	inCDATA
	inPlainText
)

var specialIn = [256]place{
	'\r': inText | inAttribute | inCDATA | inPlainText,
	'&':  inText | inAttribute | inPlainText,
	'<':  inPlainText,
	'\n': inAttribute,
	'\t': inAttribute,
}

// appendUnescaped also normalizes white space: https://www.w3.org/TR/xml/#sec-line-ends and #AVNormalize.
func (s *scanner) appendUnescaped(dst, text []byte, where place) []byte {
	start := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if specialIn[c]&where == 0 {
			continue
		}
		dst = append(dst, text[start:i]...)
		switch {
		case c == '&':
			name, _, closed := bytes.Cut(text[i+1:], []byte{';'})
			r := reference(name)
			if !closed || r < 0 {
				s.fail(fmt.Errorf("%s is not a predefined entity or a character; write & as &amp;", schema.Quote(text[i:min(i+len(name)+2, len(text))])))
				return dst
			}
			dst, i = utf8.AppendRune(dst, r), i+len(name)+1
		case c == '\r' && i+1 < len(text) && text[i+1] == '\n':
		case where == inAttribute:
			dst = append(dst, ' ')
		default:
			dst = append(dst, '\n')
		}
		start = i + 1
	}
	return append(dst, text[start:]...)
}

// reference returns the character that &name; stands for, or -1.
func reference(name []byte) rune {
	switch string(name) {
	case "amp":
		return '&'
	case "lt":
		return '<'
	case "gt":
		return '>'
	case "quot":
		return '"'
	case "apos":
		return '\''
	}
	digits, isNumber := bytes.CutPrefix(name, []byte{'#'})
	base := 10
	if hex, isHex := bytes.CutPrefix(digits, []byte{'x'}); isHex {
		digits, base = hex, 16
	}
	n, err := strconv.ParseUint(string(digits), base, 21)
	if !isNumber || err != nil || !isCharacter(rune(n)) {
		return -1
	}
	return rune(n)
}

// isCharacter follows https://www.w3.org/TR/xml/#charsets.
func isCharacter(r rune) bool {
	return utf8.ValidRune(r) && r != 0xFFFE && r != 0xFFFF && (r >= ' ' || isSpace(byte(r)))
}
