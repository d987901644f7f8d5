package nats

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/schema"
)

// process plays the executor for one durable input, so that a test chooses the moment of a crash.
type process struct {
	t *testing.T
	*Input
	run *components.Run
}

func startProcess(t *testing.T, server *testserver.NATS, saved []byte) *process {
	connection := &Connection{Endpoint: components.Endpoint{URLs: []components.URL{components.URL(server.URL)}, ConnectTimeout: time.Minute, ResponseTimeout: time.Minute}}
	in := &Input{Connection: connection, Stream: "S", Subjects: []string{"ids"}, Durable: "d", StartAt: "first", AckWait: time.Hour}
	in.Schema = schema.Of(schema.Column("id", schema.Long))
	plan := &components.Plan{Job: &components.Job{Zone: time.UTC}, Given: func(string) bool { return false }}
	connection.Plan(plan)
	if in.Plan(plan); plan.Failed() {
		t.Fatal(plan.Faults)
	}
	run := &components.Run{Saved: saved, Log: slog.New(slog.DiscardHandler), Lag: func(int64) {}}
	run.Dropped = func(count int64, reason string) { t.Errorf("%d dropped: %s", count, reason) }
	must.Succeed(t, connection.Open(t.Context(), run))
	// The server may still deliver to the crashed connection. That is a passing fault, after which the executor opens again.
	err := in.Open(t.Context(), run)
	for attempt := 0; components.IsPassing(err) && attempt < 3; attempt++ {
		_ = in.Close(t.Context())
		err = in.Open(t.Context(), run)
	}
	must.Succeed(t, err)
	p := &process{t, in, run}
	t.Cleanup(p.crash)
	return p
}

// take reads the next ids, which must be those from first to last, and returns their chunks.
func (p *process) take(first, last int64) (chunks []components.Chunk) {
	p.t.Helper()
	for first <= last {
		chunk, err := p.Read(p.t.Context(), components.Limit{Rows: int(last - first + 1), Bytes: 1 << 20})
		must.Succeed(p.t, err)
		var out components.Output
		must.Succeed(p.t, chunk.Decode(&out))
		for _, id := range schema.Values[int64](out.Batches[0].Batch.Record.Column(0)) {
			if id != first {
				p.t.Fatalf("read id %d, want %d", id, first)
			}
			first++
		}
		chunks = append(chunks, chunk)
	}
	return chunks
}

// finish returns the position after the chunks.
func (p *process) finish(chunks []components.Chunk, acknowledge bool) []byte {
	for _, chunk := range chunks {
		if must.Succeed(p.t, chunk.Done()); acknowledge {
			must.Succeed(p.t, chunk.Ack(p.t.Context()))
		}
	}
	saved, err := p.Save()
	must.Succeed(p.t, err)
	return saved
}

// crash ends the connection without a word to the server.
func (p *process) crash() {
	if current := p.transport.(*streamInput).current; current != nil {
		current.conn.Close()
	}
	_ = p.Close(p.t.Context())
}

// fill stores the ids from first to last, each followed by as many messages of another subject.
func fill(t *testing.T, js jetstream.JetStream, first, last, others int) {
	for id := first; id <= last; id++ {
		must.Succeed(t, js.Conn().Publish("ids", fmt.Appendf(nil, `{"id":%d}`, id)))
		for range others {
			must.Succeed(t, js.Conn().Publish("other", nil))
		}
		if id == last || others > 1 {
			_, err := js.Publish(t.Context(), "other", nil) // which waits for all before it
			must.Succeed(t, err)
		}
	}
}

func newStream(t *testing.T, retention jetstream.RetentionPolicy) (*testserver.NATS, jetstream.JetStream) {
	server := testserver.StartNATS(t)
	js := server.JetStream()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"ids", "other"}, Retention: retention})
	must.Succeed(t, err)
	return server, js
}

func durableInfo(t *testing.T, js jetstream.JetStream) *jetstream.ConsumerInfo {
	consumer, err := js.Consumer(t.Context(), "S", "d")
	must.Succeed(t, err)
	return consumer.CachedInfo()
}

// awaitPulls waits until the server has so many open requests for messages.
func awaitPulls(t *testing.T, js jetstream.JetStream, count int) {
	must.Await(t, fmt.Sprint(count, " readers"), func() bool { return durableInfo(t, js).NumWaiting == count })
}

func TestAfterCrashesReadingGoesOnJustAfterThePosition(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		server, js := newStream(t, retention)
		fill(t, js, 1, 1000, 1)

		p := startProcess(t, server, nil)
		p.finish(p.take(1, 100), true)
		saved := p.finish(p.take(101, 400), false)
		p.take(401, 1000)
		p.crash()
		fill(t, js, 1001, 1100, 1)

		p = startProcess(t, server, saved)
		saved = p.finish(p.take(401, 900), false)
		p.crash()

		p = startProcess(t, server, saved)
		saved = p.finish(p.take(901, 1100), true)
		must.Succeed(t, p.Close(t.Context()))
		var position savedPosition
		must.Succeed(t, json.Unmarshal(saved, &position))
		if left := durableInfo(t, js).NumAckPending; left != 0 || len(position.Spans) != 1 {
			t.Errorf("%d unacknowledged, position %s", left, saved)
		}
	}
}

