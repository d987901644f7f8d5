//go:build linux

package tests

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// idQueue is a work-queue stream named IN, for a job's durable named reader.
type idQueue struct {
	t      *testing.T
	js     jetstream.JetStream
	server *testserver.NATS
}

func startIDQueue(t *testing.T, count int) idQueue {
	q := idQueue{t: t, server: testserver.StartNATS(t)}
	q.js = q.server.JetStream()
	if _, err := q.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Retention: jetstream.WorkQueuePolicy}); err != nil {
		t.Fatal(err)
	}
	for id := range count {
		q.publish(fmt.Sprintf(`{"id":%d}`, id))
	}
	return q
}

func (q idQueue) publish(body string) {
	if _, err := q.js.Publish(q.t.Context(), "IN", []byte(body)); err != nil {
		q.t.Fatal(err)
	}
}

// job has the input in, with further settings.
func (q idQueue) job(settings, rest string) string {
	return fmt.Sprintf(`name: queue
components:
  in: {type: nats_input, connection: {type: nats, url: %q}, stream: IN, durable: reader, %s}
  %s`, q.server.URL, settings, rest)
}

// reader returns the state of the durable, which is empty until the job has made it.
func (q idQueue) reader() *jetstream.ConsumerInfo {
	consumer, err := q.js.Consumer(q.t.Context(), "IN", "reader")
	if err != nil {
		return new(jetstream.ConsumerInfo)
	}
	return consumer.CachedInfo()
}

func (q idQueue) awaitAcknowledged(count uint64) {
	must.Await(q.t, "the acknowledgements", func() bool { return q.reader().AckFloor.Stream >= count })
}

