package executor

import (
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// mayReplace keeps an input that came up empty or unusable by mistake from wiping out a good output.
// If an incremental input has nothing to give, the output stays as it is. For another, the run fails.
func (f *flow) mayReplace(sink *node) bool {
	hasRows, incremental := false, false
	for _, n := range sink.sources {
		var lack string
		if n.rowsIn.Load() == 0 {
			lack = n.Name + " has no rows"
		} else if blocker := sink.blocker(n, map[*node]*node{}); blocker != nil {
			lack = fmt.Sprintf("%s rejected every row that it got from %s (one was %s)", blocker.Name, n.Name, *blocker.lastReject.Load())
		}
		switch {
		case lack == "":
			hasRows = true
		case n.Delivers.Consumes():
			incremental = true
		case !n.Delivers.AllowEmpty:
			f.run.fail(fmt.Errorf("%s, and %s would replace its output with that; set allow_empty: true on %s if this can be right",
				lack, sink.Name, n.Name))
		}
	}
	return hasRows || !incremental
}

// checkAccepted fails the run if a sink that is about to replace its output has itself rejected every row.
func (f *flow) checkAccepted(sink *node) {
	allowed := !slices.ContainsFunc(sink.sources, func(s *node) bool { return !s.Delivers.AllowEmpty })
	if sink.Traits.Replaces && !sink.streams() && !allowed && sink.rejected.Load() >= max(sink.rowsIn.Load(), 1) {
		f.run.fail(fmt.Errorf("%s rejected every row (one was %s), and would replace its output with none; "+
			"set allow_empty: true on its input if this can be right", sink.Name, *sink.lastReject.Load()))
	}
}

// checkNoneMissing fails the run if rows were rejected on their way to a sink that draws conclusions from their absence.
func (r *run) checkNoneMissing() error {
	for _, n := range r.nodes {
		sink, ok := n.Component.(interface{ NeedsEveryRow() (harm string) })
		if !ok || sink.NeedsEveryRow() == "" {
			continue
		}
		feeders := n.Plan.Ancestors()
		for _, before := range r.nodes {
			// Rejects that are mended and sent on to the sink are not missing.
			rejoins := slices.ContainsFunc(before.Outputs, func(e *jobfile.Edge) bool {
				return e.Port == components.RejectPort && (e.To == n.Node || feeders[e.To.Plan])
			})
			if before != n && feeders[before.Plan] && before.rejected.Load() > 0 && !rejoins {
				return fmt.Errorf("%s: nothing was written, since %s rejected rows (one was %s), and %s",
					n.Name, before.Name, *before.lastReject.Load(), sink.NeedsEveryRow())
			}
		}
	}
	return nil
}

// blocker returns a component that rejected all its rows, if every way from the source to this node has one.
func (n *node) blocker(source *node, known map[*node]*node) *node {
	found, seen := known[n]
	if seen || n == source {
		return found
	}
	for _, input := range n.inputs {
		from, port := input.from, input.Port
		if cut := input.Cut; cut != nil {
			from, port = n.run.nodes[slices.Index(n.run.graph.Nodes, cut.From)], cut.Port
		}
		if !slices.Contains(from.sources, source) {
			continue
		}
		if from != source && port != components.RejectPort && from.rejectedAll() {
			found = from
		} else {
			found = from.blocker(source, known)
		}
		if found == nil {
			break
		}
	}
	known[n] = found
	return found
}

func (n *node) rejectedAll() bool {
	return n.rowsOut.Load() == 0 && n.rejected.Load() >= max(n.rowsIn.Load(), 1)
}
