package transform

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

func valueRows(values ...string) []happening {
	rows := make([]string, len(values))
	for i, value := range values {
		rows[i] = `{"v":` + value + `}`
	}
	return rowsFrom("a", rows...)
}

func TestAggregateResultsAndTypes(t *testing.T) {
	const most, nines = "9223372036854775807", "99999999999999999999999999999999999999"
	for _, c := range []struct{ typ, call, values, want, wantType string }{
		{"int", "count(*)", "", "0", "long"},
		{"int", "sum(v)", "", "null", "long"},
		{"int", "sum(v)", "2147483647 2147483647 null", "4294967294", "long"},
		{"long", "sum(v)", most + " " + most + " -" + most, most, "long"},
		{"long", "avg(v)", most + " " + most, "9223372036854776000.0", "double"},
		{"long", "avg(v)", "-1 -2", "-1.5", "double"},
		{"float", "sum(v)", "0.5 0.25", "0.75", "double"},
		{"float", "min(v)", "0.1 null 7", "0.1", "float"},
		{"decimal(5,2)", "sum(v)", "0.10 0.20 999.99", "1000.29", "decimal(15,2)"},
		{"decimal(5,2)", "avg(v)", "0.01 0.01 0", "0.006667", "decimal(9,6)"},
		{"decimal(5,0)", "avg(v)", "-1" + strings.Repeat(" 0", 31), "-0.0313", "decimal(9,4)"},
		{"decimal(38,0)", "sum(v)", nines + " " + nines + " -" + nines, nines, "decimal(38,0)"},
		{"double", "stddev(v)", "5", "null", "double"},
		{"double", "stddev(v)", "1000000004 1000000007 1000000010", "3.0", "double"},
		{"double", "count(distinct v)", "0.0 -0.0 null 1", "2", "long"},
		{"int", "count(distinct v, v % 2)", "1 1 null 3", "2", "long"},
		{"int", "avg(distinct v)", "1 1 null 4", "2.5", "double"},
		{"double", "max(if(v = 2, cast('NaN' as double), v))", "1 2 3", `"NaN"`, "double"},
		{"int", "first(v)", "null 1", "null", "int"},
		{"int", "first(v, true)", "null 1 2", "1", "int"},
		{"int", "min_by(v, v div 10)", "21 12 11 null", "12", "int"},
		{"int", "max_by(v, v div 10)", "21 22 11 null", "22", "int"},
		{"int", "sum(6 div v) filter (where v <> 0)", "0 2 3", "5", "long"},
		{"boolean", "bool_and(v)", "true null false", "false", "boolean"},
	} {
		job := stepJob{step: fmt.Sprintf("type: aggregate, from: a, columns: {r: %q}", c.call), a: fmt.Sprintf("v: %q", c.typ)}
		r := job.run(t, valueRows(strings.Fields(c.values)...)...)
		r.expect("reject")
		r.expect("", c.want)
		if port, _ := r.node.Port(""); schema.TypeName(port.Schema.Field(0).Type) != c.wantType {
			t.Errorf("%s of %s gives %s, want %s", c.call, c.typ, port.Schema.Field(0).Type, c.wantType)
		}
	}
}

func TestAggregateRejectsWhatItCannotCompute(t *testing.T) {
	r := stepJob{step: "type: aggregate, from: a, group_by: v, columns: {total: sum(v), share: 1 div (count(*) - 3), each: min(1 div v)}", a: "v: long"}.
		run(t, valueRows("9223372036854775807", "0", "9223372036854775807", "1", "2", "2", "2")...)
	r.expect("", "1 1 0 1")
	if rejects := r.ports["reject"]; len(rejects) != 3 || !strings.Contains(rejects[1], `group v = "9223372036854775807": the sum does not fit in a long`) {
		t.Errorf("want the row 0, the sum that overflows and the group of three rejected; got %q", rejects)
	}
	r = stepJob{step: "type: aggregate, from: a, columns: {total: sum(v)}", a: `v: "decimal(38,0)"`}.run(t, valueRows(strings.Repeat("9", 38), "1")...)
	r.expect("reject", "the result does not fit in decimal(38,0); cast the values to double")
}

