package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wake"
)

// watchEvery is how often an input asks about its topics. That gives the lag, and shows new partitions and a lost cluster.
const watchEvery = 2 * time.Second

// session is an input's work from one Open to the next Close.
type session struct {
	in     *Input
	client *kgo.Client
	admin  *kadm.Client
	member *kgo.Client // nil unless the group hands out the partitions
	// instance is the member's lasting id, by which it gets its partitions back at once after a restart.
	instance string
	joined   bool // the member has had an assignment

	// life ends at Close. Healthy ends at a fault too, with that as its cause; chunks on their way can still be committed then.
	life, healthy context.Context
	end, fail     context.CancelCauseFunc
	loops         sync.WaitGroup
	assigned      wake.Signal
	due           wake.Signal // there is something to commit

	// The lock of the input's positions guards these.
	current  *assignment // nil during a rebalance
	inFlight int
	settled  chan struct{} // closed while inFlight is zero

	// committing guards the rest, and is held through each commit. It is taken before the lock of the positions.
	committing sync.Mutex
	generation generation
	relay      *relay // nil unless outputs write in this input's transactions
}

func newSession(in *Input) (*session, error) {
	client, err := in.Connection.newClient()
	if err != nil {
		return nil, err
	}
	s := &session{
		in: in, client: client, admin: kadm.NewClient(client), generation: noGeneration,
		assigned: wake.New(), due: wake.New(), settled: make(chan struct{}),
	}
	close(s.settled)
	s.life, s.end = context.WithCancelCause(context.Background())
	s.healthy, s.fail = context.WithCancelCause(s.life)
	return s, nil
}

func (s *session) open(ctx context.Context) error {
	in := s.in
	var topics kadm.TopicDetails
	err := in.Connection.ask(ctx, func(ctx context.Context) (err error) {
		topics, err = in.findTopics(ctx, s.admin)
		return err
	})
	if err != nil {
		return err
	}
	partitions := in.partitionsOf(topics)
	if in.isMember() {
		err = s.join(ctx, len(topics) > 0)
	} else {
		err = s.assign(ctx, partitions, noGeneration)
	}
	if isRebalance(err) {
		err = fmt.Errorf("group %s has members, and this job reads without joining it; stop them, or choose another group: %w",
			in.Group, err)
	}
	if err != nil {
		s.fail(err)
		return err
	}
	in.positions.rewound.Store(false)
	s.loops.Go(func() { s.watch(partitions) })
	s.loops.Go(s.commitWhenDue)
	return nil
}

// findTopics creates a missing topic if an output of the job would, since that may not have opened yet.
func (in *Input) findTopics(ctx context.Context, admin *kadm.Client) (kadm.TopicDetails, error) {
	for {
		topics, err := in.subscription.find(ctx, admin)
		missing, isMissing := errors.AsType[missingTopic](err)
		switch {
		case !isMissing:
			return topics, err
		case in.Connection.Embedded():
			if err := createTopic(ctx, admin, string(missing), in.createdWith(string(missing))); err != nil {
				return nil, err
			}
		case in.createdWith(string(missing)) != 0:
			return nil, errors.Join(err, createTopic(ctx, admin, string(missing), in.createdWith(string(missing))))
		case in.positions.ends != nil: // it may be on its way back
			return nil, err
		default:
			return nil, final{err}
		}
	}
}

// partitionsOf returns the partitions that this run may read, in order.
func (in *Input) partitionsOf(topics kadm.TopicDetails) (ids []partitionID) {
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if in.takes(p.Partition) {
			ids = append(ids, partitionID{p.Topic, p.Partition})
		}
	})
	slices.SortFunc(ids, byName)
	return ids
}

