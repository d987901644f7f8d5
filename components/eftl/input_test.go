package eftl_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// reads returns the components of a job that collects one input.
func reads(kind, settings string) string {
	return fmt.Sprintf("\n  in: {type: %s, connection: feed, %s}\n  out: {type: collect, from: in}", kind, settings)
}

const rejects = "\n  why: {type: map, from: in.reject, columns: {data: data}}\n  bad: {type: collect, from: why}"

var variants = map[string]wire.Variants{
	"usual":                 {},
	"gaps":                  {SeqGaps: true},
	"ack covers connection": {AckCoversConnection: true},
	"renumber":              {Renumber: true},
	"never resume":          {NeverResume: true},
	"forward repeats":       {ForwardRepeats: true},
	"protocol 0":            {Protocol0: true},
	"silent cap":            {PendingCap: 100, NumberAll: true},
	"durables by name":      {DurablesByName: true},
	"oversize as error":     {OversizeAsError: true, Lenient: true},
	"no store ids":          {NoStoreIDs: true},
}

func TestADurableLosesNothingUnderAnyVariant(t *testing.T) {
	for name, variant := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, wire.StandInOptions{Variants: variant}, "d")
			r := start(t, s.job(reads("eftl_input", "durable: d, schema: {n: long}")))
			for round, fault := range []func(){s.Cut, func() { s.Restart(1012) }, func() { s.Restart(1001) }} {
				// The fault comes while rows wait for the sink, so their acks are stale.
				r.gate.Lock()
				before := r.arrived()
				s.publish(numbered(round*1000, (round+1)*1000)...)
				must.Await(t, "rows in flight", func() bool { return r.arrived() > before })
				fault()
				r.gate.Unlock()
				s.awaitBacklog("d", 0)
			}
			expect(t, "rows", firsts(r.stop(0).got("out")), numbered(0, 3000)...)
			s.awaitBacklog("d", 0)
		})
	}
}

func TestAnOutageWithoutADurableIsResumedOrCounted(t *testing.T) {
	for name, code := range map[string]int{"usual": 0, "renumber": 0, "never resume": executor.ExitIncomplete} {
		t.Run(name, func(t *testing.T) {
			back := make(chan struct{})
			var logins atomic.Int32
			s := startServer(t, wire.StandInOptions{Variants: variants[name], OnFrame: func(text []byte) {
				if strings.HasPrefix(string(text), `{"op":1,`) && logins.Add(1) > 1 {
					<-back
				}
			}})
			r := start(t, s.job(reads("eftl_input", "schema: {n: long}")))
			s.awaitSubscribers(1)
			s.publish(numbered(0, 5)...)
			r.await("out", 5)
			s.Cut()
			s.awaitSubscribers(0)
			s.publish(numbered(5, 10)...)
			close(back)
			s.awaitSubscribers(1)
			s.publish(numbered(10, 11)...)
			r.awaitRow("out", `{"n":10}`)
			if r.stop(code); code == 0 {
				expect(t, "rows", firsts(r.got("out")), numbered(0, 11)...)
			}
		})
	}
}

func TestTheNextRunGoesOnWhereOneStopped(t *testing.T) {
	for _, name := range []string{"usual", "protocol 0", "silent cap"} {
		s := startServer(t, wire.StandInOptions{Variants: variants[name]}, "d")
		s.publish(numbered(0, 1000)...)
		job := s.job(reads("eftl_input", "durable: d, schema: {n: long}, stop: {rows: 350}"))
		expect(t, "first run", start(t, job).end(0).got("out"), numbered(0, 350)...)
		expect(t, "second run", start(t, job).end(0).got("out"), numbered(350, 700)...)
		s.awaitBacklog("d", 300)
	}
}

func TestNothingIsAcknowledgedBeforeTheSinkConfirms(t *testing.T) {
	s := startServer(t, wire.StandInOptions{}, "d")
	s.publish(numbered(0, 10)...)
	r := prepare(t, s.job(reads("eftl_input", "durable: d, schema: {n: long}")))
	r.gate.Lock()
	r.start()
	must.Await(t, "rows in flight", func() bool { return r.arrived() == 10 })
	// The server reads a connection's frames in order, so any early ack has been seen once the client is gone.
	s.Restart(1012)
	s.awaitSubscribers(0)
	backlog, _ := s.Backlog("d")
	r.gate.Unlock()
	expect(t, "backlog", []int{backlog}, 10)
	s.awaitBacklog("d", 0)
	r.stop(0)
}

