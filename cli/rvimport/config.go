package rvimport

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/jobrun/jobrun/executor/jobfile"
)

// config is an rv-adapter-configuration.
type config struct {
	XMLName  xml.Name  `xml:"rv-adapter-configuration"`
	Elements []element `xml:",any"`
}

type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
}

// attributes lists what each element may have.
var attributes = map[string][]string{
	"rv-endpoint": {"daemon", "network", "service", "batch", "convert-numeric-id-to-name", "subject-field-name", "field-name-and-id"},
	"sb-endpoint": {"uri", "max_to_buffer", "buffer_timer"},
	"rv-to-sb":    {"src-subject", "dest-stream"},
	"sb-to-rv":    {"src-stream", "dest-subject"},
}

func readConfig(from io.Reader) (*config, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(encoding.Nop.NewDecoder())), jobfile.MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > jobfile.MaxBytes {
		return nil, errors.New("the file is larger than the limit of 4 MiB")
	}
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.CharsetReader = func(name string, text io.Reader) (io.Reader, error) {
		charset, err := htmlindex.Get(name)
		if err != nil || strings.EqualFold(name, "utf-16") { // which its byte-order mark has seen to
			return text, err
		}
		return charset.NewDecoder().Reader(text), nil
	}
	c := new(config)
	if err := decoder.Decode(c); err != nil {
		return nil, fmt.Errorf("not the XML of an rv-adapter-configuration: %w", err)
	}
	return c, nil
}

func (c *config) all(name string) []element {
	return slices.DeleteFunc(slices.Clone(c.Elements), func(e element) bool { return e.XMLName.Local != name })
}

// only returns the element that may be there once, or an empty one.
func (c *config) only(name string) (element, error) {
	found := c.all(name)
	if len(found) > 1 {
		return element{}, fmt.Errorf("there are %d <%s> elements, and an adapter has one", len(found), name)
	}
	return append(found, element{})[0], nil
}

// unknown names the elements and attributes that have no meaning here.
func (c *config) unknown() (parts []string) {
	for _, e := range c.Elements {
		known, isKnown := attributes[e.XMLName.Local]
		if !isKnown {
			parts = append(parts, fmt.Sprintf("the element <%s>", e.XMLName.Local))
		}
		for _, attribute := range e.Attributes {
			if isKnown && !slices.Contains(known, attribute.Name.Local) {
				parts = append(parts, fmt.Sprintf("the attribute %s of <%s>", attribute.Name.Local, e.XMLName.Local))
			}
		}
	}
	return parts
}

// get returns an attribute, or nothing if it is missing.
func (e element) get(name string) string {
	for _, attribute := range e.Attributes {
		if attribute.Name.Local == name {
			return attribute.Value
		}
	}
	return ""
}
