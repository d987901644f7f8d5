package executor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/executor/subjob"
	"github.com/jobrun/jobrun/internal/state"
)

// closeTimeout bounds each Close, and each acknowledgement of a source that has no connection.
const closeTimeout = 10 * time.Second

var errNoConnection = errors.New("it has no connection to borrow; give its settings a field of a connection's type")

// run is one execution of a job.
type run struct {
	job     *Job
	graph   *jobfile.Graph
	id      string
	started time.Time
	log     *slog.Logger
	endless bool

	// ctx ends when the run fails, with the first fault as its cause. reading ends when it is stopped, too.
	ctx, reading context.Context
	fail         context.CancelCauseFunc

	nodes   []*node // without the receivers
	flows   []*flow
	servers []*server
	// work feeds the executors. It has room for all that can be in flight, so a send never waits.
	work chan func(executor int)

	// The run of a job whose copies take turns has copies, and each run that this starts has a partition.
	copies    *copies
	partition *partition
	// The run of a job with subjobs has a sequence. One of a subjob has completedBefore if a run that was killed had done its work.
	sequence        *sequence
	completedBefore state.Completed

	// replayed is nil unless the run feeds stored rejects to its own nodes.
	replayed *replayed

	folder        state.Folder
	checkpoints   checkpoints
	storedRejects atomic.Int64
	opened        atomic.Bool

	mu      sync.Mutex // guards the rest, and the rejects file
	shared  map[string]io.Closer
	closers []func() error
}

func newRun(ctx context.Context, job *Job, stateDir string) *run {
	r := &run{job: job, graph: job.graph, started: time.Now(), shared: map[string]io.Closer{}}
	// The milliseconds keep the files of runs within one second in order.
	r.id = fmt.Sprintf("%s-%03d%s", r.started.UTC().Format("20060102T150405Z"), r.started.Nanosecond()/1e6, strings.ToLower(rand.Text()[:4]))
	r.log = r.logger("")
	r.ctx, r.fail = context.WithCancelCause(ctx)
	r.checkpoints.run = r
	r.planReplay()
	r.endless = slices.ContainsFunc(r.graph.Sources, func(s *jobfile.Node) bool { return s.Delivers.Endless() })
	for _, connection := range r.graph.Servers {
		r.servers = append(r.servers, newServer(connection))
	}
	if job.HasSubjobs() {
		r.sequence = &sequence{run: r, shown: r.graph.Nodes}
		for _, outline := range r.graph.Subjobs {
			r.sequence.results = append(r.sequence.results, subjob.Result{Name: outline.Name, Status: subjob.Waiting})
		}
	} else {
		r.buildNodes()
	}
	if r.graph.Coordinator != nil {
		r.copies = &copies{run: r, running: map[int]*run{}}
		r.copies.Partitions = r.graph.Coordinator.Partitions()
	}
	var err error
	r.folder, err = state.Locate(stateDir, r.graph.Name)
	if err != nil {
		r.fail(err)
	}
	return r
}

func (r *run) newEnv(name string, log *slog.Logger) *components.Run {
	return &components.Run{
		ID: r.id, Executors: r.graph.Executors, Log: log, Share: r.share,
		Epoch:  func() (string, error) { return r.checkpoints.epoch(false) },
		Dir:    func() (string, error) { return r.folder.ComponentDir(name) },
		Borrow: func(context.Context, func(components.Conn) error) error { return errNoConnection },
		Hold:   func(context.Context, bool) (components.Conn, func(error), error) { return nil, nil, errNoConnection },
		Dropped: func(messages int64, reason string) {
			log.Warn("messages were dropped", "count", messages, "reason", reason)
		},
		Expect: func(int64, int64) {},
		Lag:    func(int64) {},
	}
}

// toEnd holds the job's lock while it runs, and records the outcome.
func (r *run) toEnd() (*Report, error) {
	defer r.fail(nil)
	if err := context.Cause(r.ctx); err != nil {
		return r.conclude(err)
	}
	unlock, err := r.folder.Lock()
	if err != nil {
		return r.conclude(err)
	}
	work := r.watch
	if r.replayed != nil {
		work = r.replay
	}
	if r.sequence != nil {
		work = r.sequence.toEnd
	}
	if r.job.options.isSubjob { // the job above it has the line in the history
		return r.conclude(errors.Join(work(), unlock()))
	}
	ifKilled := FailureReport(r.graph.Name, ExitKilled, errKilled)
	ifKilled.RunID, ifKilled.Started = r.id, r.started.UTC()
	endRun, historyErr := r.folder.BeginRun(ifKilled.Line())
	report, err := r.conclude(work())
	if historyErr == nil {
		historyErr = endRun(report.Line())
	}
	historyErr = errors.Join(historyErr, unlock())
	if historyErr != nil {
		r.log.Warn("cannot add this run to the history", "error", historyErr)
	}
	return report, err
}

