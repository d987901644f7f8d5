package nats_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	natsgo "github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

const readIDs = `
	in: {type: nats_input, connection: bus, subject: ids, schema: {id: long}%s}
	out: {type: collect, from: in}`

func TestCoreInputGivesMetadataAndRejects(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	j := newJob(t, "url: "+server.URL, `
	in:
		type: nats_input
		connection: bus
		subject: "orders.>"
		schema: {id: long}
		metadata: {subject: subject, trace: header.trace-id, reply: reply}
		stop: {rows: 3}
	out: {type: collect, from: in}
	bad: {type: collect, from: in.reject}`)
	r := j.start()
	nc := server.Connect()
	publishFirst(t, nc, "orders.broken", `{"id":`)
	must.Succeed(t, nc.PublishMsg(&natsgo.Msg{Subject: "orders.a.b", Reply: "back", Header: natsgo.Header{"Trace-Id": {"x", "y"}}, Data: []byte(`{"id":1}`)}))
	publish(t, nc, "orders.c", []string{`{"id":9007199254740993}`})
	r.wait()
	same(t, j.got("out"), []string{"1 orders.a.b x, y back", "9007199254740993 orders.c null null"})
	if bad := j.got("bad"); len(bad) != 1 || !strings.HasSuffix(bad[0], `orders.broken {"id":`) {
		t.Errorf("rejects: %q", bad)
	}
}

func TestStoppingWritesEveryMessageReceived(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	j := newJob(t, "url: "+server.URL, fmt.Sprintf(readIDs, ""))
	j.gate = make(chan struct{})
	r := j.start()
	nc := server.Connect()
	publishFirst(t, nc, "ids", `{"id":1}`)
	publish(t, nc, "ids", numbered(idRow, 2, 30000))
	r.job.Stop()
	close(j.gate)
	if report := r.wait(); report.ExitCode != 0 {
		t.Errorf("exit code %d", report.ExitCode)
	}
	same(t, j.got("out"), numbered("%d", 1, 30000))
}

func TestDropsBehindASlowSinkAreCountedExactly(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	j := newJob(t, "url: "+server.URL, fmt.Sprintf(readIDs, ", buffer: 16KiB"))
	j.gate = make(chan struct{})
	r := j.start()
	nc := server.Connect()
	const sent = 50000
	publishFirst(t, nc, "ids", `{"id":1}`)
	publish(t, nc, "ids", numbered(idRow, 2, sent))
	r.job.Stop()
	close(j.gate)
	report := r.wait()
	dropped := int(report.Components["in"].Dropped)
	if written := len(j.got("out")); dropped == 0 || dropped+written != sent || report.ExitCode != 3 {
		t.Errorf("%d written and %d dropped of %d, exit code %d", written, dropped, sent, report.ExitCode)
	}
}

func TestCoreInputResumesAfterRestartsAndCountsTheGaps(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, `authorization {user: u, password: canary}`)
	j := newJob(t, "url: nats://u:canary@"+server.Address, fmt.Sprintf(readIDs, ""))
	r := j.start()
	for n := 1; n <= 4; n++ {
		if n > 1 {
			server.Restart()
		}
		publishFirst(t, server.Connect(natsgo.UserInfo("u", "canary"), natsgo.NoReconnect()), "ids", fmt.Sprintf(idRow, n))
		j.await(n)
	}
	report := r.stop()
	same(t, j.got("out"), numbered("%d", 1, 4))
	if dropped := report.Components["in"].Dropped; dropped != 3 || report.ExitCode != 3 {
		t.Errorf("%d gaps counted, exit code %d", dropped, report.ExitCode)
	}
	if log := j.logged(); strings.Contains(log, "canary") || !strings.Contains(log, "lost") {
		t.Errorf("the log should tell of the lost connection and hide the password:\n%s", log)
	}
}

func TestQueueGroupSharesMessages(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	nc := server.Connect()
	var jobs [2]*job
	var runs [2]*running
	for i := range jobs {
		jobs[i] = newJob(t, "url: "+server.URL, fmt.Sprintf(readIDs, ", queue_group: workers"))
		runs[i] = jobs[i].start()
	}
	publishFirst(t, nc, "ids", `{"id":1}`)
	sent := 1
	must.Await(t, "both members to get a message", func() bool {
		sent++
		publish(t, nc, "ids", numbered(idRow, sent, sent))
		return len(jobs[0].got("out")) > 0 && len(jobs[1].got("out")) > 0
	})
	runs[0].stop()
	runs[1].stop()
	same(t, slices.Sorted(slices.Values(append(jobs[0].got("out"), jobs[1].got("out")...))), slices.Sorted(slices.Values(numbered("%d", 1, sent))))
}

func TestRowsCannotBreakOutOfTheirSubjectOrHeader(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	received := listen(t, server.Connect(), ">")
	j := newJob(t, "url: "+server.URL, `
	rows:
		type: generate
		rows: 11
		columns:
			key: >
				CASE n WHEN 1 THEN 'a.b' WHEN 2 THEN '*' WHEN 3 THEN '>' WHEN 4 THEN '' WHEN 5 THEN 'a b' WHEN 6 THEN NULL
				WHEN 7 THEN repeat('x', 5000) WHEN 10 THEN 'é' ELSE 'ok' END
			note: CASE n WHEN 8 THEN concat('a', chr(13), chr(10), 'Evil:1') WHEN 9 THEN NULL ELSE 'fine' END
	out: {type: nats_output, from: rows, connection: bus, subject: "orders.{{key}}", headers: {Note: "{{note}}", Kind: order}}
	bad: {type: collect, from: out.reject}`)
	j.run()
	var got []string
	for _, m := range received() {
		got = append(got, fmt.Sprint(m.Subject, " ", m.Header))
	}
	same(t, got, []string{"orders.ok map[Kind:[order] Note:[fine]]", "orders.ok map[Kind:[order]]", "orders.é map[Kind:[order] Note:[fine]]"})
	reasons := []string{"has a dot", "wildcard", "wildcard", "empty token", "space", "is null", "over the limit", "line break"}
	bad := j.got("bad")
	for i, reason := range reasons {
		if len(bad) != len(reasons) || !strings.Contains(bad[i], reason) {
			t.Fatalf("reject %d should say %q: %.200q", i, reason, bad)
		}
	}
}

