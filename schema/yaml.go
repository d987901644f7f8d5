package schema

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"
)

var notNullSuffix = regexp.MustCompile(`(?i)\s+not\s+null\s*$`)

// Parse reads a schema written as in a job file: "{id: long not null, tags: list<string>}".
func Parse(text string) (*arrow.Schema, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 {
		return nil, errors.New("the schema is empty")
	}
	var faults []error
	parsed := FromYAML(document.Content[0], func(at *yaml.Node, err error) {
		faults = append(faults, fmt.Errorf("%d:%d: %w", at.Line, at.Column, err))
	})
	return parsed, errors.Join(faults...)
}

// FromYAML reads a mapping of names to types. It reports every fault with the
// node it lies in, and returns nil if there was any.
func FromYAML(node *yaml.Node, report func(at *yaml.Node, err error)) *arrow.Schema {
	reader := yamlReader{report: report}
	fields := reader.fields(node, 1)
	if reader.failed {
		return nil
	}
	return Of(fields...)
}

type yamlReader struct {
	report func(*yaml.Node, error)
	failed bool
}

func (r *yamlReader) fault(at *yaml.Node, err error) {
	r.failed = true
	r.report(at, err)
}

func (r *yamlReader) fields(node *yaml.Node, depth int) []arrow.Field {
	if node.Kind != yaml.MappingNode || len(node.Content) == 0 {
		r.fault(node, errors.New("a schema maps column names to types, as in {id: long, name: string}"))
		return nil
	}
	var fields []arrow.Field
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if seen[key.Value] {
			r.fault(key, fmt.Errorf("column %q is declared twice", key.Value))
		}
		seen[key.Value] = true
		fields = append(fields, arrow.Field{
			Name:     key.Value,
			Type:     r.dataType(value, depth),
			Nullable: !notNullSuffix.MatchString(value.Value),
		})
	}
	return fields
}

// dataType returns a placeholder after a fault, since Arrow panics on a missing type.
func (r *yamlReader) dataType(node *yaml.Node, depth int) arrow.DataType {
	switch {
	case depth > MaxDepth:
		r.fault(node, ErrTooDeep)
	case node.Kind == yaml.MappingNode:
		if fields := r.fields(node, depth+1); !r.failed {
			return arrow.StructOf(fields...)
		}
	case node.Kind == yaml.SequenceNode && len(node.Content) == 1:
		return arrow.ListOf(r.dataType(node.Content[0], depth+1))
	case node.Kind == yaml.SequenceNode:
		r.fault(node, errors.New("a list type holds one element type, as in [{id: long}]"))
	default:
		t, err := ParseType(notNullSuffix.ReplaceAllString(node.Value, ""))
		if err == nil {
			return t
		}
		r.fault(node, err)
	}
	return String
}
