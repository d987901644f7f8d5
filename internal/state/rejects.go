package state

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/jobrun/jobrun/internal/store"
)

// RejectsPath returns the file with the rejects that no component read.
func (f Folder) RejectsPath() string { return filepath.Join(f.Dir, "rejects.jsonl") }

// AppendRejects adds whole lines to the rejects file and waits until they are on disk.
func (f Folder) AppendRejects(lines []byte) error {
	lock, err := f.lockRejects()
	if err != nil {
		return err
	}
	defer lock.Close()
	file, created, err := appendLines(f.RejectsPath(), lines)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil || !created {
		return err
	}
	return syncDir(f.Dir)
}

// RestoreRejects appends the lines that a journal ends with, unless the run that crashed had got as far.
func (f Folder) RestoreRejects(lines []byte) error {
	if file, err := os.Open(f.RejectsPath()); err == nil {
		defer file.Close()
		last := make([]byte, len(lines))
		_, _ = file.Seek(-int64(len(lines)), io.SeekEnd) // a shorter file is read from its start
		if _, err := io.ReadFull(file, last); err == nil && bytes.Equal(last, lines) {
			return nil
		}
	}
	return f.AppendRejects(lines)
}

// lockRejects is needed since all jobs in a folder share the file.
func (f Folder) lockRejects() (*flock.Flock, error) {
	lock := flock.New(filepath.Join(f.Dir, "rejects.lock"))
	return lock, lock.Lock()
}

// RewriteRejects replaces the rejects file in one step by what edit makes of it, if there is one.
func (f Folder) RewriteRejects(edit func(old io.Reader, edited io.Writer) error) error {
	lock, err := f.lockRejects()
	if err != nil {
		return err
	}
	defer lock.Close()
	old, err := os.Open(f.RejectsPath())
	if err != nil {
		return store.UnlessMissing(err)
	}
	defer old.Close()
	edited, err := os.OpenFile(f.RejectsPath()+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(edited)
	if err := errors.Join(edit(old, buffered), buffered.Flush(), edited.Sync(), edited.Close()); err != nil {
		return errors.Join(err, os.Remove(edited.Name()))
	}
	return errors.Join(os.Rename(edited.Name(), f.RejectsPath()), syncDir(f.Dir))
}

// Each input has a list of the ids of the rejects that have been replayed through it. The checkpoint says how much of
// that counts, so a reject is on the list exactly if the steps and outputs have it.

func (f Folder) replayedPath(input string) string {
	return filepath.Join(f.path(".replayed"), fileName(input))
}

// ReadReplayed returns the ids in the first bytes of an input's list.
func (f Folder) ReadReplayed(input string, length int64) ([]string, error) {
	list, err := os.ReadFile(f.replayedPath(input))
	if int64(len(list)) < length {
		return nil, damaged(f.replayedPath(input), cmp.Or(err, io.ErrUnexpectedEOF), ResetAdvice)
	}
	return strings.FieldsFunc(string(list[:length]), func(c rune) bool { return c == '\n' }), nil
}

// AddReplayed puts ids behind the first bytes of an input's list, and returns its new length once they are on disk.
func (f Folder) AddReplayed(input string, length int64, ids []string) (int64, error) {
	if err := store.MakeFolder(f.path(".replayed")); err != nil {
		return length, err
	}
	file, err := os.OpenFile(f.replayedPath(input), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return length, err
	}
	n, err := file.WriteAt([]byte(strings.Join(ids, "\n")+"\n"), length)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return length, err
	}
	if length == 0 {
		err = syncDir(f.path(".replayed"))
	}
	return length + int64(n), err
}

// appendLines starts on a new line if a crash left the last one unfinished. The caller closes the file.
func appendLines(path string, lines []byte) (file *os.File, wasEmpty bool, err error) {
	file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, false, err
	}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 {
		var last [1]byte
		_, err = file.ReadAt(last[:], info.Size()-1)
		if last[0] != '\n' {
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
