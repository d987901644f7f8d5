package rv_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/rv"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startDaemon(t *testing.T, options wire.StandInOptions) *wire.StandIn {
	daemon, err := wire.StartStandIn(options)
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

func numbered(rows ...int64) (messages [][]byte) {
	for _, n := range rows {
		messages = append(messages, wire.Message(wire.Long("n", n)))
	}
	return messages
}

type running struct {
	*executor.Job
	t      *testing.T
	dir    string
	done   chan struct{}
	report *executor.Report
	err    error
}

// load takes the settings of the connection bus, and the components.
func load(t *testing.T, connection, components string) (r *running, err error) {
	r = &running{t: t, dir: t.TempDir(), done: make(chan struct{})}
	r.Job, err = executor.Load(filepath.Join(r.dir, "job.yaml"), executor.Options{
		Types: slices.Concat(rv.Types(), file.Types(), transform.Types()), StateDir: t.TempDir(), Timeout: time.Minute,
		Text: fmt.Appendf(nil, "connections: {bus: {type: rv, %s}}\ncomponents:%s", connection, components),
		Log:  slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	return r, err
}

// start returns once every component is open, or the run has ended.
func start(t *testing.T, connection, components string) *running {
	t.Helper()
	r, err := load(t, connection, components)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(r.done)
		r.report, r.err = r.Run(t.Context())
	}()
	t.Cleanup(func() { <-r.done })
	must.Await(t, "the job", func() bool {
		select {
		case <-r.done:
			return true
		default:
			return r.Progress() != nil && r.Progress().Status == executor.StatusRunning
		}
	})
	return r
}

func (r *running) end(code int) {
	r.t.Helper()
	if <-r.done; r.report.ExitCode != code {
		r.t.Fatalf("exit code %d, want %d; error %v", r.report.ExitCode, code, r.err)
	}
}

func (r *running) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(r.dir, name)) // a missing file has no rows
	return string(content)
}

func (r *running) expect(name string, rows ...string) {
	r.t.Helper()
	if got, want := r.read(name), strings.Join(rows, "\n")+"\n"; got != want {
		r.t.Errorf("%s has:\n%swant:\n%s", name, got, want)
	}
}

func url(daemon *wire.StandIn) string { return fmt.Sprintf("url: %q", daemon.Addr()) }

func TestTheSubjectColumnComesWithWildcardsOrOnRequest(t *testing.T) {
	daemon := startDaemon(t, wire.StandInOptions{})
	inputs := map[string][2]string{
		"plain":    {`subjects: [A.B, C], schema: {n: long}`, `{"n":1}`},
		"wild":     {`subjects: [A.*, A.>], schema: {n: long}`, `{"n":1,"RV_subject":"A.B"}`},
		"declared": {`subjects: A.B, schema: {rv_subject: string, n: long}`, `{"rv_subject":"A.B","n":1}`},
		"named":    {`subjects: A.B, subject_field: s, schema: {n: long}`, `{"n":1,"s":"A.B"}`},
		"payload":  {`subjects: A.B, metadata: {s: subject, r: reply}`, `{"payload":"{\"n\":1}","s":"A.B","r":null}`},
	}
	components := ""
	for name, input := range inputs {
		components += fmt.Sprintf("\n  %s: {type: rv_input, connection: bus, %s}\n  %[1]s_out: {type: file_output, from: %[1]s, path: %[1]s.jsonl}", name, input[0])
	}
	r := start(t, url(daemon), components)
	daemon.Publish("A.B", numbered(1)...)
	daemon.Publish("B.A", numbered(2)...)
	r.Stop()
	r.end(0)
	for name, input := range inputs {
		r.expect(name+".jsonl", input[1])
	}
}

func TestAStoppedInputTakesAllThatTheDaemonHadForIt(t *testing.T) {
	daemon := startDaemon(t, wire.StandInOptions{SlowAfter: time.Minute})
	r := start(t, url(daemon), `
  in: {type: rv_input, connection: bus, subjects: A, schema: {n: long}}
  out: {type: discard, from: in}`)
	const count = 300_000
	daemon.Publish("A", slices.Repeat(numbered(1), count)...)
	r.Stop()
	if r.end(0); r.report.Components["out"].RowsIn != count {
		t.Errorf("got %d rows", r.report.Components["out"].RowsIn)
	}
}

