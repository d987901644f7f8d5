package jobfile

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// planCopies sees to it that no step gives partial results when a second copy of the job starts.
func (l *loader) planCopies(top *entry) {
	if len(l.faults) > 0 || l.options.Preview {
		return
	}
	if l.graph.StateIn != "" {
		l.planStateIn(top)
		return
	}
	var unguarded []*Node
	for _, source := range l.graph.Sources {
		if !source.Plan.Traits.Shared || source.Connection == nil {
			continue
		}
		keyed := slices.ContainsFunc(l.graph.Nodes, func(n *Node) bool { return n.Role == Step && slices.Contains(n.Sources, source) })
		switch partitions := source.Plan.Partitions; {
		case l.graph.SingleCopy && partitions > 1:
			l.fault(source.entry.name, "partitions spread a job over several copies; remove them, or single_copy")
		case l.graph.SingleCopy && partitions == 1:
			source.Component.(components.Owner).Own(0)
		case l.graph.SingleCopy || !keyed && partitions <= 1:
		case partitions == 0:
			unguarded = append(unguarded, source)
		case l.graph.Coordinator == nil || partitions > l.graph.Coordinator.Plan.Partitions:
			l.graph.Coordinator = source
		}
	}
	if first := l.graph.Coordinator; first != nil { // it decides for all the inputs
		if first.Plan.Partitions > 1 {
			l.checkPartitions(first)
		}
		return
	}
	for _, source := range unguarded {
		if excluder, ok := source.Component.(components.Excluder); ok {
			excluder.Exclude()
		} else {
			l.fault(source.entry.name, "a second copy of this job would take messages of %s from the first, and give partial results; %s", source.Name, components.CopiesAdvice)
		}
	}
}

// planStateIn makes the connection that state_in names the job's coordinator.
func (l *loader) planStateIn(top *entry) {
	at := top.locate("state_in")
	keeper := byName(l, top, at, "connection", l.connections)
	reader := slices.IndexFunc(l.graph.Sources, func(s *Node) bool { return s.Plan.Traits.Stream && s.Connection != nil })
	switch {
	case keeper == nil || reader < 0 && l.options.Substitute != nil:
	case keeper.Plan.Partitions == 0:
		l.fault(at, "state_in takes a nats connection with JetStream that other machines can reach, and %s is none", keeper.Name)
	case l.graph.SingleCopy:
		l.fault(at, "state_in is for several copies of a job; remove it, or single_copy")
	case lookup(top.settings, "name") == nil:
		l.fault(at, "the copies of a job find their state by its name; add `name:` at the top")
	case reader < 0:
		l.fault(at, "state_in is for a job that reads from a broker")
	case slices.ContainsFunc(l.graph.Sources, func(s *Node) bool { return s.Plan.Partitions > 1 }):
		l.fault(at, "partitions keep their state beside the stream that they read; remove state_in")
	default:
		plan := &components.Plan{Partitions: 1}
		if !slices.ContainsFunc(l.graph.Sources, func(s *Node) bool { return s.Plan.Traits.Endless }) {
			plan.Stop = l.graph.Sources[reader].Plan.Stop
		}
		l.graph.Coordinator = &Node{Name: "state_in", Component: keeper.Connection, Connection: keeper, Plan: plan}
		l.graph.Servers = append(l.graph.Servers, keeper)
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
