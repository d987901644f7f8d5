package transform

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// Aggregate gives one row for each group, or for each group and window.
type Aggregate struct {
	GroupBy components.Map[components.Expr] `yaml:"group_by" list:"true" doc:"What the rows of a group share: a list of columns or expressions, or a mapping that names them. They lead the output. Without it all rows are one group."`
	Columns components.Map[components.Expr] `yaml:"columns" doc:"The further output columns: expressions over the group_by columns and functions such as count, sum, avg, min, max, median and collect_list."`
	Window  *Window                         `yaml:"window" doc:"Divides each group by event time, adds window_start and window_end, and gives each window as soon as it closes."`
	Updates
	Recall

	held[*keyed.Aggregator]
	// divided takes the place of the state where that is allowed; see spilling.go.
	divided *keyed.DividedGroups
	division
	// updating is nil if only final results are given.
	updating *keyed.Updating
	// onlyChanged leaves out the groups of earlier runs that get no row in this one.
	onlyChanged bool
	// wholeWindows says that a later step needs all groups of a window from one call.
	wholeWindows bool
	// flushing tells that step that the last windows are coming, in as many calls as they take.
	flushing *atomic.Bool
	// inputs are the keys, then each call's arguments and filter, and then the time.
	inputs evaluators
	calls  []expr.Call
	// outputs are over the columns of groups, and follow those of them that are copied.
	groups  *arrow.Schema
	copied  []int
	outputs evaluators
	output  *arrow.Schema
	// identity names the columns that tell groups apart.
	identity []string
}

// Window says how an aggregate divides time.
type Window struct {
	Time     components.Expr `yaml:"time" required:"true" doc:"The timestamp of each row."`
	Size     time.Duration   `yaml:"size" min:"1ms" doc:"The length of a window. Windows are counted from 1970-01-01 00:00 UTC, but those of whole days follow the calendar of the job's timezone."`
	Slide    time.Duration   `yaml:"slide" min:"1ms" doc:"How often a window starts, if they are to overlap."`
	Gap      time.Duration   `yaml:"gap" min:"1ms" doc:"In place of size: a group's window is a session, which ends when this long passes without a row."`
	Lateness time.Duration   `yaml:"lateness" default:"0s" min:"0s" doc:"How far in event time a row may lag behind those before it. Windows close this much later."`
	Clock
}

const (
	// maxOverlap bounds the windows that hold one row, and so the output that it can cause.
	maxOverlap = 10_000
	// maxEmitted bounds the groups that one call gives, beyond one for each row that it takes.
	maxEmitted = 1 << 16
)

func (a *Aggregate) planWindow(p *components.Plan, at eventTime) *keyed.Window {
	w := a.Window
	if w.Slide == 0 {
		w.Slide = w.Size
	}
	switch {
	case (w.Size == 0) == (w.Gap == 0):
		p.Fault("window", "a window needs either size, or gap for sessions")
	case w.Gap > 0 && w.Slide > 0:
		p.Fault("window.slide", "sessions do not slide; slide goes with size")
	case w.Slide > w.Size:
		p.Fault("window.slide", "a slide longer than the size would leave rows in no window")
	case w.Size > 0 && w.Size/w.Slide > maxOverlap:
		p.Fault("window.slide", "each row would be in %d windows, and the limit is %d; use a longer slide", w.Size/w.Slide, maxOverlap)
	}
	timing := a.timing(p, at, p.Sources, max(w.Slide, w.Gap), w.Lateness, w.Clock)
	window := &keyed.Window{Size: w.Size, Slide: w.Slide, Gap: w.Gap, Timing: timing}
	const day = 24 * time.Hour
	if w.Size > 0 && w.Size%day == 0 && w.Slide%day == 0 && p.Job.Zone != time.UTC && !schema.IsNTZ(at.typ) {
		window.Zone = p.Job.Zone
	}
	return window
}

