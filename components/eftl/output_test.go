package eftl_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jobrun/jobrun/executor"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// tap keeps the messages that a stand-in accepts.
type tap struct {
	// refuse, if set, is given the number of each attempt to publish, and may return an error code.
	refuse func(attempt int) int

	mu       sync.Mutex
	attempts int
	bodies   []string
}

func (p *tap) onPublish(body []byte) (code int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.attempts++; p.refuse != nil {
		code = p.refuse(p.attempts)
	}
	if code == 0 {
		p.bodies = append(p.bodies, string(body))
	}
	return code
}

func (p *tap) got() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.bodies)
}

func writes(rows int, columns string) string {
	return fmt.Sprintf("\n  make: {type: generate, rows: %d, columns: %s}\n  in: {type: eftl_output, from: make, connection: feed}", rows, columns)
}

func TestEveryTypeGoesOutAndComesBack(t *testing.T) {
	const columns = "{b: boolean, i: int, l: long, d: double, s: string, t: timestamp, o: bytes, m: {x: long}, none: string, " +
		"bs: list<boolean>, is: list<int>, ls: list<long>, ds: list<double>, ss: list<string>, ts: list<timestamp>, ms: [{x: long}]}"
	const row = `{"b":true,"i":-7,"l":9007199254740993,"d":2.0,"s":"é\"😀","t":"2023-11-14T22:13:20.123Z","o":"AAH+/w==","m":{"x":1},"none":null,` +
		`"bs":[true,false],"is":[1],"ls":[-9223372036854775808],"ds":[1.5,"NaN"],"ss":[],"ts":["1969-12-31T23:59:59.999Z"],"ms":[{"x":2}]}`
	const message = `{"b":1,"i":-7,"l":9007199254740993,"d":{"_d_":2.0},"s":"é\"😀","t":{"_m_":1700000000123},"o":{"_o_":"AAH+/w=="},"m":{"x":1},` +
		`"bs":[1,0],"is":[1],"ls":[-9223372036854775808],"ds":[{"_d_":1.5},{"_d_":"NaN"}],"ss":[],"ts":[{"_m_":-1}],"ms":[{"x":2}]}`
	var sent tap
	s := startServer(t, wire.StandInOptions{OnPublish: sent.onPublish})
	r := start(t, s.job(reads("eftl_input", "stop: {rows: 1}, schema: "+columns)+
		"\n  rows: {type: feeder, schema: "+columns+"}\n  send: {type: eftl_output, from: rows, connection: feed}"))
	r.feed <- row
	close(r.feed)
	expect(t, "row", r.end(0).got("out"), row)
	expect(t, "message", sent.got(), message)
}

func TestPublishingSurvivesACutUnderAnyVariant(t *testing.T) {
	for name, variant := range variants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var s server
			ready := make(chan struct{})
			sent := tap{refuse: func(attempt int) int {
				if <-ready; attempt == 1500 {
					s.Cut()
				}
				return 0
			}}
			s = startServer(t, wire.StandInOptions{Variants: variant, OnPublish: sent.onPublish}, "d")
			close(ready)
			start(t, s.job(writes(3000, "{n: n}"))).end(0)
			stored, _ := s.Backlog("d")
			r := start(t, s.job(reads("eftl_input", fmt.Sprintf("durable: d, schema: {n: long}, stop: {rows: %d}", stored))))
			expect(t, "messages", firsts(r.end(0).got("out")), numbered(0, 3000)...)
		})
	}
}

func TestAFailedPublishIsRetriedAndAForbiddenOneIsFinal(t *testing.T) {
	sent := tap{refuse: func(attempt int) int {
		return map[int]int{4: wire.CodePublishFailed, 9: wire.CodePublishDisallowed}[attempt]
	}}
	s := startServer(t, wire.StandInOptions{OnPublish: sent.onPublish})
	start(t, s.job(writes(5, "{n: n}"))).end(0)
	expect(t, "messages", sent.got(), slices.Concat(numbered(0, 3), numbered(4, 5), numbered(3, 5))...)
	start(t, s.job(writes(5, "{n: n}"))).fails("may not publish")
}

func TestAMessageOverTheLimitIsAReject(t *testing.T) {
	var sent tap
	s := startServer(t, wire.StandInOptions{MaxSize: 200, OnPublish: sent.onPublish})
	columns := fmt.Sprintf(`{n: n, s: "case when n = 50 then '%s' end"}`, strings.Repeat("x", 200))
	r := start(t, s.job(writes(100, columns)+"\n  bad: {type: collect, from: in.reject}")).end(0)
	expect(t, "messages", sent.got(), append(numbered(0, 50), numbered(51, 100)...)...)
	if bad := r.got("bad"); len(bad) != 1 || !strings.Contains(bad[0], "takes at most") {
		t.Errorf("the rejects are %s", bad)
	}
}

// The manual says that this cannot be detected; it must at least not hang the job.
func TestAChannelThatDiscardsLooksLikeSuccess(t *testing.T) {
	s := startServer(t, wire.StandInOptions{Variants: wire.Variants{DiscardPublishes: true}}, "d")
	start(t, s.job(writes(5, "{n: n}"))).end(executor.ExitOK)
	s.awaitBacklog("d", 0)
}

func TestEmbeddedConnectionsShareOneEndpoint(t *testing.T) {
	r := start(t, `
components:
  make: {type: generate, rows: 20000, columns: {n: n}}
  send: {type: eftl_output, from: make, connection: {type: eftl, url: embedded}}
  in: {type: eftl_input, connection: {type: eftl, url: embedded}, schema: {n: long}, stop: {rows: 20000}}
  out: {type: collect, from: in}`).end(0)
	expect(t, "rows", r.got("out"), numbered(0, 20000)...)
	expect(t, "notices", []int{strings.Count(r.log.String(), "in-memory stand-in")}, 1)
}
