package jms

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"unicode"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/openwire"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// protocol is known from the URL, before any [mq.Session] exists. It says what a message can hold.
type protocol uint8

const (
	overSTOMP protocol = iota
	overOpenWire
)

func (p protocol) String() string {
	if p == overOpenWire {
		return "OpenWire"
	}
	return "STOMP"
}

const needsOpenWire = "needs OpenWire, so give the connection the broker's tcp:// URL"

// ActiveMQ hangs up on a STOMP header line over 10 KiB or a frame with over 1,000 of them. These leave room for our own.
const (
	maxHeaderName  = 200
	maxHeaderValue = 10_000
	maxProperties  = 900
)

func (p protocol) readHeader(head []byte, h *mq.Header, room []byte) ([]byte, error) {
	if p == overOpenWire {
		return openwire.ReadHeader(head, h, room)
	}
	return stomp.ReadHeader(head, h, room), nil
}

// appendID adds the destination too, since a message that was sent to several has the same id in each.
func (p protocol) appendID(dst, head []byte) []byte {
	if p == overOpenWire && len(head) > 0 {
		return openwire.AppendID(dst, head)
	}
	return stomp.AppendID(dst, head)
}

// appendHeadLines appends a received message's header in the form of STOMP.
func (p protocol) appendHeadLines(dst, head []byte) []byte {
	if p == overSTOMP {
		return append(dst, head...)
	}
	var h mq.Header
	_, _ = openwire.ReadHeader(head, &h, nil) // it gives what it can
	dst = stomp.AppendHead(stomp.AppendHeader(dst, frame.MessageId, h.ID), &h)
	return fmt.Appendf(dst, "%s:%d\n", stomp.TimestampHeader, h.Timestamp)
}

// stompFields gives the JMS names of STOMP's headers. Over OpenWire these are ordinary properties.
var stompFields = map[string]string{
	frame.Destination: destinationField, stomp.PersistentHeader: persistentField, stomp.ExpiresHeader: expiresField,
	stomp.PriorityHeader: priorityField, stomp.ReplyToHeader: replyToField, stomp.CorrelationIDHeader: correlationIDField,
	stomp.TypeHeader: typeField, frame.MessageId: messageIDField, stomp.TimestampHeader: timestampField,
	stomp.RedeliveredHeader: redeliveredField,
}

// fieldName returns the JMS name for a header.
func (p protocol) fieldName(name string) string {
	if p == overSTOMP && stompFields[name] != "" {
		return stompFields[name]
	}
	return name
}

// reserved returns what to use in place of a name that no property can have, or "" if one can.
func (p protocol) reserved(name string) string {
	switch p.fieldName(name) {
	case destinationField:
		return "queue or topic"
	case persistentField:
		return "delivery"
	case expiresField:
		return "ttl"
	case priorityField:
		return "priority"
	case replyToField:
		return "reply_to"
	case messageIDField, timestampField, redeliveredField, mq.DeliveryCountProperty, mq.UserIDProperty:
		return "another name"
	}
	if p == overSTOMP {
		switch name {
		case frame.ContentLength, stomp.MessageTypeHeader:
			return "body"
		case frame.Subscription, frame.Ack, frame.Receipt, frame.Transaction, "transformation":
			return "another name"
		}
	}
	return ""
}

func (p protocol) checkPropertyName(name string) error {
	if instead := p.reserved(name); instead != "" {
		return fmt.Errorf("header %q belongs to the protocol; use %s", name, instead)
	}
	if p == overOpenWire {
		return checkEntryName(name)
	}
	// ActiveMQ does not unescape names.
	odd := func(r rune) bool { return r == ':' || r == '\\' || r > math.MaxUint16 || unicode.IsControl(r) }
	if name == "" || len(name) > maxHeaderName || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("%s cannot name a header: a name has 1 to %d bytes, and no colon, backslash, line break or emoji",
			schema.Quote([]byte(name)), maxHeaderName)
	}
	return nil
}

// checkEntryName refuses the characters for which ActiveMQ's versions expect different bytes.
func checkEntryName(name string) error {
	odd := func(r rune) bool { return r == 0 || r > math.MaxUint16 }
	if name == "" || len(name) > math.MaxUint16 || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("%s cannot name a property or an entry of a map: a name has 1 to %d bytes, and no NUL or emoji",
			schema.Quote([]byte(name)), math.MaxUint16)
	}
	return nil
}

// checkText refuses the text of a header that would not arrive as it was sent.
// One that a raw message carries may span lines, as a property that Java set can; escaped, a line feed adds no header.
func (p protocol) checkText(name string, value []byte, carried bool) (err error) {
	switch {
	case p == overSTOMP && carried && bytes.IndexByte(value, '\n') >= 0:
		err = checkLine(bytes.ReplaceAll(value, []byte{'\n'}, []byte(`\`))) // as long, once escaped
	case p == overSTOMP:
		err = checkLine(value)
	case isField(name) && len(value) > openwire.MaxTextBytes:
		err = fmt.Errorf("%d bytes are over the limit of %d", len(value), openwire.MaxTextBytes)
	}
	if err != nil {
		return fmt.Errorf("header %s: %w", name, err)
	}
	return nil
}

// checkLine refuses what a STOMP header cannot hold.
func checkLine(value []byte) error {
	for _, b := range value {
		switch {
		case b == '\n' || b == '\r' || b == 0:
			return fmt.Errorf("%s has a line break or NUL, which a header cannot hold", schema.Quote(value))
		case b >= 0xF0:
			return fmt.Errorf("%s has an emoji or other character above U+FFFF, which ActiveMQ garbles in a header", schema.Quote(value))
		}
	}
	if len(value) <= maxHeaderValue/2 || len(stomp.AppendHeader(nil, "", value)) <= maxHeaderValue+len(":\n") {
		return nil
	}
	return fmt.Errorf("a header of %d bytes is over the limit of %d, in which a colon or backslash counts twice",
		len(value), maxHeaderValue)
}

// checkPath refuses a kind of destination that the protocol lacks.
func (p protocol) checkPath(destination []byte) error {
	if p == overOpenWire {
		return openwire.CheckDestination(destination)
	}
	return nil
}
