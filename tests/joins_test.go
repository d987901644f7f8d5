package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

func TestTheLatestValuesOfAStreamOutlastKills(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	const job = `
name: %[1]s
checkpoint_every: 50ms
unbounded_state: true
components:
  rows: %s
  versions: %s
  priced: {type: lookup, from: rows, with: versions, keys: [k], columns: {since: ts}, as_of: {time: ts%s}}
  out: {type: file_output, from: priced, path: %[1]s.jsonl}
`
	const rounds, each = 4, 60
	var rows, versions []string
	for i := range rounds * each {
		// The versions of the greater keys come only at the start.
		rows, versions = append(rows, eventAt(i%9, i)), append(versions, eventAt(i%(9-2*(i/each)), i))
	}
	file := func(name string, events []string) string {
		return fmt.Sprintf("{type: file_input, path: %s, schema: {k: int, ts: timestamp}}", w.write(name, strings.Join(events, "\n")))
	}
	w.run(w.write("history.yaml", fmt.Sprintf(job, "history", file("rows.jsonl", rows), file("versions.jsonl", versions), ""))).expect(0)

	// With no idle time, only a later version lets a row go, however slowly the streams are read.
	w.write("live.yaml", fmt.Sprintf(job, "live", stream.input("a"), stream.input("b"), ", idle: -1"))
	versions = append(versions, eventAt(0, rounds*each))
	for round, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL, syscall.SIGTERM} {
		p := w.start("live.yaml")
		stream.publish(rows[round*each:][:each]...)
		last := round == rounds-1
		sent, answered := versions[round*each:][:each], round*each+each/2
		if last {
			sent, answered = versions[round*each:], rounds*each
		}
		for _, version := range sent {
			_, err := stream.js.Publish(t.Context(), "events.b", []byte(version))
			must.Succeed(t, err)
		}
		must.Await(t, "the answers", func() bool { return len(w.lines("live.jsonl")) >= answered })
		p.signal(signal)
	}
	if got, want := w.read("live.jsonl"), w.read("history.jsonl"); got != want {
		t.Errorf("the streams gave\n%sand the files\n%s", got, want)
	}
}

func TestNoRowWaitsForVersionsThatAreDrained(t *testing.T) {
	w, stream := newWorkspace(t), startEventStream(t)
	drained := func(subject string) string {
		return strings.TrimSuffix(stream.input(subject), "}") + ", stop: drained}"
	}
	w.write("job.yaml", fmt.Sprintf(`
name: nightly
components:
  rows: %s
  versions: %s
  priced: {type: lookup, from: rows, with: versions, keys: [k], columns: {since: second(ts)}, as_of: {time: ts, idle: -1}}
  some: {type: map, from: priced, columns: [since]}
  out: {type: file_output, from: some, path: out.jsonl}
`, drained("a"), drained("b")))
	for night := range 2 {
		_, err := stream.js.Publish(t.Context(), "events.b", []byte(eventAt(night, 20*night+1)))
		must.Succeed(t, err)
		stream.publish(eventAt(0, 20*night+5), eventAt(night, 20*night+6))
		w.run("job.yaml").expect(0)
	}
	if got := strings.Join(w.lines("out.jsonl"), ""); got != `{"since":1}{"since":1}{"since":1}{"since":21}` {
		t.Errorf("got %s", got)
	}
}
