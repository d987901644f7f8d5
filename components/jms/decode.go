package jms

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// The two ways in which a body becomes rows.
const (
	inFormat = iota
	// asFields is for a Map, Stream or Empty message, which is written as a JSON object to be read by name.
	asFields
	routes
)

// reader turns an input's messages into rows.
type reader struct {
	protocol protocol
	mode     string
	// verbatim says that the format takes any bytes as they are.
	verbatim     bool
	readsHeaders bool

	metadata    *components.Metadata[received]
	target      components.Target
	newDecoders [routes]func(components.Target) (components.Decoder, error)
	decoders    [routes]components.Decoder
}

func (in *Input) planReader(p *components.Plan) {
	r := &in.reader
	r.protocol, r.mode, r.readsHeaders = in.Connection.protocol, in.Mode, in.Mode == rawMode || len(in.Metadata) > 0
	if in.Mode != "" {
		in.planMode(p)
		return
	}
	r.verbatim = in.Format.Traits().Verbatim
	r.newDecoders[inFormat] = in.Format.PlanDecoder(p, &in.Input)
	if in.Schema == nil {
		p.Fault("", "schema is required: list the columns and their types, as in schema: {id: long, name: string}")
		return
	}
	var fields components.Format
	if (in.Format.Type == "" || in.Format.Type == "json") && !p.Failed() {
		fields.Paths, fields.DateFormat = in.Format.Paths, in.Format.DateFormat
	}
	r.newDecoders[asFields] = fields.PlanDecoder(p, &in.Input)
	r.target, r.metadata = in.Target(p), components.PlanMetadata(p, &in.Input, metadataItem)
	if err := r.makeDecoders(); err != nil {
		p.Fault("schema", "%w", err)
	}
}

// planMode makes a mode's column like metadata, from the whole message.
func (in *Input) planMode(p *components.Plan) {
	for _, key := range []string{"schema", "format", "on_mismatch"} {
		if p.Given(key) {
			p.Fault(key, "%s has no effect with mode: %s, whose column is fixed; remove one of them", key, in.Mode)
		}
	}
	column, whole := contentColumn, contentItem()
	if in.Mode == rawMode {
		column, whole = rawColumn, rawItem(in.reader.protocol)
	}
	for _, entry := range in.Metadata {
		if entry.Key == column || entry.Value == "" {
			p.Fault("metadata."+entry.Key, "metadata needs an item such as message_id, and a column other than %s", column)
		}
	}
	columns := components.Input{Schema: schema.Of(), Metadata: slices.Insert(in.Metadata, 0, components.Entry[string]{Key: column})}
	in.reader.decoders[inFormat] = noColumns{}
	in.reader.metadata = components.PlanMetadata(p, &columns, func(name string) (item, error) {
		if name == "" {
			return whole, nil
		}
		return metadataItem(name)
	})
}

// noColumns decodes each message to a row with nothing in it.
type noColumns struct{}

func (noColumns) Decode(bodies [][]byte) components.Decoded {
	return components.Decoded{Record: array.NewRecord(schema.Of(), nil, int64(len(bodies)))}
}

func (r *reader) makeDecoders() error {
	for route, newDecoder := range r.newDecoders {
		decoder, err := newDecoder(r.target)
		if err != nil {
			return err
		}
		r.decoders[route] = decoder
	}
	return nil
}

// Prune makes the decoders build only the columns that are read.
func (in *Input) Prune(used func(port string) *schema.Used) *schema.Used {
	if in.Mode == "" {
		in.reader.target.Used = used(components.MainPort)
		_ = in.reader.makeDecoders() // those that build every column stay
	}
	return nil
}

// chunk is messages that were read together, and the origin of their rows.
type chunk struct {
	reader   *reader
	messages []mq.Incoming
	// contents has what the decoder was given for each message, and is nil for one that never got there.
	contents [][]byte
	// transfer is set if outputs send in the transaction that acknowledges these messages.
	transfer *transfer
}

