// Package executor loads a job and runs it.
//
// Sources are read in chunks. Each chunk becomes a task that any free executor
// decodes and carries through the transforms. Steps and sinks see the tasks in
// reading order, and a chunk is acknowledged once it and all before it are confirmed.
package executor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/executor/subjob"
)

// Options say how to load and run a job. Only Types is required.
type Options struct {
	// Types are the components and connections that the job may use, usually all.Types().
	Types []components.Type
	// Params override the job's parameters.
	Params map[string]string
	// Text, if not nil, is the job; its path then only names it and anchors relative paths.
	Text []byte
	// StateDir replaces the default state folder.
	StateDir string
	// Executors and Timeout replace the job's settings.
	Executors int
	Timeout   time.Duration
	// At replaces the present moment as the value of run_time().
	At time.Time
	// Log receives what the run has to say. Secrets are masked first.
	Log *slog.Logger
	// Unfinished accepts a job with ports that nothing reads, and drops their rows.
	Unfinished bool
	// Changes put other components into the job, to try it out or measure it.
	Changes
	// Adjust may change the settings of the checked job, and of each partition's copy of it.
	Adjust func(*Graph)
	// OnConfirmed is told how many rows of a source were confirmed, and how long after they were read.
	// It may be called from several goroutines, and must not wait.
	OnConfirmed func(source string, rows int, latency time.Duration)
	// Replay has the run feed stored rejects to the job, in place of what its inputs would give.
	Replay *Replay
	// Resume goes on with the last run of a job with subjobs, from the one that failed. Only names the one subjob to run.
	Resume bool
	Only   string

	// These are set for a subjob. Callers are the job files that lead to it, and turn names this run of it.
	selection jobfile.Selection
	paramDirs map[string]string
	callers   []string
	isSubjob  bool
	turn      string
}

type (
	// Fault is one mistake in a job file, with its place.
	Fault = jobfile.Fault
	// Faults is the error that Load returns for a job file with mistakes.
	Faults = jobfile.Faults
	// Changes replace or add components while a job is loaded.
	Changes = jobfile.Changes
	// Attached is a sink that Changes add.
	Attached = jobfile.Attached
	// Graph describes a job's settings, components and links.
	Graph = jobfile.Graph
)

// Job is a checked job, which can be run once.
type Job struct {
	graph   *jobfile.Graph
	path    string
	options Options
	start   time.Time // the value of run_time()
	// wasGivenTime says that start is not the moment of loading.
	wasGivenTime bool
	parts        []Part
	// These are set by Derive.
	pruned   bool
	delegate Delegate

	stopped context.Context
	stop    context.CancelFunc
	started atomic.Bool
	run     atomic.Pointer[run]
}

// Load reads and checks a job file. It contacts a server only for the columns of a query that has no schema.
func Load(path string, options Options) (*Job, error) {
	var err error
	if options.Resume {
		options, err = resuming(path, options)
	}
	if err != nil {
		return nil, err
	}
	wasGivenTime := !options.At.IsZero()
	options.At = cmp.Or(options.At, time.Now().Truncate(time.Millisecond)).UTC().Truncate(time.Microsecond)
	graph, err := loadGraph(path, options)
	if err != nil {
		return nil, err
	}
	job := newJob(graph, path, options, options.At)
	job.wasGivenTime = wasGivenTime
	switch {
	case job.HasSubjobs() && options.Replay != nil && options.Only == "":
		err = errors.New("name the subjob whose rejects are to be replayed, with --only")
	case job.HasSubjobs():
		err = job.checkSubjobs()
	case options.Only != "":
		err = errors.New("--only is for a job with subjobs")
	}
	if err != nil {
		return nil, err
	}
	return job, nil
}

func loadGraph(path string, options Options) (*Graph, error) {
	types := options.Types
	if options.selection.Name != "" {
		types = slices.Concat(types, subjob.Types)
	}
	graph, err := jobfile.Load(path, jobfile.Options{
		Types:      types,
		Params:     options.Params,
		ParamDirs:  options.paramDirs,
		Subjob:     options.selection,
		Start:      options.At,
		Text:       options.Text,
		Unfinished: options.Unfinished,
		Changes:    options.Changes,
	})
	if err != nil {
		return nil, err
	}
	graph.Executors = cmp.Or(max(options.Executors, 0), graph.Executors, runtime.GOMAXPROCS(0))
	graph.Timeout = cmp.Or(options.Timeout, graph.Timeout)
	if options.Adjust != nil {
		options.Adjust(graph)
	}
	return graph, nil
}

func newJob(graph *Graph, path string, options Options, start time.Time) *Job {
	job := &Job{graph: graph, path: path, options: options, start: start}
	job.stopped, job.stop = context.WithCancel(context.Background())
	return job
}

// Name returns the name that identifies the job's lock and state.
func (j *Job) Name() string { return j.graph.Name }

// Graph returns the job as it was checked. It is for reading.
func (j *Job) Graph() *Graph { return j.graph }

// Run runs the job to its end, and returns a report whatever happens. The error is nil
// unless the run failed, or was stopped before an end that it would have reached.
//
// Cancelling ctx abandons the rows on their way, which stay unacknowledged. To finish them, call Stop.
func (j *Job) Run(ctx context.Context) (*Report, error) {
	if j.started.Swap(true) {
		err := errors.New("a loaded job runs once; load it again")
		return FailureReport(j.Name(), ExitFailed, err), err
	}
	r := newRun(ctx, j, j.options.StateDir)
	j.run.Store(r)
	return r.toEnd()
}

// Stop makes the run stop reading, finish the rows on their way, and return. It does not wait.
func (j *Job) Stop() { j.stop() }

// Progress returns the counts so far, or nil before the run has begun.
func (j *Job) Progress() *Report {
	if r := j.run.Load(); r != nil {
		return r.report()
	}
	return nil
}

// Suspender is a source that an operator can pause. Both methods may be called at any time.
type Suspender interface {
	Suspend()
	Resume()
}

// Suspend pauses the sources that can be paused.
func (j *Job) Suspend() { j.eachSuspender(Suspender.Suspend) }

// Resume undoes Suspend.
func (j *Job) Resume() { j.eachSuspender(Suspender.Resume) }

func (j *Job) eachSuspender(call func(Suspender)) {
	if r := j.run.Load(); r != nil && r.copies != nil {
		for _, partition := range r.copies.runs() {
			partition.job.eachSuspender(call)
		}
	}
	if r := j.run.Load(); r != nil && r.sequence != nil {
		if current := r.sequence.running(); current != nil {
			current.eachSuspender(call)
		}
	}
	for _, source := range j.graph.Sources {
		if suspender, ok := source.Component.(Suspender); ok {
			call(suspender)
		}
	}
}
