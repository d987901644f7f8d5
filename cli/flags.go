package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// jobFlags are taken by every command that loads a job.
type jobFlags struct {
	set, files []string
	at, only   string
}

func (f *jobFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.set, "set", nil, "give a parameter, as `NAME=VALUE`, or NAME=A,B for a list; may be repeated")
	cmd.Flags().StringArrayVar(&f.files, "params", nil, "read parameters from a YAML or .properties `FILE`; may be repeated, and --set wins")
	cmd.Flags().StringVar(&f.only, "only", "", "take only the subjob of this `NAME`")
	cmd.Flags().StringVar(&f.at, "at", "", "the `TIME` that run_time() gives, such as 2027-01-31T00:00:00Z")
	cmd.ValidArgsFunction = completeJobs
}

func (f *jobFlags) options(a *app) (executor.Options, error) {
	options := executor.Options{Types: a.types, Params: map[string]string{}, Only: f.only}
	for _, path := range f.files {
		params, err := readParams(path)
		if err != nil {
			return options, fmt.Errorf("--params: %w", err)
		}
		maps.Copy(options.Params, params)
	}
	for _, pair := range f.set {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return options, errors.New("--set takes NAME=VALUE")
		}
		options.Params[name] = value
	}
	if f.at != "" {
		micros, err := schema.ParseTimestamp([]byte(f.at), time.UTC)
		if err != nil {
			return options, fmt.Errorf("--at takes a date or a time, such as 2027-01-31 or 2027-01-31T18:00:00Z, not %q", f.at)
		}
		options.At = time.UnixMicro(micros)
	}
	return options, nil
}

// stateFlags find a job's state.
type stateFlags struct {
	jobFlags
	dir string
}

func (f *stateFlags) add(cmd *cobra.Command) {
	f.jobFlags.add(cmd)
	cmd.Flags().StringVar(&f.dir, "state", "", "the state `FOLDER` (default: one per job under $XDG_STATE_HOME/jobrun)")
}

// locate needs only the job's name, so it works without the passwords that a run would need.
func (f *stateFlags) locate(a *app, path string) (name string, folder state.Folder, err error) {
	options, err := f.options(a)
	if err == nil {
		name, err = jobfile.Name(path, options.Params)
	}
	if err == nil {
		folder, err = state.Locate(f.dir, name)
	}
	return name, folder, err
}

// warnings is the log of a command that has no flags for one.
func (a *app) warnings() slog.Handler {
	return slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: slog.LevelWarn})
}

// logFlags choose what goes to standard error.
type logFlags struct {
	level, format string
	verbose       bool
}

func (f *logFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.level, "log-level", "", "off, error, warn, info or debug (default warn)")
	cmd.Flags().StringVar(&f.format, "log-format", "text", "text or json")
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "log at info level, and print the summary even without a terminal")
}

func (f *logFlags) handler(w io.Writer) (slog.Handler, error) {
	level, known := executor.LogLevel(strings.ToLower(f.level))
	switch {
	case f.level == "" && !f.verbose:
		level = slog.LevelWarn
	case f.level != "" && !known:
		return nil, fmt.Errorf("--log-level takes off, error, warn, info or debug, not %q", f.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch f.format {
	case "text":
		return slog.NewTextHandler(w, options), nil
	case "json":
		return slog.NewJSONHandler(w, options), nil
	}
	return nil, fmt.Errorf("--log-format takes text or json, not %q", f.format)
}
