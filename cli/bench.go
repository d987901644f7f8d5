package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/bench"
	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
)

type benchFlags struct {
	stateFlags
	bench.Options
	json, html, baseline, cpuProfile, heapProfile string
	tolerance                                     float64
}

const liveWarning = "--live: every run is a real one. It takes the job's lock, consumes and acknowledges its input, writes its outputs and keeps its state."

func (a *app) benchCommand() *cobra.Command {
	var flags benchFlags
	cmd := &cobra.Command{
		Use:   "bench [JOB]",
		Short: "Measure a job's throughput and find its bottleneck",
		Long: `Measure a job's throughput and find its bottleneck.

Nothing is sent, written, moved or acknowledged: files are read, broker and table inputs are fed
generated rows, and outputs are encoded and discarded. Without a job, it runs a built-in suite.`,
		Example: `  jobrun bench
  jobrun bench orders.yaml --executors 1,2,4 --html bench.html
  jobrun bench orders.yaml --baseline last.json
  jobrun bench orders.yaml --live --pool 1,8 --duration 30s`,
		Args: takes(0, 1, "one job file or none"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := flags.complete(a, cmd, len(args) == 1); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends the process
			switch err := a.benchParts(ctx, args, flags); {
			case ctx.Err() != nil:
				return exitError{executor.ExitInterrupted, bench.ErrInterrupted}
			case errors.Is(err, executor.ErrLocked):
				return exitError{executor.ExitLocked, err}
			case errors.As(err, new(bench.RunError)):
				return exitError{executor.ExitFailed, err}
			default:
				return err
			}
		},
	}
	flags.add(cmd)
	set := cmd.Flags()
	set.BoolVar(&flags.Live, "live", false, "use the real connections and state: every run consumes input and writes output; then the default is one run and no warm-up")
	set.Int64Var(&flags.Rows, "rows", 1_000_000, "how many rows to generate for each broker or table input")
	set.StringToStringVar(&flags.Samples, "sample", nil, "feed an input the rows of a file, over and over, as `INPUT=FILE`")
	set.DurationVar(&flags.Duration, "duration", 10*time.Second, "the longest run of a job that is endless or throttled")
	set.IntVar(&flags.Runs, "runs", 5, "how many runs to measure")
	set.IntVar(&flags.WarmUps, "warmup", 1, "how many runs to do first, unmeasured")
	set.IntSliceVar(&flags.Executors, "executors", nil, "numbers of executors to try, as `N,...`")
	set.IntSliceVar(&flags.BatchRows, "batch", nil, "limits on the messages in a batch to try, as `N,...`")
	set.IntSliceVar(&flags.PoolSizes, "pool", nil, "sizes of each executor's pools to try, as `N,...`; a job needs --live for this")
	set.StringVar(&flags.json, "json", "", "write the result to `FILE` as JSON; - is standard output")
	set.StringVar(&flags.html, "html", "", "write the result to `FILE` as a page with charts")
	set.StringVar(&flags.baseline, "baseline", "", "compare with the `FILE` of an earlier --json, and exit with 1 on a regression")
	set.Float64Var(&flags.tolerance, "tolerance", 5, "how many `PERCENT` the fastest run may fall below the baseline's slowest")
	set.StringVar(&flags.cpuProfile, "cpuprofile", "", "write a CPU profile of the runs to `FILE`, for go tool pprof")
	set.StringVar(&flags.heapProfile, "memprofile", "", "write a heap profile to `FILE`, for go tool pprof")
	return cmd
}

// complete refuses flags that are wrong or would do nothing, and fills in the options.
func (f *benchFlags) complete(a *app, cmd *cobra.Command, hasJob bool) (err error) {
	given := cmd.Flags().Changed
	refused, why := []string{"pool", "state"}, "needs --live"
	if !hasJob {
		refused, why = []string{"live", "sample", "set", "at", "state", "duration"}, "needs a job"
	} else if f.Live {
		refused, why = []string{"rows", "sample"}, "has no effect with --live"
	}
	if i := slices.IndexFunc(refused, given); i >= 0 {
		return fmt.Errorf("--%s %s", refused[i], why)
	}
	outside := func(values []int, most int) bool {
		return slices.ContainsFunc(values, func(n int) bool { return n < 1 || n > most })
	}
	switch {
	case f.Rows < 1 || f.Runs < 1 || f.Duration <= 0 || f.WarmUps < 0:
		return errors.New("--rows, --runs and --duration must be above zero, and --warmup not below it")
	case outside(f.Executors, 1024) || outside(f.PoolSizes, 1024) || outside(f.BatchRows, 1_000_000):
		return errors.New("--executors and --pool take numbers from 1 to 1024, and --batch from 1 to 1000000")
	case !(f.tolerance >= 0 && f.tolerance < 100):
		return errors.New("--tolerance takes a percentage from 0 to below 100")
	case given("tolerance") && f.baseline == "":
		return errors.New("--tolerance needs --baseline")
	}
	f.Job, err = f.options(a)
	if f.Live {
		f.Job.StateDir = f.dir
	}
	if f.Live && !given("warmup") {
		f.WarmUps = 0
	}
	if !given("runs") && f.Live {
		f.Runs = 1
	} else if !given("runs") && !hasJob {
		f.Runs = 3
	}
	return err
}

