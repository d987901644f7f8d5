package nats

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// message is what any of the three transports delivered. Core NATS leaves the numbers zero.
type message struct {
	*nats.Msg
	sequence uint64
	// from is the lowest sequence such that nothing between it and this message awaits any reader.
	from uint64
	time int64 // when the server stored it, in nanoseconds
	// waiting is how many messages the consumer had yet to deliver after this one.
	waiting uint64
	lost    uint64 // see puller.skipTo
}

func bySequence(a, b message) int { return cmp.Compare(a.sequence, b.sequence) }

func (m message) Body() []byte { return m.Data }

func (m message) Place() string {
	if m.sequence == 0 {
		return m.Subject
	}
	return fmt.Sprintf("%s, sequence %d", m.Subject, m.sequence)
}

// AppendID adds the time too, because a stream that is made again uses the same sequences.
func (m message) AppendID(dst []byte) []byte {
	if m.sequence == 0 {
		return dst
	}
	dst = strconv.AppendUint(dst, m.sequence, 10)
	return strconv.AppendInt(append(dst, '.'), m.time, 32)
}

// memory estimates what a message takes while it waits.
func (m message) memory() int {
	size := 200 + len(m.Subject) + len(m.Reply) + len(m.Data)
	for name, values := range m.Header {
		size += 200
		for _, value := range values {
			size += 2 * (len(name) + len(value))
		}
	}
	return size
}

// item returns a piece of metadata, if the input's transport has it.
func (in *Input) item(name string) (components.Item[message], error) {
	item := components.Item[message]{Type: schema.String}
	streaming := in.Connection.streaming()
	stored := streaming || in.Stream != ""
	header, isHeader := strings.CutPrefix(name, "header.")
	switch {
	case name == "subject":
		item.Append = func(column *schema.Builder, m message) { column.AppendString(m.Subject) }
	case name == "reply" && stored:
		return item, fmt.Errorf("only core NATS keeps a message's %s subject", name)
	case name == "reply":
		item.Append = func(column *schema.Builder, m message) {
			if m.Reply == "" {
				column.AppendNull()
			} else {
				column.AppendString(m.Reply)
			}
		}
	case (name == "sequence" || name == "time") && !stored:
		return item, fmt.Errorf("core NATS messages have no %s; JetStream and NATS Streaming messages do", name)
	case name == "sequence":
		item.Type = schema.Long
		item.Append = func(column *schema.Builder, m message) { column.Int64s = append(column.Int64s, int64(m.sequence)) }
	case name == "time":
		item.Type = schema.Timestamp
		item.Append = func(column *schema.Builder, m message) {
			if m.time == 0 { // a replayed reject may not have kept it
				column.AppendNull()
			} else {
				column.Int64s = append(column.Int64s, m.time/1000)
			}
		}
	case isHeader && streaming:
		return item, fmt.Errorf("NATS Streaming messages have no headers, so no %s", name)
	case isHeader:
		item.Append = func(column *schema.Builder, m message) { appendHeader(column, m.Header, header) }
	default:
		return item, schema.Unknown("metadata item", name, []string{"subject", "reply", "sequence", "time", "header.NAME"})
	}
	return item, nil
}

// appendHeader finds a header by its exact name, else ignoring case, and joins repeated values with commas.
func appendHeader(column *schema.Builder, headers nats.Header, name string) {
	values := headers[name]
	if values == nil {
		for other, found := range headers {
			if strings.EqualFold(other, name) {
				values = found
			}
		}
	}
	if values == nil {
		column.AppendNull()
		return
	}
	column.AppendString(strings.ToValidUTF8(strings.Join(values, ", "), "\uFFFD"))
}
