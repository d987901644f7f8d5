// Package eftl speaks TIBCO's eFTL protocol: one JSON object in each WebSocket text frame.
// It has a client, [Conn], and an in-memory server for trying jobs and for tests, [StandIn].
//
// The protocol has no public specification. This package follows the behaviour of the
// vendor's open client libraries (6.8); [Variants] lists what those leave open.
package eftl

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/coder/websocket"
)

const subprotocol = "v1.eftl.tibco.com"

const (
	opHeartbeat    = 0
	opLogin        = 1
	opWelcome      = 2
	opSubscribe    = 3
	opSubscribed   = 4
	opUnsubscribe  = 5
	opUnsubscribed = 6 // always a failure
	opEvent        = 7
	opPublish      = 8
	opAck          = 9
	opError        = 10
	opDisconnect   = 11
	opGoodbye      = 12
	opRequest      = 13
	opAnswer       = 14 // to the sender of a request
	opReply        = 15 // from its receiver
)

// The server's error codes.
const (
	CodePublishFailed       = 11
	CodePublishDisallowed   = 12
	CodeSubscribeDisallowed = 13
	CodeBadSubscriptionID   = 20
	CodeSubscribeFailed     = 21
	CodeSubscribeInvalid    = 22
	CodeRequestDisallowed   = 40
)

// The close codes that eFTL adds to those of WebSocket.
const (
	CodeDisplaced        = 4000
	CodeUnavailable      = 4001
	CodeNotAuthenticated = 4002
)

// The codes of a normal end and of a lost connection.
const (
	CodeNormal = int(websocket.StatusNormalClosure)
	CodeLost   = int(websocket.StatusAbnormalClosure)
)

// The kinds of durable besides the standard one, which has no name.
const (
	Shared    = "shared"
	LastValue = "last-value"
)

// Error is a refusal by the server, or the end of a connection.
type Error struct {
	// Code is an eFTL error code, a WebSocket close code or an HTTP status.
	Code   int
	Reason string
	// Passing says that trying again can help.
	Passing bool
	cause   error
}

func (e *Error) Unwrap() error { return e.cause }

func (e *Error) Error() string { return fmt.Sprintf("%s (code %d)", e.Reason, e.Code) }

// coded explains a code, and adds the reason that the server gave.
func coded(code int, reason string) *Error {
	e := &Error{Code: code}
	switch code {
	case CodePublishFailed:
		e.Reason, e.Passing = "the server could not publish a message", true
	case CodePublishDisallowed:
		e.Reason = "this user may not publish on the channel"
	case CodeSubscribeDisallowed:
		e.Reason = "this user may not subscribe on the channel"
	case CodeSubscribeFailed:
		e.Reason, e.Passing = "the server could not make the subscription", true
	case CodeSubscribeInvalid:
		e.Reason = "the server refused the matcher or the durable"
	case CodeRequestDisallowed:
		e.Reason = "this user may not send requests on the channel"
	case CodeDisplaced:
		e.Reason = "another client logged in with this client_id; give each job its own"
	case CodeNotAuthenticated:
		e.Reason = "the server refused the login; check username, and password or auth_key"
	case int(websocket.StatusMessageTooBig):
		e.Reason = "a message is larger than the server allows"
	case int(websocket.StatusProtocolError), int(websocket.StatusUnsupportedData),
		int(websocket.StatusInvalidFramePayloadData), int(websocket.StatusPolicyViolation):
		e.Reason = "a frame broke the protocol"
	case CodeLost:
		e.Reason, e.Passing = "the connection was lost", true
	default:
		e.Reason, e.Passing = "the server reported a fault", true
		if code >= CodeNormal {
			e.Reason = "the server closed the connection"
		}
	}
	if reason != "" {
		e.Reason += ": " + reason
	}
	return e
}

// Subscription says which messages a client wants. Its ID is unique on the connection.
type Subscription struct {
	ID      string `json:"id"`
	Matcher string `json:"matcher,omitempty"`
	Durable string `json:"durable,omitempty"`
	// Type is empty, Shared or LastValue.
	Type string `json:"type,omitempty"`
	// Key is the field whose value a LastValue durable follows.
	Key string `json:"key,omitempty"`
}

// Redelivers reports whether the server keeps the subscription's messages until they are acknowledged.
func (s *Subscription) Redelivers() bool { return s.Durable != "" && s.Type != LastValue }

// The frames that are rare enough for encoding/json.
type (
	loginFrame struct {
		Op             int            `json:"op"`
		Protocol       int            `json:"protocol"`
		ClientType     string         `json:"client_type"`
		ClientVersion  string         `json:"client_version"`
		User           string         `json:"user,omitempty"`
		Password       string         `json:"password,omitempty"`
		ClientID       string         `json:"client_id,omitempty"`
		Token          string         `json:"id_token,omitempty"`
		MaxPendingAcks int            `json:"max_pending_acks,omitempty"`
		Options        map[string]any `json:"login_options"`
	}
	welcomeFrame struct {
		Op        int     `json:"op"`
		Protocol  int     `json:"protocol,omitempty"`
		ClientID  string  `json:"client_id"`
		Token     string  `json:"id_token"`
		MaxSize   int     `json:"max_size"`
		Timeout   float64 `json:"timeout"`   // seconds
		Heartbeat float64 `json:"heartbeat"` // seconds
		QoS       flag    `json:"_qos"`
		Resumed   flag    `json:"_resume"`
	}
	subscribeFrame struct {
		Op int `json:"op"`
		Subscription
		Ack string `json:"ack,omitempty"`
	}
	unsubscribeFrame struct {
		Op int    `json:"op"`
		ID string `json:"id"`
		// Delete is true when left out.
		Delete any `json:"del,omitempty"`
	}
	answerFrame struct {
		Op     int    `json:"op"`
		ID     string `json:"id,omitempty"`
		Seq    int64  `json:"seq,omitempty"`
		Code   int    `json:"err,omitempty"`
		Reason string `json:"reason,omitempty"`
	}
)

// flag is written as "true" or "false", and read from a boolean too.
type flag bool

func (f flag) MarshalText() ([]byte, error) { return strconv.AppendBool(nil, bool(f)), nil }

func (f *flag) UnmarshalJSON(text []byte) error {
	*f = strings.Trim(string(text), `"`) == "true"
	return nil
}
