package eftl_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

func TestTheFourFormats(t *testing.T) {
	for settings, want := range map[string]string{
		"schema: {n: int}":             `{"n":1}`,
		"message_format: opaque":       `{"data":"AAE="}`,
		"message_format: keyed_opaque": `{"key":"k","data":"AAE="}`,
		"message_format: predefined, format_name: trade, metadata: {f: format_name}": `{"n":1,"f":"trade"}`,
	} {
		s := startServer(t, wire.StandInOptions{}, "d")
		s.publish(`{"_key":"k","_data":{"_o_":"AAE="},"n":1}`, `{"_data":"text","n":2}`)
		r := start(t, "schemas: {trade: {n: long}}\n"+s.job(reads("ftl_input", "durable: d, stop: {rows: 2}, "+settings)+rejects)).end(0)
		expect(t, settings, r.got("out")[:1], want)
		if strings.Contains(settings, "opaque") {
			expect(t, "a message of another format", r.got("bad"), `{"data":"{\"_data\":\"text\",\"n\":2}"}`)
		}
	}
}

func TestASubscriberNameStandsForDurableAndClientID(t *testing.T) {
	s := startServer(t, wire.StandInOptions{})
	must.Succeed(t, s.CreateDurable("sub", wire.Subscription{Durable: "sub"}))
	s.publish(numbered(0, 3)...)
	job := strings.Replace(s.job(reads("ftl_input", "subscriber_name: sub, schema: {n: long}, stop: {rows: 3}")), ", client_id: me", "", 1)
	expect(t, "rows", start(t, job).end(0).got("out"), numbered(0, 3)...)
}

func TestAMessageThatIsNeverConfirmedIsARejectAndBlocksNothing(t *testing.T) {
	s := startServer(t, wire.StandInOptions{Variants: wire.Variants{PendingCap: 100}}, "d")
	s.publish(numbered(0, 1000)...)
	s.publish(`{"n":}`)
	r := start(t, s.job(`
  in: {type: ftl_input, connection: feed, durable: d, ack_mode: explicit, flow_limit: 30, schema: {n: long}, stop: {rows: 1001}}
  good: {type: filter, from: in, where: n >= 500}
  done: {type: confirm, from: good}
  out: {type: collect, from: done}`+rejects)).end(0)
	expect(t, "rows", r.got("out"), numbered(500, 1000)...)
	bad := r.got("bad")
	expect(t, "rejects, and distinct ones", []int{len(bad), len(firsts(bad))}, 501, 501)
	expect(t, "first reject", bad[:1], `{"data":"{\"n\":0}"}`)
	s.awaitBacklog("d", 0)
}

func TestAnUnconfirmedMessageWaitsUntilItsRejectIsStored(t *testing.T) {
	s := startServer(t, wire.StandInOptions{}, "d")
	s.publish(numbered(0, 10)...)
	r := prepare(t, s.job(`
  in: {type: ftl_input, connection: feed, durable: d, ack_mode: explicit, schema: {n: long}}
  good: {type: filter, from: in, where: n < 9}
  done: {type: confirm, from: good}
  out: {type: collect, from: in.reject}`))
	r.gate.Lock()
	r.start()
	must.Await(t, "the reject", func() bool { return r.arrived() == 1 })
	s.awaitBacklog("d", 1)
	r.gate.Unlock()
	s.awaitBacklog("d", 0)
	r.stop(0)
}

func TestOverflowPolicies(t *testing.T) {
	for policy, kept := range map[string][]string{"discard_none": numbered(0, 101), "discard_new": numbered(0, 11), "discard_old": append(numbered(0, 1), numbered(91, 101)...)} {
		t.Run(policy, func(t *testing.T) {
			s := startServer(t, wire.StandInOptions{}, "d")
			r := prepare(t, s.job(reads("ftl_input", "durable: d, schema: {n: long}, flow_limit: 1, queue_size: 10, overflow: "+policy)))
			r.gate.Lock()
			r.start()
			s.publish(numbered(0, 1)...)
			must.Await(t, "the first row", func() bool { return r.arrived() == 1 })
			s.publish(numbered(1, 101)...)
			s.awaitBacklog("d", len(kept))
			r.gate.Unlock()
			s.awaitBacklog("d", 0)
			code := executor.ExitIncomplete
			if policy == "discard_none" {
				code = 0
			}
			expect(t, "rows", r.stop(code).got("out"), kept...)
			expect(t, "dropped", []int{int(r.report.Components["in"].Dropped)}, 101-len(kept))
		})
	}
}

