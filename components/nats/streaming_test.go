package nats_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/stan.go"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver/streaming"
)

func TestStreamingOutputKeepsOrderOnPooledConnections(t *testing.T) {
	t.Parallel()
	s := streaming.Start(t)
	newJob(t, s.Settings()+", client_id: writer", `
	rows: {type: generate, rows: 10000, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: ids, ack_wait: 30s}`).run()
	same(t, s.Channel(t, "ids"), numbered(idRow, 0, 9999))
	newJob(t, "url: "+s.URL+", cluster_id: other", publishOne).fails("check cluster_id")
}

func TestAChannelThatStreamingRefusesRejectsItsRow(t *testing.T) {
	t.Parallel()
	report := newJob(t, streaming.Start(t).Settings(), `
	rows: {type: generate, rows: 103, columns: {channel: "CASE WHEN n = 0 THEN 'a/b' ELSE concat('c', n) END"}}
	out: {type: nats_output, from: rows, connection: bus, subject: "{{channel}}"}
	bad: {type: discard, from: out.reject}`).run()
	if out := report.Components["out"]; out.RowsOut != 100 || out.Rejected != 3 || !strings.Contains(out.LastReject, "max_channels") {
		t.Errorf("a slash and two channels over the server's 100 gave %+v", out)
	}
}

func TestStreamingDurableStartsAtItsSequenceAndGoesOn(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", ", queue_group: q"} {
		s := streaming.Start(t)
		s.Publish(t, "ids", numbered(idRow, 1, 110)...)
		j := newJob(t, s.Settings()+", client_id: reader", fmt.Sprintf(readIDs, ", durable: d, start_at: 11, stop: {rows: 50}, metadata: {at: sequence}"+settings))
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
			s := streaming.Start(t)
			s.Publish(t, "ids", numbered(idRow, 1, 50)...)
			j := newJob(t, s.Settings()+", client_id: reader", fmt.Sprintf(readIDs, settings))
			r := j.start()
			j.await(50)
			s.Restart()
			s.Publish(t, "ids", numbered(idRow, 51, 100)...)
			j.await(100)
			r.stop()
			same(t, j.got("out"), numbered("%d", 1, 100))
		})
	}
}

func TestStreamingRepeatsOfHeldMessagesAreKeptOut(t *testing.T) {
	t.Parallel()
	s := streaming.Start(t)
	s.Publish(t, "ids", numbered(idRow, 1, 10)...)
	deliveries := listen(t, s.Connect(), "_INBOX.>")
	j := newJob(t, s.Settings(), fmt.Sprintf(readIDs, ", ack_wait: 1s"))
	j.gate = make(chan struct{})
	r := j.start()
	must.Await(t, "a repeat", func() bool {
		for _, delivery := range deliveries() {
			var m stan.Msg
			if m.Unmarshal(delivery.Data) == nil && m.Redelivered && m.Sequence == 10 {
				return true
			}
		}
		return false
	})
	close(j.gate)
	s.Publish(t, "ids", numbered(idRow, 11, 11)...)
	must.Await(t, "the last row", func() bool { return slices.Contains(j.got("out"), "11") })
	r.stop()
	same(t, j.got("out"), numbered("%d", 1, 11))
}
