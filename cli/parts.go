package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/watch"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
)

// partsOf returns the subjobs that have components, or the one that --only names. A job without subjobs is its own only part.
func (a *app) partsOf(path string, options executor.Options) ([]executor.Part, error) {
	outline := options
	outline.Offline, outline.Unfinished, outline.Only = true, true, ""
	job, err := executor.Load(path, outline)
	if err != nil || !job.HasSubjobs() {
		return []executor.Part{{Path: path, Options: options}}, nil // loading it again gives any fault
	}
	var parts []executor.Part
	for _, part := range job.Parts() {
		if options.Only != "" && !strings.HasPrefix(part.Name+"/", options.Only+"/") {
			continue
		}
		faults, _ := errors.AsType[executor.Faults](part.Faults)
		if i := slices.IndexFunc(faults, func(f executor.Fault) bool { return f.Awaited != "" }); i >= 0 {
			fmt.Fprintln(a.stderr, watch.Printable(fmt.Sprintf("%s is left out, since a query gives it %s; to try it, give that a default under params",
				part.Name, faults[i].Awaited)))
			continue
		}
		part.Options.Changes, part.Options.Unfinished = options.Changes, options.Unfinished
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return nil, fmt.Errorf("%s has no %s with components to try", path, strings.TrimSpace("subjob "+options.Only))
	}
	return parts, nil
}

// pointsIn returns those of some components or ports that a part has, without its name before them.
func pointsIn(part executor.Part, points []string) []string {
	if part.Name == "" {
		return points
	}
	var own []string
	for _, point := range points {
		point, isNamed := strings.CutPrefix(point, part.Name+"/")
		name, _, _ := strings.Cut(point, ".")
		if isNamed || part.Job != nil && slices.ContainsFunc(part.Job.Graph().Nodes, func(n *jobfile.Node) bool { return n.Name == name }) {
			own = append(own, point)
		}
	}
	return own
}

// eachState visits the state of a job, and that of its own subjobs. Only names the one subjob to visit.
// Components, if there are any, leave out the subjobs that have stored nothing for them.
func eachState(name string, folder state.Folder, job *executor.Job, only string, components []string,
	visit func(string, state.Folder, *executor.Job) error,
) error {
	subjobs, err := folder.Subjobs()
	if err != nil {
		return err
	}
	var names []string
	for _, inner := range slices.Sorted(maps.Keys(subjobs)) {
		checkpoint, err := subjobs[inner].ReadCheckpoint()
		isStored := func(component string) bool { return checkpoint.Components[component].Type != "" }
		concerned := len(components) == 0 || err != nil || subjobs[inner].HasID() || slices.ContainsFunc(components, isStored)
		if concerned && (only == "" || strings.HasPrefix(inner+"/", name+"/"+only+"/")) {
			names = append(names, inner)
		}
	}
	if len(components) > 0 && only == "" && len(names) > 1 {
		return fmt.Errorf("%s each have such a component; name one subjob with --only", strings.Join(names, " and "))
	}
	if len(names) == 0 && only != "" {
		return fmt.Errorf("%s has stored nothing of that", only)
	}
	if only == "" && (len(components) == 0 || len(names) == 0) {
		err = visit(name, folder, job)
	}
	for _, inner := range names {
		if err == nil {
			err = visit(inner, subjobs[inner], partNamed(job, inner, folder.Dir))
		}
	}
	return err
}

// partNamed returns the subjob whose state has this name, or nil if it cannot be loaded.
func partNamed(job *executor.Job, name, stateDir string) *executor.Job {
	if job == nil {
		return nil
	}
	for _, part := range job.Parts() {
		if part.Job != nil && part.Job.Name() == name {
			part.Options.StateDir = stateDir
			loaded, _ := executor.Load(part.Path, part.Options) // it has been checked
			return loaded
		}
	}
	return nil
}
