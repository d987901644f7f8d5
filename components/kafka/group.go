package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/jobrun/jobrun/components"
)

// commitEvery is the least time between two commits that nothing waits for.
const commitEvery = 100 * time.Millisecond

// generation is a member's place in its group. The broker refuses the commits of one that has been replaced.
type generation struct {
	member   string
	number   int32
	instance *string
}

// noGeneration commits to a group that has no members.
var noGeneration = generation{number: -1}

// join starts a client that only takes part in the group. The rebalances are eager: each member commits
// all that it has read before any partition moves, so that no chunk outlives its generation but by a fault.
func (s *session) join(ctx context.Context, hasTopics bool) error {
	in := s.in
	dir, err := in.run.Dir()
	if err != nil {
		return err
	}
	token, err := lastingToken(dir)
	if err != nil {
		return err
	}
	s.instance = clientName(in.Connection.job, in.name, token)
	s.relay = newRelay(in, s.instance)
	if !hasTopics { // the client joins once a topic matches, all of whose records are then new
		if in.positions.ends == nil {
			in.positions.ends = map[partitionID]int64{}
		}
		if err := s.fetch(new(assignment)); err != nil {
			return err
		}
	}
	fetchNothing := func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
		return nil, nil
	}
	s.member, err = in.Connection.newClient(append(in.subscription.options(),
		kgo.ConsumerGroup(in.Group), kgo.InstanceID(s.instance), kgo.DisableAutoCommit(), kgo.AdjustFetchOffsetsFn(fetchNothing),
		kgo.Balancers(kgo.StickyBalancer(), kgo.RangeBalancer()), kgo.MetadataMaxAge(30*time.Second),
		kgo.SessionTimeout(in.SessionTimeout), kgo.HeartbeatInterval(min(in.SessionTimeout/10, time.Second)),
		kgo.OnPartitionsAssigned(s.onAssigned), kgo.OnPartitionsRevoked(s.onRevoked), kgo.OnPartitionsLost(s.onLost),
		kgo.WithHooks(s))...)
	if err != nil {
		return err
	}
	// A dead member is waited for until its session ends, and a busy one for a minute.
	patience := in.SessionTimeout + time.Minute + in.Connection.ResponseTimeout
	select {
	case <-s.assigned:
		return nil
	case <-s.healthy.Done():
		return context.Cause(s.healthy)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(patience):
		return components.Passing(fmt.Errorf("group %s has not formed within %s", in.Group, patience))
	}
}

// OnGroupManageError implements [kgo.HookGroupManageError].
func (s *session) OnGroupManageError(err error) {
	if !isRebalance(err) {
		s.fail(classify(fmt.Errorf("group %s: %w", s.in.Group, err)))
	}
}

// onAssigned tries until it has the positions, because outputs with rows of a partition in doubt wait for that.
func (s *session) onAssigned(_ context.Context, member *kgo.Client, assigned map[string][]int32) {
	var ids []partitionID
	for topic, numbers := range assigned {
		for _, number := range numbers {
			ids = append(ids, partitionID{topic, number})
		}
	}
	slices.SortFunc(ids, byName)
	as := generation{instance: &s.instance}
	as.member, as.number = member.GroupMetadata()
	s.revoke()
	first := !s.joined
	s.joined = true
	if first && s.sharesAreStale() {
		member.ForceRebalance()
		return
	}
	for s.life.Err() == nil {
		err := s.assign(s.life, ids, as)
		if err == nil {
			s.in.run.Log.Info("joined the group", "group", s.in.Group, "partitions", fmt.Sprint(ids))
			return
		}
		if isRebalance(err) {
			member.ForceRebalance()
			return
		}
		s.fail(err)
		if !components.IsPassing(err) {
			return
		}
		select {
		case <-s.life.Done():
		case <-time.After(time.Second):
		}
	}
}

// sharesAreStale reports whether the members have other partitions than the topics do. A member that
// restarts gets its former share without a rebalance, whatever has become of the topics meanwhile.
func (s *session) sharesAreStale() bool {
	var shared, existing []partitionID
	err := s.in.Connection.ask(s.life, func(ctx context.Context) error {
		topics, err := s.in.subscription.find(ctx, s.admin)
		if err != nil {
			return err
		}
		groups, err := s.admin.DescribeGroups(ctx, s.in.Group)
		groups.AssignedPartitions().Each(func(topic string, number int32) { shared = append(shared, partitionID{topic, number}) })
		existing = s.in.partitionsOf(topics)
		return err
	})
	slices.SortFunc(shared, byName)
	return err != nil || !slices.Equal(shared, existing)
}

func (s *session) onRevoked(context.Context, *kgo.Client, map[string][]int32) {
	if s.revoke() && s.life.Err() == nil {
		if err := s.commitAll(s.life); err != nil && s.life.Err() == nil {
			s.in.run.Log.Warn("partitions are handed over without their last offsets", "error", err)
		}
	}
	s.doubtTenure()
}

