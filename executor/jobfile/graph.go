package jobfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Role is the part that a component plays.
type Role string

// The roles.
const (
	Source    Role = "source"
	Transform Role = "transform"
	Step      Role = "step"
	Sink      Role = "sink"
)

// RoleOf returns the role whose methods a component has, or "" for none.
func RoleOf(component components.Component) Role {
	switch component.(type) {
	case components.Source:
		return Source
	case components.Step:
		return Step
	case components.Sink:
		return Sink
	case components.Transform, Querier:
		return Transform
	}
	return ""
}

// Specializer is a component whose role depends on its settings.
type Specializer interface {
	// Specialize is called before Plan, and returns the component that is planned and run.
	Specialize() components.Component
}

// LinkKind says how rows arrive over an edge. See components.Link.
type LinkKind string

// The kinds of link. Rows is that of `from`.
const (
	Rows    LinkKind = ""
	Peer    LinkKind = "peer"
	Table   LinkKind = "table"
	Control LinkKind = "control"
)

// Node is one component of a job.
type Node struct {
	Name, Type string
	Role       Role
	Component  components.Component
	Plan       *components.Plan
	// Delivers is what a source has declared, and Traits what any other component has.
	Delivers   components.Delivers
	Traits     components.Traits
	Connection *Connection
	LogLevel   string
	// StepOf names the query that the node is a step of, unless it is the last, which has that name itself.
	StepOf string
	// Summary has the keys and conditions of a query's step.
	Summary string
	// Was is the name under which the component's state may still be stored.
	Was string
	// Written is the component's settings as the file has them, without layout or comments.
	Written string
	Inputs  []*Edge
	Outputs []*Edge
	// Sources are the inputs whose rows can reach this node, tables and control links aside.
	Sources []*Node
	// Tables are the edges that must have ended before this source is read.
	Tables []*Edge
	// Early says that rows may reach this node before its table is complete, so that it holds them all.
	Early bool
	// Filter is the node whose condition was pushed down to this source, if any.
	Filter *Node

	entry             *entry
	replaced          components.Component // by [Changes.Substitute]
	query             *query
	visiting, visited bool
	followsSink       bool // or is one
}

// Edge carries the rows of one port to one component.
type Edge struct {
	From *Node
	Port string
	To   *Node
	Key  string // the setting that names the port, such as "from"
	Kind LinkKind
	Link *components.Link
	// Cut is set if the rows are made in another process. It is the edge of the job that they would have come by.
	Cut *Edge
	// Order, if not nil, has the port's column for each of the link's, which stand in another order.
	Order []int

	at *yaml.Node
	// step is the name that the link has, if that is a step of the query in From.
	step string
}

// Aside reports whether the rows go to a components.Receiver, and no further.
func (e *Edge) Aside() bool { return e.Kind == Table || e.Kind == Control }

// Port returns one of the node's ports.
func (n *Node) Port(name string) (components.Port, bool) {
	if name == components.RejectPort {
		return components.Port{Name: name, Schema: components.RejectSchema}, true
	}
	for _, port := range n.Plan.Ports {
		if port.Name == name {
			return port, true
		}
	}
	return components.Port{}, false
}

// Reads reports whether any component reads the port.
func (n *Node) Reads(port string) bool {
	return slices.ContainsFunc(n.Outputs, func(e *Edge) bool { return e.Port == port })
}

// PortName spells a port as a link does.
func PortName(component, port string) string {
	return strings.TrimSuffix(component+"."+port, ".")
}

// link is a port's name in the file, before it is resolved.
type link struct {
	Edge
	target string
}

func (l *loader) addLinks(e *entry, node *yaml.Node, key string, kind LinkKind, into *components.Link) {
	if len(items(node)) == 0 {
		l.settingFault(e, node, "%s needs at least one component", key)
	}
	for _, item := range items(node) {
		if target, ok := l.text(e, item); ok {
			e.links = append(e.links, link{Edge{Key: key, Kind: kind, Link: into, at: item}, target})
		}
	}
}

