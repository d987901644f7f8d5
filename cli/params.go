package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/magiconair/properties"
	"gopkg.in/yaml.v3"
)

// readParams reads a file of parameters, and spells each as --set would have it.
func readParams(path string) (map[string]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if filepath.Ext(path) == ".properties" {
		loaded, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return loaded.Map(), nil
	}
	var values map[string]yaml.Node
	if yaml.Unmarshal(text, &values) != nil { // the parser's message could quote a password
		return nil, fmt.Errorf("%s is not a YAML mapping with one NAME: VALUE on each line; a file of NAME=VALUE ends in .properties", path)
	}
	params := map[string]string{}
	for name, value := range values {
		switch {
		case value.Kind == yaml.SequenceNode:
			value.Style = yaml.FlowStyle
			list, _ := yaml.Marshal(&value) // it has just been parsed
			params[name] = string(list)
		case value.Kind != yaml.ScalarNode:
			return nil, fmt.Errorf("%s:%d: %s takes a value or a list", path, value.Line, name)
		case value.Tag != "!!null":
			params[name] = value.Value
		}
	}
	return params, nil
}
