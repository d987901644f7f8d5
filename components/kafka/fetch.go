package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
)

const (
	// fetchBytes bounds one answer of a broker, as it is compressed. Each broker has at most one waiting for the job.
	fetchBytes = 1 << 20
	// probeAfter is how long an input that is to be drained waits for records before it asks whether any are left.
	probeAfter = 3 * time.Second
)

// assignment is the partitions that a session reads between two rebalances, with a client of their own.
type assignment struct {
	client     *kgo.Client
	partitions []*partition
	names      []string
	index      map[partitionID]int

	// The reading goroutine owns the rest.
	fetched        []fetched
	records, bytes int
}

// fetched is records of one partition that wait for a chunk.
type fetched struct {
	partition int
	records   []*kgo.Record
}

// fetch makes an assignment the current one.
func (s *session) fetch(a *assignment) (err error) {
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	offsets := map[string]map[int32]kgo.Offset{}
	for _, p := range a.partitions {
		if offsets[p.Topic] == nil {
			offsets[p.Topic] = map[int32]kgo.Offset{}
		}
		offsets[p.Topic][p.Number] = kgo.NewOffset().At(p.read.At).WithEpoch(p.read.Epoch)
	}
	sizer := new(fetchSizer)
	// The markers of transactions take offsets too, and a position must pass them to reach the end.
	a.client, err = s.in.Connection.newClient(kgo.ConsumePartitions(offsets), kgo.KeepControlRecords(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(firstFetchBytes), kgo.FetchMaxPartitionBytes(fetchBytes), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.MaxDecompressBatchBytes(maxBatchBytes), kgo.WithHooks(sizer))
	if err != nil {
		return err
	}
	sizer.govern(a.client)
	s.current = a
	s.reportLag()
	s.assigned.Send()
	return nil
}

func (s *session) read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.healthy, func() { cancel(context.Cause(s.healthy)) })()
	for ctx.Err() == nil && s.healthy.Err() == nil {
		a, unread := s.unread()
		switch {
		case a == nil:
			select {
			case <-s.assigned:
			case <-ctx.Done():
			}
			continue
		case s.drains() && len(unread) == 0:
			return components.Chunk{}, s.endOfInput(ctx)
		}
		if err := s.poll(ctx, a, limit); err != nil {
			s.fail(classify(err))
		} else if c := s.cut(a, limit); c != nil {
			return c.planned(), nil
		} else if s.drains() && ctx.Err() == nil {
			s.probe(ctx, unread)
		}
	}
	if s.healthy.Err() != nil {
		return components.Chunk{}, context.Cause(s.healthy)
	}
	return components.Chunk{}, context.Cause(ctx)
}

func (s *session) drains() bool { return s.in.Stop != nil && s.in.Stop.Drained }

// unread returns the current assignment. If the input is to be drained, it adds the partitions that are not.
func (s *session) unread() (*assignment, map[partitionID]int64) {
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	if s.current == nil || !s.drains() {
		return s.current, nil
	}
	unread := map[partitionID]int64{}
	for _, p := range s.current.partitions {
		if p.read.At < s.in.positions.ends[p.partitionID] {
			unread[p.partitionID] = p.read.At
		}
	}
	return s.current, unread
}

// endOfInput returns io.EOF once no transaction can fail any more, which would take reading back.
func (s *session) endOfInput(ctx context.Context) error {
	if s.relay == nil {
		return io.EOF
	}
	if err := s.commitAll(ctx); err != nil {
		s.fail(err)
		return err
	}
	if s.healthy.Err() != nil {
		return context.Cause(s.healthy)
	}
	return io.EOF
}

// poll waits for records if there are none, and adds those that have arrived until there are enough for a chunk.
func (s *session) poll(ctx context.Context, a *assignment, limit components.Limit) error {
	if a.records == 0 {
		if s.drains() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, probeAfter)
			defer cancel()
		}
		if err := s.keep(a, a.client.PollFetches(ctx)); err != nil {
			return err
		}
	}
	var filling context.Context // to the client, nil means not to wait
	if limit.Wait > 0 {
		var cancel context.CancelFunc
		filling, cancel = context.WithTimeout(ctx, limit.Wait)
		defer cancel()
	}
	for before := 0; a.records > before && a.records < limit.Rows && a.bytes < limit.Bytes; {
		before = a.records
		if err := s.keep(a, a.client.PollFetches(filling)); err != nil {
			return err
		}
	}
	return nil
}

// keep queues the records of a poll.
func (s *session) keep(a *assignment, fetches kgo.Fetches) (err error) {
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	fetches.EachTopic(func(topic kgo.FetchTopic) {
		for _, f := range topic.Partitions {
			err = cmp.Or(err, a.keep(partitionID{topic.Topic, f.Partition}, topic.TopicID, f))
		}
	})
	return err
}

func (a *assignment) keep(id partitionID, topicID kadm.TopicID, f kgo.FetchPartition) error {
	i, assigned := a.index[id]
	switch {
	case errors.Is(f.Err, context.Canceled) || errors.Is(f.Err, context.DeadlineExceeded) || errors.Is(f.Err, kgo.ErrClientClosed):
	case f.Err != nil:
		if loss, truncated := errors.AsType[*kgo.ErrDataLoss](f.Err); truncated && assigned {
			a.partitions[i].truncatedTo = &loss.ResetTo
		}
		return fmt.Errorf("reading %s: %w", id, f.Err)
	case !assigned || len(f.Records) == 0:
	case topicID != kadm.TopicID{} && topicID.String() != a.partitions[i].topicID:
		return fmt.Errorf("topic %s has been deleted and created again", id.Topic)
	default:
		a.partitions[i].stable = max(a.partitions[i].stable, f.LastStableOffset)
		a.fetched, a.records = append(a.fetched, fetched{i, f.Records}), a.records+len(f.Records)
		for _, r := range f.Records {
			a.bytes += recordSize(r)
		}
	}
	return nil
}

