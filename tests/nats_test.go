package tests

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobrun/jobrun/benchmarks/natsload"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/testserver/streaming"
)

func TestSiddhiSinkExamples(t *testing.T) {
	t.Parallel()
	server := streaming.Start(t)
	w := newWorkspace(t)
	w.copyJobs()
	nc := server.Connect()
	arrivals := make(chan *nats.Msg, 100)
	if _, err := nc.ChanSubscribe("nats-test1", arrivals); err != nil || nc.FlushTimeout(must.Patience) != nil {
		t.Fatal("cannot subscribe:", err)
	}
	var xml, protobuf []string
	for n := range 3 {
		xml = append(xml, fmt.Sprintf("<events><event><name>person %d</name><age>%d</age><country>Sri Lanka</country></event></events>", n, 30+n))
		person := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(1000+n))
		protobuf = append(protobuf, string(protowire.AppendString(protowire.AppendTag(person, 2, protowire.BytesType), fmt.Sprint("person ", n))))
	}
	for _, job := range []string{"streaming-xml-sink", "core-xml-sink", "core-protobuf-sink"} {
		w.run("jobs/siddhi/"+job+".yaml", "--set", "url="+server.URL).expect(0)
	}
	must.Await(t, "the messages", func() bool { return len(arrivals) >= 6 })
	got := server.Channel(t, "SP_NATS_OUTPUT_TEST")
	for len(arrivals) > 0 {
		got = append(got, string((<-arrivals).Data))
	}
	if want := slices.Concat(xml, xml, protobuf); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestSiddhiSourceExamples(t *testing.T) {
	t.Parallel()
	server := streaming.Start(t)
	w := newWorkspace(t)
	w.copyJobs()
	prints := func(job string, publish func(), want string) {
		t.Helper()
		p := w.start("jobs/siddhi/"+job+".yaml", "--set", "url="+server.URL, "--verbose")
		p.waitForLog("msg=started")
		publish()
		must.Await(t, "the output of "+job, func() bool { return len(p.stdout.String()) >= len(want) || strings.Contains(p.stderr.String(), "WARN") })
		if got := p.signal(syscall.SIGTERM).expect(0).stdout; got != want {
			t.Errorf("%s printed %q, want %q", job, got, want)
		}
	}
	var texts []string
	for age := 1; age <= 101; age++ {
		texts = append(texts, fmt.Sprintf("name:\"Ann\",\nage:%d,\ncountry:\"LK\"", age))
	}
	server.Publish(t, "SP_NATS_INPUT_TEST", texts...)
	prints("streaming-text-source", func() {}, `{"name":"Ann","age":100,"country":"LK"}`+"\n"+`{"name":"Ann","age":101,"country":"LK"}`+"\n")
	prints("core-xml-source", func() {
		if err := server.Connect().Publish("nats-test", []byte("<events><event><name>A &amp; B</name><age>1</age><country>LK</country></event></events>")); err != nil {
			t.Fatal(err)
		}
	}, `{"name":"A & B","age":1,"country":"LK"}`+"\n")
	prints("streaming-json-source", func() {
		server.Publish(t, "SIDDHI_NATS_SOURCE_TEST_DEST", `{"name":"Ann","age":1,"country":"LK"}`)
	}, `{"name":"Ann","age":1,"country":"LK","sequenceNum":"1"}`+"\n")
}

func TestMovingAChannelIntoJetStream(t *testing.T) {
	t.Parallel()
	server := streaming.Start(t)
	w := newWorkspace(t)
	w.copyJobs()
	bodies := []string{`{"id":1}`, "\x00\xff", "", "last"}
	for _, part := range [][]string{bodies[:3], bodies[3:]} {
		server.Publish(t, "orders", part...)
		w.run("jobs/stan-to-jetstream.yaml", "--set", "from_url="+server.URL, "--set", "to_url="+server.URL, "--set", "quiet=1s").expect(0)
	}
	stored := server.Stored("ORDERS")
	for i, body := range bodies {
		if len(stored) != len(bodies) || string(stored[i].Data) != body || stored[i].Header.Get("Stan-Sequence") != fmt.Sprint(i+1) {
			t.Fatalf("message %d of %d is wrong", i, len(stored))
		}
	}
}

