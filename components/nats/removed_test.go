package nats_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/testserver/streaming"
)

// bed is a stream S with the subjects ids and other, and a job that reads it.
type bed struct {
	*job
	server *testserver.NATS
	js     jetstream.JetStream
	stream jetstream.Stream
}

func newBed(t *testing.T, config jetstream.StreamConfig, settings string) *bed {
	t.Parallel()
	server := testserver.StartNATS(t)
	b := &bed{job: newJob(t, "url: "+server.URL, readStream(settings)), server: server, js: server.JetStream()}
	config.Name, config.Subjects = "S", idStream.Subjects
	b.stream = createStream(t, b.js, config)
	return b
}

func (b *bed) ids(first, last int)    { store(b.t, b.js, "ids", numbered(idRow, first, last)) }
func (b *bed) others(first, last int) { store(b.t, b.js, "other", numbered(idRow, first, last)) }
func (b *bed) edit(settings string)   { b.write("url: "+b.server.URL, readStream(settings)) }

func (b *bed) purge(options ...jetstream.StreamPurgeOpt) {
	must.Succeed(b.t, b.stream.Purge(b.t.Context(), options...))
}

func (b *bed) awaitExpiry() {
	must.Await(b.t, "the durable to expire", func() bool {
		_, err := b.stream.Consumer(b.t.Context(), "d")
		return errors.Is(err, jetstream.ErrConsumerNotFound)
	})
}

// gives runs the job, and checks the count of drops and the rows that the run adds.
func (j *job) gives(dropped int64, rows ...[]string) {
	j.t.Helper()
	before := len(j.got("out"))
	j.drops(j.run(), dropped)
	same(j.t, j.got("out")[before:], slices.Concat(rows...))
}

func (j *job) drops(report *executor.Report, dropped int64) {
	j.t.Helper()
	code := executor.ExitOK
	if dropped > 0 {
		code = executor.ExitIncomplete
	}
	if got := report.Components["in"].Dropped; got != dropped || report.ExitCode != code {
		j.t.Fatalf("%d dropped with exit code %d, want %d with %d\n%s", got, report.ExitCode, dropped, code, j.logged())
	}
}

func ids(first, last int) []string { return numbered("%d", first, last) }

const drainAll, drainIDs = "durable: d, stop: drained", "subject: ids, durable: d, stop: drained"

var retentions = []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy, jetstream.InterestPolicy}

func TestMessagesRemovedBetweenRunsAreCountedOnce(t *testing.T) {
	for _, retention := range retentions {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBed(t, jetstream.StreamConfig{MaxMsgs: 10, Retention: retention}, drainAll)
			b.gives(0)
			b.ids(1, 5)
			b.gives(0, ids(1, 5))
			b.ids(6, 105)
			b.gives(90, ids(96, 105))
			b.ids(106, 110)
			b.purge()
			b.gives(5)
			b.gives(0)
			b.ids(111, 115)
			must.Succeed(t, b.stream.DeleteMsg(t.Context(), 113))
			b.gives(1, ids(111, 112), ids(114, 115))
			b.purge()
			b.gives(0)
		})
	}
}

func TestWhatWasGoneBeforeTheFirstRunIsNoLoss(t *testing.T) {
	b := newBed(t, jetstream.StreamConfig{MaxMsgsPerSubject: 3}, "durable: d, stop: {rows: 1}")
	b.ids(1, 10)
	b.others(11, 20)
	b.gives(0, ids(8, 8))
	b.edit(drainAll)
	b.gives(0, ids(9, 10), ids(18, 20))
	b.others(21, 23) // which replace only messages that were read
	b.gives(0, ids(21, 23))
	b.others(24, 28)
	b.gives(2, ids(26, 28))
}

