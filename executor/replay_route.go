package executor

import (
	"fmt"
	"slices"
	"sort"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/executor/rejectfile"
	"github.com/jobrun/jobrun/schema"
)

// injectedPort is the port by which a source of rejects gives rows straight to the component that rejected them.
const injectedPort = "replayed rows"

// route is the way from the inputs to the component that rejected a message. The outputs and steps beside
// and on that way have had the message, and must not get it again. From the target on, it goes everywhere.
type route struct {
	target *node
	// nodes has the target and those before it, and onward the ports by which each of them leads to it.
	nodes  map[*node]bool
	onward map[*node][]string

	form rejectfile.Form
	link string
}

func newRoute(target *node) *route {
	r := &route{target: target, nodes: map[*node]bool{target: true}, onward: map[*node][]string{}}
	for next := []*node{target}; len(next) > 0; next = next[1:] {
		for _, input := range next[0].inputs {
			if from := input.from; from.step == nil || from.passesOn(input.Port) {
				if !r.nodes[from] {
					next = append(next, from)
				}
				r.nodes[from], r.onward[from] = true, append(r.onward[from], input.Port)
			}
		}
	}
	return r
}

// passesOn reports whether a step gives rows on a port as they came, like a dedupe, so that a replay can go around it.
func (n *node) passesOn(name string) bool {
	port, _ := n.Port(name)
	return !n.Traits.EmitsAtEnd && port.Schema == n.Plan.Input
}

func isRejectLink(link *jobfile.Edge) bool { return link.Port == components.RejectPort }

// wentOnward reports whether a node on the route has sent a row of a unit towards the target.
func (t *task) wentOnward(r *route, n *node, unit int) bool {
	return slices.ContainsFunc(t.visits[n.index].batches, func(emitted components.PortBatch) bool {
		batch := emitted.Batch
		_, found := sort.Find(batch.Len(), func(row int) int { return unit - batch.Unit(row) })
		return found && slices.Contains(r.onward[n], emitted.Port)
	})
}

// divert returns the rows that may take a link. One that leaves the route takes only
// the messages which the mended job now sends there instead of towards the target.
func (t *task) divert(r *route, link edge, to *node, batch components.Batch) components.Batch {
	if r.onward[link.from] == nil || r.nodes[to] && slices.Contains(r.onward[link.from], link.Port) {
		return batch
	}
	return t.keepRows(to, batch, func(row int) bool { return !t.wentOnward(r, link.from, batch.Unit(row)) })
}

func (t *task) keepRows(n *node, batch components.Batch, keep func(row int) bool) components.Batch {
	rows := []int32{}
	for row := range batch.Len() {
		if keep(row) {
			rows = append(rows, int32(row))
		}
	}
	kept := batch.Take(rows, nil)
	t.visits[n.index].owned = append(t.visits[n.index].owned, kept.Record)
	return kept
}

// injected returns the stored rows that a task brings straight to a node.
func (t *task) injected(n *node) (batches []components.Batch) {
	if t.source == nil || t.round > 0 || n.run.replayed == nil {
		return nil
	}
	for _, emitted := range t.visits[t.source.index].batches {
		if emitted.Port == injectedPort && emitted.Batch.Origin.(*replayChunk).route.target == n {
			batches = append(batches, emitted.Batch)
		}
	}
	return batches
}

// admit takes a batch around a step on the route, and leaves the target only the row that it had rejected.
// It reports whether the node has any rows to work on.
func (t *task) admit(c *replayChunk, n *node, batch *components.Batch) bool {
	if onward := c.route.onward[n]; n.step != nil && onward != nil {
		t.collect(n, &components.Output{Batches: []components.PortBatch{{Port: onward[0], Batch: batch.Same()}}})
		return false
	}
	if n != c.route.target || c.route.form == rejectfile.Row {
		return true
	}
	all := *batch
	*batch = t.keepRows(n, all, func(row int) bool {
		reject := c.rejects[all.Unit(row)]
		place, rows := placeInUnit(all, row)
		if max(rows, 1) != max(reject.Rows, 1) {
			c.stay(all.Unit(row), fmt.Sprintf(`its message brings %s %d rows, and the line does not tell which of these was rejected; `+
				`add "row": NUMBER and "rows": %[2]d to it`, n.Name, max(rows, 1)))
			return false
		}
		return rows == 0 || place == reject.Row
	})
	return batch.Len() > 0
}

// keepStored reports whether a node's rejects are stored ones that have failed again, and so stay as they are.
// Those that come after the target are new, since some output may have taken them by then.
func (t *task) keepStored(c *replayChunk, n *node, units []int32, rejects arrow.Record) bool {
	if !c.route.nodes[n] || slices.Contains(c.route.onward[n], components.RejectPort) {
		return false
	}
	for i, unit := range units {
		reason := string(schema.TextsOf(rejects.Column(1)).At(i))
		switch {
		case n == c.route.target:
			c.stay(int(unit), reason)
		case !t.wentOnward(c.route, n, int(unit)): // or else it is another row of the message, with a reject of its own
			c.stay(int(unit), n.Name+": "+reason)
		}
	}
	return true
}
