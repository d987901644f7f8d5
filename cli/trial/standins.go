// Package trial tries a job out without its outputs: `jobrun preview` and `jobrun test`.
package trial

import (
	"context"
	"io"
	"os"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// Capture is a sink that keeps the first rows it gets.
type Capture struct {
	Limit int
	// Full, if set, is called once Limit rows are in.
	Full func()

	mu   sync.Mutex
	rows *schema.RecordBuilder
	seen int
}

// Plan implements [components.Component].
func (c *Capture) Plan(p *components.Plan) { c.rows = schema.NewRecordBuilder(p.Input, 0) }

// Open implements [components.Sink].
func (*Capture) Open(context.Context, *components.Run) error { return nil }

// Close implements [components.Sink].
func (*Capture) Close(context.Context) error { return nil }

// Stage implements [components.Sink].
func (c *Capture) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for row := range max(0, min(batch.Len(), c.Limit-c.seen)) {
			for i, column := range batch.Record.Columns() {
				c.rows.Columns[i].AppendFrom(column, row)
			}
		}
		before := c.seen
		if c.seen += batch.Len(); before < c.Limit && c.seen >= c.Limit && c.Full != nil {
			c.Full()
		}
		return nil
	}}, nil
}

// Record returns the rows, once.
func (c *Capture) Record() arrow.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rows.Finish()
}

// given stands in for a source, with the same ports and with rows written as JSON.
type given struct {
	components.Reader[givenRow]
	planned *components.Plan
	rows    []givenRow
}

func (g *given) Plan(p *components.Plan) {
	for _, port := range g.planned.Ports {
		if port.Name != components.MainPort {
			p.Ports = append(p.Ports, port)
			continue
		}
		newDecoder := func(target components.Target) (components.Decoder, error) {
			return json.NewDecoder(target, json.Options{})
		}
		g.PlanReader(p, &components.Input{Schema: port.Schema}, newDecoder, nil)
	}
}

func (*given) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Ends, AllowEmpty: true}
}

func (*given) Open(context.Context, *components.Run) error { return nil }
func (*given) Close(context.Context) error                 { return nil }

func (g *given) Read(context.Context, components.Limit) (components.Chunk, error) {
	rows := g.rows
	if g.rows = nil; rows == nil {
		return components.Chunk{}, io.EOF
	}
	return g.Chunk(rows), nil
}

type givenRow struct{ text, place string }

func (r givenRow) Body() []byte             { return []byte(r.text) }
func (r givenRow) Place() string            { return r.place }
func (givenRow) AppendID(dst []byte) []byte { return dst }

// loadOnScratch loads a job whose state lives in a folder that cleanUp removes.
func loadOnScratch(path string, options executor.Options) (job *executor.Job, cleanUp func(), err error) {
	if options.StateDir, err = os.MkdirTemp("", "jobrun-trial"); err != nil {
		return nil, nil, err
	}
	cleanUp = func() { _ = os.RemoveAll(options.StateDir) }
	if job, err = executor.Load(path, options); err != nil {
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
func watchAt(graph *executor.Graph, captures map[string]*Capture, source func(*jobfile.Node, *components.Plan) components.Component) (executor.Changes, error) {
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
		return new(Capture)
	}
	return changes, nil
}
