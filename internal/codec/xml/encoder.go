package xml

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Siddhi leaves the prefix undeclared, which other parsers refuse.
const nilAttribute = ` xsi:nil="true" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"/>`

// element is how one column, field or item is written.
type element struct {
	column        int
	path          string
	opening, null string
	closing       string
	children      []element
}

type encoder struct {
	// opening ends inside the record's start tag, where the attributes go.
	opening, closing     string
	attributes, elements []element
}

func isName(name string) bool {
	for i, r := range name {
		if !unicode.IsLetter(r) && r != '_' && (i == 0 || !unicode.IsDigit(r) && r != '-' && r != '.') {
			return false
		}
	}
	return name != ""
}

func checkName(name string) error {
	if !isName(name) {
		return fmt.Errorf("%q cannot be an XML name; rename it to letters, digits, _, - and ., with a letter first", name)
	}
	return nil
}

// NewEncoder returns an encoder that makes a document of each row. If the root and
// the record have the same name, they are one element.
func NewEncoder(columns *arrow.Schema, options Options) (codec.Encoder, error) {
	e, root, err := newEncoder(columns, options)
	if err == nil && root != options.recordName() {
		e.opening, e.closing = "<"+root+">"+e.opening, e.closing+"</"+root+">"
	}
	return e, err
}

// NewFileEncoder writes one document, with a record on each line.
func NewFileEncoder(columns *arrow.Schema, options Options) (codec.TextEncoder, error) {
	e, root, err := newEncoder(columns, options)
	if err == nil && root == options.recordName() {
		err = fmt.Errorf("a file holds many records, so its root needs another name than %q", root)
	}
	return &codec.RecordWriter{
		Encoder: e,
		Append:  func(dst, record []byte) ([]byte, error) { return append(append(dst, record...), '\n'), nil },
		Header:  fmt.Appendf(nil, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<%s>\n", root),
		Footer:  []byte("</" + root + ">\n"),
	}, err
}

func newEncoder(columns *arrow.Schema, options Options) (e *encoder, root string, err error) {
	root, record := cmp.Or(options.Root, defaultRoot), options.recordName()
	if err := cmp.Or(checkName(root), checkName(record)); err != nil {
		return nil, "", err
	}
	fields := columns.Fields()
	isAttribute := make([]bool, len(fields))
	for _, name := range options.Attributes {
		i, err := schema.Find(fields, name)
		if err != nil {
			return nil, "", fmt.Errorf("attributes: %w", err)
		}
		if _, isNested := fields[i].Type.(arrow.NestedType); isNested {
			return nil, "", fmt.Errorf("column %q is nested, so it cannot be an attribute", name)
		}
		isAttribute[i] = true
	}
	e = &encoder{opening: "<" + record, closing: "</" + record + ">"}
	for i, field := range fields {
		planned, err := planElement(i, field.Name, field.Name, field.Type)
		if err != nil {
			return nil, "", err
		}
		if isAttribute[i] {
			planned.opening = " " + field.Name + `="`
			e.attributes = append(e.attributes, planned)
		} else {
			e.elements = append(e.elements, planned)
		}
	}
	return e, root, nil
}

func planElement(column int, name, path string, t arrow.DataType) (element, error) {
	e := element{column: column, path: path, opening: "<" + name + ">", closing: "</" + name + ">", null: "<" + name + nilAttribute}
	err := checkName(name)
	add := func(child element, childErr error) {
		e.children, err = append(e.children, child), cmp.Or(err, childErr)
	}
	switch t := t.(type) {
	case *arrow.StructType:
		for i, field := range t.Fields() {
			add(planElement(i, field.Name, path+"."+field.Name, field.Type))
		}
	case *arrow.ListType:
		add(planElement(0, itemName(t.Elem()), path, t.Elem()))
	}
	return e, err
}

// itemName avoids the names of an item's fields, which would make the list read as one item.
func itemName(t arrow.DataType) string {
	name := "item"
	if members, ok := t.(*arrow.StructType); ok {
		for slices.ContainsFunc(members.Fields(), func(f arrow.Field) bool { return strings.EqualFold(f.Name, name) }) {
			name += "_"
		}
	}
	return name
}

func (e *encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	columns := record.Columns()
	return codec.EncodeRows(int(record.NumRows()), out, func(dst []byte, row int) (_ []byte, err error) {
		dst = append(dst, e.opening...)
		for i := range e.attributes {
			if a := &e.attributes[i]; columns[a.column].IsValid(row) {
				dst, err = a.appendText(append(dst, a.opening...), columns[a.column], row)
				if err != nil {
					return nil, err
				}
				dst = append(dst, '"')
			}
		}
		dst = append(dst, '>')
		for i := range e.elements {
			dst, err = e.elements[i].append(dst, columns[e.elements[i].column], row)
			if err != nil {
				return nil, err
			}
		}
		return append(dst, e.closing...), nil
	})
}

func (e *element) append(dst []byte, column arrow.Array, row int) (_ []byte, err error) {
	if column.IsNull(row) {
		return append(dst, e.null...), nil
	}
	dst = append(dst, e.opening...)
	switch column := column.(type) {
	case *array.Struct:
		for i := 0; i < len(e.children) && err == nil; i++ {
			dst, err = e.children[i].append(dst, column.Field(i), row)
		}
	case *array.List:
		for i, end := column.ValueOffsets(row); i < end && err == nil; i++ {
			dst, err = e.children[0].append(dst, column.ListValues(), int(i))
		}
	default:
		dst, err = e.appendText(dst, column, row)
	}
	return append(dst, e.closing...), err
}

// escapes has white space too, which a parser would otherwise change.
var escapes = [...]string{'&': "&amp;", '<': "&lt;", '>': "&gt;", '"': "&quot;", '\r': "&#13;", '\n': "&#10;", '\t': "&#9;"}

func (e *element) appendText(dst []byte, column arrow.Array, row int) ([]byte, error) {
	texts, ok := column.(*array.String)
	if !ok {
		return schema.AppendText(dst, column, row), nil
	}
	const firstByteOfFFFF = 0xEF
	text, start := texts.Value(row), 0
	for i := range len(text) {
		switch c := text[i]; {
		case int(c) < len(escapes) && escapes[c] != "":
			dst, start = append(append(dst, text[start:i]...), escapes[c]...), i+1
		case c < ' ' || c == firstByteOfFFFF:
			if r, _ := utf8.DecodeRuneInString(text[i:]); !isCharacter(r) {
				return nil, fmt.Errorf("column %q holds the character %U, which XML cannot", e.path, r)
			}
		}
	}
	return append(dst, text[start:]...), nil
}