func TestKillsBetweenTwoStreamsNeitherLoseNorRepeat(t *testing.T) {
	t.Parallel()
	const rows, kills = 20000, 4
	server := testserver.StartNATS(t)
	js := server.JetStream()
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Retention: jetstream.WorkQueuePolicy}); err != nil {
		t.Fatal(err)
	}
	out, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OUT"})
	if err != nil {
		t.Fatal(err)
	}
	w := newWorkspace(t)
	bus := fmt.Sprintf("connections: {bus: {type: nats, url: %q}}\n", server.URL)
	w.run(w.write("fill.yaml", bus+fmt.Sprintf(`components:
  ids: {type: generate, rows: %d, columns: {id: n}}
  out: {type: nats_output, from: ids, connection: bus, subject: IN, stream: IN}`, rows))).expect(0)
	job := w.write("copy.yaml", bus+`components:
  in: {type: nats_input, connection: bus, stream: IN, durable: d, ack_wait: 1h, schema: {id: long}, stop: drained}
  out: {type: nats_output, from: in, connection: bus, subject: OUT, stream: OUT}`)
	for kill := 1; kill <= kills; kill++ {
		p := w.start(job)
		must.Await(t, "more rows", func() bool {
			info, err := out.Info(t.Context())
			return err == nil && info.State.Msgs >= uint64(kill*rows/(kills+2))
		})
		// A run that had all its rows stored by now may have ended by itself.
		p.signal(syscall.SIGKILL)
	}
	w.run(job).expect(0)
	stored := server.Stored("OUT")
	for i := range rows {
		if len(stored) != rows || string(stored[i].Data) != fmt.Sprintf(`{"id":%d}`, i) {
			t.Fatalf("the stream has %d messages, and is wrong at %d", len(stored), i)
		}
	}
	if in, err := js.Stream(t.Context(), "IN"); err != nil || in.CachedInfo().State.Msgs != 0 {
		t.Errorf("the work queue is not empty (%v)", err)
	}
}

func TestNATSWorkloadsGiveTheRightRows(t *testing.T) {
	t.Parallel()
	relay := newWorkspace(t).path("relay")
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", relay, "../benchmarks/natsload/relay").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for workload, job := range map[natsload.Workload]string{
		natsload.Core: "nats", natsload.Latency: "nats", natsload.Arrow: "nats-arrow", natsload.JetStream: "jetstream", natsload.FastIngest: "jetstream",
	} {
		result, err := natsload.Run(t.Context(), natsload.Options{Workload: workload, Rows: 1000, Command: []string{binary, "../benchmarks/workloads/" + job + ".yaml"}})
		if err != nil || !result.Ordered || result.Elapsed <= 0 || result.CPU <= 0 {
			t.Errorf("%s: %+v, %v", workload, result, err)
		}
		if workload != natsload.Arrow {
			if _, err := natsload.Run(t.Context(), natsload.Options{Workload: workload, Rows: 1000, Command: []string{relay, string(workload)}, Verbatim: true}); err != nil {
				t.Error(err)
			}
		}
	}
	if _, err := natsload.Run(t.Context(), natsload.Options{Workload: natsload.Core, Rows: 100, Command: []string{relay, "nats"}}); err == nil {
		t.Error("a command that does not transform passed the check")
	}
}

// With JOBRUN_TEST_NATS_SERVER naming nats-server 2.9, this meets its miscount of what was delivered.
func TestRunsThatEachTakeAFewMessagesAreSilent(t *testing.T) {
	w, server := newWorkspace(t), testserver.StartNATS(t)
	connection := `connection: {type: nats, url: "` + server.URL + `"}, stream: S`
	w.run(w.write("fill.yaml", `components:
  g: {type: generate, rows: 100, columns: {id: n}}
  out: {type: nats_output, from: g, `+connection+`, subject: s, create_stream: true}`)).expect(0)
	for _, stop := range []string{"{rows: 1}", "{rows: 20}", "{rows: 20}", "drained"} {
		ran := w.run(w.write("take.yaml", `components:
  in: {type: nats_input, `+connection+`, durable: d, schema: {id: long}, stop: `+stop+`}
  out: {type: file_output, from: in, path: ids.csv, header: false}`)).expect(0)
		if ran.stderr != "" {
			t.Errorf("stop: %s printed %s", stop, ran.stderr)
		}
	}
	if got := w.lines("ids.csv"); !slices.Equal(got, idsUpTo(100)) {
		t.Errorf("got %v", got)
	}
}
