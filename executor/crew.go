package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/internal/roster"
	"github.com/jobrun/jobrun/internal/state"
)

const (
	rosterLog = "roster"
	// beatsPerLease sets how often a process writes to the roster, and so how soon it learns of a change.
	beatsPerLease = 10
)

// crew is this process's part among the copies of a job. It keeps its entry in
// the roster alive, and starts and stops a run for each partition that it owns.
type crew struct {
	run        *run
	partitions int
	// leaseEnd is the time, since the run started, until which no other copy can have taken over.
	leaseEnd atomic.Int64

	// These are set before the first partition starts.
	ledger cluster.Store
	folder string
	// working ends when the process is to take no more partitions, and stop those it has.
	working context.Context
	leave   context.CancelFunc

	// The goroutine of work owns these.
	self     roster.Member
	listed   bool
	watch    roster.Watch
	ended    chan *partition
	freed    []int // ended, and still this process's in the roster
	lastBusy time.Time

	mu      sync.Mutex // guards the rest against reports
	running map[int]*partition
	past    Report
	standby bool
}

func newCrew(r *run) *crew {
	partitions := r.graph.Coordinator.Partitions()
	return &crew{run: r, partitions: partitions, running: map[int]*partition{}, ended: make(chan *partition, partitions)}
}

// coordinator returns the source whose broker holds the state, or a node for the connection that does.
func (r *run) coordinator() *node {
	if at := slices.IndexFunc(r.nodes, func(n *node) bool { return n.Node == r.graph.Coordinator }); at >= 0 {
		return r.nodes[at]
	}
	return r.newNode(r.graph.Coordinator)
}

// openLedger returns nil if there is none and it is not to be created.
func (r *run) openLedger(create bool) (ledger cluster.Store, err error) {
	n := r.coordinator()
	if err := r.openServer(r.reading, n.server); err != nil {
		return nil, named("connection "+n.server.Name, err)
	}
	err = (&backoff{node: n, starting: true}).retry(r.reading, func() (err error) {
		ledger, err = n.Component.(cluster.Coordinator).OpenStore(r.reading, create)
		return err
	})
	if ledger != nil {
		r.closeLater(n.Name, func(context.Context) error { return ledger.Close() })
	}
	return ledger, named(n.Name, err)
}

// findState refuses to pass over state that a run left in the other place, and fetches that of a partition.
func (r *run) findState() error {
	switch {
	case r.partition != nil:
		return r.partition.claim()
	case r.crew == nil && r.folder.HasID():
		return fmt.Errorf("earlier runs kept this job's state on the broker, and this one would not; undo the change or, %s", state.ResetAdvice)
	case r.crew == nil:
		return nil
	}
	local, err := r.folder.ReadCheckpoint()
	if err == nil && (!local.Finished || slices.ContainsFunc(slices.Collect(maps.Values(local.Components)), func(c state.Component) bool { return c.Snapshot != nil })) {
		return fmt.Errorf("%s holds state of this job, which now keeps it on the broker; undo the change or, %s", r.folder.Dir, state.ResetAdvice)
	}
	return err
}

