package state

import (
	"errors"
	"os"
	"path/filepath"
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
