package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/jobfile"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/internal/watch"
)

// stateFlags find a job's state.
type stateFlags struct {
	jobFlags
	dir string
}

func (f *stateFlags) add(cmd *cobra.Command) {
	f.jobFlags.add(cmd)
	addStateFlag(cmd, &f.dir)
}

// locate needs only the job's name, so it works without the passwords that a run would need.
func (f *stateFlags) locate(a *app, path string) (name string, folder state.Folder, err error) {
	options, err := f.options(a)
	if err == nil {
		name, err = jobfile.Name(path, options.Params)
	}
	if err == nil {
		folder, err = state.Locate(f.dir, name)
	}
	return name, folder, err
}

// load returns the job, which knows of any state on a broker. One that does not load is nil, unless it is known to have some.
func (f *stateFlags) load(a *app, path string, folder state.Folder) (*executor.Job, error) {
	options, err := f.options(a)
	if err != nil {
		return nil, err
	}
	options.StateDir = f.dir
	job, err := executor.Load(path, options)
	if !folder.HasID() {
		err = nil
	}
	return job, err
}

func (a *app) historyCommand() *cobra.Command {
	var flags stateFlags
	var last uint
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "history JOB",
		Short:   "List a job's recent runs",
		Example: "  jobrun history nightly.yaml --last 5",
		Args:    oneJob,
		RunE: func(_ *cobra.Command, args []string) error {
			name, folder, err := flags.locate(a, args[0])
			if err != nil {
				return err
			}
			lines, err := folder.History()
			if err != nil {
				return exitError{executor.ExitFailed, err}
			}
			switch lines = lines[len(lines)-int(min(last, uint(len(lines)))):]; {
			case asJSON:
				_, err = a.stdout.Write(slices.Concat(lines...))
			case len(lines) == 0:
				fmt.Fprintf(a.stderr, "%s has no runs in %s\n", name, folder.Dir)
			default:
				err = printHistory(a.stdout, lines)
			}
			return err
		},
	}
	flags.add(cmd)
	cmd.Flags().UintVar(&last, "last", 20, "how many runs to list")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each run's whole report, as one line of JSON")
	return cmd
}

func printHistory(w io.Writer, lines [][]byte) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "started\tstatus\texit\tseconds\tread\twritten\trejected\terror")
	for _, line := range lines {
		var report executor.Report
		if json.Unmarshal(line, &report) != nil {
			continue // cut short by a crash
		}
		var read, written, rejected int64
		for _, c := range report.Components {
			switch jobfile.Role(c.Role) {
			case jobfile.Source:
				read += c.RowsIn
			case jobfile.Sink:
				written += c.RowsOut
			}
			rejected += c.Rejected
		}
		message := ""
		if report.Error != nil {
			message = watch.Printable(*report.Error)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%.1f\t%s\t%s\t%s\t%s\n", report.Started.Format(time.RFC3339), report.Status,
			report.ExitCode, report.Seconds, watch.Grouped(read), watch.Grouped(written), watch.Grouped(rejected), message)
	}
	return table.Flush()
}

func (a *app) stateCommand() *cobra.Command {
	var flags stateFlags
	var reset bool
	cmd := &cobra.Command{
		Use:     "state JOB",
		Short:   "Show what a job has stored, or reset it",
		Example: "  jobrun state nightly.yaml\n  jobrun state nightly.yaml --reset",
		Args:    oneJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, folder, err := flags.locate(a, args[0])
			if err != nil {
				return err
			}
			job, err := flags.load(a, args[0], folder)
			if err != nil {
				return err
			}
			if reset {
				err = resetState(cmd.Context(), a.stderr, name, folder, job)
			} else {
				err = printState(cmd.Context(), a.stdout, name, folder, job)
			}
			switch {
			case errors.Is(err, state.ErrLocked):
				return exitError{executor.ExitLocked, err}
			case err != nil:
				return exitError{executor.ExitFailed, err}
			}
			return nil
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&reset, "reset", false, "forget positions and held rows; stored rejects, the history and brokers' durables stay")
	return cmd
}