// listOffsets is one of the admin client's listings, which takes no topics to mean all.
func listOffsets(
	ctx context.Context, topics kadm.TopicDetails, list func(context.Context, ...string) (kadm.ListedOffsets, error),
) (map[partitionID]int64, error) {
	offsets := map[partitionID]int64{}
	if len(topics) == 0 {
		return offsets, nil
	}
	listed, err := list(ctx, topics.Names()...)
	if err == nil {
		err = listed.Error()
	}
	listed.Each(func(o kadm.ListedOffset) { offsets[partitionID{o.Topic, o.Partition}] = o.Offset })
	return offsets, err
}

// survey returns the extent of every partition that the input subscribes to.
func (s *session) survey(ctx context.Context) (kadm.TopicDetails, map[partitionID]extent, error) {
	topics, err := s.in.subscription.find(ctx, s.admin)
	if err != nil {
		return nil, nil, err
	}
	first, firstErr := listOffsets(ctx, topics, s.admin.ListStartOffsets)
	stable, stableErr := listOffsets(ctx, topics, s.admin.ListCommittedOffsets)
	end, endErr := listOffsets(ctx, topics, s.admin.ListEndOffsets)
	extents := map[partitionID]extent{}
	for id := range first {
		extents[id] = extent{topics[id.Topic].ID.String(), first[id], stable[id], end[id]}
	}
	return topics, extents, errors.Join(firstErr, stableErr, endErr)
}

// startOffsets returns where start_at lies in each partition, or nil if that is at the first record.
func (s *session) startOffsets(ctx context.Context, topics kadm.TopicDetails) (map[partitionID]int64, error) {
	switch s.in.StartAt {
	case "first":
		return nil, nil
	case "new":
		return listOffsets(ctx, topics, s.admin.ListCommittedOffsets)
	}
	return listOffsets(ctx, topics, func(ctx context.Context, names ...string) (kadm.ListedOffsets, error) {
		return s.admin.ListOffsetsAfterMilli(ctx, max(s.in.startTime.Add(time.Millisecond-1).UnixMilli(), 0), names...)
	})
}

// assign finds the positions of the partitions, commits them, and starts to fetch.
func (s *session) assign(ctx context.Context, ids []partitionID, as generation) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	s.generation = as
	return s.in.Connection.ask(ctx, func(ctx context.Context) error {
		group, err := s.fetchOffsets(ctx)
		if err != nil {
			return err
		}
		// The offsets come first, so that none of them lies beyond an end that was asked for earlier.
		topics, extents, err := s.survey(ctx)
		if err != nil {
			return err
		}
		// Only the very first partitions begin at start_at. One that is added later has nothing but new records.
		var starts map[partitionID]int64
		if s.isFirstRead(group, extents) {
			starts, err = s.startOffsets(ctx, topics)
		}
		if err != nil {
			return err
		}
		if err := s.commitStarts(ctx, starts, ids); err != nil {
			return err
		}
		next, err := s.take(ids, extents, group, starts)
		if err == nil {
			err = s.commitOffsets(ctx)
		}
		if err != nil {
			return err
		}
		return s.fetch(next)
	})
}

func (s *session) isFirstRead(group map[partitionID]*groupOffset, extents map[partitionID]extent) bool {
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	for id := range extents {
		if group[id] != nil {
			return false
		}
	}
	return len(s.in.positions.all) == 0 && s.in.positions.ends == nil
}

// take resumes the given partitions, and releases all others.
func (s *session) take(
	ids []partitionID, extents map[partitionID]extent, group map[partitionID]*groupOffset, starts map[partitionID]int64,
) (*assignment, error) {
	in, next := s.in, &assignment{index: map[partitionID]int{}}
	for i, id := range ids {
		if _, found := extents[id]; !found {
			return nil, fmt.Errorf("the broker does not know %s", id)
		}
		next.index[id] = i
	}
	in.positions.mu.Lock()
	defer in.positions.mu.Unlock()
	for id, p := range in.positions.all {
		if _, exists := extents[id]; !exists && p.tenure != released && p.stable > p.read.At {
			in.run.Dropped(p.stable-p.read.At, id.String()+" was deleted before it was read")
			delete(in.positions.all, id)
		}
		if _, kept := next.index[id]; !kept {
			p.tenure = released
		}
	}
	if in.positions.ends == nil {
		in.positions.ends = map[partitionID]int64{}
		for id, log := range extents {
			in.positions.ends[id] = log.end
		}
	}
	for _, id := range ids {
		log := extents[id]
		in.positions.ends[id] = min(in.positions.ends[id], log.end)
		next.partitions = append(next.partitions, in.resume(id, log, group[id], max(starts[id], log.first)))
		next.names = append(next.names, id.String())
	}
	return next, nil
}

