package tests

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/cli/bench"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// bench measures once, and returns the cases.
func (w *workspace) bench(args ...string) []bench.Case {
	w.t.Helper()
	var result bench.Result
	ran := w.run(append([]string{"bench", "--json", "-", "--runs", "1", "--warmup", "0"}, args...)...).expect(0)
	if err := json.Unmarshal([]byte(ran.stdout), &result); err != nil {
		w.t.Fatalf("%v in:\n%s", err, ran.stdout)
	}
	return result.Cases
}

func benchRowsOut(c bench.Case, name string) int64 {
	return c.Components[slices.IndexFunc(c.Components, func(p bench.Component) bool { return p.Name == name })].RowsOut
}

// tree lists all that is in the workspace, with sizes.
func (w *workspace) tree() (entries []string) {
	w.t.Helper()
	err := filepath.Walk(w.dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.IsDir() {
			entries = append(entries, path)
		} else if err == nil {
			entries = append(entries, fmt.Sprint(path, " ", info.Size(), " ", info.ModTime()))
		}
		return err
	})
	if err != nil {
		w.t.Fatal(err)
	}
	return entries
}

func TestBenchTouchesNothingAndDecodesEveryInput(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	w := newWorkspace(t)
	w.env = []string{"TMPDIR=" + w.dir}
	w.write("in/a.csv", "id\n1\n2\n")
	w.write("old.jsonl", "earlier output\n")
	w.write("job.yaml", `name: all
params: {at: null}
connections:
  bus: {type: nats, url: "nats://${at}", password: "${env:UNSET}"}
  mq: {type: jms, url: "stomp://${at}", password: "${file:missing}"}
  feed: {type: eftl, url: "ws://${at}/c", client_id: me}
  daemon: {type: rv, url: "${at}"}
  db: {type: postgres, url: "postgres://${at}/db"}
schemas:
  row: {id: long not null, ts: timestamp, side: string, qty: int, price: double, who: {desk: string}}
  flat: {id: long, day: date, amount: "decimal(4,2)", ok: boolean, ratio: float, blob: bytes, name: string}
components:
  core: {type: nats_input, connection: bus, subject: "a.*", format: xml, schema: row}
  stream: {type: nats_input, connection: bus, stream: S, durable: d, format: arrow, schema: row}
  queue: {type: jms_input, connection: mq, queue: q, schema: row}
  channel: {type: eftl_input, connection: feed, durable: d, schema: row}
  subject: {type: rv_input, connection: daemon, subjects: a, schema: row}
  nested: {type: postgres_input, connection: db, query: SELECT 1, schema: row}
  table: {type: postgres_input, connection: db, query: SELECT 1, incremental: id, schema: flat}
  files: {type: file_input, path: "in/*.csv", watch: true, move_to: done, schema: {id: long}}
  ticks: {type: generate, rate: 1, columns: {id: n}}
  all: {type: validate, from: [core, stream, queue, channel, subject, nested], rules: {lost: "ts IS NOT NULL AND who.desk IS NOT NULL AND price > 0"}}
  to_nats: {type: nats_output, from: all, connection: bus, subject: "b.{{side}}", stream: T}
  to_jms: {type: jms_output, from: all, connection: mq, queue: r}
  to_eftl: {type: eftl_output, from: all, connection: feed}
  to_rv: {type: rv_output, from: all, connection: daemon, subject: b}
  to_table: {type: postgres_output, from: all, connection: db, table: t}
  to_parts: {type: file_output, from: all, path: "out/{{side}}/{{part}}.parquet"}
  copy: {type: postgres_output, from: table, connection: db, table: u, mode: upsert, keys: id}
  to_file: {type: file_output, from: [files, ticks], path: old.jsonl, if_exists: replace}
  to_screen: {type: file_output, from: table, path: "-"}
`)
	before := w.tree()
	c := w.bench("job.yaml", "--set", "at="+listener.Addr().String(), "--rows", "300", "--warmup", "1", "--duration", "1m")[0]
	for name, want := range map[string]int64{"to_nats": 1800, "to_jms": 1800, "to_eftl": 1800, "to_rv": 1800, "to_table": 1800, "to_parts": 1800, "copy": 300, "to_file": 302} {
		if got := benchRowsOut(c, name); got != want {
			t.Errorf("%s encoded %d rows, not %d", name, got, want)
		}
	}
	if notes := strings.Join(c.Notes, "\n"); strings.Contains(notes, "fed JSON") || strings.Contains(notes, "only counts") {
		t.Errorf("some work went unmeasured:\n%s", notes)
	}
	if after := w.tree(); !slices.Equal(before, after) {
		t.Errorf("the files were %q, and are %q", before, after)
	}
	_ = listener.SetDeadline(time.Now().Add(50 * time.Millisecond)) // a connection would be waiting already
	if conn, err := listener.Accept(); err == nil {
		conn.Close()
		t.Error("a server was dialled")
	}
}

