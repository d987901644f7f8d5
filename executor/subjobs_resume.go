package executor

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/executor/subjob"
	"github.com/jobrun/jobrun/internal/state"
)

// secretName finds the secrets that no connection uses, such as one for a command.
var secretName = regexp.MustCompile(`(?i)passw|pass\b|pwd|secret|token|(api|access|private)_?key`)

// beginning returns what is stored of a run's start. Secrets are left out, so they can be rotated before it goes on.
func (j *Job) beginning(id string) subjob.Start {
	start := subjob.Start{
		ID: id, Time: j.start, Given: map[string]string{}, Dirs: map[string]string{}, Pinned: map[string]string{},
		Subjobs: j.subjobNames(),
	}
	workingDir, _ := os.Getwd() // without one, there is no relative path to keep
	work := subjob.Bindings{}
	for name, value := range j.graph.Values {
		given, isGiven := j.options.Params[name]
		written := j.graph.Defaults[name]
		if j.graph.Secrets.Mask(value.Text) != value.Text || secretName.MatchString(name+" "+written) {
			if isGiven {
				start.Withheld = append(start.Withheld, name)
			}
			continue
		}
		work[name] = value
		if isGiven {
			start.Given[name], start.Dirs[name] = given, workingDir
		} else if strings.Contains(written, "${env:") {
			start.Pinned[name] = value.Text
		}
	}
	maps.Copy(start.Dirs, j.options.paramDirs)
	if j.mentionsRunTime() {
		periods := []string{j.start.In(j.graph.Zone).Format(time.DateOnly)}
		for _, text := range j.texts() {
			periods = append(periods, subjob.Periods(text, components.Job{Zone: j.graph.Zone, Start: j.start, Params: j.graph.Values})...)
		}
		periods = slices.DeleteFunc(periods, func(period string) bool { return period == "" })
		work["run_time()"] = components.Param{Text: strings.Join(slices.Compact(slices.Sorted(slices.Values(periods))), "\n")}
	}
	start.Sum = subjob.SumOf(work)
	return start
}

// isSameWork reports whether a run is the one that was cut short, started again. Where run_time() only stamps rows, that
// cannot be told from the job, so a run counts as the next one if it comes when that is due, or was given another time.
func (j *Job) isSameWork(start, cutShort subjob.Start) bool {
	elapsed := start.Time.Sub(cutShort.Time)
	isDue := cutShort.Interval >= 50*time.Second && elapsed >= cutShort.Interval*9/10
	isNext := j.mentionsRunTime() && elapsed != 0 && (isDue || j.wasGivenTime)
	return start.Sum == cutShort.Sum && !isNext
}

// texts returns those of the job file and of the ones that it runs.
func (j *Job) texts() [][]byte {
	texts := [][]byte{j.graph.Text}
	for _, part := range j.parts {
		if part.Job != nil && !slices.ContainsFunc(texts, func(text []byte) bool { return bytes.Equal(text, part.Job.graph.Text) }) {
			texts = append(texts, part.Job.graph.Text)
		}
	}
	return texts
}

func (j *Job) mentionsRunTime() bool { return slices.ContainsFunc(j.texts(), subjob.MentionsRunTime) }

// secretTest returns the test for a value that a query has given. It goes by the name, by the secrets that are
// known so far, and by whether the job puts the parameter where a connection has its secret.
func (j *Job) secretTest() func(name, value string) bool {
	all, byName := bytes.Join(j.texts(), []byte("\n")), map[string]bool{}
	return func(name, value string) bool {
		if _, known := byName[name]; !known {
			places := `(?i)((` + secretName.String() + `)\w*["']?\s*[:=][^,\n]*|://[^\s/@]*:)\$\{` + regexp.QuoteMeta(name) + `\}`
			byName[name] = secretName.MatchString(name) || regexp.MustCompile(places).Match(all)
		}
		return byName[name] || j.graph.Secrets.Mask(value) != value || components.URL(value).String() != value
	}
}

