// Package trial tries a job out without its outputs: `jobrun preview` and `jobrun test`.
package trial

import (
	"context"
	"io"
	"os"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

// given stands in for a source, with the same ports and with rows written as JSON.
type given struct {
	substitute.Empty
	substitute.JSONReader
	planned *components.Plan
	rows    [][]byte
}

func (g *given) Plan(p *components.Plan) {
	for _, port := range g.planned.Ports {
		if port.Name == components.MainPort {
			g.PlanRows(p, port.Schema)
		} else {
			p.Ports = append(p.Ports, port)
		}
	}
}

func (g *given) Read(context.Context, components.Limit) (components.Chunk, error) {
	rows := g.rows
	if rows == nil {
		return components.Chunk{}, io.EOF
	}
	g.rows = nil
	return g.Rows("given row", 1, rows), nil
}

// loadOnScratch loads a job whose state lives in a folder that cleanUp removes.
func loadOnScratch(path string, options executor.Options) (job *executor.Job, cleanUp func(), err error) {
	options.StateDir, err = os.MkdirTemp("", "jobrun-trial")
	if err != nil {
		return nil, nil, err
	}
	cleanUp = func() { _ = os.RemoveAll(options.StateDir) }
	job, err = executor.Load(path, options)
	if err != nil {
		cleanUp()
	}
	return job, cleanUp, err
}

// points lists the places at which rows can be watched: what a sink is given, and every port.
func points(graph *executor.Graph) (names []string, nodes map[string]*jobfile.Node) {
	nodes = map[string]*jobfile.Node{}
	for _, node := range graph.Nodes {
		own := []string{jobfile.PortName(node.Name, components.RejectPort)}
		if node.Role == jobfile.Sink {
			own = append(own, node.Name)
		}
		for _, port := range node.Plan.Ports {
			own = append(own, jobfile.PortName(node.Name, port.Name))
		}
		for _, name := range own {
			names, nodes[name] = append(names, name), node
		}
	}
	return names, nodes
}

// watchAt changes a job so that its sinks write nothing and the captures get the rows at their points.
// Source may return a stand-in for a source.
func watchAt(graph *executor.Graph, captures map[string]*substitute.Capture, source func(*jobfile.Node, *components.Plan) components.Component) (executor.Changes, error) {
	names, nodes := points(graph)
	changes := executor.Changes{Preview: true}
	for point, capture := range captures {
		switch node := nodes[point]; {
		case node == nil:
			return changes, schema.Unknown("component or port", point, names)
		case node.Role != jobfile.Sink || node.Name != point:
			changes.Attach = append(changes.Attach, executor.Attached{Name: "rows of " + point, From: point, Sink: capture})
		}
	}
	changes.Substitute = func(p *components.Plan) components.Component {
		switch node := nodes[jobfile.PortName(p.Name, components.RejectPort)]; {
		case node == nil:
			return nil
		case node.Role == jobfile.Source:
			return source(node, p)
		case node.Role != jobfile.Sink:
			return nil
		case captures[p.Name] != nil:
			return captures[p.Name]
		}
		return new(substitute.Capture)
	}
	return changes, nil
}
