package tests

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// idsIn returns the ids in the files that a glob matches, as sorted lines of CSV.
func (w *workspace) idsIn(glob string) []string {
	w.t.Helper()
	w.write("ids.yaml", fmt.Sprintf(`components:
  in: {type: file_input, path: %q, schema: {id: long}, allow_empty: true}
  sorted: {type: sort, from: in, by: id}
  out: {type: file_output, from: sorted, path: "-", format: {type: csv, header: false}}`, glob))
	return strings.Fields(w.run("ids.yaml").expect(0).stdout)
}

func idsUpTo(count int) []string {
	ids := make([]string, count)
	for id := range ids {
		ids[id] = fmt.Sprint(id)
	}
	return ids
}

// inShell runs a command line in which $0 is the command.
func (w *workspace) inShell(line string) result {
	w.t.Helper()
	var stdout, stderr strings.Builder
	shell := exec.Command("sh", "-c", line, binary)
	shell.Dir, shell.Stdout, shell.Stderr = w.dir, &stdout, &stderr
	shell.Env = append(os.Environ(), "XDG_STATE_HOME="+w.path(".state"))
	_ = shell.Run() // the exit code says it all
	return result{w.t, shell.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func TestHourlyFilesAreExactAfterKills(t *testing.T) {
	const rounds, each = 4, 500
	server, w := testserver.StartNATS(t), newWorkspace(t)
	js, ctx := server.JetStream(), context.Background()
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}})
	if err != nil {
		t.Fatal(err)
	}
	w.copyJobs()
	start := func(rollEvery string) *process {
		p := w.start("jobs/stream-to-hourly-files.yaml", "--verbose", "--set", "nats_url="+server.URL, "--set", "roll_every="+rollEvery)
		p.waitForLog("msg=started")
		return p
	}
	acknowledged := func(count int) func() bool {
		return func() bool {
			consumer, err := stream.Consumer(ctx, "hourly-files")
			return err == nil && consumer.CachedInfo().AckFloor.Stream >= uint64(count)
		}
	}
	for round := range rounds {
		p := start([]string{"1h", "5ms"}[round%2])
		for id := round * each; id < (round+1)*each; id++ {
			if _, err := js.Publish(ctx, "orders", fmt.Appendf(nil, `{"id":%d,"ts":"2024-03-01T%02d:30:00Z"}`, id, 8+id%2)); err != nil {
				t.Fatal(err)
			}
		}
		if round == 0 {
			// Messages are acknowledged long before their file is finished.
			must.Await(t, "the acknowledgements", acknowledged(each))
			if ids := w.idsIn("jobs/out/hourly/**/*"); len(ids) > 0 {
				t.Fatalf("%d rows are visible before the roll", len(ids))
			}
		}
		p.signal(syscall.SIGKILL)
	}
	p := start("1h")
	must.Await(t, "the acknowledgements", acknowledged(rounds*each))
	p.signal(syscall.SIGTERM).expect(0)
	if ids := w.idsIn("jobs/out/hourly/**/*"); !slices.Equal(ids, idsUpTo(rounds*each)) {
		t.Errorf("the files have %d rows, or not the right ones", len(ids))
	}
	if ids := w.idsIn("jobs/out/hourly/day=2024-03-01/hour=09/*.parquet"); len(ids) != rounds*each/2 {
		t.Errorf("the second hour has %d rows", len(ids))
	}
}

func TestFilesMoveExactlyOnceThroughKills(t *testing.T) {
	const files, each = 12, 5000
	for name, settings := range map[string]string{"cron": "", "watch": ", watch: true, stop: {idle: 100ms}"} {
		w, random := newWorkspace(t), rand.New(rand.NewPCG(1, 2))
		w.write("job.yaml", `name: load
components:
  in: {type: file_input, path: "in/*.csv", schema: {id: long}, move_to: done, settle: 0s`+settings+`}
  log: {type: file_output, from: in, path: out/log.csv.gz}
  parts: {type: file_output, from: in, path: "out/{{id % 3}}/{{part}}.parquet"}`)
		ids := idsUpTo(files * each)
		for i := range files {
			w.write(fmt.Sprintf("in/%02d.csv", i), "id\n"+strings.Join(ids[i*each:][:each], "\n")+"\n")
			p := w.start("job.yaml", "--verbose")
			p.waitForLog("msg=started")
			time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond) // any moment must do
			p.signal(syscall.SIGKILL)
		}
		w.run("job.yaml").expect(0)
		for _, output := range []string{"out/log.csv.gz", "out/*/*.parquet"} {
			if got := w.idsIn(output); !slices.Equal(got, ids) {
				t.Errorf("%s: %s has %d rows, or not the right ones", name, output, len(got))
			}
		}
		waiting, _ := filepath.Glob(w.path("in/*"))
		hidden, _ := filepath.Glob(w.path("out/.*"))
		if waiting != nil || hidden != nil {
			t.Errorf("%s: %q and %q are left over", name, waiting, hidden)
		}
	}
}

func TestAFullDiskLeavesTheEarlierOutput(t *testing.T) {
	w := newWorkspace(t)
	for _, c := range []struct{ name, ifExists string }{{"a.csv", "replace"}, {"b.csv", "append"}, {"c.parquet", "replace"}} {
		w.write("out/"+c.name, "id\n7\n")
		w.write("job.yaml", fmt.Sprintf(`components:
  in: {type: generate, rows: 500000, columns: {id: n}}
  out: {type: file_output, from: in, path: out/%s, if_exists: %s}`, c.name, c.ifExists))
		w.inShell(`ulimit -f 200; exec "$0" job.yaml`).expect(1, "out/"+c.name, "file too large")
		if hidden, _ := filepath.Glob(w.path("out/.*")); w.read("out/"+c.name) != "id\n7\n" || hidden != nil {
			t.Errorf("%s was changed, or %q is left over", c.name, hidden)
		}
	}
}

func TestStandardInputAndOutput(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `params: {from: null, to: null}
components:
  in: {type: file_input, path: "-", format: "${from}", schema: {id: long}}
  out: {type: file_output, from: in, path: "-", format: "${to}"}`)
	got := w.inShell(`printf 'id\n1\n2\n' | "$0" job.yaml --state a --set from=csv --set to=parquet |
		"$0" job.yaml --state b --set from=parquet --set to=arrow | "$0" job.yaml --state c --set from=arrow --set to=json`).expect(0)
	if got.stdout != "{\"id\":1}\n{\"id\":2}\n" || got.stderr != "" {
		t.Errorf("got %q and %q", got.stdout, got.stderr)
	}
}
