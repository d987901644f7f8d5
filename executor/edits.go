package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/executor/supervisor"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/state"
)

// This file compares stored state with a job that may have been edited since.

// Finding says what becomes of one component's stored state.
type Finding struct {
	// Component is its present name, if the job still has it.
	Component string
	Fate      Fate
	// Changes list what differs, other than in spelling.
	Changes []string
	// Refusal says why the job cannot run, and how to go on.
	Refusal error
}

// Fate is what a run does with a component's stored state.
type Fate int

// The fates.
const (
	Kept     Fate = iota
	Dropped       // the job no longer has the step
	Unneeded      // it was only a help after a crash
	Refused
)

func (f Finding) String() string {
	switch {
	case f.Fate == Refused:
		return f.Refusal.Error()
	case f.Fate == Dropped:
		return fmt.Sprintf("the job no longer has %s, so what that holds is dropped", f.Component)
	case len(f.Changes) > 0:
		return fmt.Sprintf("%s keeps its state; %s", f.Component, strings.Join(f.Changes, "; "))
	}
	return f.Component + " keeps its state"
}

// meaningful is a step whose snapshots say what they stand for.
type meaningful interface{ Meaning() *keyed.Meaning }

// renamed maps the former names of components to their present ones.
func (r *run) renamed() map[string]string {
	names := map[string]string{}
	for _, n := range r.nodes {
		if n.Was != "" {
			names[n.Was] = n.Name
		}
	}
	return names
}

// announceFirstNames is for the components that make ids from names. It comes before they open.
func (c *checkpoints) announceFirstNames() error {
	var present []string
	for _, n := range c.run.nodes {
		present = append(present, n.Name)
	}
	first := c.current.FirstNames.Follow(present, c.run.renamed())
	for _, n := range c.run.nodes {
		if user, ok := n.Component.(interface{ UseFirstNames(state.FirstNames) }); ok {
			user.UseFirstNames(first)
		}
	}
	if maps.Equal(first, c.current.FirstNames) {
		return nil
	}
	c.current.FirstNames = first
	return c.write()
}

func (r *run) nodeNamed(name string) *node {
	if at := slices.IndexFunc(r.nodes, func(n *node) bool { return n.Name == name }); at >= 0 {
		return r.nodes[at]
	}
	return nil
}

// compareState changes nothing. The checkpoint has the present names.
func (r *run) compareState(folder state.Folder, checkpoint *state.Checkpoint) (findings []Finding) {
	for _, name := range slices.Sorted(maps.Keys(checkpoint.Components)) {
		stored, n := checkpoint.Components[name], r.nodeNamed(name)
		finding := Finding{Component: name}
		var cause error
		switch {
		case n != nil && n.accepts(stored):
			finding.Changes, cause = r.compareSnapshot(n, folder, stored.Snapshot)
		case stored.Fingerprint == "" && checkpoint.Finished:
			finding.Fate = Unneeded
		case n == nil:
			finding.Fate, cause = Dropped, r.mayDrop(checkpoint, name)
		case n.Type != stored.Type:
			cause = errors.New("that name now belongs to another type of component")
		default:
			cause = errors.New("its settings have changed")
		}
		if errors.Is(cause, state.ErrDamaged) {
			finding.Fate, finding.Refusal = Refused, named(name, cause)
		} else if cause != nil {
			finding.Fate, finding.Refusal = Refused, fmt.Errorf("%s holds state for the %s %q, but %w; undo the change or, %s",
				r.folder.Dir, stored.Type, name, cause, state.ResetComponentAdvice(name))
		}
		findings = append(findings, finding)
	}
	return findings
}

func (r *run) compareSnapshot(n *node, folder state.Folder, stored *state.Snapshot) (changes []string, err error) {
	step, ok := n.Component.(meaningful)
	if !ok || stored == nil {
		return nil, nil
	}
	var refusal error
	err = folder.ReadSnapshot(n.Name, stored, func(file io.Reader) error {
		snapshot, err := keyed.OpenSnapshot(file, step.Meaning())
		if err == nil {
			changes, err = snapshot.Notes, snapshot.CheckSources(r.renamed())
		}
		refusal = err
		return nil
	})
	return changes, errors.Join(err, refusal)
}

