// Package bench measures jobs: `jobrun bench`.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// Options say what to measure, and how often.
type Options struct {
	Job executor.Options
	// Live runs the job as it is, with its connections and its state.
	Live bool
	// Rows is how many each broker or table input is fed.
	Rows int64
	// Samples names, for some of those inputs, a file whose rows are repeated in place of generated ones.
	Samples map[string]string
	// Duration stops a run that would go on for ever, or that a throttle holds back.
	Duration      time.Duration
	WarmUps, Runs int
	// Each combination of these is a case. An empty list keeps the job's own setting.
	Executors, BatchRows, PoolSizes []int
}

// ErrInterrupted means that the context ended before every run was done.
var ErrInterrupted = errors.New("interrupted")

// RunError is a run that failed, as opposed to a job or an option that is wrong.
type RunError struct{ error }

func (e RunError) Unwrap() error { return e.error }

// Bench is a set of cases that are ready to be measured.
type Bench struct {
	options  Options
	scratch  string
	subjects []*subject
}

// subject is one job.
type subject struct {
	name, path string
	options    executor.Options
	// dry is nil for a job that uses its connections.
	dry *dryRun
	// counted, if set, is the one input whose rows count.
	counted string
}

// settings are those that can be swept. Zero keeps the job's own.
type settings struct{ executors, batchRows, poolSize int }

func newBench(options Options) (*Bench, error) {
	scratch, err := os.MkdirTemp("", "jobrun-bench")
	return &Bench{options: options, scratch: scratch}, err
}

// Close removes the generated data.
func (b *Bench) Close() error { return os.RemoveAll(b.scratch) }

// ForJob checks a job and generates its input. The caller closes the result.
func ForJob(ctx context.Context, path string, options Options) (*Bench, error) {
	checking := options.Job
	checking.Offline = !options.Live
	job, err := executor.Load(path, checking)
	if err != nil {
		return nil, err
	}
	b, err := newBench(options)
	if err != nil {
		return nil, err
	}
	s := &subject{name: filepath.Base(path), path: path, options: options.Job}
	b.subjects = []*subject{s}
	if options.Live {
		s.name += ", live"
		return b, nil
	}
	s.dry, err = newDryRun(ctx, job.Graph(), options, b.scratch)
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Measure runs every case. The cases of one job take turns, so that a drift in the machine's speed favours none.
func (b *Bench) Measure(ctx context.Context, progress func(what string)) (*Result, error) {
	result := &Result{Started: time.Now().UTC().Truncate(time.Second), CPUs: runtime.GOMAXPROCS(0)}
	sweep := b.options.sweep()
	for _, s := range b.subjects {
		runs := make([][]*run, len(sweep))
		for round := -b.options.WarmUps; round < b.options.Runs; round++ {
			for i, settings := range sweep {
				if round < 0 {
					progress(settings.label(s.name) + ": warming up")
				} else {
					progress(fmt.Sprintf("%s: run %d of %d", settings.label(s.name), round+1, b.options.Runs))
				}
				r, err := b.runOnce(ctx, s, settings)
				if err != nil {
					return nil, err
				}
				if round >= 0 {
					runs[i] = append(runs[i], r)
				}
			}
		}
		for i, settings := range sweep {
			result.Cases = append(result.Cases, summarise(settings.label(s.name), s, runs[i]))
		}
	}
	return result, nil
}

func (o *Options) sweep() (all []settings) {
	orOwn := func(values []int) []int {
		if len(values) == 0 {
			return []int{0}
		}
		return values
	}
	for _, executors := range orOwn(o.Executors) {
		for _, batchRows := range orOwn(o.BatchRows) {
			for _, poolSize := range orOwn(o.PoolSizes) {
				if next := (settings{executors, batchRows, poolSize}); !slices.Contains(all, next) {
					all = append(all, next)
				}
			}
		}
	}
	return all
}

func (s settings) label(job string) string {
	for i, value := range []int{s.executors, s.batchRows, s.poolSize} {
		if value > 0 {
			job += fmt.Sprintf(", %s %d", []string{"executors", "batch", "pool"}[i], value)
		}
	}
	return job
}

func (s settings) apply(graph *executor.Graph) {
	graph.Executors = cmp.Or(s.executors, graph.Executors)
	graph.Batch.Rows = cmp.Or(s.batchRows, graph.Batch.Rows)
	for _, server := range graph.Servers {
		if pool := &server.Connection.Settings().Pool; s.poolSize > 0 {
			pool.MaxTotal, pool.MaxIdle, pool.MinIdle = s.poolSize, s.poolSize, min(pool.MinIdle, s.poolSize)
		}
	}
}

func (b *Bench) runOnce(ctx context.Context, s *subject, settings settings) (_ *run, err error) {
	if ctx.Err() != nil {
		return nil, ErrInterrupted
	}
	r, options := new(run), s.options
	options.OnConfirmed, options.Adjust = r.confirmed, settings.apply
	if !b.options.Live { // each run gets a new state folder
		options.StateDir = filepath.Join(b.scratch, "state")
		defer func() { err = errors.Join(err, os.RemoveAll(options.StateDir)) }()
	}
	load := executor.Load
	if s.dry != nil {
		load = s.dry.load
	}
	job, err := load(s.path, options)
	if err != nil {
		return nil, err
	}
	r.graph = job.Graph()

	// A job that would end is never cut short unless its outputs are discarded anyway.
	limit := time.Duration(0)
	if hasNode(r.graph, func(n *jobfile.Node) bool { return n.Delivers.Endless() || s.dry != nil && n.Traits.PacedRows > 0 }) {
		limit = b.options.Duration
	}
	defer context.AfterFunc(ctx, job.Stop)()
	err = r.measure(context.WithoutCancel(ctx), job, limit)
	switch cut := limit > 0 && errors.Is(err, executor.ErrInterrupted); {
	case ctx.Err() != nil:
		return nil, ErrInterrupted
	case cut && !r.report.Began:
		return nil, RunError{fmt.Errorf("the job had not opened its connections after --duration, which is %s; `jobrun check --connect` tries each", limit)}
	case err != nil && !cut && s.dry != nil && len(s.dry.tapes) > len(b.options.Samples):
		return nil, RunError{fmt.Errorf("%w\nif generated rows do not suit this job, give real ones with --sample", err)}
	case err != nil && !cut:
		return nil, RunError{err}
	}
	r.count(s)
	if r.rows == 0 {
		return nil, RunError{errors.New("the inputs gave no rows, so there is nothing to measure")}
	}
	return r, nil
}

func hasNode(graph *executor.Graph, test func(*jobfile.Node) bool) bool {
	return slices.ContainsFunc(graph.Nodes, test)
}
