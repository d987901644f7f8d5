package executor

import (
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
)

// node is a component in a running job. A component that takes a table or control link
// has a second node that receives it, so that those rows keep their own order.
type node struct {
	*jobfile.Node
	counts
	run    *run
	flow   *flow
	index  int // in flow.nodes and task.visits
	log    *slog.Logger
	server *server
	// env is what the component gets when it opens.
	env *components.Run

	// Exactly one of these is set.
	source    *source
	transform components.Transform
	step      components.Step
	sink      components.Sink
	receiver  components.Receiver
	// holder is the transform, if that may hold rows back.
	holder jobfile.Holder

	inputs  []edge
	readers []*node // one for each edge that leaves
	// A task visits the node once it has left those in waitsFor, and then goes on to those in next.
	// They are the inputs and readers, and the outputs that orderLoads has lined up.
	waitsFor, next []*node
	// An output to a database prepares once loadsAfter has, and then closes loaded.
	loadsAfter *node
	loaded     chan struct{}
	// sources are those whose rows can reach this node.
	sources []*node
	// turn puts the tasks of a step, sink or receiver back in order.
	turn *sequencer
	// lanes lets a sink's commits overlap. It is nil where they may not.
	lanes *lanes

	// beforeFlush is the state that a step with provisional rows leaves to the next run.
	beforeFlush *state.Snapshot
	// emitted counts the rows that a step has made.
	emitted   atomic.Int64
	lastFault atomic.Pointer[error]
	stage     stage
	// received is closed once a receiver has had all of its link for the first time.
	received chan struct{}
}

// stage says how far a node is on the way to the end of the run. Until the flows have finished, flow.finishing guards it.
type stage int

const (
	taking   stage = iota // more input may come
	finished              // it has been told that its input has ended
	prepared              // a sink or source is ready to publish
)

type edge struct {
	*jobfile.Edge
	from *node
}

// buildNodes makes the nodes, and groups those that are linked into flows.
func (r *run) buildNodes() {
	nodes := map[*jobfile.Node]*node{}
	var all []*node
	for _, declared := range r.graph.Nodes {
		n := r.newNode(declared)
		nodes[declared] = n
		receivers := map[string]*node{}
		for _, input := range declared.Inputs {
			to := n
			if input.Aside() {
				to = receivers[input.Key]
				if to == nil {
					to = &node{Node: declared, run: r, log: n.log, receiver: declared.Component.(components.Receiver), received: make(chan struct{})}
					receivers[input.Key], all = to, append(all, to)
				}
			}
			from := nodes[input.From]
			to.inputs, from.readers = append(to.inputs, edge{input, from}), append(from.readers, to)
			to.waitsFor, from.next = append(to.waitsFor, from), append(from.next, to)
			for _, source := range from.sources {
				if !slices.Contains(to.sources, source) {
					to.sources = append(to.sources, source)
				}
			}
		}
		r.nodes, all = append(r.nodes, n), append(all, n)
	}
	flows := map[*jobfile.Node]*flow{}
	for _, n := range all {
		if flows[n.Node] == nil {
			r.flows = append(r.flows, &flow{run: r})
			spread(flows, n.Node, r.flows[len(r.flows)-1])
		}
		n.flow = flows[n.Node]
		n.index, n.flow.nodes = len(n.flow.nodes), append(n.flow.nodes, n)
	}
	for _, source := range r.graph.Sources {
		flows[source].sources = append(flows[source].sources, nodes[source])
	}
	r.orderLoads()
}

// spread assigns a flow to everything that is linked with a component.
func spread(flows map[*jobfile.Node]*flow, declared *jobfile.Node, f *flow) {
	if flows[declared] != nil {
		return
	}
	flows[declared] = f
	for _, link := range slices.Concat(declared.Inputs, declared.Outputs) {
		spread(flows, link.From, f)
		spread(flows, link.To, f)
	}
}

func (r *run) newNode(declared *jobfile.Node) *node {
	n := &node{Node: declared, run: r, log: r.logger(declared.LogLevel).With("component", declared.Name)}
	switch jobfile.RoleOf(declared.Component) {
	case jobfile.Source:
		n.source, n.sources = &source{Source: declared.Component.(components.Source), node: n}, []*node{n}
	case jobfile.Step:
		n.step = declared.Component.(components.Step)
	case jobfile.Sink:
		n.sink = declared.Component.(components.Sink)
	case jobfile.Transform:
		n.transform, n.holder = declared.Component.(components.Transform), declared.Holder()
	}
	if i := slices.IndexFunc(r.servers, func(s *server) bool { return s.Connection == declared.Connection }); i >= 0 {
		n.server = r.servers[i]
	}
	n.env = r.newEnv(declared.Name, n.log)
	n.env.Epoch = func() (string, error) { return r.checkpoints.epoch(n.resumes()) }
	logDrop := n.env.Dropped
	n.env.Dropped = func(messages int64, reason string) {
		n.dropped.Add(messages)
		logDrop(messages, reason)
	}
	n.env.Expect = func(bytes, rows int64) {
		n.expectedBytes.Store(bytes)
		n.expectedRows.Store(rows)
	}
	n.env.Lag, n.env.RejectsFail = n.lag.Store, !n.streams() && !n.Reads(components.RejectPort)
	if n.server != nil {
		n.env.Borrow, n.env.Hold = n.server.lend, n.server.hold
	}
	if n.server != nil && n.transform != nil {
		n.env.Borrow = n.server.lendInTurn
	}
	return n
}

// streams reports whether the node is a stream or lies behind one.
func (n *node) streams() bool { return n.Delivers.Stream() || n.Plan.Upstream.Stream }

// journaled reports whether the node is a step whose input must be on disk before it is acknowledged.
func (n *node) journaled() bool { return n.step != nil && n.Plan.Upstream.Durable }

// resumes reports whether each run goes on where the last one stopped, so that a row comes to the node twice only by a fault.
func (n *node) resumes() bool {
	return !n.upstream(func(before *node) bool {
		return before.source != nil && !before.Delivers.Durable() || before.step != nil && !before.keepsState()
	})
}

// upstream reports whether any node that feeds this one, however indirectly, passes the test.
func (n *node) upstream(test func(*node) bool) bool {
	seen := map[*node]bool{}
	var search func(*node) bool
	search = func(at *node) bool {
		return slices.ContainsFunc(at.inputs, func(e edge) bool {
			if seen[e.from] {
				return false
			}
			seen[e.from] = true
			return test(e.from) || search(e.from)
		})
	}
	return search(n)
}
