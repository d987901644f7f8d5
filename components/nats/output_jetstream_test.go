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

func writeStream(rows int, settings string) string {
	return fmt.Sprintf(`
	rows: {type: generate, rows: %d, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, stream: S, %s}
	bad: {type: collect, from: out.reject}`, rows, settings)
}

// eachIngest runs a test on a stream without fast ingest, and on one with it if the server has it.
func eachIngest(t *testing.T, config jetstream.StreamConfig, test func(t *testing.T, server *testserver.NATS, stream jetstream.Stream)) {
	for name, fast := range map[string]bool{"plain": false, "fast": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartNATS(t)
			config := config
			config.AllowBatchPublish = fast
			stream := createStream(t, server.JetStream(), config)
			if stream.CachedInfo().Config.AllowBatchPublish != fast {
				t.Skip("this server has no fast ingest")
			}
			test(t, server, stream)
		})
	}
}

func held(t *testing.T, stream jetstream.Stream) uint64 {
	info, err := stream.Info(t.Context())
	must.Succeed(t, err)
	return info.State.Msgs
}

func TestEachRunLandsOnceAndInOrder(t *testing.T) {
	t.Parallel()
	eachIngest(t, idStream, func(t *testing.T, server *testserver.NATS, stream jetstream.Stream) {
		received := listen(t, server.Connect(), "ids")
		j := newJob(t, "url: "+server.URL, writeStream(9000, "subject: ids"))
		j.run()
		j.run()
		same(t, bodies(server.Stored("S")), append(numbered(idRow, 0, 8999), numbered(idRow, 0, 8999)...))
		fast := slices.ContainsFunc(received(), func(m *natsgo.Msg) bool { return strings.HasSuffix(m.Reply, "$FI") })
		if fast != stream.CachedInfo().Config.AllowBatchPublish {
			t.Errorf("fast ingest used: %v", fast)
		}
	})
}

func TestPublishingSurvivesARestart(t *testing.T) {
	t.Parallel()
	eachIngest(t, idStream, func(t *testing.T, server *testserver.NATS, stream jetstream.Stream) {
		r := newJob(t, "url: "+server.URL, writeStream(30000, "subject: ids")).start()
		must.Await(t, "the first message", func() bool { return held(t, stream) > 0 })
		server.Restart()
		r.wait()
		same(t, bodies(server.Stored("S")), numbered(idRow, 0, 29999))
	})
}

func TestAFullStreamSlowsTheJobAndKeepsOrder(t *testing.T) {
	t.Parallel()
	config := idStream
	config.Retention, config.Discard, config.MaxMsgs = jetstream.WorkQueuePolicy, jetstream.DiscardNew, 100
	eachIngest(t, config, func(t *testing.T, server *testserver.NATS, stream jetstream.Stream) {
		writer := newJob(t, "url: "+server.URL+", options: {reconnect.wait: 5}", writeStream(400, "subject: ids")).start()
		must.Await(t, "the stream to fill", func() bool { return held(t, stream) == 100 })
		reader := newJob(t, "url: "+server.URL, readStream("durable: d, stop: {rows: 400}"))
		reader.run()
		writer.wait()
		same(t, reader.got("out"), numbered("%d", 0, 399))
	})
}

func TestOwnMessageIDsDropRepeats(t *testing.T) {
	t.Parallel()
	eachIngest(t, idStream, func(t *testing.T, server *testserver.NATS, _ jetstream.Stream) {
		newJob(t, "url: "+server.URL, writeStream(5, "subject: ids, message_id: id")).run()
		newJob(t, "url: "+server.URL, writeStream(20, "subject: ids, message_id: '{{id % 10}}'")).run()
		newJob(t, "url: "+server.URL, writeStream(2, "subject: ids, message_id: none")).run()
		stored := server.Stored("S")
		same(t, bodies(stored), append(numbered(idRow, 0, 9), numbered(idRow, 0, 1)...))
		if len(stored[10].Header) != 0 {
			t.Errorf("headers: %v", stored[10].Header)
		}
	})
}

func TestRowsThatTheStreamWouldNotStoreAreRejected(t *testing.T) {
	t.Parallel()
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"ids.0", "ids.2"}, MaxMsgSize: 500}
	eachIngest(t, config, func(t *testing.T, server *testserver.NATS, _ jetstream.Stream) {
		j := newJob(t, "url: "+server.URL, writeStream(4, `subject: "ids.{{id % 3}}", headers: {Pad: "{{repeat('x', CAST(id AS int) * 170)}}"}`))
		j.run()
		same(t, bodies(server.Stored("S")), []string{`{"id":0}`, `{"id":2}`})
		if bad := j.got("bad"); len(bad) != 2 || !strings.Contains(bad[0], "does not store") || !strings.Contains(bad[1], "limit of 500") {
			t.Errorf("rejects: %q", bad)
		}
	})
}

