package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/executor/supervisor"
	"github.com/jobrun/jobrun/internal/state"
)

// coordinator returns the source whose broker holds the state, or a node for the connection that does.
func (r *run) coordinator() *node {
	if at := slices.IndexFunc(r.nodes, func(n *node) bool { return n.Node == r.graph.Coordinator }); at >= 0 {
		return r.nodes[at]
	}
	return r.newNode(r.graph.Coordinator)
}

// openStore returns nil if there is none and it is not to be created.
func (r *run) openStore(create bool) (store cluster.Store, err error) {
	n := r.coordinator()
	if err := r.openServer(r.reading, n.server); err != nil {
		return nil, named("connection "+n.server.Name, err)
	}
	err = (&backoff{node: n, starting: true}).retry(r.reading, func() (err error) {
		store, err = n.Component.(cluster.Coordinator).OpenStore(r.reading, create)
		return err
	})
	if store != nil {
		r.closeLater(n.Name, func(context.Context) error { return store.Close() })
	}
	return store, named(n.Name, err)
}

// findState refuses to pass over state that a run left in the other place, and fetches that of a partition.
func (r *run) findState() error {
	switch {
	case r.partition != nil:
		log := r.newLog(r.partition.Store, r.partition.number)
		if err := log.Fence(r.id); err != nil {
			return err
		}
		return r.folder.Fetch(log)
	case r.copies == nil && r.folder.HasID():
		return fmt.Errorf("earlier runs kept this job's state on the broker, and this one would not; undo the change or, %s", state.ResetAdvice)
	case r.copies == nil:
		return nil
	}
	local, err := r.folder.ReadCheckpoint()
	hasSnapshot := func(c state.Component) bool { return c.Snapshot != nil }
	if err == nil && (!local.Finished || slices.ContainsFunc(slices.Collect(maps.Values(local.Components)), hasSnapshot)) {
		return fmt.Errorf("%s holds state of this job, which now keeps it on the broker; undo the change or, %s", r.folder.Dir, state.ResetAdvice)
	}
	return err
}

func (r *run) newLog(store cluster.Store, partition int) *supervisor.Log {
	n := r.coordinator()
	retry := func(ctx context.Context, attempt func() error) error {
		return named(n.Name, (&backoff{node: n}).retry(ctx, attempt))
	}
	return &supervisor.Log{Store: store, Partition: partition, Log: n.log, Running: r.ctx, Reading: r.reading, Retry: retry}
}

// withStore calls use if the job has state on a broker. It makes one attempt at each thing.
func (j *Job) withStore(ctx context.Context, use func(*run, cluster.Store) error) error {
	if j.graph.Coordinator == nil {
		return nil
	}
	j.graph.RetryFor = new(time.Duration)
	r := newRun(ctx, j, j.options.StateDir)
	defer r.fail(nil)
	r.reading = r.ctx
	store, err := r.openStore(false)
	if store != nil {
		err = use(r, store)
	}
	return r.masked(errors.Join(err, r.closeAll()))
}

// BrokerState shows visit a copy of the state that each partition has on the broker, in place of running the job.
func (j *Job) BrokerState(ctx context.Context, visit func(place string, copied state.Folder) error) error {
	return j.withStore(ctx, func(r *run, store cluster.Store) error { return r.visitPartitions(store, visit) })
}

func (r *run) visitPartitions(store cluster.Store, visit func(place string, copied state.Folder) error) error {
	list, _, err := supervisor.ReadRoster(r.ctx, store, r.copies.Partitions)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "jobrun-state")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	for number, owner := range list.Owners {
		place := store.String()
		if len(list.Owners) > 1 {
			place += fmt.Sprintf(", partition %d", number)
		}
		if owner != "" {
			place += ", owned by the run " + owner
		}
		copied := state.Folder{Dir: scratch}.Partition(number)
		if err := fetchPartition(r, store, number, copied); err != nil {
			return err
		}
		if err := visit(place, copied); err != nil {
			return err
		}
	}
	return nil
}

// fetchPartition fences nobody. A write to the folder fails if a run has written since.
func fetchPartition(r *run, store cluster.Store, number int, into state.Folder) error {
	log := r.newLog(store, number)
	// An entry that a leader has trimmed meanwhile never arrives, however often it is asked for.
	log.Retry = func(_ context.Context, attempt func() error) error { return attempt() }
	if err := log.Find(); err != nil {
		return err
	}
	return into.Fetch(log)
}

// ResetBrokerState removes the state that the job has on a broker, in place of running it. While any
// copy runs it returns an error that wraps ErrLocked. The caller holds the lock of the state folder.
func (j *Job) ResetBrokerState(ctx context.Context) error {
	return j.withStore(ctx, func(r *run, store cluster.Store) error {
		if err := r.awaitNoCopies(store); err != nil {
			return err
		}
		return store.Erase(ctx)
	})
}

// EditBrokerState is ResetBrokerState for a smaller change, which edit makes to each partition's state.
func (j *Job) EditBrokerState(ctx context.Context, edit func(state.Folder) error) error {
	return j.withStore(ctx, func(r *run, store cluster.Store) error {
		if err := r.awaitNoCopies(store); err != nil {
			return err
		}
		for number := range r.copies.Partitions {
			folder := r.folder.Partition(number)
			if err := fetchPartition(r, store, number, folder); err != nil {
				return err
			}
			if err := edit(folder); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *run) awaitNoCopies(store cluster.Store) (err error) {
	var folder string
	if r.folder.HasID() {
		folder, _, err = r.folder.ID(store.String())
	}
	if err != nil {
		return err
	}
	return supervisor.AwaitNoCopies(r.ctx, store, folder, r.graph.TakeoverAfter)
}
