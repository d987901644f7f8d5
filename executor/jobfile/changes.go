package jobfile

import (
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
)

// Changes put other components into a job than its file names.
type Changes struct {
	// Substitute sees each component once it is planned, inputs first. If it returns another,
	// that is planned in its place, without a connection, and must declare the ports that are read.
	Substitute func(planned *components.Plan) components.Component
	Attach     []Attached
	// Preview makes sources leave no trace: they acknowledge, move and remember nothing, and take no commands.
	Preview bool
	// Offline passes over what is wrong or missing in connections, none of which may then be used.
	Offline bool
	// NoServers keeps sources from asking a server for their columns, as Offline does too.
	NoServers bool
	// Surroundings, if set, lets several processes load the same job.
	Surroundings *Surroundings
}

// Previewer is a source that would disturb others by reading, even with nothing acknowledged.
// For a preview, Preview is called before Plan to give up any durable, group or client id.
// It returns the keys that then count as not given.
type Previewer interface {
	Preview() (dropped []string)
}

// Attached is a further sink.
type Attached struct {
	Name string
	// From is a link, such as "orders" or "orders.reject".
	From string
	Sink components.Sink
}

func (l *loader) attach(root *yaml.Node) []*Node {
	var nodes []*Node
	for _, attached := range l.options.Attach {
		at := &yaml.Node{Kind: yaml.ScalarNode, Value: attached.Name, Line: root.Line, Column: root.Column}
		e := &entry{name: at, settings: at, links: []link{{Edge{Key: "from", Link: new(components.Link), at: at}, attached.From}}}
		nodes = append(nodes, &Node{Name: attached.Name, Type: "attached", Role: Sink, Component: attached.Sink, entry: e})
	}
	return nodes
}

func (l *loader) preview(p *components.Plan) {
	if previewer, ok := p.Component.(Previewer); ok && l.options.Preview {
		dropped, given := previewer.Preview(), p.Given
		p.Given = func(key string) bool { return given(key) && !slices.Contains(dropped, key) }
	}
}

// substitute returns the plan that counts for a node.
func (l *loader) substitute(node *Node) *components.Plan {
	planned := node.Plan
	if l.options.Substitute == nil || planned.Failed() || node.StepOf != "" && node.Role == Source {
		return planned
	}
	other := l.options.Substitute(planned)
	if other == nil {
		return planned
	}
	p := l.newPlan(node.entry, other)
	p.Input, p.Inputs, p.Upstream = planned.Input, planned.Inputs, planned.Upstream
	p.Sources, p.FromSources = planned.Sources, planned.FromSources
	node.replaced = node.Component
	node.Component, node.Role, node.Plan, node.Connection = other, RoleOf(other), p, nil
	if _, receives := other.(components.Receiver); !receives {
		for _, edge := range node.Inputs {
			edge.From.Outputs = slices.DeleteFunc(edge.From.Outputs, func(e *Edge) bool { return e == edge && e.Aside() })
		}
		node.Inputs = slices.DeleteFunc(node.Inputs, (*Edge).Aside)
	}
	other.Plan(p)
	return p
}
