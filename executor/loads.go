package executor

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// orderLoads makes the outputs to one database write in the job file's order, so that a parent
// table has its rows before the table that refers to it. They do so at the end of the run, and
// for each task that they share.
func (r *run) orderLoads() {
	var loads []*node
	for _, n := range r.nodes {
		if _, publishes := n.Component.(components.Publisher); !publishes || n.sink == nil || n.server == nil {
			continue
		}
		n.loaded = make(chan struct{})
		for _, before := range loads {
			if !slices.Equal(before.server.settings.URLs, n.server.settings.URLs) {
				continue
			}
			n.loadsAfter = before
			if before.flow == n.flow && n.streams() && !slices.Contains(n.waitsFor, before) {
				n.waitsFor, before.next = append(n.waitsFor, before), append(before.next, n)
			}
		}
		loads = append(loads, n)
	}
}
