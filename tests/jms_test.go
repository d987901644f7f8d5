package tests

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestAFileGoesThroughJMSToNATS(t *testing.T) {
	mq := testserver.StartActiveMQ(t, testserver.ActiveMQOptions{})
	bus := testserver.StartNATS(t)
	w := newWorkspace(t)
	w.copyJobs()
	jms, orders := "jms_url="+mq.URL, len(w.lines("jobs/data/orders.jsonl"))

	w.env = []string{"JMS_USER=" + testserver.ActiveMQUser, "JMS_PASSWORD=canary"}
	if refused := w.run("jobs/file-to-jms.yaml", "--set", jms).expect(1, "send", "password is invalid"); strings.Contains(refused.stderr, "canary") {
		t.Errorf("the password shows in %s", refused.stderr)
	}
	w.env[1] = "JMS_PASSWORD=" + testserver.ActiveMQPassword
	w.run("jobs/file-to-jms.yaml", "--set", jms).expect(0)
	mq.Client().Send(t, "/queue/orders", "not an order")

	bridge := w.start("jobs/jms-to-nats.yaml", "--set", jms, "--set", "nats_url="+bus.URL)
	must.Await(t, "the last message", func() bool { return strings.Contains(w.read("jobs/out/jms-to-nats-rejects.jsonl"), "not an order") })
	bridge.signal(syscall.SIGTERM).expect(0)

	stored := bus.Stored("ORDERS")
	const first = `{"id":1,"ts":"2026-01-05T09:00:00.12Z","symbol":"ACME","qty":250,"price":101.25,"correlation_id":"order-1","desk":"equities"}`
	if len(stored) != orders {
		t.Fatalf("the stream has %d of %d orders", len(stored), orders)
	}
	if stored[0].Subject != "orders.ACME" || string(stored[0].Data) != first {
		t.Errorf("the first is %s on %s", stored[0].Data, stored[0].Subject)
	}
	if left := mq.Client().Drain(t, "orders"); len(left) > 0 {
		t.Errorf("the queue still has %q", left)
	}

	w.run("jobs/file-to-jms.yaml", "--set", jms).expect(0)
	checkJMSBridgeToKafka(t, w, mq, orders)
}

func TestTheEmbeddedJMSEndpointSaysWhatItIs(t *testing.T) {
	w := newWorkspace(t)
	w.copyJobs()
	w.run("jobs/file-to-jms.yaml", "--set", "jms_url=embedded", "--verbose").expect(0, "keeps none", "messages=10")
}
