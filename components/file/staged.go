package file

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// stagedWriter writes the files of a run that ends. They lie in a staging folder until its two-phase commit publishes them all.
type stagedWriter struct {
	*fileSet
	untimed
	// records is open for the one file of a direct output.
	records components.FileWriter
	// moves is set by Prepare.
	moves []pendingMove
	// adopted has the uploads of other processes, which are published with the files.
	adopted []loggedUpload
	// saved says that a checkpoint may hold the moves, so that their files must be kept.
	saved bool
}

func (w *stagedWriter) open(context.Context) error {
	w.start = func(f *outFile, target string) (err error) {
		if err := w.startStaged(f, target, w.layout.newWriter != nil && !w.direct()); err != nil || !w.direct() {
			return err
		}
		w.records, err = w.layout.createRecords(f.path(), w.run.Executors)
		return f.explain(err)
	}
	if err := w.begin(journalEntry{}); err != nil {
		return err
	}
	return w.ensureFile()
}

func (w *stagedWriter) write(_ context.Context, pieces []piece) error {
	if err := w.add(pieces); err != nil {
		return err
	}
	if w.records == nil {
		return w.flush(w.loose > allLooseLimit, w.writeOut)
	}
	f := w.files[w.fixedName]
	err := w.records.Write(pieces[0].record)
	if err == nil && w.uploader != nil && w.workbook == nil {
		f.length, err = store.SizeOf(f.path())
		w.uploader.follow(f, f.length)
	}
	return f.explain(err)
}

func (w *stagedWriter) writeOut(due []*outFile) error {
	if err := each(due, w.run.Executors, (*outFile).flush); err != nil || w.uploader == nil || w.layout.newWriter != nil {
		return err
	}
	for _, f := range due {
		w.uploader.follow(f, f.length)
	}
	return nil
}

// Prepare finishes every file, and finds out whether it can be published.
func (w *stagedWriter) Prepare(ctx context.Context, _ *components.Output) error {
	if err := w.flush(true, w.writeOut); err != nil {
		return err
	}
	files := append(w.full, w.openFiles()...)
	err := each(files, w.run.Executors, func(f *outFile) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return f.explain(w.finish(f, max(1, w.run.Executors/len(files))))
	})
	if err != nil {
		return err
	}
	if w.workbook != nil {
		if whole, err := w.workbook.finish(w.Output, files[0]); !whole || err != nil {
			return err
		}
	}
	if err := each(files, parallelSyncs, (*outFile).sync); err != nil {
		return err
	}
	moves, marks := make([]pendingMove, len(files)), store.MarkSurvey{}
	for i, f := range files {
		moves[i], err = w.planMove(f.path(), string(f.origin.Target), !w.fresh, marks)
		if err != nil {
			return err
		}
	}
	if err := w.uploader.prepare(moves); err != nil {
		return err
	}
	w.moves = moves
	return syncFolders(map[string]bool{w.root: true, string(w.journal.head.Staging): true})
}

func (w *stagedWriter) finish(f *outFile, workers int) error {
	switch spool := f.path(); {
	case w.records != nil:
		return w.closeRecords()
	case finishedPath(spool) != spool:
		f.origin.Path = storedPath(finishedPath(spool))
		return errors.Join(w.layout.convert(spool, f.path(), workers), os.Remove(spool))
	case len(w.layout.footer) > 0:
		f.enqueue(w.layout.dialect.pack(w.layout.footer))
		return f.flush()
	}
	return nil
}

func (w *stagedWriter) closeRecords() error {
	records := w.records
	if records == nil {
		return nil
	}
	w.records = nil
	return records.Close()
}

// Save implements [components.Saver].
func (w *stagedWriter) Save() ([]byte, error) {
	if w.journal == nil || len(w.moves)+len(w.adopted) == 0 || w.share != nil {
		return nil, nil
	}
	w.saved = true
	if len(w.adopted) > 0 {
		w.uploader.spared = true
	}
	return json.Marshal(savedOutput{Run: w.run.ID, Moves: w.moves, Adopted: w.adopted})
}

// Publish implements [components.Publisher].
func (w *stagedWriter) Publish(context.Context) error {
	if w.share != nil {
		w.uploader.spared = true
		return nil
	}
	err := w.uploader.publishAdopted(w.adopted, false)
	if err == nil {
		err = publishAll(w.moves, w.root)
	}
	if err == nil {
		err = w.uploader.publishAll()
	}
	if err != nil {
		return fmt.Errorf("%w; the next run publishes the rest", err)
	}
	return w.endJournal((*journal).remove)
}

func (w *stagedWriter) close() error {
	_ = w.closeRecords() // it is still open only if it is discarded
	if w.saved {
		return w.endJournal((*journal).close)
	}
	return w.endJournal((*journal).remove)
}
