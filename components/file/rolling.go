package file

import (
	"context"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// rollingWriter collects a stream's rows in a staging folder. It publishes the full files in order,
// on a goroutine of its own, so that converting a large one holds up no acknowledgement.
type rollingWriter struct {
	streamFiles
	publisher sync.WaitGroup

	mu sync.Mutex // guards the rest
	// sealed has the files that take no more rows, and are not yet published.
	sealed     []*outFile
	publishing bool
	failure    error
}

func (w *rollingWriter) open(context.Context) error {
	w.start = func(f *outFile, target string) error {
		// A footer is not added in place, because after a crash nobody could tell whether that had been done.
		if err := w.startStaged(f, target, !w.layout.appendable()); err != nil {
			return err
		}
		w.journal.add(f.origin)
		return nil
	}
	return w.begin(journalEntry{SelfContained: !w.run.Checkpoints, Host: hostname()})
}

func (w *rollingWriter) write(_ context.Context, pieces []piece) error {
	if err := w.add(pieces); err != nil {
		return err
	}
	return w.seal()
}

// seal writes what is queued, and then hands the full files to the publisher.
func (w *rollingWriter) seal() error {
	if err := w.flush(true, w.writeOut); err != nil {
		return err
	}
	for _, f := range w.full {
		w.targets.release(f.resolved)
	}
	w.mu.Lock()
	w.sealed, w.full = append(w.sealed, w.full...), nil
	w.mu.Unlock()
	return w.publishFinal()
}

func (w *rollingWriter) writeOut(due []*outFile) error {
	hasNew := slices.ContainsFunc(due, func(f *outFile) bool { return f.length == 0 })
	if err := w.journal.announce(due); err != nil {
		return err
	}
	// A batch may span a roll. If its later file were written and its earlier one not,
	// the next run would publish those rows ahead of the ones before them.
	if err := each(due, 1, (*outFile).flush); err != nil {
		return err
	}
	if err := each(due, parallelSyncs, (*outFile).sync); err != nil || !hasNew {
		return err
	}
	return store.Sync(string(w.journal.head.Staging))
}

// publishFinal starts to publish the sealed files whose rows no crash would bring again. It returns any earlier failure to do so.
func (w *rollingWriter) publishFinal() error {
	isDue := func() bool { return w.failure == nil && len(w.sealed) > 0 && w.isFinal(w.sealed[0].step) }
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.publishing || !isDue() {
		return w.failure
	}
	w.publishing = true
	w.publisher.Go(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		for isDue() {
			f := w.sealed[0]
			w.mu.Unlock()
			err := f.explain(w.publishStaged(f.origin))
			w.mu.Lock()
			w.failure = err
			if err == nil {
				w.sealed = w.sealed[1:]
			}
		}
		w.publishing = false
	})
	return nil
}

func (w *rollingWriter) unpublished() []*outFile {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Concat(w.sealed, w.openFiles())
}

// Tick rolls the files whose time is up.
func (w *rollingWriter) Tick(tick components.Tick, _ *components.Output) error {
	if err := w.rollAll(func(f *outFile) bool { return w.isFull(f, 0, tick.Now) }); err != nil {
		return err
	}
	if !w.journal.isLong(len(w.files)) || !w.isFinal(w.journal.lastStep) {
		return nil
	}
	var entries []journalEntry
	for _, f := range w.unpublished() {
		entries = append(entries, f.origin)
	}
	return w.journal.rewrite(entries)
}

func (w *rollingWriter) rollAll(which func(*outFile) bool) error {
	for _, f := range w.openFiles() {
		if which(f) {
			w.step++
			w.roll(f)
		}
	}
	return w.seal()
}

// Save implements [components.Saver].
func (w *rollingWriter) Save() ([]byte, error) { return w.save(w.unpublished) }

// Committed implements [components.Committer].
func (w *rollingWriter) Committed(value []byte) error {
	if err := w.streamFiles.Committed(value); err != nil {
		return err
	}
	return w.publishFinal()
}

// Prepare implements [components.Publisher]. A stream replaces nothing until it has rows or has ended well.
func (w *rollingWriter) Prepare(context.Context, *components.Output) error {
	if err := w.ensureFile(); err != nil {
		return err
	}
	return w.rollAll(func(*outFile) bool { return true })
}

// Publish implements [components.Publisher].
func (w *rollingWriter) Publish(context.Context) error {
	w.checkpointed.Store(w.step)
	_ = w.publishFinal() // its failure is returned below
	w.publisher.Wait()
	if w.failure != nil {
		return w.failure
	}
	return w.endJournal((*journal).remove)
}

func (w *rollingWriter) close() error {
	w.publisher.Wait()
	if w.failure != nil {
		return w.endJournal((*journal).close)
	}
	return w.endJournal(w.abandon)
}
