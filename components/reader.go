package components

import (
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// The types by which formats meet components.
type (
	// Target describes the rows that a Decoder builds.
	Target = codec.Target
	// Decoder turns messages into rows.
	Decoder = codec.Decoder
	// Decoded is a record, the unit behind each row, and the units that were bad.
	Decoded = codec.Decoded
	// Encoder turns rows into messages.
	Encoder = codec.Encoder
	// Messages are encoded messages, back to back in one buffer.
	Messages = codec.Messages
)

// Input has the settings that every input takes.
type Input struct {
	Schema        *arrow.Schema `yaml:"schema" doc:"The columns and their types, or the name of an entry under schemas."`
	Metadata      Map[string]   `yaml:"metadata" doc:"Further columns, each filled with an item that the transport knows about the row."`
	OnMismatch    string        `yaml:"on_mismatch" enum:"reject,set_null" doc:"What a value of the wrong type does. The default is reject."`
	OnNanoseconds string        `yaml:"on_nanoseconds" enum:"reject,truncate" doc:"What a time finer than a microsecond does. The default is reject, and truncate drops its last digits."`
}

// Target returns what to decode, with every column used.
func (in *Input) Target(p *Plan) Target {
	return Target{Schema: in.Schema, Zone: p.Job.Zone, SetNull: in.OnMismatch == "set_null", DropNanos: in.OnNanoseconds == "truncate"}
}

// Item is a piece of metadata that a source can tell about a unit of type U.
type Item[U any] struct {
	Type   arrow.DataType
	Append func(column *schema.Builder, unit U)
}

// Metadata adds the columns of [Input.Metadata] to decoded rows.
type Metadata[U any] struct {
	// Schema has the declared columns followed by the metadata.
	Schema *arrow.Schema
	items  []Item[U]
}

// PlanMetadata declares the main port of an input, whose Schema must be set.
// For an unknown name, item returns an error such as [schema.Unknown].
func PlanMetadata[U any](p *Plan, in *Input, item func(name string) (Item[U], error)) *Metadata[U] {
	m := &Metadata[U]{}
	fields := in.Schema.Fields()
	for _, entry := range in.Metadata {
		found, err := item(entry.Value)
		switch {
		case err != nil:
			p.Fault("metadata."+entry.Key, "%w", err)
		case in.Schema.HasField(entry.Key):
			p.Fault("metadata."+entry.Key, "column %q is in the schema too; metadata adds its own columns, so remove it there", entry.Key)
		default:
			m.items = append(m.items, found)
			fields = append(fields, schema.Column(entry.Key, found.Type))
		}
	}
	m.Schema = schema.Of(fields...)
	p.Output(m.Schema)
	return m
}

// Emit sends decoded rows with their metadata from the main port, and rejects the bad units.
func (m *Metadata[U]) Emit(out *Output, decoded Decoded, origin Origin, unit func(i int) U) {
	batch := Batch{Record: decoded.Record, Origin: origin, Units: decoded.Units}
	if len(m.items) > 0 {
		columns := append([]arrow.Array(nil), decoded.Record.Columns()...)
		for _, item := range m.items {
			column := schema.NewBuilder(item.Type, batch.Len())
			for row := range batch.Len() {
				item.Append(column, unit(batch.Unit(row)))
			}
			columns = append(columns, column.Finish())
		}
		batch.Record = array.NewRecord(m.Schema, columns, int64(batch.Len()))
		decoded.Record.Release()
	}
	out.Emit(batch)
	out.Reject(Batch{Origin: origin}, decoded.Rejects...)
	out.Nulled += decoded.Nulled
	out.Filtered += decoded.Filtered
}

// Message is what a broker delivered. Its methods are those of [Origin], for one unit.
type Message interface {
	Body() []byte
	Place() string
	AppendID(dst []byte) []byte
}

// Reader turns a broker's messages into chunks. A source embeds it, which makes the source a [Pruner].
type Reader[M Message] struct {
	metadata   *Metadata[M]
	target     Target
	newDecoder func(Target) (Decoder, error)
	decoder    Decoder
}

// PlanReader declares the source's main port. For newDecoder, see [Format.PlanDecoder].
func (r *Reader[M]) PlanReader(p *Plan, in *Input, newDecoder func(Target) (Decoder, error), item func(name string) (Item[M], error)) {
	if in.Schema == nil {
		p.Fault("", "schema is required: list the columns and their types, as in schema: {id: long, name: string}")
		return
	}
	r.target, r.newDecoder = in.Target(p), newDecoder
	r.metadata = PlanMetadata(p, in, item)
	var err error
	r.decoder, err = newDecoder(r.target)
	if err != nil {
		p.Fault("schema", "%w", err)
	}
}

// Prune makes the decoder build only the columns that are read.
func (r *Reader[M]) Prune(used func(port string) *schema.Used) *schema.Used {
	r.target.Used = used(MainPort)
	if pruned, err := r.newDecoder(r.target); err == nil {
		r.decoder = pruned
	}
	return nil
}

// Chunk returns a chunk that decodes the messages. The caller adds Ack.
func (r *Reader[M]) Chunk(messages []M) Chunk {
	chunk := Chunk{Messages: len(messages)}
	bodies := make([][]byte, len(messages))
	for i, message := range messages {
		bodies[i] = message.Body()
		chunk.Bytes += int64(len(bodies[i]))
	}
	chunk.Decode = func(out *Output) error {
		origin := &messageOrigin[M]{messages}
		r.metadata.Emit(out, r.decoder.Decode(bodies), origin, func(i int) M { return messages[i] })
		return nil
	}
	return chunk
}

type messageOrigin[M Message] struct{ messages []M }

func (o *messageOrigin[M]) Message(unit int) Message { return o.messages[unit] }

func (o *messageOrigin[M]) Place(unit int) string { return o.messages[unit].Place() }

func (o *messageOrigin[M]) Data(unit int) []byte {
	if body := o.messages[unit].Body(); body != nil {
		return body
	}
	return []byte{}
}

func (o *messageOrigin[M]) AppendID(dst []byte, unit int) []byte {
	return o.messages[unit].AppendID(dst)
}
