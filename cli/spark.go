package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/spark"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

const (
	// leastTaskSize keeps a size without its unit from making a task of every row.
	leastTaskSize = 1 << 10
	// mostPartitions bounds the shuffle, in which every task sends to each partition.
	mostPartitions = 10_000
)

func (a *app) sparkCommand() *cobra.Command {
	var settings spark.Settings
	var taskSize string
	var submitArgs []string
	var module bool
	cmd := a.runCommandWith(func(path string, options executor.Options) (*executor.Job, error) {
		size, err := jobfile.ParseSize(taskSize)
		switch {
		case err != nil || size < leastTaskSize:
			return nil, errors.New("--task-size takes a size from 1KiB up, such as 64MiB")
		case settings.Partitions < 0 || settings.Partitions > mostPartitions:
			return nil, fmt.Errorf("--partitions takes a number from 1 to %d", mostPartitions)
		}
		var missing error
		settings.TaskSize = int64(size)
		settings.Scheduler, missing = spark.Submit(submitArgs)
		job, err := spark.Load(path, options, settings)
		if err != nil {
			return nil, err
		}
		return job, missing
	})
	cmd.Use, cmd.Short = "spark JOB [flags] [-- SPARK-SUBMIT ARGS]", "Run a job that ends on Apache Spark"
	cmd.Example = `  jobrun spark nightly.yaml --set day=2027-01-31 -- --master spark://head:7077
  jobrun spark --module > jobrun_spark.py`
	cmd.Flags().StringVar(&settings.Staging, "staging", "", "a `FOLDER` that every worker sees, or s3://BUCKET/FOLDER, for the run's private files (default: the job file's)")
	cmd.Flags().StringVar(&taskSize, "task-size", "128MiB", "the `SIZE` of the input that one task reads")
	cmd.Flags().IntVar(&settings.Partitions, "partitions", 0, "how many tasks share each aggregate, dedupe or sort (default: as many as read the input, up to 1000)")
	cmd.Flags().BoolVar(&module, "module", false, "print the Python module that runs jobs from a PySpark program")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			args, submitArgs = args[:dash], args[dash:]
		}
		if module {
			return noArguments(cmd, args)
		}
		return oneJob(cmd, args)
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !module {
			return run(cmd, args)
		}
		_, err := fmt.Fprint(a.stdout, spark.Module)
		return err
	}
	return cmd
}

// sparkWorkerCommand has what the Python side starts. Standard input and output carry its frames.
func (a *app) sparkWorkerCommand() *cobra.Command {
	options := executor.Options{Types: a.types, Log: slog.New(a.warnings())}
	cmd := &cobra.Command{Use: "spark-worker", Hidden: true}
	cmd.PersistentFlags().IntVar(&options.Executors, "executors", 0, "how many batches are worked on at once")
	cmd.AddCommand(&cobra.Command{
		Use: "task STAGING NUMBER", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			task, err := strconv.Atoi(args[1])
			if err != nil {
				return err
			}
			return spark.RunTask(cmd.Context(), args[0], task, options, os.Stdin, a.stdout)
		},
	}, &cobra.Command{
		Use: "describe", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return spark.Describe(options, os.Stdin, a.stdout) },
	}, &cobra.Command{
		Use: "serve", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return spark.Serve(cmd.Context(), options, os.Stdin, a.stdout)
		},
	})
	return cmd
}
