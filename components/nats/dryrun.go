package nats

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
)

// Simulate implements [dryrun.Simulator].
func (in *Input) Simulate(p *components.Plan) (dryrun.Simulation, bool) {
	subject := strings.NewReplacer("*", "any", ">", "any").Replace(append(slices.Clip(in.Subjects), in.Stream)[0])
	stored := in.Stream != "" || in.Connection.streaming()
	return dryrun.InFormat(p, &in.Format, in.Schema, func(first int64, bodies [][]byte) components.Chunk {
		received, messages, now := make([]nats.Msg, len(bodies)), make([]message, len(bodies)), time.Now().UnixNano()
		for i, body := range bodies {
			received[i].Subject, received[i].Data, messages[i].Msg = subject, body, &received[i]
			if stored {
				messages[i].sequence, messages[i].time = uint64(first)+uint64(i), now
			}
		}
		return in.Chunk(messages)
	})
}

// OpenDry implements [dryrun.Sink], for a server with the default limit on a message.
func (o *Output) OpenDry(_ context.Context, run *components.Run) (dryrun.Mode, error) {
	o.target.Store(&target{maxSize: 1 << 20, epoch: run.ID, runID: run.ID})
	return dryrun.Mode{Commits: true}, nil
}

// Preview implements jobfile.Previewer. A preview reads from start_at, as a reader of its own.
func (in *Input) Preview() []string {
	in.Durable, in.QueueGroup, in.Connection.ClientID = "", "", ""
	return []string{"durable", "queue_group", "ack_wait", "partitions"}
}
