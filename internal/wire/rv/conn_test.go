package rv

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/must"
)

func startStandIn(t *testing.T, options StandInOptions) *StandIn {
	daemon := must.Get(StartStandIn(options))
	t.Cleanup(func() { must.Succeed(t, daemon.Close()) })
	return daemon
}

func connect(t *testing.T, daemon *StandIn, options Options, subjects ...string) *Conn {
	t.Helper()
	options.Silence = patience
	conn, err := Dial(t.Context(), daemon.Addr(), options)
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	var listened []Subject
	for _, subject := range subjects {
		listened = append(listened, must.Get(Charset{}.ListenSubject(subject)))
	}
	must.Succeed(t, conn.Listen(t.Context(), listened...))
	return conn
}

func TestAListenerGetsOneCopyOfWhatMatchesOnItsService(t *testing.T) {
	daemon := startStandIn(t, StandInOptions{CID: 0xAB, WriteSize: 3, KeepAlives: true})
	var got, elsewhere []string
	listener := connect(t, daemon, Options{OnDelivery: func(d Delivery) { got = append(got, d.Subject.String()) }}, "A.*.N", "A.>", "B", "*.X")
	other := connect(t, daemon, Options{Service: "7600", OnDelivery: func(d Delivery) { elsewhere = append(elsewhere, d.Subject.String()) }}, ">")
	var frames []byte
	for _, subject := range strings.Fields("A A.b.N A.b B B.c b C.X C.D.X _INBOX.X") {
		frames = appendData(frames, subjectOf(subject), Message())
	}
	must.Succeed(t, connect(t, daemon, Options{}).Publish(t.Context(), frames))
	must.Succeed(t, listener.Cancel(t.Context(), subjectOf("A.>"), subjectOf("B")))
	daemon.Publish("B", Message())
	daemon.Publish("A.c.N", Message())
	must.Succeed(t, errors.Join(listener.Cancel(t.Context()), other.Cancel(t.Context())))
	if want := "[A.b.N A.b B C.X A.c.N] []"; fmt.Sprint(got, elsewhere) != want {
		t.Errorf("got %v %v, want %s", got, elsewhere, want)
	}
}

func TestASlowListenerIsToldHowManyItLost(t *testing.T) {
	daemon := startStandIn(t, StandInOptions{SlowAfter: time.Millisecond})
	const sent = 4000
	var got, lost int64
	resume := make(chan struct{})
	conn := connect(t, daemon, Options{OnDelivery: func(Delivery) { <-resume; got++ }, OnAdvisory: func(a Advisory) { lost += a.Lost() }}, "A")
	daemon.Publish("A", slices.Repeat([][]byte{Message(Text("filler", strings.Repeat("x", 10_000)))}, sent)...)
	close(resume)
	must.Succeed(t, conn.Cancel(t.Context()))
	if lost == 0 || got+lost != sent {
		t.Errorf("got %d and lost %d of %d", got, lost, sent)
	}
}

func TestOddEnvelopesAreDeliveredAndABadFrameEndsTheConnection(t *testing.T) {
	daemon := startStandIn(t, StandInOptions{})
	var got []string
	conn := connect(t, daemon, Options{OnDelivery: func(d Delivery) {
		got = append(got, fmt.Sprintf("%s,%s,%s", d.Subject, d.Reply, show("", Naming{}, false, d.Message)))
	}}, "A")
	to := subjectField(subjectOf("A"))
	daemon.mu.Lock()
	for _, frame := range [][]byte{Message(to, Text("return", "R")), Message(Text("data", "bare"), to), Message(Text("sub", "A")), []byte("not a frame")} {
		daemon.route(DefaultPort, subjectOf("A"), frame)
	}
	daemon.mu.Unlock()
	<-conn.Done()
	if want := `[A,R,{} A,,{"_data_":"bare"} ,,{"sub":"A"}]`; fmt.Sprint(got) != want || !errors.Is(conn.Err(), errHeader) {
		t.Errorf("got %v and %v, want %s", got, conn.Err(), want)
	}
}

func TestASilentDaemonCountsAsLost(t *testing.T) {
	ours, theirs := net.Pipe()
	asked := make(chan []byte)
	go func() { asked <- must.Get(io.ReadAll(theirs)) }()
	conn := &Conn{socket: ours, options: Options{Silence: 500 * time.Millisecond}, pulseInbox: subjectOf("_INBOX.pulse"), done: make(chan struct{})}
	conn.receive()
	if pulse := <-asked; !strings.Contains(conn.Err().Error(), "has not answered") || string(SubjectOfFrame(pulse)) != "_INBOX.pulse" {
		t.Errorf("sent %q, and ended with %v", pulse, conn.Err())
	}
}

func TestCancelEndsThoughTheDaemonDropsItsEcho(t *testing.T) {
	ours, theirs := net.Pipe()
	conn := &Conn{socket: ours, options: Options{Silence: 2 * time.Second}, echoInbox: subjectOf("_INBOX.echo"), echoed: make(chan struct{}, 1), done: make(chan struct{})}
	defer conn.Close()
	go conn.receive()
	go func() {
		from := frames{from: theirs}
		must.Get(from.next())
		must.Get(theirs.Write(must.Get(from.next())))
	}()
	must.Succeed(t, conn.Cancel(t.Context()))
}

func TestTheStandInHangsUpOnAClientThatBreaksTheRules(t *testing.T) {
	for want, frame := range map[string][]byte{
		"empty element":      Message(Text("mtype", "L"), Text("sub", "A")),
		"whole element":      request("L", subjectOf("ab*c")),
		"only for listening": appendData(nil, subjectOf("A.*"), Message()),
		"no type":            Message(subjectField(subjectOf("A"))),
		"header":             []byte("not a frame"),
	} {
		daemon := must.Get(StartStandIn(StandInOptions{}))
		refused := connect(t, daemon, Options{}).Publish(t.Context(), frame)
		if violation := daemon.Close(); refused == nil || !strings.Contains(fmt.Sprint(violation), want) {
			t.Errorf("%s: the client saw %v, and the daemon %v", want, refused, violation)
		}
	}
}

func TestAServiceIsOnOneNetwork(t *testing.T) {
	daemon := startStandIn(t, StandInOptions{})
	connect(t, daemon, Options{Network: "lo"})
	if _, err := Dial(t.Context(), daemon.Addr(), Options{Silence: patience}); !errors.Is(err, refusedNetworkInUse) {
		t.Errorf("got %v", err)
	}
}

func TestDaemonAddresses(t *testing.T) {
	for daemon, want := range map[string]string{
		"7500": "localhost:7500", "tcp:7600": "localhost:7600", "rvd.example": "rvd.example:7500", "tcp:rvd.example:1": "rvd.example:1",
		"tcp://127.0.0.1:7500": "127.0.0.1:7500", "[::1]:7500": "[::1]:7500", "ssl:rvd.example:7500": "", "70000": "", "nats://a:1": "", "me@a:1": "", "": "",
	} {
		if got, err := DaemonAddress(daemon); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", daemon, got, err)
		}
	}
}
