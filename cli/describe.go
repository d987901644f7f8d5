package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/reference"
)

// release is set by the linker in release builds.
var release string

func version() string {
	name := release
	if info, ok := debug.ReadBuildInfo(); ok && name == "" {
		name = info.Main.Version
	}
	return fmt.Sprintf("%s (%s, %s/%s)", name, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  noArguments,
		Run:   func(*cobra.Command, []string) { fmt.Fprintln(a.stdout, "jobrun", version()) },
	}
}

func (a *app) componentsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "components [TYPE]",
		Short:   "List the components and connections, or show the settings of one",
		Example: "  jobrun components\n  jobrun components jms_output",
		Args:    takes(0, 1, "one type or none"),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 {
				return reference.Help(a.stdout, a.types, args[0])
			}
			reference.List(a.stdout, a.types)
			return nil
		},
	}
	for _, t := range a.types {
		cmd.ValidArgs = append(cmd.ValidArgs, t.Name)
	}
	return cmd
}

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of job files, for completion in an editor",
		Example: `  jobrun schema > jobrun.schema.json
  Then start a job with the line:  # yaml-language-server: $schema=jobrun.schema.json`,
		Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			text, err := reference.JSONSchema(a.types)
			if err == nil {
				_, err = fmt.Fprintf(a.stdout, "%s\n", text)
			}
			return err
		},
	}
}
