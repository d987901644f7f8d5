package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

const storedRejects = ".state/jobrun/mend/rejects.jsonl"

// mending is a job on the stream IN, whose subjects are in.*, and whose text a test edits.
type mending struct {
	*workspace
	js jetstream.JetStream
}

func newMending(t *testing.T, input, rest string) mending {
	server := testserver.StartNATS(t)
	m := mending{newWorkspace(t), server.JetStream()}
	must.Get(m.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.*"}}))
	m.write("job.yaml", fmt.Sprintf(`name: mend
connections: {bus: {type: nats, url: %q}}
components:
  in: {type: nats_input, connection: bus, stream: IN, durable: reader, stop: drained, %s}
  %s`, server.URL, input, rest))
	return m
}

func (m mending) publish(subject string, bodies ...string) {
	for _, body := range bodies {
		must.Get(m.js.PublishMsg(m.t.Context(), &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{"Desk": {"fx"}}}))
	}
}

func (w *workspace) mend(old, mended string) {
	w.t.Helper()
	job := w.read("job.yaml")
	if !strings.Contains(job, old) {
		w.t.Fatalf("the job has no %s", old)
	}
	w.write("job.yaml", strings.ReplaceAll(job, old, mended))
}

func TestAReplayedRejectHasItsMetadataAndOneThatFailsAgainStays(t *testing.T) {
	t.Parallel()
	m := newMending(t, "schema: {qty: int}", "out: {type: file_output, from: in, path: out.jsonl}")
	m.publish("in.a", `{"qty":1}`, `{"qty":5000000000}`, `{"qty":"many"}`, `{"qty":6000000000}`)
	m.run("job.yaml", "--report", "r.json").expect(3)
	expectText(t, m.lines(storedRejects)[0], `"run":"`+m.report("r.json").RunID, `"time":"20`, `"headers":{"Desk":["fx"]}`, `"sequence":"2"`)
	expectText(t, m.run("rejects", "job.yaml").expect(0).stdout, "rejects.jsonl: 3", "\n2  in: ", "\n1  in: ", `in.a, sequence 3  {"qty":"many"}`)

	m.mend("{qty: int}", "{qty: long}, metadata: {desk: header.Desk, at: sequence}")
	m.publish("in.a", `{"qty":2}`)
	m.run("replay", "job.yaml").expect(3, "2 replayed, 1 still rejected")
	m.run("replay", "job.yaml").expect(3, "0 replayed, 1 still rejected")
	m.run("job.yaml").expect(0)
	rt.Equal(t, m.lines("out.jsonl"), []string{
		`{"qty":1}`, `{"qty":5000000000,"desk":"fx","at":2}`, `{"qty":6000000000,"desk":"fx","at":4}`, `{"qty":2,"desk":"fx","at":5}`,
	})
	m.write(storedRejects, strings.Replace(m.read(storedRejects), `\"qty\":\"many\"`, `\"qty\":7`, 1))
	m.run("replay", "job.yaml").expect(0, "1 replayed, 0 still rejected")
	expectText(t, m.run("rejects", "job.yaml").expect(0).stdout, "rejects.jsonl: 0")
}

func TestAReplayedRejectGoesOnlyWhereItHasNotBeen(t *testing.T) {
	t.Parallel()
	m := newMending(t, "schema: {id: long, qty: string}", `all: {type: file_output, from: in, path: all.csv}
  once: {type: dedupe, from: in, keys: [qty]}
  clean: {type: map, from: once, add: {text: qty}}
  fit: {type: route, from: clean, routes: {known: "true"}}
  odd: {type: file_output, from: fit.else, path: odd.csv}
  typed: {type: map, from: fit.known, columns: {id: id, n: "cast(text as int)"}}
  inverse: {type: map, from: typed, columns: {id: id, n: "cast(repeat('1', 11 - n) as int)"}}
  typed_out: {type: file_output, from: typed, path: typed.csv}
  inverse_out: {type: file_output, from: inverse, path: inverse.csv}`)
	m.publish("in.a", `[{"id":1,"qty":"1"},{"id":2,"qty":"2x"},{"id":3,"qty":"3"}]`, `{"id":4,"qty":"?"}`, `{"id":5,"qty":"0x"}`)
	m.run("job.yaml").expect(3)
	all := m.read("all.csv")

	m.mend("text: qty", `text: "replace(qty, 'x', '')"`)
	m.mend(`"true"`, `"qty != '?'"`)
	m.run("replay", "job.yaml").expect(3, "3 replayed, 0 still rejected")
	m.mend("11 - n", "1")
	m.run("replay", "job.yaml").expect(0, "1 replayed")
	rt.Equal(t, []string{m.read("all.csv"), m.read("odd.csv"), m.read("typed.csv")}, []string{all, "id,qty,text\n4,?,?\n", "id,n\n1,1\n3,3\n2,2\n5,0\n"})
	if rows := m.lines("inverse.csv"); len(rows) != 5 {
		t.Errorf("got %q", rows)
	}
}

