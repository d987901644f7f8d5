package tests

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

var (
	plainTrades       = jetstream.StreamConfig{Name: "TRADES", Subjects: []string{"trades.*"}}
	partitionedTrades = jetstream.StreamConfig{Name: "TRADES", Subjects: []string{"trades.*"},
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "trades.*", Destination: "{{partition(6,1)}}.trades.{{wildcard(1)}}"}}
	barsStream  = jetstream.StreamConfig{Name: "BARS", Subjects: []string{"bars.*"}}
	barDurables = []string{"bars-0", "bars-1", "bars-2", "bars-3", "bars-4", "bars-5"}
)

func partitionedBars(url string) []string {
	return []string{"jobs/partitioned-bars.yaml", "--set", "nats_url=" + url, "--set", "takeover_after=2s", "--set", "idle=-1"}
}

func storedBars(bus *testserver.NATS) (bars []string) {
	for _, message := range bus.Stored("BARS") {
		bars = append(bars, string(message.Data))
	}
	return slices.Sorted(slices.Values(bars))
}

func TestThreeProcessesOutliveOneOfThemAndANATSNode(t *testing.T) {
	t.Parallel()
	cluster, w := testserver.StartNATSCluster(t), newWorkspace(t)
	cluster.Leader(partitionedTrades)
	cluster.Leader(barsStream)
	w.copyJobs()
	w.write("plain.yaml", `components:
  in: {type: nats_input, connection: {type: nats, url: "`+cluster.URL+`", response_timeout: 3s}, stream: TRADES, durable: plain, ack_wait: 2s, schema: {n: long}}
  out: {type: file_output, from: in, path: "plain-{{run_id}}.jsonl"}`)
	var keyed, plain []*jobCopy
	for _, name := range []string{"a", "b", "c"} {
		keyed, plain = append(keyed, w.startCopy(name, partitionedBars(cluster.URL)...)), append(plain, w.startCopy("plain-"+name, "plain.yaml"))
	}
	awaitSpread(t, keyed...)
	trades := newTape(t, cluster.Client().JetStream())
	trades.play(5300)
	must.Await(t, "rows in the copy that is to die", func() bool { return keyed[0].status().Components["trades"].RowsIn > 0 })

	doomed := cluster.Leader(jetstream.StreamConfig{Name: "JOBRUN_TRADES_bars"})
	trades.play(10_000, func() { keyed[0].signal(syscall.SIGKILL); plain[0].signal(syscall.SIGKILL) })
	doomed.Stop()
	cluster.Leader(partitionedTrades)
	trades.js = cluster.Client().JetStream()
	trades.play(5000)
	awaitSpread(t, keyed[1:]...)

	trades.play(5000, func() { _ = keyed[1].cmd.Process.Signal(syscall.SIGSTOP) })
	awaitSpread(t, keyed[2])
	trades.play(5000, func() { _ = keyed[1].cmd.Process.Signal(syscall.SIGCONT) })
	awaitSpread(t, keyed[1:]...)
	want := trades.finish(w)
	awaitAcknowledged(t, trades.js, append(barDurables, "plain")...)
	for _, survivor := range slices.Concat(keyed[1:], plain[1:]) {
		survivor.signal(syscall.SIGTERM).expect(0)
	}

	// When the output's stream changes its leader, a stretch may be stored again to keep the order.
	sameRows(t, slices.Compact(storedBars(cluster.Leader(barsStream))), want)
	if got := slices.Compact(w.linesOf("plain-*.jsonl")); len(got) != len(trades.rows) {
		t.Errorf("the shared durable gave %d of %d trades", len(got), len(trades.rows))
	}
}

func TestPartitionsMoveExactlyAsCopiesJoinFreezeAndLeave(t *testing.T) {
	t.Parallel()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	js, job := bus.JetStream(), partitionedBars(bus.URL)
	makeStream(t, js, partitionedTrades)
	makeStream(t, js, barsStream)
	w.copyJobs()
	trades := newTape(t, js)
	a := w.startCopy("a", job...)
	awaitSpread(t, a)
	var b, c *jobCopy
	trades.play(8300, func() { b, c = w.startCopy("b", job...), w.startCopy("c", job...) })
	awaitSpread(t, a, b, c)

	trades.play(8000, func() { _ = b.cmd.Process.Signal(syscall.SIGSTOP) })
	awaitSpread(t, a, c)
	trades.play(8000, func() { _ = b.cmd.Process.Signal(syscall.SIGCONT) })
	b.waitForLog("has taken over")
	awaitSpread(t, a, b, c)

	trades.play(8000, func() { a.signal(syscall.SIGTERM).expect(0) })
	want := trades.finish(w)
	awaitAcknowledged(t, js, barDurables...)
	b.signal(syscall.SIGTERM).expect(0)
	c.signal(syscall.SIGTERM).expect(0)
	sameRows(t, storedBars(bus), want)

	var read int64
	for _, name := range []string{"a", "b", "c"} {
		read += w.report(name + ".json").Components["trades"].RowsIn
	}
	if read < int64(len(trades.rows)) {
		t.Errorf("the reports count %d of %d trades", read, len(trades.rows))
	}
}

