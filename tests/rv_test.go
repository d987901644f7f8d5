package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/rv"
)

func startRendezvous(t testing.TB, options rv.StandInOptions) *rv.StandIn {
	t.Helper()
	daemon, err := rv.StartStandIn(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := daemon.Close(); err != nil {
			t.Error(err)
		}
	})
	return daemon
}

func TestTheRendezvousExamplesCarryAFileToJetStream(t *testing.T) {
	daemon, bus, w := startRendezvous(t, rv.StandInOptions{}), testserver.StartNATS(t), newWorkspace(t)
	w.copyJobs()
	bridge := w.start("jobs/rv-to-jetstream.yaml", "--verbose", "--set", "daemon="+daemon.Addr(), "--set", "subjects=ORDER.>", "--set", "nats_url="+bus.URL)
	bridge.waitForLog("msg=started")
	w.run("jobs/file-to-rv.yaml", "--set", "daemon="+daemon.Addr()).expect(0)
	daemon.Advise(rv.SlowConsumer, rv.Int("dropped", 4))
	if events := bridge.signal(syscall.SIGTERM).expect(3, "CLIENT.SLOWCONSUMER").stdout; !strings.Contains(events, `"action":"Advisory"`) {
		t.Errorf("the status rows lack the advisory:\n%s", events)
	}
	stored := bus.Stored("RV")
	const want = `rv.ORDER.ACME {"id":1,"ts":"2026-01-05T09:00:00.12Z","symbol":"ACME","qty":250,"price":101.25}`
	if len(stored) != len(w.lines("jobs/data/orders.jsonl")) {
		t.Fatalf("the stream has %d messages", len(stored))
	} else if got := fmt.Sprintf("%s %s", stored[0].Subject, stored[0].Data); got != want {
		t.Errorf("the first message is %s, want %s", got, want)
	}
	w.run("jobs/file-to-rv.yaml", "--set", "daemon=embedded").expect(0, "in-memory stand-in")
}

func TestAnImportedJobRunsAndKeepsItsTextAsText(t *testing.T) {
	const subject = "${env:X}.{{n}}.$${{{"
	published := make(chan string, 10)
	daemon, w := startRendezvous(t, rv.StandInOptions{OnPublish: func(subject string, _ []byte) bool {
		published <- subject
		return true
	}}), newWorkspace(t)
	w.write("adapter.xml", fmt.Sprintf(`<rv-adapter-configuration>
  <rv-endpoint daemon=%q/>
  <rv-to-sb src-subject=%q dest-stream="quotes"/>
  <sb-to-rv src-stream="alerts" dest-subject=%[2]q/>
</rv-adapter-configuration>`, daemon.Addr(), subject))
	imported := w.run("import", "adapter.xml").expect(0).stdout
	w.run("check", w.write("job.yaml", imported)).expect(0)

	job := w.start("job.yaml", "--verbose")
	job.waitForLog("msg=started")
	if job.signal(syscall.SIGTERM); len(published) > 0 {
		t.Fatalf("the job published to %s before it was filled in", <-published)
	}

	job = w.start(w.write("job.yaml", strings.Replace(imported, "rows: 0", "rows: 1", 1)))
	must.Await(t, "the row to come back", func() bool { return w.read("quotes.jsonl") != "" })
	job.signal(syscall.SIGTERM).expect(0)
	if got := <-published; got != subject {
		t.Errorf("published to %s, want %s", got, subject)
	}
	w.run("import", "job.yaml").expect(2, "job.yaml: not the XML")
}

// BenchmarkRendezvousReceiving measures the command alone: the daemon runs in the test's process.
func BenchmarkRendezvousReceiving(b *testing.B) {
	const distinct, rounds = 1000, 3000
	var messages [][]byte
	for n := range int32(distinct) {
		messages = append(messages, rv.Message(rv.Long("id", int64(n)), rv.Text("symbol", fmt.Sprint("SYM", n%50)), rv.Text("side", "BUY"),
			rv.Int("qty", n), rv.Double("price", float64(n)/8), rv.Text("venue", "XNYS"), rv.Text("note", "not in the schema"),
			rv.Nested("trader", rv.Int("id", n%20), rv.Text("desk", "equities"))))
	}
	const columns = "schema: {id: long, symbol: string, side: string, qty: int, price: double, venue: string, trader_id: int, trader_desk: string}, "
	for _, c := range [][2]string{{"columns", columns}, {"payload", ""}} {
		b.Run(c[0], func(b *testing.B) {
			daemon, w := startRendezvous(b, rv.StandInOptions{}), newWorkspace(b)
			w.write("job.yaml", fmt.Sprintf(`components:
  in: {type: rv_input, connection: {type: rv, url: %q}, subjects: ORDER.>, %sstop: {rows: %d}}
  out: {type: file_output, from: in, path: /dev/null, format: json}`, daemon.Addr(), c[1], distinct*rounds))
			for b.Loop() {
				job := w.start("job.yaml")
				must.Await(b, "the listen", func() bool { return daemon.Listeners("ORDER.NEW") == 1 })
				for range rounds {
					daemon.Publish("ORDER.NEW", messages...)
				}
				job.wait().expect(0)
				used := job.cmd.ProcessState
				b.ReportMetric(distinct*rounds/(used.UserTime()+used.SystemTime()).Seconds(), "messages/CPU-s")
				b.ReportMetric(float64(used.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MB")
			}
		})
	}
}