const benchOrders = `name: orders
params: {least: 50000}
connections: {bus: {type: nats, url: embedded}, db: {type: postgres, url: "postgres://127.0.0.1/db"}}
components:
  orders: {type: nats_input, connection: bus, stream: S, durable: d, schema: {id: long, ts: timestamp, kind: string, qty: int, client: int, tags: list<string>}}
  clients: {type: postgres_input, connection: db, query: SELECT 1, schema: {client: int, name: string}}
  big: {type: filter, from: orders, where: "kind IN ('buy', 'sell') AND qty >= :least"}
  named: {type: lookup, from: big, with: clients, keys: [client], how: inner}
  unknown: {type: discard, from: named.unmatched}
  bars: {type: aggregate, from: named, window: {time: ts, size: 1s}, columns: {n: count(*)}}
  out: {type: file_output, from: bars, path: bars.csv}
`

func TestBenchRowsMakeFiltersLookupsAndWindowsWork(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("job.yaml", benchOrders)
	cases := w.bench("job.yaml", "--rows", "2000", "--executors", "1,3", "--batch", "50,1000")
	if len(cases) != 4 || cases[3].Name != "job.yaml, executors 3, batch 1000" || cases[3].Executors != 3 {
		t.Fatalf("the cases are %+v", cases)
	}
	kept := benchRowsOut(cases[0], "big")
	for _, c := range cases {
		if benchRowsOut(c, "big") != kept || kept < 300 || kept > 700 || benchRowsOut(c, "named") != kept || benchRowsOut(c, "out") != 20 {
			t.Errorf("%s: %+v", c.Name, c.Components)
		}
	}

	w.write("sample.jsonl", `{"ts":"2027-01-01T00:00:00Z","kind":"buy","qty":60000,"client":7,"tags":["a"]}`+"\n"+`{"kind":"other"}`)
	w.write("clients.csv", "client,name\n7,A\n")
	if c := w.bench("job.yaml", "--rows", "2000", "--sample", "orders=sample.jsonl", "--sample", "clients=clients.csv")[0]; benchRowsOut(c, "named") != 1000 {
		t.Errorf("with samples: %+v", c.Components)
	}
}

func TestBenchRowsKeepTheRulesOfAValidate(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `components:
  in: {type: file_input, path: "-", format: json, schema: {heat: double, age: int, state: string}}
  ok: {type: validate, from: in, rules: {a: heat between -50 and 60, b: age >= 18 and age <= 99, c: "state in ('on', 'off')"}}
  "on": {type: filter, from: ok, where: "state = 'on'"}
  out: {type: discard, from: "on"}`)
	if c := w.bench("job.yaml", "--rows", "1000")[0]; benchRowsOut(c, "ok") != 1000 || benchRowsOut(c, "on")/200 != 2 {
		t.Errorf("%+v", c.Components)
	}
}

func TestBenchReportsAndComparesWithABaseline(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	const name = "<script>a&b.yaml"
	w.write(name, `components: {numbers: {type: generate, columns: {n: n}}, out: {type: discard, from: numbers}}`)
	measure := func(args ...string) result {
		return w.run(append([]string{"bench", name, "--rows", "10000", "--runs", "2"}, args...)...)
	}
	printed := measure("--json", "last.json", "--html", "page.html", "--cpuprofile", "cpu", "--memprofile", "heap").expect(0).stdout
	for _, want := range []string{"rows/s", "10,000 rows in", "Latency: p50", "Serial share: ", "Bottleneck: "} {
		if !strings.Contains(printed, want) {
			t.Errorf("the table lacks %q:\n%s", want, printed)
		}
	}
	if page := w.read("page.html"); strings.Contains(page, "<script") || strings.Count(page, "&lt;script&gt;a&amp;b.yaml") != 4 || strings.Count(page, "<svg") != 3 {
		t.Errorf("the page is:\n%s", page)
	}
	for _, profile := range []string{"cpu", "heap"} {
		if !strings.HasPrefix(w.read(profile), "\x1f\x8b") {
			t.Errorf("the %s profile is not in pprof's format", profile)
		}
	}
	last, err := bench.ReadResult(w.path("last.json"))
	if err != nil {
		t.Fatal(err)
	}
	withRate := func(rate float64) string {
		last.Cases[0].RowsPerSecond = bench.Spread{Median: rate, Min: rate, Max: rate}
		text, _ := json.Marshal(last)
		return w.write("baseline.json", string(text))
	}
	measure("--baseline", withRate(1)).expect(0)
	if slower := measure("--baseline", withRate(1e15)).expect(1, "slower than the baseline"); !strings.Contains(slower.stdout, "REGRESSED") {
		t.Errorf("the table is:\n%s", slower.stdout)
	}
	measure("--baseline", withRate(1), "--executors", "1").expect(2, "the baseline has none of these cases")
	measure("--baseline", "page.html").expect(2, "is not a result of jobrun bench")
}

