package tests

import (
	"archive/zip"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// Golden state is state that a release has stored. Each archive in testdata/golden/RELEASE is a working folder
// as that release left it, together with the results that it gave when it went on from there. To add a release:
//
//	go test ./tests -run TestGoldenState -golden.binary /path/to/jobrun -golden.release NAME
var (
	goldenBinary  = flag.String("golden.binary", "", "store golden state with this released binary")
	goldenRelease = flag.String("golden.release", "", "the folder of testdata/golden to store it in")
)

// anyFolder starts the paths in golden jobs. State holds absolute paths, and these are right in any working folder.
const anyFolder = "/proc/self/cwd"

// goldenCase has the two halves of a job's life. The archive holds the job file, so store is free to change later.
type goldenCase struct {
	name string
	// store leaves state behind.
	store func(w *workspace)
	// resume goes on from it, and leaves the results in the folder out. It is nil if they are not fixed.
	resume func(w *workspace)
}

func TestGoldenStateResumes(t *testing.T) {
	for _, c := range goldenCases {
		t.Run(c.name, func(t *testing.T) {
			if *goldenBinary != "" {
				c.record(t, filepath.Join("testdata", "golden", *goldenRelease, c.name+".zip"))
			}
			if c.resume == nil {
				return
			}
			archives := must.Get(filepath.Glob(filepath.Join("testdata", "golden", "*", c.name+".zip")))
			if len(archives) == 0 {
				t.Fatal("no release has stored this case")
			}
			for _, archive := range archives {
				t.Run(filepath.Base(filepath.Dir(archive)), func(t *testing.T) { c.verify(t, archive) })
			}
		})
	}
}

// record lets the released binary store state, and resume it.
func (c goldenCase) record(t *testing.T, archive string) {
	current := binary
	binary = *goldenBinary
	defer func() { binary = current }()

	w, stored := newWorkspace(t), newWorkspace(t)
	c.store(w)
	must.Succeed(t, copyFolder(stored.dir, w.dir))
	if c.resume != nil {
		c.resume(w)
		for name, content := range goldenResults(w, "out") {
			stored.write(filepath.Join("want", name), content)
		}
	}

	must.Succeed(t, os.MkdirAll(filepath.Dir(archive), 0o755))
	file := must.Get(os.Create(archive))
	writer := zip.NewWriter(file)
	must.Succeed(t, errors.Join(writer.AddFS(os.DirFS(stored.dir)), writer.Close(), file.Close()))
}

func (c goldenCase) verify(t *testing.T, archive string) {
	w := unpackGolden(t, archive)
	c.resume(w)
	got, want := goldenResults(w, "out"), goldenResults(w, "want")
	if len(got) != len(want) || len(want) == 0 {
		t.Errorf("got %d files of results, want %d", len(got), len(want))
	}
	for name := range want {
		if got[name] != want[name] {
			t.Errorf("%s is\n%s\nbut the release gave\n%s", name, got[name], want[name])
		}
	}
}

// copyFolder replaces a folder by a copy of another.
func copyFolder(to, from string) error {
	return errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(from)))
}

func unpackGolden(t *testing.T, archive string) *workspace {
	if _, err := os.Stat(anyFolder); err != nil {
		t.Skipf("golden state needs %s", anyFolder)
	}
	w, reader := newWorkspace(t), must.Get(zip.OpenReader(archive))
	defer reader.Close()
	must.Succeed(t, os.CopyFS(w.dir, reader))
	return w
}

// goldenResults reads the JSON Lines files of a folder. Where the name says that the
// order depends on how two streams interleave, it sorts the lines.
func goldenResults(w *workspace, folder string) map[string]string {
	results := map[string]string{}
	for _, name := range must.Get(fs.Glob(os.DirFS(w.path(folder)), "*.jsonl")) {
		results[name] = w.read(filepath.Join(folder, name))
		if strings.HasPrefix(name, "unordered") {
			results[name] = strings.Join(slices.Sorted(strings.Lines(results[name])), "")
		}
	}
	return results
}
