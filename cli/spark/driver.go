package spark

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor"
)

// Settings say how a job is spread over Spark.
type Settings struct {
	// Staging is a folder that every worker sees, or one in a bucket. The default is the job file's.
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
	// Staging is what each task is given. Folder has the manifest, and is the same unless that is a bucket.
	Job, Staging, Folder string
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
	parent, staging staging
	// address is how tasks name the staging folder.
	address  string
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
	if isBucket(d.Staging) {
		_, err = openBucket(d.graph, d.Staging)
	} else {
		d.Staging, err = filepath.Abs(d.Staging)
	}
	if err != nil {
		return nil, fmt.Errorf("--staging: %w", err)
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
		own.nodes[s.root].Connection = s.root.Connection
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
		run.Log.Info("submitting to Spark", "tasks", rounds, "staging", d.address)
		err = d.follow(ctx, run, rounds, count)
	}
	if err == nil {
		err = d.rejoin()
	}
	if err != nil {
		return errors.Join(err, d.adoptUploads(d.staging, "", nil))
	}
	if err := d.adoptUploads(d.staging, "", d.outcomes); err != nil {
		return err
	}
	pieces, err := d.staging.pieces(d.channelsTo(d.onDriver))
	d.load(d.feeds, pieces)
	return err
}

// makeStaging also removes what crashed runs have left, and has the outputs discard their uploads.
func (d *driver) makeStaging(run *components.Run) error {
	own, err := run.Dir() // which, unlike its name, tells the job from others that may be running
	if err != nil {
		return err
	}
	host, _ := os.Hostname()
	name := fmt.Sprintf(".jobrun-spark-%x", xxh3.HashString(host+own))
	if isBucket(d.Staging) {
		d.address = strings.TrimSuffix(d.Staging, "/") + "/" + name
		files, err := openBucket(d.graph, d.address)
		if err != nil {
			return err
		}
		d.parent = staging{filepath.Join(own, name), &bucket{Bucket: files}}
		d.staging = staging{d.parent.path(run.ID), &bucket{files, run.ID}}
	} else {
		d.parent = staging{dir: filepath.Join(d.Staging, name)}
		d.staging = staging{dir: d.parent.path(run.ID)}
		d.address = d.staging.dir
	}
	if err := d.adoptUploads(d.parent, "*/", nil); err != nil {
		return err
	}
	return errors.Join(d.clear(), os.MkdirAll(d.staging.dir, 0o700))
}

func (d *driver) clear() error {
	err := os.RemoveAll(d.parent.dir)
	if d.parent.bucket != nil {
		return errors.Join(err, d.parent.bucket.Clear())
	}
	return err
}

// inParallel hides the time that each request to a bucket takes.
func inParallel(n int, do func(i int) error) error {
	const atOnce = 16
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(atOnce)
	for i := 0; i < n && failed.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// stage divides the input, and fills the staging folder.
func (d *driver) stage(ctx context.Context, run *components.Run) (rounds []int, err error) {
	if err := d.makeStaging(run); err != nil {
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
		if s.byKey == nil {
			reading += m.Tasks[s.root.Name]
		}
	}
	if d.Partitions == 0 {
		d.Partitions = min(reading, mostPartitions)
	}
	for _, s := range d.stages {
		if s.byKey != nil {
			m.Tasks[s.root.Name] = d.Partitions
		}
	}
	rounds = d.number(m.Tasks)
	for _, s := range d.stages {
		d.outcomes = append(d.outcomes, make([]*outcome, s.tasks)...)
		err := inParallel(len(shares[s]), func(i int) error { return d.staging.write(numbered(sharePrefix, s.first+i), shares[s][i]) })
		if err != nil {
			return nil, err
		}
	}
	return rounds, writeValue(d.staging.path(manifestFile), m)
}

// follow has the tasks run, and counts each as it finishes.
func (d *driver) follow(ctx context.Context, run *components.Run, rounds []int, count func(map[string]executor.ComponentReport) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- d.Scheduler(ctx, run, Application{d.graph.Name, d.address, d.staging.dir, rounds}) }()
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

// staged returns the tasks that have a file with the prefix and no outcome yet, in order.
func (d *driver) staged(prefix string) (tasks []int, err error) {
	names, err := d.staging.names(prefix + "*")
	for _, name := range names {
		task, err := strconv.Atoi(strings.TrimPrefix(name, prefix))
		if err == nil && task < len(d.outcomes) && d.outcomes[task] == nil {
			tasks = append(tasks, task)
		}
	}
	slices.Sort(tasks)
	return tasks, err
}

func (d *driver) collect(count func(map[string]executor.ComponentReport) error) error {
	tasks, err := d.staged(donePrefix)
	if err != nil {
		return err
	}
	err = inParallel(len(tasks), func(i int) error {
		dir, err := d.staging.done(tasks[i])
		if err != nil {
			return err
		}
		return readValue(filepath.Join(dir, outcomeFile), &d.outcomes[tasks[i]])
	})
	for i := 0; i < len(tasks) && err == nil; i++ {
		err = count(d.outcomes[tasks[i]].Counts)
	}
	return err
}

// explain prefers the fault of the first task that failed to what Spark says of it.
func (d *driver) explain(failure error, count func(map[string]executor.ComponentReport) error) error {
	tasks, err := d.staged(failedPrefix)
	if len(tasks) == 0 {
		return errors.Join(failure, err)
	}
	var failed outcome
	encoded, err := d.staging.read(numbered(failedPrefix, tasks[0]))
	if err == nil {
		err = decode(encoded, &failed)
	}
	if err != nil {
		return errors.Join(failure, err)
	}
	_ = count(failed.Counts) // the run fails in any case
	return errors.New(failed.Error)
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
	if d.parent.bucket != nil {
		defer d.parent.bucket.Close()
	}
	if err := d.clear(); err != nil {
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
