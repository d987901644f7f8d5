package stomp

import (
	"bytes"
	"errors"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"
)

// BrokerError is an ERROR frame. STOMP has no error codes, so its kind is told
// from the words that the brokers use.
type BrokerError struct {
	Text string
	// Login says that it was the answer to CONNECT.
	Login bool
}

func (e *BrokerError) Error() string { return "the broker says: " + e.Text }

func brokerError(f Frame) *BrokerError {
	// ActiveMQ's body is a stack trace, whose first line names the exception.
	const maxDetail = 500
	message, _ := f.Header(frame.Message)
	detail, _, _ := bytes.Cut(f.Body[:min(len(f.Body), maxDetail)], []byte{'\n'})
	if bytes.Contains(message, []byte("AMQ339011")) {
		// Artemis gives no cause, but all the message's headers.
		return &BrokerError{Text: "AMQ339011 Error sending message; the user may lack the send permission, or the address be full"}
	}
	if !bytes.Contains(detail, message) {
		detail = bytes.Join([][]byte{message, detail}, []byte(": "))
	}
	return &BrokerError{Text: strings.ToValidUTF8(strings.Trim(string(detail), ": \r\n"), "?")}
}

// Final reports whether the same request would be refused again.
func (e *BrokerError) Final() bool {
	if e.Login {
		return !e.says("already connected", "stopp", "shut", "maximum number", "is down")
	}
	return e.says("not authorized", "securityexception", "selector", "access_refused", "not_found",
		"precondition_failed", "unknown destination", "invalid destination", "invalid header", "invalid subscription",
		"does not have permission", "destination does not exist", "not allowed to specify", "error unsubscribing")
}

// ClientIDTaken reports whether a login failed because another connection has its client id.
func ClientIDTaken(err error) bool {
	var refusal *BrokerError
	return errors.As(err, &refusal) && refusal.Login && refusal.says("already connected")
}

// WantsLiteral reports whether a login was refused by Artemis, so that a backslash in it needs [Login.Literal].
func WantsLiteral(err error) bool {
	refusal, refused := errors.AsType[*BrokerError](err)
	return refused && refusal.Login && refusal.says("security error occurred")
}

// TooLarge reports whether a message was over the broker's limit.
func (e *BrokerError) TooLarge() bool {
	return e.says("maximum data length", "maximum frame size", "max frame size", "is larger than")
}

// Forbidden returns the destination to which ActiveMQ would not let the user send, if that is the fault.
func (e *BrokerError) Forbidden() (destination string, found bool) {
	_, rest, denied := strings.Cut(e.Text, "not authorized to ")
	_, rest, _ = strings.Cut(rest, ": ")
	kind, name, named := strings.Cut(rest, "://")
	return "/" + kind + "/" + name, denied && named
}

func (e *BrokerError) says(phrases ...string) bool {
	text := strings.ToLower(e.Text)
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}