func TestLossReachesTheStatusPortTheReportAndTheExitCode(t *testing.T) {
	daemon := startDaemon(t, wire.StandInOptions{})
	r := start(t, url(daemon), `
  in: {type: rv_input, connection: bus, subjects: ">"}
  out: {type: discard, from: in}
  events: {type: map, from: in.status, columns: {e: "concat(type, ' ', action, ' ', CASE WHEN action = 'Advisory' THEN object ELSE '' END)"}}
  log: {type: file_output, from: events, path: status.csv}`)
	daemon.Advise(wire.SlowConsumer, wire.Int("waiting", 5), wire.Long("dropped", 30))
	daemon.Advise("DATALOSS.INBOUND.BCAST", wire.Int("lost", 200))
	daemon.Advise("OTHER")
	must.Await(t, "the job", func() bool { return strings.Contains(r.read("status.csv"), "OTHER") })
	daemon.Disconnect()
	must.Await(t, "the job", func() bool { return strings.Contains(r.read("status.csv"), "Reconnect") })
	r.Stop()
	r.end(3)
	r.expect("status.csv", "e", "Info Connected ", "Info Subscribed ", "Error Advisory CLIENT.SLOWCONSUMER", "Error Advisory DATALOSS.INBOUND.BCAST",
		"Error Advisory OTHER", "Error Disconnect ", "Info Reconnect ", "Info Subscribed ", "Info Disconnected ")
	if in, out := r.report.Components["in"], r.report.Components["out"]; in.Dropped != 231 || out.RowsIn != 0 {
		t.Errorf("dropped %d, and took %d advisories for data", in.Dropped, out.RowsIn)
	}
}

func TestRowsTravelThroughTheEmbeddedDaemonByTheirSubjectColumn(t *testing.T) {
	r := start(t, "url: embedded, encoding: iso-8859-1, batch: true", `
  rows: {type: generate, rows: 2, columns: {RV_subject: "concat('CAFÉ.', CAST(n AS string))", größe: "CASE WHEN n = 1 THEN 'süß' END"}}
  publish: {type: rv_output, from: rows, connection: bus}
  in: {type: rv_input, connection: bus, subjects: CAFÉ.*, stop: {rows: 2}}
  out: {type: file_output, from: in, path: out.jsonl}`)
	r.end(0)
	r.expect("out.jsonl", `{"payload":"{}","RV_subject":"CAFÉ.0"}`, `{"payload":"{\"größe\":\"süß\"}","RV_subject":"CAFÉ.1"}`)
}

func TestARowWithABadOrForbiddenSubjectIsRejected(t *testing.T) {
	daemon := startDaemon(t, wire.StandInOptions{OnPublish: func(subject string, _ []byte) bool { return subject != "A.secret" }})
	r := start(t, url(daemon), `
  rows: {type: generate, rows: 6, columns: {s: "CASE n WHEN 0 THEN 'ok' WHEN 1 THEN 'a.b' WHEN 2 THEN '>' WHEN 3 THEN '' WHEN 4 THEN 'secret' END"}}
  publish: {type: rv_output, from: rows, connection: bus, subject: "A.{{s}}"}
  bad: {type: file_output, from: publish.reject, path: bad.jsonl}`)
	if r.end(0); r.report.Components["publish"].RowsOut != 1 {
		t.Errorf("%d rows count as delivered", r.report.Components["publish"].RowsOut)
	}
	for _, reason := range []string{"has a dot", "only for listening", "empty element", wire.IllegalPublish, "is null"} {
		if !strings.Contains(r.read("bad.jsonl"), reason) {
			t.Errorf("no reject says %q:\n%s", reason, r.read("bad.jsonl"))
		}
	}
}