func TestGroupsAreNamed(t *testing.T) {
	node, err := stepJob{
		step: "type: aggregate, from: a, group_by: [Order Date, trader.desk, n % 2 AS odd, N, -n], columns: {rows: count(*), n: n}",
		a:    "Order Date: date, trader: {desk: string}, n: int",
	}.load()
	if err != nil {
		t.Fatal(err)
	}
	port, _ := node.Port("")
	sameRows(t, "the list of columns", schema.Names(port.Schema.Fields()), []string{"Order Date", "desk", "odd", "-n", "rows", "n"})
}

func TestStepsAreNewAfterFlush(t *testing.T) {
	for _, step := range []string{"type: aggregate, group_by: v", "type: dedupe", "type: sort, by: v, limit: 1"} {
		r := stepJob{step: step + ", from: a", a: "v: int"}.run(t, valueRows("1", "1", "1")...)
		r.must(r.feed(valueRows("2")...))
		r.finish().must(r.feed(valueRows("1")...))
		r.finish().expect("", "1", "2", "1")
	}
}

func TestLookupAddsTheOtherColumns(t *testing.T) {
	r := stepJob{step: "type: lookup, from: a, with: b, keys: {v: id}", a: "v: int", b: "id: long, name: string"}.start(t)
	r.node.Holder().PlanHolding(false, func(string) bool { return true }) // this test reads every port
	r.must(r.loadTable(`{"id":1,"name":"old"}`, `{"name":"keyless"}`, `{"name":"keyless too"}`))
	r.must(r.feed(valueRows("1", "null", "2")...))
	r.expect("", `1 "old"`, "null null", "2 null")
	r.expect("unmatched", "null", "2")

	r.must(r.feed(rowsFrom("b", `{"id":2,"name":"new"}`)...))
	r.must(r.feed(valueRows("1", "2")...))
	r.expect("", `1 "old"`, "2 null")
	r.must(r.loadTable())
	r.must(r.feed(valueRows("1", "2")...))
	r.expect("", "1 null", `2 "new"`)

	failsWith(t, r.loadTable(`{"id":7}`, `{"id":8}`, `{"id":7}`), `repeats the key id = "7"`, "`match`")
}

func TestStateIsBoundedByMemory(t *testing.T) {
	rows := make([]string, 30_000)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"v":%d,"ts":"2022-01-01T00:00:00Z"}`, i)
	}
	for _, step := range []string{
		"type: aggregate, from: b, group_by: v",
		"type: aggregate, from: b, columns: {n: count(distinct v)}",
		"type: aggregate, from: b, group_by: v, window: {time: ts, size: 1s}",
		"type: dedupe, from: b",
		"type: join, from: a, with: b, keys: v, time: ts, within: 1s, columns: {at: ts}",
	} {
		r := stepJob{step: step, a: "v: int, ts: timestamp", memory: "512KiB", maxRows: 2000}.start(t)
		r.must(r.feed(rowsFrom("b", rows[:1000]...)...))
		failsWith(t, r.feed(rowsFrom("b", rows[1000:]...)...), "`memory` of 0.5 MiB")
	}
}

func TestSlidingWindowsTakeNoMoreMemoryAsTheyClose(t *testing.T) {
	rows := make([]string, 5000)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"v":%d,"ts":"2022-01-01T00:00:00Z"}`, i)
	}
	r := stepJob{step: "type: aggregate, from: a, group_by: v, window: {time: ts, size: 2h, slide: 7s}", a: "v: int, ts: timestamp"}.start(t)
	r.must(r.feed(rowsFrom("a", rows...)...))
	step := r.node.Component.(*Aggregate)
	open := step.state.Size()
	if _, err := step.Flush(new(components.Output)); err != nil || step.state.Size() > open*3/2 {
		t.Errorf("%d bytes have become %d; error %v", open, step.state.Size(), err)
	}
}

