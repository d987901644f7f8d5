package state

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Completed names one turn of a subjob, with its counts.
type Completed struct {
	Turn        string `json:"turn"`
	RowsRead    int64  `json:"rows_read"`
	RowsWritten int64  `json:"rows_written"`
	Rejected    int64  `json:"rejected"`
	// Incomplete says that rejects were stored unread, or that messages were dropped.
	Incomplete bool `json:"incomplete,omitempty"`
}

const progressSuffix = ".progress"

// Progress returns the lines that tell how far the last run of a job with subjobs got.
func (f Folder) Progress() ([][]byte, error) { return readLines(f.path(progressSuffix)) }

// SetProgress replaces those lines.
func (f Folder) SetProgress(lines []byte) error {
	return errors.Join(renameio.WriteFile(f.path(progressSuffix), lines, 0o600, renameio.WithTempDir(f.Dir)), syncDir(f.Dir))
}

// AddProgress adds a line.
func (f Folder) AddProgress(line []byte) error {
	file, err := os.OpenFile(f.path(progressSuffix), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Sync(), file.Close())
}

// Subjobs returns the folders of a job's own subjobs that have stored something, by their whole names.
func (f Folder) Subjobs() (map[string]Folder, error) {
	entries, err := os.ReadDir(f.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	found := map[string]Folder{}
	for _, entry := range entries {
		extension := filepath.Ext(entry.Name())
		job := strings.TrimSuffix(entry.Name(), extension)
		name, _ := url.PathUnescape(job)
		if strings.HasPrefix(job, f.job+url.PathEscape("/")) && (extension == ".checkpoint" || extension == ".id") {
			found[name] = Folder{Dir: f.Dir, job: job}
		}
	}
	return found, err
}
