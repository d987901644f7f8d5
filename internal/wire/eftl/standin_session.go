package eftl

import (
	"cmp"
	"crypto/rand"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/jobrun/jobrun/schema"
)

// session is what the stand-in knows of one client. It outlasts a lost connection. The stand-in's lock guards it.
type session struct {
	clientID, token string
	link            *link // nil while the client is away
	broken          *link // the last connection that could not be written to
	expiry          *time.Timer
	window, turn    int
	subscribers     []*subscriber
	lastEvent       int64
	lastPublish     int64
	// outbox holds frames for the sender: answers as text, acks of publishes by seq, and repeated events.
	outbox []frame
}

func (session *session) reply(answer any) {
	session.outbox = append(session.outbox, frame{text: marshal(answer)})
}

func (session *session) subscriber(id string) *subscriber {
	for _, sub := range session.subscribers {
		if sub.id == id {
			return sub
		}
	}
	return nil
}

func (s *StandIn) accept(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != channelPath {
		http.NotFound(w, r)
		return
	}
	ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{subprotocol}})
	if err != nil {
		return
	}
	defer func() { _ = ws.CloseNow() }()
	ws.SetReadLimit(schema.MaxRecordBytes)
	link := &link{ws: ws, socket: r.Context().Value(socketKey{}).(*socket)}
	link.socket.silence, link.socket.beforeWait = s.options.Timeout, s.wake
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return
	}
	s.links[link] = true
	s.handlers.Add(1)
	defer s.handlers.Done()
	s.mu.Unlock()

	err = s.serve(link)

	s.mu.Lock()
	delete(s.links, link)
	var ending *Error
	if err != nil && !errors.As(err, &ending) {
		ending = &Error{Code: int(websocket.StatusProtocolError)}
		if len(s.violations) < 100 {
			s.violations = append(s.violations, err)
		}
	}
	s.mu.Unlock()
	if ending != nil {
		link.close(nil, ending.Code)
	}
	link.cut()
}

// serve returns nil for a lost connection, an *Error with the code to close with, or a violation.
func (s *StandIn) serve(link *link) error {
	var client *session
	for {
		text, err := link.read()
		if errors.Is(err, errBinaryFrame) {
			return err
		} else if err != nil {
			return nil
		}
		if s.options.OnFrame != nil {
			s.options.OnFrame(text)
		}
		f, err := decodeFrame(text)
		switch {
		case err != nil:
			return fmt.Errorf("malformed frame: %w", err)
		case !utf8.Valid(text) || !stdjson.Valid(text):
			return errors.New("a frame is not JSON in UTF-8")
		case (client == nil) != (f.op == opLogin):
			return errors.New("the first frame, and no other, must be a login")
		case client == nil:
			client, err = s.logIn(link, text)
			if err == nil {
				defer s.detach(client, link)
			}
		case f.op == opPublish || f.op == opRequest || f.op == opReply:
			err = s.handlePublish(client, link, f)
		default:
			err = s.handle(client, link, f)
		}
		if err != nil {
			return err
		}
	}
}

