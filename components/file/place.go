package file

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/store"
)

// place says where an incremental input found its files. It is stored beside their paths,
// so that they are known again after a move.
type place struct {
	Job storedPath `json:"job"`
	// Folders has the base of each glob.
	Folders []storedPath `json:"folders"`
}

func (in *Input) place() *place {
	p := &place{Job: storedPath(in.plan.Job.Dir)}
	for _, g := range in.globs() {
		if !slices.Contains(p.Folders, storedPath(g.base)) {
			p.Folders = append(p.Folders, storedPath(g.base))
		}
	}
	return p
}

// moves has the new name of each folder that has moved.
type moves map[storedPath]storedPath

func (m moves) apply(path storedPath) storedPath {
	for from, to := range m {
		if moved := path.moved(string(from), string(to)); moved != path {
			return moved
		}
	}
	return path
}

// movesSince tells a folder that has moved, alone or with the job, from a path that was widened, narrowed or added to.
// It returns an error if it cannot tell whether a new folder has the files of an old one.
func (p *place) movesSince(old *place) (moves, error) {
	found := moves{}
	if old == nil {
		return found, nil
	}
	var gone []storedPath
	for _, folder := range old.Folders {
		withJob := storedPath(strings.TrimSuffix(string((folder+"/.").moved(string(old.Job), string(p.Job))), "/."))
		switch {
		case slices.Contains(p.Folders, folder):
		case withJob != folder && withJob.overlaps(p.Folders):
			found[folder] = withJob
		case !folder.overlaps(p.Folders):
			gone = append(gone, folder)
		}
	}
	known := slices.Clone(old.Folders)
	for _, folder := range found {
		known = append(known, folder)
	}
	added := slices.DeleteFunc(slices.Clone(p.Folders), func(folder storedPath) bool { return folder.overlaps(known) })
	if len(gone) == 0 || len(added) == 0 {
		return found, nil
	}
	for i, folder := range gone {
		if len(gone) != len(added) || store.Exists(string(folder)) {
			return found, fmt.Errorf("path now leads to %s in place of %s. If the files there are new, "+
				"keep the old folder in path for one run; if they are copies of those that were read, move the old folder away",
				added[0], folder)
		}
		found[folder] = added[i]
	}
	return found, nil
}

// overlaps reports whether the folder is one of the others, lies in one, or holds one.
func (p storedPath) overlaps(others []storedPath) bool {
	within := func(inner, outer storedPath) bool {
		return strings.HasPrefix(string(inner)+"/", strings.TrimSuffix(string(outer), "/")+"/")
	}
	return slices.ContainsFunc(others, func(other storedPath) bool { return within(p, other) || within(other, p) })
}
