package jms

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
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
	Body          string                              `yaml:"body" enum:"text,bytes,map" doc:"Whether to send a TextMessage, a BytesMessage, or the columns as a MapMessage, which needs OpenWire. Unless it is given, text is sent as text and binary data as bytes."`
	Headers       components.Map[components.Template] `yaml:"headers" doc:"String properties of each message. {{EXPR}} is filled in for each row, and a null leaves the property out."`
	Properties    components.Map[components.Expr]     `yaml:"properties" list:"true" doc:"Properties of each message that keep the type of their expression, so that selectors can compare numbers. A null leaves the property out. They need OpenWire."`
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

// bodies makes one batch's messages. Those that carry no header of their own leave it nil.
type bodies func(record arrow.Record) ([]message, []schema.RowError)

// message is an outgoing message and the rows in it, from row up to end.
type message struct {
	mq.Outgoing
	row, end int
}

// Plan checks the destination, the headers and the columns that the mode needs.
func (o *Output) Plan(p *components.Plan) {
	o.planHeaders(p)
	if o.Mode != "" && p.Given("format") {
		p.Fault("format", "format has no effect with mode: %s, which sends a column as it is; remove one of them", o.Mode)
	}
	switch {
	case o.Body == mapBody:
		o.planMap(p)
	case o.Mode == contentMode:
		o.planContent(p)
	case o.Mode == rawMode:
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
	over := o.Connection.protocol
	h.names, h.uses = map[string]bool{}, new(schema.Used)
	h.fixed = draft{protocol: over, Header: mq.Header{Priority: mq.NoPriority, Persistent: o.Delivery == "persistent"}}
	if chooseKind(p, o.Queue != nil, o.Topic != nil) != "" {
		kind, template := o.target()
		h.addDestination(p, kind, destinationField, &destination{template: template, kind: kind, connection: o.Connection})
	}
	h.names[persistentField], h.names[expiresField] = p.Given("delivery"), p.Given("ttl")
	h.addDestination(p, "reply_to", replyToField, &destination{template: o.ReplyTo, kind: queueKind, connection: o.Connection, anyKind: true})
	h.add(p, "priority", priorityField, o.Priority)
	h.add(p, "correlation_id", correlationIDField, o.CorrelationID)
	h.add(p, "group_id", groupIDField, o.GroupID)
	h.add(p, "jms_type", typeField, o.JMSType)
	if len(o.Headers) > maxProperties && over == overSTOMP {
		p.Fault("headers", "a message can have %d headers at most", maxProperties)
	}
	if len(o.Properties) > 0 && over == overSTOMP {
		p.Fault("properties", "STOMP carries only text, for which there is headers; a typed property %s", needsOpenWire)
	}
	named := func(key, name string) bool {
		err := over.checkPropertyName(name)
		if err != nil {
			p.Fault(key, "%w", err)
		}
		return err == nil
	}
	for i, header := range o.Headers {
		if key := "headers." + header.Key; named(key, header.Key) {
			h.add(p, key, over.fieldName(header.Key), &o.Headers[i].Value)
		}
	}
	for i, property := range o.Properties {
		if key := "properties." + property.Key; named(key, property.Key) {
			h.addTyped(p, key, property.Key, &o.Properties[i].Value)
		}
	}
}

const mapBody = "map"

func (o *Output) planMap(p *components.Plan) {
	switch {
	case o.Connection.protocol == overSTOMP:
		p.Fault("body", "body: map %s", needsOpenWire)
	case o.Mode != "" || p.Given("format"):
		p.Fault("body", "body: map sends the columns themselves, so it goes with neither mode nor format")
	}
	for _, field := range p.Input.Fields() {
		if err := checkEntryName(field.Name); err != nil {
			p.Fault("body", "%w", err)
		}
		if id := field.Type.ID(); id == arrow.LIST || id == arrow.STRUCT {
			p.Fault("body", "a MapMessage holds only plain values, but %s is %s; flatten it, or make text of it with to_json",
				field.Name, schema.TypeName(field.Type))
		}
	}
	names := schema.Names(p.Input.Fields())
	o.bodies = func(record arrow.Record) ([]message, []schema.RowError) {
		messages := make([]message, record.NumRows())
		var values draft
		var body []byte
		for row := range messages {
			body = mq.Reserve(body, 2*len(body))
			for i, column := range record.Columns() {
				body = mq.AppendEntry(body, names[i], values.valueAt(column, row))
			}
			messages[row] = message{mq.Outgoing{Body: body, Kind: mq.Map}, row, row + 1}
		}
		return messages, nil
	}
}

func textOrBytes(text bool) mq.Kind {
	if text {
		return mq.Text
	}
	return mq.Bytes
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
			messages[i] = message{mq.Outgoing{Body: encoded.At(i), Kind: textOrBytes(text)}, int(row), int(record.NumRows())}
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
				messages = append(messages, message{mq.Outgoing{Body: contents.At(row), Kind: textOrBytes(text)}, row, row + 1})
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
	return len(o.headers.perRow) > 0 && o.headers.perRow[0].name == destinationField
}

// Stage makes the messages of a batch.
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	made, failed := o.bodies(batch.Record)
	filled := o.headers.fill(batch.Record)
	defer filled.release()
	fixed := o.headers.fixed.Header // the batch's own copy, whose time to live is set as it is sent
	var perRow []mq.Header
	if len(filled) > 0 {
		perRow = make([]mq.Header, len(made))
	}
	next := &draft{protocol: o.Connection.protocol}
	messages := made[:0]
	for i, m := range made {
		m.Header = cmp.Or(m.Header, &fixed)
		err := o.finishBody(&m)
		if err == nil && len(filled) > 0 {
			next.start(m.Header)
			err = filled.setRow(next, m.row)
			perRow[i], m.Header = next.Header, &perRow[i]
		}
		if err == nil && m.Size() > schema.MaxRecordBytes+maxHeaderBytes {
			err = mq.ErrOversize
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
	if to := o.transferOf(batch); to != nil {
		return components.Delivery{Commit: func(ctx context.Context, conn components.Conn, out *components.Output) error {
			return to.take(ctx, d, conn.(mq.Session), out)
		}}, nil
	}
	return components.Delivery{Send: d.send, Commit: d.commit}, nil
}

// maxHeaderBytes is what a message may have beyond the largest body, so that jms_input can read whatever is sent.
const maxHeaderBytes = 8 << 20

func (o *Output) finishBody(m *message) error {
	switch {
	case len(m.Body) > schema.MaxRecordBytes:
		return mq.ErrOversize
	case o.Body == "" || o.Body == mapBody:
		return nil
	case m.Kind == mq.Map || m.Kind == mq.Stream:
		m.Body = mq.AppendJSON(nil, m.Body, m.Kind == mq.Map)
	}
	if o.Body == "text" && m.Kind != mq.Text {
		if err := schema.CheckUTF8(m.Body); err != nil {
			return fmt.Errorf("body: text needs text: %w", err)
		}
	}
	m.Kind = textOrBytes(o.Body == "text")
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
