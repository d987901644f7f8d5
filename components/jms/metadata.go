package jms

import (
	"math"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// received is a message that gives a row. Its header is nil unless the job reads one.
type received struct {
	*mq.Incoming
	header *mq.Header
	// content is the body, or JSON for that of a Map or Stream message.
	content []byte
}

type item = components.Item[received]

// headerItem is a field of every JMS message: an item of metadata, and a field of a raw message.
type headerItem struct {
	name, field string
	kind        arrow.DataType
	// carried says that a sender sets it. The broker sets the others anew.
	carried bool
}

var headerItems = []headerItem{
	{"destination", destinationField, schema.String, false},
	{"message_id", messageIDField, schema.String, false},
	{"timestamp", timestampField, schema.Timestamp, false},
	{"redelivered", redeliveredField, schema.Boolean, false},
	{"persistent", persistentField, schema.Boolean, true},
	{"priority", priorityField, schema.Int, true},
	{"expires", expiresField, schema.Timestamp, true},
	{"correlation_id", correlationIDField, schema.String, true},
	{"reply_to", replyToField, schema.String, true},
	{"group_id", groupIDField, schema.String, true},
	{"jms_type", typeField, schema.String, true},
}

func (i headerItem) append(column *schema.Builder, h *mq.Header) {
	switch i.field {
	case messageIDField:
		appendOptional(column, h.ID)
	case timestampField:
		appendMillis(column, h.Timestamp)
	case expiresField:
		appendMillis(column, h.Expires)
	case redeliveredField:
		column.Bools = append(column.Bools, h.Redelivered)
	case persistentField:
		column.Bools = append(column.Bools, h.Persistent)
	case priorityField:
		if h.Priority == mq.NoPriority {
			column.AppendNull()
		} else {
			column.Int32s = append(column.Int32s, int32(h.Priority))
		}
	default:
		appendOptional(column, *textOf(h, i.field))
	}
}

func appendOptional(column *schema.Builder, text []byte) {
	if text == nil {
		column.AppendNull()
	} else {
		column.AppendBytes(text)
	}
}

// appendMillis adds a time, of which zero is none.
func appendMillis(column *schema.Builder, millis int64) {
	if millis > 0 && millis <= math.MaxInt64/1000 {
		column.Int64s = append(column.Int64s, millis*1000)
	} else {
		column.AppendNull()
	}
}

func appendValueText(column *schema.Builder, value mq.Value) {
	if value.Type == mq.Null {
		column.AppendNull()
		return
	}
	column.Data = value.AppendText(column.Data)
	column.EndText()
}

// metadataItem finds an item by the name that `metadata` gives.
func metadataItem(name string) (item, error) {
	property, isProperty := strings.CutPrefix(name, "header.")
	var names []string
	for _, header := range headerItems {
		if header.name == name || isProperty && header.field == property && header.kind == schema.String {
			return item{Type: header.kind, Append: func(column *schema.Builder, m received) { header.append(column, m.header) }}, nil
		}
		names = append(names, header.name)
	}
	switch {
	case isProperty && property != "":
		return item{Type: schema.String, Append: func(column *schema.Builder, m received) {
			appendValueText(column, mq.Lookup(m.header.Properties, property))
		}}, nil
	case name == kindPart:
		return item{Type: schema.String, Append: func(column *schema.Builder, m received) {
			column.AppendString(mq.KindNames[m.Kind])
		}}, nil
	}
	return item{}, schema.Unknown("metadata item", name, append(names, kindPart, "header.NAME"))
}

// contentItem is the body as text.
func contentItem() item {
	return item{Type: schema.String, Append: func(column *schema.Builder, m received) {
		if m.Kind == mq.Empty {
			column.AppendNull()
		} else {
			column.AppendBytes(m.content)
		}
	}}
}
