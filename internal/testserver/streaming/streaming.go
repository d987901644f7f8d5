// Package streaming starts a NATS Streaming server for tests. It is apart from
// testserver so that only the tests that need that large server link it.
package streaming

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-streaming-server/server"
	"github.com/nats-io/nats-streaming-server/stores"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/stan.go"

	"github.com/jobrun/jobrun/internal/testserver"
)

// Server is the cluster test-cluster, with its store on disk, behind a NATS server.
type Server struct {
	*testserver.NATS
	t       testing.TB
	dir     string
	limits  stores.StoreLimits
	running *server.StanServer
}

// Start starts a server that ends with the test. The settings are for the NATS server.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := &Server{NATS: testserver.StartNATS(t, settings...), t: t, dir: t.TempDir(), limits: stores.DefaultStoreLimits}
	s.start()
	t.Cleanup(func() { s.running.Shutdown() })
	return s
}

func (s *Server) start() {
	s.t.Helper()
	options := server.GetDefaultOptions()
	options.NATSServerURL, options.StoreType, options.FilestoreDir = s.URL, stores.TypeFile, s.dir
	options.FileStoreOpts.DoSync, options.StoreLimits = false, s.limits
	started, err := server.RunServerWithOpts(options, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	s.running = started
}

// Restart stops both servers and starts them again.
func (s *Server) Restart() {
	s.t.Helper()
	s.running.Shutdown()
	s.NATS.Restart()
	s.start()
}

// Limit restarts NATS Streaming with a limit on the messages of each channel, to which it then cuts them. Zero means none.
func (s *Server) Limit(messages int) {
	s.t.Helper()
	s.running.Shutdown()
	s.limits.MaxMsgs = messages
	s.start()
}

// Wipe restarts NATS Streaming with an empty store.
func (s *Server) Wipe() {
	s.t.Helper()
	s.running.Shutdown()
	s.dir = filepath.Join(s.dir, "again")
	s.start()
}

// Settings returns the settings of a job's connection, to go inside braces.
func (s *Server) Settings() string { return fmt.Sprintf("url: %q, cluster_id: test-cluster", s.URL) }

func (s *Server) connect(t testing.TB) stan.Conn {
	t.Helper()
	sc, err := stan.Connect("test-cluster", rand.Text(), stan.NatsURL(s.URL), stan.ConnectWait(time.Minute), stan.NatsOptions(nats.Timeout(time.Minute)))
	if err != nil {
		t.Fatal(err)
	}
	return sc
}

// Publish returns once a channel has the messages.
func (s *Server) Publish(t testing.TB, channel string, bodies ...string) {
	t.Helper()
	sc := s.connect(t)
	defer sc.Close()
	answers := make(chan error, len(bodies))
	for _, body := range bodies {
		if _, err := sc.PublishAsync(channel, []byte(body), func(_ string, err error) { answers <- err }); err != nil {
			t.Fatal(err)
		}
	}
	for range bodies {
		if err := <-answers; err != nil {
			t.Fatal(err)
		}
	}
}

// Channel returns all the messages in a channel. To know where they end, it adds one.
func (s *Server) Channel(t testing.TB, channel string) (bodies []string) {
	t.Helper()
	end, ended := rand.Text(), make(chan struct{})
	s.Publish(t, channel, end)
	sc := s.connect(t)
	defer sc.Close()
	_, err := sc.Subscribe(channel, func(m *stan.Msg) {
		if string(m.Data) == end {
			close(ended)
		} else {
			bodies = append(bodies, string(m.Data))
		}
	}, stan.DeliverAllAvailable(), stan.AckWait(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Fatalf("channel %s did not give its messages", channel)
	}
	return bodies
}
