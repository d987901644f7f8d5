package transform

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

const elsePort = "else"

// Route sends each row to one port.
type Route struct {
	Routes components.Map[components.Expr] `yaml:"routes" required:"true" doc:"A condition for each port. The first that is true takes the row, and the port else takes the rest. Every port must be read, if only by discard."`

	used map[string]*schema.Used // by port
}

// Plan implements [components.Component].
func (r *Route) Plan(p *components.Plan) {
	for i := range r.Routes {
		route := &r.Routes[i]
		route.Value.CompilePredicate(p, p.Input)
		switch port := route.Key; {
		case port == elsePort:
			p.Fault("routes."+port, "the port else needs no condition: it takes the rows that no route does")
		case port == components.RejectPort || port == "" || strings.Contains(port, "."):
			p.Fault("routes."+port, "a route cannot be named %q; choose a name without dots, other than reject", port)
		default:
			p.Port(port, p.Input, components.UnreadIsFault)
		}
	}
	p.Port(elsePort, p.Input, components.UnreadIsFault)
}

// Prune implements [components.Pruner].
func (r *Route) Prune(used func(port string) *schema.Used) *schema.Used {
	r.used = map[string]*schema.Used{elsePort: used(elsePort)}
	reads := r.used[elsePort]
	for _, route := range r.Routes {
		r.used[route.Key] = used(route.Key)
		reads = reads.Union(r.used[route.Key], route.Value.Uses())
	}
	return reads
}

// Apply implements [components.Transform].
func (r *Route) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	var rejects []schema.RowError
	taken := make([]bool, batch.Len())
	for _, route := range r.Routes {
		rows, failed := route.Value.Select(batch.Record)
		for _, failure := range failed {
			if !taken[failure.Row] {
				taken[failure.Row] = true
				rejects = append(rejects, schema.RowError{Row: failure.Row, Err: fmt.Errorf("%s: %w", route.Key, failure.Err)})
			}
		}
		rows = slices.DeleteFunc(rows, func(row int32) bool { return taken[row] })
		for _, row := range rows {
			taken[row] = true
		}
		emitRows(out, route.Key, batch, rows, r.used[route.Key])
	}
	rest := make([]int32, 0, len(taken))
	for row, gone := range taken {
		if !gone {
			rest = append(rest, int32(row))
		}
	}
	emitRows(out, elsePort, batch, rest, r.used[elsePort])
	out.Reject(batch, rejects...)
	return nil
}
