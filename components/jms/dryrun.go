package jms

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/internal/wire/mq"
)

// Simulate implements [dryrun.Simulator]. With a mode there is nothing to decode.
func (in *Input) Simulate(p *components.Plan) (dryrun.Simulation, bool) {
	if in.Mode != "" {
		return dryrun.Simulation{}, false
	}
	return dryrun.InFormat(p, &in.Format, in.Schema, func(_ int64, bodies [][]byte) components.Chunk {
		messages := make([]mq.Incoming, len(bodies))
		for i, body := range bodies {
			messages[i].Body, messages[i].Kind = body, mq.Bytes
		}
		return (&chunk{reader: &in.reader, messages: messages}).forExecutor()
	})
}

// OpenDry implements [dryrun.Sink].
func (*Output) OpenDry(context.Context, *components.Run) (dryrun.Mode, error) {
	return dryrun.Mode{}, nil
}
