package eftl

import (
	"bytes"
	"cmp"
	"encoding/base64"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/coder/websocket"

	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// handle answers a frame other than a login or a publish. Unknown ops are ignored.
func (s *StandIn) handle(client *session, link *link, f frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client.link != link {
		return nil
	}
	switch f.op {
	case opAck:
		return s.handleAck(client, f)
	case opSubscribe:
		return s.handleSubscribe(client, f.text)
	case opUnsubscribe:
		return s.handleUnsubscribe(client, f.text)
	case opDisconnect:
		s.forget(client)
		return &Error{Code: CodeNormal}
	}
	return nil
}

func (s *StandIn) handleAck(client *session, f frame) error {
	if f.seq <= 0 {
		return errors.New("an ack needs a seq")
	}
	first, named := f.seq, (*subscriber)(nil)
	if f.subscription != nil {
		first, named = 0, client.subscriber(string(unquote(f.subscription)))
		if named == nil {
			client.reply(answerFrame{Op: opError, Code: CodeBadSubscriptionID, Reason: "no such subscription"})
			return nil
		}
	}
	for _, sub := range client.subscribers {
		if named == nil || named == sub || s.options.AckCoversConnection {
			sub.ack(first, f.seq)
		}
	}
	return nil
}

func (s *StandIn) handleSubscribe(client *session, text []byte) error {
	var request subscribeFrame
	if err := stdjson.Unmarshal(text, &request); err != nil {
		return fmt.Errorf("malformed subscription: %w", err)
	}
	if request.ID == "" || !slices.Contains([]string{"", "auto", "client", "none"}, request.Ack) {
		return errors.New("a subscription needs an id, and its ack is auto, client or none")
	}
	answer := answerFrame{Op: opSubscribed, ID: request.ID}
	if s.options.OnSubscribe != nil {
		answer.Code = s.options.OnSubscribe(request.Subscription)
	}
	if answer.Code != 0 {
		answer.Op, answer.Reason = opUnsubscribed, "refused"
	} else if client.subscriber(request.ID) == nil {
		if err := s.subscribe(client, request); err != nil {
			answer.Op, answer.Code, answer.Reason = opUnsubscribed, CodeSubscribeInvalid, err.Error()
		}
	}
	client.reply(answer)
	return nil
}

func (s *StandIn) handleUnsubscribe(client *session, text []byte) error {
	var request unsubscribeFrame
	if err := stdjson.Unmarshal(text, &request); err != nil {
		return fmt.Errorf("malformed request to unsubscribe: %w", err)
	}
	sub := client.subscriber(request.ID)
	if sub == nil {
		client.reply(answerFrame{Op: opError, Code: CodeBadSubscriptionID, Reason: "no such subscription"})
		return nil
	}
	s.unsubscribe(sub)
	keep := (request.Delete == false || request.Delete == "false") && !s.options.Protocol0
	if !keep && len(sub.durable.subscribers) == 0 {
		s.removeStore(sub.durable)
	}
	return nil
}

func (s *StandIn) handlePublish(client *session, link *link, f frame) error {
	if f.seq <= 0 || f.body == nil {
		return errors.New("a publish needs a seq and a body")
	}
	code, reason := 0, "refused"
	if len(f.text) > s.options.MaxSize {
		if !s.options.OversizeAsError {
			return &Error{Code: int(websocket.StatusMessageTooBig)}
		}
		code, reason = CodePublishFailed, "the message is too large"
	} else if err := s.checkBody(f.body); err != nil {
		code, reason = CodePublishFailed, err.Error()
	} else if s.options.OnPublish != nil {
		code = s.options.OnPublish(f.body)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	connected := func() bool { return client.link == link && client.broken != link }
	if !connected() {
		return nil
	}
	if code != 0 {
		refusal := answerFrame{Op: opAck, Seq: f.seq, Code: code, Reason: reason}
		if f.op == opRequest {
			refusal.Op = opAnswer
		}
		client.reply(refusal)
		return nil
	}
	fresh := f.seq > client.lastPublish || s.options.ForwardRepeats
	if fresh && !s.options.DiscardPublishes && !s.route(client, f, connected) || !connected() {
		return nil
	}
	client.lastPublish = max(client.lastPublish, f.seq)
	if f.op == opRequest {
		return nil
	}
	if last := len(client.outbox) - 1; s.options.Protocol0 && last >= 0 && client.outbox[last].op == opAck {
		client.outbox = client.outbox[:last]
	}
	client.outbox = append(client.outbox, frame{op: opAck, seq: f.seq})
	return nil
}

// route passes on a publish, a request or a reply. Its result is that of forward.
func (s *StandIn) route(client *session, f frame, wanted func() bool) bool {
	if f.op == opReply {
		if sender := s.sessions[string(unquote(f.subscription))]; sender != nil {
			sender.outbox = append(sender.outbox, frame{text: appendBody([]byte(`{"op":14`), f.request, f.body)})
		}
		return true
	}
	// The copy lets go of the block that the frame was read into, which a rare match would otherwise pin.
	m := message{body: bytes.Clone(f.body)}
	if f.op == opRequest {
		m.replyTo, m.request = marshal(client.clientID), f.seq
	}
	return s.forward(m, wanted)
}

// checkBody returns an error unless a published value is a message whose fields all have an eFTL type.
func (s *StandIn) checkBody(body []byte) error {
	if s.options.Lenient {
		return nil
	}
	kind, err := kindOf(body, 0)
	if err == nil && kind != "message" {
		return errors.New("the body is not a message")
	}
	return err
}

// kindOf returns the eFTL type of a valid JSON value.
func kindOf(value []byte, depth int) (string, error) {
	if depth > schema.MaxDepth {
		return "", fmt.Errorf("a message may nest at most %d levels", schema.MaxDepth)
	}
	switch value[0] {
	case '"':
		return "string", nil
	case '{':
		return kindOfObject(value, depth+1)
	case '[':
		return "array", checkArray(value, depth+1)
	}
	if _, err := schema.ParseLong(value); err != nil {
		return "", fmt.Errorf("eFTL has no type for the value %s", schema.Quote(value))
	}
	return "long", nil
}

func checkArray(array []byte, depth int) error {
	var elements []stdjson.RawMessage
	if err := stdjson.Unmarshal(array, &elements); err != nil {
		return err
	}
	first := ""
	for _, element := range elements {
		kind, err := kindOf(element, depth)
		if err != nil {
			return err
		}
		first = cmp.Or(first, kind)
		if kind != first || kind == "array" || kind == "opaque" {
			return errors.New("an array holds one of: strings, longs, doubles, dates, messages")
		}
	}
	return nil
}

func kindOfObject(object []byte, depth int) (string, error) {
	kind, fields := "message", 0
	err := json.Members(object, func(name, value []byte) (err error) {
		fields++
		switch string(name) {
		case "_d_":
			kind = "double"
			_, err = schema.ParseDouble(bytes.Trim(value, `"`))
		case "_m_":
			kind = "date"
			_, err = schema.ParseLong(value)
		case "_o_":
			kind = "opaque"
			_, err = base64.StdEncoding.AppendDecode(nil, unquote(value))
			if value[0] != '"' {
				err = errors.New("an opaque value is a base64 string")
			}
		default:
			_, err = kindOf(value, depth)
			if len(name) > maxName {
				err = fmt.Errorf("a field's name may have at most %d bytes", maxName)
			}
		}
		return err
	})
	if err == nil && kind != "message" && fields > 1 {
		err = fmt.Errorf("a %s has further fields", kind)
	}
	return kind, err
}
