package rv

import (
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
	"github.com/jobrun/jobrun/schema"
)

// Input listens to subjects.
type Input struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The daemon."`
	components.Input
	Subjects       []string         `yaml:"subjects" required:"true" doc:"One subject or a list. The wildcard * stands for one element, and a last > for all that remain."`
	SubjectField   string           `yaml:"subject_field" default:"RV_subject" doc:"The column that takes each message's subject. If the schema lacks it, it is added when this key is given or a subject has a wildcard."`
	IDAsName       bool             `yaml:"convert_numeric_id_to_name" doc:"A field that has only an id fills the column named by that id, such as 12."`
	FieldNameAndID bool             `yaml:"field_name_and_id" doc:"A field that has a name and an id fills the column named by both, such as price_12."`
	Stop           *components.Stop `yaml:"stop" doc:"When to end. Left out, the input runs until signalled."`

	subjects []wire.Subject
	target   components.Target
	naming   wire.Naming
	special  wire.Special
	decoder  *wire.Decoder
	metadata *components.Metadata[*wire.Delivery]

	statuses     components.Statuses
	listener     *listener // nil while closed
	wasConnected bool
	received     int64
}

// Plan implements components.Component.
func (in *Input) Plan(p *components.Plan) {
	if in.Stop != nil && in.Stop.Drained {
		p.Fault("stop", "Rendezvous keeps no messages, so none are waiting at the start; use stop: {idle: 5s}")
	}
	if len(in.Subjects) == 0 {
		p.Fault("subjects", "name at least one subject")
	}
	in.naming = wire.Naming{Charset: in.Connection.charset, IDAsName: in.IDAsName, NameAndID: in.FieldNameAndID}
	for _, text := range in.Subjects {
		subject, err := in.naming.Charset.ListenSubject(text)
		in.subjects = append(in.subjects, subject)
		if err != nil {
			p.Fault("subjects", "%w", err)
		}
	}
	if in.Schema == nil {
		in.special.Payload, in.naming.IDAsName = "payload", true
		in.Schema = schema.Of(schema.Column(in.special.Payload, schema.String))
	}
	in.planSubjectColumn(p)
	in.target, in.metadata = in.Target(p), components.PlanMetadata(p, &in.Input, in.item)
	p.Port(components.StatusPort, components.StatusSchema, components.UnreadIsFine)
	var err error
	in.decoder, err = wire.NewDecoder(in.target, in.naming, in.special)
	if err != nil {
		p.Fault("schema", "%w", err)
	}
}

func (in *Input) planSubjectColumn(p *components.Plan) {
	fields := in.Schema.Fields()
	inMetadata := slices.ContainsFunc(in.Metadata, func(entry components.Entry[string]) bool { return entry.Key == in.SubjectField })
	switch i, err := schema.Find(fields, in.SubjectField); {
	case in.SubjectField == "" || inMetadata:
	case err == nil && (fields[i].Type.ID() != arrow.STRING || fields[i].Name == in.special.Payload):
		p.Fault("subject_field", "column %q takes the subject, so it must be a string that holds nothing else", fields[i].Name)
	case err == nil:
		in.special.Subject = fields[i].Name
	case p.Given("subject_field") || slices.ContainsFunc(in.subjects, wire.Subject.Wild):
		in.special.Subject, in.Schema = in.SubjectField, schema.Of(append(fields, schema.Column(in.SubjectField, schema.String))...)
	}
}

func (in *Input) item(name string) (components.Item[*wire.Delivery], error) {
	item := components.Item[*wire.Delivery]{Type: schema.String}
	switch charset := in.naming.Charset; name {
	case "subject":
		item.Append = func(column *schema.Builder, d *wire.Delivery) {
			start := len(column.Data)
			raw := d.Subject.AppendText(column.Data)
			column.Data = raw[:start]
			column.AppendBytes(charset.Decode(raw[start:]))
		}
	case "reply":
		item.Append = func(column *schema.Builder, d *wire.Delivery) {
			if d.Reply == nil {
				column.AppendNull()
			} else {
				column.AppendBytes(charset.Decode(d.Reply))
			}
		}
	default:
		return item, schema.Unknown("metadata item", name, []string{"subject", "reply"})
	}
	return item, nil
}

// Prune implements components.Pruner.
func (in *Input) Prune(used func(port string) *schema.Used) *schema.Used {
	in.target.Used = used(components.MainPort)
	if pruned, err := wire.NewDecoder(in.target, in.naming, in.special); err == nil {
		in.decoder = pruned
	}
	return nil
}

func (in *Input) chunk(deliveries []wire.Delivery) components.Chunk {
	from := &origin{deliveries, in.received + 1, in.naming.Charset}
	in.received += int64(len(deliveries))
	chunk := components.Chunk{Messages: len(deliveries), Decode: func(out *components.Output) error {
		in.metadata.Emit(out, in.decoder.Decode(deliveries), from, func(i int) *wire.Delivery { return &deliveries[i] })
		return nil
	}}
	for i := range deliveries {
		chunk.Bytes += int64(len(deliveries[i].Message))
	}
	return chunk
}

// origin describes the messages of one chunk.
type origin struct {
	deliveries []wire.Delivery
	first      int64 // counted from the start of the run
	charset    wire.Charset
}

func (o *origin) Place(unit int) string {
	place := fmt.Sprint("message ", o.first+int64(unit))
	if subject := o.deliveries[unit].Subject; subject != nil {
		place = fmt.Sprintf("%s, %s", o.charset.Decode(subject.AppendText(nil)), place)
	}
	return place
}

func (o *origin) Data(unit int) []byte { return o.deliveries[unit].Message }

// AppendID adds nothing, since a message has no id and never comes twice.
func (o *origin) AppendID(dst []byte, _ int) []byte { return dst }
