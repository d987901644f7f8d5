package executor

import (
	"context"
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/state"
)

// A table commits before the checkpoint, so after a crash between the two the next run would add its rows again. To
// prevent that, the checkpoint of success is stored beforehand as pending, with a ticket for the table's transaction.
// The next run asks the database about that, and goes on from the pending checkpoint if it has committed.

// transactional is a [components.Publisher] that can find out, in a later run, whether it has published.
type transactional interface {
	components.Publisher
	// Transaction is the same for the sinks that commit together. It is nil if committing the rows again would do no harm.
	Transaction() any
	// Ticket comes before each Publish. It returns nil if Resolve could not tell.
	Ticket(ctx context.Context) ([]byte, error)
	// Resolve comes before Open. It reports false if it cannot tell after all.
	Resolve(ctx context.Context, run *components.Run, ticket []byte) (committed bool, err error)
}

func (n *node) transaction() any {
	if sink, ok := n.Component.(transactional); ok && n.stage == prepared {
		return sink.Transaction()
	}
	return nil
}

// decider returns the sink whose commit is to decide whether the run has succeeded, if any is needed.
// That is only so if the next run would otherwise not do the same work again.
func (r *run) decider() *node {
	consumes := slices.ContainsFunc(r.nodes, func(n *node) bool { return n.Delivers.Consumes() })
	if r.partition != nil || !consumes && r.job.options.turn == "" {
		return nil
	}
	for _, n := range slices.Backward(r.nodes) {
		if n.transaction() != nil {
			return n
		}
	}
	return nil
}

// publishTables is the phase before the checkpoint, and the checkpoint. The deciding transaction goes last.
func (r *run) publishTables(whole bool) error {
	decider := r.decider()
	decides := func(n *node) bool { return decider != nil && n.transaction() == decider.transaction() }
	if err := r.publishEach(func(n *node) bool { return n.phase() == components.BeforeCheckpoint && !decides(n) }); err != nil {
		return err
	}
	success, err := r.checkpoints.success(whole)
	if err != nil {
		return err
	}
	if decider != nil {
		sink := decider.Component.(transactional)
		err := (&backoff{node: decider}).retry(r.ctx, func() error {
			ticket, err := sink.Ticket(r.ctx)
			if err == nil && ticket != nil {
				err = r.checkpoints.intend(&state.Pending{Component: decider.Name, Type: decider.Type, Ticket: ticket, Then: success})
			}
			if err != nil {
				return err
			}
			return sink.Publish(r.ctx)
		})
		if err != nil {
			return named(decider.Name, err)
		}
	}
	if err := r.publishEach(decides); err != nil {
		return err
	}
	return r.checkpoints.commit(success)
}

func (c *checkpoints) intend(pending *state.Pending) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current.Pending = pending
	return c.write()
}

// resolvePending settles whether the last run has succeeded, if it ended at its commit.
func (c *checkpoints) resolvePending() error {
	r, pending := c.run, c.current.Pending
	if pending == nil || r.job.options.Preview {
		return nil
	}
	i := slices.IndexFunc(r.nodes, func(n *node) bool {
		_, resolves := n.Component.(transactional)
		return resolves && n.Name == pending.Component && n.Type == pending.Type
	})
	if i < 0 {
		return fmt.Errorf("the last run ended while the %s %q was committing, and the job no longer has that; run the job once with it or, "+
			"to have those rows come again, run `jobrun state JOB --reset %[2]s`", pending.Type, pending.Component)
	}
	n, committed := r.nodes[i], false
	err := (&backoff{node: n, starting: true}).retry(r.reading, func() (err error) {
		committed, err = n.Component.(transactional).Resolve(r.reading, n.env, pending.Ticket)
		return err
	})
	if err != nil {
		return named(n.Name, err)
	}
	if committed {
		pending.Then.Owner, c.current = c.current.Owner, pending.Then
	}
	c.current.Pending = nil
	return c.write()
}

// announceResets is for the sinks that pass over the rows which they had written before a crash.
func (c *checkpoints) announceResets() {
	wasReset := func(source *node) bool { return slices.Contains(c.current.Reset, source.Name) }
	for _, n := range c.run.nodes {
		if sink, ok := n.Component.(interface{ InputWasReset() }); ok && slices.ContainsFunc(n.sources, wasReset) {
			sink.InputWasReset()
		}
	}
}
