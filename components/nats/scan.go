package nats

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// scan visits a stream's messages from just after one sequence up to another,
// through a consumer of its own with the given filter.
func (c *conn) scan(
	ctx context.Context, stream jetstream.Stream, config jetstream.ConsumerConfig, after, last uint64,
	visit func(sequence uint64, m jetstream.Msg) error,
) error {
	if after >= last {
		return nil
	}
	const idle = 10 * time.Second
	config = startingAt(start{sequence: after + 1}, config)
	config.AckPolicy, config.MemoryStorage = jetstream.AckNonePolicy, true
	config.InactiveThreshold = min(idle, cmp.Or(stream.CachedInfo().Config.ConsumerLimits.InactiveThreshold, idle))
	consumer, err := ask(ctx, c, func(ctx context.Context) (jetstream.Consumer, error) { return stream.CreateConsumer(ctx, config) })
	if err != nil || consumer.CachedInfo().NumPending == 0 {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(pullBytes))
	if err != nil {
		return components.Passing(err)
	}
	defer messages.Stop()
	for delivery := uint64(1); ctx.Err() == nil; delivery++ {
		message, err := messages.Next(jetstream.NextMaxWait(c.timeout))
		if err != nil {
			return cmp.Or(c.refusal(), components.Passing(err))
		}
		about, err := message.Metadata()
		if err != nil || about.Sequence.Consumer != delivery {
			return components.Passing(errors.New("a message did not arrive"))
		}
		if about.Sequence.Stream > last {
			return nil
		}
		if err := visit(about.Sequence.Stream, message); err != nil || about.Sequence.Stream == last || about.NumPending == 0 {
			return err
		}
	}
	return context.Cause(ctx)
}
