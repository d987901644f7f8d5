package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/apache/arrow/go/v15/arrow"
)

// Find returns the index of the named field: an exact match, else one that ignores case.
// The error suggests the nearest name.
func Find(fields []arrow.Field, name string) (int, error) {
	names := Names(fields)
	if i := slices.Index(names, name); i >= 0 {
		return i, nil
	}
	if i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) }); i >= 0 {
		return i, nil
	}
	return -1, Unknown("column", name, names)
}

// Names returns the fields' names in order.
func Names(fields []arrow.Field) []string {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.Name
	}
	return names
}

// Unknown reports a name that is not among the valid ones. It suggests the
// nearest, or lists them when none is near.
func Unknown(kind, name string, valid []string) error {
	nearest, best := "", max(2, len(name)/3)+1
	for _, candidate := range valid {
		if max(len(name)-len(candidate), len(candidate)-len(name)) >= best {
			continue
		}
		distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate))
		if distance < best && distance < max(len(name), len(candidate)) {
			nearest, best = candidate, distance
		}
	}
	const longestList = 24
	switch {
	case nearest != "":
		return fmt.Errorf("unknown %s %q; did you mean %q?", kind, name, nearest)
	case len(valid) == 0 || len(valid) > longestList:
		return fmt.Errorf("unknown %s %q", kind, name)
	}
	return fmt.Errorf("unknown %s %q; choose from %s", kind, name, strings.Join(valid, ", "))
}

// IndexOf is [Find] for callers that search one schema for each of many columns. It gives -1 for a missing name.
func IndexOf(s *arrow.Schema, name string) int {
	if exact := s.FieldIndices(name); exact != nil {
		return exact[0]
	}
	for i := range s.NumFields() {
		if strings.EqualFold(s.Field(i).Name, name) {
			return i
		}
	}
	return -1
}
