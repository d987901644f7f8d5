package jms_test

import (
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestLoginsAndTLS(t *testing.T) {
	mq := broker(t)
	trust := fmt.Sprintf("truststore: %s, truststore_password: %s", mq.Truststore, testserver.ActiveMQStorePassword)
	both := fmt.Sprintf("tls: {%s, keystore: %s, keystore_password: %s}", trust, mq.Keystore, testserver.ActiveMQStorePassword)
	secure := "stomp+ssl://" + mq.TLSAddr
	for _, c := range []struct{ name, url, settings, fault string }{
		{"password", mq.URL, `username: app, password: "${password}"`, ""},
		{"password in the URL", "stomp://" + url.UserPassword("app", testserver.ActiveMQPassword).String() + "@" + mq.Addr, "", ""},
		{"wrong password", mq.URL, "username: app, password: canary", "password is invalid"},
		{"wrong password in the URL", "stomp://app:canary@" + mq.Addr, "", "password is invalid"},
		{"wrong password in properties", mq.URL, "properties: {java.naming.security.principal: app, java.naming.security.credentials: canary}", "password is invalid"},
		{"TLS", secure, both + `, username: app, password: "${password}"`, ""},
		{"tls makes stomp:// secure", "stomp://" + mq.TLSAddr, both, ""},
		{"unknown authority", secure, "", "certificate"},
		{"no client certificate", secure, "tls: {" + trust + "}", "tls: "},
		{"plain text to the TLS port", "stomp://" + mq.TLSAddr, "", "stomp+ssl://"},
		{"OpenWire password", mq.OpenWireURL, `username: app, password: "${password}"`, ""},
		{"OpenWire password as an option", mq.OpenWireURL + "?jms.userName=app&jms.password=" + url.QueryEscape(testserver.ActiveMQPassword), "", ""},
		{"wrong OpenWire password", mq.OpenWireURL + "?jms.userName=app&jms.password=canary", "", "password is invalid"},
		{"OpenWire over TLS", mq.TLSOpenWireURL, both, ""},
		{"OpenWire to an unknown authority", mq.TLSOpenWireURL + "?socket.verifyHostName=false", "", "certificate"},
		{"OpenWire without a client certificate", mq.TLSOpenWireURL, "tls: {" + trust + "}", "tls: "},
		{"Artemis's spelling of TLS", strings.Replace(mq.TLSOpenWireURL, "ssl", "(tcp", 1) + ")?ha=true;sslEnabled=true", "", "certificate"},
		{"plain OpenWire to the TLS port", strings.Replace(mq.TLSOpenWireURL, "ssl", "tcp", 1), "", "needs ssl://"},
		{"failover as it is pasted", "failover://(tcp://127.0.0.1:1?soTimeout=5," + mq.OpenWireURL + "?wireFormat.maxInactivityDuration=0)" +
			"?randomize=false&amp;maxReconnectAttempts=-1&jms.prefetchPolicy.all=50&jms.redeliveryPolicy.maximumRedeliveries=3", "", ""},
		{"the OpenWire port", strings.Replace(mq.OpenWireURL, "tcp", "stomp", 1), "", "STOMP port"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFolder(t, c.url)
			r := f.start(c.settings, numbers(2), toQueue)
			if c.fault == "" {
				r.succeeds()
				equal(t, mq.Client().Drain(t, f.queue()), numbered(0, 2))
			} else if r.fails(c.fault); strings.Contains(r.err.Error(), "canary") {
				t.Fatalf("the password shows in %v", r.err)
			}
		})
	}
}

