package transform

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
)

const endless = "stream: true, endless: true"

// waitingAt gives ticks at which the input a is connected and has no rows.
func waitingAt(seconds ...int64) (ticks []happening) {
	for _, second := range seconds {
		tick := &components.Tick{Now: time.Unix(1_800_000_000+second, 0), Idle: map[string]time.Duration{"a": time.Millisecond}}
		ticks = append(ticks, happening{tick: tick})
	}
	return ticks
}

func TestChangedGroupsAreGivenAndIdleOnesGo(t *testing.T) {
	const step = "type: aggregate, from: a, group_by: k, columns: {n: count(*)}, emit_every: 2s, forget_after: 5s"
	r := stepJob{step: step, a: "k: int", traits: endless, restarts: 1}.start(t)
	feed := func(rows []string, ticks ...happening) {
		t.Helper()
		r.must(r.feed(append(rowsFrom("a", rows...), ticks...)...))
		slices.Sort(r.ports[""])
	}
	feed([]string{`{"k":1}`, `{}`, `{"k":1}`}, waitingAt(0)...)
	r.expect("", "1 2", "null 1")
	feed([]string{`{"k":1}`}, waitingAt(1)...)
	r.expect("")
	feed(nil, waitingAt(2, 4, 6)...)
	r.expect("", "1 3")
	feed([]string{`{"k":1}`, `{}`}, waitingAt(8)...)
	r.expect("", "1 4", "null 1")

	// Neither a long stop nor a long time without a connection makes a key idle.
	ticks := waitingAt(1000, 1002, 1004, 1006, 1008)
	for _, cutOff := range ticks[1:] {
		cutOff.tick.Idle = nil
	}
	feed(nil, ticks...)
	feed([]string{`{"k":1}`})
	r.finish().expect("", "1 5")
}

func TestATotalWithoutKeysIsGivenAlsoWithoutRows(t *testing.T) {
	r := stepJob{step: "type: aggregate, from: a, columns: {n: count(*)}", a: "k: int", traits: endless, restarts: 1}.start(t)
	r.must(r.feed(slices.Concat(waitingAt(0, 1), rowsFrom("a", `{}`, `{}`), waitingAt(2, 3))...))
	r.finish().expect("", "0", "2")
}

// upserted keeps the last row for each value of the first columns.
func upserted(rows []string, keyColumns int) []string {
	table := map[string]string{}
	for _, row := range rows {
		table[strings.Join(strings.Fields(row)[:keyColumns], " ")] = row
	}
	return slices.Sorted(maps.Values(table))
}

// After each round, a table that takes the results has what a run over the rows so far gives.
func TestUpdatesAddUpToTheFinalResults(t *testing.T) {
	const columns = `columns: {n: count(*), xs: sum(x / 7e0), kinds: count(distinct s), list: collect_list(n), at: last(s)}`
	rows := rowsFrom("a", randomTrades(8, 600, 3*time.Second)...)
	for step, keyColumns := range map[string]int{
		"type: aggregate, group_by: g, " + columns:                                                         1,
		"type: aggregate, group_by: g, window: {time: ts, size: 20s, lateness: 2s}, " + columns:            3,
		"type: aggregate, group_by: g, window: {time: ts, size: 20s, slide: 8s, lateness: 2s}, " + columns: 3,
	} {
		final := stepJob{step: step + ", from: a", a: tradeColumns}
		counts := map[int]bool{}
		for _, restarts := range []int{0, 2} {
			r := stepJob{step: step + ", from: a, emit_every: 1s", a: tradeColumns, traits: "stream: true", maxRows: 9, restarts: restarts}.start(t)
			for end := 30; end <= len(rows); end += 30 {
				r.must(r.feed(slices.Concat(rows[end-30:end], waitingAt(int64(end)))...))
				if end%150 == 0 {
					sameRows(t, step, upserted(r.ports[""], keyColumns), upserted(final.run(t, rows[:end]...).ports[""], keyColumns))
				}
			}
			counts[len(r.ports[""])] = true
		}
		if len(counts) != 1 {
			t.Errorf("%s: restarts change the number of results: %v", step, counts)
		}
	}
}

