package jms_test

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/go-stomp/stomp/v3"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/openwire"
)

func TestStopLeavesTheRestOnTheQueue(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		client := at.client
		f := newFolder(t, at.url())
		client.Send(t, "/queue/"+f.queue(), numbered(0, 1000)...)
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 20}}`, toFile).succeeds()
		equal(t, f.lines("out.jsonl"), numbered(0, 20))
		var left []string
		client.Each(t, f.queue(), func(m *stomp.Message) {
			if left = append(left, string(m.Body)); len(left) > 20 && m.Header.Get("redelivered") != "" {
				t.Fatalf("message %s was fetched for nothing", m.Body)
			}
		})
		equal(t, left, numbered(20, 1000))
	})
}

func TestADeepBacklogIsReadToItsEnd(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		f.start("", numbers(12_000), toQueue).succeeds()
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 12000}}`, toFile).succeeds()
		equal(t, f.lines("out.jsonl"), numbered(0, 12_000))
		equal(t, at.client.Drain(t, f.queue()), nil)
	})
}

func TestSelectorAndMetadata(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	f.start("", numbers(4), `out: {type: jms_output, from: rows, connection: mq, queue: "${q}", headers: {size: "{{n}}"}, correlation_id: "c{{n}}"}`).succeeds()
	f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", selector: size > 1, mode: content, stop: {rows: 2},
      metadata: {size: header.size, c: correlation_id, p: priority, again: redelivered, expires: expires, none: header.none}}`, toFile).succeeds()
	equalJSON(t, f.lines("out.jsonl"),
		`{"messageContent":"{\"n\":2}","size":"2","c":"c2","p":4,"again":false,"expires":null,"none":null}`,
		`{"messageContent":"{\"n\":3}","size":"3","c":"c3","p":4,"again":false,"expires":null,"none":null}`)
	equal(t, broker(t).Client().Drain(t, f.queue()), numbered(0, 2))

	f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", selector: "size >", mode: content}`, toFile).fails("InvalidSelector")
}

func TestBadBodiesAreRejectedAndAcknowledged(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		client := at.client
		f := newFolder(t, at.url())
		const saveRejects = `bad: {type: file_output, from: in.reject, path: bad.jsonl}`
		client.Send(t, "/queue/"+f.queue(), `{"n":0}`, `{"n":`, `{"n":1}`, "caf\xe9")
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 3}}`, toFile, saveRejects).succeeds()
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: content, stop: {rows: 1}}`, `drop: {type: discard, from: in}`, saveRejects).succeeds()
		equal(t, f.lines("out.jsonl"), numbered(0, 2))
		containEach(t, f.lines("bad.jsonl"), `"origin":"/queue/`+f.queue()+" ID:", "UTF-8")
		equal(t, client.Drain(t, f.queue()), nil)
	})
}

func TestInputsAndAnOutputShareAClientID(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		reader := f.start(`client_id: "${q}"`,
			`plain: {type: jms_input, connection: mq, topic: "${q}.>", schema: {n: long}, stop: {rows: 3}}`,
			`kept: {type: jms_input, connection: mq, topic: "${q}.a", durable: d, schema: {n: long}, stop: {rows: 3}}`,
			`out: {type: jms_output, from: [plain, kept], connection: mq, queue: "${q}"}`)
		f.start("", numbers(3), `out: {type: jms_output, from: rows, connection: mq, topic: "${q}.a"}`).succeeds()
		reader.succeeds()
		if got := at.client.Drain(t, f.queue()); len(got) != 6 {
			t.Fatalf("got %q", got)
		}
	})
}

