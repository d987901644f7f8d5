package transform

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// This file has what an analytic does where its input does not end, or comes a part in each run.

// planPace decides when rows are given. A stream with a stop is treated like one without wherever that is possible.
func (a *Analytic) planPace(p *components.Plan, calls []expr.WindowCall) {
	remembers := a.Remember != nil && *a.Remember && p.Upstream.Consumes
	switch {
	case p.Upstream.Stream && a.followWindows(p):
		a.pace = perWindow
	case a.canUpdate() && (p.Upstream.Stream && a.EmitEvery > 0 || a.laterRowsMayLead() && (p.Upstream.Endless || remembers)):
		a.pace = inRounds
	case p.Upstream.Endless || remembers:
		a.pace = atOnce
		a.refuseWaiting(p, calls)
	case p.Upstream.Stream && a.Remember == nil:
		var trial components.Plan
		a.refuseWaiting(&trial, calls)
		if !trial.Failed() && !behindWholeInput(p) {
			a.pace = atOnce
		}
	}
	if a.EmitEvery > 0 && p.Upstream.Stream && a.pace != inRounds && a.pace != perWindow {
		p.Fault("emit_every", "only the top rows of each partition can be given again; add order_by, a column that is row_number(), "+
			"and a qualify that only bounds it, as in place <= 3")
	}
	a.updating = keyed.Updating{Every: cmp.Or(a.EmitEvery, time.Second), Sources: p.Sources}
	if p.Upstream.Stream {
		a.updating.ForgetAfter = a.ForgetAfter
	}
}

// canUpdate reports whether a row that has been given is always replaced,
// by the next with its partition and number, and never withdrawn.
func (a *Analytic) canUpdate() bool {
	top := a.analysis.Top
	if top == nil || len(a.OrderBy) == 0 || a.analysis.Calls[top.Call].Name != "row_number" {
		return false
	}
	read := slices.DeleteFunc(schema.Names(a.output.Fields()), func(name string) bool { return !a.Qualify.Uses().Has(name) })
	return len(read) == 1 && !a.Qualify.Random()
}

// laterRowsMayLead reports whether the order is any other than that of time, in which the rows of a stream come.
func (a *Analytic) laterRowsMayLead() bool {
	kind := a.OrderBy[0].Type().ID()
	return a.analysis.Order[0].Descending || kind != arrow.TIMESTAMP && kind != arrow.DATE32
}

func (a *Analytic) planRounds(p *components.Plan) {
	if p.Upstream.Durable || (surroundings{Plan: p}).inParts() {
		a.provisional, p.Fingerprint = a.decide(true), heldState
	}
	if len(a.PartitionBy) > 0 && a.ForgetAfter == 0 {
		refuseUnbounded(p, "the partitions", "let idle ones go with `forget_after`")
	}
}

// behindWholeInput reports whether the rows come from a step that gives them when its input ends.
func behindWholeInput(p *components.Plan) bool {
	for earlier := range p.Ancestors() {
		if earlier.Traits().EmitsAtEnd {
			return true
		}
	}
	return false
}

const otherPaces = "partition by the window_end of an aggregate with a window, or let the input end and set `remember: false`"

// refuseWaiting reports what keeps a row from being answered as it comes.
func (a *Analytic) refuseWaiting(p *components.Plan, calls []expr.WindowCall) {
	if len(a.OrderBy) > 0 && a.analysis.Order[0].Descending {
		a.OrderBy[0].Fault(p, errors.New("rows are answered here as they come, so a later row cannot go first; order by time, "+
			"ascending, keep only the top rows by row_number() with qualify, "+otherPaces))
		return
	}
	for i, call := range a.analysis.Calls {
		frame := call.Frame
		switch {
		case frame.Range && frame.End.Offset <= 0 && frame.End.Compared == nil || frame.Range && len(a.OrderBy) == 0:
			a.faultAt(p, calls[i], errors.New("would wait for later rows that tie with this one, and rows are answered here "+
				"as they come; write a frame such as OVER (ROWS UNBOUNDED PRECEDING) or OVER (ROWS 9 PRECEDING), "+otherPaces))
		case call.LooksAhead():
			a.faultAt(p, calls[i], errors.New("needs later rows, and rows are answered here as they come; "+otherPaces))
		case call.Name == "nth_value" && frame.Start.Offset != -expr.Unbounded:
			a.faultAt(p, calls[i], errors.New("needs a frame from UNBOUNDED PRECEDING where rows are answered as they come; use lag"))
		}
	}
}

func (a *Analytic) planRunning(p *components.Plan) {
	a.inParts = surroundings{Plan: p}.inParts()
	a.kept = a.inParts
	if a.decide(true) {
		a.keepOverRuns(p)
	}
	if len(a.OrderBy) > 0 {
		reason := fmt.Sprintf("late: order_by puts the row before an earlier one of its partition; "+
			"leave order_by out to take rows as they come, or read %s.%s", p.Name, latePort)
		p.Ports = append(p.Ports, components.Port{Name: latePort, Schema: p.Input, Unread: components.UnreadIsReject, Reason: reason})
	}
	switch {
	case a.ForgetAfter > 0:
	case len(a.PartitionBy) > 0:
		refuseUnbounded(p, "the partitions", "let idle ones go with `forget_after`")
	case slices.ContainsFunc(a.analysis.Calls, keyed.WindowCall.Grows):
		refuseUnbounded(p, "the collected values", "give the frame a start, as in OVER (ROWS 9 PRECEDING)")
	}
}

