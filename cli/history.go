package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
)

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
			lines = lines[len(lines)-int(min(last, uint(len(lines)))):]
			switch {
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
		unsure := ""
		for _, c := range report.Components {
			switch jobfile.Role(c.Role) {
			case jobfile.Source:
				read += c.RowsIn
			case jobfile.Sink:
				written += c.RowsOut
				if c.RowsOut > 0 && c.Committed != nil && !*c.Committed {
					unsure = "up to "
				}
			}
			rejected += c.Rejected
		}
		message := ""
		if report.Error != nil {
			message = watch.Printable(*report.Error)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%.1f\t%s\t%s\t%s\t%s\n", report.Started.Format(time.RFC3339), report.Status,
			report.ExitCode, report.Seconds, watch.Grouped(read), unsure+watch.Grouped(written), watch.Grouped(rejected), message)
	}
	return table.Flush()
}

// addToHistory records a run that never began, or its history would end with a success. A job that
// has no state folder gets none for this.
func addToHistory(folder state.Folder, report *executor.Report) error {
	if _, err := os.Stat(folder.Dir); err != nil {
		return err
	}
	unlock, err := folder.Lock()
	if err != nil {
		return err
	}
	line := report.Line()
	end, err := folder.BeginRun(line)
	if err == nil {
		err = end(line)
	}
	return errors.Join(err, unlock())
}
