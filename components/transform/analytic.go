package transform

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// Analytic adds columns that depend on other rows of a row's partition: SQL's window functions.
type Analytic struct {
	PartitionBy []components.Expr               `yaml:"partition_by" doc:"The columns or expressions that the rows of a partition share. Without it all rows are one partition."`
	OrderBy     []components.Expr               `yaml:"order_by" doc:"The order within a partition, written as for sort. Rows that tie keep the order in which they came."`
	Add         components.Map[components.Expr] `yaml:"add" required:"true" doc:"The further columns: expressions over the row and over functions such as rank(), lag(price) and sum(qty) OVER (ROWS 2 PRECEDING)."`
	Qualify     *components.Expr                `yaml:"qualify" doc:"Keeps only the rows for which this is true. It can read the added columns, as in place <= 3."`
	Updates
	Recall

	held[keyed.State]
	pace analyticPace
	// windowBounds has the keys that are the start or end of the windows of an earlier aggregate.
	windows      *Aggregate
	windowBounds []string
	updating     keyed.Updating
	analysis     keyed.Analysis
	keys         evaluators // of the partition, and then of the order
	// carried are the values that the functions read. Each has the input column that it is in origins, or else -1.
	carried evaluators
	origins []int
	// outputs are over withResults, which is the input and a column for each call.
	input, withResults, output *arrow.Schema
	outputs                    evaluators
	// used is what is read of the output, and needed what that takes of the input.
	used, needed *schema.Used
	// passed has the further input columns that go through the sort.
	passed []int
	run    *components.Run
}

// analyticPace says when an analytic gives its rows.
type analyticPace int

const (
	atEnd     analyticPace = iota // when the input ends
	perWindow                     // when the windows of an aggregate before it close
	atOnce                        // as they come
	inRounds                      // again and again, the top rows of each partition that has changed
)

var (
	_ components.Step         = (*Analytic)(nil)
	_ components.Tuner        = (*Analytic)(nil)
	_ components.Snapshotter  = (*Analytic)(nil)
	_ components.Ticker       = (*Analytic)(nil)
	_ components.CrossChecker = (*Analytic)(nil)
	_ cluster.Singleton       = (*Analytic)(nil)
	_ distribute.Partitioner  = (*Analytic)(nil)
)

// Plan implements [components.Component].
func (a *Analytic) Plan(p *components.Plan) {
	a.input = p.Input
	order := a.planKeys(p)
	if p.Failed() {
		return
	}
	calls, ok := a.planColumns(p, order)
	if !ok || a.Qualify != nil && !a.Qualify.CompilePredicate(p, a.output) {
		return
	}
	a.planTop(p, calls)
	a.planPace(p, calls)
	a.plan(p, a.newState, a.describeState(p))
	p.Output(a.output)
	switch a.pace {
	case atOnce:
		a.planRunning(p)
	case inRounds:
		a.planRounds(p)
	}
}

func (a *Analytic) describeState(p *components.Plan) *keyed.Meaning {
	meaning := &keyed.Meaning{Step: "analytic"}
	if a.pace == atOnce || a.pace == inRounds {
		meaning.Step = "analytic on a stream"
	}
	for _, key := range a.PartitionBy {
		meaning.Fixed = append(meaning.Fixed, keyed.Typed("partition_by", key.Text, key.Type()))
	}
	for i, key := range a.OrderBy {
		meaning.Fixed = append(meaning.Fixed, keyed.Typed("order_by", fmt.Sprintf("%s %+v", key.Text, a.analysis.Order[i]), key.Type()))
	}
	for _, entry := range a.Add { // as one setting, since their state is stored in their order, whatever their names
		keyed.Fix(meaning, "add", entry.Value.Text)
	}
	for _, field := range a.analysis.Columns {
		meaning.Fixed = append(meaning.Fixed, keyed.Typed("what add reads", "a value", field.Type))
	}
	if a.pace == atOnce {
		keyed.Fix(meaning, "remember", true)
		return meaning
	}
	keyed.Fix(meaning, "emit_every", a.pace == inRounds)
	meaning.Fixed = append(meaning.Fixed, inputTerms(p.Input)...)
	if top := a.analysis.Top; top != nil {
		keyed.Fix(meaning, "qualify", a.Qualify.Text)
	}
	return meaning
}

func (a *Analytic) planKeys(p *components.Plan) (order []expr.Ordering) {
	for i := range a.PartitionBy {
		key := &a.PartitionBy[i]
		quoteColumn(key, p.Input)
		if key.Compile(p, p.Input) {
			a.keys, a.analysis.Partition = append(a.keys, key), append(a.analysis.Partition, key.Type())
		}
	}
	for i := range a.OrderBy {
		key := &a.OrderBy[i]
		direction, _ := compileSortKey(p, key)
		a.keys, a.analysis.Order = append(a.keys, key), append(a.analysis.Order, direction)
		order = append(order, expr.Ordering{Text: key.Text, Descending: direction.Descending})
	}
	return order
}