func (l *loader) planGraph(declared []*Node) {
	linked := true
	for _, node := range declared {
		l.readQuery(node)
	}
	for _, node := range declared {
		linked = l.resolveLinks(node) && linked
	}
	for _, node := range declared {
		l.visit(node, nil)
	}
	ordered := l.graph.Nodes
	l.graph.Nodes = nil
	for _, node := range ordered {
		l.linkToSteps(node)
		if node.query != nil {
			l.expandQuery(node)
		}
		l.graph.Nodes = append(l.graph.Nodes, node)
		l.plan(node)
	}
	var plans []*components.Plan
	for _, node := range l.graph.Nodes {
		if node.Role == Source && node.StepOf != "" {
			declared = append(declared, node)
		}
		if !node.entry.broken {
			plans = append(plans, node.Plan)
		}
	}
	for _, node := range l.graph.Nodes {
		if checker, ok := node.Component.(components.CrossChecker); ok && !node.entry.broken {
			checker.CrossCheck(node.Plan, plans)
		}
		if tuner, ok := node.Component.(components.Tuner); ok && !node.entry.broken {
			node.Traits = tuner.Traits()
		}
		if node.Plan != nil {
			l.planFaults(node.entry, node.Plan)
		}
	}
	// A broken link leaves some port unread, and one message is enough.
	if linked && !l.options.Unfinished && !slices.ContainsFunc(declared, lostItsInput) {
		l.checkUnread()
	}
	if len(l.faults) == 0 {
		l.orderSources(declared)
	}
}

func lostItsInput(node *Node) bool {
	return node.entry.broken && node.Role != Source && (node.Plan == nil && len(node.Inputs) == 0 ||
		slices.ContainsFunc(node.Inputs, func(e *Edge) bool {
			if e.From.entry.broken {
				return false
			}
			_, exists := e.From.Port(e.Port)
			return !exists
		}))
}

func (l *loader) resolveLinks(node *Node) bool {
	resolved := true
	for _, link := range node.entry.links {
		name, port, _ := strings.Cut(link.target, ".")
		edge := link.Edge
		edge.From, edge.Port, edge.To = l.nodes[name], port, node
		if edge.From == nil {
			edge.From, edge.step = l.queryWith(name), name
		}
		switch {
		case edge.From == nil:
			others := slices.DeleteFunc(slices.Sorted(maps.Keys(l.nodes)), func(other string) bool { return other == node.Name })
			l.settingFault(node.entry, edge.at, "%v", schema.Unknown("component", name, others))
			resolved = false
		case slices.ContainsFunc(node.Inputs, func(e *Edge) bool {
			return e.From == edge.From && e.Port == port && e.Key == edge.Key && e.step == edge.step
		}):
			l.fault(edge.at, "%s is listed twice, which would repeat its rows", link.target)
		default:
			node.Inputs = append(node.Inputs, &edge)
			edge.From.Outputs = append(edge.From.Outputs, &edge)
		}
	}
	return resolved
}

// visit appends a node after its inputs. The path leads from some reader back to it.
func (l *loader) visit(node *Node, path []string) {
	if node.visited {
		return
	}
	node.visiting, path = true, append(path, node.Name)
	for _, edge := range node.Inputs {
		if edge.From.visiting {
			cycle := slices.Clone(path[slices.Index(path, edge.From.Name):])
			slices.Reverse(cycle)
			advice := ""
			if slices.ContainsFunc(cycle, func(name string) bool { return l.nodes[name].Role == Source }) {
				advice = "; an input cannot steer itself, but it subscribes again whenever it connects, and numbers its subscriptions from 1. " +
					"To act on its status otherwise, send that to a NATS subject and read the commands from there"
			}
			l.settingFault(node.entry, edge.at, "the links form a cycle: %s -> %s%s", edge.From.Name, strings.Join(cycle, " -> "), advice)
			continue
		}
		l.visit(edge.From, path)
	}
	node.visiting, node.visited = false, true
	node.followsSink = node.Role == Sink || slices.ContainsFunc(node.Inputs, func(e *Edge) bool { return e.From.followsSink })
	l.graph.Nodes = append(l.graph.Nodes, node)
}

