package rv

import (
	"context"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
	"github.com/jobrun/jobrun/schema"
)

// subjectEncoder makes frames that all have one subject.
type subjectEncoder struct {
	encoder *wire.Encoder
	subject []byte
}

func (e subjectEncoder) Encode(record arrow.Record, out *components.Messages) []schema.RowError {
	return e.encoder.Encode(record, func(int) ([]byte, error) { return e.subject, nil }, nil, out)
}

// Simulate implements dryrun.Simulator, for an input with a schema.
func (in *Input) Simulate(*components.Plan) (dryrun.Simulation, bool) {
	encoder, err := wire.NewEncoder(in.Schema, wire.EncoderOptions{Charset: in.naming.Charset, Omit: in.special.Subject})
	subject := strings.NewReplacer("*", "any", ">", "any").Replace(in.Subjects[0])
	return dryrun.Simulation{Columns: in.Schema, Encoder: subjectEncoder{encoder, []byte(subject)}, Chunk: func(_ int64, frames [][]byte) components.Chunk {
		deliveries := make([]wire.Delivery, len(frames))
		for i, frame := range frames {
			deliveries[i] = wire.DeliveryOfFrame(frame)
		}
		return in.chunk(deliveries)
	}}, err == nil && in.special.Payload == ""
}

// OpenDry implements dryrun.Sink.
func (*Output) OpenDry(context.Context, *components.Run) (dryrun.Mode, error) {
	return dryrun.Mode{}, nil
}
