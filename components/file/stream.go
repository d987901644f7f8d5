package file

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
)

// streamFiles is what the rolling and in-place writers share. Each commit is on disk when it returns,
// and a checkpoint names its step.
type streamFiles struct {
	*fileSet
	// checkpointed is the last step that is in a checkpoint on disk.
	checkpointed atomic.Int64
}

func (s *streamFiles) begin(head journalEntry) error {
	head.Checkpoints = s.run.Checkpoints
	if err := s.fileSet.begin(head); err != nil {
		return err
	}
	if err := s.adoptSpools(); err != nil {
		return fmt.Errorf("finishing the files of an earlier run: %w", err)
	}
	return nil
}

// isFinal reports whether a crash can no longer take a step back.
func (s *streamFiles) isFinal(step int64) bool {
	return !s.run.Checkpoints || step <= s.checkpointed.Load()
}

// save describes the files that are not yet published.
func (s *streamFiles) save(files func() []*outFile) ([]byte, error) {
	if s.journal == nil || !s.run.Checkpoints {
		return nil, nil
	}
	saved := savedOutput{Run: s.run.ID, Step: s.step}
	for _, f := range files() {
		saved.Lengths = append(saved.Lengths, savedLength{f.origin.Path, f.length})
	}
	return json.Marshal(saved)
}

// Committed implements [components.Committer].
func (s *streamFiles) Committed(value []byte) error {
	saved, err := parseSaved(value)
	if saved.Run == s.run.ID {
		s.checkpointed.Store(max(saved.Step, s.checkpointed.Load()))
	}
	return err
}

// abandon ends the journal of a run that has failed.
func (s *streamFiles) abandon(j *journal) error {
	switch {
	case s.made == 0:
		return j.remove()
	case s.run.Checkpoints: // only the next run can tell which checkpoint reached the disk
		return j.close()
	}
	// These rows have been acknowledged, and need not wait for the next run.
	return errors.Join(j.close(), s.recover(j.stateDir, nil))
}
