package nats_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func readStream(settings string) string {
	return "\n\tin: {type: nats_input, connection: bus, stream: S, schema: {id: long}, " + settings + "}\n\tout: {type: collect, from: in}"
}

var idStream = jetstream.StreamConfig{Name: "S", Subjects: []string{"ids", "other"}}

// startStream returns a server whose stream S holds the ids from 1 to count.
func startStream(t *testing.T, retention jetstream.RetentionPolicy, count int) (*testserver.NATS, jetstream.JetStream) {
	server := testserver.StartNATS(t)
	js := server.JetStream()
	config := idStream
	config.Retention = retention
	createStream(t, js, config)
	store(t, js, "ids", numbered(idRow, 1, count))
	return server, js
}

func TestStartAtAndMetadata(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.LimitsPolicy, 5)
	store(t, js, "other", []string{"not for us"})
	fourth := server.Stored("S")[3].Time.UTC()
	for start, first := range map[string]int{"first": 1, "3": 3, fourth.Format(time.RFC3339Nano): 4, "new": 6} {
		for _, durable := range []string{"", fmt.Sprintf(", durable: d%d", first)} {
			j := newJob(t, "url: "+server.URL, readStream("subject: ids, stop: drained, metadata: {at: sequence}, start_at: "+start+durable))
			j.run()
			same(t, j.got("out"), numbered("%[1]d %[1]d", first, 5))
		}
	}
	j := newJob(t, "url: "+server.URL, readStream("start_at: 4, stop: {rows: 1}, metadata: {at: time}"))
	j.run()
	if at, err := time.Parse("4 "+time.RFC3339Nano, "4"+strings.TrimPrefix(j.got("out")[0], "4")); err != nil || !at.Equal(fourth.Truncate(time.Microsecond)) {
		t.Errorf("got %q, want the time %s", j.got("out"), fourth)
	}
}

func TestDurableGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		server, js := startStream(t, retention, 100)
		j := newJob(t, "url: "+server.URL, readStream("durable: d, ack_wait: 1h, stop: {rows: 50}"))
		j.run()
		same(t, j.got("out"), numbered("%d", 1, 50))
		if floor := consumerInfo(t, js).AckFloor.Stream; floor != 50 {
			t.Errorf("acknowledged up to %d", floor)
		}
		j.write("url: "+server.URL, readStream("durable: d, stop: drained"))
		j.run()
		j.run()
		same(t, j.got("out"), numbered("%d", 1, 100))
		if info := consumerInfo(t, js); info.NumAckPending != 0 || info.Config.AckWait != time.Hour {
			t.Errorf("consumer: %+v", info)
		}
	}
}

func TestDrainedLeavesLaterMessagesForTheNextRun(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.LimitsPolicy, 12000)
	store(t, js, "other", []string{"not for us"})
	j := newJob(t, "url: "+server.URL, readStream("subject: ids, durable: d, ack_wait: 1h, stop: drained"))
	j.gate = make(chan struct{})
	r := j.start()
	must.Await(t, "the first commit", j.blocked)
	store(t, js, "ids", numbered(idRow, 12001, 12100))
	close(j.gate)
	r.wait()
	same(t, j.got("out"), numbered("%d", 1, 12000))
	j.run()
	same(t, j.got("out"), numbered("%d", 1, 12100))
}

func TestHeldMessagesAreGivenMoreTime(t *testing.T) {
	t.Parallel()
	server, _ := startStream(t, jetstream.LimitsPolicy, 100)
	words := listen(t, server.Connect(), "$JS.ACK.>")
	j := newJob(t, "url: "+server.URL, readStream("durable: d, ack_wait: 400ms"))
	j.gate = make(chan struct{})
	r := j.start()
	extensions := 0
	must.Await(t, "the messages to be held past ack_wait", func() bool {
		for _, word := range words() {
			if string(word.Data) == "+WPI" {
				extensions++
			}
		}
		return extensions >= 500
	})
	close(j.gate)
	j.await(100)
	r.stop()
	same(t, j.got("out"), numbered("%d", 1, 100))
}

func TestServerRestartsNeitherLoseNorRepeat(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"durable: d, ack_wait: 1h", "subject: ids"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			server, _ := startStream(t, jetstream.LimitsPolicy, 3000)
			j := newJob(t, "url: "+server.URL, readStream(settings))
			r := j.start()
			for round := 1; round <= 3; round++ {
				j.await(round*3000 - 2999)
				server.Restart()
				store(t, server.JetStream(), "ids", numbered(idRow, round*3000+1, round*3000+3000))
			}
			j.await(12000)
			r.stop()
			same(t, j.got("out"), numbered("%d", 1, 12000))
		})
	}
}

func TestPositionBelongsToOneStreamAndSubject(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.LimitsPolicy, 10)
	j := newJob(t, "url: "+server.URL, readStream("subject: ids, durable: d, stop: drained"))
	j.run()

	must.Succeed(t, js.DeleteStream(t.Context(), "S"))
	createStream(t, js, idStream)
	store(t, js, "ids", numbered(idRow, 11, 15))
	j.run()
	same(t, j.got("out"), numbered("%d", 1, 15))

	must.Succeed(t, js.DeleteConsumer(t.Context(), "S", "d"))
	j.run()
	same(t, j.got("out")[15:], numbered("%d", 11, 15))

	j.write("url: "+server.URL, readStream("subject: other, durable: d, stop: drained"))
	j.fails("stored position")
}

