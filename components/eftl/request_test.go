package eftl_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

func TestOneJobAnswersAnothersRequestsOnItsEmbeddedPort(t *testing.T) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	port := listener.Addr().(*net.TCPAddr).Port
	must.Succeed(t, listener.Close())
	service := start(t, fmt.Sprintf(`
connections:
  feed: {type: eftl, url: embedded, port: %d, auth_key: sesame}
components:
  in: {type: eftl_input, connection: feed, durable_type: none, schema: {n: long, hidden: long, sent: timestamp}, metadata: {to: reply}}
  some: {type: filter, from: in, where: n != 1 and hidden is null and sent <= now()}
  half: {type: map, from: some, add: {half: n / 2}}
  answer: {type: eftl_output, from: half, connection: feed, in_reply_to: "{{to}}", columns: half}`, port))
	service.awaitStart()
	const asker = `
connections:
  feed: {type: eftl, url: "ws://127.0.0.1:%d/channel", auth_key: %s}
components:
  rows: {type: generate, rows: 4, columns: {n: n, hidden: 1, sent: now()}}
  ask: {type: request, from: rows, connection: feed, drop: hidden, timeout: 2s, schema: {half: double}}
  few: {type: map, from: ask, columns: [n, half]}
  out: {type: collect, from: few}
  bad: {type: collect, from: ask.reject}`
	r := start(t, fmt.Sprintf(asker, port, "sesame")).end(0)
	expect(t, "rows", r.got("out"), `{"n":0,"half":0.0}`, `{"n":2,"half":1.0}`, `{"n":3,"half":1.5}`)
	if bad := r.got("bad"); len(bad) != 1 || !strings.Contains(bad[0], "no reply came") {
		t.Errorf("the rejects are %q", bad)
	}
	start(t, fmt.Sprintf(asker, port, "wrong")).fails("refused the login")
	service.stop(0)
}

func TestTheClockCanBeSentAndABadReplyAddressIsAReject(t *testing.T) {
	s := startServer(t, wire.StandInOptions{})
	r := start(t, s.job(`
  rows: {type: generate, rows: 2, columns: {sent: now(), run: run_time(), to: "case when n = 0 then 'nowhere' end"}}
  publish: {type: eftl_output, from: rows, connection: feed}
  answer: {type: eftl_output, from: rows, connection: feed, in_reply_to: "{{to}}"}
  bad: {type: collect, from: answer.reject}`)).end(0)
	bad := r.got("bad")
	if r.report.Components["publish"].RowsOut != 2 || len(bad) != 2 || !strings.Contains(bad[0], "not the reply") || !strings.Contains(bad[1], "null") {
		t.Errorf("%d rows were published, and the rejects are %q", r.report.Components["publish"].RowsOut, bad)
	}
}

func TestTheAdaptersSpellingOfALastValueDurable(t *testing.T) {
	s := startServer(t, wire.StandInOptions{})
	latest := wire.Subscription{Durable: "d", Type: wire.LastValue, Key: "k", Matcher: `{"k":"a"}`}
	must.Succeed(t, s.CreateDurable("me", latest))
	s.publish(`{"k":"a","n":1}`, `{"k":"a","n":2}`)
	r := start(t, s.job(`
  in: {type: eftl_input, connection: feed, durable: d, durable_type: last-value, durable_key: k, matcher: {k: a}, schema: {n: long}, stop: {rows: 1}}
  out: {type: collect, from: in}`)).end(0)
	expect(t, "rows", r.got("out"), `{"n":2}`)
}
