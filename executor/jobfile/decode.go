package jobfile

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// entry is a mapping of settings in the file: the job, a connection or a component.
type entry struct {
	name, settings *yaml.Node
	// written pairs each value that held variables with its text in the file.
	written [][2]string
	// broken says that a setting could not be read, so the entry cannot be planned.
	broken bool
	// planned says that it is a step of a query, whose texts are not in the file.
	planned    bool
	connection *Connection
	links      []link
	// rotating gives, for a text that came in part from a file, what it would be now.
	rotating map[string]func() string
}

// find follows a dotted key as far as the file has it, and returns the last key and value on the way.
func (e *entry) find(path string) (key, value *yaml.Node, found bool) {
	key, value = e.name, e.settings
	for path != "" {
		mapping := value
		for k, v := range pairs(mapping) {
			if path == k.Value || strings.HasPrefix(path, k.Value+".") {
				key, value, path = k, v, strings.TrimPrefix(path[len(k.Value):], ".")
				break
			}
		}
		if value == mapping {
			return key, value, false
		}
	}
	return key, value, true
}

// locate returns the best node to show for a fault in the setting with the given key.
func (e *entry) locate(path string) *yaml.Node {
	key, value, _ := e.find(path)
	if value.Kind == yaml.ScalarNode {
		return value
	}
	return key
}

func (e *entry) given(path string) bool {
	_, value, found := e.find(path)
	return found && !isEmpty(value)
}

// asWritten puts variables back into a message, since their values may be private.
func (e *entry) asWritten(message string) string {
	for _, pair := range e.written {
		message = replaceWord(message, pair[0], pair[1])
	}
	return message
}

func (l *loader) settingFault(e *entry, at *yaml.Node, format string, args ...any) {
	e.broken = true
	l.fault(at, format, args...)
}

// decodeStructs fills the structs from one mapping, which may be nil. A missing key is reported at owner.
func (l *loader) decodeStructs(e *entry, owner, mapping *yaml.Node, targets ...reflect.Value) {
	var keys []string
	var missing []Field
	for _, target := range targets {
		for _, field := range Fields(target.Type()) {
			keys = append(keys, field.Key)
			for _, outlier := range field.Outliers() {
				keys = append(keys, outlier.Key)
			}
			into := target.FieldByIndex(field.index)
			if node := lookup(mapping, field.Key); node != nil && !l.leftOut(node, field.Type) {
				l.decode(e, node, field, into)
			} else if field.Required {
				missing = append(missing, field)
			} else {
				l.decodeDefault(e, owner, field, into)
			}
		}
	}
	choices := keys
	for key := range pairs(mapping) {
		if slices.Contains(keys, key.Value) {
			continue
		}
		unknown := schema.Unknown("key", key.Value, keys).Error()
		if !strings.HasSuffix(unknown, "?") {
			unknown, choices = schema.Unknown("key", key.Value, choices).Error(), nil // one list is enough
		} else {
			// The key that was meant is not missing as well, and plans without it would mislead.
			e.broken = true
			missing = slices.DeleteFunc(missing, func(f Field) bool { return strings.HasSuffix(unknown, `"`+f.Key+`"?`) })
		}
		l.fault(key, "%s", unknown)
	}
	for _, field := range missing {
		l.settingFault(e, owner, "%q is required. %s", field.Key, field.Doc)
	}
}

// leftOut reports whether a value counts as not given: it is blank, or a variable left a number, size or the like empty.
func (l *loader) leftOut(node *yaml.Node, t reflect.Type) bool {
	if isEmpty(node) {
		return true
	}
	if t.Kind() == reflect.String || node.Kind != yaml.ScalarNode || node.Style&(yaml.FoldedStyle|yaml.LiteralStyle) != 0 {
		return false
	}
	text, err := l.expand(node.Value)
	return err == nil && text == "" && node.Value != ""
}

func (l *loader) decodeDefault(e *entry, owner *yaml.Node, field Field, into reflect.Value) {
	if field.Default != "" {
		l.decode(e, scalarAt(owner, field.Default), field, into)
	} else if into.Kind() == reflect.Struct {
		for _, inner := range Fields(into.Type()) {
			l.decodeDefault(e, owner, inner, into.FieldByIndex(inner.index))
		}
	}
}

var connectionType = reflect.TypeFor[components.Connection]()

// IsMap reports whether t is a components.Map.
func IsMap(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().PkgPath() == connectionType.PkgPath() && strings.HasPrefix(t.Elem().Name(), "Entry[")
}

