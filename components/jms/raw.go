package jms

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// The fields of a raw message that are not among headerItems.
const (
	textPart       = "text"
	bytesPart      = "bytes"
	propertiesPart = "properties"
	kindPart       = "kind"
)

// rawFields returns the fields of the struct that jms_input gives in raw mode. STOMP knows no kinds and no types.
func rawFields(over protocol) []arrow.Field {
	fields := []arrow.Field{schema.Column(textPart, schema.String), schema.Column(bytesPart, schema.Bytes)}
	for _, header := range headerItems {
		fields = append(fields, schema.Column(header.name, header.kind))
	}
	property := []arrow.Field{schema.Column("name", schema.String), schema.Column("value", schema.String)}
	if over == overSTOMP {
		return append(fields, schema.Column(propertiesPart, arrow.ListOf(arrow.StructOf(property...))))
	}
	property = append(property, schema.Column("type", schema.String))
	return append(fields, schema.Column(propertiesPart, arrow.ListOf(arrow.StructOf(property...))),
		schema.Column(kindPart, schema.String))
}

// rawItem is the whole message, with the rawFields in their order.
func rawItem(over protocol) item {
	const firstHeader = 2 // after text and bytes
	return item{Type: arrow.StructOf(rawFields(over)...), Append: func(column *schema.Builder, m received) {
		text, binary := column.Children[0], column.Children[1]
		switch m.Kind {
		case mq.Text:
			text.AppendBytes(m.Body)
			binary.AppendNull()
		case mq.Empty:
			text.AppendNull()
			binary.AppendNull()
		default:
			text.AppendNull()
			binary.AppendBytes(m.Body)
		}
		for i, header := range headerItems {
			header.append(column.Children[firstHeader+i], m.header)
		}
		appendProperties(column.Children[firstHeader+len(headerItems)], m.header.Properties, over)
		if over == overOpenWire {
			column.Children[len(column.Children)-1].AppendString(mq.KindNames[m.Kind])
		}
		column.EndStruct()
	}}
}

func appendProperties(list *schema.Builder, properties []byte, over protocol) {
	property := list.Children[0]
	for name, value := range mq.Entries(properties) {
		if over.reserved(string(name)) != "" || over == overSTOMP && isField(over.fieldName(string(name))) {
			continue
		}
		property.Children[0].AppendBytes(name)
		appendValueText(property.Children[1], value)
		if over == overOpenWire {
			property.Children[2].AppendString(value.Type.String())
		}
		property.EndStruct()
	}
	list.EndList()
}

// rawWriter makes messages of a struct column that has some of the rawFields.
type rawWriter struct {
	column int
	// headers are the sink's own, which a message therefore does not give.
	headers *headers
	parts   []rawPart
}

// rawPart adds the value in one field of a row to a message.
type rawPart func(d *rawDraft, field arrow.Array, row int) error

// rawDraft is a message that is being put together.
type rawDraft struct {
	draft
	body []byte
	// bodyKind is Text, Bytes or Empty, by the field that gave the body.
	bodyKind mq.Kind
	// kindName is the field kind, or empty.
	kindName string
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
		p.Fault("mode", "%s is %s, but must be a struct such as {text: string}; to send a body alone, use mode: content",
			column.Name, schema.TypeName(column.Type))
		return
	}
	w := &rawWriter{column: at, headers: &o.headers}
	hasBody := false
	for _, field := range given.Fields() {
		part, err := w.planPart(field)
		if err != nil {
			p.Fault("mode", "%s.%s: %w", column.Name, field.Name, err)
		}
		w.parts = append(w.parts, part)
		hasBody = hasBody || slices.Contains([]string{textPart, bytesPart, kindPart}, strings.ToLower(field.Name))
	}
	if !hasBody {
		p.Fault("mode", "%s needs the field %s or %s for its body", column.Name, textPart, bytesPart)
	}
	o.uses, o.bodies = schema.UsePath(column.Name), w.messages
}

// planPart returns nil for a field that is not sent.
func (w *rawWriter) planPart(field arrow.Field) (rawPart, error) {
	known, untyped := rawFields(overOpenWire), rawFields(overSTOMP)
	at, err := schema.Find(known, field.Name)
	if err != nil {
		return nil, err
	}
	name, kind, given := known[at].Name, known[at].Type, schema.TypeName(field.Type)
	if named, ok := field.Type.(*arrow.StructType); ok && name == propertiesPart {
		return w.planNamedProperties(named)
	}
	switch {
	case given == schema.TypeName(kind):
	case name == propertiesPart && given == schema.TypeName(untyped[at].Type):
	case kind == schema.Int && field.Type.ID() == arrow.INT64:
	default:
		return nil, fmt.Errorf("it is %s, but must be %s", given, schema.TypeName(kind))
	}
	switch name {
	case textPart, bytesPart:
		return addBody, nil
	case kindPart:
		return addKind, nil
	case propertiesPart:
		return w.addListedProperties, nil
	}
	header := headerItems[slices.IndexFunc(headerItems, func(h headerItem) bool { return h.name == name })]
	if !header.carried || w.headers.names[header.field] {
		return nil, nil
	}
	return headerPart(header.field), nil
}

func addBody(d *rawDraft, field arrow.Array, row int) error {
	if d.bodyKind != mq.Empty {
		return errors.New("the message has both text and bytes; one of them must be null")
	}
	d.body, d.bodyKind = schema.TextsOf(field).At(row), mq.Bytes
	if field.DataType().ID() == arrow.STRING {
		d.bodyKind = mq.Text
	}
	return nil
}

func addKind(d *rawDraft, field arrow.Array, row int) error {
	d.kindName = field.(*array.String).Value(row)
	return nil
}