func TestAKillBehindABlockedSinkLosesNothingOfAWorkQueue(t *testing.T) {
	q, w := startIDQueue(t, 1000), newWorkspace(t)
	if err := syscall.Mkfifo(w.path("out.jsonl"), 0o600); err != nil {
		t.Fatal(err)
	}
	// The pipe is open and never read, and holds less than the rows.
	pipe, err := os.OpenFile(w.path("out.jsonl"), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	w.write("job.yaml", q.job("schema: {id: long}, stop: drained", `wide: {type: map, from: in, add: {padding: "repeat('x', 5000)"}}
  out: {type: file_output, from: wide, path: out.jsonl}`))
	p := w.start("job.yaml")
	must.Await(t, "every delivery", func() bool { return q.reader().Delivered.Stream == 1000 })
	p.signal(syscall.SIGKILL).expect(-1)

	_ = pipe.SetReadDeadline(time.Now().Add(100 * time.Millisecond)) // the writer is gone, so all is there
	passed, _ := io.ReadAll(pipe)
	if err := os.Remove(w.path("out.jsonl")); err != nil {
		t.Fatal(err)
	}
	w.write("passed.jsonl", string(passed[:bytes.LastIndexByte(passed, '\n')+1]))
	w.run("job.yaml").expect(0)
	if ids := slices.Compact(w.idsIn("*.jsonl")); !slices.Equal(ids, idsUpTo(1000)) {
		t.Errorf("the sink got %d of 1000 ids", len(ids))
	}
}

func TestRowsHeldForLongerThanAckWaitComeOnce(t *testing.T) {
	t.Parallel()
	q, w := startIDQueue(t, 100), newWorkspace(t)
	p := w.start(w.write("job.yaml", q.job("schema: {id: long}, metadata: {ts: time}, ack_wait: 2s",
		`files: {type: file_output, from: in, path: "out/{{part}}.parquet", roll: {every: 3s}}
  counts: {type: aggregate, from: in, window: {time: ts, gap: 1m}, columns: {n: count(*)}}
  held: {type: discard, from: counts}`)))
	must.Await(t, "the roll", func() bool { return len(w.idsIn("out/*.parquet")) >= 100 })
	q.awaitAcknowledged(100)
	p.signal(syscall.SIGTERM).expect(0)
	if deliveries := q.reader().Delivered.Consumer; deliveries != 100 || !slices.Equal(w.idsIn("out/*.parquet"), idsUpTo(100)) {
		t.Errorf("%d deliveries gave the ids %v", deliveries, w.idsIn("out/*.parquet"))
	}
}

func TestASinkThatAlwaysFailsEndsTheRun(t *testing.T) {
	server, w := testserver.StartNATS(t), newWorkspace(t)
	full := jetstream.StreamConfig{Name: "FULL", MaxMsgs: 1, Discard: jetstream.DiscardNew}
	if _, err := server.JetStream().CreateStream(t.Context(), full); err != nil {
		t.Fatal(err)
	}
	for sink, cause := range map[string]string{
		"type: file_output, path: /dev/full, format: json":                                                           "no space left",
		fmt.Sprintf("type: nats_output, connection: {type: nats, url: %q}, subject: FULL, stream: FULL", server.URL): "gave up",
	} {
		w.run(w.write("job.yaml", `retry_for: 200ms
components:
  fast: {type: generate, rows: 1000000000000, columns: {id: n}}
  broken: {from: fast, `+sink+`}`)).expect(1, "jobrun: broken: ", cause)
	}
}

const movingJob = `name: mover
components:
  in: {type: file_input, path: "in/*.csv", schema: {id: long}, move_to: done, %s}
  out: {type: file_output, from: in, path: out.csv}
  parts: {type: file_output, from: in, path: "parts/{{part}}.parquet"}`

func TestMovedFilesAreReadOnceAndLaterRunsOverwriteNothing(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", fmt.Sprintf(movingJob, "settle: 0s"))
	for id, name := range []string{"a", "b", "c"} {
		w.write("in/"+name+".csv", fmt.Sprintf("id\n%d\n", id))
	}
	w.run("job.yaml").expect(0)
	w.run("job.yaml", "--report", "report.json").expect(0)
	if moved, _ := filepath.Glob(w.path("done/*")); len(moved) != 3 || w.report("report.json").Components["in"].RowsIn != 0 {
		t.Fatalf("%q were moved, and the second run reports %s", moved, w.read("report.json"))
	}
	w.write("in/a.csv", "id\n3\n")
	w.run("job.yaml").expect(0)
	if w.read("out.csv") != "id\n0\n1\n2\n3\n" || !slices.Equal(w.idsIn("parts/*"), idsUpTo(4)) || !slices.Equal(w.idsIn("done/*"), idsUpTo(4)) {
		t.Errorf("after a.csv came again the output is %q, the parts have %v and the moved files %v", w.read("out.csv"), w.idsIn("parts/*"), w.idsIn("done/*"))
	}
}

func TestTheSameFileSentAgainAfterAKillIsRead(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", fmt.Sprintf(movingJob, "settle: 0s, watch: true"))
	for _, moved := range []string{"done/a.csv", "done/a-1.csv"} {
		w.write("in/a.csv", "id\n7\n")
		p := w.start("job.yaml")
		must.Await(t, moved, func() bool { return w.read(moved) != "" })
		p.signal(syscall.SIGKILL)
	}
	if got := w.read("out.csv"); got != "id\n7\n7\n" {
		t.Errorf("got %q", got)
	}
}

func TestAFileThatIsStillBeingCopiedIsReadWhole(t *testing.T) {
	t.Parallel()
	w, old := newWorkspace(t), time.Now().AddDate(-1, 0, 0)
	w.write("job.yaml", fmt.Sprintf(movingJob, "settle: 2s"))
	file, err := os.OpenFile(w.write("in/a.csv", "id\n"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var p *process
	for id := range 30 {
		_, err := fmt.Fprintln(file, id)
		if err = errors.Join(err, os.Chtimes(file.Name(), old, old)); err != nil {
			t.Fatal(err)
		}
		if p == nil {
			p = w.start("job.yaml")
		}
		time.Sleep(20 * time.Millisecond) // the pace of the copy
	}
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
	p.wait().expect(0)
	if ids := w.idsIn("out.csv"); !slices.Equal(ids, idsUpTo(30)) {
		t.Errorf("got the ids %v", ids)
	}
}

func TestOldEventsGiveEveryWindowDespiteOneFromTomorrow(t *testing.T) {
	w, events := newWorkspace(t), []string{eventAt(0, 0), eventAt(0, 86_400)}
	for second := 1; second <= 10; second++ {
		events = append(events, eventAt(0, second))
	}
	w.write("events.jsonl", strings.Join(events, "\n"))
	got := w.run(w.write("job.yaml", `components:
  in: {type: file_input, path: events.jsonl, schema: {k: int, ts: timestamp}}
  counts: {type: aggregate, from: in, group_by: k, window: {time: ts, size: 1s}, columns: {n: count(*)}}
  out: {type: file_output, from: counts, path: "-"}`), "--executors", "8").expect(0).stdout
	if windows := strings.Fields(got); len(windows) != 12 || strings.Count(got, `"n":1}`) != 12 || !strings.Contains(windows[11], "2022-01-02T00:00:00Z") {
		t.Errorf("got the windows\n%s", got)
	}
}

func TestStateAfterAKillIsShownKeptAndGuarded(t *testing.T) {
	q, w := startIDQueue(t, 5), newWorkspace(t)
	q.publish(`{"id":"five"}`)
	job := q.job("schema: {id: long}", `once: {type: dedupe, from: in, keys: [id]}
  out: {type: file_output, from: once, path: out.jsonl}`)
	p := w.start(w.write("job.yaml", job))
	q.awaitAcknowledged(6)
	p.signal(syscall.SIGKILL)

	expectText(t, w.run("state", "job.yaml").expect(0).stdout, "nats_input", "dedupe", "rejects.jsonl")
	w.run(w.write("changed.yaml", strings.Replace(job, "keys: [id]", "keys: [id % 2]", 1))).expect(1, `"once"`, "keys was id and is now id % 2", "--reset")

	q.publish(`{"id":4}`)
	q.publish(`{"id":5}`)
	p = w.start("job.yaml")
	q.awaitAcknowledged(8)
	p.signal(syscall.SIGTERM).expect(0)
	if ids, rejects := w.idsIn("out.jsonl"), w.lines(".state/jobrun/queue/rejects.jsonl"); !slices.Equal(ids, idsUpTo(6)) || len(rejects) != 1 {
		t.Errorf("got the ids %v and the rejects %q", ids, rejects)
	}
}

func TestAWatchGoesOnInTheMiddleOfACompressedFile(t *testing.T) {
	w, ids := newWorkspace(t), idsUpTo(600_000)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := fmt.Fprintf(packer, "id\nbad\n%s\n", strings.Join(ids, "\n"))
	if err = errors.Join(err, packer.Close()); err != nil {
		t.Fatal(err)
	}
	w.write("in/a.csv.gz", packed.String())
	// The bad row fails the first run once the first block is done, when few of the others have been read.
	w.write("job.yaml", `name: watcher
max_rejects: 0
executors: 1
components:
  in: {type: file_input, path: "in/*.gz", schema: {id: long}, move_to: done, settle: 0s, watch: true}
  out: {type: file_output, from: in, path: out.csv}`)
	w.run("job.yaml").expect(1, "max_rejects")
	w.editJob("max_rejects: 0\n", "") // the failure may have come before that block was recorded, and then the row comes again
	p := w.start("job.yaml")
	must.Await(t, "the move", func() bool { return w.read("done/a.csv.gz") != "" })
	p.signal(syscall.SIGTERM).expect(0)
	if got := w.lines("out.csv")[1:]; !slices.Equal(got, ids) {
		t.Errorf("got %d rows, or not the right ones", len(got))
	}
}

func TestLatenessLoweredAfterAKillLosesNoWindow(t *testing.T) {
	q, w := startIDQueue(t, 0), newWorkspace(t)
	for second := range 4 {
		q.publish(eventAt(0, second))
	}
	job := q.job("schema: {ts: timestamp}", `counts: {type: aggregate, from: in, window: {time: ts, size: 1s, lateness: 1m, idle: -1}, columns: {n: count(*)}}
  out: {type: file_output, from: counts, path: out.jsonl}`) + "\ncheckpoint_every: 1h"
	p := w.start(w.write("job.yaml", job))
	q.awaitAcknowledged(4)
	p.signal(syscall.SIGKILL)
	p = w.start(w.write("job.yaml", strings.Replace(job, "lateness: 1m", "lateness: 0s", 1)))
	q.publish(eventAt(0, 4))
	q.awaitAcknowledged(5)
	p.signal(syscall.SIGTERM).expect(0)
	if windows := w.lines("out.jsonl"); len(windows) != 4 {
		t.Errorf("got the windows %q", windows)
	}
}
