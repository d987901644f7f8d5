package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/schema"
)

// JSONColumns returns the properties of a JSON Schema, in their order. What has no one type is read as text.
func JSONColumns(s *Schema) (*arrow.Schema, error) {
	r := jsonReader{documents: map[string]*yaml.Node{}}
	for _, document := range append(slices.Clip(s.Imports), Import{Text: s.Text}) {
		parsed, err := parseJSON(json.NewDecoder(strings.NewReader(document.Text)), 0)
		if err != nil {
			return nil, fmt.Errorf("the JSON Schema cannot be read: %s", err.Error())
		}
		r.documents[document.Name] = parsed
	}
	t, err := r.typeOf(r.documents[""], r.documents[""], 0)
	if err != nil {
		return nil, fmt.Errorf("the JSON Schema %w; declare a schema with the columns that are needed", err)
	}
	if t.ID() != arrow.STRUCT {
		return nil, errors.New("the JSON Schema lists no properties; declare a schema with the columns that are needed")
	}
	return schema.Of(t.(*arrow.StructType).Fields()...), nil
}

// parseJSON keeps the order of keys, which a map would not.
func parseJSON(text *json.Decoder, depth int) (*yaml.Node, error) {
	token, err := text.Token()
	if depth > 4*schema.MaxDepth {
		err = schema.ErrTooDeep
	}
	if _, opens := token.(json.Delim); err != nil || !opens {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(token)}, err
	}
	node := &yaml.Node{Kind: yaml.SequenceNode}
	if token == json.Delim('{') {
		node.Kind = yaml.MappingNode
	}
	for text.More() {
		inner, err := parseJSON(text, depth+1)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, inner)
	}
	_, err = text.Token()
	return node, err
}

// member returns an empty node if there is none.
func member(object *yaml.Node, key string) *yaml.Node {
	for i := 0; object.Kind == yaml.MappingNode && i+1 < len(object.Content); i += 2 {
		if object.Content[i].Value == key {
			return object.Content[i+1]
		}
	}
	return new(yaml.Node)
}

type jsonReader struct {
	documents map[string]*yaml.Node
	visited   int
}

func (r *jsonReader) typeOf(node, document *yaml.Node, depth int) (arrow.DataType, error) {
	r.visited++
	if depth > schema.MaxDepth || r.visited > 100_000 {
		return nil, errors.New("holds itself, or has too many properties")
	}
	if reference := member(node, "$ref").Value; reference != "" {
		return r.follow(reference, document, depth)
	}
	choices := slices.Concat(member(node, "oneOf").Content, member(node, "anyOf").Content)
	choices = slices.DeleteFunc(choices, func(choice *yaml.Node) bool { return member(choice, "type").Value == "null" })
	if len(choices) == 1 {
		return r.typeOf(choices[0], document, depth+1)
	}
	kinds := slices.DeleteFunc(slices.Clone(member(node, "type").Content), func(kind *yaml.Node) bool { return kind.Value == "null" })
	kind := member(node, "type").Value
	if len(kinds) == 1 {
		kind = kinds[0].Value
	}
	switch format := member(node, "format").Value; {
	case kind == "boolean":
		return schema.Boolean, nil
	case kind == "integer":
		return schema.Long, nil
	case kind == "number":
		return schema.Double, nil
	case kind == "string" && format == "date":
		return schema.Date, nil
	case kind == "string" && format == "date-time":
		return schema.Timestamp, nil
	case kind == "string" && member(node, "contentEncoding").Value == "base64":
		return schema.Bytes, nil
	case kind == "array":
		element, err := r.typeOf(member(node, "items"), document, depth+1)
		if err != nil {
			return nil, err
		}
		return arrow.ListOf(element), nil
	case kind == "object" || kind == "" && kinds == nil:
		return r.objectOf(node, document, depth)
	}
	return schema.String, nil
}

func (r *jsonReader) follow(reference string, document *yaml.Node, depth int) (arrow.DataType, error) {
	name, pointer, _ := strings.Cut(reference, "#")
	if name != "" {
		document = r.documents[name]
	}
	node, unescape := document, strings.NewReplacer("~1", "/", "~0", "~")
	for _, key := range strings.Split(pointer, "/")[1:] {
		if node != nil {
			node = member(node, unescape.Replace(key))
		}
	}
	if node == nil || node.Kind == 0 || pointer != "" && pointer[0] != '/' {
		return nil, fmt.Errorf("refers to %q, which the registry does not give", reference)
	}
	return r.typeOf(node, document, depth+1)
}

func (r *jsonReader) objectOf(node, document *yaml.Node, depth int) (arrow.DataType, error) {
	var fields []arrow.Field
	add := func(field arrow.Field) {
		if !slices.ContainsFunc(fields, func(known arrow.Field) bool { return known.Name == field.Name }) {
			fields = append(fields, field)
		}
	}
	for _, part := range member(node, "allOf").Content {
		t, err := r.typeOf(part, document, depth+1)
		if err != nil {
			return nil, err
		}
		if object, ok := t.(*arrow.StructType); ok {
			for _, field := range object.Fields() {
				add(field)
			}
		}
	}
	properties := member(node, "properties")
	for i := 0; properties.Kind == yaml.MappingNode && i+1 < len(properties.Content); i += 2 {
		t, err := r.typeOf(properties.Content[i+1], document, depth+1)
		if err != nil {
			return nil, err
		}
		add(schema.Column(properties.Content[i].Value, t))
	}
	if fields == nil {
		return schema.String, nil
	}
	return arrow.StructOf(fields...), nil
}

// JSONSchemaOf describes columns as the format json writes them. Its objects are closed, since a registry takes
// a new property for compatible only then.
func JSONSchemaOf(columns *arrow.Schema) string {
	return string(appendJSONType([]byte(`{"$schema":"http://json-schema.org/draft-07/schema#",`),
		arrow.Field{Type: arrow.StructOf(columns.Fields()...)}))
}

// appendJSONType follows an opening brace.
func appendJSONType(dst []byte, field arrow.Field) []byte {
	kind, rest := "string", []byte(nil)
	switch t := field.Type.(type) {
	case *arrow.BooleanType:
		kind = "boolean"
	case *arrow.Int32Type, *arrow.Int64Type:
		kind = "integer"
	case *arrow.Float32Type, *arrow.Float64Type, *arrow.Decimal128Type:
		kind = "number"
	case *arrow.BinaryType:
		rest = []byte(`,"contentEncoding":"base64"`)
	case *arrow.Date32Type:
		rest = []byte(`,"format":"date"`)
	case *arrow.TimestampType:
		if !schema.IsNTZ(t) {
			rest = []byte(`,"format":"date-time"`)
		}
	case *arrow.ListType:
		kind, rest = "array", appendJSONType([]byte(`,"items":{`), t.ElemField())
	case *arrow.StructType:
		kind, rest = "object", []byte(`,"additionalProperties":false,"properties":{`)
		for i, inner := range t.Fields() {
			if i > 0 {
				rest = append(rest, ',')
			}
			rest = appendJSONType(append(schema.AppendJSONString(rest, []byte(inner.Name)), ":{"...), inner)
		}
		rest = append(rest, '}')
	}
	if field.Nullable {
		return fmt.Appendf(dst, `"type":[%q,"null"]%s}`, kind, rest)
	}
	return fmt.Appendf(dst, `"type":%q%s}`, kind, rest)
}
