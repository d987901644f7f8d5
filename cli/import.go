package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/jobrun/jobrun/cli/rvimport"
	"github.com/jobrun/jobrun/cli/talend"
	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
)

// exitNeedsWork says that an import has written jobs of which some cannot run as they are.
const exitNeedsWork = 3

func (a *app) importCommand() *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:   "import SOURCE",
		Short: "Translate a Talend project, or the configuration of StreamBase's Rendezvous adapter",
		Long: "Translate a Talend project, or the configuration of StreamBase's Rendezvous adapter.\n\n" +
			"For Talend, SOURCE is a project's folder, an exported zip or one .item file, and the jobs are written to the " +
			"folder --out.\n" +
			"The exit code is 3 if some of them need work. For StreamBase it is the XML file, and the job is printed.",
		Example: "  jobrun import workspace/SALES --out jobs\n  jobrun import sb-tibrv.xml > adapter.yaml",
		Args:    oneFile,
		RunE: func(_ *cobra.Command, args []string) error {
			switch {
			case out != "":
				return a.importTalend(args[0], out)
			case talend.Recognizes(args[0]):
				return errors.New("name the folder for the jobs, as in --out jobs")
			}
			return a.importAdapter(args[0])
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "the `folder` that takes the jobs of a Talend project")
	return cmd
}

func (a *app) importAdapter(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	job, ignored, err := rvimport.Job(file, a.types)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, part := range ignored {
		fmt.Fprintf(a.stderr, "jobrun: left out %s, which is not known here\n", part)
	}
	_, err = a.stdout.Write(job)
	return err
}

func (a *app) importTalend(source, folder string) error {
	debug.SetGCPercent(300)
	result, err := talend.Import(source)
	if err != nil {
		return err
	}
	if err := result.Write(folder); err != nil {
		return err
	}
	var checks errgroup.Group
	checks.SetLimit(runtime.GOMAXPROCS(0))
	for _, job := range result.Jobs {
		if len(job.Todo) == 0 {
			checks.Go(func() error {
				job.Todo = a.faultsOf(filepath.Join(folder, job.File))
				return nil
			})
		}
	}
	if err := checks.Wait(); err != nil {
		return err
	}
	ready := 0
	for _, job := range result.Jobs {
		status := "needs work"
		if len(job.Todo) == 0 {
			status = "ready"
			ready++
		}
		fmt.Fprintf(a.stdout, "%-11s %s\n", status, filepath.Join(folder, job.File))
		for _, todo := range job.Todo {
			fmt.Fprintf(a.stdout, "%11s   %s\n", "", watch.Printable(todo))
		}
	}
	fmt.Fprintf(a.stdout, "%d of %d jobs are ready.\n", ready, len(result.Jobs))
	if len(result.Deleted) > 0 {
		fmt.Fprintf(a.stdout, "Left out, since they lie in Talend's recycle bin: %s\n",
			watch.Printable(strings.Join(result.Deleted, ", ")))
	}
	if len(result.Secrets) > 0 {
		fmt.Fprintf(a.stdout, "No password is copied. Set these environment variables: %s\n", strings.Join(result.Secrets, ", "))
	}
	if ready < len(result.Jobs) {
		return exitError{code: exitNeedsWork}
	}
	return nil
}

// faultsOf returns what `jobrun check` has against a job.
func (a *app) faultsOf(path string) (found []string) {
	options := executor.Options{Types: a.types}
	options.NoServers = true
	_, err := executor.Load(path, options)
	faults, areFaults := errors.AsType[executor.Faults](err)
	if err != nil && !areFaults {
		return []string{err.Error()}
	}
	for _, fault := range faults {
		if !fault.Unchecked {
			found = append(found, fault.Error())
		}
	}
	return found
}
