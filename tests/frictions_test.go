package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRowNumbersFollowTheInputAndGoOnBetweenRuns(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `
name: keys
components:
  in: {type: file_input, path: "in/*.csv", only_new: true, settle: 0s, schema: {n: long}}
  keyed: {type: map, from: in, add: {off: "CASE WHEN n >= 0 THEN row_number() - n END", twice: off * 2}}
  out: {type: file_output, from: keyed, path: out.csv}`)
	const rows = 400_000
	w.write("in/1.csv", "n\n"+numbered("%d", rows))
	w.run("job.yaml", "--executors", "8").expect(0)
	w.write("in/2.csv", fmt.Sprintf("n\n%d\n", rows))
	w.run("job.yaml").expect(0)
	if got := w.read("out.csv"); got != "n,off,twice\n"+numbered("%d,1,2", rows+1) {
		t.Errorf("the output ends with %q", got[len(got)-40:])
	}
}

func TestLookupsWithoutKeysOrUnmatchedRowsAndListsInAnyOrder(t *testing.T) {
	w := newWorkspace(t)
	job := `
components:
  a: {type: generate, rows: 3, columns: {id: n, name: "'a'"}}
  b: {type: generate, rows: 1, columns: {name: "'b'", id: n + 1}}
  rate: {type: generate, rows: %d, columns: {rate: 5}}
  known: {type: generate, rows: 2, columns: {id: n}}
  rated: {type: lookup, from: [a, b], with: rate}
  kept: {type: lookup, from: rated, with: known, keys: id, how: inner, unmatched: drop}
  out: {type: file_output, from: kept, path: "-", format: csv}
  rest: {type: discard, from: [b, a]}`
	got := w.run(w.write("job.yaml", fmt.Sprintf(job, 1))).expect(0).stdout
	if !slices.Equal(strings.Fields(got), []string{"id,name,rate", "0,a,5", "1,a,5", "1,b,5"}) {
		t.Errorf("got %s", got)
	}
	w.run(w.write("job.yaml", fmt.Sprintf(job, 2))).expect(1, "more than one row", "keys")
}

func TestAnItemOfALoopStaysTextInATemplate(t *testing.T) {
	w := newWorkspace(t)
	w.run(w.write("job.yaml", `
subjobs:
  each:
    for_each: ["a{{1+1}}"]
    components: {in: {type: generate, rows: 1, columns: {n: n}}, out: {type: file_output, from: in, path: "${item}.csv"}}`)).expect(0)
	if w.read("a{{1+1}}.csv") != "n\n0\n" {
		t.Error("the item was taken for a template")
	}
}