func TestARowCannotAddressTheServer(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	received := listen(t, server.Connect(), ">")
	j := newJob(t, "url: "+server.URL, `
	rows: {type: generate, rows: 2, columns: {target: "CASE n WHEN 0 THEN '$JS.API.INFO' ELSE 'a.b.c' END"}}
	out: {type: nats_output, from: rows, connection: bus, subject: "{{target}}"}
	bad: {type: collect, from: out.reject}`)
	j.run()
	same(t, lines(received()), []string{`a.b.c {"target":"a.b.c"}`})
	if bad := j.got("bad"); len(bad) != 1 || !strings.Contains(bad[0], "reserved") {
		t.Errorf("rejects: %q", bad)
	}
}

func TestOnlyTheOversizedMessageIsRejected(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", ", stream: S, create_stream: true"} {
		server := testserver.StartNATS(t, "max_payload: 4096")
		received := listen(t, server.Connect(), "big")
		j := newJob(t, "url: "+server.URL, `
	rows: {type: generate, rows: 100, columns: {text: "repeat('x', CASE n WHEN 50 THEN 5000 ELSE 1 END)"}}
	out: {type: nats_output, from: rows, connection: bus, subject: big`+settings+`}
	bad: {type: collect, from: out.reject}`)
		j.run()
		if got, bad := len(received()), j.got("bad"); got != 99 || len(bad) != 1 || !strings.Contains(bad[0], "limit of 4096") {
			t.Errorf("%q: %d delivered, rejects %.200q", settings, got, bad)
		}
	}
}

const restrictedUsers = `authorization {users = [
	{user: admin, password: admin}
	{user: limited, password: limited, permissions: {publish: {deny: ["ids.1", "secret"]}, subscribe: {deny: "secret"}}}
	{user: publisher, password: publisher, permissions: {publish: {allow: "ids.*"}}}
	{user: reader, password: reader, permissions: {publish: ["$JS.API.>", "$JS.ACK.>"], subscribe: "_INBOX.>"}}
	{user: mute, password: mute, permissions: {publish: "$JS.API.>"}}
]}`

func TestDeniedSubjectsAreNeverCountedAsDelivered(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", ", stream: S, create_stream: true"} {
		server := testserver.StartNATS(t, restrictedUsers)
		received := listen(t, server.Connect(natsgo.UserInfo("admin", "admin")), "ids.*")
		login := "url: " + server.URL + ", username: limited, password: limited"
		j := newJob(t, login, `
	rows: {type: generate, rows: 300, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: "ids.{{id % 3}}"`+settings+`}
	bad: {type: collect, from: out.reject}`)
		j.run()
		var want []string
		for n := range 300 {
			if n%3 != 1 {
				want = append(want, fmt.Sprintf(idRow, n))
			}
		}
		if settings != "" {
			same(t, bodies(server.Stored("S", natsgo.UserInfo("admin", "admin"))), want)
		} else if got := len(received()); got != len(want) {
			t.Errorf("%d delivered", got)
		}
		if bad := j.got("bad"); len(bad) != 100 || !strings.Contains(bad[0], "Permissions Violation") {
			t.Errorf("%q: %d rejects", settings, len(bad))
		}

		newJob(t, login, `
	rows: {type: generate, rows: 3, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: ids.1`+settings+`}`).fails(`Permissions Violation for Publish to "ids.1"`)
	}
}

func TestDeniedSubscriptionFailsTheRun(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, restrictedUsers)
	newJob(t, "url: "+server.URL+", username: limited, password: limited", `
	in: {type: nats_input, connection: bus, subject: secret, schema: {id: long}}
	out: {type: collect, from: in}`).fails("Permissions Violation for Subscription")
}

func TestArrowBatchesAreSplitByLimitAndSubject(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, "max_payload: 16384")
	newJob(t, "url: "+server.URL, `
	rows: {type: generate, rows: 20000, columns: {id: n, part: "CASE WHEN n = 7 THEN 'a.b' WHEN n < 5000 THEN 'low' ELSE 'high' END"}}
	out: {type: nats_output, from: rows, connection: bus, subject: "ids.{{part}}", format: arrow, stream: S, create_stream: true}
	bad: {type: collect, from: out.reject}`).run()
	if messages := len(server.Stored("S")); messages < 10 || messages > 200 {
		t.Errorf("%d messages", messages)
	}
	j := newJob(t, "url: "+server.URL, `
	in: {type: nats_input, connection: bus, stream: S, format: arrow, schema: {id: long}, metadata: {subject: subject}, stop: drained}
	out: {type: collect, from: in}`)
	j.run()
	same(t, j.got("out"), slices.Concat(numbered("%d ids.low", 0, 6), numbered("%d ids.low", 8, 4999), numbered("%d ids.high", 5000, 19999)))
}
