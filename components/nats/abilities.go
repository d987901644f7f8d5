package nats

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/components/dryrun"
)

var (
	_ cluster.Coordinator     = (*Connection)(nil)
	_ components.Source       = (*Input)(nil)
	_ components.Drainer      = (*Input)(nil)
	_ components.Saver        = (*Input)(nil)
	_ components.Pruner       = (*Input)(nil)
	_ components.CrossChecker = (*Input)(nil)
	_ cluster.Coordinator     = (*Input)(nil)
	_ cluster.Owner           = (*Input)(nil)
	_ dryrun.Simulator        = (*Input)(nil)
	_ components.Sink         = (*Output)(nil)
	_ components.Tuner        = (*Output)(nil)
	_ components.CrossChecker = (*Output)(nil)
	_ dryrun.Sink             = (*Output)(nil)
)

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	delivers := components.Delivers{Guarantee: components.AtMostOnce, Stop: in.Stop}
	switch {
	case in.Durable != "" && in.Stream != "":
		delivers.Guarantee = components.Replayable
	case in.Durable != "":
		delivers.Guarantee = components.Acknowledged
	}
	// No other process can reach an embedded server.
	delivers.Shared = (in.Durable != "" || in.QueueGroup != "") && !in.Connection.Embedded() || in.PartitionCount() > 1
	return delivers
}

// PartitionCount implements [cluster.Coordinator].
func (in *Input) PartitionCount() int {
	if in.Stream == "" || in.Durable == "" {
		return 0
	}
	return max(in.Partitions, 1)
}

// PartitionCount implements [cluster.Coordinator].
func (c *Connection) PartitionCount() int {
	if c.Embedded() || c.streaming() {
		return 0
	}
	return 1
}

// Traits implements [components.Tuner].
func (*Output) Traits() components.Traits { return components.Traits{Concurrent: true} }
