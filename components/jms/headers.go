package jms

import (
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// The fields of a message's header, by their names in JMS.
const (
	destinationField   = "JMSDestination"
	messageIDField     = "JMSMessageID"
	timestampField     = "JMSTimestamp"
	redeliveredField   = "JMSRedelivered"
	persistentField    = "JMSDeliveryMode"
	expiresField       = "JMSExpiration"
	priorityField      = "JMSPriority"
	correlationIDField = "JMSCorrelationID"
	replyToField       = "JMSReplyTo"
	typeField          = "JMSType"
	groupIDField       = mq.GroupIDProperty
)

// textOf returns the place of a field that is text and that a sender sets, or nil for any other name.
func textOf(h *mq.Header, name string) *[]byte {
	switch name {
	case destinationField:
		return &h.Destination
	case replyToField:
		return &h.ReplyTo
	case correlationIDField:
		return &h.CorrelationID
	case typeField:
		return &h.Type
	case groupIDField:
		return &h.GroupID
	}
	return nil
}

func isField(name string) bool { return textOf(new(mq.Header), name) != nil }

// draft is a header that is being put together. Its properties start in the free space behind those of the one before.
type draft struct {
	mq.Header
	protocol protocol
	// carried says that the values are a raw message's own.
	carried bool
	// texts has the fields that had to be written out, and number is room for an [mq.Number].
	texts  []byte
	number [8]byte
}

// start begins the next header as a copy of another.
func (d *draft) start(from *mq.Header) {
	const usualSize = 1 << 10
	room := mq.Reserve(d.Properties, usualSize)
	d.Header = *from
	d.Properties = append(room, from.Properties...)
}

// set gives a field, by its name in JMS, or else adds a property. A carried field goes on pointing to the value's text.
func (d *draft) set(name string, value mq.Value) error {
	field := textOf(&d.Header, name)
	if field == nil && name != priorityField && name != mq.GroupSeqProperty {
		if value.Type == mq.String {
			if err := d.protocol.checkText(name, value.Data, d.carried); err != nil {
				return err
			}
		}
		d.Properties = mq.AppendEntry(d.Properties, name, value)
		return nil
	}
	text := value.Data
	if value.Type != mq.String || text == nil || !d.carried {
		d.texts = value.AppendText(d.room())
		text = d.texts
	}
	switch name {
	case priorityField:
		if len(text) != 1 || text[0] < '0' || text[0] > '9' {
			return fmt.Errorf("priority is %s, but must be from 0 to 9", schema.Quote(text))
		}
		d.Priority = int16(text[0] - '0')
	case mq.GroupSeqProperty:
		n, err := schema.ParseInt(text)
		if err != nil {
			return fmt.Errorf("%s is %s, but must be a whole number", name, schema.Quote(text))
		}
		d.Properties = mq.AppendEntry(d.Properties, name, mq.Number(mq.Int, uint64(n), d.number[:]))
	default:
		*field = text
		return d.protocol.checkText(name, text, d.carried)
	}
	return nil
}

// room returns free space for a text, which stays valid once it is assigned to d.texts.
func (d *draft) room() []byte {
	const usualSize = 256
	return mq.Reserve(d.texts, usualSize)
}

// valueAt returns a row's value as the Java type of its column. Types that JMS lacks are written as text.
func (d *draft) valueAt(column arrow.Array, row int) mq.Value {
	if column.IsNull(row) {
		return mq.Value{}
	}
	switch column := column.(type) {
	case *array.Boolean:
		return mq.Truth(column.Value(row), d.number[:])
	case *array.Int32:
		return mq.Number(mq.Int, uint64(column.Value(row)), d.number[:])
	case *array.Int64:
		return mq.Number(mq.Long, uint64(column.Value(row)), d.number[:])
	case *array.Float32:
		return mq.Number(mq.Float, uint64(math.Float32bits(column.Value(row))), d.number[:])
	case *array.Float64:
		return mq.Number(mq.Double, math.Float64bits(column.Value(row)), d.number[:])
	case *array.String:
		return textValue(schema.TextsOf(column).At(row))
	case *array.Binary:
		return mq.Value{Type: mq.ByteArray, Data: column.Value(row)}
	}
	d.texts = schema.AppendText(d.room(), column, row)
	return textValue(d.texts)
}

func textValue(text []byte) mq.Value { return mq.Value{Type: mq.String, Data: text} }

// rowHeader is a field or property whose value differs between rows.
type rowHeader struct {
	name string
	// A template fills texts, and an expression a column.
	fill       func(arrow.Record) (schema.Texts, []schema.RowError)
	expression *components.Expr
}

// headers makes the headers of a sink's messages.
type headers struct {
	fixed  draft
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
	to := &h.fixed
	if !template.Fixed() {
		to = &draft{protocol: to.protocol} // only to check the text around the holes
		h.uses = h.uses.Union(template.Uses())
		h.perRow = append(h.perRow, rowHeader{name: name, fill: func(record arrow.Record) (schema.Texts, []schema.RowError) {
			return template.Fill(record, nil, nil)
		}})
	}
	if err := to.set(name, textValue([]byte(template.Pattern(func(bool) string { return "1" })))); err != nil {
		p.Fault(key, "%w", err)
	}
}

func (h *headers) addTyped(p *components.Plan, key, name string, expression *components.Expr) {
	if !h.claim(p, key, name) || !expression.Compile(p, p.Input) {
		return
	}
	switch kind := expression.Type(); kind.ID() {
	case arrow.DECIMAL128:
		p.Fault(key, "JMS has no decimal; cast it to double, which selectors can compare, or to string, which is exact")
	case arrow.BINARY, arrow.LIST, arrow.STRUCT:
		p.Fault(key, "a property is a boolean, a number, a time or text, but this is %s", schema.TypeName(kind))
	}
	h.uses = h.uses.Union(expression.Uses())
	h.perRow = append(h.perRow, rowHeader{name: name, expression: expression})
}

func (h *headers) addDestination(p *components.Plan, key, name string, to *destination) {
	if to.template == nil || !h.claim(p, key, name) {
		return
	}
	to.plan(p, key)
	if to.template.Fixed() {
		*textOf(&h.fixed.Header, name) = []byte(to.connection.directory.path(to.kind, to.template.Pattern(nil)))
		return
	}
	h.uses = h.uses.Union(to.template.Uses())
	h.perRow = append(h.perRow, rowHeader{name: name, fill: to.fill})
}

// rowHeaders has the header of each row of a batch, or one for all.
type rowHeaders []mq.Header

func (r rowHeaders) of(row int) *mq.Header { return &r[min(row, len(r)-1)] }

// forRows makes a batch's headers, and rejects the rows that can have none. The batch has its own, since sending sets
// their expiry.
func (h *headers) forRows(box *messageBox) rowHeaders {
	if len(h.perRow) == 0 {
		return rowHeaders{h.fixed.Header}
	}
	filled := make([]filledHeader, len(h.perRow))
	for i, header := range h.perRow {
		filled[i] = header.fillFor(box.Batch.Record)
	}
	result := make(rowHeaders, box.Batch.Len())
	d := &draft{protocol: h.fixed.protocol}
	for row := range result {
		d.start(&h.fixed.Header)
		for i := range filled {
			if err := filled[i].setRow(d, row); err != nil {
				box.RejectRow(row, err)
			}
		}
		result[row] = d.Header
	}
	for _, f := range filled {
		if f.column != nil {
			f.column.Release()
		}
	}
	return result
}

// filledHeader has a rowHeader's values for one batch.
type filledHeader struct {
	name   string
	texts  schema.Texts
	column arrow.Array
	faults map[int]error
}

func (h rowHeader) fillFor(record arrow.Record) filledHeader {
	f := filledHeader{name: h.name, faults: map[int]error{}}
	var failed []schema.RowError
	if h.expression != nil {
		f.column, failed = h.expression.Eval(record)
	} else {
		f.texts, failed = h.fill(record)
	}
	for _, failure := range failed {
		f.faults[failure.Row] = failure.Err
	}
	return f
}

// setRow adds one row's value to a header. A null leaves it out, unless it is the destination.
func (f *filledHeader) setRow(d *draft, row int) error {
	switch err := f.faults[row]; {
	case err != nil && f.name != destinationField && errors.As(err, new(components.NullValueError)):
		return nil
	case err != nil:
		return err
	case f.column == nil:
		return d.set(f.name, textValue(f.texts.At(row)))
	case f.column.IsNull(row):
		return nil
	}
	return d.set(f.name, d.valueAt(f.column, row))
}
