package jms_test

import (
	"fmt"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// cutter relays connections to a broker, and cuts the one that passes each mark, in bytes sent to the broker.
// Whatever was written up to the mark reaches the broker, whose answer does not reach the job.
func cutter(t *testing.T, to string, marks func(cuts int) int) (addr string) {
	t.Helper()
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	var (
		running    sync.WaitGroup
		mu         sync.Mutex
		sent, cuts int
	)
	relay := func(job, broker net.Conn) {
		defer job.Close()
		defer broker.(*net.TCPConn).CloseWrite() //nolint:errcheck // the other goroutine closes it
		running.Go(func() {
			_, _ = io.Copy(job, broker)
			_, _ = io.Copy(io.Discard, broker)
			_ = broker.Close()
		})
		for buffer := make([]byte, 64<<10); ; {
			n, err := job.Read(buffer)
			mu.Lock()
			sent += n
			cut := sent > marks(cuts)
			if cut {
				sent, cuts = 0, cuts+1
				_ = job.Close()
			}
			mu.Unlock()
			if _, writeErr := broker.Write(buffer[:n]); cut || err != nil || writeErr != nil {
				return
			}
		}
	}
	running.Go(func() {
		for job, err := listener.Accept(); err == nil; job, err = listener.Accept() {
			running.Go(func() { relay(job, must.Get(net.Dial("tcp", to))) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return listener.Addr().String()
}

func transfersExactlyOnce(t *testing.T, at port) {
	const rows, cuts = 600, 7
	// A chunk of 10 goes out in a write or two, so these marks fall both before and after commits.
	f := newFolder(t, "tcp://"+cutter(t, at.addr, func(done int) int {
		if done == cuts {
			return 1 << 40
		}
		return 15_000 + 1777*done
	}))
	var sent, even, bad []string
	for n, body := range numbered(0, rows) {
		sent = append(sent, body)
		if n%2 == 0 {
			even = append(even, body)
		}
		if n%50 == 0 {
			bad = append(bad, fmt.Sprint("bad ", n))
			sent = append(sent, bad[len(bad)-1])
		}
	}
	at.client.Send(t, "/queue/"+f.queue(), sent...)
	r := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, prefetch: 10}`,
		`all: {type: jms_output, from: in, connection: mq, queue: "${q}.all"}`,
		`some: {type: filter, from: in, where: n % 2 = 0}`, `even: {type: jms_output, from: some, connection: mq, queue: "${q}.even"}`,
		`data: {type: map, from: in.reject, columns: {messageContent: data}}`,
		`dead: {type: jms_output, from: data, connection: mq, queue: "${q}.bad", mode: content}`)
	direct := newFolder(t, at.url())
	direct.params["q"] = f.queue()
	direct.start("", fmt.Sprintf(`in: {type: jms_input, connection: mq, queue: "${q}.all", schema: {n: long}, stop: {rows: %d, idle: 30s}}`, rows),
		toFile).succeeds()
	r.Stop()
	if retries := r.succeeds().Components["in"].Retries; retries == 0 {
		t.Fatal("the input's connection was never cut")
	}
	equal(t, append(direct.lines("out.jsonl"), at.client.Drain(t, f.queue()+".all")...), numbered(0, rows))
	equal(t, at.client.Drain(t, f.queue()+".even"), even)
	equal(t, at.client.Drain(t, f.queue()+".bad"), bad)
	equal(t, at.client.Drain(t, f.queue()), nil)
}

func TestQueueToQueueIsExactlyOnce(t *testing.T) { transfersExactlyOnce(t, openWirePort(broker(t))) }

func TestATransferRejectsWhatTheBrokerWouldRefuse(t *testing.T) {
	client := broker(t).Client()
	f := newFolder(t, broker(t).LimitedOpenWireURL)
	client.Send(t, "/queue/open."+f.queue(), `{"to":"open","size":1}`, `{"to":"closed","size":1}`, `{"to":"open","size":70000}`, `{"to":"open","size":2}`)
	const in = `in: {type: jms_input, connection: mq, queue: "open.${q}", schema: {to: string, size: int}, stop: {rows: 4}}`
	f.start(asGuest, in, `out: {type: jms_output, from: in, connection: mq, queue: "${q}"}`).fails("not authorized")
	f.start(asGuest, in, `wide: {type: map, from: in, add: {messageContent: "repeat('x', size)"}}`,
		`out: {type: jms_output, from: wide, connection: mq, queue: "{{to}}.${q}.copy", mode: content}`, saveFails).succeeds()
	containEach(t, f.lines("bad.jsonl"), "not authorized", "too large")
	equal(t, client.Drain(t, "open."+f.queue()+".copy"), []string{"x", "xx"})
	equal(t, client.Drain(t, "open."+f.queue()), nil)
}

func TestATransferIntoAQueueSmallerThanABatch(t *testing.T) {
	f := newFolder(t, broker(t).OpenWireURL)
	broker(t).Client().Send(t, "/queue/"+f.queue(), numbered(0, 300)...)
	reader := f.start("", `in: {type: jms_input, connection: mq, queue: "tiny.${q}", schema: {n: long}}`, toFile)
	mover := f.start("response_timeout: 2s, heart_beat: 500ms", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}}`,
		`out: {type: jms_output, from: in, connection: mq, queue: "tiny.${q}", delivery: non_persistent}`)
	f.awaitSaved(reader, numbered(0, 300))
	mover.Stop()
	mover.succeeds()
	equal(t, f.lines("out.jsonl"), numbered(0, 300))
}

func TestATransferOfMoreThanMemoryShouldHold(t *testing.T) {
	const rows, size = 100, 1 << 20
	f := newFolder(t, broker(t).OpenWireURL+"?jms.useCompression=true")
	wide := fmt.Sprintf(`wide: {type: map, from: rows, add: {s: "repeat('x', %d)"}}`, size)
	// First the rows of one chunk grow past the limit, and then the messages that are sent ahead do.
	broker(t).Client().Send(t, "/queue/"+f.queue(), numbered(0, rows)...)
	f.start("", fmt.Sprintf(`rows: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: %d}}`, rows), wide,
		`out: {type: jms_output, from: wide, connection: mq, queue: "${q}.wide"}`).succeeds()
	report := f.start("", fmt.Sprintf(`in: {type: jms_input, connection: mq, queue: "${q}.wide", schema: {n: long}, stop: {rows: %d}}`, rows),
		`slow: {type: throttle, from: in, rate: 200}`, `out: {type: jms_output, from: slow, connection: mq, queue: "${q}.copy"}`).succeeds()
	t.Log("subscriptions made anew:", report.Components["in"].Retries)
	equal(t, broker(t).Client().Drain(t, f.queue()+".copy"), numbered(0, rows))
	equal(t, broker(t).Client().Drain(t, f.queue()+".wide"), nil)
}

func TestBehindAStepALostConnectionLosesNothing(t *testing.T) {
	const rows = 300
	at := openWirePort(broker(t))
	f := newFolder(t, "tcp://"+cutter(t, at.addr, func(done int) int { return 9000 << (10 * (done / 4)) }))
	at.client.Send(t, "/queue/"+f.queue(), numbered(0, rows)...)
	direct := newFolder(t, at.url())
	direct.params["q"] = f.queue()
	reader := direct.start("", `in: {type: jms_input, connection: mq, queue: "${q}.copy", schema: {n: long}}`, toFile)
	mover := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, prefetch: 10}`,
		`once: {type: dedupe, from: in, keys: [n]}`, `out: {type: jms_output, from: once, connection: mq, queue: "${q}.copy"}`)
	direct.awaitSaved(reader, numbered(0, rows))
	mover.Stop()
	mover.succeeds()
}
