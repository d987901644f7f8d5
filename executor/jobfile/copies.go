package jobfile

import (
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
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
		if !source.Delivers.Shared || source.Connection == nil {
			continue
		}
		keyed := slices.ContainsFunc(l.graph.Nodes, func(n *Node) bool { return n.Role == Step && slices.Contains(n.Sources, source) })
		switch partitions := source.Partitions(); {
		case l.graph.SingleCopy && partitions > 1:
			l.fault(source.entry.name, "partitions spread a job over several copies; remove them, or single_copy")
		case l.graph.SingleCopy && partitions == 1:
			source.Component.(cluster.Owner).Own(0)
		case l.graph.SingleCopy || !keyed && partitions <= 1:
		case partitions == 0:
			unguarded = append(unguarded, source)
		case l.graph.Coordinator == nil || partitions > l.graph.Coordinator.Partitions():
			l.graph.Coordinator = source
		}
	}
	if first := l.graph.Coordinator; first != nil { // it decides for all the inputs
		if first.Partitions() > 1 {
			l.checkPartitions(first)
		}
		return
	}
	for _, source := range unguarded {
		if excluder, ok := source.Component.(cluster.Excluder); ok {
			excluder.Exclude()
		} else {
			l.fault(source.entry.name, "a second copy of this job would take messages of %s from the first, and give partial results; %s", source.Name, cluster.Advice)
		}
	}
}

// planStateIn makes the connection that state_in names the job's coordinator.
func (l *loader) planStateIn(top *entry) {
	at := top.locate("state_in")
	keeper := byName(l, top, at, "connection", l.connections)
	reader := slices.IndexFunc(l.graph.Sources, func(s *Node) bool { return s.Delivers.Stream() && s.Connection != nil })
	switch {
	case keeper == nil || reader < 0 && (l.options.Substitute != nil || l.graph.Subjob != nil):
	case partitionCount(keeper.Connection) == 0:
		l.fault(at, "state_in takes a kafka connection, or a nats connection with JetStream, that other machines can reach, and %s is none", keeper.Name)
	case l.graph.SingleCopy:
		l.fault(at, "state_in is for several copies of a job; remove it, or single_copy")
	case lookup(top.settings, "name") == nil:
		l.fault(at, "the copies of a job find their state by its name; add `name:` at the top")
	case reader < 0:
		l.fault(at, "state_in is for a job that reads from a broker")
	case slices.ContainsFunc(l.graph.Sources, func(s *Node) bool { return s.Partitions() > 1 }):
		l.fault(at, "partitions keep their state beside the stream that they read; remove state_in")
	default:
		coordinator := &Node{Name: "state_in", Component: keeper.Connection, Connection: keeper, Plan: new(components.Plan)}
		if !slices.ContainsFunc(l.graph.Sources, func(s *Node) bool { return s.Delivers.Endless() }) {
			coordinator.Delivers.Stop = l.graph.Sources[reader].Delivers.Stop
		}
		l.graph.Coordinator = coordinator
		l.graph.Servers = append(l.graph.Servers, keeper)
	}
}

// checkPartitions refuses what would go wrong when the job runs once for each partition.
func (l *loader) checkPartitions(first *Node) {
	for _, node := range l.graph.Nodes {
		var needsAll string
		if singleton, ok := node.Component.(cluster.Singleton); ok {
			needsAll = singleton.NeedsAllPartitions()
		}
		switch {
		case node.Role == Source && node.Partitions() != first.Partitions() && reachesOutput(node):
			l.fault(node.entry.name, "%s has %d partitions, and the run of each would read all of %s; give it the same partitions, or a job of its own",
				first.Name, first.Partitions(), node.Name)
		case needsAll != "" && slices.ContainsFunc(node.Sources, func(s *Node) bool { return s.Partitions() > 1 }):
			l.fault(node.entry.name, "%s cannot run once for each partition of %s: %s", node.Name, first.Name, needsAll)
		}
	}
}

// reachesOutput reports whether a node's rows reach an output other than by being looked up, rejects aside.
func reachesOutput(node *Node) bool {
	return slices.ContainsFunc(node.Outputs, func(e *Edge) bool {
		return e.Port != components.RejectPort && e.Kind != Table && (e.To.Role == Sink || reachesOutput(e.To))
	})
}

// Partitions returns how many partitions a source or the coordinator has, or 0 if its broker holds no state.
func (n *Node) Partitions() int { return partitionCount(n.Component) }

func partitionCount(component components.Component) int {
	if coordinator, ok := component.(cluster.Coordinator); ok {
		return coordinator.PartitionCount()
	}
	return 0
}
