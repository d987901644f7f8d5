package json

import (
	"bufio"
	"encoding/json"
	"maps"
	"slices"
)

// FirstKeys returns the keys of the first row of a file, and the columns that paths look for elsewhere in it.
func FirstKeys(text *bufio.Reader, envelope string, paths map[string]string) []string {
	var row map[string]json.RawMessage
	if _, err := text.ReadBytes('{'); err == nil { // past the start of an array
		_ = text.UnreadByte()
		_ = json.NewDecoder(text).Decode(&row) // a bad row has no keys
	}
	if inner, ok := row[envelope]; ok {
		row = nil
		_ = json.Unmarshal(inner, &row)
	}
	return slices.AppendSeq(slices.Collect(maps.Keys(paths)), maps.Keys(row))
}
