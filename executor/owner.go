package executor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
)

// claimState refuses state that belongs to another job file with the same name, and else notes that it is this one's.
// State in JetStream is left alone, since it is there to be shared by copies of a job.
func (c *checkpoints) claimState() error {
	r, stored := c.run, c.current.Owner
	if r.partition != nil {
		return nil
	}
	file, err := filepath.Abs(r.job.path)
	if err != nil {
		return err
	}
	// A state folder that is no longer where it was has been moved or copied, together with its job.
	if len(c.current.Components) > 0 && sameFile(stored.Folder, r.folder.Dir) && r.isNamesake(stored.JobFile, file) {
		return fmt.Errorf("the state of %q in %s belongs to the job file %s, which has the same name; "+
			"give this job another `name`, or if it takes the place of that one, remove or rename that file",
			r.graph.Name, r.folder.Dir, stored.JobFile)
	}
	c.current.Owner = state.Owner{JobFile: file, Folder: r.folder.Dir}
	return nil
}

// isNamesake reports whether there is another job file that has, or may have, this job's name.
func (r *run) isNamesake(other, own string) bool {
	info, err := os.Stat(other)
	if err != nil || !info.Mode().IsRegular() || other == own || sameFile(other, own) {
		return false
	}
	name, err := jobfile.Name(other, r.job.options.Params)
	return err != nil || name == r.graph.Name || strings.HasPrefix(r.graph.Name, name+"/")
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
