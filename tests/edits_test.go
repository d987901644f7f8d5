package tests

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/testserver"
)

// editJob replaces parts of job.yaml, each of which must be there.
func (w *workspace) editJob(pairs ...string) {
	w.t.Helper()
	const name = "job.yaml"
	text := w.read(name)
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			w.t.Fatalf("%s lacks %q", name, pairs[i])
		}
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	w.write(name, text)
}

func TestAJobWithStateIsEditedBetweenRuns(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	const job = "job.yaml"
	w.write(job, `name: sales
components:
  in: {type: file_input, path: "in/*.csv", only_new: true, settle: 0s, schema: {id: int, shop: string, qty: int}}
  once: {type: dedupe, from: in, keys: id}
  totals: {type: aggregate, from: once, group_by: shop, columns: {qty: sum(qty)}}
  out: {type: file_output, from: totals, path: out.csv, if_exists: replace}`)
	w.write("in/1.csv", "id,shop,qty\n1,a,5\n2,b,7\n")
	w.run(job).expect(0)

	w.editJob("  in:", "  files:", "from: in", "from: files", "  totals:", "  sums:", "from: totals", "from: sums")
	w.run("check", job).expect(executor.ExitBadJob, "give that `was: in`", "give that `was: totals`")
	w.run(job).expect(executor.ExitFailed, "give that `was: totals`")
	w.editJob("files: {", "files: {was: in, ", "sums: {", "sums: {was: totals, ", "id: int", "id: long", "sum(qty)", "SUM(qty), most: max(qty)")
	w.run("check", job).expect(0, "id widens from int to long", "max(qty) in columns.most is new")
	w.write("in/2.csv", "id,shop,qty\n1,a,5\n3,a,1\n4,c,2\n")
	w.run(job).expect(0, "max(qty) in columns.most is new")
	sameRows(t, w.lines("out.csv"), []string{"shop,qty,most", "a,6,", "b,7,", "c,2,2"})

	w.editJob("was: in, ", "", "was: totals, ", "", "  once: {type: dedupe, from: files, keys: id}\n", "", "from: once", "from: files")
	w.run("check", job).expect(0, "no longer has once")
	w.write("in/3.csv", "id,shop,qty\n4,c,9\n4,a,1\n")
	w.run(job).expect(0)
	sameRows(t, w.lines("out.csv"), []string{"shop,qty,most", "a,7,", "b,7,", "c,11,9"})

	w.editJob("group_by: shop", "group_by: id")
	w.run("check", job).expect(executor.ExitBadJob, "group_by was shop and is now id", "--reset sums")
}

func TestTheColumnsOfALatestAreEdited(t *testing.T) {
	t.Parallel()
	for _, by := range []string{"", ", by: v"} {
		w := newWorkspace(t)
		const job = "job.yaml"
		w.write(job, `name: newest
components:
  in: {type: file_input, path: "in/*.jsonl", only_new: true, settle: 0s, schema: {k: int, v: int, note: string, qty: int}}
  newest: {type: latest, from: in, keys: k`+by+`}
  out: {type: file_output, from: newest, path: out.csv, if_exists: replace}`)
		w.write("in/1.jsonl", `{"k":1,"v":5,"note":"a","qty":7}`+"\n"+`{"k":2,"v":5}`)
		w.run(job).expect(0)

		w.editJob("k: int, v: int, note: string, qty: int", `more: date, qty: "decimal(12,1)", v: long, k: long, note: string`)
		w.write("in/2.jsonl", `{"k":2,"v":6,"qty":0.5,"more":"2026-01-05"}`)
		w.run(job).expect(0, "more is new, and null in the rows that are already held")
		sameRows(t, w.lines("out.csv"), []string{"more,qty,v,k,note", ",7.0,5,1,a", "2026-01-05,0.5,6,2,"})

		w.editJob(`more: date, qty: "decimal(12,1)", v: long, k: long, note: string`, "note: string, k: long, v: long")
		w.write("in/3.jsonl", `{"k":3,"v":1}`)
		w.run(job).expect(0, "what is held for qty is dropped")
		sameRows(t, w.lines("out.csv"), []string{"note,k,v", "a,1,5", ",2,6", ",3,1"})
	}
}

func TestTheFunctionsOfAnAnalyticKeepTheirOwnTotals(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	const job, x, y = "job.yaml", "a: sum(x) over (rows unbounded preceding)", "b: sum(y) over (rows unbounded preceding)"
	w.write(job, `name: balances
components:
  in: {type: file_input, path: "in/*.csv", only_new: true, settle: 0s, schema: {x: long, y: long}}
  sums: {type: analytic, from: in, remember: true, add: {`+x+", "+y+`}}
  out: {type: file_output, from: sums, path: out.csv, if_exists: replace}`)
	w.write("in/1.csv", "x,y\n1,10\n")
	w.run(job).expect(0)

	w.write("in/2.csv", "x,y\n2,20\n")
	w.editJob(x+", "+y, y+", "+x)
	w.run(job).expect(executor.ExitFailed, "add was sum(x)")
	w.editJob(y+", "+x, x+", "+y, "b: sum", "renamed: sum")
	w.run(job).expect(0)
	sameRows(t, w.lines("out.csv"), []string{"x,y,a,renamed", "2,20,3,30"})
}

