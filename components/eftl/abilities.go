package eftl

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
)

var (
	_ components.Source       = (*Input)(nil)
	_ components.Receiver     = (*Input)(nil)
	_ components.Pruner       = (*Input)(nil)
	_ dryrun.Simulator        = (*Input)(nil)
	_ components.Source       = (*FTLInput)(nil)
	_ components.CrossChecker = (*FTLInput)(nil)
	_ components.Sink         = (*Output)(nil)
	_ components.Tuner        = (*Output)(nil)
	_ dryrun.Sink             = (*Output)(nil)
)

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	if !in.durable {
		return components.Delivers{Guarantee: components.AtMostOnce, Stop: in.Stop}
	}
	return components.Delivers{Guarantee: components.Acknowledged, Stop: in.Stop, Shared: !in.Connection.Embedded()}
}

// Delivers implements [components.Source].
func (f *FTLInput) Delivers() components.Delivers {
	delivers := f.Input.Delivers()
	delivers.OrderKey = f.SequenceKey
	delivers.Overflows = f.mailbox.overflow != discardNone
	return delivers
}

// Traits implements [components.Tuner].
func (*Output) Traits() components.Traits { return components.Traits{Concurrent: true} }
