package transform

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
)

const day = 24 * 60 * 60

// timeZero is long before the wall clock of the ticks.
func timeZero() time.Time { return time.Date(2022, 3, 4, 0, 0, 0, 0, time.UTC) }

func stamp(second int) string {
	return `"` + timeZero().Add(time.Duration(second)*time.Second).Format(time.RFC3339) + `"`
}

func rowsAt(source string, seconds ...int) []happening {
	rows := make([]string, len(seconds))
	for i, second := range seconds {
		rows[i] = `{"k":1,"ts":` + stamp(second) + `}`
	}
	return rowsFrom(source, rows...)
}

func timedRow(second int) string { return "1 " + stamp(second) }

func counted(start, end, rows int) string {
	return fmt.Sprint(stamp(start), " ", stamp(end), " ", rows)
}

// tickAt comes so many seconds after timeZero, when a and b have waited for so many.
func tickAt(second, idleA, idleB int) happening {
	return happening{tick: &components.Tick{
		Now:  timeZero().Add(time.Duration(second) * time.Second),
		Idle: map[string]time.Duration{"a": time.Duration(idleA) * time.Second, "b": time.Duration(idleB) * time.Second},
	}}
}

const later = 1000 * day

func startTimed(t *testing.T, step string) *stepRun {
	return stepJob{step: step, a: "k: int, ts: timestamp", traits: "stream: true"}.start(t)
}

func startCounting(t *testing.T, from, window string) *stepRun {
	return startTimed(t, "type: aggregate, from: "+from+", columns: {n: count(*)}, window: {time: ts, "+window+"}")
}

// gives feeds some happenings, and expects these rows from the main port.
func (r *stepRun) gives(happenings []happening, want ...string) {
	r.t.Helper()
	r.must(r.feed(happenings...))
	r.expect("", want...)
}

func TestWindowsCloseAsTimePassesAndAtTheEnd(t *testing.T) {
	r := startCounting(t, "a", "size: 10s, lateness: 2s")
	r.gives(rowsAt("a", 1, 2, 11, 9))
	r.gives(rowsAt("a", 12), counted(0, 10, 3))
	r.gives(append(rowsAt("a", 9, 10), happening{source: "a", row: `{"k":1}`}))
	r.expect("late", timedRow(9))
	r.expect("reject", "the row's time is null")
	r.finish().expect("", counted(10, 20, 3))
}

func TestALoneTimeFarAheadIsNotBelieved(t *testing.T) {
	for _, seconds := range [][]int{{day, 1, 2, 3, 4}, {1, day, 2, 3, 4}, {1, 2, day, 3, 4}} {
		r := startCounting(t, "a", "size: 10s")
		r.gives(rowsAt("a", seconds...))
		r.gives(rowsAt("a", day+1, 5))
		r.gives(rowsAt("a", 100, 101), counted(0, 10, 5))
		r.finish().expect("", counted(100, 110, 2), counted(day, day+10, 2))
		r.expect("late")
	}
	r := startCounting(t, "a", "size: 1m, idle: 30s")
	r.gives(append(rowsAt("a", 1, 2, day), tickAt(40, 38, 0)))
	r.gives(rowsAt("a", 41))
	r.finish().expect("", counted(0, 60, 3), counted(day, day+60, 1))
}

func TestARowThatMissesOneSlidingWindowIsLate(t *testing.T) {
	r := startCounting(t, "a", "size: 20s, slide: 10s")
	r.gives(rowsAt("a", 1, 2, 10, 9), counted(-10, 10, 2))
	r.expect("late", timedRow(9))
	r.finish().expect("", counted(0, 20, 3), counted(10, 30, 1))
}

func TestSessionsMergeAndNeverOverlap(t *testing.T) {
	r := startCounting(t, "a", "gap: 10s, lateness: 10s")
	r.gives(rowsAt("a", 0, 1, 15, 8, 25))
	r.gives(rowsAt("a", 34, 35), counted(0, 25, 4))
	r.gives(rowsAt("a", 24, 26))
	r.expect("late", timedRow(24))
	r.finish().expect("", counted(25, 45, 4))
}