func TestTakeoverLooksUpTheMessagesOfASparseFilter(t *testing.T) {
	t.Parallel()
	server, js := newStream(t, jetstream.LimitsPolicy)
	fill(t, js, 1, 16, 8000)
	p := startProcess(t, server, nil)
	p.take(1, 16)
	p.crash()
	words, err := js.Conn().SubscribeSync("$JS.ACK.>")
	must.Succeed(t, err)
	must.Succeed(t, js.Conn().Flush())
	startProcess(t, server, nil).take(1, 16)
	must.Succeed(t, js.Conn().Flush())
	if sent, _, _ := words.Pending(); sent > 20 {
		t.Errorf("%d messages were given back", sent)
	}
}

func TestAfterAReconnectMessagesInFlightAreNeitherRepeatedNorAcknowledgedEarly(t *testing.T) {
	t.Parallel()
	server, js := newStream(t, jetstream.WorkQueuePolicy)
	fill(t, js, 1, 100, 0)
	p := startProcess(t, server, nil)
	inFlight := p.take(1, 40)
	p.crash()
	must.Succeed(t, p.Open(t.Context(), p.run))
	later := p.take(41, 100)
	if left := durableInfo(t, js).NumAckPending; left != 100 {
		t.Errorf("%d unacknowledged before any was finished", left)
	}
	p.finish(append(inFlight, later...), true)
	must.Succeed(t, p.Close(t.Context()))
	if left := durableInfo(t, js).NumAckPending; left != 0 {
		t.Errorf("%d unacknowledged", left)
	}
}

func TestAPositionNeverPassesOverAnotherProcessesMessages(t *testing.T) {
	t.Parallel()
	server, js := newStream(t, jetstream.WorkQueuePolicy)
	fill(t, js, 1, 10, 0)
	first := startProcess(t, server, nil)
	first.take(1, 10)
	second := startProcess(t, server, nil)
	awaitPulls(t, js, 2)
	first.crash()
	awaitPulls(t, js, 1)
	fill(t, js, 11, 11, 0)
	saved := second.finish(second.take(11, 11), false)
	second.crash()
	awaitPulls(t, js, 0)

	fill(t, js, 12, 12, 0)
	again := startProcess(t, server, saved)
	again.take(1, 10)
	again.take(12, 12)
}

func TestPositionIsASetOfSequences(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p position
		var model [60]bool
		for range rapid.IntRange(0, 30).Draw(t, "adds") {
			from := rapid.Uint64Range(0, 50).Draw(t, "from")
			m := message{from: from, sequence: max(from+rapid.Uint64Range(0, 4).Draw(t, "length"), 1)}
			m.time = int64(m.sequence)
			if fresh := p.admit([]message{m}); (len(fresh) == 0) != model[m.sequence] {
				t.Fatalf("admitting %d to %v gave %d messages", m.sequence, p.Spans, len(fresh))
			}
			for s := from; s <= m.sequence; s++ {
				model[s] = true
			}
		}
		for s := 1; s < len(model); s++ {
			if p.has(message{sequence: uint64(s), time: int64(s)}) != model[s] {
				t.Fatalf("%v is wrong about %d", p.Spans, s)
			}
		}
	})
}

func TestReusedSequencesAreNewMessages(t *testing.T) {
	var p position
	p.admit([]message{{from: 0, sequence: 10, time: 100}})
	reused := []message{{from: 8, sequence: 8, time: 101}, {from: 9, sequence: 9, time: 101}}
	if fresh := p.admit(reused); !slices.Equal(fresh, reused) {
		t.Errorf("admitted %v", fresh)
	}
}

func FuzzParseDelivery(f *testing.F) {
	f.Add("$JS.ACK.S.d.1.2.3.1700000000000000000.5")
	f.Add("$JS.ACK._.account.S.d.1.2.3.4.5")
	f.Add("$JS.ACK.hub.account.S.d.1.2.3.4.5.token")
	f.Fuzz(func(t *testing.T, reply string) {
		msg := &nats.Msg{Reply: reply, Sub: new(nats.Subscription)}
		d, ok := parseDelivery(msg)
		want, err := msg.Metadata()
		if ok && (err != nil || d.sequence != want.Sequence.Stream || d.number != want.Sequence.Consumer ||
			d.count != want.NumDelivered || d.waiting != want.NumPending || d.time != want.Timestamp.UnixNano()) {
			t.Errorf("%q gave %+v; the client gives %+v, %v", reply, d, want, err)
		}
	})
}
