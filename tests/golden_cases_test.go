package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

var goldenCases = []goldenCase{
	{"steps-folder-stopped", storeSteps("single_copy: true", (*goldenStream).stopAfter), resumeSteps},
	{"steps-folder-killed", storeSteps("single_copy: true", (*goldenStream).killAfter), resumeSteps},
	{"steps-jetstream-stopped", storeSteps("", (*goldenStream).stopAfter), resumeSteps},
	{"steps-jetstream-killed", storeSteps("", (*goldenStream).killAfter), resumeSteps},
	{"idle-killed", storeIdle, resumeIdle},
	{"now-killed", storeNow, nil},
	{"seen-files", storeSeenFiles, resumeSeenFiles},
	{"collecting-files-killed", storeCollectingFiles, resumeCollectingFiles},
	{"message-ids-failed", storeMessageIDs, resumeMessageIDs},
	{"table-position", storeTablePosition, resumeTablePosition},
}

func writeGoldenJob(w *workspace, job string) {
	w.write("job.yaml", strings.ReplaceAll(job, "HERE", anyFolder))
}

// goldenStream is a stream whose server keeps its files in the working folder, so that they are part of the archive.
type goldenStream struct {
	w      *workspace
	server *testserver.NATS
	js     jetstream.JetStream
	stream jetstream.Stream
}