// probe ends the partitions whose remaining offsets hold nothing to read: they were compacted away, or an open transaction
// keeps them back. Time alone cannot tell that from a slow broker.
func (s *session) probe(ctx context.Context, unread map[partitionID]int64) {
	for id, at := range unread {
		var found kgo.FetchPartition
		var next int64
		err := s.in.Connection.ask(ctx, func(ctx context.Context) (err error) {
			found, next, err = fetchAt(ctx, s.client, id, at)
			return err
		})
		if err != nil && ctx.Err() == nil {
			s.fail(err)
		}
		s.in.positions.mu.Lock()
		if ends := s.in.positions.ends; err == nil && len(found.Records) == 0 && next >= min(found.LastStableOffset, ends[id]) {
			ends[id] = at
		}
		s.in.positions.mu.Unlock()
	}
}

// fetchAt asks a partition's leader once for the committed records from an offset on. Next is the offset after what it sent.
func fetchAt(
	ctx context.Context, client *kgo.Client, id partitionID, at int64,
) (found kgo.FetchPartition, next int64, err error) {
	metadata, err := kadm.NewClient(client).Metadata(ctx, id.Topic)
	if err != nil {
		return found, at, err
	}
	topic := metadata.Topics[id.Topic]
	detail, exists := topic.Partitions[id.Number]
	if !exists || detail.Leader < 0 {
		return found, at, fmt.Errorf("%s has no leader", id)
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = id.Number, at, 4*fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = 1 // read committed
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: id.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}},
	}
	response, err := request.RequestWith(ctx, client.Broker(int(detail.Leader)))
	if err != nil {
		return found, at, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return found, at, errors.Join(fmt.Errorf("no answer about %s", id), kerr.ErrorForCode(response.ErrorCode))
	}
	options := kgo.ProcessFetchPartitionOpts{
		KeepControlRecords: true, IsolationLevel: kgo.ReadCommitted(), Topic: id.Topic, Partition: id.Number, Offset: at,
	}
	found, next = kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return found, next, found.Err
}

// chunk is the origin of a batch. Its records come in runs, each from one partition.
type chunk struct {
	components.Origin
	session *session
	records []record
	runs    []run
	layout  keyed.Partitions
}

// run takes a partition to an offset. It has the chunk's records before end, and may have none.
type run struct {
	partition *partition
	end       int
	next      offset
}

// cut makes a chunk of the fetched records. It returns nil if there are none, or if the partitions have been revoked.
func (s *session) cut(a *assignment, limit components.Limit) *chunk {
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	if s.current != a || a.records == 0 {
		return nil
	}
	c := &chunk{session: s, records: make([]record, 0, min(a.records, limit.Rows)), layout: keyed.Partitions{Names: a.names}}
	for room := limit.Bytes; len(a.fetched) > 0; a.fetched = slices.Delete(a.fetched, 0, 1) {
		f := &a.fetched[0]
		p := a.partitions[f.partition]
		end, drains := s.in.positions.ends[p.partitionID], s.drains()
		for ; len(f.records) > 0; f.records = f.records[1:] {
			r := f.records[0]
			size := recordSize(r)
			if len(c.records) == limit.Rows || size > room && len(c.records) > 0 {
				break
			}
			a.records, a.bytes = a.records-1, a.bytes-size
			if drains && r.Offset >= end {
				s.in.positions.ends[p.partitionID] = min(end, p.read.At)
				continue
			}
			p.read = offset{r.Offset + 1, r.LeaderEpoch}
			if !r.Attrs.IsControl() {
				c.records, room = append(c.records, record{r}), room-size
			}
		}
		c.runs = append(c.runs, run{p, len(c.records), p.read})
		c.layout.Runs = append(c.layout.Runs, keyed.PartitionRun{Partition: f.partition, End: len(c.records)})
		if len(f.records) > 0 {
			break
		}
	}
	for i, p := range a.partitions {
		if p.read.At < p.stable {
			c.layout.Backlogged = append(c.layout.Backlogged, i)
		}
	}
	if s.inFlight == 0 {
		s.settled = make(chan struct{})
	}
	s.inFlight++
	return c
}

// Partitions implements [keyed.Partitioned].
func (c *chunk) Partitions() *keyed.Partitions { return &c.layout }

func (c *chunk) planned() components.Chunk {
	in := c.session.in
	planned := in.Chunk(c.records)
	decode := planned.Decode
	planned.Decode = func(out *components.Output) error {
		err := decode(out)
		batch := &out.Batches[0].Batch
		c.Origin, batch.Origin = batch.Origin, c
		for i := range out.Rejects {
			out.Rejects[i].Batch.Origin = c
		}
		in.rejectNonText(batch, c.records, out)
		return err
	}
	planned.Done, planned.Ack = c.done, c.acknowledge
	return planned
}

func (c *chunk) done() error {
	c.session.in.positions.mu.Lock()
	defer c.session.in.positions.mu.Unlock()
	for _, run := range c.runs {
		if p := run.partition; p.tenure != released {
			p.done = further(p.done, run.next)
		}
	}
	c.session.reportLag()
	return nil
}

func (c *chunk) acknowledge(context.Context) error {
	s := c.session
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	for _, run := range c.runs {
		if p := run.partition; p.tenure != released {
			p.acked, p.changed = further(p.acked, run.next), true
		}
	}
	s.inFlight--
	if s.inFlight == 0 {
		close(s.settled)
	}
	s.due.Send()
	return nil
}
