package file

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// progress is what an incremental input knows of its files. A file is finished when its
// rows are confirmed, and retired (entered in the read list, moved away) once a checkpoint says so.
type progress struct {
	list   *readList // nil if files are only moved
	store  store.Store
	server *server // nil for local files
	moveTo string
	log    *slog.Logger
	// movable has the folders on the server that have been checked.
	movable map[string]bool

	mu       sync.Mutex
	position position
	// busy holds the files between being queued and being retired.
	busy map[storedPath]bool
}

// position is an input's value in the checkpoint.
type position struct {
	Finished []candidate `json:"finished,omitempty"`
	// Current is the file that a watch is in the middle of.
	Current *bookmark `json:"current,omitempty"`
	// Place is where those files lay.
	Place *place `json:"place,omitempty"`
	// FirstJob is the job's folder in its first run. The ids of rows go by it, so that a move does not change them.
	FirstJob storedPath `json:"first_job,omitempty"`
	// Listed is the number of a line that the read list has had, by which one that has lost lines is noticed.
	Listed int64 `json:"listed,omitempty"`
}

type bookmark struct {
	File candidate `json:"file"`
	blockOffset
}

// openProgress also retires the files that the last run finished but had no time for.
func (in *Input) openProgress(run *components.Run) (*progress, error) {
	p := &progress{store: in.store, server: in.server, moveTo: string(in.MoveTo), log: run.Log}
	p.busy, p.movable = map[storedPath]bool{}, map[string]bool{}
	if run.Saved != nil {
		if err := json.Unmarshal(run.Saved, &p.position); err != nil {
			return nil, damagedState("the stored position", err)
		}
	}
	p.position.moveTo(in.place())
	if in.remembers() {
		dir, err := run.Dir()
		if err != nil {
			return nil, err
		}
		p.list = &readList{path: filepath.Join(dir, "read.jsonl"), files: in.store, place: in.place(), settings: in.settingsHash()}
		if err := p.list.open(p.position.Listed, in.plan.Name); err != nil {
			return nil, err
		}
	} else {
		p.position.Finished = slices.DeleteFunc(p.position.Finished, p.sentAgain)
	}
	return p, p.retire(len(p.position.Finished))
}

func (p *position) moveTo(now *place) {
	moved, _ := now.movesSince(p.Place) // in doubt, the files are looked for where they were
	for i := range p.Finished {
		p.Finished[i].Path = moved.apply(p.Finished[i].Path)
	}
	if p.Current != nil {
		p.Current.File.Path = moved.apply(p.Current.File.Path)
	}
	p.Place, p.FirstJob = now, cmp.Or(p.FirstJob, now.Job)
}

// sentAgain reports whether a file had been moved before a crash, so that what has its name now is another, however alike.
func (p *progress) sentAgain(file candidate) bool {
	_, archiveErr := p.store.Stat(p.destination(file))
	now, err := p.store.Stat(file.path())
	return archiveErr == nil && err == nil && now.Stamp != file.Stamp
}

// take notes that the files are about to be read.
func (p *progress) take(files []candidate) error {
	p.mu.Lock()
	for _, file := range files {
		p.busy[file.Path] = true
	}
	p.mu.Unlock()
	return p.checkMoves(files)
}

func (p *progress) taken() map[storedPath]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.busy)
}

func (p *progress) putBack(file candidate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.busy, file.Path)
}

func (p *progress) save(withFiles bool) ([]byte, error) {
	var saved position
	if withFiles {
		p.mu.Lock()
		defer p.mu.Unlock()
		saved = p.position
	}
	if p.list != nil {
		saved.Listed = p.list.lastNumber()
	}
	return json.Marshal(saved)
}

func (p *progress) mark(file candidate, done blockOffset) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.position.Current = &bookmark{file, done}
}

func (p *progress) finish(file candidate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.position.Finished, p.position.Current = append(p.position.Finished, file), nil
}

func (p *progress) finished() []candidate {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.position.Finished)
}

