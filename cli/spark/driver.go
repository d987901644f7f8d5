package spark

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor"
)

// Settings say how a job is spread over Spark.
type Settings struct {
	// Staging is a folder that every worker sees. The default is the job file's.
	Staging string
	// TaskSize is about how many bytes of input one task reads.
	TaskSize int64
	// Partitions is the number of tasks for each keyed step. The default follows the size of the input.
	Partitions int
	// Scheduler runs the tasks.
	Scheduler Scheduler
}

// Scheduler has [RunTask] called for each task of a run, at least once. A round starts when the one before has ended.
type Scheduler func(ctx context.Context, run *components.Run, app Application) error

// Application is a staged run.
type Application struct {
	Job, Staging string
	// Rounds has the number of tasks in each round. Tasks are numbered through all rounds.
	Rounds []int
}

const (
	// mostPartitions bounds the default, since more make the shuffled pieces too small.
	mostPartitions = 1000
	// countEvery is how often the counts of finished tasks are taken, for showing progress.
	countEvery = time.Second
)

// driver is the part of a run that the command does.
type driver struct {
	*plan
	Settings
	bundle   *bundle
	dividers map[*stage]distribute.Divider
	feeds    map[string]*feed
	log      *slog.Logger

	// parent holds the staging folder, and those that crashed runs of the job have left.
	parent   string
	staging  staging
	outcomes []*outcome // by task; nil until it is done
}

// Load checks that a job can run on Spark, and returns a job that does so when it is run.
func Load(path string, options executor.Options, settings Settings) (*executor.Job, error) {
	d := &driver{Settings: settings, bundle: newBundle(path, options), dividers: map[*stage]distribute.Divider{}}
	job, err := d.bundle.load(options)
	if err != nil {
		return nil, err
	}
	if job.HasSubjobs() {
		return nil, errors.New("a job with subjobs cannot run on Spark; run it with `jobrun run`, and have a command subjob start `jobrun spark`")
	}
	d.plan, err = newPlan(job)
	if err != nil {
		return nil, err
	}
	if d.Staging == "" {
		d.Staging = d.graph.Sources[0].Plan.Job.Dir
	}
	d.Staging, err = filepath.Abs(d.Staging)
	if err != nil {
		return nil, err
	}
	for _, s := range d.stages {
		if divider, ok := s.root.Component.(distribute.Divider); ok {
			d.dividers[s] = divider
		}
	}
	own := d.newPart(d.onDriver)
	d.feeds = own.feeds
	for s, divider := range d.dividers {
		own.nodes[s.root].Component = &dividedFeed{d.feeds[s.root.Name], divider.(components.Source)}
	}
	return job.Derive(own.Graph, d), nil
}

// Work implements [executor.Delegate].
func (d *driver) Work(ctx context.Context, run *components.Run, count func(map[string]executor.ComponentReport) error) error {
	d.log = run.Log
	rounds, err := d.stage(ctx, run)
	if err != nil {
		return err
	}
	if len(rounds) > 0 {
		run.Log.Info("submitting to Spark", "tasks", rounds, "staging", d.staging)
		if err := d.follow(ctx, run, rounds, count); err != nil {
			return err
		}
	}
	if err := d.rejoin(); err != nil {
		return err
	}
	pieces, err := d.staging.pieces(d.channelsTo(d.onDriver))
	d.load(d.feeds, pieces)
	return err
}

// stage divides the input, and fills the staging folder.
func (d *driver) stage(ctx context.Context, run *components.Run) (rounds []int, err error) {
	own, err := run.Dir() // which, unlike its name, tells the job from others that may be running
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	d.parent = filepath.Join(d.Staging, fmt.Sprintf(".jobrun-spark-%x", xxh3.HashString(host+own)))
	d.staging = staging(filepath.Join(d.parent, run.ID))
	if err := errors.Join(os.RemoveAll(d.parent), os.MkdirAll(string(d.staging), 0o700)); err != nil {
		return nil, fmt.Errorf("cannot make the staging folder: %w; name a folder that every worker sees with --staging", err)
	}
	m := manifest{Bundle: d.bundle, RunID: run.ID, Tasks: map[string]int{}}
	shares, reading := map[*stage][][]byte{}, 0
	for _, s := range d.stages {
		m.Tasks[s.root.Name] = 1
		if divider := d.dividers[s]; divider != nil {
			shares[s], err = divider.Divide(ctx, d.TaskSize)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.root.Name, err)
			}
			m.Tasks[s.root.Name] = len(shares[s])
		}
		if s.keyed == nil {
			reading += m.Tasks[s.root.Name]
		}
	}
	if d.Partitions == 0 {
		d.Partitions = min(reading, mostPartitions)
	}
	for _, s := range d.stages {
		if s.keyed != nil {
			m.Tasks[s.root.Name] = d.Partitions
		}
	}
	rounds = d.number(m.Tasks)
	for _, s := range d.stages {
		d.outcomes = append(d.outcomes, make([]*outcome, s.tasks)...)
		for i, share := range shares[s] {
			if err := os.WriteFile(d.staging.share(s.first+i), share, 0o600); err != nil {
				return nil, err
			}
		}
	}
	return rounds, writeValue(d.staging.path(manifestFile), m)
}

