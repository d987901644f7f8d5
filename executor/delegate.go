package executor

import (
	"context"

	"github.com/jobrun/jobrun/components"
)

// Delegate does a part of a job's work in other processes. Its results come back through the job's sources.
type Delegate interface {
	// Work is called when all components are open, and before any is read. It passes count what the
	// other processes have counted, by component, and gives up if that returns an error.
	Work(ctx context.Context, run *components.Run, count func(map[string]ComponentReport) error) error
	// Close is called when the run ends.
	Close(ctx context.Context) error
}

// Derive returns a job that runs another graph, whose components have been pruned. The delegate may be nil.
func (j *Job) Derive(graph *Graph, delegate Delegate) *Job {
	derived := newJob(graph, j.path, j.options, j.start)
	derived.pruned, derived.delegate = true, delegate
	return derived
}

func (r *run) awaitDelegate() error {
	delegate := r.job.delegate
	if delegate == nil {
		return nil
	}
	const name = "delegate.work" // no component's name has a dot
	r.closeLater("cleaning up", delegate.Close)
	err := delegate.Work(r.reading, r.newEnv(name, r.log), r.addCounts)
	switch {
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	case r.reading.Err() != nil:
		return ErrInterrupted
	}
	return err
}

func (r *run) addCounts(counts map[string]ComponentReport) error {
	for _, n := range r.nodes {
		c := counts[n.Name]
		n.rowsIn.Add(c.RowsIn)
		n.rowsOut.Add(c.RowsOut)
		n.rejected.Add(c.Rejected)
		n.dropped.Add(c.Dropped)
		n.nulled.Add(c.Nulled)
		n.retries.Add(c.Retries)
		n.bytes.Add(c.Bytes)
		if n.source != nil && c.Bytes+c.RowsIn > 0 {
			n.source.gaveInput = true
		}
		n.busy.addSeconds(c.BusySeconds)
		n.serial.addSeconds(c.SerialSeconds)
		if c.LastReject != "" {
			n.lastReject.Store(&c.LastReject)
		}
	}
	return r.checkMaxRejects(false)
}
