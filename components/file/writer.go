package file

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// fileSet is what the staged, rolling and in-place writers share: it finds the file for each piece, and gathers the bytes.
type fileSet struct {
	*Output
	run     *components.Run
	journal *journal
	// realRoot is the output's folder without symbolic links.
	realRoot string
	// start is the writer's way to begin a file.
	start func(f *outFile, target string) error

	// files are those that take rows, by their filled path. Full has those that have rolled.
	files       map[string]*outFile
	full, dirty []*outFile
	// loose is about how many bytes wait in memory.
	loose int
	// step counts the changes to the files, and made counts the files.
	step, made int64
	// begun has the files written in place to which if_exists has been applied, so that further rows are appended.
	begun map[string]bool
}

const (
	// looseLimit bounds the small pieces that are gathered in memory, for one file and for all.
	looseLimit, allLooseLimit = 128 << 10, 8 << 20
	// parallelSyncs is also the most files that an output has open for writing.
	parallelSyncs = 16
)

// begin puts right what the last run has left, and starts this run's journal.
func (s *fileSet) begin(head journalEntry) error {
	dir, err := s.run.Dir()
	if err != nil {
		return err
	}
	err = s.recover(dir, s.run.Saved)
	if err == nil {
		err = s.uploader.resume(dir)
	}
	if err != nil {
		return fmt.Errorf("finishing the files of the last run: %w", err)
	}
	if s.share == nil {
		if err := s.uploader.probe(s.root); err != nil {
			return err
		}
	}
	if s.uploader != nil && s.mode == rolling && s.consumes {
		if err := s.uploader.warnOfNewFolder(dir); err != nil {
			return err
		}
	}
	if err := store.MakeFolder(s.root); err != nil {
		return err
	}
	s.realRoot = store.RealPath(s.root)
	head.Run, head.Shape = s.run.ID, s.layout.shape()
	if head.Root == "" {
		head.Staging = storedPath(filepath.Join(s.root, fmt.Sprintf("%s%s-%x", stagingPrefix, s.run.ID, shortHash(dir))))
	}
	s.journal = &journal{stateDir: dir, head: head, durable: s.mode != staged}
	if err := s.journal.start(); err != nil || !s.always {
		return err
	}
	_, _, err = s.claim(s.fixedName) // before a row of another output can have the name
	return err
}

// ensureFile starts the file that a run leaves even if it has no rows.
func (s *fileSet) ensureFile() error {
	if !s.always || s.made > 0 {
		return nil
	}
	s.step++
	_, err := s.fileFor(s.fixedName, time.Now())
	return err
}

// add queues each piece for its file.
func (s *fileSet) add(pieces []piece) error {
	s.step++
	now := time.Now()
	for i, p := range pieces {
		f := s.files[p.name]
		overflows := f != nil && s.layout.traits.MostRows > 0 && f.rows+s.layout.spooledRows(p) > s.layout.traits.MostRows
		if overflows && !s.Path.Has("part") {
			return fmt.Errorf("%s would get more than the %d rows that a sheet holds; put {{part}} in the path, or write Parquet or CSV",
				shown(f.resolved), s.layout.traits.MostRows)
		}
		if overflows || f != nil && s.isFull(f, len(p.data), now) {
			s.roll(f)
		}
		f, err := s.fileFor(p.name, now)
		if err != nil && s.rejects(err) {
			pieces[i].refused = err
			continue
		} else if err != nil {
			return err
		}
		f.add(s.layout, p)
		if !p.packed {
			s.loose += len(p.data)
		}
	}
	return nil
}

// rejects reports whether a file that cannot be started rejects its rows, in place of failing the run.
// A stream would meet the same rows again after every restart.
func (s *fileSet) rejects(err error) bool {
	return !s.fixed && (errors.As(err, new(unfitPathError)) || s.mode != staged && errors.As(err, new(clashError)))
}

// isFull reports whether a file should roll before it takes more bytes.
func (s *fileSet) isFull(f *outFile, more int, now time.Time) bool {
	if s.Roll == nil || !f.hasRows {
		return false
	}
	if s.Roll.Every > 0 && now.Sub(f.started) >= s.Roll.Every {
		return true
	}
	over := func() bool {
		return s.Roll.Size > 0 && more > 0 && f.size()+int64(more+len(s.layout.separator)+len(s.layout.footer)) > int64(s.Roll.Size)
	}
	if over() && f.dirty {
		f.packLoose(s.layout) // which may make room
	}
	return over()
}

// roll ends a file's taking of rows.
func (s *fileSet) roll(f *outFile) {
	f.step, s.full = s.step, append(s.full, f)
	delete(s.files, f.name)
}

// fileFor returns the file for a filled path, which the current step is about to change.
func (s *fileSet) fileFor(name string, now time.Time) (*outFile, error) {
	f := s.files[name]
	if f == nil {
		s.made++
		target, resolved, err := s.claim(name)
		if err != nil {
			return nil, err
		}
		f = &outFile{name: name, resolved: resolved, started: now, origin: journalEntry{Step: s.step}}
		if err := s.start(f, target); err != nil {
			s.targets.release(resolved)
			return nil, err
		}
		s.files[name] = f
	}
	f.step, f.touched = s.step, now
	if !f.dirty {
		f.dirty, s.dirty = true, append(s.dirty, f)
	}
	return f, nil
}