func (j *Job) subjobNames() (names []string) {
	for _, outline := range j.graph.Subjobs {
		names = append(names, outline.Name)
	}
	return names
}

// resuming returns the options with which the last run began.
func resuming(path string, options Options) (Options, error) {
	name, err := jobfile.Name(path, options.Params)
	if err != nil {
		return options, err
	}
	folder, err := state.Locate(options.StateDir, name)
	if err != nil {
		return options, err
	}
	progress, err := subjob.ReadProgress(folder)
	if err != nil {
		return options, err
	} else if progress.Ending == subjob.Succeeded {
		return options, fmt.Errorf("--resume: %s has no run of subjobs that failed or was cut short", name)
	}
	for name, value := range options.Params {
		given, isGiven := progress.Given[name]
		_, isPinned := progress.Pinned[name]
		if (!isGiven || given != value) && !isPinned && !slices.Contains(progress.Withheld, name) {
			return options, fmt.Errorf("--resume goes on with the parameters of the last run, which had another value for %s; "+
				"leave it out", name)
		}
	}
	if !options.At.IsZero() && !options.At.Equal(progress.Time) {
		return options, errors.New("--resume goes on with the time of the last run; leave --at out")
	}
	return options.startingAs(progress.Start)
}

// startingAs returns the options that go on with an earlier run. Its secrets come from o.
func (o Options) startingAs(start subjob.Start) (Options, error) {
	params, dirs := map[string]string{}, map[string]string{}
	maps.Copy(params, start.Given)
	if o.Resume { // what came from the environment can be corrected
		maps.Copy(params, o.Params)
	}
	for _, name := range start.Withheld {
		secret, isGiven := o.Params[name]
		if !isGiven {
			return o, fmt.Errorf("the last run was given %s, which is secret and was not stored; give it again", name)
		}
		params[name] = secret
	}
	for name, dir := range start.Dirs {
		if _, err := os.Stat(dir); err == nil { // or else it has been moved
			dirs[name] = dir
		}
	}
	o.Params, o.paramDirs, o.At, o.selection.Pinned = params, dirs, start.Time, start.Pinned
	return o, nil
}

// hasItemPositions reports whether each item of a subjob's loop has state of its own.
func hasItemPositions(graph *Graph) bool {
	return slices.ContainsFunc(graph.Sources, func(n *jobfile.Node) bool { return n.Delivers.Consumes() })
}

// turnsShareState reports whether a subjob may keep one state for all its turns, as a dedupe behind plain files does.
func (j *Job) turnsShareState(name string) bool {
	return slices.ContainsFunc(j.parts, func(p Part) bool { return p.Name == name && (p.Job == nil || !hasItemPositions(p.Job.graph)) })
}

// checkStateIsClaimed refuses to pass over the positions of a subjob that was removed or renamed, or has gained or lost its loop.
func (j *Job) checkStateIsClaimed(folder state.Folder) error {
	stored, err := folder.Subjobs()
	if err != nil {
		return err
	}
	for _, whole := range slices.Sorted(maps.Keys(stored)) {
		name, _, perItem := strings.Cut(strings.TrimPrefix(whole, j.Name()+"/"), "/")
		claims := func(o jobfile.Outline) bool {
			fits := perItem == (o.Loop != jobfile.NoLoop) || !perItem && j.turnsShareState(name)
			return o.Name == name && o.Kind == jobfile.KindComponents && fits
		}
		if slices.ContainsFunc(j.graph.Subjobs, claims) {
			continue
		}
		checkpoint, err := stored[whole].ReadCheckpoint()
		if err != nil {
			return err
		}
		for component, kept := range checkpoint.Components {
			if kept.Fingerprint != "" {
				return fmt.Errorf("%s/%s has stored state, but the subjob %[1]s is gone or has another kind or loop; "+
					"undo the change, or forget its state with `jobrun state JOB --reset --only %[1]s`", name, component)
			}
		}
	}
	return nil
}
