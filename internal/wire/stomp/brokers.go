package stomp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// STOMP leaves destinations and most headers to the broker. Callers spell them as ActiveMQ
// Classic does, and this file translates for the others.

func productOf(connected Frame) mq.Broker {
	server, _ := connected.Header(frame.Server)
	session, _ := connected.Header(frame.Session)
	switch {
	case bytes.HasPrefix(server, []byte("ActiveMQ/")):
		return mq.Classic
	case bytes.HasPrefix(server, []byte("ActiveMQ-Artemis/")):
		return mq.Artemis
	case bytes.HasPrefix(server, []byte("RabbitMQ/")), server == nil && bytes.HasPrefix(session, []byte("session-")):
		return mq.RabbitMQ // hide_server_info leaves the name out
	}
	return mq.UnknownBroker
}

// passesJavaText reports whether a broker passes the bytes of a text body straight to and from Java's
// modified UTF-8. ActiveMQ Classic did so until 5.18.6 and 6.1.4 (AMQ-8398).
func passesJavaText(connected Frame) bool {
	server, _ := connected.Header(frame.Server)
	version := make([]int, 3)
	_, _ = fmt.Sscanf(string(server), "ActiveMQ/%d.%d.%d", &version[0], &version[1], &version[2]) // what is missing counts as 0
	fixed := []int{5, 18, 6}
	if version[0] > 5 {
		fixed = []int{6, 1, 4}
	}
	return productOf(connected) == mq.Classic && slices.Compare(version, fixed) < 0
}

// addressKind is a kind of destination in each of its spellings. The colon in jms is escaped.
type addressKind struct{ path, routing, jms string }

var addressKinds = [...]addressKind{
	{mq.QueuePath, "ANYCAST", `queue\c//`},
	{mq.TopicPath, "MULTICAST", `topic\c//`},
	{mq.TempQueuePath, "ANYCAST", `temp-queue\c//`},
	{mq.TempTopicPath, "MULTICAST", `temp-topic\c//`},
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
		case known && string(name) == ReplyToHeader:
			dst = appendLine(dst, ReplyToHeader, kind.jms, address)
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
			dst = appendLine(dst, mq.GroupIDProperty, "", value)
		case frame.Destination:
			address, _, _ := artemisAddress(value)
			dst = appendLine(dst, frame.Destination, path, address)
		case ReplyToHeader:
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
			return appendLine(dst, ReplyToHeader, kind.path, address)
		}
	}
	return appendLine(dst, ReplyToHeader, "", value)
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
		if value, found := bytes.CutPrefix(trimEOL(line), []byte(TimestampHeader+":")); found && len(value) <= secondsDigits {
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

// ReplyQueue starts the name under which RabbitMQ passes on a temporary queue.
const ReplyQueue = "/reply-queue/"

// OutsideQueue starts the destinations that RabbitMQ does not create. It confirms
// a message for such a queue even if there is none, and discards it.
const OutsideQueue = "/amq/queue/"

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
	defer c.Watch(ctx)()
	frames := appendFrame(nil, frame.BEGIN, frame.Transaction, "lookup")
	frames = appendFrame(frames, frame.SEND, frame.Destination, "/queue/"+name, frame.Transaction, "lookup", "x-max-length", "-1")
	_ = c.Send(frames) // a failure ends the connection too
	<-c.Done()         // a receipt for a later frame would overtake the refusal
	err := c.Err()
	refusal, refused := errors.AsType[*mq.Refusal](err)
	switch {
	case !refused:
		return err
	case refusal.Says("inequivalent arg", "resource_locked"):
		return nil
	case refusal.Says("invalid arg"):
		return ErrNoQueue
	case refusal.Says("access_refused"):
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
