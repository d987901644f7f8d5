package spark

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// component returns what runs for a node, which may wrap the job's own component.
func (p *plan) component(n *jobfile.Node) components.Component {
	return cmp.Or(p.wrapped[n], n.Component)
}

// part is the graph that one process runs.
type part struct {
	*jobfile.Graph
	// nodes has the copy of each node of the job, and feeds those that stand for its sources, by name.
	nodes map[*jobfile.Node]*jobfile.Node
	feeds map[string]*feed
}

// newPart builds a graph in which only the given nodes work, and take their cut links from feeds. The others
// stay without rows, so that the report has them, and the executor knows which rejects are read and when a table is complete.
func (p *plan) newPart(runs map[*jobfile.Node]bool) *part {
	g := &part{Graph: new(*p.graph), nodes: map[*jobfile.Node]*jobfile.Node{}, feeds: map[string]*feed{}}
	g.Nodes, g.Sources = nil, nil
	for _, n := range p.graph.Nodes {
		copied := *n
		copied.Component, copied.Inputs, copied.Outputs, copied.Tables = p.component(n), nil, nil, nil
		switch {
		case runs[n]:
		case n.Role == jobfile.Source:
			g.feeds[n.Name] = &feed{plan: p}
			copied.Component, copied.Connection, copied.Delivers.OrderKey = g.feeds[n.Name], nil, nil
			// Only the driver, which has the counts of all tasks, can tell a blank file.
			feedsOutput := func(other *jobfile.Node) bool {
				return runs[other] && other.Role == jobfile.Sink && slices.Contains(other.Sources, n)
			}
			if !slices.ContainsFunc(p.graph.Nodes, feedsOutput) && (n.Connection != nil || !maps.Equal(runs, p.onDriver)) {
				copied.Delivers.AllowEmpty = true
			}
		default:
			copied.Component, copied.Connection, copied.Traits = inert{}, nil, components.Traits{}
			copied.Plan = &components.Plan{Name: n.Name, Ports: n.Plan.Ports}
		}
		g.nodes[n], g.Nodes = &copied, append(g.Nodes, &copied)
	}
	for _, source := range p.graph.Sources {
		g.Sources = append(g.Sources, g.nodes[source])
	}
	cut := map[*jobfile.Edge]*channel{}
	for _, c := range p.channelsTo(runs) {
		cut[c.edge] = c
	}
	for _, n := range p.graph.Nodes {
		for _, edge := range n.Inputs {
			g.link(edge, cut[edge], p.graph.Sources)
		}
	}
	return g
}

// link copies an edge. If it is cut, its rows come from the feeds of the sources behind it.
func (g *part) link(edge *jobfile.Edge, cut *channel, sources []*jobfile.Node) {
	copied := *edge
	copied.From, copied.To = g.nodes[edge.From], g.nodes[edge.To]
	copied.From.Outputs = append(copied.From.Outputs, &copied)
	inputs := []*jobfile.Edge{&copied}
	if cut != nil {
		inputs = nil
		for _, source := range edge.From.Sources {
			fed := copied
			fed.From, fed.Port, fed.Cut = g.nodes[source], cut.port(), &copied
			fed.Order = nil // the writer has had the columns in the order of the link
			inputs = append(inputs, &fed)
		}
	}
	copied.To.Inputs = append(copied.To.Inputs, inputs...)
	for _, source := range sources {
		if slices.Contains(source.Tables, edge) {
			g.nodes[source].Tables = append(g.nodes[source].Tables, inputs...)
		}
	}
}

// port names the port of a feed by which the channel's rows come.
func (c *channel) port() string { return "channel " + strconv.Itoa(c.number) }

// attach adds a sink for the rows that enter an edge of the job.
func (g *part) attach(name string, at *jobfile.Edge, sink components.Sink) {
	n := &jobfile.Node{Name: name, Role: jobfile.Sink, Component: sink, Plan: &components.Plan{Name: name}}
	edge := &jobfile.Edge{From: g.nodes[at.From], Port: at.Port, To: n, Key: "from", Link: new(components.Link), Order: at.Order}
	n.Inputs, edge.From.Outputs, g.Nodes = []*jobfile.Edge{edge}, append(edge.From.Outputs, edge), append(g.Nodes, n)
}

// dropUnusedServers spares a process the connections of components that run in another.
func (g *part) dropUnusedServers() {
	g.Servers = slices.DeleteFunc(slices.Clone(g.Servers), func(server *jobfile.Connection) bool {
		return !slices.ContainsFunc(g.Nodes, func(n *jobfile.Node) bool { return n.Connection == server })
	})
}

// inert stands for a component that does not run in this process. It drops what it is given.
type inert struct{ substitute.Base }

func (inert) Apply(context.Context, components.Batch, *components.Output) error { return nil }
func (inert) Receive(context.Context, components.Batch) error                   { return nil }
func (inert) Received(context.Context) error                                    { return nil }
