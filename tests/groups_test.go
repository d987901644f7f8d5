package tests

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

func TestExecutorsAndMemoryChangeNoGroupAndNoDuplicate(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `
params: {memory: 1GiB}
memory: ${memory}
components:
  rows: {type: generate, rows: 150000, columns: {id: n, user: "'user-' || (n * 7919 % 90001)", x: n / 7e0}}
  once: {type: dedupe, from: rows, keys: user}
  first: {type: map, from: once, add: {port: "'first'"}}
  again: {type: map, from: once.duplicate, add: {port: "'again'"}}
  both: {type: file_output, from: [first, again], path: rows.csv}
  totals: {type: aggregate, from: rows, group_by: id * 31 % 70001 as k, columns: {x: sum(x), last: last(user)}}
  groups: {type: file_output, from: totals, path: groups.csv}
`)
	w.run("job.yaml", "--executors", "1").expect(0)
	rows, groups := w.read("rows.csv"), w.read("groups.csv")
	if strings.Count(rows, "first") != 90001 || strings.Count(groups, "\n") != 70002 {
		t.Fatalf("got %d first rows and %d groups", strings.Count(rows, "first"), strings.Count(groups, "\n")-1)
	}
	for _, memory := range []string{"1GiB", "5MiB", "1KiB"} {
		w.run("job.yaml", "--executors", "8", "--set", "memory="+memory).expect(0)
		if w.read("rows.csv") != rows || w.read("groups.csv") != groups {
			t.Errorf("eight executors gave other output in %s", memory)
		}
	}
}

func TestUpdatingResultsGoOnlyToOutputsThatCanReplaceRows(t *testing.T) {
	w := newWorkspace(t)
	const job = `components:
  rows: {type: generate, rate: 1000, columns: {k: n % 3}}
  totals: {type: aggregate, from: rows, group_by: k, columns: {n: count(*)}, emit_every: 200ms, forget_after: 1h}
  out: {type: file_output, from: totals, path: out.csv}
`
	w.run("check", w.write("job.yaml", job)).expect(2, "out cannot replace a row", "`mode: upsert`", "`changelog: true`")
	p := w.start(w.write("job.yaml", strings.Replace(job, "1h}", "1h, changelog: true}", 1)))
	must.Await(t, "a second round of results", func() bool { return len(w.lines("out.csv")) > 1+3 })
	p.signal(syscall.SIGTERM).expect(0)
}
