package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// findConsumer returns the consumer to read from, and whether it is new. Before is nil if there is no position.
func (s *streamInput) findConsumer(
	ctx context.Context, conn *conn, stream jetstream.Stream, before *savedPosition,
) (consumer jetstream.Consumer, made bool, err error) {
	if s.in.Durable != "" {
		return s.durableConsumer(ctx, conn, stream, before)
	}
	info := stream.CachedInfo()
	if info.Config.Retention != jetstream.LimitsPolicy {
		return nil, false, fmt.Errorf("stream %s removes messages once they are read; "+
			"add durable, so that none is removed before the job has finished it", s.in.Stream)
	}
	config := jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy, InactiveThreshold: 5 * time.Minute, MemoryStorage: true,
	}
	consumer, err = s.createConsumer(ctx, conn, stream, startingAt(s.startFor(info, before), s.filtering(config)))
	return consumer, true, err
}

// startFor returns where a new consumer begins.
func (s *streamInput) startFor(stream *jetstream.StreamInfo, before *savedPosition) start {
	switch {
	case before == nil:
		return s.in.start
	case !before.StreamCreated.Equal(stream.Created):
		// All that a stream holds is new if it has taken the place of the one that was read.
		if stream.Created.After(before.StreamCreated) && stream.Created.UnixNano() > before.Newest {
			return start{time: s.in.start.time}
		}
		return s.in.start
	case !s.outlivesConsumer(stream, before):
		return s.in.start
	case stream.Config.Retention == jetstream.WorkQueuePolicy: // which allows no other
		return start{}
	case before.last() > stream.State.LastSeq: // the server has lost its last writes, and will use their sequences again
		return start{time: time.Unix(0, before.Newest+1)}
	case len(before.Spans) > 0: // what lies between the spans went to other readers, who may not have finished it
		return start{sequence: before.Spans[0][1] + 1}
	case before.Offset != nil:
		return start{sequence: before.Offset.Sequence + 1}
	}
	return s.in.start
}

// outlivesConsumer reports whether a position still applies when its consumer is gone. It does unless a durable
// that cannot expire was deleted after a run had ended cleanly, which is the way to read a stream anew.
func (s *streamInput) outlivesConsumer(stream *jetstream.StreamInfo, before *savedPosition) bool {
	interrupted := s.progress != nil || before.Offset != nil && !before.Stopped
	return interrupted || before.Expiring != nil || stream.Config.ConsumerLimits.InactiveThreshold > 0
}

func startingAt(from start, config jetstream.ConsumerConfig) jetstream.ConsumerConfig {
	config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jetstream.DeliverAllPolicy, 0, nil
	switch {
	case from.onlyNew:
		config.DeliverPolicy = jetstream.DeliverNewPolicy
	case from.sequence > 0:
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, from.sequence
	case !from.time.IsZero():
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &from.time
	}
	return config
}

// listsAllSubjects is false for a stream that copies from others or renames subjects, since it holds more than it lists.
func listsAllSubjects(config jetstream.StreamConfig) bool {
	return config.Mirror == nil && len(config.Sources) == 0 && config.SubjectTransform == nil
}

// filtering adds the input's subjects. Servers before 2.10 know only the setting for one.
func (s *streamInput) filtering(config jetstream.ConsumerConfig) jetstream.ConsumerConfig {
	if len(s.in.Subjects) > 1 {
		config.FilterSubjects = s.in.Subjects
	} else {
		config.FilterSubject = s.in.subject()
	}
	return config
}

func filtersOf(config jetstream.ConsumerConfig) []string {
	if config.FilterSubject != "" {
		return []string{config.FilterSubject}
	}
	return config.FilterSubjects
}

func (s *streamInput) createConsumer(
	ctx context.Context, conn *conn, stream jetstream.Stream, config jetstream.ConsumerConfig,
) (consumer jetstream.Consumer, err error) {
	settings := stream.CachedInfo().Config
	if limit := settings.ConsumerLimits.InactiveThreshold; limit > 0 {
		config.InactiveThreshold = min(config.InactiveThreshold, limit)
	}
	for _, subject := range s.in.Subjects {
		if listsAllSubjects(settings) && !overlaps(subject, settings.Subjects) {
			return nil, fmt.Errorf("stream %s stores %q, and subject %q matches none of that", s.in.Stream, settings.Subjects, subject)
		}
	}
	consumer, err = ask(ctx, conn, func(ctx context.Context) (jetstream.Consumer, error) {
		return stream.CreateOrUpdateConsumer(ctx, config)
	})
	if err != nil {
		return nil, fmt.Errorf("setting up a consumer on stream %s: %w", s.in.Stream, err)
	}
	return consumer, nil
}

