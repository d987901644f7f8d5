package jobfile

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// orderSources puts the sources of each table before those of the rows that look it up.
func (l *loader) orderSources(declared []*Node) {
	for _, node := range l.graph.Nodes {
		if node.Holder() == nil {
			l.awaitTables(node)
		}
	}
	for _, node := range l.graph.Nodes {
		if holder := node.Holder(); holder != nil {
			node.Early = !l.awaitTables(node)
			holder.PlanHolding(node.Early, node.Reads)
		}
	}
	waiting := map[*Node]bool{}
	var place func(source *Node)
	place = func(source *Node) {
		if slices.Contains(l.graph.Sources, source) {
			return
		}
		waiting[source] = true
		for _, table := range source.Tables {
			for _, first := range table.From.inputsBehind() {
				if waiting[first] {
					l.fault(table.at, "%s must be read whole before %s starts, but both depend on the input %s; read it with a second input",
						table.From.Name, table.To.Name, first.Name)
				} else {
					place(first)
				}
			}
		}
		waiting[source] = false
		l.graph.Sources = append(l.graph.Sources, source)
	}
	for _, node := range declared {
		if node.Role == Source {
			place(node)
		}
	}
}

// awaitTables makes a node's sources wait for its tables. It reports false if it leaves that to the node, because they cannot.
func (l *loader) awaitTables(node *Node) (all bool) {
	all = true
	for _, edge := range node.Inputs {
		if edge.Kind != Table {
			continue
		}
		l.checkTable(edge)
		if node.Holder() != nil && !canPrecede(edge) {
			all = false
			continue
		}
		for _, source := range node.Sources {
			source.Tables = append(source.Tables, edge)
		}
	}
	return all
}

func (l *loader) checkTable(edge *Edge) {
	if edge.From.followsSink {
		l.fault(edge.at, "%s needs a link that ends before the run does, which an output's rejects do not", edge.Key)
	}
	for _, source := range edge.From.Sources {
		switch delivers := source.Delivers; {
		case delivers.Endless():
			l.fault(edge.at, "%s needs a link that ends, but %s is endless; give it `stop`, or use a join with `time` or a lookup with `as_of`", edge.Key, source.Name)
		case delivers.Durable() || delivers.Incremental:
			l.fault(edge.at, "%s needs the whole table in every run, but %s gives each row only once", edge.Key, source.Name)
		case edge.Link.Reload > 0 && (delivers.Stream() || feedsMoreThanTables(source, map[*Node]bool{})):
			l.fault(edge.at, "a table that is reloaded needs a file or query of its own, which %s is not", source.Name)
		}
	}
}

// feedsMoreThanTables reports whether reading a node again would repeat rows somewhere, rejects aside.
func feedsMoreThanTables(node *Node, seen map[*Node]bool) bool {
	seen[node] = true
	return slices.ContainsFunc(node.Outputs, func(e *Edge) bool {
		if e.Port == components.RejectPort || e.Kind == Table && e.Link.Reload > 0 {
			return false
		}
		return e.Aside() || e.To.Role == Sink && e.To.Type != "discard" || len(e.To.Sources) > len(node.Sources) ||
			!seen[e.To] && feedsMoreThanTables(e.To, seen)
	})
}

// planOrderKey hands the job's order key to each source that has its columns. The others keep their whole order.
func (l *loader) planOrderKey() {
	if l.graph.Order.Key == nil || len(l.faults) > 0 {
		return
	}
	var trial *components.Plan
	fits := false
	for _, source := range l.graph.Sources {
		port, ok := source.Port(components.MainPort)
		key := *l.graph.Order.Key
		trial = &components.Plan{Name: "order", Job: l.job}
		if ok && key.Compile(trial, port.Schema) {
			fits = true
			if source.Delivers.OrderKey == nil {
				source.Delivers.OrderKey = &key
			}
		}
	}
	if !fits && l.graph.Subjob == nil { // the key may be meant for another subjob
		l.planFaults(&entry{}, trial)
	}
}