func TestAnOutputCountsWhatTheDaemonLosesOnTheWayOut(t *testing.T) {
	daemon := startDaemon(t, wire.StandInOptions{})
	r := start(t, url(daemon)+", pool: {max_total: 1}", `
  in: {type: rv_input, connection: {type: rv, url: embedded}, subjects: A}
  publish: {type: rv_output, from: in, connection: bus, subject: B}`)
	must.Await(t, "a listen for advisories", func() bool { return daemon.Listeners("_RV.ERROR.SYSTEM.DATALOSS") > 0 })
	daemon.Advise("DATALOSS.INBOUND.BCAST", wire.Int("lost", 100))
	daemon.Advise("DATALOSS.OUTBOUND.BCAST", wire.Int("lost", 7))
	must.Await(t, "the job", func() bool { return r.Progress().Components["publish"].Dropped == 7 })
	r.Stop()
	r.end(3)
}

func TestARefusalIsFinal(t *testing.T) {
	daemon := startDaemon(t, wire.StandInOptions{})
	const job = "\n  in: {type: rv_input, connection: bus, subjects: A}\n  out: {type: discard, from: in}"
	start(t, url(daemon), job)
	r := start(t, url(daemon)+", network: lo", job)
	if r.end(1); !strings.Contains(r.err.Error(), "another network") || r.report.Components["in"].Retries > 0 {
		t.Errorf("got %v", r.err)
	}
}

func TestCheckFindsFaults(t *testing.T) {
	const input, output = "\n  out: {type: discard, from: in}\n  in: {type: rv_input, connection: bus, ",
		"\n  rows: {type: generate, columns: {n: n, yes: true}}\n  out: {type: rv_output, from: rows, connection: bus, "
	for want, job := range map[string][2]string{
		"secure daemons":             {"url: 'ssl:rvd.example:7500'", input + "subjects: A}"},
		"password is for":            {"url: 7500, password: hunter22", input + "subjects: A}"},
		"a service is a port":        {"url: 7500, service: 70000", input + "subjects: A}"},
		"does not extend ASCII":      {"url: 7500, encoding: utf-16", input + "subjects: A}"},
		"must be the last":           {"url: 7500", input + "subjects: A.>.B}"},
		"the port status":            {"url: 7500", input + "subjects: _RV.>}"},
		"keeps no messages":          {"url: 7500", input + "subjects: A, stop: drained}"},
		"only arrays of":             {"url: 7500", input + "subjects: A, schema: {a: {b: list<boolean>}}}"},
		"takes the subject":          {"url: 7500", input + "subjects: A, schema: {RV_subject: int}}"},
		"give a subject":             {"url: 7500", output + "subject: ''}"},
		"only for listening":         {"url: 7500", output + "subject: A.*}"},
		"reserved":                   {"url: 7500", output + "subject: '_RV.{{n}}'}"},
		`cannot be sent as "xml"`:    {"url: 7500", output + "subject: A, field_types: {n: xml}}"},
		`unknown column "nothing"`:   {"url: 7500", output + "subject: A, field_types: {nothing: u8}}"},
		"must be a string, not long": {"url: 7500", output + "subject_field: n}"},
	} {
		if _, err := load(t, job[0], job[1]); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnOutputNamesAReplySubjectAndChoosesItsFields(t *testing.T) {
	r := start(t, "url: embedded", `
  in: {type: rv_input, connection: bus, subjects: A.*, subject_field: "", metadata: {to: reply}, stop: {rows: 2}}
  out: {type: file_output, from: in, path: out.jsonl}
  rows: {type: generate, rows: 3, columns: {n: n, desk: "case n when 0 then 'x' when 1 then '*' end"}}
  send: {type: rv_output, from: rows, connection: bus, subject: "A.{{n}}", reply_to: "BACK.{{desk}}", drop: desk}
  bad: {type: discard, from: send.reject}`)
	r.end(0)
	r.expect("out.jsonl", `{"payload":"{\"n\":0}","to":"BACK.x"}`, `{"payload":"{\"n\":2}","to":null}`)
}
