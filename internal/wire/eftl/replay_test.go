package eftl

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/jobrun/jobrun/internal/must"
)

// recorded is one step of a conversation between one of the vendor's clients and a scripted server.
type recorded struct {
	Scenario, Origin, Kind, Frame string
	Conn, Code                    int
	Headers                       [][2]string
}

func (r recorded) op() int64 {
	f, _ := decodeFrame([]byte(r.Frame))
	return f.op
}

var vendorClients = []string{"go", "java", "javascript", "c"}

// recordings returns a client's conversations by scenario.
func recordings(t testing.TB, client string) map[string][]recorded {
	text, err := os.ReadFile("testdata/" + client + ".jsonl")
	must.Succeed(t, err)
	scenarios := map[string][]recorded{}
	for line := range bytes.Lines(text) {
		var step recorded
		must.Succeed(t, json.Unmarshal(line, &step))
		scenarios[step.Scenario] = append(scenarios[step.Scenario], step)
	}
	return scenarios
}

func TestTheStandInAnswersTheVendorsClients(t *testing.T) {
	for _, client := range vendorClients {
		for name, steps := range recordings(t, client) {
			t.Run(client+"/"+name, func(t *testing.T) {
				server := startStandIn(t, StandInOptions{})
				var ws *websocket.Conn
				for _, step := range steps {
					if step.Origin != "sdk" {
						continue
					}
					switch step.Kind {
					case "handshake":
						ws = replayHandshake(t, server, step)
					case "text":
						must.Succeed(t, ws.Write(t.Context(), websocket.MessageText, []byte(step.Frame)))
						expectAnswer(t, ws, step)
					}
				}
			})
		}
	}
}

func replayHandshake(t *testing.T, server *StandIn, step recorded) *websocket.Conn {
	server.Cut()
	options := &websocket.DialOptions{}
	for _, header := range step.Headers {
		if strings.EqualFold(header[0], "Sec-WebSocket-Protocol") {
			options.Subprotocols = []string{header[1]}
		}
	}
	//nolint:bodyclose // The library closes it.
	ws, _, err := websocket.Dial(t.Context(), strings.TrimSuffix(server.URL(), channelPath)+strings.Fields(step.Frame)[1], options)
	must.Succeed(t, err)
	t.Cleanup(func() { _ = ws.CloseNow() })
	if got := ws.Subprotocol(); got != strings.Join(options.Subprotocols, "") {
		t.Fatalf("the subprotocol is %q", got)
	}
	return ws
}

func expectAnswer(t *testing.T, ws *websocket.Conn, request recorded) {
	want, answered := map[int64]int64{opLogin: opWelcome, opSubscribe: opSubscribed, opPublish: opAck}[request.op()]
	for answered {
		_, text, err := ws.Read(t.Context())
		must.Succeed(t, err)
		answer, err := decodeFrame(text)
		must.Succeed(t, err)
		if answer.op == opEvent {
			continue
		}
		// The JavaScript client writes a huge double bare, as a long, which no long can hold.
		if inexact := strings.Contains(request.Frame, `"big":1.5e+300`); answer.op != want || answer.failed != inexact {
			t.Fatalf("%s was answered with %s", request.Frame, text)
		}
		return
	}
}

// scripted is a server for one connection.
type scripted struct {
	url      string
	request  chan *http.Request
	received chan []byte
}

const usualWelcome = `{"op":2,"protocol":1,"client_id":"c","id_token":"t","max_size":8192,"timeout":600,"heartbeat":240,"_qos":"true","_resume":"false"}`

// script waits for a frame at each step whose origin is the client, and sends the others.
func script(t testing.TB, steps ...recorded) *scripted {
	s := &scripted{request: make(chan *http.Request, 1), received: make(chan []byte, 1000)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.request <- r.Clone(context.Background())
		ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{subprotocol}})
		if err != nil {
			return
		}
		defer func() { _ = ws.CloseNow() }()
		defer close(s.received)
		read := func() bool {
			_, text, err := ws.Read(context.Background())
			if err == nil {
				s.received <- text
			}
			return err == nil
		}
		for _, step := range steps {
			switch {
			case step.Origin == "sdk":
				read()
			case step.Kind == "close":
				_ = ws.Close(websocket.StatusCode(step.Code), step.Frame)
			case step.Kind == "drop":
				return
			default:
				_ = ws.Write(context.Background(), websocket.MessageText, []byte(step.Frame))
			}
		}
		for more := true; more; {
			more = read()
		}
	}))
	t.Cleanup(server.Close)
	s.url = "ws" + strings.TrimPrefix(server.URL, "http") + channelPath
	return s
}

