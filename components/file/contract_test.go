package file_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/internal/must"
)

func removeFolder(t *testing.T, component map[string]any) {
	must.Succeed(t, os.RemoveAll(filepath.Dir(component["path"].(string))))
}

func TestTheInputKeepsTheContract(t *testing.T) {
	for name, settings := range map[string]string{
		"plain": "", "only_new": "only_new: true, " + atOnce, "move_to": "move_to: done, " + atOnce, "watch": watching,
	} {
		t.Run(name, func(t *testing.T) {
			componenttest.TestSource(t, componenttest.Source{
				Types: file.Types(), Ends: name != "watch", Incremental: name != "plain",
				Setup: func(t *testing.T, _ string) (string, func([]int64)) {
					b, files := newBed(t), 0
					return fmt.Sprintf("{type: file_input, path: %q, %s}", b.path("in/*.jsonl"), settings), func(rows []int64) {
						files++
						b.arrive(fmt.Sprintf("in/%03d.jsonl", files), strings.Join(componenttest.Bodies(rows), "\n"))
					}
				},
				Recreate: removeFolder,
				Exempt: map[componenttest.Question]string{
					componenttest.Purged: "a folder keeps no trace of a file that came and went while no job ran",
				},
			})
		})
	}
}

func TestTheOutputKeepsTheContract(t *testing.T) {
	for _, name := range []string{"rows.csv", "rows.jsonl.gz", "{{part}}.parquet"} {
		t.Run(filepath.Ext(name), func(t *testing.T) {
			componenttest.TestSink(t, componenttest.Sink{
				Types: file.Types(),
				Setup: func(t *testing.T, _ string) (string, func() []int64) {
					b := newBed(t)
					return fmt.Sprintf("{type: file_output, path: %q}", b.path("out/"+name)), func() []int64 {
						return componenttest.Numbers(t, strings.Fields(b.rows("out/*")))
					}
				},
				Remove: removeFolder,
			})
		})
	}
}
