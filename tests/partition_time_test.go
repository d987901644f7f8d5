package tests

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestALaggingJetStreamPartitionMakesNoRowLate(t *testing.T) {
	t.Parallel()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	js := bus.JetStream()
	makeStream(t, js, jetstream.StreamConfig{Name: "S", Subjects: []string{"0.s", "1.s"}})
	for partition := range 2 { // the second begins when the first is a minute ahead
		for second := range 61 {
			must.Get(js.Publish(t.Context(), fmt.Sprint(partition, ".s"), []byte(eventAt(partition, second))))
		}
	}
	w.run(w.write("job.yaml", fmt.Sprintf(`name: lag
components:
  in: {type: nats_input, connection: {type: nats, url: %q}, stream: S, subject: s, partitions: 2, durable: d, stop: drained,
    schema: {k: int, ts: timestamp}}
  counts: {type: aggregate, from: in, group_by: [k], window: {time: ts, size: 10s}, columns: {n: count(*)}}
  out: {type: file_output, from: counts, path: "counts-{{run_id}}.jsonl"}`, bus.URL))).expect(0)
	if windows := w.linesOf("counts-*.jsonl"); len(windows) != 12 {
		t.Errorf("got the windows %q", windows)
	}
}