func TestSortLeavesNoFilesAndReportsADiskFault(t *testing.T) {
	r := stepJob{step: "type: sort, from: a, by: n", a: tradeColumns, memory: "1KiB"}.start(t)
	r.must(r.feed(rowsFrom("a", randomTrades(1, 100, 0)...)...))
	r.must(os.Remove(r.dir))
	failsWith(t, r.feed(rowsFrom("a", randomTrades(1, 100, 0)...)...), "`memory`", "cannot be written to disk")
}

func TestKeyedSettingsAreChecked(t *testing.T) {
	for step, want := range map[string]string{
		"type: aggregate, group_by: v":                                          "give the input a stop",
		"type: sort, by: v":                                                     "give the input a stop",
		"type: sort, by: v dsc":                                                 "dsc",
		"type: aggregate, window: {time: ts, size: 1s}":                         "needs group_by, columns or both",
		"type: aggregate, group_by: [v, V], window: {time: ts, size: 1s}":       `a column "v" already`,
		"type: aggregate, columns: {x: v}, window: {time: ts, size: 1s}":        "must be in group_by",
		"type: aggregate, columns: {x: sum(s)}, window: {time: ts, size: 1s}":   "sum needs a number",
		"type: aggregate, group_by: v, window: {time: v, size: 1s}":             "must be a timestamp",
		"type: aggregate, group_by: v, window: {time: ts}":                      "either size, or gap",
		"type: aggregate, group_by: v, window: {time: ts, gap: 1s, slide: 1s}":  "sessions do not slide",
		"type: aggregate, group_by: v, window: {time: ts, size: 1s, slide: 2s}": "in no window",
		"type: aggregate, group_by: v, window: {time: ts, size: 9h, slide: 1s}": "the limit is 10000",
		"type: dedupe, time: ts":                                                "add within",
		"type: dedupe, lateness: 1s":                                            "go with time",
		"type: join, with: b, keys: v, time: ts, within: 1s":                    "{other_ts: ts}",
		"type: join, with: b, keys: {v: s}, time: ts, within: 1s":               "v is int, but the other side's s is string",
		"type: join, with: b, keys: {w: v}, time: ts, within: 1s":               `unknown column "w"`,
	} {
		_, err := stepJob{step: step + ", from: a", a: "v: int, ts: timestamp, s: string", traits: "endless: true"}.load()
		failsWith(t, err, want)
	}
	_, err := stepJob{step: "type: dedupe, within: 1s, from: a", a: "ts: timestamp"}.load()
	failsWith(t, err, "`time: ts`")
}

func TestALookupDropsTheRowsThatLaterOnesReplace(t *testing.T) {
	table := make([]string, 60_000)
	for i := range table {
		table[i] = fmt.Sprintf(`{"k":%d,"name":"n%d"}`, i%3, i)
	}
	const step = "type: lookup, from: a, with: b, keys: k, match: last"
	r := stepJob{step: step, a: "k: int", b: "k: long, name: string", memory: "256KiB", maxRows: 500}.start(t)
	r.must(r.loadTable(table...))
	r.must(r.feed(rowsFrom("a", `{"k":2}`, `{"k":3}`, `{"k":null}`, `{"k":0}`)...))
	r.expect("", `2 "n59999"`, "3 null", "null null", `0 "n59997"`)
}

func TestAColumnThatIsTooLargeToJoinIsGatheredFromItsParts(t *testing.T) {
	columns := schema.Of(schema.Column("name", schema.String))
	column := tableColumn{typ: schema.String, bytes: maxJoinedBytes}
	column.add(recordOfJSON(t, columns, []string{`{"name":"a"}`, `{"name":"b"}`}).Column(0))
	column.add(recordOfJSON(t, columns, []string{`{"name":"c"}`}).Column(0))
	if _, err := column.finish(); err != nil || len(column.parts) != 2 {
		t.Fatalf("the column has %d parts; error %v", len(column.parts), err)
	}
	taken := column.take([]int32{2, keyed.NoMatch, 1, 0})
	sameRows(t, "the column", valuesOf(newBatch(columns, []arrow.Array{taken}, 4).Record), []string{`"c"`, "null", `"b"`, `"a"`})
}
