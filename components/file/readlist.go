package file

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/internal/store"
)

// readList lists the files that have been read, with their content. An entry is added only
// after a checkpoint has recorded the file, so the read list is never ahead of the output.
type readList struct {
	path  string
	files store.Store
	place *place
	// settings is the input's settingsHash.
	settings string

	mu      sync.Mutex
	last    int64 // the number of the last line
	entries map[storedPath]listEntry
	lines   int // in the file, where a later line overrides an earlier one
	present int // at least this many of the entries' files are still there
}

type listEntry struct {
	candidate
	line int
}

// listLine is a line of the file. Numbers count on when the file is rewritten, and the first
// line has the Place, so that a line cannot go missing unnoticed. State format 1 has neither.
type listLine struct {
	candidate
	Number int64  `json:"number,omitempty"`
	Place  *place `json:"place,omitempty"`
}

// goneKept is how many files are remembered although they are no longer there, in case they come again.
const goneKept = 1000

// open reads the file, which must reach the line that the checkpoint knows of.
func (l *readList) open(listed int64, component string) error {
	lines, err := readRecords[listLine](l.path)
	if err != nil {
		return err
	}
	var stored *place
	whole := true
	for i, line := range lines {
		if i == 0 {
			stored = line.Place
			whole = stored != nil || line.Number == 0
		} else if stored != nil && line.Number != l.last+1 {
			whole = false
		}
		l.last = line.Number
	}
	if !whole || l.last < listed {
		return fmt.Errorf("%s, the list of the files that were read, is damaged: lines are missing, "+
			"so files would be read again. Restore it, or move the files that were read away and run jobrun state JOB --reset %s",
			l.path, component)
	}
	moved, err := l.place.movesSince(stored)
	if err != nil {
		return err
	}
	l.entries = make(map[storedPath]listEntry, len(lines))
	for _, line := range lines {
		line.Path = moved.apply(line.Path)
		l.note(line.candidate)
	}
	if len(lines) > 0 && !reflect.DeepEqual(stored, l.place) {
		return l.rewrite()
	}
	return nil
}

func (l *readList) note(file candidate) {
	l.entries[file.Path] = listEntry{file, l.lines}
	l.lines++
}

func (l *readList) lastNumber() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

// enter notes the files, and returns their lines.
func (l *readList) enter(files []candidate) (text []byte) {
	for _, file := range files {
		file.Relative = ""
		l.last++
		line := listLine{candidate: file, Number: l.last}
		if l.lines == 0 {
			line.Place = l.place
		}
		l.note(file)
		text = appendRecords(text, line)
	}
	return text
}

// unread returns the files that have not been read with the content that they have now.
func (l *readList) unread(files []candidate) ([]candidate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.present = len(files)
	var unread, touched []candidate
	for _, file := range files {
		known, ok := l.entries[file.Path]
		ok = ok && (known.RefusedUnder == "" || known.RefusedUnder == l.settings)
		if ok && known.Stamp == file.Stamp {
			continue
		}
		if ok && known.Size == file.Size && known.Hash != "" {
			hash, err := file.hashContent(l.files)
			if store.UnlessMissing(err) != nil {
				return nil, err
			}
			if hash == known.Hash {
				file.Hash, file.RefusedUnder = hash, known.RefusedUnder
				touched = append(touched, file)
				continue
			}
		}
		unread = append(unread, file)
	}
	return unread, l.store(touched)
}

func (l *readList) add(files []candidate) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.store(files)
}

func (l *readList) store(files []candidate) error {
	if len(files) == 0 {
		return nil
	}
	first, last := l.lines == 0, l.last
	text := l.enter(files)
	var err error
	if first || l.lines > 2*(l.present+goneKept) {
		err = l.rewrite()
	} else {
		err = appendState(l.path, text, true)
	}
	if err != nil {
		l.last = last // no checkpoint may know of lines that are not there
	}
	return err
}

// rewrite drops the overridden lines, and all but the latest files that are gone.
func (l *readList) rewrite() error {
	var present, gone []listEntry
	for _, entry := range l.entries {
		if _, err := l.files.Stat(entry.path()); errors.Is(err, fs.ErrNotExist) {
			gone = append(gone, entry)
		} else {
			present = append(present, entry)
		}
	}
	byLine := func(a, b listEntry) int { return cmp.Compare(a.line, b.line) }
	slices.SortFunc(gone, byLine)
	slices.SortFunc(present, byLine)
	var files []candidate
	for _, entry := range slices.Concat(gone[max(0, len(gone)-goneKept):], present) {
		files = append(files, entry.candidate)
	}
	clear(l.entries)
	l.lines, l.present = 0, len(present)
	return replaceState(l.path, l.enter(files))
}
