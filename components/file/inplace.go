package file

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// inPlaceWriter appends a stream's rows straight to files that other jobs may append to as well. So that the next run
// can tell this one's bytes from theirs after a crash, the journal gets checksums of each append before it is made.
type inPlaceWriter struct {
	streamFiles
	marks store.Marks

	mu sync.Mutex // guards the journal and recent while files are appended to
	// recent has the appends that a crash may still take back.
	recent []journalEntry
}

// forgetAfter is how long a partition is kept track of without new rows.
const forgetAfter = time.Minute

func (w *inPlaceWriter) open(ctx context.Context) error {
	w.start = w.startFile
	if err := w.begin(journalEntry{Root: storedPath(w.root), Checksums: true}); err != nil {
		return err
	}
	w.marks = store.OpenMarks(w.realRoot)
	if w.IfExists == "replace" { // a stream replaces nothing until it has rows or has ended well
		return nil
	}
	return w.Prepare(ctx, nil)
}

func (w *inPlaceWriter) startFile(f *outFile, target string) error {
	old, seam, err := w.inspect(target)
	if err != nil {
		return err
	}
	if err := store.MakeFolder(filepath.Dir(target)); err != nil {
		return err
	}
	f.origin.Path, f.seam = storedPath(target), seam
	switch {
	case old == nil:
	case w.appends(target):
		f.length, f.inode = old.Size, old.Inode
	default:
		if err := (store.MarkSurvey{}).CheckNoStream(target); err != nil {
			return err
		}
		if err := os.Truncate(target, 0); err != nil {
			return err
		}
		f.inode = old.Inode
	}
	if w.IfExists != "append" {
		w.begun[target] = true
	}
	w.marks.Set(f.resolved, true)
	return nil
}

func (w *inPlaceWriter) write(_ context.Context, pieces []piece) error {
	if err := w.add(pieces); err != nil {
		return err
	}
	return w.flush(true, w.writeOut)
}

// writeOut returns once the queues of the files are on disk.
func (w *inPlaceWriter) writeOut(files []*outFile) error {
	if err := w.announce(files...); err != nil {
		return err
	}
	return each(files, parallelSyncs, w.appendTo)
}

func (w *inPlaceWriter) appendTo(f *outFile) error {
	file, err := store.CreateLocked(f.path())
	if err != nil {
		return err
	}
	defer file.Close()
	if file.Size != f.length || file.Size > 0 && file.Inode != f.inode {
		// Another job has appended, or log rotation has moved or emptied the file.
		f.seam, err = w.layout.dialect.seamOf(file.File, file.Size)
		if err != nil {
			return err
		}
		f.length, f.inode = file.Size, file.Inode
		if err := w.announce(f); err != nil {
			return err
		}
	}
	if err := writeAll(file, f.announced...); err != nil {
		file.TakeBack()
		return err
	}
	f.length, f.inode, f.seam.Lead = file.End, file.Inode, nil
	f.queue, f.announced, f.queued, f.borrowed = nil, nil, 0, false
	if err := file.SyncUnlocked(); err != nil || file.Size > 0 {
		return err
	}
	return store.Sync(filepath.Dir(f.path()))
}

// announce decides which bytes go to the end of each file, and writes their checksums to the journal.
func (w *inPlaceWriter) announce(files ...*outFile) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range files {
		f.announced = append([][]byte{f.seam.Lead}, f.queue...)
		if f.seam.LineEnd != "" && f.queued > 0 {
			var rows bytes.Buffer
			if err := w.layout.dialect.copyRows(&rows, bytes.NewReader(slices.Concat(f.queue...)), f.seam.LineEnd); err != nil {
				return err
			}
			f.announced = [][]byte{f.seam.Lead, rows.Bytes()}
		}
		entry := journalEntry{
			Path: f.origin.Path, Step: w.step, Length: f.length, New: f.inode == 0,
			Inode: f.inode, Lead: len(f.seam.Lead), Sums: checksums(f.length, f.announced), Start: firstBytes(f.announced),
		}
		w.journal.add(entry)
		w.recent = append(w.recent, entry)
	}
	// A line that a power cut tears spoils no other, so plain lines that are never taken back do without the sync.
	return w.journal.write(w.run.Checkpoints || w.layout.dialect.Compression != "" || !w.layout.dialect.Lines)
}

// Tick forgets the partitions that no longer get rows, and the appends that are final.
func (w *inPlaceWriter) Tick(tick components.Tick, _ *components.Output) error {
	for name, f := range w.files {
		if !w.fixed && tick.Now.Sub(f.touched) > forgetAfter && w.isFinal(f.step) {
			w.targets.release(f.resolved)
			w.marks.Set(f.resolved, false)
			delete(w.files, name)
		}
	}
	w.recent = slices.DeleteFunc(w.recent, func(e journalEntry) bool { return w.isFinal(e.Step) })
	if !w.journal.isLong(len(w.files) + len(w.recent)) {
		return nil
	}
	return w.journal.rewrite(w.recent)
}

// Save implements [components.Saver].
func (w *inPlaceWriter) Save() ([]byte, error) { return w.save(w.openFiles) }

// Prepare implements [components.Publisher].
func (w *inPlaceWriter) Prepare(context.Context, *components.Output) error {
	if err := w.ensureFile(); err != nil {
		return err
	}
	return w.flush(true, w.writeOut)
}

// Publish implements [components.Publisher]. The rows are in their files already.
func (w *inPlaceWriter) Publish(context.Context) error { return w.endJournal((*journal).remove) }

func (w *inPlaceWriter) close() error {
	w.marks.Close()
	return w.endJournal(w.abandon)
}