func TestARejectedTotalIsReplayedWhole(t *testing.T) {
	t.Parallel()
	m := newMending(t, `schema: {k: int, ts: timestamp, raw: bytes, d: "decimal(9,2)", x: double}`,
		`totals: {type: aggregate, from: in, group_by: [k], window: {time: ts, size: 1s},
    columns: {n: count(*), raw: first(raw), d: sum(d), x: first(x), none: "first(cast(null as int))"}}
  share: {type: map, from: totals, add: {part: "cast(repeat('1', 11 - k) as int)"}}
  out: {type: file_output, from: share, path: out.jsonl}`)
	m.publish("in.a", `{"k":0,"ts":"2026-01-01T00:00:00Z","raw":"/w==","d":1.25,"x":0.1}`)
	m.publish("in.a", `{"k":1,"ts":"2026-01-01T00:00:09Z"}`, `{"k":1,"ts":"2026-01-01T00:00:09Z"}`)
	m.run("job.yaml").expect(3)
	m.mend("11 - k", "1")
	m.run("replay", "job.yaml").expect(0, "1 replayed")
	expectText(t, m.lines("out.jsonl")[0], `"window_start":"2026-01-01T00:00:00Z"`, `"n":1,"raw":"/w==","d":1.25,"x":0.1`, `"part":1`)
}

func TestAKilledReplayGivesEachRejectOnceToTheStateAndTheOutputs(t *testing.T) {
	t.Parallel()
	const count = 300
	for _, settings := range []string{"single_copy: true", "checkpoint_every: 20ms"} {
		m := newMending(t, "schema: {id: int, ts: timestamp}", `slow: {type: throttle, from: in, rate: 1000000}
  log: {type: file_output, from: slow, path: log.csv}
  sent: {type: nats_output, from: slow, connection: bus, subject: out, stream: OUT, create_stream: true}
  totals: {type: aggregate, from: slow, window: {time: ts, size: 1h}, columns: {n: count(*)}}
  out: {type: file_output, from: totals, path: totals.jsonl}
`+settings)
		var want []string
		for id := range count {
			want = append(want, fmt.Sprint(5_000_000_000+id))
			m.publish("in.a", fmt.Sprintf(`{"id":%s,"ts":"2026-01-01T00:00:00Z"}`, want[id]))
		}
		m.run("job.yaml").expect(3)
		m.write(storedRejects, m.read(storedRejects)+m.lines(storedRejects)[0]+"\n{\"compo") // as a crash leaves it
		m.mend("id: int", "id: long")
		m.mend("rate: 1000000", "rate: 500")
		for kill := 1; kill <= 3; kill++ {
			replay := m.start("replay", "job.yaml")
			must.Await(t, "some more rows", func() bool { return len(m.lines("log.csv")) > kill*count/5 })
			replay.signal(syscall.SIGKILL)
			if kill == 2 {
				m.run("job.yaml").expect(0)
			}
		}
		m.run("replay", "job.yaml").expect(0, "0 still rejected")
		m.publish("in.a", `{"id":1,"ts":"2026-01-01T02:00:00Z"}`, `{"id":2,"ts":"2026-01-01T02:00:00Z"}`)
		m.run("job.yaml").expect(0)
		var got []string
		for _, line := range m.lines("log.csv")[1:] {
			got = append(got, strings.Split(line, ",")[0])
		}
		rt.Equal(t, got, append(want, "1", "2"))
		expectText(t, m.read("totals.jsonl"), fmt.Sprintf(`"n":%d}`, count))
		if sent := must.Get(m.js.Stream(t.Context(), "OUT")).CachedInfo().State.Msgs; sent != count+2 {
			t.Errorf("with %s, the stream has %d messages", settings, sent)
		}
		rt.Equal(t, m.lines(storedRejects), []string{`{"compo`})
	}
}