func (c *chunk) forExecutor() components.Chunk {
	result := components.Chunk{Messages: len(c.messages), Decode: c.decode}
	for i := range c.messages {
		result.Bytes += int64(len(c.messages[i].Body))
	}
	return result
}

func (c *chunk) decode(out *components.Output) error {
	r := c.reader
	c.contents = make([][]byte, len(c.messages))
	var (
		headers []mq.Header
		room    []byte
		units   [routes][]int32
		unfit   []schema.RowError
	)
	if r.readsHeaders {
		headers = make([]mq.Header, len(c.messages))
	}
	for i := range c.messages {
		m := &c.messages[i]
		var err error
		if r.readsHeaders {
			room, err = r.readHeader(m, &headers[i], room)
		}
		route, content := inFormat, m.Body
		if err == nil {
			route, content, err = r.content(m, &room)
		}
		if err != nil {
			unfit = append(unfit, schema.RowError{Row: i, Err: err})
			continue
		}
		if units[route] == nil {
			units[route] = make([]int32, 0, len(c.messages)-i)
		}
		if content == nil {
			content = []byte{}
		}
		units[route], c.contents[i] = append(units[route], int32(i)), content
	}
	out.Reject(components.Batch{Origin: c}, unfit...)
	// The executor puts the rows of both routes back in order.
	for route, chosen := range units {
		if len(chosen) == 0 {
			continue
		}
		r.metadata.Emit(out, c.decodeSome(r.decoders[route], chosen), c, func(unit int) received {
			m := received{Incoming: &c.messages[unit], content: c.contents[unit]}
			if r.readsHeaders {
				m.header = &headers[unit]
			}
			return m
		})
	}
	return nil
}

// decodeSome decodes the given messages, and numbers the result by their places in the chunk.
func (c *chunk) decodeSome(decoder components.Decoder, units []int32) components.Decoded {
	if len(units) == len(c.messages) {
		return decoder.Decode(c.contents)
	}
	bodies := make([][]byte, len(units))
	for i, unit := range units {
		bodies[i] = c.contents[unit]
	}
	decoded := decoder.Decode(bodies)
	for i := range decoded.Rejects {
		decoded.Rejects[i].Row = int(units[decoded.Rejects[i].Row])
	}
	decoded.Units = components.Batch{Units: units}.Derive(nil, decoded.Units).Units
	return decoded
}

func (r *reader) readHeader(m *mq.Incoming, h *mq.Header, room []byte) ([]byte, error) {
	room, err := r.protocol.readHeader(m.Head, h, room)
	check := func(text []byte) {
		if err == nil {
			err = schema.CheckUTF8(text)
		}
	}
	if r.protocol == overSTOMP {
		check(m.Head)
	} else {
		for _, text := range [...][]byte{h.Destination, h.ID, h.ReplyTo, h.CorrelationID, h.GroupID, h.Type} {
			check(text)
		}
		for name, value := range mq.Entries(h.Properties) {
			check(name)
			switch value.Type {
			case mq.String:
				check(value.Data)
			case mq.Char:
				check(value.AppendText(room))
			}
		}
	}
	if err != nil {
		return room, fmt.Errorf("a header: %w", err)
	}
	return room, nil
}

// unreadable says why no mode can read a kind of message.
var unreadable = map[mq.Kind]error{
	mq.Hollow: errors.New("the message came without a body, as a MapMessage, ObjectMessage, StreamMessage or empty TextMessage " +
		"does over STOMP; the broker keeps a persistent one, and the reject has its headers. Reading it " + needsOpenWire),
	mq.Blob:     errors.New("a BlobMessage holds only the address of its contents, which jobrun does not fetch"),
	mq.Oversize: fmt.Errorf("%w, so it stays with the broker until it is removed there", mq.ErrOversize),
	mq.Damaged: fmt.Errorf("the body is damaged, is nested deeper than %d levels, or inflates past the limit of %d MiB",
		mq.MaxNesting, schema.MaxRecordBytes>>20),
}

