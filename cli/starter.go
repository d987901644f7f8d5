package cli

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/infer"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/jobs"
)

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init [FOLDER]",
		Short:   "Write the quick-start job, with its data and test",
		Example: "  jobrun init && jobrun quickstart.yaml",
		Args:    takes(0, 1, "one folder or none"),
		RunE: func(_ *cobra.Command, args []string) error {
			dir := append(args, ".")[0]
			err := fs.WalkDir(jobs.Quickstart, ".", func(name string, entry fs.DirEntry, err error) error {
				if _, statErr := os.Lstat(filepath.Join(dir, name)); err == nil && statErr == nil && !entry.IsDir() {
					return fmt.Errorf("%s exists, so nothing was written; name an empty folder", filepath.Join(dir, name))
				}
				return err
			})
			if err == nil {
				err = os.CopyFS(dir, jobs.Quickstart)
			}
			if err != nil {
				return exitError{executor.ExitFailed, err}
			}
			fmt.Fprintf(a.stderr, "Wrote the quick start. Run it with: jobrun %s\n", filepath.Join(dir, "quickstart.yaml"))
			return nil
		},
	}
}

func (a *app) inferCommand() *cobra.Command {
	var format components.Format
	cmd := &cobra.Command{
		Use:     "infer FILE",
		Short:   "Print a schema for a file, such as CSV, JSON, XML, Excel or Parquet, in a starter job",
		Example: "  jobrun infer orders.csv.gz > orders.yaml",
		Args:    oneFile,
		RunE: func(_ *cobra.Command, args []string) error {
			job, err := infer.Starter(args[0], format)
			if err != nil {
				return exitError{executor.ExitFailed, fmt.Errorf("%s: %w", args[0], err)}
			}
			_, err = a.stdout.Write(job)
			return err
		},
	}
	cmd.Flags().StringVar(&format.Type, "format", "", "the format, if the extension does not tell")
	cmd.Flags().StringVar(&format.Encoding, "encoding", "", "the character set, such as windows-1252, if it is not UTF-8")
	cmd.Flags().StringVar(&format.Members, "members", "", "the file to read in a .zip")
	cmd.Flags().StringVar(&format.Sheet, "sheet", "", "xlsx: the sheet's name or number")
	cmd.Flags().StringVar(&format.Range, "range", "", "xlsx: the cells of the table, as in B3:F20")
	cmd.Flags().IntSliceVar(&format.Widths, "widths", nil, "fixed: the width of each column, as in 4,10,6")
	cmd.Flags().StringVar(&format.Delimiter, "delimiter", "", "csv: the character or characters between cells")
	cmd.Flags().StringVar(&format.Quote, "quote", "", "csv: the character around a cell, or none")
	cmd.Flags().StringVar(&format.Escape, "escape", "", "csv: the character that makes a quote or delimiter part of a value")
	cmd.Flags().TextVar(&format.Header, "header", format.Header, "csv: whether the first line is a header: true, false or skip")
	cmd.Flags().IntVar(&format.SkipRows, "skip-rows", 0, "csv: how many lines stand above the table")
	cmd.Flags().IntVar(&format.SkipFooter, "skip-footer", 0, "csv: how many lines stand below the table")
	cmd.Flags().StringVar(&format.ShortRows, "short-rows", "", "csv: pad, to read the cells that a row lacks as nulls")
	return cmd
}
