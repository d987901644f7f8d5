package tests

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/eftl"
)

// startEFTL starts a stand-in that already has a client's durables.
func startEFTL(t *testing.T, options eftl.StandInOptions, clientID string, durables ...eftl.Subscription) *eftl.StandIn {
	t.Helper()
	feed, err := eftl.StartStandIn(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(feed.Close(), errors.Join(feed.Violations()...)); err != nil {
			t.Error(err)
		}
	})
	for _, durable := range durables {
		if err := feed.CreateDurable(clientID, durable); err != nil {
			t.Fatal(err)
		}
	}
	return feed
}

func publishEFTL(t *testing.T, feed *eftl.StandIn, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		if err := feed.Publish(t.Context(), []byte(body)); err != nil {
			t.Fatal(err)
		}
	}
}

func awaitEmptyDurable(t *testing.T, feed *eftl.StandIn, durable string) {
	t.Helper()
	must.Await(t, "every message of "+durable+" to be acknowledged", func() bool {
		backlog, exists := feed.Backlog(durable)
		return exists && backlog == 0
	})
}

func TestTheEFTLBridgeRepeatsNothingAfterAKill(t *testing.T) {
	feed, bus, w := startEFTL(t, eftl.StandInOptions{}, "jetstream-bridge", eftl.Subscription{Durable: "bridge"}), testserver.StartNATS(t), newWorkspace(t)
	w.copyJobs()
	args := []string{"jobs/eftl-to-jetstream.yaml", "--set", "eftl_url=" + feed.URL(), "--set", "nats_url=" + bus.URL}
	const count = 20_000
	for n := range count {
		publishEFTL(t, feed, fmt.Sprintf(`{"n":%d,"price":{"_d_":1.5}}`, n))
	}
	job := w.start(args...)
	must.Await(t, "the first acknowledgement", func() bool {
		backlog, _ := feed.Backlog("bridge")
		return backlog < count
	})
	job.signal(syscall.SIGKILL)

	job = w.start(append(args, "--verbose")...)
	job.waitForLog("msg=started")
	awaitEmptyDurable(t, feed, "bridge")
	for _, step := range []struct {
		signal      syscall.Signal
		subscribers int
	}{{syscall.SIGUSR1, 0}, {syscall.SIGUSR2, 1}} {
		if err := job.cmd.Process.Signal(step.signal); err != nil {
			t.Fatal(err)
		}
		must.Await(t, "the effect of "+step.signal.String(), func() bool { return feed.Subscribers() == step.subscribers })
	}
	if events := job.signal(syscall.SIGTERM).expect(0).stdout; !strings.Contains(events, `"action":"Disconnected","object":"1000","message":"suspended"`) {
		t.Errorf("the status rows do not show the suspension:\n%s", events)
	}

	stored := bus.Stored("EFTL")
	for n, message := range stored {
		if want := fmt.Sprintf(`{"n":%d,"price":1.5}`, n); string(message.Data) != want {
			t.Fatalf("message %d is %s, want %s", n, message.Data, want)
		}
	}
	if len(stored) != count {
		t.Errorf("the stream has %d messages, want %d", len(stored), count)
	}
}

func TestTheFTLBridgeStoresWhatItDoesNotConfirm(t *testing.T) {
	feed := startEFTL(t, eftl.StandInOptions{}, "trade-bridge", eftl.Subscription{Durable: "trade-bridge", Matcher: `{"type":"trade"}`})
	bus, w := testserver.StartNATS(t), newWorkspace(t)
	w.copyJobs()
	publishEFTL(t, feed,
		`{"type":"trade","id":1,"symbol":"ACME","qty":5,"price":{"_d_":1.5},"ts":{"_m_":1700000000123}}`,
		`{"type":"trade","id":2,"symbol":"ACME"}`,
		`{"type":"trade","id":3,"symbol":"ACME","qty":7}`)
	job := w.start("jobs/ftl-to-jetstream.yaml", "--set", "eftl_url="+feed.URL(), "--set", "nats_url="+bus.URL)
	awaitEmptyDurable(t, feed, "trade-bridge")
	job.signal(syscall.SIGTERM).expect(0)

	got := ""
	for _, message := range bus.Stored("TRADES") {
		got += fmt.Sprintf("%s %s\n", message.Subject, message.Data)
	}
	const want = `trades.ACME {"id":1,"symbol":"ACME","qty":5,"price":1.5,"ts":"2023-11-14T22:13:20.123Z"}
trades.ACME {"id":3,"symbol":"ACME","qty":7,"price":null,"ts":null}
`
	if got != want {
		t.Errorf("the stream has:\n%swant:\n%s", got, want)
	}
	if rejects := w.lines("jobs/out/trade-rejects.jsonl"); len(rejects) != 1 || !strings.Contains(rejects[0], "stored message 2") {
		t.Errorf("the rejects are %q", rejects)
	}
}

func TestTheEFTLControlExampleFollowsItsCommands(t *testing.T) {
	feed, w := startEFTL(t, eftl.StandInOptions{}, ""), newWorkspace(t)
	w.copyJobs()
	job := w.start("jobs/eftl-control.yaml", "--set", "eftl_url="+feed.URL())
	must.Await(t, "the last command", func() bool { return strings.Contains(job.stdout.String(), `"action":"Unsubscribed","object":"1"`) })
	must.Await(t, "one subscription", func() bool { return feed.Subscribers() == 1 })
	publishEFTL(t, feed, `{"type":"order"}`, `{"type":"quote"}`)
	must.Await(t, "a row", func() bool { return w.read("jobs/out/eftl-messages.jsonl") != "" })
	job.signal(syscall.SIGTERM).expect(0)
	if got, want := w.read("jobs/out/eftl-messages.jsonl"), `{"payload":"{\"type\":\"quote\"}","subscription":"2"}`+"\n"; got != want {
		t.Errorf("wrote %s, want %s", got, want)
	}
}

func TestAPreviewLeavesAnFTLSubscribersDurableAlone(t *testing.T) {
	feed := startEFTL(t, eftl.StandInOptions{}, "trade-bridge", eftl.Subscription{Durable: "trade-bridge", Matcher: `{"type":"trade"}`})
	w := newWorkspace(t)
	w.copyJobs()
	publishEFTL(t, feed, `{"type":"trade","id":1,"symbol":"STORED","qty":5}`)
	job := w.start("preview", "jobs/ftl-to-jetstream.yaml", "handled", "--rows", "1", "--wait", "1m", "--set", "eftl_url="+feed.URL())
	must.Await(t, "the preview's subscription", func() bool { return feed.Subscribers() == 1 })
	publishEFTL(t, feed, `{"type":"trade","id":2,"symbol":"LIVE","qty":5}`)
	shown := job.wait().expect(0).stdout
	if backlog, _ := feed.Backlog("trade-bridge"); backlog != 2 || !strings.Contains(shown, "LIVE") {
		t.Errorf("the durable holds %d of 2 messages, and the preview shows:\n%s", backlog, shown)
	}
}
