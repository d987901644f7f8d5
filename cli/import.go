package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/rvimport"
)

func (a *app) importCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "import FILE",
		Short:   "Print a job for the XML configuration of StreamBase's Rendezvous adapter",
		Example: "  jobrun import sb-tibrv.xml > adapter.yaml",
		Args:    oneFile,
		RunE: func(_ *cobra.Command, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			job, ignored, err := rvimport.Job(file, a.types)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			for _, part := range ignored {
				fmt.Fprintf(a.stderr, "jobrun: left out %s, which is not known here\n", part)
			}
			_, err = a.stdout.Write(job)
			return err
		},
	}
}
