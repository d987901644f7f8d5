// Package nats reads and writes core NATS, JetStream and NATS Streaming.
//
// The client library never reconnects here. A lost connection is a passing fault for the
// executor to handle, so nothing waits unseen in a reconnect buffer and no gap goes uncounted.
package nats

import "github.com/jobrun/jobrun/components"

// Types returns the NATS connection, input and output.
func Types() []components.Type {
	return []components.Type{
		{
			Name: "nats",
			Doc:  "A NATS server or cluster. With cluster_id it is a NATS Streaming server.",
			New:  func() components.Component { return new(Connection) },
		},
		{
			Name: "nats_input",
			Doc: "Reads a NATS subject, a JetStream stream or a NATS Streaming channel. " +
				"Its metadata items are subject, reply, sequence, time and header.NAME.",
			New: func() components.Component { return new(Input) },
		},
		{
			Name: "nats_output",
			Doc:  "Publishes rows to a NATS subject, a JetStream stream or a NATS Streaming channel.",
			New:  func() components.Component { return new(Output) },
		},
	}
}
