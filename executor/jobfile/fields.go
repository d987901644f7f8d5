package jobfile

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/components"
)

// Field is one setting, as its struct tags declare it.
type Field struct {
	Key       string
	Doc       string
	Default   string
	Enum      []string
	Min, Max  string
	Required  bool
	Unlimited bool
	Short     bool
	// Beside says that the key may also stand next to the mapping that it belongs in.
	Beside bool
	// List says that a components.Map may be written as a list.
	List bool
	// Path says that a Template is the name of a file.
	Path bool
	// Link is the kind of a components.Link.
	Link  LinkKind
	Type  reflect.Type
	index []int
	// siblings are the keys of the struct that has this field.
	siblings []string
}

// Fields lists the settings of a struct type, with those of embedded structs in their place.
func Fields(t reflect.Type) []Field {
	fields, known := knownFields.Load(t)
	if !known {
		fields, _ = knownFields.LoadOrStore(t, readFields(t))
	}
	return slices.Clone(fields.([]Field))
}

// knownFields spares a short run the parsing of the same tags for each component.
var knownFields sync.Map

func readFields(t reflect.Type) []Field {
	var fields []Field
	for _, field := range reflect.VisibleFields(t) {
		tag := field.Tag
		if tag.Get("yaml") == "" || !field.IsExported() {
			continue
		}
		fields = append(fields, Field{
			Key:       tag.Get("yaml"),
			Doc:       tag.Get("doc"),
			Default:   tag.Get("default"),
			Enum:      enumOf(tag),
			Min:       tag.Get("min"),
			Max:       tag.Get("max"),
			Required:  tag.Get("required") == "true",
			Unlimited: tag.Get("unlimited") == "true",
			Short:     tag.Get("short") == "true",
			Beside:    tag.Get("beside") == "true",
			List:      tag.Get("list") == "true",
			Path:      tag.Get("path") == "true",
			Link:      LinkKind(tag.Get("link")),
			Type:      field.Type,
			index:     field.Index,
		})
	}
	keys := make([]string, len(fields))
	for i := range fields {
		keys[i], fields[i].siblings = fields[i].Key, keys
	}
	return fields
}

func enumOf(tag reflect.StructTag) []string {
	if tag.Get("formats") == "true" {
		return components.FormatNames()
	}
	return strings.FieldsFunc(tag.Get("enum"), func(r rune) bool { return r == ',' })
}

// Outliers returns the settings within f that may also stand beside it, unless another has that key.
func (f Field) Outliers() []Field {
	if f.Type.Kind() != reflect.Struct {
		return nil
	}
	return slices.DeleteFunc(Fields(f.Type), func(inner Field) bool { return !inner.Beside || slices.Contains(f.siblings, inner.Key) })
}