// work takes the place of run.execute.
func (c *crew) work() (err error) {
	r := c.run
	if err := r.findState(); err != nil {
		return err
	}
	if c.ledger, err = r.openLedger(true); err != nil {
		return r.notOpened(err)
	}
	var place string
	if c.folder, place, err = r.folder.ID(c.ledger.String()); err != nil {
		return err
	} else if place != c.ledger.String() {
		return fmt.Errorf("earlier runs kept this job's state in %s, and this one would use %s; undo the change or, %s", place, c.ledger, state.ResetAdvice)
	}
	c.working, c.leave = context.WithCancel(r.reading)
	defer c.leave()
	c.self.Lease, c.lastBusy = r.graph.TakeoverAfter, time.Now()
	pause, stopping := c.self.Lease/beatsPerLease, c.working.Done()
	for retry := (backoff{node: r.coordinator()}); ; {
		c.self.Leaving = c.working.Err() != nil || len(c.self.Done) == c.partitions
		over := c.self.Leaving && len(c.running) == 0
		switch err := c.beat(over); {
		case over:
			return c.outcome()
		case err == nil:
			retry.succeeded()
		default:
			c.watch = roster.Watch{} // the others may have been as unable to write
			retry.delay = min(retry.delay, pause/2)
			if err := retry.wait(r.ctx, err); err != nil {
				r.fail(named(retry.node.Name, err))
			} else if len(c.ended) == 0 {
				continue
			}
		}
		select {
		case p := <-c.ended:
			for c.retire(p); len(c.ended) > 0; {
				c.retire(<-c.ended)
			}
		case <-stopping:
			stopping = nil
		case <-time.After(pause):
		}
	}
}

func (c *crew) outcome() error {
	switch r := c.run; {
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	case !r.endless && r.reading.Err() != nil && len(c.self.Done) < c.partitions:
		return ErrInterrupted
	}
	return nil
}

// readRoster returns the roster with its sequence.
func readRoster(ctx context.Context, ledger cluster.Store, partitions int) (*roster.Roster, uint64, error) {
	list := roster.New(partitions)
	sequence, text, err := ledger.Last(ctx, rosterLog)
	if err == nil && sequence > 0 {
		if err = json.Unmarshal(text, list); err != nil {
			err = fmt.Errorf("the roster in %s is damaged (%w); %s", ledger, err, state.ResetAdvice)
		}
	}
	return list, sequence, err
}

// beat renews this process's entry, or takes it out, and then does what the roster says.
func (c *crew) beat(last bool) error {
	r := c.run
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), min(max(c.self.Lease/3, time.Second), closeTimeout))
	defer cancel()
	for {
		began := time.Now()
		list, sequence, err := readRoster(ctx, c.ledger, c.partitions)
		if err != nil {
			return err
		} else if len(list.Owners) != c.partitions {
			return fmt.Errorf("%s holds the state of %d partitions, and the job now has %d; undo the change or, %s", c.ledger, len(list.Owners), c.partitions, state.ResetAdvice)
		}
		if _, present := list.Members[r.id]; !present && len(c.running) > 0 {
			c.abandon()
			return nil
		}
		c.watch.Expire(list, began, time.Now())
		targets := c.revise(list, last)
		text, err := json.Marshal(list)
		if err != nil {
			return err
		}
		if _, err := c.ledger.Append(ctx, rosterLog, sequence, text); errors.Is(err, cluster.ErrFenced) {
			continue
		} else if err != nil || last {
			return err
		}
		c.leaseEnd.Store(int64(began.Sub(r.started) + c.self.Lease))
		c.listed, c.freed = true, nil
		if c.self.Beat%100 == 1 {
			_ = c.ledger.Trim(ctx, rosterLog, sequence) // the next time does as well
		}
		return c.follow(list, targets)
	}
}

// revise makes this process's changes to the roster, and returns who should own each partition.
func (c *crew) revise(list *roster.Roster, last bool) []string {
	id := c.run.id
	if !c.listed {
		list.Succeed(id, c.folder)
	}
	c.self.Beat, c.self.Folder = c.self.Beat+1, c.folder
	if list.Members[id] = c.self; last {
		list.Remove(id, "")
	}
	for number, owner := range list.Owners {
		if owner == id && c.running[number] == nil && (c.self.Leaving || slices.Contains(c.freed, number)) {
			list.Owners[number] = ""
		}
	}
	targets := list.Balanced(id)
	for number, target := range targets {
		if target == id && list.Owners[number] == "" {
			list.Owners[number] = id
		}
	}
	return targets
}

