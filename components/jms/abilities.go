package jms

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/components/dryrun"
)

var (
	_ components.Source       = (*Input)(nil)
	_ components.Pruner       = (*Input)(nil)
	_ components.CrossChecker = (*Input)(nil)
	_ cluster.Excluder        = (*Input)(nil)
	_ dryrun.Simulator        = (*Input)(nil)
	_ components.Sink         = (*Output)(nil)
	_ components.Tuner        = (*Output)(nil)
	_ dryrun.Sink             = (*Output)(nil)
)

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	if !in.keeps {
		return components.Delivers{Guarantee: components.AtMostOnce, Stop: in.Stop}
	}
	return components.Delivers{Guarantee: components.Acknowledged, Stop: in.Stop, Shared: true}
}

// Traits implements [components.Tuner].
func (*Output) Traits() components.Traits {
	return components.Traits{Concurrent: true, MaxBatchRows: transactionRows}
}