var errObject = errors.New("an ObjectMessage holds a serialized Java object, which jobrun never opens; " +
	"mode: raw or format: raw passes it on as bytes")

// content returns what to decode of a message, or why it can give no row. It writes into the free space of room.
func (r *reader) content(m *mq.Incoming, room *[]byte) (route int, content []byte, err error) {
	content = m.Body
	switch {
	case m.Kind == mq.Text || m.Kind == mq.Bytes:
	case unreadable[m.Kind] != nil:
		return 0, nil, unreadable[m.Kind]
	case r.mode == rawMode || m.Kind == mq.Object && r.verbatim || m.Kind == mq.Empty && r.mode == contentMode:
	case m.Kind == mq.Object:
		return 0, nil, errObject
	case m.Kind != mq.Empty && (r.mode == contentMode || r.verbatim):
		*room = mq.AppendJSON(mq.Reserve(*room, 2*len(m.Body)), m.Body, m.Kind == mq.Map)
		content = *room
	default:
		*room, err = r.appendFields(mq.Reserve(*room, 2*len(m.Body)), m)
		return asFields, *room, err
	}
	if r.mode == contentMode || r.mode == rawMode && m.Kind == mq.Text {
		if err := schema.CheckUTF8(content); err != nil {
			return 0, nil, fmt.Errorf("the body: %w; format: raw reads it as bytes", err)
		}
	}
	return inFormat, content, nil
}

// appendFields writes a message as a JSON object. The values of a stream go to the columns in their order, and an empty
// message has nulls.
func (r *reader) appendFields(dst []byte, m *mq.Incoming) ([]byte, error) {
	if m.Kind == mq.Map {
		return mq.AppendJSON(dst, m.Body, true), nil
	}
	columns, filled := r.target.Schema, 0
	if count, _ := mq.Count(m.Body, false); m.Kind == mq.Stream && count != columns.NumFields() {
		return dst, fmt.Errorf("a StreamMessage fills the columns in their order, but has %d values for %d columns",
			count, columns.NumFields())
	}
	dst = append(dst, '{')
	add := func(value mq.Value) {
		if filled > 0 {
			dst = append(dst, ',')
		}
		dst = value.AppendJSON(append(schema.AppendJSONString(dst, []byte(columns.Field(filled).Name)), ':'))
		filled++
	}
	for _, value := range mq.Values(m.Body) {
		add(value)
	}
	for filled < columns.NumFields() {
		add(mq.Value{})
	}
	return append(dst, '}'), nil
}

// Place implements [components.Origin].
func (c *chunk) Place(unit int) string {
	var h mq.Header
	_, _ = c.reader.protocol.readHeader(c.messages[unit].Head, &h, nil) // it gives what it can
	return fmt.Sprintf("%s %s", h.Destination, h.ID)
}

// Data is the body if that was decoded, or is all that the job reads of a Text or Bytes message. Otherwise it is the header
// lines, an empty line and the body, as in a STOMP frame. The body of a Map or Stream message is written as JSON.
func (c *chunk) Data(unit int) []byte {
	m := &c.messages[unit]
	plain := m.Kind == mq.Text || m.Kind == mq.Bytes
	body := m.Body
	switch m.Kind {
	case mq.Map, mq.Stream:
		body = mq.AppendJSON(nil, m.Body, m.Kind == mq.Map)
	case mq.Blob, mq.Damaged:
		body = m.Head // the whole message in OpenWire's encoding
	}
	if plain && (c.contents[unit] != nil || !c.reader.readsHeaders) {
		return append([]byte{}, body...)
	}
	return slices.Concat(c.reader.protocol.appendHeadLines(nil, m.Head), []byte{'\n'}, body)
}

// AppendID implements [components.Origin].
func (c *chunk) AppendID(dst []byte, unit int) []byte {
	return c.reader.protocol.appendID(dst, c.messages[unit].Head)
}