// follow starts the partitions that are this process's, and stops those that should go to another.
func (c *crew) follow(list *roster.Roster, targets []string) error {
	r := c.run
	// A step that empties itself when its run stops would give a part of its result.
	movable := !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.journaled() && !n.keepsState() })
	for number, owner := range list.Owners {
		switch p := c.running[number]; {
		case owner != r.id:
		case p == nil:
			if err := c.start(number); err != nil {
				return err
			}
		case targets[number] != r.id && movable && !p.handedOver:
			p.run.log.Info("handing over to another copy")
			p.handedOver = true
			p.run.job.Stop()
		}
	}
	standby := len(c.running) == 0 && !c.self.Leaving
	if standby && !c.standby && (c.partitions == 1 || len(list.Members) > c.partitions) {
		r.log.Warn("standing by: another copy of the job is at work, and this one takes over when that ends or dies")
	}
	c.mu.Lock()
	c.standby = standby
	c.mu.Unlock()
	c.applyStop(list)
	return nil
}

// applyStop holds the whole process to the input's `stop`. Work that a dead copy has left is waited for.
func (c *crew) applyStop(list *roster.Roster) {
	stop := c.run.graph.Coordinator.Delivers.Stop
	for number, owner := range list.Owners {
		if stop == nil || owner != c.run.id && !c.watch.Alive(owner) && !slices.Contains(c.self.Done, number) {
			return
		}
	}
	if stop.After > 0 && time.Since(c.run.started) >= stop.After && (c.standby || c.partitions > 1) ||
		stop.Idle > 0 && time.Since(c.lastBusy) >= stop.Idle && c.standby {
		c.leave()
	}
}

func (c *crew) start(number int) error {
	p, err := c.newPartition(number)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.partitions == 1 && c.past.Components == nil {
		p.run.id = c.run.id
		for _, n := range p.run.nodes {
			n.env.ID = c.run.id
		}
	}
	c.running[number] = p
	go func() {
		p.toEnd()
		c.ended <- p
	}()
	return nil
}

// abandon ends all runs at once, since the others have given this process up for dead.
func (c *crew) abandon() {
	for _, p := range c.running {
		p.run.fail(errTakenOver)
	}
	for len(c.running) > 0 {
		c.retire(<-c.ended)
	}
}

// retire takes note of a run that has ended. One that failed ends the process.
func (c *crew) retire(p *partition) {
	lost := errors.Is(p.err, errTakenOver)
	stopped := p.handedOver || c.working.Err() != nil
	switch {
	case lost:
		p.run.log.Warn("this process was silent for longer than takeover_after, and " + errTakenOver.Error())
		for _, n := range p.run.nodes {
			if n.Delivers.Stream() && !n.Delivers.Durable() {
				n.env.Dropped(1, "another copy took over, and no durable keeps the messages that this one held")
			}
		}
	case p.err == nil && !c.run.endless:
		c.self.Done = append(c.self.Done, p.number)
	case p.err == nil || stopped && errors.Is(p.err, ErrInterrupted):
	case c.partitions > 1:
		c.run.fail(fmt.Errorf("partition %d: %w", p.number, p.err))
	default:
		c.run.fail(p.err)
	}
	c.freed, c.lastBusy = append(c.freed, p.number), time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.running, p.number)
	c.past.add(p.run.report().ended(lost))
}

// lapsed reports whether the others may have given this process up for dead.
func (c *crew) lapsed() bool { return time.Since(c.run.started) >= time.Duration(c.leaseEnd.Load()) }

// awaitLease holds a sink or a new subscription back while another copy might own the partition, as after a long pause of this process.
func (r *run) awaitLease() error {
	if r.partition == nil {
		return nil
	}
	for c := r.partition.crew; c.lapsed() && r.ctx.Err() == nil; {
		time.Sleep(10 * time.Millisecond)
	}
	return context.Cause(r.ctx)
}

// jobs returns the jobs of the partitions that are running.
func (c *crew) jobs() (jobs []*Job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.running {
		jobs = append(jobs, p.run.job)
	}
	return jobs
}
