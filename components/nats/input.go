package nats

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
)

// Input is the component nats_input.
type Input struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The NATS connection."`
	Subjects   []string    `yaml:"subject" doc:"The subject, with the wildcards * and >, or a list of subjects that do not overlap. NATS Streaming takes one, without wildcards. With stream it is a filter, and may be left out."`
	QueueGroup string      `yaml:"queue_group" doc:"Core NATS and NATS Streaming: the group whose members share the messages."`
	Stream     string      `yaml:"stream" doc:"The JetStream stream to read. It selects JetStream."`
	Durable    string      `yaml:"durable" doc:"JetStream and NATS Streaming: the name under which the server remembers what has been read."`
	StartAt    string      `yaml:"start_at" default:"first" doc:"JetStream and NATS Streaming: first, new, a sequence number or an RFC 3339 time. A durable that exists goes on where it was."`
	Partitions int         `yaml:"partitions" min:"1" max:"256" doc:"JetStream with durable: how many partitions the copies of the job share out. Their number, from 0, is the first token of the stored subjects, or stands where subject has {{partition}}."`

	AckWait time.Duration   `yaml:"ack_wait" default:"30s" min:"100ms" doc:"JetStream with durable, and NATS Streaming: how long the server waits to hear of a message before it delivers it again."`
	Buffer  components.Size `yaml:"buffer" default:"64MiB" doc:"Core NATS: the memory for messages that wait for the job. Any beyond it are dropped and counted."`

	Format components.Format `yaml:"format" doc:"How a message is read."`
	Stop   *components.Stop  `yaml:"stop" doc:"When to end. Without it the input runs until signalled. Only JetStream can tell when it is drained."`
	components.Input
	components.Reader[message]

	name         string
	start        start
	ackWaitGiven bool
	transport
	// partitioned is the subject with {{partition}} in it, if there are partitions.
	partitioned string
	// owned says that no other copy of the job should be reading the durable.
	owned bool
	// createdByJob says that an output of the job creates the stream.
	createdByJob bool
	job          []*components.Plan
	// writers are the job's outputs whose messages all come to this input. They are known once it has seen its stream.
	writers atomic.Pointer[[]*Output]
}

// transport is an input's work for one kind of server.
type transport interface {
	components.Opener
	components.Drainer
	read(ctx context.Context, limit components.Limit) (components.Chunk, error)
}

// start is where a new subscription begins. The zero value is the first message.
type start struct {
	onlyNew  bool
	sequence uint64
	time     time.Time
}

// Plan checks the settings and picks the transport.
func (in *Input) Plan(p *components.Plan) {
	if in.Connection == nil {
		return
	}
	in.name = p.Name
	in.PlanReader(p, &in.Input, in.Format.PlanDecoder(p, &in.Input), in.item)
	in.planStart(p)
	in.planSubjects(p)
	if strings.ContainsAny(in.QueueGroup, " \t\r\n") {
		p.Fault("queue_group", "queue_group cannot hold a space")
	}
	if in.Stop != nil && in.Stop.Drained && in.Stream == "" {
		p.Fault("stop", "only JetStream can tell what is waiting; use stop: {idle: 5s}, or name a stream")
	}
	switch {
	case in.Connection.streaming():
		in.planStreaming(p)
	case in.Stream != "":
		in.planJetStream(p)
	default:
		forbid(p, "needs a server that stores messages; "+
			"add stream for JetStream, or cluster_id to the connection for NATS Streaming",
			"durable", "start_at", "ack_wait")
		if in.Buffer <= 0 {
			p.Fault("buffer", "buffer must be above zero")
		}
		in.transport = &coreInput{in: in}
	}
}