func (r *run) conclude(err error) (*Report, error) {
	err = r.masked(err)
	report := r.report()
	report.end(report.exitCode(err), err)
	return report, err
}

// watch applies the time limits, and gives up on a component that ignores the end of the run.
func (r *run) watch() error {
	reading, stopReading := context.WithCancel(r.ctx)
	defer stopReading()
	r.reading = reading
	done := make(chan error, 1)
	go func() {
		err := guard(r.execute)
		r.fail(err)
		done <- errors.Join(err, r.closeAll())
	}()
	var timeout, drained, abandon <-chan time.Time
	if r.graph.Timeout > 0 {
		timeout = time.After(r.graph.Timeout)
	}
	stopped, failed := r.job.stopped.Done(), r.ctx.Done()
	for {
		select {
		case err := <-done:
			return err
		case <-stopped:
			stopReading()
			stopped, drained = nil, time.After(r.graph.DrainTimeout)
		case <-timeout:
			r.fail(fmt.Errorf("the run did not end within its timeout of %s%s", r.graph.Timeout, r.stuckOn()))
		case <-drained:
			r.fail(fmt.Errorf("the rows on their way were not confirmed within %s of the stop (drain_timeout)%s", r.graph.DrainTimeout, r.stuckOn()))
		case <-failed:
			failed, abandon = nil, time.After(2*closeTimeout)
		case <-abandon:
			if cause := context.Cause(r.ctx); !errors.Is(cause, context.Canceled) {
				return cause
			}
			return errors.New("a component did not close in time")
		}
	}
}

// stuckOn names a fault that is being retried, if there is one.
func (r *run) stuckOn() string {
	report := r.report()
	for _, name := range report.Order {
		if fault := report.Components[name].Retrying; fault != "" {
			return fmt.Sprintf("; %s was retrying after: %s", name, fault)
		}
	}
	if report.Status == StatusStandby {
		return "; it was standing by for another copy of the job"
	}
	return ""
}

func (r *run) execute() error {
	if r.copies != nil {
		return r.copies.supervise()
	}
	if !r.job.pruned {
		r.graph.Prune(nil)
		r.graph.PushDownFilters(r.countPassed)
	}
	capacity := 0
	for _, f := range r.flows {
		f.plan()
		capacity += cap(f.slots) * (len(f.nodes) + 1)
	}
	if err := r.open(); err != nil {
		return r.notOpened(err)
	}
	if done := r.checkpoints.current.Completed; done.Turn != "" && done.Turn == r.job.options.turn {
		r.completedBefore = done // opening has finished what that run had left
		return nil
	}
	r.opened.Store(true)
	r.log.Info("started", "job", r.graph.Name, "executors", r.graph.Executors)
	if err := r.awaitDelegate(); err != nil {
		return err
	}

	r.work = make(chan func(int), capacity)
	var executors sync.WaitGroup
	for executor := range r.graph.Executors {
		executors.Go(func() {
			for work := range r.work {
				work(executor)
			}
		})
	}
	r.eachFlow((*flow).start)
	r.eachFlow((*flow).read)
	whole := !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.source != nil && n.source.cut() })
	r.eachFlow(func(f *flow) { f.finish(whole) })
	close(r.work)
	executors.Wait()

	if whole && r.ctx.Err() == nil {
		if err := cmp.Or(r.checkMaxRejects(true), r.checkNoneMissing()); err != nil {
			return err
		}
	}
	if err := context.Cause(r.ctx); err != nil {
		return err
	}
	if err := r.commit(whole); err != nil {
		return err
	}
	if !whole || r.interrupted() {
		return ErrInterrupted
	}
	r.replayed.commit()
	return nil
}

// interrupted reports whether a job that would have ended was stopped first.
func (r *run) interrupted() bool {
	return !r.endless && slices.ContainsFunc(r.nodes, func(n *node) bool { return n.source != nil && n.source.outcome == interrupted })
}

// notOpened returns the outcome of a run that ended with err before it had read anything.
func (r *run) notOpened(err error) error {
	switch stopped := r.ctx.Err() == nil && r.reading.Err() != nil; {
	case stopped && r.endless && r.stuckOn() == "":
		return nil // nothing was read, and nothing was wrong
	case stopped:
		return fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	return cmp.Or(context.Cause(r.ctx), err)
}

func (r *run) eachFlow(phase func(*flow)) {
	var flows sync.WaitGroup
	for _, f := range r.flows {
		flows.Go(func() { phase(f) })
	}
	flows.Wait()
}

// guard turns a panic in a component into an error, so that the run still closes and reports.
func guard(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v\n%s", cause, debug.Stack())
		}
	}()
	return call()
}
