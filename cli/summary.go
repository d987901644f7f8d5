package cli

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/jobrun/jobrun/executor"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func printSummary(w io.Writer, report *executor.Report) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "component\ttype\trows in\trows out\trejected")
	for _, name := range report.Order {
		c := report.Components[name]
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", name, c.Type, grouped(c.RowsIn), grouped(c.RowsOut), grouped(c.Rejected))
	}
	table.Flush()
	took := time.Duration(report.Seconds * float64(time.Second)).Round(time.Millisecond)
	fmt.Fprintf(w, "%s: %s in %s\n", report.Job, report.Status, took)
}

// shortfall says why a run that ended is not a clean one.
func shortfall(report *executor.Report) string {
	var causes []string
	if report.StoredRejects > 0 {
		causes = append(causes, fmt.Sprintf("rejects stored in %s: %s", report.RejectsFile, grouped(report.StoredRejects)))
	}
	for _, name := range report.Order {
		if c := report.Components[name]; c.Dropped > 0 {
			causes = append(causes, fmt.Sprintf("messages dropped at %s: %s", name, grouped(c.Dropped)))
		}
		if c := report.Components[name]; c.Nulled > 0 {
			causes = append(causes, fmt.Sprintf("values of the wrong type set to null by %s: %s", name, grouped(c.Nulled)))
		}
	}
	return "done, but not every row arrived whole; " + strings.Join(causes, "; ")
}

// grouped writes a count with commas between thousands.
func grouped(count int64) string {
	digits := strconv.FormatInt(count, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
