package tests

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// jobCopy is one of several processes that run the same job.
type jobCopy struct {
	*process
	url string
}

// startCopy runs a job with the named state folder. Its report goes to a file of that name with .json.
func (w *workspace) startCopy(state string, args ...string) *jobCopy {
	w.t.Helper()
	address := fmt.Sprint("127.0.0.1:", testserver.FreePort(w.t))
	c := &jobCopy{w.start(slices.Concat(args, []string{"--state", state, "--report", state + ".json", "--listen", address, "--verbose"})...), "http://" + address}
	w.t.Cleanup(func() {
		if w.t.Failed() {
			w.t.Logf("the copy %s printed:\n%s", state, c.stderr.String())
		}
	})
	c.waitForLog("msg=listening")
	return c
}

func (c *jobCopy) get(path string) string {
	c.t.Helper()
	response, err := http.Get(c.url + path)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	return strings.TrimSpace(string(body))
}

func (c *jobCopy) status() (report executor.Report) {
	c.t.Helper()
	_ = json.Unmarshal([]byte(c.get("/status.json")), &report) // there is none before the run has begun
	return report
}

func (c *jobCopy) awaitStatus(status string) {
	c.t.Helper()
	must.Await(c.t, "the status "+status, func() bool { return c.status().Status == status })
}

// awaitSpread waits until each copy runs as many of the six partitions as every other.
func awaitSpread(t *testing.T, copies ...*jobCopy) {
	t.Helper()
	must.Await(t, "an even spread", func() bool {
		time.Sleep(20 * time.Millisecond)
		return !slices.ContainsFunc(copies, func(c *jobCopy) bool { return len(c.status().Partitions) != len(barDurables)/len(copies) })
	})
}

// tape publishes trades of 23 symbols in time order, a thousand to the minute, and remembers them.
type tape struct {
	t     *testing.T
	js    jetstream.JetStream
	rows  []string
	clock time.Time
}

const tapeSymbols = 23

func newTape(t *testing.T, js jetstream.JetStream) *tape {
	return &tape{t: t, js: js, clock: time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)}
}

// play publishes more trades, and calls each of midway when half are on their way.
func (p *tape) play(count int, midway ...func()) {
	p.t.Helper()
	var acks []jetstream.PubAckFuture
	for i := range count {
		if i == count/2 {
			for _, call := range midway {
				call()
			}
		}
		n := len(p.rows)
		p.clock = p.clock.Add(60 * time.Millisecond)
		row := fmt.Sprintf(`{"n":%d,"ts":%q,"symbol":"S%d","qty":%d,"price":%d.5}`, n, p.clock.Format(time.RFC3339Nano), n%tapeSymbols, 1+n%97, n*7919%1000)
		ack, err := p.js.PublishAsync(fmt.Sprint("trades.S", n%tapeSymbols), []byte(row), jetstream.WithStallWait(must.Patience))
		if err != nil {
			p.t.Fatal(err)
		}
		p.rows, acks = append(p.rows, row), append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			p.t.Fatal(err)
		case <-time.After(must.Patience):
			p.t.Fatal("a trade was not stored")
		}
	}
}

const (
	tradeColumns = "{ts: timestamp, symbol: string, qty: int, price: double}"
	barSettings  = `group_by: [symbol], window: {time: ts, size: 1m, lateness: 5s, idle: -1},
    columns: {open: "min_by(price, ts)", close: "max_by(price, ts)", volume: sum(qty), trades: count(*)}`
)

// finish publishes trades that close all windows so far, and returns those as an undisturbed run over a file gives them.
func (p *tape) finish(w *workspace) []string {
	p.t.Helper()
	w.write("tape.jsonl", strings.Join(p.rows, "\n"))
	w.run(w.write("undisturbed.yaml", `components:
  trades: {type: file_input, path: tape.jsonl, schema: `+tradeColumns+`}
  bars: {type: aggregate, from: trades, `+barSettings+`}
  out: {type: file_output, from: bars, path: undisturbed.jsonl}`)).expect(0)
	p.clock = p.clock.Add(time.Hour).Truncate(time.Hour)
	p.play(2 * tapeSymbols)
	return slices.Sorted(slices.Values(w.lines("undisturbed.jsonl")))
}

// linesOf returns the sorted lines of all files that match.
func (w *workspace) linesOf(pattern string) (lines []string) {
	w.t.Helper()
	paths, err := filepath.Glob(w.path(pattern))
	if err != nil {
		w.t.Fatal(err)
	}
	for _, path := range paths {
		lines = append(lines, w.lines(strings.TrimPrefix(path, w.dir))...)
	}
	slices.Sort(lines)
	return lines
}

func sameRows(t *testing.T, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("got %d rows and want %d; row %d is\n%s, not\n%s", len(got), len(want), i, got[i], want[i])
		}
	}
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("got %d rows, want %d", len(got), len(want))
	}
}

// awaitAcknowledged waits until the durables of TRADES have nothing left.
func awaitAcknowledged(t *testing.T, js jetstream.JetStream, durables ...string) {
	t.Helper()
	for _, durable := range durables {
		must.Await(t, "the end of "+durable, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			consumer, err := js.Consumer(ctx, "TRADES", durable)
			// For a moment, a new durable has not counted what is pending.
			return err == nil && consumer.CachedInfo().Delivered.Consumer > 0 && consumer.CachedInfo().NumPending == 0 && consumer.CachedInfo().NumAckPending == 0
		})
	}
}

func makeStream(t *testing.T, js jetstream.JetStream, config jetstream.StreamConfig) jetstream.Stream {
	t.Helper()
	stream, err := js.CreateStream(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return stream
}