func TestBenchEndsAThrottledJobAndCleansUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("job.yaml", `components:
  in: {type: nats_input, connection: {type: nats, url: embedded}, subject: a, schema: {id: long}}
  slow: {type: throttle, from: in, rate: 100}
  out: {type: discard, from: slow}`)
	if c := w.bench("job.yaml", "--rows", "100000", "--duration", "1s")[0]; c.Rows >= 100_000 {
		t.Errorf("all %d rows were waited for", c.Rows)
	}
	temporary := t.TempDir()
	w.env = []string{"TMPDIR=" + temporary}
	p := w.start("bench", "job.yaml", "--rows", "100000", "--duration", "1h")
	must.Await(t, "a run", func() bool {
		states, _ := filepath.Glob(filepath.Join(temporary, "*", "state"))
		return len(states) > 0
	})
	p.signal(syscall.SIGINT).expect(130, "interrupted")
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("%v is left behind", left)
	}
}

func TestBenchLiveIsARealRun(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	js := server.JetStream()
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out"}}); err != nil {
		t.Fatal(err)
	}
	w := newWorkspace(t)
	w.write("job.yaml", `name: live
components:
  numbers: {type: generate, rows: 100, columns: {n: n}}
  out: {type: nats_output, from: numbers, connection: {type: nats, url: "`+js.Conn().ConnectedUrl()+`"}, subject: out, stream: OUT}`)
	w.run("bench", "job.yaml", "--live").expect(0, "every run is a real one")
	cases := w.bench("job.yaml", "--live", "--pool", "1,4", "--executors", "1", "--batch", "10")
	if stored := len(server.Stored("OUT")); stored != 300 || len(cases) != 2 || cases[0].Pools[0].MaxOpen != 1 {
		t.Errorf("%d messages are stored after %+v", stored, cases)
	}
	if history := w.run("history", "job.yaml").expect(0).stdout; strings.Count(history, " ok ") != 3 {
		t.Errorf("the history is:\n%s", history)
	}
}

func TestBenchSuiteMovesEveryRow(t *testing.T) {
	t.Parallel()
	cases := newWorkspace(t).bench("--rows", "4000")
	for _, c := range cases {
		if want := map[bool]int64{true: 4000, false: 200}[strings.Contains(c.Name, " file: ")]; c.Rows != want || c.Latency.P99 <= 0 || c.BytesPerSecond.Median <= 0 {
			t.Errorf("%+v", c)
		}
	}
	if len(cases) != 9 {
		t.Errorf("%d cases ran", len(cases))
	}
}

func TestBenchRefusesWhatWouldMeasureNothing(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("job.yaml", benchOrders)
	w.write("bad.jsonl", `{"qty":"many"}`)
	w.write("empty.yaml", `components: {in: {type: generate, rows: 0, columns: {n: n}}, out: {type: discard, from: in}}`)
	for args, want := range map[string]string{
		"job.yaml --pool 1,2":                          "--pool needs --live",
		"--live":                                       "--live needs a job",
		"job.yaml --live --rows 5":                     "--rows has no effect with --live",
		"job.yaml --executors 0":                       "take numbers from 1",
		"job.yaml --runs 0":                            "must be above zero",
		"job.yaml --sample order=bad.jsonl":            `"orders"`,
		"job.yaml --sample orders=bad.jsonl --rows 10": `bad.jsonl:1: column qty`,
		"missing.yaml":                                 "cannot read the job file",
	} {
		w.run(append([]string{"bench"}, strings.Fields(args)...)...).expect(2, want)
	}
	w.run("bench", "empty.yaml").expect(1, "nothing to measure")
}
