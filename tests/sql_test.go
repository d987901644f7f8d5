package tests

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

func TestAQueryIsRunDrawnPreviewedAndTested(t *testing.T) {
	w := newWorkspace(t)
	w.copyJobs()
	const job = "jobs/top-customers.yaml"
	w.run(job, "--set", "places=1").expect(0)
	expectFile(w, "jobs/out/top-customers.csv", "country,customer,sales,amount,place,times_the_mean\nDE,Birke "+
		"Werkzeug,3,157.55,1,1.00\nGB,Alder Books,2,20.28,1,1.34\n")
	for command, want := range map[string]string{
		"graph --format dot":           `top:join\njoin\nhow: inner; keys: customer_id = customer_id"`,
		"preview":                      "times_the_mean",
		"preview --component top:join": "Alder Books",
	} {
		if printed := w.run(append(strings.Fields(command), job)...).expect(0).stdout; !strings.Contains(printed, want) {
			t.Errorf("%s lacks %s:\n%s", command, want, printed)
		}
	}
	w.write("jobs/top-customers.test.yaml", `cases:
  - name: the customers are those of the file
    given: {sales: [{customer_id: 2, qty: 2, price: 1.5}]}
    expect: {top: [{customer: Birke Werkzeug, amount: 3, place: 1}]}
  - name: a mean of zero
    given: {sales: [{customer_id: 2, qty: 2, price: 0}]}
    expect: {top: [], top.reject: [{reason: division by zero}]}`)
	w.run("test", job).expect(0)
}

func TestAQueryInASubjobGetsItsParameters(t *testing.T) {
	w := newWorkspace(t)
	w.run(w.write("job.yaml", `subjobs:
  each:
    for_each: {list: [1, 2]}
    components:
      q: {type: sql, query: "SELECT sum(n) AS total FROM VALUES (1), (2), (3) AS v(n) WHERE n > :item"}
      out: {type: file_output, from: q, path: "${item}.csv"}`)).expect(0)
	expectFile(w, "1.csv", "total\n5\n")
	expectFile(w, "2.csv", "total\n3\n")
}

func TestAQueryOnAStreamGoesOnAfterAStopAndAKill(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	var events []string
	for i := range 300 {
		events = append(events, eventAt(i*i%5, i/3))
	}
	const job = `name: %[1]s
checkpoint_every: 50ms
components:
  events: %s
  top:
    type: sql
    query: |
      SELECT window_end, name, count(*) AS n
      FROM events JOIN VALUES (0, 'zero'), (1, 'one'), (4, 'four') AS names(k, name) USING (k)
      GROUP BY window(ts, '7 seconds'), name
      QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY n DESC, name) <= 2
  out: {type: file_output, from: top, path: %[1]s.jsonl}
`
	w.write("events.jsonl", strings.Join(events, "\n"))
	w.run(w.write("history.yaml", fmt.Sprintf(job, "history",
		"{type: file_input, path: events.jsonl, schema: {k: int, ts: timestamp}}"))).expect(0)
	w.write("live.yaml", fmt.Sprintf(job, "live", stream.input("a")))
	events = append(events, eventAt(0, 1000), eventAt(0, 1000), eventAt(0, 2000),
		eventAt(0, 2000)) // these close the windows before them
	want := slices.Sorted(slices.Values(w.lines("history.jsonl")))
	for _, part := range []struct {
		from, to, lines int
		signal          syscall.Signal
	}{{0, 100, 4, syscall.SIGTERM}, {100, 200, 14, syscall.SIGKILL}, {200, len(events), len(want), syscall.SIGTERM}} {
		stream.publish(events[part.from:part.to]...)
		run := w.start("live.yaml")
		must.Await(t, "the windows", func() bool { return len(w.lines("live.jsonl")) >= part.lines })
		run.signal(part.signal)
	}
	if got := slices.Sorted(slices.Values(w.lines("live.jsonl")[:len(want)])); !slices.Equal(got, want) {
		t.Errorf("the stream gives\n%s\nand the file\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}

	w.write("live.yaml", strings.Replace(w.read("live.yaml"), "7 seconds", "9 seconds", 1))
	w.run("live.yaml").expect(1, "top:aggregate")
	w.run("state", "live.yaml", "--reset", "top").expect(0, "top:aggregate starts afresh", "top:analytic starts afresh")
}

func TestAQueryGivesTheSameOnSpark(t *testing.T) {
	w := newWorkspace(t)
	cluster := w.useSpark()
	w.write("job.yaml", `params: {out: null}
components:
  orders: {type: generate, rows: 20000, columns: {id: n, account: "uniform(0, 900)", qty: "uniform(0, 50)"}}
  accounts: {type: generate, rows: 800, columns: {account: n, kind: n % 4}}
  q:
    type: sql
    query: |
      SELECT label, account, sum(100 div qty) AS score
      FROM orders JOIN accounts USING (account) LEFT JOIN VALUES (0, 'a'), (1, 'b') AS labels(kind, label) USING (kind)
      WHERE qty < (SELECT avg(qty) FROM orders)
      GROUP BY ALL
      QUALIFY rank() OVER (PARTITION BY label ORDER BY score DESC) <= 50
      ORDER BY score, account
  out: {type: file_output, from: q, path: "${out}/top.csv"}
  bad: {type: file_output, from: q.reject, path: "${out}/bad.csv"}`)
	w.run("job.yaml", "--set", "out=local", "--report", "local.json").expect(0)
	w.start(append([]string{"spark", "job.yaml", "--set", "out=remote", "--report", "spark.json", "--partitions", "2", "--"},
		cluster...)...).
		waitForSpark().expect(0)
	if len(w.lines("local/top.csv")) < 150 || w.read("remote/top.csv") != w.read("local/top.csv") {
		t.Errorf("Spark gives %d lines, which differ from the %d of a local run", len(w.lines("remote/top.csv")),
			len(w.lines("local/top.csv")))
	}
	w.sameCounts("local.json", "spark.json")
}
