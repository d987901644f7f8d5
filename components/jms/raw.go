package jms

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// The fields of a raw message that are not among jmsFields.
const (
	textField       = "text"
	bytesField      = "bytes"
	propertiesField = "properties"
)

// jmsField is a header of every JMS message: an item of metadata, and a field of a raw message.
type jmsField struct {
	name, header string
	kind         arrow.DataType
	// carried says that a sender sets it. The broker sets the others anew.
	carried bool
}

func jmsFields() []jmsField {
	return []jmsField{
		{"destination", destinationHeader, schema.String, false},
		{"message_id", messageIDHeader, schema.String, false},
		{"timestamp", timestampHeader, schema.Timestamp, false},
		{"redelivered", redeliveredHeader, schema.Boolean, false},
		{"persistent", persistentHeader, schema.Boolean, true},
		{"priority", priorityHeader, schema.Int, true},
		{"expires", expiresHeader, schema.Timestamp, true},
		{"correlation_id", correlationIDHeader, schema.String, true},
		{"reply_to", replyToHeader, schema.String, true},
		{"group_id", groupIDHeader, schema.String, true},
		{"jms_type", typeHeader, schema.String, true},
	}
}

// rawFields returns the fields of the struct that jms_input gives in raw mode.
func rawFields() []arrow.Field {
	fields := []arrow.Field{schema.Column(textField, schema.String), schema.Column(bytesField, schema.Bytes)}
	for _, field := range jmsFields() {
		fields = append(fields, schema.Column(field.name, field.kind))
	}
	property := arrow.StructOf(schema.Column("name", schema.String), schema.Column("value", schema.String))
	return append(fields, schema.Column(propertiesField, arrow.ListOf(property)))
}

// rawWriter makes messages of a struct column that has some of the rawFields.
type rawWriter struct {
	column int
	// taken has the headers that the sink's own settings give, and a message therefore does not.
	taken map[string]bool
	parts []rawPart
}

// rawPart adds the value in one field of a row to a message.
type rawPart func(d *rawDraft, field arrow.Array, row int) error

// rawDraft is a message that is being put together.
type rawDraft struct {
	stomp.Outgoing
	hasBody, transient bool
	scratch            []byte
}

func (o *Output) planRaw(p *components.Plan) {
	at, err := schema.Find(p.Input.Fields(), rawColumn)
	if err != nil {
		p.Fault("mode", "mode: raw sends the struct column %s, as jms_input gives it in raw mode: %w", rawColumn, err)
		return
	}
	column := p.Input.Field(at)
	given, ok := column.Type.(*arrow.StructType)
	if !ok {
		p.Fault("mode", "%s is %s, but must be a struct such as {text: string}; to send a body alone, use mode: content", column.Name, schema.TypeName(column.Type))
		return
	}
	w := &rawWriter{column: at, taken: o.headers.names}
	hasBody := false
	for _, field := range given.Fields() {
		part, err := w.planPart(field)
		if err != nil {
			p.Fault("mode", "%s.%s: %w", column.Name, field.Name, err)
		}
		w.parts = append(w.parts, part)
		hasBody = hasBody || strings.EqualFold(field.Name, textField) || strings.EqualFold(field.Name, bytesField)
	}
	if !hasBody {
		p.Fault("mode", "%s needs the field %s or %s for its body", column.Name, textField, bytesField)
	}
	o.uses, o.bodies = schema.UsePath(column.Name), w.messages
}

// planPart returns nil for a field that is not sent.
func (w *rawWriter) planPart(field arrow.Field) (rawPart, error) {
	known := rawFields()
	at, err := schema.Find(known, field.Name)
	if err != nil {
		return nil, err
	}
	name, kind := known[at].Name, known[at].Type
	if named, ok := field.Type.(*arrow.StructType); ok && name == propertiesField {
		return w.planNamedProperties(named)
	}
	if schema.TypeName(field.Type) != schema.TypeName(kind) && (kind != schema.Int || field.Type.ID() != arrow.INT64) {
		return nil, fmt.Errorf("it is %s, but must be %s", schema.TypeName(field.Type), schema.TypeName(kind))
	}
	switch name {
	case textField, bytesField:
		return addBody, nil
	case propertiesField:
		return w.addListedProperties, nil
	}
	fields := jmsFields()
	header := fields[slices.IndexFunc(fields, func(f jmsField) bool { return f.name == name })]
	if !header.carried || w.taken[header.header] {
		return nil, nil
	}
	return headerPart(header.header), nil
}