func resetState(ctx context.Context, w io.Writer, name string, folder state.Folder, job *executor.Job) error {
	unlock, err := folder.Lock()
	if err != nil {
		return err
	}
	if last, err := folder.ReadCheckpoint(); err == nil && !last.Finished {
		fmt.Fprintf(w, "%s: the last run did not finish. Rows that its steps held are given up, and any that it had not "+
			"published are in a hidden .jobrun-* folder beside the output; save them before the next run\n", name)
	}
	if job != nil {
		err = job.ResetBrokerState(ctx)
	}
	if err == nil {
		err = folder.Reset()
	}
	if err := errors.Join(err, unlock()); err != nil {
		return err
	}
	fmt.Fprintf(w, "%s: the next run starts afresh\n", name)
	return nil
}

func printState(ctx context.Context, w io.Writer, name string, folder state.Folder, job *executor.Job) (err error) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "job\t%s\nfolder\t%s\n", name, folder.Dir)
	places := 0
	if job != nil {
		err = job.BrokerState(ctx, func(place string, copied state.Folder) error {
			places++
			fmt.Fprintf(table, "kept in\t%s\n", watch.Printable(place))
			return printCheckpoint(table, copied)
		})
	}
	if err == nil && places == 0 {
		err = printCheckpoint(table, folder)
	}
	if err != nil {
		return err
	}
	rejects, err := countLines(folder.RejectsPath())
	if rejects > 0 {
		fmt.Fprintf(table, "rejects\t%s in %s\n", watch.Grouped(rejects), folder.RejectsPath())
	}
	return errors.Join(err, table.Flush())
}

func printCheckpoint(table io.Writer, folder state.Folder) error {
	checkpoint, err := folder.ReadCheckpoint()
	if err != nil {
		return err
	}
	for _, journal := range checkpoint.Journals {
		err := folder.ReadJournal(journal, func(record state.Record) error {
			for component, saved := range record.Saved {
				stored := checkpoint.Components[component]
				stored.Saved = saved
				checkpoint.Components[component] = stored
			}
			return nil
		})
		if err != nil && !errors.Is(err, os.ErrNotExist) { // a run may have just replaced it
			return err
		}
	}
	switch written := checkpoint.Written.Format(time.RFC3339); {
	case checkpoint.Written.IsZero():
		fmt.Fprintln(table, "checkpoint\tnone")
	case checkpoint.Finished:
		fmt.Fprintf(table, "checkpoint\t%s\n", written)
	default:
		fmt.Fprintf(table, "checkpoint\t%s, of a run that is under way or was cut short; the next run goes on from it\n", written)
	}
	for _, component := range slices.Sorted(maps.Keys(checkpoint.Components)) {
		stored := checkpoint.Components[component]
		fmt.Fprintf(table, "%s\t%s: %s\n", component, stored.Type, describeStored(stored))
	}
	return nil
}

func describeStored(stored state.Component) string {
	const longest = 400
	switch {
	case stored.Snapshot != nil:
		return watch.Grouped(stored.Snapshot.Bytes) + " bytes of held rows"
	case !utf8.Valid(stored.Saved):
		return watch.Grouped(int64(len(stored.Saved))) + " bytes"
	case len(stored.Saved) > longest:
		start := strings.ToValidUTF8(string(stored.Saved[:longest]), "")
		return fmt.Sprintf("%s... (%s bytes)", watch.Printable(start), watch.Grouped(int64(len(stored.Saved))))
	}
	return watch.Printable(string(stored.Saved))
}

func countLines(path string) (int64, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	for reader, lines := bufio.NewReader(file), int64(0); ; {
		switch _, err := reader.ReadSlice('\n'); {
		case err == nil:
			lines++
		case errors.Is(err, io.EOF):
			return lines, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return lines, err
		}
	}
}
