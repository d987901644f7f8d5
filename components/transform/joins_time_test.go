package transform

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components"
)

type timedEvent struct{ id, key, second int }

// timedEvents lag by less than ten seconds.
func timedEvents(seed uint64, count int) (events []timedEvent, rows []string) {
	random := rand.New(rand.NewPCG(seed, 2))
	for id := range count {
		e := timedEvent{id, random.IntN(6), id/3 + random.IntN(10)}
		events, rows = append(events, e), append(rows, fmt.Sprintf(`{"id":%d,"k":%d,"ts":%s}`, e.id, e.key, stamp(e.second)))
	}
	return events, rows
}

const timedColumns = "id: long, k: int, ts: timestamp"

// expectPairs compares the first and the last column, in any order.
func (r *stepRun) expectPairs(want []string) {
	r.t.Helper()
	var got []string
	for _, row := range r.ports[components.MainPort] {
		values := strings.Fields(row)
		got = append(got, values[0]+" "+values[len(values)-1])
	}
	sameRows(r.t, r.step, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func TestAJoinByTimeCountsOnlyThePairsThatMeetItsCondition(t *testing.T) {
	a, aRows := timedEvents(1, 400)
	b, bRows := timedEvents(2, 400)
	var want []string
	for _, left := range a {
		before := len(want)
		for _, right := range b {
			if left.key == right.key && right.second >= left.second && right.second-left.second <= 2 && right.id%2 == 0 {
				want = append(want, fmt.Sprint(left.id, " ", right.id))
			}
		}
		if len(want) == before {
			want = append(want, fmt.Sprint(left.id, " null"))
		}
	}
	const step = "type: join, from: a, with: b, keys: k, time: ts, within: 2s, lateness: 10s, columns: {other: id}, " +
		"on: with.ts >= ts AND with.id % 2 = 0"
	for seed, next := range []string{"", "", "", laterWindow} {
		job := stepJob{step: step, next: next, a: timedColumns, maxRows: 40, restarts: 9, seed: uint64(seed)}
		happenings := interleave(uint64(seed), aRows, bRows)
		if seed == 0 {
			happenings = append(rowsFrom("b", bRows...), rowsFrom("a", aRows...)...)
		}
		job.run(t, happenings...).expectPairs(want)
	}
}

func TestAPairWhoseConditionFailsIsAReject(t *testing.T) {
	r := startTimed(t, "type: join, from: a, with: b, keys: k, time: ts, within: 2s, columns: [], on: 1 div (k - with.k) = 0")
	r.must(r.feed(append(rowsAt("a", 1), rowsAt("b", 2)...)...))
	r.finish().expect(components.MainPort)
	if got := r.ports[components.RejectPort]; len(got) != 1 || !strings.Contains(got[0], "division by zero") {
		t.Errorf("the rejects are %q", got)
	}
}

func TestAsOfAStreamDoesNotDependOnHowTheSidesInterleave(t *testing.T) {
	a, aRows := timedEvents(3, 600)
	b, bRows := timedEvents(4, 600)
	for seed, c := range []struct {
		settings    string
		least, most int // the age of a version that holds
	}{{"strict: false", 0, 1000}, {"strict: true", 1, 1000}, {"forget_after: 1s", 0, 1}} {
		var want []string
		for _, left := range a {
			var best *timedEvent
			for _, right := range b {
				age := left.second - right.second
				if left.key == right.key && c.least <= age && age <= c.most && (best == nil || right.second >= best.second) {
					best = &right
				}
			}
			if best == nil {
				want = append(want, fmt.Sprint(left.id, " null"))
			} else {
				want = append(want, fmt.Sprint(left.id, " ", best.id))
			}
		}
		step := "type: lookup, from: a, with: b, keys: k, columns: {other: id}, " +
			"as_of: {time: ts, lateness: 10s, history: 10s, " + c.settings + "}"
		job := stepJob{step: step, a: timedColumns, traits: "stream: true", maxRows: 30, restarts: 5, seed: uint64(seed)}
		for _, happenings := range [][]happening{
			interleave(uint64(seed), aRows, bRows),
			append(rowsFrom("a", aRows...), rowsFrom("b", bRows...)...),
			append(rowsFrom("b", bRows...), rowsFrom("a", aRows...)...),
		} {
			job.run(t, happenings...).expectPairs(want)
		}
	}
}

func TestAsOfAStreamAnswersOnceThatHasPassedTheRowOrIsIdle(t *testing.T) {
	r := startTimed(t, "type: lookup, from: a, with: b, keys: k, columns: {since: ts}, as_of: {time: ts, history: 10s}")
	answer := func(row, version int) string { return timedRow(row) + " " + stamp(version) }
	r.gives(append(rowsAt("b", 1, 2), rowsAt("a", 3, 5)...))
	r.gives(rowsAt("b", 4), answer(3, 2))
	r.gives([]happening{tickAt(later, 0, 0)})
	r.gives([]happening{tickAt(9*later, 0, 1)}, answer(5, 4))

	r.gives(append(rowsAt("b", 30, 31), rowsAt("a", 29, 30, 4, 3)...), answer(3, 2), answer(4, 4), answer(29, 4), answer(30, 30))
	r.gives(rowsAt("a", 4, 3), answer(4, 4))
	r.expect(latePort, timedRow(3))
}

func TestAsOfAStreamLetsOldVersionsAndIdleKeysGo(t *testing.T) {
	for _, settings := range []string{"history: 1s", "history: 1s, forget_after: 1s"} {
		step := "type: lookup, from: a, with: b, keys: k, columns: [], as_of: {time: ts, " + settings + "}"
		r := stepJob{step: step, a: "k: int, ts: timestamp", traits: "stream: true", memory: "512KiB"}.start(t)
		for round := range 80 {
			rows := make([]string, 300)
			for i := range rows {
				key := i
				if strings.Contains(settings, "forget") {
					key += round * len(rows)
				}
				rows[i] = fmt.Sprintf(`{"k":%d,"ts":%s}`, key, stamp(round))
			}
			r.must(r.feed(append(rowsFrom("b", rows...), rowsAt("a", round)...)...))
		}
	}
}

func TestWhatNeedsAnEndIsRefusedOnAStream(t *testing.T) {
	for step, want := range map[string]string{
		"type: lookup, keys: k, as_of: ts":                    "`forget_after` in as_of",
		"type: lookup, as_of: ts, on: k > 0":                  "on needs a table",
		"type: lookup, as_of: {time: ts, direction: forward}": "forward needs a table",
		"type: lookup, keys: k":                               "a lookup with `as_of`",
		"type: join, keys: k, how: full":                      "needs to have seen every row",
	} {
		step += ", from: a, with: b, columns: []"
		_, err := stepJob{step: step, a: "k: int, ts: timestamp", traits: "endless: true"}.load()
		failsWith(t, err, want)
	}
}

func TestAReloadedTableMustFitInMemory(t *testing.T) {
	_, rows := timedEvents(5, 3000)
	const step = "type: lookup, from: a, with: b, keys: id, columns: {at: ts}, reload: 1h"
	job := stepJob{step: step, a: timedColumns, memory: "64KiB"}
	failsWith(t, job.start(t).loadTable(rows...), "`memory` of 0.0625 MiB")
}
