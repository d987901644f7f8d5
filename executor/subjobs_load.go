package executor

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/executor/subjob"
	"github.com/jobrun/jobrun/schema"
)

// Part is a subjob that has components, its own or another job file's. Load gives it as a job of
// its own from Path and Options, with the first item of any loop. That is for trying it out.
type Part struct {
	// Name has those of the subjobs that lead to it, with slashes between.
	Name    string
	Path    string
	Options Options
	// Job is nil if the part cannot be checked before the earlier subjobs have run, and Faults then says why.
	Job    *Job
	Faults error
}

// Parts returns those of a job with subjobs, in order.
func (j *Job) Parts() []Part { return j.parts }

// HasSubjobs reports whether the job is made of subjobs. Its Graph then only shows them.
func (j *Job) HasSubjobs() bool { return len(j.graph.Subjobs) > 0 && j.graph.Subjob == nil }

// selecting returns the options that load one of the job's subjobs.
func (j *Job) selecting(selection jobfile.Selection) Options {
	options := j.options
	selection.Pinned = options.selection.Pinned
	options.Text, options.At, options.selection = j.graph.Text, j.start, selection
	options.Timeout, options.Only, options.Resume = 0, "", false
	return options
}

// calling returns the path and the options of the job file that a subjob runs.
func (j *Job) calling(call *jobfile.Subjob) (string, Options, error) {
	options, path := j.selecting(jobfile.Selection{}), string(call.Job)
	options.selection.Pinned = nil
	options.Text, options.Params, options.paramDirs = nil, map[string]string{}, call.ParamDirs
	for _, param := range call.Params {
		options.Params[param.Key] = param.Value
	}
	options.callers = append(slices.Clip(options.callers), j.path)
	if slices.ContainsFunc(options.callers, func(caller string) bool { return sameFile(caller, path) }) {
		return "", options, fmt.Errorf("the jobs run each other in a cycle: %s -> %s", strings.Join(options.callers, " -> "), path)
	}
	if dir, err := filepath.Abs("."); err == nil && strings.HasPrefix(path, dir+"/") {
		path = strings.TrimPrefix(path, dir+"/")
	}
	return path, options, nil
}

// checkSubjobs loads each subjob as far as that can be done before any has run, and gives the graph nodes that show them.
func (j *Job) checkSubjobs() error {
	var names []string
	var faults Faults
	var previous *jobfile.Node
	for _, outline := range j.graph.Subjobs {
		node := &jobfile.Node{Name: outline.Name, Type: outline.Kind, Role: "subjob", Plan: new(components.Plan)}
		if previous != nil {
			showLink(previous, node, strings.Replace(string(outline.Section), string(jobfile.Main), "then", 1))
		}
		previous, names = node, append(names, outline.Name)
		j.graph.Nodes = append(j.graph.Nodes, node)
		err := j.checkSubjob(outline, node)
		if found, ok := errors.AsType[Faults](err); ok {
			faults = append(faults, slices.DeleteFunc(slices.Clone(found), func(f Fault) bool { return f.Unchecked || f.InData || slices.Contains(faults, f) })...)
		} else if err != nil {
			return named(outline.Name, err)
		}
	}
	if len(faults) > 0 {
		return faults
	} else if only := j.options.Only; only != "" && !slices.Contains(names, only) {
		return fmt.Errorf("--only: %w", schema.Unknown("subjob", only, names))
	}
	return nil
}

func (j *Job) checkSubjob(outline jobfile.Outline, node *jobfile.Node) error {
	selection := jobfile.Selection{Name: outline.Name, Ahead: true, Bound: subjob.Bindings{}}
	if outline.Section != jobfile.Main {
		selection.Bound = subjob.HandlerParams("", nil)
	}
	// An earlier subjob may create what this one's server would be asked about.
	check := func(path string, options Options) (*Job, error) {
		options.NoServers = true
		return Load(path, options)
	}
	head, err := check(j.path, j.selecting(selection))
	if found, ok := errors.AsType[Faults](err); err != nil && (!ok || slices.ContainsFunc(found, func(f Fault) bool { return !f.Unchecked })) {
		return err
	}
	if err == nil {
		if items, _ := subjob.Items(head.graph.Subjob); len(items) > 0 { // a glob's folder need not be there yet
			maps.Copy(selection.Bound, items[0])
		}
	}
	selection.Body = true
	part := Part{Name: outline.Name, Path: j.path, Options: j.selecting(selection)}
	part.Job, part.Faults = check(part.Path, part.Options)
	if part.Job != nil && outline.Kind == jobfile.KindJob {
		part.Path, part.Options, err = j.calling(part.Job.graph.Subjob)
		if err != nil {
			return err
		}
		part.Job, part.Faults = check(part.Path, part.Options)
	}
	j.addPart(part, outline, node)
	return part.Faults
}

func (j *Job) addPart(part Part, outline jobfile.Outline, node *jobfile.Node) {
	switch {
	case part.Job != nil && part.Job.HasSubjobs():
		for _, inner := range part.Job.parts {
			inner.Name = part.Name + "/" + inner.Name
			j.parts = append(j.parts, inner)
		}
	case showsComponents(outline.Kind):
		j.parts = append(j.parts, part)
	}
	if part.Job == nil {
		return
	}
	for _, server := range part.Job.graph.Servers {
		if !slices.ContainsFunc(j.graph.Servers, func(known *jobfile.Connection) bool { return known.Name == server.Name }) {
			j.graph.Servers = append(j.graph.Servers, server)
		}
	}
	j.graph.Secrets.Adopt(part.Job.graph.Secrets)
	if !showsComponents(outline.Kind) {
		return
	}
	shown := map[*jobfile.Node]*jobfile.Node{}
	for _, inner := range part.Job.graph.Nodes {
		outer := &jobfile.Node{Name: part.Name + "/" + inner.Name, Type: inner.Type, Role: inner.Role, Plan: inner.Plan, Traits: inner.Traits}
		outer.Summary = inner.Summary
		shown[inner], j.graph.Nodes = outer, append(j.graph.Nodes, outer)
		for _, edge := range inner.Inputs {
			outer.Inputs = append(outer.Inputs, &jobfile.Edge{From: shown[edge.From], To: outer, Port: edge.Port, Key: edge.Key, Kind: edge.Kind})
		}
		if len(inner.Inputs) == 0 {
			showLink(node, outer, "")
		}
	}
}

func showsComponents(kind string) bool {
	return kind == jobfile.KindComponents || kind == jobfile.KindJob
}

func showLink(from, to *jobfile.Node, label string) {
	to.Inputs = append(to.Inputs, &jobfile.Edge{From: from, To: to, Port: label})
}
