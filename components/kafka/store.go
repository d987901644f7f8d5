package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
)

// Kafka cannot refuse a record because another came first, but its order can decide. Each entry's key is the sequence that it
// is meant to follow, and it counts only if that is the last entry that counts. Writers and readers all apply that rule, so
// a former leader's entries lie in the log without effect. An entry's sequence is its offset plus one. A log is trimmed only
// up to an entry that counts, so the first one always does.

const (
	statePrefix = "jobrun-state-"
	// stateTimeout bounds a request, since the leases of the copies depend on a quick retry.
	stateTimeout = 10 * time.Second
)

// stateTopic is the topic in which the copies of a job keep their state. Partition 0 is the roster, and the others follow.
type stateTopic struct {
	connection *Connection
	name       string
	client     *kgo.Client
	admin      *kadm.Client
	entryLimit int
	tails      []tail
}

// tail is what has been read of a log's end.
type tail struct {
	mu       sync.Mutex
	next     int64 // the offset to read on from
	sequence uint64
	entry    []byte
}

// follow takes the log's next record, and reports whether it counts.
func (t *tail) follow(r *kgo.Record) bool {
	t.next = r.Offset + 1
	if t.sequence != 0 && string(r.Key) != strconv.FormatUint(t.sequence, 10) {
		return false
	}
	t.sequence, t.entry = uint64(r.Offset)+1, r.Value
	return true
}

// stateName spells what a topic's name cannot hold in hexadecimal. Brokers take a dot and an underscore for the same.
func stateName(kind, name string) string {
	spelled := statePrefix + kind + "-"
	for _, b := range []byte(name) {
		if notInTopic(rune(b)) || b == '_' || b == '.' {
			spelled += fmt.Sprintf("_%02X", b)
		} else {
			spelled += string(rune(b))
		}
	}
	return spelled
}

// OpenStore implements [cluster.Coordinator]. A new one has as many replicas as the topics that the job reads.
func (in *Input) OpenStore(ctx context.Context, create bool) (cluster.Store, error) {
	name := stateName("group", in.Group)
	existing, err := in.Connection.openStore(ctx, name, in.PartitionCount(), nil)
	if err != nil || !create {
		return existing, err
	}
	if existing != nil {
		if err := in.Connection.ask(ctx, in.refuseOthersState); err != nil {
			_ = existing.Close() // it cannot fail
			return nil, err
		}
		return existing, nil
	}
	replicas := func(ctx context.Context, admin *kadm.Client) (most int, err error) {
		topics, err := in.findTopics(ctx, admin)
		topics.EachPartition(func(p kadm.PartitionDetail) { most = max(most, len(p.Replicas)) })
		return most, err
	}
	return in.Connection.openStore(ctx, name, in.PartitionCount(), replicas)
}

// refuseOthersState fails if the group's state was built from none of the input's topics. Kafka lets
// programs on different topics share a group, but two keyed jobs would take each other for copies.
func (in *Input) refuseOthersState(ctx context.Context) error {
	fetched, err := in.Connection.stableOffsets(ctx, in.Group)
	other := ""
	for id, found := range groupOffsets(fetched) {
		switch {
		case found.Lineage == "":
		case in.subscription.has(id.Topic):
			return nil
		default:
			other = max(other, id.Topic)
		}
	}
	if other == "" {
		return err
	}
	return finalf("group %s holds the state of a keyed job on topic %s, which this job does not read; if that is another job, "+
		"give this one its own group; if this job has changed its topic, list both for one run or, to start afresh, "+
		"run `jobrun state JOB --reset`", in.Group, other)
}

// PartitionCount implements [cluster.Coordinator].
func (c *Connection) PartitionCount() int {
	if c.Embedded() {
		return 0
	}
	return 1
}

// OpenStore implements [cluster.Coordinator]. A new one has three replicas, if there are so many brokers.
func (c *Connection) OpenStore(ctx context.Context, create bool) (cluster.Store, error) {
	var replicas func(context.Context, *kadm.Client) (int, error)
	if create {
		replicas = func(ctx context.Context, admin *kadm.Client) (int, error) {
			metadata, err := admin.BrokerMetadata(ctx)
			return min(len(metadata.Brokers), 3), err
		}
	}
	return c.openStore(ctx, stateName("job", c.job), 1, replicas)
}

