package transform

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
)

func TestWindowFunctionsOnAStreamGiveTheBatchResultAtOnce(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 4))
		var order naiveOrder
		readings := randomReadings(random, 120, 1+random.IntN(6), 60)
		slices.SortStableFunc(readings, func(a, b reading) int { return cmp.Compare(order.place(a), order.place(b)) })
		calls, backwards := order.unframed(random, 4)
		calls = calls[:backwards]
		for range 12 {
			calls = append(calls, order.framed(random, 9, true))
		}
		// The last digits of these depend on the order in which floats are added.
		for _, text := range []string{"sum(v / 7e0) OVER (ROWS 6 PRECEDING)", "stddev(v) OVER (ROWS BETWEEN 4 PRECEDING AND 2 PRECEDING)",
			"avg(v / 3e0) OVER (ROWS UNBOUNDED PRECEDING)", "collect_list(v) OVER (ROWS 3 PRECEDING)", "max(k) OVER (ROWS 0 PRECEDING)",
			"collect_set(v % 3) OVER (ROWS 5 PRECEDING)", "approx_count_distinct(v) OVER (ROWS 5 PRECEDING)"} {
			calls = append(calls, naiveCall{text: text})
		}
		batch := stepJob{step: order.step(calls), a: readingColumns}
		stream := stepJob{step: batch.step + ", forget_after: 1h", a: readingColumns, traits: "stream: true, endless: true", maxRows: 9, restarts: 3, seed: seed}
		r := stream.start(t)
		r.must(r.feed(readingRows(readings)...))
		want := batch.run(t, readingRows(readings)...).ports[""]
		sameRows(t, stream.step, slices.Sorted(slices.Values(r.ports[""])), slices.Sorted(slices.Values(want)))
	}
}

func TestAStreamsLateRowsAndIdlePartitions(t *testing.T) {
	r := stepJob{
		step: "type: analytic, from: a, partition_by: [k], order_by: [o], forget_after: 3s, add: {n: row_number(), before: lag(o), " +
			"total: 'sum(o) OVER (ROWS 1 PRECEDING)'}",
		a: "k: string, o: long", traits: "stream: true, endless: true", restarts: 1,
	}.start(t)
	now := time.Unix(1_800_000_000, 0)
	pass := func(gaps ...time.Duration) {
		for _, gap := range gaps {
			now = now.Add(gap)
			r.must(r.feed(happening{tick: &components.Tick{Now: now, Idle: map[string]time.Duration{"a": 1}}}))
		}
	}
	r.must(r.feed(rowsFrom("a", `{"k":"a","o":5}`, `{"k":"b","o":1}`, `{"k":"a","o":4}`, `{"k":"a","o":6}`)...))
	r.expect("", `"a" 5 1 null 5`, `"b" 1 1 null 1`, `"a" 6 2 5 11`)
	r.expect(latePort, `"a" 4`)
	pass(0, 24*time.Hour) // the job was stopped, which is not the key's silence
	r.must(r.feed(rowsFrom("a", `{"k":"a","o":7}`)...))
	r.expect("", `"a" 7 3 6 13`)
	pass(time.Second, time.Second)
	r.must(r.feed(rowsFrom("a", `{"k":"c","o":0}`, `{"k":"b","o":0}`, `{"k":"a","o":8}`)...))
	r.expect("", `"c" 0 1 null 0`, `"b" 0 1 null 0`, `"a" 8 4 7 15`)
}

// After each round, a table that takes the results has what a run over the rows so far gives.
func TestTheTopRowsOfAStreamAreKeptUpToDate(t *testing.T) {
	rows := readingRows(randomReadings(rand.New(rand.NewPCG(5, 5)), 400, 9, 50))
	final := stepJob{
		step: "type: analytic, from: a, partition_by: [k], order_by: [o desc], add: {before: lag(id), place: row_number()}, qualify: place <= 3",
		a:    readingColumns,
	}
	table := func(rows []string) []string {
		keyed := make([]string, len(rows))
		for i, row := range rows {
			keyed[i] = row[strings.LastIndex(row, " ")+1:] + " " + row
		}
		return upserted(keyed, 2)
	}
	var given [2][]string
	for i, restarts := range []int{0, 2} {
		r := stepJob{step: final.step + ", forget_after: 1h", a: readingColumns, traits: endless, maxRows: 7, restarts: restarts}.start(t)
		for end := 20; end < len(rows); end += 20 {
			r.must(r.feed(slices.Concat(rows[end-20:end], waitingAt(int64(end)))...))
			sameRows(t, "the table", table(r.ports[""]), table(final.run(t, rows[:end]...).ports[""]))
		}
		r.must(r.feed(rows[len(rows)-20:]...))
		given[i] = r.finish().ports[""]
		sameRows(t, "the last table", table(given[i]), table(final.run(t, rows...).ports[""]))
	}
	sameRows(t, "the output with restarts", given[1], given[0])

	r := stepJob{step: final.step + ", forget_after: 2s", a: "k: int, o: int, id: int", traits: endless, restarts: 1}.start(t)
	r.must(r.feed(slices.Concat(rowsFrom("a", `{"o":9}`), waitingAt(0), rowsFrom("a", `{"k":1}`), waitingAt(1, 2))...))
	r.must(r.feed(slices.Concat(rowsFrom("a", `{"o":1}`, `{"k":1}`), waitingAt(3))...))
	r.expect("", "null 9 null null 1", "1 null null null 1", "null 1 null null 1", "1 null null null 1", "1 null null null 2")

	_, err := stepJob{step: r.step, a: r.a, traits: endless, next: "type: dedupe"}.load()
	failsWith(t, err, "next would count every version")
}

func TestAnAggregateGivesWholeWindowsToAStepThatRanksThem(t *testing.T) {
	const groups = maxEmitted + 10
	r := stepJob{
		step: "type: aggregate, from: a, group_by: [k], window: {time: ts, size: 2s, slide: 1s}", a: "k: long, ts: timestamp",
		next: "type: analytic, partition_by: [window_end], add: {n: count(*)}", traits: "stream: true, endless: true",
	}.start(t)
	rows := make([]string, groups)
	for k := range rows {
		rows[k] = fmt.Sprintf(`{"k":%d,"ts":"2024-01-01T00:00:00Z"}`, k)
	}
	r.must(r.feed(rowsFrom("a", rows...)...))
	r.must(r.feed(rowsFrom("a", `{"k":0,"ts":"2024-01-01T00:00:09Z"}`, `{"k":0,"ts":"2024-01-01T00:00:09Z"}`)...))
	if got := len(r.ports[""]); got != groups {
		t.Errorf("one call gave %d groups, want the %d of the first window", got, groups)
	}
}
