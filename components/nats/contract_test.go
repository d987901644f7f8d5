package nats_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/nats"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/testserver/streaming"
)

// component returns a component's settings. The suite shortens an output's patience where it stalls the server.
func component(kind, addr, connection, settings string) string {
	if kind == "nats_input" {
		connection += ", response_timeout: 2s, options: {pinginterval: 1s}"
	}
	return fmt.Sprintf("{type: %s, connection: {type: nats, url: %q%s}, %s}", kind, addr, connection, settings)
}

func TestCoreOutputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	componenttest.TestSink(t, componenttest.Sink{
		Types: nats.Types(), Server: server.Address,
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			subject := rand.Text()
			received := listen(t, server.Connect(), subject)
			return component("nats_output", addr, "", "subject: "+subject), func() []int64 {
				var bodies []string
				for _, m := range received() {
					bodies = append(bodies, string(m.Data))
				}
				return componenttest.Numbers(t, bodies)
			}
		},
	})
}

func TestCoreInputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	componenttest.TestSource(t, componenttest.Source{
		Types: nats.Types(), Server: server.Address, AtMostOnce: true, Restart: func(*testing.T) { server.Restart() },
		Setup: func(t *testing.T, addr string) (string, func([]int64)) {
			subject := rand.Text()
			return component("nats_input", addr, "", "subject: "+subject), func(rows []int64) {
				publish(t, server.Connect(natsgo.NoReconnect()), subject, componenttest.Bodies(rows))
			}
		},
	})
}

func TestJetStreamOutputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	componenttest.TestSink(t, componenttest.Sink{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			name := rand.Text()
			return component("nats_output", addr, "", fmt.Sprintf("subject: %[1]s, stream: %[1]s, create_stream: true", name)),
				func() []int64 { return componenttest.Numbers(t, bodies(server.Stored(name))) }
		},
	})
}

func TestJetStreamInputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	componenttest.TestSource(t, componenttest.Source{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		Setup: func(t *testing.T, addr string) (string, func([]int64)) {
			name := rand.Text()
			createStream(t, server.JetStream(natsgo.NoReconnect()), jetstream.StreamConfig{Name: name, Retention: jetstream.WorkQueuePolicy})
			return component("nats_input", addr, "", "durable: d, ack_wait: 1h, stream: "+name), func(rows []int64) {
				store(t, server.JetStream(natsgo.NoReconnect()), name, componenttest.Bodies(rows))
			}
		},
	})
}

func TestStreamingOutputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := streaming.Start(t)
	componenttest.TestSink(t, componenttest.Sink{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			channel := rand.Text()
			return component("nats_output", addr, ", cluster_id: test-cluster", "subject: "+channel),
				func() []int64 { return componenttest.Numbers(t, server.Channel(t, channel)) }
		},
	})
}

func TestStreamingInputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := streaming.Start(t)
	componenttest.TestSource(t, componenttest.Source{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		Setup: func(t *testing.T, addr string) (string, func([]int64)) {
			channel := rand.Text()
			return component("nats_input", addr, ", cluster_id: test-cluster, client_id: "+channel, "durable: d, subject: "+channel),
				func(rows []int64) { server.Publish(t, channel, componenttest.Bodies(rows)...) }
		},
	})
}
