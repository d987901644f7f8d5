package jms

import (
	"context"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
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
	outbox.Selection

	headers headers
	bodies  bodies
	uses    *schema.Used
	limits  brokerLimits
	lookups queueLookups
}

// Plan checks the destination, the headers and the columns that the mode needs.
func (o *Output) Plan(p *components.Plan) {
	o.planHeaders(p)
	for _, key := range []string{"format", "columns", "drop"} {
		if o.Mode != "" && p.Given(key) {
			p.Fault(key, "%s has no effect with mode: %s, which sends a column as it is; remove one of them", key, o.Mode)
		}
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
	replyTo := &destination{template: o.ReplyTo, kind: queueKind, connection: o.Connection, anyKind: true}
	h.addDestination(p, "reply_to", replyToField, replyTo)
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
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	d := &delivery{sink: o, box: messageBox{Batch: batch, Messages: make([]message, 0, batch.Len())}}
	o.bodies(&d.box, o.headers.forRows(&d.box))
	d.box.RejectWhere(o.finish)
	if to := o.transferOf(batch); to != nil {
		return components.Delivery{Commit: func(ctx context.Context, conn components.Conn, out *components.Output) error {
			return to.take(ctx, d, conn.(mq.Session), out)
		}}, nil
	}
	return components.Delivery{Send: d.send, Commit: d.commit}, nil
}

// Close leaves it to the pools to close the connections, and with them any open transaction.
func (o *Output) Close(ctx context.Context) error { return o.lookups.finish(ctx) }