func (l *loader) decode(e *entry, node *yaml.Node, field Field, into reflect.Value) {
	switch target := into.Addr().Interface().(type) {
	case *yaml.Node:
		*target = *node
	case **arrow.Schema:
		*target = l.schemaOf(e, node)
	case *components.Link:
		l.addLinks(e, node, field.Key, field.Link, target)
	case *components.Expr:
		l.decodeExpr(e, node, target)
	case *components.Template:
		target.Text, _ = l.text(e, l.withPlainItems(node))
		target.At = textStart(node)
		l.checkBound(e, node)
		if field.Path {
			target.Dir = l.pathStart(e, node)
		}
	case *components.JSON:
		*target = components.JSON(l.jsonOf(e, node, true))
	default:
		l.decodeByKind(e, node, field, into)
	}
}

func (l *loader) decodeByKind(e *entry, node *yaml.Node, field Field, into reflect.Value) {
	t := into.Type()
	switch {
	case t.Implements(connectionType):
		e.connection = l.connectionOf(e, node, t)
		if e.connection != nil {
			into.Set(reflect.ValueOf(e.connection.Connection))
		}
	case t.Kind() == reflect.Pointer:
		into.Set(reflect.New(t.Elem()))
		l.decode(e, node, field, into.Elem())
	case IsMap(t):
		l.decodeMap(e, node, field, into)
	case t.Kind() == reflect.Slice:
		for _, item := range items(node) {
			element := reflect.New(t.Elem()).Elem()
			l.decode(e, item, field, element)
			into.Set(reflect.Append(into, element))
		}
		if field.Required && into.Len() == 0 {
			l.settingFault(e, node, "%s needs at least one entry", field.Key)
		}
	case t.Kind() == reflect.Struct && !isTextual(t):
		field.Type = t
		if mapping := l.longForm(e, node, field); mapping != nil {
			l.decodeStructs(e, mapping, mapping, into)
		}
	default:
		if text, ok := l.text(e, node); ok {
			l.decodeScalar(e, node, text, field, into)
		}
	}
}

func (l *loader) decodeMap(e *entry, node *yaml.Node, field Field, into reflect.Value) {
	if field.List && node.Kind != yaml.MappingNode {
		mapping := mappingAt(node)
		for _, item := range items(node) {
			if item.Kind == yaml.MappingNode {
				mapping.Content = append(mapping.Content, item.Content...)
			} else {
				mapping.Content = append(mapping.Content, item, item)
			}
		}
		node = mapping
	}
	if node.Kind != yaml.MappingNode || field.Required && len(node.Content) == 0 {
		l.settingFault(e, node, "%s takes a mapping of names to values, as in {name: value}", field.Key)
	}
	field.Required = false // that is for the mapping, not for what it holds
	for key, value := range pairs(node) {
		element := reflect.New(into.Type().Elem()).Elem()
		element.Field(0).SetString(key.Value)
		if isEmpty(value) {
			l.settingFault(e, key, "%q has no value", key.Value)
			continue
		}
		l.decode(e, value, field, element.Field(1))
		if item, ok := element.Field(1).Addr().Interface().(*components.Expr); ok {
			item.Listed = key == value
		}
		into.Set(reflect.Append(into, element))
	}
}

func (l *loader) decodeExpr(e *entry, node *yaml.Node, into *components.Expr) {
	if !l.isScalar(e, node) {
		return
	}
	if _, rest, found := strings.Cut(strings.ReplaceAll(node.Value, "$${", ""), "${"); found {
		name, _, _ := strings.Cut(rest, "}")
		if strings.Contains(name, ":") {
			name = "name"
		}
		l.settingFault(e, node, "${...} cannot stand in an expression or query, where its text could change the meaning; "+
			"declare a parameter and write :%s, which is bound as a value", name)
	}
	l.checkBound(e, node)
	*into = components.Expr{
		Text:         node.Value,
		At:           textStart(node),
		SingleQuoted: node.Style&yaml.SingleQuotedStyle != 0,
	}
}

func textStart(node *yaml.Node) components.Position {
	at := position(node)
	if isQuoted(node) {
		at.Column++
	}
	return at
}

func (l *loader) isScalar(e *entry, node *yaml.Node) bool {
	switch {
	case node.Kind == yaml.ScalarNode:
		return true
	case node.Kind == yaml.MappingNode && len(node.Content) == 2 && len(node.Content[0].Content) == 2:
		l.settingFault(e, node, `YAML takes {{ as a mapping; quote the template: "{{%s}}"`, node.Content[0].Content[0].Value)
	default:
		l.settingFault(e, node, "expected a single value here; if this is meant as text, put it in quotes")
	}
	return false
}

// text returns a scalar's source text with its variables expanded.
func (l *loader) text(e *entry, node *yaml.Node) (string, bool) {
	if !l.isScalar(e, node) {
		return "", false
	}
	text, err := l.expand(node.Value)
	if isEmptyBlock(node) {
		err = errReported
	}
	switch {
	case errors.Is(err, errReported):
		e.broken = true
	case err != nil:
		l.settingFault(e, node, "%v", err)
	case text != node.Value && text != "":
		e.written = append(e.written, [2]string{text, node.Value})
	}
	return text, err == nil
}
