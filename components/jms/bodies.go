package jms

import (
	"fmt"
	"reflect"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

const (
	mapBody = "map"
	// batchMessageBytes bounds a message of a format that puts many rows in one.
	batchMessageBytes = 1 << 20
)

// bodies adds a batch's messages to its box, given the header that the output's settings make for each row.
type bodies func(box *messageBox, headers rowHeaders)

func textOrBytes(text bool) mq.Kind {
	if text {
		return mq.Text
	}
	return mq.Bytes
}

func (o *Output) planFormat(p *components.Plan) {
	var kind mq.Kind
	encoder := o.PlanEncoder(p, func(p *components.Plan) components.Encoder {
		// The raw format sends a column as it is, so the column says what it holds.
		kind = textOrBytes(!o.Format.Binary() || o.Format.Traits().Verbatim && holdsText(p.Input))
		return o.Format.PlanEncoder(p)
	})
	o.uses = o.BodyUses()
	o.bodies = func(box *messageBox, headers rowHeaders) {
		var together func(a, b int32) bool
		if len(headers) > 1 {
			together = func(a, b int32) bool { return reflect.DeepEqual(&headers[a], &headers[b]) }
		}
		box.Encode(encoder, func(int32) int { return batchMessageBytes }, together)
		for i := range box.Messages {
			m := &box.Messages[i]
			m.Meta = envelope{headers.of(int(m.Row)), kind}
		}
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
	o.bodies = func(box *messageBox, headers rowHeaders) {
		column := box.Batch.Record.Column(at)
		contents := schema.TextsOf(column)
		for row := range column.Len() {
			if column.IsNull(row) {
				box.RejectRow(row, errNull)
			} else {
				box.Add(row, row+1, contents.At(row), envelope{headers.of(row), textOrBytes(text)})
			}
		}
	}
}

func (o *Output) planMap(p *components.Plan) {
	switch {
	case o.Connection.protocol == overSTOMP:
		p.Fault("body", "body: map %s", needsOpenWire)
	case o.Mode != "" || p.Given("format"):
		p.Fault("body", "body: map sends the columns themselves, so it goes with neither mode nor format")
	}
	var fields []arrow.Field
	o.PlanBody(p, func() { fields = p.Input.Fields() })
	for _, field := range fields {
		if err := checkEntryName(field.Name); err != nil {
			p.Fault("body", "%w", err)
		}
		if id := field.Type.ID(); id == arrow.LIST || id == arrow.STRUCT {
			p.Fault("body", "a MapMessage holds only plain values, but %s is %s; drop it, flatten it, or make text of it with to_json",
				field.Name, schema.TypeName(field.Type))
		}
	}
	o.uses = o.BodyUses()
	o.bodies = func(box *messageBox, headers rowHeaders) {
		record := o.BodyOf(box.Batch.Record)
		defer record.Release()
		var values draft
		var body []byte
		for row := range box.Batch.Len() {
			body = mq.Reserve(body, 2*len(body))
			for i, column := range record.Columns() {
				body = mq.AppendEntry(body, fields[i].Name, values.valueAt(column, row))
			}
			box.Add(row, row+1, body, envelope{headers.of(row), mq.Map})
		}
	}
}

// maxHeaderBytes is what a message may have beyond the largest body, so that jms_input can read whatever is sent.
const maxHeaderBytes = 8 << 20

// finish gives a message the kind that the setting body asks for, and its size.
func (o *Output) finish(m *message) error {
	if o.Body != "" && o.Body != mapBody {
		if m.Meta.kind == mq.Map || m.Meta.kind == mq.Stream {
			m.Body = mq.AppendJSON(nil, m.Body, m.Meta.kind == mq.Map)
		}
		if o.Body == "text" && m.Meta.kind != mq.Text {
			if err := schema.CheckUTF8(m.Body); err != nil {
				return fmt.Errorf("body: text needs text: %w", err)
			}
		}
		m.Meta.kind = textOrBytes(o.Body == "text")
	}
	m.Size = brokerOverhead + outgoing(m).Size()
	if len(m.Body) > schema.MaxRecordBytes || m.Size-len(m.Body) > maxHeaderBytes {
		return mq.ErrOversize
	}
	return nil
}
