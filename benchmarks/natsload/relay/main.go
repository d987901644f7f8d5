// Command relay copies the messages of a natsload workload, named by its one argument,
// with nats.go and without reading them. No program that parses them can do much better.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const batchSize = 2048

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := relay(ctx, strings.Join(os.Args[1:], " ")); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func relay(ctx context.Context, workload string) error {
	nc, err := nats.Connect(os.Getenv("NATS_URL"))
	if err != nil {
		return err
	}
	defer nc.Close()
	switch workload {
	case "nats", "nats-latency":
		// A failed publish shows as a missing message.
		if _, err := nc.Subscribe("in", func(m *nats.Msg) { _ = nc.Publish("out", m.Data) }); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	case "jetstream":
		return relayStream(ctx, nc, publishPipelined)
	case "jetstream-fast":
		return relayStream(ctx, nc, publishFast)
	}
	return errors.New("usage: relay nats|nats-latency|jetstream|jetstream-fast")
}

// relayStream acknowledges each batch once it is stored, while the next is being fetched.
func relayStream(ctx context.Context, nc *nats.Conn, publish func(context.Context, jetstream.JetStream, []jetstream.Msg) error) error {
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(time.Minute), jetstream.WithPublishAsyncTimeout(time.Minute))
	if err != nil {
		return err
	}
	consumer, err := js.CreateConsumer(ctx, "IN", jetstream.ConsumerConfig{Durable: "peer", MaxAckPending: -1, AckWait: 2 * time.Minute})
	if err != nil {
		return err
	}
	arrivals := make(chan jetstream.Msg, 2*batchSize)
	if _, err := consumer.Consume(func(m jetstream.Msg) { arrivals <- m }, jetstream.PullMaxMessages(2*batchSize)); err != nil {
		return err
	}
	for {
		var batch []jetstream.Msg
		select {
		case m := <-arrivals:
			batch = append(batch, m)
		case <-ctx.Done():
			return nil
		}
		for len(batch) < batchSize && len(arrivals) > 0 {
			batch = append(batch, <-arrivals)
		}
		if err := publish(ctx, js, batch); err != nil {
			return err
		}
		for _, m := range batch {
			if err := m.Ack(); err != nil {
				return err
			}
		}
	}
}

func publishPipelined(_ context.Context, js jetstream.JetStream, batch []jetstream.Msg) (err error) {
	futures := make([]jetstream.PubAckFuture, len(batch))
	for i, m := range batch {
		futures[i], err = js.PublishAsync("js.out", m.Data())
		if err != nil {
			return err
		}
	}
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			return err
		}
	}
	return nil
}

func publishFast(ctx context.Context, js jetstream.JetStream, batch []jetstream.Msg) error {
	publisher, err := jetstreamext.NewFastPublisher(js, jetstreamext.FastPublishFlowControl{Flow: 500, MaxOutstandingAcks: 8, AckTimeout: time.Minute})
	if err != nil {
		return err
	}
	last := len(batch) - 1
	for _, m := range batch[:last] {
		if _, err := publisher.Add("js.out", m.Data()); err != nil {
			return err
		}
	}
	_, err = publisher.Commit(ctx, "js.out", batch[last].Data())
	return err
}
