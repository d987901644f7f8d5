package nats_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// serve calls answer with each request and its id.
func serve(t *testing.T, nc *natsgo.Conn, subject string, answer func(m *natsgo.Msg, id int)) {
	_, err := nc.Subscribe(subject, func(m *natsgo.Msg) {
		var row struct{ ID int }
		_ = json.Unmarshal(m.Data, &row)
		answer(m, row.ID)
	})
	must.Succeed(t, err)
	must.Succeed(t, nc.Flush())
}

func asking(rows int, settings string) string {
	return fmt.Sprintf(`
	rows: {type: generate, rows: %d, columns: {id: n + 1, desk: "case when n = 6 then 'shut' else 'open' end"}}
	ask: {type: request, from: rows, connection: bus, drop: desk, schema: {twice: long}, %s}
	out: {type: collect, from: ask}
	why: {type: map, from: ask.reject, columns: [reason]}
	bad: {type: collect, from: why}`, rows, settings)
}

func containEach(t *testing.T, got []string, want ...string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if len(got) != len(want) || !strings.Contains(got[i], want[i]) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func TestRequestsKeepOrderAndTheirLimit(t *testing.T) {
	t.Parallel()
	const rows, limit = 3000, 10
	server := testserver.StartNATS(t)
	var held []func()
	var most, answered atomic.Int64
	var mu sync.Mutex
	// The service answers only when the limit is reached, and then backwards.
	serve(t, server.Connect(), "risk", func(m *natsgo.Msg, id int) {
		mu.Lock()
		defer mu.Unlock()
		held = append(held, func() { _ = m.Respond(fmt.Appendf(nil, `{"twice":%d}`, 2*id)) })
		most.Store(max(most.Load(), int64(len(held))))
	})
	j := newJob(t, "url: "+server.URL, asking(rows, fmt.Sprint("subject: risk, timeout: 25s, concurrency: ", limit)))
	running := j.start()
	must.Await(t, "a full window", func() bool { return most.Load() >= limit })
	for answered.Load() < rows {
		must.Await(t, "a request", func() bool {
			mu.Lock()
			defer mu.Unlock()
			for i := range held {
				held[len(held)-1-i]()
			}
			answered.Add(int64(len(held)))
			found := len(held) > 0
			held = nil
			return found
		})
	}
	running.wait()
	got := j.got("out")
	for i, row := range got {
		if !strings.HasPrefix(row, fmt.Sprint(i+1, " ")) || !strings.HasSuffix(row, fmt.Sprint(" ", 2*i+2)) {
			t.Fatalf("row %d is %s", i, row)
		}
	}
	if len(got) != rows || most.Load() != limit {
		t.Fatalf("%d rows came, and %d requests waited at once", len(got), most.Load())
	}
}

func TestARequestWithoutAGoodReplyIsAReject(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	var unanswered *natsgo.Msg
	serve(t, server.Connect(), "risk.open", func(m *natsgo.Msg, id int) {
		reply := &natsgo.Msg{Data: []byte(`{"twice":"no"}`), Header: natsgo.Header{}}
		switch id {
		case 1:
			unanswered = m
			return
		case 2:
			_ = unanswered.Respond([]byte(`{"twice":0}`)) // too late, and not for this row
			reply.Data = fmt.Appendf(nil, `{"twice":%s%d}`, m.Header.Get("Id"), len(m.Data))
		case 4:
			reply.Data = []byte(`[{"twice":1},{"twice":2}]`)
		case 5:
			reply.Data = []byte(`[]`)
		case 6:
			reply.Header.Set("Nats-Service-Error", "closed for lunch")
		}
		_ = m.RespondMsg(reply)
	})
	j := newJob(t, "url: "+server.URL, asking(7, `subject: "risk.{{desk}}", headers: {Id: "{{id}}"}, timeout: 2s, concurrency: 1`))
	j.run()
	same(t, j.got("out"), []string{"2 open 28"})
	containEach(t, j.got("bad"), "no reply came within 2s", `twice`, "holds 2 rows", "holds 0 rows", "lunch", "no service")
}

func TestRequestsAreSentAgainAfterALostConnection(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	var asked atomic.Bool
	serve(t, server.Connect(natsgo.NoReconnect()), "risk", func(*natsgo.Msg, int) { asked.Store(true) })
	j := newJob(t, "url: "+server.URL, asking(3, "subject: risk, timeout: 2s"))
	running := j.start()
	must.Await(t, "a request", asked.Load)
	server.Restart()
	must.Await(t, "a retry before the service is back", func() bool { return strings.Contains(j.logged(), "no service") })
	serve(t, server.Connect(), "risk", func(m *natsgo.Msg, id int) {
		_ = m.Respond(fmt.Appendf(nil, `{"twice":%d}`, 2*id))
	})
	running.wait()
	same(t, j.got("out"), []string{"1 open 2", "2 open 4", "3 open 6"})
}

func TestCheckRefusesBadRequestsAndAddresses(t *testing.T) {
	t.Parallel()
	const in = "\n\tin: {type: nats_input, connection: bus, schema: {id: long}, subject: 'a.>'}\n\tout: {type: collect, from: ask}\n\task: "
	for body, want := range map[string]string{
		asking(1, "queue: q"):                          "not for a request over NATS",
		asking(1, "subject: x, timeout: 30s"):          "response_timeout",
		asking(1, "subject: x, columns: id"):           "not both",
		asking(1, "subject: x, reply_format: parquet"): "is for files",
		in + "{type: request, from: in, connection: bus, subject: a.b, schema: {ok: boolean}}": loops,
		in + "{type: request, from: in, connection: bus, subject: b, schema: {ID: long}}":      "has a column",
		relay("a", "subject: ['a.*', '*.b']", "connection: bus, subject: x"):                   "overlaps",
		relay("a", "subject: a", "connection: bus, subject: x, drop: id"):                      "leaves no column",
		relay("a", "subject: a", "connection: bus, subject: x, columns: idd"):                  `"id"?`,
		relay("a", "subject: a", "connection: bus, subject: x, stream: S, reply_to: y"):        "core NATS",
	} {
		if _, err := newJob(t, "url: localhost", body).load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", body, err, want)
		}
	}
}