// benchParts measures each subjob that has components, or else the job or the suite.
func (a *app) benchParts(ctx context.Context, job []string, flags benchFlags) error {
	if len(job) == 0 {
		return a.bench(ctx, job, &flags)
	}
	parts, err := a.partsOf(job[0], flags.Job)
	if len(parts) > 1 && (flags.Live || flags.json+flags.html+flags.baseline != "" || len(flags.Samples) > 0) {
		return errors.New("--live, --json, --html, --baseline and --sample are for one subjob; name it with --only")
	}
	for _, part := range parts {
		flags.Job = part.Options
		if len(parts) > 1 {
			fmt.Fprintf(a.stdout, "== %s\n", watch.Printable(part.Name))
		}
		if flags.Live && part.Path == job[0] { // a subjob keeps its state with the job's
			_, folder, _ := flags.locate(a, job[0])
			flags.Job.StateDir = folder.Dir
		}
		if err := a.bench(ctx, []string{part.Path}, &flags); err != nil {
			return err
		}
	}
	return err
}

func (a *app) bench(ctx context.Context, job []string, flags *benchFlags) (err error) {
	if flags.Live {
		handler, flushLog := watch.Summarise(a.warnings())
		defer flushLog()
		flags.Job.Log = slog.New(handler)
	}
	var baseline *bench.Result
	if flags.baseline != "" {
		baseline, err = bench.ReadResult(flags.baseline)
		if err != nil {
			return fmt.Errorf("--baseline: %w", err)
		}
	}
	result, err := a.measure(ctx, job, flags)
	if err != nil {
		return err
	}
	result.Version = version()
	var regressed []string
	if baseline != nil {
		regressed, err = result.Compare(baseline, flags.tolerance/100)
	}
	if flags.json != "-" && flags.html != "-" {
		result.Print(a.stdout)
	}
	if err := errors.Join(a.save(flags.json, indentedJSON(result)), a.save(flags.html, result.HTML())); err != nil {
		return exitError{executor.ExitFailed, err}
	}
	if len(regressed) > 0 {
		return exitError{executor.ExitFailed, fmt.Errorf("slower than the baseline: %s", strings.Join(regressed, "; "))}
	}
	return err
}

func (a *app) measure(ctx context.Context, job []string, flags *benchFlags) (result *bench.Result, err error) {
	progress := func(string) {}
	if watch.IsTerminal(a.stderr) && !flags.Live { // a live job may print and log
		progress = func(what string) { fmt.Fprintf(a.stderr, "\r\x1b[K%.79s", watch.Printable(what)) }
	}
	defer progress("")
	progress("preparing the input")
	var b *bench.Bench
	if len(job) == 0 {
		b, err = bench.Suite(flags.Options)
	} else {
		b, err = bench.ForJob(ctx, job[0], flags.Options)
	}
	if err != nil {
		return nil, err
	}
	defer b.Close()
	if flags.Live {
		fmt.Fprintln(a.stderr, liveWarning)
	}
	var cpuProfile, heapProfile bytes.Buffer
	if flags.heapProfile != "" {
		runtime.MemProfileRate = 512 << 10
	}
	if flags.cpuProfile != "" {
		if err := pprof.StartCPUProfile(&cpuProfile); err != nil {
			return nil, err
		}
	}
	result, err = b.Measure(ctx, progress)
	pprof.StopCPUProfile()
	if err != nil {
		return nil, err
	}
	if flags.heapProfile != "" {
		err = pprof.WriteHeapProfile(&heapProfile)
	}
	return result, errors.Join(err, a.save(flags.heapProfile, heapProfile.Bytes()), a.save(flags.cpuProfile, cpuProfile.Bytes()))
}

// save writes a file if it has a name.
func (a *app) save(path string, content []byte) (err error) {
	if path == "-" {
		_, err = a.stdout.Write(content)
	} else if path != "" {
		err = writeFile(path, content)
	}
	return err
}
