package components

import (
	"reflect"
	"slices"
	"testing"
)

func TestEveryFormatEntryIsWhole(t *testing.T) {
	options := reflect.VisibleFields(reflect.TypeFor[Format]())
	for _, entry := range formats {
		if entry.reader == nil || entry.fileEncoder == nil && entry.fileWriter == nil {
			t.Errorf("%s cannot be both read and written", entry.name)
		}
		if entry.traits.RandomAccess && !entry.traits.CompressedInside {
			t.Errorf("%s needs random access, which a file wrapped in gzip does not give", entry.name)
		}
		for _, extension := range entry.extensions {
			if got := (Format{}).ForFile(extension).Type; got != entry.name {
				t.Errorf("the extension %s of %s leads to %s", extension, entry.name, got)
			}
		}
		if entry.options != nil && !slices.ContainsFunc(options, func(f reflect.StructField) bool { return f.Type == entry.options }) {
			t.Errorf("Format does not embed the options of %s", entry.name)
		}
		for key := range entry.shared {
			if !slices.ContainsFunc(options, func(f reflect.StructField) bool { return f.Tag.Get("yaml") == key }) {
				t.Errorf("%s takes the option %s, which Format lacks", entry.name, key)
			}
		}
	}
	for _, option := range options {
		if key := option.Tag.Get("yaml"); key != "" && key != "type" && formatsWith(option) == "" {
			t.Errorf("the option %s has an effect in no format", key)
		}
	}
}
