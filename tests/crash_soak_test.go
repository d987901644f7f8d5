//go:build linux

package tests

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

var crashSoak = flag.Duration("crash.soak", 0, "how long the soak test runs; at least 3m")

// Every key is new, so whatever is not forgotten shows as growth.
const soakJob = `name: soak
connections:
  bus: {type: nats, url: %q}
components:
  in: {type: nats_input, connection: bus, stream: IN, durable: soak, schema: {id: long, ts: timestamp}}
  fresh: {type: dedupe, from: in, keys: [id], time: ts, within: 5s}
  bars: {type: aggregate, from: fresh, group_by: {tens: id - id %% 10}, window: {time: ts, size: 5s}, columns: {n: count(*)}}
  files: {type: file_output, from: fresh, path: "out/{{part}}.parquet", roll: {every: 20s}}
  log: {type: file_output, from: bars, path: bars.csv}
  stream: {type: nats_output, from: bars, connection: bus, subject: OUT, stream: OUT, create_stream: true, duplicate_window: 1m}
`

func (p *process) residentMiB() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	var kib float64
	if _, scanErr := fmt.Sscan(rest, &kib); scanErr != nil {
		p.t.Fatalf("the job is gone (%v); it printed:\n%s", err, p.stderr.String())
	}
	return kib / 1024
}

func TestMemoryStaysFlatInASoak(t *testing.T) {
	const burst, burstsPerSecond, stretches = 400, 5, 5
	if *crashSoak == 0 {
		t.Skip("give -crash.soak a duration")
	}
	server, w := testserver.StartNATS(t), newWorkspace(t)
	js := server.JetStream()
	in, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Retention: jetstream.WorkQueuePolicy})
	if err != nil {
		t.Fatal(err)
	}
	p := w.start(w.write("job.yaml", fmt.Sprintf(soakJob, server.URL)), "--verbose")
	p.waitForLog("msg=started")

	var samples []float64
	sent, ticker := 0, time.NewTicker(time.Second/burstsPerSecond)
	defer ticker.Stop()
	for end := time.Now().Add(*crashSoak); time.Now().Before(end); <-ticker.C {
		now := time.Now().UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano)
		for range burst {
			if err := js.Conn().Publish("IN", fmt.Appendf(nil, `{"id":%d,"ts":%q}`, sent, now)); err != nil {
				t.Fatal(err)
			}
			sent++
		}
		samples = append(samples, p.residentMiB())
	}
	must.Await(t, "an empty queue", func() bool {
		info, err := in.Info(t.Context())
		return err == nil && info.State.Msgs == 0 && info.State.LastSeq == uint64(sent)
	})
	p.signal(syscall.SIGTERM).expect(0)
	if ids := w.idsIn("out/*.parquet"); !slices.Equal(ids, idsUpTo(sent)) {
		t.Errorf("the files have %d of %d rows, or not the right ones", len(ids), sent)
	}

	var peaks []float64
	for i := range stretches {
		peaks = append(peaks, slices.Max(samples[i*len(samples)/stretches:(i+1)*len(samples)/stretches]))
	}
	t.Logf("%d messages in %s, with %s of CPU; the peak of resident memory in each fifth was %.1f MiB",
		sent, *crashSoak, p.cmd.ProcessState.UserTime()+p.cmd.ProcessState.SystemTime(), peaks)
	// The first stretch is for the heap to reach its working size.
	if peaks[stretches-1] > 1.1*peaks[1] {
		t.Error("memory grew by more than a tenth")
	}
}
