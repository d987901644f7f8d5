package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

// takes checks the number of arguments. What says in words which they are.
func takes(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if least <= len(args) && len(args) <= most {
			return nil
		}
		remedy := "see `" + cmd.CommandPath() + " --help`"
		if example, _, _ := strings.Cut(cmd.Example, "\n"); example != "" {
			remedy = "for example: " + strings.TrimSpace(example)
		}
		// The arguments are not quoted, since one that is out of place may be a password.
		set, _ := cmd.Flags().GetStringArray("set")
		if cmd.Flags().Lookup("set") != nil && len(args) > most &&
			(slices.ContainsFunc(args, isPair) || slices.ContainsFunc(set, func(s string) bool { return !isPair(s) })) {
			remedy = "each parameter is given as --set NAME=VALUE"
		}
		return refuseUsage(cmd, fmt.Errorf("`%s` takes %s, but got %d; %s", cmd.CommandPath(), what, len(args), remedy))
	}
}

func isPair(text string) bool { return strings.Contains(text, "=") }

var (
	noArguments = takes(0, 0, "no arguments")
	oneJob      = takes(1, 1, "one job file")
	oneFile     = takes(1, 1, "one file")
)

// flagValues describes the types of flags whose values can be wrong.
var flagValues = map[string]string{
	"bool":           "true or false",
	"int":            "a whole number",
	"int64":          "a whole number",
	"uint":           "a whole number from 0 up",
	"float64":        "a number",
	"duration":       "a duration with a unit, such as 30s, 10m or 2h",
	"intSlice":       "whole numbers with commas between them",
	"stringToString": "NAME=VALUE",
}

// explainFlag adds the remedy to what the flag parser says.
func explainFlag(cmd *cobra.Command, err error) error {
	if wrong, ok := errors.AsType[*pflag.InvalidValueError](err); ok && flagValues[wrong.GetFlag().Value.Type()] != "" {
		return refuseUsage(cmd, fmt.Errorf("--%s takes %s, not %q", wrong.GetFlag().Name, flagValues[wrong.GetFlag().Value.Type()], wrong.GetValue()))
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return refuseUsage(cmd, fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath()))
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	name := "--" + unknown.GetSpecifiedName()
	if letters, _, _ := strings.Cut(unknown.GetSpecifiedShortnames(), "="); letters != "" {
		name = "-" + letters
	}
	err = schema.Unknown("flag", name, names)
	if cmd.Name() == "spark" {
		err = fmt.Errorf("%w (flags for spark-submit go after --)", err)
	}
	return refuseUsage(cmd, err)
}

// refuseUsage writes the report, if the command line names one, so that an earlier run's does not pass for this one's.
func refuseUsage(cmd *cobra.Command, err error) error {
	if cmd.Flags().Lookup("report") == nil {
		return err
	}
	lenient := pflag.NewFlagSet("", pflag.ContinueOnError)
	lenient.ParseErrorsAllowlist.UnknownFlags = true
	lenient.SetOutput(io.Discard)
	path := lenient.String("report", "", "")
	_ = lenient.Parse(os.Args[1:]) // what is wrong has been found
	return errors.Join(err, writeReport(*path, executor.FailureReport("", executor.ExitBadJob, err)))
}