func TestMembersOfASharedDurableDivideItsMessages(t *testing.T) {
	s := startServer(t, wire.StandInOptions{})
	job := strings.Replace(s.job(reads("eftl_input", "durable: d, durable_type: shared, max_pending_acks: 10, schema: {n: long}")), "me}", "me, unique_id: true}", 1)
	slow, fast := prepare(t, job), start(t, job)
	slow.gate.Lock()
	slow.start()
	s.awaitSubscribers(2)
	published := 0
	must.Await(t, "a share for the slow member", func() bool {
		s.publish(numbered(published, published+50)...)
		published += 50
		return slow.arrived() == 10
	})
	fast.await("out", published-10)
	slow.gate.Unlock()
	s.awaitBacklog("d", 0)
	all := append(slow.stop(0).got("out"), fast.stop(0).got("out")...)
	expect(t, "rows, and distinct rows", []int{len(all), len(firsts(all))}, published, published)
}

func TestALastValueDurableStartsWithTheLatest(t *testing.T) {
	s := startServer(t, wire.StandInOptions{})
	job := s.job(reads("eftl_input", "matcher: {k: a}, durable: d, durable_type: last_value, durable_key: k, schema: {n: long}"))
	first := start(t, job)
	s.awaitSubscribers(1)
	first.stop(0)
	s.publish(`{"k":"a","n":1}`, `{"k":"a","n":2}`, `{"k":"b","n":3}`)
	second := start(t, job)
	s.awaitSubscribers(1)
	s.publish(`{"k":"a","n":4}`)
	expect(t, "rows", second.await("out", 2), `{"n":2}`, `{"n":4}`)
	second.stop(0)
}

func TestSetNullNullsAWrongTypeAndAMalformedMessageIsAReject(t *testing.T) {
	s := startServer(t, wire.StandInOptions{}, "d")
	deep := strings.Repeat(`{"x":`, 200) + "1" + strings.Repeat("}", 200)
	s.publish(`{"n":"one","b":1}`, `{"n":01x}`, `[]`, deep, `{"n":{`, `{"n":2,"b":7,"other":3}`)
	r := start(t, s.job(reads("eftl_input", "on_mismatch: set_null, durable: d, schema: {n: long, b: boolean}, metadata: {id: store_id, times: delivery_count}, stop: {rows: 6}")+rejects))
	r.end(executor.ExitIncomplete)
	expect(t, "rows", r.got("out"), `{"n":null,"b":true,"id":1,"times":1}`, `{"n":2,"b":false,"id":6,"times":1}`)
	counts := r.report.Components["in"]
	expect(t, "nulled and rejected", []int64{counts.Nulled, counts.Rejected}, 1, 4)
	expect(t, "first reject", r.got("bad")[:1], `{"data":"{\"n\":01x}"}`)
	s.awaitBacklog("d", 0)
}

func TestWithoutASchemaThePayloadIsPlainJSON(t *testing.T) {
	s := startServer(t, wire.StandInOptions{}, "d")
	s.publish(`{"id":9007199254740993, "p":{"_d_":2},"t":[{ "_m_" : 1700000000123 }],"o":{"_o_":"AAE="},"x":{"_d_":"NaN"},"s":"{\"_d_\": 1}","m":{"_user":"u"}}`,
		`{"a":tru}`, "{\"a\":\"\xff\"}", `{}`)
	r := start(t, s.job(reads("eftl_input", "durable: d, stop: {rows: 4}")+rejects)).end(0)
	const plain = `{"id":9007199254740993,"p":2.0,"t":["2023-11-14T22:13:20.123Z"],"o":"AAE=","x":"NaN","s":"{\"_d_\": 1}","m":{"_user":"u"}}`
	expect(t, "rows", r.got("out"), fmt.Sprintf(`{"payload":%q}`, plain), `{"payload":"{}"}`)
	expect(t, "rejects", []int{len(r.got("bad"))}, 2)
}

