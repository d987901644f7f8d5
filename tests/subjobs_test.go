package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// appends returns the components of a subjob that adds a line to log.csv.
func appends(text string) string {
	return fmt.Sprintf(`{in: {type: generate, rows: 1, columns: {line: "%s"}}, out: {type: file_output, from: in, path: log.csv, if_exists: append}}`, text)
}

func (w *workspace) expectLog(want ...string) {
	w.t.Helper()
	if got := w.lines("log.csv"); !slices.Equal(got, append([]string{"line"}, want...)) {
		w.t.Fatalf("log.csv has %q, want %q", got, want)
	}
}

func TestSubjobsRunInOrderWithSharedSettings(t *testing.T) {
	w := newWorkspace(t)
	w.write("jobs/env/test.yaml", "include: common.yaml\nparams: {dir: 'data/${env}', note: '${file:note}'}")
	w.write("jobs/env/common.yaml", "schemas: {sale: {id: long, qty: int}}\nparams: {dir: nowhere}")
	w.write("jobs/env/note", "hello")
	w.write("jobs/data/test/2027-01-01.csv", "id,qty\n1,5\n2,x\n3,7\n")
	w.write("jobs/sub/dims.yaml", `
params: {from: null}
components:
  in: {type: file_input, path: "${from}", schema: {id: long}}
  out: {type: file_output, from: in, path: dims.parquet}`)
	w.write("jobs/night.yaml", `
name: night
include: ["env/${env}.yaml"]
params:
  day: {expr: "date_sub(to_date(run_time()), :back)"}
  back: 1
  env: test
  regions: [eu, us]
subjobs:
  dims: {job: sub/dims.yaml, params: {from: "${dir}/${day}.csv"}}
  facts:
    if: dims.rows_written = 3
    components:
      sales: {type: file_input, path: "${dir}/${day}.csv", schema: sale}
      known: {type: file_input, path: sub/dims.parquet}
      joined: {type: lookup, from: sales, with: known, keys: id, columns: {other: id}}
      out: {type: file_output, from: joined, path: facts.csv}
      bad: {type: file_output, from: sales.reject, path: bad.csv}
  never: {if: "facts.rejected = 0 OR :env = 'prod'", command: [/bin/false]}
  each: {for_each: "${regions}", as: region, command: [/bin/echo, "${region} ${note}; $HOME"]}
  files: {for_each: {glob: "*s.csv"}, command: [/bin/cat, "${item}"]}
on_failure:
  tell: {command: [/bin/echo, failed]}
finally:
  last: {if: "never.status = 'skipped'", command: [/bin/echo, "${status}"]}`)
	w.run("check", "jobs/night.yaml").expect(0)
	got := w.run("jobs/night.yaml", "--at", "2027-01-02", "--report", "report.json").expect(0).stdout
	if want := "eu hello; $HOME\nus hello; $HOME\nid,qty,other\n1,5,1\n3,7,3\nok\n"; got != want {
		t.Errorf("the commands printed %q", got)
	}
	report := w.report("report.json")
	if facts := report.Subjobs[1]; facts.RowsWritten != 2 || facts.Rejected != 1 || report.Components["facts/out"].RowsOut != 2 {
		t.Errorf("the report is %s", w.read("report.json"))
	}
	if history := w.run("history", "jobs/night.yaml", "--json").expect(0).stdout; strings.Count(history, "\n") != 1 {
		t.Errorf("the history is %s", history)
	}
	at := []string{"jobs/night.yaml", "--at", "2027-01-02"}
	expectText(t, w.run(append([]string{"graph", "--format", "dot"}, at...)...).expect(0).stdout, `"dims" -> "facts" [label="then"`, `"facts/joined"`)
	expectText(t, w.run(append([]string{"preview"}, at...)...).expect(0).stdout, "dims/out", "facts/out")
	expectText(t, w.run(append([]string{"preview", "--component", "joined"}, at...)...).expect(0).stdout, "facts/joined")
	expectText(t, w.run(append([]string{"bench", "--runs", "1", "--warmup", "0"}, at...)...).expect(0).stdout, "== facts", "joined")
	w.write("jobs/night.test.yaml", "cases: [{name: a, subjob: facts, given: {sales: [{id: 3}]}, expect: {out: [{other: 3}]}}]")
	w.run("test", "jobs").expect(0)
}

