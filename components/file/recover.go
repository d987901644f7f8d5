package file

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/internal/store"
)

// recover publishes what an earlier run had committed, and takes back the rest.
func (s *fileSet) recover(dir string, value []byte) error {
	saved, err := parseSaved(value)
	if err != nil {
		return err
	}
	if err := s.uploader.publishAdopted(saved.Adopted, true); err != nil {
		return err
	}
	entries, err := readRecords[journalEntry](filepath.Join(dir, journalName))
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return publishAll(saved.Moves, s.root)
	}
	if staging := entries[0].Staging; staging != "" && !strings.HasPrefix(filepath.Base(string(staging)), stagingPrefix) {
		return damagedState(filepath.Join(dir, journalName), errors.New("it names no staging folder"))
	}
	if old := entries[0].root(); s.hasMoved(entries[0]) {
		relocate(entries, &saved, old, s.root)
	}
	if err := publishAll(saved.Moves, s.root); err != nil {
		return err
	}
	head, files := entries[0], entries[1:]
	if saved.Run != head.Run {
		saved = savedOutput{} // that run ended before its first checkpoint
	}
	if head.SelfContained {
		err = s.recoverSpool(string(head.Staging), true)
		head.Staging = ""
	} else {
		err = s.recoverFiles(dir, head, files, saved)
	}
	if err != nil {
		return err
	}
	return (&journal{stateDir: dir, head: head, durable: true}).remove()
}

func (s *fileSet) recoverFiles(dir string, head journalEntry, files []journalEntry, saved savedOutput) (err error) {
	// Another copy of the job may have gone on with a file whose name is not this run's alone.
	private := head.Staging != "" || s.fresh
	switch {
	case head.Checkpoints && s.run.Superseded && (!private || saved.Run == ""):
	case head.Checkpoints:
		s.goOnWith(files, saved)
		if head.Checksums {
			err = undoAppends(files, saved.Step, evenIfWhole)
		} else {
			err = cutToCheckpoint(files, saved)
		}
	case !head.Checksums:
		err = cutTornAppends(filepath.Join(dir, writingName), head)
	case len(files) > 0:
		err = undoAppends(files, files[len(files)-1].Step-1, ifTorn)
	}
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := s.recoverStaged(head, file); err != nil {
			return err
		}
	}
	return nil
}

// goOnWith keeps this run from replacing the files of the one whose work it goes on with.
func (s *fileSet) goOnWith(files []journalEntry, saved savedOutput) {
	for _, file := range files {
		s.begun[string(file.Path)] = true
	}
	for _, file := range saved.Lengths {
		s.begun[string(file.Path)] = true
	}
}

// root returns the output's folder in the run that a journal's head describes.
func (e journalEntry) root() string {
	if e.Staging != "" {
		return filepath.Dir(string(e.Staging))
	}
	return string(e.Root)
}

// hasMoved reports whether the output's folder has been moved, as with the job's own, since the run that head describes.
func (s *fileSet) hasMoved(head journalEntry) bool {
	if head.Staging == "" {
		return head.Root != "" && !store.Exists(string(head.Root))
	}
	return !store.Exists(string(head.Staging)) && store.Exists(filepath.Join(s.root, filepath.Base(string(head.Staging))))
}

func (p storedPath) moved(from, to string) storedPath {
	if below, ok := strings.CutPrefix(string(p), from+"/"); ok {
		return storedPath(filepath.Join(to, below))
	}
	return p
}

func relocate(entries []journalEntry, saved *savedOutput, from, to string) {
	var paths []*storedPath
	for i := range entries {
		paths = append(paths, &entries[i].Staging, &entries[i].Path, &entries[i].Target)
	}
	for i := range saved.Lengths {
		paths = append(paths, &saved.Lengths[i].Path)
	}
	for i := range saved.Moves {
		paths = append(paths, &saved.Moves[i].From, &saved.Moves[i].To)
	}
	for _, path := range paths {
		*path = path.moved(from, to)
	}
}

