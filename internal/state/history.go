package state

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// The history keeps at least this many runs. Older ones go once the file passes historyBytes.
const (
	historyRuns  = 100
	historyBytes = 1 << 20
)

// BeginRun leaves a report that goes into the history if this process dies, and returns what
// puts the true report there instead. A report is one line of JSON. The caller holds the lock.
func (f Folder) BeginRun(ifKilled []byte) (end func(report []byte) error, err error) {
	// The file has a lock of its own, so that a look at the history never turns a run away.
	running := flock.New(f.path(".running"))
	if err := running.Lock(); err != nil {
		return nil, err
	}
	killed, err := os.ReadFile(running.Path())
	if len(killed) > 0 {
		err = f.appendHistory(killed)
	}
	if err == nil {
		err = os.WriteFile(running.Path(), append(ifKilled, '\n'), 0o600)
	}
	if err != nil {
		return nil, errors.Join(err, running.Unlock())
	}
	return func(report []byte) error {
		return errors.Join(f.appendHistory(append(report, '\n')), os.Truncate(running.Path(), 0), running.Unlock())
	}, nil
}

func (f Folder) appendHistory(line []byte) error {
	file, _, err := appendLines(f.path(".history"), line)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err := errors.Join(err, file.Close()); err != nil || info.Size() <= historyBytes {
		return err
	}
	runs, err := readLines(f.path(".history"))
	if err != nil {
		return err
	}
	kept := slices.Concat(runs[max(0, len(runs)-historyRuns):]...)
	return renameio.WriteFile(f.path(".history"), kept, 0o600, renameio.WithTempDir(f.Dir))
}

// History returns the reports of the runs that have ended, oldest first.
func (f Folder) History() ([][]byte, error) {
	running := flock.New(f.path(".running"), flock.SetFlag(os.O_RDONLY))
	defer running.Close()
	idle, err := running.TryRLock()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	runs, err := readLines(f.path(".history"))
	if err != nil || !idle {
		return runs, err
	}
	killed, err := readLines(running.Path())
	return append(runs, killed...), err
}

func readLines(path string) ([][]byte, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.Collect(bytes.Lines(text)), err
}