func TestASilentBrokerIsNoticed(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		proxy := componenttest.NewProxy(t, at.addr)
		f := newFolder(t, at.scheme+"://"+proxy.Addr())
		reader := f.start("heart_beat: 200ms", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}}`, toFile)
		proxy.Stall()
		// These go to the silent connection, and must come again before any later ones.
		at.client.Send(t, "/queue/"+f.queue(), numbered(0, 5)...)
		must.Await(t, "a second connection", func() bool { return proxy.Accepted() > 1 })
		at.client.Send(t, "/queue/"+f.queue(), numbered(5, 10)...)
		f.awaitSaved(reader, numbered(0, 10))
	})
}

func TestAWildcardQueueIsReadFromItsBacklog(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		at.client.Send(t, "/queue/"+f.queue()+".a", numbered(0, 700)...)
		at.client.Send(t, "/queue/"+f.queue()+".b.c", numbered(700, 1400)...)
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}.>", schema: {n: long}, stop: {rows: 1400, idle: 20s}}`, toFile).succeeds()
		equal(t, slices.Sorted(slices.Values(f.lines("out.jsonl"))), slices.Sorted(slices.Values(numbered(0, 1400))))
		equal(t, at.client.Drain(t, f.queue()+".a"), nil)
		equal(t, at.client.Drain(t, f.queue()+".b.c"), nil)

		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}.*", selector: "size >", mode: content}`, toFile).fails("size >")
		f.start(`username: guest, password: "${password}"`, `in: {type: jms_input, connection: mq, queue: "${q}.*", mode: content}`,
			toFile).fails("not authorized")
	})
}

func TestTheRejectOfAMessageWithoutAReadableBodyHasItsHeaders(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	broker(t).Client().SendWith(t, "/queue/"+f.queue(), map[string]string{"persistent": "false", "order": "17"}, "", "caf\xe9")
	f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: raw, stop: {rows: 2}}`, `drop: {type: discard, from: in}`,
		`bad: {type: file_output, from: in.reject, path: bad.jsonl}`).succeeds()
	data := rejectData(t, f.lines("bad.jsonl"))
	containEach(t, data, "order:17\n", "order:17\n")
	containEach(t, data, "\n\n", "\n\ncaf\xe9")
}

func rejectData(t *testing.T, lines []string) (data []string) {
	t.Helper()
	for _, line := range lines {
		var reject struct{ Data string }
		must.Succeed(t, json.Unmarshal([]byte(line), &reject))
		if encoded, found := strings.CutPrefix(reject.Data, "base64:"); found {
			reject.Data = string(must.Get(base64.StdEncoding.DecodeString(encoded)))
		}
		data = append(data, reject.Data)
	}
	return data
}

func readsAListOfQueues(t *testing.T, at port) {
	f := newFolder(t, at.url())
	a, b := f.queue()+".a", f.queue()+".b"
	at.client.Send(t, "/queue/"+a, numbered(0, 300)...)
	at.client.Send(t, "/queue/"+b, numbered(300, 600)...)
	f.start("", `in: {type: jms_input, connection: mq, queue: ["${q}.a", "${q}.b"], schema: {n: long}, prefetch: 200,
      metadata: {at: destination}, stop: {rows: 600, idle: 20s}}`, `rows: {type: map, from: in, columns: {n: n, at: at}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "{{tokens(at)}}.copy", format: {type: text, template: '{"n":{{n}}}'}}`).succeeds()
	equal(t, at.client.Drain(t, a+".copy"), numbered(0, 300))
	equal(t, at.client.Drain(t, b+".copy"), numbered(300, 600))
	equal(t, append(at.client.Drain(t, a), at.client.Drain(t, b)...), nil)
}

func TestAListOfQueues(t *testing.T) { overBoth(t, readsAListOfQueues) }

func TestAnExclusiveConsumerGetsEveryMessage(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		other := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: raw}`, `drop: {type: discard, from: in}`)
		reader := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", exclusive: true, schema: {n: long}}`, toFile)
		at.client.Send(t, "/queue/"+f.queue(), numbered(0, 20)...)
		f.awaitSaved(reader, numbered(0, 20))
		other.Stop()
		other.succeeds()
	})
}

func TestOnlyMessagesThatAJobSawCountAsRedelivered(t *testing.T) {
	f := newFolder(t, broker(t).OpenWireURL)
	broker(t).Client().Send(t, "/queue/"+f.queue(), `{"n":0}`, `{"n":1}`, `{"n":2}`)
	const in = `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 1},
      metadata: {again: redelivered, count: header.JMSXDeliveryCount}}`
	f.start("", in, toFile).succeeds()
	f.start("", in, toFile).succeeds()
	taker := must.Get(stomp.Dial("tcp", broker(t).Addr))
	<-must.Get(taker.Subscribe("/queue/"+f.queue(), stomp.AckClient)).C
	must.Succeed(t, taker.Disconnect())
	f.start("", in, toFile).succeeds()
	equal(t, f.lines("out.jsonl"), []string{
		`{"n":0,"again":false,"count":"1"}`, `{"n":1,"again":false,"count":"1"}`, `{"n":2,"again":true,"count":"2"}`,
	})
}

