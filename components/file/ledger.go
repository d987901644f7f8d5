package file

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
)

// ledger lists the files that have been read, with their content. An entry is added only
// after a checkpoint has recorded the file, so the ledger is never ahead of the output.
type ledger struct {
	path string

	mu      sync.Mutex
	entries map[storedPath]ledgerEntry
	lines   int // in the file, where a later line overrides an earlier one
	present int // at least this many of the entries' files are still there
}

type ledgerEntry struct {
	candidate
	line int
}

// goneKept is how many files are remembered although they are no longer there, in case they come again.
const goneKept = 1000

func openLedger(path string) (*ledger, error) {
	files, err := readRecords[candidate](path)
	l := &ledger{path: path, entries: make(map[storedPath]ledgerEntry, len(files))}
	l.note(files)
	return l, err
}

func (l *ledger) note(files []candidate) {
	for _, file := range files {
		l.entries[file.Path] = ledgerEntry{file, l.lines}
		l.lines++
	}
}

// unread returns the files that have not been read with the content that they have now.
func (l *ledger) unread(files []candidate) ([]candidate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.present = len(files)
	var unread, touched []candidate
	for _, file := range files {
		known, ok := l.entries[file.Path]
		if ok && known.stamp == file.stamp {
			continue
		}
		if ok && known.Size == file.Size {
			hash, err := hashFile(file.path())
			if unlessMissing(err) != nil {
				return nil, err
			}
			if hash == known.Hash {
				file.Hash = hash
				touched = append(touched, file)
				continue
			}
		}
		unread = append(unread, file)
	}
	return unread, l.store(touched)
}

func (l *ledger) add(files []candidate) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.store(files)
}

func (l *ledger) store(files []candidate) error {
	if len(files) == 0 {
		return nil
	}
	files = slices.Clone(files)
	for i := range files {
		files[i].Relative = ""
	}
	first := l.lines == 0
	l.note(files)
	if first || l.lines > 2*(l.present+goneKept) {
		return l.rewrite()
	}
	return appendState(l.path, appendRecords(nil, files...))
}

// rewrite drops the overridden lines, and all but the latest files that are gone.
func (l *ledger) rewrite() error {
	var present, gone []ledgerEntry
	for _, entry := range l.entries {
		if _, err := os.Lstat(entry.path()); errors.Is(err, fs.ErrNotExist) {
			gone = append(gone, entry)
		} else {
			present = append(present, entry)
		}
	}
	byLine := func(a, b ledgerEntry) int { return cmp.Compare(a.line, b.line) }
	slices.SortFunc(gone, byLine)
	slices.SortFunc(present, byLine)
	var files []candidate
	for _, entry := range slices.Concat(gone[max(0, len(gone)-goneKept):], present) {
		files = append(files, entry.candidate)
	}
	clear(l.entries)
	l.lines, l.present = 0, len(present)
	l.note(files)
	return replaceState(l.path, appendRecords(nil, files...))
}

func hashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := xxh3.New()
	if _, err := io.Copy(hash, f); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", hash.Sum128().Bytes()), nil
}