func addBody(d *rawDraft, field arrow.Array, row int) error {
	if d.hasBody {
		return errors.New("the message has both text and bytes; one of them must be null")
	}
	d.hasBody, d.Text, d.Body = true, field.DataType().ID() == arrow.STRING, schema.TextsOf(field).At(row)
	return nil
}

func headerPart(header string) rawPart {
	return func(d *rawDraft, field arrow.Array, row int) (err error) {
		switch header {
		case persistentHeader:
			d.transient = !field.(*array.Boolean).Value(row)
			return nil
		case expiresHeader:
			d.Expires = max(1, schema.Values[int64](field)[row]/1000)
			return nil
		}
		d.scratch = schema.AppendText(d.scratch[:0], field, row)
		if header == replyToHeader {
			if err := checkName(d.scratch); err != nil {
				return err
			}
			if d.scratch[0] != '/' {
				d.scratch = slices.Insert(d.scratch, 0, []byte("/queue/")...)
			}
		}
		d.Head, err = appendCarried(d.Head, header, d.scratch)
		return err
	}
}

// planNamedProperties takes properties as the fields of a struct, which is easier to write in a job than a list.
func (w *rawWriter) planNamedProperties(named *arrow.StructType) (rawPart, error) {
	names := schema.Names(named.Fields())
	for _, name := range names {
		if err := checkPropertyName(name); err != nil {
			return nil, err
		}
	}
	return func(d *rawDraft, field arrow.Array, row int) error {
		for i, name := range names {
			if err := w.addProperty(d, name, field.(*array.Struct).Field(i), row); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

func (w *rawWriter) addListedProperties(d *rawDraft, field arrow.Array, row int) error {
	offsets := schema.Offsets(field)
	start, end := int(offsets[row]), int(offsets[row+1])
	if end-start+len(w.taken) > maxProperties {
		return fmt.Errorf("the message has %d properties, and the limit is %d", end-start+len(w.taken), maxProperties)
	}
	properties := field.(*array.List).ListValues().(*array.Struct)
	for i := start; i < end; i++ {
		name := properties.Field(0).(*array.String).Value(i)
		if err := checkPropertyName(name); err != nil {
			return err
		}
		if err := w.addProperty(d, name, properties.Field(1), i); err != nil {
			return err
		}
	}
	return nil
}

func (w *rawWriter) addProperty(d *rawDraft, name string, values arrow.Array, row int) (err error) {
	if !values.IsNull(row) && !w.taken[name] {
		d.scratch = schema.AppendText(d.scratch[:0], values, row)
		d.Head, err = appendCarried(d.Head, name, d.scratch)
	}
	return err
}

func (w *rawWriter) messages(record arrow.Record) (messages []message, failed []schema.RowError) {
	column := record.Column(w.column).(*array.Struct)
	messages = make([]message, 0, column.Len())
	var d rawDraft
	for row := range column.Len() {
		// Each head starts in the free space behind the one before.
		d = rawDraft{Outgoing: stomp.Outgoing{Head: reserve(d.Head[len(d.Head):])}, scratch: d.scratch}
		if err := w.draft(&d, column, row); err != nil {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		} else {
			messages = append(messages, message{d.Outgoing, row, row + 1})
		}
	}
	return messages, failed
}

func (w *rawWriter) draft(d *rawDraft, column *array.Struct, row int) error {
	for i, part := range w.parts {
		if field := column.Field(i); part != nil && !field.IsNull(row) {
			if err := part(d, field, row); err != nil {
				return err
			}
		}
	}
	if !d.hasBody {
		return errors.New("the message has neither text nor bytes")
	}
	if !d.transient && !w.taken[persistentHeader] {
		d.Head = stomp.AppendHeader(d.Head, persistentHeader, []byte("true"))
	}
	return nil
}
