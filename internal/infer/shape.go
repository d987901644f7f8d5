package infer

import (
	"gopkg.in/yaml.v3"
)

// shape is what the values of one column or field have in common.
type shape struct {
	name string
	values
	// mixed says that JSON has more than one of object, array and plain value here, which only a string can hold.
	mixed bool

	fields  []*shape
	byName  map[string]*shape
	element *shape
}

func (s *shape) field(name string) *shape {
	if s.byName == nil {
		s.byName = map[string]*shape{}
	}
	field := s.byName[name]
	if field == nil {
		field = &shape{name: name}
		s.fields, s.byName[name] = append(s.fields, field), field
	}
	return field
}

func (s *shape) elements() *shape {
	if s.element == nil {
		s.element = new(shape)
	}
	return s.element
}

// node writes the shape as a type in a job file. Settles says that the reader takes the order of a date from others.
func (s *shape) node(settles bool) *yaml.Node {
	switch {
	case s.mixed:
		return scalar("string")
	case s.element != nil:
		return listOf(s.element.node(settles))
	case len(s.fields) > 0:
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for _, field := range s.fields {
			mapping.Content = append(mapping.Content, scalar(field.name), field.node(settles))
		}
		return mapping
	}
	return s.typeNode(settles)
}

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func listOf(element *yaml.Node) *yaml.Node {
	if element.Kind == yaml.ScalarNode {
		element.Value = "list<" + element.Value + ">"
		return element
	}
	return &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{element}}
}
