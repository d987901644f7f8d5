package eftl_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// controlled is a job whose input has a control link, and whose status rows the test follows.
type controlled struct {
	*running
	seen int
}

func startControlled(t *testing.T, s server, settings string) *controlled {
	return &controlled{running: start(t, s.job(reads("eftl_input", "control: commands, "+settings)+`
  commands:
    type: feeder
    schema: {command: string, url: string, clientId: string, authenticationKey: string, username: string, matcher: string,
      durableName: string, durable_type: string, durableKey: string, subscriptionId: string, deleteDurable: boolean}
  status: {type: collect, from: in.status}`))}
}

// shows waits for the next status rows, each given as its type, action and object.
func (c *controlled) shows(want ...string) {
	c.t.Helper()
	var got []string
	rows := c.await("status", c.seen+len(want))[c.seen:]
	for _, text := range rows[:len(want)] {
		var row struct{ Type, Action, Object, Message, Time string }
		if must.Succeed(c.t, json.Unmarshal([]byte(text), &row)); row.Message == "" || row.Time == "" {
			c.t.Errorf("a status row is incomplete: %s", text)
		}
		got = append(got, strings.TrimSpace(row.Type+" "+row.Action+" "+row.Object))
	}
	expect(c.t, fmt.Sprint("status rows ", rows), got, want...)
	c.seen += len(want)
}

func (c *controlled) say(command string, want ...string) {
	c.t.Helper()
	c.feed <- command
	c.shows(want...)
}

func TestCommandsAndTheirStatusRows(t *testing.T) {
	s := startServer(t, wire.StandInOptions{OnSubscribe: func(s wire.Subscription) int {
		return map[string]int{`{"secret":true}`: wire.CodeSubscribeDisallowed}[s.Matcher]
	}})
	c := startControlled(t, s, "connect_on_startup: false, schema: {a: long, b: string}, metadata: {via: subscription}")
	c.say(`{"command":"Subscribe","matcher":"{}"}`, "Error Subscribe")
	c.say(`{"command":"Unsubscribe","subscriptionId":"1"}`, "Error Unsubscribe 1")
	c.say(fmt.Sprintf(`{"command":"Connect","url":"ws://127.0.0.1:%d/c"}`, testserver.FreePort(t)), "Error Connect 1006")
	c.say(`{"command":"connect"}`, "Info Connected "+s.URL())
	for _, invalid := range []string{
		`{}`, `{"command":"Drain"}`, `{"command":"Connect"}`, `{"command":"Subscribe"}`, `{"command":"Unsubscribe"}`,
		`{"command":"Subscribe","matcher":"{\"a\":1.5}"}`, `{"command":"Subscribe","matcher":"{}","durableName":"d","durable_type":"odd"}`,
	} {
		c.say(invalid, "Error Control")
	}
	c.say(`{"command":"Subscribe","matcher":"{\"a\":true}"}`, "Info Subscribed 1")
	c.say(`{"command":"Subscribe","matcher":"{\"b\":true}","durableName":"d","durable_type":"shared"}`, "Info Subscribed 2")
	c.say(`{"command":"Subscribe","matcher":"{\"secret\":true}"}`, "Error Subscribe 13")
	s.publish(`{"a":1}`)
	c.await("out", 1)
	s.publish(`{"b":"x"}`)
	expect(t, "rows", c.await("out", 2), `{"a":1,"b":null,"via":"1"}`, `{"a":null,"b":"x","via":"2"}`)

	c.say(`{"command":"Unsubscribe","subscriptionId":"9"}`, "Error Unsubscribe 9")
	c.say(`{"command":"Unsubscribe","subscriptionId":"1"}`, "Info Unsubscribed 1")
	s.awaitBacklog("d", 0)
	s.Cut()
	c.shows("Error Disconnect 1006", "Info Reconnect "+s.URL(), "Info Subscribed 2")
	c.say(`{"command":"Unsubscribe","subscriptionId":"2","deleteDurable":true}`, "Info Unsubscribed 2")
	c.say(`{"command":"Disconnect"}`, "Info Disconnected 1000")
	if _, exists := s.Backlog("d"); exists {
		t.Error("deleteDurable kept the durable")
	}
	// With no connection and no more commands, the input has ended.
	close(c.feed)
	c.end(0)
}

