package jms

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// received is a message as the executor sees it.
type received struct{ *stomp.Incoming }

func (m received) Body() []byte { return m.Frame.Body }

func (m received) Place() string {
	destination, _ := m.Header(destinationHeader)
	id, _ := m.Header(messageIDHeader)
	return fmt.Sprintf("%s %s", destination, id)
}

// AppendID gives nothing unless the id is a JMS message id. RabbitMQ's starts anew with each delivery.
func (m received) AppendID(dst []byte) []byte {
	if id, _ := m.Header(messageIDHeader); bytes.HasPrefix(id, []byte("ID:")) {
		// A message sent to several destinations has the same id in each.
		destination, _ := m.Header(destinationHeader)
		dst = append(append(dst, id...), destination...)
	}
	return dst
}

type item = components.Item[received]

// metadataItem finds an item by the name that `metadata` gives.
func metadataItem(name string) (item, error) {
	if header, ok := strings.CutPrefix(name, "header."); ok && header != "" {
		return headerItem(header, schema.String), nil
	}
	var names []string
	for _, field := range jmsFields() {
		if field.name == name {
			return headerItem(field.header, field.kind), nil
		}
		names = append(names, field.name)
	}
	return item{}, schema.Unknown("metadata item", name, append(names, "header.NAME"))
}

func headerItem(header string, kind arrow.DataType) item {
	return item{Type: kind, Append: func(column *schema.Builder, m received) {
		value, found := m.Header(header)
		appendHeaderValue(column, value, found)
	}}
}

// appendHeaderValue adds a header as the column's type. An absent flag is false, and a time of zero is none.
func appendHeaderValue(column *schema.Builder, value []byte, found bool) {
	switch kind := column.Type.ID(); {
	case kind == arrow.BOOL:
		column.Bools = append(column.Bools, string(value) == "true")
	case !found:
		column.AppendNull()
	case kind == arrow.TIMESTAMP:
		if millis, err := schema.ParseLong(value); err == nil && millis > 0 && millis <= math.MaxInt64/1000 {
			column.Int64s = append(column.Int64s, millis*1000)
		} else {
			column.AppendNull()
		}
	case column.AppendParsed(value, nil) != nil:
		column.AppendNull()
	}
}

// contentItem is the body as text.
func contentItem() item {
	return item{Type: schema.String, Append: func(column *schema.Builder, m received) { column.AppendBytes(m.Body()) }}
}

// rawItem is the whole message, with the rawFields in their order.
func rawItem() item {
	const firstHeader = 2 // after text and bytes
	fields := jmsFields()
	places := make(map[string]int, len(fields))
	for i, field := range fields {
		places[field.header] = firstHeader + i
	}
	return item{Type: arrow.StructOf(rawFields()...), Append: func(column *schema.Builder, m received) {
		row := column.Len()
		body, other := column.Children[0], column.Children[1]
		if m.Kind == stomp.Bytes {
			body, other = other, body
		}
		body.AppendBytes(m.Body())
		other.AppendNull()

		properties := column.Children[firstHeader+len(fields)]
		for name, value := range m.Headers() {
			if at, known := places[string(name)]; known && column.Children[at].Len() == row {
				appendHeaderValue(column.Children[at], value, true)
			} else if !known && reserved(string(name)) == "" {
				property := properties.Children[0]
				property.Children[0].AppendBytes(name)
				property.Children[1].AppendBytes(value)
				property.EndStruct()
			}
		}
		properties.EndList()
		for _, field := range column.Children {
			if field.Len() == row {
				appendHeaderValue(field, nil, false)
			}
		}
		column.EndStruct()
	}}
}

var errHollow = errors.New("the message came without a body, as a MapMessage, ObjectMessage, StreamMessage or empty TextMessage does over STOMP; " +
	"the broker keeps a persistent one, and the reject has its headers. Have the sender use a TextMessage or BytesMessage")

// unfit returns why a message can give no row in a mode, or nil.
func unfit(m *stomp.Incoming, mode string, readsHeaders bool) error {
	if m.Kind == stomp.Hollow {
		return errHollow
	}
	if mode == contentMode || mode == rawMode && m.Kind == stomp.Text {
		if err := schema.CheckUTF8(m.Body); err != nil {
			return fmt.Errorf("the body: %w; format: raw reads it as bytes", err)
		}
	}
	if readsHeaders {
		if err := schema.CheckUTF8(m.Head); err != nil {
			return fmt.Errorf("a header: %w", err)
		}
	}
	return nil
}
