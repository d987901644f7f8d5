package executor

import (
	"github.com/jobrun/jobrun/components"
)

// prepare is the first half of the two-phase commit. Sinks do it in their turn, and sources once all rows are confirmed.
func (n *node) prepare(out *components.Output) error {
	n.stage = prepared
	if publisher, ok := n.Component.(components.Publisher); ok {
		return (&backoff{node: n}).retry(n.run.ctx, func() error { return publisher.Prepare(n.run.ctx, out) })
	}
	return nil
}

// commit makes the run's work take effect. Unless the input was read whole, only what lies behind a stream has prepared.
func (r *run) commit(whole bool) error {
	steps := []func() error{
		func() error { return r.prepareSources(whole) },
		func() error { return r.publishTables(whole) }, // from here on, the run has succeeded
		func() error { return r.publish(components.AfterCheckpoint) },
		func() error { return r.publish(components.AfterSinks) },
		r.checkpoints.end,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) prepareSources(whole bool) error {
	for _, n := range r.nodes {
		if n.source != nil && (whole || n.streams()) && !r.job.options.Preview {
			if err := n.prepare(new(components.Output)); err != nil {
				return named(n.Name, err)
			}
		}
	}
	return nil
}

func (r *run) publish(phase components.Phase) error {
	return r.publishEach(func(n *node) bool { return n.phase() == phase })
}

func (r *run) publishEach(chosen func(*node) bool) error {
	for _, n := range r.nodes {
		if n.stage != prepared || !chosen(n) {
			continue
		}
		if publisher, ok := n.Component.(components.Publisher); ok {
			if err := (&backoff{node: n}).retry(r.ctx, func() error { return publisher.Publish(r.ctx) }); err != nil {
				return named(n.Name, err)
			}
		}
		n.committed.Store(true)
	}
	return nil
}

func (n *node) phase() components.Phase {
	if n.source != nil {
		return components.AfterSinks
	}
	return n.Traits.Publishes
}
