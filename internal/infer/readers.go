package infer

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"strings"

	"github.com/jobrun/jobrun/schema"
)

// readJSON takes objects one after another or in an array. It goes on after a line that is not JSON.
func readJSON(r io.Reader, row *shape) error {
	content, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	content = bytes.TrimSpace(content)
	inArray := bytes.HasPrefix(content, []byte("["))
	for rows := 0; rows < SampleRows && len(content) > 0; rows++ {
		if inArray {
			content = bytes.TrimLeft(content, "[, \t\r\n")
		}
		var value json.RawMessage
		decoder := json.NewDecoder(bytes.NewReader(content))
		if decoder.Decode(&value) != nil {
			if _, content, _ = bytes.Cut(bytes.TrimSpace(content), []byte("\n")); inArray {
				return nil // its end, or the sample's
			}
			continue
		}
		content = content[decoder.InputOffset():]
		if decoder = json.NewDecoder(bytes.NewReader(value)); value[0] == '{' {
			decoder.UseNumber()
			if err := addJSON(decoder, row, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// addJSON reads token by token, since a map would lose the order of the keys.
func addJSON(decoder *json.Decoder, into *shape, depth int) error {
	if depth > schema.MaxDepth {
		return schema.ErrTooDeep
	}
	token, err := decoder.Token()
	switch value := token.(type) {
	case bool:
		into.allow(isBoolean)
	case json.Number:
		into.addText(value.String(), isLong|isNumber)
	case string:
		into.addText(value, isDate|isTimestamp)
	case json.Delim:
		for decoder.More() && err == nil {
			if value == '[' {
				err = addJSON(decoder, into.elements(), depth+1)
			} else if token, err = decoder.Token(); err == nil {
				err = addJSON(decoder, into.field(token.(string)), depth+1)
			}
		}
		if value == '[' {
			into.elements()
		}
		if err == nil {
			_, err = decoder.Token()
		}
	}
	isList, isStruct := into.element != nil, len(into.fields) > 0
	into.mixed = into.seen && (isList || isStruct) || isList && isStruct
	return err
}

// element is any XML element.
type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Children   []element  `xml:",any"`
	Text       string     `xml:",chardata"`
}

// readXML takes each child of the root as a row.
func readXML(r io.Reader, row *shape) error {
	decoder := xml.NewDecoder(r)
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil } // it is UTF-8 by now
	for starts := 0; starts <= SampleRows; {
		token, err := decoder.Token()
		if start, ok := token.(xml.StartElement); ok {
			if starts++; starts > 1 {
				var record element
				if err = decoder.DecodeElement(&record, &start); err == nil {
					err = addXML(record, row, 0)
				}
			}
		}
		if errors.Is(err, schema.ErrTooDeep) || err != nil && !errors.Is(err, io.EOF) && len(row.fields) == 0 {
			return err
		} else if err != nil {
			return nil // the end of the file, or of the sample
		}
	}
	return nil
}

func addXML(e element, into *shape, depth int) error {
	if depth > schema.MaxDepth {
		return schema.ErrTooDeep
	}
	if into.element != nil {
		into = into.element
	}
	if text := strings.TrimSpace(e.Text); len(e.Children) == 0 && text != "" {
		into.addText(text, anyKind)
		return nil
	}
	for _, attribute := range e.Attributes {
		if attribute.Name.Space == "" && attribute.Name.Local != "xmlns" {
			into.field(attribute.Name.Local).addText(attribute.Value, anyKind)
		}
	}
	seen := map[string]bool{}
	for _, child := range e.Children {
		field := into.field(child.XMLName.Local)
		if seen[field.name] && field.element == nil { // an element that repeats is a list
			single := *field
			*field = shape{name: single.name, element: &single}
		}
		seen[field.name] = true
		if err := addXML(child, field, depth+1); err != nil {
			return err
		}
	}
	return nil
}
