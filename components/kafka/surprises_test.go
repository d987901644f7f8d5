package kafka_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestAKeyedJobDoesNotTakeTheStateOfAnotherInItsGroup(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	from, other, to, group := newTopic(t, k, 1), newTopic(t, k, 1), newTopic(t, k, 1), drainedGroup()
	sendSeconds(t, k, from, 0, 0, 5)
	j := newJob(t, k.Addr, counted, from, group, to)
	j.run()
	newJob(t, k.Addr, counted, other, group, to).fails("give this one its own group")

	// The job itself can move to that topic, and keeps its open window.
	original := j.text
	j.text = strings.Replace(original, "topic: "+from, "topic: ["+from+", "+other+"]", 1)
	j.run()
	j.text = strings.Replace(original, "topic: "+from, "topic: "+other, 1)
	sendSeconds(t, k, other, 0, 5, 11)
	j.run()
	same(t, k.Values(t, to), fullWindows(1, 10))
}

func TestATombstonePassesAColumnThatIsNotNull(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	topic := newTopic(t, k, 1)
	k.Send(t, topic, 0, []string{`{"id":1}`, `{"id":null}`})
	k.Produce(t, &kgo.Record{Topic: topic, Key: []byte("gone")})
	counts := newJob(t, k.Addr, `
	in: {type: kafka_input, connection: bus, schema: {id: long not null}, topic: %s, stop: drained, metadata: {gone: tombstone}}
	out: {type: file_output, from: in, path: "{{part}}.avro"}`, topic).run().Components
	equal(t, "values that are null", counts["in"].Rejected, 1)
	equal(t, "rows written", counts["out"].RowsOut, 2)
}

func TestATimeBeyondTheRetentionIsWarnedOf(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	old := time.Now().Add(-48 * time.Hour).UnixMilli()
	for retention, warnings := range map[string]int{"86400000": 1, "604800000": 0, "-1": 0} {
		topic := newTopic(t, k, 1, "retention.ms", retention, "cleanup.policy", "delete")
		j := newJob(t, k.Addr, fromFile, "time: timestamp_millis(id), topic: "+topic).withRows(ids(int(old), int(old)+3))
		j.run()
		equal(t, "warnings with retention.ms="+retention, j.logged("retention.ms"), warnings)
	}
}

func TestLessIsFetchedOfRecordsThatInflateFar(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	var most atomic.Int32
	k.StandIn.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.StandIn.KeepControl()
		most.Store(max(most.Load(), request.(*kmsg.FetchRequest).MaxBytes))
		return nil, nil, false
	})
	for _, c := range []struct {
		codec       kgo.CompressionCodec
		least, most int32
	}{{kgo.ZstdCompression(), 1, 64 << 10}, {kgo.NoCompression(), 1 << 20, 1 << 20}} {
		topic := newTopic(t, k, 1)
		producer := k.Client(t, kgo.ProducerBatchCompression(c.codec), kgo.DefaultProduceTopic(topic))
		j := newJob(t, k.Addr, toFile, topic, "start_at: first")
		r := j.start()
		for rows := 1; rows <= 4; rows++ {
			must.Succeed(t, producer.ProduceSync(t.Context(), kgo.StringRecord(`{"id":1}`+strings.Repeat(" ", 200_000))).FirstErr())
			r.awaitRows("out", int64(rows))
		}
		r.stop()
		if got := most.Load(); got < c.least || got > c.most {
			t.Errorf("up to %d bytes were asked for, want %d to %d", got, c.least, c.most)
		}
	}
}
