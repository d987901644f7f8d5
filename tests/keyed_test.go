package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestTradeBarsExample(t *testing.T) {
	w := newWorkspace(t)
	w.copyJobs()
	w.run("jobs/trade-bars.yaml").expect(0)
	want := `window_start,window_end,symbol,open,high,low,close,volume,vwap,trades
2026-01-05T09:00:00Z,2026-01-05T09:01:00Z,ACME,20.00,20.40,19.90,19.90,500,20.1600,4
2026-01-05T09:00:00Z,2026-01-05T09:01:00Z,BOLT,7.50,7.50,7.25,7.25,100,7.3500,2
2026-01-05T09:01:00Z,2026-01-05T09:02:00Z,ACME,20.30,20.50,20.30,20.50,200,20.4500,2
2026-01-05T09:01:00Z,2026-01-05T09:02:00Z,BOLT,7.30,7.30,7.30,7.30,10,7.3000,1
2026-01-05T09:02:00Z,2026-01-05T09:03:00Z,ACME,20.45,20.45,20.45,20.45,75,20.4500,1
`
	if got := w.read("jobs/out/trade-bars.csv"); got != want {
		t.Errorf("got the bars\n%swant\n%s", got, want)
	}
	if got := w.lines("jobs/out/late-trades.csv"); len(got) != 2 || got[1] != "2026-01-05T09:00:40Z,BOLT,500,7.40" {
		t.Errorf("got the late trades %q", got)
	}

	job, _, _ := strings.Cut(w.read("jobs/trade-bars.yaml"), "  late:")
	w.run(w.write("jobs/unread.yaml", job)).expect(1, "trades.csv:10", "raise `lateness`")
}

func TestKeyedStepsGiveTheSameOnAnyExecutors(t *testing.T) {
	w := newWorkspace(t)
	var input strings.Builder
	if err := orders.New(1).WriteCSV(&input, 60_000); err != nil {
		t.Fatal(err)
	}
	w.write("orders.csv", input.String())
	w.write("job.yaml", `
memory: 2MiB
schemas:
  order: `+orders.FlatSchema+`
components:
  table: {type: file_input, path: orders.csv, schema: order}
  usual: {type: aggregate, from: table, group_by: symbol, columns: {mean: avg(price), first_venue: first(venue)}}
  orders: {type: file_input, path: orders.csv, schema: order}
  fresh: {type: dedupe, from: orders, keys: [symbol, side], time: ts, within: 1s}
  known: {type: lookup, from: fresh, with: usual, keys: symbol}
  bars:
    type: aggregate
    from: known
    group_by: [symbol]
    window: {time: ts, size: 10s, slide: 5s}
    columns: {above: count_if(price > mean), venue: last(first_venue), accounts: count(distinct account)}
  ranked: {type: sort, from: bars, by: [above desc, venue]}
  out: {type: file_output, from: ranked, path: out.csv}
`)
	w.run("job.yaml", "--executors", "1").expect(0)
	want := w.read("out.csv")
	w.run("job.yaml", "--executors", "8").expect(0)
	if rows := strings.Count(want, "\n"); w.read("out.csv") != want || rows < 30_000 {
		t.Errorf("one executor gave %d rows, and eight gave other output", rows)
	}
}

func TestLookupNamesARepeatedKey(t *testing.T) {
	w := newWorkspace(t)
	w.write("table.csv", "id,name\n1,Ada\n2,Bo\n1,Cy\n")
	w.run(w.write("job.yaml", `
components:
  table: {type: file_input, path: table.csv, schema: {id: long, name: string}}
  rows: {type: generate, rows: 3, columns: {id: n}}
  named: {type: lookup, from: rows, with: table, keys: [id]}
  out: {type: file_output, from: named, path: out.csv}
`)).expect(1, "table.csv:4", `repeats the key id = "1"`)
}

// eventStream is a JetStream stream with the subjects events.a and events.b.
type eventStream struct {
	t   *testing.T
	url string
	js  jetstream.JetStream
}

func startEventStream(t *testing.T) eventStream {
	server := testserver.StartNATS(t)
	s := eventStream{t, server.URL, server.JetStream()}
	if _, err := s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.*"}}); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s eventStream) input(subject string) string {
	return fmt.Sprintf("{type: nats_input, connection: {type: nats, url: %q}, subject: events.%s, stream: EVENTS, durable: %[2]s, schema: {k: int, ts: timestamp}}", s.url, subject)
}