// newDurable returns the settings of a durable that is to be made. One that has expired gets its own again.
func (s *streamInput) newDurable(stream *jetstream.StreamInfo, before *savedPosition) jetstream.ConsumerConfig {
	// Each reader bounds what it pulls. A limit on unacknowledged messages would have to suit any number of them.
	config := s.filtering(jetstream.ConsumerConfig{Durable: s.in.Durable, AckWait: s.in.AckWait, MaxAckPending: -1})
	if before != nil && before.StreamCreated.Equal(stream.Created) && before.Expiring != nil {
		config = *before.Expiring
	}
	if s.in.ackWaitGiven {
		config.AckWait = s.in.AckWait
	}
	// An acknowledgement costs the server a third of what the message does. A lone reader finishes messages in stream order and
	// starts again at any gap, so one can stand for a batch. Where they remove messages, each still gets its own.
	config.AckPolicy = jetstream.AckExplicitPolicy
	if s.in.owned && stream.Config.Retention == jetstream.LimitsPolicy {
		config.AckPolicy = jetstream.AckAllPolicy
	}
	return startingAt(s.startFor(stream, before), config)
}

// durableConsumer finds the durable, or makes it. Of one that exists it changes only a given ack_wait.
func (s *streamInput) durableConsumer(
	ctx context.Context, conn *conn, stream jetstream.Stream, before *savedPosition,
) (consumer jetstream.Consumer, made bool, err error) {
	consumer, err = ask(ctx, conn, func(ctx context.Context) (jetstream.Consumer, error) { return stream.Consumer(ctx, s.in.Durable) })
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound):
		consumer, err = s.createConsumer(ctx, conn, stream, s.newDurable(stream.CachedInfo(), before))
		// The server may still be removing the one that expired, or another copy of the job has just made it.
		if before != nil && hasCode(err, jetstream.JSErrCodeConsumerCreate) {
			err = components.Passing(err)
		}
		return consumer, true, err
	case errors.Is(err, jetstream.ErrNotPullConsumer):
		return nil, false, fmt.Errorf("durable %s is a push consumer; choose another name", s.in.Durable)
	case err != nil:
		return nil, false, fmt.Errorf("durable %s: %w", s.in.Durable, err)
	}
	config := consumer.CachedInfo().Config
	if reason := s.unfit(config); reason != "" {
		return nil, false, fmt.Errorf("durable %s on stream %s %s; change or delete it, or choose another name", s.in.Durable, s.in.Stream, reason)
	}
	if config.AckPolicy == jetstream.AckAllPolicy && !s.in.owned {
		return nil, false, fmt.Errorf("durable %s on stream %s takes one acknowledgement for all earlier messages, "+
			"as a keyed job's does, so copies of this job could lose each other's; "+
			"to go on where it is, give this input a new durable with `start_at: %d`, "+
			"or add `single_copy: true` at the top of the job if only one ever runs",
			s.in.Durable, s.in.Stream, consumer.CachedInfo().AckFloor.Stream+1)
	}
	if s.in.ackWaitGiven && config.AckWait != s.in.AckWait {
		config.AckWait = s.in.AckWait
		consumer, err = s.createConsumer(ctx, conn, stream, config)
	}
	return consumer, false, err
}

// unfit says why reading through an existing durable would lose messages or give the wrong ones.
func (s *streamInput) unfit(config jetstream.ConsumerConfig) string {
	filters := filtersOf(config)
	switch {
	case len(s.in.Subjects) > 0 && !slices.Equal(slices.Sorted(slices.Values(filters)), s.in.Subjects):
		return fmt.Sprintf("has the filter %q, not the subject %q", filters, s.in.subject())
	case config.AckPolicy != jetstream.AckExplicitPolicy && config.AckPolicy != jetstream.AckAllPolicy:
		return "does not take acknowledgements, so unfinished messages could be lost"
	case config.MaxDeliver > 0:
		return fmt.Sprintf("gives a message up after %d deliveries, which restarts could use up", config.MaxDeliver)
	case config.HeadersOnly:
		return "delivers only headers"
	}
	return ""
}
