package jobfile

import (
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
)

// Filterer is a transform that does nothing but drop the rows which its condition does not keep.
type Filterer interface {
	// Condition returns nil if it cannot be evaluated twice.
	Condition() codec.Filter
}

// FilteredSource is a source that can leave out the rows which a filter would drop. It counts them in Output.Filtered.
type FilteredSource interface {
	PushDown(filter codec.Filter)
}

// PushDownFilters tells each source whose rows all go straight to one filter of its condition.
// The filter stays in the graph, so a source may leave out as few rows as it likes.
func (g *Graph) PushDownFilters() {
	for _, n := range g.Sources {
		source, ok := n.Component.(FilteredSource)
		readers := slices.DeleteFunc(slices.Clone(n.Outputs), func(e *Edge) bool { return e.Port != components.MainPort })
		if !ok || len(readers) != 1 || readers[0].Kind != Rows {
			continue
		}
		filter, ok := readers[0].To.Component.(Filterer)
		if !ok {
			continue
		}
		if condition := filter.Condition(); condition != nil {
			source.PushDown(condition)
			n.Filter = readers[0].To
		}
	}
}
