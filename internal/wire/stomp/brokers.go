package stomp

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"
)

// STOMP leaves destinations and most headers to the broker. Callers spell them as ActiveMQ
// Classic does, and this file translates for the others.

// product is the kind of broker at the other end.
type product uint8

const (
	unknownBroker product = iota
	classic
	artemis
	rabbit
)

func productOf(connected Frame) product {
	server, _ := connected.Header(frame.Server)
	session, _ := connected.Header(frame.Session)
	switch {
	case bytes.HasPrefix(server, []byte("ActiveMQ/")):
		return classic
	case bytes.HasPrefix(server, []byte("ActiveMQ-Artemis/")):
		return artemis
	case bytes.HasPrefix(server, []byte("RabbitMQ/")), server == nil && bytes.HasPrefix(session, []byte("session-")):
		return rabbit // hide_server_info leaves the name out
	}
	return unknownBroker
}

// Selects reports whether the broker applies selectors. RabbitMQ ignores them without a word.
func (c *Conn) Selects() bool { return c.broker != rabbit }

// Excludes reports whether the broker lets in only one connection with a client id, and has exclusive subscriptions.
func (c *Conn) Excludes() bool { return c.broker == classic }

// OrdersByCommit reports whether transactions that are filled side by side reach a queue in the order of their
// commits. Once a queue has outgrown its memory, Artemis writes each message to a page file as it arrives.
func (c *Conn) OrdersByCommit() bool { return c.broker != artemis }

// addressKind is a kind of destination in each of its spellings. The colon in jms is escaped.
type addressKind struct{ path, routing, jms string }

var addressKinds = [...]addressKind{
	{"/queue/", "ANYCAST", `queue\c//`},
	{"/topic/", "MULTICAST", `topic\c//`},
}

// artemisAddress splits a destination into the name that Java programs use and its kind.
// Unless Artemis is told the kind it assumes a topic, which keeps nothing for later readers.
func artemisAddress(destination []byte) (address []byte, kind addressKind, known bool) {
	for _, kind := range addressKinds {
		if address, found := bytes.CutPrefix(destination, []byte(kind.path)); found {
			return address, kind, true
		}
	}
	return destination, addressKind{}, false
}

// appendLine adds a header whose value is already escaped.
func appendLine(dst []byte, name, prefix string, value []byte) []byte {
	dst = append(append(dst, name...), ':')
	return append(append(append(dst, prefix...), value...), '\n')
}

func appendArtemisHead(dst, head []byte) []byte {
	for line := range bytes.Lines(head) {
		name, value, _ := bytes.Cut(trimEOL(line), []byte{':'})
		address, kind, known := artemisAddress(value)
		switch {
		case known && string(name) == frame.Destination:
			dst = appendLine(dst, frame.Destination, "", address)
			dst = appendLine(dst, destinationTypeHeader, kind.routing, nil)
		case known && string(name) == replyToHeader:
			dst = appendLine(dst, replyToHeader, kind.jms, address)
		default:
			dst = append(dst, line...)
		}
	}
	return dst
}

// appendHeadFromArtemis undoes appendArtemisHead. Path is "/queue/" or "/topic/", as subscribed to.
func appendHeadFromArtemis(dst, head []byte, path string) []byte {
	for line := range bytes.Lines(head) {
		name, value, _ := bytes.Cut(trimEOL(line), []byte{':'})
		switch string(name) {
		case destinationTypeHeader, "_AMQ_LARGE_SIZE":
			// These describe the stored message, and would be wrong on a copy.
		case "_AMQ_GROUP_ID":
			dst = appendLine(dst, "JMSXGroupID", "", value)
		case frame.Destination:
			address, _, _ := artemisAddress(value)
			dst = appendLine(dst, frame.Destination, path, address)
		case replyToHeader:
			dst = appendReplyFromArtemis(dst, value)
		default:
			dst = append(dst, line...)
		}
	}
	return dst
}

