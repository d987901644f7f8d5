package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/jobrun/jobrun/components"
)

// writer writes the files of an output. Only its publisher is used from several goroutines.
type writer struct {
	*Output
	run     *components.Run
	journal *journal
	// staging is the hidden folder that holds files until they are published.
	staging string

	// files are those that take rows, by their filled path.
	files map[string]*outFile
	dirty []*outFile
	// loose is about how many bytes wait in memory.
	loose int
	// step counts commits and ticks, and made counts files.
	step, made int64
	// claimed has the files written in place to which if_exists has been applied.
	claimed map[string]bool
	// newFolders have names in them that are not yet on disk.
	newFolders map[string]bool
	// realRoot is the output's folder without symbolic links.
	realRoot string
	marks    streamMarks

	publisher publisher
	// moves is set by Prepare for a run that ends.
	moves []pendingMove
	// promised says that a checkpoint may hold the moves, so that their files must be kept.
	promised  bool
	published bool
}

const (
	// looseLimit bounds the small pieces that are gathered in memory, for one file and for all.
	looseLimit, allLooseLimit = 128 << 10, 8 << 20
	// parallelSyncs is also the most files that an output has open for writing.
	parallelSyncs = 16
	// forgetAfter is how long a partition that is written in place is kept track of without new rows.
	forgetAfter = time.Minute
)

// checkpoints reports whether the rows after the last checkpoint come again after a crash.
func (w *writer) checkpoints() bool { return w.stream && w.run.Checkpoints }

func (w *writer) open() error {
	dir, err := w.run.Dir()
	if err != nil {
		return err
	}
	if err := w.recover(dir, w.run.Saved); err != nil {
		return fmt.Errorf("finishing the files of the last run: %w", err)
	}
	root := w.root()
	if err := makeFolder(root); err != nil {
		return err
	}
	w.realRoot, w.newFolders = realFolder(root), map[string]bool{}
	if w.stream {
		if err := w.adoptSpools(); err != nil {
			return fmt.Errorf("finishing the files of an earlier run: %w", err)
		}
	}
	head := journalEntry{Run: w.run.ID, Checkpoints: w.checkpoints(), Shape: w.layout.shape()}
	if w.inPlace {
		head.Root, head.Checksums = storedPath(root), true
		w.marks.folder, _ = openToRead(w.realRoot) // a folder that cannot be read shows no marks
	} else {
		w.staging = filepath.Join(root, fmt.Sprintf("%s%s-%x", stagingPrefix, w.run.ID, shortHash(dir)))
		head.Staging, w.newFolders[root] = storedPath(w.staging), true
		if w.stream && !w.checkpoints() {
			head.SelfContained, head.Host = true, hostname()
		}
	}
	w.journal = &journal{stateDir: dir, head: head, durable: w.stream}
	if err := w.journal.start(); err != nil {
		return err
	}
	if w.always { // before a row of another output can have the name
		if _, _, err := w.claim(w.fixedName); err != nil {
			return err
		}
	}
	// A stream replaces nothing until it has rows or has ended well.
	if w.stream && (!w.inPlace || w.IfExists == "replace") {
		return nil
	}
	return w.ensureFile()
}

// ensureFile starts the file that a run leaves even if it has no rows.
func (w *writer) ensureFile() error {
	if !w.always || w.made > 0 {
		return nil
	}
	w.step++
	if _, err := w.fileFor(w.fixedName, time.Now()); err != nil {
		return err
	}
	return w.flush(w.stream)
}

func (w *writer) write(_ context.Context, pieces []piece) error {
	if err := w.publisher.failure(); err != nil {
		return err
	}
	w.step++
	now := time.Now()
	var rolled []*outFile
	for i, p := range pieces {
		if f := w.files[p.name]; f != nil && w.due(f, len(p.data), now) {
			f.step, rolled = w.step, append(rolled, f)
			w.forget(p.name)
		}
		f, err := w.fileFor(p.name, now)
		if err != nil && w.rejects(err) {
			pieces[i].refused = err
			continue
		} else if err != nil {
			return err
		}
		if p.record != nil {
			return f.explain(f.records.Write(p.record))
		}
		f.add(w.layout, p)
		if !p.packed {
			w.loose += len(p.data)
		}
	}
	if err := w.flush(w.stream || w.loose > allLooseLimit); err != nil {
		return err
	}
	w.seal(rolled)
	return nil
}

// rejects reports whether a file that cannot be started rejects its rows, in place of failing the run.
// A stream would meet the same rows again after every restart.
func (w *writer) rejects(err error) bool {
	return !w.fixed && (errors.As(err, new(unfitPathError)) || w.stream && errors.As(err, new(clashError)))
}

