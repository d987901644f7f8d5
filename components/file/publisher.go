package file

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
)

// publisher holds the files that take no more rows. Behind a stream it publishes them in order,
// on a goroutine of its own, so that converting a large file holds up no acknowledgement.
type publisher struct {
	running sync.WaitGroup

	mu     sync.Mutex
	sealed []*outFile
	// settled is the last step that can no longer be taken back, and changed the last that changed a file.
	settled, changed int64
	busy             bool
	err              error
}

func (p *publisher) waiting() []*outFile {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.sealed)
}

// lastChange keeps the saved value the same while the job is idle.
func (p *publisher) lastChange(open map[string]*outFile) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range open {
		p.changed = max(p.changed, f.step)
	}
	return p.changed
}

func (p *publisher) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *publisher) wait() error {
	p.running.Wait()
	return p.failure()
}

// seal hands over files that have been flushed, if this is a stream.
func (w *writer) seal(files []*outFile) {
	if len(files) == 0 {
		return
	}
	p := &w.publisher
	p.mu.Lock()
	p.sealed, p.changed = append(p.sealed, files...), w.step
	p.mu.Unlock()
	if w.stream && !w.checkpoints() {
		w.release(w.step)
	}
}

// Committed implements [components.Committer]. A file is published only now, since
// until its last rows are in a checkpoint a crash would bring them again.
func (w *writer) Committed(value []byte) error {
	if !w.checkpoints() || value == nil {
		return nil
	}
	var saved savedOutput
	if err := json.Unmarshal(value, &saved); err != nil {
		return err
	}
	if saved.Run == w.run.ID {
		w.release(saved.Step)
	}
	return w.publisher.failure()
}

func (w *writer) isSettled(step int64) bool {
	w.publisher.mu.Lock()
	defer w.publisher.mu.Unlock()
	return !w.checkpoints() || step <= w.publisher.settled
}

// release publishes the files that were sealed up to the step.
func (w *writer) release(step int64) {
	p := &w.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settled = max(p.settled, step)
	if p.busy || !p.hasDue() {
		return
	}
	p.busy = true
	p.running.Go(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for p.hasDue() {
			f := p.sealed[0]
			p.mu.Unlock()
			err := f.explain(w.publishStaged(f.origin))
			p.mu.Lock()
			if p.err = err; err == nil {
				p.sealed = p.sealed[1:]
			}
		}
		p.busy = false
	})
}

func (p *publisher) hasDue() bool {
	return p.err == nil && len(p.sealed) > 0 && p.sealed[0].step <= p.settled
}

// publishStaged takes a stream's file from wherever a crash left it to its target.
func (w *writer) publishStaged(file journalEntry) error {
	path, target := string(file.Path), string(file.Target)
	finished := finishedPath(path)
	if _, err := os.Stat(path); err == nil && finished != path {
		if err := w.layout.convert(path, finished, w.run.Executors); err != nil {
			return err
		}
		if err := syncPath(finished); err != nil {
			return err
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if _, err := os.Stat(finished); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	move, err := w.planMove(finished, target, false)
	if err != nil {
		return fmt.Errorf("publishing: %w", err)
	}
	return publishAll([]pendingMove{move}, w.root())
}
