package stomp

import (
	"bytes"
	"math"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// The headers that brokers map to the fields of a JMS message, besides those of the frame package.
const (
	TimestampHeader     = "timestamp"
	RedeliveredHeader   = "redelivered"
	PersistentHeader    = "persistent"
	ExpiresHeader       = "expires"
	PriorityHeader      = "priority"
	CorrelationIDHeader = "correlation-id"
	ReplyToHeader       = "reply-to"
	TypeHeader          = "type"
	MessageTypeHeader   = "amq-msg-type"

	destinationTypeHeader = "destination-type"
)

// AppendHead appends the lines for all that a sender sets. Every property becomes text.
func AppendHead(dst []byte, h *mq.Header) []byte {
	optional := func(name string, value []byte) {
		if value != nil {
			dst = AppendHeader(dst, name, value)
		}
	}
	optional(frame.Destination, h.Destination)
	optional(ReplyToHeader, h.ReplyTo)
	optional(CorrelationIDHeader, h.CorrelationID)
	optional(mq.GroupIDProperty, h.GroupID)
	optional(TypeHeader, h.Type)
	if h.Persistent {
		dst = append(dst, PersistentHeader+":true\n"...)
	}
	if h.Priority != mq.NoPriority {
		dst = append(strconv.AppendInt(append(dst, PriorityHeader+":"...), int64(h.Priority), 10), '\n')
	}
	if h.Expires != 0 {
		dst = append(strconv.AppendInt(append(dst, ExpiresHeader+":"...), h.Expires, 10), '\n')
	}
	for name, value := range mq.Entries(h.Properties) {
		dst = append(append(dst, name...), ':')
		switch value.Type {
		case mq.Null:
			dst = dst[:len(dst)-len(name)-1]
		case mq.String:
			dst = appendEscaped(dst, value.Data)
		case mq.Char:
			dst = appendEscaped(dst, value.AppendText(nil))
		default:
			dst = append(value.AppendText(dst), '\n')
		}
	}
	return dst
}

// ReadHeader decodes the Head of a received message. Every line is also given as a property, of which
// the first with a name counts. They go into the free space of room, whose rest it returns.
func ReadHeader(head []byte, h *mq.Header, room []byte) []byte {
	const growth = 256
	*h = mq.Header{Priority: mq.NoPriority}
	properties := mq.Reserve(room, len(head)+growth)
	var priority, expires, timestamp, persistent, redelivered []byte
	for name, value := range (&Frame{Head: head}).Headers() {
		properties = mq.AppendEntry(properties, name[:min(len(name), math.MaxUint16)], mq.Value{Type: mq.String, Data: value})
		var field *[]byte
		switch string(name) {
		case frame.Destination:
			field = &h.Destination
		case frame.MessageId:
			field = &h.ID
		case ReplyToHeader:
			field = &h.ReplyTo
		case CorrelationIDHeader:
			field = &h.CorrelationID
		case mq.GroupIDProperty:
			field = &h.GroupID
		case TypeHeader:
			field = &h.Type
		case PriorityHeader:
			field = &priority
		case ExpiresHeader:
			field = &expires
		case TimestampHeader:
			field = &timestamp
		case PersistentHeader:
			field = &persistent
		case RedeliveredHeader:
			field = &redelivered
		}
		if field != nil && *field == nil {
			*field = value
		}
	}
	h.Properties, h.Persistent, h.Redelivered = properties, string(persistent) == "true", string(redelivered) == "true"
	h.Expires, h.Timestamp, h.Priority = numberOr(expires, 0), numberOr(timestamp, 0), int16(numberOr(priority, mq.NoPriority))
	return properties[len(properties):]
}

func numberOr(text []byte, otherwise int64) int64 {
	if text == nil {
		return otherwise
	}
	n, err := schema.ParseLong(text)
	if err != nil {
		return otherwise
	}
	return n
}

// AppendID appends a received message's id and destination, unless that is no JMS message id. RabbitMQ's starts anew
// with each delivery.
func AppendID(dst, head []byte) []byte {
	f := Frame{Head: head}
	if id, _ := f.Header(frame.MessageId); bytes.HasPrefix(id, []byte("ID:")) {
		destination, _ := f.Header(frame.Destination)
		dst = append(append(dst, id...), destination...)
	}
	return dst
}

// AppendHeader appends one header line. The name must need no escaping.
func AppendHeader(dst []byte, name string, value []byte) []byte {
	return appendEscaped(append(append(dst, name...), ':'), value)
}

// appendEscaped appends a value, and ends its line.
func appendEscaped(dst, value []byte) []byte {
	for _, b := range value {
		switch b {
		case '\\':
			dst = append(dst, `\\`...)
		case ':':
			dst = append(dst, `\c`...)
		case '\n':
			dst = append(dst, `\n`...)
		case '\r':
			dst = append(dst, `\r`...)
		default:
			dst = append(dst, b)
		}
	}
	return append(dst, '\n')
}

// unescape undoes AppendHeader, and copies only if it must.
func unescape(value []byte) []byte {
	if bytes.IndexByte(value, '\\') < 0 {
		return value
	}
	plain := make([]byte, 0, len(value))
	for i := 0; i < len(value); i++ {
		b := value[i]
		if b == '\\' && i+1 < len(value) {
			if code := bytes.IndexByte([]byte(`\cnr`), value[i+1]); code >= 0 {
				b = "\\:\n\r"[code]
				i++
			}
		}
		plain = append(plain, b)
	}
	return plain
}
