package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/testserver"
)

func expectText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func TestInitWritesAJobThatRunsPreviewsAndPassesItsTests(t *testing.T) {
	w := newWorkspace(t)
	w.run("init").expect(0)
	expectText(t, w.run("quickstart.yaml").expect(0).stdout, `{"id":1,"symbol":"ACME"`)
	expectText(t, w.run("preview", "quickstart.yaml").expect(0).stdout, "to_jms", "notional", "double", `"ACME"`)
	expectText(t, w.run("test").expect(0).stdout, "3 passed, 0 failed")
	w.write("quickstart.yaml", "mine")
	if w.run("init").expect(1, "nothing was written"); w.read("quickstart.yaml") != "mine" {
		t.Error("init replaced a file")
	}
}

func TestAnInferredJobReadsItsFile(t *testing.T) {
	w := newWorkspace(t)
	for name, c := range map[string]struct{ content, row string }{
		"a[1].csv": {
			"Sales\n\nid;price;day;zip;ok\n1;1.234,50;01/02/2027;00123;TRUE\n2;3,5;31/01/2027;1;false\n",
			`{"id":1,"price":1234.5,"day":"2027-02-01","zip":"00123","ok":true}`,
		},
		"b.jsonl": {
			`{"n":1,"x":12345678901234567.89,"at":"2027-01-02T03:00:00Z","legs":[{"q":1}],"no":null}` + "\n" + `{"n":1.5,"tags":["a"]}`,
			`{"n":1.0,"x":12345678901234567.89,"at":"2027-01-02T03:00:00Z","legs":[{"q":1}],"no":null,"tags":null}`,
		},
		"c.json": {"[\n {\"n\": 1},\n {\"s\": \"7\"}\n]", `{"n":1,"s":null}`},
		"d.xml": {
			`<all><row id="1"><tag>a</tag><tag>b</tag><who><desk>x</desk></who></row></all>`,
			`{"id":1,"tag":["a","b"],"who":{"desk":"x"}}`,
		},
	} {
		w.write(name, c.content)
		job := w.run("infer", name).expect(0).stdout
		w.write("elsewhere/job.yaml", job)
		expectText(t, w.run("elsewhere/job.yaml").expect(0).stdout, c.row)
		w.write("to-parquet.yaml", strings.Replace(job, "'-'", "copy.parquet", 1))
		w.run("to-parquet.yaml").expect(0)
		w.write("from-parquet.yaml", w.run("infer", "copy.parquet").expect(0).stdout)
		expectText(t, w.run("from-parquet.yaml").expect(0).stdout, c.row)
	}
	w.write("empty.csv", "")
	w.run("infer", "empty.csv").expect(1, "empty.csv")
}

func TestPreviewWritesMovesAndRemembersNothing(t *testing.T) {
	w := newWorkspace(t)
	w.write("in/a.csv", "id\n1\nx\n3\n4\n")
	w.write("job.yaml", `name: once
components:
  in: {type: file_input, path: "in/*.csv", schema: {id: int}, only_new: true, move_to: done, settle: 0s}
  twice: {type: map, from: in, columns: {doubled: id * 2}}
  out: {type: file_output, from: twice, path: out.jsonl}
  bad: {type: file_output, from: in.reject, path: bad.jsonl}`)
	shown := w.run("preview", "job.yaml", "twice", "--rows", "2").expect(0).stdout
	if want := "twice\n  doubled\n  int\n  2\n  6\n"; shown != want {
		t.Errorf("got\n%swant\n%s", shown, want)
	}
	w.run("preview", "job.yaml").expect(0, "in.reject has rows", "a.csv:3")
	w.run("preview", "job.yaml", "twise").expect(2, `did you mean "twice"?`)
	if w.read("out.jsonl")+w.read("bad.jsonl") != "" || w.read("in/a.csv") == "" {
		t.Error("the preview left traces")
	}
	if w.run("job.yaml").expect(0); len(w.lines("out.jsonl")) != 3 {
		t.Errorf("the run after it wrote %q", w.read("out.jsonl"))
	}
}

func TestPreviewLeavesADurableItsMessages(t *testing.T) {
	w := newWorkspace(t)
	connection := fmt.Sprintf("connections: {bus: {type: nats, url: %q}}\n", testserver.StartNATS(t).URL)
	w.write("fill.yaml", connection+`components:
  in: {type: generate, rows: 50, columns: {id: n}}
  out: {type: nats_output, from: in, connection: bus, subject: ids, stream: IDS, create_stream: true}`)
	w.write("job.yaml", connection+`components:
  in: {type: nats_input, connection: bus, stream: IDS, durable: reader, ack_wait: 1h, schema: {id: long}, stop: drained}
  out: {type: file_output, from: in, path: out.jsonl}`)
	w.run("fill.yaml").expect(0)
	expectText(t, w.run("preview", "job.yaml", "--wait", "1m").expect(0).stdout, "  9\n")
	w.run("check", "--connect", "job.yaml").expect(0, "connection bus: ok")
	if w.run("job.yaml").expect(0); len(w.lines("out.jsonl")) != 50 {
		t.Errorf("the run after the preview wrote %d rows", len(w.lines("out.jsonl")))
	}
}

