package nats

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
)

// Imitate implements [components.Imitator].
func (in *Input) Imitate(p *components.Plan) (components.Imitation, bool) {
	subject := strings.NewReplacer("*", "any", ">", "any").Replace(cmp.Or(in.Subject, in.Stream))
	stored := in.Stream != "" || in.Connection.streaming()
	return in.Format.Imitate(p, in.Schema, func(first int64, bodies [][]byte) components.Chunk {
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

// Rehearse implements [components.Rehearser], for a server with the default limit on a message.
func (o *Output) Rehearse(_ context.Context, run *components.Run) (components.Rehearsal, error) {
	o.target.Store(&target{maxSize: 1 << 20, epoch: run.ID, runID: run.ID})
	return components.Rehearsal{Commits: true}, nil
}