// What is in process at the limit is all that a suspended input goes on to deliver.
func TestFlowLimitAndWorkersBoundWhatIsInProcess(t *testing.T) {
	for settings, want := range map[string]int{"flow_limit: 3": 3, "workers: 2, dispatchers: 1": 2} {
		s := startServer(t, wire.StandInOptions{}, "d")
		r := prepare(t, s.job(reads("ftl_input", "durable: d, schema: {n: long}, queue_size: 1, overflow: discard_new, "+settings)))
		r.gate.Lock()
		r.start()
		for n := range want {
			s.publish(numbered(n, n+1)...)
			must.Await(t, "a row", func() bool { return r.arrived() == n+1 })
		}
		// One more fits the queue, and only if it stays there is the next discarded.
		s.publish(numbered(want, want+2)...)
		s.awaitBacklog("d", want+1)
		r.Suspend()
		r.gate.Unlock()
		s.awaitSubscribers(0)
		expect(t, settings, r.stop(executor.ExitIncomplete).got("out"), numbered(0, want)...)
	}
}

func TestASequenceKeyKeepsOrderWithinEachKey(t *testing.T) {
	var sent tap
	s, target := startServer(t, wire.StandInOptions{Variants: wire.Variants{PendingCap: 500}}, "d"), startServer(t, wire.StandInOptions{OnPublish: sent.onPublish})
	s.publish(numbered(1000, 5000)...)
	start(t, s.job(fmt.Sprintf(`
  in: {type: ftl_input, connection: feed, durable: d, schema: {n: long}, sequence_key: n %% 10, stop: {rows: 4000}}
  out: {type: eftl_output, from: in, connection: {type: eftl, url: %q}}`, target.URL()))).end(0)
	byKey := func(rows []string) []string {
		slices.SortStableFunc(rows, func(a, b string) int { return int(a[len(a)-2]) - int(b[len(b)-2]) })
		return rows
	}
	expect(t, "rows by key", byKey(sent.got()), byKey(numbered(1000, 5000))...)
}

func TestAJobIDIsAColumn(t *testing.T) {
	s := startServer(t, wire.StandInOptions{}, "d")
	s.publish(numbered(0, 3)...)
	r := start(t, s.job(`
  in: {type: ftl_input, connection: feed, durable: d, schema: {n: long}, job_id: "'job-' || cast(6 / n as string)", stop: {rows: 3}}
  ids: {type: map, from: in, columns: {id: job_id}}
  out: {type: collect, from: ids}`+rejects)).end(0)
	expect(t, "rows", r.got("out"), `{"id":"job-6.0"}`, `{"id":"job-3.0"}`)
	expect(t, "rejects", r.got("bad"), `{"data":"{\"n\":0}"}`)
}

func TestTheThreeRetryDurations(t *testing.T) {
	var attempts, failures atomic.Int32
	s := startServer(t, wire.StandInOptions{OnSubscribe: func(wire.Subscription) int {
		if attempts.Add(1) <= failures.Load() {
			return wire.CodeSubscribeFailed
		}
		return 0
	}})
	run := func(duration string, failing int32) *running {
		attempts.Store(0)
		failures.Store(failing)
		return start(t, "retry_for: 1ms\n"+s.job(reads("ftl_input", "stop: {after: 1ms}, retry_duration: "+duration)))
	}
	run("0s", 1).fails("could not make the subscription")
	expect(t, "attempts without retry", []int32{attempts.Load()}, 1)
	run("-1", 3).end(0)
	run("1m", 2).end(0)
	run("100ms", 1000).fails("gave up")
}