func TestAJobMayBeginAndCeaseToUpdate(t *testing.T) {
	job := stepJob{step: "type: aggregate, from: a, group_by: k, columns: {n: count(*)}", a: "k: int", traits: "stream: true"}
	updating := job
	updating.step += ", forget_after: 1h"
	r := job.start(t)
	r.must(r.feed(rowsFrom("a", `{"k":1}`)...))
	r.must(r.edit(updating))
	r.must(r.feed(waitingAt(0)...))
	r.expect("") // as in the journal, which is repeated first
	r.snapshot()
	r.must(r.feed(waitingAt(1)...))
	r.expect("", "1 1")
	r.must(r.edit(job))
	r.must(r.feed(rowsFrom("a", `{"k":1}`)...))
	r.finish().expect("", "1 2")
}

func TestLatestPicksWholeRows(t *testing.T) {
	const columns = "v: int, a b: string, tags: list<int>, k: string"
	rows := rowsFrom("a", `{"k":"x","v":2,"a b":"first"}`, `{"k":"Y"}`, `{"k":"X","v":2,"tags":[1]}`, `{"k":"x","v":1}`, `{"k":"y","a b":"z"}`)
	for settings, want := range map[string][]string{
		"keys: lower(k)":               {`1 null null "x"`, `null "z" null "y"`},
		"keys: lower(k), by: v":        {`2 null [1] "X"`, `null "z" null "y"`},
		"keys: lower(k), by: [v, a b]": {`2 "first" null "x"`, `null "z" null "y"`},
		"keys: [k], by: -v":            {`1 null null "x"`, `null null null "Y"`, `2 null [1] "X"`, `null "z" null "y"`},
	} {
		job := stepJob{step: "type: latest, from: a, " + settings, a: columns, maxRows: 2}
		job.restarts = 1
		job.run(t, rows...).expect("", want...)
		job.restarts, job.executors, job.memory = 0, 1, "1KiB"
		job.run(t, rows...).expect("", want...)
	}
	job := stepJob{step: "type: latest, from: a, keys: k, by: v", a: "k: int, v: int"}
	r := job.start(t)
	job.step += " + 1"
	failsWith(t, r.edit(job), "by was")
	job.step, job.a = "type: latest, from: a, keys: k, by: v", job.a+", more: int"
	failsWith(t, stepJob{step: job.step, a: "k: int, v: int, other: int"}.start(t).edit(job), "lose the column other and gain more")
}

func TestUpdatesAreRefusedWhereTheyWouldGoWrong(t *testing.T) {
	const totals, windows = "type: aggregate, group_by: k, columns: {n: count(*)}", "type: aggregate, emit_every: 1s, group_by: k, window: "
	for _, c := range []struct{ step, next, want string }{
		{totals, "", "`forget_after`"},
		{"type: latest, keys: k", "", "`unbounded_state: true`"},
		{"type: aggregate, columns: {n: count(distinct k)}", "", "approx_count_distinct"},
		{"type: aggregate, group_by: k, forget_after: 1h, columns: {n: median(k)}", "", "the values of median(k)"},
		{"type: aggregate, forget_after: 1h, columns: {n: count(*)}", "", "there are none"},
		{windows + "{time: ts, gap: 1s}", "", "session"},
		{windows + "{time: ts, size: 1h, slide: 1s}", "", "the limit is 100"},
		{windows + "{time: ts, size: 1h}, forget_after: 1h", "", "when it closes"},
		{windows + "{time: ts, size: 1h}", "type: dedupe", "next would count every version"},
		{totals + ", forget_after: 1h", "type: filter, where: n < 3", "next could pass one version"},
		{totals + ", forget_after: 1h, changelog: true", "type: filter, where: n < 3", ""},
		{"type: aggregate, columns: {n: approx_count_distinct(k), top: max(distinct k)}", "type: discard", ""},
		{"type: latest, keys: k, window: {time: ts, size: 1s}", "", "window"},
	} {
		_, err := stepJob{step: c.step + ", from: a", next: c.next, a: "k: int, ts: timestamp", traits: endless}.load()
		if c.want != "" {
			failsWith(t, err, c.want)
		} else if err != nil {
			t.Errorf("%s: %v", c.step, err)
		}
	}
}
