package eftl_test

import (
	"fmt"
	"strings"
	"testing"

	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

const unreachable = "name: j\nconnections:\n  feed: {type: eftl, url: 'ws://127.0.0.1:1/c'}\ncomponents:"

// checks expects a refusal that has the phrase, or else none at all.
func checks(t *testing.T, job, phrase string, refused bool) {
	t.Helper()
	if _, err := load(t, job); refused != (err != nil) || refused && !strings.Contains(err.Error(), phrase) {
		t.Errorf("%s\ngave %v", job, err)
	}
}

func TestAJobThatMustReadItsOwnMessagesIsRefused(t *testing.T) {
	for _, c := range []struct {
		matcher, between, output string
		loops                    bool
	}{
		{"{}", "", "from: in, connection: feed", true},
		{"{}", "", "from: in, connection: {type: eftl, url: 'ws://u@127.0.0.1:1/c?clientId=x'}", true},
		{"{kind: order}", "", "from: in, connection: feed", true},
		{"{seen: false}", "type: map, from: in, add: {m: n}", "from: mid, connection: feed", true},
		{"{}", "", "from: in, connection: {type: eftl, url: 'ws://127.0.0.1:1/other'}", false},
		{"{other: order}", "", "from: in, connection: feed", false},
		{"{seen: false}", "type: map, from: in, add: {seen: 1}", "from: mid, connection: feed", false},
		{"{kind: order}", `type: map, from: in, columns: {kind: "'total'"}`, "from: mid, connection: feed", false},
		{"{}", "type: filter, from: in, where: n < 3", "from: mid, connection: feed", false},
		{"{}", "type: discard, from: in", "from: in.status, connection: feed", false},
	} {
		job := fmt.Sprintf(`%s
  in: {type: eftl_input, connection: feed, matcher: %s, schema: {kind: string, n: long}}
  out: {type: eftl_output, %s}`, unreachable, c.matcher, c.output)
		if c.between != "" {
			job += "\n  mid: {" + c.between + "}"
		}
		checks(t, job, "go round for ever", c.loops)
	}
}

func TestConfirmIsRefusedBehindAStepThatHoldsRows(t *testing.T) {
	for step, holds := range map[string]bool{
		"type: sort, by: n": true,
		"type: aggregate, group_by: n, columns: {c: count(*)}":                     true,
		"type: aggregate, window: {time: ts, size: 1m}, columns: {c: count(*)}":    true,
		"type: join, with: in, keys: n, time: ts, within: 1m, columns: {other: n}": true,
		"type: dedupe, keys: n": false,
	} {
		job := fmt.Sprintf(`%s
  in: {type: ftl_input, connection: feed, ack_mode: explicit, schema: {n: long, ts: timestamp}, stop: {rows: 1}}
  step: {from: in, %s}
  done: {type: confirm, from: step}`, unreachable, step)
		checks(t, job, "put confirm before step", holds)
		checks(t, strings.Replace(job, "explicit", "auto", 1), "", false)
	}
}

func TestRowsThatAreConfirmedAndThenSortedAreNoRejects(t *testing.T) {
	s := startServer(t, wire.StandInOptions{}, "d")
	s.publish(`{"n":1}`, `{"n":0}`)
	r := start(t, "name: j\nsingle_copy: true\n"+s.job(`
  in: {type: ftl_input, connection: feed, durable: d, ack_mode: explicit, schema: {n: long}, stop: {rows: 2}}
  done: {type: confirm, from: in}
  sorted: {type: sort, from: done, by: n}
  out: {type: collect, from: sorted}`+rejects)).end(0)
	expect(t, "rows", r.got("out"), numbered(0, 2)...)
	expect(t, "rejects", r.got("bad"))
}