func (s *session) onLost(context.Context, *kgo.Client, map[string][]int32) {
	s.revoke()
	s.doubtTenure()
}

func (s *session) doubtTenure() {
	s.committing.Lock()
	defer s.committing.Unlock()
	if s.relay != nil && s.relay.producer.inTransaction {
		s.abort(components.Passing(errors.New("the group has dropped this copy of the job")))
	}
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	for _, p := range s.in.positions.all {
		if p.tenure == held {
			p.tenure = inDoubt
		}
	}
}

// fetchOffsets returns what the group has, once no transaction is about to change that.
func (s *session) fetchOffsets(ctx context.Context) (map[partitionID]*groupOffset, error) {
	if s.in.Group == "" {
		return nil, nil
	}
	if s.relay != nil {
		if err := s.relay.producer.ready(ctx); err != nil { // it ends a transaction that this copy had left open
			return nil, err
		}
	}
	fetched, err := s.in.Connection.stableOffsets(ctx, s.in.Group)
	return groupOffsets(fetched), err
}

// stableOffsets takes a new client, since for this request one goes on asking a coordinator that has died.
func (c *Connection) stableOffsets(ctx context.Context, group string) (kadm.OffsetResponses, error) {
	client, err := c.newClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	for {
		fetched, err := admin.FetchOffsets(kadm.RequireStable(ctx), group)
		if err == nil {
			err = fetched.Error()
		}
		switch {
		case errors.Is(err, kerr.GroupIDNotFound):
			return nil, nil
		case err == nil:
			return fetched, nil
		case !errors.Is(err, kerr.UnstableOffsetCommit) || ctx.Err() != nil:
			return nil, fmt.Errorf("fetching the offsets of group %s: %w", group, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// commitWhenDue commits in the background. A fault is not retried by itself, since the next commit makes up for it.
func (s *session) commitWhenDue() {
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.due:
		}
		pause := time.After(commitEvery)
		if err := s.commit(s.life); err != nil && s.life.Err() == nil && !isRebalance(err) {
			s.fail(err)
		}
		select {
		case <-s.life.Done():
		case <-pause:
		}
	}
}

// commit gives the group the positions that have changed, in the open transaction if there is one.
func (s *session) commit(ctx context.Context) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	if s.relay != nil && s.relay.producer.inTransaction {
		return s.transact(ctx, s.commitTransaction)
	}
	return s.in.Connection.ask(ctx, func(ctx context.Context) error {
		if err := s.resolveDoubt(ctx); err != nil {
			return err
		}
		return s.commitOffsets(ctx)
	})
}

// commitChanged passes the changed positions to send, if there are any. The caller holds committing.
func (s *session) commitChanged(send func(offsets []kadm.Offset) error) error {
	var changed []*partition
	var offsets []kadm.Offset
	s.in.positions.mu.Lock()
	for _, p := range s.in.positions.all {
		if p.tenure == held && p.changed {
			changed, offsets = append(changed, p), append(offsets, p.toCommit())
			p.changed = false
		}
	}
	s.in.positions.mu.Unlock()
	err := send(offsets)
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	for i, p := range changed {
		if err == nil {
			p.committed = offset{offsets[i].At, offsets[i].LeaderEpoch}
		} else {
			p.changed = true
		}
	}
	return err
}

func (s *session) commitOffsets(ctx context.Context) error {
	return s.commitChanged(func(offsets []kadm.Offset) error { return s.sendOffsets(ctx, offsets) })
}

// commitStarts fixes start_at for the partitions of the other copies too, which would otherwise take theirs for new ones.
func (s *session) commitStarts(ctx context.Context, starts map[partitionID]int64, own []partitionID) error {
	var offsets []kadm.Offset
	for id, at := range starts {
		if !slices.Contains(own, id) {
			offsets = append(offsets, kadm.Offset{Topic: id.Topic, Partition: id.Number, At: at, LeaderEpoch: -1})
		}
	}
	return s.sendOffsets(ctx, offsets)
}

func (s *session) sendOffsets(ctx context.Context, offsets []kadm.Offset) error {
	if len(offsets) == 0 || s.in.Group == "" {
		return nil
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.Generation = s.in.Group, s.generation.number
	request.MemberID, request.InstanceID = s.generation.member, s.generation.instance
	for topic, ofTopic := range byTopic(offsets) {
		entry := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for _, o := range ofTopic {
			entry.Partitions = append(entry.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: o.Partition, Offset: o.At, Timestamp: -1, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata,
			})
		}
		request.Topics = append(request.Topics, entry)
	}
	response, err := request.RequestWith(ctx, s.client)
	if err != nil {
		return fmt.Errorf("committing to group %s: %w", s.in.Group, err)
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return fmt.Errorf("committing to group %s: %w", s.in.Group, err)
			}
		}
	}
	return nil
}

func byTopic(offsets []kadm.Offset) map[string][]kadm.Offset {
	grouped := map[string][]kadm.Offset{}
	for _, o := range offsets {
		grouped[o.Topic] = append(grouped[o.Topic], o)
	}
	return grouped
}