func (in *Input) planSubjects(p *components.Plan) {
	in.Subjects = slices.DeleteFunc(in.Subjects, func(subject string) bool { return subject == "" })
	slices.Sort(in.Subjects)
	switch {
	case len(in.Subjects) == 0 && in.Stream == "":
		p.Fault("", "subject is required, or stream for JetStream")
	case len(in.Subjects) > 1 && (in.Connection.streaming() || in.Partitions > 0):
		p.Fault("subject", "an input with partitions, or on NATS Streaming, takes only one subject")
		return
	}
	in.planPartitions(p)
	for i, subject := range in.Subjects {
		if err := in.Connection.checkSubject(subject, true); err != nil {
			p.Fault("subject", "%w", err)
		} else if overlaps(subject, in.Subjects[:i]) {
			p.Fault("subject", "%q overlaps another of the subjects, so a message could come twice; narrow or remove one", subject)
		}
	}
}

// subject returns the subjects as one text.
func (in *Input) subject() string { return strings.Join(in.Subjects, " ") }

func (in *Input) planStart(p *components.Plan) {
	sequence, notSequence := strconv.ParseUint(in.StartAt, 10, 63)
	at, notTime := time.Parse(time.RFC3339Nano, in.StartAt)
	switch {
	case notSequence == nil:
		in.start.sequence = sequence
	case notTime == nil:
		in.start.time = at
	case in.StartAt == "new":
		in.start.onlyNew = true
	case in.StartAt != "first":
		p.Fault("start_at", "start_at is first, new, a sequence number, or a time with its zone such as 2027-01-02T03:00:00Z")
	}
}

func (in *Input) planJetStream(p *components.Plan) {
	forbid(p, "is not for JetStream, where readers share the messages by naming the same durable", "queue_group")
	forbid(p, "is for core NATS; JetStream keeps what the job is not ready for", "buffer")
	if err := checkName(in.Stream); err != nil {
		p.Fault("stream", "%w", err)
	}
	if err := checkName(in.Durable); err != nil {
		p.Fault("durable", "%w", err)
	}
	if in.Durable == "" {
		forbid(p, "needs durable; without one, messages are not acknowledged", "ack_wait")
	}
	in.ackWaitGiven = p.Given("ack_wait")
	in.transport = &streamInput{in: in}
}

func (in *Input) planStreaming(p *components.Plan) {
	forbid(p, "is not for NATS Streaming, which the connection's cluster_id selects", "stream", "buffer")
	if in.Durable != "" && in.QueueGroup == "" && in.Connection.ClientID == "" {
		p.Fault("durable", "NATS Streaming knows a durable by its client id; add client_id to the connection")
	}
	if in.AckWait%time.Second != 0 {
		p.Fault("ack_wait", "NATS Streaming takes ack_wait in whole seconds")
	}
	in.transport = &streamingInput{in: in}
}

// CrossCheck refuses two inputs that would push each other out.
func (in *Input) CrossCheck(p *components.Plan, all []*components.Plan) {
	in.job = all
	for _, output := range loop.All[*Output](all) {
		in.createdByJob = in.createdByJob || output.CreateStream && output.Stream == in.Stream
	}
	for plan, other := range loop.All[*Input](all) {
		switch {
		case other == in:
			return
		case in.Connection == nil || other.Connection != in.Connection:
		case in.Connection.ClientID != "":
			p.Fault("connection", "%s has the client id %q already; give each NATS Streaming input a connection with its own",
				plan.Name, in.Connection.ClientID)
		case in.Stream != "" && in.Durable != "" && other.Stream == in.Stream && other.Durable == in.Durable:
			p.Fault("durable", "%s reads this durable already, so each would get only some messages; "+
				"choose another name", plan.Name)
		}
	}
}

// Read returns the messages that have arrived.
func (in *Input) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if in.Format.Traits().ManyRows { // a large message is a full batch already, and joining two would copy both
		limit.Bytes = min(limit.Bytes, 256<<10)
	}
	return in.read(ctx, limit)
}

// Save returns the position of a durable JetStream input.
func (in *Input) Save() ([]byte, error) {
	if stream, ok := in.transport.(*streamInput); ok && in.Durable != "" {
		return stream.save()
	}
	return nil, nil
}
