package testserver

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATS is a server with JetStream that keeps its port and store over a restart. It runs
// in the test's process, unless JOBRUN_TEST_NATS_SERVER names a nats-server program.
type NATS struct {
	// Address is the host and port, and URL has nats:// before them.
	Address, URL string

	t      testing.TB
	config string
	stop   func()
	reload func() error
}

// StartNATS starts a server that ends with the test. The settings are further lines of its configuration file.
func StartNATS(t testing.TB, settings ...string) *NATS {
	t.Helper()
	n := newNATS(t, settings...)
	n.Start()
	return n
}

func newNATS(t testing.TB, settings ...string) *NATS {
	t.Helper()
	dir := t.TempDir()
	address := fmt.Sprintf("127.0.0.1:%d", FreePort(t))
	n := &NATS{Address: address, URL: "nats://" + address, t: t, config: filepath.Join(dir, "nats.conf")}
	n.configure(settings)
	t.Cleanup(n.Stop)
	return n
}

// configure writes the configuration file. A setting that starts with "domain:" goes into its jetstream block.
func (n *NATS) configure(settings []string) {
	n.t.Helper()
	text, jetStream := "", fmt.Sprintf("store_dir: %q", filepath.Dir(n.config))
	for _, line := range settings {
		if strings.HasPrefix(line, "domain:") {
			jetStream += ", " + line
		} else {
			text += line + "\n"
		}
	}
	text = fmt.Sprintf("listen: %q\njetstream {%s}\n%s", n.Address, jetStream, text)
	if err := os.WriteFile(n.config, []byte(text), 0o600); err != nil {
		n.t.Fatal(err)
	}
}

// Reload gives the running server other settings.
func (n *NATS) Reload(settings ...string) {
	n.t.Helper()
	n.configure(settings)
	if err := n.reload(); err != nil {
		n.t.Fatal(err)
	}
}

// Start starts the server again after Stop.
func (n *NATS) Start() {
	n.t.Helper()
	if program := os.Getenv("JOBRUN_TEST_NATS_SERVER"); program != "" {
		n.startProgram(program)
		return
	}
	options, err := server.ProcessConfigFile(n.config)
	if err != nil {
		n.t.Fatal(err)
	}
	options.NoSigs, options.NoLog = true, true
	started, err := server.NewServer(options)
	if err != nil {
		n.t.Fatal(err)
	}
	n.reload = started.Reload
	n.stop = func() {
		started.Shutdown()
		started.WaitForShutdown()
	}
	started.Start()
	if !started.ReadyForConnections(time.Minute) {
		n.t.Fatalf("NATS did not start on %s", n.Address)
	}
}

func (n *NATS) startProgram(program string) {
	n.t.Helper()
	command := exec.Command(program, "--config", n.config)
	if err := command.Start(); err != nil {
		n.t.Fatal(err)
	}
	n.reload = func() error {
		n.Restart()
		return nil
	}
	n.stop = func() {
		_ = command.Process.Signal(os.Interrupt)
		_ = command.Wait()
	}
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if socket, err := net.Dial("tcp", n.Address); err == nil {
			socket.Close()
			return
		}
	}
	n.t.Fatalf("%s did not start on %s", program, n.Address)
}

// Stop shuts the server down, if it runs.
func (n *NATS) Stop() {
	if n.stop != nil {
		n.stop()
		n.stop = nil
	}
}

// Restart stops the server and starts it again.
func (n *NATS) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

// Connect returns a client that ends with the test, and reconnects after a restart.
func (n *NATS) Connect(options ...nats.Option) *nats.Conn {
	n.t.Helper()
	patient := []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(10 * time.Millisecond), nats.ReconnectJitter(0, 0), nats.Timeout(time.Minute),
	}
	nc, err := nats.Connect(n.URL, append(patient, options...)...)
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(nc.Close)
	return nc
}

// JetStream returns a client of JetStream on a connection of its own.
func (n *NATS) JetStream(options ...nats.Option) jetstream.JetStream {
	n.t.Helper()
	js, err := jetstream.New(n.Connect(options...), jetstream.WithDefaultTimeout(time.Minute))
	if err != nil {
		n.t.Fatal(err)
	}
	return js
}

// Stored returns all the messages in a stream, in order, and consumes none.
func (n *NATS) Stored(name string, options ...nats.Option) []*jetstream.RawStreamMsg {
	n.t.Helper()
	js := n.JetStream(options...)
	defer js.Conn().Close()
	stream, err := js.Stream(n.t.Context(), name)
	if err != nil {
		n.t.Fatal(err)
	}
	count := int(stream.CachedInfo().State.Msgs)
	consumer, err := stream.CreateConsumer(n.t.Context(), jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true})
	if err != nil {
		n.t.Fatal(err)
	}
	stored := make([]*jetstream.RawStreamMsg, 0, count)
	for len(stored) < count {
		before := len(stored)
		batch, err := consumer.Fetch(min(count-before, 10000), jetstream.FetchMaxWait(time.Minute))
		if err != nil {
			n.t.Fatal(err)
		}
		for m := range batch.Messages() {
			about, err := m.Metadata()
			if err != nil {
				n.t.Fatal(err)
			}
			stored = append(stored, &jetstream.RawStreamMsg{
				Subject: m.Subject(), Sequence: about.Sequence.Stream, Header: m.Headers(), Data: m.Data(), Time: about.Timestamp,
			})
		}
		if len(stored) == before {
			n.t.Fatalf("stream %s gave %d of its %d messages: %v", name, before, count, batch.Error())
		}
	}
	return stored
}