func TestJNDIFile(t *testing.T) {
	mq := broker(t)
	f := newFolder(t, "")
	f.write("jndi.properties",
		"# as Java writes it",
		"java.naming.factory.initial = org.apache.activemq.jndi.ActiveMQInitialContextFactory",
		"java.naming.provider.url = "+mq.OpenWireURL,
		"connectionFactoryNames = forJava, \\",
		"    forJobs",
		"connection.forJobs.brokerURL = "+strings.ReplaceAll(mq.URL, ":", `\:`),
		"java.naming.security.principal: guest",
		"java.naming.security.credentials="+strings.ReplaceAll(testserver.ActiveMQPassword, `\`, `\\`),
		"queue.jms/Orders = open."+f.queue())
	const out = `out: {type: jms_output, from: rows, connection: mq, queue: jms/Orders}`
	f.start("jndi: jndi.properties, connection_factory: forJobs", numbers(2), out).succeeds()
	equal(t, mq.Client().Drain(t, "open."+f.queue()), numbered(0, 2))
	f.start("jndi: jndi.properties, connection_factory: forJobs", numbers(2), toQueue).fails("guest is not authorized")

	f.start("jndi: jndi.properties", numbers(3), out).succeeds()
	equal(t, mq.Client().Drain(t, "open."+f.queue()), numbered(0, 3))

	if _, err := f.load("jndi: jndi.properties, connection_factory: forJob", numbers(2), out); err == nil || !strings.Contains(err.Error(), "forJobs") {
		t.Errorf("got %v, want the names of the factories", err)
	}
}

// relay starts a job that copies ${q} to ${q}.copy. Each call of pass sends it one more row, and waits until that is confirmed.
func relay(t *testing.T, f *folder, connection string) (r *running, pass func()) {
	t.Helper()
	r = f.start(connection, `rows: {type: jms_input, connection: {type: jms, url: "`+broker(t).URL+`"}, queue: "${q}", schema: {n: long}}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "${q}.copy"}`)
	sent := 0
	return r, func() {
		broker(t).Client().Send(t, "/queue/"+f.queue(), numbered(sent, sent+1)...)
		sent++
		must.Await(t, "the rows to be sent", func() bool { return r.Progress().Components["out"].RowsOut >= int64(sent) })
	}
}

func TestFailover(t *testing.T) {
	first, second := componenttest.NewProxy(t, broker(t).Addr), componenttest.NewProxy(t, broker(t).Addr)
	f := newFolder(t, fmt.Sprintf("failover:(stomp://%s,stomp://%s)", first.Addr(), second.Addr()))
	r, pass := relay(t, f, "")
	if pass(); second.Accepted() > 0 {
		t.Fatal("the second broker was used while the first was up")
	}
	first.Refuse()
	pass()
	first.Accept()
	second.Refuse()
	pass()
	r.Stop()
	r.succeeds()
	equal(t, broker(t).Client().Drain(t, f.queue()+".copy"), numbered(0, 3))
}

func TestAnIdleConnectionOutlivesItsHeartBeats(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) {
		const beat = 500 * time.Millisecond
		proxy := componenttest.NewProxy(t, at.addr)
		r, pass := relay(t, newFolder(t, at.scheme+"://"+proxy.Addr()), "heart_beat: "+beat.String())
		time.Sleep(7 * beat) // the broker's own limit is three, which it checks every three
		if idle := r.Progress().Connections["mq"].Pools[0].Idle; idle != 1 {
			t.Fatalf("%d connections are idle", idle)
		}
		for range 8 { // so that the executor with the idle connection has a turn
			pass()
		}
		r.Stop()
		if report := r.succeeds(); report.Connections["mq"].Evicted+report.Components["out"].Retries > 0 {
			t.Fatalf("%+v", report)
		}
	})
}

func TestPoolsRefillAfterAnOutage(t *testing.T) {
	proxy := componenttest.NewProxy(t, broker(t).Addr)
	r, pass := relay(t, newFolder(t, "stomp://"+proxy.Addr()), "client_id: refill, pool: {min_idle: 2, evict: {every: 20ms}}")
	eachHas := func(idle int) func() bool {
		return func() bool {
			for _, pool := range r.Progress().Connections["mq"].Pools {
				if pool.Idle < idle || idle == 0 && pool.Idle > 0 {
					return false
				}
			}
			return true
		}
	}
	must.Await(t, "the pools to fill", eachHas(2))
	proxy.Refuse()
	must.Await(t, "the pools to empty", eachHas(0))
	proxy.Accept()
	must.Await(t, "the pools to fill again", eachHas(2))
	pass()
	r.Stop()
	if report := r.succeeds(); report.Connections["mq"].Evicted < 8 || report.Connections["mq"].Opened < 16 || report.Components["out"].Retries > 0 {
		t.Fatalf("%+v", report)
	}
}

func TestMistakesInAJob(t *testing.T) {
	output := func(settings string) []string {
		return []string{numbers(1), "out: {type: jms_output, from: rows, connection: mq, " + settings + "}"}
	}
	input := func(settings string) []string {
		return []string{"in: {type: jms_input, connection: mq, mode: raw, " + settings + "}", toFile}
	}
	for _, c := range []struct {
		connection string
		components []string
		want       string
	}{
		{`url: "tibjmsnaming://localhost:7222"`, output("queue: q"), "eFTL channel"},
		{`url: "failover:(tcp://u:canary@localhost,stomp://localhost)"`, output("queue: q"), "one protocol"},
		{`url: "amqp://u:canary@localhost"`, output("queue: q"), "OpenWire or STOMP"},
		{`url: "tcp://localhost?jms.password=a;canary"`, output("queue: q"), "after its password"},
		{`url: "tcp://localhost:1?canary@localhost"`, output("queue: q"), "after its password"},
		{`url: "failover:(tcp://localhost)?jms.useRetroactiveConsumer=true"`, output("queue: q"), "jms.useRetroactiveConsumer is not known"},
		{`url: "tcp://localhost?trustStorePassword=canary"`, output("queue: q"), "belongs under tls"},
		{`url: "tcp://localhost?connectionTimeout=soon"`, output("queue: q"), "cannot take"},
		{`url: "tcp://localhost", properties: {host: a}`, output("queue: q"), "only the login"},
		{`url: "tcp://localhost"`, output("queue: /exchange/a/b"), "no other destinations"},
		{`url: "tcp://localhost"`, output("queue: q, properties: {p: 'cast(n as decimal(5,2))'}"), "cast it to double"},
		{`url: "tcp://localhost"`, output("queue: q, properties: {JMSPriority: n}"), "use priority"},
		{`url: "tcp://localhost"`, output("queue: q, properties: [n], headers: {n: a}"), "set twice"},
		{`url: "tcp://localhost"`, output("queue: q, body: map, format: csv"), "neither mode nor format"},
		{`url: "tcp://localhost"`, input(`queue: "q?consumer.exclusive=true"`), "see exclusive"},
		{"", output("queue: q, body: map"), "needs OpenWire"},
		{"", output("queue: q, properties: [n]"), "needs OpenWire"},
		{"", input("queue: [a.b, a.*]"), "in the list twice"},
		{"", input("topic: t, exclusive: true"), "for a queue"},
		{`url: "stomp://u:canary%zz@localhost"`, output("queue: q"), "not a URL"},
		{`url: "stomp://localhost?x=1"`, output("queue: q"), "ends with its port"},
		{"jndi: missing.properties", output("queue: q"), "no such file"},
		{"connection_factory: f", output("queue: q"), "give jndi"},
		{"properties: {client-id: a}", output("queue: q"), "client_id"},
		{"", output(""), "queue or topic is required"},
		{"", output("queue: q, topic: t"), "not both"},
		{"", output(`queue: "a,b"`), "a list"},
		{"", output("queue: q, priority: 10"), "from 0 to 9"},
		{"", output("queue: q, headers: {expires: 5}"), "use ttl"},
		{"", output(`queue: q, headers: {"a:b": 5}`), "no colon"},
		{"", output("queue: q, group_id: a, headers: {JMSXGroupID: b}"), "set twice"},
		{"", output("queue: q, mode: content"), "messageContent"},
		{"", output("queue: q, mode: raw"), "struct column message"},
		{"", output("queue: q, mode: content, drop: [n]"), "no effect"},
		{"", input("topic: t, durable: d"), "client_id"},
		{"", input("queue: q, durable: d"), "for a topic"},
		{"", input("queue: /topic/t"), "not a queue"},
		{"", input("queue: q, stop: drained"), "idle"},
		{"", input("queue: q, schema: {n: long}"), "no effect"},
		{"", input("queue: q, metadata: {id: messageid}"), "message_id"},
		{"url: embedded", input("queue: q"), "only takes messages"},
		{"client_id: c", append(input("topic: t, durable: a"), "b: {type: jms_input, connection: mq, mode: raw, topic: t, durable: b}", "drop: {type: discard, from: b}"), "its own connection"},
	} {
		_, err := newFolder(t, "stomp://localhost").load(c.connection, c.components...)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s %s: got %v, want %q", c.connection, c.components, err, c.want)
		}
	}
}

func TestAPasswordIsReadAgainWhereverItStands(t *testing.T) {
	for settings, format := range map[string]string{
		`url: "stomp://app:${file:secret}@ADDR"`:                                       "%s",
		`url: "stomp://ADDR", properties: {username: app, password: "${file:secret}"}`: "%s",
		`url: "stomp://ADDR", username: app, jndi: secret`:                             "password=%s",
	} {
		listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
		f := newFolder(t, "")
		f.write("secret", fmt.Sprintf(format, "first-secret"))
		passwords := make(chan []string)
		go func() {
			var seen []string
			for _, answer := range []string{"the broker is stopping", "enough"} {
				socket := must.Get(listener.Accept())
				seen = append(seen, must.Get(frame.NewReader(socket).Read()).Header.Get(frame.Passcode))
				f.write("secret", fmt.Sprintf(format, "second-secret"))
				_ = frame.NewWriter(socket).Write(frame.New(frame.ERROR, frame.Message, answer))
				_ = socket.Close()
			}
			passwords <- seen
		}()
		f.start(strings.Replace(settings, "ADDR", listener.Addr().String(), 1), numbers(1), toQueue).fails("enough")
		equal(t, <-passwords, []string{"first-secret", "second-secret"})
		must.Succeed(t, listener.Close())
	}
}
