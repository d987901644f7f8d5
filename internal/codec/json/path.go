package json

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// step leads into an object by name, or into an array by index.
type step struct {
	name    string
	index   int
	indexed bool
}

// parsePaths returns the path of each column.
func parsePaths(fields []arrow.Field, written map[string]string) ([][]step, error) {
	paths := make([][]step, len(fields))
	for i, field := range fields {
		paths[i] = []step{{name: field.Name}}
	}
	for _, column := range slices.Sorted(maps.Keys(written)) {
		i, err := schema.Find(fields, column)
		if err != nil {
			return nil, fmt.Errorf("paths: %w", err)
		}
		path, ok := parsePath(written[column])
		if !ok || len(path) > 0 && path[0].indexed {
			return nil, fmt.Errorf("paths: %q, for column %s, must lead from an object to one value, as in $.a.b, $.a[0] or $['a b']",
				written[column], column)
		}
		if len(path) > schema.MaxDepth {
			return nil, fmt.Errorf("paths: the path of column %s is %w", column, schema.ErrTooDeep)
		}
		paths[i] = path
	}
	return paths, nil
}

func parsePath(text string) (path []step, ok bool) {
	rest, rooted := strings.CutPrefix(text, "$")
	if !rooted {
		rest = "." + text
	}
	for rest != "" {
		var next step
		switch {
		case rest[0] == '.':
			end := 1 + strings.IndexAny(rest[1:]+".", ".[")
			next.name, rest = rest[1:end], rest[end:]
			ok = next.name != "" && !strings.ContainsAny(next.name, "*()]")
		case strings.HasPrefix(rest, "['") || strings.HasPrefix(rest, `["`):
			next.name, rest, ok = strings.Cut(rest[2:], rest[1:2]+"]")
		case rest[0] == '[':
			digits, after, closed := strings.Cut(rest[1:], "]")
			index, err := strconv.Atoi(digits)
			next, rest, ok = step{index: index, indexed: true}, after, closed && err == nil && index >= 0
		default:
			ok = false
		}
		if !ok {
			return nil, false
		}
		path = append(path, next)
	}
	return path, true
}
