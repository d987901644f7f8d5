package executor

import (
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// release has a transform give the rows that it has held back. Unlike a step's flush, that runs on all executors.
func (f *flow) release(n *node) {
	submit := func(work components.Merge) {
		if f.run.ctx.Err() == nil {
			f.acquireAndSubmit(&task{kind: actionTask, actor: n, action: work})
		}
	}
	await := func() {
		t := &task{kind: actionTask, settled: make(chan struct{})}
		f.acquireAndSubmit(t)
		<-t.settled
	}
	isReloaded := func(table *node) bool {
		return table.receiver != nil && table.inputs[0].Link.Reload > 0 &&
			table.upstream(func(before *node) bool { return before == n })
	}
	err := guard(func() error {
		return n.holder.Release(f.run.ctx, submit, await, !slices.ContainsFunc(f.nodes, isReloaded))
	})
	if err != nil {
		f.run.fail(named(n.Name, err))
	}
}

// awaitsHolder reports whether more rows may come to or from a node although its sources have ended:
// from a transform that holds them back until a table is complete.
func (n *node) awaitsHolder() bool {
	unfinishedTable := func(other *node) bool { return other.Node == n.Node && other.receiver != nil && other.stage == taking }
	return n.holder != nil && slices.ContainsFunc(n.flow.nodes, unfinishedTable) ||
		n.upstream(func(before *node) bool { return before.holder != nil && before.stage == taking })
}

// countPassed counts rows that a source has left out for a join as if the filter before that had passed them on.
func (r *run) countPassed(filter, join *jobfile.Node, rows int) {
	for _, n := range r.nodes {
		switch n.Node {
		case filter:
			n.rowsOut.Add(int64(rows))
		case join:
			n.rowsIn.Add(int64(rows))
		}
	}
}
