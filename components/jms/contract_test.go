package jms_test

import (
	"fmt"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/jms"
	"github.com/jobrun/jobrun/internal/testserver"
)

const fixedUsers = "the users of this test broker are fixed; TestArtemis rotates a password"

func outputContract(client testserver.STOMP) componenttest.Sink {
	return componenttest.Sink{
		Types: jms.Types(), Server: client.Addr,
		Exempt: map[componenttest.Question]string{
			componenttest.PasswordRotated: fixedUsers,
			componenttest.Removed:         "ActiveMQ looks a queue up for each message, and creates it or refuses the message",
		},
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			queue := fresh()
			return fmt.Sprintf(`{type: jms_output, queue: %s, connection: {type: jms, url: "stomp://%s"}}`, queue, addr),
				func() []int64 { return componenttest.Numbers(t, client.Drain(t, queue)) }
		},
	}
}

func inputContract(client testserver.STOMP, kind string, durable bool) componenttest.Source {
	return componenttest.Source{
		Types: jms.Types(), Server: client.Addr, AtMostOnce: kind == "topic" && !durable,
		Exempt: map[componenttest.Question]string{
			componenttest.PasswordRotated: fixedUsers,
			componenttest.Purged:          "messages have no sequence numbers, so a purge looks like another consumer",
			componenttest.Recreated:       "the broker keeps the position, and the input has none that could be wrong",
		},
		Setup: func(t *testing.T, addr string) (string, func([]int64)) {
			name, subscription := fresh(), ""
			if durable {
				subscription = "durable: " + name
			}
			return fmt.Sprintf(`{type: jms_input, %s: %s, connection: {type: jms, url: "stomp://%s", client_id: %[2]s}, %[4]s}`, kind, name, addr, subscription),
				func(rows []int64) { client.Send(t, "/"+kind+"/"+name, componenttest.Bodies(rows)...) }
		},
	}
}

func TestOutputContract(t *testing.T) {
	sink := outputContract(broker(t).Client())
	sink.Restart = func(t *testing.T) { broker(t).Restart(t) }
	componenttest.TestSink(t, sink)
}

func TestQueueContract(t *testing.T) {
	source := inputContract(broker(t).Client(), "queue", false)
	source.Restart = func(t *testing.T) { broker(t).Restart(t) }
	componenttest.TestSource(t, source)
}

func TestDurableTopicContract(t *testing.T) {
	componenttest.TestSource(t, inputContract(broker(t).Client(), "topic", true))
}

func TestTopicContract(t *testing.T) {
	componenttest.TestSource(t, inputContract(broker(t).Client(), "topic", false))
}
