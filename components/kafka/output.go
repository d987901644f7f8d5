package kafka

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/schema"
)

// Output is the component kafka_output.
type Output struct {
	Connection *Connection                         `yaml:"connection" required:"true" doc:"The Kafka connection."`
	Topic      components.Template                 `yaml:"topic" required:"true" doc:"The topic, in which {{EXPR}} is filled in for each row."`
	Key        *components.Expr                    `yaml:"key" doc:"An expression for the record's key, which chooses the partition as in Java's producer. Text and bytes go as they are, and other types as text."`
	Headers    components.Map[components.Template] `yaml:"headers" doc:"Headers and their templates. A row whose value is null goes without that header."`
	Time       *components.Expr                    `yaml:"time" doc:"An expression for the record's timestamp, of which Kafka keeps the milliseconds. The default is the time of writing."`
	Tombstone  *components.Expr                    `yaml:"tombstone" doc:"A condition. A row for which it is true is written without a value, which deletes its key from a compacted topic."`
	Format     components.Format                   `yaml:"format" doc:"How rows become the values of records."`
	outbox.Selection

	Compression  string `yaml:"compression" enum:"none,gzip,snappy,lz4,zstd" doc:"How batches of records are compressed. The default is snappy."`
	Transactions bool   `yaml:"transactions" default:"true" doc:"Write in transactions wherever that gives exactly-once delivery. Without them, rows may be repeated after a crash."`
	CreateTopic  bool   `yaml:"create_topic" doc:"Create a topic that does not exist, with the broker's defaults. On an embedded broker this is the default."`
	Partitions   int    `yaml:"partitions" min:"1" max:"100000" doc:"With create_topic: how many partitions a new topic has."`

	name    string
	memory  int64
	stream  bool
	encoder components.Encoder
	// inputs are the output's sources if all are Kafka inputs on its connection, with no keyed step on the way.
	inputs []*Input
	// portable says that the job's state is on a broker.
	portable bool

	admin     *kadm.Client // nil in a dry run
	topics    topicBook
	bodyLimit int

	log            *slog.Logger
	expiredWarning sync.Once

	// direct writes the rows that go in no transaction.
	direct *producer
	ahead  *writeAhead // nil unless rows are written ahead
}

// Plan checks the settings.
func (o *Output) Plan(p *components.Plan) {
	if o.Connection == nil {
		return
	}
	o.name, o.memory, o.stream = p.Name, p.Job.Memory, p.Upstream.Stream
	if o.Topic.Compile(p) {
		if err := checkTopic(o.Topic.Pattern(func(bool) string { return "x" })); err != nil {
			p.Fault("topic", "%w", err)
		}
		if o.Topic.Fixed() {
			o.Format.ForTopic(o.Topic.Text)
		}
	}
	o.encoder = o.PlanEncoder(p, o.Format.PlanEncoder)
	for i := range o.Headers {
		o.Headers[i].Value.Compile(p)
	}
	if o.Key != nil && strings.Contains(o.Key.Text, "{{") {
		p.Fault("key", "key is an expression, and not a template; write it without braces, as in key: concat(region, '-', id)")
	} else if o.Key != nil {
		o.Key.Compile(p, p.Input)
	}
	if o.Time != nil && o.Time.Compile(p, p.Input) && (o.Time.Type().ID() != arrow.TIMESTAMP || schema.IsNTZ(o.Time.Type())) {
		p.Fault("time", "time must be a timestamp with a zone, but this gives %s; cast it", schema.TypeName(o.Time.Type()))
	}
	if o.Tombstone != nil && o.Tombstone.CompilePredicate(p, p.Input) && o.Key == nil {
		p.Fault("tombstone", "a tombstone deletes a key; add key")
	}
	o.CreateTopic = o.CreateTopic || o.Connection.Embedded() && !p.Given("create_topic")
	if o.Partitions > 0 && !o.CreateTopic {
		p.Fault("partitions", "partitions applies to a topic that the job creates; add create_topic: true")
	}
}

// CrossCheck refuses a loop, and finds the inputs in whose transactions the output could write.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	if o.Connection == nil || p.Input == nil {
		return
	}
	if entry := loop.Entry(p, all); entry != nil {
		p.Fault("topic", "%s reads this topic, so each row would go round for ever; write to another, or filter the rows", entry.Name)
	}
	for ancestor := range p.Ancestors() {
		if _, remembers := ancestor.Component.(components.Step); remembers {
			return
		}
	}
	var inputs []*Input
	for plan, in := range loop.All[*Input](all) {
		if slices.Contains(p.Sources, plan.Name) && o.Connection.sameAs(in.Connection) {
			inputs = append(inputs, in)
		}
	}
	if len(inputs) == len(p.Sources) {
		o.inputs = inputs
	}
}