// CrossCheck implements [components.CrossChecker]. Where each run gets other rows, either
// choice would be silently wrong for someone: a running total must go on, and a night's top ten must not.
func (a *Analytic) CrossCheck(p *components.Plan, all []*components.Plan) {
	s := surroundings{p, all}
	for earlier := range p.Ancestors() {
		if join, ok := earlier.Component.(*Join); ok && a.pace == atOnce && len(a.OrderBy) > 0 {
			join.ordered = true // or pairs would be late for having found their partner later
		}
	}
	if a.pace == perWindow && a.windows.kept { // its rows are then numbered on from run to run, by which a broker knows a repeat
		a.keepOverRuns(p)
	}
	if a.pace == inRounds {
		a.checkReaders(s, "it gives the top rows of a partition again whenever they change")
	}
	if reread := s.rereads(); reread != nil && a.Remember == nil && a.pace != perWindow && (a.kept || a.provisional) {
		p.Fault("", "it goes on from one run to the next, but the rows of %s may come again in each run; "+
			"set `remember: true` if they are new each time, or give them a step of their own", reread.Name)
	}
	if a.inParts && s.needsName() {
		p.Fingerprint = heldState
	}
	if a.pace == atEnd && a.Remember == nil && p.Upstream.Consumes && s.getsNewRows() {
		p.Fault("", "each run gets only new rows; set `remember: false` to compute the functions over each run's rows alone, "+
			"or `remember: true` to go on from the earlier runs")
	}
}

// followWindows reports whether no partition goes beyond one window of an earlier aggregate. It then
// makes the window the first key, so that the order of the output does not depend on how many close at once.
func (a *Analytic) followWindows(p *components.Plan) bool {
	for i := range a.PartitionBy {
		aggregate := windowsBehind(p, strings.Trim(a.PartitionBy[i].Text, "`"))
		if aggregate == nil {
			continue
		}
		a.windows, aggregate.wholeWindows = aggregate, true
		a.windowBounds = append(a.windowBounds, a.PartitionBy[i].Text)
		if len(a.windowBounds) == 1 {
			a.keys[0], a.keys[i] = a.keys[i], a.keys[0]
			a.analysis.Partition[0], a.analysis.Partition[i] = a.analysis.Partition[i], a.analysis.Partition[0]
		}
	}
	return a.windowBounds != nil
}

func (a *Analytic) isNoWindowBound(key components.Expr) bool {
	return !slices.Contains(a.windowBounds, key.Text)
}

// windowsBehind returns the aggregate whose windows a column of a component's input tells apart, or nil.
// Only components that hold back no part of a window may lie between them.
func windowsBehind(p *components.Plan, name string) *Aggregate {
	index := schema.IndexOf(p.Input, name)
	if len(p.Inputs) != 1 || index < 0 || components.RejectSchema.Equal(p.Input) {
		return nil
	}
	before := p.Inputs[0]
	switch c := before.Component.(type) {
	case *Aggregate:
		if c.Window == nil || p.Input != c.output {
			return nil
		}
		var path []string
		if index < len(c.copied) {
			path = []string{name}
		} else {
			path = c.outputs[index-len(c.copied)].(*expr.Expr).Path()
		}
		isBound := func(bound string) bool { return len(path) == 1 && strings.EqualFold(path[0], bound) }
		if isBound("window_end") || isBound("window_start") && c.Window.Gap == 0 {
			return c
		}
	case *Map:
		if column := c.rows.columns[c.rows.layout[index]]; !column.lateral && len(column.value.Path()) == 1 {
			return windowsBehind(before, column.value.Path()[0])
		}
	case *Analytic:
		if c.pace == perWindow {
			return windowsBehind(before, name)
		}
	case *tableJoin:
		if !c.kind().givesTableRows() {
			return windowsBehind(before, name)
		}
	case *Filter, *Validate, *Route, *Lookup, *Explode, *Throttle:
		return windowsBehind(before, name)
	}
	return nil
}

func (a *Analytic) stageRunning(batch components.Batch, keys, carried []arrow.Array) components.Merge {
	add := a.state.(*keyed.Running).Stage(batch.Len(), keys, carried)
	return func(out *components.Output) error {
		rows, late := add()
		inOrder := batch
		if len(late) > 0 {
			emitRows(out, latePort, batch, late, nil)
			inOrder = batch.Take(keyed.OtherRows(batch.Len(), late), nil)
		}
		a.emit(inOrder, rows, out)
		return a.checkPartitions()
	}
}

// checkPartitions bounds the state of a stream, which cannot spill.
func (a *Analytic) checkPartitions() error {
	state, ok := a.state.(interface{ Size() int64 })
	if !ok {
		return nil
	}
	return checkMemory(state.Size(), a.memory, "the partitions need", "let idle ones go sooner with `forget_after`")
}

// Snapshot implements [components.Snapshotter]. A step that has given all its rows may be edited freely.
func (a *Analytic) Snapshot(w io.Writer) error {
	if analyzer, ok := a.state.(*keyed.Analyzer); ok && analyzer.Empty() {
		meaning := *a.meaning
		meaning.Empty = true
		return keyed.Save(w, &meaning, analyzer)
	}
	return a.held.Snapshot(w)
}

// Tick implements [components.Ticker].
func (a *Analytic) Tick(tick components.Tick, out *components.Output) (err error) {
	// Until its input ends, an aggregate gives this step only whole windows, so at a tick all that it holds are complete.
	more := a.pace == perWindow && !a.windows.flushing.Load()
	switch state := a.state.(type) {
	case *keyed.Running:
		state.Tick(keyed.Tick(tick))
	case *keyed.Leaderboard:
		more, err = state.RoundIsDue(keyed.Tick(tick))
	}
	for more && err == nil {
		more, err = a.emitNext(out)
	}
	return err
}
