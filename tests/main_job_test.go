package tests

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"

	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/eftl"
)

var mainJobOrders = flag.Int("orders", 20_000, "how many orders the test of the main job moves")

func TestTheQuickStartRunsTwiceAndLeavesNothingBehind(t *testing.T) {
	const want = `{"id":1,"symbol":"ACME","notional":25312.5,"desk":"equities"}
{"id":3,"symbol":"CRUX","notional":7310.0,"desk":"blocks"}
{"id":6,"symbol":"DYNO","notional":34207.0,"desk":"equities"}
{"id":7,"symbol":"BOLT","notional":11439.0,"desk":"equities"}
{"id":10,"symbol":"DYNO","notional":59832.5,"desk":"blocks"}
`
	w := newWorkspace(t)
	w.copyJobs()
	files := func() (names []string) {
		_ = fs.WalkDir(os.DirFS(w.path("jobs")), ".", func(name string, _ fs.DirEntry, err error) error {
			names = append(names, name)
			return err
		})
		return names
	}
	before := files()
	for range 2 {
		if got := w.run("jobs/quickstart.yaml", "--report", "report.json").expect(0).stdout; got != want {
			t.Fatalf("printed:\n%swant:\n%s", got, want)
		}
		if counts := w.report("report.json").Components; counts["to_jms"].RowsOut != 5 || counts["to_nats"].RowsOut != 5 {
			t.Errorf("the outputs confirmed %d and %d rows, want 5 each", counts["to_jms"].RowsOut, counts["to_nats"].RowsOut)
		}
	}
	if after := files(); !slices.Equal(before, after) {
		t.Errorf("the folder held %v, and now holds %v", before, after)
	}
}

// pricedOrder is a row of the main job's outputs.
type pricedOrder struct {
	ID       int64
	Symbol   string
	Notional float64
	Desk     string
}

// bigOrders returns eFTL orders with ids that a double cannot hold, and what the main job must make of them.
func bigOrders(t *testing.T, count int) (bodies [][]byte, want []pricedOrder) {
	const firstID = 9007199254740993
	for i, body := range orders.New(7).EFTL(count) {
		var order struct {
			Symbol string
			Qty    int64
			Price  struct {
				Value float64 `json:"_d_"`
			}
			Trader struct{ Desk string }
		}
		if err := json.Unmarshal(body, &order); err != nil {
			t.Fatal(err)
		}
		_, rest, _ := strings.Cut(string(body), ",")
		bodies = append(bodies, fmt.Appendf(nil, `{"type":"order","id":%d,%s`, firstID+i, rest))
		if cents := int64(order.Price.Value*100 + 0.5); order.Qty >= 100 {
			want = append(want, pricedOrder{int64(firstID + i), order.Symbol, float64(order.Qty*cents) / 100, order.Trader.Desk})
		}
	}
	return bodies, want
}

func TestTheMainJobDeliversEveryOrderExactlyAndInOrder(t *testing.T) {
	mq := testserver.StartActiveMQ(t, testserver.ActiveMQOptions{FullSpeed: *mainJobOrders > 100_000})
	bus := testserver.StartNATS(t)
	feed := startEFTL(t, eftl.StandInOptions{Password: "key"}, "big-orders", eftl.Subscription{Durable: "big-orders", Matcher: `{"type":"order"}`})
	bodies, want := bigOrders(t, *mainJobOrders)
	bodies = slices.Insert(bodies, len(bodies)/2, []byte(`{"type":"quote","id":1,"qty":500}`), []byte(`{"type":"order","qty":500}`))

	w := newWorkspace(t)
	w.copyJobs()
	w.env = []string{"EFTL_KEY=key"}
	job := w.start("jobs/eftl-to-jms-and-nats.yaml", "--executors", "4", "--verbose",
		"--set", "eftl_url="+feed.URL(), "--set", "jms_url="+mq.OpenWireURL, "--set", "nats_url="+bus.URL)
	job.waitForLog("msg=started")
	began := time.Now()
	if err := feed.Publish(t.Context(), bodies...); err != nil {
		t.Fatal(err)
	}
	awaitEmptyDurable(t, feed, "big-orders")
	elapsed := time.Since(began)
	// The peak in the child's rusage would count the pages that it shared with this process before exec.
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", job.cmd.Process.Pid))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	peak, _, _ = strings.Cut(peak, "\n")
	job.signal(syscall.SIGTERM).expect(0)
	t.Logf("%d orders in %s: %.0f a second, %s of CPU, peak memory %s", *mainJobOrders, elapsed, float64(*mainJobOrders)/elapsed.Seconds(),
		job.cmd.ProcessState.UserTime()+job.cmd.ProcessState.SystemTime(), strings.TrimSpace(peak))

	if rejects := w.lines("jobs/out/big-orders-rejects.jsonl"); len(rejects) != 1 || !strings.Contains(rejects[0], `{\"type\":\"order\",\"qty\":500}`) {
		t.Errorf("the order without an id should be the one reject; got %q", rejects)
	}
	check := func(where string, i int, body []byte) {
		var got pricedOrder
		if err := json.Unmarshal(body, &got); err != nil || i >= len(want) || got != want[i] {
			t.Fatalf("message %d of %s is %s, want %+v", i, where, body, want[min(i, len(want)-1)])
		}
	}
	queued := 0
	mq.Client().Each(t, "orders.big", func(message *stomp.Message) {
		check("the queue", queued, message.Body)
		queued++
	})
	stored := bus.Stored("ORDERS")
	if queued != len(want) || len(stored) != len(want) {
		t.Fatalf("the queue has %d messages and the stream %d, want %d each", queued, len(stored), len(want))
	}
	for i, message := range stored {
		if check("the stream", i, message.Data); message.Subject != "orders."+want[i].Symbol {
			t.Fatalf("message %d has the subject %s", i, message.Subject)
		}
	}
}
