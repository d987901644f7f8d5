package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/rejectfile"
	"github.com/jobrun/jobrun/internal/store"
)

func jobAndFile(cmd *cobra.Command, args []string) error {
	if len(args) == 2 {
		return nil
	}
	return oneJob(cmd, args)
}

func (a *app) replayCommand() *cobra.Command {
	var replay executor.Replay
	cmd := a.runCommandWith(func(path string, options executor.Options) (*executor.Job, error) {
		options.Replay = &replay
		return executor.Load(path, options)
	})
	cmd.Use, cmd.Short = "replay JOB [FILE]", "Feed stored rejects, or those in a file, through the mended job"
	cmd.Example = "  jobrun replay bridge.yaml\n  jobrun replay bridge.yaml out/rejects.jsonl"
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			replay.File = args[1]
		}
		return jobAndFile(cmd, args)
	}
	_ = cmd.Flags().MarkHidden("resume") // it exists
	return cmd
}

// printReplay says what has become of the rejects.
func printReplay(w io.Writer, report *executor.ReplayReport) {
	fmt.Fprintf(w, "%s replayed, %s still rejected", watch.Grouped(report.Replayed), watch.Grouped(report.Stayed))
	if report.Earlier > 0 {
		fmt.Fprintf(w, ", %s passed over since an earlier replay had them", watch.Grouped(report.Earlier))
	}
	fmt.Fprintln(w)
	for _, component := range slices.Sorted(maps.Keys(report.Reasons)) {
		for _, reason := range report.Reasons[component] {
			fmt.Fprintf(w, "%9s  %s: %s\n", watch.Grouped(reason.Count), watch.Printable(component), watch.Printable(reason.Example))
		}
	}
}

func (a *app) rejectsCommand() *cobra.Command {
	var flags stateFlags
	var samples uint
	cmd := &cobra.Command{
		Use:     "rejects JOB [FILE]",
		Short:   "Count a job's stored rejects, or those in a file, by component and reason",
		Example: "  jobrun rejects bridge.yaml\n  jobrun rejects bridge.yaml --samples 10",
		Args:    jobAndFile,
		RunE: func(_ *cobra.Command, args []string) error {
			name, folder, err := flags.locate(a, args[0])
			if err != nil {
				return err
			}
			s := &rejectSurvey{path: folder.RejectsPath(), job: name, mostSamples: int(samples)}
			if len(args) == 2 {
				s.path, s.job = args[1], ""
			} else if flags.only != "" {
				s.job += "/" + flags.only
			}
			if err := s.read(); err != nil && (len(args) == 2 || store.UnlessMissing(err) != nil) {
				return exitError{executor.ExitFailed, err}
			}
			s.print(a.stdout)
			return nil
		},
	}
	flags.add(cmd)
	cmd.Flags().UintVar(&samples, "samples", 3, "how many rejects to show for each reason")
	return cmd
}

// rejectSurvey sums up a file of rejects.
type rejectSurvey struct {
	// job, unless it is empty, leaves out the rejects of others.
	path, job   string
	mostSamples int

	tally          executor.RejectTally
	samples        map[reasonKey][]*rejectfile.Reject
	count, damaged int64
}

type reasonKey struct {
	component string
	kind      int
}

func (s *rejectSurvey) read() error {
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	s.tally, s.samples = executor.RejectTally{}, map[reasonKey][]*rejectfile.Reject{}
	seen := map[string]bool{}
	return rejectfile.Each(file, func(_ []byte, reject *rejectfile.Reject) error {
		if reject == nil {
			s.damaged++
			return nil
		}
		subjob, isOwn := strings.CutPrefix(reject.Job+"/", s.job+"/")
		if seen[reject.ID] || !isOwn && s.job != "" && reject.Job != "" {
			return nil
		}
		if isOwn {
			reject.Component = subjob + reject.Component
		}
		s.count, seen[reject.ID] = s.count+1, true
		key := reasonKey{reject.Component, s.tally.Add(reject)}
		if len(s.samples[key]) < max(s.mostSamples, 1) {
			s.samples[key] = append(s.samples[key], reject)
		}
		return nil
	})
}

func (s *rejectSurvey) print(w io.Writer) {
	fmt.Fprintf(w, "rejects in %s: %s\n", s.path, watch.Grouped(s.count))
	if s.damaged > 0 {
		fmt.Fprintf(w, "lines that are no rejects: %s\n", watch.Grouped(s.damaged))
	}
	reasons := s.tally.Reasons()
	for _, component := range slices.Sorted(maps.Keys(reasons)) {
		for kind, reason := range reasons[component] {
			samples := s.samples[reasonKey{component, kind}]
			example := strings.Replace(reason.Example, samples[0].Origin+": ", "", 1)
			fmt.Fprintf(w, "\n%s  %s: %s\n", watch.Grouped(reason.Count), watch.Printable(component), watch.Printable(example))
			for _, sample := range samples[:min(len(samples), s.mostSamples)] {
				when := ""
				if !sample.Time.IsZero() {
					when = sample.Time.Format(time.RFC3339) + "  "
				}
				fmt.Fprintf(w, "    %s%s  %s\n", when, watch.Printable(sample.Origin), watch.Printable(shortened(sample.Data)))
			}
		}
	}
}

func shortened(data string) string {
	const longest = 200
	if len(data) <= longest {
		return data
	}
	return strings.ToValidUTF8(data[:longest], "") + "..."
}
