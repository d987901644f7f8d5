package jms

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// Output sends rows to a queue or topic.
type Output struct {
	Connection    *Connection                         `yaml:"connection" required:"true" doc:"The jms connection."`
	Queue         *components.Template                `yaml:"queue" doc:"The queue to send to. {{EXPR}} is filled in for each row."`
	Topic         *components.Template                `yaml:"topic" doc:"The topic to send to, in place of a queue."`
	Delivery      string                              `yaml:"delivery" default:"persistent" enum:"persistent,non_persistent" doc:"Whether the broker stores messages on disk. A raw message keeps its own mode unless this is given."`
	Mode          string                              `yaml:"mode" enum:"content,raw" doc:"content sends the column messageContent as the body, and raw the struct column message with its headers. Without a mode the row is sent in format."`
	Format        components.Format                   `yaml:"format" doc:"How a row becomes a body."`
	Body          string                              `yaml:"body" enum:"text,bytes" doc:"Whether to send a TextMessage or a BytesMessage. Unless it is given, text is sent as text and binary data as bytes."`
	Headers       components.Map[components.Template] `yaml:"headers" doc:"String properties of each message. {{EXPR}} is filled in for each row, and a null leaves the property out."`
	Priority      *components.Template                `yaml:"priority" doc:"JMSPriority, from 0 to 9, or {{EXPR}}."`
	TTL           time.Duration                       `yaml:"ttl" min:"0s" doc:"How long after sending a message expires. 0s is never."`
	CorrelationID *components.Template                `yaml:"correlation_id" doc:"JMSCorrelationID, which may hold {{EXPR}}."`
	ReplyTo       *components.Template                `yaml:"reply_to" doc:"JMSReplyTo: the name of a queue, or /topic/NAME. It may hold {{EXPR}}."`
	GroupID       *components.Template                `yaml:"group_id" doc:"JMSXGroupID, which may hold {{EXPR}}. The broker gives all messages of a group to one consumer."`
	JMSType       *components.Template                `yaml:"jms_type" doc:"JMSType, which may hold {{EXPR}}."`

	headers headers
	bodies  bodies
	uses    *schema.Used
	lessons lessons
	lookups queueLookups
}

// bodies makes one batch's messages, with any headers that they carry themselves.
type bodies func(record arrow.Record) ([]message, []schema.RowError)

// message is an outgoing message and the rows in it, from row up to end.
type message struct {
	stomp.Outgoing
	row, end int
}

// Plan checks the destination, the headers and the columns that the mode needs.
func (o *Output) Plan(p *components.Plan) {
	o.planHeaders(p)
	if o.Mode != "" && p.Given("format") {
		p.Fault("format", "format has no effect with mode: %s, which sends a column as it is; remove one of them", o.Mode)
	}
	switch o.Mode {
	case contentMode:
		o.planContent(p)
	case rawMode:
		o.planRaw(p)
	default:
		o.planFormat(p)
	}
}

func (o *Output) target() (kind string, template *components.Template) {
	if o.Queue != nil {
		return queueKind, o.Queue
	}
	return topicKind, o.Topic
}

func (o *Output) planHeaders(p *components.Plan) {
	h := &o.headers
	h.names, h.uses = map[string]bool{}, new(schema.Used)
	if chooseKind(p, o.Queue != nil, o.Topic != nil) != "" {
		kind, template := o.target()
		h.addDestination(p, kind, destinationHeader, &destination{template, kind, o.Connection.directory})
	}
	if o.Mode != rawMode || p.Given("delivery") {
		h.names[persistentHeader] = true
		if o.Delivery == "persistent" {
			h.fixed = stomp.AppendHeader(h.fixed, persistentHeader, []byte("true"))
		}
	}
	h.names[expiresHeader] = p.Given("ttl")
	h.addDestination(p, "reply_to", replyToHeader, &destination{o.ReplyTo, queueKind, o.Connection.directory})
	h.add(p, "priority", priorityHeader, o.Priority)
	h.add(p, "correlation_id", correlationIDHeader, o.CorrelationID)
	h.add(p, "group_id", groupIDHeader, o.GroupID)
	h.add(p, "jms_type", typeHeader, o.JMSType)
	if len(o.Headers) > maxProperties {
		p.Fault("headers", "a message can have %d headers at most", maxProperties)
	}
	for i := range o.Headers {
		header := &o.Headers[i]
		if err := checkPropertyName(header.Key); err != nil {
			p.Fault("headers."+header.Key, "%w", err)
			continue
		}
		h.add(p, "headers."+header.Key, header.Key, &header.Value)
	}
}

