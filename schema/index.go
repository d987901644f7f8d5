package schema

import (
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
)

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