// barsJob writes a keyed job without partitions. The texts go at its top, in its input and in its output.
func barsJob(w *workspace, url, top, input, output string) string {
	return w.write("bars.yaml", fmt.Sprintf(`name: bars
%s
components:
  trades: {type: nats_input, connection: {type: nats, url: %q}, stream: TRADES, durable: bars, schema: %s, %s}
  bars: {type: aggregate, from: trades, %s}
  out: {type: file_output, from: bars, %s}`, top, url, tradeColumns, input, barSettings, output))
}

func TestASecondCopyOfAKeyedJobStandsByAndTakesOver(t *testing.T) {
	t.Parallel()
	// Small entries make every snapshot and most journal records span several.
	bus, w := testserver.StartNATS(t, "max_payload: 2048"), newWorkspace(t)
	js := bus.JetStream()
	makeStream(t, js, plainTrades)
	trades := newTape(t, js)
	play := func() {
		trades.play(2300)
		awaitAcknowledged(t, js, "bars")
	}
	job := barsJob(w, bus.URL, "takeover_after: 2s\ncheckpoint_every: 300ms", "", "path: bars.jsonl")
	a := w.startCopy("a", job)
	a.awaitStatus(executor.StatusRunning)
	b := w.startCopy("b", job)
	b.waitForLog("standing by")
	b.awaitStatus(executor.StatusStandby)
	if got := b.get("/readyz"); got != "standby" {
		t.Errorf("a copy that stands by answers %q", got)
	}
	play()
	w.run(job, "--state", "c", "--timeout", "500ms").expect(1, "timeout")
	w.run("state", job, "--state", "c", "--reset").expect(executor.ExitLocked, "stop every copy")

	a.signal(syscall.SIGTERM).expect(0)
	play()
	a = w.startCopy("a", job)
	a.awaitStatus(executor.StatusStandby)
	b.signal(syscall.SIGKILL)
	play()

	// This one comes back to a file that the other has added to, and must not cut it back.
	b = w.startCopy("b", job)
	b.awaitStatus(executor.StatusStandby)
	_ = a.cmd.Process.Signal(syscall.SIGSTOP)
	play()
	_ = a.cmd.Process.Signal(syscall.SIGCONT)
	a.waitForLog("has taken over")
	a.awaitStatus(executor.StatusStandby)
	a.signal(syscall.SIGTERM).expect(0)

	want := trades.finish(w)
	awaitAcknowledged(t, js, "bars")
	b.signal(syscall.SIGTERM).expect(0)
	sameRows(t, w.linesOf("bars.jsonl"), want)

	for _, entry := range bus.Stored("JOBRUN_TRADES_bars") {
		if text := string(entry.Data); strings.HasPrefix(text, "journal-") || strings.HasPrefix(text, "claim-") {
			t.Fatalf("entry %d, %.20q, outlasts the checkpoint that replaced it", entry.Sequence, text)
		}
	}
}

func TestUnfinishedFilesWaitForTheirOwnFolder(t *testing.T) {
	t.Parallel()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	js := bus.JetStream()
	makeStream(t, js, plainTrades)
	trades := newTape(t, js)
	const rolled = `path: "bars-{{part}}.jsonl", roll: {every: 1h}`
	for _, folder := range []string{"a", "b"} {
		trades.play(2300)
		running := w.startCopy(folder, barsJob(w, bus.URL, "takeover_after: 1s", "", rolled))
		awaitAcknowledged(t, js, "bars")
		running.signal(syscall.SIGKILL)
	}
	want := trades.finish(w)
	for _, folder := range []string{"a", "b"} {
		w.run(barsJob(w, bus.URL, "", "stop: drained", rolled), "--state", folder).expect(0)
	}
	sameRows(t, w.linesOf("bars-*.jsonl"), want)
}

