package transform

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const nanoColumns = `k: int, ts: "timestamp(9)"`

// nano returns a time in the first minute of 2022, as JSON.
func nano(seconds string) string { return `"2022-01-01T00:00:` + seconds + `Z"` }

func nanoRows(source string, seconds ...string) (rows []happening) {
	for _, second := range seconds {
		rows = append(rows, rowsFrom(source, `{"k":1,"ts":`+nano(second)+`}`)...)
	}
	return rows
}

func runNano(t *testing.T, step string, rows ...[]happening) *stepRun {
	return stepJob{step: step + ", from: a", a: nanoColumns, traits: "stream: true", restarts: 1, maxRows: 1}.run(t, slices.Concat(rows...)...)
}

func TestWindowsTellNanosecondsApart(t *testing.T) {
	const counting = "type: aggregate, columns: {n: count(*)}, window: {time: ts, "
	window := func(start, end string, rows int) string { return fmt.Sprint(nano(start), " ", nano(end), " ", rows) }
	rows := nanoRows("a", "10.000000001", "19.999999999", "20.000000000")
	runNano(t, counting+"size: 10s}", rows).expect("", window("10", "20", 2), window("20", "30", 1))
	runNano(t, counting+"size: 20s, slide: 10s}", rows).expect("", window("00", "20", 2), window("10", "30", 3), window("20", "40", 1))
	runNano(t, counting+"gap: 1s}", nanoRows("a", "00.000000005", "01.000000004", "02.000000004")).
		expect("", window("00.000000005", "02.000000004", 2), window("02.000000004", "03.000000004", 1))
}

func TestWithinTellsNanosecondsApart(t *testing.T) {
	runNano(t, "type: dedupe, keys: k, time: ts, within: 1s", nanoRows("a", "00.000000005", "01.000000004", "01.000000005")).
		expect("duplicate", "1 "+nano("01.000000004"))
	const join = "type: join, with: b, keys: k, time: ts, within: 1s, columns: {other: ts}"
	runNano(t, join, nanoRows("a", "00.000000005"), nanoRows("b", "01.000000005", "01.000000006")).
		expect("", "1 "+nano("00.000000005")+" "+nano("01.000000005"))

	_, err := stepJob{step: join + ", from: a", a: nanoColumns, b: "k: int, ts: timestamp"}.load()
	failsWith(t, err, "the time is timestamp(9), but the other side's is timestamp")
	const coarse = "k: int, ts: timestamp"
	_, err = stepJob{step: "type: lookup, from: a, with: b, keys: ts, columns: {other: k}", a: coarse, b: nanoColumns}.load()
	failsWith(t, err, "{\"cast(ts as timestamp(9))\": \"ts\"}")
	_, err = stepJob{step: "type: dedupe, from: a, time: ts, within: 100000h", a: nanoColumns}.load()
	failsWith(t, err, "nine years")
}

func TestKeysAndPicksKeepEveryTypeOfTime(t *testing.T) {
	for column, times := range map[string][2]string{
		`"timestamp(9)"`: {nano("00.000000001"), nano("00.000000002")},
		"timestamp_ntz":  {`"2022-03-27T02:30:00"`, `"2022-03-27T02:30:00.000001"`},
	} {
		early, late := times[0], times[1]
		run := func(step string) *stepRun {
			job := stepJob{step: step + ", from: a", a: "ts: " + column, zone: "Europe/Paris", restarts: 1, maxRows: 1}
			return job.run(t, rowsFrom("a", `{"ts":`+late+`}`, `{"ts":`+early+`}`, `{"ts":`+late+`}`)...)
		}
		run("type: dedupe").expect("", late, early)
		run("type: sort, by: ts").expect("", early, late, late)
		run("type: aggregate, group_by: ts, columns: {n: count(*)}").expect("", late+" 2", early+" 1")
		run(`type: aggregate, columns: {a: min(ts), b: max(ts), c: first(ts), d: last(ts), e: "min_by(ts, ts)", n: count(distinct ts)}`).
			expect("", strings.Join([]string{early, late, late, late, early, "2"}, " "))
	}
}

func TestDaysFollowTheTypeOfTheirTime(t *testing.T) {
	const days = "type: aggregate, from: a, columns: {n: count(*)}, window: {time: ts, size: 24h}"
	stepJob{step: days, a: "ts: timestamp_ntz", zone: "Europe/Paris"}.run(t, rowsFrom("a", `{"ts":"2022-03-27T23:30:00"}`)...).
		expect("", `"2022-03-27T00:00:00" "2022-03-28T00:00:00" 1`)
	stepJob{step: days, a: nanoColumns, zone: "Europe/Paris"}.run(t, rowsFrom("a", `{"ts":"2022-03-27T21:59:59.999999999Z"}`)...).
		expect("", `"2022-03-26T23:00:00Z" "2022-03-27T22:00:00Z" 1`)
}
