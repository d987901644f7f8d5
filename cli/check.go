package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/trial"
	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/state"
)

func (a *app) checkCommand() *cobra.Command {
	var flags stateFlags
	var connect bool
	cmd := &cobra.Command{
		Use:     "check JOB...",
		Short:   "Report every mistake in job files, and compare them with their stored state, without touching a server",
		Example: "  jobrun check jobs/*.yaml\n  jobrun check orders.yaml --connect",
		Args:    takes(1, math.MaxInt, "one or more job files"),
		RunE: func(cmd *cobra.Command, paths []string) error {
			options, err := flags.options(a)
			if err != nil {
				return err
			}
			options.StateDir = flags.dir
			worst := executor.ExitOK
			for _, path := range paths {
				worst = max(worst, a.check(cmd.Context(), path, options, connect))
			}
			return exitError{code: worst}
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&connect, "connect", false, "also log in to each server, and compare any state that it holds")
	return cmd
}

func (a *app) check(ctx context.Context, path string, options executor.Options, connect bool) (code int) {
	var job *executor.Job
	var err error
	if trial.IsTestFile(path) {
		_, _, err = trial.ReadCases(path)
	} else {
		options.NoServers = !connect
		job, err = executor.Load(path, options)
	}
	if err != nil {
		a.printError(err)
		switch {
		case onlyFaults(err, func(f executor.Fault) bool { return f.Unchecked }):
			return executor.ExitOK
		case connect && onlyFaults(err, inData):
			return executor.ExitFailed
		}
		return executor.ExitBadJob
	}
	if job != nil {
		a.printError(job.Graph().Warnings)
		if !a.compareState(ctx, path, options, job, connect) {
			return executor.ExitBadJob
		}
	}
	if watch.IsTerminal(a.stderr) {
		fmt.Fprintf(a.stderr, "%s: ok\n", path)
	}
	if !connect || job == nil {
		return executor.ExitOK
	}
	for _, source := range job.Graph().Sources {
		if learner, ok := source.Component.(learner); ok && learner.LearnedSetting() != "" {
			learned := learner.LearnedSetting()
			fmt.Fprintf(a.stderr, "%s: %s has the %s\n", path, source.Name, watch.Printable(learned))
		}
	}
	outcomes, err := job.Probe(ctx)
	for _, name := range slices.Sorted(maps.Keys(outcomes)) {
		outcome := "ok"
		if outcomes[name] != nil {
			code, outcome = executor.ExitFailed, watch.Printable(outcomes[name].Error())
		}
		fmt.Fprintf(a.stderr, "%s: connection %s: %s\n", path, name, outcome)
	}
	if err != nil {
		a.printError(err)
		return executor.ExitFailed
	}
	return code
}

// compareState says what a run would do with what the job and its subjobs have stored, and reports whether it could run.
// Where all is as it was, only a terminal is told.
func (a *app) compareState(ctx context.Context, path string, options executor.Options, job *executor.Job, connect bool) bool {
	folder, err := state.Locate(options.StateDir, job.Name())
	if err != nil {
		return true // there is no place where any could be
	}
	say := func(text string) { fmt.Fprintf(a.stderr, "%s: %s\n", path, watch.Printable(text)) }
	refused := false
	err = eachState(job.Name(), folder, job, "", nil, func(_ string, _ state.Folder, part *executor.Job) error {
		if part == nil || part.HasSubjobs() && part != job {
			return nil
		}
		findings, err := part.CompareState(ctx, connect)
		if errors.Is(err, executor.ErrStateOnBroker) {
			say(err.Error() + "; to compare the job with it, add --connect")
			return nil
		}
		for _, finding := range findings {
			asItWas := finding.Fate == executor.Kept && len(finding.Changes) == 0
			if finding.Fate != executor.Unneeded && (!asItWas || watch.IsTerminal(a.stderr)) {
				say(finding.String())
			}
			refused = refused || finding.Fate == executor.Refused
		}
		return err
	})
	if err != nil {
		say(err.Error())
	}
	return err == nil && !refused
}

// onlyFaults reports whether err lists faults of a job file, and all are of one kind.
func onlyFaults(err error, ofKind func(executor.Fault) bool) bool {
	faults, ok := errors.AsType[executor.Faults](err)
	return ok && !slices.ContainsFunc(faults, func(f executor.Fault) bool { return !ofKind(f) })
}

func inData(f executor.Fault) bool { return f.InData }

// learner is a source that may get a setting from its server.
type learner interface {
	// LearnedSetting returns it as a job file would have it, or nothing.
	LearnedSetting() string
}