func TestASilentInputIsWaitedForUntilItIsIdle(t *testing.T) {
	r := startCounting(t, "[a, b]", "size: 10s, idle: 30s")
	r.gives(append(rowsAt("a", 1, 2, 11), tickAt(later, 0, 29)))
	r.gives([]happening{tickAt(later+1, 0, 30)}, counted(0, 10, 2))
	r.gives(rowsAt("a", 20), counted(10, 20, 1))
	// Once it has lost its connection it may have a backlog.
	r.gives(append([]happening{tickAt(later+2, 0, 0)}, rowsAt("a", 30)...))
	r.gives(rowsAt("b", 21, 30), counted(20, 30, 2))

	r = startCounting(t, "[a, b]", "size: 10s, idle: -1")
	r.gives(append(rowsAt("a", 1, 2, 11), tickAt(later, day, day)))
	r.gives([]happening{{tick: &components.Tick{Ended: map[string]bool{"b": true}}}}, counted(0, 10, 2))
}

func TestByDefaultSilenceClosesNoWindowAndIsLogged(t *testing.T) {
	logged := func(r *stepRun, want int, input string) {
		t.Helper()
		if log := r.log.String(); strings.Count(log, "\n") != want || strings.Count(log, "input="+input) != want {
			t.Fatalf("want %d lines about %s, but the log has:\n%s", want, input, log)
		}
	}
	soon := int(time.Since(timeZero()).Seconds()) + 100
	r := startCounting(t, "[a, b]", "size: 10s")
	r.gives(slices.Concat(rowsAt("b", 1, 2), rowsAt("a", 1, 2, 11, 21, 31), []happening{tickAt(soon, 29, 29)}))
	logged(r, 0, "b")
	r.gives([]happening{tickAt(soon+1, 30, 30), tickAt(soon+21, 50, 50), tickAt(soon+day, day, day)})
	logged(r, 1, "b")
	r.gives(rowsAt("b", 3, 12), counted(0, 10, 5))
	r.expect("late")

	r = startTimed(t, "type: join, from: a, with: b, keys: k, time: ts, within: 5s, columns: {other: ts}")
	r.gives(append(rowsAt("a", 0, 10, 20, 30), tickAt(soon, 0, 50)))
	logged(r, 1, "b")
	r.gives(rowsAt("b", 1), timedRow(0)+" "+stamp(1))
}

func TestRowsFarInTheFutureAreRejectsOnAStream(t *testing.T) {
	const typo = 185 * 365 * day
	for _, step := range []string{
		"type: aggregate, columns: {n: count(*)}, window: {time: ts, size: 10s}",
		"type: aggregate, columns: {n: count(*)}, window: {time: ts, size: 10s, slide: 4s}",
		"type: aggregate, columns: {n: count(*)}, window: {time: ts, gap: 5s}",
		"type: dedupe, keys: k, time: ts, within: 5s",
		"type: join, with: b, keys: k, time: ts, within: 5s, columns: {other: ts}",
	} {
		job := stepJob{step: step + ", from: a", a: "k: int, ts: timestamp", traits: "stream: true", restarts: 3}
		want := job.run(t, slices.Concat(rowsAt("a", 1, 2, 11, 12, 25), rowsAt("b", 3))...).ports[""]
		r := job.run(t, slices.Concat(rowsAt("a", typo, typo, 1, 2, typo, typo+1, typo+2, 11, 12, 25), rowsAt("b", 3))...)
		r.expect("", want...)
		r.expect("late")
		r.expect("reject", slices.Repeat([]string{errAhead.Error()}, 5)...)
	}
}