// due reports whether a file should roll before it takes more bytes.
func (w *writer) due(f *outFile, more int, now time.Time) bool {
	if w.Roll == nil || !f.hasRows {
		return false
	}
	if w.Roll.Every > 0 && now.Sub(f.started) >= w.Roll.Every {
		return true
	}
	over := func() bool {
		return w.Roll.Size > 0 && more > 0 && f.size()+int64(more+len(w.layout.separator)+len(w.layout.footer)) > int64(w.Roll.Size)
	}
	if over() && f.dirty {
		f.packLoose(w.layout) // which may make room
	}
	return over()
}

// fileFor returns the file for a filled path, which the current step is about to change.
func (w *writer) fileFor(name string, now time.Time) (*outFile, error) {
	f := w.files[name]
	if f == nil {
		w.made++
		target, resolved, err := w.claim(name)
		if err != nil {
			return nil, err
		}
		if f, err = w.startFile(target, resolved); err != nil {
			w.targets.release(resolved)
			return nil, err
		}
		f.resolved = resolved
		f.started, f.origin.Step, f.origin.Length = now, w.step, f.length
		w.files[name] = f
		if w.stream && !w.inPlace {
			w.journal.add(f.origin)
		}
	}
	f.step, f.touched = w.step, now
	if !f.dirty && f.records == nil {
		f.dirty, w.dirty = true, append(w.dirty, f)
	}
	return f, nil
}

// claim returns the file for a filled path, which no other part of the job then gets.
func (w *writer) claim(name string) (target, resolved string, err error) {
	path := w.absolute(strings.ReplaceAll(name, hole, w.part()))
	target = followLinks(path)
	if below, ok := strings.CutPrefix(path, w.root()+"/"); ok && target == path {
		resolved = filepath.Join(w.realRoot, below)
	} else {
		resolved = realFolder(target)
	}
	staged := !w.stream || !w.inPlace && !w.Path.Has("part")
	return target, resolved, w.targets.claim(resolved, targetOwner{w.name, name}, staged)
}

// forget is for a file that takes no more rows.
func (w *writer) forget(name string) {
	if resolved := w.files[name].resolved; w.stream {
		w.targets.release(resolved)
		w.marks.set(resolved, unix.F_UNLCK)
	}
	delete(w.files, name)
}

// part is unique because it holds the run's id, unless the path has that already.
func (w *writer) part() string {
	if w.Path.Has("run_id") {
		return fmt.Sprintf("%06d", w.made)
	}
	return fmt.Sprintf("%s-%06d", w.run.ID, w.made)
}

func (w *writer) startFile(target, resolved string) (*outFile, error) {
	if w.inPlace {
		return w.startInPlace(target, resolved)
	}
	if _, _, err := w.inspect(target); err != nil {
		return nil, err
	}
	if w.always && w.IfExists == "replace" { // this is checked again in the end, but need not wait for it
		if err := checkNoStream(target); err != nil {
			return nil, err
		}
	}
	path := filepath.Join(w.staging, strconv.FormatInt(w.made, 10))
	if w.spooled() {
		path += spoolSuffix
	}
	f := &outFile{origin: journalEntry{Path: storedPath(path), Target: storedPath(target)}}
	w.newFolders[w.staging] = true
	var err error
	if w.single() {
		if f.handle, err = f.open(); err != nil {
			return nil, err
		}
	}
	if !w.direct() {
		f.enqueue(w.layout.start())
	} else if f.records, err = w.layout.newWriter(&writeBehind{file: f.handle}, w.run.Executors); err != nil {
		f.handle.Close()
		return nil, f.explain(err)
	}
	return f, nil
}

// spooled reports whether a staged file must be converted before it is published. A stream does not
// add a footer in place, because after a crash it could not tell whether that had been done.
func (w *writer) spooled() bool {
	return !w.direct() && (w.layout.newWriter != nil || w.stream && len(w.layout.footer) > 0)
}

func (w *writer) appends(target string) bool {
	return w.layout.appendable() && (w.IfExists == "append" || w.claimed[target])
}

// inspect applies if_exists. It returns the file that is there, if any, and how rows are joined to what it keeps.
func (w *writer) inspect(target string) (old fs.FileInfo, joint seam, err error) {
	joint = seam{Lead: w.layout.dialect.Start}
	old, err = os.Stat(target)
	switch {
	case errors.Is(err, unix.ENOTDIR):
		err = unfitPathError{fmt.Errorf("%s lies below a file, which is not a directory", target)}
	case err != nil:
		return nil, joint, unlessMissing(err)
	case old.IsDir():
		err = unfitPathError{fmt.Errorf("%s is a folder; path needs the name of a file", target)}
	case !old.Mode().IsRegular():
		err = unfitPathError{fmt.Errorf("%s is not a regular file", target)}
	case w.appends(target):
		return w.inspectEnd(target)
	case w.IfExists != "replace":
		err = errExists(target)
	}
	return old, joint, err
}

