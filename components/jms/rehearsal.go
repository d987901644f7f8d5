package jms

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
)

// Imitate implements [components.Imitator]. With a mode there is nothing to decode.
func (in *Input) Imitate(p *components.Plan) (components.Imitation, bool) {
	if in.Mode != "" {
		return components.Imitation{}, false
	}
	return in.Format.Imitate(p, in.Schema, func(_ int64, bodies [][]byte) components.Chunk {
		messages := make([]stomp.Incoming, len(bodies))
		for i, body := range bodies {
			messages[i].Body, messages[i].Kind = body, stomp.Bytes
		}
		return in.chunk(messages)
	})
}

// Rehearse implements [components.Rehearser].
func (*Output) Rehearse(context.Context, *components.Run) (components.Rehearsal, error) {
	return components.Rehearsal{}, nil
}