func TestFutureTimesThatAreRightAreAccepted(t *testing.T) {
	const future = 40 * 365 * day
	const step = "type: aggregate, from: a, columns: {n: count(*)}, window: {time: ts, size: 10s"
	want := counted(future, future+10, 2)
	stepJob{step: step + "}", a: "k: int, ts: timestamp"}.run(t, rowsAt("a", future, future+1)...).expect("", want)
	r := startTimed(t, step+", max_ahead: -1}")
	r.gives(rowsAt("a", future, future+1, future+10), want)

	// A simulation runs away from the clock in small steps.
	now := int(time.Since(timeZero()).Seconds())
	r = startTimed(t, step+"}")
	r.must(r.feed(rowsAt("a", now, now+day-100, now+2*day-200, now+3*day-300)...))
	r.expect("reject")
}

func TestAJournalIsRepeatedUnderTheSettingsOfItsSnapshot(t *testing.T) {
	r := startCounting(t, "a", "size: 10s")
	stored := r.snapshot()
	r.step = strings.Replace(r.step, "size: 10s", "size: 10s, lateness: 8s", 1)
	r.must(r.restore(stored))
	r.gives(rowsAt("a", 1, 2, 10), counted(0, 10, 2))
	r.snapshot()
	r.gives(rowsAt("a", 20, 15))
	r.gives(rowsAt("a", 28), counted(10, 20, 2))
}

func TestTimeGoesOnByTheClockWhenAllInputsAreIdle(t *testing.T) {
	r := startCounting(t, "a", "size: 1m, idle: 30s")
	r.gives(append(rowsAt("a", 10), tickAt(later, 79, 0)))
	r.gives([]happening{tickAt(later+1, 80, 0)}, counted(0, 60, 1))

	// A lone row far ahead is believed if the wall clock agrees with it.
	r = startCounting(t, "a", "size: 1m, idle: 30s")
	r.gives(append(rowsAt("a", 1, 2, day), tickAt(day+30, 30, 0)), counted(0, 60, 2))
	r.gives([]happening{tickAt(day+90, 90, 0)}, counted(day, day+60, 1))
}

func TestAnInputWhoseRowsAreFilteredOutBecomesIdle(t *testing.T) {
	r := startCounting(t, "a", "size: 10s, idle: 5s")
	r.gives(rowsAt("a", 1, 2))
	for second := range 12 {
		r.gives([]happening{tickAt(later+second, 1-second%2, 0)})
	}
	r.gives([]happening{tickAt(later+12, 1, 0)}, counted(0, 10, 2))
}

func TestManyWindowsComeOutOverSeveralCalls(t *testing.T) {
	r := startCounting(t, "a", "size: 2h, slide: 1s")
	for i := range 12 {
		r.must(r.feed(rowsAt("a", i*day)...))
	}
	whole := r.finish().ports[""]
	r = startCounting(t, "a", "size: 2h, slide: 1s")
	r.gives(rowsAt("a", 0, day, 2*day, 3*day, 4*day, 5*day, 6*day, 7*day, 8*day, 9*day, 10*day, 11*day), whole[:maxEmitted+12]...)
	r.finish().expect("", whole[maxEmitted+12:12*7200]...)
}

func TestDedupeWithinEventTime(t *testing.T) {
	r := startTimed(t, "type: dedupe, from: a, keys: k, time: ts, within: 10s")
	r.gives(rowsAt("a", 0, 9, 10, 1, 25, 18, 60, 61, 12), timedRow(0), timedRow(10), timedRow(25), timedRow(60))
	r.expect("duplicate", timedRow(9), timedRow(1), timedRow(18), timedRow(61))
	r.expect("late", timedRow(12))
}

func TestDedupeWithinTimeOfArrival(t *testing.T) {
	r := startTimed(t, "type: dedupe, from: a, keys: k, within: 10s")
	r.gives(slices.Concat(rowsAt("a", 1), []happening{tickAt(100, 0, 0), tickAt(109, 0, 0)}, rowsAt("a", 2)), timedRow(1))
	r.gives(append([]happening{tickAt(110, 0, 0)}, rowsAt("a", 3, 4)...), timedRow(3))
	r.expect("duplicate", timedRow(2), timedRow(4))
}