func TestEachPartitionReplaysItsOwnRejects(t *testing.T) {
	t.Parallel()
	m := newMending(t, `subject: "in.{{partition}}", partitions: 2, schema: {k: int, id: int}`, `once: {type: dedupe, from: in, keys: [k]}
  out: {type: nats_output, from: once, connection: bus, subject: out, stream: OUT, create_stream: true}`)
	m.publish("in.0", `{"k":0,"id":1}`, `{"k":0,"id":5000000000}`)
	m.publish("in.1", `{"k":1,"id":1}`, `{"k":1,"id":5000000000}`, `{"k":3,"id":5000000000}`)
	m.run("job.yaml").expect(3)
	m.write(storedRejects, m.read(storedRejects)+`{"component":"in","reason":"","origin":"in.1, sequence 9","data":"{\"k\":1}"}`)
	m.mend("id: int", "id: long")
	m.run("replay", "job.yaml").expect(0, "4 replayed")
	if sent := must.Get(m.js.Stream(t.Context(), "OUT")).CachedInfo().State.Msgs; sent != 3 {
		t.Errorf("the stream has %d messages", sent)
	}
}

func TestRejectsThatAnOutputWroteAreReplayedOnceFromTheirFiles(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("job.yaml", `name: mend
components:
  in: {type: file_input, path: "in/**/*", move_to: done, settle: 0s, schema: {id: long, qty: int, day: date}, metadata: {line: line}}
  out: {type: file_output, from: in, path: out.csv}
  bad: {type: file_output, from: in.reject, path: bad.jsonl}`)
	w.write("in/day=2026-01-01/a.csv", "qty;id\n1;1\n5000000000;2\nmany;3\n")
	w.write("in/day=2026-01-02/b.jsonl", "{\"id\":4,\"qty\":4}\n{\"id\":5,\"qty\":5000000000}\n")
	w.write("in/day=2026-01-03/c.zip", zipOf(t, "c.csv", "id,qty\n6,6\n7,5000000000\n"))
	w.run("job.yaml").expect(0)
	must.Succeed(t, os.RemoveAll(w.path("done/day=2026-01-02")))
	before := w.read("bad.jsonl")
	w.mend("qty: int", "qty: long")
	w.run("replay", "job.yaml", "bad.jsonl").expect(3, "3 replayed, 1 still rejected", "many")
	w.run("replay", "job.yaml", "bad.jsonl").expect(3, "0 replayed, 1 still rejected, 3 passed over")
	rt.Equal(t, w.lines("out.csv")[4:], []string{"2,5000000000,2026-01-01,3", "5,5000000000,2026-01-02,2", "7,5000000000,2026-01-03,3"})
	rt.Equal(t, []string{w.read("bad.jsonl")}, []string{before})

	w.run("replay", "job.yaml", "out.csv").expect(1, "is not JSON Lines")
	w.mend("path: out.csv", "path: out.csv, if_exists: replace")
	w.run("replay", "job.yaml", "bad.jsonl").expect(1, "would replace the output")
	w.mend("move_to: done, ", "")
	w.run("replay", "job.yaml", "bad.jsonl").expect(1, "needs no replay")
}

