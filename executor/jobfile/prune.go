package jobfile

import (
	"cmp"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Prune tells each component, last first, which of its columns are read, and returns those that each reads of `from`.
// Where wrappers has an entry, that is told in the component's place.
func (g *Graph) Prune(wrappers map[*Node]components.Component) map[*Node]*schema.Used {
	noRawData := map[*Node]bool{} // some of the rows that reach it have no line or message behind them
	for _, n := range g.Nodes {
		noRawData[n] = n.Holder() != nil || slices.ContainsFunc(n.Inputs, func(e *Edge) bool {
			return !e.Aside() && (noRawData[e.From] || e.From.Delivers.NoRawData || e.From.Role == Step)
		})
	}
	reads := map[*Node]*schema.Used{}
	for _, n := range slices.Backward(g.Nodes) {
		pruner, ok := cmp.Or(wrappers[n], n.Component).(components.Pruner)
		if !ok {
			continue
		}
		needed := pruner.Prune(func(port string) *schema.Used {
			used := new(schema.Used)
			if port == components.MainPort && n.Delivers.OrderKey != nil {
				used = n.Delivers.OrderKey.Uses()
			}
			for _, output := range n.Outputs {
				if output.Port == port && output.Kind == Rows {
					used = used.Union(reads[output.To])
				} else if output.Port == port {
					used = used.Union(output.Link.Used)
				}
			}
			return used
		})
		// A reject that is kept must hold its whole row.
		if keepsRejects := n.Reads(components.RejectPort) || n.Plan.Upstream.Stream; !keepsRejects || !noRawData[n] {
			reads[n] = needed
		}
	}
	return reads
}