// follow has the tasks run, and counts each as it finishes.
func (d *driver) follow(ctx context.Context, run *components.Run, rounds []int, count func(map[string]executor.ComponentReport) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- d.Scheduler(ctx, run, Application{d.graph.Name, string(d.staging), rounds}) }()
	for {
		select {
		case <-time.After(countEvery):
			if err := d.collect(count); err != nil {
				cancel()
				<-ended
				return err
			}
		case failure := <-ended:
			if err := d.collect(count); err != nil || failure == nil {
				return err
			}
			return d.explain(failure, count)
		}
	}
}

func (d *driver) collect(count func(map[string]executor.ComponentReport) error) error {
	entries, err := os.ReadDir(string(d.staging))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		number, done := strings.CutPrefix(entry.Name(), donePrefix)
		task, err := strconv.Atoi(number)
		if !done || err != nil || task >= len(d.outcomes) || d.outcomes[task] != nil {
			continue
		}
		d.outcomes[task] = new(outcome)
		if err := readValue(filepath.Join(d.staging.done(task), outcomeFile), d.outcomes[task]); err != nil {
			return err
		}
		if err := count(d.outcomes[task].Counts); err != nil {
			return err
		}
	}
	return nil
}

// explain prefers the fault of the first task that failed to what Spark says of it.
func (d *driver) explain(failure error, count func(map[string]executor.ComponentReport) error) error {
	for task, done := range d.outcomes {
		var failed outcome
		if err := readValue(d.staging.failed(task), &failed); done != nil || errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return errors.Join(failure, err)
		}
		_ = count(failed.Counts) // the run fails in any case
		return errors.New(failed.Error)
	}
	return failure
}

// rejoin checks that the tasks fit together, and tells the sources how they were read.
func (d *driver) rejoin() error {
	var sent, received uint64
	for task, o := range d.outcomes {
		if o == nil {
			return fmt.Errorf("spark-submit ended before task %d had; it must wait for the application to finish", task)
		}
		sent, received = sent+o.Sent, received+o.Received
	}
	if sent != received {
		return errors.New("a task that Spark repeated gave other rows than before, as it does with rand(), uuid() " +
			"or a table that changes, so the results do not fit together; run the job again")
	}
	for _, s := range d.stages {
		var outcomes [][]byte
		for _, o := range d.outcomes[s.first:][:s.tasks] {
			outcomes = append(outcomes, o.Share)
		}
		if divider := d.dividers[s]; divider != nil {
			if err := divider.Rejoin(outcomes); err != nil {
				return fmt.Errorf("%s: %w", s.root.Name, err)
			}
		}
	}
	return nil
}

// Close implements [executor.Delegate]. A task that is being killed may still be adding
// files, which must not fail a run whose output has been published.
func (d *driver) Close(context.Context) error {
	if err := os.RemoveAll(d.parent); err != nil {
		d.log.Warn("the staging folder is left for the next run to remove", "error", err)
	}
	return nil
}

// dividedFeed is the feed of a source that the driver opens, and that publishes and remembers as in a local run.
type dividedFeed struct {
	*feed
	source components.Source
}

func (f *dividedFeed) Open(ctx context.Context, run *components.Run) error {
	return f.source.Open(ctx, run)
}

func (f *dividedFeed) Close(ctx context.Context) error { return f.source.Close(ctx) }

func (f *dividedFeed) Prepare(ctx context.Context, out *components.Output) error {
	if publisher, ok := f.source.(components.Publisher); ok {
		return publisher.Prepare(ctx, out)
	}
	return nil
}

func (f *dividedFeed) Publish(ctx context.Context) error {
	if publisher, ok := f.source.(components.Publisher); ok {
		return publisher.Publish(ctx)
	}
	return nil
}

func (f *dividedFeed) Save() ([]byte, error) {
	if saver, ok := f.source.(components.Saver); ok {
		return saver.Save()
	}
	return nil, nil
}