// retire takes the n oldest finished files. Doing so again after a crash is harmless.
func (p *progress) retire(n int) error {
	files := p.finished()[:n]
	if p.list != nil {
		if err := p.list.add(files); err != nil {
			return err
		}
	}
	if p.moveTo != "" {
		if err := p.moveAway(files); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.position.Finished = p.position.Finished[len(files):]
	for _, file := range files {
		delete(p.busy, file.Path)
	}
	return nil
}

// checkMoves finds out what would keep the files from being moved, before any row is published.
func (p *progress) checkMoves(files []candidate) error {
	if p.moveTo == "" {
		return nil
	} else if p.server != nil {
		return p.checkRemoteMoves(files)
	}
	checked := map[string]bool{}
	for _, file := range files {
		from, to := filepath.Dir(file.path()), filepath.Dir(p.destination(file))
		if checked[from] {
			continue
		}
		checked[from] = true
		for _, folder := range []string{from, to} {
			// The dot makes a file in the folder's place an error. A missing folder will be made in its parent.
			err := unix.Access(folder+"/.", unix.W_OK)
			for errors.Is(err, fs.ErrNotExist) {
				folder = filepath.Dir(folder)
				err = unix.Access(folder, unix.W_OK)
			}
			if err != nil {
				return fmt.Errorf("move_to needs to write in %s: %w", folder, err)
			}
		}
	}
	return nil
}

func (p *progress) checkRemoteMoves(files []candidate) error {
	var firsts []candidate
	for _, file := range files {
		if folder := filepath.Dir(file.path()); !p.movable[folder] {
			p.movable[folder], firsts = true, append(firsts, file)
		}
	}
	return each(firsts, remotePrefetches, func(file candidate) error {
		from, to := filepath.Dir(file.path()), filepath.Dir(p.destination(file))
		if err := p.server.CheckMove(from, to); err != nil {
			return fmt.Errorf("move_to needs to move files from %s to %s: %w", shown(from), shown(to), err)
		}
		return nil
	})
}

func (p *progress) destination(file candidate) string {
	return filepath.Join(p.moveTo, string(file.Relative))
}

func (p *progress) moveAway(files []candidate) error {
	folders := map[string]bool{}
	for _, file := range files {
		same, err := file.hasSameContent(p.store)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return fmt.Errorf("moving %s: %w", shown(file.path()), err)
		}
		if !same {
			p.log.Info("a file has changed since it was read, and stays to be read as a new one", "file", file.path())
			continue
		}
		to := p.destination(file)
		if p.server != nil {
			err = p.server.moveToFreeName(file.path(), to)
		} else {
			err = moveToFreeName(file.path(), to)
			folders[filepath.Dir(file.path())], folders[filepath.Dir(to)] = true, true
		}
		if err != nil {
			return fmt.Errorf("moving %s to %s: %w", shown(file.path()), shown(p.moveTo), err)
		}
	}
	return syncFolders(folders)
}

// numberedPath returns a path itself for 0, and for 1 makes orders-1.csv.gz of orders.csv.gz.
func numberedPath(path string, n int) string {
	if n == 0 {
		return path
	}
	stem := strings.TrimSuffix(path, filepath.Ext(path))
	if _, compression := extensions(path); compression != "" {
		stem = strings.TrimSuffix(stem, filepath.Ext(stem))
	}
	return fmt.Sprintf("%s-%d%s", stem, n, path[len(stem):])
}

// moveToFreeName overwrites nothing.
func moveToFreeName(from, wanted string) error {
	if err := store.MakeFolder(filepath.Dir(wanted)); err != nil {
		return err
	}
	for n := 0; ; n++ {
		to := numberedPath(wanted, n)
		if store.RenameIfFree(from, to) {
			return nil
		}
		// Creating the name claims it, also against another job that moves files here. A crash can leave it empty.
		claim, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, stateMode)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		claim.Close()
		if err := store.Move(from, to); err != nil {
			os.Remove(to)
			return err
		}
		return nil
	}
}