// claim returns the file for a filled path, which no other part of the job then gets.
func (s *fileSet) claim(name string) (target, resolved string, err error) {
	path := s.absolute(strings.ReplaceAll(name, hole, s.partName(s.made)))
	target = store.FollowLinks(path)
	if below, ok := strings.CutPrefix(path, s.root+"/"); ok && target == path {
		resolved = filepath.Join(s.realRoot, below)
	} else {
		resolved = store.RealPath(target)
	}
	if s.uploader != nil {
		resolved = s.uploader.remotePath(path)
		if strings.Contains(resolved, "/"+stagingPrefix) { // it would pass for a staging folder, and never be uploaded
			return "", "", unfitPathError{fmt.Errorf("%s: names that start with %s are kept for unfinished files", shown(resolved), stagingPrefix)}
		}
	}
	atEnd := s.mode == staged || s.mode == rolling && !s.Path.Has("part")
	return target, resolved, s.targets.claim(resolved, targetOwner{s.owner(), name}, atEnd)
}

// startStaged begins a file in the staging folder. Spooled says that it must be converted before it is published.
func (s *fileSet) startStaged(f *outFile, target string, spooled bool) error {
	if _, _, err := s.inspect(target); err != nil {
		return err
	}
	if s.always && s.IfExists == "replace" { // this is checked again in the end, but need not wait for it
		if err := (store.MarkSurvey{}).CheckNoStream(target); err != nil {
			return err
		}
	}
	path := filepath.Join(string(s.journal.head.Staging), strconv.FormatInt(s.made, 10))
	if spooled {
		path += spoolSuffix
	}
	f.origin.Path, f.origin.Target = storedPath(path), storedPath(target)
	f.enqueue(s.layout.dialect.Start)
	return nil
}

func (s *fileSet) appends(target string) bool {
	return s.layout.appendable() && (s.IfExists == "append" || s.begun[target])
}

// inspect applies if_exists. It returns the file that is there, if any, and how rows are joined to what it keeps.
func (s *fileSet) inspect(target string) (old *store.Info, joint seam, err error) {
	joint = seam{Lead: s.layout.dialect.Start}
	info, err := store.Local.Stat(target)
	switch {
	case errors.Is(err, unix.ENOTDIR):
		err = unfitPathError{fmt.Errorf("%s lies below a file, which is not a directory", target)}
	case err != nil:
		return nil, joint, store.UnlessMissing(err)
	case info.Mode.IsDir():
		err = unfitPathError{fmt.Errorf("%s is a folder; path needs the name of a file", target)}
	case !info.Mode.IsRegular():
		err = unfitPathError{fmt.Errorf("%s is not a regular file", target)}
	case s.appends(target):
		file, err := store.OpenLocked(target, 0) // which waits for any append that another job is in the middle of
		if err != nil {
			return nil, joint, store.UnlessMissing(err)
		}
		defer file.Close()
		joint, err = s.layout.dialect.seamOf(file.File, file.Size)
		return &file.Info, joint, err
	case s.IfExists != "replace":
		err = fmt.Errorf("%s exists; remove it, or set if_exists to replace", target)
	}
	return &info, joint, err
}

// flush gives write the files that have enough waiting, or all that have any, with their text packed.
func (s *fileSet) flush(all bool, write func(due []*outFile) error) error {
	var due []*outFile
	s.dirty = slices.DeleteFunc(s.dirty, func(f *outFile) bool {
		f.dirty = !all && !f.borrowed && len(f.loose) < looseLimit
		if !f.dirty {
			s.loose -= min(s.loose, len(f.loose))
			due = append(due, f)
		}
		return !f.dirty
	})
	if all {
		s.loose = 0
	}
	if len(due) == 0 {
		return nil
	}
	if only := due[0]; len(s.files) == 1 && cap(only.loose) <= 2*looseLimit { // its memory serves again once it is written
		defer func(spare []byte) { only.loose = spare[:0] }(only.loose)
	}
	workers := 1
	if s.layout.dialect.Compression != "" {
		workers = s.run.Executors
	}
	_ = each(due, workers, func(f *outFile) error { f.packLoose(s.layout); return nil })
	return write(due)
}

// openFiles returns the files that take rows, the oldest first.
func (s *fileSet) openFiles() []*outFile {
	return slices.SortedFunc(maps.Values(s.files), func(a, b *outFile) int {
		return cmp.Or(cmp.Compare(a.origin.Step, b.origin.Step), cmp.Compare(a.name, b.name))
	})
}

// each calls do for every item, on up to limit goroutines, and starts no more after a failure.
func each[T any](items []T, limit int, do func(T) error) error {
	return eachIndex(len(items), limit, func(i int) error { return do(items[i]) })
}

func eachIndex(n, limit int, do func(int) error) error {
	var next atomic.Int64
	work := func() error {
		for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
			if err := do(i - 1); err != nil {
				next.Store(int64(n))
				return err
			}
		}
		return nil
	}
	var group errgroup.Group
	for range min(limit, n) - 1 {
		group.Go(work)
	}
	return cmp.Or(work(), group.Wait())
}

func syncFolders(folders map[string]bool) error {
	return each(slices.Collect(maps.Keys(folders)), parallelSyncs, store.Sync)
}