func TestADurableGoesOnOverAnotherProtocolOnlyIfTheBrokerKeepsIt(t *testing.T) {
	for selector, kept := range map[string]bool{"": true, `selector: "side = 'a'",`: false} {
		f := newFolder(t, broker(t).URL)
		f.state = t.TempDir()
		read := func(url, stop string) *running {
			f.params["url"] = url
			return f.start(`client_id: "${q}"`,
				`in: {type: jms_input, connection: mq, topic: "${q}", durable: d, schema: {n: long}, `+selector+` stop: {`+stop+`}}`, toFile)
		}
		read(broker(t).URL, "after: 1ms").succeeds()
		broker(t).Client().SendWith(t, "/topic/"+f.queue(), map[string]string{"side": "a"}, numbered(0, 3)...)
		if kept {
			read(broker(t).OpenWireURL, "rows: 3, idle: 20s").succeeds()
		} else {
			read(broker(t).OpenWireURL, "after: 1ms").fails("was made over STOMP")
			read(broker(t).URL, "rows: 3, idle: 20s").succeeds()
		}
		equal(t, f.lines("out.jsonl"), numbered(0, 3))
	}
}

// editDurable changes a durable subscription, which took topic a with side = 'a', so that it takes topic b with side = 'b'.
func editDurable(t *testing.T, client testserver.STOMP, url, before, after string) {
	t.Helper()
	f := newFolder(t, url)
	f.state = t.TempDir()
	read := func(terms, stop string) *running {
		terms = strings.ReplaceAll(terms, "${q}", f.queue())
		return f.start(`client_id: "${q}"`,
			`in: {type: jms_input, connection: mq, durable: d, schema: {n: long}, `+terms+`, stop: {`+stop+`}}`, toFile)
	}
	publish := func(side string, bodies []string) {
		client.SendWith(t, "/topic/"+f.queue()+"."+side, map[string]string{"side": side}, bodies...)
	}
	read(before, "after: 1ms").succeeds()
	publish("a", numbered(0, 3))
	read(after, "after: 1ms").fails("has changed from")
	read(before, "rows: 3, idle: 20s").succeeds()
	read(after, "after: 1ms").succeeds()
	publish("a", numbered(100, 101))
	publish("b", numbered(3, 5))
	read(after, "rows: 2, idle: 20s").succeeds()
	equal(t, f.lines("out.jsonl"), numbered(0, 5))
}

func editDurables(t *testing.T, client testserver.STOMP, url string) {
	t.Helper()
	t.Run("selector", func(t *testing.T) {
		editDurable(t, client, url, `topic: "${q}.*", selector: "side = 'a'"`, `topic: "${q}.*", selector: "side = 'b'"`)
	})
	t.Run("topic", func(t *testing.T) { editDurable(t, client, url, "topic: ${q}.a", "topic: ${q}.b") })
}

func TestAnEditedDurableIsRefusedUntilItsMessagesAreRead(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		editDurables(t, at.client, at.url())
	})
}

func TestAFramePastTheLimitStaysWithTheBrokerAndBlocksNothing(t *testing.T) {
	f := newFolder(t, broker(t).OpenWireURL)
	client, huge := broker(t).Client(), strings.Repeat("x", openwire.MaxFrameBytes)
	client.SendWith(t, "/queue/"+f.queue(), map[string]string{"persistent": "false", "correlation-id": "big"}, `{"n":0}`, huge, `{"n":1}`)
	f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 3}}`, toFile,
		`bad: {type: file_output, from: in.reject, path: bad.jsonl}`).succeeds()
	equal(t, f.lines("out.jsonl"), numbered(0, 2))
	containEach(t, f.lines("bad.jsonl"), "stays with the broker")
	containEach(t, f.lines("bad.jsonl"), "correlation-id:big")
	equal(t, client.Drain(t, f.queue()), []string{huge})
}
