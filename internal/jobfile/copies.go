package jobfile

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// planCopies sees to it that no step gives partial results when a second copy of the job starts.
func (l *loader) planCopies() {
	if len(l.faults) > 0 || l.options.Preview {
		return
	}
	var unguarded []*Node
	for _, source := range l.graph.Sources {
		if !source.Plan.Traits.Shared || source.Connection == nil {
			continue
		}
		keyed := slices.ContainsFunc(l.graph.Nodes, func(n *Node) bool { return n.Role == Step && slices.Contains(n.Sources, source) })
		excluder, excludes := source.Component.(components.Excluder)
		switch partitions := source.Plan.Partitions; {
		case l.graph.SingleCopy && partitions > 1:
			l.fault(source.entry.name, "partitions spread a job over several copies; remove them, or single_copy")
		case l.graph.SingleCopy || !keyed && partitions <= 1:
		case partitions > 0:
			if l.graph.Coordinator == nil || partitions > l.graph.Coordinator.Plan.Partitions {
				l.graph.Coordinator = source
			}
		case excludes:
			excluder.Exclude()
		default:
			unguarded = append(unguarded, source)
		}
	}
	if first := l.graph.Coordinator; first != nil && first.Plan.Partitions > 1 {
		l.checkPartitions(first)
	} else if first == nil { // else the job runs in one place at a time, with all its inputs
		for _, source := range unguarded {
			l.fault(source.entry.name, "a second copy of this job would take some of the messages of %s, and each would give partial results; "+
				"add `single_copy: true` at the top if only one ever runs, or move the messages into JetStream with a job of their own", source.Name)
		}
	}
}

// checkPartitions refuses what would go wrong when the job runs once for each partition.
func (l *loader) checkPartitions(first *Node) {
	for _, node := range l.graph.Nodes {
		switch {
		case node.Role == Source && node.Plan.Partitions != first.Plan.Partitions && reachesOutput(node):
			l.fault(node.entry.name, "%s has %d partitions, and the run of each would read all of %s; give it the same partitions, or a job of its own",
				first.Name, first.Plan.Partitions, node.Name)
		case node.Plan.Indivisible != "" && slices.ContainsFunc(node.Sources, func(s *Node) bool { return s.Plan.Partitions > 1 }):
			l.fault(node.entry.name, "%s cannot run once for each partition of %s: %s", node.Name, first.Name, node.Plan.Indivisible)
		}
	}
}

// reachesOutput reports whether a node's rows reach an output other than by being looked up, rejects aside.
func reachesOutput(node *Node) bool {
	return slices.ContainsFunc(node.Outputs, func(e *Edge) bool {
		return e.Port != components.RejectPort && e.Kind != Table && (e.To.Role == Sink || reachesOutput(e.To))
	})
}