func appendReplyFromArtemis(dst, value []byte) []byte {
	for _, kind := range addressKinds {
		if address, found := bytes.CutPrefix(value, []byte(kind.jms)); found {
			return appendLine(dst, replyToHeader, kind.path, address)
		}
	}
	return appendLine(dst, replyToHeader, "", value)
}

// textFromArtemis reports whether a frame is a TextMessage. Artemis gives every body a
// content-length, but that of a BytesMessage stands before the message-id.
func textFromArtemis(head []byte) bool {
	before, _, _ := bytes.Cut(head, []byte("\n"+frame.MessageId+":"))
	return !bytes.Contains(before, []byte(frame.ContentLength+":"))
}

// appendHeadFromRabbit turns AMQP's timestamp, which counts seconds, into the milliseconds of JMS.
func appendHeadFromRabbit(dst, head []byte) []byte {
	const secondsDigits = 10 // a longer number is from a sender that gave milliseconds all the same
	for line := range bytes.Lines(head) {
		if value, found := bytes.CutPrefix(trimEOL(line), []byte(timestampHeader+":")); found && len(value) <= secondsDigits {
			dst = append(append(dst, trimEOL(line)...), "000\n"...)
		} else {
			dst = append(dst, line...)
		}
	}
	return dst
}

// appendRabbitExpiration adds the time to live, since RabbitMQ takes expires for an ordinary header.
func appendRabbitExpiration(dst []byte, expires int64) []byte {
	const longest = 10 * 365 * 24 * time.Hour // RabbitMQ refuses a message with more
	left := max(0, expires-time.Now().UnixMilli())
	if left > longest.Milliseconds() {
		return dst
	}
	return append(strconv.AppendInt(append(dst, "expiration:"...), left, 10), '\n')
}

// OutsideQueue starts the destinations that RabbitMQ does not create. It confirms
// a message for such a queue even if there is none, and discards it.
const OutsideQueue = "/amq/queue/"

// DiscardsUnrouted reports whether the broker confirms messages for a missing queue, and so needs [Conn.FindQueue].
func (c *Conn) DiscardsUnrouted() bool { return c.broker == rabbit }

// The faults of [Conn.FindQueue].
var (
	ErrNoQueue      = errors.New("the broker has no such queue")
	ErrCannotLookUp = errors.New("the user may not look the queue up")
)

// FindQueue returns nil if RabbitMQ has a queue, and ends the connection either way.
//
// STOMP has no lookup, and subscribing would take messages or delete an auto-delete queue. So this declares
// the queue with a length that no queue can have: the refusal tells whether it was compared with an existing one.
func (c *Conn) FindQueue(ctx context.Context, name string) error {
	defer c.watch(ctx)()
	frames := appendFrame(nil, frame.BEGIN, frame.Transaction, "lookup")
	frames = appendFrame(frames, frame.SEND, frame.Destination, "/queue/"+name, frame.Transaction, "lookup", "x-max-length", "-1")
	_ = c.write(frames) // a failure ends the connection too
	<-c.Done()          // a receipt for a later frame would overtake the refusal
	err := c.Err()
	refusal, refused := errors.AsType[*BrokerError](err)
	switch {
	case !refused:
		return err
	case refusal.says("inequivalent arg", "resource_locked"):
		return nil
	case refusal.says("invalid arg"):
		return ErrNoQueue
	case refusal.says("access_refused"):
		return ErrCannotLookUp
	}
	return err
}

// connectFrame leaves colons as they are, which every broker reads rightly. The specification escapes nothing in
// this frame, and Artemis follows it, but ActiveMQ Classic and RabbitMQ take a backslash for the start of an escape.
func connectFrame(headers []string, literal bool) []byte {
	escapes := []string{"\n", `\n`, "\r", `\r`}
	if !literal {
		escapes = append(escapes, `\`, `\\`)
	}
	escape := strings.NewReplacer(escapes...)
	text := []byte(frame.CONNECT + "\n")
	for i := 0; i < len(headers); i += 2 {
		text = appendLine(text, escape.Replace(headers[i]), escape.Replace(headers[i+1]), nil)
	}
	return append(text, '\n', 0)
}
