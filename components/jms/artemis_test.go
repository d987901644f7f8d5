package jms_test

import (
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func artemisKeepsItsPromises(t *testing.T, mq *testserver.Artemis, at port) {
	t.Run("output", func(t *testing.T) {
		sink := outputContract(at)
		sink.SetPassword = mq.SetPassword
		delete(sink.Exempt, componenttest.PasswordRotated)
		componenttest.TestSink(t, sink)
	})
	t.Run("queue", func(t *testing.T) {
		source := inputContract(at, "queue", false)
		source.SetPassword = mq.SetPassword
		delete(source.Exempt, componenttest.PasswordRotated)
		componenttest.TestSource(t, source)
	})
	t.Run("durable topic", func(t *testing.T) { componenttest.TestSource(t, inputContract(at, "topic", true)) })
	t.Run("topic", func(t *testing.T) { componenttest.TestSource(t, inputContract(at, "topic", false)) })
	t.Run("a list of queues", func(t *testing.T) { readsAListOfQueues(t, at) })
	t.Run("replies", func(t *testing.T) { getsReplies(t, at) })
	t.Run("requests", func(t *testing.T) { answersRequests(t, at) })
	t.Run("an edited durable", func(t *testing.T) { editDurables(t, at.client, at.url()) })
	t.Run("what is confirmed outlasts a kill, in order, also in page files", func(t *testing.T) {
		f := newFolder(t, at.url())
		f.params["q"] = "paged." + f.queue()
		f.start("", numbers(10_000), toQueue).succeeds()
		mq.Restart(t)
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 10000, idle: 20s}}`, toFile).succeeds()
		equal(t, f.lines("out.jsonl"), numbered(0, 10_000))
		equal(t, at.client.Drain(t, f.queue()), nil)
	})
}

func TestArtemis(t *testing.T) {
	mq := testserver.StartArtemis(t)
	client, url := mq.Client(), "stomp://"+mq.Addr

	t.Run("STOMP", func(t *testing.T) { artemisKeepsItsPromises(t, mq, stompPort(client)) })
	t.Run("OpenWire", func(t *testing.T) { artemisKeepsItsPromises(t, mq, port{"tcp", mq.Addr, client}) })
	t.Run("transfers", func(t *testing.T) { transfersExactlyOnce(t, port{"tcp", mq.Addr, client}) })
	t.Run("its own Java client", func(t *testing.T) {
		java := startJava(t, mq.ClassPath, "javax", artemisFactory, "tcp://"+mq.Addr)
		talksOpenWireToJava(t, "tcp://"+mq.Addr, java)
		t.Run("replies over STOMP", func(t *testing.T) { answersJava(t, url, java) })
	})
	t.Run("compressed by ActiveMQ's client", func(t *testing.T) {
		java := startJava(t, mq.ClassPath, "javax", classicFactory, "tcp://"+mq.Addr+"?jms.useCompression=true")
		readsEveryKind(t, "tcp://"+mq.Addr, java)
	})
	t.Run("refusals over OpenWire", func(t *testing.T) {
		f := newFolder(t, "tcp://"+mq.Addr)
		f.start(`username: app, password: wrong`, numbers(1), toQueue).fails("password is invalid")
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", selector: "a >", mode: raw}`, toFile).fails("a >")
		refusesForbiddenDestinations(t, port{"tcp", mq.Addr, client})
	})
	t.Run("a raw copy keeps body and headers", func(t *testing.T) {
		f := newFolder(t, url)
		const send = `out: {type: jms_output, from: rows, connection: mq, queue: "${q}", reply_to: /topic/r, group_id: g, headers: {a: "é:\\"}`
		const rows = `rows: {type: generate, rows: 1, columns: {messageContent: "'😀'"}}`
		f.start("", rows, send+`, mode: content}`).succeeds()
		f.start("", rows, send+`, mode: content, body: bytes}`).succeeds()
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: raw, stop: {rows: 2}}`,
			`out: {type: jms_output, from: in, connection: mq, queue: "${q}.copy", mode: raw}`).succeeds()
		f.start("", `raw: {type: jms_input, connection: mq, queue: "${q}.copy", mode: raw, stop: {rows: 2}}`,
			`in: {type: map, from: raw, columns: {text: message.text, bytes: message.bytes, at: message.destination,
      reply: message.reply_to, g: message.group_id, p: message.properties}}`, toFile).succeeds()
		common := `"at":"/queue/` + f.queue() + `.copy","reply":"/topic/r","g":"g","p":[{"name":"a","value":"é:\\"}]}`
		equalJSON(t, f.lines("out.jsonl"), `{"text":"😀","bytes":null,`+common, `{"text":null,"bytes":"8J+YgA==",`+common)
	})
	t.Run("a message without a body is a reject and stays, but our own empty text is a row", func(t *testing.T) {
		f := newFolder(t, url)
		client.Send(t, "/queue/"+f.queue(), "")
		f.start("", `rows: {type: generate, rows: 1, columns: {messageContent: "''"}}`,
			`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", mode: content}`).succeeds()
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: content, stop: {rows: 2}}`, toFile,
			`bad: {type: file_output, from: in.reject, path: bad.jsonl}`).succeeds()
		equal(t, f.lines("out.jsonl"), []string{`{"messageContent":""}`})
		containEach(t, f.lines("bad.jsonl"), "persistent:true")
		var left []string
		must.Await(t, "the broker to take the message back", func() bool {
			left = client.Drain(t, f.queue())
			return len(left) > 0
		})
		equal(t, left, []string{""})
	})
	t.Run("logins and refusals", func(t *testing.T) {
		f := newFolder(t, url)
		f.params["password"] = testserver.ArtemisPassword
		f.start(`username: app, password: "${password}"`, numbers(1), toQueue).succeeds()
		f.start(`username: app, password: 'wrong\'`, numbers(1), toQueue).fails("password is invalid")
		const guest = `username: guest, password: "${password}"`
		f.start(guest, numbers(1), `out: {type: jms_output, from: rows, connection: mq, queue: "${q}.new"}`).fails("permission")
		f.start(guest, `in: {type: jms_input, connection: mq, queue: "${q}.new", mode: raw}`, toFile).fails("permission")
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", selector: "a >", mode: raw}`, toFile).fails("Invalid selector")
		equal(t, client.Drain(t, f.queue()), numbered(0, 1))
	})
}
