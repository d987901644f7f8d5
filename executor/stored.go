package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/internal/roster"
	"github.com/jobrun/jobrun/internal/state"
)

// withLedger calls use if the job has state on a broker. It makes one attempt at each thing.
func (j *Job) withLedger(ctx context.Context, use func(*run, cluster.Store) error) error {
	if j.graph.Coordinator == nil {
		return nil
	}
	j.graph.RetryFor = new(time.Duration)
	r := newRun(ctx, j, j.options.StateDir)
	defer r.fail(nil)
	r.reading = r.ctx
	ledger, err := r.openLedger(false)
	if ledger != nil {
		err = use(r, ledger)
	}
	return r.masked(errors.Join(err, r.closeAll()))
}

// BrokerState shows visit a copy of the state that each partition has on the broker, in place of running the job.
func (j *Job) BrokerState(ctx context.Context, visit func(place string, copied state.Folder) error) error {
	return j.withLedger(ctx, func(r *run, ledger cluster.Store) error {
		list, _, err := readRoster(ctx, ledger, r.crew.partitions)
		if err != nil {
			return err
		}
		scratch, err := os.MkdirTemp("", "jobrun-state")
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch)
		for number, owner := range list.Owners {
			place := ledger.String()
			if len(list.Owners) > 1 {
				place += fmt.Sprintf(", partition %d", number)
			}
			if owner != "" {
				place += ", owned by the run " + owner
			}
			copied := state.Folder{Dir: scratch}.Partition(number)
			if err := fetchPartition(r, ledger, number, copied); err != nil {
				return err
			}
			if err := visit(place, copied); err != nil {
				return err
			}
		}
		return nil
	})
}

// fetchPartition is partition.claim without the claim. A write to the folder fails if a run has written since.
func fetchPartition(r *run, ledger cluster.Store, number int, into state.Folder) (err error) {
	log := newPartitionLog(r, ledger, number)
	log.stored, _, err = ledger.Last(r.ctx, log.name)
	if err != nil {
		return err
	}
	log.last = log.stored
	return into.Fetch(log)
}

// ResetBrokerState removes the state that the job has on a broker, in place of running it. While any
// copy runs it returns an error that wraps ErrLocked. The caller holds the lock of the state folder.
func (j *Job) ResetBrokerState(ctx context.Context) error {
	return j.withLedger(ctx, func(r *run, ledger cluster.Store) error {
		if err := r.awaitNoCopies(ctx, ledger); err != nil {
			return err
		}
		return ledger.Erase(ctx)
	})
}

// EditBrokerState is ResetBrokerState for a smaller change, which edit makes to each partition's state.
func (j *Job) EditBrokerState(ctx context.Context, edit func(state.Folder) error) error {
	return j.withLedger(ctx, func(r *run, ledger cluster.Store) error {
		if err := r.awaitNoCopies(ctx, ledger); err != nil {
			return err
		}
		for number := range r.crew.partitions {
			folder := r.folder.Partition(number)
			if err := fetchPartition(r, ledger, number, folder); err != nil {
				return err
			}
			if err := edit(folder); err != nil {
				return err
			}
		}
		return nil
	})
}

// awaitNoCopies waits until the copies in the roster are known to be dead, and fails if one is alive.
func (r *run) awaitNoCopies(ctx context.Context, ledger cluster.Store) error {
	for watch := new(roster.Watch); ; time.Sleep(r.graph.TakeoverAfter / beatsPerLease) {
		began := time.Now()
		list, sequence, err := readRoster(ctx, ledger, 0)
		if err != nil && sequence == 0 { // a damaged roster is a reason to reset
			return err
		}
		if r.folder.HasID() {
			folder, _, err := r.folder.ID(ledger.String())
			if err != nil {
				return err
			}
			list.Succeed("", folder)
		}
		watch.Expire(list, began, time.Now())
		if len(list.Members) == 0 {
			return nil
		}
		for id := range list.Members {
			if watch.Alive(id) {
				return fmt.Errorf("%w: the run %s uses %s; stop every copy first", ErrLocked, id, ledger)
			}
		}
	}
}
