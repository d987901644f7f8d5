package mq

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jobrun/jobrun/schema"
)

// ErrProtocol means that the other end does not follow the protocol. A retry would meet the same.
var ErrProtocol = errors.New("the reply is not")

// ErrOversize means that a frame is larger than a record may be.
var ErrOversize = fmt.Errorf("a message is larger than the limit of %d MiB", schema.MaxRecordBytes>>20)

// Refusal is an error that the broker sent. Neither protocol has error codes,
// so its kind is told from the words that the brokers use.
type Refusal struct {
	Text string
	// Login says that it was the answer to the login.
	Login bool
}

func (e *Refusal) Error() string { return "the broker says: " + e.Text }

// Final reports whether the same request would be refused again.
func (e *Refusal) Final() bool {
	if e.Login {
		return !e.Says("already connected", "stopp", "shut", "maximum number", "is down", "not started", "not active")
	}
	return e.Says("not authorized", "securityexception", "selector", "access_refused", "not_found",
		"precondition_failed", "unknown destination", "invalid destination", "invalid header", "invalid subscription",
		"does not have permission", "does not exist", "doesnotexist", "not allowed to specify",
		"error unsubscribing", "invalid filter")
}

// ClientIDTaken reports whether a login failed because another connection has its client id.
func ClientIDTaken(err error) bool {
	refusal, refused := errors.AsType[*Refusal](err)
	return refused && refusal.Login && refusal.Says("already connected")
}

// TooLarge reports whether a message was over the broker's limit.
func (e *Refusal) TooLarge() bool {
	return e.Says("maximum data length", "maximum frame size", "max frame size", "is larger than")
}

// Bars reports whether the fault is that the user may not send to a destination, or that it is gone, as a temporary one may be.
func (e *Refusal) Bars(destination []byte) bool {
	if !e.Says("not authorized to ", "does not have permission", "does not exist", "doesnotexist") {
		return false
	}
	kind, name, _ := strings.Cut(strings.TrimPrefix(string(destination), "/"), "/")
	classic := " " + strings.TrimPrefix(kind, "remote-") + "://" + name
	for _, mention := range []string{classic, "on address " + name, "Queue " + name} {
		if strings.HasSuffix(e.Text, mention) || strings.Contains(e.Text, mention+" does not exist") {
			return true
		}
	}
	return false
}

// Says reports whether the text has any of the phrases, which are in lower case.
func (e *Refusal) Says(phrases ...string) bool {
	text := strings.ToLower(e.Text)
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}
