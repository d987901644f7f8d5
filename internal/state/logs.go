package state

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

// RejectsPath returns the file with the rejects that no component read.
func (f Folder) RejectsPath() string { return filepath.Join(f.Dir, "rejects.jsonl") }

// AppendRejects adds whole lines to the rejects file and waits until they are on disk.
func (f Folder) AppendRejects(lines []byte) error {
	file, created, err := appendLines(f.RejectsPath(), lines)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil || !created {
		return err
	}
	return syncDir(f.Dir)
}

// appendLines starts on a new line if a crash left the last one unfinished. The caller closes the file.
func appendLines(path string, lines []byte) (file *os.File, wasEmpty bool, err error) {
	if file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return nil, false, err
	}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 {
		var last [1]byte
		if _, err = file.ReadAt(last[:], info.Size()-1); last[0] != '\n' {
			lines = append([]byte("\n"), lines...)
		}
	}
	if err == nil {
		_, err = file.Write(lines)
	}
	if err != nil {
		return nil, false, errors.Join(err, file.Close())
	}
	return file, info.Size() == 0, nil
}

// The history keeps at least this many runs. Older ones go once the file passes historyBytes.
const (
	historyRuns  = 100
	historyBytes = 1 << 20
)

// AppendHistory adds the report of a run, which is one line of JSON. The caller holds the lock.
func (f Folder) AppendHistory(report []byte) error {
	file, _, err := appendLines(f.path(".history"), append(report, '\n'))
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err := errors.Join(err, file.Close()); err != nil || info.Size() <= historyBytes {
		return err
	}
	runs, err := f.History()
	if err != nil {
		return err
	}
	kept := slices.Concat(runs[max(0, len(runs)-historyRuns):]...)
	return renameio.WriteFile(f.path(".history"), kept, 0o600, renameio.WithTempDir(f.Dir))
}

// History returns the lines of the history, oldest first.
func (f Folder) History() ([][]byte, error) {
	text, err := os.ReadFile(f.path(".history"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.Collect(bytes.Lines(text)), err
}
