package spark

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/jobrun/jobrun/executor"
)

// staging is a private folder of one run, which every worker sees.
//
//	manifest       the job, and how many tasks each stage has
//	share-TASK     what a source's task is to read
//	attempt-*/     what an attempt at a task has written so far
//	done-TASK/     the first attempt that succeeded: its outcome, and a file of pieces for each channel
//	failed-TASK    the outcome of the last attempt, if that failed
type staging string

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
	// Share is for the divided source.
	Share []byte
	// Sent and Received are sums of the hashes of shuffled pieces.
	Sent, Received uint64
}

const (
	manifestFile = "manifest"
	outcomeFile  = "outcome"
	donePrefix   = "done-"
	failedPrefix = "failed-"
)

func (s staging) path(name string) string { return filepath.Join(string(s), name) }
func (s staging) share(task int) string   { return s.path("share-" + strconv.Itoa(task)) }
func (s staging) done(task int) string    { return s.path(donePrefix + strconv.Itoa(task)) }
func (s staging) failed(task int) string  { return s.path(failedPrefix + strconv.Itoa(task)) }

func (c *channel) file(dir string) string { return filepath.Join(dir, strconv.Itoa(c.number)) }

// pieces lists what finished tasks have left of the channels that are not shuffled.
func (s staging) pieces(channels []*channel) (all []*stored, err error) {
	for _, c := range channels {
		for _, writer := range c.writers {
			for task := writer.first; task < writer.first+writer.tasks && c.shuffleTo == nil; task++ {
				pieces, err := scanPieces(c.file(s.done(task)))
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
