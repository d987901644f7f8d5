package stomp

import (
	"bytes"
	"errors"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// refusalIn reads an ERROR frame.
func refusalIn(f Frame) *mq.Refusal {
	// ActiveMQ's body is a stack trace, whose first line names the exception.
	const maxDetail = 500
	message, _ := f.Header(frame.Message)
	detail, _, _ := bytes.Cut(f.Body[:min(len(f.Body), maxDetail)], []byte{'\n'})
	if bytes.Contains(message, []byte("AMQ339011")) {
		// Artemis gives no cause, but all the message's headers.
		return &mq.Refusal{Text: "AMQ339011 Error sending message; the user may lack the send permission, or the address may be full"}
	}
	if !bytes.Contains(detail, message) {
		detail = bytes.Join([][]byte{message, detail}, []byte(": "))
	}
	return &mq.Refusal{Text: strings.ToValidUTF8(strings.Trim(string(detail), ": \r\n"), "?")}
}

// WantsLiteral reports whether a login was refused by Artemis, so that a backslash in it needs [Login.Literal].
func WantsLiteral(err error) bool {
	refusal, refused := errors.AsType[*mq.Refusal](err)
	return refused && refusal.Login && refusal.Says("security error occurred")
}
