package testserver

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

const natsNodeVariable = "JOBRUN_TEST_NATS_NODE"

// A node that is to be killed needs a process of its own, so the test binary doubles as the server.
func init() {
	config := os.Getenv(natsNodeVariable)
	if config == "" {
		return
	}
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		panic(err)
	}
	node, err := server.NewServer(options)
	if err != nil {
		panic(err)
	}
	node.ConfigureLogger()
	node.Start()
	node.WaitForShutdown()
	os.Exit(0)
}

// NATSCluster is three servers with JetStream. Each is a process, which Stop ends as kill -9 does.
type NATSCluster struct {
	Nodes map[string]*NATS
	// URL lists them all.
	URL string

	t testing.TB
}

// StartNATSCluster starts a cluster that ends with the test. It may not have a leader yet.
func StartNATSCluster(t testing.TB) *NATSCluster {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ports := []any{FreePort(t), FreePort(t), FreePort(t)}
	routes := fmt.Sprintf(`["nats://127.0.0.1:%d", "nats://127.0.0.1:%d", "nats://127.0.0.1:%d"]`, ports...)
	c := &NATSCluster{Nodes: map[string]*NATS{}, t: t}
	var urls []string
	for i, port := range ports {
		name := fmt.Sprint("n", i)
		node := newNATS(t, "server_name: "+name, fmt.Sprintf(`cluster {name: c, listen: "127.0.0.1:%d", routes: %s}`, port, routes))
		node.stop = startLeashed(t, t.TempDir(), "Server is ready", "env", natsNodeVariable+"="+node.config, self).kill
		c.Nodes[name], urls = node, append(urls, node.URL)
	}
	c.URL = strings.Join(urls, ",")
	return c
}

// Client returns a server that stands for the whole cluster, for its methods that connect.
func (c *NATSCluster) Client() *NATS { return &NATS{URL: c.URL, t: c.t} }

// Leader makes a stream with three replicas if there is none, and returns the node that leads it once one does.
func (c *NATSCluster) Leader(config jetstream.StreamConfig) *NATS {
	c.t.Helper()
	js := c.Client().JetStream()
	defer js.Conn().Close()
	config.Replicas = 3
	for end := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second) // requests go unanswered during an election
		stream, err := js.Stream(ctx, config.Name)
		if err != nil && len(config.Subjects) > 0 {
			stream, err = js.CreateStream(ctx, config)
		}
		cancel()
		if err == nil {
			if node := c.Nodes[stream.CachedInfo().Cluster.Leader]; node != nil && node.stop != nil {
				return node
			}
		}
		if time.Now().After(end) {
			c.t.Fatalf("stream %s has no leader: %v", config.Name, err)
		}
	}
}
