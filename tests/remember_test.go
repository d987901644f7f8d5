package tests

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// deliver adds a file for the input of newFilesJob, and runs the job.
func deliver(w *workspace, rows string) result {
	w.t.Helper()
	earlier, _ := os.ReadDir(w.path("in"))
	w.write(fmt.Sprintf("in/%03d.csv", len(earlier)), "k,n\n"+strings.ReplaceAll(rows, " ", "\n")+"\n")
	return w.run("job.yaml")
}

func TestStepsBehindNewFilesGiveWhatOneRunWould(t *testing.T) {
	const sum = "{type: aggregate, from: in, group_by: k, columns: {n: sum(n)}"
	const replacing = ", if_exists: replace"
	for name, c := range map[string]struct{ steps, output, want string }{
		"dedupe":         {"last: {type: dedupe, from: in, keys: k}", "", "a,100 b,5 c,7"},
		"dedupe forgets": {"last: {type: dedupe, from: in, keys: k, remember: false}", "", "a,100 b,5 a,1 c,7"},
		"dedupe of the latest": {
			"sorted: {type: sort, from: in, by: n desc}\n  last: {type: dedupe, from: sorted, keys: k}", "", "a,100 b,5 c,7 a,1",
		},
		"dedupe of totals":      {"sums: " + sum + "}\n  last: {type: dedupe, from: sums, keys: k}", "", "a,100 b,5 a,1 c,7"},
		"appended totals":       {"last: " + sum + "}", "", "a,100 b,5 a,1 c,7"},
		"appended, running":     {"last: " + sum + ", remember: true}", "", "a,100 b,5 a,101 c,7"},
		"replaced totals":       {"last: " + sum + "}", replacing, "a,101 b,5 c,7"},
		"replaced, of each run": {"last: " + sum + ", remember: false}", replacing, "a,1 c,7"},
		"replaced rejects": {
			"last: " + sum + "}\n  bad: {type: file_output, from: last.reject, path: bad.csv, if_exists: replace}", "", "a,100 b,5 a,1 c,7",
		},
		"top totals": {"sums: " + sum + "}\n  last: {type: sort, from: sums, by: n, limit: 2}", replacing, "b,5 c,7"},
		"totals of totals": {
			"sums: " + sum + "}\n  last: {type: aggregate, from: sums, columns: {k: count(*), n: max(n)}}", replacing, "3,101",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			w.write("job.yaml", newFilesJob(w)+"  "+c.steps+"\n  out: {type: file_output, from: last, path: out.csv"+c.output+"}\n")
			deliver(w, "a,100 b,5").expect(0)
			// A run that fails, and one without files, leave the state as it was.
			deliver(w, "a,1 c,7 d,x").expect(1)
			must.Succeed(t, os.Remove(w.path("in/001.csv")))
			w.run("job.yaml").expect(0)
			deliver(w, "a,1 c,7").expect(0)
			rt.Equal(t, w.lines("out.csv")[1:], strings.Fields(c.want))
		})
	}
}

func TestADedupeBehindMovedFilesNeedsNoName(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", strings.NewReplacer("name: daily", "", "only_new: true", "move_to: done").Replace(newFilesJob(w))+dedupeToFile)
	deliver(w, "a,1").expect(0)
	deliver(w, "a,2 b,3").expect(0)
	expectFile(w, "out.csv", "k,n\na,1\nb,3\n")
}

func TestDoubtfulRunningTotalsAreRefused(t *testing.T) {
	w := newWorkspace(t)
	const replaced = "  out: {type: file_output, from: sums, path: out.csv, if_exists: replace}\n"
	w.run("check", w.write("job.yaml", newFilesJob(w)+replaced+`  sums: {type: aggregate, from: in, group_by: k}
  log: {type: file_output, from: sums, path: log.csv}`)).expect(2, "log would add again", "remember")
	w.run("check", w.write("job.yaml", newFilesJob(w)+replaced+`  sums: {type: aggregate, from: [in, whole], group_by: k}
  whole: {type: file_input, path: whole.csv, schema: {k: string, n: long}}`)).expect(2, "the rows of whole may come again")
}

func TestAJoinBehindNewFilesPairsRowsOfDifferentRuns(t *testing.T) {
	w := newWorkspace(t)
	job := newFilesJob(w) + `  orders: {type: filter, from: in, where: n < 100}
  fills: {type: filter, from: in, where: n >= 100}
  pairs: {type: join, from: orders, with: fills, keys: k, time: timestamp_seconds(n), within: 5s, columns: {fill: n}}
  out: {type: file_output, from: pairs, path: out.csv}
`
	w.write("job.yaml", job)
	deliver(w, "a,98 b,99").expect(0)
	deliver(w, "a,101").expect(0)
	expectFile(w, "out.csv", "k,n,fill\na,98,101\n")
	w.write("job.yaml", strings.Replace(job, "within:", "remember: false, within:", 1))
	w.run("job.yaml").expect(0)
	w.run("job.yaml").expect(0)
	expectFile(w, "out.csv", "k,n,fill\na,98,101\nb,99,\n")
}

