package file

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/internal/store"
)

// journal lists what a run has begun, before it begins it, so that the next run can finish or undo it.
// It is removed when there is nothing left to do.
type journal struct {
	// stateDir has the journal, or only its head if that says SelfContained.
	stateDir string
	head     journalEntry
	// durable says that it must outlast a power cut, as it must behind a stream.
	durable   bool
	unwritten []byte
	entries   int
	lastStep  int64
	// A stream that stages its files keeps these open.
	writing, lock *os.File
}

const (
	journalName = "journal.jsonl"
	// writingName holds the appends to staged files that a stream without checkpoints is in the middle of.
	writingName   = "writing.json"
	lockName      = "lock"
	stagingPrefix = ".jobrun-"
)

// journalEntry is a line of the journal. The first describes the run. Each further
// one is a file that a stream has staged, or an append that it makes in place.
type journalEntry struct {
	Run         string     `json:"run,omitempty"`
	Root        storedPath `json:"root,omitempty"`
	Staging     storedPath `json:"staging,omitempty"`
	Checkpoints bool       `json:"checkpoints,omitempty"`
	Shape       string     `json:"shape,omitempty"`
	// Checksums says that the entries are appends in place. State format 1 has only the length of each file.
	Checksums bool `json:"checksums,omitempty"`
	// SelfContained says that the journal lies in the staging folder, so that any job on the Host can publish its files.
	SelfContained bool   `json:"self_contained,omitempty"`
	Host          string `json:"host,omitempty"`

	// Path had this Length before the Step. Target is empty if the file is written in place.
	Path   storedPath `json:"path,omitempty"`
	Target storedPath `json:"target,omitempty"`
	Step   int64      `json:"step,omitempty"`
	Length int64      `json:"length,omitempty"`
	// New says that there was no such file.
	New   bool   `json:"new,omitempty"`
	Inode uint64 `json:"inode,omitempty"`
	// Sums are the [checksums] of an append, whose first Lead bytes are no rows.
	// Start has its first bytes as they are, which also prove a part of a stretch.
	Sums  []byte `json:"sums,omitempty"`
	Start []byte `json:"start,omitempty"`
	Lead  int    `json:"lead,omitempty"`
}

// announcedAppend is torn if the file's length lies between From and To.
type announcedAppend struct {
	Path storedPath `json:"path"`
	From int64      `json:"from"`
	To   int64      `json:"to"`
}

func shortHash(text string) uint32 { return uint32(xxh3.HashString(text)) }

// start also makes the staging folder, once the state folder names it.
func (j *journal) start() (err error) {
	head, staging := appendRecords(nil, j.head), string(j.head.Staging)
	if j.durable {
		err = replaceState(filepath.Join(j.stateDir, journalName), head)
	} else {
		err = os.WriteFile(j.path(), head, stateMode)
	}
	if err != nil || staging == "" {
		return err
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return fmt.Errorf("writing in %s: %w", filepath.Dir(staging), errors.Unwrap(err))
	}
	if !j.durable {
		return nil
	}
	lock, err := store.CreateLocked(filepath.Join(staging, lockName))
	if err != nil {
		return err
	}
	j.lock = lock.File
	j.writing, err = os.OpenFile(filepath.Join(j.dir(), writingName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, stateMode)
	if err == nil && j.head.SelfContained {
		err = j.rewrite(nil)
	}
	return errors.Join(err, store.Sync(filepath.Dir(staging)))
}

func (j *journal) dir() string {
	if j.head.SelfContained {
		return string(j.head.Staging)
	}
	return j.stateDir
}

func (j *journal) path() string { return filepath.Join(j.dir(), journalName) }

func (j *journal) add(entry journalEntry) {
	j.unwritten, j.lastStep = appendRecords(j.unwritten, entry), entry.Step
	j.entries++
}

func (j *journal) write(sync bool) error {
	if len(j.unwritten) == 0 {
		return nil
	}
	err := appendState(j.path(), j.unwritten, sync)
	j.unwritten = j.unwritten[:0]
	return err
}

func (j *journal) close() (err error) {
	for _, f := range []*os.File{j.writing, j.lock} {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	j.writing, j.lock = nil, nil
	return err
}

// remove discards the journal and whatever is still staged.
func (j *journal) remove() error {
	// Without its lock file no other job takes the folder for an orphan.
	if j.lock != nil {
		_ = os.Remove(j.lock.Name()) // or else it goes with the folder
	}
	if err := errors.Join(j.close(), os.RemoveAll(string(j.head.Staging))); err != nil {
		return err
	}
	for _, name := range []string{writingName, journalName} {
		if err := store.UnlessMissing(os.Remove(filepath.Join(j.stateDir, name))); err != nil {
			return err
		}
	}
	if j.durable {
		return store.Sync(j.stateDir)
	}
	return nil
}

// announce records what is needed to take back the appends that a stream is about to make to staged files.
func (j *journal) announce(files []*outFile) error {
	if err := j.write(true); err != nil || j.head.Checkpoints {
		return err
	}
	appends := make([]announcedAppend, len(files))
	for i, f := range files {
		appends[i] = announcedAppend{f.origin.Path, f.length, f.length + f.queued}
	}
	if _, err := j.writing.WriteAt(appendRecords(nil, appends), 0); err != nil {
		return err
	}
	return j.writing.Sync()
}

// isLong reports whether the journal is worth rewriting, if about so many of its entries are still needed.
func (j *journal) isLong(needed int) bool {
	const slack = 1000
	return j.entries >= 2*needed+slack
}

func (j *journal) rewrite(entries []journalEntry) error {
	j.entries = len(entries)
	return replaceState(j.path(), appendRecords(appendRecords(nil, j.head), entries...))
}

// endJournal calls end unless the journal has been ended, or was never begun.
func (s *fileSet) endJournal(end func(*journal) error) error {
	j := s.journal
	if j == nil {
		return nil
	}
	s.journal = nil
	return end(j)
}
