package jms

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// The STOMP headers that brokers map to the fields of a JMS message.
const (
	destinationHeader   = "destination"
	messageIDHeader     = "message-id"
	timestampHeader     = "timestamp"
	redeliveredHeader   = "redelivered"
	persistentHeader    = "persistent"
	expiresHeader       = "expires"
	priorityHeader      = "priority"
	correlationIDHeader = "correlation-id"
	replyToHeader       = "reply-to"
	typeHeader          = "type"
	groupIDHeader       = "JMSXGroupID"
)

// ActiveMQ hangs up on a header line over 10 KiB or a frame with over 1,000 of them. These leave room for our own.
const (
	maxHeaderName  = 200
	maxHeaderValue = 10_000
	maxProperties  = 900
)

// reserved returns what to use in place of a header that is not an ordinary property, or "" if it is one.
func reserved(name string) string {
	switch name {
	case destinationHeader, "JMSDestination":
		return "queue or topic"
	case persistentHeader, "JMSDeliveryMode":
		return "delivery"
	case expiresHeader, "JMSExpiration":
		return "ttl"
	case priorityHeader, "JMSPriority":
		return "priority"
	case replyToHeader, "JMSReplyTo":
		return "reply_to"
	case "content-length", "amq-msg-type":
		return "body"
	case messageIDHeader, timestampHeader, redeliveredHeader, "subscription", "ack", "receipt", "transaction", "transformation",
		"JMSMessageID", "JMSTimestamp", "JMSRedelivered", "JMSXDeliveryCount", "JMSXUserID":
		return "another name"
	}
	return ""
}

func checkPropertyName(name string) error {
	if instead := reserved(name); instead != "" {
		return fmt.Errorf("header %q belongs to the protocol; use %s", name, instead)
	}
	// ActiveMQ does not unescape names.
	odd := func(r rune) bool { return r == ':' || r == '\\' || r > 0xFFFF || unicode.IsControl(r) }
	if name == "" || len(name) > maxHeaderName || strings.ContainsFunc(name, odd) {
		return fmt.Errorf("%s cannot name a header: a name has 1 to %d bytes, and no colon, backslash, line break or emoji", schema.Quote([]byte(name)), maxHeaderName)
	}
	return nil
}

// checkHeaderValue refuses what would not arrive as it was sent.
func checkHeaderValue(value []byte) error {
	for _, b := range value {
		switch {
		case b == '\n' || b == '\r' || b == 0:
			return fmt.Errorf("%s has a line break or NUL, which a header cannot hold", schema.Quote(value))
		case b >= 0xF0:
			return fmt.Errorf("%s has an emoji or other character above U+FFFF, which ActiveMQ garbles in a header", schema.Quote(value))
		}
	}
	return checkHeaderLength(value)
}

func checkHeaderLength(value []byte) error {
	if len(value) <= maxHeaderValue/2 || len(stomp.AppendHeader(nil, "", value)) <= maxHeaderValue+len(":\n") {
		return nil
	}
	return fmt.Errorf("a header of %d bytes is over the limit of %d, in which a colon or backslash counts twice", len(value), maxHeaderValue)
}

// checkHeader adds the rules of the headers that ActiveMQ reads as numbers, and hangs up on if they are not.
func checkHeader(name string, value []byte) error {
	switch name {
	case priorityHeader:
		if len(value) != 1 || value[0] < '0' || value[0] > '9' {
			return fmt.Errorf("priority is %s, but must be from 0 to 9", schema.Quote(value))
		}
	case "JMSXGroupSeq":
		if _, err := strconv.ParseInt(string(value), 10, 32); err != nil {
			return fmt.Errorf("JMSXGroupSeq is %s, but must be a whole number", schema.Quote(value))
		}
	}
	if err := checkHeaderValue(value); err != nil {
		return fmt.Errorf("header %s: %w", name, err)
	}
	return nil
}

// rowHeader is a header whose value differs between rows.
type rowHeader struct {
	name string
	fill func(arrow.Record) (schema.Texts, []schema.RowError)
}

// headers makes the header lines of a sink's messages.
type headers struct {
	fixed  []byte
	perRow []rowHeader
	names  map[string]bool
	uses   *schema.Used
}

// claim notes a header, and returns false after reporting that it is set twice.
func (h *headers) claim(p *components.Plan, key, name string) bool {
	if h.names[name] {
		p.Fault(key, "header %q is set twice", name)
		return false
	}
	h.names[name] = true
	return true
}

func (h *headers) add(p *components.Plan, key, name string, template *components.Template) {
	if template == nil || !h.claim(p, key, name) || !template.Compile(p) {
		return
	}
	text := []byte(template.Pattern(func(bool) string { return "1" }))
	if err := checkHeader(name, text); err != nil {
		p.Fault(key, "%w", err)
	}
	if template.Fixed() {
		h.fixed = stomp.AppendHeader(h.fixed, name, text)
		return
	}
	h.uses = h.uses.Union(template.Uses())
	h.perRow = append(h.perRow, rowHeader{name, func(record arrow.Record) (schema.Texts, []schema.RowError) {
		return template.Fill(record, nil, nil)
	}})
}

func (h *headers) addDestination(p *components.Plan, key, name string, to *destination) {
	if to.template == nil || !h.claim(p, key, name) {
		return
	}
	to.plan(p, key)
	if to.template.Fixed() {
		h.fixed = stomp.AppendHeader(h.fixed, name, []byte(to.directory.path(to.kind, to.template.Pattern(nil))))
		return
	}
	h.uses = h.uses.Union(to.template.Uses())
	h.perRow = append(h.perRow, rowHeader{name, to.fill})
}

// filledHeaders has the headers of one batch.
type filledHeaders struct {
	*headers
	values []schema.Texts
	faults []map[int]error
}

func (h *headers) fill(record arrow.Record) filledHeaders {
	filled := filledHeaders{h, make([]schema.Texts, len(h.perRow)), make([]map[int]error, len(h.perRow))}
	for i, header := range h.perRow {
		var failed []schema.RowError
		filled.values[i], failed = header.fill(record)
		filled.faults[i] = make(map[int]error, len(failed))
		for _, failure := range failed {
			filled.faults[i][failure.Row] = failure.Err
		}
	}
	return filled
}

// appendRow appends one row's header lines. A null leaves its header out, unless that is the destination.
func (f filledHeaders) appendRow(dst []byte, row int) ([]byte, error) {
	for i, header := range f.perRow {
		err := f.faults[i][row]
		if err == nil {
			err = checkHeader(header.name, f.values[i].At(row))
		}
		if err == nil {
			dst = stomp.AppendHeader(dst, header.name, f.values[i].At(row))
		} else if header.name == destinationHeader || !errors.As(err, new(components.NullValueError)) {
			return dst, err
		}
	}
	return append(dst, f.fixed...), nil
}

// appendCarried appends a header of a raw message. Unlike a template's value it may span
// lines, as a property that Java set can; escaped, a line feed adds no header.
func appendCarried(dst []byte, name string, value []byte) ([]byte, error) {
	checked := value
	if bytes.IndexByte(value, '\n') >= 0 {
		checked = bytes.ReplaceAll(value, []byte{'\n'}, []byte(`\`)) // as long, once escaped
	}
	if err := checkHeader(name, checked); err != nil {
		return dst, err
	}
	return stomp.AppendHeader(dst, name, value), nil
}