func headerPart(name string) rawPart {
	return func(d *rawDraft, field arrow.Array, row int) error {
		switch name {
		case persistentField:
			d.Persistent = field.(*array.Boolean).Value(row)
			return nil
		case expiresField:
			d.Expires = max(1, schema.Values[int64](field)[row]/1000)
			return nil
		case replyToField:
			return d.setReplyTo(schema.TextsOf(field).At(row))
		}
		return d.set(name, d.valueAt(field, row))
	}
}

func (d *rawDraft) setReplyTo(name []byte) error {
	if err := checkName(name); err != nil {
		return err
	}
	if name[0] != '/' {
		d.texts = append(append(d.room(), mq.QueuePath...), name...)
		name = d.texts
	}
	d.ReplyTo = name
	return d.protocol.checkPath(name)
}

// planNamedProperties takes properties as the fields of a struct, which is easier to write in a job than a list.
func (w *rawWriter) planNamedProperties(named *arrow.StructType) (rawPart, error) {
	names := schema.Names(named.Fields())
	for _, name := range names {
		if err := w.headers.fixed.protocol.checkPropertyName(name); err != nil {
			return nil, err
		}
	}
	return func(d *rawDraft, field arrow.Array, row int) error {
		for i, name := range names {
			if values := field.(*array.Struct).Field(i); !values.IsNull(row) {
				if err := w.addProperty(d, name, d.valueAt(values, row)); err != nil {
					return err
				}
			}
		}
		return nil
	}, nil
}

func (w *rawWriter) addListedProperties(d *rawDraft, field arrow.Array, row int) error {
	offsets := schema.Offsets(field)
	start, end := int(offsets[row]), int(offsets[row+1])
	if count := end - start + len(w.headers.names); count > maxProperties && d.protocol == overSTOMP {
		return fmt.Errorf("the message has %d properties, and the limit is %d", count, maxProperties)
	}
	properties := field.(*array.List).ListValues().(*array.Struct)
	for i := start; i < end; i++ {
		name := properties.Field(0).(*array.String).Value(i)
		if err := d.protocol.checkPropertyName(name); err != nil {
			return err
		}
		value, present, err := d.listedValue(properties, i)
		if err != nil {
			return fmt.Errorf("property %s: %w", name, err)
		}
		if !present {
			continue
		}
		if err := w.addProperty(d, name, value); err != nil {
			return err
		}
	}
	return nil
}

// listedValue reads a property, which is text unless it has a type. Only one of the type null is present without a value.
func (d *rawDraft) listedValue(properties *array.Struct, i int) (value mq.Value, present bool, err error) {
	const valueAt, typeAt = 1, 2
	typeName := mq.String.String()
	if d.protocol == overOpenWire && properties.NumField() > typeAt && !properties.Field(typeAt).IsNull(i) {
		typeName = properties.Field(typeAt).(*array.String).Value(i)
	}
	if properties.Field(valueAt).IsNull(i) {
		return mq.Value{}, typeName == mq.Null.String(), nil
	}
	value, err = mq.ParseValue(typeName, schema.TextsOf(properties.Field(valueAt)).At(i), d.number[:])
	return value, true, err
}

func (w *rawWriter) addProperty(d *rawDraft, name string, value mq.Value) error {
	name = d.protocol.fieldName(name)
	if w.headers.names[name] {
		return nil
	}
	return d.set(name, value)
}

func (w *rawWriter) messages(box *messageBox, own rowHeaders) {
	column := box.Batch.Record.Column(w.column).(*array.Struct)
	headers := make([]mq.Header, column.Len())
	d := &rawDraft{draft: draft{protocol: w.headers.fixed.protocol, carried: true}}
	for row := range column.Len() {
		d.start(own.of(row))
		d.body, d.bodyKind, d.kindName = nil, mq.Empty, ""
		kind, err := w.draft(d, column, row)
		if err != nil {
			box.RejectRow(row, err)
			continue
		}
		headers[row] = d.Header
		box.Add(row, row+1, d.body, envelope{&headers[row], kind})
	}
}

func (w *rawWriter) draft(d *rawDraft, column *array.Struct, row int) (mq.Kind, error) {
	for i, part := range w.parts {
		if field := column.Field(i); part != nil && !field.IsNull(row) {
			if err := part(d, field, row); err != nil {
				return 0, err
			}
		}
	}
	return d.kind()
}

// kind checks the body against the field kind, which tells the kinds apart that are held as bytes.
func (d *rawDraft) kind() (mq.Kind, error) {
	at := slices.Index(mq.KindNames, d.kindName)
	kind := mq.Kind(at)
	switch {
	case at < 0 && d.kindName != "":
		return 0, schema.Unknown("kind of message", d.kindName, mq.KindNames)
	case d.bodyKind == mq.Empty && kind != mq.Empty:
		return 0, errors.New("the message has neither text nor bytes")
	case at < 0 || kind == mq.Text || kind == mq.Bytes:
		return d.bodyKind, nil
	case d.protocol == overSTOMP:
		return 0, fmt.Errorf("a message of the kind %s %s", d.kindName, needsOpenWire)
	case d.bodyKind == mq.Text || kind == mq.Empty && d.bodyKind != mq.Empty:
		return 0, fmt.Errorf("a message of the kind %s cannot have this body; a null kind sends it as it is", d.kindName)
	case kind != mq.Map && kind != mq.Stream:
		return kind, nil
	}
	if _, err := mq.Count(d.body, kind == mq.Map); err != nil {
		return 0, fmt.Errorf("the bytes are not those of a %s message: %w", d.kindName, err)
	}
	if kind == mq.Map {
		d.texts = mq.AppendEntries(mq.Reserve(d.texts, len(d.body)), d.body)
		d.body = d.texts
	}
	return kind, nil
}
