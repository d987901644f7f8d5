package jms_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/must"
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
	overBoth(t, func(t *testing.T, at port) {
		const rows = 7000
		for kind, durable := range map[string]string{"queue": "", "topic": ", durable: d"} {
			f := newFolder(t, at.url())
			reader := f.start(`client_id: "${q}"`, fmt.Sprintf(`in: {type: jms_input, connection: mq, %s: "${q}", schema: {n: long}, stop: {rows: %d}%s}`, kind, rows, durable), toFile)
			f.start("", numbers(rows), `out: {type: jms_output, from: rows, connection: mq, `+kind+`: "${q}"}`).succeeds()
			reader.succeeds()
			equal(t, f.lines("out.jsonl"), numbered(0, rows))
		}
	})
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
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		q := f.queue()
		f.write("in.jsonl", `{"to":"`+q+`.a"}`, `{"to":"/queue/`+q+`.a"}`, `{"to":"/topic/`+q+`"}`)
		f.start("", `rows: {type: file_input, path: in.jsonl, schema: {to: string}}`,
			`out: {type: jms_output, from: rows, connection: mq, queue: "{{to}}"}`, saveFails).succeeds()
		containEach(t, f.lines("bad.jsonl"), "is not a queue")
		containEach(t, at.client.Drain(t, q+".a"), `:"`+q, `:"/queue/`)
	})
}

func TestMessagesOverTheBrokersLimitAreRejected(t *testing.T) {
	limited := "stomp://" + broker(t).LimitedAddr
	for _, c := range [][2]string{{limited, "text"}, {limited, "bytes"}, {broker(t).LimitedOpenWireURL, "text"}} {
		f, body := newFolder(t, c[0]), c[1]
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

func TestForbiddenDestinations(t *testing.T) { overBoth(t, refusesForbiddenDestinations) }

func refusesForbiddenDestinations(t *testing.T, at port) {
	f := newFolder(t, at.url())
	f.start(asGuest, numbers(3), toQueue).fails("guest")

	f.write("in.jsonl", `{"to":"open"}`, `{"to":"closed"}`, `{"to":"open"}`)
	f.start(asGuest, `rows: {type: file_input, path: in.jsonl, schema: {to: string}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "{{to}}.${q}"}`, saveFails).succeeds()
	containEach(t, f.lines("bad.jsonl"), "guest")
	containEach(t, at.client.Drain(t, "open."+f.queue()), "open", "open")
}

func TestAReplyToATemporaryQueueThatIsGoneIsAReject(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		f.write("in.jsonl", `{"to":"/remote-temp-queue/ID:gone-1:1:1"}`, `{"to":"`+f.queue()+`"}`)
		f.start("", `rows: {type: file_input, path: in.jsonl, schema: {to: string}}`,
			`out: {type: jms_output, from: rows, connection: mq, queue: "{{to}}"}`, saveFails).succeeds()
		containEach(t, f.lines("bad.jsonl"), "DoesNotExist")
		containEach(t, at.client.Drain(t, f.queue()), f.queue())
	})
}

func TestAQueueSmallerThanABatch(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		f.params["q"] = "tiny." + f.queue()
		reader := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}}`, toFile)
		f.start("response_timeout: 2s, heart_beat: 500ms", numbers(500),
			`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", delivery: non_persistent}`).succeeds()
		f.awaitSaved(reader, numbered(0, 500))
	})
}

func TestRawMessagesMadeByAJob(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		f := newFolder(t, at.url())
		f.write("in.jsonl", `{"message":{"text":"a","priority":2,"reply_to":"back","correlation_id":"own","properties":{"size":3}}}`,
			`{"message":{"text":"a","bytes":"AA=="}}`, `{"message":null}`, `{"message":{"text":"a","reply_to":"x,y"}}`)
		f.start("", `rows: {type: file_input, path: in.jsonl, schema: {message: {text: string, bytes: bytes, priority: int, reply_to: string, correlation_id: string, properties: {size: int}}}}`,
			`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", mode: raw, correlation_id: set}`, saveFails).succeeds()
		containEach(t, f.lines("bad.jsonl"), "both text and bytes", "neither text nor bytes", "a list")
		var got []string
		at.client.Each(t, f.queue(), func(m *stomp.Message) {
			for _, name := range []string{"priority", "reply-to", "correlation-id", "size", "persistent"} {
				got = append(got, m.Header.Get(name))
			}
		})
		equal(t, got, []string{"2", "/queue/back", "set", "3", "true"})
	})
}

func TestEmbeddedEndpointConfirms(t *testing.T) {
	if sent := newFolder(t, "embedded").start("", numbers(5000), toQueue).succeeds().Components["out"].RowsOut; sent != 5000 {
		t.Fatalf("%d rows were confirmed", sent)
	}
}