var fromClient = recorded{Origin: "sdk"}

func parsed(t testing.TB, text []byte, without ...string) map[string]any {
	var object map[string]any
	must.Succeed(t, json.Unmarshal(text, &object))
	for _, key := range without {
		delete(object, key)
	}
	return object
}

// Our client is made to do what the Java client did, and must write the same frames.
func TestOurClientWritesWhatTheVendorsDoes(t *testing.T) {
	scenarios := recordings(t, "java")
	for _, name := range []string{"login_url", "login_key", "publish", "ack_client", "close_unsubscribe"} {
		t.Run(name, func(t *testing.T) {
			handshake := scenarios[name][0]
			steps := slices.DeleteFunc(slices.Clone(scenarios[name]), func(r recorded) bool { return r.Kind != "text" })
			server := script(t, steps...)
			var client *testClient
			subscriptions := map[string]*Subscription{}
			for _, step := range steps {
				if step.Origin != "sdk" {
					continue
				}
				f, _ := decodeFrame([]byte(step.Frame))
				id := string(unquote(f.subscription))
				switch f.op {
				case opLogin:
					var login loginFrame
					must.Succeed(t, json.Unmarshal(f.text, &login))
					client = dial(t, Login{server.url, login.User, login.Password, login.ClientID}, Options{})
				case opSubscribe:
					subscriptions[id] = new(Subscription)
					must.Succeed(t, json.Unmarshal(f.text, subscriptions[id]))
					must.Succeed(t, client.Subscribe(t.Context(), subscriptions[id]))
				case opUnsubscribe:
					must.Succeed(t, client.Unsubscribe(t.Context(), subscriptions[id], !strings.Contains(step.Frame, `"del"`)))
				case opPublish:
					if _, err := client.publish(t.Context(), f.body); (err != nil) != strings.Contains(step.Frame, "fail") {
						t.Errorf("publishing %s: %v", f.body, err)
					}
				case opAck:
					if event := client.await(t, 4)[1]; string(event.Body) != `{"type":"hello","n":2}` || event.StoreID != 102 || event.Deliveries != 1 {
						t.Errorf("the second event is %+v", event)
					}
					must.Succeed(t, client.Ack(t.Context(), []Ack{{f.seq, id}}))
				case opDisconnect:
					client.Close()
				}
				// We always ask for client acks.
				differs := []string{"client_type", "client_version", "ack"}
				if got := <-server.received; !reflect.DeepEqual(parsed(t, got, differs...), parsed(t, f.text, differs...)) {
					t.Errorf("wrote %s\n want %s", got, f.text)
				}
			}
			request := <-server.request
			if line := "GET " + request.RequestURI + " HTTP/1.1"; line != handshake.Frame {
				t.Errorf("requested %s, want %s", line, handshake.Frame)
			}
			for _, header := range handshake.Headers {
				if key := http.CanonicalHeaderKey(header[0]); (key == "Authorization" || key == "Sec-Websocket-Protocol") && request.Header.Get(key) != header[1] {
					t.Errorf("%s is %q, want %q", key, request.Header.Get(key), header[1])
				}
			}
		})
	}
}

