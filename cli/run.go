package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/trial"
	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

type runFlags struct {
	stateFlags
	resume                      bool
	log                         logFlags
	executors                   int
	timeout                     time.Duration
	report, listen, metricsFile string
	load                        loadFunc
}

func (a *app) runCommand() *cobra.Command { return a.runCommandWith(executor.Load) }

// loadFunc loads the job that a command runs.
type loadFunc func(path string, options executor.Options) (*executor.Job, error)

func (a *app) runCommandWith(load loadFunc) *cobra.Command {
	flags := runFlags{load: load}
	cmd := &cobra.Command{
		Use:   "run JOB",
		Short: "Run a job",
		Example: `  jobrun quickstart.yaml
  jobrun nightly.yaml --set day=2027-01-31 --report report.json
  jobrun bridge.yaml --listen 9090`,
		Args: oneJob,
		RunE: func(cmd *cobra.Command, args []string) error { return a.run(cmd, args[0], &flags) },
	}
	flags.add(cmd)
	flags.log.add(cmd)
	cmd.Flags().BoolVar(&flags.resume, "resume", false, "go on from the subjob that failed, with the parameters and the time of that run")
	cmd.Flags().IntVar(&flags.executors, "executors", 0, "how many batches are worked on at once (default: the job's setting, or the number of CPUs)")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "fail the run after this long, such as 10m")
	cmd.Flags().StringVar(&flags.report, "report", "", "write the outcome and counts to `FILE` as JSON, however the run ends")
	cmd.Flags().StringVar(&flags.listen, "listen", "", "serve metrics, health and a status page at `ADDR`; a bare port means loopback")
	cmd.Flags().StringVar(&flags.metricsFile, "metrics-file", "", "write Prometheus metrics to `FILE`, during the run and at its end")
	return cmd
}

// watchedRun is a run with all that the command line shows of it.
type watchedRun struct {
	*app
	path     string
	flags    *runFlags
	progress *watch.Progress
	metrics  *watch.Metrics
	log      *slog.Logger
}

func (a *app) run(cmd *cobra.Command, path string, flags *runFlags) error {
	r := &watchedRun{app: a, path: path, flags: flags, progress: watch.NewProgress(a.stderr), metrics: watch.NewMetrics()}
	options, err := flags.options(a)
	handler, logErr := flags.log.handler(r.progress)
	address, listenErr := watch.Address(flags.listen)
	switch {
	case trial.IsTestFile(path):
		err = fmt.Errorf("%s holds test cases; run them with `jobrun test %[1]s`", path)
	case flags.listen != "" && listenErr != nil:
		err = listenErr
	case flags.resume && flags.only != "":
		err = errors.New("--resume and --only exclude each other")
	case flags.timeout < 0:
		err = errors.New("--timeout must be positive")
	case cmd.Flags().Changed("executors") && (flags.executors < 1 || flags.executors > 1024):
		err = errors.New("--executors takes a number from 1 to 1024")
	}
	if err := errors.Join(err, logErr); err != nil {
		return r.refuse(err)
	}
	handler, flushLog := watch.Summarise(handler)
	r.log = slog.New(handler)
	options.Resume = flags.resume
	options.StateDir, options.Executors, options.Timeout, options.Log = flags.dir, flags.executors, flags.timeout, r.log
	if flags.listen != "" || flags.metricsFile != "" {
		options.OnConfirmed = r.metrics.Confirmed
	}
	job, err := flags.load(path, options)
	if err != nil {
		return r.refuse(err)
	}
	report, err := r.follow(job, address)
	flushLog()
	if len(report.Order) > 0 && (watch.IsTerminal(a.stderr) || flags.log.verbose) && flags.log.format == "text" {
		watch.PrintSummary(a.stderr, report)
	}
	if report.Replay != nil && flags.log.format == "text" {
		printReplay(a.stderr, report.Replay)
	}
	if report.ExitCode == executor.ExitIncomplete {
		err = errors.New(watch.Shortfall(report))
	}
	return r.end(report, err)
}

// follow runs the job with its page, progress and signals.
func (r *watchedRun) follow(job *executor.Job, address string) (*executor.Report, error) {
	r.metrics.Follow(job)
	if r.flags.listen != "" {
		server, err := watch.Listen(address, job, r.metrics)
		if err != nil {
			code := executor.ExitFailed
			if locked := job.Locked(); locked != nil { // the address is taken by the run that is under way
				code, err = executor.ExitLocked, locked
			}
			return executor.FailureReport(job.Name(), code, err), err
		}
		defer server.Close()
		r.log.Info("listening", "url", "http://"+server.Address.String())
	}
	if r.flags.metricsFile != "" {
		defer r.metrics.KeepWriting(r.flags.metricsFile, func(err error) { r.log.Warn("metrics are out of date", "error", err) })()
	}
	// Counts that are redrawn would erase rows that the job prints on the same terminal.
	prints := slices.ContainsFunc(job.Graph().Nodes, func(n *jobfile.Node) bool { return n.Traits.Prints })
	if watch.IsTerminal(r.stderr) && os.Getenv("TERM") != "dumb" && (!prints || isRegularFile(r.stdout)) {
		defer r.progress.Follow(job)()
	}
	ctx, signals := watchSignals(context.Background(), job)
	report, err := job.Run(ctx)
	if code := signals.end(); report.ExitCode == executor.ExitInterrupted {
		report.ExitCode = code
	}
	r.metrics.End(report)
	return report, err
}

func isRegularFile(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// refuse ends a run that never began.
func (r *watchedRun) refuse(err error) error {
	code := executor.ExitBadJob
	if onlyFaults(err, inData) {
		code = executor.ExitFailed
	}
	return r.end(executor.FailureReport("", code, err), err)
}

// end writes the report and the metrics, and says what went wrong.
func (r *watchedRun) end(report *executor.Report, err error) error {
	if report.RunID == "" { // the executor has not seen it
		name, folder, err := r.flags.locate(r.app, r.path)
		report.Job = cmp.Or(report.Job, name, strings.TrimSuffix(filepath.Base(r.path), filepath.Ext(r.path)))
		if err == nil {
			_ = addToHistory(folder, report) // the run's own fault is the one to tell
		}
	}
	writeErr := writeReport(r.flags.report, report)
	// The metrics belong to the run that holds the lock.
	r.metrics.End(report)
	if r.flags.metricsFile != "" && report.ExitCode != executor.ExitLocked {
		writeErr = errors.Join(writeErr, r.metrics.WriteFile(r.flags.metricsFile))
	}
	code := report.ExitCode
	if writeErr != nil {
		code = max(code, executor.ExitFailed)
	}
	for _, failure := range []error{err, writeErr} {
		if failure != nil && r.log != nil && r.flags.log.format == "json" {
			r.log.Error(failure.Error(), "job", report.Job, "status", report.Status, "exit_code", code)
		} else if failure != nil {
			r.printError(failure)
		}
	}
	return exitError{code: code}
}
