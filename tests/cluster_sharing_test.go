package tests

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/eftl"
)

// shareOut has copies of a job join, leave and die while messages flow, and checks that each message comes out.
func shareOut(t *testing.T, input string, dies bool, publish func(bodies ...string)) {
	t.Helper()
	w := newWorkspace(t)
	job := w.write("job.yaml", `components:
  in: {schema: {n: long}, `+input+`}
  slow: {type: throttle, from: in, rate: 3000}
  out: {type: file_output, from: slow, path: "out-{{run_id}}.jsonl"}`)
	var sent []string
	send := func() {
		before := len(sent)
		for range 900 {
			sent = append(sent, fmt.Sprintf(`{"n":%d}`, len(sent)))
		}
		publish(sent[before:]...)
	}
	join := func(name string) *jobCopy {
		joined := w.startCopy(name, job)
		joined.awaitStatus(executor.StatusRunning)
		for rounds := 0; joined.status().Components["in"].RowsIn == 0; rounds++ {
			if send(); rounds == 200 {
				t.Fatalf("the copy %s gets no share", name)
			}
		}
		return joined
	}
	a, b, c := join("a"), join("b"), join("c")
	send()
	a.signal(syscall.SIGTERM).expect(0)
	if send(); dies {
		b.signal(syscall.SIGKILL)
	}
	send()
	slices.Sort(sent)
	must.Await(t, "every message", func() bool { return slices.Equal(slices.Compact(w.linesOf("out-*.jsonl")), sent) })
	c.signal(syscall.SIGTERM).expect(0)
	if !dies {
		sameRows(t, w.linesOf("out-*.jsonl"), sent)
	}
}

func TestCopiesShareAJetStreamDurable(t *testing.T) {
	t.Parallel()
	bus := testserver.StartNATS(t)
	js := bus.JetStream()
	makeStream(t, js, jetstream.StreamConfig{Name: "S"})
	shareOut(t, "type: nats_input, connection: {type: nats, url: "+bus.URL+"}, stream: S, durable: d, ack_wait: 1s", true, func(bodies ...string) {
		for _, body := range bodies {
			if _, err := js.Publish(t.Context(), "S", []byte(body)); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// Core NATS keeps nothing for a copy that dies.
func TestCopiesShareAQueueGroup(t *testing.T) {
	t.Parallel()
	bus := testserver.StartNATS(t)
	nc := bus.Connect()
	shareOut(t, "type: nats_input, connection: {type: nats, url: "+bus.URL+"}, subject: s, queue_group: g", false, func(bodies ...string) {
		for _, body := range bodies {
			if err := nc.Publish("s", []byte(body)); err != nil {
				t.Fatal(err)
			}
		}
		if err := nc.FlushTimeout(must.Patience); err != nil {
			t.Fatal(err)
		}
	})
}

func TestCopiesShareAnEFTLDurable(t *testing.T) {
	t.Parallel()
	feed := startEFTL(t, eftl.StandInOptions{}, "")
	shareOut(t, "type: eftl_input, connection: {type: eftl, url: '"+feed.URL()+"'}, durable: d, durable_type: shared, max_pending_acks: 200", true,
		func(bodies ...string) { publishEFTL(t, feed, bodies...) })
}

func TestCopiesOnAJMSQueue(t *testing.T) {
	t.Parallel()
	mq := testserver.StartActiveMQ(t, testserver.ActiveMQOptions{})
	input := fmt.Sprintf("type: jms_input, connection: {type: jms, url: %q, username: %s, password: %s, connect_timeout: 2s}, ",
		mq.URL, testserver.ActiveMQUser, testserver.ActiveMQPassword)
	t.Run("share it", func(t *testing.T) {
		t.Parallel()
		shareOut(t, input+"queue: shared", true, func(bodies ...string) { mq.Client().Send(t, "/queue/shared", bodies...) })
	})
	t.Run("leave a keyed job to the first", func(t *testing.T) {
		t.Parallel()
		w := newWorkspace(t)
		job := w.write("job.yaml", `components:
  in: {schema: {k: int}, `+input+`queue: keyed, stop: {rows: 20}}
  counts: {type: aggregate, from: in, group_by: [k], columns: {n: count(*)}}
  out: {type: file_output, from: counts, path: counts.jsonl}`)
		first := w.startCopy("a", job)
		first.awaitStatus(executor.StatusRunning)
		second := w.start(job, "--state", "b")
		second.waitForLog("retrying")
		mq.Client().Send(t, "/queue/keyed", slices.Repeat([]string{`{"k":1}`}, 19)...)
		second.wait().expect(1, "another copy of this job is reading /queue/keyed")
		mq.Client().Send(t, "/queue/keyed", `{"k":1}`)
		first.wait().expect(0)
		sameRows(t, w.lines("counts.jsonl"), []string{`{"k":1,"n":20}`})
	})
}