// inspectEnd waits for any append that another job is in the middle of.
func (w *writer) inspectEnd(target string) (fs.FileInfo, seam, error) {
	file, err := openLocked(target, 0)
	if err != nil {
		return nil, seam{Lead: w.layout.dialect.Start}, unlessMissing(err)
	}
	defer file.Close()
	old, err := file.Stat()
	if err != nil {
		return nil, seam{}, err
	}
	joint, err := w.layout.dialect.seamOf(file.File, old.Size())
	return old, joint, err
}

func errExists(target string) error {
	return fmt.Errorf("%s exists; remove it, or set if_exists to replace", target)
}

// flush writes the files that have enough waiting, or all. Behind a stream it returns once they are on disk.
func (w *writer) flush(all bool) error {
	var due []*outFile
	w.dirty = slices.DeleteFunc(w.dirty, func(f *outFile) bool {
		if f.dirty = !all && !f.borrowed && len(f.loose) < looseLimit; !f.dirty {
			w.loose -= min(w.loose, len(f.loose))
			due = append(due, f)
		}
		return !f.dirty
	})
	if all {
		w.loose = 0
	}
	if len(due) == 0 {
		return nil
	}
	if only := due[0]; len(w.files) == 1 && cap(only.loose) <= 2*looseLimit { // its memory serves again once it is written
		defer func(spare []byte) { only.loose = spare[:0] }(only.loose)
	}
	if w.layout.compression == "" {
		for _, f := range due {
			f.packLoose(w.layout)
		}
	} else {
		_ = each(due, w.run.Executors, func(f *outFile) error { f.packLoose(w.layout); return nil })
	}
	if !w.stream {
		return each(due, w.run.Executors, func(f *outFile) error { return f.flush(false) })
	}
	flush := w.flushStaged
	if w.inPlace {
		flush = w.appendInPlace
	}
	if err := flush(due); err != nil {
		return err
	}
	defer clear(w.newFolders)
	return syncFolders(w.newFolders)
}

func (w *writer) flushStaged(due []*outFile) error {
	if err := w.announce(due); err != nil {
		return err
	}
	if len(due) == 1 {
		return due[0].flush(true)
	}
	// A batch may span a roll. If its later file were written and its earlier one not,
	// the next run would publish those rows ahead of the ones before them.
	if err := each(due, 1, func(f *outFile) error { return f.flush(false) }); err != nil {
		return err
	}
	return each(due, parallelSyncs, func(f *outFile) error { return f.explain(syncPath(f.path())) })
}

// Tick rolls the files whose time is up, and forgets those that no longer get rows.
func (w *writer) Tick(tick components.Tick, _ *components.Output) error {
	if !w.stream {
		return nil
	}
	w.step++
	var rolled []*outFile
	for name, f := range w.files {
		switch {
		case w.due(f, 0, tick.Now):
			f.step, rolled = w.step, append(rolled, f)
		case w.inPlace && !w.fixed && tick.Now.Sub(f.touched) > forgetAfter && w.isSettled(f.step):
		default:
			continue
		}
		w.forget(name)
	}
	w.seal(oldestFirst(rolled))
	if err := w.compactJournal(); err != nil {
		return err
	}
	return w.publisher.failure()
}

func (w *writer) openFiles() []*outFile { return oldestFirst(slices.Collect(maps.Values(w.files))) }

func oldestFirst(files []*outFile) []*outFile {
	slices.SortFunc(files, func(a, b *outFile) int {
		return cmp.Or(cmp.Compare(a.origin.Step, b.origin.Step), cmp.Compare(a.origin.Target, b.origin.Target))
	})
	return files
}

// each calls do for every item, on up to limit goroutines, and starts no more after a failure.
func each[T any](items []T, limit int, do func(T) error) error {
	if len(items) == 1 {
		return do(items[0])
	}
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(max(1, limit))
	for _, item := range items {
		group.Go(func() error {
			if failed.Err() != nil {
				return nil
			}
			return do(item)
		})
	}
	return group.Wait()
}

func syncFolders(folders map[string]bool) error {
	return each(slices.Collect(maps.Keys(folders)), parallelSyncs, syncPath)
}