func TestFetchedMessagesThatAreRemovedBeforeTheNextRunAreCounted(t *testing.T) {
	for _, subject := range []string{"", "subject: ids, "} {
		t.Run("stopped "+subject, func(t *testing.T) {
			b := newBed(t, jetstream.StreamConfig{}, subject+"durable: d, stop: {rows: 10}")
			b.ids(1, 100)
			b.gives(0, ids(1, 10))
			must.Await(t, "all to be delivered", func() bool { return consumerInfo(t, b.js).NumPending == 0 })
			b.purge()
			b.edit(subject + drainAll)
			b.gives(90)
		})
		t.Run("crashed "+subject, func(t *testing.T) {
			b := newBed(t, jetstream.StreamConfig{}, subject+drainAll)
			b.ids(1, 100)
			b.gate = make(chan struct{})
			r := b.start()
			must.Await(t, "the first commit", b.blocked)
			r.abort()
			<-r.ended
			close(b.gate)
			b.purge()
			b.gives(100)
		})
	}
}

func TestMessagesRemovedDuringARunAreCounted(t *testing.T) {
	const rows = 20000
	for _, settings := range []string{drainAll, drainIDs, "stop: drained", "durable: d"} {
		t.Run(settings, func(t *testing.T) {
			b := newBed(t, jetstream.StreamConfig{}, settings)
			b.write("url: "+b.server.URL, readStream(settings)+"\nbatch: {rows: 100}")
			b.ids(1, rows)
			b.gate = make(chan struct{})
			r := b.start()
			must.Await(t, "the input to be held back", func() bool {
				consumer := <-b.stream.ListConsumers(t.Context()).Info()
				return b.blocked() && consumer.Delivered.Stream > 4096 && consumer.NumWaiting == 0
			})
			b.purge()
			b.ids(rows+1, rows+1)
			close(b.gate)
			if settings == "durable: d" {
				must.Await(t, "the last row", func() bool { return slices.Contains(b.got("out"), fmt.Sprint(rows+1)) })
				r.job.Stop()
			}
			report := r.wait()
			read := len(slices.DeleteFunc(b.got("out"), func(id string) bool { return id == fmt.Sprint(rows+1) }))
			if settings == drainIDs { // where the message that came later hides one of them
				read++
			}
			b.drops(report, int64(rows-read))
		})
	}
}

func TestRemovingOtherSubjectsIsNoLoss(t *testing.T) {
	t.Run("limits", func(t *testing.T) {
		b := newBed(t, jetstream.StreamConfig{MaxMsgs: 10}, drainIDs)
		b.ids(1, 2)
		b.gives(0, ids(1, 2))
		for range 3 {
			b.others(1, 8)
			b.gives(0)
		}
		b.ids(3, 4)
		b.others(1, 8)
		b.gives(0, ids(3, 4))
		// The stream cannot tell whose these were, so they count as one.
		b.ids(5, 24)
		b.gives(1, ids(15, 24))
		b.gives(0)
	})
	for _, retention := range retentions[1:] {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBed(t, jetstream.StreamConfig{Retention: retention, MaxAge: time.Hour}, drainIDs)
			other := newJob(t, "url: "+b.server.URL, readStream("subject: other, durable: e, stop: drained"))
			b.gives(0)
			other.gives(0)
			for round := range 3 {
				b.others(1, 5)
				b.ids(round, round)
				b.others(6, 9)
				other.gives(0, ids(1, 9))
				b.gives(0, ids(round, round))
			}
		})
	}
}

func TestWhatAnotherProcessHasReadIsNoLoss(t *testing.T) {
	for _, retention := range retentions {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBed(t, jetstream.StreamConfig{MaxMsgs: 10, Retention: retention}, drainAll)
			other := newJob(t, "url: "+b.server.URL, readStream(drainAll))
			b.gives(0)
			for first := 1; first < 30; first += 10 {
				b.ids(first, first+9)
				other.gives(0, ids(first, first+9))
			}
			b.ids(31, 40)
			b.gives(0, ids(31, 40))
			b.ids(41, 55)
			newJob(t, "url: "+b.server.URL, readStream(drainAll)).gives(5, ids(46, 55))
		})
	}
}

