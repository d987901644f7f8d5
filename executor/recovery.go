package executor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// recovery repeats one journal after a crash. What the steps give had been confirmed before it was recorded, so it is only counted.
type recovery struct {
	checkpoints *checkpoints
	// edited has the steps whose settings have changed since.
	edited map[string]bool

	// Journals of format 1 have no time with their batches. The ticks between them tell it to a fraction of a second.
	lastTick, estimate time.Time
	// estimated has the steps whose expressions have used an estimate.
	estimated map[string]bool
	// rejects has those of the last record, which may not have reached their file.
	rejects []byte
}

func (r *recovery) record(record state.Record) error {
	r.checkpoints.noteReplayed(record.Replayed)
	r.rejects = record.Rejects
	run := r.checkpoints.run
	record.Rename(run.renamed())
	for name, saved := range record.Saved {
		if n := run.nodeNamed(name); n != nil {
			r.checkpoints.set(n, func(stored *state.Component) { stored.Saved = saved })
		}
	}
	emitted := map[string]int64{}
	for _, event := range record.Events {
		// Every journaled step has a snapshot, so restoreComponent has seen that it is there.
		n := run.nodeNamed(event.Step)
		var out components.Output
		var err error
		if event.Tick != nil {
			err = r.tick(n, event, &out)
		} else {
			err = r.batch(n, event, record.Emitted[n.Name] > 0, &out)
		}
		emitted[n.Name] += n.discard(out)
		for err == nil && out.Rest != nil {
			rest := out.Rest
			out = components.Output{}
			err = rest.Emit(&out)
			emitted[n.Name] += n.discard(out)
		}
		if err != nil {
			return named(n.Name, fmt.Errorf("repeating the journal: %w", err))
		}
	}
	for name, rows := range emitted {
		switch {
		case rows == record.Emitted[name]:
		case r.estimated[name]:
			run.nodeNamed(name).log.Warn("an earlier release did not store now() with its rows, so some may be in the window next to theirs")
		default:
			return fmt.Errorf("%s gives other rows than it gave for the same input before the last run crashed; "+
				"run the job once as it was or, %s", name, state.ResetComponentAdvice(name))
		}
	}
	return nil
}

// discard counts and releases a step's output.
func (n *node) discard(out components.Output) (rows int64) {
	for _, emitted := range out.Batches {
		rows += int64(emitted.Batch.Len())
		if emitted.Batch.Origin == nil {
			n.emitted.Add(int64(emitted.Batch.Len()))
		}
		emitted.Batch.Record.Release()
	}
	return rows
}

func (r *recovery) tick(n *node, event state.Event, out *components.Output) error {
	var tick components.Tick
	if err := json.Unmarshal(event.Tick, &tick); err != nil {
		return err
	}
	r.lastTick = tick.Now
	state.RenameKeys(tick.Idle, n.run.renamed())
	state.RenameKeys(tick.Ended, n.run.renamed())
	return n.step.(components.Ticker).Tick(tick, out)
}

func (r *recovery) batch(n *node, event state.Event, gaveRows bool, out *components.Output) error {
	record, err := n.storedRows(event)
	if err != nil {
		return err
	}
	if r.edited[n.Name] && len(event.Rejected) > 0 { // the expression that failed may be gone
		rejected := make([]schema.RowError, len(event.Rejected))
		for i, row := range event.Rejected {
			rejected[i].Row = row
		}
		record = schema.TakeRecord(record, schema.Without(int(record.NumRows()), rejected), nil)
	}
	pinned := &expr.Pinned{Record: record, Moment: expr.Moment(event.Moment)}
	if event.Moment.Now.IsZero() {
		pinned.Now = r.estimateNow(gaveRows)
		pinned.Arrived = pinned.Now
	}
	origin := &storedOrigin{madeOrigin: madeOrigin{node: n, first: -1}}
	if event.Partitions != nil {
		if err := json.Unmarshal(event.Partitions, &origin.partitions); err != nil {
			return err
		}
	}
	batch := components.Batch{Record: pinned, Origin: origin, Source: event.Source, Link: event.Link}
	merge, err := n.step.Stage(batch, out)
	if event.Moment.Now.IsZero() && pinned.ClockRead() {
		r.estimated[n.Name] = true
	}
	if err != nil || merge == nil {
		return err
	}
	return merge(out)
}

// storedOrigin is that of a batch from a journal.
type storedOrigin struct {
	madeOrigin
	partitions *keyed.Partitions
}

func (o *storedOrigin) Partitions() *keyed.Partitions { return o.partitions }

// estimateNow takes the last tick's time, or the next one's for a batch that had closed a window.
func (r *recovery) estimateNow(gaveRows bool) time.Time {
	estimate := r.lastTick
	if gaveRows {
		estimate = estimate.Add(tickInterval)
	}
	if estimate.After(r.estimate) {
		r.estimate = estimate
	}
	return r.estimate
}

func (n *node) storedRows(event state.Event) (arrow.Record, error) {
	reader, err := arrowcodec.NewReader(bytes.NewReader(event.Rows))
	if err != nil {
		return nil, err
	}
	stored, err := reader.Read()
	if err != nil {
		return nil, err
	}
	input := n.Plan.Input
	if i := slices.IndexFunc(n.inputs, func(e edge) bool { return e.Key == event.Link }); i >= 0 {
		input = n.inputs[i].Link.Schema
	}
	columns := make([]arrow.Array, input.NumFields())
	for i, field := range input.Fields() {
		columns[i] = schema.Nulls(field.Type, int(stored.NumRows()))
		if at := stored.Schema().FieldIndices(field.Name); len(at) > 0 {
			columns[i] = stored.Column(at[0])
		}
		if arrow.TypeEqual(columns[i].DataType(), field.Type) {
			continue
		}
		columns[i] = keyed.Widen(columns[i], field.Type)
		if columns[i] == nil {
			return nil, fmt.Errorf("column %q had another type when the last run crashed; run the job once as it was or, %s",
				field.Name, state.ResetComponentAdvice(n.Name))
		}
	}
	return array.NewRecord(input, columns, stored.NumRows()), nil
}
