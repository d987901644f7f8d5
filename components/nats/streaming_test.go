package nats_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	stand "github.com/nats-io/nats-streaming-server/server"
	"github.com/nats-io/nats-streaming-server/stores"
	"github.com/nats-io/stan.go"

	"github.com/jobrun/jobrun/internal/testserver"
)

// streaming is a NATS Streaming server, the cluster test-cluster, with a store on disk.
type streaming struct {
	*testserver.NATS
	t       *testing.T
	dir     string
	server  *stand.StanServer
	clients int
}

func startStreaming(t *testing.T) *streaming {
	s := &streaming{NATS: testserver.StartNATS(t), t: t, dir: t.TempDir()}
	s.start()
	t.Cleanup(func() { s.server.Shutdown() })
	return s
}

func (s *streaming) start() {
	options := stand.GetDefaultOptions()
	options.NATSServerURL, options.StoreType, options.FilestoreDir = s.URL, stores.TypeFile, s.dir
	options.FileStoreOpts.DoSync = false
	var err error
	s.server, err = stand.RunServerWithOpts(options, nil)
	must(s.t, err)
}

func (s *streaming) settings() string { return "url: " + s.URL + ", cluster_id: test-cluster" }

func (s *streaming) connect() stan.Conn {
	s.clients++
	sc, err := stan.Connect("test-cluster", fmt.Sprint("test", s.clients), stan.NatsConn(s.Connect()), stan.ConnectWait(time.Minute))
	must(s.t, err)
	return sc
}

func (s *streaming) publish(channel string, bodies []string) {
	sc := s.connect()
	defer sc.Close()
	for _, body := range bodies {
		must(s.t, sc.Publish(channel, []byte(body)))
	}
}

// first returns the first messages of a channel.
func (s *streaming) first(channel string, count int) (bodies []string) {
	sc := s.connect()
	defer sc.Close()
	arrivals := make(chan string, 2*count)
	_, err := sc.Subscribe(channel, func(m *stan.Msg) { arrivals <- string(m.Data) }, stan.DeliverAllAvailable())
	must(s.t, err)
	eventually(s.t, "the channel's messages", func() bool { return len(arrivals) >= count })
	for range count {
		bodies = append(bodies, <-arrivals)
	}
	return bodies
}

func TestStreamingOutputKeepsOrderOnPooledConnections(t *testing.T) {
	t.Parallel()
	s := startStreaming(t)
	newJob(t, s.settings()+", client_id: writer", `
	rows: {type: generate, rows: 10000, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: ids, ack_wait: 30s}`).run()
	same(t, s.first("ids", 10000), numbered(idRow, 0, 9999))
	newJob(t, "url: "+s.URL+", cluster_id: other", publishOne).fails("check cluster_id")
}

func TestStreamingDurableStartsAtItsSequenceAndGoesOn(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", ", queue_group: q"} {
		s := startStreaming(t)
		s.publish("ids", numbered(idRow, 1, 110))
		j := newJob(t, s.settings()+", client_id: reader", fmt.Sprintf(readIDs, ", durable: d, start_at: 11, stop: {rows: 50}, metadata: {at: sequence}"+settings))
		j.run()
		j.run()
		same(t, j.got("out"), numbered("%[1]d %[1]d", 11, 110))
	}
}

func TestStreamingInputResumesAfterARestart(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", ", durable: d"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			s := startStreaming(t)
			s.publish("ids", numbered(idRow, 1, 50))
			j := newJob(t, s.settings()+", client_id: reader", fmt.Sprintf(readIDs, settings))
			r := j.start()
			j.await("out", 50)
			s.server.Shutdown()
			s.Restart()
			s.start()
			s.publish("ids", numbered(idRow, 51, 100))
			j.await("out", 100)
			r.stop()
			same(t, j.got("out"), numbered("%d", 1, 100))
		})
	}
}

func TestStreamingRepeatsOfHeldMessagesAreKeptOut(t *testing.T) {
	t.Parallel()
	s := startStreaming(t)
	s.publish("ids", numbered(idRow, 1, 10))
	deliveries := listen(t, s.Connect(), "_INBOX.>")
	j := newJob(t, s.settings(), fmt.Sprintf(readIDs, ", ack_wait: 1s"))
	j.gate = make(chan struct{})
	r := j.start()
	eventually(t, "a repeat", func() bool {
		for _, delivery := range deliveries() {
			var m stan.Msg
			if m.Unmarshal(delivery.Data) == nil && m.Redelivered && m.Sequence == 10 {
				return true
			}
		}
		return false
	})
	close(j.gate)
	s.publish("ids", numbered(idRow, 11, 11))
	eventually(t, "the last row", func() bool { return slices.Contains(j.got("out"), "11") })
	r.stop()
	same(t, j.got("out"), numbered("%d", 1, 11))
}
