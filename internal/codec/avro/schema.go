// Package avro reads and writes Avro's binary encoding and its container files: https://avro.apache.org/docs/1.12.0/specification/.
//
// Values are read into, and written from, the column types that match each Avro type. An arrow.Converter takes
// those to and from the types that the job has. The libraries decode to a Go value for each row, which is many times slower.
package avro

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/schema"
)

type kind uint8

const (
	nullKind kind = iota
	booleanKind
	intKind
	longKind
	floatKind
	doubleKind
	bytesKind
	stringKind
	recordKind
	enumKind
	arrayKind
	mapKind
	fixedKind
	unionKind
)

var kindNames = [...]string{
	"null", "boolean", "int", "long", "float", "double", "bytes", "string", "record", "enum", "array", "map", "fixed", "union",
}

// node is a type. A record may hold itself.
type node struct {
	kind kind
	// name is the full name of a record, enum or fixed.
	name string
	// logical is empty unless it is known and suits the type, since the specification has any other ignored.
	logical          string
	precision, scale int
	size             int
	symbols          []string
	fields           []field
	// item is an array's element, or a record of a map's key and value.
	item     *node
	branches []*node
}

type field struct {
	name    string
	aliases []string
	typ     *node
	// fallback is the default as decoded JSON, if hasDefault.
	fallback   any
	hasDefault bool
}

// Schema is a parsed schema. Its fields are the columns, and one that is no record has the single column value.
type Schema struct {
	// Text is the schema as it was given.
	Text string
	row  *node
}

// maxSchemaBytes bounds the text of a schema.
const maxSchemaBytes = 8 << 20

// Parse reads a schema. It may use the named types of some others, each of which may use those before it.
func Parse(text string, others ...string) (*Schema, error) {
	p := parser{named: map[string]*node{}}
	var root *node
	for _, text := range append(slices.Clip(others), text) {
		if len(text) > maxSchemaBytes {
			return nil, fmt.Errorf("the Avro schema is over the limit of %d MiB", maxSchemaBytes>>20)
		}
		decoder := json.NewDecoder(strings.NewReader(strings.TrimPrefix(text, "\ufeff")))
		decoder.UseNumber()
		var described any
		err := decoder.Decode(&described)
		if err != nil {
			return nil, fmt.Errorf("the Avro schema is not JSON: %s", err.Error())
		}
		root, err = p.parse(described, "", 0)
		if err != nil {
			return nil, fmt.Errorf("in the Avro schema: %w", err)
		}
	}
	if root.kind != recordKind {
		root = &node{kind: recordKind, name: "the schema", fields: []field{{name: "value", typ: root}}}
	}
	return &Schema{Text: strings.TrimPrefix(text, "\ufeff"), row: root}, nil
}

type parser struct{ named map[string]*node }

func (p *parser) parse(described any, namespace string, depth int) (*node, error) {
	if depth > 3*schema.MaxDepth { // a level can be a union, an array and a record
		return nil, schema.ErrTooDeep
	}
	switch described := described.(type) {
	case string:
		return p.find(described, namespace)
	case []any:
		union := &node{kind: unionKind}
		for _, one := range described {
			branch, err := p.parse(one, namespace, depth+1)
			if err != nil {
				return nil, err
			}
			if branch.kind == unionKind {
				return nil, errors.New("a union holds another union")
			}
			union.branches = append(union.branches, branch)
		}
		return union, nil
	case map[string]any:
		return p.parseObject(described, namespace, depth)
	}
	return nil, errors.New("a type is missing, or is not a name, an object or a list")
}