func TestAFailedRunIsResumedWithItsParametersAndTime(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `
params: {who: null}
subjobs:
  first: {components: `+appends("concat(:who, ' first')")+`}
  each: {for_each: [a, b], command: [/bin/cat, "${item}"]}
  second: {components: `+appends("concat(:who, ' ', year(run_time()))")+`}
on_failure:
  tell: {components: `+appends("concat(:failed, ' failed')")+`}
finally:
  last: {components: `+appends(":status")+`}`)
	w.write("a", "A")
	w.write("who.properties", "who=ann")
	w.run("job.yaml", "--params", "who.properties", "--at", "2020-01-01").expect(1, "each: item=b: ")
	w.expectLog("ann first", "each failed", "failed")
	w.run("job.yaml", "--only", "first", "--set", "who=bob").expect(0)
	w.run("job.yaml", "--resume", "--set", "who=bob").expect(2, "another value for who")
	w.write("b", "B")
	if got := w.run("job.yaml", "--resume").expect(0).stdout; got != "B" {
		t.Errorf("the loop printed %q", got)
	}
	w.expectLog("ann first", "each failed", "failed", "bob first", "ann 2020", "ok")
	w.run("job.yaml", "--resume").expect(2, "no run")
}

func TestAKillAmongSubjobsLosesAndRepeatsNothing(t *testing.T) {
	w := newWorkspace(t)
	w.write("inner.yaml", "params: {n: null}\nsubjobs: {only: {components: "+appends(":n")+"}}")
	w.write("job.yaml", `
params: {items: {expr: "sequence(0, 39)"}}
subjobs:
  own: {for_each: "${items}", components: `+appends(":item")+`}
  called: {for_each: "${items}", job: inner.yaml, params: {n: "${item}"}}`)
	kills := 0
	for len(w.lines("log.csv")) < 70 {
		before, p := len(w.lines("log.csv")), w.start("job.yaml")
		for len(w.lines("log.csv")) < before+1+kills%3 && !strings.Contains(p.stderr.String(), "jobrun:") {
			continue // a pause would miss the moment after a subjob has published
		}
		if got := p.signal(syscall.SIGKILL); got.code != -1 {
			got.expect(0)
			break
		}
		kills++
	}
	if len(w.lines("log.csv")) < 81 {
		w.run("job.yaml").expect(0)
	}
	numbers := strings.Fields(numbered("%d", 40))
	w.expectLog(append(numbers, numbers...)...)
}

func TestARunThatWasCutShortIsFinishedBeforeTheNextDays(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `
params: {day: {expr: "to_date(run_time())"}}
subjobs:
  first: {components: `+appends("concat('first ', :day)")+`}
  wait: {command: [/bin/sh, -c, "test -e go || { : >waiting; exec /bin/sleep 60; }"]}
  second: {components: `+appends("concat('second ', :day)")+`}`)
	p := w.start("job.yaml", "--at", "2027-01-01")
	must.Await(t, "the command", func() bool { _, err := os.Stat(w.path("waiting")); return err == nil })
	p.signal(syscall.SIGTERM).expect(128 + int(syscall.SIGTERM))
	w.write("go", "")
	w.run("job.yaml", "--at", "2027-01-02").expect(0, "cut short")
	w.expectLog("first 2027-01-01", "second 2027-01-01", "first 2027-01-02", "second 2027-01-02")
}

func TestEachItemOfALoopHasItsOwnPosition(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `
name: loop
subjobs:
  load:
    for_each: [a, b]
    components:
      in: {type: file_input, path: "${item}/*.csv", only_new: true, settle: 0s, schema: {line: string}}
      out: {type: file_output, from: in, path: log.csv}`)
	w.write("a/1.csv", "line\na1\n")
	w.write("b/1.csv", "line\nb1\n")
	w.run("job.yaml").expect(0)
	w.write("a/2.csv", "line\na2\n")
	w.run("job.yaml").expect(0)
	w.expectLog("a1", "b1", "a2")
	expectText(t, w.run("state", "job.yaml").expect(0).stdout, "loop/load/", "file_input")
	w.run("state", "job.yaml", "--reset").expect(0)
	w.run("job.yaml").expect(0)
	w.expectLog("a1", "b1", "a2", "a1", "a2", "b1")
}

