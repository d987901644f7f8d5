package state

import (
	"os"
	"slices"
)

// Reset forgets the job's positions and held rows. Rejects and history stay. The caller holds the lock.
func (f Folder) Reset() error {
	if err := f.keepAllUnsent(); err != nil {
		return err
	}
	suffixes := []string{".checkpoint", ".stored", ".parts", ".components", ".partitions", ".id", ".replayed", progressSuffix}
	for _, suffix := range suffixes {
		if err := os.RemoveAll(f.path(suffix)); err != nil {
			return err
		}
	}
	return syncDir(f.Dir)
}

// ResetComponents forgets what some components have stored, and returns the checkpoint as it then is. The caller holds the lock.
func (f Folder) ResetComponents(names []string) (*Checkpoint, error) {
	checkpoint, err := f.ReadCheckpoint()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := f.keepUnsent(f.componentPath(name)); err != nil {
			return nil, err
		}
		if err := os.RemoveAll(f.componentPath(name)); err != nil {
			return nil, err
		}
		delete(checkpoint.Components, name)
		if pending := checkpoint.Pending; pending != nil && pending.Component == name {
			checkpoint.Pending = nil
		} else if pending != nil {
			delete(pending.Then.Components, name)
		}
		for _, values := range checkpoint.Unclaimed {
			delete(values, name)
		}
		if len(checkpoint.Journals) > 0 && !slices.Contains(checkpoint.Reset, name) {
			checkpoint.Reset = append(checkpoint.Reset, name)
		}
	}
	if checkpoint.Written.IsZero() {
		return checkpoint, nil
	}
	if err := f.WriteCheckpoint(checkpoint); err != nil {
		return nil, err
	}
	f.Sweep(checkpoint)
	return checkpoint, nil
}

// forget takes what belongs to some components out of a record.
func (r *Record) forget(names []string) {
	for _, name := range names {
		delete(r.Saved, name)
		r.Events = slices.DeleteFunc(r.Events, func(event Event) bool { return event.Step == name })
	}
}
