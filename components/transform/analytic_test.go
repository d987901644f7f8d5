package transform

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components"
)

const readingColumns = `k: string, o: long, v: long, id: long, pad: string`

// reading has nil for null.
type reading struct {
	k       string
	o, v    *int64
	id      int
	padding int
}

func showNullable(n *int64) string {
	if n == nil {
		return "null"
	}
	return strconv.FormatInt(*n, 10)
}

func randomReadings(random *rand.Rand, count, keys, orders int) []reading {
	nullable := func(limit, oneIn int) *int64 {
		if random.IntN(oneIn) == 0 {
			return nil
		}
		return new(int64(random.IntN(limit) - limit/3))
	}
	readings := make([]reading, count)
	for i := range readings {
		readings[i] = reading{k: strings.Repeat("k", random.IntN(keys)), o: nullable(orders, 12), v: nullable(100, 3), id: i}
	}
	return readings
}

func readingRows(readings []reading) (rows []happening) {
	for _, t := range readings {
		row := fmt.Sprintf(`{"k":%q,"o":%s,"v":%s,"id":%d,"pad":%q}`, t.k, showNullable(t.o), showNullable(t.v), t.id, strings.Repeat("x", t.padding))
		rows = append(rows, happening{source: "a", row: row})
	}
	return rows
}

// naiveOrder is the order by o, and computes functions the slow way.
type naiveOrder struct{ descending, nullsLast bool }

func (n naiveOrder) String() string {
	return "o " + map[bool]string{true: "desc", false: "asc"}[n.descending] + " nulls " + map[bool]string{true: "last", false: "first"}[n.nullsLast]
}

func (n naiveOrder) place(t reading) int64 {
	switch {
	case t.o == nil && n.nullsLast:
		return 1 << 40
	case t.o == nil:
		return -1 << 40
	case n.descending:
		return -*t.o
	}
	return *t.o
}

// naiveCall has the text of a call, and its result for a row of a sorted partition.
type naiveCall struct {
	text   string
	result func(rows []reading, row int) string
}

const farRows = 1 << 50

func boundText(offset int) string {
	amount, side := strconv.Itoa(max(offset, -offset)), "FOLLOWING"
	switch offset {
	case 0:
		return "CURRENT ROW"
	case farRows, -farRows:
		amount = "UNBOUNDED"
	}
	if offset < 0 {
		side = "PRECEDING"
	}
	return amount + " " + side
}

func readingValues(rows []reading, ignoreNulls bool) (values []*int64) {
	for _, t := range rows {
		if t.v != nil || !ignoreNulls {
			values = append(values, t.v)
		}
	}
	return values
}

func valueAt(values []*int64, i int, fallback string) string {
	if i < 0 || i >= len(values) {
		return fallback
	}
	return showNullable(values[i])
}

func (n naiveOrder) framed(random *rand.Rand, reach int, backwards bool) naiveCall {
	bounds := []int{random.IntN(2*reach) - reach, random.IntN(2*reach) - reach}
	if backwards {
		bounds = []int{-random.IntN(reach), -random.IntN(3)}
	}
	slices.Sort(bounds)
	start := []int{bounds[0], bounds[0], -farRows, min(0, bounds[1])}[random.IntN(4)]
	end := []int{bounds[1], bounds[1], max(0, start), farRows}[random.IntN(4-bitOf(backwards))]
	unit := []string{"ROWS", "RANGE"}[random.IntN(2-bitOf(backwards))]
	frameOf := func(rows []reading, row int) []reading {
		if unit == "ROWS" {
			from := min(max(row+start, 0), len(rows))
			return rows[from:max(from, min(row+end+1, len(rows)))]
		}
		limit := func(offset int) int64 {
			if rows[row].o == nil && offset != farRows && offset != -farRows {
				offset = 0
			}
			return n.place(rows[row]) + int64(offset)
		}
		search := func(place int64) int {
			at, _ := slices.BinarySearchFunc(rows, place, func(t reading, place int64) int { return cmp.Compare(n.place(t), place) })
			return at
		}
		return rows[search(limit(start)):max(search(limit(start)), search(limit(end)+1))]
	}
	fold := func(combine func(a, b int64) int64) func([]reading) string {
		return func(frame []reading) string {
			var total int64
			known := false
			for _, t := range frame {
				if t.v != nil && known {
					total = combine(total, *t.v)
				} else if t.v != nil {
					total, known = *t.v, true
				}
			}
			return map[bool]string{true: strconv.FormatInt(total, 10), false: "null"}[known]
		}
	}
	nth := func(place int, ignoreNulls bool) func([]reading) string {
		return func(frame []reading) string {
			left := max(place, -place)
			for i := range frame {
				t := frame[i]
				if place < 0 {
					t = frame[len(frame)-1-i]
				}
				left -= bitOf(t.v != nil || !ignoreNulls)
				if left == 0 {
					return showNullable(t.v)
				}
			}
			return "null"
		}
	}
	functions := []struct {
		text   string
		result func(frame []reading) string
	}{
		{"sum(v)", fold(func(a, b int64) int64 { return a + b })},
		{"min(v)", fold(func(a, b int64) int64 { return min(a, b) })},
		{"max(v + 0)", fold(func(a, b int64) int64 { return max(a, b) })},
		{"count(*)", func(frame []reading) string { return strconv.Itoa(len(frame)) }},
		{"first_value(v)", nth(1, false)},
		{"last_value(v)", nth(-1, false)},
		{"first_value(v) IGNORE NULLS", nth(1, true)},
		{"last_value(v) IGNORE NULLS", nth(-1, true)},
		{"nth_value(v, 3)", nth(3, false)},
		{"nth_value(v, 2) IGNORE NULLS", nth(2, true)},
	}
	f := functions[random.IntN(len(functions)-2*bitOf(backwards && start != -farRows))]
	return naiveCall{
		fmt.Sprintf("%s OVER (%s BETWEEN %s AND %s)", f.text, unit, boundText(start), boundText(end)),
		func(rows []reading, row int) string { return f.result(frameOf(rows, row)) },
	}
}

