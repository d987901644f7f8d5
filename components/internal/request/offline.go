package request

import (
	"context"
	"fmt"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// Unanswered implements [dryrun.Asker].
func (t *Transform) Unanswered() components.Transform { return unanswered{t} }

// Answered implements [dryrun.Asker].
func (t *Transform) Answered(replies [][]byte) components.Transform {
	return &answered{real: t, replies: replies}
}

type unanswered struct{ real *Transform }

func (u unanswered) Plan(p *components.Plan) { p.Output(u.real.output) }

func (u unanswered) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	b, _, requests := u.real.encode(batch)
	rows := make([]int32, len(requests))
	for i, request := range requests {
		rows[i] = request.Row
	}
	var nulls []arrow.Array
	for _, field := range u.real.output.Fields()[batch.Record.NumCols():] {
		nulls = append(nulls, schema.Nulls(field.Type, len(rows)))
	}
	u.real.extend(batch, rows, nulls, out)
	b.Finish(out)
	return nil
}

type answered struct {
	real    *Transform
	decoder components.Decoder

	mu      sync.Mutex
	replies [][]byte // those that are left
}

func (a *answered) Plan(p *components.Plan) {
	in := components.Input{Schema: schema.Of(a.real.output.Fields()[p.Input.NumFields():]...)}
	var err error
	a.decoder, err = json.NewDecoder(in.Target(p), json.Options{})
	if err != nil {
		p.Fault("schema", "%w", err)
	}
	p.Output(a.real.output)
}

func (a *answered) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	b, _, requests := a.real.encode(batch)
	a.mu.Lock()
	defer a.mu.Unlock()
	if lacking := len(requests) - len(a.replies); lacking > 0 {
		return fmt.Errorf("the case gives no reply for %d of its requests; list one for each under given, or null for a timeout", lacking)
	}
	replies := make([]reply, len(requests))
	for i := range replies {
		replies[i].body, a.replies = a.replies[0], a.replies[1:]
		if string(replies[i].body) == "null" {
			replies[i].refusal = a.real.errTimeout()
		}
	}
	a.real.emit(b, a.decoder, requests, replies, out)
	return nil
}
