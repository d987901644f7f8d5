package transform

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// held is what the steps with state have in common: the state, its bound and its snapshots.
type held[S keyed.State] struct {
	state   S
	fresh   func() S
	meaning *keyed.Meaning
	// replayed marks the calls that are new in this run, for as long as it repeats a journal of rows from before them.
	replayed []bool
	memory   *spill.Share
	// These are for components.Traits.
	kept, provisional, coded bool
	journaled                bool
	// behind is that of [keyed.Timing]. It is nil unless the step follows event time.
	behind map[string][]string
	// inParts says that the next run has further rows, so the end of an input says nothing about their times.
	inParts bool

	log    *slog.Logger
	opened time.Time
	// awaited has the silent sources that have been logged.
	awaited []string
}

// CrossCheck implements [components.CrossChecker]. It tells a step that follows event time about those before it.
func (h *held[S]) CrossCheck(p *components.Plan, all []*components.Plan) {
	if h.behind == nil {
		return
	}
	for _, earlier := range all[:slices.Index(all, p)] {
		h.behind[earlier.Name] = earlier.Sources
		if join, ok := earlier.Component.(*Join); ok && p.Ancestors()[earlier] {
			join.ordered = true
		}
	}
}

// plan notes how to make the state, and what that stands for.
func (h *held[S]) plan(p *components.Plan, fresh func() S, meaning *keyed.Meaning) {
	h.fresh, h.memory = fresh, p.Job.Budget.Share()
	h.coded = !p.Upstream.Durable // a journal stores plain columns
	h.meaning, h.journaled = meaning, p.Upstream.Durable
	keyed.Fix(meaning, "timezone", p.Job.Zone.String())
	meaning.Params = map[string]string{}
	for name, param := range p.Job.Params {
		if meaning.Uses(":" + name) {
			meaning.Params[name] = param.Text
		}
	}
}

// Meaning lets the executor compare stored state with the step before it restores any.
func (h *held[S]) Meaning() *keyed.Meaning { return h.meaning }

// heldState is the fingerprint of every such step, since its snapshots say what they mean.
const heldState = "held rows"

// keepOverRuns asks for the state to outlast a run that stops on a durable stream.
func (h *held[S]) keepOverRuns(p *components.Plan) {
	if p.Upstream.Durable {
		h.kept, p.Fingerprint = true, heldState
	}
}

func (h *held[S]) Traits() components.Traits {
	return components.Traits{KeepsState: h.kept, Coded: h.coded}
}

func (h *held[S]) Open(_ context.Context, run *components.Run) error {
	h.state, h.log, h.opened = h.fresh(), run.Log, time.Now()
	return nil
}

func (h *held[S]) Close(context.Context) error { return nil }

// Snapshot is first called when any journal has been repeated.
func (h *held[S]) Snapshot(w io.Writer) error {
	if h.replayed != nil {
		h.replayed = nil
	}
	return keyed.Save(w, h.meaning, h.state)
}

func (h *held[S]) Restore(r io.Reader) error {
	snapshot, err := keyed.OpenSnapshot(r, h.meaning)
	if err != nil {
		return err
	}
	if added := snapshot.MarkAdded(); h.journaled {
		h.replayed = added
	}
	h.state = h.fresh()
	return snapshot.Load(h.state)
}

// checkMemory notes the size of a step that cannot spill, and fails if all such steps have outgrown the job's memory.
func checkMemory(size int64, memory *spill.Share, what, remedy string) error {
	if memory.Pin(size) {
		return nil
	}
	if size <= memory.Limit() {
		what += ", together with the other steps,"
	}
	return fmt.Errorf("%s more than the job's `memory` of %.4g MiB; raise it, or %s", what, float64(memory.Limit())/(1<<20), remedy)
}

// refuseEndless reports a step that gives its rows at the end of its input, if there is no end.
func refuseEndless(p *components.Plan, remedy string) {
	if p.Upstream.Endless {
		p.Fault("", "it gives its rows when the input ends, and this input runs until it is signalled; %s", remedy)
	}
}

// refuseUnbounded reports state that an endless input would grow for ever, unless the job allows that.
func refuseUnbounded(p *components.Plan, what, remedy string) {
	if p.Upstream.Endless && !p.Job.UnboundedState {
		p.Fault("", "%s would grow for as long as this input runs; %s, or set `unbounded_state: true` for the job "+
			"if you know that it stays within `memory`", what, remedy)
	}
}

// usedOnly keeps the items that belong to used fields.
func usedOnly[T any](items []T, fields []arrow.Field, used *schema.Used) []T {
	var kept []T
	for i, field := range fields {
		if used.Has(field.Name) {
			kept = append(kept, items[i])
		}
	}
	return kept
}

// newBatch makes a batch of rows that come from state, and so have no origin.
func newBatch(s *arrow.Schema, columns []arrow.Array, rows int) components.Batch {
	return components.Batch{Record: array.NewRecord(s, columns, int64(rows))}
}
