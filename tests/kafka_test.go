package tests

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/eftl"
)

func TestTheEFTLBridgeFillsATopic(t *testing.T) {
	feed := startEFTL(t, eftl.StandInOptions{}, "kafka-bridge", eftl.Subscription{Durable: "bridge"})
	bus, w := testserver.StartKafkaStandIn(t, nil), newWorkspace(t)
	w.copyJobs()
	var want []string
	for n := range 500 {
		publishEFTL(t, feed, fmt.Sprintf(`{"n":%d,"price":{"_d_":1.5}}`, n))
		want = append(want, fmt.Sprintf(`{"n":%d,"price":1.5}`, n))
	}
	job := w.start("jobs/eftl-to-kafka.yaml", "--set", "eftl_url="+feed.URL(), "--set", "kafka_url="+bus.Addr)
	awaitEmptyDurable(t, feed, "bridge")
	job.signal(syscall.SIGTERM).expect(0)
	if got := bus.Values(t, "eftl.messages"); !slices.Equal(got, want) {
		t.Errorf("the topic has %d of %d messages, or not the right ones", len(got), len(want))
	}
}

// checkJMSBridgeToKafka expects the example orders in the queue.
func checkJMSBridgeToKafka(t *testing.T, w *workspace, mq *testserver.ActiveMQ, orders int) {
	bus := testserver.StartKafkaStandIn(t, nil)
	bus.CreateTopic(t, "orders", 1)
	mq.Client().Send(t, "/queue/orders", "not an order")
	bridge := w.start("jobs/jms-to-kafka.yaml", "--set", "jms_url="+mq.URL, "--set", "kafka_url="+bus.Addr)
	must.Await(t, "the last message", func() bool {
		return strings.Contains(w.read("jobs/out/jms-to-kafka-rejects.jsonl"), "not an order")
	})
	bridge.signal(syscall.SIGTERM).expect(0)
	records := bus.Records(t, "orders")
	const first = `ACME [{correlation_id order-1} {desk equities}] ` +
		`{"id":1,"ts":"2026-01-05T09:00:00.12Z","symbol":"ACME","qty":250,"price":101.25}`
	got := fmt.Sprintf("%s %s %s", records[0].Key, records[0].Headers, records[0].Value)
	if len(records) != orders || got != first {
		t.Errorf("the topic has %d of %d orders, and the first is %s", len(records), orders, got)
	}
}

// relayRig is copies of a job between two topics.
type relayRig struct {
	*testserver.Kafka
	t   *testing.T
	job string
	fed int
}

func newRelayRig(t *testing.T, top, input, steps string) *relayRig {
	r := &relayRig{Kafka: testserver.StartKafkaStandIn(t, nil), t: t}
	r.CreateTopic(t, "in", 2)
	r.CreateTopic(t, "out", 1)
	r.job = fmt.Sprintf(`name: relay
batch: {rows: 50}
%s
connections:
  bus: {type: kafka, url: %q, response_timeout: 10s}
components:
  in: {type: kafka_input, connection: bus, topic: in, group: g, schema: {id: long}, %s}
  step: {from: in, %s}
  out: {type: kafka_output, from: step, connection: bus, topic: out, columns: [id]}`, top, r.Addr, input, steps)
	return r
}

func (r *relayRig) feed() {
	for partition := range int32(2) {
		var rows []string
		for range 500 {
			rows = append(rows, fmt.Sprintf(`{"id":%d}`, r.fed))
			r.fed++
		}
		r.Send(r.t, "in", partition, rows)
	}
}

// awaitOutput waits until the topic has grown, also by records that are not committed.
func (r *relayRig) awaitOutput(work func()) {
	end := func() int64 { return must.Get(r.Admin.ListEndOffsets(r.t.Context(), "out"))["out"][0].Offset }
	before := end()
	work()
	must.Await(r.t, "more records", func() bool { return end() > before+1 })
}

func (r *relayRig) awaitAll() {
	must.Await(r.t, "the group's offsets", func() bool { return r.Committed(r.t, "g") == int64(r.fed) })
}

func (r *relayRig) expectEachOnce() {
	r.t.Helper()
	got := r.Values(r.t, "out")
	if distinct := slices.Compact(slices.Sorted(slices.Values(got))); len(got) != r.fed || len(distinct) != r.fed {
		r.t.Errorf("the topic has %d records, with %d of the %d ids", len(got), len(distinct), r.fed)
	}
}

// The session outlasts the test, so a run that waited for the dead member would never go on.
func TestAKilledKafkaJobResumesAtOnceAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	r, w := newRelayRig(t, "", "session_timeout: 5m", "type: map, add: {twice: id * 2}"), newWorkspace(t)
	w.write("job.yaml", r.job)
	for range 4 {
		var p *process
		r.awaitOutput(func() {
			r.feed()
			p = w.start("job.yaml")
		})
		p.signal(syscall.SIGKILL)
	}
	p := w.start("job.yaml", "--verbose")
	p.waitForLog("msg=started")
	r.awaitAll()
	p.signal(syscall.SIGTERM).expect(0)
	r.expectEachOnce()
}

// A copy is paused with records on their way, is replaced, and then goes on from where it was.
func TestAReplacedKafkaCopyIsFenced(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ top, input, step string }{
		"stateless": {input: "session_timeout: 3s", step: "type: map, add: {twice: id * 2}"},
		"keyed":     {top: "takeover_after: 3s\nunbounded_state: true", step: "type: dedupe, keys: [id]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, first, second := newRelayRig(t, c.top, c.input, c.step), newWorkspace(t), newWorkspace(t)
			paused := first.start(first.write("job.yaml", r.job))
			r.feed()
			r.awaitAll()
			r.awaitOutput(r.feed)
			must.Succeed(t, paused.cmd.Process.Signal(syscall.SIGSTOP))

			other := second.start(second.write("job.yaml", r.job), "--verbose")
			other.waitForLog("msg=started")
			r.feed()
			r.awaitAll()
			must.Succeed(t, paused.cmd.Process.Signal(syscall.SIGCONT))
			r.feed()
			r.awaitAll()
			other.signal(syscall.SIGTERM)
			r.feed()
			r.awaitAll()
			paused.signal(syscall.SIGTERM).expect(0)
			r.expectEachOnce()
		})
	}
}