func TestATransactionIsBoundedByBytes(t *testing.T) {
	f := newFolder(t, "")
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	var sessions sync.WaitGroup
	var mu sync.Mutex
	var committed []int
	serve := func(socket net.Conn) {
		defer socket.Close()
		frames, replies, size := frame.NewReader(socket), frame.NewWriter(socket), 0
		for request, err := frames.Read(); err == nil; request, err = frames.Read() {
			size += len(request.Body)
			if request.Command == frame.COMMIT {
				mu.Lock()
				committed, size = append(committed, size), 0
				mu.Unlock()
			}
			if id := request.Header.Get(frame.Receipt); id != "" {
				_ = replies.Write(frame.New(frame.RECEIPT, frame.ReceiptId, id))
			} else if request.Command == frame.CONNECT {
				_ = replies.Write(frame.New(frame.CONNECTED, frame.Version, "1.2", frame.Server, "ActiveMQ/5"))
			}
		}
	}
	sessions.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			sessions.Go(func() { serve(socket) })
		}
	})
	f.params["url"] = "stomp://" + listener.Addr().String()
	f.start("", numbers(200), `wide: {type: map, from: rows, columns: {messageContent: "repeat('x', 100000)"}}`,
		`out: {type: jms_output, from: wide, connection: mq, queue: q, mode: content}`).succeeds()
	must.Succeed(t, listener.Close())
	sessions.Wait()
	total := 0
	for _, size := range committed {
		total += size
	}
	if total != 200*100_000 || slices.Max(committed) > 4<<20 {
		t.Fatalf("the transactions had %v bytes", committed)
	}
}

func TestHeadersKeepEveryKindOfTimestamp(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	f.start("", `rows: {type: generate, rows: 1, columns: {local: "cast('2024-03-31 02:30:00.000001' as timestamp_ntz)",
      fine: "cast('2024-01-01T00:00:00.123456789Z' as timestamp(9))"}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", headers: {local: "{{local}}", fine: "{{fine}}"}}`).succeeds()
	var got []string
	broker(t).Client().Each(t, f.queue(), func(m *stomp.Message) { got = append(got, m.Header.Get("local"), m.Header.Get("fine")) })
	equal(t, got, []string{"2024-03-31T02:30:00.000001", "2024-01-01T00:00:00.123456789Z"})
}

func TestAJobThatMustReadItsOwnMessagesIsRefused(t *testing.T) {
	for _, c := range []struct {
		input, between, output string
		loops                  bool
	}{
		{"queue: a", "", "queue: a", true},
		{"queue: /amq/queue/a", "", "queue: a", true},
		{"topic: a.*", "type: map, add: {m: 1}", `topic: "a.{{message.text}}"`, true},
		{"queue: a.>", "type: throttle, rate: 5", `queue: "a.{{tokens(message.text)}}"`, true},
		{"queue: a, selector: n = 1", "", "queue: a", true},
		{"queue: a, selector: n = 1", "", "queue: a, headers: {n: 2}", false},
		{"queue: a", "", "topic: a", false},
		{"queue: a.*", "", "queue: a.b.c", false},
		{"queue: a.b", "", `queue: "a.{{message.text}}"`, false},
		{"queue: a", "type: filter, where: message.priority < 3", "queue: a", false},
	} {
		job, from := []string{"in: {type: jms_input, connection: mq, mode: raw, " + c.input + "}"}, "in"
		if c.between != "" {
			job, from = append(job, "mid: {from: in, "+c.between+"}"), "mid"
		}
		for _, connection := range []string{"mq", `{type: jms, url: "stomp://127.0.0.1:1", properties: {host: other}}`} {
			output := fmt.Sprintf("out: {type: jms_output, from: %s, connection: %s, mode: raw, %s}", from, connection, c.output)
			_, err := newFolder(t, "stomp://127.0.0.1:1").load("", append(job, output)...)
			if loops := c.loops && connection == "mq"; loops != (err != nil) || loops && !strings.Contains(err.Error(), "go round for ever") {
				t.Errorf("%v through %s gave %v", c, connection, err)
			}
		}
	}
}

func TestABridgeThatRunsBothWaysIsRefused(t *testing.T) {
	for back, loops := range map[string]bool{"a": true, "c": false} {
		_, err := newFolder(t, "stomp://127.0.0.1:1").load("",
			"here: {type: jms_input, connection: mq, queue: a, mode: raw}",
			"forth: {type: jms_output, from: here, connection: mq, queue: b, mode: raw}",
			"there: {type: jms_input, connection: mq, queue: b, mode: raw}",
			"back: {type: jms_output, from: there, connection: mq, mode: raw, queue: "+back+"}")
		if loops != (err != nil) || loops && !strings.Contains(err.Error(), "go round for ever") {
			t.Errorf("back to %s gave %v", back, err)
		}
	}
}

func TestAColumnThatOnlyRoutesStaysOutOfTheBody(t *testing.T) {
	f := newFolder(t, broker(t).OpenWireURL)
	const rows = `rows: {type: generate, rows: 6, columns: {n: n, to: "if(n < 4, 'a', 'b')"}}`
	for _, c := range [][2]string{{"body: map, drop: [to]", ""}, {"columns: [n]", ""}, {"format: arrow, drop: [to]", "format: arrow,"}} {
		f.write("out.jsonl")
		f.start("", rows, `out: {type: jms_output, from: rows, connection: mq, queue: "${q}.{{to}}", `+c[0]+`}`).succeeds()
		reader := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}.a", `+c[1]+` schema: {n: long, to: string}}`, toFile)
		f.awaitSaved(reader, []string{`{"n":0,"to":null}`, `{"n":1,"to":null}`, `{"n":2,"to":null}`, `{"n":3,"to":null}`})
	}
}
