package cli

import (
	"bufio"
	"context"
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

	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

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

func (a *app) stateCommand() *cobra.Command {
	var flags stateFlags
	var reset bool
	cmd := &cobra.Command{
		Use:     "state JOB [--reset [COMPONENT...]]",
		Short:   "Show what a job has stored, or reset it",
		Example: "  jobrun state nightly.yaml\n  jobrun state nightly.yaml --reset totals\n  jobrun state nightly.yaml --reset",
		Args: func(cmd *cobra.Command, args []string) error {
			if reset && len(args) > 1 {
				return nil
			}
			return oneJob(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			name, folder, err := flags.locate(a, args[0])
			if err != nil {
				return err
			}
			job, err := flags.load(a, args[0], folder)
			if err != nil {
				return err
			}
			err = eachState(name, folder, job, flags.only, args[1:], func(name string, folder state.Folder, job *executor.Job) error {
				switch {
				case len(args) > 1:
					return resetComponents(cmd.Context(), a.stderr, name, folder, job, args[1:])
				case reset:
					return resetState(cmd.Context(), a.stderr, name, folder, job)
				}
				return printState(cmd.Context(), a.stdout, name, folder, job)
			})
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
	cmd.Flags().BoolVar(&reset, "reset", false,
		"forget the positions and held rows of the named components, or of all; stored rejects, the history and brokers' durables stay")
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
	mentionUnsent(w, name, folder)
	fmt.Fprintf(w, "%s: the next run starts afresh\n", name)
	return nil
}

func mentionUnsent(w io.Writer, name string, folder state.Folder) {
	if kept, _ := os.ReadDir(folder.UnsentPath()); len(kept) > 0 { // it is rarely there
		fmt.Fprintf(w, "%s: files that had not been uploaded are kept in %s, some in hidden folders; no run will send them\n",
			name, folder.UnsentPath())
	}
}

// resetComponents forgets the state of some components, in the folder and on any broker.
func resetComponents(
	ctx context.Context, w io.Writer, name string, folder state.Folder, job *executor.Job, reset []string,
) (err error) {
	unlock, err := folder.Lock()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	var known, holding []string
	crashed := false
	edit := func(place state.Folder) error {
		before, err := place.ReadCheckpoint()
		if err != nil {
			return err
		}
		known = slices.AppendSeq(known, maps.Keys(before.Components))
		if before.Pending != nil {
			known = append(known, before.Pending.Component)
		}
		after, err := place.ResetComponents(reset)
		if err != nil {
			return err
		}
		for component, stored := range after.Components {
			if stored.Snapshot != nil {
				holding = append(holding, component)
			}
		}
		crashed = crashed || !after.Finished
		return nil
	}
	var nodes []*jobfile.Node
	if job != nil {
		nodes = job.Graph().Nodes
		for _, node := range nodes {
			if node.Role == jobfile.Step && node.StepOf != "" && slices.Contains(reset, node.StepOf) {
				reset = append(reset, node.Name) // a query's state is that of its steps
			}
		}
		if err := job.EditBrokerState(ctx, edit); err != nil {
			return err
		}
	}
	if err := edit(folder); err != nil {
		return err
	}
	for _, node := range nodes {
		known = append(known, node.Name)
		if !slices.Contains(holding, node.Name) {
			continue
		}
		for _, source := range node.Sources {
			if slices.Contains(reset, source.Name) {
				fmt.Fprintf(w, "%s: %s still remembers the rows of %s; if they will be read again, reset it too\n",
					name, node.Name, source.Name)
			}
		}
	}
	mentionUnsent(w, name, folder)
	if crashed {
		fmt.Fprintf(w, "%s: the last run did not finish. A step that is reset gives up the rows that it held, and an output "+
			"leaves any that it had not published in a hidden .jobrun-* folder beside it\n", name)
	}
	for _, component := range reset {
		if slices.Contains(known, component) {
			fmt.Fprintf(w, "%s: %s starts afresh in the next run\n", name, component)
		} else {
			err = errors.Join(err, schema.Unknown("component", component, slices.Compact(slices.Sorted(slices.Values(known)))))
		}
	}
	return err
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
		err := folder.ReadJournal(journal, checkpoint.Reset, func(record state.Record) error {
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
		fmt.Fprintf(table, "%s\t%s%s\n", component, stored.Type, describeStored(stored))
		for _, list := range folder.ComponentLists(component) {
			entries, err := countLines(list)
			if err != nil {
				return err
			}
			fmt.Fprintf(table, "\t%s listed in %s\n", watch.Grouped(entries), list)
		}
	}
	return nil
}

func describeStored(stored state.Component) string {
	const longest = 400
	switch {
	case stored.Snapshot != nil:
		return ": " + watch.Grouped(stored.Snapshot.Bytes) + " bytes of held rows"
	case len(stored.Saved) == 0 || string(stored.Saved) == "{}":
		return ""
	case !utf8.Valid(stored.Saved):
		return ": " + watch.Grouped(int64(len(stored.Saved))) + " bytes"
	case len(stored.Saved) > longest:
		start := strings.ToValidUTF8(string(stored.Saved[:longest]), "")
		return fmt.Sprintf(": %s... (%s bytes)", watch.Printable(start), watch.Grouped(int64(len(stored.Saved))))
	}
	return ": " + watch.Printable(string(stored.Saved))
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
