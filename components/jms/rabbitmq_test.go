package jms_test

import (
	"os"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestRabbitMQ(t *testing.T) {
	if os.Getenv("JOBRUN_TEST_RABBITMQ") == "" {
		t.Skip("set JOBRUN_TEST_RABBITMQ=1 to test with Debian's rabbitmq-server package")
	}
	mq := testserver.StartRabbitMQ(t)
	client, url := mq.Client(), "stomp://"+mq.Addr
	restart := func(t *testing.T) { mq.Restart(t) }

	t.Run("output", func(t *testing.T) {
		sink := outputContract(client)
		sink.Restart = restart
		componenttest.TestSink(t, sink)
	})
	t.Run("queue", func(t *testing.T) { componenttest.TestSource(t, inputContract(client, "queue", false)) })
	t.Run("durable topic", func(t *testing.T) { componenttest.TestSource(t, inputContract(client, "topic", true)) })
	t.Run("topic", func(t *testing.T) { componenttest.TestSource(t, inputContract(client, "topic", false)) })
	t.Run("what is confirmed outlasts a kill, in order", func(t *testing.T) {
		f := newFolder(t, url)
		f.start("", numbers(20_000), toQueue).succeeds()
		mq.Restart(t)
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {idle: 3s}}`, toFile).succeeds()
		equal(t, f.lines("out.jsonl"), numbered(0, 20_000))
	})
	t.Run("text is UTF-8", func(t *testing.T) {
		f := newFolder(t, url)
		f.write("in.jsonl", `{"messageContent":"😀 \u0000"}`, `{"messageContent":""}`)
		f.start("", `rows: {type: file_input, path: in.jsonl, schema: {messageContent: string}}`,
			`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", mode: content}`).succeeds()
		equal(t, client.Drain(t, f.queue()), []string{"😀 \x00", ""})
	})
	t.Run("refusals", func(t *testing.T) {
		f := newFolder(t, url)
		f.start("username: guest, password: wrong", numbers(1), toQueue).fails("Access refused")
		f.start("properties: {host: missing}", numbers(1), toQueue).fails("Virtual host")
		f.start("", numbers(1), `out: {type: jms_output, from: rows, connection: mq, topic: /exchange/missing/key}`).fails("not_found")
		f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", selector: a = 1, mode: raw}`, toFile).fails("ignores selectors")
	})
}