func TestTheLoginCarriesTheSettings(t *testing.T) {
	certs := testserver.NewCerts(t)
	var mu sync.Mutex
	var frames []string
	s := startServer(t, wire.StandInOptions{Password: "key-canary", TLS: certs.ServerConfig(false), OnFrame: func(text []byte) {
		mu.Lock()
		defer mu.Unlock()
		frames = append(frames, string(text))
	}})
	down := fmt.Sprintf("wss://127.0.0.1:%d/channel", testserver.FreePort(t))
	job := func(settings string) string {
		return fmt.Sprintf("connections:\n  feed: {type: eftl, url: [%q, %q], %s}\ncomponents:%s", down, down+"|"+s.URL(), settings, reads("eftl_input", "stop: {after: 1ms}"))
	}
	trust := fmt.Sprintf("tls: {truststore: %q}, ", certs.CA.PEM)
	start(t, job(trust+"auth_key: key-canary, client_id: base, unique_id: true, notification_token: push")).end(0)
	mu.Lock()
	login := frames[0]
	mu.Unlock()
	_, id, _ := strings.Cut(login, `"client_id":"base`)
	if strings.Index(id, `"`) != 36 || !strings.Contains(login, `"notification_token":"push"`) || !strings.Contains(login, `"max_pending_acks":16384`) {
		t.Errorf("the login is %s", login)
	}

	start(t, job("auth_key: key-canary")).fails("tls.truststore")
	// With tls, a ws:// URL does not send the key in the clear.
	plain := startServer(t, wire.StandInOptions{})
	start(t, strings.Replace(job(trust+"auth_key: key-canary"), s.URL(), plain.URL(), 1)).fails("does not offer it")
	wrong := start(t, job(trust+"auth_key: other-canary"))
	wrong.fails("refused the login")
	if text := wrong.err.Error() + wrong.log.String(); strings.Contains(text, "canary") {
		t.Errorf("a secret shows in %s", text)
	}
}

func TestReconnectAttemptsAreCounted(t *testing.T) {
	job := fmt.Sprintf("connections:\n  feed: {type: eftl, url: 'ws://u:canary@127.0.0.1:%d/c', reconnect_attempts: 2, reconnect_max_delay: 5ms}\ncomponents:%s",
		testserver.FreePort(t), reads("eftl_input", "matcher: {}"))
	r := start(t, job)
	r.fails("3 attempts")
	if text := r.err.Error() + r.log.String(); strings.Contains(text, "canary") {
		t.Errorf("a secret shows in %s", text)
	}
}

func TestADisplacedClientFails(t *testing.T) {
	s := startServer(t, wire.StandInOptions{})
	job := s.job(reads("eftl_input", "matcher: {}"))
	first := start(t, job)
	first.awaitStart()
	second := start(t, job)
	first.fails("another client logged in")
	s.awaitSubscribers(1)
	second.stop(0)
}

func TestCheckRefuses(t *testing.T) {
	const feed = "connections:\n  feed: {type: eftl, url: 'ws://127.0.0.1:1/c'%s}\ncomponents:"
	named, anonymous := fmt.Sprintf(feed, ", client_id: me"), fmt.Sprintf(feed, "")
	for _, c := range []struct{ job, want string }{
		{named + reads("eftl_input", "matcher: {price: 1.5}"), "must be a string, a whole number"},
		{named + reads("eftl_input", `matcher: '["a"]'`), "matcher"},
		{anonymous + reads("eftl_input", "durable: d"), "belongs to a client id"},
		{fmt.Sprintf(feed, ", client_id: me, unique_id: true") + reads("eftl_input", "durable: d"), "belongs to a client id"},
		{named + reads("eftl_input", "durable_type: shared"), "needs the name of a durable"},
		{named + reads("eftl_input", "durable: d, durable_type: last_value"), "needs a durable key"},
		{named + reads("eftl_input", "durable: d, durable_type: last_value, durable_key: k, matcher: {k: true}"), "one string value"},
		{named + reads("eftl_input", "connect_on_startup: false"), "would never read"},
		{named + reads("eftl_input", "control: again") + "\n  again: {type: map, from: in.status, columns: {command: action}}", "cannot steer itself"},
		{named + reads("eftl_input", "stop: drained"), "does not tell"},
		{named + reads("eftl_input", "schema: {a: list<list<int>>}"), "cannot carry"},
		{named + reads("eftl_input", "metadata: {a: sequenc}"), "sequence"},
		{named + reads("eftl_input", "control: c") + "\n  c: {type: feeder, schema: {order: string}}", "named command"},
		{named + reads("eftl_input", "durable: a") + "\n  two: {type: ftl_input, connection: feed}\n  end: {type: discard, from: two}", "same client id"},
		{named + "\n  in: {type: feeder, schema: {a: list<list<int>>}}\n  out: {type: eftl_output, from: in, connection: feed}", "cannot carry"},
		{fmt.Sprintf(feed, ", password: a, auth_key: b") + reads("eftl_input", "matcher: {}"), "only one of"},
		{strings.Replace(named, "ws:", "tcp:", 1) + reads("eftl_input", "durable: d"), "ws://host:8585/channel"},
		{named + reads("ftl_input", "ack_mode: explicit"), "needs a confirm"},
		{named + reads("eftl_input", "matcher: {}") + "\n  ok: {type: confirm, from: in}", "rows of an ftl_input"},
		{named + reads("ftl_input", "overflow: discard_old"), "needs a queue_size"},
		{named + reads("ftl_input", "message_format: predefined"), "needs format_name"},
		{named + reads("ftl_input", "message_format: predefined, format_name: trade"), "cannot read the realm's formats"},
		{named + reads("ftl_input", "message_format: opaque, schema: {a: int}"), "its own columns"},
	} {
		if _, err := load(t, c.job); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngave %v, want %q", c.job, err, c.want)
		}
	}
}

