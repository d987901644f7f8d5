// Package cli is the jobrun command line. A program with components of its own keeps all of it:
//
//	func main() { os.Exit(cli.Main(append(all.Types(), myType))) }
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
)

// app is what every command shares.
type app struct {
	types          []components.Type
	stdout, stderr io.Writer
}

// Main runs the command in os.Args with the given components, and returns the exit code.
func Main(types []components.Type) int {
	if len(os.Args) < 2 || os.Args[1] != "import" { // whose heap is all pointers, and dear to collect often
		tuneCollector()
	}
	runtime.MemProfileRate = 0 // until a profile is asked for
	a := &app{types: types, stdout: os.Stdout, stderr: os.Stderr}
	root := a.rootCommand()
	root.AddCommand(
		a.runCommand(),
		a.checkCommand(),
		a.initCommand(),
		a.inferCommand(),
		a.importCommand(),
		a.previewCommand(),
		a.testCommand(),
		a.sparkCommand(),
		a.sparkWorkerCommand(),
		a.benchCommand(),
		a.graphCommand(),
		a.componentsCommand(),
		a.schemaCommand(),
		a.versionCommand(),
		a.historyCommand(),
		a.stateCommand(),
		a.rejectsCommand(),
		a.replayCommand(),
	)
	root.SetFlagErrorFunc(explainFlag)
	root.InitDefaultCompletionCmd()
	// Cobra would print its help, which a script would take for the completion.
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args, completion.RunE = nil, func(*cobra.Command, []string) error {
		return errors.New("`jobrun completion` takes bash, zsh, fish or powershell")
	}
	return a.exitCode(root.Execute())
}

func (a *app) rootCommand() *cobra.Command {
	root := a.runCommand()
	root.Use = "jobrun JOB"
	root.Short = "jobrun moves rows between brokers, files and tables"
	root.Long = root.Short + ".\n\nA job is a YAML graph of components. `jobrun JOB` is short for `jobrun run JOB`."
	root.Version = version()
	root.SilenceErrors, root.SilenceUsage, root.SuggestionsMinimumDistance = true, true, 2
	root.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("name a job file, as in `jobrun job.yaml`, or see `jobrun --help`")
		}
		if _, err := os.Stat(args[0]); err != nil && !strings.ContainsAny(args[0], "./") {
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("%q is neither a command nor a job file; did you mean %q?", args[0], near[0])
			}
		}
		return oneJob(cmd, args)
	}
	return root
}

func completeJobs(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return []string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt
}

// exitError ends the program with a code. Any other error counts as a bad command line or job file.
type exitError struct {
	code int
	err  error // nil if all has been said
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

func (a *app) exitCode(err error) int {
	exit := exitError{code: executor.ExitBadJob, err: err}
	if err == nil {
		return executor.ExitOK
	}
	errors.As(err, &exit)
	if exit.err != nil {
		a.printError(exit.err)
	}
	return exit.code
}

func (a *app) printError(err error) {
	var faults executor.Faults
	if !errors.As(err, &faults) {
		for line := range strings.SplitSeq("jobrun: "+err.Error(), "\n") {
			fmt.Fprintln(a.stderr, watch.Printable(line))
		}
		return
	}
	for _, fault := range faults {
		fmt.Fprintln(a.stderr, watch.Printable(fault.Error()))
		fmt.Fprint(a.stderr, excerpt(fault))
	}
}

// excerpt shows the part of the line around a fault, with a marker under it.
func excerpt(fault executor.Fault) string {
	const margin = 60
	line := []rune(watch.Printable(fault.Text))
	if len(line) == 0 {
		return ""
	}
	column := min(max(fault.Column-1, 0), len(line))
	from, to := max(0, column-margin), min(len(line), column+margin)
	return fmt.Sprintf("%5d | %s\n      | %*s\n", fault.Line, string(line[from:to]), column-from+1, "^")
}