func TestConnectFillsNullsFromTheSettingsAndSkipsBlanks(t *testing.T) {
	asked := make(chan wire.Subscription, 10)
	s := startServer(t, wire.StandInOptions{Username: "u", Password: "k", OnSubscribe: func(s wire.Subscription) int {
		s.ID = ""
		asked <- s
		return 0
	}})
	c := startControlled(t, s, `connect_on_startup: false, matcher: '{"k":"a"}', durable: d, durable_type: shared`)
	c.say(`{"command":"Connect"}`, "Error Connect 4002")
	id := 1
	for fields, want := range map[string]wire.Subscription{
		``:                                 {Matcher: `{"k":"a"}`, Durable: "d", Type: wire.Shared},
		`,"matcher":""`:                    {},
		`,"durableName":" "`:               {},
		`,"matcher":"{}","durableName":""`: {Matcher: `{}`},
		`,"durable_type":""`:               {Matcher: `{"k":"a"}`, Durable: "d"},
		`,"matcher":"","durableName":"e"`:  {Durable: "e", Type: wire.Shared},
		`,"durable_type":"last-value","durableKey":"k"`: {Matcher: `{"k":"a"}`, Durable: "d", Type: wire.LastValue, Key: "k"},
	} {
		c.say(`{"command":"Connect","username":"u","authenticationKey":"k","clientId":"other"`+fields+`}`, "Info Connected "+s.URL())
		if want != (wire.Subscription{}) {
			id++
			c.shows(fmt.Sprint("Info Subscribed ", id))
			expect(t, fields, []wire.Subscription{<-asked}, want)
		}
		c.say(`{"command":"Disconnect"}`, "Info Disconnected 1000")
	}
	c.say(`{"command":"Connect"}`, "Error Connect 4002")
	close(c.feed)
	c.fails("the last Connect command failed")
}

func TestSuspendingRepeatsAndLosesNothing(t *testing.T) {
	s := startServer(t, wire.StandInOptions{Variants: wire.Variants{PendingCap: 100}}, "d")
	c := startControlled(t, s, "durable: d, schema: {n: long}")
	connected := []string{"Info Connected " + s.URL(), "Info Subscribed 1"}
	c.shows(connected...)
	for round, pause := range [][2]func(){
		{c.Suspend, c.Resume},
		{func() { c.feed <- `{"command":"Suspend"}` }, func() { c.feed <- `{"command":"Resume"}` }},
	} {
		s.publish(numbered(round*5000, round*5000+4000)...)
		pause[0]()
		c.shows("Info Disconnected 1000")
		s.awaitSubscribers(0)
		s.publish(numbered(round*5000+4000, round*5000+5000)...)
		c.say(`{"command":"Connect"}`, "Error Control")
		pause[1]()
		c.shows(connected...)
	}
	s.awaitBacklog("d", 0)

	// An input that was not connected stays so.
	c.say(`{"command":"Disconnect"}`, "Info Disconnected 1000")
	c.Suspend()
	c.Resume()
	c.say(`{"command":"Subscribe","matcher":"{}"}`, "Error Subscribe")
	expect(t, "rows", c.stop(0).got("out"), numbered(0, 10000)...)
}

func TestUnsubscribingKeepsTheDurablesMessages(t *testing.T) {
	s := startServer(t, wire.StandInOptions{Variants: wire.Variants{AckCoversConnection: true, PendingCap: 100}}, "a", "b")
	s.publish(numbered(0, 5000)...)
	c := startControlled(t, s, "schema: {n: long}, metadata: {of: durable}")
	c.shows("Info Connected " + s.URL())
	c.say(`{"command":"Subscribe","matcher":"{}","durableName":"a"}`, "Info Subscribed 1")
	c.say(`{"command":"Subscribe","matcher":"{}","durableName":"b"}`, "Info Subscribed 2")
	c.say(`{"command":"Unsubscribe","subscriptionId":"1"}`, "Info Unsubscribed 1")
	s.awaitBacklog("b", 0)
	c.say(`{"command":"Subscribe","matcher":"{}","durableName":"a"}`, "Info Subscribed 3")
	s.awaitBacklog("a", 0)
	rows := c.stop(0).got("out")
	expect(t, "rows, and distinct rows", []int{len(rows), len(firsts(rows))}, 10000, 10000)
}

func TestAnOldServerIsNotAskedToUnsubscribeADurable(t *testing.T) {
	s := startServer(t, wire.StandInOptions{Variants: wire.Variants{Protocol0: true}})
	c := startControlled(t, s, "durable: d")
	c.shows("Info Connected "+s.URL(), "Info Subscribed 1")
	c.say(`{"command":"Unsubscribe","subscriptionId":"1"}`, "Error Unsubscribe 1")
	c.stop(0)
	c.shows("Info Disconnected 1000")
	s.awaitBacklog("d", 0)
}
