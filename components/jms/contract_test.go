package jms_test

import (
	"fmt"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/jms"
	"github.com/jobrun/jobrun/internal/testserver"
)

const fixedUsers = "the users of this test broker are fixed; TestArtemis rotates a password"

// port is where jobs reach a broker, and a client that fills and reads its queues.
type port struct {
	scheme, addr string
	client       testserver.STOMP
}

func (p port) url() string { return p.scheme + "://" + p.addr }

func stompPort(client testserver.STOMP) port { return port{"stomp", client.Addr, client} }

func openWirePort(mq *testserver.ActiveMQ) port { return port{"tcp", mq.OpenWireAddr, mq.Client()} }

// overBoth runs a test over each protocol of the shared broker, side by side.
func overBoth(t *testing.T, test func(t *testing.T, at port)) {
	t.Helper()
	inTurn(t, func(t *testing.T, at port) {
		t.Parallel()
		test(t, at)
	})
}

// inTurn is overBoth for a test that restarts the broker.
func inTurn(t *testing.T, test func(t *testing.T, at port)) {
	t.Helper()
	t.Run("STOMP", func(t *testing.T) { test(t, stompPort(broker(t).Client())) })
	t.Run("OpenWire", func(t *testing.T) { test(t, openWirePort(broker(t))) })
}

func outputContract(at port) componenttest.Sink {
	return componenttest.Sink{
		Types: jms.Types(), Server: at.addr,
		Exempt: map[componenttest.Question]string{
			componenttest.PasswordRotated: fixedUsers,
			componenttest.Removed:         "ActiveMQ looks a queue up for each message, and creates it or refuses the message",
		},
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			queue := fresh()
			return fmt.Sprintf(`{type: jms_output, queue: %s, connection: {type: jms, url: "%s://%s"}}`, queue, at.scheme, addr),
				func() []int64 { return componenttest.Numbers(t, at.client.Drain(t, queue)) }
		},
	}
}

func inputContract(at port, kind string, durable bool) componenttest.Source {
	return componenttest.Source{
		Types: jms.Types(), Server: at.addr, AtMostOnce: kind == "topic" && !durable,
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
			return fmt.Sprintf(`{type: jms_input, %s: %s, connection: {type: jms, url: "%s", client_id: %[2]s}, %[4]s}`,
					kind, name, at.scheme+"://"+addr, subscription),
				func(rows []int64) { at.client.Send(t, "/"+kind+"/"+name, componenttest.Bodies(rows)...) }
		},
	}
}

func TestOutputContract(t *testing.T) {
	inTurn(t, func(t *testing.T, at port) {
		sink := outputContract(at)
		sink.Restart = func(t *testing.T) { broker(t).Restart(t) }
		componenttest.TestSink(t, sink)
	})
}

func TestQueueContract(t *testing.T) {
	inTurn(t, func(t *testing.T, at port) {
		source := inputContract(at, "queue", false)
		source.Restart = func(t *testing.T) { broker(t).Restart(t) }
		componenttest.TestSource(t, source)
	})
}

func TestDurableTopicContract(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) { componenttest.TestSource(t, inputContract(at, "topic", true)) })
}

func TestTopicContract(t *testing.T) {
	overBoth(t, func(t *testing.T, at port) { componenttest.TestSource(t, inputContract(at, "topic", false)) })
}
