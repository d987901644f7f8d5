package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/executor/subjob"
	"github.com/jobrun/jobrun/internal/state"
)

// sequence is the part of a run that stands above its subjobs. Such a run reads nothing itself.
type sequence struct {
	run *run
	// shown has the nodes of the job's graph, none of which runs.
	shown []*jobfile.Node

	mu      sync.Mutex // guards the rest against reports
	results []subjob.Result
	past    Report
	current *Job
	turn    subjob.Turn
}

// toEnd takes the place of run.watch. A run that was cut short is finished first, and is this run if it had the same parameters.
func (s *sequence) toEnd() error {
	r, job := s.run, s.run.job
	r.opened.Store(true)
	if err := job.checkStateIsClaimed(r.folder); err != nil {
		return err
	}
	start := job.beginning(cmp.Or(job.options.turn, r.id))
	if job.options.Only != "" {
		return s.runSubjobs(subjob.NewProgress(start), job.options)
	}
	last, err := subjob.ReadProgress(r.folder)
	if err != nil {
		return err
	}
	same := job.options.Resume || last.ID == start.ID || last.Ending == subjob.Unfinished && job.isSameWork(start, last.Start)
	if !last.Time.IsZero() {
		start.Interval = start.Time.Sub(last.Time)
	}
	if job.options.Resume && last.Ending == subjob.Succeeded {
		return errors.New("--resume: another run has finished the job meanwhile")
	}
	if same || last.Ending == subjob.Unfinished {
		if last.ID == start.ID { // the job above this one is going on, and knows best where its files are now
			last.Given, last.Dirs, last.Withheld = start.Given, start.Dirs, start.Withheld
		}
		if err := s.goOn(last); err != nil || same {
			return err
		}
	}
	return s.storeAndRun(subjob.NewProgress(start), job.options)
}

func (s *sequence) goOn(last *subjob.Progress) error {
	options, err := s.run.job.options.startingAs(last.Start)
	if err != nil {
		return err
	}
	if err := last.Continue(s.run.job.subjobNames()); err != nil {
		return err
	}
	if last.Ending == subjob.Unfinished {
		s.run.log.Warn("going on with the run that was cut short", "run_time", last.Time)
	}
	return s.storeAndRun(last, options)
}

func (s *sequence) storeAndRun(progress *subjob.Progress, options Options) error {
	if err := progress.Store(s.run.folder); err != nil {
		return err
	}
	return s.runSubjobs(progress, options)
}

func (s *sequence) runSubjobs(progress *subjob.Progress, options Options) error {
	r := s.run
	job := &Job{graph: r.graph, path: r.job.path, options: options, start: progress.Time}
	runner := subjob.Runner{
		Subjobs: r.graph.Subjobs, Progress: progress, Only: job.options.Only, Report: s.note,
		Dir: filepath.Dir(job.path), Log: r.log, IsSecret: r.job.secretTest(),
		CallsSubjobs: func(turn subjob.Turn) bool {
			child, err := s.newChild(job, turn)
			return err == nil && child.HasSubjobs()
		},
		Load: func(selection jobfile.Selection) (*jobfile.Graph, error) {
			return loadGraph(job.path, job.selecting(selection))
		},
		Run: func(ctx context.Context, turn subjob.Turn) (state.Completed, error) { return s.runTurn(ctx, job, turn) },
	}
	interrupted := func(err error) bool { return errors.Is(err, ErrInterrupted) || r.ctx.Err() != nil }
	ctx, cancel := s.limited()
	defer cancel()
	failed, err := runner.Main(ctx, interrupted)
	// The handlers have a time limit of their own, since running out of time is a failure that they are to hear of.
	ctx, cancel = s.limited()
	defer cancel()
	given, all := subjob.HandlerParams(failed, r.masked(err)), err
	if err != nil && !interrupted(err) {
		all = errors.Join(all, runner.Handle(ctx, jobfile.OnFailure, given))
	}
	all = errors.Join(all, runner.Handle(ctx, jobfile.Finally, given))
	return errors.Join(all, runner.End(all))
}

func (s *sequence) limited() (context.Context, context.CancelFunc) {
	timeout := s.run.graph.Timeout
	if timeout == 0 {
		return context.WithCancel(s.run.ctx)
	}
	return context.WithTimeoutCause(s.run.ctx, timeout, fmt.Errorf("the run did not end within its timeout of %s", timeout))
}