func TestAnExpiredDurableGoesOnFromTheStoredPosition(t *testing.T) {
	limits := jetstream.StreamConsumerLimits{InactiveThreshold: 500 * time.Millisecond, MaxAckPending: 100}
	for name, c := range map[string]struct {
		config   jetstream.StreamConfig
		settings string
	}{
		"first":      {jetstream.StreamConfig{ConsumerLimits: limits}, drainAll},
		"new":        {jetstream.StreamConfig{ConsumerLimits: limits}, drainIDs + ", start_at: new"},
		"work queue": {jetstream.StreamConfig{ConsumerLimits: limits, Retention: jetstream.WorkQueuePolicy}, drainAll},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, c.config, c.settings)
			b.gives(0)
			for first := 1; first < 20; first += 10 {
				b.awaitExpiry()
				b.ids(first, first+9)
				b.gives(0, ids(first, first+9))
			}
		})
	}
	t.Run("interest", func(t *testing.T) {
		b := newBed(t, jetstream.StreamConfig{ConsumerLimits: limits, Retention: jetstream.InterestPolicy}, drainAll)
		b.gives(0)
		b.awaitExpiry()
		b.ids(1, 10)
		b.gives(10)
	})
	t.Run("made by the user", func(t *testing.T) {
		b := newBed(t, jetstream.StreamConfig{}, drainAll)
		b.ids(1, 5)
		_, err := b.stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "d", FilterSubject: "ids", InactiveThreshold: 2 * time.Second})
		must.Succeed(t, err)
		b.gives(0, ids(1, 5))
		b.awaitExpiry()
		b.others(100, 101)
		b.ids(6, 7)
		b.gives(0, ids(6, 7))
	})
	t.Run("no durable", func(t *testing.T) {
		b := newBed(t, jetstream.StreamConfig{ConsumerLimits: limits}, "stop: drained")
		b.ids(1, 5)
		b.gives(0, ids(1, 5))
	})
}

func TestADurableDeletedDuringARunGoesOn(t *testing.T) {
	b := newBed(t, jetstream.StreamConfig{}, "durable: d")
	b.ids(1, 10)
	r := b.start()
	b.await(10)
	must.Succeed(t, b.stream.DeleteConsumer(t.Context(), "d"))
	b.ids(11, 15)
	b.await(15)
	b.drops(r.stop(), 0)
	same(t, b.got("out"), ids(1, 15))
}

func TestAStreamThatWasMadeAgainIsCountedAndReadFromItsStart(t *testing.T) {
	b := newBed(t, jetstream.StreamConfig{}, "durable: d, start_at: 4, stop: {rows: 2}")
	b.ids(1, 10)
	b.gives(0, ids(4, 5))
	must.Succeed(t, recreate(t.Context(), b.js, b.stream))
	b.ids(11, 20)
	b.gives(5, ids(11, 12))
	b.gives(0, ids(13, 14))

	elsewhere, js := startStream(t, jetstream.LimitsPolicy, 3)
	b.write("url: "+elsewhere.URL, readStream(drainAll))
	b.gives(6, ids(1, 3))
	must.Succeed(t, js.DeleteStream(t.Context(), "S"))
	b.fails("stream S does not exist")
}

func TestMessagesThatAChannelsLimitRemovedAreCounted(t *testing.T) {
	t.Parallel()
	s := streaming.Start(t)
	s.Limit(10)
	reader := func() *job {
		return newJob(t, s.Settings()+", client_id: reader", fmt.Sprintf(readIDs, ", durable: d, stop: {rows: 5}"))
	}
	j := reader()
	s.Publish(t, "ids", numbered(idRow, 1, 5)...)
	j.gives(0, ids(1, 5))
	s.Publish(t, "ids", numbered(idRow, 6, 105)...)
	j.gives(90, ids(96, 100))
	reader().gives(0, ids(101, 105))
	s.Publish(t, "ids", numbered(idRow, 106, 110)...)
	j.gives(0, ids(106, 110))
}

func TestAPurgeOfOneSubjectCountsWhatWasKnownToWait(t *testing.T) {
	b := newBed(t, jetstream.StreamConfig{}, "subject: ids, durable: d, stop: {rows: 4}")
	b.others(1, 3)
	b.ids(1, 10)
	b.others(4, 6)
	b.gives(0, ids(1, 4))
	b.purge(jetstream.WithPurgeSubject("ids"))
	b.edit(drainIDs)
	b.gives(6)
	b.purge(jetstream.WithPurgeSubject("other"))
	b.gives(0)
}