func (s eventStream) publish(events ...string) {
	for _, event := range events {
		if _, err := s.js.Publish(s.t.Context(), "events.a", []byte(event)); err != nil {
			s.t.Fatal(err)
		}
	}
}

func eventAt(key, second int) string {
	return fmt.Sprintf(`{"k":%d,"ts":%q}`, key, time.Date(2022, 1, 1, 0, 0, second, 0, time.UTC).Format(time.RFC3339))
}

func TestWindowsAreTheSameFromAFileAndFromAStreamThatIsStoppedAndKilled(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	var events []string
	for i := range 400 {
		events = append(events, eventAt(i%3, i/4-i%7))
	}
	events[50] = eventAt(0, 86_400)
	const job = `
name: %[1]s
checkpoint_every: 50ms
components:
  events: %s
  counts: {type: aggregate, from: events, group_by: k, window: {time: ts, size: 10s, lateness: 3s, idle: -1}, columns: {n: count(*), last: last(ts)}}
  out: {type: file_output, from: counts, path: %[1]s.jsonl}
  late: {type: file_output, from: counts.late, path: %[1]s-late.jsonl}
`
	w.write("events.jsonl", strings.Join(events, "\n"))
	w.run(w.write("history.yaml", fmt.Sprintf(job, "history", "{type: file_input, path: events.jsonl, schema: {k: int, ts: timestamp}}"))).expect(0)
	want := w.lines("history.jsonl")

	w.write("live.yaml", fmt.Sprintf(job, "live", stream.input("a")))
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM} {
		before := len(w.lines("live.jsonl"))
		p := w.start("live.yaml", "--verbose")
		p.waitForLog("msg=started")
		stream.publish(events[100*i:][:100]...)
		must.Await(t, "more windows", func() bool { return len(w.lines("live.jsonl")) > before })
		if i == 3 {
			// All but the window that lies a day ahead.
			stream.publish(eventAt(0, 500), eventAt(0, 501))
			must.Await(t, "the last window", func() bool { return len(w.lines("live.jsonl")) >= len(want)-1 })
		}
		p.signal(signal)
	}
	if got := w.read("live.jsonl"); got != strings.Join(want[:len(want)-1], "\n")+"\n" {
		t.Errorf("the stream gave\n%sand the file\n%s", got, w.read("history.jsonl"))
	}
	if late := w.read("history-late.jsonl"); late == "" || late != w.read("live-late.jsonl") {
		t.Errorf("the late rows of the stream are\n%sand of the file\n%s", w.read("live-late.jsonl"), late)
	}

	w.write("live.yaml", strings.Replace(w.read("live.yaml"), "size: 10s", "size: 20s", 1))
	w.run("live.yaml").expect(1, "counts")
}

func TestWindowsCloseBesideASilentInput(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	stream.publish(eventAt(1, 0), eventAt(1, 0), eventAt(1, 1))
	p := w.start(w.write("job.yaml", `
name: silent
components:
  a: `+stream.input("a")+`
  b: `+stream.input("b")+`
  counts: {type: aggregate, from: [a, b], window: {time: ts, size: 1s, idle: 300ms}, columns: {n: count(*)}}
  out: {type: file_output, from: counts, path: out.jsonl}
`), "--executors", "8")
	must.Await(t, "both windows", func() bool { return len(w.lines("out.jsonl")) == 2 })
	p.signal(syscall.SIGTERM).expect(0)
	if got := w.lines("out.jsonl"); !strings.HasSuffix(got[0], `"n":2}`) || !strings.HasSuffix(got[1], `"n":1}`) {
		t.Errorf("got the windows %q", got)
	}
}