func TestStreamMadeAgainDuringARun(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"durable: d", "subject: ids"} {
		server, js := startStream(t, jetstream.LimitsPolicy, 10)
		j := newJob(t, "url: "+server.URL, readStream(settings))
		r := j.start()
		j.await(10)
		must.Succeed(t, js.DeleteStream(t.Context(), "S"))
		createStream(t, js, idStream)
		store(t, js, "ids", numbered(idRow, 11, 15))
		j.await(15)
		r.stop()
		same(t, j.got("out"), numbered("%d", 1, 15))
	}
}

func TestProcessesShareADurable(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.WorkQueuePolicy, 100)
	var jobs [3]*job
	for i := range jobs {
		jobs[i] = newJob(t, "url: "+server.URL, readStream("durable: d, ack_wait: 2s"))
	}
	// The first holds its messages until it dies. The others join, and one leaves.
	jobs[0].gate = make(chan struct{})
	doomed := jobs[0].start()
	must.Await(t, "the first process to hold every message", func() bool {
		return jobs[0].blocked() && consumerInfo(t, js).NumAckPending == 100
	})
	leaving := jobs[1].start()
	sent := 100
	feed := func(j *job) {
		must.Await(t, "a share for a process that joined", func() bool {
			store(t, js, "ids", numbered(idRow, sent+1, sent+10))
			sent += 10
			return len(j.got("out")) > 0
		})
	}
	feed(jobs[1])
	staying := jobs[2].start()
	feed(jobs[2])
	leaving.stop()
	if slices.Contains(append(jobs[1].got("out"), jobs[2].got("out")...), "1") {
		t.Error("a process took over the messages of one that was alive")
	}
	doomed.abort()
	must.Await(t, "every message to be acknowledged", func() bool {
		info := consumerInfo(t, js)
		return info.NumAckPending == 0 && info.NumPending == 0
	})
	staying.stop()
	all := slices.Sorted(slices.Values(append(jobs[1].got("out"), jobs[2].got("out")...)))
	same(t, all, slices.Sorted(slices.Values(numbered("%d", 1, sent))))
}

func TestUnusableStreamsAndDurablesAreRefused(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.LimitsPolicy, 1)
	createStream(t, js, jetstream.StreamConfig{Name: "Q", Retention: jetstream.WorkQueuePolicy})
	for want, config := range map[string]jetstream.ConsumerConfig{
		"after 3 deliveries": {Durable: "few", FilterSubject: "ids", MaxDeliver: 3},
		"has the filter":     {Durable: "elsewhere", FilterSubject: "other"},
	} {
		_, err := js.CreateConsumer(t.Context(), "S", config)
		must.Succeed(t, err)
		newJob(t, "url: "+server.URL, readStream("subject: ids, durable: "+config.Durable)).fails(want)
	}
	newJob(t, "url: "+server.URL, readStream("subject: idz")).fails("matches none")
	newJob(t, "url: "+server.URL, strings.Replace(readStream("subject: Q"), "stream: S", "stream: Q", 1)).fails("add durable")
	newJob(t, "url: "+server.URL, strings.Replace(readStream("subject: ids"), "stream: S", "stream: X", 1)).fails("stream X does not exist")
}

func TestAJobThatLosesItsKeyedStepIsToldHowToGoOn(t *testing.T) {
	t.Parallel()
	server, _ := startStream(t, jetstream.LimitsPolicy, 9)
	url, plain := "url: "+server.URL, readStream("durable: d, stop: drained")
	keyed := strings.Replace(readStream("durable: d, stop: {rows: 4}"), "from: in}", "from: once}\n\tonce: {type: dedupe, from: in}", 1)
	newJob(t, url, keyed+"\nname: keyed").run()
	newJob(t, url, plain).fails("a new durable with `start_at: 5`, or add `single_copy: true`")
	for _, advised := range []string{readStream("durable: e, start_at: 5, stop: drained"), plain + "\nsingle_copy: true"} {
		j := newJob(t, url, advised)
		j.run()
		same(t, j.got("out"), numbered("%d", 5, 9))
	}
}

func TestLimitsOfAnExistingDurableAreKept(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.LimitsPolicy, 300)
	_, err := js.CreateConsumer(t.Context(), "S", jetstream.ConsumerConfig{Durable: "d", MaxAckPending: 10, MaxRequestBatch: 7, MaxRequestMaxBytes: 400})
	must.Succeed(t, err)
	j := newJob(t, "url: "+server.URL, readStream("durable: d, stop: drained"))
	j.run()
	same(t, j.got("out"), numbered("%d", 1, 300))
}

func TestReadersWithFewPermissions(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, restrictedUsers)
	js := server.JetStream(natsgo.UserInfo("admin", "admin"))
	createStream(t, js, idStream)
	store(t, js, "ids", numbered(idRow, 1, 100))
	j := newJob(t, "url: "+server.URL+", username: reader, password: reader", readStream("durable: d, ack_wait: 1h, stop: {rows: 50}"))
	j.run()
	j.run()
	same(t, j.got("out"), numbered("%d", 1, 100))
	newJob(t, "url: "+server.URL+", username: mute, password: mute", readStream("durable: e, stop: drained")).fails(`Violation for Publish to "$JS.ACK`)
}

func TestLargeMessagesTakeManyPulls(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.LimitsPolicy, 0)
	store(t, js, "ids", numbered(`{"id":%d,"pad":"`+strings.Repeat("x", 900_000)+`"}`, 1, 30))
	j := newJob(t, "url: "+server.URL, readStream("durable: d, ack_wait: 1h, stop: {rows: 10}"))
	j.run()
	j.write("url: "+server.URL, readStream("durable: d, stop: drained"))
	j.run()
	same(t, j.got("out"), numbered("%d", 1, 30))
}
