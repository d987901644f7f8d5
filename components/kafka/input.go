package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
)

// Input is the component kafka_input.
type Input struct {
	Connection     *Connection   `yaml:"connection" required:"true" doc:"The Kafka connection."`
	Topics         []string      `yaml:"topic" required:"true" doc:"The topic, or a list of topics. In a name, * stands for any text, and one that starts with ^ is a regular expression."`
	Group          string        `yaml:"group" doc:"The consumer group, which remembers what has been read, and whose partitions the copies of the job share. Without it, every run begins at start_at."`
	StartAt        string        `yaml:"start_at" default:"first" doc:"Where to begin: first, new or an RFC 3339 time. A group that has offsets goes on where it was."`
	Partitions     int           `yaml:"partitions" min:"1" max:"256" doc:"With group: divides a keyed job into this many runs, which its copies share out. Each reads the Kafka partitions whose number leaves its own as the remainder."`
	SessionTimeout time.Duration `yaml:"session_timeout" default:"15s" min:"100ms" doc:"With group: how long a copy may be silent before the others get its partitions. A copy that restarts on its own state folder does not wait."`

	Format components.Format `yaml:"format" doc:"How a record's value is read."`
	Stop   *components.Stop  `yaml:"stop" doc:"When to end. Without it the input runs until signalled."`
	components.Input
	components.Reader[record]

	name         string
	subscription subscription
	startTime    time.Time
	// texts give the metadata that must be UTF-8.
	texts []textItem
	// share is the number of the run that this is, or -1 unless one copy of the job reads at a time.
	share int
	// outputs are the Kafka outputs behind this input, and otherSinks says whether there are others.
	outputs    []*Output
	otherSinks bool
	job        []*components.Plan

	run       *components.Run
	positions positions
	session   *session // nil while closed
}

// Plan checks the settings.
func (in *Input) Plan(p *components.Plan) {
	if in.Connection == nil {
		return
	}
	in.name, in.share = p.Name, -1
	var err error
	in.subscription, err = subscribe(in.Topics)
	if err != nil {
		p.Fault("topic", "%w", err)
	}
	if len(in.subscription.names) == 1 && in.subscription.patterns == nil {
		in.Format.ForTopic(in.subscription.names[0])
	}
	in.PlanReader(p, &in.Input, in.withTombstones(in.Format.PlanDecoder(p, &in.Input)), in.item)
	if in.StartAt != "first" && in.StartAt != "new" {
		in.startTime, err = time.Parse(time.RFC3339Nano, in.StartAt)
		if err != nil {
			p.Fault("start_at", "start_at is first, new, or a time with its zone such as 2027-01-02T03:00:00Z")
		}
	}
	for _, key := range []string{"partitions", "session_timeout"} {
		if in.Group == "" && p.Given(key) {
			p.Fault(key, "%s needs group", key)
		}
	}
}

// CrossCheck finds the outputs behind the input, and refuses two inputs in one group.
func (in *Input) CrossCheck(p *components.Plan, all []*components.Plan) {
	in.job = all
	for plan, sink := range loop.All[components.Sink](all) {
		switch output, isKafka := sink.(*Output); {
		case !slices.Contains(plan.Sources, in.name):
		case isKafka:
			in.outputs = append(in.outputs, output)
		default:
			in.otherSinks = true
		}
	}
	for plan, other := range loop.All[*Input](all) {
		if other == in || in.Connection == nil {
			return
		}
		if in.Group != "" && other.Group == in.Group && in.Connection.sameAs(other.Connection) {
			p.Fault("group", "%s is in this group already; give each input its own", plan.Name)
		}
	}
}

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	if in.Group == "" {
		return components.Delivers{Guarantee: components.AtMostOnce, Stop: in.Stop}
	}
	// No other process can reach an embedded broker.
	shared := !in.Connection.Embedded() || in.Partitions > 1
	return components.Delivers{Guarantee: components.Replayable, Stop: in.Stop, Shared: shared}
}

// PartitionCount implements [cluster.Coordinator].
func (in *Input) PartitionCount() int {
	if in.Group == "" {
		return 0
	}
	return max(in.Partitions, 1)
}

// Own implements [cluster.Owner].
func (in *Input) Own(partition int) { in.share = partition }

// isMember reports whether the group hands out the partitions. Otherwise the input takes them itself.
func (in *Input) isMember() bool { return in.Group != "" && in.share < 0 && !in.Connection.Embedded() }

// takes reports whether a partition is for this run.
func (in *Input) takes(partition int32) bool {
	return in.share < 0 || int(partition)%max(in.Partitions, 1) == in.share
}

// Open returns once the input has its partitions.
func (in *Input) Open(ctx context.Context, run *components.Run) error {
	if in.run == nil {
		if err := in.restore(run); err != nil {
			return err
		}
		in.run = run
	}
	var err error
	in.session, err = newSession(in)
	if err != nil {
		return err
	}
	return in.session.open(ctx)
}

// Read returns the records that have arrived.
func (in *Input) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if in.Format.Traits().ManyRows { // a large record is a full batch already, and joining two would copy both
		limit.Bytes = min(limit.Bytes, 256<<10)
	}
	return in.session.read(ctx, limit)
}

// Prepare commits the last transaction.
func (in *Input) Prepare(ctx context.Context, _ *components.Output) error {
	var err error
	if in.session != nil {
		err = in.session.commit(ctx)
	}
	if in.positions.rewound.Load() {
		return errors.New("the last transaction was not confirmed; the next run goes on from what the broker has")
	}
	if components.IsPassing(err) {
		in.run.Log.Warn("the group's offsets are behind those in the job's state", "error", err)
		return nil
	}
	return err
}

// Publish has nothing left to do.
func (in *Input) Publish(context.Context) error { return nil }

// Close leaves the group, unless the input is about to connect again.
func (in *Input) Close(ctx context.Context) error {
	if in.session != nil {
		in.session.close(ctx)
		in.session = nil
	}
	return nil
}
