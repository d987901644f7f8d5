package tests

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

const copyJob = `name: copy
params: {min: 0}
components:
  in: {type: file_input, path: in.jsonl, schema: {id: long}}
  big: {type: filter, from: in, where: "id >= :min"}
  out: {type: file_output, from: big, path: out.jsonl}
`

func TestACleanRunIsSilentAndWorksFromAnyFolder(t *testing.T) {
	w := newWorkspace(t)
	w.write("deep/job.yaml", copyJob)
	w.write("deep/in.jsonl", "{\"id\":1}\n{\"id\":9007199254740993}\n")
	run := w.run("deep/job.yaml", "--set", "min=2", "--report", "report.json").expect(0)
	if got := w.read("deep/out.jsonl"); got != "{\"id\":9007199254740993}\n" || run.stdout+run.stderr != "" {
		t.Errorf("wrote %q and printed %q", got, run.stdout+run.stderr)
	}
	report := w.report("report.json")
	if big := report.Components["big"]; report.Status != "ok" || report.Error != nil || big.RowsIn != 2 || big.RowsOut != 1 || !*report.Components["out"].Committed {
		t.Errorf("report %+v", report)
	}
	w.run("run", "deep/job.yaml", "--verbose").expect(0, "rows in", "copy: ok in")
}

func TestEveryOutcomeHasItsCodeReportAndHistory(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", copyJob)
	w.write("out.jsonl", "earlier\n")
	w.write("broken.yaml", strings.Replace(copyJob, "id >=", "idd >=", 1))
	expect := func(code int, status, message string, args ...string) {
		t.Helper()
		w.run(append(args, "--report", "report.json")...).expect(code, message)
		if report := w.report("report.json"); report.ExitCode != code || report.Status != status || !strings.Contains(*report.Error, message) {
			t.Errorf("%v: report %+v", args, report)
		}
	}
	expect(2, "invalid", "broken.yaml:5:41: big: unknown column", "broken.yaml")
	expect(2, "invalid", `unknown parameter "mni"`, "job.yaml", "--set", "mni=1")
	expect(2, "invalid", "cannot read the job file", "absent.yaml")
	expect(1, "failed", "in.jsonl", "job.yaml")
	w.write("in.jsonl", "{\"id\":1}\n{\"id\":\"x\"}\n")
	expect(1, "failed", "in.jsonl:2", "job.yaml")
	if got := w.read("out.jsonl"); got != "earlier\n" {
		t.Errorf("failed runs left %q", got)
	}
	if history := w.run("history", "job.yaml").expect(0).stdout; strings.Count(history, "failed") != 2 {
		t.Errorf("history:\n%s", history)
	}
	w.run("check", "job.yaml", "broken.yaml").expect(2, `where: "idd >= :min"`, "^")
	w.run("chekc").expect(2, `did you mean "check"?`)
}

const slowJob = `name: slow
params: {rows: ""}
components:
  in: {type: generate, rows: "${rows}", rate: 200, columns: {n: n}}
  out: {type: file_output, from: in, path: out.jsonl}
`

func TestSignalsDrainAnEndlessJobAndInterruptOneThatEnds(t *testing.T) {
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		w := newWorkspace(t)
		w.write("job.yaml", slowJob)
		ending := w.start("job.yaml", "--verbose", "--set", "rows=1000000")
		ending.waitForLog("msg=started")
		if ending.signal(signal).expect(code, "interrupted"); w.read("out.jsonl") != "" {
			t.Error("an interrupted run published its output")
		}
		endless := w.start("job.yaml", "--report", "report.json")
		must.Await(t, "the first rows", func() bool { return w.read("out.jsonl") != "" })
		endless.signal(signal).expect(0)
		if read, written := w.report("report.json").Components["in"].RowsOut, len(w.lines("out.jsonl")); read != int64(written) {
			t.Errorf("read %d rows and wrote %d", read, written)
		}
	}
}

func TestTheLockStopsASecondRunAndDiesWithTheFirst(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", slowJob)
	first := w.start("job.yaml", "--verbose")
	first.waitForLog("msg=started")
	w.run("job.yaml", "--report", "report.json").expect(75, "holds the lock")
	w.run("state", "job.yaml", "--reset").expect(75)
	if status := w.report("report.json").Status; status != "locked" {
		t.Errorf("status %q", status)
	}
	countKilled := func(want int) {
		t.Helper()
		if history := w.run("history", "job.yaml", "--json").expect(0).stdout; strings.Count(history, `"status":"killed"`) != want {
			t.Errorf("want %d killed runs in the history:\n%s", want, history)
		}
	}
	countKilled(0)
	first.signal(syscall.SIGKILL)
	countKilled(1)
	w.run("job.yaml", "--set", "rows=1").expect(0)
	w.run("job.yaml", "--timeout", "50ms").expect(1, "timeout of 50ms")
	countKilled(1)
}

func TestStateShowsAndResetsAPosition(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", strings.Replace(copyJob, "path: in.jsonl", "path: in.jsonl, only_new: true, settle: 0s", 1))
	w.write("in.jsonl", "{\"id\":1}\n")
	w.run("job.yaml").expect(0)
	w.run("job.yaml").expect(0)
	if shown := w.run("state", "job.yaml").expect(0).stdout; !strings.Contains(shown, "file_input") || len(w.lines("out.jsonl")) != 1 {
		t.Errorf("after two runs the output is %q, and the state:\n%s", w.read("out.jsonl"), shown)
	}
	w.run("state", "job.yaml", "--reset").expect(0)
	if w.run("job.yaml").expect(0); len(w.lines("out.jsonl")) != 2 {
		t.Errorf("after a reset the output is %q", w.read("out.jsonl"))
	}
}
