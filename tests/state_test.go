package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// newFilesJob starts a job whose input `in` reads each file once, from a folder outside the job's own.
func newFilesJob(w *workspace) string {
	return `name: daily
components:
  in: {type: file_input, path: "` + w.path("in/*.csv") + `", only_new: true, settle: 0s, schema: {k: string, n: long}}
`
}

const dedupeToFile = `  once: {type: dedupe, from: in, keys: k}
  out: {type: file_output, from: once, path: out.csv}
`

func expectFile(w *workspace, name, want string) {
	w.t.Helper()
	if got := w.read(name); got != want {
		w.t.Fatalf("%s is\n%s\nwant\n%s", name, got, want)
	}
}

func TestAnotherJobFileWithTheSameNameIsRefused(t *testing.T) {
	w := newWorkspace(t)
	job := newFilesJob(w) + "  out: {type: file_output, from: in, path: out.csv}\n"
	w.write("in/1.csv", "k,n\na,1\n")
	w.run(w.write("first/job.yaml", job)).expect(0)
	w.run(w.write("second/job.yaml", job)).expect(1, w.path("first/job.yaml"), "another `name`")

	// It is the same job through a link, after a move, and after a rename.
	must.Succeed(t, os.Symlink("first", w.path("link")))
	w.run("link/job.yaml").expect(0)
	must.Succeed(t, os.Rename(w.path("first"), w.path("moved")))
	w.run("moved/job.yaml").expect(0)
	must.Succeed(t, os.Rename(w.path("moved/job.yaml"), w.path("moved/renamed.yaml")))
	w.write("in/2.csv", "k,n\nb,2\n")
	w.run("moved/renamed.yaml").expect(0)
	expectFile(w, "moved/out.csv", "k,n\na,1\nb,2\n")
	w.run("second/job.yaml").expect(1, "renamed.yaml")

	// A copy with a state folder of its own is nobody's rival, and neither is a file that has given the name up.
	must.Succeed(t, copyFolder(w.path("copied"), w.path(".state/jobrun/daily")))
	w.run("second/job.yaml", "--state", "copied").expect(0)
	w.write("moved/renamed.yaml", strings.Replace(job, "daily", "nightly", 1))
	w.run("second/job.yaml").expect(0)
}

func TestAStateFolderWithAPartGoneIsRefused(t *testing.T) {
	for gone, reset := range map[string]string{
		"daily.checkpoint": "", "daily.checkpoint daily.parts": "", "daily.checkpoint daily.stored": "",
		"daily.parts": "once", "daily.components": "in",
	} {
		t.Run(gone, func(t *testing.T) {
			w := newWorkspace(t)
			w.write("in/1.csv", "k,n\na,1\n")
			w.run(w.write("job.yaml", newFilesJob(w)+dedupeToFile)).expect(0)
			for name := range strings.FieldsSeq(gone) {
				must.Succeed(t, os.RemoveAll(filepath.Join(w.path(".state/jobrun/daily"), name)))
			}
			command := strings.TrimSpace("--reset " + reset)
			w.run("job.yaml").expect(1, "is damaged", command+"`")
			expectFile(w, "out.csv", "k,n\na,1\n")
			w.run(strings.Fields("state job.yaml " + command)...).expect(0)
			w.run("job.yaml").expect(0)
		})
	}
}

func TestOneComponentIsReset(t *testing.T) {
	w := newWorkspace(t)
	w.write("in/1.csv", "k,n\na,1\n")
	w.run(w.write("job.yaml", newFilesJob(w)+dedupeToFile)).expect(0)
	w.write("job.yaml", strings.Replace(w.read("job.yaml"), "keys: k", "keys: n", 1))
	w.write("in/2.csv", "k,n\na,2\n")
	w.run("job.yaml").expect(1, "jobrun state JOB --reset once")
	w.run("state", "job.yaml", "--reset", "onec").expect(1, `"once"`)
	w.run("state", "job.yaml", "once").expect(2)
	w.run("state", "job.yaml", "--reset", "once").expect(0, "once starts afresh")
	w.run("job.yaml").expect(0)
	expectFile(w, "out.csv", "k,n\na,1\na,2\n")

	// The files are read again, and the step still knows the second.
	w.run("state", "job.yaml", "--reset", "in").expect(0, "once still remembers the rows of in")
	w.run("job.yaml").expect(0)
	expectFile(w, "out.csv", "k,n\na,1\na,2\na,1\n")
}

func TestOneStepIsResetAfterAKill(t *testing.T) {
	for _, place := range []string{"single_copy: true", "takeover_after: 1s"} {
		w := newWorkspace(t)
		job := strings.NewReplacer("HERE", ".", "single_copy: true", place).Replace(durableJob("k: int", "type: dedupe") + `
  other: {type: dedupe, from: a}
  other_out: {type: file_output, from: other, path: other.jsonl}
`)
		w.write("job.yaml", job)
		s := startGoldenStream(w)
		s.stopAfter([]string{`{"k":1}`})
		s.killAfter([]string{`{"k":2}`})
		w.run("state", "job.yaml", "--set", "url="+s.server.URL, "--reset", "step").expect(0, "did not finish")
		s.stopAfter([]string{`{"k":1}`, `{"k":2}`})
		const both = `{"k":1}` + "\n" + `{"k":2}` + "\n"
		expectFile(w, "out/step.jsonl", both+both)
		expectFile(w, "other.jsonl", both)
	}
}
