package state

import (
	"errors"
	"os"
)

// This file notices that a part of a state folder is gone. Going on without it would repeat or lose rows in silence.

var errMissing = errors.New("it is missing, but other parts of the job's state are there")

// markStored leaves a sign that there is a checkpoint which the next run needs.
func (f Folder) markStored(checkpoint *Checkpoint) error {
	if len(checkpoint.Journals) == 0 && (len(checkpoint.Components) == 0 || !checkpoint.Finished) {
		return nil
	}
	return os.WriteFile(f.path(".stored"), nil, 0o600)
}

// expectsCheckpoint reports whether there must be one. A run writes one before its first journal or snapshot.
func (f Folder) expectsCheckpoint() bool {
	_, err := os.Stat(f.path(".stored"))
	return f.remote == nil && (err == nil || hasEntries(f.path(".parts")))
}

// noteFolders records which components have files of their own.
func (f Folder) noteFolders(checkpoint *Checkpoint) {
	for name, stored := range checkpoint.Components {
		stored.HasFiles = hasEntries(f.componentPath(name))
		checkpoint.Components[name] = stored
	}
}

// CheckFiles returns an error if the folder is gone in which a component had files.
func (f Folder) CheckFiles(component string, stored Component) error {
	if _, err := os.Stat(f.componentPath(component)); stored.HasFiles && errors.Is(err, os.ErrNotExist) {
		return damaged(f.componentPath(component), errMissing, ResetComponentAdvice(component))
	}
	return nil
}

func hasEntries(dir string) bool {
	entries, _ := os.ReadDir(dir) // a missing folder has none
	return len(entries) > 0
}
