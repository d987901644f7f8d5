package executor

import (
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/state"
)

// keepsState reports whether the node is a step that is not flushed when the run ends, but goes on in the next.
func (n *node) keepsState() bool {
	inParts := n.step != nil && n.Plan.Upstream.Consumes && !n.streams()
	return n.Traits.KeepsState && (n.journaled() || inParts) && !n.run.job.options.Preview
}

func (n *node) takeSnapshot() (*state.Snapshot, error) {
	snapshot, err := n.run.folder.WriteSnapshot(n.step.(components.Snapshotter).Snapshot)
	if err == nil {
		snapshot.Emitted = n.emitted.Load()
	}
	return snapshot, err
}

func (n *node) restoreSnapshot(snapshot *state.Snapshot) error {
	n.emitted.Store(snapshot.Emitted)
	return named(n.Name, n.run.folder.ReadSnapshot(n.Name, snapshot, n.step.(components.Snapshotter).Restore))
}

// snapshotBeforeFlush stores a step whose flushed rows are provisional. Later steps
// of that kind are stored with it, so that none of them remembers those rows.
func (f *flow) snapshotBeforeFlush(step *node) {
	if !step.Traits.Provisional {
		return
	}
	for _, n := range f.nodes {
		follows := n == step || n.upstream(func(before *node) bool { return before == step })
		if follows && n.Traits.Provisional && n.beforeFlush == nil {
			f.inTurn(n, func(*components.Output) (err error) {
				n.beforeFlush, err = n.takeSnapshot()
				return err
			})
		}
	}
}

// lastSnapshot returns what a step whose input has ended leaves to the next run, which may be nothing.
func (n *node) lastSnapshot() (*state.Snapshot, error) {
	if n.keepsState() {
		return n.takeSnapshot()
	}
	return n.beforeFlush, nil
}

// warnOfMissingTotals tells of running totals that start later than their input did.
func (c *checkpoints) warnOfMissingTotals(n *node) {
	resumes := func(source *node) bool { return c.current.Components[source.Name].Saved != nil }
	if n.Traits.Provisional && c.current.Components[n.Name].Snapshot == nil && slices.ContainsFunc(n.sources, resumes) {
		n.log.Warn("the totals start with this run, and lack the rows that earlier runs have read")
	}
}
