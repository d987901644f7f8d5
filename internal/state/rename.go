package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
)

// FirstNames has what the renamed components were first called. The ids that a server or ledger
// remembers are made from these names, so that a row which comes again is still known after a rename.
type FirstNames map[string]string

// Of returns the name that stands for a component in ids.
func (f FirstNames) Of(name string) string { return cmp.Or(f[name], name) }

// Follow returns the first names of a job's present components. Renamed has the present names for the former ones.
func (f FirstNames) Follow(present []string, renamed map[string]string) FirstNames {
	next := maps.Clone(f)
	if next == nil {
		next = FirstNames{}
	}
	maps.DeleteFunc(next, func(name, _ string) bool { return !slices.Contains(present, name) })
	// A new component may be given a name that another once had, but must not have its ids.
	unused := func(first string) string {
		for slices.Contains(slices.Collect(maps.Values(next)), first) {
			first += "_"
		}
		return first
	}
	for _, former := range slices.Sorted(maps.Keys(renamed)) {
		if name := renamed[former]; next[name] == "" {
			next[name] = unused(f.Of(former))
		}
	}
	for _, name := range present {
		if first := unused(name); next[name] == "" && first != name {
			next[name] = first
		}
	}
	return next
}

// Rename gives components their present names, which renamed has for the former ones. The journals keep the former.
func (c *Checkpoint) Rename(renamed map[string]string) error {
	for former, present := range renamed {
		_, hasFormer := c.Components[former]
		if _, hasPresent := c.Components[present]; hasFormer && hasPresent {
			return fmt.Errorf("%s was %s, but there is state under both names; %s", present, former, ResetComponentAdvice(present))
		}
	}
	RenameKeys(c.Components, renamed)
	for _, values := range c.Unclaimed {
		RenameKeys(values, renamed)
	}
	if c.Pending == nil {
		return nil
	}
	c.Pending.Component = cmp.Or(renamed[c.Pending.Component], c.Pending.Component)
	return c.Pending.Then.Rename(renamed)
}

// Rename does the same for a record of a journal.
func (r *Record) Rename(renamed map[string]string) {
	RenameKeys(r.Saved, renamed)
	RenameKeys(r.Emitted, renamed)
	for i, event := range r.Events {
		r.Events[i].Step, r.Events[i].Source = cmp.Or(renamed[event.Step], event.Step), cmp.Or(renamed[event.Source], event.Source)
	}
}

// RenameKeys needs that no present name is also a former one.
func RenameKeys[V any](values map[string]V, renamed map[string]string) {
	for former, present := range renamed {
		if value, ok := values[former]; ok {
			values[present] = value
			delete(values, former)
		}
	}
}

// RenameFolders moves the components' own folders. It is harmless to repeat. The caller holds the lock.
func (f Folder) RenameFolders(renamed map[string]string) error {
	for former, present := range renamed {
		if !hasEntries(f.componentPath(former)) {
			continue
		}
		if err := os.Remove(f.componentPath(present)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s was %s, but there are files under both names (%w); %s", present, former, err, ResetComponentAdvice(present))
		}
		if err := os.Rename(f.componentPath(former), f.componentPath(present)); err != nil {
			return err
		}
		if err := syncDir(f.path(".components")); err != nil {
			return err
		}
	}
	return nil
}
