package jobfile

import (
	"cmp"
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

// KeyFilterer is a [Holder] that may drop the rows whose keys its table lacks.
type KeyFilterer interface {
	// KeyCondition returns nil if it does not. Before is nil, or the condition of a [Filterer] that the
	// rows pass first. The result then includes that, and tells dropped how many of its rows it leaves out.
	KeyCondition(before codec.Filter, dropped func(rows int)) codec.Filter
}

// PushDownFilters tells each source whose rows all go straight to one filter or join, or through the one to the other, which
// rows those drop. They stay in the graph, so a source may leave out as few rows as it likes. Passed is told of the rows
// that would have gone from such a filter to its join.
func (g *Graph) PushDownFilters(passed func(filter, join *Node, rows int)) {
	for _, n := range g.Sources {
		source, ok := n.Component.(FilteredSource)
		first := n.onlyReader()
		if !ok || first == nil {
			continue
		}
		condition := first.keyCondition(nil, nil)
		if filter, ok := first.Component.(Filterer); ok {
			condition = filter.Condition()
			if join := first.onlyReader(); join != nil && condition != nil {
				condition = cmp.Or(join.keyCondition(condition, func(rows int) { passed(first, join, rows) }), condition)
			}
		}
		if condition != nil {
			source.PushDown(condition)
			n.Filter = first
		}
	}
}

// onlyReader returns the node that has all the rows of the main port as its `from`, or nil.
func (n *Node) onlyReader() *Node {
	readers := slices.DeleteFunc(slices.Clone(n.Outputs), func(e *Edge) bool { return e.Port != components.MainPort })
	if len(readers) != 1 || readers[0].Kind != Rows || readers[0].Order != nil {
		return nil
	}
	return readers[0].To
}

func (n *Node) keyCondition(before codec.Filter, dropped func(rows int)) codec.Filter {
	if join, ok := n.Component.(KeyFilterer); ok && n.Holder() != nil && !n.Early {
		return join.KeyCondition(before, dropped)
	}
	return nil
}