// cutToCheckpoint goes by lengths, which is for files that are staged and for state format 1.
func cutToCheckpoint(files []journalEntry, saved savedOutput) error {
	lengths := map[storedPath]int64{}
	for _, file := range files {
		if _, known := lengths[file.Path]; known || file.Step <= saved.Step {
			continue
		}
		lengths[file.Path] = file.Length
		if file.New {
			if err := store.UnlessMissing(os.Remove(string(file.Path))); err != nil {
				return err
			}
		}
	}
	for _, file := range saved.Lengths {
		if _, known := lengths[file.Path]; !known {
			lengths[file.Path] = file.Length
		}
	}
	for path, length := range lengths {
		if err := store.CutBack(string(path), length); err != nil {
			return err
		}
	}
	return nil
}

// cutTornAppends is cutToCheckpoint for a stream without checkpoints.
func cutTornAppends(path string, head journalEntry) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return store.UnlessMissing(err)
	}
	line, _, _ := bytes.Cut(data, []byte("\n")) // the rest is left over from a longer line
	var appends []announcedAppend
	if json.Unmarshal(line, &appends) != nil {
		return nil // the line itself is torn, so its appends had not begun
	}
	for _, a := range appends {
		file := string(a.Path)
		if head.Staging != "" { // which may have been moved
			file = filepath.Join(string(head.Staging), filepath.Base(file))
		}
		size, err := store.SizeOf(file)
		if err == nil && size < a.To {
			err = store.CutBack(file, a.From)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *fileSet) recoverStaged(head, file journalEntry) error {
	if file.Target == "" {
		return nil
	}
	info, err := os.Stat(string(file.Path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || info.Size() == 0:
		return err
	case strings.HasSuffix(string(file.Path), spoolSuffix) && head.Shape != s.layout.shape():
		return fmt.Errorf("%s holds rows for %s in another format or with other columns; "+
			"run the job once as it was, to publish them", head.Staging, file.Target)
	}
	return s.publishStaged(file)
}

// adoptSpools publishes the acknowledged rows that dead runs have left in the output's folder. Their state
// is not this output's if it, or a job without a name, has been renamed, or if the state folder was lost.
func (s *fileSet) adoptSpools() error {
	names, _ := os.ReadDir(s.root) // a folder may allow writing and not listing
	for _, name := range names {
		staging := filepath.Join(s.root, name.Name())
		if name.IsDir() && strings.HasPrefix(name.Name(), stagingPrefix) && staging != string(s.journal.head.Staging) {
			if err := s.recoverSpool(staging, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// recoverSpool publishes the files of a self-contained staging folder. Own says that this output's state names it.
func (s *fileSet) recoverSpool(staging string, own bool) error {
	lock, lockErr := os.OpenFile(filepath.Join(staging, lockName), os.O_WRONLY, 0)
	if lockErr == nil {
		defer lock.Close()
		lockErr = store.TryLock(lock)
	} else if !own {
		return nil // it is another user's, or that of a run which ends
	}
	if errors.Is(lockErr, store.ErrLocked) {
		return nil // its run is alive, or another job is publishing it
	}
	entries, err := readRecords[journalEntry](filepath.Join(staging, journalName))
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		relocate(entries, new(savedOutput), entries[0].root(), filepath.Dir(staging))
	}
	// Only the machine that held a lock can be sure to see it.
	dead := len(entries) > 0 && lockErr == nil && entries[0].Host == hostname()
	if !own && (!dead || slices.ContainsFunc(entries[1:], s.isForeign)) {
		s.run.Log.Warn("another run has left files unfinished; if it is over, run its job again as it was, to publish them",
			"folder", staging)
		return nil
	}
	if len(entries) > 0 {
		if err := s.recoverFiles(staging, entries[0], entries[1:], savedOutput{}); err != nil {
			return err
		}
	}
	return os.RemoveAll(staging)
}

// isForeign reports whether the output's path could not give a file its name.
func (s *fileSet) isForeign(file journalEntry) bool {
	return !doublestar.MatchUnvalidated(s.glob(), store.RealPath(string(file.Target)))
}

func hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}