func (a *Analytic) planColumns(p *components.Plan, order []expr.Ordering) ([]expr.WindowCall, bool) {
	resultType := func(call expr.Call) (arrow.DataType, error) { return keyed.ResultType(describeCall(call)) }
	calls, outputs, failed, err := expr.CompileWindows(textsOf(a.Add), p.Scope(p.Input), order, resultType)
	if err != nil {
		a.Add[failed].Value.Fault(p, err)
		return nil, false
	}
	withResults, fields := p.Input.Fields(), p.Input.Fields()
	for i, call := range calls {
		described := a.describe(call)
		if err := described.Check(); err != nil {
			a.faultAt(p, call, err)
		}
		a.analysis.Calls = append(a.analysis.Calls, described)
		withResults = append(withResults, schema.Column(fmt.Sprintf("%s#%d", call.Name, i+1), call.Type))
	}
	for i, output := range outputs {
		entry := &a.Add[i]
		if hasField(fields, entry.Key) {
			entry.Value.Fault(p, errNameTaken(entry.Key, &entry.Value))
		}
		a.outputs, fields = append(a.outputs, output), append(fields, schema.Column(entry.Key, output.Type()))
	}
	a.withResults, a.output = schema.Of(withResults...), schema.Of(fields...)
	return calls, !p.Failed()
}

func (a *Analytic) faultAt(p *components.Plan, call expr.WindowCall, err error) {
	a.Add[call.Text].Value.Fault(p, &expr.Error{Offset: call.At, Err: fmt.Errorf("%s %w", call.Written, err)})
}

func (a *Analytic) describe(call expr.WindowCall) keyed.WindowCall {
	described := keyed.WindowCall{Call: describeCall(call.Call), N: call.N, IgnoreNulls: call.IgnoreNulls}
	described.Columns = a.carry(call.Filter, call.Args...)
	if call.Filter != nil {
		described.Filter = a.carry(nil, call.Filter)
	}
	bound := func(b expr.Bound) keyed.Bound {
		return keyed.Bound{Offset: b.Offset, Compared: a.carry(nil, b.Compared...)}
	}
	described.Frame = keyed.Frame{Range: call.Frame.Range, Start: bound(call.Frame.Start), End: bound(call.Frame.End)}
	return described
}

// carry returns the places of values among the carried ones. A column of the input is carried once.
func (a *Analytic) carry(filter *expr.Expr, values ...*expr.Expr) (places []int) {
	for _, value := range values {
		origin, place := -1, -1
		if path := value.Path(); len(path) == 1 {
			origin = schema.IndexOf(a.input, path[0])
			place = slices.Index(a.origins, origin)
		}
		if place < 0 {
			place = len(a.carried)
			a.carried, a.origins = append(a.carried, argument{value, filter}), append(a.origins, origin)
			a.analysis.Columns = append(a.analysis.Columns, schema.Column("", value.Type()))
		}
		places = append(places, place)
	}
	return places
}

// planTop finds a rank that qualify bounds. The rows beyond it can be dropped early, unless some function needs them.
func (a *Analytic) planTop(p *components.Plan, calls []expr.WindowCall) {
	if a.Qualify == nil || slices.ContainsFunc(a.analysis.Calls, keyed.WindowCall.LooksAhead) {
		return
	}
	for i, call := range calls {
		if !a.analysis.Calls[i].Ranks() || !expr.IsWindowCall(a.Add[call.Text].Value.Text) {
			continue
		}
		bound := expr.UpperBound(a.Qualify.Text, p.Scope(a.output), a.input.NumFields()+call.Text)
		if bound < expr.Unbounded {
			a.analysis.Top = &keyed.Top{Call: i, N: bound}
			return
		}
	}
}

// Prune implements [components.Pruner].
func (a *Analytic) Prune(used func(port string) *schema.Used) *schema.Used {
	a.used = used(components.MainPort)
	needed := a.used.Union(a.outputs.uses())
	if a.Qualify != nil {
		needed = needed.Union(a.Qualify.Uses())
	}
	switch {
	case a.pace == atOnce && len(a.OrderBy) > 0:
		needed = needed.Union(used(latePort))
	case a.pace != atOnce && (a.journaled || a.provisional): // stored rows may come out in a run that reads other columns
		needed = nil
	}
	a.needed = needed
	return needed.Union(a.keys.uses(), a.carried.uses())
}

// Traits implements [components.Tuner].
func (a *Analytic) Traits() components.Traits {
	return components.Traits{KeepsState: a.kept, Provisional: a.provisional, EmitsAtEnd: a.pace == atEnd, Coded: a.coded}
}

// NeedsAllPartitions implements [cluster.Singleton].
func (a *Analytic) NeedsAllPartitions() string {
	if len(a.PartitionBy) > 0 && (a.pace != perWindow || slices.ContainsFunc(a.PartitionBy, a.isNoWindowBound)) {
		return ""
	}
	return "each would see only its own rows; add the key that decides the partition to partition_by, or remove partitions"
}