func TestCheckConnectNamesTheServerThatIsDown(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", fmt.Sprintf(`connections: {bus: {type: nats, url: "nats://u:canary@127.0.0.1:%d"}}
components:
  in: {type: generate, rows: 1, columns: {id: n}}
  out: {type: nats_output, from: in, connection: bus, subject: ids}`, testserver.FreePort(t)))
	w.run("check", "job.yaml").expect(0)
	if run := w.run("check", "--connect", "job.yaml").expect(1, "connection bus: "); strings.Contains(run.stderr, "canary") {
		t.Error(run.stderr)
	}
}

func TestAFailingCaseShowsTheDifferenceAndNeedsNoSecrets(t *testing.T) {
	w := newWorkspace(t)
	w.write("desks.csv", "id,desk\n1,rates\n")
	w.write("job.yaml", `connections: {bus: {type: nats, url: "${env:UNSET_URL}", password: "${env:UNSET}"}}
components:
  in: {type: nats_input, connection: bus, subject: in, schema: {id: long, qty: int}}
  desks: {type: file_input, path: desks.csv, schema: {id: long, desk: string}}
  named: {type: lookup, from: in, with: desks, keys: [id]}
  out: {type: nats_output, from: named, connection: bus, subject: out}`)
	w.write("job.test.yaml", `cases:
  - {name: right, given: {in: [{id: 1, qty: 5}, {id: 2}]}, expect: {out: [{desk: rates, qty: 5}, {desk: null}]}}
  - {name: wrong, given: {in: [{id: 1, qty: 5}, {id: 2}]}, expect: {out: [{desk: fx}]}}
  - {name: typo, given: {in: [{id: 1}]}, expect: {out: [{dsk: rates}]}}`)
	expectText(t, w.run("test", "job.yaml").expect(1).stdout, "ok    job.test.yaml: right", "out: expected 1 rows, got 2",
		`row 1: desk: expected "fx", got "rates"`, "row 2: not expected: {id: 2, qty: null, desk: null}", `did you mean "desk"?`, "1 passed, 2 failed")
}

func TestGraphKeepsNamesAsText(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `components:
  'a"<b>': {type: generate, columns: {id: n}}
  end: {type: discard, from: 'a"<b>.reject'}`)
	expectText(t, w.run("graph", "job.yaml").expect(0).stdout, "flowchart LR", `n0(["a#34;#60;b#62;<br>generate"])`, `n0 -.->|"reject"| n1`)
	expectText(t, w.run("graph", "job.yaml", "--format", "dot").expect(0).stdout, `"a\"<b>" -> "end" [label="reject", style=dashed];`)
}

func TestAWrongCommandLineGetsItsRemedy(t *testing.T) {
	w := newWorkspace(t)
	for args, want := range map[string]string{
		"job.yaml --executor 3":         `unknown flag "--executor"; did you mean "--executors"?`,
		"job.yaml -set a=b":             `did you mean "--set"?`,
		"job.yaml --timeout 10":         `--timeout takes a duration with a unit, such as 30s, 10m or 2h, not "10"`,
		"job.yaml day=1":                "takes one job file, but got 2; each parameter is given as --set NAME=VALUE",
		"job.yaml --set day 1":          "each parameter is given as --set NAME=VALUE",
		"job.yaml --listen 99999":       "--listen takes a port",
		"job.yaml --at yesterday":       "--at takes a date or a time",
		"job.test.yaml":                 "run them with `jobrun test job.test.yaml`",
		"infer":                         "`jobrun infer` takes one file, but got 0; for example: jobrun infer ",
		"completion csh":                "takes bash, zsh, fish or powershell",
		"spark job.yaml --master local": "flags for spark-submit go after --",
	} {
		w.run(strings.Fields(args)...).expect(2, want)
	}
	if w.run("job.yaml", "--tiemout", "5m", "--report", "report.json").expect(2); w.report("report.json").Status != "invalid" {
		t.Errorf("the report is %s", w.read("report.json"))
	}
}

func TestHistoryAndStateTellWhatAnUnattendedJobDid(t *testing.T) {
	w := newWorkspace(t)
	w.write("in/a.csv", "id\n1\n")
	w.write("job.yaml", `name: load
max_rejects: 30%
components:
  in: {type: file_input, path: "${env:FOLDER}", schema: {id: int}, only_new: true, settle: 0s}
  out: {type: file_output, from: in, path: out.csv}
  bad: {type: discard, from: in.reject}`)
	w.env = []string{"FOLDER=in"}
	w.run("job.yaml").expect(0)
	w.write("in/b.csv", "id\n2\nx\n")
	w.run("job.yaml").expect(1)
	w.env = nil
	w.run("job.yaml").expect(2)
	expectText(t, w.run("history", "job.yaml").expect(0).stdout, "up to 2", "invalid", "FOLDER")
	expectText(t, w.run("state", "job.yaml").expect(0).stdout, "1 listed in ", "read.jsonl")
}

func TestTheCommandDescribesItself(t *testing.T) {
	w := newWorkspace(t)
	expectText(t, w.run("components").expect(0).stdout, "eftl_input", "Connections")
	expectText(t, w.run("components", "tJMSOutput").expect(0).stdout, "jms_output, also tJMSOutput", "default persistent")
	w.run("components", "jms_outpt").expect(2, `did you mean "jms_output"?`)
	expectText(t, w.run("schema").expect(0).stdout, `"$schema"`)
	expectText(t, w.run("version").expect(0).stdout, "jobrun ")
	expectText(t, w.run("completion", "bash").expect(0).stdout, "complete ")
	expectText(t, w.run("__complete", "components", "nats").expect(0).stdout, "nats_input")
}
