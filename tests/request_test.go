package tests

import (
	"strings"
	"testing"
)

func TestTryingAJobSendsNoRequests(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `connections: {bus: {type: nats, url: "nats://127.0.0.1:1"}}
components:
  in: {type: generate, rows: 3, columns: {id: n}}
  risk: {type: request, from: in, connection: bus, subject: risk.check, schema: {ok: boolean}}
  out: {type: file_output, from: risk, path: out.jsonl}`)
	w.write("job.test.yaml", `cases:
  - name: answered
    given: {in: [{id: 1}, {id: 2}, {id: 3}], risk: [{ok: true}, null, {ok: false}]}
    expect: {out: [{id: 1, ok: true}, {id: 3, ok: false}], risk.reject: [{reason: no reply came}]}
  - {name: forgotten, given: {in: [{id: 1}]}, expect: {out: [{id: 1}]}}`)
	expectText(t, w.run("test", "job.yaml").expect(1).stdout, "ok    job.test.yaml: answered", "gives no reply for 1 of", "1 passed, 1 failed")
	expectText(t, w.run("preview", "job.yaml").expect(0, "risk sends no requests").stdout, "ok", "null")
	run := w.run("bench", "job.yaml", "--rows", "1000").expect(0)
	expectText(t, run.stdout+run.stderr, "risk encodes its requests but sends none")
}

func TestCheckWarnsOfAMinIdleThatCannotHold(t *testing.T) {
	w := newWorkspace(t)
	for pool, want := range map[string]string{
		"min_idle: 2": "job.yaml:1:",
		"min_idle: 2, max_total: 1, evict: {every: 1s}":                "more than the max_total of 1",
		"min_idle: 9, max_total: -1, evict: {every: 1s}":               "more than the max_idle of 8",
		"min_idle: 9, max_total: -1, max_idle: -1, evict: {every: 1s}": "",
	} {
		w.write("job.yaml", `connections: {bus: {type: rv, url: embedded, pool: {`+pool+`}}}
components:
  in: {type: generate, rows: 1, columns: {id: n}}
  out: {type: rv_output, from: in, connection: bus, subject: A}`)
		if told := w.run("check", "job.yaml").expect(0, want).stderr; strings.Contains(told, "warning: bus: min_idle") != (want != "") {
			t.Errorf("%s gave %q", pool, told)
		}
		w.run("run", "job.yaml").expect(0)
	}
}
