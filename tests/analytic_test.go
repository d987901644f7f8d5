package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

func TestWindowFunctionsGoOnFromRunToRunIfAsked(t *testing.T) {
	const job = `name: nightly
components:
  in: {type: file_input, path: "in/*.csv", settle: 0s, only_new: true, schema: {account: string, amount: long, note: string}}
  step: {type: analytic, from: in, partition_by: [account], %s}
  narrow: {type: map, from: step, drop: [note]}
  out: {type: file_output, from: narrow, path: out.csv}
`
	const balance = `add: {balance: "sum(amount) OVER (ROWS UNBOUNDED PRECEDING)"}`
	const best = `order_by: [amount desc], add: {place: row_number()}, qualify: place <= 2, changelog: true`
	for settings, want := range map[string]string{
		balance + ", remember: true":  "b,5,5 a,1,1 a,2,3 a,10,13",
		balance + ", remember: false": "a,1,1 a,2,3 b,5,5 a,10,10",
		best + ", remember: true":     "a,2,1 a,1,2 b,5,1 a,10,1 a,2,2",
	} {
		w := newWorkspace(t)
		w.write("job.yaml", fmt.Sprintf(job, settings))
		w.write("in/1.csv", "account,amount,note\nb,5,x\na,1,x\na,2,x\n")
		w.run("job.yaml").expect(0)
		w.write("in/2.csv", "account,amount,note\na,10,x\n")
		w.run("job.yaml").expect(0)
		if got := strings.Join(w.lines("out.csv")[1:], " "); got != want {
			t.Errorf("%s: got %s, want %s", settings, got, want)
		}
	}
	w := newWorkspace(t)
	w.run("check", w.write("job.yaml", fmt.Sprintf(job, balance))).expect(2, "each run gets only new rows", "`remember: true`")
}

// The throttle draws out the aggregate's last window over several ticks.
func TestTheLastWindowOfAStreamIsRankedWhole(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	p := w.start(w.write("job.yaml", `components:
  in: {type: generate, rate: 1000, columns: {k: n % 10, ts: "TIMESTAMP '2026-01-01'"}}
  seen: {type: file_output, from: in, path: seen.jsonl}
  counts: {type: aggregate, from: in, group_by: [k], window: {time: ts, size: 1h}}
  slow: {type: throttle, from: counts, rate: 15}
  ranked: {type: analytic, from: slow, partition_by: [window_end], add: {groups: count(*)}}
  out: {type: file_output, from: ranked, path: out.jsonl}`))
	must.Await(t, "every key", func() bool { return strings.Contains(w.read("seen.jsonl"), `"k":9`) })
	p.signal(syscall.SIGTERM).expect(0)
	if got := w.read("out.jsonl"); strings.Count(got, `"groups":10`) != 10 {
		t.Errorf("got\n%s", got)
	}
}

func TestARunThatStopsGivesTheTopOfEveryClosedWindow(t *testing.T) {
	s, w := startEventStream(t), newWorkspace(t)
	job := func(places int) string {
		return w.write("job.yaml", fmt.Sprintf(`name: top
components:
  in: %s, stop: drained}
  counts: {type: aggregate, from: in, group_by: [k], window: {time: ts, size: 10s}, columns: {n: count(*)}}
  top: {type: analytic, from: counts, partition_by: [window_end], order_by: [n desc], add: {place: rank()}, qualify: place <= %d}
  narrow: {type: map, from: top, columns: [k, place]}
  out: {type: file_output, from: narrow, path: out.csv}`, strings.TrimSuffix(s.input("a"), "}"), places))
	}
	s.publish(eventAt(1, 1), eventAt(2, 2), eventAt(2, 3), eventAt(3, 10), eventAt(3, 11), eventAt(4, 12))
	w.run(job(1)).expect(0)
	if got := w.read("out.csv"); got != "k,place\n2,1\n" {
		t.Fatalf("the first run gave %q", got)
	}
	s.publish(eventAt(5, 20))
	w.run(job(2)).expect(0)
	if got := w.read("out.csv"); got != "k,place\n2,1\n3,1\n4,2\n" {
		t.Errorf("after an edit the output is %q", got)
	}
}
