package spark

import (
	"context"
	"io"
	"slices"
	"strconv"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/jobfile"
)

// keepOnly rewires the graph so that only the given nodes work, and take their cut links from feeds,
// which it returns by the name of their source. The other nodes stay without rows, so that the report
// has them, and the executor knows which rejects are read and when a table is complete.
func (p *plan) keepOnly(runs map[*jobfile.Node]bool) map[string]*feed {
	for _, c := range p.channelsTo(runs) {
		var edges []*jobfile.Edge
		for _, source := range c.edge.From.Sources {
			edge := *c.edge
			edge.From, edge.Port = source, c.port()
			edges = append(edges, &edge)
		}
		at := slices.Index(c.edge.To.Inputs, c.edge)
		c.edge.To.Inputs = slices.Replace(c.edge.To.Inputs, at, at+1, edges...)
		for _, source := range p.graph.Sources {
			if slices.Contains(source.Tables, c.edge) {
				source.Tables = append(source.Tables, edges...)
			}
		}
	}
	feeds := map[string]*feed{}
	for _, n := range p.graph.Nodes {
		if runs[n] {
			continue
		}
		if n.Role == jobfile.Source {
			feeds[n.Name] = &feed{plan: p}
			n.Component, n.Plan.OrderKey, n.Plan.Stop = feeds[n.Name], nil, nil
		} else {
			n.Component, n.Plan = inert{}, &components.Plan{Name: n.Name, Ports: n.Plan.Ports}
		}
		n.Connection = nil
	}
	return feeds
}

// port names the port of a feed by which the channel's rows come.
func (c *channel) port() string { return "channel " + strconv.Itoa(c.number) }

// attach adds a sink for the rows of a port.
func attach(graph *jobfile.Graph, name string, from *jobfile.Node, port string, sink components.Sink) {
	n := &jobfile.Node{Name: name, Role: jobfile.Sink, Component: sink, Plan: &components.Plan{Name: name}}
	edge := &jobfile.Edge{From: from, Port: port, To: n, Key: "from", Link: new(components.Link)}
	n.Inputs, from.Outputs, graph.Nodes = []*jobfile.Edge{edge}, append(from.Outputs, edge), append(graph.Nodes, n)
}

// dropUnusedServers spares a process the connections of components that run in another.
func dropUnusedServers(graph *jobfile.Graph) {
	graph.Servers = slices.DeleteFunc(graph.Servers, func(server *jobfile.Connection) bool {
		return !slices.ContainsFunc(graph.Nodes, func(n *jobfile.Node) bool { return n.Connection == server })
	})
}

// inert stands for a component that does not run in this process. It drops what it is given.
type inert struct{ ports []components.Port }

func (i inert) Plan(p *components.Plan)                                         { p.Ports = i.ports }
func (inert) Apply(context.Context, components.Batch, *components.Output) error { return nil }
func (inert) Receive(context.Context, components.Batch) error                   { return nil }
func (inert) Received(context.Context) error                                    { return nil }

// inertSource is a source without rows.
type inertSource struct{ ports []components.Port }

// Plan allows it to be empty, since that says nothing about the input for which it stands.
func (i inertSource) Plan(p *components.Plan) { p.Ports, p.AllowEmpty = i.ports, true }

func (inertSource) Open(context.Context, *components.Run) error { return nil }
func (inertSource) Close(context.Context) error                 { return nil }

func (inertSource) Read(context.Context, components.Limit) (components.Chunk, error) {
	return components.Chunk{}, io.EOF
}

// inertSink has the methods of a sink with nothing to set up.
type inertSink struct{}

func (inertSink) Plan(*components.Plan)                       {}
func (inertSink) Open(context.Context, *components.Run) error { return nil }
func (inertSink) Close(context.Context) error                 { return nil }
