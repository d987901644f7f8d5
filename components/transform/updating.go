package transform

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
)

// Behind a stream, an aggregate can give a group's row again whenever it has changed. Each such row takes the place of the last.

// Updates holds the settings for such results.
type Updates struct {
	EmitEvery   time.Duration `yaml:"emit_every" min:"200ms" doc:"On a stream, how often the rows that have changed are given, each to replace its earlier version. The default is 1s where there is neither a window nor an end of the input; otherwise only final rows are given."`
	ForgetAfter time.Duration `yaml:"forget_after" min:"1s" doc:"On a stream, a key that has had no row for this long is let go, and starts anew with its next one."`
	Changelog   bool          `yaml:"changelog" doc:"Lets rows that replace earlier ones go anywhere, such as to a file or topic, where each version is a further row. Without it they may go only to outputs that upsert."`
}

// maxEarlyOverlap bounds the early results that one row can cause, since a round gives them all at once.
const maxEarlyOverlap = 100

// planUpdates returns nil if only final results are given.
func (a *Aggregate) planUpdates(p *components.Plan) *keyed.Updating {
	switch w := a.Window; {
	case w == nil && a.ForgetAfter > 0 && len(a.GroupBy) == 0:
		p.Fault("forget_after", "it lets keys go, and there are none; add group_by, or leave it out")
	case w == nil:
	case a.ForgetAfter > 0:
		p.Fault("forget_after", "a window lets its keys go when it closes; leave this out")
	case a.EmitEvery > 0 && w.Gap > 0:
		p.Fault("emit_every", "sessions move their start and merge, so no later row could replace an early one; leave this out")
	case a.EmitEvery > 0 && w.Size/w.Slide > maxEarlyOverlap:
		p.Fault("emit_every", "each row would change %d windows, and the limit is %d; use a longer slide",
			w.Size/w.Slide, maxEarlyOverlap)
	}
	if !p.Upstream.Stream || a.EmitEvery+a.ForgetAfter == 0 && (a.Window != nil || !p.Upstream.Endless) {
		return nil
	}
	if a.Window == nil && len(a.GroupBy) > 0 && a.ForgetAfter == 0 {
		refuseUnbounded(p, "the keys", "let idle ones go with `forget_after`, give the input a stop")
	} else if i := slices.IndexFunc(a.calls, keepsValues); a.Window == nil && i >= 0 {
		refuseUnbounded(p, "the values of "+a.calls[i].Text, "add a window, count with approx_count_distinct")
	}
	return &keyed.Updating{Every: cmp.Or(a.EmitEvery, time.Second), ForgetAfter: a.ForgetAfter, Sources: p.Sources}
}

func keepsValues(call expr.Call) bool { return describeCall(call).KeepsValues() }

// checkUpdates keeps the groups from one run to the next, and refuses the readers that would take an update for a further row.
func (a *Aggregate) checkUpdates(s surroundings) {
	if s.Upstream.Durable && (a.Window != nil || a.decide(true)) {
		a.kept, a.provisional = false, true
	}
	if reread := s.rereads(); reread != nil && a.provisional && a.Window == nil && a.Remember == nil {
		s.Fault("", "it keeps its groups from one run to the next, but the rows of %s may come again in each run; %s",
			reread.Name, rememberOrNot)
	}
	a.checkReaders(s, "it gives a row again whenever that changes")
}

// checkReaders refuses those that would take an update for a further row.
func (u Updates) checkReaders(s surroundings, lead string) {
	if u.Changelog {
		return
	}
	const changelog = "set `changelog: true` here to pass on every version as a further row"
	isOther := func(p *components.Plan) bool {
		return is[components.Sink](p) && !is[*Discard](p) && !p.Traits().Prints && p.Traits().Writes != components.WriteUpsert
	}
	if step := s.after(is[components.Step]); step != nil {
		s.Fault("", "%s, and %s would count every version; compute that from the original rows, or %s", lead, step.Name, changelog)
	} else if picker := s.after(picksRows); picker != nil {
		s.Fault("", "%s, and %s could pass one version and not the one that replaces it; do that before this step or "+
			"where the table is read, or %s", lead, picker.Name, changelog)
	} else if sink := s.after(isOther); sink != nil {
		s.Fault("", "%s, and %s cannot replace a row; write to a postgres_output, mysql_output or sqlite_output "+
			"with `mode: upsert`, or %s", lead, sink.Name, changelog)
	}
}

// picksRows reports whether the number of rows that a component makes of one depends on its values.
func picksRows(p *components.Plan) bool { return is[*Filter](p) || is[*Route](p) || is[*Explode](p) }

// emitChanged gives a round of results.
func (a *Aggregate) emitChanged(out *components.Output) {
	for groups := a.state.NextChanged(); groups.Rows > 0; groups = a.state.NextChanged() {
		a.emit(groups, out)
	}
}
