package nats_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestAJobOutlivesTheOnlyServerThatItsURLNames(t *testing.T) {
	t.Parallel()
	const rows = 6000
	ports := []any{testserver.FreePort(t), testserver.FreePort(t), testserver.FreePort(t)}
	routes := fmt.Sprintf(`["nats://127.0.0.1:%d", "nats://127.0.0.1:%d", "nats://127.0.0.1:%d"]`, ports...)
	var nodes []*testserver.NATS
	for i, port := range ports {
		nodes = append(nodes, testserver.StartNATS(t, fmt.Sprintf("server_name: n%d\ncluster {name: c, listen: \"127.0.0.1:%d\", routes: %s}", i, port, routes)))
	}
	js := nodes[0].JetStream()
	var out *jetstream.StreamInfo
	for _, name := range []string{"S", "OUT"} {
		must.Await(t, "the cluster", func() bool { // which leaves requests unanswered while it elects a leader
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: 3, AllowBatchPublish: true})
			if err == nil {
				out = stream.CachedInfo()
			}
			return err == nil && out.Cluster.Leader != ""
		})
	}
	store(t, js, "S", numbered(idRow, 1, rows))
	leader := int(out.Cluster.Leader[1] - '0')
	survivor := nodes[(leader+1)%3]

	j := newJob(t, "url: "+nodes[leader].URL+", response_timeout: 3s", readStream("durable: d, ack_wait: 1h, stop: drained")+`
	copy: {type: nats_output, from: in, connection: bus, subject: OUT, stream: OUT}`)
	r := j.start()
	j.await(1)
	nodes[leader].Stop()
	r.wait()
	same(t, j.got("out"), numbered("%d", 1, rows))

	// A change of leader may repeat a stretch, to keep the order.
	check := newJob(t, "url: "+survivor.URL+", response_timeout: 3s", strings.Replace(readStream("durable: d, stop: drained"), "stream: S", "stream: OUT", 1))
	check.run()
	same(t, slices.Compact(slices.Sorted(slices.Values(check.got("out")))), slices.Sorted(slices.Values(numbered("%d", 1, rows))))
}