// openStore creates a missing topic if it is told how to find the number of replicas, and else returns nil.
func (c *Connection) openStore(
	ctx context.Context, name string, partitions int, replicas func(context.Context, *kadm.Client) (int, error),
) (cluster.Store, error) {
	// An entry that a retry stores twice counts once, so the producer need not be idempotent, and can be cancelled.
	client, err := c.newClient(kgo.DisableIdempotentWrite(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	s := &stateTopic{connection: c, name: name, client: client, admin: kadm.NewClient(client)}
	err = c.ask(ctx, func(ctx context.Context) error {
		err := s.inspect(ctx)
		if !errors.As(err, new(absentTopic)) || replicas == nil {
			return err
		}
		count, err := replicas(ctx, s.admin)
		if err == nil {
			err = s.create(ctx, partitions, count)
		}
		if err != nil {
			return err
		}
		return s.inspect(ctx)
	})
	if err == nil {
		return s, nil
	}
	client.Close()
	if errors.As(err, new(absentTopic)) && replicas == nil {
		return nil, nil
	}
	return nil, err
}

func (s *stateTopic) create(ctx context.Context, partitions, replicas int) error {
	if replicas == 0 {
		replicas = -1
	}
	err := classify(createTopicWith(ctx, s.admin, s.name, int32(partitions)+1, int16(replicas), map[string]*string{
		"cleanup.policy": new("delete"), "retention.ms": new("-1"), "retention.bytes": new("-1"),
		"segment.bytes": new(strconv.Itoa(64 << 20)), "unclean.leader.election.enable": new("false"),
	}))
	if err != nil && !components.IsPassing(err) {
		return fmt.Errorf("%w; or keep the job's state in the state folder with `single_copy: true`, if only one copy ever runs", err)
	}
	return err
}

// inspect refuses a topic made by hand that would drop state by itself.
func (s *stateTopic) inspect(ctx context.Context) error {
	rules, err := describeTopic(ctx, s.admin, s.name)
	if err != nil {
		return err
	}
	config, err := topicConfig(ctx, s.admin, s.name)
	if err != nil {
		return err
	}
	if config != nil && (rules.compacted || config["retention.ms"] != "-1" || !strings.HasPrefix(config["retention.bytes"], "-")) {
		return finalf("%s cannot hold the job's state; it needs cleanup.policy=delete, retention.ms=-1 and retention.bytes=-1", s)
	}
	metadata, err := s.admin.Metadata(ctx, s.name)
	s.entryLimit = min(rules.maxBytes, 1_000_000) - 2*recordOverhead
	s.tails = make([]tail, len(metadata.Topics[s.name].Partitions))
	return err
}

// with calls use with a log's partition, and its tail locked.
func (s *stateTopic) with(ctx context.Context, log string, use func(context.Context, partitionID, *tail) error) error {
	id := partitionID{Topic: s.name}
	if number, err := strconv.Atoi(log); err == nil {
		id.Number = int32(number) + 1
	}
	if int(id.Number) >= len(s.tails) {
		return fmt.Errorf("%s has %d partitions, and needs one more than the job; add them", s, len(s.tails))
	}
	t := &s.tails[id.Number]
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := use(ctx, id, t); err != nil {
		return fmt.Errorf("%s: %w", s, err)
	}
	return nil
}

func (s *stateTopic) ask(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	return classify(attempt(ctx))
}

// readOn moves a tail to the log's end, or to the offset until if that is positive. It visits the entries that count.
func (s *stateTopic) readOn(ctx context.Context, id partitionID, t *tail, until int64, visit func(*tail) error) error {
	for {
		var found kgo.FetchPartition
		err := s.ask(ctx, func(ctx context.Context) (err error) {
			found, _, err = fetchAt(ctx, s.client, id, t.next)
			if errors.Is(err, kerr.OffsetOutOfRange) {
				found.HighWatermark, err = s.skipTrimmed(ctx, id, t)
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, r := range found.Records {
			if until > 0 && r.Offset >= until {
				return nil
			}
			if t.follow(r) && visit != nil {
				if err := visit(t); err != nil {
					return err
				}
			}
		}
		switch {
		case until > 0 && t.next >= until, until == 0 && t.next >= found.HighWatermark:
			return nil
		case t.next >= found.HighWatermark: // a new leader has yet to learn how far its followers are
			return components.Passing(errors.New("an entry did not arrive"))
		}
	}
}

// skipTrimmed moves a tail to the log's first entry, and returns an offset that the log has reached.
func (s *stateTopic) skipTrimmed(ctx context.Context, id partitionID, t *tail) (reached int64, err error) {
	listed, err := s.admin.ListStartOffsets(ctx, s.name)
	if err != nil {
		return 0, err
	}
	first, found := listed.Lookup(id.Topic, id.Number)
	if !found || first.Err != nil || first.Offset <= t.next {
		return 0, errors.Join(errors.New("the log is shorter than it was"), first.Err)
	}
	t.next, t.sequence, t.entry = first.Offset, 0, nil
	return first.Offset + 1, nil
}

func (s *stateTopic) Append(ctx context.Context, log string, after uint64, entry []byte) (sequence uint64, err error) {
	err = s.with(ctx, log, func(ctx context.Context, id partitionID, t *tail) error {
		if t.sequence > after {
			return cluster.ErrFenced
		}
		r := &kgo.Record{Topic: id.Topic, Partition: id.Number, Key: strconv.AppendUint(nil, after, 10), Value: bytes.Clone(entry)}
		if err := s.ask(ctx, func(ctx context.Context) error { return s.produce(ctx, r) }); err != nil {
			return err
		}
		if t.next < r.Offset {
			if err := s.readOn(ctx, id, t, r.Offset, nil); err != nil {
				return err
			}
		}
		// If the log has been trimmed beyond the entry, it has had another writer.
		if t.next != r.Offset || !t.follow(r) {
			return cluster.ErrFenced
		}
		sequence = t.sequence
		return nil
	})
	return sequence, err
}

// produce does not wait beyond ctx for a request that is on its way.
func (s *stateTopic) produce(ctx context.Context, r *kgo.Record) error {
	answer := make(chan error, 1)
	s.client.Produce(ctx, r, func(_ *kgo.Record, err error) { answer <- err })
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *stateTopic) Last(ctx context.Context, log string) (sequence uint64, entry []byte, err error) {
	err = s.with(ctx, log, func(ctx context.Context, id partitionID, t *tail) error {
		err := s.readOn(ctx, id, t, 0, nil)
		sequence, entry = t.sequence, t.entry
		return err
	})
	if err != nil {
		return 0, nil, err
	}
	return sequence, entry, nil
}

func (s *stateTopic) Read(ctx context.Context, log string, after, last uint64, visit func(uint64, []byte) error) error {
	return s.with(ctx, log, func(ctx context.Context, id partitionID, _ *tail) error {
		from := &tail{next: int64(after), sequence: after}
		return s.readOn(ctx, id, from, int64(last), func(t *tail) error { return visit(t.sequence, t.entry) })
	})
}

func (s *stateTopic) Trim(ctx context.Context, log string, before uint64) error {
	if before <= 1 {
		return nil
	}
	return s.with(ctx, log, func(ctx context.Context, id partitionID, _ *tail) error {
		return s.ask(ctx, func(ctx context.Context) error {
			var offsets kadm.Offsets
			offsets.AddOffset(id.Topic, id.Number, int64(before)-1, -1)
			deleted, err := s.admin.DeleteRecords(ctx, offsets)
			return errors.Join(err, deleted.Error())
		})
	})
}

func (s *stateTopic) Erase(ctx context.Context) error {
	return s.connection.ask(ctx, func(ctx context.Context) error {
		_, err := s.admin.DeleteTopic(ctx, s.name)
		return err
	})
}

func (s *stateTopic) EntryLimit() int { return s.entryLimit }

func (s *stateTopic) String() string { return "topic " + s.name }

func (s *stateTopic) Close() error {
	s.client.Close()
	return nil
}