// These lines are as the first release stored them. No server is needed, since the inputs are not opened.
func TestRejectsWithOnlyFourFieldsFindTheirInputs(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	server := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	w.write("job.yaml", strings.ReplaceAll(`name: mend
schemas: {order: {qty: long}}
components:
  bus: {type: nats_input, connection: {type: nats, url: "nats://@"}, subject: "a.*", schema: order, metadata: {from: subject}}
  mq: {type: jms_input, connection: {type: jms, url: "stomp://@"}, queue: q, schema: order, metadata: {from: message_id}}
  feed: {type: eftl_input, connection: {type: eftl, url: "ws://@/c", client_id: c}, durable: d, schema: order, metadata: {from: durable}}
  twice: {type: map, from: [bus, mq, feed], add: {twice: qty * 2}}
  out: {type: file_output, from: twice, path: out.csv}`, "@", server))
	line := func(component, origin, data string) string {
		return fmt.Sprintf(`{"component":%q,"reason":"bad","origin":%q,"data":%q}`+"\n", component, origin, data)
	}
	w.write(storedRejects, line("twice", "a.b", `{"qty":1}`)+line("twice", "a.b", `{"qty":1}`)+
		line("twice", "/queue/q ID:h-1:1", `{"qty":2}`)+line("twice", "/queue/q ID:h-1:1", `{"qty":2}`)+
		line("twice", "durable d, stored message 4", `{"qty":3}`)+line("twice", "a.c", `[{"qty":4},{"qty":5}]`)+
		line("gone", "a.b", `{"qty":6}`)+`{"component":"twice","job":"other","id":"1"}`+"\n")
	w.run("replay", "job.yaml").expect(3, "4 replayed, 2 still rejected", `"rows": 2`, "was: gone")
	rt.Equal(t, slices.Sorted(slices.Values(w.lines("out.csv")[1:])), []string{"1,a.b,2", "1,a.b,2", "2,ID:h-1:1,4", "3,d,6"})
	if left := w.lines(storedRejects); len(left) != 3 || !strings.Contains(left[2], "other") {
		t.Errorf("the file has %q", left)
	}
}

func TestARejectThatCouldNotBeStoredComesFromTheJournalAndNotFromTheBrokerToo(t *testing.T) {
	t.Parallel()
	m := newMending(t, "schema: {qty: int}", "out: {type: file_output, from: in, path: out.jsonl}")
	m.publish("in.a", `{"qty":5000000000}`)
	must.Succeed(t, os.MkdirAll(m.path(storedRejects), 0o700))
	m.run("job.yaml").expect(1, "cannot store rejects")
	must.Succeed(t, os.Remove(m.path(storedRejects)))
	m.mend("qty: int", "qty: long")
	m.run("job.yaml").expect(0)
	m.run("replay", "job.yaml").expect(0, "1 replayed")
	rt.Equal(t, m.lines("out.jsonl"), []string{`{"qty":5000000000}`})
}

func TestASubjobsRejectsAreReplayedByItsName(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("in/a.csv", "qty\n1\n5000000000\n")
	w.write("job.yaml", `name: mend
subjobs:
  load:
    components:
      in: {type: file_input, path: in, watch: true, poll: 10ms, settle: 0s, schema: {qty: int}}
      out: {type: file_output, from: in, path: out.csv}`)
	job := w.start("job.yaml")
	must.Await(t, "the reject", func() bool { return strings.Contains(w.run("rejects", "job.yaml").stdout, "1  load/in: ") })
	job.signal(syscall.SIGTERM)
	w.mend("qty: int", "qty: long")
	w.run("replay", "job.yaml").expect(2, "--only")
	w.run("replay", "job.yaml", "--only", "load").expect(0, "1 replayed")
	rt.Equal(t, w.lines("out.csv"), []string{"qty", "1", "5000000000"})
}

// Behind core NATS a step holds its rows only in memory.
func TestAKilledReplayThroughAStepWithoutStateStartsOver(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("job.yaml", `name: mend
components:
  in: {type: nats_input, connection: {type: nats, url: embedded}, subject: a, stop: {idle: 1ms}, schema: {id: long}}
  slow: {type: throttle, from: in, rate: 200}
  log: {type: file_output, from: slow, path: log.csv}
  count: {type: aggregate, from: slow, columns: {n: count(*)}}
  out: {type: file_output, from: count, path: count.csv}`)
	w.write(storedRejects, numbered(`{"component":"in","reason":"bad","origin":"a","data":"{\"id\":%d}"}`, 100))
	replay := w.start("replay", "job.yaml")
	must.Await(t, "some rows", func() bool { return len(w.lines("log.csv")) > 20 })
	replay.signal(syscall.SIGKILL)
	w.run("replay", "job.yaml").expect(0)
	rt.Equal(t, []string{w.read("log.csv"), w.lines("count.csv")[1]}, []string{"id\n" + numbered("%d", 100), "100"})
}