func TestAKeyedJobOnOneMachine(t *testing.T) {
	t.Parallel()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	js := bus.JetStream()
	makeStream(t, js, plainTrades)
	trades := newTape(t, js)
	trades.play(2300)
	const path = "path: bars.jsonl"
	job := barsJob(w, bus.URL, "takeover_after: 1h", "", path)
	first := w.startCopy("a", job)
	awaitAcknowledged(t, js, "bars")
	first.signal(syscall.SIGKILL)
	if shown := w.run("state", job, "--state", "a").expect(0).stdout; !strings.Contains(shown, "stream JOBRUN_TRADES_bars") || !strings.Contains(shown, "bytes of held rows") {
		t.Errorf("state shows:\n%s", shown)
	}

	// The next run does not wait out the lease of the last.
	want := trades.finish(w)
	w.run(barsJob(w, bus.URL, "takeover_after: 1h", "stop: drained", path), "--state", "a").expect(0)
	sameRows(t, w.linesOf("bars.jsonl"), want)

	// The state does not change its place unnoticed.
	w.run(barsJob(w, bus.URL, "single_copy: true", "stop: drained", path), "--state", "a").expect(1, "on the broker", "--reset")
	w.run(w.write("other.yaml", strings.Replace(w.read("bars.yaml"), "single_copy: true", "", 1)), "--state", "a").expect(0)
	w.run(w.write("other.yaml", strings.Replace(w.read("other.yaml"), "durable: bars", "durable: other", 1)), "--state", "a").expect(1, "JOBRUN_TRADES_bars", "--reset")
	w.run(job, "--state", "b").expect(0)
	w.run(barsJob(w, bus.URL, "", "stop: drained", path), "--state", "b").expect(1, "on the broker", "--reset")

	// After a reset, the windows that were open never come out.
	w.run("state", job, "--state", "a", "--reset").expect(0)
	trades.finish(w)
	w.run(job, "--state", "a").expect(0)
	sameRows(t, w.linesOf("bars.jsonl"), want)
}

func TestACopyThatStandsByEndsByItsStop(t *testing.T) {
	t.Parallel()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	makeStream(t, bus.JetStream(), plainTrades)
	job := func(input string) string { return barsJob(w, bus.URL, "", input, "path: bars.jsonl") }
	w.startCopy("a", job("")).awaitStatus(executor.StatusRunning)
	w.run(job("stop: {idle: 100ms}"), "--state", "b").expect(0, "standing by")
	w.run(job("stop: {after: 100ms}"), "--state", "b").expect(0, "standing by")
	waiting := w.startCopy("b", job("stop: drained"))
	waiting.awaitStatus(executor.StatusStandby)
	waiting.signal(syscall.SIGTERM).expect(128 + int(syscall.SIGTERM))
}

func TestAUserWhoMayNotCreateStreamsIsToldWhatToDo(t *testing.T) {
	t.Parallel()
	bus := testserver.StartNATS(t, `authorization {users: [{user: admin, password: a}, {user: job, password: j, permissions: {publish: {deny: "$JS.API.STREAM.CREATE.>"}}}]}`)
	w := newWorkspace(t)
	makeStream(t, bus.JetStream(nats.UserInfo("admin", "a")), plainTrades)
	url := "nats://job:j@" + bus.Address
	w.run(barsJob(w, url, "", "stop: drained", "path: bars.jsonl")).expect(1, "JOBRUN_TRADES_bars", "single_copy: true")
	w.run(barsJob(w, url, "single_copy: true", "stop: drained", "path: bars.jsonl")).expect(0)
}

