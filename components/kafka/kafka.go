// Package kafka reads and writes Apache Kafka, with the client franz-go.
//
// An input keeps the position of each partition in the job's checkpoint and in its group (position.go). An output is
// exactly-once in one of two ways. Rows that come straight from a group's member go in the transaction that commits its
// offsets (relay.go). Any others are written ahead to the job's state, and published once that is stored (writeahead.go).
// Keyed jobs keep their state in a topic (store.go).
package kafka

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/components/internal/loop"
	"github.com/jobrun/jobrun/internal/keyed"
)

var (
	_ cluster.Coordinator     = (*Connection)(nil)
	_ components.Source       = (*Input)(nil)
	_ components.Saver        = (*Input)(nil)
	_ components.Publisher    = (*Input)(nil)
	_ components.Pruner       = (*Input)(nil)
	_ components.CrossChecker = (*Input)(nil)
	_ cluster.Coordinator     = (*Input)(nil)
	_ cluster.Owner           = (*Input)(nil)
	_ dryrun.Simulator        = (*Input)(nil)
	_ keyed.Partitioned       = (*chunk)(nil)
	_ components.Sink         = (*Output)(nil)
	_ components.Tuner        = (*Output)(nil)
	_ components.Saver        = (*Output)(nil)
	_ components.Committer    = (*Output)(nil)
	_ components.Publisher    = (*Output)(nil)
	_ components.Ticker       = (*Output)(nil)
	_ components.CrossChecker = (*Output)(nil)
	_ cluster.Portable        = (*Output)(nil)
	_ dryrun.Sink             = (*Output)(nil)
	_ loop.Sender             = (*Output)(nil)
)

// Types returns the Kafka connection, input and output.
func Types() []components.Type {
	return []components.Type{
		{
			Name: "kafka",
			Doc:  "An Apache Kafka cluster. The url is host:port of one or more of its brokers.",
			New:  func() components.Component { return new(Connection) },
		},
		{
			Name: "kafka_input",
			Doc: "Reads the committed records of Kafka topics. Its metadata items are topic, partition, offset, time, " +
				"key, key_bytes, tombstone, header.NAME and header_bytes.NAME.",
			New: func() components.Component { return new(Input) },
		},
		{
			Name: "kafka_output",
			Doc:  "Writes rows to a Kafka topic, in transactions where that makes them exactly-once.",
			New:  func() components.Component { return new(Output) },
		},
	}
}