func bitOf(flag bool) int {
	if flag {
		return 1
	}
	return 0
}

// unframed lists the calls that look only backwards first.
func (n naiveOrder) unframed(random *rand.Rand, reach int) (calls []naiveCall, backwards int) {
	before := func(rows []reading, row int, orTied int64) (count int) {
		for count < len(rows) && n.place(rows[count]) < n.place(rows[row])+orTied {
			count++
		}
		return count
	}
	double := func(a, b int) string {
		return strings.TrimSuffix(strconv.FormatFloat(float64(a)/float64(b), 'f', -1, 64), ".0")
	}
	steps := 1 + random.IntN(reach)
	return []naiveCall{
		{"row_number()", func(_ []reading, row int) string { return strconv.Itoa(row + 1) }},
		{"rank()", func(rows []reading, row int) string { return strconv.Itoa(before(rows, row, 0) + 1) }},
		{"dense_rank()", func(rows []reading, row int) string {
			return strconv.Itoa(len(slices.CompactFunc(slices.Clone(rows[:row+1]), func(a, b reading) bool { return n.place(a) == n.place(b) })))
		}},
		{fmt.Sprintf("lag(v, %d, id)", steps), func(rows []reading, row int) string {
			return valueAt(readingValues(rows, false), row-steps, strconv.Itoa(rows[row].id))
		}},
		{fmt.Sprintf("lag(v, %d) IGNORE NULLS", steps), func(rows []reading, row int) string {
			values := readingValues(rows[:row], true)
			return valueAt(values, len(values)-steps, "null")
		}},
		{fmt.Sprintf("lead(v, %d, -1)", steps), func(rows []reading, row int) string { return valueAt(readingValues(rows, false), row+steps, "-1") }},
		{fmt.Sprintf("lead(v, %d) IGNORE NULLS", steps), func(rows []reading, row int) string {
			return valueAt(readingValues(rows[row+1:], true), steps-1, "null")
		}},
		{"percent_rank()", func(rows []reading, row int) string { return double(before(rows, row, 0), max(1, len(rows)-1)) }},
		{"cume_dist()", func(rows []reading, row int) string { return double(before(rows, row, 1), len(rows)) }},
		{fmt.Sprintf("ntile(%d)", steps), func(rows []reading, row int) string {
			var buckets []int // dealt like cards, and then sorted
			for i := range rows {
				buckets = append(buckets, 1+i%steps)
			}
			return strconv.Itoa(slices.Sorted(slices.Values(buckets))[row])
		}},
	}, 5
}

func (n naiveOrder) sorted(readings []reading) []reading {
	return slices.SortedStableFunc(slices.Values(readings), func(a, b reading) int {
		return cmp.Or(cmp.Compare(a.k, b.k), cmp.Compare(n.place(a), n.place(b)))
	})
}

// results returns each row's id and results, in the order of the output.
func (n naiveOrder) results(readings []reading, calls []naiveCall) (lines []string) {
	for rest := n.sorted(readings); len(rest) > 0; {
		end := slices.IndexFunc(rest, func(t reading) bool { return t.k != rest[0].k })
		if end < 0 {
			end = len(rest)
		}
		for row, t := range rest[:end] {
			line := strconv.Itoa(t.id)
			for _, call := range calls {
				line += " " + call.result(rest[:end], row)
			}
			lines = append(lines, line)
		}
		rest = rest[end:]
	}
	return lines
}

