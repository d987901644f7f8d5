package eftl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startStandIn(t testing.TB, options StandInOptions) *StandIn {
	t.Helper()
	server, err := StartStandIn(options)
	must.Succeed(t, err)
	t.Cleanup(func() {
		must.Succeed(t, server.Close())
		must.Succeed(t, errors.Join(server.Violations()...))
	})
	return server
}

func awaitBacklog(t testing.TB, server *StandIn, durable string, want int) {
	t.Helper()
	must.Await(t, fmt.Sprintf("a backlog of %d", want), func() bool {
		got, exists := server.Backlog(durable)
		return exists && got == want
	})
}

// testClient keeps every event it is given.
type testClient struct {
	*Conn
	mu     sync.Mutex
	events []Event
}

func dial(t testing.TB, login Login, options Options) *testClient {
	t.Helper()
	c := new(testClient)
	if options.Deliver == nil {
		options.Deliver = func(_ context.Context, events []Event) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.events = append(c.events, events...)
		}
	}
	var err error
	c.Conn, err = Dial(t.Context(), login, options)
	must.Succeed(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func (c *testClient) received() []Event {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.events)
}

func (c *testClient) await(t testing.TB, count int) []Event {
	t.Helper()
	must.Await(t, fmt.Sprintf("%d events", count), func() bool { return len(c.received()) >= count })
	return c.received()
}

func (c *testClient) publish(ctx context.Context, bodies ...[]byte) (int, error) {
	return c.Publish(ctx, len(bodies), func(i int) ([]byte, Reply) { return bodies[i], Reply{} })
}

func numbered(from, to int) (bodies [][]byte) {
	for n := from; n < to; n++ {
		bodies = append(bodies, fmt.Appendf(nil, `{"n":%d}`, n))
	}
	return bodies
}

func expectBodies(t testing.TB, events []Event, want [][]byte) {
	t.Helper()
	if !slices.EqualFunc(events, want, func(e Event, body []byte) bool { return string(e.Body) == string(body) }) {
		t.Fatalf("got %d events, starting with %s; want %d, starting with %s", len(events), events[0].Body, len(want), want[0])
	}
}

func expectCode(t testing.TB, err error, code int, passing bool) {
	t.Helper()
	if fault := new(Error); !errors.As(err, &fault) || fault.Code != code || fault.Passing != passing {
		t.Fatalf("got %#v, want code %d with Passing %t", err, code, passing)
	}
}

