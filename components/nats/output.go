package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// Output is the component nats_output.
type Output struct {
	Connection *Connection                         `yaml:"connection" required:"true" doc:"The NATS connection."`
	Subject    components.Template                 `yaml:"subject" required:"true" doc:"The subject, in which {{EXPR}} fills one token for each row."`
	Headers    components.Map[components.Template] `yaml:"headers" doc:"Headers and their templates. A row whose value is null goes without that header."`
	ReplyTo    *components.Template                `yaml:"reply_to" doc:"Core NATS: the subject on which to answer each message. It may hold {{EXPR}}, and a null leaves it out."`
	Format     components.Format                   `yaml:"format" doc:"How rows become messages."`
	outbox.Selection

	Stream          string              `yaml:"stream" doc:"The JetStream stream that must confirm each message. It selects JetStream."`
	CreateStream    bool                `yaml:"create_stream" doc:"Create the stream if it does not exist, on disk, for the subjects that this job publishes to it. On an embedded server this is the default."`
	DuplicateWindow time.Duration       `yaml:"duplicate_window" default:"1h" min:"1s" doc:"With create_stream: how long the new stream remembers message ids. Each id takes server memory for that long."`
	MessageID       components.Template `yaml:"message_id" doc:"JetStream: a template or expression for the id by which the stream drops repeats, or none. By default it names the row's place in its source."`
	AckWait         time.Duration       `yaml:"ack_wait" min:"1ms" doc:"JetStream and NATS Streaming: how long to wait for a message to be confirmed, if less than the connection's response_timeout."`

	name       string
	firstNames state.FirstNames
	encoder    components.Encoder
	// filters match what the job's outputs publish to the stream. The first is this output's.
	filters      []string
	defaultIDs   bool // the ids are the default ones
	behindStream bool
	serial       atomic.Uint64 // numbers the rows whose source cannot name them
	target       atomic.Pointer[target]
	// echo is the input on the same server whose rows come to this output as they were read, if there is one.
	echo *Input
}

// target is what Open has learnt about the server and the stream.
type target struct {
	maxSize int
	// subjects are the stream's, if the template can give others.
	subjects []string
	fast     bool // the stream allows fast ingest
	// mayFill says that the stream refuses messages when full, so that a later one could pass an earlier one.
	mayFill      bool
	epoch, runID string
	// lastAtOpen is the stream's last sequence before this run.
	lastAtOpen    uint64
	streamCreated time.Time
	sent          *sentBefore // nil if the stream's messages cannot be read back, or the ids are the user's
	// newInARow counts the messages that the stream has stored since it last dropped a duplicate.
	newInARow atomic.Int64
	// lastStored is a sequence that the stream is known to have reached.
	lastStored atomic.Uint64
}

func (o *Output) address() address { return address{o.Connection, &o.Subject, o.Headers} }

// Plan checks the settings.
func (o *Output) Plan(p *components.Plan) {
	if o.Connection == nil {
		return
	}
	o.name, o.encoder = p.Name, o.PlanEncoder(p, o.Format.PlanEncoder)
	o.behindStream = p.Upstream.Stream
	if o.address().plan(p) {
		o.filters = []string{filterOf(&o.Subject)}
	}
	if o.ReplyTo != nil {
		o.address().planSubject(p, "reply_to", o.ReplyTo)
	}
	switch {
	case o.Connection.streaming():
		forbid(p, "is not for NATS Streaming, which the connection's cluster_id selects",
			"headers", "reply_to", "stream", "create_stream", "duplicate_window", "message_id")
	case o.Stream == "":
		forbid(p, "is for JetStream; add stream", "create_stream", "duplicate_window", "message_id", "ack_wait")
	default:
		o.planJetStream(p)
	}
	if o.AckWait > o.Connection.ResponseTimeout {
		p.Fault("ack_wait", "ack_wait is longer than the connection's response_timeout of %s; raise that too",
			o.Connection.ResponseTimeout)
	} else if o.AckWait == 0 {
		o.AckWait = o.Connection.ResponseTimeout
	}
}

func (o *Output) planJetStream(p *components.Plan) {
	forbid(p, "is for core NATS, since a stream sends its acknowledgement to that subject; put it in a header", "reply_to")
	forbid(p, "is set with message_id", "headers."+jetstream.MsgIDHeader)
	if err := checkName(o.Stream); err != nil {
		p.Fault("stream", "%w", err)
	}
	if o.Connection.Embedded() && !p.Given("create_stream") {
		// No other program can create it there.
		o.CreateStream = o.startsFixed()
	}
	if !o.CreateStream {
		forbid(p, "applies to a stream that the job creates; add create_stream: true", "duplicate_window")
	} else if !o.startsFixed() {
		p.Fault("create_stream", "create_stream needs a subject that starts with a fixed token, as in \"orders.{{symbol}}\"")
	}
	switch id := &o.MessageID; id.Text {
	case "":
		o.defaultIDs = true
	case "none":
		id.Text = ""
	default:
		if !strings.Contains(id.Text, "{{") {
			id.Text, id.At.Column = "{{"+id.Text+"}}", id.At.Column-2
		}
		if id.Compile(p) && !slices.ContainsFunc(schema.Names(p.Input.Fields()), id.Uses().Has) {
			p.Fault("message_id", "message_id reads no column, so the stream would drop every row but the first")
		}
	}
}