// Partitioning implements [distribute.Partitioner].
func (a *Analytic) Partitioning() *distribute.Partitioning {
	p := partitionBy(a.keys[:len(a.PartitionBy)], distribute.KeyOrder)
	if p == nil || a.pace != atEnd {
		return nil
	}
	p.Directions = make([]distribute.Direction, len(p.Keys))
	return p
}

// Open implements [components.Step].
func (a *Analytic) Open(ctx context.Context, run *components.Run) error {
	a.run, a.passed = run, nil
	for i, field := range a.input.Fields() {
		if a.needed.Has(field.Name) && !slices.Contains(a.origins, i) {
			a.passed = append(a.passed, i)
		}
	}
	return a.held.Open(ctx, run)
}

func (a *Analytic) newState() keyed.State {
	if a.pace == atOnce {
		return keyed.NewRunning(a.analysis, a.updating)
	}
	analysis := a.analysis
	analysis.Columns = slices.Concat(analysis.Columns, pick(a.input.Fields(), a.passed))
	analyzer := keyed.NewAnalyzer(analysis, a.run.Executors, a.memory, a.run.Dir)
	if a.pace == inRounds {
		return keyed.NewLeaderboard(analyzer, a.updating)
	}
	return analyzer
}

// sorting is the state of an analytic that holds rows.
type sorting interface {
	Stage(rows int, keys, columns []arrow.Array) (add func() error)
	Next() (keyed.Analyzed, error)
	Close() error
}

// Stage implements [components.Step].
func (a *Analytic) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	batch, values := slices.Concat(a.keys, a.carried).evalOrReject(batch, out)
	keys, carried := values[:len(a.keys)], values[len(a.keys):]
	if a.pace == atOnce {
		return a.stageRunning(batch, keys, carried), nil
	}
	add := a.state.(sorting).Stage(batch.Len(), keys, append(carried, pick(batch.Record.Columns(), a.passed)...))
	return func(*components.Output) error { return cmp.Or(add(), a.checkPartitions()) }, nil
}

// Flush implements [components.Step].
func (a *Analytic) Flush(out *components.Output) (bool, error) {
	switch state := a.state.(type) {
	case *keyed.Analyzer:
		return a.emitNext(out)
	case *keyed.Leaderboard:
		if err := state.StartRound(); err != nil {
			return false, err
		}
		more, err := a.emitNext(out)
		if more || err != nil {
			return more, err
		}
	}
	a.state = a.fresh()
	a.memory.Hold(0)
	return false, nil
}

// emitNext gives a batch of the sorted rows, and reports whether there was one.
func (a *Analytic) emitNext(out *components.Output) (bool, error) {
	rows, err := a.state.(sorting).Next()
	if rows.Rows == 0 {
		return false, err
	}
	if rows.Kept > a.memory.Limit() {
		return false, checkMemory(rows.Kept, a.memory, "the values that a function keeps of a frame need", "use smaller ones")
	}
	columns := make([]arrow.Array, a.input.NumFields())
	for place, origin := range slices.Concat(a.origins, a.passed) {
		if origin >= 0 {
			columns[origin] = rows.Columns[place]
		}
	}
	for i, column := range columns {
		if column == nil {
			columns[i] = schema.Nulls(a.input.Field(i).Type, rows.Rows)
		}
	}
	a.emit(newBatch(a.input, columns, rows.Rows), rows, out)
	return true, nil
}

// emit adds the columns to rows of the input, and gives those that qualify.
func (a *Analytic) emit(batch components.Batch, rows keyed.Analyzed, out *components.Output) {
	columns := batch.Record.Columns()
	added, failed := a.outputs.eval(array.NewRecord(a.withResults, slices.Concat(columns, rows.Results), int64(rows.Rows)))
	batch = batch.With(array.NewRecord(a.output, slices.Concat(columns, added), int64(rows.Rows)))
	failed = append(rows.Failed, failed...)
	if a.Qualify == nil && len(failed) == 0 {
		out.Emit(batch)
		return
	}
	var qualified []int32
	if a.Qualify != nil {
		var bad []schema.RowError
		qualified, bad = a.Qualify.Select(batch.Record)
		failed = append(failed, bad...)
	} else {
		qualified = schema.Without(rows.Rows, nil)
	}
	if top := a.analysis.Top; top != nil { // whether a row beyond it gets this far depends on the memory
		ranks := schema.Values[int64](rows.Results[top.Call])
		failed = slices.DeleteFunc(failed, func(failure schema.RowError) bool { return ranks[failure.Row] > top.N })
	}
	slices.SortStableFunc(failed, byRow)
	out.Reject(batch, failed...)
	qualified = slices.DeleteFunc(qualified, func(row int32) bool {
		_, found := slices.BinarySearchFunc(failed, int(row), func(f schema.RowError, row int) int { return cmp.Compare(f.Row, row) })
		return found
	})
	out.Emit(batch.Take(qualified, a.used))
}

// Close implements [components.Step].
func (a *Analytic) Close(context.Context) error {
	if analyzer, ok := a.state.(sorting); ok {
		return analyzer.Close()
	}
	return nil
}
