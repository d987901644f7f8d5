package spark

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
)

const joinInputs = `
components:
  rows: {type: generate, rows: 900, columns: {id: n, k: "nullif(n * 7 % 101, 3)", v: n % 13}}
  table: {type: generate, rows: 300, columns: {other: n, key: "cast(nullif(n * 11 % 140 + 20, 25) as int)", w: n % 5}}
  out: {type: file_output, from: last, path: out/rows.csv}
`

// onWorkers checks that a job gives the same as a local run, and that only its outputs stay with the command.
func onWorkers(t *testing.T, job string) {
	t.Helper()
	b := newBed(t, map[string]string{"job.yaml": job})
	b.taskSize = 8 << 10
	if got := b.agree(); got.Components["last"].RowsOut == 0 {
		t.Errorf("no rows come of %s", job)
	}
	loaded, err := executor.Load(b.path("job.yaml"), b.options())
	b.must(err)
	p, err := newPlan(loaded)
	b.must(err)
	for n := range p.onDriver {
		if n.Type != "file_output" {
			t.Errorf("%s runs in the command in %s", n.Name, job)
		}
	}
	if b.shuffledBytes == 0 {
		t.Errorf("nothing was shuffled in %s", job)
	}
}

func TestJoinsAreShuffledByKey(t *testing.T) {
	for _, how := range []string{"left", "full", "anti", "right_semi"} {
		for _, settings := range []string{"", "memory: 1KiB"} {
			onWorkers(t, settings+joinInputs+
				fmt.Sprintf("  last: {type: join, from: rows, with: table, keys: {k: key}, on: w < v, how: %s}", how))
		}
	}
}

func TestJoinsOfOneInputAndOfOtherJoinsAreShuffled(t *testing.T) {
	onWorkers(t, joinInputs+`
  most: {type: aggregate, from: rows, group_by: [k], columns: {most: max(id)}}
  behind: {type: lookup, from: rows, with: most, keys: [k]}
  both: {type: join, from: behind, with: table, keys: {k: key}, how: full}
  again: {type: join, from: table, with: both, keys: [other], how: right, unmatched: drop, columns: {row: id, most: most}}
  last: {type: aggregate, from: again, group_by: [most], columns: {n: count(*), first: first(row), final: last(row)}}
  all: {type: file_output, from: again, path: out/all.csv}`)
}

func TestALookupThatSpillsInATaskKeepsItsOrder(t *testing.T) {
	onWorkers(t, "memory: 1KiB"+joinInputs+`
  found: {type: lookup, from: rows, with: table, keys: {k: key}, match: all}
  last: {type: sort, from: found, by: [w]}`)
}

func TestAJoinWithoutKeysGetsTheWholeTable(t *testing.T) {
	for _, how := range []string{"left", "full"} {
		b := newBed(t, map[string]string{"job.yaml": joinInputs +
			fmt.Sprintf("  last: {type: join, from: rows, with: table, on: k = key + w, how: %s}", how)})
		b.taskSize = 8 << 10
		b.agree()
	}
}

func TestWindowFunctionsAreShuffledByPartition(t *testing.T) {
	onWorkers(t, joinInputs+`
  also: {type: file_output, from: table, path: out/table.csv}
  last:
    type: analytic
    from: rows
    partition_by: [k]
    order_by: [v desc]
    add: {place: rank(), before: lag(id), share: sum(v) div v}
    qualify: id % 3 > 0
  why: {type: map, from: last.reject, columns: [reason, data]}
  bad: {type: file_output, from: why, path: out/bad.csv}`)
}

func TestTheSidesOfAJoinMayHaveTheirColumnsInAnotherOrder(t *testing.T) {
	onWorkers(t, joinInputs+`
  named: {type: map, from: table, columns: {key: key, name: "concat('a', other)"}}
  turned: {type: map, from: table, columns: {name: "concat('b', other)", key: key}}
  last: {type: join, from: rows, with: [named, turned], keys: {k: key}}`)
}

func TestAJoinOnADataFrameHoldsNoRowsBack(t *testing.T) {
	b := newBed(t, map[string]string{"job.yaml": `memory: 1KiB
components:
  in: {type: file_input, path: sample.csv, schema: {id: int}}
  names: {type: generate, rows: 1000, columns: {id: n, name: string(n)}}
  large: {type: join, from: in, with: names, keys: [id]}
  whole: {type: join, from: in, with: names, keys: {id: id}, how: right_anti}
  own: {type: join, from: in, with: in, keys: [id]}`})
	for output, want := range map[string]string{
		"large": "the table needs more than the job's `memory`", "whole": "only some of the rows", "own": "only some of the rows",
	} {
		got, err := converse(b, map[string]any{"output": output}, []int64{1})
		if got = fmt.Sprint(got, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", output, got, want)
		}
	}
}