// startsFixed reports whether the subject's first token is the same for all rows.
func (o *Output) startsFixed() bool {
	return len(o.filters) == 0 || startsFixed(o.filters[0])
}

// CrossCheck refuses a loop. It gathers the subjects of the other outputs to the same stream, since the first to open creates it.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	if len(o.filters) == 0 {
		return
	}
	if err := o.checkLoop(p, all); err != nil {
		p.Fault("subject", "%w", err)
	}
	for source, in := range loop.All[*Input](all) {
		if loop.Unchanged(p, source) && in.Connection.sameSubjects(o.Connection) {
			o.echo = in
		}
	}
	for _, other := range loop.All[*Output](all) {
		if other != o && other.Stream == o.Stream && len(other.filters) > 0 &&
			slices.Equal(other.Connection.URLs, o.Connection.URLs) && other.Connection.Domain == o.Connection.Domain {
			o.filters = append(o.filters, other.filters[0])
		}
	}
}

// Open connects once, to learn the limits of the server and the stream.
func (o *Output) Open(ctx context.Context, run *components.Run) error {
	found := &target{runID: run.ID}
	if o.defaultIDs {
		var err error
		found.epoch, err = run.Epoch()
		if err != nil {
			return err
		}
	}
	err := run.Borrow(ctx, func(borrowed components.Conn) error {
		c := borrowed.(*conn)
		found.maxSize = int(c.nc.MaxPayload())
		if o.Stream == "" {
			return nil
		}
		return o.inspectStream(ctx, run, c, found)
	})
	if err == nil {
		o.target.Store(found)
	}
	return err
}

func (o *Output) inspectStream(ctx context.Context, run *components.Run, c *conn, found *target) error {
	stream, err := c.streamInfo(ctx, o.Stream)
	switch {
	case errors.Is(err, nats.ErrPermissionViolation) && !o.CreateStream:
		return nil // a user who may only publish learns the rest from the acknowledgements
	case errors.Is(err, jetstream.ErrStreamNotFound) && !o.CreateStream:
		return fmt.Errorf("stream %s does not exist; create it, or add create_stream: true", o.Stream)
	case errors.Is(err, jetstream.ErrStreamNotFound):
		stream, err = o.createStream(ctx, c)
	}
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	switch {
	case config.NoAck:
		return fmt.Errorf("stream %s sends no acknowledgements; change it, or remove stream to publish without them", o.Stream)
	case !overlaps(o.filters[0], config.Subjects):
		return fmt.Errorf("stream %s stores %q, which does not include the subject %q", o.Stream, config.Subjects, o.Subject.Text)
	case !covered(o.filters[0], config.Subjects):
		found.subjects = config.Subjects
	}
	found.lastAtOpen, found.streamCreated = stream.CachedInfo().State.LastSeq, stream.CachedInfo().Created
	found.lastStored.Store(found.lastAtOpen)
	if config.MaxMsgSize > 0 {
		found.maxSize = min(found.maxSize, int(config.MaxMsgSize))
	}
	found.fast = config.AllowBatchPublish
	found.mayFill = config.Discard == jetstream.DiscardNew &&
		(config.MaxMsgs > 0 || config.MaxBytes > 0 || config.DiscardNewPerSubject)
	if o.defaultIDs && config.Retention == jetstream.LimitsPolicy { // the others keep nothing that has been read
		found.sent, err = o.findSent(ctx, run, c, stream, found.epoch)
	}
	return err
}

func (o *Output) createStream(ctx context.Context, c *conn) (stream jetstream.Stream, err error) {
	config := jetstream.StreamConfig{Name: o.Stream, Duplicates: o.DuplicateWindow, AllowBatchPublish: hasFastIngest(ctx, c)}
	for _, filter := range o.filters { // the server refuses subjects that overlap
		if !covered(filter, config.Subjects) {
			config.Subjects = slices.DeleteFunc(config.Subjects, func(old string) bool { return covered(old, []string{filter}) })
			config.Subjects = append(config.Subjects, filter)
		}
	}
	stream, err = c.createStream(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("creating stream %s for %q: %w", o.Stream, config.Subjects, err)
	}
	return stream, nil
}

// hasFastIngest asks JetStream itself, which may lie beyond the server of the connection.
// Some older versions refuse settings that they do not know.
func hasFastIngest(ctx context.Context, c *conn) bool {
	const fastIngestLevel = 4 // nats-server 2.14
	account, err := ask(ctx, c, c.js.AccountInfo)
	return err == nil && account.API.Level >= fastIngestLevel
}

// Close has nothing to do: every commit was confirmed, and the pool owns the connections.
func (o *Output) Close(context.Context) error { return nil }

// UseFirstNames comes before Open. Messages keep their ids when the output or an input is renamed.
func (o *Output) UseFirstNames(first state.FirstNames) { o.firstNames = first }
