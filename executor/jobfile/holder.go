package jobfile

import (
	"context"
	"slices"

	"github.com/jobrun/jobrun/components"
)

// Holder is a transform with a table that can put rows off until its input has ended: because
// the table is not complete yet, or is too large for memory. Until then it costs no turn, as a step would.
type Holder interface {
	// CanHold is asked after any CrossCheck. Unless it is true, the other methods are not called.
	CanHold() bool
	// PlanHolding is told whether rows may come before the table is complete, and which of the component's ports are read.
	PlanHolding(early bool, isRead func(port string) bool)
	// Hold is called before Apply, on all executors at once, and Apply only if it returns false.
	// Tasks are numbered in source order.
	Hold(task int64, batch components.Batch) (held bool, err error)
	// Release is called once the input and the table have ended. Submit has work done on an executor, as a task of the
	// component, and await waits until all tasks so far are settled. Unless last is set, the input will be read again.
	Release(ctx context.Context, submit func(work components.Merge), await func(), last bool) error
}

// Holder returns nil unless the node may hold rows back.
func (n *Node) Holder() Holder {
	if holder, ok := n.Component.(Holder); ok && holder.CanHold() {
		return holder
	}
	return nil
}

// StreamFollower is a component with a table that has another form for a stream in its place.
type StreamFollower interface {
	// OverStream returns the step that is planned and run instead, or nil. That takes the link as a peer.
	OverStream() components.Component
}

// settleLinks makes the other side of a component a table or a peer, as its settings and the sources behind it demand.
func settleLinks(node *Node) {
	isStreamedTable := func(e *Edge) bool {
		return e.Kind == Table && slices.ContainsFunc(e.From.Sources, func(s *Node) bool { return s.Delivers.Stream() })
	}
	if follower, ok := node.Component.(StreamFollower); ok && slices.ContainsFunc(node.Inputs, isStreamedTable) {
		if step := follower.OverStream(); step != nil {
			node.Component, node.Role = step, Step
		}
	}
	_, receives := node.Component.(components.Receiver)
	for _, edge := range node.Inputs {
		switch {
		case edge.Kind == Peer && receives:
			edge.Kind = Table
		case edge.Kind == Table && !receives:
			edge.Kind = Peer
		}
	}
}

// inputsBehind returns the sources that must be read before a node's last row is made, those behind its tables too.
func (n *Node) inputsBehind() (sources []*Node) {
	seen := map[*Node]bool{}
	var search func(*Node)
	search = func(at *Node) {
		if seen[at] {
			return
		}
		seen[at] = true
		for _, edge := range at.Inputs {
			if edge.Kind != Control {
				search(edge.From)
			}
		}
		if at.Role == Source {
			sources = append(sources, at)
		}
	}
	search(n)
	return sources
}

// canPrecede reports whether a table can be read before any row that looks it up, given the orders that are settled.
func canPrecede(table *Edge) bool {
	needed := table.From.inputsBehind()
	for i := 0; i < len(needed); i++ {
		if slices.Contains(table.To.Sources, needed[i]) {
			return false
		}
		for _, earlier := range needed[i].Tables {
			for _, source := range earlier.From.inputsBehind() {
				needed = appendNew(needed, source)
			}
		}
	}
	return true
}
