package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/trial"
	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

func (a *app) previewCommand() *cobra.Command {
	var flags jobFlags
	var rows int
	var wait time.Duration
	var points []string
	cmd := &cobra.Command{
		Use:   "preview JOB [COMPONENT[.PORT]...]",
		Short: "Show the first rows and their types, writing and acknowledging nothing",
		Long: "Show the first rows and their types, writing and acknowledging nothing.\n\n" +
			"Without a component it shows what each output would be given.",
		Example: "  jobrun preview orders.yaml\n  jobrun preview orders.yaml priced orders.reject --rows 3",
		Args:    takes(1, math.MaxInt, "a job file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := flags.options(a)
			if err != nil || rows < 1 {
				return cmp.Or(err, errors.New("--rows must be at least 1"))
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			points = append(points, args[1:]...)
			parts, err := a.partsOf(args[0], options)
			shown := 0
			for _, part := range parts {
				at := pointsIn(part, points)
				if err == nil && (len(points) == 0 || len(at) > 0) {
					fmt.Fprint(a.stdout, "\n"[:min(shown, 1)])
					shown++
					err = a.preview(ctx, part, at, rows, wait)
				}
			}
			if err == nil && shown == 0 {
				return fmt.Errorf("no subjob has %s; write SUBJOB/COMPONENT, as `jobrun graph` shows them", points[0])
			}
			return err
		},
	}
	flags.add(cmd)
	cmd.Flags().IntVarP(&rows, "rows", "n", 10, "how many rows to show")
	cmd.Flags().StringSliceVar(&points, "component", nil, "a component or port to show, like an argument")
	cmd.Flags().DurationVar(&wait, "wait", 3*time.Second, "how long to listen to a stream")
	return cmd
}

func (a *app) preview(ctx context.Context, part executor.Part, at []string, rows int, wait time.Duration) error {
	previewed, err := trial.Preview(ctx, part.Path, part.Options, at, rows, wait)
	if errors.As(err, new(trial.RunError)) {
		return exitError{executor.ExitFailed, err}
	}
	for i, sample := range previewed.Samples {
		fmt.Fprint(a.stdout, "\n"[:min(i, 1)])
		sample.Point = strings.TrimPrefix(part.Name+"/"+sample.Point, "/")
		printSample(a.stdout, sample)
	}
	for _, name := range previewed.Unanswered {
		fmt.Fprintln(a.stderr, watch.Printable(name+" sends no requests in a preview, so the columns of its replies are null"))
	}
	for _, first := range previewed.Rejects {
		reason, origin := first.Rows.Column(1).ValueStr(0), first.Rows.Column(2).ValueStr(0)
		fmt.Fprintln(a.stderr, watch.Printable(fmt.Sprintf("%s has rows, the first from %s: %s", first.Point, origin, reason)))
	}
	return err
}

func printSample(w io.Writer, sample trial.Sample) {
	const widestCell = 80
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	line := func(cell func(column int) string) {
		cells := make([]string, sample.Rows.NumCols())
		for i := range cells {
			cells[i] = watch.Printable(cell(i))
			if len([]rune(cells[i])) > widestCell {
				cells[i] = fmt.Sprintf("%.*s...", widestCell-3, cells[i])
			}
		}
		fmt.Fprintln(table, "  "+strings.Join(cells, "\t"))
	}
	fmt.Fprintln(w, sample.Point)
	line(sample.Rows.ColumnName)
	line(func(i int) string { return schema.TypeName(sample.Rows.Column(i).DataType()) })
	for row := range int(sample.Rows.NumRows()) {
		line(func(i int) string { return trial.Cell(sample.Rows.Column(i), row) })
	}
	table.Flush()
	if sample.Rows.NumRows() == 0 {
		fmt.Fprintln(w, "  (no rows)")
	}
}

func (a *app) testCommand() *cobra.Command {
	var flags jobFlags
	cmd := &cobra.Command{
		Use:   "test [JOB or FOLDER...]",
		Short: "Run the cases kept beside jobs, with no server",
		Long: `Run the cases kept beside jobs, with no server. Those for orders.yaml are in orders.test.yaml:

  cases:
    - name: small orders are left out
      params: {min_qty: 100}
      given:                      # rows for each input
        orders: [{id: 1, qty: 500}, {id: 2, qty: 5}]
      expect:                     # rows at an output or port, by the columns named
        to_jms: [{id: 1}]
        orders.reject: []`,
		Example: "  jobrun test\n  jobrun test orders.yaml",
		RunE: func(cmd *cobra.Command, paths []string) error {
			options, err := flags.options(a)
			if err != nil {
				return err
			}
			if len(paths) == 0 {
				paths = []string{"."}
			}
			var files []string
			for _, path := range paths {
				found, err := trial.Find(path)
				if err != nil || len(found) == 0 {
					return fmt.Errorf("%w; `jobrun test --help` shows how to write cases", cmp.Or(err, fmt.Errorf("no *.test.yaml under %s", path)))
				}
				files = append(files, found...)
			}
			return a.runCases(cmd.Context(), files, options)
		},
	}
	flags.add(cmd)
	return cmd
}

func (a *app) runCases(ctx context.Context, files []string, options executor.Options) error {
	passed, failed := 0, 0
	for _, file := range files {
		job, cases, err := trial.ReadCases(file)
		if err != nil {
			return err
		}
		for _, c := range cases {
			if err := c.Run(ctx, job, options); err != nil {
				failed++
				fmt.Fprintf(a.stdout, "FAIL  %s: %s\n      %s\n", file, c.Name, strings.ReplaceAll(err.Error(), "\n", "\n      "))
			} else {
				passed++
				fmt.Fprintf(a.stdout, "ok    %s: %s\n", file, c.Name)
			}
		}
	}
	fmt.Fprintf(a.stdout, "%d passed, %d failed\n", passed, failed)
	return exitError{code: min(failed, executor.ExitFailed)}
}