// Reaches implements [loop.Sender]. An input that is drained stops before the job's own records.
func (o *Output) Reaches(_, source *components.Plan) bool {
	in, ok := source.Component.(*Input)
	return ok && o.Connection != nil && o.Connection.sameAs(in.Connection) && (in.Stop == nil || !in.Stop.Drained) &&
		loop.Always(&o.Topic, in.subscription.has)
}

// newPartitions returns the partitions of a topic that the output creates, or -1 for the broker's default.
func (o *Output) newPartitions() int32 {
	if o.Partitions == 0 {
		return -1
	}
	return int32(o.Partitions)
}

// createdWith is newPartitions of the job's output that creates a topic, or 0 if none does.
func (in *Input) createdWith(topic string) int32 {
	for _, o := range loop.All[*Output](in.job) {
		if o.CreateTopic && o.Topic.Text == topic && o.Connection.sameAs(in.Connection) {
			return o.newPartitions()
		}
	}
	return 0
}

// relays reports whether the output writes in the transactions of its inputs.
func (o *Output) relays() bool {
	return o.Transactions && len(o.inputs) > 0 && !slices.ContainsFunc(o.inputs, func(in *Input) bool { return !in.isMember() })
}

// Traits implements [components.Tuner].
func (*Output) Traits() components.Traits {
	return components.Traits{HoldsConnection: true, Publishes: components.AfterCheckpoint}
}

// SaveWhole implements [cluster.Portable].
func (o *Output) SaveWhole() { o.portable = true }

// Open checks the topic, and publishes what a run that crashed had written ahead.
func (o *Output) Open(ctx context.Context, run *components.Run) error {
	o.log = run.Log
	if o.admin == nil {
		client, err := o.Connection.newClient()
		if err != nil {
			return err
		}
		o.admin, o.direct = kadm.NewClient(client), newProducer(o.Connection, "", o)
	}
	o.bodyLimit = defaultMaxBytes / 2
	if o.Topic.Fixed() {
		rules, err := o.rulesOf(ctx, o.Topic.Text)
		if err != nil {
			return err
		}
		o.bodyLimit = min(rules.maxBytes, defaultMaxBytes) / 2
	}
	writesAhead := o.Transactions && !o.relays() && (run.Checkpoints || !o.stream)
	if !writesAhead && len(run.Saved) == 0 {
		return nil
	}
	ahead, err := openWriteAhead(ctx, o, run)
	if err == nil && writesAhead {
		o.ahead = ahead
	} else if err == nil {
		ahead.close(ctx)
	}
	return err
}

// commit is the second half of a delivery.
func (o *Output) commit(ctx context.Context, s *staged, out *components.Output) (err error) {
	if o.admin == nil {
		s.Finish(out)
		return nil
	}
	if err := s.screen(ctx); err != nil {
		return err
	}
	repeats := 0
	switch from, isChunk := s.Batch.Origin.(*chunk); {
	case o.ahead != nil:
		err = o.ahead.append(s.records())
	case isChunk && o.relays():
		repeats, err = from.send(ctx, s)
	default:
		err = o.direct.attempt(ctx, func(ctx context.Context) error {
			if err := o.direct.produce(ctx, s.records()); err != nil {
				return err
			}
			return o.direct.flush(ctx)
		})
	}
	if err == nil {
		s.Finish(out)
		out.Duplicates += repeats
	}
	return err
}

// Save returns how far rows have been written ahead.
func (o *Output) Save() ([]byte, error) {
	if o.ahead == nil {
		return nil, nil
	}
	return o.ahead.save()
}

// Tick does nothing. The executor calls Save after it, which so stores that the last rows have been published.
func (*Output) Tick(components.Tick, *components.Output) error { return nil }

// Committed publishes the rows that a stream has written ahead, now that they will not come again.
func (o *Output) Committed(saved []byte) error {
	if o.ahead == nil || o.ahead.prepared.Load() {
		return nil
	}
	return o.ahead.committed(saved)
}

// Prepare leaves the remaining rows to Publish.
func (o *Output) Prepare(context.Context, *components.Output) error {
	if o.ahead != nil {
		o.ahead.prepared.Store(true)
	}
	return nil
}

// Publish sends all that has been written ahead.
func (o *Output) Publish(ctx context.Context) error {
	if o.ahead == nil {
		return nil
	}
	return o.ahead.publishAll(ctx)
}

// Close keeps what has been written ahead if a checkpoint may refer to it, since the next run must then publish it.
func (o *Output) Close(ctx context.Context) (err error) {
	if o.ahead != nil {
		if !o.stream && !o.ahead.prepared.Load() {
			err = o.ahead.spool.clear()
		}
		o.ahead.close(ctx)
	}
	if o.admin != nil {
		o.direct.close(ctx)
		o.admin.Close()
	}
	return err
}
