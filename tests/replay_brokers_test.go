package tests

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/internal/wire/rv"
)

// replayOne has an input reject the message that send brings, and returns the stored line and the row that a replay makes of it.
func (w *workspace) replayOne(input, metadata string, send func()) (stored string, rows []string) {
	w.t.Helper()
	job := w.start(w.write("job.yaml", fmt.Sprintf(`name: mend
components:
  in: {%s, stop: {rows: 1}, schema: {qty: int}}
  out: {type: file_output, from: in, path: out.jsonl}`, input)), "--verbose")
	job.waitForLog("msg=started")
	send()
	job.wait().expect(3)
	stored = w.read(storedRejects)
	w.mend("{qty: int}", "{qty: long}, metadata: "+metadata)
	w.run("replay", "job.yaml").expect(0, "1 replayed")
	return stored, w.lines("out.jsonl")
}

func TestAnEFTLRejectIsReplayed(t *testing.T) {
	t.Parallel()
	feed := startEFTL(t, eftl.StandInOptions{}, "c", eftl.Subscription{Durable: "d"})
	input := fmt.Sprintf("type: eftl_input, connection: {type: eftl, url: %q, client_id: c}, durable: d", feed.URL())
	_, rows := newWorkspace(t).replayOne(input, "{d: durable, n: delivery_count}", func() { publishEFTL(t, feed, `{"qty":5000000000}`) })
	rt.Equal(t, rows, []string{`{"qty":5000000000,"d":"d","n":1}`})
}

func TestARendezvousRejectIsReplayed(t *testing.T) {
	t.Parallel()
	daemon := startRendezvous(t, rv.StandInOptions{})
	input := fmt.Sprintf("type: rv_input, connection: {type: rv, url: %q}, subjects: A.B", daemon.Addr())
	_, rows := newWorkspace(t).replayOne(input, "{s: subject}", func() {
		must.Await(t, "the listen", func() bool { return daemon.Listeners("A.B") == 1 })
		daemon.Publish("A.B", rv.Message(rv.Long("qty", 5_000_000_000)))
	})
	rt.Equal(t, rows, []string{`{"qty":5000000000,"s":"A.B"}`})
}

func TestAKafkaRejectIsReplayed(t *testing.T) {
	t.Parallel()
	broker := testserver.StartKafkaStandIn(t, nil)
	broker.CreateTopic(t, "in", 1)
	input := fmt.Sprintf("type: kafka_input, connection: {type: kafka, url: %q}, topic: in, group: g", broker.Addr)
	_, rows := newWorkspace(t).replayOne(input, "{key: key_bytes, desk: header.desk, at: offset}", func() {
		headers := []kgo.RecordHeader{{Key: "desk", Value: []byte("fx")}}
		broker.Produce(t, &kgo.Record{Topic: "in", Key: []byte{0xFF}, Headers: headers, Value: []byte(`{"qty":5000000000}`)})
	})
	rt.Equal(t, rows, []string{`{"qty":5000000000,"key":"/w==","desk":"fx","at":0}`})
}

func TestAMapMessageIsReplayedWithItsProperties(t *testing.T) {
	t.Parallel()
	mq, w := testserver.StartActiveMQ(t, testserver.ActiveMQOptions{}), newWorkspace(t)
	connection := fmt.Sprintf(`connection: {type: jms, url: "tcp://%s"}, queue: q`, mq.OpenWireAddr)
	stored, rows := w.replayOne("type: jms_input, "+connection, "{desk: header.desk, priority: priority}", func() {
		w.run(w.write("send.yaml", fmt.Sprintf(`components:
  in: {type: generate, rows: 1, columns: {qty: 5000000000}}
  out: {type: jms_output, from: in, %s, body: map, priority: 7, headers: {desk: fx}}`, connection))).expect(0)
	})
	expectText(t, stored, `"desk":"fx"}`, `"kind":"map"`)
	rt.Equal(t, rows, []string{`{"qty":5000000000,"desk":"fx","priority":7}`})
}
