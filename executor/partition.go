package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/internal/state"
)

// errTakenOver ends the run of a partition, and not the process.
var errTakenOver = errors.New("another copy of the job has taken over")

// partition is this process's turn at one partition: an ordinary run whose state is in the ledger.
type partition struct {
	crew   *crew
	number int
	run    *run
	// handedOver says that the run was stopped for another copy's sake.
	handedOver bool
	err        error
}

// newPartition loads the job again, since a component serves only one run.
func (c *crew) newPartition(number int) (*partition, error) {
	parent := c.run
	options := parent.job.options
	options.Text, options.At = parent.graph.Text, parent.job.start
	if options.Log != nil && c.partitions > 1 {
		options.Log = options.Log.With("partition", number)
	}
	job, err := Load(parent.job.path, options)
	if err != nil {
		return nil, err
	}
	job.graph.Timeout = 0 // the process has one for all
	for _, source := range job.graph.Sources {
		if owner, ok := source.Component.(cluster.Owner); ok && (c.partitions == 1 || source.Partitions() == c.partitions) {
			owner.Own(number)
		}
	}
	p := &partition{crew: c, number: number, run: newRun(parent.ctx, job, options.StateDir)}
	p.run.crew, p.run.partition, p.run.folder = nil, p, parent.folder.Partition(number)
	return p, nil
}

// toEnd runs the partition until it ends, is stopped or is lost.
func (p *partition) toEnd() {
	defer p.run.fail(nil)
	defer context.AfterFunc(p.crew.working, p.run.job.Stop)()
	p.err = p.run.supervise()
	// A broker that throws this run out for the new owner's sake may be heard before the roster is.
	thrownOut := p.err != nil && p.crew.lapsed() && p.crew.working.Err() == nil
	if thrownOut && !errors.Is(p.err, errTakenOver) {
		p.run.log.Info("the run ended while its lease had lapsed", "error", p.err)
	}
	if thrownOut || errors.Is(context.Cause(p.run.ctx), errTakenOver) {
		p.err = errTakenOver
	}
}

// claim shuts out the former owner, and only then fetches the state that it left.
func (p *partition) claim() error {
	r := p.run
	log := newPartitionLog(r, p.crew.ledger, p.number)
	err := log.retry(r.reading, func() (err error) {
		for err = cluster.ErrFenced; errors.Is(err, cluster.ErrFenced); {
			if log.stored, _, err = log.ledger.Last(r.reading, log.name); err == nil {
				log.last, err = log.ledger.Append(r.reading, log.name, log.stored, []byte("claim-"+r.id+"\n"))
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.folder.Fetch(log)
}

// partitionLog is the state.Log of one run. Each entry must follow the run's own last, so none gets in after another's claim.
type partitionLog struct {
	ledger cluster.Store
	name   string
	node   *node
	// stored is where the log ended before this run, and last is where it ends now.
	stored, last uint64
}

func newPartitionLog(r *run, ledger cluster.Store, number int) *partitionLog {
	return &partitionLog{ledger: ledger, name: strconv.Itoa(number), node: r.coordinator()}
}

func (l *partitionLog) retry(ctx context.Context, attempt func() error) error {
	return named(l.node.Name, (&backoff{node: l.node}).retry(ctx, attempt))
}

func (l *partitionLog) Append(entry []byte) (uint64, error) {
	// Rows that were confirmed before the run failed are still recorded, or they would be repeated.
	ctx := context.WithoutCancel(l.node.run.ctx)
	err := l.retry(l.node.run.ctx, func() error {
		sequence, err := l.ledger.Append(ctx, l.name, l.last, entry)
		if errors.Is(err, cluster.ErrFenced) {
			var found []byte
			switch sequence, found, err = l.ledger.Last(ctx, l.name); {
			case err != nil:
			case sequence <= l.last:
				err = components.Passing(fmt.Errorf("%s has not caught up", l.ledger))
			case !bytes.Equal(found, entry): // else an attempt that got no answer had been stored
				err = errTakenOver
			}
		}
		if err == nil {
			l.last = sequence
		}
		return err
	})
	return l.last, err
}

func (l *partitionLog) Read(visit func(uint64, []byte) error) error {
	if l.stored == 0 {
		return nil
	}
	ctx, after := l.node.run.reading, uint64(0)
	return l.retry(ctx, func() error {
		return l.ledger.Read(ctx, l.name, after, l.stored, func(sequence uint64, entry []byte) error {
			after = sequence
			return visit(sequence, entry)
		})
	})
}

func (l *partitionLog) Trim(before uint64) {
	if err := l.ledger.Trim(l.node.run.ctx, l.name, before); err != nil && l.node.run.ctx.Err() == nil {
		l.node.log.Warn("old state stays until the next checkpoint", "error", err)
	}
}

func (l *partitionLog) EntryLimit() int { return l.ledger.EntryLimit() }

// What a sink saves is about files on one machine. When a partition passes to another state
// folder, those values are put by for the folder that they belong to.

// offerOwnValues gives the sinks what they last saved in this folder.
func (c *checkpoints) offerOwnValues() {
	p := c.run.partition
	if p == nil || c.current.Holder == p.crew.folder {
		return
	}
	for _, n := range c.run.nodes {
		if n.sink != nil {
			n.env.Saved, n.env.Superseded = c.current.PutBy[p.crew.folder][n.Name], true
		}
	}
}

// changeHands is called once the sinks have used those values.
func (c *checkpoints) changeHands() {
	p, current := c.run.partition, c.current
	if p == nil || current.Holder == p.crew.folder {
		return
	}
	theirs := state.Values{}
	for _, n := range c.run.nodes {
		if stored, ok := current.Components[n.Name]; ok && n.sink != nil {
			theirs[n.Name] = stored.Saved
			delete(current.Components, n.Name)
		}
	}
	if len(theirs) > 0 && !current.Finished {
		if current.PutBy == nil {
			current.PutBy = map[string]state.Values{}
		}
		current.PutBy[current.Holder] = theirs
	}
	delete(current.PutBy, p.crew.folder)
	current.Holder = p.crew.folder
}
