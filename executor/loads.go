package executor

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// orderLoads makes the outputs to one database write in the job file's order, so that a parent
// table has its rows before the table that refers to it. They do so at the end of the run, and
// for each task that they share.
func (r *run) orderLoads() {
	last := map[*server]*node{}
	lastInFlow := map[*flow]map[*server]*node{}
	for _, n := range r.nodes {
		if _, publishes := n.Component.(components.Publisher); !publishes || n.sink == nil || n.server == nil {
			continue
		}
		n.loaded, n.loadsAfter = make(chan struct{}), last[n.server]
		last[n.server] = n
		if lastInFlow[n.flow] == nil {
			lastInFlow[n.flow] = map[*server]*node{}
		}
		if before := lastInFlow[n.flow][n.server]; before != nil && n.streams() && !slices.Contains(n.waitsFor, before) {
			n.waitsFor, before.next = append(n.waitsFor, before), append(before.next, n)
		}
		lastInFlow[n.flow][n.server] = n
	}
}