func (o *Output) planFormat(p *components.Plan) {
	encoder := o.Format.PlanEncoder(p)
	// The raw format sends a column as it is, so the column says what it holds.
	text := !o.Format.Binary() || o.Format.Traits().Verbatim && holdsText(p.Input)
	if o.Format.Traits().ManyRows && len(o.headers.perRow) > 0 {
		p.Fault("format", "format %s puts many rows in one message, so its destination and headers cannot depend on a row", o.Format.Type)
	}
	o.bodies = func(record arrow.Record) ([]message, []schema.RowError) {
		encoded := components.Messages{Limit: batchMessageBytes}
		failed := encoder.Encode(record, &encoded)
		messages := make([]message, len(encoded.Ends))
		for i, row := range encoded.Rows {
			messages[i] = message{stomp.Outgoing{Body: encoded.At(i), Text: text}, int(row), int(record.NumRows())}
			if i > 0 {
				messages[i-1].end = int(row)
			}
		}
		return messages, failed
	}
}

func holdsText(columns *arrow.Schema) bool {
	at, _ := schema.Find(columns.Fields(), "payload")
	return columns.Field(max(at, 0)).Type.ID() == arrow.STRING
}

func (o *Output) planContent(p *components.Plan) {
	at, err := schema.Find(p.Input.Fields(), contentColumn)
	if err != nil {
		p.Fault("mode", "mode: content sends the column %s, which a map or serialize can make: %w", contentColumn, err)
		return
	}
	field := p.Input.Field(at)
	text := field.Type.ID() == arrow.STRING
	if !text && field.Type.ID() != arrow.BINARY {
		p.Fault("mode", "%s is %s, but must be string or bytes; cast it, or use serialize", field.Name, schema.TypeName(field.Type))
		return
	}
	o.uses = schema.UsePath(field.Name)
	errNull := fmt.Errorf("%s is null, so there is no message to send", field.Name)
	o.bodies = func(record arrow.Record) (messages []message, failed []schema.RowError) {
		column := record.Column(at)
		contents := schema.TextsOf(column)
		messages = make([]message, 0, column.Len())
		for row := range column.Len() {
			if column.IsNull(row) {
				failed = append(failed, schema.RowError{Row: row, Err: errNull})
			} else {
				messages = append(messages, message{stomp.Outgoing{Body: contents.At(row), Text: text}, row, row + 1})
			}
		}
		return messages, failed
	}
}

// Prune asks only for the columns that go into a message.
func (o *Output) Prune(func(string) *schema.Used) *schema.Used { return o.uses.Union(o.headers.uses) }

// Open contacts no broker: the executor tries the connection.
func (o *Output) Open(_ context.Context, run *components.Run) error {
	o.lookups.connection, o.lookups.log = o.Connection, run.Log
	return nil
}

func (o *Output) rowsChooseDestination() bool {
	return len(o.headers.perRow) > 0 && o.headers.perRow[0].name == destinationHeader
}

// Stage makes the messages of a batch.
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	made, failed := o.bodies(batch.Record)
	filled := o.headers.fill(batch.Record)
	var heads []byte
	messages := made[:0]
	for _, m := range made {
		err := o.finishBody(&m)
		if err == nil && len(filled.perRow) == 0 && len(m.Head) == 0 {
			m.Head = filled.fixed
		} else if err == nil {
			heads = reserve(heads)
			start := len(heads)
			heads, err = filled.appendRow(heads, m.row)
			heads = append(heads, m.Head...)
			m.Head = heads[start:]
		}
		if err != nil {
			failed = m.fail(failed, err)
			continue
		}
		messages = append(messages, m)
	}
	out.Reject(batch, failed...)
	if len(messages) == 0 {
		return components.Delivery{}, nil
	}
	d := &delivery{sink: o, batch: batch, messages: messages}
	return components.Delivery{Send: d.send, Commit: d.commit}, nil
}

// reserve starts a new block when one is nearly full, so that the heads in it are not copied as it grows.
func reserve(heads []byte) []byte {
	const block, head = 32 << 10, 1 << 10
	if cap(heads)-len(heads) < head {
		return make([]byte, 0, block)
	}
	return heads
}

func (o *Output) finishBody(m *message) error {
	if len(m.Body) > schema.MaxRecordBytes {
		return stomp.ErrOversize
	}
	if o.Body == "text" && !m.Text {
		if err := schema.CheckUTF8(m.Body); err != nil {
			return fmt.Errorf("body: text needs text: %w", err)
		}
	}
	if o.Body != "" {
		m.Text = o.Body == "text"
	}
	return nil
}

// fail adds the message's rows to failed.
func (m *message) fail(failed []schema.RowError, err error) []schema.RowError {
	for row := m.row; row < m.end; row++ {
		failed = append(failed, schema.RowError{Row: row, Err: err})
	}
	return failed
}

// Close leaves it to the pools to close the connections, and with them any open transaction.
func (o *Output) Close(ctx context.Context) error { return o.lookups.finish(ctx) }