func TestURLValuesWinAndSecretsStayOut(t *testing.T) {
	base := Login{Username: "u", Password: "p", ClientID: "c"}
	got, err := base.At("ws://a:1/x | wss://me:s%40cret@b:2/y?clientId=id%201")
	must.Succeed(t, err)
	if want := []Login{{"ws://a:1/x", "u", "p", "c"}, {"wss://b:2/y", "me", "s@cret", "id 1"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for _, bad := range []string{"", "http://u:canary@h/x", "ws://u:canary%zz@h/x", "ws://u:1/canary@h/x", "ws://u:1#canary@h/x", "ws://u:1?canary@h/x", "ws://h/x?password=canary"} {
		if _, err := base.At(bad); err == nil || strings.Contains(err.Error(), "canary") {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

func TestRefusedLoginsAreFinal(t *testing.T) {
	server := startStandIn(t, StandInOptions{Username: "u", Password: "right"})
	_, err := Dial(t.Context(), Login{URL: server.URL(), Username: "u", Password: "wrong"}, Options{})
	expectCode(t, err, CodeNotAuthenticated, false)
	_, err = Dial(t.Context(), Login{URL: server.URL() + "-other"}, Options{})
	expectCode(t, err, 404, false)

	login := Login{URL: server.URL(), Username: "u", Password: "right", ClientID: "one id"}
	first := dial(t, login, Options{})
	dial(t, login, Options{})
	<-first.Done()
	expectCode(t, first.Err(), CodeDisplaced, false)
}

func TestADurableKeepsWhatWasNotAcknowledged(t *testing.T) {
	server := startStandIn(t, StandInOptions{Variants: Variants{PendingCap: 100}})
	login, durable := Login{URL: server.URL(), ClientID: "c"}, &Subscription{ID: "1", Durable: "d"}
	first := dial(t, login, Options{MaxPendingAcks: 1000})
	must.Succeed(t, first.Subscribe(t.Context(), durable))
	if confirmed, err := first.publish(t.Context(), numbered(0, 150)...); confirmed != 150 {
		t.Fatal(confirmed, err)
	}
	events := first.await(t, 100)
	expectBodies(t, events, numbered(0, 100))
	must.Succeed(t, first.Ack(t.Context(), []Ack{{events[59].Seq, "1"}, {Seq: events[61].Seq}}))
	first.Close()

	second := dial(t, login, Options{})
	must.Succeed(t, second.Subscribe(t.Context(), durable))
	events = second.await(t, 89)
	expectBodies(t, events, append(numbered(60, 61), numbered(62, 150)...))
	if events[0].Deliveries != 2 || events[0].StoreID != 61 {
		t.Errorf("a redelivery has count %d and store id %d", events[0].Deliveries, events[0].StoreID)
	}
	must.Succeed(t, second.Unsubscribe(t.Context(), durable, false))
	must.Await(t, "no subscriber", func() bool { return server.Subscribers() == 0 })
	awaitBacklog(t, server, "d", 89)

	must.Succeed(t, second.Subscribe(t.Context(), durable))
	must.Succeed(t, second.Unsubscribe(t.Context(), durable, true))
	must.Await(t, "the durable to go", func() bool {
		_, exists := server.Backlog("d")
		return !exists
	})
}

func TestAResumedSessionMissesNothing(t *testing.T) {
	for _, variants := range []Variants{{}, {Renumber: true, SeqGaps: true}, {NeverResume: true}} {
		server := startStandIn(t, StandInOptions{Variants: variants})
		first := dial(t, Login{URL: server.URL()}, Options{})
		must.Succeed(t, first.Subscribe(t.Context(), &Subscription{ID: "1"}))
		must.Succeed(t, server.Publish(t.Context(), numbered(0, 3)...))
		first.await(t, 3)
		server.Cut()
		<-first.Done()
		expectCode(t, first.Err(), CodeLost, true)
		must.Succeed(t, server.Publish(t.Context(), numbered(3, 5)...))

		second := dial(t, Login{URL: server.URL()}, Options{Resume: first.Conn})
		if second.Resumed() == variants.NeverResume {
			t.Fatalf("%+v: resumed is %t", variants, second.Resumed())
		}
		if second.Resumed() {
			expectBodies(t, second.await(t, 5), numbered(0, 5))
		}

		must.Succeed(t, second.Unsubscribe(t.Context(), &Subscription{ID: "1"}, false))
		server.Cut()
		if dial(t, Login{URL: server.URL()}, Options{Resume: second.Conn}).Resumed() {
			t.Error("a session was resumed whose server may have missed a request to unsubscribe")
		}
	}
}

func TestPublishCountsOnlyWhatPrecedesARefusal(t *testing.T) {
	for _, old := range []bool{false, true} {
		server := startStandIn(t, StandInOptions{Variants: Variants{Protocol0: old}, OnPublish: func(body []byte) int {
			return map[string]int{`{"n":700}`: CodePublishFailed, `{"n":1500}`: CodePublishDisallowed}[string(body)]
		}})
		client := dial(t, Login{URL: server.URL()}, Options{})
		confirmed, err := client.publish(t.Context(), numbered(0, 500)...)
		if confirmed != 500 || err != nil {
			t.Fatal(confirmed, err)
		}
		confirmed, err = client.publish(t.Context(), numbered(500, 1000)...)
		if expectCode(t, err, CodePublishFailed, true); confirmed != 200 {
			t.Errorf("%d are confirmed, want 200", confirmed)
		}
		_, err = client.publish(t.Context(), numbered(1500, 1501)...)
		expectCode(t, err, CodePublishDisallowed, false)
	}
}

func TestTheStandInRefusesWhatEFTLCannotCarry(t *testing.T) {
	server := startStandIn(t, StandInOptions{Variants: Variants{OversizeAsError: true}})
	lenient := startStandIn(t, StandInOptions{Variants: Variants{Lenient: true}})
	client, lenientClient := dial(t, Login{URL: server.URL()}, Options{}), dial(t, Login{URL: lenient.URL()}, Options{})
	for _, body := range []string{
		`{"a":true}`, `{"a":null}`, `{"a":1.5}`, `{"a":[1,"x"]}`, `{"a":[[1]]}`, `{"a":[{"_o_":""}]}`, `{"a":{"_o_":"!"}}`,
		`{"a":{"_m_":"x"}}`, `{"a":{"_d_":1,"b":2}}`, `{"_d_":1}`, `[]`, strings.Repeat(`{"a":`, 200) + "1" + strings.Repeat("}", 200),
	} {
		_, err := client.publish(t.Context(), []byte(body))
		expectCode(t, err, CodePublishFailed, true)
		_, err = lenientClient.publish(t.Context(), []byte(body))
		must.Succeed(t, err)
	}
	sized := func(size int) []byte { return fmt.Appendf(nil, `{"a":"%s"}`, strings.Repeat("x", size-8)) }
	_, err := client.publish(t.Context(), sized(client.MaxBody()))
	must.Succeed(t, err)
	_, err = client.publish(t.Context(), sized(8192))
	expectCode(t, err, CodePublishFailed, true)
	_, err = lenientClient.publish(t.Context(), sized(8192))
	expectCode(t, err, 1009, false)
}

func TestAFullDurableHoldsPublishersBack(t *testing.T) {
	server := startStandIn(t, StandInOptions{MaxStored: 1000})
	durable := Subscription{ID: "1", Durable: "d", Type: Shared}
	must.Succeed(t, server.CreateDurable("", durable))
	publisher, published := dial(t, Login{URL: server.URL()}, Options{}), make(chan error)
	go func() {
		_, err := publisher.publish(t.Context(), numbered(100, 600)...)
		published <- err
	}()
	awaitBacklog(t, server, "d", 18)
	reader := dial(t, Login{URL: server.URL()}, Options{})
	must.Succeed(t, reader.Subscribe(t.Context(), &durable))
	for count := 0; count < 500; {
		events := reader.await(t, count+1)
		if len(events)-count > 18 {
			t.Fatalf("the durable held %d messages", len(events)-count)
		}
		count = len(events)
		must.Succeed(t, reader.Ack(t.Context(), []Ack{{events[count-1].Seq, "1"}}))
	}
	must.Succeed(t, <-published)
	expectBodies(t, reader.received(), numbered(100, 600))
}

func TestAnUnansweredPublishEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := startStandIn(t, StandInOptions{OnPublish: func([]byte) int {
		cancel()
		<-t.Context().Done()
		return 0
	}})
	client := dial(t, Login{URL: server.URL()}, Options{})
	confirmed, err := client.publish(ctx, numbered(0, 2)...)
	if expectCode(t, err, CodeLost, true); confirmed != 0 || client.Alive() {
		t.Errorf("%d confirmed, alive %t", confirmed, client.Alive())
	}
}

func TestHeartbeatsGoOnUnderBackPressure(t *testing.T) {
	var beats atomic.Int32
	server := startStandIn(t, StandInOptions{Heartbeat: 5 * time.Millisecond, OnFrame: func(text []byte) {
		if string(text) == heartbeatText {
			beats.Add(1)
		}
	}})
	stuck := make(chan struct{})
	client := dial(t, Login{URL: server.URL()}, Options{Deliver: func(ctx context.Context, _ []Event) {
		close(stuck)
		<-ctx.Done()
	}})
	must.Succeed(t, client.Subscribe(t.Context(), &Subscription{ID: "1"}))
	must.Await(t, "echoes", func() bool { return beats.Load() >= 3 })
	must.Succeed(t, server.Publish(t.Context(), numbered(0, 1)...))
	<-stuck
	beats.Store(0)
	must.Await(t, "heartbeats from a reader that is held up", func() bool { return beats.Load() >= 10 })
}

func TestMatchers(t *testing.T) {
	const body = `{"s":"a\u0062","n":7,"text":"7","in":{"x":1}}`
	for text, want := range map[string]bool{
		``: true, `{}`: true, `{"s":"ab","n":7}`: true, `{"\u0073":true,"x":false}`: true,
		`{"s":"a"}`: false, `{"n":"7"}`: false, `{"text":7}`: false, `{"x":true}`: false, `{"in":false}`: false,
	} {
		if m, err := parseMatcher(text); err != nil || m.matches([]byte(body)) != want {
			t.Errorf("%s: want %t; error %v", text, want, err)
		}
	}
	for _, text := range []string{`type=order`, `[]`, `{"a":1.5}`, `{"a":null}`, `{"a":{"b":1}}`, `{"a":[1]}`, `{"a":1,"a":2}`, `{"a":tru}`, `{"a":"` + strings.Repeat("x", 257) + `"}`} {
		if CheckMatcher(text) == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