func TestUpsertsGetRunningTotals(t *testing.T) {
	server := testserver.StartPostgres(t, nil)
	database := fmt.Sprintf("connections:\n  db: {type: postgres, url: %q}\n", server.URL)
	upsert := func(table, keys string) string {
		return fmt.Sprintf("  out: {type: postgres_output, connection: db, from: sums, table: %s, mode: upsert, keys: %s, create_table: true}\n",
			table, keys)
	}
	const sums = "  sums: {type: aggregate, from: in, group_by: k, columns: {n: sum(n)}}\n"

	t.Run("new files", func(t *testing.T) {
		w := newWorkspace(t)
		w.write("job.yaml", database+newFilesJob(w)+sums+upsert("totals", "k"))
		deliver(w, "a,100 b,5").expect(0)
		must.Succeed(t, copyFolder(w.path("earlier"), w.path(".state")))
		deliver(w, "a,1").expect(0)
		// This is what a kill between the table's commit and the checkpoint leaves.
		must.Succeed(t, copyFolder(w.path(".state"), w.path("earlier")))
		w.run("job.yaml", "--report", "report.json").expect(0)
		rt.Equal(t, server.Query(t, "SELECT * FROM totals ORDER BY k"), []string{"a|101", "b|5"})
		if rows := w.report("report.json").Components["out"].RowsIn; rows != 1 {
			t.Errorf("%d groups were written, but one has changed", rows)
		}
		w.run("state", "job.yaml", "--reset", "sums").expect(0)
		w.run("job.yaml").expect(0, "the totals start with this run")
	})

	t.Run("new rows of a table", func(t *testing.T) {
		w := newWorkspace(t)
		server.Query(t, "CREATE TABLE sales (id serial, k text, n bigint); INSERT INTO sales (k, n) VALUES ('a', 100)")
		w.run(w.write("job.yaml", database+`name: table
components:
  in: {type: postgres_input, connection: db, query: SELECT * FROM sales, incremental: id}
`+sums+upsert("sold", "k"))).expect(0)
		server.Query(t, "INSERT INTO sales (k, n) VALUES ('a', 1)")
		w.run("job.yaml").expect(0)
		rt.Equal(t, server.Query(t, "SELECT * FROM sold"), []string{"a|101"})
	})

	t.Run("windows of windows", func(t *testing.T) {
		w := newWorkspace(t)
		w.write("job.yaml", database+newFilesJob(w)+`
  tens: {type: aggregate, from: in, window: {time: timestamp_seconds(n), size: 10s}, columns: {rows: count(*)}}
  sums: {type: aggregate, from: tens, window: {time: window_start, size: 1m}, columns: {tens: count(*), rows: sum(rows)}}
`+upsert("minutes", "window_start"))
		for _, rows := range []string{"a,1 a,2 a,11", "a,12 a,21", "a,22 a,61 a,62"} {
			deliver(w, rows).expect(0)
		}
		rt.Equal(t, server.Query(t, "SELECT tens, rows FROM minutes ORDER BY window_start"), []string{"3|6", "1|2"})
		deliver(w, "a,3").expect(1, "stay closed")
	})

	t.Run("a durable stream", func(t *testing.T) {
		w := newWorkspace(t)
		job, _, _ := strings.Cut(strings.Replace(durableJob("k: string, n: long", ""), "  a:", "  in:", 1), "  step:")
		w.write("job.yaml", database+job+sums+upsert("streamed", "k"))
		s := startGoldenStream(w)
		s.stopAfter([]string{`{"k":"a","n":100}`})
		s.killAfter([]string{`{"k":"b","n":5}`})
		s.feed(nil).signal(syscall.SIGKILL)
		s.stopAfter([]string{`{"k":"a","n":1}`})
		rt.Equal(t, server.Query(t, "SELECT * FROM streamed ORDER BY k"), []string{"a|101", "b|5"})
	})
}

func TestRunningTotalsAreExactThroughKillsAndInterrupts(t *testing.T) {
	w, random := newWorkspace(t), rand.New(rand.NewPCG(1, 1))
	w.write("job.yaml", newFilesJob(w)+`  once: {type: dedupe, from: in, keys: k}
  sums: {type: aggregate, from: once, columns: {rows: count(*), n: sum(n)}}
  out: {type: file_output, from: sums, path: out.csv, if_exists: replace}
`)
	began := time.Now()
	deliver(w, "0,1").expect(0)
	length := time.Since(began)
	const rounds = 30
	for round := 1; round <= rounds; round++ {
		w.write(fmt.Sprintf("in/%03d.csv", round), fmt.Sprintf("k,n\n%d,1000\n%d,1\n", round-1, round))
		p := w.start("job.yaml")
		<-time.After(time.Duration(random.Float64() * 1.2 * float64(length))) // any moment must do
		p.signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM}[round%3])
	}
	w.run("job.yaml").expect(0)
	expectFile(w, "out.csv", fmt.Sprintf("rows,n\n%d,%[1]d\n", rounds+1))
}

func TestAChangedFileIsNotAddedToRunningTotalsUnasked(t *testing.T) {
	w := newWorkspace(t)
	job := newFilesJob(w) + `  out: {type: file_output, from: sums, path: out.csv, if_exists: replace}
  sums: {type: aggregate, from: in, group_by: k, columns: {n: sum(n)}}`
	w.write("job.yaml", job)
	deliver(w, "a,100 b,5").expect(0)
	deliver(w, "a,1").expect(0)
	w.write("in/000.csv", "k,n\na,10\nb,5\n")
	w.run("job.yaml").expect(1, "000.csv has changed", "remember: true", "--reset in sums")
	expectFile(w, "out.csv", "k,n\na,101\nb,5\n")

	w.run("state", "job.yaml", "--reset", "in", "sums").expect(0)
	w.run("job.yaml").expect(0)
	expectFile(w, "out.csv", "k,n\na,11\nb,5\n")

	w.write("in/000.csv", "k,n\nb,2\n")
	w.run(w.write("job.yaml", strings.Replace(job, "group_by", "remember: true, group_by", 1))).expect(0)
	expectFile(w, "out.csv", "k,n\na,11\nb,7\n")
}
