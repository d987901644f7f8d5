package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func (s *streamInput) consumerConfig(from start) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{FilterSubject: s.in.Subject}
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

func (s *streamInput) createConsumer(ctx context.Context, conn *conn, stream jetstream.Stream, config jetstream.ConsumerConfig) (consumer jetstream.Consumer, err error) {
	// A stream that copies from others, or renames subjects, holds more than it lists.
	settings := stream.CachedInfo().Config
	ownOnly := settings.Mirror == nil && len(settings.Sources) == 0 && settings.SubjectTransform == nil
	if s.in.Subject != "" && ownOnly && !overlaps(s.in.Subject, settings.Subjects) {
		return nil, fmt.Errorf("stream %s stores %q, and subject %q matches none of that", s.in.Stream, settings.Subjects, s.in.Subject)
	}
	err = conn.ask(ctx, func(ctx context.Context) error {
		consumer, err = stream.CreateOrUpdateConsumer(ctx, config)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("setting up a consumer on stream %s: %w", s.in.Stream, err)
	}
	return consumer, nil
}

// temporaryConsumer makes a consumer for one connection, which goes on after what the job has seen.
func (s *streamInput) temporaryConsumer(ctx context.Context, conn *conn, stream jetstream.Stream) (jetstream.Consumer, error) {
	info := stream.CachedInfo()
	if info.Config.Retention != jetstream.LimitsPolicy {
		return nil, fmt.Errorf("stream %s removes messages once they are read; add durable, so that none is removed before the job has finished it", s.in.Stream)
	}
	from := s.in.start
	if s.progress != nil {
		if from = (start{}); s.progress.StreamCreated.Equal(info.Created) {
			from.sequence = max(s.progress.first, s.progress.seen.last()+1)
		}
	}
	config := s.consumerConfig(from)
	config.AckPolicy, config.InactiveThreshold = jetstream.AckNonePolicy, 5*time.Minute
	config.MemoryStorage = true
	return s.createConsumer(ctx, conn, stream, config)
}

// durableConsumer finds the durable, or makes it. Of one that exists it changes only a given ack_wait.
func (s *streamInput) durableConsumer(ctx context.Context, conn *conn, stream jetstream.Stream) (consumer jetstream.Consumer, made bool, err error) {
	err = conn.ask(ctx, func(ctx context.Context) error {
		consumer, err = stream.Consumer(ctx, s.in.Durable)
		return err
	})
	switch {
	case errors.Is(err, jetstream.ErrConsumerNotFound):
		config := s.consumerConfig(s.in.start)
		config.Durable, config.AckPolicy, config.AckWait = s.in.Durable, jetstream.AckExplicitPolicy, s.in.AckWait
		// An acknowledgement costs the server a third of what the message does. A lone reader finishes messages in stream order and
		// starts again at any gap, so one can stand for a batch. Where they remove messages, each still gets its own.
		if s.in.owned && stream.CachedInfo().Config.Retention == jetstream.LimitsPolicy {
			config.AckPolicy = jetstream.AckAllPolicy
		}
		// Each reader bounds what it pulls. A limit here would have to suit any number of them.
		config.MaxAckPending = -1
		consumer, err = s.createConsumer(ctx, conn, stream, config)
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
		return nil, false, fmt.Errorf("durable %s on stream %s takes one acknowledgement for all earlier messages, as a keyed job's does, so copies of this job could lose each other's; "+
			"to go on where it is, give this input a new durable with `start_at: %d`, or add `single_copy: true` at the top of the job if only one ever runs",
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
	filters := config.FilterSubjects
	if config.FilterSubject != "" {
		filters = []string{config.FilterSubject}
	}
	switch {
	case s.in.Subject != "" && !slices.Equal(filters, []string{s.in.Subject}):
		return fmt.Sprintf("has the filter %q, not the subject %q", filters, s.in.Subject)
	case config.AckPolicy != jetstream.AckExplicitPolicy && config.AckPolicy != jetstream.AckAllPolicy:
		return "does not take acknowledgements, so unfinished messages could be lost"
	case config.MaxDeliver > 0:
		return fmt.Sprintf("gives a message up after %d deliveries, which restarts could use up", config.MaxDeliver)
	case config.HeadersOnly:
		return "delivers only headers"
	}
	return ""
}