func TestCheckNoticesTheStateOfARenamedSubjob(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	const job = "job.yaml"
	w.write(job, `name: night
subjobs:
  load:
    components:
      in: {type: file_input, path: "in/*.csv", only_new: true, settle: 0s, schema: {x: long}}
      out: {type: discard, from: in}`)
	w.write("in/1.csv", "x\n1\n")
	w.run(job).expect(0)
	w.run("check", job).expect(0)
	w.editJob("load:", "fetch:")
	w.run("check", job).expect(executor.ExitBadJob, "the subjob load is gone")
}

func TestAnEditedCopyTakesOverFromOneThatIsKilled(t *testing.T) {
	t.Parallel()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	js := bus.JetStream()
	makeStream(t, js, plainTrades)
	publish := func(trades ...string) {
		for _, trade := range trades {
			var minute, qty int
			var note string
			_, _ = fmt.Sscan(trade, &minute, &qty, &note)
			body := fmt.Appendf(nil, `{"ts":"2026-01-05T09:%02d:00Z","qty":%d,"note":%q}`, minute, qty, note)
			if _, err := js.Publish(t.Context(), "trades.a", body); err != nil {
				t.Fatal(err)
			}
		}
		awaitAcknowledged(t, js, "bars")
	}
	const job = "job.yaml"
	w.write(job, `name: bars
takeover_after: 2s
components:
  in: {type: nats_input, connection: {type: nats, url: "`+bus.URL+`"}, stream: TRADES, durable: bars, schema: {ts: timestamp, qty: int, note: string}}
  bars: {type: aggregate, from: in, window: {time: ts, size: 1m}, columns: {volume: sum(qty), each: sum(100 div qty)}}
  short: {type: map, from: bars, drop: [window_start, window_end]}
  out: {type: file_output, from: short, path: bars.jsonl}`)
	old := w.startCopy("a", job)
	old.awaitStatus(executor.StatusRunning)
	publish("0 5 x", "0 0 1", "0 2 1") // the old job rejects the second, and the new one would reject the first

	w.editJob("size: 1m", "size: 5m")
	w.run(job, "--state", "b").expect(executor.ExitFailed, "window.size was 1m0s and is now 5m0s")
	w.run("check", job, "--state", "a").expect(0, "--connect")
	w.run("check", job, "--state", "a", "--connect").expect(executor.ExitBadJob, "window.size was")
	w.editJob("size: 5m", "size: 1m", "qty: int", `qty: "decimal(12,1)"`, "each: sum(100 div qty)", "notes: sum(cast(note as int))",
		"  in: {", "  trades: {was: in, ", "  bars: {type: aggregate, from: in", "  minutes: {was: bars, type: aggregate, from: trades", "from: bars", "from: minutes")
	edited := w.startCopy("b", job)
	edited.awaitStatus(executor.StatusStandby)
	old.signal(syscall.SIGKILL)
	publish("0 1 1", "1 3 4", "2 1 1")
	edited.signal(syscall.SIGTERM).expect(0)
	sameRows(t, w.lines("bars.jsonl"), []string{`{"volume":8.0,"notes":null}`, `{"volume":3.0,"notes":4}`})
}

func TestStateOfTheFirstReleaseFollowsAnEdit(t *testing.T) {
	for _, name := range []string{"steps-folder-stopped", "steps-folder-killed"} {
		w := unpackGolden(t, filepath.Join("testdata", "golden", "format1", name+".zip"))
		w.editJob("sum(i)", "SUM( i )", "count_if(b)", "COUNT(*) filter (where b)", "keys: [s, b]", "keys: [B, S]",
			"  tumbling:", "  fixed:", "from: tumbling", "from: fixed", "fixed: {", "fixed: {was: tumbling, ")
		if name == "steps-folder-stopped" { // a sort that holds rows cannot change its columns
			w.editJob(" i: int", " i: long", "{other: id}", "{other: id, unused: day}", "columns: {n: count(*)}}\n  totals", "columns: {n: count(*), more: max(i)}}\n  totals")
		}
		resumeSteps(w)
		got := goldenResults(w, "out")
		for file, want := range goldenResults(w, "want") {
			if file == "days.jsonl" && name == "steps-folder-stopped" {
				got[file] = strings.ReplaceAll(got[file], `,"more":null`, "")
			}
			if got[file] != want {
				t.Errorf("%s: %s is\n%s\nbut the release gave\n%s", name, file, got[file], want)
			}
		}
	}
}