func TestLookupReloadsItsTable(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	w.write("table.csv", "k,name\n1,old\n")
	p := w.start(w.write("job.yaml", `
name: reloading
components:
  table: {type: file_input, path: table.csv, schema: {k: int, name: string}}
  once: {type: dedupe, from: table}
  events: `+stream.input("a")+`
  named: {type: lookup, from: events, with: once, keys: k, reload: 20ms}
  out: {type: file_output, from: named, path: out.jsonl}
`))
	awaitName := func(name string) {
		must.Await(t, "the name "+name, func() bool {
			stream.publish(eventAt(1, 0))
			return strings.Contains(w.read("out.jsonl"), name)
		})
	}
	awaitName("old")
	if err := syscall.Rename(w.write("next.csv", "k,name\n1,new\n"), w.path("table.csv")); err != nil {
		t.Fatal(err)
	}
	awaitName("new")
	p.signal(syscall.SIGTERM).expect(0)
	if strings.Contains(w.read("out.jsonl"), "null") {
		t.Error("a row was looked up in a table that was not whole")
	}
}

func TestWindowsCloseBehindAJoinOfTwoStreams(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	// Rows are sparse and every other one has no partner, so a join finds its results far out of order.
	for second := 0; second < 600; second += 20 {
		stream.publish(eventAt(second, second))
		if second%40 == 0 {
			must.Get(stream.js.Publish(t.Context(), "events.b", []byte(eventAt(second, second+1))))
		}
	}
	p := w.start(w.write("job.yaml", `
name: joined
components:
  a: `+stream.input("a")+`
  b: `+stream.input("b")+`
  pairs: {type: join, from: a, with: b, keys: k, time: ts, within: 2s, idle: -1, columns: {other: ts}}
  minutes: {type: aggregate, from: pairs, window: {time: ts, size: 1m, idle: -1}, columns: {n: count(*), paired: count(other)}}
  counts: {type: aggregate, from: minutes, window: {time: window_start, size: 2m, idle: -1}, columns: {n: sum(n), paired: sum(paired)}}
  out: {type: file_output, from: counts, path: out.jsonl}
`))
	must.Await(t, "three windows", func() bool { return len(w.lines("out.jsonl")) >= 3 })
	p.signal(syscall.SIGTERM).expect(0)
	for _, line := range w.lines("out.jsonl") {
		if !strings.HasSuffix(line, `"n":6,"paired":3}`) {
			t.Errorf("got the window %s", line)
		}
	}
}

// The pairs take 200 MB. The lookup gives its rows in parts too.
func TestAJoinPassesOnMatchesThatFarExceedMemory(t *testing.T) {
	w := newWorkspace(t)
	w.run(w.write("job.yaml", `
memory: 16MiB
components:
  table: {type: generate, rows: 2, columns: {k: "1", text: "repeat('x', 100000)"}}
  right: {type: generate, rows: 20, columns: {k: "1", ts: timestamp_seconds(0), r: n}}
  left: {type: generate, rows: 50, columns: {k: "1", ts: timestamp_seconds(0), l: n}}
  wide: {type: lookup, from: left, with: table, keys: k, match: all}
  pairs: {type: join, from: wide, with: right, keys: k, time: ts, within: 1s, columns: [r]}
  totals:
    type: aggregate
    from: pairs
    columns: {n: count(*), different: count(distinct l * 100 + r), bytes: sum(length(text))}
  out: {type: file_output, from: totals, path: out.csv}
`)).expect(0)
	expectFile(w, "out.csv", "n,different,bytes\n2000,1000,200000000\n")
}

func TestAJoinRepeatsSwollenMatchesAfterAKill(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	w.write("job.yaml", `
name: swell
single_copy: true
checkpoint_every: 1h
components:
  events: `+stream.input("a")+`
  wide: {type: map, from: events, add: {text: "repeat('x', 100000)"}}
  pairs: {type: join, from: wide, with: events, keys: k, time: ts, within: 1s, columns: {at: ts}}
  keys: {type: map, from: pairs, columns: [k]}
  out: {type: file_output, from: keys, path: out.jsonl}
`)
	for _, events := range []int{20, 40} {
		for range 20 {
			stream.publish(eventAt(1, 0))
		}
		p := w.start("job.yaml")
		must.Await(t, "the pairs", func() bool { return len(w.lines("out.jsonl")) >= events*events })
		must.Await(t, "the acknowledgements", func() bool {
			consumer, err := stream.js.Consumer(t.Context(), "EVENTS", "a")
			return err == nil && consumer.CachedInfo().NumAckPending == 0
		})
		p.signal(syscall.SIGKILL)
		if got := len(w.lines("out.jsonl")); got != events*events {
			t.Fatalf("%d events have given %d pairs", events, got)
		}
	}
}
