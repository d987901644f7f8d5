package jobfile

import (
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

func mappingAt(at *yaml.Node, content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: content, Line: at.Line, Column: at.Column}
}

func scalarAt(at *yaml.Node, text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: text, Line: at.Line, Column: at.Column}
}

// longForm returns the mapping that a setting stands for, as {type: csv} for `format: csv`.
// It reports a value that stands for none, and returns nil.
func (l *loader) longForm(e *entry, node *yaml.Node, field Field) *yaml.Node {
	if node.Kind == yaml.MappingNode {
		return node
	}
	var keys []string
	var short []Field
	for _, inner := range Fields(field.Type) {
		keys = append(keys, inner.Key)
		if inner.Short {
			short = append(short, inner)
		}
	}
	if node.Kind != yaml.ScalarNode || len(short) == 0 {
		l.settingFault(e, node, "%s takes a mapping with the keys %s", field.Key, strings.Join(keys, ", "))
		return nil
	}
	text, _ := l.expand(node.Value) // decoding the value reports any fault
	if flag := short[0]; flag.Type.Kind() == reflect.Bool {
		// A flag is set by naming it, as in `stop: drained`.
		if text != flag.Key {
			l.settingFault(e, node, "%s takes the word %s or a mapping, not %q", field.Key, flag.Key, node.Value)
			return nil
		}
		return mappingAt(node, scalarAt(node, flag.Key), scalarAt(node, "true"))
	}
	// Among several, the unit tells: `roll: 1h` or `roll: 10MB`.
	hasUnit := strings.TrimRight(text, "0123456789") == text
	chosen := slices.IndexFunc(short, func(inner Field) bool {
		return len(short) > 1 && hasUnit && parseNumber(text, reflect.New(inner.Type).Elem()) == nil
	})
	return mappingAt(node, scalarAt(node, short[max(chosen, 0)].Key), node)
}

// gatherOutliers moves settings such as `delimiter` into the mapping that they stand beside.
func (l *loader) gatherOutliers(e *entry, field Field) {
	outliers := field.Outliers()
	var others, moved []*yaml.Node
	for key, value := range pairs(e.settings) {
		if slices.ContainsFunc(outliers, func(inner Field) bool { return inner.Key == key.Value }) {
			moved = append(moved, key, value)
		} else if key.Value != field.Key {
			others = append(others, key, value)
		}
	}
	if moved == nil {
		return
	}
	home := mappingAt(moved[0], moved...)
	if given := lookup(e.settings, field.Key); given != nil && !l.leftOut(given, field.Type) {
		given = l.longForm(e, given, field)
		if given != nil {
			home = mappingAt(given, slices.Concat(given.Content, moved)...)
			l.mergeKeys(home)
		}
	}
	e.settings = mappingAt(e.settings, append(others, scalarAt(home, field.Key), home)...)
}
