package executor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/state"
)

// checkpoints carries the job's state from one run to the next.
type checkpoints struct {
	run     *run
	written atomic.Int64

	mu      sync.Mutex
	current *state.Checkpoint
	// onDisk says that the stored checkpoint holds something, so that even an empty one must replace it.
	onDisk bool
}

// fingerprint sums up the settings under which a component's state has its meaning.
func (n *node) fingerprint() string {
	if n.journaled() || n.keepsState() {
		return sumUp(cmp.Or(n.Plan.Fingerprint, n.Written))
	}
	return sumUp(n.Plan.Fingerprint)
}

// accepts reports whether stored state has its meaning for the node.
func (n *node) accepts(stored state.Component) bool {
	if _, comparesItself := n.Component.(meaningful); comparesItself && stored.Snapshot != nil {
		return n.Type == stored.Type && n.fingerprint() != ""
	}
	former := n.Plan.FormerFingerprint
	return n.Type == stored.Type && (stored.Snapshot == nil || n.step != nil) &&
		(stored.Fingerprint == n.fingerprint() || former != "" && stored.Fingerprint == sumUp(former))
}

func sumUp(settings string) string {
	if settings == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(settings))
	return hex.EncodeToString(sum[:16])
}

func (c *checkpoints) load() (err error) {
	c.current, err = c.run.folder.ReadCheckpoint()
	if err != nil {
		return err
	}
	c.noteStored()
	if err := c.claimState(); err != nil {
		return err
	}
	// Only a run that did not succeed leaves its epoch behind.
	c.current.Repeating = cmp.Or(c.current.Repeating, c.current.Epoch)
	if err := c.current.Rename(c.run.renamed()); err != nil {
		return err
	}
	return c.run.folder.RenameFolders(c.run.renamed())
}

// restore gives each component what the last run left, and repeats the journals if that run crashed.
func (c *checkpoints) restore() error {
	findings := c.run.compareState(c.run.folder, c.current)
	if err := refusalsOf(findings); err != nil {
		return err
	}
	edited := map[string]bool{}
	for _, finding := range findings {
		if err := c.restoreComponent(finding); err != nil {
			return err
		}
		edited[finding.Component] = len(finding.Changes) > 0
	}
	for _, journal := range c.current.Journals {
		journalRecovery := recovery{checkpoints: c, edited: edited, lastTick: c.current.Written, estimated: map[string]bool{}}
		if err := c.run.folder.ReadJournal(journal, c.current.Reset, journalRecovery.record); err != nil {
			return err
		}
		if rejects := journalRecovery.rejects; len(rejects) > 0 {
			if err := c.run.folder.RestoreRejects(rejects); err != nil {
				return fmt.Errorf("storing the last run's rejects: %w", err)
			}
		}
	}
	for _, n := range c.run.nodes {
		n.env.Saved = c.current.Components[n.Name].Saved
		c.warnOfMissingTotals(n)
	}
	c.offerOwnValues()
	return nil
}

func (c *checkpoints) restoreComponent(finding Finding) error {
	name := finding.Component
	stored := c.current.Components[name]
	if finding.Fate == Dropped || len(finding.Changes) > 0 {
		c.run.log.Warn("the job has been edited: " + finding.String())
	}
	switch {
	case finding.Fate != Kept:
		delete(c.current.Components, name)
		if len(c.current.Journals) > 0 {
			c.current.Reset = append(c.current.Reset, name)
		}
		return nil
	case stored.Snapshot != nil:
		return c.run.nodeNamed(name).restoreSnapshot(stored.Snapshot)
	}
	return named(name, c.run.folder.CheckFiles(name, stored))
}

func (c *checkpoints) set(n *node, change func(*state.Component)) {
	stored := c.current.Components[n.Name]
	stored.Type, stored.Fingerprint = n.Type, n.fingerprint()
	change(&stored)
	if stored.Saved == nil && stored.Snapshot == nil {
		delete(c.current.Components, n.Name)
	} else {
		c.current.Components[n.Name] = stored
	}
}

// capture takes the present values of the chosen nodes, none of which may be at work.
func (c *checkpoints) capture(chosen func(*node) bool) error {
	for _, n := range c.run.nodes {
		if saver, ok := n.Component.(components.Saver); ok && chosen(n) {
			saved, err := saver.Save()
			if err != nil {
				return named(n.Name, err)
			}
			c.set(n, func(stored *state.Component) { stored.Saved = bytes.Clone(saved) })
		}
	}
	return nil
}

// captureSteps is capture for the snapshots of steps.
func (c *checkpoints) captureSteps(chosen func(*node) bool, take func(*node) (*state.Snapshot, error)) error {
	for _, n := range c.run.nodes {
		if n.step != nil && chosen(n) {
			snapshot, err := take(n)
			if err != nil {
				return named(n.Name, err)
			}
			c.set(n, func(stored *state.Component) { stored.Snapshot = snapshot })
		}
	}
	return nil
}

func (c *checkpoints) empty() bool {
	return len(c.current.Components) == 0 && len(c.current.Journals) == 0 && c.current.Epoch == "" && c.current.Repeating == "" &&
		c.current.Completed.Turn == "" && c.current.Pending == nil && len(c.current.Replayed) == 0 && c.current.ReplayEpoch == "" &&
		len(c.current.FirstNames) == 0
}

// noteStored is called when current is what the folder holds. That a run is unfinished is something, too.
func (c *checkpoints) noteStored() { c.onDisk = !c.empty() || !c.current.Finished }

func (c *checkpoints) write() error {
	if c.empty() && !c.onDisk {
		return nil
	}
	c.noteStored()
	c.written.Add(1)
	return c.run.folder.WriteCheckpoint(c.current)
}

