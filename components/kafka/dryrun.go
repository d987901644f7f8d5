package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
)

// Simulate implements [dryrun.Simulator].
func (in *Input) Simulate(p *components.Plan) (dryrun.Simulation, bool) {
	return dryrun.InFormat(p, &in.Format, in.Schema, func(first int64, bodies [][]byte) components.Chunk {
		fetched, records, now := make([]kgo.Record, len(bodies)), make([]record, len(bodies)), time.Now()
		for i, body := range bodies {
			fetched[i] = kgo.Record{Topic: in.Topics[0], Offset: first - 1 + int64(i), Timestamp: now, Value: notNil(body)}
			records[i].Record = &fetched[i]
		}
		return in.Chunk(records)
	})
}

// OpenDry implements [dryrun.Sink], for a topic with the default limit on a record.
func (o *Output) OpenDry(context.Context, *components.Run) (dryrun.Mode, error) {
	o.bodyLimit = defaultMaxBytes / 2
	return dryrun.Mode{Commits: true}, nil
}

// Preview implements jobfile.Previewer. A preview reads from start_at, and joins no group.
func (in *Input) Preview() []string {
	in.Group = ""
	return []string{"group", "partitions", "session_timeout"}
}
