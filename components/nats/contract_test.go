package nats_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/nats"
	"github.com/jobrun/jobrun/internal/must"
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

// passwordOn returns the hook that sets a user's password. The test's own clients log in as no one.
func passwordOn(server *testserver.NATS) componenttest.SetPassword {
	return func(_ *testing.T, password string) string {
		server.Reload(users(password))
		return "job"
	}
}

func users(password string) string {
	return fmt.Sprintf("authorization {users: [{user: test}, {user: job, password: %q}], timeout: 60}\nno_auth_user: test", password)
}

// onStream returns a hook that changes the stream of a component.
func onStream(server *testserver.NATS, change func(context.Context, jetstream.JetStream, jetstream.Stream) error) componenttest.Change {
	return func(t *testing.T, component map[string]any) {
		js := server.JetStream(natsgo.NoReconnect())
		stream, err := js.Stream(t.Context(), component["stream"].(string))
		must.Succeed(t, err)
		must.Succeed(t, change(t.Context(), js, stream))
	}
}

func purge(ctx context.Context, _ jetstream.JetStream, stream jetstream.Stream) error {
	return stream.Purge(ctx)
}

func remove(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream) error {
	return js.DeleteStream(ctx, stream.CachedInfo().Config.Name)
}

func recreate(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream) error {
	if err := remove(ctx, js, stream); err != nil {
		return err
	}
	_, err := js.CreateStream(ctx, stream.CachedInfo().Config)
	return err
}

func TestCoreOutputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, users(""))
	componenttest.TestSink(t, componenttest.Sink{
		Types: nats.Types(), Server: server.Address,
		SetPassword: passwordOn(server),
		Exempt:      map[componenttest.Question]string{componenttest.Removed: "a subject is only a name, and core NATS stores nothing"},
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
	server := testserver.StartNATS(t, users(""))
	componenttest.TestSource(t, componenttest.Source{
		Types: nats.Types(), Server: server.Address, AtMostOnce: true, Restart: func(*testing.T) { server.Restart() },
		SetPassword: passwordOn(server),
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
	server := testserver.StartNATS(t, users(""))
	componenttest.TestSink(t, componenttest.Sink{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		SetPassword: passwordOn(server), Remove: onStream(server, remove),
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			name := rand.Text()
			return component("nats_output", addr, "", fmt.Sprintf("subject: %[1]s, stream: %[1]s, create_stream: true", name)),
				func() []int64 { return componenttest.Numbers(t, bodies(server.Stored(name))) }
		},
	})
}

func TestJetStreamInputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, users(""))
	componenttest.TestSource(t, componenttest.Source{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		SetPassword: passwordOn(server), Purge: onStream(server, purge), Recreate: onStream(server, recreate),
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
	server := streaming.Start(t, users(""))
	componenttest.TestSink(t, componenttest.Sink{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		SetPassword: passwordOn(server.NATS),
		Exempt:      map[componenttest.Question]string{componenttest.Removed: "a channel is made again by the next message"},
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			channel := rand.Text()
			return component("nats_output", addr, ", cluster_id: test-cluster", "subject: "+channel),
				func() []int64 { return componenttest.Numbers(t, server.Channel(t, channel)) }
		},
	})
}

func TestStreamingInputKeepsTheContract(t *testing.T) {
	t.Parallel()
	server := streaming.Start(t, users(""))
	componenttest.TestSource(t, componenttest.Source{
		Types: nats.Types(), Server: server.Address, Restart: func(*testing.T) { server.Restart() },
		SetPassword: passwordOn(server.NATS), Recreate: func(*testing.T, map[string]any) { server.Wipe() },
		Exempt: map[componenttest.Question]string{componenttest.Purged: "a channel has no purge; its limits have a test of their own"},
		Setup: func(t *testing.T, addr string) (string, func([]int64)) {
			channel := rand.Text()
			return component("nats_input", addr, ", cluster_id: test-cluster, client_id: "+channel, "durable: d, subject: "+channel),
				func(rows []int64) { server.Publish(t, channel, componenttest.Bodies(rows)...) }
		},
	})
}