// begin records the state once all is open and what a crash left over is done, and starts the journals.
func (c *checkpoints) begin() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changeHands()
	crashed := !c.current.Finished
	journals := slices.ContainsFunc(c.run.flows, func(f *flow) bool { return f.journal != nil })
	snapshots := slices.ContainsFunc(c.run.nodes, func(n *node) bool { return n.keepsState() || n.Traits.Provisional })
	// With a checkpoint before any journal or snapshot, a folder that has only those is known to be damaged.
	if c.current.Written.IsZero() && (journals || snapshots) && c.run.partition == nil {
		if err := c.run.folder.WriteCheckpoint(c.current); err != nil {
			return err
		}
	}
	if !crashed && !journals {
		return nil
	}
	if err := c.capture(func(n *node) bool { return n.env.Checkpoints || crashed && n.env.Saved != nil }); err != nil {
		return err
	}
	err := c.captureSteps((*node).journaled, (*node).takeSnapshot)
	if err != nil {
		return err
	}
	c.current.Journals, c.current.Reset = nil, nil
	for _, f := range c.run.flows {
		if j := f.journal; j != nil {
			j.file, err = c.run.folder.CreateJournal()
			if err != nil {
				return err
			}
			c.current.Journals = append(c.current.Journals, j.file.Name)
			j.last, j.lastCheckpoint = map[string][]byte{}, time.Now()
			for _, n := range f.nodes {
				j.last[n.Name] = c.current.Components[n.Name].Saved
			}
		}
	}
	c.current.Finished = len(c.current.Journals) == 0
	if err := c.write(); err != nil {
		return err
	}
	c.run.folder.Sweep(c.current)
	return nil
}

// fold replaces a flow's journal by the snapshots that a task took on its way.
func (c *checkpoints) fold(j *journal, t *task) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	fresh, err := c.run.folder.CreateJournal()
	if err != nil {
		return err
	}
	old := j.file
	j.file, c.current.Journals[slices.Index(c.current.Journals, old.Name)] = fresh, fresh.Name
	obsolete := []string{old.Name}
	c.noteReplayed(replayedLengths(j.flow.sources, (*node).streams))
	for i, n := range j.flow.nodes {
		c.set(n, func(stored *state.Component) {
			stored.Saved = j.last[n.Name]
			if snapshot := t.visits[i].snapshot; snapshot != nil {
				obsolete, stored.Snapshot = append(obsolete, stored.Snapshot.File), snapshot
			}
		})
	}
	if err := errors.Join(c.write(), old.Close()); err != nil {
		return err
	}
	c.run.folder.RemoveParts(obsolete...)
	return nil
}

// success returns the checkpoint with which the run will succeed, and leaves the current one as it is.
func (c *checkpoints) success(whole bool) (*state.Checkpoint, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.current
	defer func() { c.current = before }()
	c.current = new(*before)
	c.current.Components = maps.Clone(before.Components)
	if err := c.capture(func(n *node) bool { return n.stage == prepared }); err != nil {
		return nil, err
	}
	c.noteReplayed(replayedLengths(c.run.nodes, func(n *node) bool { return n.stage == prepared }))
	// Input that was not read whole comes again, so the steps behind it keep the state that they started with.
	if err := c.captureSteps(func(n *node) bool { return whole || n.journaled() }, (*node).lastSnapshot); err != nil {
		return nil, err
	}
	c.current.Journals, c.current.Finished = nil, false
	if whole && c.run.replayed == nil {
		c.current.Epoch = ""
	} else if whole && !c.run.interrupted() {
		c.current.ReplayEpoch = ""
	}
	if turn := c.run.job.options.turn; turn != "" && whole && !c.run.interrupted() {
		c.current.Completed = c.run.completed(c.run.report())
	}
	lags := func(n *node) bool { return n.Delivers.Durable() && !n.source.caughtUp }
	if c.run.replayed == nil && !slices.ContainsFunc(c.run.nodes, lags) {
		c.current.Repeating = ""
	}
	return c.current, nil
}

// commit is the moment at which the run succeeds: from here on, a restart finishes its work instead of repeating it.
func (c *checkpoints) commit(success *state.Checkpoint) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = success
	if err := c.write(); err != nil {
		return err
	}
	c.run.folder.Sweep(c.current)
	for _, n := range c.run.nodes {
		if committer, ok := n.Component.(components.Committer); ok && n.stage == prepared {
			if err := committer.Committed(c.current.Components[n.Name].Saved); err != nil {
				return named(n.Name, err)
			}
		}
	}
	return nil
}

// end records that nothing is left to finish.
func (c *checkpoints) end() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.capture(func(n *node) bool { return n.stage == prepared }); err != nil {
		return err
	}
	c.current.Finished = true
	return c.write()
}

// epoch serves components.Run.Epoch. A run behind a stream can succeed before it has repeated
// all that a crashed one had sent, so a node that resumes keeps that one's epoch until then.
func (c *checkpoints) epoch(resumes bool) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	epoch := &c.current.Epoch
	if c.run.replayed != nil {
		epoch = &c.current.ReplayEpoch
	} else if resumes && c.current.Repeating != "" {
		return c.current.Repeating, nil
	}
	if *epoch != "" {
		return *epoch, nil
	}
	*epoch = state.NewEpoch()
	return *epoch, c.write()
}

func (c *checkpoints) close(context.Context) error {
	var failures []error
	for _, f := range c.run.flows {
		if f.journal != nil && f.journal.file != nil {
			failures = append(failures, f.journal.file.Close())
		}
	}
	return errors.Join(failures...)
}