func startGoldenStream(w *workspace) *goldenStream {
	s := &goldenStream{w: w, server: testserver.StartNATS(w.t, fmt.Sprintf("jetstream {store_dir: %q}", w.path("nats")))}
	s.js = s.server.JetStream()
	var err error
	if s.stream, err = s.js.Stream(w.t.Context(), "EVENTS"); err != nil {
		s.stream = must.Get(s.js.CreateStream(w.t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.*"}}))
	}
	return s
}

func (s *goldenStream) publish(events []string) {
	for _, event := range events {
		must.Get(s.js.Publish(s.w.t.Context(), "events.a", []byte(event)))
	}
}

func (s *goldenStream) start(rows int) *process {
	return s.w.start("job.yaml", "--verbose", "--set", "url="+s.server.URL, "--set", fmt.Sprint("rows=", rows))
}

// stopAfter lets a run read the events and end in good order.
func (s *goldenStream) stopAfter(events []string) {
	s.publish(events)
	s.start(len(events)).wait().expect(0)
}

// killAfter kills a run that has acknowledged the events, which are then in its journal alone.
func (s *goldenStream) killAfter(events []string) { s.feed(events).signal(syscall.SIGKILL) }

func (s *goldenStream) feed(events []string) *process {
	s.publish(events)
	p := s.start(len(events) + 1)
	p.waitForLog("msg=started")
	s.awaitAcks()
	return p
}

func (s *goldenStream) awaitAcks() {
	must.Await(s.w.t, "the acknowledgements", func() bool {
		outstanding := 0
		for durable := range s.stream.ListConsumers(s.w.t.Context()).Info() {
			outstanding += int(durable.NumPending) + durable.NumAckPending
		}
		return outstanding == 0
	})
}

// goldenEvents are a little out of order, and have keys and values of each size, with some nulls.
func goldenEvents(first, end int) (events []string) {
	keys := []string{`"a"`, `"b"`, `"a key that is longer than fifteen bytes"`, `null`, `"rare"`}
	for i := first; i < end; i++ {
		key, second := keys[i%4], i-i%7
		if i%13 == 0 {
			key = keys[4]
		}
		if i%41 == 40 {
			second -= 30
		}
		if i >= goldenEventCount {
			second += 7200
		}
		at := time.Date(2022, 1, 1, 22, 57, 40+second, 1000*i, time.UTC)
		event := fmt.Sprintf(`{"id":%d,"k":%s,"ts":%q`, i, key, at.Format(time.RFC3339Nano))
		if i%11 != 5 {
			event += fmt.Sprintf(`,"i":%d,"l":%d,"f":%d.25,"d":%g,"m":"%d.%02d","w":"%d00000000000000000000","s":%q,"b":%t,"day":%q,"list":[%d,%d]`,
				i*7%10-4, int64(i*31%17-8)<<55, i%5, float64(i*i%23)/7, i*3%9-2, i%4, i%6-3, strings.Repeat(string(rune('a'+i*5%26)), i%30),
				i%3 == 0, at.AddDate(0, 0, i%9).Format(time.DateOnly), i%3, i%2)
		}
		events = append(events, event+"}")
	}
	return events
}

// goldenEventCount is followed by a few events that are late enough to close all but the longest windows.
const goldenEventCount = 180

const goldenStepsJob = `
name: golden
timezone: Europe/Paris
checkpoint_every: 1h
params: {url: "", rows: 1}
connections:
  bus: {type: nats, url: "${url}"}
schemas:
  event:
    {id: int, k: string, ts: timestamp, i: int, l: long, f: float, d: double, m: "decimal(9,2)", w: "decimal(28,0)",
     s: string, b: boolean, day: date, list: [int]}
components:
  a: {type: nats_input, connection: bus, subject: events.a, stream: EVENTS, durable: a, schema: event, stop: {rows: "${rows}"}}
  b: {type: nats_input, connection: bus, subject: events.a, stream: EVENTS, durable: b, schema: event, stop: {rows: "${rows}"}}
  tumbling: {type: aggregate, from: a, group_by: k, window: {time: ts, size: 25s, lateness: 8s}, columns: EVERY}
  sliding: {type: aggregate, from: a, group_by: k, window: {time: ts, size: 25s, slide: 10s, lateness: 8s}, columns: EVERY}
  sessions: {type: aggregate, from: a, group_by: k, window: {time: ts, gap: 7s, lateness: 8s}, columns: EVERY}
  days: {type: aggregate, from: a, group_by: [b, list], window: {time: ts, size: 24h, lateness: 1m}, columns: {n: count(*)}}
  totals: {type: aggregate, from: a, group_by: k, columns: EVERY}
  total: {type: aggregate, from: a, columns: {n: count(*), l: sum(i)}}
  once: {type: dedupe, from: a, keys: [s, b]}
  arrived: {type: dedupe, from: a, keys: [i, k], within: 876000h}
  timed: {type: dedupe, from: a, keys: [k], time: ts, within: 12s}
  sorted: {type: sort, from: a, by: [s desc, i]}
  top: {type: sort, from: a, by: [d desc], limit: 5}
  unordered_both: {type: aggregate, from: [a, b], group_by: k, window: {time: ts, size: 25s, lateness: 1m}, columns: {n: count(*)}}
  unordered_pairs: {type: join, from: a, with: b, keys: {k: k, i: i + 2}, time: ts, within: 20s, columns: {other: id, text: s}}
  pairs: {type: join, from: a, with: b, keys: k, time: ts, within: 3s, lateness: 40s, columns: {other: id}}
  unordered_paired: {type: aggregate, from: pairs, window: {time: ts, size: 25s}, columns: {n: count(other), sum: sum(other)}}
`

const everyAccumulator = `{n: count(*), ni: count(i), nif: count_if(b), nd: count(distinct s), some: "sum(i) filter (where b)",
    si: sum(i), sl: avg(l), sf: sum(f), ad: avg(d), sm: sum(m), am: avg(m), sw: sum(w), dev: stddev(d),
    sdi: sum(distinct i), add: avg(distinct d), ddev: stddev(distinct m),
    mini: min(i), maxd: max(d), minf: min(f), maxt: max(ts), minday: min(day), mins: min(s), maxw: max(w), every: bool_and(b),
    by1: "min_by(d, ts)", by2: "max_by(s, i)", by3: "min_by(i, s)", by4: "max_by(list, m)",
    fi: first(i), fs: first(s), ll: last(l), ls: "last(s, true)"}`

var goldenStepPorts = strings.Fields(`tumbling tumbling.late sliding sliding.late sessions sessions.late days totals total
	once arrived timed timed.late sorted top unordered_both unordered_pairs unordered_pairs.late unordered_pairs.with_late unordered_paired`)

// storeSteps ends two runs in the given way. After two kills there are snapshots, from the second start, and a journal.
func storeSteps(place string, end func(*goldenStream, []string)) func(*workspace) {
	return func(w *workspace) {
		job := place + strings.ReplaceAll(goldenStepsJob, "EVERY", everyAccumulator)
		for i, port := range goldenStepPorts {
			job += fmt.Sprintf("  out%d: {type: file_output, from: %s, path: HERE/out/%[2]s.jsonl}\n", i, port)
		}
		writeGoldenJob(w, job)
		s := startGoldenStream(w)
		end(s, goldenEvents(0, 90))
		end(s, goldenEvents(90, 125))
		s.server.Stop()
	}
}

func resumeSteps(w *workspace) { startGoldenStream(w).stopAfter(goldenEvents(125, goldenEventCount+4)) }

// storeIdle leaves a journal in which 30 seconds of silence, and no row, have closed a window.
// The job of format 1 has no `idle`, since that was its default.
func storeIdle(w *workspace) {
	writeGoldenJob(w, `
name: golden
single_copy: true
checkpoint_every: 1h
params: {url: "", rows: 1}
components:
  a:
    {type: nats_input, connection: {type: nats, url: "${url}"}, subject: events.a, stream: EVENTS, durable: a,
     schema: {k: int, ts: timestamp}, stop: {rows: "${rows}"}}
  counts: {type: aggregate, from: a, window: {time: ts, size: 2s, idle: 30s}, columns: {n: count(*)}}
  out: {type: file_output, from: counts, path: HERE/out/counts.jsonl}
`)
	s := startGoldenStream(w)
	p := s.feed([]string{eventAt(1, 0), eventAt(1, 1), eventAt(1, 1)})
	must.Await(w.t, "the window", func() bool { return len(w.lines("out/counts.jsonl")) == 1 })
	must.Await(w.t, "the journal", func() bool {
		journal := must.Get(filepath.Glob(w.path(".state/jobrun/golden/golden.parts/journal-*")))[0]
		return strings.Contains(string(must.Get(os.ReadFile(journal))), `"emitted":{"counts":1}`)
	})
	p.signal(syscall.SIGKILL)
	s.server.Stop()
}

func resumeIdle(w *workspace) {
	startGoldenStream(w).stopAfter([]string{eventAt(1, 100), eventAt(1, 101), eventAt(1, 102), eventAt(1, 103)})
}

// storeNow leaves a journal of windows by now(). What follows depends on the clock, so another test resumes it.
func storeNow(w *workspace) {
	writeGoldenJob(w, durableJob("k: int, ts: timestamp", countByArrival))
	s := startGoldenStream(w)
	p, _ := feedUntilWindows(s, 3)
	p.signal(syscall.SIGKILL)
	s.server.Stop()
}

func storeSeenFiles(w *workspace) {
	writeGoldenJob(w, `
name: golden
components:
  seen: {type: file_input, path: HERE/in/*.csv, only_new: true, settle: 0s, schema: {id: long}}
  out: {type: file_output, from: seen, path: HERE/out/rows.jsonl}
`)
	w.write("in/a.csv", "id\n1\n2\n")
	w.write("in/b.csv", "id\n3\n")
	w.run("job.yaml").expect(0)
	w.write("in/c.csv", "id\n4\n")
	w.run("job.yaml").expect(0)
}

func resumeSeenFiles(w *workspace) {
	w.write("in/b.csv", "id\n5\n")
	w.write("in/d.csv", "id\n6\n")
	w.run("job.yaml").expect(0)
}

// storeMessageIDs fails a run that has stored one file's rows in a stream, which remembers their ids for a century.
func storeMessageIDs(w *workspace) {
	writeGoldenJob(w, `
name: golden
params: {url: "", rows: 0}
connections:
  bus: {type: nats, url: "${url}"}
components:
  rows: {type: file_input, path: [HERE/in/a.csv, HERE/in/b.jsonl], schema: {id: long}}
  out: {type: nats_output, from: rows, connection: bus, subject: "ids.{{id}}", stream: IDS, create_stream: true, duplicate_window: 876000h}
`)
	w.write("in/a.csv", "id\n1\n2\n")
	w.write("in/b.jsonl", `{"id":"three"}`)
	s := startGoldenStream(w)
	defer s.server.Stop()
	s.start(0).wait().expect(1)
	if stored := len(s.server.Stored("IDS")); stored != 2 {
		w.t.Fatalf("%d rows were stored", stored)
	}
}

func resumeMessageIDs(w *workspace) {
	w.write("in/b.jsonl", `{"id":3}`)
	s := startGoldenStream(w)
	defer s.server.Stop()
	s.start(0).wait().expect(0)
	stored := ""
	for _, m := range s.server.Stored("IDS") {
		stored += string(m.Data) + "\n"
	}
	w.write("out/stored.jsonl", stored)
}

// storeCollectingFiles kills a watch whose rows are all in files that are not yet published.
func storeCollectingFiles(w *workspace) {
	writeGoldenJob(w, `
name: golden
components:
  watched: {type: file_input, path: HERE/in/*.csv, watch: true, settle: 0s, poll: 20ms, schema: {id: long, k: string}}
  direct: {type: file_output, from: watched, path: HERE/out/direct.jsonl}
  spooled: {type: file_output, from: watched, path: "HERE/parquet/{{k}}/{{part}}.parquet"}
  rolled: {type: file_output, from: watched, path: "HERE/csv/{{part}}.csv.gz", roll: {every: 1h}}
`)
	w.write("in/a.csv", "id,k\n1,x\n2,y\n")
	w.write("in/b.csv", "id,k\n3,x\n")
	p := w.start("job.yaml")
	must.Await(w.t, "the list of files", func() bool {
		return strings.Contains(w.read(".state/jobrun/golden/golden.components/watched/read.jsonl"), "b.csv")
	})
	p.signal(syscall.SIGKILL)
}

func resumeCollectingFiles(w *workspace) {
	w.write("in/c.csv", "id,k\n4,y\n")
	p := w.start("job.yaml")
	must.Await(w.t, "the new row", func() bool { return strings.Contains(w.read("out/direct.jsonl"), `"id":4`) })
	p.signal(syscall.SIGTERM).expect(0)
	w.run(w.write("back.yaml", `
components:
  parquet: {type: file_input, path: "parquet/*/*.parquet"}
  csv: {type: file_input, path: "csv/*.csv.gz", schema: {id: long, k: string}}
  from_parquet: {type: file_output, from: parquet, path: out/unordered-parquet.jsonl}
  from_csv: {type: file_output, from: csv, path: out/unordered-csv.jsonl}
`)).expect(0)
}

// readGoldenTable runs the job on a new server, whose table has the rows that the position was taken from, and further ones.
func readGoldenTable(w *workspace, further string) {
	server := testserver.StartPostgres(w.t, nil)
	defer server.Stop()
	server.Query(w.t, "CREATE TABLE events (id int, version bigint); INSERT INTO events VALUES (1, 10), (2, 20), (3, 20)"+further)
	w.run("job.yaml", "--set", "url="+server.URL).expect(0)
}

func storeTablePosition(w *workspace) {
	writeGoldenJob(w, `
name: golden
params: {url: ""}
components:
  events: {type: postgres_input, connection: {type: postgres, url: "${url}"}, query: SELECT * FROM events, incremental: version}
  out: {type: file_output, from: events, path: HERE/out/rows.jsonl}
`)
	readGoldenTable(w, "")
}

func resumeTablePosition(w *workspace) { readGoldenTable(w, ", (4, 20), (5, 30)") }
