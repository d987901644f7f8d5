package rv

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
)

var (
	_ components.Source  = (*Input)(nil)
	_ components.Drainer = (*Input)(nil)
	_ dryrun.Simulator   = (*Input)(nil)
	_ components.Sink    = (*Output)(nil)
	_ components.Tuner   = (*Output)(nil)
	_ dryrun.Sink        = (*Output)(nil)
)

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.AtMostOnce, Stop: in.Stop}
}

// Traits implements [components.Tuner].
func (o *Output) Traits() components.Traits {
	if o.Connection.Batch {
		return components.Traits{Concurrent: true, BatchWait: batchTimer}
	}
	return components.Traits{Concurrent: true}
}
