package spark

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/executor"
)

// staging is a private folder of one run, which every worker sees.
//
//	manifest       the job, and how many tasks each stage has
//	share-TASK     what a source's task is to read
//	upload-*       a note of an upload that some attempt has begun for an output
//	attempt-*/     what an attempt at a task has written so far
//	done-TASK/     the first attempt that succeeded: its outcome, and a file of pieces for each channel
//	failed-TASK    the outcome of an attempt that failed
//
// If the run is staged in a bucket, each process has a folder of its own, and copies to and from the bucket what others need.
// The manifest, which has the job's secrets, never goes there.
type staging struct {
	dir    string
	bucket *bucket // nil for a shared folder
}

type manifest struct {
	Bundle *bundle
	RunID  string
	// Tasks goes by the name of each stage's root.
	Tasks map[string]int
}

// outcome is what an attempt at a task reports.
type outcome struct {
	Counts map[string]executor.ComponentReport
	Error  string
	// Share is for the divided source, and Uploads for each output whose files the task has uploaded.
	Share   []byte
	Uploads map[string][]byte
	// Sent and Received are sums of the hashes of shuffled pieces.
	Sent, Received uint64
}

const (
	manifestFile = "manifest"
	outcomeFile  = "outcome"
	sharePrefix  = "share-"
	donePrefix   = "done-"
	failedPrefix = "failed-"
)

func numbered(prefix string, task int) string { return prefix + strconv.Itoa(task) }

func (s staging) path(name string) string { return filepath.Join(s.dir, name) }

func (c *channel) file(dir string) string { return filepath.Join(dir, strconv.Itoa(c.number)) }

// write shows the other processes a file.
func (s staging) write(name string, content []byte) error {
	draft, err := os.CreateTemp(s.dir, "attempt-")
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	if s.bucket != nil {
		return errors.Join(s.bucket.push(name, draft.Name()), os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), s.path(name))
}

func (s staging) read(name string) ([]byte, error) {
	if s.bucket != nil {
		return s.bucket.read(name)
	}
	return os.ReadFile(s.path(name))
}

func (s staging) names(pattern string) ([]string, error) {
	if s.bucket != nil {
		return s.bucket.names(pattern)
	}
	return doublestar.Glob(os.DirFS(s.dir), pattern, doublestar.WithFailOnIOErrors())
}

// commit makes an attempt's folder that of its task, unless another attempt was first.
func (s staging) commit(dir string, task int) error {
	if s.bucket != nil {
		return s.bucket.pushFolder(numbered(donePrefix, task), dir)
	}
	if err := os.Rename(dir, s.path(numbered(donePrefix, task))); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// done returns the folder of a task that has been committed.
func (s staging) done(task int) (string, error) {
	name := numbered(donePrefix, task)
	if s.bucket == nil {
		return s.path(name), nil
	}
	if err := s.bucket.pullFolder(name, s.path(name)); err != nil {
		return "", fmt.Errorf("fetching the rows of task %d: %w", task, err)
	}
	return s.path(name), nil
}

// pieces lists what finished tasks have left of the channels that are not shuffled.
func (s staging) pieces(channels []*channel) (all []*stored, err error) {
	for _, c := range channels {
		for _, writer := range c.writers {
			for task := writer.first; task < writer.first+writer.tasks && c.shuffleTo == nil && c.uploader() == nil; task++ {
				dir, err := s.done(task)
				if err != nil {
					return nil, err
				}
				pieces, err := scanPieces(c.file(dir))
				if err != nil {
					return nil, err
				}
				all = append(all, pieces...)
			}
		}
	}
	return all, nil
}

func writeValue(path string, value any) error {
	encoded, err := encode(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, encoded, 0o600)
}

func readValue(path string, into any) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return decode(encoded, into)
}