func TestJoinGivesUpOnARowOnceTheOtherSideHasPassedIt(t *testing.T) {
	r := startTimed(t, "type: join, from: a, with: b, keys: k, time: ts, within: 5s, lateness: 0s, idle: 30s, columns: {other: ts}")
	r.gives(slices.Concat(rowsAt("a", 0, 10, 20, 21), rowsAt("b", 5)), timedRow(0)+" "+stamp(5), timedRow(10)+" "+stamp(5))
	r.gives(rowsAt("b", 26, 26, 4), timedRow(21)+" "+stamp(26), timedRow(21)+" "+stamp(26), timedRow(20)+" null")
	r.expect("with_late", timedRow(4))
	r.gives(rowsAt("a", 19, 40, 50, 51))
	r.expect("late", timedRow(19))
	r.gives([]happening{tickAt(later, 0, 30)}, timedRow(40)+" null")
	r.finish().expect("unmatched", timedRow(20), timedRow(40), timedRow(50), timedRow(51))
}

func TestOpenStateOutlastsARunOnADurableStream(t *testing.T) {
	for step, keeps := range map[string]bool{
		"type: aggregate, group_by: k, window: {time: ts, size: 1m}": true,
		"type: dedupe":                 true,
		"type: aggregate, group_by: k": false,
		"type: sort, by: k":            false,
	} {
		if n := startTimed(t, step+", from: a").node; n.Traits.KeepsState != keeps || (n.Plan.Fingerprint != "") != keeps {
			t.Errorf("%s keeps its state: %t, under the fingerprint %q", step, n.Traits.KeepsState, n.Plan.Fingerprint)
		}
	}
}

func TestPairsHaveTheSameIDsHoweverTheSidesInterleave(t *testing.T) {
	ids := func(first, second []happening) []string {
		r := startTimed(t, "type: join, from: a, with: b, keys: k, time: ts, within: 5s, columns: {other: ts}")
		r.must(r.feed(first...))
		r.must(r.restore(r.snapshot()))
		r.must(r.feed(second...))
		return slices.Sorted(slices.Values(r.ids))
	}
	a, b := rowsAt("a", 1, 1, 2), rowsAt("b", 3, 3)
	if one, other := ids(a, b), ids(b, a); !slices.Equal(one, other) || len(slices.Compact(other)) != 6 {
		t.Errorf("got %q and %q", one, other)
	}
}

const laterWindow = "type: aggregate, window: {time: ts, size: 1m}, columns: {n: count(*)}"

func TestAJoinBeforeAWindowGivesOneOrderHoweverItsRowsCome(t *testing.T) {
	coarse := func(seed uint64) []string { // so that many times are equal
		return strings.Split(regexp.MustCompile(`\d(\.\d+)?Z`).ReplaceAllString(strings.Join(randomTrades(seed, 300, 15*time.Second), "\n"), "0Z"), "\n")
	}
	a, b := coarse(1), coarse(2)
	job := stepJob{step: "type: join, from: a, with: b, keys: k, time: ts, within: 10s, lateness: 0s, columns: {other: id}", next: laterWindow, a: tradeColumns, traits: "stream: true"}
	want := job.run(t, slices.Concat(rowsFrom("a", a...), rowsFrom("b", b...))...).ports
	for seed, maxRows := range []int{1, 30} {
		job.maxRows, job.restarts = maxRows, 100
		got := job.run(t, interleave(uint64(seed), a, b)...)
		for port := range want {
			got.expect(port, want[port]...)
		}
	}
}

func TestAJoinBeforeAWindowFailsWhenItsResultsOutgrowMemory(t *testing.T) {
	const step = "type: join, from: a, with: b, keys: k, time: ts, within: 1s, columns: {other: ts}"
	r := stepJob{step: step, next: laterWindow, a: "k: int, ts: timestamp", memory: "1MiB"}.start(t)
	r.must(r.feed(rowsAt("a", 1, 99, 200, 200)...))
	failsWith(t, r.feed(rowsAt("b", slices.Repeat([]int{200}, 11_000)...)...), "`memory` of 1 MiB")
}
