package executor

import (
	"fmt"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// awaitTables waits until the tables that a source's rows are looked up in have been read.
// It returns false if the run stops first, since half a table would give wrong rows.
func (f *flow) awaitTables(source *node) bool {
	for _, table := range f.nodes {
		if table.receiver == nil || !slices.Contains(source.Tables, table.inputs[0].Edge) {
			continue
		}
		select {
		case <-table.received:
		case <-f.run.reading.Done():
			return false
		}
	}
	return true
}

// checkNotBlank refuses a table from an input of no bytes at all, such as a download that failed.
// A header without rows, or an empty query result, does say that there are no rows.
func (n *node) checkNotBlank() error {
	if n.inputs[0].Kind != jobfile.Table {
		return nil
	}
	for _, input := range n.sources {
		if !input.source.gaveInput && input.server == nil && !input.Delivers.AllowEmpty {
			return fmt.Errorf("its table would come from %s, which is empty; set allow_empty: true there if this can be right", input.Name)
		}
	}
	return nil
}

// reloadGroups returns the tables that are reloaded. Those that share an input
// form a group, since reading it again brings rows to them all.
func (f *flow) reloadGroups() [][]*node {
	var groups [][]*node
	for _, table := range f.nodes {
		if table.receiver == nil || table.inputs[0].Link.Reload == 0 {
			continue
		}
		joined := []*node{table}
		groups = slices.DeleteFunc(groups, func(group []*node) bool {
			shares := slices.ContainsFunc(f.sourcesOf(group), func(s *node) bool { return slices.Contains(table.sources, s) })
			if shares {
				joined = append(joined, group...)
			}
			return shares
		})
		groups = append(groups, joined)
	}
	return groups
}

// sourcesOf returns the inputs of some nodes, in reading order.
func (f *flow) sourcesOf(nodes []*node) []*node {
	return slices.DeleteFunc(slices.Clone(f.sources), func(source *node) bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool { return slices.Contains(n.sources, source) })
	})
}

// reload reads a group of tables again at their shortest interval, until over is closed.
func (f *flow) reload(tables []*node, over <-chan struct{}) {
	interval := tables[0].inputs[0].Link.Reload
	for _, table := range tables {
		interval = min(interval, table.inputs[0].Link.Reload)
	}
	for {
		select {
		case <-over:
			return
		case <-f.run.reading.Done():
			return
		case <-time.After(interval):
		}
		if !f.reread(f.sourcesOf(tables)) {
			return
		}
		// Only now are the tables told that their input has ended, so one that was cut short never serves.
		f.finishing.Lock()
		for _, table := range tables {
			table.stage = taking
			table.upstream(func(before *node) bool {
				before.stage = taking
				return false
			})
		}
		f.finishing.Unlock()
		f.finishEnded()
	}
}

// reread reports whether it has read the sources to their end.
func (f *flow) reread(sources []*node) bool {
	for _, n := range sources {
		n.source.over.Store(false)
		n.source.gaveInput = false
	}
	for _, n := range sources {
		if f.readAll(n, true) != inputEnded {
			return false
		}
		f.markEnded(n)
	}
	return true
}

func (f *flow) finishReceiver(n *node) {
	blank, serves := n.checkNotBlank(), isClosed(n.received)
	if blank != nil && serves && len(n.sources) == 1 { // nothing has arrived, so the next reload starts afresh
		n.log.Warn("the old table stays in use", "reason", blank)
		return
	}
	f.inTurn(n, func(*components.Output) error {
		if blank != nil {
			return blank
		}
		return n.receiver.Received(f.run.ctx)
	})
	if f.run.reading.Err() == nil && !serves {
		close(n.received)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