func TestWhatEndsAConnection(t *testing.T) {
	type ending struct {
		step    recorded
		code    int
		passing bool
	}
	endings := []ending{
		{recorded{Kind: "drop"}, CodeLost, true},
		{recorded{Frame: `{"op":12,"err":4000,"reason":"bye"}`}, CodeDisplaced, false},
		{recorded{Frame: `{"op":6,"id":"1","err":21,"reason":"no quorum"}`}, CodeSubscribeFailed, true},
		{recorded{Frame: `{"op":6,"id":"1","err":13}`}, CodeSubscribeDisallowed, false},
		{recorded{Frame: `{"op":10,"err":12}`}, CodePublishDisallowed, false},
		{recorded{Frame: `{"op":7,"to":"1","seq":"x","body":{}}`}, 1002, false},
		{recorded{Frame: `{"op":7,"body":{`}, 1002, false},
		{recorded{Frame: strings.Repeat("[", 1<<20)}, 1002, false},
	}
	for code, passing := range map[int]bool{1000: true, 1001: true, 1011: true, 1012: true, CodeUnavailable: true, 1008: false, 1009: false, 4000: false, 4002: false} {
		endings = append(endings, ending{recorded{Kind: "close", Code: code}, code, passing})
	}
	for i, e := range endings {
		t.Run(fmt.Sprint(i, "-", e.code), func(t *testing.T) {
			server := script(t, fromClient, recorded{Frame: usualWelcome}, fromClient, recorded{Frame: `{"op":4,"id":"1"}`}, e.step)
			client := dial(t, Login{URL: server.url}, Options{})
			if err := client.Subscribe(t.Context(), &Subscription{ID: "1"}); err != nil && client.Alive() {
				t.Fatal(err)
			}
			<-client.Done()
			expectCode(t, client.Err(), e.code, e.passing)
		})
	}
}

func TestASilentServerIsGivenUp(t *testing.T) {
	server := script(t, fromClient, recorded{Frame: strings.Replace(usualWelcome, "600", "0.02", 1)})
	client := dial(t, Login{URL: server.url}, Options{})
	<-client.Done()
	expectCode(t, client.Err(), CodeLost, true)
}

func TestAWelcomeWithoutAcknowledgedDeliveryIsRefused(t *testing.T) {
	server := script(t, fromClient, recorded{Frame: strings.Replace(usualWelcome, `"_qos":"true",`, "", 1)})
	_, err := Dial(t.Context(), Login{URL: server.url}, Options{})
	expectCode(t, err, 1008, false)
}

func TestUnusualEventsAreDelivered(t *testing.T) {
	const cut = `{"op":7,"to":"1","seq":4,"body":{"n":`
	large := `{"n":"` + strings.Repeat("x", 3*bufferSize) + `"}`
	server := script(t, fromClient, recorded{Frame: strings.Replace(usualWelcome, `"true"`, "true", 1)}, fromClient,
		recorded{Frame: `{"body":{"n":0},"seq":1.0,"new":[1],"to":"1","op":7}` + "\n"},
		recorded{Frame: `{"op":4,"id":"1"}`}, recorded{Frame: `{"op":99}`}, recorded{Frame: `{"op":7,"to":"other","seq":2,"body":{}}`},
		recorded{Frame: `[{"op":7,"to":"\u0031","seq":3,"body":{"n":1}}, {"op":7,"to":"1","body":{"n":2}}]`},
		recorded{Frame: cut}, recorded{Frame: `{"op":7,"to":"1","seq":5,"body":` + large + `}`})
	client := dial(t, Login{URL: server.url}, Options{})
	must.Succeed(t, client.Subscribe(t.Context(), &Subscription{ID: "1"}))
	expectBodies(t, client.await(t, 5), append(numbered(0, 3), []byte(cut), []byte(large)))
}

// FuzzFrame feeds any text to all that reads frames, and compares what is valid with encoding/json.
func FuzzFrame(f *testing.F) {
	for _, seed := range []string{
		usualWelcome, `{"op":7,"to":"1","seq":2,"sid":3,"cnt":1,"body":{"a":[{"_d_":1.5}],"b":"\"}"}}`,
		`[{"op":9,"seq":1,"err":11,"reason":"x"},{"op":0}]`, `{"op":6,"id":"1","err":22}`, `{"a":"b","n":1,"x":false}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		conn := &Conn{subscriptions: map[string]*Subscription{"1": {}}, batch: &publishBatch{first: 1, acked: make([]bool, 2), done: make(chan struct{})}}
		_ = conn.handleText(text)
		conn.applyAcks(conn.acks)
		if m, err := parseMatcher(string(text)); err == nil {
			m.matches(text)
		}
		got, err := decodeFrame(text)
		var want map[string]json.RawMessage
		if err != nil || json.Unmarshal(text, &want) != nil {
			return
		}
		_, _ = kindOf(bytes.TrimSpace(text), 0)
		if !bytes.Contains(text, []byte(`\u`)) && !bytes.Equal(got.body, want["body"]) {
			t.Fatalf("the body of %s is read as %s", text, got.body)
		}
	})
}
