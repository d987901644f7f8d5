package transform

import (
	"time"

	"github.com/jobrun/jobrun/components"
)

// SQL has the settings of a query. It never runs: the loader plans the query onto the other components of this package.
type SQL struct {
	Query    components.Expr `yaml:"query" required:"true" doc:"A SELECT whose tables are the job's components and ports."`
	Lateness time.Duration   `yaml:"lateness" min:"0s" doc:"How far in event time a row may lag behind those before it, for the query's windows and joins of streams."`
	Clock
	History time.Duration `yaml:"history" min:"1ms" doc:"For an ASOF JOIN with a stream: how far in time a row may lag, and still find a version that has been replaced. The default is 10m."`
	Updates
	Recall
}

// Plan implements [components.Component].
func (*SQL) Plan(*components.Plan) {}

// QueryKey tells the loader which setting has the query.
func (*SQL) QueryKey() string { return "query" }

// EstimateRows lets a query order its joins.
func (g *Generate) EstimateRows() int64 {
	if g.Rows == nil {
		return 0
	}
	return max(*g.Rows, 1)
}