func TestAJobAnswersRequestsAndNamesAReplySubject(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	nc := server.Connect()
	heard := listen(t, nc, "back.>")
	j := newJob(t, "url: "+server.URL, `
	in: {type: nats_input, connection: bus, subject: [ask.a, ask.b], schema: {id: long, next: string}, metadata: {to: reply}}
	answer: {type: nats_output, from: in, connection: bus, subject: "{{to}}", reply_to: "more.{{next}}", columns: id}
	why: {type: map, from: answer.reject, columns: [reason]}
	bad: {type: collect, from: why}
	out: {type: collect, from: in}`)
	running := j.start()
	must.Await(t, "the start", func() bool { return running.job.Progress() != nil && running.job.Progress().Status == "running" })
	for _, m := range [][3]string{
		{"ask.b", "back.1", `{"id":1,"next":"x"}`}, {"ask.a", "back.2", `{"id":2}`}, {"ask.c", "unheard", `{"id":3}`},
		{"ask.a", "back.4", `{"id":4,"next":"*"}`}, {"ask.b", "ask.a", `{"id":5}`},
	} {
		must.Succeed(t, nc.PublishRequest(m[0], m[1], []byte(m[2])))
	}
	j.await(4)
	running.stop()
	var got []string
	for _, m := range heard() {
		got = append(got, m.Subject+" "+m.Reply+" "+string(m.Data))
	}
	same(t, got, []string{`back.1 more.x {"id":1}`, `back.2  {"id":2}`})
	containEach(t, j.got("bad"), "wildcard", loops)
}

func TestADurableReadsAListOfSubjectsInAnyOrder(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	js := server.JetStream()
	createStream(t, js, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	const body = "\n\tin: {type: nats_input, connection: bus, stream: S, durable: d, subject: %s, schema: {id: long}, stop: drained}" +
		"\n\tout: {type: collect, from: in}"
	j := newJob(t, "", "")
	for run, subjects := range []string{"[s.c, s.a]", "[s.a, s.c]"} {
		for i, subject := range []string{"s.c", "s.b", "s.a"} {
			store(t, js, subject, numbered(idRow, 3*run+i, 3*run+i))
		}
		j.write("url: "+server.URL, fmt.Sprintf(body, subjects))
		j.run()
	}
	same(t, j.got("out"), []string{"0", "2", "3", "5"})
}

func TestSiddhisOptionalConfiguration(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, `authorization {user: job, password: "a:b"}`)
	const options = `url: "127.0.0.1:1", optional_configuration: "%s"`
	good := "'io.nats.client.username:job', io.nats.client.password:a:b, io.nats.client.servers:nats://127.0.0.1:1," + server.URL
	newJob(t, fmt.Sprintf(options, good), publishOne).run()
	for text, want := range map[string]string{"timeout": "NAME:VALUE", "io.nats.client.timout:5": `"timeout"?`} {
		if _, err := newJob(t, fmt.Sprintf(options, text), publishOne).load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
