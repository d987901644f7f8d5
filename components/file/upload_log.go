package file

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jobrun/jobrun/internal/store"
)

// uploadLog lists an output's uploads, so that the next run can finish or discard them. The last line about each counts.
// It is not synced: without it, a file is only sent again.
type uploadLog struct {
	path string
	// tell, if set, gets a copy of each line.
	tell func(line []byte) error
	mu   sync.Mutex
}

type loggedUpload struct {
	Path storedPath `json:"path"`
	store.Upload
	// Version is set just before the server is asked to publish the upload, and stands for the file that it holds.
	Version string    `json:"version,omitempty"`
	At      time.Time `json:"at,omitzero"`
}

// uploadsLast is how long a server surely keeps an unfinished upload. S3's rules clear them away after whole days.
const uploadsLast = 20 * time.Hour

func logged(upload store.Upload) loggedUpload {
	return loggedUpload{Path: storedPath(upload.Path), Upload: upload}
}

func (l loggedUpload) upload() store.Upload {
	l.Upload.Path = string(l.Path)
	return l.Upload
}

func (l *uploadLog) add(lines []byte) error {
	if l.tell != nil {
		if err := l.tell(lines); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, stateMode)
	if err != nil {
		return err
	}
	_, err = file.Write(lines)
	return errors.Join(err, file.Close())
}

func (l *uploadLog) begun(upload store.Upload) error {
	return l.add(appendRecords(nil, logged(upload)))
}

func (l *uploadLog) asked(upload store.Upload, version string) error {
	line := logged(upload)
	line.Version, line.At = version, time.Now()
	return l.add(appendRecords(nil, line))
}

func (l *uploadLog) latest() ([]loggedUpload, error) {
	lines, err := readRecords[loggedUpload](l.path)
	byID := map[string]loggedUpload{}
	for _, line := range lines {
		byID[line.ID] = line
	}
	return slices.Collect(maps.Values(byID)), err
}

// isInDoubt reports whether the upload has been published if the server no longer has it.
func (l loggedUpload) isInDoubt() bool { return l.Version != "" && time.Since(l.At) < uploadsLast }

// inDoubt returns by their versions the uploads that the server may have published.
func (l *uploadLog) inDoubt() (map[string]store.Upload, error) {
	lines, err := l.latest()
	uploads := map[string]store.Upload{}
	for _, line := range lines {
		if line.isInDoubt() {
			uploads[line.Version] = line.upload()
		}
	}
	return uploads, err
}

// unfinished returns the other uploads.
func (l *uploadLog) unfinished() (uploads []store.Upload, err error) {
	lines, err := l.latest()
	for _, line := range lines {
		if !line.isInDoubt() {
			uploads = append(uploads, line.upload())
		}
	}
	return uploads, err
}

func (l *uploadLog) removeUnlessInDoubt() {
	if uploads, err := l.inDoubt(); err == nil && len(uploads) == 0 {
		_ = os.Remove(l.path) // or else the next run does
	}
}
