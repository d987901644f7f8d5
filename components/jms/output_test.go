package jms_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-stomp/stomp/v3"

	"github.com/jobrun/jobrun/internal/testserver"
)

func TestOrderHoldsAcrossConnectionsAndARestart(t *testing.T) {
	const rows = 10_000
	mq := broker(t)
	f := newFolder(t, mq.URL)
	report := f.start("", numbers(rows), toQueue).succeeds()
	if opened := report.Connections["mq"].MaxOpen; opened < 2 {
		t.Fatalf("only %d connection was used", opened)
	}
	mq.Restart(t)
	equal(t, mq.Client().Drain(t, f.queue()), numbered(0, rows))
}

func TestWaitingConsumersSeeTheOrderOfCommits(t *testing.T) {
	const rows = 7000
	for kind, durable := range map[string]string{"queue": "", "topic": ", durable: d"} {
		f := newFolder(t, broker(t).URL)
		reader := f.start(`client_id: "${q}"`, fmt.Sprintf(`in: {type: jms_input, connection: mq, %s: "${q}", schema: {n: long}, stop: {rows: %d}%s}`, kind, rows, durable), toFile)
		f.start("", numbers(rows), `out: {type: jms_output, from: rows, connection: mq, `+kind+`: "${q}"}`).succeeds()
		reader.succeeds()
		equal(t, f.lines("out.jsonl"), numbered(0, rows))
	}
}

func TestSmallestPoolKeepsOrder(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	report := f.start("pool: {max_total: 1}", numbers(5000), toQueue).succeeds()
	if open := report.Connections["mq"].MaxOpen; open > 4 {
		t.Fatalf("4 executors had %d connections", open)
	}
	equal(t, broker(t).Client().Drain(t, f.queue()), numbered(0, 5000))
}

func TestRowsCannotChangeDestinationOrHeaders(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	f.write("in.jsonl", `{"to":"a","h":"x"}`, `{"to":"a,b"}`, `{"to":"*"}`, `{"to":">"}`, `{"to":"a.b"}`, `{"to":"a?x=1"}`, `{"to":"a "}`, `{"to":""}`, `{}`,
		`{"to":"a\nb"}`, `{"to":"a","h":"x\npriority:9"}`, `{"to":"a","h":"😀"}`, `{"to":"a","h":"`+strings.Repeat(":", 5001)+`"}`, `{"to":"a","p":10}`,
		`{"to":"b","h":"`+strings.Repeat(":", 5000)+`"}`)
	f.start("", `rows: {type: file_input, path: in.jsonl, schema: {to: string, h: string, p: int}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "${q}.{{to}}", headers: {h: "{{h}}"}, priority: "{{p}}"}`, saveFails).succeeds()
	containEach(t, f.lines("bad.jsonl"), "a list", "wildcard", "wildcard", "has a dot", "options", "a space", "is empty", "is null",
		"line break", "line break", "emoji", "over the limit", "from 0 to 9")
	containEach(t, broker(t).Client().Drain(t, f.queue()+".a"), `"h":"x"`)
	containEach(t, broker(t).Client().Drain(t, f.queue()+".b"), `"to":"b"`)
}

func TestARowMayNameAWholeQueueButNoTopic(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	q := f.queue()
	f.write("in.jsonl", `{"to":"`+q+`.a"}`, `{"to":"/queue/`+q+`.a"}`, `{"to":"/topic/`+q+`"}`)
	f.start("", `rows: {type: file_input, path: in.jsonl, schema: {to: string}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "{{to}}"}`, saveFails).succeeds()
	containEach(t, f.lines("bad.jsonl"), "is not a queue")
	containEach(t, broker(t).Client().Drain(t, q+".a"), `:"`+q, `:"/queue/`)
}

func TestMessagesOverTheBrokersLimitAreRejected(t *testing.T) {
	for _, body := range []string{"text", "bytes"} {
		f := newFolder(t, "stomp://"+broker(t).LimitedAddr)
		var all, rows []string
		for n := range 100 {
			rows = append(rows, fmt.Sprintf(`{"s":"%d"}`, n))
			if all = append(all, rows[n]); n%10 == 5 {
				all = append(all, `{"s":"`+strings.Repeat("x", testserver.ActiveMQLimit+n)+`"}`)
			}
		}
		f.write("in.jsonl", all...)
		report := f.start("", `rows: {type: file_input, path: in.jsonl, schema: {s: string}}`,
			`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", body: `+body+`}`, saveFails).succeeds()
		containEach(t, f.lines("bad.jsonl"), slices.Repeat([]string{"too large"}, 10)...)
		if retries := report.Components["out"].Retries; retries > 4 {
			t.Errorf("finding the limit took %d retries", retries)
		}
		equal(t, broker(t).Client().Drain(t, f.queue()), rows)
	}
}

const asGuest = `username: ` + testserver.ActiveMQGuest + `, password: "${password}"`

func TestForbiddenDestinations(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	f.start(asGuest, numbers(3), toQueue).fails("not authorized")

	f.write("in.jsonl", `{"to":"open"}`, `{"to":"closed"}`, `{"to":"open"}`)
	f.start(asGuest, `rows: {type: file_input, path: in.jsonl, schema: {to: string}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "{{to}}.${q}"}`, saveFails).succeeds()
	containEach(t, f.lines("bad.jsonl"), "not authorized")
	containEach(t, broker(t).Client().Drain(t, "open."+f.queue()), "open", "open")
}

func TestAQueueSmallerThanABatch(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	f.params["q"] = "tiny." + f.queue()
	reader := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}}`, toFile)
	f.start("response_timeout: 2s, heart_beat: 500ms", numbers(500),
		`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", delivery: non_persistent}`).succeeds()
	f.awaitSaved(reader, numbered(0, 500))
}

func TestRawMessagesMadeByAJob(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	f.write("in.jsonl", `{"message":{"text":"a","priority":2,"reply_to":"back","correlation_id":"own","properties":{"size":3}}}`,
		`{"message":{"text":"a","bytes":"AA=="}}`, `{"message":null}`, `{"message":{"text":"a","reply_to":"x,y"}}`)
	f.start("", `rows: {type: file_input, path: in.jsonl, schema: {message: {text: string, bytes: bytes, priority: int, reply_to: string, correlation_id: string, properties: {size: int}}}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", mode: raw, correlation_id: set}`, saveFails).succeeds()
	containEach(t, f.lines("bad.jsonl"), "both text and bytes", "neither text nor bytes", "a list")
	var got []string
	broker(t).Client().Each(t, f.queue(), func(m *stomp.Message) {
		for _, name := range []string{"priority", "reply-to", "correlation-id", "size", "persistent"} {
			got = append(got, m.Header.Get(name))
		}
	})
	equal(t, got, []string{"2", "/queue/back", "set", "3", "true"})
}

func TestEmbeddedEndpointConfirms(t *testing.T) {
	if sent := newFolder(t, "embedded").start("", numbers(5000), toQueue).succeeds().Components["out"].RowsOut; sent != 5000 {
		t.Fatalf("%d rows were confirmed", sent)
	}
}
