package rv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
	"github.com/jobrun/jobrun/schema"
)

// Output publishes rows as Rendezvous messages.
type Output struct {
	Connection   *Connection          `yaml:"connection" required:"true" doc:"The daemon."`
	Subject      *components.Template `yaml:"subject" doc:"The subject, in which each {{EXPR}} fills one element. Left out or empty, each row's subject is in subject_field."`
	SubjectField string               `yaml:"subject_field" default:"RV_subject" doc:"Without subject: the column that holds each row's subject. It is not sent as a field, unless columns names it."`
	ReplyTo      *components.Template `yaml:"reply_to" doc:"The subject on which to answer each message. It may hold {{EXPR}}, and a null leaves it out."`
	outbox.Selection
	FieldTypes components.Map[string] `yaml:"field_types" doc:"Other types for some columns, or fields such as outer.inner: i8 to i64, u8 to u64 or ipport for integers and their lists, xml or ipaddr for strings."`

	subjectColumn int
	encoder       *wire.Encoder
}

// batchTimer is how long the vendor's library lets messages wait in timer batch mode.
const batchTimer = 25 * time.Millisecond

// Plan implements components.Component.
func (o *Output) Plan(p *components.Plan) {
	options := wire.EncoderOptions{Charset: o.Connection.charset, Types: map[string]string{}}
	if o.Subject == nil || o.Subject.Text == "" {
		o.Subject, options.Omit = nil, o.planSubjectColumn(p)
	}
	for key, subject := range map[string]*components.Template{"subject": o.Subject, "reply_to": o.ReplyTo} {
		if subject != nil && subject.Compile(p) {
			if err := options.Charset.CheckDestination(subject.Pattern(func(bool) string { return "x" })); err != nil {
				p.Fault(key, "%w", err)
			}
		}
	}
	if p.Given("columns") {
		options.Omit = ""
	}
	o.PlanBody(p, func() { o.planEncoder(p, options) })
}

func (o *Output) planEncoder(p *components.Plan, options wire.EncoderOptions) {
	var err error
	_, err = wire.NewEncoder(p.Input, options)
	if err != nil {
		p.Fault("from", "%w", err)
		return
	}
	for _, entry := range o.FieldTypes {
		options.Types[entry.Key] = entry.Value
	}
	o.encoder, err = wire.NewEncoder(p.Input, options)
	if err != nil {
		p.Fault("field_types", "%w", err)
	}
}

func (o *Output) planSubjectColumn(p *components.Plan) (name string) {
	var err error
	o.subjectColumn, err = schema.Find(p.Input.Fields(), o.SubjectField)
	if err != nil {
		p.Fault("subject_field", "give a subject, or a column that holds one: %w", err)
		return ""
	}
	field := p.Input.Field(o.subjectColumn)
	if field.Type.ID() != arrow.STRING {
		p.Fault("subject_field", "column %q holds the subject, so it must be a string, not %s", field.Name, schema.TypeName(field.Type))
	}
	return field.Name
}

// Open implements components.Sink.
func (o *Output) Open(_ context.Context, run *components.Run) error {
	o.Connection.publisher.CompareAndSwap(nil, run)
	return nil
}

// Stage implements components.Sink.
func (o *Output) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	var frames components.Messages
	body := o.BodyOf(batch.Record)
	defer body.Release()
	out.Reject(batch, o.encoder.Encode(body, o.subjects(batch.Record), o.replySubjects(batch.Record), &frames)...)
	if len(frames.Ends) == 0 {
		return components.Delivery{}, nil
	}
	return components.Delivery{Commit: func(ctx context.Context, conn components.Conn, out *components.Output) error {
		refused, err := conn.(*publisher).publish(ctx, &frames)
		out.Reject(batch, refused...)
		return err
	}}, nil
}

func (o *Output) subjects(record arrow.Record) wire.Subjects {
	if o.Subject == nil {
		column := record.Column(o.subjectColumn)
		texts := schema.TextsOf(column)
		return func(row int) ([]byte, error) {
			if column.IsNull(row) {
				return nil, fmt.Errorf("column %q, which holds the subject, is null", o.SubjectField)
			}
			return texts.At(row), nil
		}
	}
	return subjectsOf(o.Subject.Fill(record, nil, checkElement))
}

func (o *Output) replySubjects(record arrow.Record) wire.Subjects {
	if o.ReplyTo == nil {
		return nil
	}
	texts, failed := o.ReplyTo.Fill(record, nil, checkElement)
	isNull := func(failure schema.RowError) bool { return errors.As(failure.Err, new(components.NullValueError)) }
	return subjectsOf(texts, slices.DeleteFunc(failed, isNull))
}

func subjectsOf(texts schema.Texts, failed []schema.RowError) wire.Subjects {
	return func(row int) (_ []byte, err error) {
		if len(failed) > 0 && failed[0].Row == row {
			err, failed = failed[0].Err, failed[1:]
		}
		return texts.At(row), err
	}
}

// checkElement keeps a row's value from adding elements to a subject.
func checkElement(value []byte, spansElements bool) error {
	if !spansElements && slices.Contains(value, '.') {
		return fmt.Errorf("the value %s has a dot, so it is not one element; write {{tokens(...)}} to allow that", schema.Quote(value))
	}
	return nil
}

// Close implements components.Sink.
func (o *Output) Close(context.Context) error { return nil }

// publisher is a pooled connection.
type publisher struct {
	*wire.Conn
	connection *Connection

	mu sync.Mutex
	// illegal has the subjects that the daemon has refused in the current batch. It is nil between batches.
	illegal map[string]bool
}

func (p *publisher) hear(advisory wire.Advisory) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if advisory.Name == wire.IllegalPublish && p.illegal != nil {
		p.illegal[string(advisory.Subject())] = true
		return
	}
	inbound := advisory.Name == wire.SlowConsumer || strings.HasPrefix(advisory.Name, wire.DataLoss+"INBOUND")
	if run, lost := p.connection.publisher.Load(), advisory.Lost(); run != nil && lost > 0 && !inbound {
		run.Dropped(lost, "the daemon reported "+advisory.Name)
	}
}

func (p *publisher) swapIllegal(next map[string]bool) map[string]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.illegal, next = next, p.illegal
	return next
}

// publish returns once the daemon has read the frames, with the rows that it refused.
func (p *publisher) publish(ctx context.Context, frames *components.Messages) (refused []schema.RowError, err error) {
	p.swapIllegal(map[string]bool{})
	err = p.Publish(ctx, frames.Data)
	illegal := p.swapIllegal(nil)
	if err != nil || len(illegal) == 0 {
		return nil, components.Passing(err)
	}
	unexplained := maps.Clone(illegal)
	for i, row := range frames.Rows {
		if subject := wire.SubjectOfFrame(frames.At(i)); illegal[string(subject)] {
			delete(unexplained, string(subject))
			err := fmt.Errorf("the daemon does not allow publishing to %q (%s)", p.connection.charset.Decode(subject), wire.IllegalPublish)
			refused = append(refused, schema.RowError{Row: int(row), Err: err})
		}
	}
	if len(unexplained) > 0 {
		return nil, fmt.Errorf("the daemon refused a message (%s), and its subject %q does not tell which", wire.IllegalPublish, slices.Sorted(maps.Keys(unexplained))[0])
	}
	return refused, nil
}
