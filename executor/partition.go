package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/executor/supervisor"
	"github.com/jobrun/jobrun/internal/state"
)

// copies is the part of a run that stands above its partitions. Such a run reads nothing itself.
type copies struct {
	supervisor.Supervisor
	run *run

	mu      sync.Mutex // guards the rest against reports
	running map[int]*run
	past    Report
}

// partition is this process's turn at one partition: an ordinary run whose state is on the broker.
type partition struct {
	*copies
	number int
	own    *run
}

// supervise takes the place of run.execute.
func (c *copies) supervise() error {
	r := c.run
	if err := r.findState(); err != nil {
		return err
	}
	store, err := r.openStore(true)
	if err != nil {
		return r.notOpened(err)
	}
	folder, place, err := r.folder.ID(store.String())
	if err != nil {
		return err
	} else if place != store.String() {
		return fmt.Errorf("earlier runs kept this job's state in %s, and this one would use %s; undo the change or, %s",
			place, store, state.ResetAdvice)
	}
	if err := c.compareWithLeaders(store); err != nil {
		return err
	}
	if r.replayed != nil { // it would stand by for ever, or take their partitions
		if err := r.awaitNoCopies(store); err != nil {
			return err
		}
	}
	c.ID, c.Folder, c.Store, c.Log, c.Start = r.id, folder, store, r.log, c.newPartition
	c.Lease, c.Endless, c.Stop = r.graph.TakeoverAfter, r.endless, r.graph.Coordinator.Delivers.Stop
	// A step that empties itself when its run stops would give a part of its result.
	c.Movable = !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.journaled() && !n.keepsState() })
	retry := backoff{node: r.coordinator()}
	c.Retry = func(fault error, longest time.Duration) error {
		if fault == nil {
			retry.succeeded()
			return nil
		}
		retry.delay = min(retry.delay, longest/2)
		return named(retry.node.Name, retry.wait(r.ctx, fault))
	}
	return c.Work(r.ctx, r.reading, r.fail)
}

// newPartition loads the job again, since a component serves only one run.
func (c *copies) newPartition(number int) (supervisor.Run, error) {
	parent := c.run
	options := parent.job.options
	options.Text, options.At = parent.graph.Text, parent.job.start
	if options.Log != nil && c.Partitions > 1 {
		options.Log = options.Log.With("partition", number)
	}
	job, err := Load(parent.job.path, options)
	if err != nil {
		return nil, err
	}
	job.graph.Timeout = 0 // the process has one for all
	for _, source := range job.graph.Sources {
		if owner, ok := source.Component.(cluster.Owner); ok && (c.Partitions == 1 || source.Partitions() == c.Partitions) {
			owner.Own(number)
		}
	}
	for _, node := range job.graph.Nodes {
		if portable, ok := node.Component.(cluster.Portable); ok {
			portable.SaveWhole()
		}
	}
	r := newRun(parent.ctx, job, options.StateDir)
	r.copies, r.partition, r.folder = nil, &partition{c, number, r}, parent.folder.Partition(number)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Partitions == 1 && c.past.Components == nil {
		r.id = parent.id
		for _, n := range r.nodes {
			n.env.ID = parent.id
		}
	}
	c.running[number] = r
	return r.partition, nil
}

func (c *copies) runs() []*run {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.running))
}

func (p *partition) ToEnd() error {
	defer p.own.fail(nil)
	err := p.own.watch()
	if errors.Is(context.Cause(p.own.ctx), supervisor.ErrTakenOver) {
		return supervisor.ErrTakenOver
	}
	return err
}

func (p *partition) Stop() { p.own.job.Stop() }

func (p *partition) Abort(cause error) { p.own.fail(cause) }

func (p *partition) Retire(lost bool) {
	for _, n := range p.own.nodes {
		if lost && n.Delivers.Stream() && !n.Delivers.Durable() {
			n.env.Dropped(1, "another copy took over, and no durable keeps the messages that this one held")
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.running, p.number)
	p.past.add(p.own.report().ended(lost))
}

// awaitLease holds a sink or a new subscription back while another copy might lead the partition, as after a long pause.
func (r *run) awaitLease() error {
	if r.partition == nil {
		return nil
	}
	for r.partition.Lapsed() && r.ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return context.Cause(r.ctx)
}

// What most sinks save is about files on one machine. When a partition passes to another state
// folder, those values are kept for the folder that they belong to.

func (n *node) savesForFolder() bool {
	_, portable := n.Component.(cluster.Portable)
	return n.sink != nil && !portable
}

// offerOwnValues gives the sinks what they last saved in this folder.
func (c *checkpoints) offerOwnValues() {
	p := c.run.partition
	if p == nil || c.current.Holder == p.Folder {
		return
	}
	for _, n := range c.run.nodes {
		if n.savesForFolder() {
			n.env.Saved, n.env.Superseded = c.current.Unclaimed[p.Folder][n.Name], true
		}
	}
}

// changeHands is called once the sinks have used those values.
func (c *checkpoints) changeHands() {
	p, current := c.run.partition, c.current
	if p == nil || current.Holder == p.Folder {
		return
	}
	theirs := state.Values{}
	for _, n := range c.run.nodes {
		if stored, ok := current.Components[n.Name]; ok && n.savesForFolder() {
			theirs[n.Name] = stored.Saved
			delete(current.Components, n.Name)
		}
	}
	if len(theirs) > 0 && !current.Finished {
		if current.Unclaimed == nil {
			current.Unclaimed = map[string]state.Values{}
		}
		current.Unclaimed[current.Holder] = theirs
	}
	delete(current.Unclaimed, p.Folder)
	current.Holder = p.Folder
}
