package tests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/must"
)

// durableJob puts a step behind the input of a [goldenStream], and writes its rows to out/step.jsonl.
func durableJob(columns, step string) string {
	return `
name: golden
single_copy: true
checkpoint_every: 1h
params: {url: "", rows: 1}
components:
  a:
    {type: nats_input, connection: {type: nats, url: "${url}"}, subject: events.a, stream: EVENTS, durable: a,
     schema: {` + columns + `}, stop: {rows: "${rows}"}}
  step: {from: a, ` + step + `}
  out: {type: file_output, from: step, path: HERE/out/step.jsonl}
`
}

func startDurableJob(t *testing.T, step string) (*workspace, *goldenStream) {
	w := newWorkspace(t)
	w.write("job.yaml", strings.ReplaceAll(durableJob("k: int, ts: timestamp", step), "HERE", "."))
	return w, startGoldenStream(w)
}

const countByArrival = `type: aggregate, window: {time: now(), size: 500ms}, columns: {n: count(*)}`

// feedUntilWindows publishes one event after another until a job with countByArrival has given more windows.
func feedUntilWindows(s *goldenStream, more int) (p *process, events int) {
	p, want := s.start(1_000_000), len(s.w.lines("out/step.jsonl"))+more
	p.waitForLog("msg=started")
	must.Await(s.w.t, "more windows", func() bool {
		s.publish([]string{eventAt(1, 0)})
		s.awaitAcks()
		events++
		return len(s.w.lines("out/step.jsonl")) >= want
	})
	return p, events
}

// countedRows adds up the windows of countByArrival, each of which must come once.
func countedRows(w *workspace) (sum int) {
	var last time.Time
	for _, line := range w.lines("out/step.jsonl") {
		var window struct {
			Start time.Time `json:"window_start"`
			N     int
		}
		must.Succeed(w.t, json.Unmarshal([]byte(line), &window))
		if !window.Start.After(last) {
			w.t.Errorf("the window %s is repeated or out of order", line)
		}
		last, sum = window.Start, sum+window.N
	}
	return sum
}

func TestAWindowByNowResumesAfterAKill(t *testing.T) {
	w, s := startDurableJob(t, countByArrival)
	p, before := feedUntilWindows(s, 1)
	p.signal(syscall.SIGKILL)
	p, after := feedUntilWindows(s, 1)
	p.signal(syscall.SIGTERM).expect(143)
	// The last event has closed a window, and is alone in the next.
	if got, want := countedRows(w), before+after; got >= want || got < want-2 {
		t.Errorf("the closed windows count %d of %d events", got, want)
	}
}

func TestAJournalWithoutTimesResumesAWindowByNow(t *testing.T) {
	w := unpackGolden(t, "testdata/golden/format1/now-killed.zip")
	s := startGoldenStream(w)
	events := int(s.stream.CachedInfo().State.Msgs)
	s.stopAfter([]string{eventAt(1, 0), eventAt(1, 0)})
	if got := countedRows(w); got != events {
		t.Errorf("the windows count %d of %d events", got, events)
	}
}

func TestAStepKeepsWhatItTookFromTheMachineOverAKill(t *testing.T) {
	w, s := startDurableJob(t, `type: aggregate, columns: {seen: min(now()), run: min(run_time()), id: first(uuid()), other: first(uuid() || '')}`)
	s.killAfter([]string{eventAt(1, 0)})
	killed := time.Now()
	var results []string
	// Each restart repeats the same journal, since the folder is put back.
	saved := newWorkspace(t)
	must.Succeed(t, copyFolder(saved.path("state"), w.path(".state")))
	for range 2 {
		must.Succeed(t, copyFolder(w.path(".state"), saved.path("state")))
		s.stopAfter([]string{eventAt(1, 0)})
		lines := w.lines("out/step.jsonl")
		results = append(results, lines[len(lines)-1])
	}
	var got struct {
		Seen, Run time.Time
		ID, Other string
	}
	must.Succeed(t, json.Unmarshal([]byte(results[0]), &got))
	if got.Seen.After(killed) || got.Run.After(killed) || got.ID == got.Other || results[0] != results[1] {
		t.Errorf("after a kill at %s, two restarts gave %q", killed.UTC(), results)
	}
}

func TestAFilterByNowGivesTheSameAfterAKill(t *testing.T) {
	w, s := startDurableJob(t, `type: aggregate, columns: {n: "count(*) filter (where ts > now() - interval 1 second)"}`)
	p := s.start(2)
	p.waitForLog("msg=started")
	expires := time.Now().Add(2 * time.Second)
	s.publish([]string{fmt.Sprintf(`{"ts":%q}`, expires.Add(-time.Second).Format("2006-01-02T15:04:05.000Z07:00"))})
	s.awaitAcks()
	if time.Now().After(expires) {
		t.Skip("the machine is too slow for the row to count")
	}
	p.signal(syscall.SIGKILL)
	must.Await(t, "the row to be too old", func() bool { return time.Now().After(expires) })
	s.stopAfter([]string{eventAt(1, 0)})
	if got := w.read("out/step.jsonl"); got != `{"n":1}`+"\n" {
		t.Errorf("got %s", got)
	}
}

func TestRowsDated2207AreRejectsAndTheWindowsGoOn(t *testing.T) {
	w, s := startDurableJob(t, `type: aggregate, window: {time: ts, size: 10s}, columns: {n: count(*)}`)
	const typo = `{"k":1,"ts":"2207-01-01T00:00:05Z"}`
	s.killAfter([]string{eventAt(1, 1), eventAt(1, 2), typo, typo, typo, eventAt(1, 3)})
	s.publish([]string{typo, typo, eventAt(1, 4), eventAt(1, 11)})
	s.start(4).wait().expect(3)
	if got := w.lines("out/step.jsonl"); len(got) != 1 || !strings.HasSuffix(got[0], `"n":4}`) {
		t.Errorf("got the windows %q", got)
	}
	rejects := w.lines(".state/jobrun/golden/rejects.jsonl")
	if len(rejects) != 5 || slices.ContainsFunc(rejects, func(line string) bool { return !strings.Contains(line, "max_ahead") }) {
		t.Errorf("got the rejects %q", rejects)
	}
}

func TestStateCarriesEveryTypeOfTimeOverAKill(t *testing.T) {
	w := newWorkspace(t)
	step := `type: aggregate, group_by: local, window: {time: ts, gap: 1s}, columns: {first: min(ts), last: last(local)}`
	job := durableJob(`ts: "timestamp(9)", local: timestamp_ntz`, step)
	w.write("job.yaml", "timezone: Europe/Paris"+strings.ReplaceAll(job, "HERE", "."))
	s := startGoldenStream(w)
	event := func(seconds string) []string {
		return []string{`{"ts":"2022-01-01T00:00:` + seconds + `Z","local":"2022-03-27T02:30:00"}`}
	}
	s.killAfter(event("00.000000002"))
	s.killAfter(event("01.000000001"))
	s.stopAfter(slices.Concat(event("30.000000001"), event("30.000000002")))
	want := `{"window_start":"2022-01-01T00:00:00.000000002Z","window_end":"2022-01-01T00:00:02.000000001Z","local":"2022-03-27T02:30:00",` +
		`"first":"2022-01-01T00:00:00.000000002Z","last":"2022-03-27T02:30:00"}` + "\n"
	if got := w.read("out/step.jsonl"); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}