func TestMistakesInSubjobsAndIncludesAreShownAtTheirPlace(t *testing.T) {
	w := newWorkspace(t)
	w.write("a.yaml", "include: b.yaml")
	w.write("b.yaml", "include: a.yaml")
	w.write("bad.yaml", "# shared\nschemas: {s: {id: lung}}")
	for job, want := range map[string]string{
		"include: a.yaml\nsubjobs: {a: {command: [x]}}":                           "b.yaml:1:10: the includes form a cycle",
		"include: bad.yaml\nsubjobs: {a: {command: [x]}}":                         "bad.yaml:2:19: unknown type",
		"params: {a: '${b}', b: '${a}'}\nsubjobs: {a: {command: [x]}}":            "the parameters form a cycle",
		"subjobs: {a: {job: job.yaml}}":                                           "the jobs run each other in a cycle",
		"subjobs: {a: {command: rm x}}":                                           "job.yaml:1:24: command takes a list",
		"subjobs: {a: {if: b.rows_read > 0, command: [x]}, b: {command: [x]}}":    "job.yaml:1:19: a: unknown column",
		"subjobs: {a: {command: [x]}, b: {command: ['${typo}']}}":                 `unknown parameter "typo"`,
		"subjobs: {a: {command: [x], job: a.yaml}}":                               "exactly one of",
		"subjobs: {a: {command: [x]}, b: {components: {o: {type: discard}}}}":     `"from" is required`,
		"subjobs: {a: {sql: ANALYZE, connection: {type: nats, url: 'nats://h'}}}": "needs a connection to a database",
	} {
		w.write("job.yaml", job)
		w.run("job.yaml").expect(2, want)
	}
}

func TestQueriesGiveParametersAndStatementsRunInOneTransaction(t *testing.T) {
	w, db := newWorkspace(t), testserver.StartPostgres(t, nil)
	w.write("job.yaml", fmt.Sprintf(`
connections: {db: {type: postgres, url: %q}}
params: {name: "o'hara", divisor: 1}
subjobs:
  create:
    connection: db
    sql: ["CREATE TABLE people (id int, name text)", "INSERT INTO people VALUES (1, :name), (2 / :divisor, 'b')"]
  last: {query: "SELECT max(id) AS top FROM people", connection: db}
  each:
    if: "create.rows_written = 2 AND :top = 2"
    for_each: {query: "SELECT name AS who FROM people ORDER BY id", connection: db}
    components: `+appends("concat(:who, :top)"), db.URLAt(db.Address)))
	w.run("check", "job.yaml").expect(0)
	w.run("job.yaml", "--set", "divisor=0").expect(1, "create: ", "division by zero")
	w.run("job.yaml").expect(0)
	w.expectLog("o'hara2", "b2")
}

func TestAQuerysNumberIsPlainAndAPreviewLeavesOutWhatNeedsIt(t *testing.T) {
	w := newWorkspace(t)
	job := w.write("job.yaml", `
params:
  wide: {expr: "CAST(120 AS decimal(38,20))"}
connections: {db: {type: sqlite, url: db.sqlite}}
subjobs:
  first:
    components:
      in: {type: generate, rows: 1, columns: {id: n}}
      out: {type: file_output, from: in, path: "${wide}.csv"}
  ask: {query: SELECT 7 AS last, connection: db}
  second:
    components:
      in: {type: generate, rows: 1, columns: {id: ":last"}}
      out: {type: file_output, from: in, path: second.csv}`)
	expectText(t, w.run("preview", job).expect(0, "second is left out").stdout, "first/out")
	w.write("db.sqlite", "")
	w.run(job).expect(0)
	if got := w.read("120.csv") + w.read("second.csv"); got != "id\n0\nid\n7\n" {
		t.Errorf("got %q", got)
	}
}