// Plan implements [components.Component].
func (a *Aggregate) Plan(p *components.Plan) {
	if len(a.GroupBy)+len(a.Columns) == 0 {
		p.Fault("", "aggregate needs group_by, columns or both")
	}
	a.flushing = new(atomic.Bool)
	var keys, bounds []arrow.Field
	a.inputs, keys = compileNamed(p, a.GroupBy, p.Input)
	meaning := &keyed.Meaning{Step: "aggregate", Keys: termsOf("group_by", a.GroupBy, keys)}
	var window *keyed.Window
	var clock evaluators
	if w := a.Window; w != nil {
		at := compileTime(p, &w.Time, p.Input, w.Size, w.Gap, w.Lateness, w.MaxAhead)
		window, clock = a.planWindow(p, at), evaluators{at}
		bounds = []arrow.Field{schema.Column("window_start", at.typ), schema.Column("window_end", at.typ)}
		meaning.Fixed, meaning.Sources = []keyed.Term{at.term("window.time")}, [][]string{p.Sources}
		keyed.Fix(meaning, "window.size", w.Size)
		keyed.Fix(meaning, "window.slide", w.Slide)
		keyed.Fix(meaning, "window.gap", w.Gap)
		declareLate(p, latePort, p.Input)
	}
	for _, bound := range bounds {
		if hasField(keys, bound.Name) {
			p.Fault("group_by", "the window adds a column %q; give this one another name, as in {outer_start: window_start}", bound.Name)
		}
	}
	if p.Failed() || !a.planColumns(p, slices.Concat(bounds, keys)) {
		return
	}
	a.inputs = append(a.inputs, clock...)
	for _, call := range a.calls {
		meaning.AddTotal("columns."+a.Columns[call.Column].Key, call.Text, describeCall(call))
	}
	a.updating = a.planUpdates(p)
	fresh := func() *keyed.Aggregator {
		state := keyed.NewAggregator(keys, meaning.Calls(), window)
		if a.onlyChanged {
			state.OnlyChanged()
		}
		if a.updating != nil {
			state.Update(*a.updating)
		}
		return state
	}
	a.plan(p, fresh, meaning)
	if window != nil {
		a.keepOverRuns(p)
	}
	p.Output(a.output)
}

func describeCall(call expr.Call) keyed.Call {
	described := keyed.Call{Name: call.Name, Distinct: call.Distinct, Options: call.Options}
	for _, arg := range call.Args {
		described.Args = append(described.Args, arg.Type())
	}
	return described
}

// planColumns compiles the output, given the columns that tell groups apart.
func (a *Aggregate) planColumns(p *components.Plan, groups []arrow.Field) bool {
	var results []arrow.Field
	calls, outputs, failed, err := expr.CompileAggregates(textsOf(a.Columns), p.Scope(p.Input), groups, func(call expr.Call) (arrow.DataType, error) {
		t, err := keyed.ResultType(describeCall(call))
		results = append(results, schema.Column(fmt.Sprintf("%s#%d", call.Name, len(results)+1), t))
		return t, err
	})
	if err != nil {
		a.Columns[failed].Value.Fault(p, err)
		return false
	}
	a.calls, a.identity, a.groups = calls, schema.Names(groups), schema.Of(slices.Concat(groups, results)...)
	for _, call := range calls {
		a.inputs = append(a.inputs, inputsOf(call)...)
	}
	var leading, named []arrow.Field
	for i, output := range outputs {
		a.outputs, named = append(a.outputs, output), append(named, schema.Column(a.Columns[i].Key, output.Type()))
	}
	for i, field := range groups {
		if !hasField(named, field.Name) {
			a.copied, leading = append(a.copied, i), append(leading, field)
		}
	}
	a.output = schema.Of(slices.Concat(leading, named)...)
	return true
}

func inputsOf(call expr.Call) (inputs evaluators) {
	for _, arg := range call.Args {
		inputs = append(inputs, argument{arg, call.Filter})
	}
	if call.Filter != nil {
		inputs = append(inputs, call.Filter)
	}
	return inputs
}

// inputsNow leaves out those of a new call while a journal is repeated, since it must not reject rows that were taken.
func (a *Aggregate) inputsNow() evaluators {
	if a.replayed == nil {
		return a.inputs
	}
	inputs, rest := slices.Clone(a.inputs[:len(a.GroupBy)]), a.inputs[len(a.GroupBy):]
	for i, call := range a.calls {
		count := len(inputsOf(call))
		if !a.replayed[i] {
			inputs = append(inputs, rest[:count]...)
		}
		rest = rest[count:]
	}
	return append(inputs, rest...)
}

// argument is the argument of a call, which cannot fail for a row that the call's filter leaves out.
type argument struct {
	*expr.Expr
	filter *expr.Expr
}

func (a argument) Eval(record arrow.Record) (arrow.Array, []schema.RowError) {
	column, failed := a.Expr.Eval(record)
	if len(failed) == 0 || a.filter == nil {
		return column, failed
	}
	wanted, _ := a.filter.Select(record)
	return column, slices.DeleteFunc(failed, func(failure schema.RowError) bool {
		_, found := slices.BinarySearch(wanted, int32(failure.Row))
		return !found
	})
}

