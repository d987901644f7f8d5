package jms_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/go-stomp/stomp/v3"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestRabbitMQ(t *testing.T) {
	mq := testserver.StartRabbitMQ(t)
	client, url := mq.Client(), "stomp://"+mq.Addr
	restart := func(t *testing.T) { mq.Restart(t) }

	t.Run("replies", func(t *testing.T) { getsReplies(t, stompPort(client)) })
	t.Run("requests", func(t *testing.T) { answersRequests(t, stompPort(client)) })
	t.Run("a list of queues", func(t *testing.T) { readsAListOfQueues(t, stompPort(client)) })
	t.Run("output", func(t *testing.T) {
		sink := outputContract(stompPort(client))
		sink.Restart = restart
		sink.Remove = func(t *testing.T, component map[string]any) { mq.DeleteQueue(t, component["queue"].(string)) }
		delete(sink.Exempt, componenttest.Removed)
		componenttest.TestSink(t, sink)
	})
	t.Run("queue", func(t *testing.T) { componenttest.TestSource(t, inputContract(stompPort(client), "queue", false)) })
	t.Run("durable topic", func(t *testing.T) { componenttest.TestSource(t, inputContract(stompPort(client), "topic", true)) })
	t.Run("topic", func(t *testing.T) { componenttest.TestSource(t, inputContract(stompPort(client), "topic", false)) })
	t.Run("what is confirmed outlasts a kill, in order", func(t *testing.T) {
		f := newFolder(t, url)
		f.start("", numbers(20_000), toQueue).succeeds()
		mq.Restart(t)
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 20000, idle: 1m}}`, toFile).succeeds()
		equal(t, f.lines("out.jsonl"), numbered(0, 20_000))
	})
	t.Run("text is UTF-8", func(t *testing.T) {
		f := newFolder(t, url)
		f.write("in.jsonl", `{"messageContent":"😀 \u0000"}`, `{"messageContent":""}`)
		f.start("", `rows: {type: file_input, path: in.jsonl, schema: {messageContent: string}}`,
			`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", mode: content}`).succeeds()
		equal(t, client.Drain(t, f.queue()), []string{"😀 \x00", ""})
	})
	t.Run("an edited topic", func(t *testing.T) { editDurable(t, client, url, "topic: ${q}.a", "topic: ${q}.b") })
	t.Run("ttl", func(t *testing.T) {
		f := newFolder(t, url)
		for _, ttl := range []string{"1ms", "1h", "100000h"} {
			f.start("", numbers(1), `out: {type: jms_output, from: rows, connection: mq, queue: "${q}", ttl: `+ttl+`}`).succeeds()
		}
		var minutes []string
		client.Each(t, f.queue(), func(m *stomp.Message) {
			millis, _ := strconv.Atoi(m.Header.Get("expiration"))
			minutes = append(minutes, strconv.Itoa((millis+59_999)/60_000))
		})
		equal(t, minutes, []string{"60", "0"})
	})
	t.Run("a missing queue", func(t *testing.T) {
		f := newFolder(t, url)
		const fixed = `out: {type: jms_output, from: rows, connection: mq, queue: "/amq/queue/${q}.0"}`
		for range 2 { // the first lookup must not create it
			f.start("", numbers(1), fixed).fails("has no queue")
		}
		client.Send(t, "/queue/"+f.queue()+".0", "first")
		f.start("", numbers(1), fixed).succeeds()
		f.start("", numbers(2), `out: {type: jms_output, from: rows, connection: mq, queue: "/amq/queue/${q}.{{n}}"}`, saveFails).succeeds()
		containEach(t, f.lines("bad.jsonl"), "has no queue")
		equal(t, slices.Sorted(slices.Values(client.Drain(t, f.queue()+".0"))), []string{"first", `{"n":0}`, `{"n":0}`})
	})
	t.Run("a timestamp counts seconds", func(t *testing.T) {
		f := newFolder(t, url)
		client.SendWith(t, "/queue/"+f.queue(), map[string]string{"timestamp": "1700000000"}, "a")
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: content, metadata: {at: timestamp}, stop: {rows: 1}}`,
			toFile).succeeds()
		equal(t, f.lines("out.jsonl"), []string{`{"messageContent":"a","at":"2023-11-14T22:13:20Z"}`})
	})
	t.Run("refusals", func(t *testing.T) {
		f := newFolder(t, url)
		f.start("username: guest, password: wrong", numbers(1), toQueue).fails("Access refused")
		f.start("properties: {host: missing}", numbers(1), toQueue).fails("Virtual host")
		f.start("", numbers(1), `out: {type: jms_output, from: rows, connection: mq, topic: /exchange/missing/key}`).fails("not_found")
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", selector: a = 1, mode: raw}`, toFile).fails("ignores selectors")
	})
}
