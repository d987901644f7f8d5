package file

import (
	"fmt"
	"strings"
	"sync"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/internal/store"
)

// targets has the files that the outputs of one run write. It finds the clashes that
// only the rows' values bring about. Its paths are free of symbolic links.
type targets struct {
	// inputs has the name of the input for each pattern that the job reads.
	inputs map[string]string

	mu      sync.Mutex
	files   map[string]targetOwner
	folders map[string]bool
}

// targetOwner is an output, and the path as it has filled it.
type targetOwner struct{ output, path string }

func newTargets() *targets {
	return &targets{inputs: map[string]string{}, files: map[string]targetOwner{}, folders: map[string]bool{}}
}

// unfitPathError says that a path cannot name a file. If it comes from a row's values, that row is rejected.
type unfitPathError struct{ error }

// clashError says that another part of the job has the file. That is a mistake in the job, and fails a run that ends.
type clashError struct{ error }

// claim reserves a file. With atEnd it also reserves the folders above it, which are not made until the run ends.
func (t *targets) claim(target string, owner targetOwner, atEnd bool) error {
	for pattern, input := range t.inputs {
		if doublestar.MatchUnvalidated(pattern, target) {
			return clashError{fmt.Errorf("%s would read %s as its input; write to a place that its path does not match",
				input, target)}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if other, taken := t.files[target]; taken && other != owner {
		return clashError{fmt.Errorf("%s writes %s too, as %s; give each its own path",
			other.output, target, strings.ReplaceAll(other.path, hole, "{{part}}"))}
	}
	if t.folders[target] {
		return unfitPathError{fmt.Errorf("%s is the folder of other rows, so it cannot be a file", target)}
	}
	var folders []string
	for folder := range store.FoldersAbove(target) {
		if t.folders[folder] {
			break
		}
		if _, taken := t.files[folder]; taken {
			return unfitPathError{fmt.Errorf("%s is the file of other rows, so it cannot be a folder", folder)}
		}
		folders = append(folders, folder)
	}
	t.files[target] = owner
	if atEnd {
		for _, folder := range folders {
			t.folders[folder] = true
		}
	}
	return nil
}

func (t *targets) release(target string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.files, target)
}
