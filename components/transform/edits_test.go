package transform

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// edit moves the state to a step with other settings.
func (r *stepRun) edit(to stepJob) error {
	stored := r.snapshot()
	r.stepJob = to
	return r.restore(stored)
}

// An edited step gives what it would have given all along, but for nulls in the column that is new.
func TestAnEditedAggregateGoesOn(t *testing.T) {
	const kept = `rows: count(*), kinds: count(distinct s), gs: sum(g), mean: avg(d), money: sum(d), low: min(g), high: max(d),
    at: "min_by(d, id)", opening: first(g), spread: "round(stddev(g), 5)", list: collect_list(s)`
	const dropped = `gone: count(distinct n), text: max(s), all: collect_set(k), middle: median(x), `
	respelled := strings.NewReplacer("sum(g)", "SUM( `G` )", "count(*)", "count(1)", "avg(d)", "mean((d))").Replace(kept)
	rows := rowsFrom("a", randomTrades(3, 600, 2*time.Second)...)
	for _, window := range []string{"", "size: 10s", "size: 12s, slide: 4s", "gap: 3s"} {
		if window != "" {
			window = "window: {time: ts, lateness: 2s, " + window + "}, "
		}
		for _, types := range [][2]string{{"int", "decimal(9,2)"}, {"long", "decimal(20,2)"}, {"double", "decimal(30,6)"}, {"decimal(12,2)", "decimal(9,2)"}} {
			start := "type: aggregate, from: a, " + window
			before := stepJob{step: start + "group_by: [g, b], columns: {" + dropped + kept + "}", a: tradeColumns, maxRows: 40}
			after := stepJob{step: start + "group_by: [b, g], columns: {" + respelled + ", added: count(distinct id)}", maxRows: 40, restarts: 3}
			after.a = strings.NewReplacer("g: int", `g: "`+types[0]+`"`, "decimal(9,2)", types[1]).Replace(tradeColumns)

			r := before.start(t)
			r.must(r.feed(rows[:300]...))
			given := len(r.ports[""])
			r.must(r.edit(after))
			r.must(r.feed(rows[300:]...))
			got, want := r.finish().ports[""][given:], after.run(t, rows...).ports[""][given:]
			nulls := 0
			for i := range min(len(got), len(want)) {
				if strings.HasSuffix(got[i], " null") {
					want[i] = want[i][:strings.LastIndex(want[i], " ")] + " null"
					nulls++
				}
			}
			sameRows(t, after.step+" "+after.a, got, want)
			if nulls == 0 || window != "" && nulls > len(got)/2 {
				t.Errorf("%s: the new column is null in %d of %d groups", after.step, nulls, len(got))
			}
		}
	}
}

func TestAnEditedJoinKeepsItsWaitingRows(t *testing.T) {
	const step = "type: join, from: a, with: b, keys: k, time: ts, within: 1m, "
	r := stepJob{step: step + "columns: [y, z]", a: "ts: timestamp, k: int, gone: {p: int, q: [string]}, x: int", b: "ts: timestamp, k: int, y: int, z: string"}.start(t)
	r.must(r.feed(slices.Concat(
		rowsFrom("a", `{"ts":"2026-01-01T00:00:00Z","k":1,"gone":{"p":1,"q":["a"]},"x":-5}`),
		rowsFrom("b", `{"ts":"2026-01-01T00:00:00Z","k":2,"y":7,"z":"old"}`))...))
	r.must(r.edit(stepJob{
		step: step + "columns: {w: w, renamed: Y}",
		a:    `x: "decimal(12,1)", ts: timestamp, k: "decimal(12,2)", more: string`, b: `ts: timestamp, k: "decimal(12,2)", y: double, w: int`,
	}))
	r.must(r.feed(slices.Concat(
		rowsFrom("b", `{"ts":"2026-01-01T00:00:01Z","k":1,"y":0.5,"w":3}`),
		rowsFrom("a", `{"ts":"2026-01-01T00:00:01Z","k":2,"x":1.5,"more":"new"}`))...))
	r.finish().expect("", `-5.0 "2026-01-01T00:00:00Z" 1.00 null 3 0.5`, `1.5 "2026-01-01T00:00:01Z" 2.00 "new" null 7.0`)
}

func TestEditsThatStateCannotFollowAreNamed(t *testing.T) {
	const step = `type: aggregate, from: a, group_by: k, window: {time: ts, size: 1m}, columns: {total: sum(n), kinds: count(distinct n)}`
	const columns = "ts: timestamp, other: timestamp, k: long, n: int"
	for want, change := range map[string][2]string{
		"group_by was k and is now k, n":                                {"group_by: k", "group_by: [k, n]"},
		"window.size was 1m0s and is now 2m0s":                          {"1m", "2m"},
		"window.time was ts and is now other":                           {"time: ts", "time: other"},
		"columns.total had sum(n) and now has avg(n)":                   {"sum", "avg"},
		"in group_by.k, k was of type long and is now of type int":      {"k: long", "k: int"},
		"in group_by.k, k was of type long and is now of type double":   {"k: long", "k: double"},
		"count(distinct n) was of type int and is now of type decimal(": {"n: int", `n: "decimal(12,2)"`},
	} {
		r := stepJob{step: step, a: columns}.start(t)
		edited := strings.NewReplacer(change[0], change[1]).Replace
		failsWith(t, r.edit(stepJob{step: edited(step), a: edited(columns)}), want)
	}
}

func TestColumnsThatDifferOnlyInCaseKeepTheirOwnTotals(t *testing.T) {
	job := stepJob{step: "type: aggregate, from: a, columns: {small: sum(x), large: sum(X)}", a: "x: int, X: int"}
	r := job.start(t)
	r.must(r.feed(rowsFrom("a", `{"x":1,"X":10}`)...))
	job.step = "type: aggregate, from: a, columns: {large: sum(X), small: sum(x)}"
	r.must(r.edit(job))
	r.finish().expect("", "10 1")
}
