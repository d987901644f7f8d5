package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/executor"
)

type runFlags struct {
	jobFlags
	log           logFlags
	executors     int
	state, report string
	timeout       time.Duration
}

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run JOB",
		Short: "Run a job",
		Example: `  jobrun jobs/quickstart.yaml
  jobrun nightly.yaml --set day=2027-01-31 --report report.json`,
		Args: oneJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("executors") && (flags.executors < 1 || flags.executors > 1024) {
				return flags.refuse(args[0], errors.New("--executors takes a number from 1 to 1024"))
			}
			return a.run(args[0], &flags)
		},
	}
	flags.add(cmd)
	flags.log.add(cmd)
	addStateFlag(cmd, &flags.state)
	cmd.Flags().IntVar(&flags.executors, "executors", 0, "how many batches are worked on at once (default: the job's setting, or the number of CPUs)")
	cmd.Flags().StringVar(&flags.report, "report", "", "write the outcome and counts to `FILE` as JSON, however the run ends")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "fail the run after this long, such as 10m")
	return cmd
}

func (a *app) run(path string, flags *runFlags) error {
	options, err := flags.options(a)
	handler, logErr := flags.log.handler(a)
	if flags.timeout < 0 {
		err = errors.New("--timeout must be positive")
	}
	if err := errors.Join(err, logErr); err != nil {
		return flags.refuse(path, err)
	}
	options.StateDir, options.Executors, options.Timeout, options.Log = flags.state, flags.executors, flags.timeout, slog.New(handler)
	job, err := executor.Load(path, options)
	if err != nil {
		return flags.refuse(path, err)
	}

	ctx, signals := watchSignals(context.Background(), job)
	report, err := job.Run(ctx)
	if code := signals.end(); report.ExitCode == executor.ExitInterrupted {
		report.ExitCode = code
	}

	if isTerminal(a.stderr) || flags.log.verbose && flags.log.format == "text" {
		printSummary(a.stderr, report)
	}
	if report.ExitCode == executor.ExitIncomplete {
		err = errors.New(shortfall(report))
	}
	if reportErr := writeReport(flags.report, report); reportErr != nil {
		err, report.ExitCode = errors.Join(err, reportErr), max(report.ExitCode, executor.ExitFailed)
	}
	if err == nil {
		return nil
	}
	if flags.log.format == "json" {
		options.Log.Error(err.Error(), "job", report.Job, "status", report.Status, "exit_code", report.ExitCode)
		err = nil
	}
	return exitError{report.ExitCode, err}
}

// refuse reports a run that never began.
func (f *runFlags) refuse(path string, err error) error {
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	code := executor.ExitBadJob
	if faults := (executor.Faults{}); errors.As(err, &faults) && !slices.ContainsFunc(faults, func(f executor.Fault) bool { return !f.Missing }) {
		code = executor.ExitFailed
	}
	if reportErr := writeReport(f.report, executor.FailureReport(name, code, err)); reportErr != nil {
		err = fmt.Errorf("%s\n%w", err.Error(), reportErr)
	}
	return exitError{code, err}
}

func writeReport(path string, report *executor.Report) error {
	if path == "" {
		return nil
	}
	text, err := json.MarshalIndent(report, "", "  ")
	if err == nil {
		err = writeFile(path, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

// writeFile replaces a file in one step, so that nothing reads half of it. A device, pipe or link is written through.
func writeFile(path string, content []byte) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, content, 0o666)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o666, renameio.WithTempDir(filepath.Dir(path)))
}
