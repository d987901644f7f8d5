package file

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jobrun/jobrun/components"
)

// spoolSuffix marks a staged file that is converted to the file of the same name without it.
const spoolSuffix = ".spool"

// savedOutput is an output's value in the checkpoint.
type savedOutput struct {
	Run string `json:"run"`
	// Step and Lengths say how far a stream had come.
	Step    int64         `json:"step,omitempty"`
	Lengths []savedLength `json:"lengths,omitempty"`
	// Moves publish the files of a run that has ended.
	Moves []pendingMove `json:"moves,omitempty"`
}

type savedLength struct {
	Path   storedPath `json:"path"`
	Length int64      `json:"length"`
}

// pendingMove publishes one finished file. Doing it again after a crash is harmless.
type pendingMove struct {
	From storedPath `json:"from"`
	To   storedPath `json:"to"`
	// Append is set if the rows go to the end of an earlier file.
	Append *pendingAppend `json:"append,omitempty"`
	// Keep says that a file which has come to the target meanwhile must not be replaced.
	Keep bool `json:"keep,omitempty"`
}

// Prepare finishes every file, and for a run that ends finds out whether it can be published.
func (w *writer) Prepare(ctx context.Context, _ *components.Output) error {
	if err := w.ensureFile(); err != nil {
		return err
	}
	if err := w.flush(true); err != nil || w.inPlace {
		return err
	}
	w.step++
	files := w.openFiles()
	for _, f := range files {
		f.step = w.step
	}
	clear(w.files)
	w.seal(files)
	if w.stream {
		return nil
	}
	files = w.publisher.waiting()
	workers := max(1, w.run.Executors/max(1, len(files)))
	err := each(files, w.run.Executors, func(f *outFile) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return f.explain(w.finish(f, workers))
	})
	if err != nil {
		return err
	}
	if err := each(files, parallelSyncs, func(f *outFile) error { return f.explain(syncPath(finishedPath(f.path()))) }); err != nil {
		return err
	}
	moves := make([]pendingMove, len(files))
	for i, f := range files {
		if moves[i], err = w.planMove(finishedPath(f.path()), string(f.origin.Target), !w.fresh); err != nil {
			return err
		}
	}
	w.moves = moves
	return syncFolders(w.newFolders)
}

func finishedPath(path string) string { return strings.TrimSuffix(path, spoolSuffix) }

// finish completes a staged file of a run that ends.
func (w *writer) finish(f *outFile, workers int) error {
	switch {
	case w.spooled():
		if err := w.layout.convert(f.path(), finishedPath(f.path()), workers); err != nil {
			return err
		}
		return os.Remove(f.path())
	case len(w.layout.footer) > 0:
		f.enqueue(w.layout.dialect.pack(w.layout.footer))
		if err := f.flush(false); err != nil {
			return err
		}
	}
	return f.close()
}

// planMove does all for a move that can fail for lack of rights or room.
// Contested says that another job may make the file before the move is carried out.
func (w *writer) planMove(from, to string, contested bool) (pendingMove, error) {
	m := pendingMove{From: storedPath(from), To: storedPath(to)}
	old, joint, err := w.inspect(to)
	if err != nil {
		return m, err
	}
	if w.appends(to) && (old != nil || contested) {
		m.Append = &pendingAppend{Skip: int64(len(w.layout.dialect.Start)), Dialect: &w.layout.dialect}
	}
	m.Keep = w.IfExists == "fail" && contested
	if old == nil {
		// The names of new folders reach the disk with those of the files.
		return m, os.MkdirAll(filepath.Dir(to), folderMode)
	}
	if m.Append == nil {
		if err := checkNoStream(to); err != nil {
			return m, err
		}
		return m, inheritRights(from, old)
	}
	size, err := sizeOf(from)
	if err != nil {
		return m, err
	}
	target, err := os.OpenFile(to, os.O_WRONLY, 0)
	if err != nil {
		return m, err
	}
	defer target.Close()
	return m, reserve(target, old.Size(), size-m.Append.Skip+int64(len(joint.Lead)))
}

// inheritRights gives a file the mode and, as far as the user may, the owner of the one that it replaces.
func inheritRights(path string, old fs.FileInfo) error {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok && os.Chown(path, int(stat.Uid), int(stat.Gid)) != nil {
		_ = os.Chown(path, -1, int(stat.Gid))
	}
	if now, err := os.Stat(path); err != nil || now.Mode().Perm() == old.Mode().Perm() {
		return err
	}
	return os.Chmod(path, old.Mode().Perm())
}

// Save implements [components.Saver].
func (w *writer) Save() ([]byte, error) {
	saved := savedOutput{Run: w.run.ID}
	switch {
	case w.published:
		return nil, nil
	case len(w.moves) > 0:
		saved.Moves, w.promised = w.moves, true
	case w.checkpoints():
		saved.Step = w.publisher.lastChange(w.files)
		for _, f := range append(w.publisher.waiting(), w.openFiles()...) {
			saved.Lengths = append(saved.Lengths, savedLength{f.origin.Path, f.length})
		}
	default:
		return nil, nil
	}
	return json.Marshal(saved)
}

// Publish implements [components.Publisher].
func (w *writer) Publish(context.Context) error {
	if w.stream {
		w.release(w.step)
		if err := w.publisher.wait(); err != nil {
			return err
		}
	} else if err := publishAll(w.moves, w.root()); err != nil {
		return fmt.Errorf("%w; the next run publishes the rest", err)
	}
	w.published = true
	return w.journal.remove()
}

// publishAll carries out the moves that are still to do, to files below root.
func publishAll(moves []pendingMove, root string) error {
	folders := map[string]bool{}
	var appends []pendingMove
	for _, m := range moves {
		if !exists(string(m.From)) {
			continue
		}
		if m.Append != nil {
			appends = append(appends, m)
		} else if err := m.publish(); err != nil {
			return err
		}
		folder := filepath.Dir(string(m.To))
		for folders[folder] = true; len(folder) > len(root) && strings.HasPrefix(folder, root); folders[folder] = true {
			folder = filepath.Dir(folder)
		}
	}
	if err := each(appends, parallelSyncs, pendingMove.publish); err != nil {
		return err
	}
	return syncFolders(folders)
}

func (m pendingMove) publish() error {
	if err := m.do(string(m.From), string(m.To)); err != nil {
		return fmt.Errorf("publishing %s: %w", m.To, err)
	}
	return nil
}

func (m pendingMove) do(from, to string) error {
	switch {
	case m.Append != nil:
		return m.Append.do(from, to)
	case renameIfFree(from, to):
		return nil
	case m.Keep && exists(to):
		return errors.New("another file has come to that path; move it aside")
	}
	if err := checkNoStream(to); err != nil {
		return err
	}
	err := move(from, to)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(to), folderMode); err == nil {
			err = move(from, to)
		}
	}
	return err
}

func (w *writer) close() error {
	failure := w.publisher.wait()
	for _, f := range append(w.publisher.waiting(), w.openFiles()...) {
		_ = f.close() // only a file that is discarded is still open
	}
	if w.marks.folder != nil {
		w.marks.folder.Close()
	}
	journal := w.journal
	w.journal = nil
	switch {
	case journal == nil || w.published:
		return nil
	case w.made == 0:
	case w.promised || w.checkpoints() || failure != nil:
		// Only the next run can tell which checkpoint reached the disk.
		return journal.close()
	case w.stream:
		// These rows have been acknowledged, and need not wait for the next run.
		return errors.Join(journal.close(), w.recover(journal.stateDir, nil))
	}
	return journal.remove()
}
