package connector_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/examples/connector"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func remove(t *testing.T, component map[string]any) {
	must(t, os.RemoveAll(component["folder"].(string)))
}

func TestSource(t *testing.T) {
	componenttest.TestSource(t, componenttest.Source{
		Types: connector.Types,
		Setup: func(t *testing.T, _ string) (string, func([]int64)) {
			folder, sent := t.TempDir(), 0
			return fmt.Sprintf("{type: folder_input, folder: %q}", folder), func(rows []int64) {
				for _, body := range componenttest.Bodies(rows) {
					sent++
					hidden := filepath.Join(folder, ".next")
					must(t, errors.Join(os.WriteFile(hidden, []byte(body), 0o600), os.Rename(hidden, fmt.Sprintf("%s/%06d", folder, sent))))
				}
			}
		},
		Recreate: func(t *testing.T, component map[string]any) {
			remove(t, component)
			must(t, os.Mkdir(component["folder"].(string), 0o700))
		},
		Exempt: map[componenttest.Question]string{componenttest.Purged: "a file that is removed unread leaves no trace"},
	})
}

func TestSink(t *testing.T) {
	componenttest.TestSink(t, componenttest.Sink{
		Types: connector.Types,
		Setup: func(t *testing.T, _ string) (string, func() []int64) {
			folder := t.TempDir()
			return fmt.Sprintf("{type: folder_output, folder: %q}", folder), func() []int64 {
				paths, err := filepath.Glob(folder + "/[0-9]*")
				must(t, err)
				var bodies []string
				for _, path := range paths {
					body, err := os.ReadFile(path)
					must(t, err)
					bodies = append(bodies, string(body))
				}
				return componenttest.Numbers(t, bodies)
			}
		},
		Remove: remove,
	})
}