func (n naiveOrder) step(calls []naiveCall) string {
	var add []string
	for i, call := range calls {
		add = append(add, fmt.Sprintf("c%d: %q", i, call.text))
	}
	return fmt.Sprintf("type: analytic, from: a, partition_by: [k], order_by: [%s], add: {%s}", n, strings.Join(add, ", "))
}

// idsAndResults cuts rows of readingColumns down to what naiveOrder gives.
func idsAndResults(rows []string) []string {
	for i, row := range rows {
		values := strings.Fields(row)
		for j := range values {
			values[j] = strings.TrimSuffix(values[j], ".0")
		}
		rows[i] = strings.Join(slices.Delete(values, 4, 5)[3:], " ")
	}
	return rows
}

func TestWindowFunctionsAgreeWithTheSlowWay(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		order := naiveOrder{seed&1 != 0, seed&2 != 0}
		readings := randomReadings(random, random.IntN(90), 1+random.IntN(6), 1+random.IntN(40))
		calls, _ := order.unframed(random, 5)
		for range 16 {
			calls = append(calls, order.framed(random, 6, false))
		}
		job := stepJob{step: order.step(calls), a: readingColumns, maxRows: 30, seed: seed, coded: seed&4 != 0}
		sameRows(t, job.step, idsAndResults(job.run(t, readingRows(readings)...).ports[""]), order.results(readings, calls))
	}
}

// Wide rows make a partition of few rows span many batches, and exceed the memory several times.
func TestWindowFunctionsOverAPartitionLargerThanMemory(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 2))
		order := naiveOrder{seed&1 != 0, seed&2 != 0}
		readings := randomReadings(random, 400, 1+int(seed/3), 300)
		for i := range readings {
			readings[i].padding = 30_000
		}
		calls, _ := order.unframed(random, 150)
		for range 40 {
			calls = append(calls, order.framed(random, 200, false))
		}
		job := stepJob{step: order.step(calls), a: readingColumns, maxRows: 30, seed: seed, executors: int(seed), memory: "2MiB"}
		sameRows(t, job.step, idsAndResults(job.run(t, readingRows(readings)...).ports[""]), order.results(readings, calls))
	}
}

func TestQualifyKeepsTheTopOfEachPartition(t *testing.T) {
	for seed := range uint64(36) {
		random := rand.New(rand.NewPCG(seed, 3))
		order := naiveOrder{seed&1 != 0, seed&2 != 0}
		readings := randomReadings(random, 300, 1+random.IntN(6), 1+random.IntN(60))
		calls, backwards := order.unframed(random, 2)
		calls = append(calls[:backwards+int(seed%5/4)], order.framed(random, 3, true))
		ranking, n := int(seed%3), 1+random.IntN(5)
		job := stepJob{
			step: fmt.Sprintf("%s, qualify: 'id <> 7 AND c%d < %d'", order.step(calls), ranking, n+1),
			a:    readingColumns, maxRows: 20, seed: seed, restarts: int(seed % 4 * 5),
		}
		want := slices.DeleteFunc(order.results(readings, calls), func(line string) bool {
			rank, _ := strconv.Atoi(strings.Fields(line)[1+ranking])
			return rank > n || strings.HasPrefix(line, "7 ")
		})
		r := job.run(t, readingRows(readings)...)
		sameRows(t, job.step, idsAndResults(r.ports[""]), want)
		if hasLead := seed%5 == 4; (r.node.Component.(*Analytic).analysis.Top == nil) != hasLead {
			t.Errorf("%s: rows should be dropped early just if no function needs them", job.step)
		}
	}
}

