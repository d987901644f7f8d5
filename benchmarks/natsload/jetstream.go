package natsload

import (
	"context"
	"encoding/json"
	"runtime"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func (r *rig) driveJetStream(ctx context.Context, nc *nats.Conn) error {
	l, err := newLoad(r.Rows, r.Verbatim)
	if err != nil {
		return err
	}
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(patience))
	if err != nil {
		return err
	}
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "IN", Subjects: []string{"js.in"}}); err != nil {
		return err
	}
	out, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "OUT", Subjects: []string{"js.out"}, AllowBatchPublish: r.Workload == FastIngest})
	if err != nil {
		return err
	}
	for i, message := range l.messages {
		if i%4096 == 0 || i == len(l.messages)-1 {
			_, err = js.Publish(ctx, "js.in", message)
		} else {
			err = nc.Publish("js.in", message)
		}
		if err != nil {
			return err
		}
	}
	runtime.GC()
	if err := r.child.start(); err != nil {
		return err
	}
	var began time.Time
	err = await(ctx, "every message to be acknowledged", func() (int, bool) {
		time.Sleep(8 * time.Millisecond) // asking is not free for the server
		// The client has one call for pull consumers and another for push, and this may be either.
		var info jetstream.ConsumerInfo
		if answer, err := nc.Request("$JS.API.CONSUMER.INFO.IN.peer", nil, patience); err != nil || json.Unmarshal(answer.Data, &info) != nil {
			return 0, false
		}
		began = info.Created
		return int(info.AckFloor.Stream), int(info.AckFloor.Stream) == r.Rows
	})
	if err != nil {
		return err
	}
	r.result.Elapsed = time.Since(began)
	if err := r.child.stop(&r.result); err != nil {
		return err
	}
	outputs, err := readAll(ctx, out)
	if err != nil {
		return err
	}
	from, err := l.check(outputs)
	r.result.Ordered = slices.IsSorted(from)
	return err
}

func readAll(ctx context.Context, stream jetstream.Stream) ([][]byte, error) {
	info, err := stream.Info(ctx)
	if err != nil {
		return nil, err
	}
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true})
	if err != nil {
		return nil, err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(4096))
	if err != nil {
		return nil, err
	}
	defer messages.Stop()
	bodies := make([][]byte, info.State.Msgs)
	for i := range bodies {
		m, err := messages.Next(jetstream.NextMaxWait(patience))
		if err != nil {
			return nil, err
		}
		bodies[i] = m.Data()
	}
	return bodies, nil
}
