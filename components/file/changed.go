package file

import (
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/components"
)

// refuseRecount fails if a file has changed whose rows are in running totals. Only the user knows whether it has new rows or
// corrected ones, and says so with the step's `remember`. Behind a dedupe, no row counts twice either way.
func (in *Input) refuseRecount(unread []candidate) error {
	changed := slices.IndexFunc(unread, in.progress.list.gaveRows)
	if changed < 0 {
		return nil
	}
	counted := map[*components.Plan]bool{in.plan: true}
	for _, p := range in.job {
		dedupes := p.Traits().KeepsState && slices.ContainsFunc(p.Ports, func(port components.Port) bool { return port.Name == "duplicate" })
		if dedupes || !slices.ContainsFunc(p.Inputs, func(input *components.Plan) bool { return counted[input] }) {
			continue
		}
		counted[p] = true
		if p.Traits().Provisional && !p.Given("remember") {
			return fmt.Errorf("%s has changed since its rows were added to the running totals of %s. "+
				"If it now has only new rows, set `remember: true` there. "+
				"If it is a corrected version, total all the files again after jobrun state JOB --reset %s %[2]s",
				unread[changed].path(), p.Name, in.plan.Name)
		}
	}
	return nil
}

// gaveRows reports whether some version of a file has been read.
func (l *readList) gaveRows(file candidate) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.entries[file.Path]
	return known.Size > 0 && known.RefusedUnder == ""
}