// revoke stops fetching. It reports whether the session had partitions.
func (s *session) revoke() bool {
	s.in.positions.mu.Lock()
	a := s.current
	s.current = nil
	s.in.positions.mu.Unlock()
	if a != nil {
		a.client.Close()
	}
	return a != nil
}

// commitAll waits for the chunks on their way, and commits them.
func (s *session) commitAll(ctx context.Context) error {
	s.in.positions.mu.Lock()
	settled := s.settled
	s.in.positions.mu.Unlock()
	select {
	case <-settled:
		return s.commit(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// watch follows the topics until the session has a fault.
func (s *session) watch(known []partitionID) {
	for pause := watchEvery; ; {
		select {
		case <-s.healthy.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		var partitions []partitionID
		err := s.in.Connection.ask(s.healthy, func(ctx context.Context) error {
			topics, err := s.in.subscription.find(ctx, s.admin)
			if err != nil {
				return err
			}
			partitions = s.in.partitionsOf(topics)
			stable, err := listOffsets(ctx, topics, s.admin.ListCommittedOffsets)
			if err != nil {
				return err
			}
			return s.noteEnds(topics, stable)
		})
		// A pattern is matched against all the topics of a cluster, which may have very many.
		pause = min(max(watchEvery, 10*time.Since(began)), 5*watchEvery)
		switch {
		case err != nil || slices.Equal(partitions, known):
		case s.member != nil:
			s.member.ForceMetadataRefresh()
		default:
			s.revoke()
			err = s.commitAll(s.healthy)
			if err == nil {
				err = s.assign(s.healthy, partitions, noGeneration)
			}
		}
		if err != nil {
			s.fail(components.Passing(err)) // Open tells whether it lasts
		}
		known = partitions
	}
}

func (s *session) noteEnds(topics kadm.TopicDetails, stable map[partitionID]int64) error {
	s.in.positions.mu.Lock()
	defer s.in.positions.mu.Unlock()
	if s.current == nil {
		return nil
	}
	for _, p := range s.current.partitions {
		end, exists := stable[p.partitionID]
		if !exists || topics[p.Topic].ID.String() != p.topicID {
			return fmt.Errorf("topic %s has been deleted", p.Topic)
		}
		p.stable = max(p.stable, end)
	}
	s.reportLag()
	return nil
}

// reportLag needs the lock of the positions.
func (s *session) reportLag() {
	if s.current == nil {
		return
	}
	lag := int64(0)
	for _, p := range s.current.partitions {
		lag += max(p.stable-p.done.At, 0)
	}
	s.in.run.Lag(lag)
}

func (s *session) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	faulted := s.healthy.Err() != nil
	s.end(components.Passing(errors.New("the input is closed")))
	s.loops.Wait()
	if err := s.commit(ctx); err != nil {
		s.in.run.Log.Debug("the last offsets were not committed", "error", err)
	}
	if s.member != nil {
		s.member.Close()
	}
	s.revoke()
	if s.relay != nil {
		s.relay.producer.close(ctx)
	}
	// After a fault the member keeps its place, since it is about to come back.
	if s.member != nil && !faulted {
		_, _ = s.admin.LeaveGroup(ctx, kadm.LeaveGroup(s.in.Group).InstanceIDs(s.instance)) // failing that, it times out
	}
	s.client.Close()
}
