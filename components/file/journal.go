package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"
)

// journal lists what a run has begun, before it begins it, so that the next run can finish or undo it.
// It lies in the state folder, and is removed when there is nothing left to do.
type journal struct {
	dir  string
	head journalEntry
	// durable says that it must outlast a power cut, as it must behind a stream.
	durable   bool
	unwritten []byte
	entries   int
	lastStep  int64
	writing   *os.File
}

const (
	journalName = "journal.jsonl"
	// writingName holds the appends that a stream without checkpoints is in the middle of.
	writingName = "writing.json"
)

// journalEntry is a line of the journal. The first describes the run, and each further one a file of a stream.
type journalEntry struct {
	Run         string     `json:"run,omitempty"`
	Staging     storedPath `json:"staging,omitempty"`
	Checkpoints bool       `json:"checkpoints,omitempty"`
	Shape       string     `json:"shape,omitempty"`

	// Path had this Length before the Step. Target is empty if the file is written in place.
	Path   storedPath `json:"path,omitempty"`
	Target storedPath `json:"target,omitempty"`
	Step   int64      `json:"step,omitempty"`
	Length int64      `json:"length,omitempty"`
	// New says that there was no such file.
	New bool `json:"new,omitempty"`
}

// announcedAppend is torn if the file's length lies between From and To.
type announcedAppend struct {
	Path storedPath `json:"path"`
	From int64      `json:"from"`
	To   int64      `json:"to"`
}

func shortHash(text string) uint32 { return uint32(xxh3.HashString(text)) }

func startJournal(dir string, head journalEntry, durable bool) (*journal, error) {
	j := &journal{dir: dir, head: head, durable: durable}
	if !durable {
		return j, os.WriteFile(j.path(), appendRecords(nil, head), stateMode)
	}
	var err error
	if j.writing, err = os.OpenFile(filepath.Join(dir, writingName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, stateMode); err != nil {
		return nil, err
	}
	return j, replaceState(j.path(), appendRecords(nil, head))
}

func (j *journal) path() string { return filepath.Join(j.dir, journalName) }

func (j *journal) add(entry journalEntry) {
	j.unwritten, j.lastStep = appendRecords(j.unwritten, entry), entry.Step
	j.entries++
}

func (j *journal) close() error {
	if j.writing == nil {
		return nil
	}
	writing := j.writing
	j.writing = nil
	return writing.Close()
}

// remove discards the journal and whatever is still staged.
func (j *journal) remove() error {
	if err := errors.Join(j.close(), os.RemoveAll(string(j.head.Staging))); err != nil {
		return err
	}
	for _, name := range []string{writingName, journalName} {
		if err := unlessMissing(os.Remove(filepath.Join(j.dir, name))); err != nil {
			return err
		}
	}
	if j.durable {
		return syncPath(j.dir)
	}
	return nil
}

// announce records what is needed to take back the appends that a stream is about to make.
func (w *writer) announce(files []*outFile) error {
	j := w.journal
	if len(j.unwritten) > 0 {
		if err := appendState(j.path(), j.unwritten); err != nil {
			return err
		}
		j.unwritten = nil
	}
	if w.checkpoints() {
		return nil
	}
	appends := make([]announcedAppend, len(files))
	for i, f := range files {
		appends[i] = announcedAppend{f.origin.Path, f.length, f.length + f.queued}
	}
	if _, err := j.writing.WriteAt(appendRecords(nil, appends), 0); err != nil {
		return err
	}
	// A line that a power cut tears spoils no other, so plain lines do without the second sync.
	if w.inPlace && w.layout.compression == "" && len(w.layout.newline) > 0 {
		return nil
	}
	return j.writing.Sync()
}

// compactJournal drops the entries of files that are published or forgotten.
func (w *writer) compactJournal() error {
	const slack = 1000
	j := w.journal
	if j.entries < 2*len(w.files)+slack || !w.isSettled(j.lastStep) {
		return nil
	}
	entries := []journalEntry{j.head}
	for _, f := range append(w.publisher.waiting(), w.openFiles()...) {
		entries = append(entries, f.origin)
	}
	j.entries = len(entries)
	return replaceState(j.path(), appendRecords(nil, entries...))
}

// recover publishes what an earlier run had committed, and takes back the rest.
func (w *writer) recover(dir string, value []byte) error {
	var saved savedOutput
	if value != nil {
		if err := json.Unmarshal(value, &saved); err != nil {
			return damagedState("the checkpoint", err)
		}
	}
	if err := publishAll(saved.Moves, w.root()); err != nil {
		return err
	}
	entries, err := readRecords[journalEntry](filepath.Join(dir, journalName))
	if err != nil || len(entries) == 0 {
		return err
	}
	head, files := entries[0], entries[1:]
	if head.Staging != "" && !strings.HasPrefix(filepath.Base(string(head.Staging)), ".jobrun-") {
		return damagedState(filepath.Join(dir, journalName), errors.New("it names no staging folder"))
	}
	if saved.Run != head.Run {
		saved = savedOutput{} // that run ended before its first checkpoint
	}
	// Another copy of the job may have appended to a file whose name is not this run's alone.
	private := head.Staging != "" || w.Path.Has("run_id") || w.Path.Has("part")
	switch {
	case head.Checkpoints && (!w.run.Superseded || private && saved.Run != ""):
		err = w.cutToCheckpoint(files, saved)
	case !head.Checkpoints:
		err = cutTornAppends(filepath.Join(dir, writingName))
	}
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := w.recoverStaged(head, file); err != nil {
			return err
		}
	}
	return (&journal{dir: dir, head: head, durable: true}).remove()
}

func (w *writer) cutToCheckpoint(files []journalEntry, saved savedOutput) error {
	lengths := map[storedPath]int64{}
	for _, file := range files {
		if _, known := lengths[file.Path]; !known && file.Step > saved.Step {
			if lengths[file.Path] = file.Length; file.New {
				if err := unlessMissing(os.Remove(string(file.Path))); err != nil {
					return err
				}
			}
		}
	}
	for _, file := range saved.Lengths {
		if _, known := lengths[file.Path]; !known {
			lengths[file.Path] = file.Length
		}
	}
	for path, length := range lengths {
		if err := cutBack(string(path), length); err != nil {
			return err
		}
		// This run goes on with the last one's work, and must not replace it.
		w.claimed[string(path)] = true
	}
	return nil
}

func cutTornAppends(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return unlessMissing(err)
	}
	line, _, _ := bytes.Cut(data, []byte("\n")) // the rest is left over from a longer line
	var appends []announcedAppend
	if json.Unmarshal(line, &appends) != nil {
		return nil // the line itself is torn, so its appends had not begun
	}
	for _, a := range appends {
		size, err := sizeOf(string(a.Path))
		if err == nil && size < a.To {
			err = cutBack(string(a.Path), a.From)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) recoverStaged(head, file journalEntry) error {
	if file.Target == "" {
		return nil
	}
	info, err := os.Stat(string(file.Path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || info.Size() == 0:
		return err
	case strings.HasSuffix(string(file.Path), spoolSuffix) && head.Shape != w.layout.shape():
		return fmt.Errorf("%s holds rows for %s in another format or with other columns; run the job once as it was, to publish them",
			head.Staging, file.Target)
	}
	return w.publishStaged(file)
}