// Prune implements [components.Pruner].
func (a *Aggregate) Prune(used func(port string) *schema.Used) *schema.Used {
	if a.Window != nil {
		return a.inputs.uses().Union(used(latePort))
	}
	return a.inputs.uses()
}

// Stage implements [components.Step].
func (a *Aggregate) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	whole := batch
	batch, columns := a.inputsNow().evalOrReject(batch, out)
	from := arrivalOf(whole, batch)
	keys, columns := columns[:len(a.GroupBy)], columns[len(a.GroupBy):]
	args := make([]keyed.Arguments, len(a.calls))
	for i, call := range a.calls {
		args[i].Missed = a.replayed != nil && a.replayed[i]
		if args[i].Missed {
			continue
		}
		args[i].Columns, columns = columns[:len(call.Args)], columns[len(call.Args):]
		if call.Filter != nil {
			args[i].Filter, columns = columns[0], columns[1:]
		}
	}
	if a.divided != nil {
		add := a.divided.Stage(batch.Len(), keys, args)
		return func(*components.Output) error { return add() }, nil
	}
	var times []int64
	if a.Window != nil {
		times = schema.Values[int64](columns[0])
	}
	staged := a.state.Stage(from, batch.Len(), keys, times, args)
	return func(out *components.Output) error {
		emitUntimely(out, latePort, batch, a.state.Add(staged))
		if a.Window == nil {
			return a.checkMemory()
		}
		return a.emitClosed(maxEmitted+batch.Len(), out)
	}, nil
}

func (a *Aggregate) checkMemory() error {
	if a.Window == nil && a.updating != nil && len(a.GroupBy) > 0 {
		return checkMemory(a.state.Size(), a.memory, "the keys need", "let idle ones go sooner with `forget_after`")
	}
	if a.Window == nil {
		return checkMemory(a.state.Size(), a.memory, "the groups need", "use fewer keys, or keep fewer values for each")
	}
	return checkMemory(a.state.Size(), a.memory, "the open windows need", "use fewer keys, less lateness or less overlap")
}

// Tick implements [components.Ticker].
func (a *Aggregate) Tick(tick components.Tick, out *components.Output) error {
	if a.Window != nil && !a.inParts {
		a.state.Tick(keyed.Tick(tick))
		a.logAwaited(tick, a.state.Awaited())
		if err := a.emitClosed(maxEmitted, out); err != nil {
			return err
		}
	}
	if a.updating != nil && a.state.RoundIsDue(keyed.Tick(tick)) {
		a.emitChanged(out)
	}
	return nil
}

// emitClosed gives the windows that have closed. If they are very many, the rest wait for
// the next batch or tick, which changes no result and bounds the output of one call.
// The bound is in rows, so that a call which is repeated after a crash gives the same ones.
func (a *Aggregate) emitClosed(room int, out *components.Output) error {
	for room > 0 {
		groups := a.state.Next(false, room)
		if groups.Rows == 0 {
			break
		}
		a.emit(groups, out)
		room -= groups.Rows
	}
	for room <= 0 && a.wholeWindows {
		groups := a.state.RestOfWindow()
		if groups.Rows == 0 {
			break
		}
		a.emit(groups, out)
	}
	return a.checkMemory()
}

// Flush implements [components.Step].
func (a *Aggregate) Flush(out *components.Output) (bool, error) {
	a.flushing.Store(true)
	if a.divided != nil {
		return a.flushDivided(out)
	}
	groups := a.state.Next(true, maxEmitted)
	if a.updating != nil && a.Window == nil {
		groups = a.state.NextChanged()
	}
	if groups.Rows == 0 {
		a.state = a.fresh()
		a.memory.Hold(0)
		return false, nil
	}
	a.emit(groups, out)
	return true, nil
}

// emit rejects the groups with a result that cannot be computed, and gives the others.
func (a *Aggregate) emit(groups keyed.Groups, out *components.Output) {
	named, failed := a.outputs.eval(array.NewRecord(a.groups, groups.Columns, int64(groups.Rows)))
	batch := newBatch(a.output, append(pick(groups.Columns, a.copied), named...), groups.Rows)
	failed = append(groups.Failed, failed...)
	if len(failed) > 0 {
		slices.SortStableFunc(failed, byRow)
		for i, failure := range failed {
			if len(a.identity) > 0 {
				failed[i].Err = fmt.Errorf("in the group %s: %w", describeKey(a.identity, groups.Columns, failure.Row), failure.Err)
			}
		}
		out.Reject(batch, failed...)
		batch = components.Batch{Record: schema.TakeRecord(batch.Record, schema.Without(groups.Rows, failed), nil)}
	}
	out.Emit(batch)
}