func TestWindowFunctionsKeepTypesExact(t *testing.T) {
	for _, c := range []struct {
		columns, settings string
		rows, want        []string
	}{
		{
			`d: "decimal(5,2)"`, `order_by: [d], add: {s: "sum(d) OVER (RANGE 0.1 PRECEDING)", m: "avg(d) OVER (ROWS 2 PRECEDING)", l: "lag(d, 1, 0)"}`,
			[]string{`{"d":0.30}`, `{"d":0.10}`, `{"d":0.20}`, `{"d":0.41}`},
			[]string{"0.10 0.10 0.100000 0.00", "0.20 0.30 0.150000 0.10", "0.30 0.50 0.200000 0.20", "0.41 0.41 0.303333 0.30"},
		},
		{ // a month before these times is not in their order
			`t: timestamp`, `order_by: [t], add: {n: "count(*) OVER (RANGE INTERVAL 1 MONTH PRECEDING)"}`,
			[]string{`{"t":"2023-02-28T06:00:00Z"}`, `{"t":"2023-03-30T12:00:00Z"}`, `{"t":"2023-03-31T01:00:00Z"}`},
			[]string{`"2023-02-28T06:00:00Z" 1`, `"2023-03-30T12:00:00Z" 1`, `"2023-03-31T01:00:00Z" 3`},
		},
		{
			`d: date`, `order_by: [d desc], add: {a: "count(*) OVER (RANGE 1 PRECEDING)", b: "count(*) OVER (RANGE INTERVAL 48 HOURS PRECEDING)"}`,
			[]string{`{"d":"2024-01-01"}`, `{"d":"2024-01-02"}`, `{"d":"2024-01-03"}`},
			[]string{`"2024-01-03" 1 1`, `"2024-01-02" 2 2`, `"2024-01-01" 2 3`},
		},
		{
			`i: int`, `order_by: [i], add: {n: "count(*) OVER (RANGE BETWEEN CURRENT ROW AND 5 FOLLOWING)"}`,
			[]string{`{"i":2147483647}`, `{"i":2147483643}`}, []string{"2147483643 2", "2147483647 1"},
		},
		{
			`k: [string], v: long`, `partition_by: [k, "struct(v > 0, 1e0)"], add: {share: "v / sum(v)", m: median(v), u: count(DISTINCT v), all: collect_list(v)}`,
			[]string{`{"k":["a"],"v":3}`, `{"k":["a","b"],"v":2}`, `{"k":["a"],"v":1}`},
			[]string{`["a"] 3 0.75 2.0 2 [3,1]`, `["a"] 1 0.25 2.0 2 [3,1]`, `["a","b"] 2 1.0 2.0 1 [2]`},
		},
		{`v: long`, `add: {n: row_number(), rest: sum(v) - v}`, []string{`{"v":3}`, `{"v":1}`}, []string{"3 1 1", "1 2 3"}},
		{`v: long`, `add: {n: row_number()}, qualify: n = 2`, []string{`{"v":3}`, `{"v":1}`, `{"v":2}`}, []string{"1 2"}},
	} {
		stepJob{step: "type: analytic, from: a, " + c.settings, a: c.columns}.run(t, rowsFrom("a", c.rows...)...).expect("", c.want...)
	}
}

func TestOnlyTheRowsWhoseFrameOverflowsAreRejects(t *testing.T) {
	r := stepJob{step: `type: analytic, from: a, add: {s: "sum(v) OVER (ROWS 1 PRECEDING)"}`, a: "v: long"}.
		run(t, rowsFrom("a", `{"v":9223372036854775807}`, `{"v":1}`, `{"v":2}`)...)
	r.expect("", "9223372036854775807 9223372036854775807", "2 3")
	r.expect(components.RejectPort, "the sum does not fit in a long; cast the values to decimal(38,0) or double")
}

func TestAnalyticMistakesAreExplained(t *testing.T) {
	for _, c := range []struct{ settings, traits, want string }{
		{`add: {v: rank()}`, "", `there is a column "v" already`},
		{`add: {c: "sum(v) OVER (PARTITION BY k)"}`, "", "partition_by and order_by"},
		{`add: {c: "sum(v) OVER (RANGE 1 PRECEDING)"}`, "", "exactly one key"},
		{`order_by: [k], add: {c: "sum(v) OVER (RANGE 1 PRECEDING)"}`, "", "int for string"},
		{`add: {c: "sum(v) OVER (ROWS -1 PRECEDING)"}`, "", "cannot be negative"},
		{`add: {c: "sum(v) OVER (ROWS v PRECEDING)"}`, "", "must be a constant"},
		{`add: {c: "sum(v) OVER (ROWS 1 FOLLOWING)"}`, "", "starts after it ends"},
		{`add: {c: "rank() OVER (ROWS 1 PRECEDING)"}`, "", "takes no frame"},
		{`add: {c: "sum(lag(v))"}`, "", "not inside another"},
		{`add: {c: ntile(0)}`, "", "at least 1"},
		{`order_by: [o], add: {c: median(v)}`, "", "median works only over a whole partition"},
		{`add: {c: rank()}, emit_every: 1s`, endless, "only the top rows"},
		{`order_by: [v desc], add: {c: row_number()}, qualify: c < 3 AND o > 0`, endless, "a later row cannot go first"},
		{`partition_by: [k], order_by: [v], add: {c: row_number()}, qualify: c < 3`, endless, "forget_after"},
		{`add: {c: lead(v)}`, endless, "lead needs later rows"},
		{`order_by: [o], add: {c: sum(v)}`, endless, "ROWS UNBOUNDED PRECEDING"},
		{`order_by: [o desc], add: {c: rank()}`, endless, "a later row cannot go first"},
		{`partition_by: [k], add: {c: lag(v)}`, endless, "forget_after"},
		{`add: {c: "collect_list(v) OVER (ROWS UNBOUNDED PRECEDING)"}`, endless, "unbounded_state"},
	} {
		_, err := stepJob{step: "type: analytic, from: a, " + c.settings, a: readingColumns, traits: c.traits}.load()
		failsWith(t, err, c.want)
	}
}