func TestCreateStreamCoversEveryOutput(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	newJob(t, "url: "+server.URL, `
	rows: {type: generate, rows: 3, columns: {id: n}}
	one: {type: nats_output, from: rows, connection: bus, stream: S, create_stream: true, subject: ids.all}
	two: {type: nats_output, from: rows, connection: bus, stream: S, create_stream: true, subject: "ids.n{{id}}"}
	three: {type: nats_output, from: rows, connection: bus, stream: S, create_stream: true, subject: "deep.{{tokens(id)}}.x"}`).run()
	stream, err := server.JetStream().Stream(t.Context(), "S")
	must.Succeed(t, err)
	info := stream.CachedInfo()
	same(t, slices.Sorted(slices.Values(info.Config.Subjects)), []string{"deep.>", "ids.*"})
	if info.State.Msgs != 9 || info.Config.Duplicates != time.Hour {
		t.Errorf("stream: %+v", info)
	}
	newJob(t, "url: "+server.URL, writeStream(1, "subject: elsewhere")).fails("does not include")
	newJob(t, "url: "+server.URL, strings.Replace(writeStream(1, "subject: x"), "stream: S", "stream: X", 1)).fails("add create_stream")
}

func TestAUserWhoMayOnlyPublish(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, restrictedUsers)
	admin := natsgo.UserInfo("admin", "admin")
	createStream(t, server.JetStream(admin), jetstream.StreamConfig{Name: "S", Subjects: []string{"ids.a"}})
	createStream(t, server.JetStream(admin), jetstream.StreamConfig{Name: "T", Subjects: []string{"ids.b"}})
	login := "url: " + server.URL + ", username: publisher, password: publisher"
	newJob(t, login, writeStream(10, "subject: ids.a")).run()
	same(t, bodies(server.Stored("S", admin)), numbered(idRow, 0, 9))
	newJob(t, login, writeStream(10, "subject: ids.b")).fails("belongs to stream T")
}

// A stream is played by hand here, since a real one loses a message in the middle only while its cluster changes leader.
func TestMessagesThatOvertookALostOneFollowItAgain(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, restrictedUsers)
	stored := make(chan string, 100)
	sequences, failed := map[string]int{}, false
	nc := server.Connect(natsgo.UserInfo("admin", "admin"))
	_, err := nc.Subscribe("ids.a", func(m *natsgo.Msg) {
		id := m.Header.Get(jetstream.MsgIDHeader)
		if string(m.Data) == `{"id":1}` && !failed {
			failed = true
			_ = m.Respond([]byte(`{"error":{"code":503,"err_code":10008,"description":"unavailable"}}`))
			return
		}
		if sequences[id] == 0 {
			sequences[id] = len(sequences) + 1
			stored <- string(m.Data)
		}
		_ = m.Respond(fmt.Appendf(nil, `{"stream":"S","seq":%d}`, sequences[id]))
	})
	must.Succeed(t, err)
	must.Succeed(t, nc.Flush())
	newJob(t, "url: "+server.URL+", username: publisher, password: publisher", writeStream(3, "subject: ids.a")).run()
	var got []string
	for len(stored) > 0 {
		got = append(got, <-stored)
	}
	same(t, got, []string{`{"id":0}`, `{"id":2}`, `{"id":1}`, `{"id":2}`})
}

func TestAnUnansweredPublishIsNotDelivered(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, restrictedUsers)
	listen(t, server.Connect(natsgo.UserInfo("admin", "admin")), "ids.a")
	newJob(t, "url: "+server.URL+", username: publisher, password: publisher, options: {reconnect.max: 1, reconnect.wait: 1}",
		writeStream(3, "subject: ids.a, ack_wait: 50ms")).fails("not confirmed within 50ms")
}

func TestRowsOfOneMessageHaveDistinctIDs(t *testing.T) {
	t.Parallel()
	server, js := startStream(t, jetstream.LimitsPolicy, 0)
	store(t, js, "ids", []string{`{"ids":[1,2]}`, `{"ids":[3]}`})
	newJob(t, "url: "+server.URL, `
	in: {type: nats_input, connection: bus, stream: S, durable: d, schema: {ids: list<long>}, stop: drained}
	each: {type: explode, from: in, column: ids}
	left: {type: filter, from: each, where: ids > 0}
	right: {type: filter, from: each, where: ids > 1}
	one: {type: nats_output, from: [left, right], connection: bus, stream: OUT, create_stream: true, subject: out}
	two: {type: nats_output, from: each, connection: bus, stream: OUT, create_stream: true, subject: out}`).run()
	if got := bodies(server.Stored("OUT")); len(got) != 8 {
		t.Errorf("stored: %q", got)
	}
}