func (s *StandIn) logIn(link *link, text []byte) (*session, error) {
	var login loginFrame
	if err := stdjson.Unmarshal(text, &login); err != nil {
		return nil, fmt.Errorf("malformed login: %w", err)
	}
	switch {
	case login.ClientType == "" || login.ClientVersion == "" || login.Options["_qos"] != "true":
		return nil, errors.New(`a login needs client_type, client_version and the option _qos as the string "true"`)
	case s.options.Password != "" && (login.User != s.options.Username || login.Password != s.options.Password):
		return nil, &Error{Code: CodeNotAuthenticated}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, &Error{Code: int(websocket.StatusGoingAway)}
	}
	client := s.sessions[login.ClientID]
	resumed := client != nil && login.Token == client.token && login.Options["_resume"] == "true" && !s.options.NeverResume
	if client != nil {
		if older := client.link; older != nil {
			s.handlers.Go(func() { older.close(nil, CodeDisplaced) })
		}
		if resumed {
			client.stopExpiry()
		} else {
			s.forget(client)
		}
	}
	if !resumed {
		client = &session{clientID: cmp.Or(login.ClientID, rand.Text()), token: rand.Text()}
		s.sessions[client.clientID] = client
	}
	client.link, client.outbox = link, nil
	client.window = min(cmp.Or(login.MaxPendingAcks, defaultPendingAcks), cmp.Or(s.options.PendingCap, math.MaxInt))
	welcome := welcomeFrame{
		Op: opWelcome, Protocol: 1, ClientID: client.clientID, Token: client.token, MaxSize: s.options.MaxSize,
		Timeout: s.options.Timeout.Seconds(), Heartbeat: s.options.Heartbeat.Seconds(), QoS: true, Resumed: flag(resumed),
	}
	if s.options.Protocol0 {
		welcome.Protocol = 0
	}
	client.reply(welcome)
	s.repeatPending(client)
	s.handlers.Go(func() { s.sendAll(client, link) })
	return client, nil
}

// repeatPending has a resumed session sent its unacknowledged events again.
func (s *StandIn) repeatPending(client *session) {
	var events []frame
	for _, sub := range client.subscribers {
		if s.options.Renumber {
			sub.giveBack()
		}
		for i := range sub.pending {
			sub.pending[i].deliveries++
			events = append(events, s.event(sub, sub.pending[i]))
		}
	}
	slices.SortFunc(events, func(a, b frame) int { return cmp.Compare(a.seq, b.seq) })
	client.outbox = append(client.outbox, events...)
}

func (session *session) stopExpiry() {
	if session.expiry != nil {
		session.expiry.Stop()
		session.expiry = nil
	}
}

// detach keeps the session of a lost connection for a while.
func (s *StandIn) detach(client *session, link *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client.link != link {
		return
	}
	client.link = nil
	for _, sub := range client.subscribers {
		if sub.store.key.kind == Shared {
			sub.giveBack()
		}
	}
	client.expiry = time.AfterFunc(resumeLimit, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if client.link == nil && client.expiry != nil {
			s.forget(client)
		}
	})
	s.changed.Broadcast()
}

func (s *StandIn) forget(client *session) {
	for len(client.subscribers) > 0 {
		s.unsubscribe(client.subscribers[0])
	}
	client.stopExpiry()
	client.link = nil
	delete(s.sessions, client.clientID)
	s.changed.Broadcast()
}

// sendAll writes a connection's frames until the session leaves it.
func (s *StandIn) sendAll(client *session, link *link) {
	var frames []frame
	nextBeat := time.Now().Add(s.options.Heartbeat)
	alarm := time.AfterFunc(s.options.Heartbeat, s.wake)
	defer alarm.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for client.link == link {
		frames, client.outbox = client.outbox, frames[:0]
		if now := time.Now(); !now.Before(nextBeat) {
			frames, nextBeat = append(frames, frame{text: []byte(heartbeatText)}), now.Add(s.options.Heartbeat)
			alarm.Reset(s.options.Heartbeat)
		}
		frames = s.takeEvents(client, frames)
		if len(frames) == 0 {
			s.changed.Wait()
			continue
		}
		s.changed.Broadcast()
		s.mu.Unlock()
		err := link.send(len(frames), func(dst []byte, i int) []byte {
			switch f := frames[i]; {
			case f.text != nil:
				return append(dst, f.text...)
			case f.op == opAck:
				return appendAck(dst, f.seq, "")
			default:
				return appendEvent(dst, f)
			}
		})
		clear(frames)
		s.mu.Lock()
		if err != nil {
			// The reader goes on to the acks that have already arrived, unless it is waiting to publish.
			client.broken = link
			s.changed.Broadcast()
			return
		}
	}
}