// mayDrop returns why the state of a component that is gone cannot be let go without a word from the user.
func (r *run) mayDrop(checkpoint *state.Checkpoint, name string) error {
	stored := checkpoint.Components[name]
	for _, n := range r.nodes {
		_, hasState := checkpoint.Components[n.Name]
		if !hasState && n.Type == stored.Type && (n.fingerprint() != "" || stored.Fingerprint == "") {
			return fmt.Errorf("the job no longer has it (if it is now called %s, give that `was: %s`)", n.Name, name)
		}
	}
	// An input would read its rows again if it came back, and a sort has rows that the outputs have yet to get.
	if stored.Snapshot == nil || stored.Type == "sort" || stored.Type == "analytic" && !checkpoint.Finished {
		return errors.New("the job no longer has it")
	}
	return nil
}

func refusalsOf(findings []Finding) (err error) {
	for _, finding := range findings {
		err = errors.Join(err, finding.Refusal)
	}
	return err
}

// compareWith reads a folder's checkpoint and compares it. Another run may be at work in the folder.
func (r *run) compareWith(folder state.Folder) ([]Finding, error) {
	for {
		checkpoint, err := folder.ReadCheckpoint()
		if err == nil {
			err = checkpoint.Rename(r.renamed())
		}
		if err != nil {
			return nil, err
		}
		findings := r.compareState(folder, checkpoint)
		if !errors.Is(refusalsOf(findings), state.ErrDamaged) {
			return findings, nil
		}
		// A newer checkpoint may have replaced the snapshots.
		if latest, err := folder.ReadCheckpoint(); err != nil || latest.Written.Equal(checkpoint.Written) {
			return findings, err
		}
	}
}

// compareWithLeaders makes the comparison that a copy would make when it takes over, so that it fails now and not then.
func (c *copies) compareWithLeaders(store cluster.Store) error {
	r := c.run
	list, _, err := supervisor.ReadRoster(r.ctx, store, c.Partitions)
	if err != nil || !slices.ContainsFunc(list.Owners, func(owner string) bool { return owner != "" }) {
		return nil //nolint:nilerr // the supervisor reads it again, with retries
	}
	var refusal error
	err = r.visitPartitions(store, func(_ string, copied state.Folder) error {
		findings, err := r.compareWith(copied)
		refusal = refusalsOf(findings)
		return errors.Join(err, refusal)
	})
	if refusal != nil && !errors.Is(refusal, state.ErrDamaged) {
		return refusal
	}
	if err != nil { // as when the leader trims its log during the reading
		r.log.Warn("the job could not be compared with the leader's state", "error", err)
	}
	return nil
}

// ErrStateOnBroker says that [Job.CompareState] would have to ask a server.
var ErrStateOnBroker = errors.New("the job's state is on a broker")

// CompareState says what a run would do with the stored state, in place of running the job. It changes
// nothing, and may be called while another process runs the job. It asks a broker only with connect.
func (j *Job) CompareState(ctx context.Context, connect bool) (findings []Finding, err error) {
	r := newRun(ctx, j, j.options.StateDir)
	defer r.fail(nil)
	if err := context.Cause(r.ctx); err != nil {
		return nil, err
	}
	if j.HasSubjobs() { // each of them is compared by itself
		return nil, j.checkStateIsClaimed(r.folder)
	}
	if err := r.findState(); err != nil {
		return nil, err
	}
	switch {
	case r.copies == nil:
		findings, err = r.compareWith(r.folder)
	case connect:
		err = j.BrokerState(ctx, func(_ string, copied state.Folder) error {
			more, err := r.compareWith(copied)
			for _, finding := range more {
				if !slices.ContainsFunc(findings, func(f Finding) bool { return f.String() == finding.String() }) {
					findings = append(findings, finding)
				}
			}
			return err
		})
	case r.folder.HasID():
		err = ErrStateOnBroker
	}
	for i, finding := range findings {
		findings[i].Refusal = r.masked(finding.Refusal)
	}
	return findings, r.masked(err)
}
