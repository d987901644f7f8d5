package transform

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// An aggregate or dedupe that has no times, and whose state is not stored, divides its keys among the executors
// when they are many, and spills when they exceed the job's memory.

// division is what they have in common for that.
type division struct {
	resources keyed.Resources
	// distributed says that Spark divides the keys. Its tasks add to the state, and follow the rows, batch by batch.
	distributed bool
}

// Open implements [components.Step].
func (a *Aggregate) Open(ctx context.Context, run *components.Run) error {
	a.resources = keyed.Resources{Executors: run.Executors, Memory: a.memory, Dir: run.Dir}
	if a.Window == nil && !a.journaled && !a.provisional && !a.distributed && a.updating == nil {
		a.divide()
	}
	return a.held.Open(ctx, run)
}

func (a *Aggregate) divide() {
	a.divided = keyed.NewDividedGroups(a.groups.Fields()[:len(a.GroupBy)], a.meaning.Calls(), a.resources)
}

func (a *Aggregate) flushDivided(out *components.Output) (bool, error) {
	groups, err := a.divided.Next()
	if err != nil {
		return false, err
	}
	if groups.Rows > 0 {
		a.emit(groups, out)
		return true, nil
	}
	err = a.divided.Close()
	a.divide()
	return false, err
}

// Close implements [components.Step].
func (a *Aggregate) Close(context.Context) error {
	if a.divided == nil {
		return nil
	}
	return a.divided.Close()
}

// Open implements [components.Step]. The rows of a stream cannot be held back, since they are acknowledged as they pass.
func (d *Dedupe) Open(ctx context.Context, run *components.Run) error {
	d.resources = keyed.Resources{Executors: run.Executors, Memory: d.memory, Dir: run.Dir}
	if d.Within == 0 && !d.passesAtOnce && !d.kept && !d.distributed {
		d.divided, d.heldBack = keyed.NewDividedKeys(d.resources), nil
		for i, field := range d.columns.Fields() {
			if d.passed.Has(field.Name) || d.duplicated.Has(field.Name) {
				d.heldBack = append(d.heldBack, i)
			}
		}
	}
	return d.held.Open(ctx, run)
}

// racesOtherRows reports whether a later step goes by event time, and would find other rows late if these were held back.
func (s surroundings) racesOtherRows() bool {
	bypasses := func(p *components.Plan) bool { return p != s.Plan && !feeds(s.Plan, p) }
	return s.after(func(later *components.Plan) bool {
		step, ok := later.Component.(interface{ followsEventTime() bool })
		return ok && step.followsEventTime() && (len(s.Sources) > 1 || s.find(func(p *components.Plan) bool {
			return (p == later || feeds(p, later)) && feeds(s.Plan, p) && slices.ContainsFunc(p.Inputs, bypasses)
		}) != nil)
	}) != nil
}

func (h *held[S]) followsEventTime() bool { return h.behind != nil }

func (d *Dedupe) stageDivided(batch components.Batch, keys []arrow.Array) components.Merge {
	judge := d.divided.Stage(keyed.KeysAndRows{Count: batch.Len(), Keys: keys, Kept: pick(batch.Record.Columns(), d.heldBack)})
	return func(out *components.Output) error {
		verdicts, err := judge()
		d.emit(batch, verdicts, out)
		return err
	}
}

func (d *Dedupe) flushDivided(out *components.Output) (bool, error) {
	rows, err := d.divided.Next()
	if err != nil {
		return false, err
	}
	if rows.Count == 0 {
		err = d.divided.Close()
		d.divided, d.given = keyed.NewDividedKeys(d.resources), 0
		return false, err
	}
	columns := make([]arrow.Array, d.columns.NumFields())
	for i, field := range d.columns.Fields() {
		columns[i] = schema.Nulls(field.Type, rows.Count)
	}
	for i, column := range d.heldBack {
		columns[column] = rows.Columns[i]
	}
	batch := newBatch(d.columns, columns, rows.Count)
	batch.Origin = &heldBackOrigin{d.name, d.given, batch.Record}
	d.emit(batch, rows.Verdicts, out)
	return true, nil
}

// Close implements [components.Step].
func (d *Dedupe) Close(context.Context) error {
	if d.divided == nil {
		return nil
	}
	return d.divided.Close()
}

// heldBackOrigin names a row by its number in the step's input, which does not depend on when the step began to spill.
type heldBackOrigin struct {
	step   string
	first  int64
	record arrow.Record
}

func (o *heldBackOrigin) Place(unit int) string {
	return fmt.Sprintf("row %d into %s", o.first+int64(unit)+1, o.step)
}

func (*heldBackOrigin) Data(int) []byte { return nil }

// AppendID adds a checksum, so that a run that reads other rows after a crash is not taken for a repeat.
func (o *heldBackOrigin) AppendID(dst []byte, unit int) []byte {
	dst = append(strconv.AppendInt(dst, o.first+int64(unit), 36), '.')
	return schema.AppendChecksum(dst, o.record, unit)
}
