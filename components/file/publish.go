package file

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobrun/jobrun/internal/store"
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
	// Adopted has the uploads that other processes have made for that run.
	Adopted []loggedUpload `json:"adopted,omitempty"`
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

func parseSaved(value []byte) (saved savedOutput, err error) {
	if value == nil {
		return saved, nil
	}
	if err := json.Unmarshal(value, &saved); err != nil {
		return saved, damagedState("the checkpoint", err)
	}
	return saved, nil
}

func finishedPath(path string) string { return strings.TrimSuffix(path, spoolSuffix) }

// publishStaged takes a stream's file from wherever a crash left it to its target.
func (s *fileSet) publishStaged(file journalEntry) error {
	path, finished := string(file.Path), finishedPath(string(file.Path))
	if finished != path && store.Exists(path) {
		if err := s.layout.convert(path, finished, s.run.Executors); err != nil {
			return err
		}
		if err := store.Sync(finished); err != nil {
			return err
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if !store.Exists(finished) {
		return nil
	}
	move, err := s.planMove(finished, string(file.Target), false, store.MarkSurvey{})
	if err != nil {
		return fmt.Errorf("publishing: %w", err)
	}
	if err := publishAll([]pendingMove{move}, s.root); err != nil {
		return err
	}
	return s.uploader.publishAll()
}

// planMove does all for a move that can fail for lack of rights or room.
// Contested says that another job may make the file before the move is carried out.
func (s *fileSet) planMove(from, to string, contested bool, marks store.MarkSurvey) (pendingMove, error) {
	m := pendingMove{From: storedPath(from), To: storedPath(to)}
	old, joint, err := s.inspect(to)
	if err != nil {
		return m, err
	}
	if s.appends(to) && (old != nil || contested) {
		m.Append = &pendingAppend{Skip: int64(len(s.layout.dialect.Start)), Dialect: s.layout.dialect}
	}
	m.Keep = s.IfExists == "fail" && contested
	if old == nil {
		// The names of new folders reach the disk with those of the files.
		return m, os.MkdirAll(filepath.Dir(to), 0o777)
	}
	if m.Append == nil {
		if err := marks.CheckNoStream(to); err != nil {
			return m, err
		}
		return m, inheritRights(from, to)
	}
	size, err := store.SizeOf(from)
	if err != nil {
		return m, err
	}
	target, err := os.OpenFile(to, os.O_WRONLY, 0)
	if err != nil {
		return m, err
	}
	defer target.Close()
	return m, store.Reserve(target, old.Size, size-m.Append.Skip+int64(len(joint.Lead)))
}

// inheritRights gives a file the mode and, as far as the user may, the owner of the one that it replaces.
func inheritRights(path, replaced string) error {
	var now, old unix.Stat_t
	if err := errors.Join(unix.Stat(path, &now), unix.Stat(replaced, &old)); err != nil {
		return store.UnlessMissing(err)
	}
	if (now.Uid != old.Uid || now.Gid != old.Gid) && os.Chown(path, int(old.Uid), int(old.Gid)) != nil {
		_ = os.Chown(path, -1, int(old.Gid))
	}
	if now.Mode == old.Mode {
		return nil
	}
	return os.Chmod(path, fs.FileMode(old.Mode).Perm())
}

// publishAll carries out the moves that are still to do, to files below root.
func publishAll(moves []pendingMove, root string) error {
	folders, marks := map[string]bool{}, store.MarkSurvey{}
	publish := func(m pendingMove) error {
		if err := m.do(marks); err != nil {
			return fmt.Errorf("publishing %s: %w", m.To, err)
		}
		return nil
	}
	var appends []pendingMove
	for _, m := range moves {
		if !store.Exists(string(m.From)) {
			continue
		}
		if m.Append != nil {
			appends = append(appends, m)
		} else if err := publish(m); err != nil {
			return err
		}
		for folder := range store.FoldersAbove(string(m.To)) {
			folders[folder] = true
			if !strings.HasPrefix(folder, root+"/") {
				break
			}
		}
	}
	if err := each(appends, parallelSyncs, publish); err != nil {
		return err
	}
	return syncFolders(folders)
}

func (m pendingMove) do(marks store.MarkSurvey) error {
	from, to := string(m.From), string(m.To)
	switch {
	case m.Append != nil:
		return m.Append.do(from, to)
	case store.RenameIfFree(from, to):
		return nil
	case m.Keep && store.Exists(to):
		return errors.New("another file has come to that path; move it aside")
	}
	if err := marks.CheckNoStream(to); err != nil {
		return err
	}
	err := store.Move(from, to)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(filepath.Dir(to), 0o777)
		if err == nil {
			err = store.Move(from, to)
		}
	}
	return err
}