func TestMessagesAreReadWhileStatusRowsAreUnconfirmed(t *testing.T) {
	s := startServer(t, wire.StandInOptions{}, "d")
	s.publish(numbered(0, 3)...)
	r := prepare(t, s.job(`
  in: {type: eftl_input, connection: feed, durable: d, schema: {n: long}}
  out: {type: collect, from: [statuses, in]}
  statuses: {type: map, from: in.status, columns: {n: "cast(-1 as long)"}}`))
	r.gate.Lock()
	r.start()
	must.Await(t, "the messages to be read", func() bool { return r.arrived() > 2 })
	r.gate.Unlock()
	r.stop(0)
}

func TestInputsWithUniqueIDsKeepDifferentOnesWhenCopiesTakeTurns(t *testing.T) {
	s := startServer(t, wire.StandInOptions{})
	r := prepare(t, fmt.Sprintf(`connections: {feed: {type: eftl, url: %q, client_id: me, unique_id: true}}
components:
  one: {type: eftl_input, connection: feed, durable: a, durable_type: shared, schema: {n: long}}
  two: {type: eftl_input, connection: feed, durable: b, durable_type: shared, schema: {n: long}}
  out: {type: collect, from: [one, two]}`, s.URL()))
	for _, source := range r.Graph().Sources {
		source.Component.(cluster.Owner).Own(0)
	}
	r.start().awaitStart()
	s.publish(numbered(0, 1)...)
	r.await("out", 2)
	r.stop(0)
}

func TestARenamedInputKeepsTheClientIDOfAllCopies(t *testing.T) {
	s, state := startServer(t, wire.StandInOptions{}), t.TempDir()
	run := func(name, settings string) *running {
		r, err := loadIn(t, state, fmt.Sprintf(`name: j
connections: {feed: {type: eftl, url: %q}}
components:
  command: {type: generate, rows: 1, columns: {command: "'Connect'"}}
  %s: {type: eftl_input, connection: feed, control: command, connect_on_startup: false, durable: d, schema: {n: long}, %s}
  out: {type: collect, from: %[2]s}
  statuses: {type: collect, from: %[2]s.status}`, s.URL(), name, settings))
		must.Succeed(t, err)
		for _, source := range r.Graph().Sources {
			if owner, ok := source.Component.(cluster.Owner); ok {
				owner.Own(0)
			}
		}
		return r.start()
	}
	first := run("in", "")
	first.await("statuses", 2)
	first.stop(0)
	for n, settings := range []string{"was: in, stop: {rows: 1}", "stop: {rows: 1}"} {
		s.publish(numbered(n, n+1)...)
		expect(t, "rows", run("orders", settings).end(0).got("out"), fmt.Sprintf(`{"n":%d}`, n))
	}
}

func TestAnEditedMatcherIsRefusedAndCostsNoMessage(t *testing.T) {
	s, state := startServer(t, wire.StandInOptions{}), t.TempDir()
	run := func(settings string) *running {
		r, err := loadIn(t, state, "name: j\n"+s.job(reads("eftl_input", "schema: {n: long}, "+settings)))
		must.Succeed(t, err)
		return r.start()
	}
	run("durable: d, matcher: {n: 1}, stop: {after: 1ms}").end(0)
	s.publish(numbered(0, 2)...)
	run("durable: d, matcher: {n: 2}, stop: {after: 1ms}").fails("give durable a new name")
	run("durable: d, stop: {after: 1ms}").fails("give durable a new name")
	run("durable: e, stop: {after: 1ms}").end(0)
	expect(t, "rows", run("durable: d, matcher: {n: 1}, stop: {rows: 1}").end(0).got("out"), `{"n":1}`)
}
