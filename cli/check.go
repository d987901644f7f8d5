package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/watch"
)

func (a *app) checkCommand() *cobra.Command {
	var flags jobFlags
	cmd := &cobra.Command{
		Use:     "check JOB...",
		Short:   "Report every mistake in job files, without touching a server",
		Example: "  jobrun check jobs/*.yaml",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) error {
			options, err := flags.options(a)
			if err != nil {
				return err
			}
			var outcome error
			for _, path := range paths {
				if _, err := executor.Load(path, options); err != nil {
					a.printError(err)
					outcome = exitError{code: executor.ExitBadJob}
				} else if watch.IsTerminal(a.stderr) {
					fmt.Fprintf(a.stderr, "%s: ok\n", path)
				}
			}
			return outcome
		},
	}
	flags.add(cmd)
	return cmd
}