func (s *sequence) runTurn(ctx context.Context, parent *Job, turn subjob.Turn) (state.Completed, error) {
	r := s.run
	stopsWithJob := turn.Section == jobfile.Main
	if stopsWithJob && r.job.stopped.Err() != nil {
		return state.Completed{}, ErrInterrupted
	}
	child, err := s.newChild(parent, turn)
	if err != nil {
		return state.Completed{}, err
	}
	if stopsWithJob {
		defer context.AfterFunc(r.job.stopped, child.Stop)()
	}
	r.graph.Secrets.Adopt(child.graph.Secrets)
	s.mu.Lock()
	s.current, s.turn = child, turn
	s.mu.Unlock()
	report, err := child.Run(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = nil
	s.past.add(report.ended(false).within(turn))
	ended := child.run.Load()
	return cmp.Or(ended.completedBefore, ended.completed(report)), err
}

func (s *sequence) newChild(parent *Job, turn subjob.Turn) (child *Job, err error) {
	if turn.Kind == jobfile.KindJob {
		path, options, err := parent.calling(turn.Graph.Subjob)
		if err != nil {
			return nil, err
		}
		child, err = Load(path, options)
		if err != nil {
			return nil, err
		}
	} else {
		child = newJob(turn.Graph, parent.path, parent.selecting(turn.Selection), parent.start)
		child.options.StateDir = s.run.folder.Dir
		// Each item of a loop has its own positions.
		if turn.Item != nil && hasItemPositions(turn.Graph) {
			child.graph.Name += "/" + subjob.SumOf(turn.Item)[:12]
		}
	}
	child.options.isSubjob, child.options.turn = true, turn.ID
	if child.options.Log != nil {
		child.options.Log = child.options.Log.With("subjob", turn.Name)
	}
	if confirmed := child.options.OnConfirmed; confirmed != nil {
		child.options.OnConfirmed = func(source string, rows int, latency time.Duration) { confirmed(turn.Name+"/"+source, rows, latency) }
	}
	return child, nil
}

func (s *sequence) note(result subjob.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.results[slices.IndexFunc(s.results, func(known subjob.Result) bool { return known.Name == result.Name })] = result
}

func (s *sequence) running() *Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// addTo fills the report from the subjobs, past and present.
func (s *sequence) addTo(report *Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, node := range s.shown {
		report.Order = append(report.Order, node.Name)
		report.Components[node.Name] = ComponentReport{Type: node.Type, Role: string(node.Role)}
	}
	report.add(&s.past)
	if s.current != nil {
		if present := s.current.Progress(); present != nil {
			report.add(present.within(s.turn))
		}
	}
	report.Subjobs = slices.Clone(s.results)
	for _, result := range s.results {
		own := report.Components[result.Name]
		own.RowsIn, own.RowsOut = result.RowsRead, result.RowsWritten
		report.Components[result.Name] = own
	}
}

// within gives a subjob's components their names within the whole job. One that has none to show keeps only its retries.
func (r *Report) within(turn subjob.Turn) *Report {
	inner, order := r.Components, r.Order
	outer := *r
	outer.Components, outer.Order = map[string]ComponentReport{}, nil
	for _, name := range order {
		component := inner[name]
		name = turn.Name + "/" + name
		if !showsComponents(turn.Kind) {
			name, component = turn.Name, outer.Components[turn.Name].plus(ComponentReport{Retries: component.Retries, Retrying: component.Retrying})
		}
		outer.Components[name], outer.Order = component, append(outer.Order, name)
	}
	return &outer
}

// completed sums a run up for the job of which it is a subjob.
func (r *run) completed(report *Report) state.Completed {
	sum := state.Completed{Turn: r.job.options.turn, Incomplete: report.exitCode(nil) == ExitIncomplete}
	for _, result := range report.Subjobs {
		sum.RowsRead, sum.RowsWritten = sum.RowsRead+result.RowsRead, sum.RowsWritten+result.RowsWritten
		sum.Rejected += result.Rejected
	}
	if report.Subjobs != nil {
		return sum
	}
	sum.RowsWritten = subjob.RowsChanged(r.graph)
	for _, component := range report.Components {
		sum.Rejected += component.Rejected
		if component.Role == string(jobfile.Source) {
			sum.RowsRead += component.RowsIn
		} else if component.writesRows {
			sum.RowsWritten += component.RowsOut
		}
	}
	return sum
}

// writesRows reports whether the node is an output that keeps rows other than rejects.
func (n *node) writesRows() bool {
	return n.sink != nil && n.Type != "discard" && !components.RejectSchema.Equal(n.Plan.Input)
}
