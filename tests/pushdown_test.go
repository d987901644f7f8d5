package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// A second reader of the input keeps the filter from being pushed down.
func TestAPushedDownFilterChangesNoRowRejectOrCount(t *testing.T) {
	w := newWorkspace(t)
	var rows strings.Builder
	rows.WriteString("id,day,word\n")
	for id := range 3000 {
		fmt.Fprintf(&rows, "%d,%d,%s\n", id, id/1000, []string{"a", "b", "", "7"}[id%4])
	}
	w.write("rows.csv", rows.String())
	w.write("write.yaml", `components:
  in: {type: file_input, path: rows.csv, schema: {id: long, day: int, word: string}}
  out: {type: file_output, from: in, path: "table/day={{day}}/rows.parquet"}`)
	w.run("write.yaml").expect(0)
	job := func(where, more string) string {
		w.write("job.yaml", fmt.Sprintf(`components:
  in: {type: file_input, path: "table/*/*.parquet", metadata: {n: line}}
  kept: {type: filter, from: in, where: %q}
  out: {type: file_output, from: kept, path: out.jsonl, allow_empty: true}
  bad: {type: file_output, from: kept.reject, path: bad.jsonl}
  %s`, where, more))
		w.run("job.yaml", "--report", "report.json").expect(0)
		counts := w.report("report.json").Components
		return fmt.Sprint(counts["in"].RowsIn, counts["in"].RowsOut, counts["kept"].RowsIn, counts["kept"].RowsOut, counts["kept"].Rejected,
			w.read("out.jsonl"), w.read("bad.jsonl"))
	}
	const secondReader = "all: {type: discard, from: in}"
	for _, where := range []string{"day = 1 AND word = 'a'", "id < 0", "int(word) = 7 AND id > 2900", "n = 3", "day <> 0 OR word IS NULL"} {
		if got, want := job(where, ""), job(where, secondReader); got != want {
			t.Errorf("%s gave\n%.300s\nand not\n%.300s", where, got, want)
		}
	}

	// The pages of a folder that is ruled out are not read, or their damage would show.
	want, damaged := job("day > 0", ""), []byte(w.read("table/day=0/rows.parquet"))
	damaged[100]++
	if err := os.WriteFile(w.path("table/day=0/rows.parquet"), damaged, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := job("day > 0", ""); got != want {
		t.Errorf("got %.300s", got)
	}
}