// plan lets column types flow into a node and has it check itself.
func (l *loader) plan(node *Node) {
	e := node.entry
	settleLinks(node)
	p := l.newPlan(e, node.Component)
	for _, edge := range node.Inputs {
		l.connect(edge)
		for _, source := range edge.From.Sources {
			edge.Link.Sources = appendNew(edge.Link.Sources, source.Name)
			if !edge.Aside() {
				node.Sources = appendNew(node.Sources, source)
			}
		}
		if from := edge.From; !edge.Aside() && from.Plan != nil {
			p.Inputs = append(p.Inputs, from.Plan)
		}
		if edge.Key == "from" {
			p.Input, p.FromSources = edge.Link.Schema, edge.Link.Sources
		}
	}
	if node.Role == Source {
		node.Sources = []*Node{node}
	}
	if e.broken {
		return
	}
	for _, source := range node.Sources {
		p.Sources = append(p.Sources, source.Name)
		if source != node {
			p.Upstream = either(p.Upstream, source.Delivers)
		}
	}
	node.Plan = p
	l.preview(p)
	node.Component.Plan(p)
	p = l.substitute(node)
	if source, ok := node.Component.(components.Source); ok {
		node.Delivers = source.Delivers()
	}
	checkDelivers(node)
	if _, ok := node.Component.(components.Snapshotter); node.Role == Step && p.Upstream.Durable && !ok {
		p.Fault("", "it holds rows that a crash would lose, so it cannot follow a durable stream")
	}
	e.broken = p.Failed()
}

// connect gives an edge's reader the columns of its port.
func (l *loader) connect(edge *Edge) {
	e := edge.To.entry
	name := PortName(edge.From.Name, edge.Port)
	if edge.From.Plan == nil || edge.From.entry.broken && len(edge.From.Plan.Ports) == 0 {
		e.broken = true
		return
	}
	port, ok := edge.From.Port(edge.Port)
	switch first := edge.Link.Schema; {
	case !ok && edge.From.entry.broken:
		e.broken = true
	case !ok:
		valid := []string{PortName(edge.From.Name, components.RejectPort)}
		for _, port := range edge.From.Plan.Ports {
			valid = append(valid, PortName(edge.From.Name, port.Name))
		}
		if edge.Port == components.MainPort {
			l.settingFault(e, edge.at, "%s has no main output; read one of %s", name, strings.Join(valid, ", "))
		} else {
			l.settingFault(e, edge.at, "%v", schema.Unknown("port", name, valid))
		}
	case port.Schema == nil:
		e.broken = true
	case first == nil:
		edge.Link.Schema = port.Schema
	default:
		l.unite(edge, name, port.Schema)
	}
}

// unite adds a further port to a link. It must have the columns of the first, in any order.
func (l *loader) unite(edge *Edge, name string, columns *arrow.Schema) {
	fields := edge.Link.Schema.Fields()
	order := make([]int, len(fields))
	for i, field := range fields {
		at := columns.FieldIndices(field.Name)
		if len(at) == 0 || !arrow.TypeEqual(columns.Field(at[0]).Type, field.Type) || len(fields) != columns.NumFields() {
			l.settingFault(edge.To.entry, edge.at, "%s has the columns %s, but the first link has %s; make them equal with a map",
				name, schema.Describe(columns.Fields()), schema.Describe(edge.Link.Schema.Fields()))
			return
		}
		order[i] = at[0]
		fields[i].Nullable = field.Nullable || columns.Field(at[0]).Nullable
	}
	edge.Link.Schema = schema.Of(fields...)
	if !slices.IsSorted(order) {
		edge.Order = order
	}
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func either(a components.Upstream, b components.Delivers) components.Upstream {
	return components.Upstream{
		Stream:   a.Stream || b.Stream(),
		Endless:  a.Endless || b.Endless(),
		Consumes: a.Consumes || b.Consumes(),
		Durable:  a.Durable || b.Durable(),
	}
}

// checkDelivers refuses a source that promises what it cannot keep.
func checkDelivers(node *Node) {
	_, saves := node.Component.(components.Saver)
	switch p, d := node.Plan, node.Delivers; {
	case node.Role != Source || p.Failed():
	case d.Guarantee < components.Ends || d.Guarantee > components.Replayable:
		p.Fault("", "its Delivers method must give a Guarantee: Ends, AtMostOnce, Acknowledged or Replayable")
	case d.Guarantee == components.Replayable && !saves:
		p.Fault("", "a Replayable source needs a Save method for its position")
	case d.Stop != nil && *d.Stop == (components.Stop{}):
		p.Fault("stop", "stop needs rows, idle, after or drained")
	}
}

func (l *loader) checkUnread() {
	for _, node := range l.graph.Nodes {
		if node.entry.broken {
			continue
		}
		for _, port := range node.Plan.Ports {
			if name := PortName(node.Name, port.Name); port.Unread == components.UnreadIsFault && !node.Reads(port.Name) {
				l.fault(node.entry.name, "nothing reads %s, so its rows would vanish; link an output to it, or {type: discard, from: %s}", name, name)
			}
		}
	}
}
