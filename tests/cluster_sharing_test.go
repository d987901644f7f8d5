package tests

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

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

func TestAReplacedCopyWithoutADurableCountsADrop(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := w.write("job.yaml", `name: relay
state_in: bus
takeover_after: 2s
connections: {bus: {type: nats, url: "`+testserver.StartNATS(t).URL+`"}}
components:
  in: {type: nats_input, connection: bus, subject: s, schema: {n: long}}
  out: {type: discard, from: in}`)
	a := w.startCopy("a", job)
	a.awaitStatus(executor.StatusRunning)
	_ = a.cmd.Process.Signal(syscall.SIGSTOP)
	w.startCopy("b", job).awaitStatus(executor.StatusRunning)
	_ = a.cmd.Process.Signal(syscall.SIGCONT)
	a.awaitStatus(executor.StatusStandby)
	a.signal(syscall.SIGTERM).expect(3, "no durable keeps")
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
	input := fmt.Sprintf("type: jms_input, connection: {type: jms, url: %q, username: %s, password: %s}, ",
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
		w.run(job, "--state", "b").expect(1, "another copy of this job was reading /queue/keyed", "state_in")
		mq.Client().Send(t, "/queue/keyed", slices.Repeat([]string{`{"k":1}`}, 20)...)
		first.wait().expect(0)
		sameRows(t, w.lines("counts.jsonl"), []string{`{"k":1,"n":20}`})

		// A supervisor that starts the second again and again does not get it in either.
		w.run(job, "--state", "b").expect(1, "another copy of this job was reading", "--reset")
		w.run("state", job, "--state", "b", "--reset").expect(0)
		w.startCopy("b", job).awaitStatus(executor.StatusRunning)
	})
	t.Run("stand by", func(t *testing.T) {
		t.Parallel()
		standBy(t, input+"queue: standby", false, func(bodies ...string) { mq.Client().Send(t, "/queue/standby", bodies...) })
	})
}

func TestCopiesStandByOnAnEFTLDurable(t *testing.T) {
	for _, settings := range []string{"client_id: bars}, durable: d", "unique_id: true, client_id: bars}, durable: d, durable_type: shared"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			feed := startEFTL(t, eftl.StandInOptions{}, "")
			standBy(t, "type: eftl_input, connection: {type: eftl, url: '"+feed.URL()+"', "+settings, true, func(bodies ...string) { publishEFTL(t, feed, bodies...) })
		})
	}
}

// standBy has two copies of a keyed job with state_in take turns in the middle of windows, and checks each window.
func standBy(t *testing.T, input string, freezes bool, publish func(bodies ...string)) {
	t.Helper()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	job := w.write("job.yaml", `name: daily.bars
state_in: bus
takeover_after: 2s
connections: {bus: {type: nats, url: "`+bus.URL+`"}}
components:
  in: {schema: {n: long, at: string}, `+input+`}
  once: {type: dedupe, from: in, keys: [n]}
  timed: {type: map, from: once, add: {ts: cast(at as timestamp)}}
  bars: {type: aggregate, from: timed, window: {time: ts, size: 1m, lateness: 1h, idle: -1}, columns: {n: count(*)}}
  counts: {type: map, from: bars, columns: {minute: minute(window_start), n: n}}
  out: {type: nats_output, from: counts, connection: bus, subject: bars, stream: BARS, create_stream: true}`)
	sent := 0
	send := func(count int) {
		bodies := make([]string, count)
		for i := range bodies {
			bodies[i] = fmt.Sprintf(`{"n":%d,"at":%q}`, sent, time.Unix(int64(sent), 0).UTC().Format(time.RFC3339))
			sent++
		}
		publish(bodies...)
	}
	feed := func(working *jobCopy) {
		working.awaitStatus(executor.StatusRunning)
		before := working.status().Components["in"].RowsIn
		send(500)
		must.Await(t, "rows in the copy that works", func() bool { return working.status().Components["in"].RowsIn > before+100 })
	}
	a := w.startCopy("a", job)
	feed(a)
	b := w.startCopy("b", job)
	b.awaitStatus(executor.StatusStandby)
	feed(a)
	a.signal(syscall.SIGKILL)
	feed(b)
	a = w.startCopy("a", job)
	a.awaitStatus(executor.StatusStandby)
	if freezes {
		_ = b.cmd.Process.Signal(syscall.SIGSTOP)
		send(100)
		feed(a)
		_ = b.cmd.Process.Signal(syscall.SIGCONT)
		b.waitForLog("has taken over")
	}
	b.signal(syscall.SIGTERM).expect(0)
	var want []string
	for minute := range sent/60 + 1 {
		want = append(want, fmt.Sprintf(`{"minute":%d,"n":60}`, minute))
	}
	send(3600 + 60 - sent%60 + 30)
	must.Await(t, "the windows", func() bool { return len(bus.Stored("BARS")) >= len(want) })
	a.signal(syscall.SIGTERM).expect(0)
	sameRows(t, storedBars(bus), slices.Sorted(slices.Values(want)))
	expectText(t, w.run("state", job).expect(0).stdout, "stream JOBRUN_daily=2Ebars", "bytes of held rows")
}