func TestPartitionsThatThePublisherNumbers(t *testing.T) {
	t.Parallel()
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	js := bus.JetStream()
	makeStream(t, js, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
	makeStream(t, js, partitionedTrades)
	for n := range 30 {
		if _, err := js.Publish(t.Context(), fmt.Sprintf("s.%d.k", n%3), fmt.Appendf(nil, `{"k":%d}`, n%6)); err != nil {
			t.Fatal(err)
		}
	}
	job := func(stream, subject string, partitions int) string {
		return w.write("job.yaml", fmt.Sprintf(`components:
  in: {type: nats_input, connection: {type: nats, url: %q}, stream: %s, subject: %q, partitions: %d, durable: d, stop: drained, schema: {k: int}}
  sums: {type: aggregate, from: in, group_by: [k], columns: {n: count(*)}}
  out: {type: file_output, from: sums, path: "sums-{{run_id}}.jsonl"}`, bus.URL, stream, subject, partitions))
	}
	w.run(job("TRADES", "trades.*", 4)).expect(1, "partition(6,1)", "partitions is 4")
	w.run(job("TRADES", "trades.{{partition}}", 6)).expect(1, "at that place")
	w.run(job("S", "s.{{partition}}.*", 2)).expect(1, `"s.2.*"`, "raise partitions")
	w.run(job("S", "s.{{partition}}.*", 3), "--report", "report.json").expect(0)
	var want []string
	for k := range 6 {
		want = append(want, fmt.Sprintf(`{"k":%d,"n":5}`, k))
	}
	sameRows(t, w.linesOf("sums-*.jsonl"), want)
	if report := w.report("report.json"); report.Components["in"].RowsIn != 30 || report.Components["out"].RowsOut != 6 || !*report.Components["out"].Committed {
		t.Errorf("the report does not sum the partitions: %s", w.read("report.json"))
	}
	w.run(job("S", "s.{{partition}}.*", 4)).expect(1, "3 partitions", "--reset")
}

func TestCheckRefusesWhatCopiesWouldGetWrong(t *testing.T) {
	t.Parallel()
	const (
		bus         = "type: nats_input, connection: {type: nats}, subject: s"
		partitioned = bus + ", stream: S, durable: d, partitions: 4, stop: drained"
		counts      = "type: aggregate, group_by: [k], columns: {n: count(*)}"
		stateIn     = "\nstate_in: bus\nconnections: {bus: {type: nats}}"
		group       = bus + ", queue_group: g, stop: {idle: 1s}"
	)
	for _, c := range []struct{ top, input, step, output, fault string }{
		{input: group, step: counts, fault: "single_copy: true"},
		{input: group, step: counts, top: "single_copy: true"},
		{input: "type: eftl_input, connection: {type: eftl, url: 'ws://127.0.0.1/c'}, durable: d, durable_type: shared, stop: {idle: 1s}", step: counts, fault: "single_copy: true"},
		{input: "type: eftl_input, connection: {type: eftl, url: 'ws://127.0.0.1/c', client_id: c}, durable: d, stop: {idle: 1s}", step: counts, fault: "state_in"},
		{input: "type: nats_input, connection: {type: nats, cluster_id: c, client_id: c}, subject: s, durable: d, stop: {idle: 1s}", step: counts, fault: "state_in"},
		{input: "type: eftl_input, connection: {type: eftl, url: 'ws://127.0.0.1/c'}, control: commands, stop: {idle: 1s}}\n" +
			`  commands: {type: generate, rows: 1, columns: {command: "'Subscribe'", durableName: "'d'"}`, step: counts, fault: "state_in"},
		{input: group, step: counts, top: "name: j" + stateIn},
		{input: group, step: counts, top: stateIn, fault: "add `name:`"},
		{input: group, step: counts, top: "name: j\nsingle_copy: true" + stateIn, fault: "remove it, or single_copy"},
		{input: group, step: counts, top: "name: j" + strings.Replace(stateIn, "nats}", "nats, url: embedded}", 1), fault: "that other machines can reach"},
		{input: group, step: counts, top: "name: j" + strings.Replace(stateIn, "in: bus", "in: buss", 1), fault: `"bus"`},
		{input: partitioned, step: counts, top: "name: j" + stateIn, fault: "remove state_in"},
		{input: "type: file_input, path: in.csv", step: counts, top: "name: j" + stateIn, fault: "reads from a broker"},
		{input: partitioned, step: counts},
		{input: partitioned, step: counts, top: "single_copy: true", fault: "remove them, or single_copy"},
		{input: partitioned, step: "type: aggregate, columns: {n: count(*)}", fault: "add group_by"},
		{input: partitioned, step: "type: sort, by: [k]", fault: "only its own rows"},
		{input: partitioned, step: counts, output: "type: file_output, path: out.jsonl", fault: "{{run_id}}"},
		{input: partitioned, step: counts, output: "type: file_output, path: '{{part}}.parquet'", fault: "a second job"},
		{input: partitioned, step: counts, output: "type: discard}\n  more: {type: generate, rows: 1, columns: {k: '1'}}\n  gone: {type: discard, from: more", fault: "would read all of more"},
		{input: bus + ", partitions: 4", step: counts, fault: "needs stream and durable"},
		{input: "type: nats_input, connection: {type: nats}, subject: 's.{{partition}}'", step: counts, fault: "needs partitions"},
	} {
		w := newWorkspace(t)
		if c.output == "" {
			c.output = "type: discard"
		}
		checked := w.run("check", w.write("job.yaml", fmt.Sprintf("%s\ncomponents:\n  in: {schema: {k: int}, %s}\n  step: {from: in, %s}\n  out: {from: step, %s}", c.top, c.input, c.step, c.output)))
		if c.fault == "" {
			checked.expect(0)
		} else {
			checked.expect(2, c.fault)
		}
	}
}
