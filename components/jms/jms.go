// Package jms reads and writes JMS queues and topics over OpenWire or STOMP.
package jms

import "github.com/jobrun/jobrun/components"

// Types returns the jms connection and its components.
func Types() []components.Type {
	return []components.Type{
		{
			Name: "jms",
			Doc:  "A JMS broker such as ActiveMQ or Artemis: tcp://host:61616, ssl://host:61617, stomp://host:61613 or failover:(a,b).",
			New:  func() components.Component { return new(Connection) },
		},
		{
			Name: "jms_input",
			Doc:  "Reads a JMS queue or topic, and acknowledges each message once the outputs have confirmed its rows.",
			New:  func() components.Component { return new(Input) },
		},
		{
			Name:    "jms_output",
			Aliases: []string{"tJMSOutput"},
			Doc:     "Sends each row as a message to a JMS queue or topic, a batch to a transaction.",
			New:     func() components.Component { return new(Output) },
		},
	}
}

// The processing modes, and the one column that each has.
const (
	contentMode   = "content"
	contentColumn = "messageContent"
	rawMode       = "raw"
	rawColumn     = "message"
)