func (p *parser) find(name, namespace string) (*node, error) {
	if primitive := slices.Index(kindNames[:recordKind], name); primitive >= 0 {
		return &node{kind: kind(primitive)}, nil
	}
	for _, full := range []string{fullName(name, namespace), name} {
		if found := p.named[full]; found != nil {
			return found, nil
		}
	}
	return nil, fmt.Errorf("the type %s is not defined", schema.Quote([]byte(name)))
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (p *parser) parseObject(object map[string]any, namespace string, depth int) (n *node, err error) {
	switch object["type"] {
	case "array":
		n = &node{kind: arrayKind}
		n.item, err = p.parse(object["items"], namespace, depth+1)
		return n, err
	case "map":
		value, err := p.parse(object["values"], namespace, depth+1)
		entry := []field{{name: "key", typ: &node{kind: stringKind}}, {name: "value", typ: value}}
		return &node{kind: mapKind, item: &node{kind: recordKind, name: "a map", fields: entry}}, err
	case "record", "error", "enum", "fixed":
		return p.define(object, namespace, depth)
	}
	n, err = p.parse(object["type"], namespace, depth+1)
	if err == nil && n.kind < recordKind {
		n.annotate(object)
	}
	return n, err
}

func (p *parser) define(object map[string]any, namespace string, depth int) (*node, error) {
	name, isNamed := object["name"].(string)
	if own, ok := object["namespace"].(string); ok {
		namespace = own
	}
	n := &node{name: fullName(name, namespace)}
	if !isNamed {
		return nil, fmt.Errorf("a type %s has no name", object["type"])
	}
	p.named[n.name], namespace = n, n.name[:max(strings.LastIndexByte(n.name, '.'), 0)]
	switch object["type"] {
	case "enum":
		n.kind, n.symbols = enumKind, texts(object["symbols"])
		if symbols, ok := object["symbols"].([]any); !ok || len(symbols) != len(n.symbols) {
			return nil, fmt.Errorf("the enum %s needs a list of symbols", n.name)
		}
		return n, nil
	case "fixed":
		n.kind, n.size = fixedKind, whole(object["size"], -1)
		if n.size < 0 || n.size > schema.MaxRecordBytes {
			return nil, fmt.Errorf("the fixed %s needs a size of at most %d MiB", n.name, schema.MaxRecordBytes>>20)
		}
		n.annotate(object)
		return n, nil
	}
	n.kind = recordKind
	fields, ok := object["fields"].([]any)
	if !ok {
		return nil, fmt.Errorf("the record %s needs a list of fields", n.name)
	}
	seen := map[string]bool{}
	for _, described := range fields {
		described, _ := described.(map[string]any)
		f := field{aliases: texts(described["aliases"])}
		f.name, _ = described["name"].(string)
		if f.name == "" || seen[f.name] {
			return nil, fmt.Errorf("a field of %s has no name, or that of another: %q", n.name, f.name)
		}
		seen[f.name] = true
		f.fallback, f.hasDefault = described["default"]
		var err error
		f.typ, err = p.parse(described["type"], namespace, depth+1)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		n.fields = append(n.fields, f)
	}
	return n, nil
}

func texts(described any) (all []string) {
	list, _ := described.([]any)
	for _, one := range list {
		if text, ok := one.(string); ok {
			all = append(all, text)
		}
	}
	return all
}

// whole also takes a number in quotes, as Hive has written them.
func whole(described any, otherwise int) int {
	switch described.(type) {
	case json.Number, string:
		if n, err := json.Number(fmt.Sprint(described)).Int64(); err == nil && n == int64(int32(n)) {
			return int(n)
		}
	}
	return otherwise
}

// maxDigits bounds a decimal that is too long for a column of decimals, and is read as text.
const maxDigits = 1000

func (n *node) annotate(object map[string]any) {
	logical, _ := object["logicalType"].(string)
	suits := false
	switch logical {
	case "decimal":
		n.precision, n.scale = whole(object["precision"], 0), whole(object["scale"], 0)
		suits = (n.kind == bytesKind || n.kind == fixedKind) && 0 <= n.scale && max(n.scale, 1) <= n.precision && n.precision <= maxDigits
	case "big-decimal":
		suits = n.kind == bytesKind
	case "uuid":
		suits = n.kind == fixedKind && n.size == 16
	case "date", "time-millis":
		suits = n.kind == intKind
	case "time-micros", "timestamp-millis", "timestamp-micros", "timestamp-nanos",
		"local-timestamp-millis", "local-timestamp-micros", "local-timestamp-nanos":
		suits = n.kind == longKind
	}
	if suits {
		n.logical = logical
	}
}

// label names a branch of a union.
func (n *node) label() string {
	if n.name == "" {
		return kindNames[n.kind]
	}
	return n.name[strings.LastIndexByte(n.name, '.')+1:]
}

// nullBranch returns the place of null in a union, or -1.
func (n *node) nullBranch() int {
	return slices.IndexFunc(n.branches, func(branch *node) bool { return branch.kind == nullKind })
}

// sole returns the branch that stands for all of a union but null: the only one, or the wider of two numbers. It is nil
// if there is none, and the type itself for any other than a union.
func (n *node) sole() *node {
	if n.kind != unionKind {
		return n
	}
	values := slices.DeleteFunc(slices.Clone(n.branches), func(branch *node) bool { return branch.kind == nullKind })
	slices.SortFunc(values, func(a, b *node) int { return int(a.kind) - int(b.kind) })
	switch {
	case len(values) == 0:
		return &node{kind: nullKind}
	case len(values) == 1:
		return values[0]
	case len(values) > 2 || values[0].logical != "" || values[1].logical != "":
		return nil
	case values[0].kind == intKind && values[1].kind == longKind, values[0].kind == floatKind && values[1].kind == doubleKind:
		return values[1]
	}
	return nil
}

// members returns a field for each branch of a union. That of null has no name.
func (n *node) members() []field {
	members, count := make([]field, len(n.branches)), map[string]int{}
	for _, branch := range n.branches {
		count[branch.label()]++
	}
	for i, branch := range n.branches {
		members[i].typ = branch
		switch {
		case branch.kind == nullKind:
		case count[branch.label()] > 1 && branch.name != "":
			members[i].name = strings.ReplaceAll(branch.name, ".", "_")
		default:
			members[i].name = branch.label()
		}
	}
	return members
}
